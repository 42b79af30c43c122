"""The first half of a scan: count, for one batch, how many cells of each column pass each test."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

import numpy as np
import polars as pl

from hushlake.errors import HushlakeError
from hushlake.pii import cards
from hushlake.pii.cells import as_text, has_many_duplicates, sample_indices, strip_name
from hushlake.pii.classification import ColumnEvidence, choose_spans_action
from hushlake.pii.detector import Detector
from hushlake.pii.forms import Test, get_form_matchers, is_plausible, normalize_value
from hushlake.pii.headers import is_cell_label, read_header
from hushlake.pii.names import count_name_evidence
from hushlake.pii.national import Identifier
from hushlake.pii.search import search_cells

SCHEMA = pl.Schema({"column": pl.String, "test": pl.String, "cells": pl.Float64})
_SAMPLE_SIZE = 200
"""Cells sampled per batch to classify a column. A share is then accurate to 7 percentage points."""
_MIN_SAMPLE_ROWS = 100
_MAX_VALUE_LENGTH = 300
_YEAR = re.compile(r"(?:19|20)\d\d")

Counts = Iterator[tuple[str, float]]


@dataclass(frozen=True)
class EvidenceCounter:
    """A batch function whose counts add up across batches."""

    detector: Detector
    threshold: float
    sample: float | None = None
    search_spans: bool = False
    """Also search every cell for spans, which only a report needs."""
    skipped_columns: frozenset[str] = frozenset()
    """Columns that are excluded from the span search."""

    def __post_init__(self) -> None:
        for name, share in (
            ("sample", 1 if self.sample is None else self.sample),
            ("threshold", self.threshold),
        ):
            if not isinstance(share, int | float) or not 0 < share <= 1:
                raise HushlakeError(f"The {name} is a share above 0 and at most 1. For 10%, write 0.1.")

    def __call__(self, frame: pl.DataFrame) -> pl.DataFrame:
        if self.sample is not None and frame.height > _MIN_SAMPLE_ROWS:
            frame = frame.sample(max(_MIN_SAMPLE_ROWS, round(frame.height * self.sample)), seed=0)
        rows = [(cells.name, *count) for cells in frame for count in self._count_column(cells)]
        return pl.DataFrame(rows, SCHEMA, orient="row")

    def _count_column(self, cells: pl.Series) -> Counts:
        name, cells = cells.name, strip_name(cells)
        if cells.has_nulls():
            cells = cells.drop_nulls()
        if not len(cells):
            return
        counts: dict[str, float] = {"present": len(cells)}
        for test, count in (
            [("nested", len(cells))] if cells.dtype.is_nested() else self._count_sample(name, cells)
        ):
            counts[test] = counts.get(test, 0) + count
        yield from counts.items()
        if self.search_spans and name not in self.skipped_columns:
            span_counts = dict(self._count_spans(cells, label=name if is_cell_label(name) else None))
            yield from span_counts.items()
            # The final action is chosen after the last batch, so count what this batch's action keeps.
            action = choose_spans_action(ColumnEvidence(name, counts))
            if (
                span_counts.get("holding")
                and (content_hint := action.partition(":")[2])
                and "nested" not in counts
            ):
                masked_counts = dict(self._count_spans(cells, content_hint))
                yield from (
                    (format_kept_key(action, test), span_counts[test] - masked_counts.get(test, 0))
                    for test in span_counts
                )

    def _count_sample(self, name: str, cells: pl.Series) -> Counts:
        values = self._sample_values(cells, _SAMPLE_SIZE)
        examined = min(len(cells), _SAMPLE_SIZE)
        if values.total() < examined / 4 < len(cells) / 4:  # Mostly "n/a", so look further for real values.
            cells = as_text(cells)
            cells = cells.filter(
                ~cells.is_in([text for text, _ in _list_most_common(cells) if not normalize_value(text)])
            )
            values, examined = self._sample_values(cells, _SAMPLE_SIZE), min(len(cells), _SAMPLE_SIZE)
        if values:
            yield "distinct", len(values)
            for test, count in self._count_value_tests(name, values):
                yield test, count * len(cells) / examined

    def _sample_values(self, cells: pl.Series, count: int) -> Counter[str]:
        if len(cells) > count:
            cells = cells[sample_indices(len(cells), count)]  # Unlike `gather`, this starts no query.
        if isinstance(cells.dtype, pl.Datetime):
            cells = cells.dt.replace_time_zone(None)
        return Counter(
            filter(None, (normalize_value(text[:_MAX_VALUE_LENGTH]) for text in as_text(cells).to_list()))
        )

    def _count_value_tests(self, name: str, values: Counter[str]) -> Counts:
        yield "filled", values.total()
        allowed = {value.casefold() for value in self.detector.allow}
        values = Counter({text: count for text, count in values.items() if text.casefold() not in allowed})
        if not values:
            return
        header = read_header(name)
        texts = list(values)
        # A test that none of these pass is very unlikely to reach the threshold.
        probe = [*texts[:: max(1, int(len(texts) * self.threshold / 8))], values.most_common(1)[0][0]]

        def filter_passing(test: Test) -> list[str]:
            return list(filter(test, texts)) if any(map(test, probe)) else []

        def count(passed: list[str]) -> int:
            return sum(values[text] for text in passed)

        passed = {form: filter_passing(test) for form, test in get_form_matchers().items()}
        yield from ((form, count(form_matches)) for form, form_matches in passed.items() if form_matches)
        for entity in {*header.stated_types, *header.hinted_types}:
            yield f"fits {entity}", count([text for text in texts if is_plausible(entity, text)])
        codes = [text for text in probe if is_plausible("NATIONAL_ID", text)]
        valid: dict[str, set[str]] = {}
        for identifier, match in _compile_identifier_patterns(self.detector) if codes else ():
            check = identifier.check or bool
            # Checksums are slow and pass 10% of random values, so count all only if the sample often passes.
            if any(map(match, codes)) and _is_often_valid(check, list(filter(match, codes))):
                valid_texts = list(filter(check, filter(match, texts)))
                valid.setdefault(identifier.type, set()).update(valid_texts)
                if identifier.alone:
                    yield f"distinctive {identifier.type}", count(valid_texts)
        yield from ((f"valid {entity}", count(list(valid_texts))) for entity, valid_texts in valid.items())
        yield "document", count(list(set().union(*valid.values())))
        yield "mod 97", count(list(filter(_is_mod_97_valid, passed["iban"])))
        yield from _count_cards({text: values[text] for text in passed["long number"]})
        yield from _count_ids({text: values[text] for text in passed["long number"] if text.isdecimal()})
        yield from _count_age_groups({text: values[text] for text in passed["date"]})
        if _is_sequential(texts):
            yield "serial", values.total()
        # Codes of one series share their first characters. Logins and national numbers do not.
        prefix_counts = Counter(text[:2] for text in texts)
        if max(prefix_counts.values()) > max(1, len(texts) / 2):
            yield "same stem", values.total()
        yield from count_name_evidence(values)
        yield from self._count_covered_cells(name, values)

    def _count_covered_cells(self, name: str, values: Counter[str]) -> Counts:
        """Count, by type, the cells that are at least 85% covered by text findings, including
        custom types.
        """
        texts = pl.Series(list(values), dtype=pl.String)
        use_header = self.detector.custom and not read_header(name).unnamed
        spans = search_cells(
            texts, self.detector, pl.Series([name.replace("_", " ")] * len(texts)) if use_header else None
        )
        if not len(spans.row):
            return
        sizes, weights = texts.str.len_bytes().to_numpy(), np.array(list(values.values()))
        for code in np.unique(spans.type).tolist():
            of_type = spans.type == code
            covered = np.bincount(spans.row[of_type], (spans.end - spans.start)[of_type], len(texts))
            yield f"is {spans.types[code]}", float(weights[covered >= 0.85 * sizes].sum())

    def _count_spans(self, cells: pl.Series, content_hint: str = "", label: str | None = None) -> Counts:
        if cells.dtype.is_numeric():
            card_count = len(cards.find_card_rows(cells, content_hint)) if self.detector.wants("CARD") else 0
            yield from (("holds CARD", card_count), ("holding", card_count))
        elif not cells.dtype.is_temporal():
            texts, weights = as_text(cells), np.ones(len(cells))
            if has_many_duplicates(texts):
                texts, counts = texts.alias("text").value_counts()
                weights = counts.to_numpy()
            spans = search_cells(
                texts, self.detector, pl.Series([label] * len(texts)) if label else None, content_hint
            )
            yield "holding", float(weights[np.unique(spans.row)].sum())
            for code in np.unique(spans.type).tolist():
                yield (
                    f"holds {spans.types[code]}",
                    float(weights[np.unique(spans.row[spans.type == code])].sum()),
                )


def format_kept_key(action: str, test: str) -> str:
    """Return the key that counts the cells which pass `test` but which `action` (`spans:things`) leaves
    unmasked.
    """
    return f"{action.split(':')[:2][-1]} keeps {test}"


def _list_most_common(texts: pl.Series) -> list[tuple[str, int]]:
    return texts.alias("text").value_counts(sort=True).head(20).rows()


def _count_cards(values: Mapping[str, int]) -> Counts:
    if values:
        numbers = np.array([int(re.sub("[ -]", "", text)) for text in values], np.uint64)
        weights, passes = np.array(list(values.values())), cards.is_luhn_valid(numbers)
        yield "luhn", float(weights[passes].sum())
        yield "card", float(weights[passes & cards.has_issuer_prefix(numbers)].sum())


def _count_ids(values: Mapping[str, int]) -> Counts:
    """Count long numbers other than epoch times: those that pass the Luhn check, and the rest by length.

    The smallest and the largest of the rest are reported as tests, which gives the range of the ids.
    """
    texts = [text for text in values if text[0] > "1"]
    if not texts:
        return
    counts: Counter[str] = Counter()
    ids = []
    for text, passes in zip(
        texts, cards.is_luhn_valid(np.array(list(map(int, texts)), np.uint64)), strict=True
    ):
        counts["id passes" if passes else f"id of {len(text)}"] += values[text]
        if not passes and len(text) <= cards.TYPICAL_LENGTH:
            ids.append(text.ljust(cards.TYPICAL_LENGTH, "0"))
    yield from counts.items()
    yield from ((f"id bound {bound(ids)}", 1) for bound in (min, max) if ids)


def _is_mod_97_valid(iban: str) -> bool:
    rearranged = (iban[4:] + iban[:4]).replace(" ", "")
    return int("".join(str(int(character, 36)) for character in rearranged)) % 97 == 1


def _count_age_groups(values: Mapping[str, int]) -> Counts:
    this_year = date.today().year
    for text, count in values.items():
        if match := _YEAR.search(text):
            year = int(match[0])
            yield "before 1970" if year < 1970 else "recent" if year > this_year - 14 else "adult", count


def _is_sequential(texts: list[str]) -> bool:
    """Return whether `texts` are sequential integers: in a dense range, or at least 12 in ascending order."""
    if len(texts) < 3 or not all(text.isdecimal() for text in texts):
        return False
    numbers = list(map(int, texts))
    return max(numbers) - min(numbers) < 2 * len(numbers) or (
        len(numbers) >= 12 and numbers == sorted(numbers)
    )


def _is_often_valid(check: Test, texts: list[str]) -> bool:
    return sum(1 for text in texts if check(text)) >= 0.4 * len(texts)


@lru_cache(maxsize=8)
def _compile_identifier_patterns(detector: Detector) -> list[tuple[Identifier, Test]]:
    return [
        (identifier, re.compile(identifier.typed, re.ASCII).fullmatch) for identifier in detector.identifiers
    ]
