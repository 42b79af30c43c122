"""An in-memory index of event ids, for deduplication. Imports numba, so import it lazily."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.errors import HushlakeError
from hushlake.jit import kernel
from hushlake.tables.column_batch import ColumnBatch, get_validity_mask
from hushlake.tables.hashing import compute_key_hashes

_EMPTY = -1


class DeduplicationIndex:
    """Assigns consecutive numbers to events, in order of first occurrence.

    An event is identified by a 128-bit hash of its key, under a random per-process secret.
    """

    def __init__(self, key: list[str]) -> None:
        """The last column of `key` is the id."""
        self._key = key
        self._slots = np.full(1 << 10, _EMPTY, np.int32)
        self._hashes = np.empty((1 << 9, 2), np.int64)
        self.count = 0

    def add(self, events: pl.DataFrame | ColumnBatch) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Each event's number, and whether it is new. An event without an id always is.

        A key column that `events` lacks is null, so the key stays the same when that column first appears.
        """
        parts = [
            events[name] if name in events.columns else pl.Series(dtype=pl.Int64).clear(events.height)
            for name in self._key
        ]
        key_hashes = np.empty((events.height, 2), np.int64)
        compute_key_hashes(parts, key_hashes, as_text=False)
        has_id = (
            np.ones(events.height, np.bool_)
            if (valid := get_validity_mask(parts[-1])) is None
            else valid.copy()
        )
        if self.count + len(key_hashes) > len(self._hashes):
            size = 1 << (self.count + len(key_hashes)).bit_length()
            if size > 2**31:
                raise HushlakeError("A table with an `id` holds at most 2 billion events. Set a `retention`.")
            old_hashes, self._hashes = self._hashes[: self.count], np.empty((size, 2), np.int64)
            self._hashes[: self.count] = old_hashes
            self._slots = _resize_slots(self._slots, self._hashes, 2 * size)
        numbers, is_new = np.empty(len(key_hashes), np.int64), np.empty(len(key_hashes), np.bool_)
        self.count = _assign_event_numbers(
            self._slots, self._hashes, self.count, key_hashes, has_id, numbers, is_new
        )
        return numbers, is_new


@kernel
def _assign_event_numbers(
    slots: NDArray[np.int32],
    hashes: NDArray[np.int64],
    count: int,
    key_hashes: NDArray[np.int64],
    has_id: NDArray[np.bool_],
    numbers: NDArray[np.int64],
    is_new: NDArray[np.bool_],
) -> int:
    """Look each hash up, adding the absent ones. `slots` is an open-addressed table, at most half full."""
    mask = len(slots) - 1
    for row in range(len(key_hashes)):
        low, high = key_hashes[row, 0], key_hashes[row, 1]
        slot_index = low & mask
        while slots[slot_index] != _EMPTY and (
            hashes[slots[slot_index], 0] != low or hashes[slots[slot_index], 1] != high
        ):
            slot_index = (slot_index + 1) & mask
        is_new[row] = slots[slot_index] == _EMPTY or not has_id[row]
        numbers[row] = count if is_new[row] else slots[slot_index]
        if is_new[row]:
            hashes[count, 0], hashes[count, 1] = low, high
            if has_id[row]:
                slots[slot_index] = count
            count += 1
    return count


@kernel
def _resize_slots(old_slots: NDArray[np.int32], hashes: NDArray[np.int64], size: int) -> NDArray[np.int32]:
    """Return a table of `size` slots with the entries of `old_slots`. `size` is a power of two."""
    slots = np.full(size, _EMPTY, np.int32)
    for number in old_slots:
        if number != _EMPTY:
            slot_index = hashes[number, 0] & (size - 1)
            while slots[slot_index] != _EMPTY:
                slot_index = (slot_index + 1) & (size - 1)
            slots[slot_index] = number
    return slots
