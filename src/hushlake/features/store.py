"""Stores every key's events, sorted by time, in a few flat arrays."""

import numpy as np

from hushlake.features.codes import NULL, Ints
from hushlake.features.kernels import buffers
from hushlake.features.kernels.buffers import BASE, CAPACITY, KEY_FIELDS, SIZE

Runs = tuple[Ints, Ints, Ints]  # a batch's events by key, as in `sliding.compute_window`


def allocate_ints(size: int) -> Ints:
    return np.empty(size, np.int64)


class EventStore:
    def __init__(self, lane_count: int) -> None:
        self.rows = np.empty((lane_count, 1), np.int64)
        self._end = 1  # A base of 0 means that a key has no region allocated yet.
        self._set_keys(np.zeros((1, KEY_FIELDS), np.int64))

    def _set_keys(self, keys: Ints) -> None:
        self._slot_count = len(keys)
        self.keys = np.zeros((1 << max(6, self._slot_count.bit_length()), KEY_FIELDS), np.int64)
        self.keys[: self._slot_count] = keys
        self._table = np.zeros(4 * len(self.keys), np.int64)
        buffers.build_hash_table(self._table, self.keys, self._slot_count)

    def __len__(self) -> int:
        return int(self.keys[:, SIZE].sum())

    def assign_slots(self, hashes: Ints, add: bool) -> Ints:
        slots, assigned_count = allocate_ints(len(hashes)), 0
        while True:
            row_count, self._slot_count = buffers.assign_slots(
                self._table, self.keys, self._slot_count, hashes[assigned_count:], slots[assigned_count:], add
            )
            assigned_count += row_count
            if assigned_count == len(slots):
                return slots
            self._set_keys(self.keys)

    def _reserve(self, slots: Ints, capacities: Ints) -> None:
        """Move the keys in `slots` to larger regions. `expire` reclaims the old regions."""
        end = self._end + int(capacities.sum())
        if end > self.rows.shape[1]:
            rows = np.empty((len(self.rows), max(end, 2 * self.rows.shape[1])), np.int64)
            rows[:, : self._end] = self.rows[:, : self._end]
            self.rows = rows
        buffers.relocate_keys(self.keys, self.rows, self.rows, self._end, slots, capacities)
        self._end = end

    def group_by_key(self, slots: Ints, reserve: bool) -> tuple[Ints, Ints, Ints, Ints]:
        """Rank a batch's events by key, as in `buffers.group_by_key`. With `reserve`, allocate space for
        them.
        """
        distinct_slots, starts, first_rows = np.empty((3, min(len(slots), self._slot_count) + 1), np.int64)
        ranks = allocate_ints(len(slots))
        key_count, exceeds_capacity = buffers.group_by_key(
            self.keys, slots, distinct_slots, starts, first_rows, ranks
        )
        distinct_slots, starts = distinct_slots[:key_count], starts[: key_count + 1]
        if exceeds_capacity and reserve:
            required_sizes = self.keys[distinct_slots, SIZE] + (starts[1:] - starts[:-1])
            is_full = required_sizes > self.keys[distinct_slots, CAPACITY]
            self._reserve(distinct_slots[is_full], 2 * required_sizes[is_full])
        return distinct_slots, starts, first_rows[:key_count], ranks

    def find_insert_positions(self, slots: Ints, times: Ints) -> tuple[Ints, bool]:
        positions = allocate_ints(len(slots))
        return positions, buffers.find_insert_positions(self.keys, self.rows[0], slots, times, positions)

    def expire(self, since: int, max_time_range: int, max_row_range: int) -> int:
        """Drop the rows and keys that are outside the frames of all events at or after `since`.

        Return the latest event time whose frame could have included a dropped row.
        """
        slots, keys = np.arange(self._slot_count), self.keys[: self._slot_count]
        expired_counts = self.find_insert_positions(
            slots, np.full(len(slots), max(since - max_time_range - 1, NULL))
        )[0]
        drop_counts = np.clip(
            self.find_insert_positions(slots, np.full(len(slots), since - 1))[0] - max_row_range,
            0,
            expired_counts,
        )
        last_dropped = (keys[:, BASE] + drop_counts - 1)[drop_counts > 0]
        horizon = NULL
        if len(last_dropped):
            horizon = max(
                int(self.rows[0, last_dropped].max()) + max_time_range,
                int(self.rows[0, last_dropped + max_row_range].max()) - 1,
            )
        keys[:, BASE] += drop_counts
        keys[:, SIZE] -= drop_counts
        self._set_keys(keys[(keys[:, SIZE] > 0) | (slots == 0)])
        sizes = self.keys[1 : self._slot_count, SIZE]
        capacities = 2 * sizes
        source, self._end = self.rows, 1 + int(capacities.sum())
        self.rows = np.empty((len(source), self._end + self._end // 2), np.int64)
        buffers.relocate_keys(self.keys, source, self.rows, 1, np.arange(1, self._slot_count), capacities)
        return horizon

    def get_occupied_columns(self) -> Ints:
        """Return the column indexes of `rows` that hold events."""
        sizes = self.keys[:, SIZE]
        shifts: Ints = np.repeat(self.keys[:, BASE] - np.cumsum(sizes) + sizes, sizes)
        return shifts + np.arange(len(shifts))

    def copy_layout(self, lane_count: int) -> EventStore:
        """Return a store with the same keys and regions, and `lane_count` uninitialised lanes."""
        store = EventStore(lane_count)
        store.rows, store._end = np.empty((lane_count, self.rows.shape[1]), np.int64), self._end
        store._set_keys(self.keys[: self._slot_count])
        return store
