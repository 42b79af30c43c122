"""Detect hash collisions between strings by reading Arrow's string views without copying."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import polars as pl
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from hushlake.dp.kernels import Hashes, Ints
from hushlake.dp.threads import map_in_threads, split_row_ranges
from hushlake.jit import kernel

_TABLE_FULL, _COLLISION = -1, -2
_LOW_32_BITS = np.uint64(0xFFFFFFFF)
_OFFSET_MASK = np.uint64(2**40 - 1)
_MAX_INLINE_BYTES = 12  # Arrow stores a string of up to this length inside its view.
_PREFETCH_ROWS = 128  # The cache lines of this many rows are fetched in parallel.


def is_collision_free(chunks: Sequence[pl.Series], hashes: Sequence[Hashes]) -> bool:
    """Return whether no two different strings share a hash. Each thread checks one range of hashes."""
    arrays = [chunk.rechunk().to_arrow(compat_level=pl.CompatLevel.newest()) for chunk in chunks]
    views = []
    for array in arrays:
        assert str(array.type) == "string_view" and not array.null_count
        _, view_buffer, *data_buffers = array.buffers()
        words = np.frombuffer(memoryview(view_buffer).toreadonly(), np.uint64)[2 * array.offset :]
        views.append((words, np.array([buffer.address for buffer in data_buffers], np.int64)))
    row_count = sum(map(len, hashes))
    thread_count = len(split_row_ranges(row_count))

    def check_shard(shard_index: int) -> bool:
        slot_count = 1 << (row_count // 8 // thread_count + 64).bit_length()
        while True:  # A retry is cheap, because an undersized table fills early.
            table, entries, state = (
                np.zeros(slot_count, np.uint64),
                np.empty(4 * slot_count, np.uint64),
                np.ones(3, np.int64),
            )
            for (words, buffers), chunk_hashes in zip(views, hashes, strict=True):
                if outcome := _find_collision(
                    chunk_hashes, words, buffers, (shard_index, thread_count), table, entries, state
                ):
                    break
            if outcome != _TABLE_FULL:
                return outcome != _COLLISION
            slot_count *= 4

    return not row_count or all(map_in_threads(check_shard, range(thread_count)))


def _define_load_word(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = context.get_value_type(types.uint64)
        return builder.load(builder.inttoptr(arguments[0], word.as_pointer()), align=1)

    return types.uint64(types.int64), emit


_load_word = cast(Callable[[int], np.uint64], intrinsic(_define_load_word))


@kernel
def _find_collision(
    hashes: Hashes,
    views: Hashes,
    buffers: Ints,
    shard: tuple[int, int],
    table: Hashes,
    entries: NDArray[np.uint64],
    state: Ints,
) -> int:
    """Compare each string with the first that had its hash. Return 0, _COLLISION or _TABLE_FULL.

    Only hashes in `shard`, a pair of (index, shard count), are checked. Invariant: `entries` has one entry
    per distinct hash so far. An entry is the hash, the string's length and prefix, and its 8-byte words. The
    last word overlaps the previous one, so nothing past the string's end is read. A slot of `table` packs the
    high bits of a hash with an offset in `entries`. `state` is the next free offset, the entry count and a
    sink for prefetches.
    """
    mask, rows = np.uint64(len(table) - 1), np.empty(_PREFETCH_ROWS, np.uint64)
    offsets = np.empty_like(rows)
    next_offset, entry_count, prefetched = state[0], state[1], np.uint64(0)
    for batch_start in range(0, len(hashes), _PREFETCH_ROWS):
        selected_count = 0
        for row in range(batch_start, min(batch_start + _PREFETCH_ROWS, len(hashes))):
            rows[np.uint64(selected_count)] = row
            selected_count += np.int64(hashes[np.uint64(row)] >> np.uint64(48)) * shard[1] >> 16 == shard[0]
        for index in range(selected_count):
            prefetched |= table[hashes[rows[index]] & mask]
        for index in range(selected_count):
            row_hash = hashes[rows[index]]
            slot = row_hash & mask
            while table[slot] and (table[slot] ^ row_hash) > _OFFSET_MASK:
                slot = (slot + np.uint64(1)) & mask
            offsets[index] = table[slot] & _OFFSET_MASK
        for index in range(selected_count):
            prefetched |= entries[offsets[index]] | entries[offsets[index] + np.uint64(3)]
        for index in range(selected_count):
            row_hash, view, offset = hashes[rows[index]], rows[index] * np.uint64(2), offsets[index]
            head, tail, slot = views[view], views[view + np.uint64(1)], row_hash & mask
            if not offset or entries[offset] != row_hash:
                while table[slot] and entries[table[slot] & _OFFSET_MASK] != row_hash:
                    slot = (slot + np.uint64(1)) & mask
                offset = table[slot] & _OFFSET_MASK
            length = np.int64(head & _LOW_32_BITS)
            start, word_count = 0, 0
            if length > _MAX_INLINE_BYTES:
                start = buffers[tail & _LOW_32_BITS] + np.int64(tail >> np.uint64(32))
                word_count = int(length - 1) >> 3
                tail = _load_word(start + length - 8)
            if not offset:
                if 2 * entry_count > len(table) or next_offset + word_count + 4 > len(entries):
                    return _TABLE_FULL
                table[slot] = row_hash & ~_OFFSET_MASK | np.uint64(next_offset)
                entries[next_offset], entries[next_offset + 1], entries[next_offset + 2] = (
                    row_hash,
                    head,
                    tail,
                )
                for word in range(word_count):
                    entries[next_offset + 3 + word] = _load_word(start + 8 * word)
                next_offset, entry_count = next_offset + 3 + word_count, entry_count + 1
                continue
            if entries[offset + np.uint64(1)] != head or entries[offset + np.uint64(2)] != tail:
                return _COLLISION
            for word in range(word_count):
                if entries[offset + np.uint64(3 + word)] != _load_word(start + 8 * word):
                    return _COLLISION
    state[0], state[1], state[2] = next_offset, entry_count, prefetched
    return 0
