"""Hash tables of marker phrases, which classify an adjacent value, and the steps that match them.

A phrase's flags have one bit per list that contains it. Its first token has the same bits, shifted left by
FIRST_TOKEN_SHIFT.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl

from hushlake.jit import shared_step, step
from hushlake.pii.text import table
from hushlake.pii.text.tokens import (
    HASH,
    LABELS,
    MIX,
    SHAPE,
    Array,
    get_utf8_buffers,
    hash_phrase_suffixes,
    tokenize,
)

FIRST_TOKEN_SHIFT = 16  # also the maximum number of lists
_MAX_PHRASE_TOKENS = 6  # tokens


def to_int64_constants(*values: int) -> list[int]:
    """Convert `values` to np.int64, since numba compiles a specialisation for each Python integer literal."""
    return list(np.array(values, np.int64))


def create_flags(count: int) -> list[int]:
    return to_int64_constants(*(1 << bit for bit in range(count)))


def build_phrase_table(lists: Mapping[int, str]) -> Array:
    """Build a hash table from `lists`, which maps a flag to space-separated phrases with `_` for a space."""
    listed = [(phrase, bit) for bit, text in lists.items() for phrase in text.split()]
    texts, flags = pl.Series([phrase for phrase, _ in listed]), np.array([bit for _, bit in listed])
    rows, keys = hash_phrase_suffixes(texts)
    tokens, first = tokenize(*get_utf8_buffers(texts)).tokens, np.diff(rows, prepend=-1) > 0
    openers = tokens[tokens[:, SHAPE] != 0, HASH][first]
    return table.build(np.append(keys[first], openers), np.append(flags, flags << FIRST_TOKEN_SHIFT), spare=8)


@step
def lookup_flags(words: Array, key: int) -> int:
    return words[table.find_slot(words, (key << 32) >> 32), 1]  # type: ignore[no-any-return]


@shared_step
def match_longest_phrase(tokens: Array, index: int, words: Array, flag_mask: int, max_tokens: int) -> int:
    """Return the token count, up to `max_tokens`, of the longest phrase at `index` with a bit of `flag_mask`,
    or 0.
    """
    key = match_length = 0
    for length in range(max_tokens):
        if not tokens[index + length, SHAPE]:
            break
        key = key * MIX + tokens[index + length, HASH]
        if lookup_flags(words, key) & flag_mask:
            match_length = length + 1
    return match_length


@shared_step
def match_marker(tokens: Array, index: int, markers: Array, flag_mask: int) -> int:
    """Like `match_longest_phrase`, for tokens whose LABELS column was filled from `markers`."""
    opens = tokens[index, SHAPE] and tokens[index, LABELS] >> FIRST_TOKEN_SHIFT & flag_mask
    return (
        match_longest_phrase(tokens, index, markers, flag_mask, np.int64(_MAX_PHRASE_TOKENS)) if opens else 0  # type: ignore[arg-type]
    )
