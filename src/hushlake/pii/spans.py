"""The `spans` action: mask the personal data inside cells of any type, and leave the rest as it is."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from hushlake.pii import cards, documents
from hushlake.pii.actions import Action, build_action
from hushlake.pii.binary import HEX_PATTERN, find_embedded_texts
from hushlake.pii.cells import as_text, copy_buffers, is_text, map_distinct, strip_name
from hushlake.pii.column_names import replace_personal_names
from hushlake.pii.forms import is_plausible
from hushlake.pii.headers import get_field_type, get_label_type, is_cell_label, read_header
from hushlake.pii.nested import map_leaves
from hushlake.pii.policy import MASK, Policy, Rule, is_type_enabled
from hushlake.pii.search import filter_spans, search_cells
from hushlake.pii.text import Spans, find_spans

_MAX_CACHED_TEXTS = 50_000
_JSON = re.compile(documents.JSON_PREFIX_PATTERN)
_HEX = re.compile(HEX_PATTERN)


class SpanMasker:
    def __init__(self, policy: Policy, key: bytes | str | None, content_hint: str = "") -> None:
        self._policy, self._detector, self._content_hint = policy, policy.detector, content_hint
        self._allowed = {value.casefold() for value in policy.detector.allow}
        self._redact = build_action(Rule("redact"), None)
        self._actions: dict[str, Action] = {
            name: build_action(policy.get_type_rule(name), key) for name in policy.types
        }
        self._kept = {name for name in policy.types if policy.get_type_rule(name).name in ("keep", "detect")}
        self._nulls_cards = self._should_mask("CARD")
        self._clean: set[str | None] = {None}

    def __call__(self, cells: pl.Series) -> pl.Series:
        masked = map_leaves(cells, partial(self._mask_leaf, column=cells.name), self.mask_names)
        if is_cell_label(cells.name) and not cells.dtype.is_nested():
            # The scan found mostly filler, such as "declined" or 0. A short number there is a count.
            min_digits = (
                3 if "CODE" in read_header(cells.name).inline else 7 if cells.dtype.is_numeric() else 4
            )
            has_digits = strip_name(as_text(cells)).str.count_matches(r"\d") >= min_digits
            labels = (
                pl.Series([cells.name]).new_from_index(0, len(cells)).set(~has_digits.fill_null(False), None)
            )
            return self.mask_labelled(cells, labels, masked)
        return masked

    def mask_labelled(self, cells: pl.Series, labels: pl.Series, masked: pl.Series) -> pl.Series:
        """`masked`, with each cell that has a label masked again from `cells` under that label."""
        rows = labels.is_not_null().arg_true()
        if cells.dtype.is_nested() or not len(rows):
            return masked
        relabelled = self._mask_leaf(strip_name(cells).gather(rows), labels.gather(rows), cells.name)
        if masked.dtype in (pl.String, pl.Binary):
            return copy_buffers(strip_name(masked).clone().scatter(rows, relabelled)).alias(cells.name)
        return _set_null(strip_name(masked), rows.filter(relabelled.is_null()).to_list()).alias(cells.name)

    def mask_names(self, names: Sequence[str]) -> list[str]:
        return replace_personal_names(names, self._detector)

    def find_suspects(self, texts: set[str | None]) -> set[str | None]:
        """Return the `texts` that may need masking.

        Streaming batches repeat values, so clean texts are cached. Texts with findings are never cached.
        """
        uncached = [text for text in texts - self._clean if text is not None]
        if not uncached:
            return set()
        suspects: set[str | None] = {
            uncached[row] for row in find_spans(pl.Series(uncached), self._detector).row.tolist()
        }
        suspects.update(text for text in uncached if _JSON.match(text))
        if hex_texts := list(filter(_HEX.search, uncached)):
            suspects.update(hex_texts[row] for row, _, _ in find_embedded_texts(pl.Series(hex_texts)))
        if len(self._clean) > _MAX_CACHED_TEXTS:
            self._clean = {None}
        self._clean.update(text for text in uncached if len(text) <= 64 and text not in suspects)
        return suspects

    def _should_mask(self, entity: str) -> bool:
        return entity not in self._kept and is_type_enabled(self._detector, entity)

    def _get_labelled_type(self, field: str, text: str) -> str | None:
        """Return the type that the name `field` gives to `text`, as in {"surname": "Long"}, or None."""
        entity = get_field_type(field, self._detector)
        if entity is None and get_label_type(field, self._detector) == "CODE" and text.isdecimal():
            entity = "SECRET"
        is_match = (
            entity
            and self._should_mask(entity)
            and is_plausible(entity, text)
            and text.casefold() not in self._allowed
        )
        return entity if is_match else None

    def _mask_leaf(self, cells: pl.Series, fields: pl.Series | None, column: str) -> pl.Series:
        dtype = cells.dtype
        if is_text(dtype) or isinstance(dtype, pl.Object):
            return self._mask_strings(as_text(cells), fields, column)
        if isinstance(dtype, pl.Binary):
            return self._mask_binary(cells, fields)
        if fields is not None and (dtype.is_numeric() or dtype.is_temporal()):
            cells = _set_null(cells, list(self._find_labelled_rows(cells, fields)))
        if dtype.is_numeric() and self._nulls_cards:
            rows = cards.find_card_rows(cells, self._content_hint)
            if len(rows) and self._allowed:
                rows = rows[~as_text(cells.gather(rows)).is_in(self._allowed).to_numpy()]
            cells = _set_null(cells, rows.tolist())
        return cells

    def _find_labelled_rows(self, cells: pl.Series, fields: pl.Series) -> dict[int, str]:
        label_fields = [field for field in fields.unique() if field and get_label_type(field, self._detector)]
        if not label_fields:
            return {}
        rows = (fields.is_in(label_fields) & cells.is_not_null()).arg_true()
        types = map(self._get_labelled_type, fields.gather(rows), as_text(cells.gather(rows)), strict=True)
        return {row: entity for row, entity in zip(rows, types, strict=True) if entity}

    def _mask_binary(self, cells: pl.Series, fields: pl.Series | None) -> pl.Series:
        # Bytes that are not UTF-8 are searched as Latin-1, which gives every byte back.
        raw = cells.to_list()
        codecs = ["utf-8" if cell is None or _is_utf8(cell) else "latin-1" for cell in raw]
        texts = [
            None if cell is None else cell.decode(codec) for cell, codec in zip(raw, codecs, strict=True)
        ]
        masked = self._mask_strings(pl.Series(texts, dtype=pl.String), fields)
        encoded = [
            None if text is None else text.encode(codec, "replace")
            for text, codec in zip(masked, codecs, strict=True)
        ]
        return self._redact_embedded_text(pl.Series(cells.name, encoded, pl.Binary))

    def _redact_embedded_text(self, cells: pl.Series) -> pl.Series:
        """Redact each binary or hex value whose bytes hold personal data."""
        if not (embedded_texts := find_embedded_texts(cells)):
            return cells
        texts, redacted = pl.Series([text for _, _, text in embedded_texts]), dict[int, Any]()
        for row, encoded, _ in compress(embedded_texts, self._mask_spans(texts) != texts):
            mask = MASK if isinstance(encoded, str) else MASK.encode()
            redacted[row] = redacted.get(row, cells[row]).replace(encoded, mask)
        return cells.clone().scatter(list(redacted), list(redacted.values())) if redacted else cells

    def _mask_strings(self, texts: pl.Series, fields: pl.Series | None, column: str = "") -> pl.Series:
        def inside(cells: pl.Series) -> pl.Series:
            return self._redact_embedded_text(self._mask_spans(cells, fields, column))

        masked = map_distinct(texts, inside) if fields is None else inside(texts)
        if fields is not None and (named := self._find_labelled_rows(texts, fields)):
            rows = list(named)
            masked = masked.clone().scatter(rows, self._replace(texts.gather(rows), list(named.values())))
        return masked if masked is texts else copy_buffers(masked)

    def _mask_spans(self, texts: pl.Series, fields: pl.Series | None = None, column: str = "") -> pl.Series:
        spans = search_cells(texts, self._detector, fields, self._content_hint)
        if self._kept:
            spans = filter_spans(spans, ~np.isin(np.array(spans.types)[spans.type], list(self._kept)))
        masked = texts
        if len(spans.row):
            from hushlake.pii.splice import replace_spans

            types = pl.Series(spans.types).gather(spans.type)
            masked = replace_spans(
                texts, spans.row, spans.start, spans.end, partial(self._replace, types=types)
            )
        rewritten = self._mask_documents(texts, spans, column)
        return masked.clone().scatter(list(rewritten), list(rewritten.values())) if rewritten else masked

    def _replace(self, findings: pl.Series, types: Sequence[str] | pl.Series) -> pl.Series:
        """Apply to each of `findings` the action for its type in `types`."""
        replaced = self._redact(findings)
        for entity, action in self._actions.items():
            rows = (pl.Series(types, dtype=pl.String) == entity).arg_true()
            if len(rows):
                replaced = replaced.scatter(rows, action(findings.gather(rows)))
        return replaced

    def _mask_documents(self, texts: pl.Series, spans: Spans, column: str) -> dict[int, str]:
        """The masked text of each JSON cell with a finding, a label key, or escapes that may hide one."""
        rows = texts.str.contains(documents.JSON_PREFIX_PATTERN).arg_true()
        if not len(rows):
            return {}
        json_texts = texts.gather(rows)
        keys = json_texts.str.extract_all(documents.KEY_PATTERN).explode(empty_as_null=False).unique()
        # A generic key is a label only with its parent key, which itself names a role or a type.
        label_keys = [key for key in keys if get_field_type(key, self._detector) or _can_hold_name(key)]
        if get_field_type(column, self._detector) or _can_hold_name(column):
            label_keys += ["[", "{"]
        rows = rows.filter(
            json_texts.str.contains_any(["\\", *label_keys]) | rows.is_in(np.unique(spans.row))
        )
        spans_by_row = defaultdict(list)
        for row, start, end, code in zip(*(part.tolist() for part in spans[:4]), strict=True):
            spans_by_row[row].append((start, end, spans.types[code]))
        sources = {row: text.encode() for row, text in zip(rows, texts.gather(rows), strict=True)}
        edits = {
            row: list(documents.iter_edits(source, column, spans_by_row[row], self._get_labelled_type))
            for row, source in sources.items()
            if documents.is_json(source)
        }
        replacements = iter(
            self._compute_replacements([edit for row_edits in edits.values() for edit in row_edits])
        )
        return {
            row: documents.apply_edits(sources[row], [(edit, next(replacements)) for edit in row_edits])
            for row, row_edits in edits.items()
        }

    def _compute_replacements(self, edits: list[documents.Edit]) -> list[str | None]:
        typed = [(edit.text, edit.entity) for edit in edits if edit.entity]
        untyped = [(edit.text, edit.field) for edit in edits if not edit.entity]
        replaced = iter(self._replace(*_split_pairs(typed)))
        searched = iter(self._mask_spans(*_split_pairs(untyped)) if untyped else ())
        new: list[str | None] = []
        for edit in edits:
            text: str = next(replaced if edit.entity else searched)
            new.append(
                None
                if edit.number and self._policy.types.get(edit.entity or "", "redact") == "redact"
                else text
            )
        return new


def _can_hold_name(field: str) -> bool:
    return "PERSON" in read_header(field).hinted_types


def _split_pairs(pairs: Sequence[tuple[str, str]]) -> tuple[pl.Series, pl.Series]:
    return pl.Series([a for a, _ in pairs], dtype=pl.String), pl.Series(
        [b for _, b in pairs], dtype=pl.String
    )


def _set_null(cells: pl.Series, rows: list[int]) -> pl.Series:
    if not rows:
        return cells
    keep = np.ones(len(cells), bool)
    keep[rows] = False
    return cells.zip_with(pl.Series(keep), cells.clear(len(cells)))


def _is_utf8(raw: bytes) -> bool:
    return raw.decode(errors="ignore").encode() == raw
