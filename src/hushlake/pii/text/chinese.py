"""Find names in Chinese text as part of its most probable segmentation into words.

A segment is a dictionary word, a family name with a given name, or a transliterated name. Costs are negative
log-probabilities in units of 1 / COST_SCALE nats.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from hushlake.jit import inline, kernel, step
from hushlake.pii.text import alphabet as gaps
from hushlake.pii.text import lexicon, table
from hushlake.pii.text.alphabet import UNSPACED
from hushlake.pii.text.markers import lookup_flags
from hushlake.pii.text.tagger import PERSON
from hushlake.pii.text.tokens import (
    BEFORE,
    END,
    HASH,
    MIX,
    SHAPE,
    START,
    Array,
    get_code_point,
    hash_code_point,
)

FIRST_HAN, HAN_END = 0x3400, 0xA000
COST_SCALE, MAX_COST, MAX_WORD_LENGTH = 8, 255, 7

# Columns of the character table: the simplified form, then the cost in each position of a name.
SIMPLIFIED, FAMILY, GIVEN_FIRST, GIVEN_LAST, FOREIGN_FIRST, FOREIGN_MIDDLE, FOREIGN_LAST = range(7)

# A word's value has its cost as an ordinary word in the first byte and as a name in the second, then flags.
PRECEDES_NAME, FOLLOWS_NAME, FOLLOWS_FAMILY_NAME, COMPOUND_FAMILY_NAME = (1 << bit for bit in range(16, 20))

# The state after a segment. _CUE is an ordinary word with PRECEDES_NAME.
_ORDINARY, _CUE, _NAME = range(3)
_UNREACHABLE = 1 << 40
_SHORT_NAME_COST, _LONG_NAME_COST, _FOREIGN_NAME_COST, _FAMILY_ONLY_COST = 52, 40, 48, 36
_COMPOUND_FAMILY_COST, _UNKNOWN_CHARACTER_COST = 56, 128
_CUE_BONUS, _BOUNDARY_BONUS, _LINK_BONUS, _ADJACENT_NAME_PENALTY = 28, 8, 48, 16


class Model(NamedTuple):
    characters: Array
    words: Array


@cache
def load_model() -> Model:
    with np.load(lexicon.DATA / "chinese.npz") as stored:
        lexicon.check_version(int(stored["version"]))
        keys = np.cumsum(stored["key_deltas"], dtype=np.int32)
        return Model(stored["characters"], table.build(keys, stored["values"]))


@inline
def _relax(paths: Array, end: int, state: int, cost: int, start: int, previous_state: int) -> None:
    if cost < paths[end, state, 0]:
        paths[end, state, 0], paths[end, state, 1] = cost, start * 4 + previous_state


@step
def _add_name(paths: Array, start: int, end: int, cost: int) -> None:
    _relax(paths, end, _NAME, paths[start, _ORDINARY, 0] + cost, start, _ORDINARY)
    _relax(paths, end, _NAME, paths[start, _CUE, 0] + cost - _CUE_BONUS, start, _CUE)
    _relax(paths, end, _NAME, paths[start, _NAME, 0] + cost + _ADJACENT_NAME_PENALTY, start, _NAME)


@step
def _add_words(paths: Array, codes: Array, start: int, limit: int, characters: Array, words: Array) -> bool:
    """Add the dictionary words at `start`. Return whether the first two characters are a family name."""
    key, compound_family = 0, False
    for end in range(start + 1, limit + 1):
        key = key * MIX + hash_code_point(codes[end - 1] + FIRST_HAN)
        value = lookup_flags(words, key)
        if not value and end > start + 1:
            continue
        compound_family |= value & COMPOUND_FAMILY_NAME != 0
        cost = value & MAX_COST if value else _UNKNOWN_CHARACTER_COST
        state = _CUE if value & PRECEDES_NAME else _ORDINARY
        for previous in range(3):
            bonus = _CUE_BONUS if previous == _NAME and value & FOLLOWS_NAME else 0
            _relax(paths, end, state, paths[start, previous, 0] + cost - bonus, start, previous)
        if value and value >> 8 & MAX_COST < MAX_COST:
            _add_name(paths, start, end, value >> 8 & MAX_COST)
    if start + 3 <= limit:  # a family name alone, before a title of two characters
        key = hash_code_point(codes[start + 1] + FIRST_HAN) * MIX + hash_code_point(
            codes[start + 2] + FIRST_HAN
        )
        if lookup_flags(words, key) & FOLLOWS_FAMILY_NAME:
            _add_name(paths, start, start + 1, _FAMILY_ONLY_COST + characters[codes[start], FAMILY])
    return compound_family


@step
def _add_generated_names(
    paths: Array, codes: Array, start: int, limit: int, characters: Array, compound_family: bool
) -> None:
    given = start + 1 + compound_family
    cost = _COMPOUND_FAMILY_COST if compound_family else characters[codes[start], FAMILY]
    if given < limit:
        _add_name(paths, start, given + 1, _SHORT_NAME_COST + cost + characters[codes[given], GIVEN_LAST])
    if given + 1 < limit:
        cost += characters[codes[given], GIVEN_FIRST] + characters[codes[given + 1], GIVEN_LAST]
        _add_name(paths, start, given + 2, _LONG_NAME_COST + cost)
    cost = _FOREIGN_NAME_COST + characters[codes[start], FOREIGN_FIRST]
    for last in range(start + 1, limit):
        _add_name(paths, start, last + 1, cost + characters[codes[last], FOREIGN_LAST])
        cost += characters[codes[last], FOREIGN_MIDDLE]


@kernel
def _read_characters(tokens: Array, characters: Array) -> Array:
    """Return each token's simplified row in `characters`, or -1. A Japanese row (with kana) is all -1."""
    codes = np.full(len(tokens), -1, np.int64)
    row_start = kana_count = han_count = 0
    for index in range(len(tokens)):
        if tokens[index, SHAPE] == UNSPACED:
            point = get_code_point(tokens[index, HASH])
            kana_count += 0x3040 <= point < 0x30FB
            if FIRST_HAN <= point < HAN_END:
                codes[index] = characters[point - FIRST_HAN, SIMPLIFIED]
                han_count += 1
        elif not tokens[index, SHAPE]:
            if 5 * kana_count > han_count:
                codes[row_start:index] = -1
            row_start, kana_count, han_count = index, 0, 0
    return codes


@kernel
def _segment(tokens: Array, codes: Array, characters: Array, words: Array) -> Array:
    """Return the lattice: for each token boundary and state, the lowest cost and its backpointer."""
    paths = np.full((len(tokens) + 1, 3, 2), _UNREACHABLE, np.int64)
    paths[0, _ORDINARY, 0] = 0
    for start in range(len(tokens)):
        gap = tokens[start, BEFORE]
        if gap == gaps.HYPHEN and codes[start] >= 0 and codes[start - 1] >= 0:
            paths[start, _NAME, 0] -= _LINK_BONUS  # the middle dot between the parts of a foreign name
        elif gap:
            paths[start, _NAME, 0] -= _BOUNDARY_BONUS
        if gap & ~(gaps.SPACE | gaps.ASSIGN):  # a cue does not reach across other punctuation
            _relax(paths, start, _ORDINARY, paths[start, _CUE, 0], start, _CUE)
            paths[start, _CUE, 0] = _UNREACHABLE
        if gap and gap != gaps.HYPHEN and gap != gaps.SPACE:
            _relax(paths, start, _ORDINARY, paths[start, _NAME, 0], start, _NAME)
            paths[start, _NAME, 0] = _UNREACHABLE
        if codes[start] < 0:
            for previous in range(3):
                _relax(paths, start + 1, _ORDINARY, paths[start, previous, 0], start, previous)
            continue
        limit = start + 1
        while limit - start < MAX_WORD_LENGTH and codes[limit] >= 0 and not tokens[limit, BEFORE]:
            limit += 1
        compound_family = _add_words(paths, codes, start, limit, characters, words)
        _add_generated_names(paths, codes, start, limit, characters, compound_family)
    return paths


@kernel
def _trace_names(tokens: Array, paths: Array) -> Array:
    """Return the best path's names, last first. Parts that a middle dot links form one span."""
    spans, count = np.full((len(tokens), 3), PERSON, np.int64), 0
    end, state, linked_end = len(tokens), _ORDINARY, -1
    while end:
        start, previous_state = paths[end, state, 1] >> 2, paths[end, state, 1] & 3
        if state == _NAME:
            if end != linked_end:
                spans[count, 1] = tokens[end - 1, END]
                count += 1
            spans[count - 1, 0] = tokens[start, START]
            linked_end = start if tokens[start, BEFORE] == gaps.HYPHEN else -1
        end, state = start, previous_state
    return spans[:count]


def find_names(tokens: Array) -> Array:
    """Return rows of start and end in symbols, and PERSON."""
    characters, words = load_model()
    codes = _read_characters(tokens, characters)
    kept = np.flatnonzero(np.convolve(codes >= 0, (True, True, True), "same"))  # Han tokens and neighbours
    tokens = tokens[kept]
    return _trace_names(tokens, _segment(tokens, codes[kept], characters, words))
