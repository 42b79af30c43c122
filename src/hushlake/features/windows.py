"""The live state of the windows that share one PARTITION BY list."""

from copy import copy

import numpy as np

from hushlake.features.aggregates import EncodedBatch, LaneCodec, create_tasks, get_time_order, rank_rows
from hushlake.features.codes import NULL, Ints
from hushlake.features.formulas import Columns
from hushlake.features.kernels import buffers, sliding
from hushlake.features.plan import Grouping
from hushlake.features.store import EventStore, Runs, allocate_ints
from hushlake.tables.column_batch import as_series
from hushlake.tables.types.text import format_keys


class KeyedWindows:
    def __init__(self, grouping: Grouping, extra_lane_count: int = 0) -> None:
        self.grouping, self.codec = grouping, LaneCodec(grouping)
        self.store = EventStore(len(grouping.lanes) + extra_lane_count)
        self._tasks = create_tasks(grouping)
        self._reset_cursors()

    def encode(self, columns: Columns, height: int) -> EncodedBatch:
        return EncodedBatch(
            self.codec.hash_keys(columns, height),
            *self.codec.encode_lanes(columns, height, len(self.store.rows)),
        )

    def add(self, batch: EncodedBatch, compute_results: bool) -> Columns:
        """Store the events and, if `compute_results`, return their results. A null-time event is in no
        window.
        """
        store, lanes = self.store, batch.lanes
        self.codec.record_originals(lanes, batch.values)
        slots, order = store.assign_slots(batch.hashes, add=True), get_time_order(lanes[0])
        if order is not None:
            slots, lanes = slots[order], lanes.take(order, axis=1)
        distinct_slots, starts, first_rows, ranks = store.group_by_key(slots, reserve=True)
        changed_rows, has_later_rows = store.find_insert_positions(distinct_slots, lanes[0][first_rows])
        if has_later_rows:
            self.retract(distinct_slots, changed_rows)
        ranked, runs = np.empty_like(lanes), (distinct_slots, starts, allocate_ints(len(slots)))
        for lane in range(len(lanes)):
            buffers.scatter_values(lanes[lane], ranks, ranked[lane])
        buffers.merge_events(store.keys, store.rows, runs, ranked)
        return (
            self._compute_results(runs, rank_rows(ranks, order, len(batch.hashes)), NULL)
            if compute_results
            else {}
        )

    def read(self, columns: Columns, height: int, at: int) -> Columns:
        slots = self.store.assign_slots(self.codec.hash_keys(columns, height), add=False)
        positions, _ = self.store.find_insert_positions(slots, np.full(height, at))
        return self._compute_results((slots, np.arange(height + 1), positions), np.arange(height), at)

    def retract(self, slots: Ints, changed_rows: Ints, labelled_only: bool = False) -> None:
        self._resize_states()
        for state, task in zip(self._states, self._tasks, strict=True):
            if state.labelled or not labelled_only:
                sliding.retract_rows(
                    state, self.store.keys, slots, changed_rows, self.store.rows[task.aggregate.lane]
                )

    def expire(self, since: int) -> int:
        """Drop expired rows as in `EventStore.expire`, and the LAG originals that no remaining row uses."""
        horizon = self.store.expire(since, self.grouping.max_time_range, self.grouping.max_row_range)
        self._reset_cursors()
        if self.codec.hashed_lag_lanes:
            stored_codes = np.unique(
                self.store.rows[self.codec.hashed_lag_lanes][:, self.store.get_occupied_columns()]
            ).tolist()
            self.codec.originals = {code: self.codec.originals.get(code) for code in stored_codes}
        return horizon

    def with_types(self, grouping: Grouping) -> KeyedWindows:
        """Return this state for the wider types of `grouping`. The store is copied if its lanes change."""
        if grouping.lanes == self.grouping.lanes:
            shallow_copy = copy(self)
            shallow_copy.grouping, shallow_copy.codec = grouping, LaneCodec(grouping)
            shallow_copy.codec.originals = self.codec.originals
            return shallow_copy
        extra_lane_count = len(self.store.rows) - len(self.grouping.lanes)
        converted, occupied_columns = (
            KeyedWindows(grouping, extra_lane_count),
            self.store.get_occupied_columns(),
        )
        converted.store = self.store.copy_layout(len(grouping.lanes) + extra_lane_count)
        converted.store.rows[len(grouping.lanes) :] = self.store.rows[len(self.grouping.lanes) :]
        converted.codec.originals = dict(self.codec.originals)
        origins = {0: 0}
        for new_aggregate, old_aggregate in zip(grouping.aggregates, self.grouping.aggregates, strict=True):
            origins = {
                new_aggregate.lane: old_aggregate.lane,
                new_aggregate.revealed_lane: old_aggregate.revealed_lane,
                new_aggregate.known_at_lane: old_aggregate.known_at_lane,
            } | origins
        for lane_index, origin in origins.items():
            code, old_code = grouping.lanes[lane_index].code, self.grouping.lanes[origin].code
            codes = self.store.rows[origin, occupied_columns]
            if code != old_code and not old_code.is_hashed:
                values = as_series(old_code.decode(codes.copy()))
                code.encode(values, codes)
                if lane_index in converted.codec.hashed_lag_lanes:
                    converted.codec.originals.update(
                        zip(codes.tolist(), format_keys(values).to_list(), strict=True)
                    )
            converted.store.rows[lane_index, occupied_columns] = codes
        return converted

    def _compute_results(self, runs: Runs, ranks: Ints, at: int) -> Columns:
        self._resize_states()
        count = len(runs[2])
        results = self.codec.allocate_results(count)
        nullable_names = {
            task.run_kernel(state, self.store, runs, results, at)
            for task, state in zip(self._tasks, self._states, strict=True)
        }
        return {
            a.name: self.codec.decode_column(
                a, results[a.name], ranks, a.name in nullable_names or count < len(ranks)
            )
            for a in self.grouping.aggregates
        }

    def _reset_cursors(self) -> None:
        """Discard all cursors. A key's cursors are rebuilt at its next event."""
        self._states, self._allocated_sizes = (
            [task.create_state(0, 0, is_persistent=True) for task in self._tasks],
            (0, 0),
        )

    def _resize_states(self) -> None:
        """Resize the cursors to the store's key capacity, and the workspaces to its row capacity."""
        sizes = (len(self.store.keys), self.store.rows.shape[1])
        if sizes != self._allocated_sizes:
            for i, old in enumerate(self._states):
                state = self._states[i] = self._tasks[i].create_state(*sizes, is_persistent=True)
                state.cursors.reshape(2, -1)[:, : len(old.cursors) // 2] = old.cursors.reshape(2, -1)
                state.workspace[: len(old.workspace)] = old.workspace
            self._allocated_sizes = sizes
