"""Run all the searches that a detector enables over one chunk of a column."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import polars as pl

from hushlake.jit import kernel
from hushlake.pii.detector import Detector
from hushlake.pii.text import (
    chinese,
    custom,
    entities,
    labelled,
    labels,
    lexicon,
    ner,
    patterns,
    scripts,
    tagger,
)
from hushlake.pii.text.alphabet import UNCASED, UNSPACED, normalize_for_checksum
from hushlake.pii.text.decoding import DecodedRow
from hushlake.pii.text.matching import Matcher
from hushlake.pii.text.prefilter import select_sites
from hushlake.pii.text.random_strings import drop_random_fragments
from hushlake.pii.text.second_pass import SecondPass
from hushlake.pii.text.tokens import Array, TokenizedText, get_utf8_buffers, select_rows, tokenize
from hushlake.pii.text.words import lookup_words

NO_FINDINGS = np.empty((0, 4), np.int64)
_MAX_DECODING_DEPTH = 5


def _format_reason(pattern: patterns.Pattern, with_context: bool) -> str:
    summed = " with a valid checksum" if pattern.checksum or pattern.check else ""
    return f"reads as {pattern.form}{summed}{', near a word that names it' * with_context}"


@kernel
def _merge_sorted(findings: Array, order: Array, ranks: Array, offsets: Array, first_row: int) -> Array:
    """Return disjoint rows of row, start and end within the row, and source. `order` sorts by start."""
    merged, count = np.empty((len(findings), 4), np.int64), 0
    row = max_end = best_length = 0
    for index in order:
        start, end, source = findings[index, 0], findings[index, 1], findings[index, 2]
        if not count or start >= max_end:
            while row + 2 < len(offsets) and offsets[row + 1] <= start:
                row += 1
            merged[count, 0], merged[count, 1] = row + first_row, start - offsets[row]
            count, max_end, best_length = count + 1, end, -1
        if end - start > best_length or (
            end - start == best_length and ranks[source] < ranks[merged[count - 1, 3]]
        ):
            merged[count - 1, 3], best_length = source, end - start
        max_end = max(max_end, end)
        merged[count - 1, 2] = max_end - offsets[row]
    return merged[:count]


class Finder:
    """A source is one pattern, rule or model output. It has an index, a type, a reason and a rank."""

    def __init__(self, detector: Detector) -> None:
        selected_patterns = patterns.select_patterns(detector)
        self._detector = detector
        self._sensitivity = detector.sensitivity
        self._matcher = Matcher(selected_patterns)
        self._lexicon = lexicon.load_entries()
        self._custom_matchers = [custom.RecogniserMatcher(recogniser) for recogniser in detector.custom]
        self._allowed = custom.PhraseMatcher(detector.allow) if detector.allow else None
        self._model = None if detector.ner is None else ner.NerModel(detector.ner)
        self._checks = [pattern.check for pattern in selected_patterns]
        self._checked = np.array([check is not None for check in self._checks]).repeat(2)

        # Among equal spans the lowest rank sets the type: a custom recogniser, then a match with context,
        # then one without, then the models.
        sources = [
            (pattern.type, _format_reason(pattern, cued), 2 - cued)
            for pattern in selected_patterns
            for cued in (False, True)
        ]
        self._tagged = len(sources) - tagger.PERSON
        sources += [("PERSON", "reads as a name, by its words and those around it", 3)]
        sources += [("ADDRESS", "reads as an address, by its words and those around it", 3)]
        self._first_labelled = len(sources)
        sources += [(type, reason, 2) for type, reason in labels.SOURCES]
        sources += [("PERSON", "reads as a name, by its family name or its title", 3)]
        self._first_custom = len(sources)
        sources += [
            (recogniser.type, f"matches your recogniser {recogniser.type}", 0)
            for recogniser in detector.custom
        ]
        self._first_modelled = len(sources)
        sources += [
            (type, "found by the NER model", 4) for type in (self._model.types if self._model else ())
        ]

        def add_sources(types: Iterable[str], reason: str) -> dict[str, int]:
            requested = [type for type in types if detector.wants(type)]
            sources.extend((type, reason, 2) for type in requested)
            return {type: source for source, type in enumerate(requested, len(sources) - len(requested))}

        self._label_sources = add_sources(detector.known_types, "is the value of a label that names its type")
        self._payment_sources = add_sources(("CARD", "SECRET"), "reads as payment card data")
        self._encoded_sources = add_sources(("SECRET",), "encodes several types of personal data")
        types, self.reasons, ranks = zip(*sources, strict=True)
        codes = {type: code for code, type in enumerate(detector.known_types) if detector.wants(type)}
        self.types = np.array([codes.get(type, -1) for type in types])
        self._is_model = np.isin(types, ("PERSON", "ADDRESS", "USERNAME")) & (
            np.arange(len(types)) >= 2 * len(selected_patterns)
        )
        self._is_exact = (np.arange(len(types)) < 2 * len(selected_patterns)) & (
            np.array(types) != "NATIONAL_ID"
        )
        self._is_dictated_email = np.array(
            [type == "EMAIL" and ("spelled" in reason or "mistyped" in reason) for type, reason, _ in sources]
        )
        self._is_card = np.array(types) == "CARD"
        self._ranks = np.array(ranks) * len(sources) + np.arange(len(sources))

    def find(self, texts: pl.Series, data: Array, offsets: Array, first: int, last: int) -> Array:
        """Rows of row, start, end and source, for the rows from `first` up to `last`."""
        chunk_offsets = offsets[first : last + 1]
        findings = self._search(texts, data, chunk_offsets, first, _MAX_DECODING_DEPTH)
        return self._merge_overlaps(findings, chunk_offsets, first) if len(findings) else NO_FINDINGS

    def _search(self, texts: pl.Series, data: Array, offsets: Array, first: int, depth: int) -> Array:
        """Rows of start and end in `data`, and source. `depth` is how many more encodings may be removed."""
        text = tokenize(data, offsets)
        lookup_words(text.tokens)
        hits, tagged = self._matcher.run(text), self._find_word_entities(text)
        findings = self._validate(hits, tagged, text, data) if len(hits) or len(tagged) else hits
        if len(tagged):
            findings = drop_random_fragments(text.symbols, findings, self._is_model)
        sites, decoded_rows = select_sites(text, data, findings, self._is_exact), []
        if not (len(findings) or len(sites) or self._custom_matchers or self._model):
            return findings
        card_ends = findings[self._is_card[findings[:, 2]], 1].tolist()
        is_dictated = self._is_dictated_email[findings[:, 2]]
        if len(sites) or card_ends or is_dictated.any():
            rules = SecondPass(text, data, sites)
            findings[is_dictated] = rules.extend_dictated_emails(findings[is_dictated])
            extra = [
                (start, end, sources[type])
                for sources, findings in (
                    (self._label_sources, rules.find_labelled(self._detector)),
                    (self._payment_sources, rules.find_payment_data(card_ends)),
                )
                for start, end, type in findings
                if type in sources and end > start
            ]
            findings = findings.compress(
                ~(self._is_model[findings[:, 2]] & rules.are_labels(findings)), axis=0
            )
            findings = np.concatenate((findings, np.array(extra, np.int64).reshape(-1, 3)))
            decoded_rows = list(rules.decode_rows()) if depth else []
        findings[:, :2] = text.origin[findings[:, :2]]
        parts = [findings]
        for source, matcher in enumerate(self._custom_matchers, self._first_custom):
            starts, ends = matcher.find(texts.rename("").slice(first, len(offsets) - 1), offsets, text)
            parts.append(np.column_stack((starts, ends, np.full(len(starts), source))))
        if self._model:
            modelled = self._model.find(texts.rename("").slice(first, len(offsets) - 1), offsets)
            modelled[:, 2] += self._first_modelled
            parts.append(modelled[self.types[modelled[:, 2]] >= 0])
        findings = np.concatenate(parts)
        if self._allowed and len(findings):
            findings = findings[~self._allowed.contains_spans(text, findings[:, 0], findings[:, 1])]
        return (
            np.concatenate((findings, self._search_decoded(decoded_rows, depth - 1)))
            if decoded_rows
            else findings
        )

    def _validate(self, hits: Array, tagged: Array, text: TokenizedText, data: Array) -> Array:
        """The findings of a requested type whose checksum, if they have one, is valid."""
        findings = np.concatenate((hits, tagged))
        keep = self.types[findings[:, 2]] >= 0
        for index in self._checked[hits[:, 2]].nonzero()[0].tolist():
            start, end = text.origin[hits[index, :2]].tolist()
            keep[index] = self._checks[hits[index, 2] >> 1](
                normalize_for_checksum(data[start:end].tobytes().decode())
            )
        return np.compress(keep, findings, axis=0)

    def _search_decoded(self, rows: list[DecodedRow], depth: int) -> Array:
        """The findings in decoded rows, as spans of the encoded bytes."""
        texts = pl.Series([row.text for row in rows])
        data, offsets = get_utf8_buffers(texts)
        findings = self._search(texts, data, offsets, 0, depth)
        sources: dict[tuple[int, int], int] = {}
        for index, start, end, source in (
            self._merge_overlaps(findings, offsets, 0).tolist() if len(findings) else ()
        ):
            span = rows[index].map_span(start, end)
            # One base64 value can hold several types, and the action of one of them may be `keep`.
            if self.types[sources.setdefault(span, source)] != self.types[source]:
                sources[span] = self._encoded_sources.get("SECRET", source)
        return np.array([(*span, source) for span, source in sources.items()], np.int64).reshape(-1, 3)

    def _find_word_entities(self, text: TokenizedText) -> Array:
        """Rows of start, end and source for what no pattern describes: names, addresses and logins."""
        labelled_spans, kinds = labelled.find_labelled_spans(text, self._lexicon)
        tagged = entities.tag_entities(text, self._sensitivity, bool(kinds & UNSPACED))
        parts = [(tagged, self._tagged), *((rows, self._first_labelled) for rows in labelled_spans)]
        if kinds & (UNSPACED | UNCASED):  # other text does not wait for these kernels to compile
            tokens = select_rows(text.tokens, UNSPACED | UNCASED)
            if kinds & UNSPACED:
                parts.append((chinese.find_names(tokens), self._tagged))
            names = scripts.find_script_names(tokens, scripts.build_cue_table(), self._lexicon)
            parts.append((names, self._first_custom - 1))
        shifted = [rows + np.array((0, 0, first)) for rows, first in parts if len(rows)]
        return np.concatenate(shifted) if shifted else tagged

    def _merge_overlaps(self, findings: Array, offsets: Array, first: int) -> Array:
        """Merge overlapping spans into their union, which takes the source of the longest."""
        return _merge_sorted(findings, findings[:, 0].argsort(kind="stable"), self._ranks, offsets, first)


get_finder = lru_cache(maxsize=32)(Finder)
