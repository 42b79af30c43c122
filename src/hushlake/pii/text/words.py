"""Look up every token in the lexicon, the profiles and the label table, through one cache.

Word frequencies are skewed, so most tokens cost one cache read instead of four hash table probes.
"""

import numpy as np

from hushlake.jit import PREFETCH_DISTANCE, kernel, step
from hushlake.pii.text import labels, lexicon, profiles, table
from hushlake.pii.text.alphabet import DIGIT
from hushlake.pii.text.markers import lookup_flags
from hushlake.pii.text.simd import list_nonzero
from hushlake.pii.text.tokens import ENTRY, HASH, LABELS, PROFILES, SHAPE, Array

_CACHE_BITS = 16
_KEY, _ENTRY, _PROFILES, _LABELS, _RECORD_SIZE = range(5)  # the columns of a cache record

_idle_caches: list[Array] = []  # a pool: one thread at a time uses a cache


def lookup_words(tokens: Array) -> None:
    """Fill the ENTRY, PROFILES and LABELS columns of `tokens`. They are 0 for an edge or a number."""
    try:
        cache = _idle_caches.pop()
    except IndexError:
        cache = np.zeros((1 << _CACHE_BITS) * _RECORD_SIZE, np.int32)
    _lookup_words(tokens, cache, lexicon.load_entries(), profiles.load_profiles(), labels.build_label_table())
    _idle_caches.append(cache)


@step
def _compute_offset(key: int) -> int:
    return ((key ^ key >> _CACHE_BITS) & (1 << _CACHE_BITS) - 1) * _RECORD_SIZE


@step
def _copy_record(cache: Array, offset: int, tokens: Array, index: int) -> None:
    tokens[np.uint64(index), ENTRY] = cache[np.uint64(offset + _ENTRY)]
    tokens[np.uint64(index), PROFILES] = cache[np.uint64(offset + _PROFILES)]
    tokens[np.uint64(index), LABELS] = cache[np.uint64(offset + _LABELS)]


@kernel
def _lookup_words(
    tokens: Array, cache: Array, entries: Array, profile_table: Array, label_table: Array
) -> None:
    """Invariant: a record of the direct-mapped `cache` holds the three tables' values for its key.

    The result is therefore independent of earlier calls. Key 0 stands for every edge and number.
    """
    is_miss = np.empty(len(tokens), np.uint8)
    for index in range(len(tokens)):
        key = tokens[index, HASH] * (tokens[index, SHAPE] > DIGIT)
        offset = _compute_offset(key)
        _copy_record(cache, offset, tokens, index)
        is_miss[index] = cache[np.uint64(offset + _KEY)] != key
    misses = list_nonzero(is_miss)
    for position in range(len(misses)):
        upcoming_key = tokens[misses[min(position + PREFETCH_DISTANCE // 2, len(misses) - 1)], HASH]
        table.prefetch_slot(entries, upcoming_key)
        table.prefetch_slot(profile_table, profiles.compute_key(upcoming_key, 0))
        index = misses[position]
        key = tokens[index, HASH] * (tokens[index, SHAPE] > DIGIT)
        offset = _compute_offset(key)
        if cache[offset + _KEY] != key:
            cache[offset + _KEY] = key
            cache[offset + _ENTRY] = lookup_flags(entries, key) if key else 0
            cache[offset + _PROFILES] = profiles.pack_profiles(profile_table, key) if key else 0
            cache[offset + _LABELS] = lookup_flags(label_table, key) if key else 0
        _copy_record(cache, offset, tokens, index)
