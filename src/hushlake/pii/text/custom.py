"""Match custom regexes, word lists, context words and the allow list."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from hushlake.pii.detector import Recogniser
from hushlake.pii.text.tokens import (
    EDGES,
    END,
    HASH,
    SHAPE,
    START,
    TAIL,
    Array,
    TokenizedText,
    get_utf8_buffers,
    tokenize,
)

_BEFORE, _AFTER = 8, 3  # how many tokens context may be from its value
_MIX = 0x1E3779B97F4A7C15


def _compute_token_keys(tokens: Array) -> Array:
    return np.asarray(tokens[:, HASH].astype(np.int64) << 32 ^ tokens[:, TAIL])


def _is_in_sorted(keys: Array, ordered: Array) -> Array:
    return ordered[np.searchsorted(ordered, keys) % len(ordered)] == keys  # type: ignore[no-any-return]


class PhraseMatcher:
    """Finds whole words and phrases, whatever their case and accents and the marks between their words."""

    def __init__(self, phrases: Sequence[str]) -> None:
        written = pl.Series(phrases, dtype=pl.String)
        tokens = tokenize(
            *get_utf8_buffers(pl.concat([written, written.str.to_lowercase()]))
        ).tokens  # McKay is cut in two
        edge, keys = tokens[:, SHAPE] == 0, _compute_token_keys(tokens)
        indices = np.flatnonzero(edge[:-1] & ~edge[1:]) + 1
        key = keys[indices]
        self._levels = []  # for each length: the keys of the phrases' beginnings, and of whole phrases
        while len(indices):
            indices = indices + 1
            self._levels.append((np.unique(key), np.unique(np.append(key[edge[indices]], -1))))
            indices, key = indices[~edge[indices]], (key * _MIX + keys[indices])[~edge[indices]]

    def find(self, tokens: Array) -> tuple[Array, Array]:
        """The first and last token of each occurrence."""
        keys = key = _compute_token_keys(tokens)
        first = np.arange(len(tokens))
        firsts, lasts = [first[:0]], [first[:0]]
        for length, (prefix_keys, phrase_keys) in enumerate(self._levels):
            is_prefix = _is_in_sorted(key, prefix_keys) & (tokens[first + length, SHAPE] != 0)
            first, key = first[is_prefix], key[is_prefix]
            firsts.append(first[_is_in_sorted(key, phrase_keys)])
            lasts.append(firsts[-1] + length)
            if not len(first):
                break
            key = key * _MIX + keys[first + length + 1]
        return np.concatenate(firsts), np.concatenate(lasts)

    def contains_spans(self, text: TokenizedText, starts: Array, ends: Array) -> Array:
        """Whether all the words of each span of bytes lie within one occurrence."""
        first, last = self.find(text.tokens)
        reach = np.full(len(text.tokens), -1)
        np.maximum.at(reach, first, last)
        low, high = _find_token_ranges(text, starts, ends)
        return (np.maximum.accumulate(reach)[low] >= high) & (high >= low)


def _find_token_ranges(text: TokenizedText, starts: Array, ends: Array) -> tuple[Array, Array]:
    """The first and last token that each span of bytes touches."""
    tokens = text.tokens[EDGES:]
    first = np.searchsorted(text.origin[tokens[:, END]], starts, "right")
    last = np.searchsorted(text.origin[tokens[:, START]], ends) - 1
    return np.minimum(first, len(tokens) - 1) + EDGES, last + EDGES


def _find_regex_spans(texts: pl.Series, offsets: Array, pattern: str) -> tuple[Array, Array]:
    """Polars gives no offsets, so they are summed from the matches and the pieces between them."""
    rows = np.flatnonzero(texts.str.contains(pattern).fill_null(False).to_numpy())
    if not len(rows):
        return rows, rows
    cell = pl.first().str
    matches, pieces = (
        texts[rows].to_frame().select(a=cell.extract_all(pattern), b=cell.split(pattern, literal=False))
    )
    counts = matches.list.len().to_numpy().astype(np.int64)
    lengths = matches.explode().str.len_bytes().to_numpy().astype(np.int64)
    steps = pieces.list.reverse().list.slice(1).list.reverse().explode().str.len_bytes().to_numpy() + lengths
    total, first = np.cumsum(steps), np.cumsum(counts) - counts
    ends = total + np.repeat(offsets[rows] - (total - steps)[first], counts)
    return (ends - lengths)[lengths > 0], ends[lengths > 0]


class RecogniserMatcher:
    """One recogniser, ready to run."""

    def __init__(self, recogniser: Recogniser) -> None:
        self._pattern = recogniser.pattern
        self._words = PhraseMatcher(recogniser.words)
        self._context = PhraseMatcher(recogniser.context) if recogniser.context else None

    def find(self, texts: pl.Series, offsets: Array, text: TokenizedText) -> tuple[Array, Array]:
        """Starts and ends, as offsets in the column's bytes."""
        tokens = text.tokens
        first, last = self._words.find(tokens)
        starts, ends = text.origin[tokens[first, START]], text.origin[tokens[last, END]]
        if self._pattern is not None:
            matched = _find_regex_spans(texts, offsets, self._pattern)
            starts, ends = np.append(starts, matched[0]), np.append(ends, matched[1])
        if self._context is None or not len(starts):
            return starts, ends
        cues = np.sort(self._context.find(tokens)[1])
        first, last = _find_token_ranges(text, starts, ends)
        # A cue counts if it is near in tokens and in the same row.
        row_ends = offsets[np.searchsorted(offsets, starts, "right") + np.array([[-1], [0]])]
        row_first, row_last = _find_token_ranges(text, *row_ends)
        low, high = np.maximum(first - _BEFORE, row_first), np.minimum(last + _AFTER, row_last)
        near = np.searchsorted(cues, high, "right") > np.searchsorted(cues, low)
        return starts[near], ends[near]
