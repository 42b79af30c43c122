"""Computes one grouping's windows over a complete batch of events, on all cores."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import polars as pl

from hushlake.features.aggregates import AggregateTask, LaneCodec, create_tasks, get_time_order, rank_rows
from hushlake.features.codes import Ints
from hushlake.features.formulas import Columns
from hushlake.features.kernels import buffers
from hushlake.features.kernels.buffers import BASE, CAPACITY, SIZE
from hushlake.features.plan import Grouping, WindowAggregate
from hushlake.features.store import EventStore, allocate_ints
from hushlake.tables.column_batch import as_series
from hushlake.tables.hashing import compute_key_hashes

_HASH_SLICE_ROWS = 1 << 15  # This many keys and their hashes fit in the CPU cache.


def compute_aggregates(grouping: Grouping, columns: Columns, height: int) -> list[pl.Series]:
    """Return one Series per aggregate of `grouping`, with one result per event."""
    codec, store = LaneCodec(grouping), EventStore(len(grouping.lanes))

    def encode_events() -> tuple[Ints, Ints | None]:
        lanes, values = codec.encode_lanes(columns, height, len(grouping.lanes))
        codec.record_originals(lanes, values)
        return lanes, get_time_order(lanes[0])

    def run_task(task: AggregateTask, first: int, stop: int) -> str:
        state = task.create_state(1, int(sizes.max(initial=0)), is_persistent=False)
        return task.run_kernel(
            state, store, (distinct_slots[first:stop], starts[first : stop + 1], positions), results
        )

    def decode_result(aggregate: WindowAggregate) -> pl.Series:
        return as_series(
            codec.decode_column(
                aggregate,
                results.pop(aggregate.name),
                ranks,
                aggregate.name in nullable_names or event_count < height,
            ),
            aggregate.name,
        )

    with ThreadPoolExecutor(pl.thread_pool_size()) as executor:
        encoding = executor.submit(encode_events)
        slots = _assign_slots(store, [as_series(columns[key]) for key in grouping.keys], height)
        lanes, order = encoding.result()
        distinct_slots, starts, _, ranks = store.group_by_key(
            slots if order is None else slots[order], reserve=False
        )
        event_count, sizes, ranks = len(ranks), np.diff(starts), rank_rows(ranks, order, height)

        # Ranked events are grouped by key and sorted by time, so they fill the store without a merge.
        store.rows = np.empty((len(lanes), event_count + 2), np.int64)
        store.keys[distinct_slots, BASE] = starts[:-1] + 1
        store.keys[distinct_slots, SIZE] = store.keys[distinct_slots, CAPACITY] = sizes
        list(executor.map(buffers.scatter_values, lanes, [ranks] * len(lanes), store.rows[:, 1:]))
        del lanes, encoding, slots

        results, positions = codec.allocate_results(event_count), allocate_ints(0)
        boundaries = np.searchsorted(starts, np.linspace(0, event_count, pl.thread_pool_size() + 1)).tolist()
        futures = [
            executor.submit(run_task, task, *key_range)
            for task in create_tasks(grouping)
            for key_range in pairwise(boundaries)
        ]
        nullable_names = {future.result() for future in futures}
        return list(executor.map(decode_result, grouping.aggregates))


def _assign_slots(store: EventStore, keys: list[pl.Series], height: int) -> Ints:
    slots, hashes = allocate_ints(height), np.empty((_HASH_SLICE_ROWS, 2), np.int64)
    for start in range(0, height, _HASH_SLICE_ROWS):
        part = hashes[: height - start]
        compute_key_hashes([key.slice(start, _HASH_SLICE_ROWS) for key in keys], part, as_text=False)
        slots[start : start + _HASH_SLICE_ROWS] = store.assign_slots(part, add=True)
    return slots
