"""Shared by backfill and live windows: encode events as lanes, run aggregates, and decode the results."""

from typing import NamedTuple

import numpy as np
import polars as pl

from hushlake.features.codes import NULL, Ints
from hushlake.features.formulas import Columns, evaluate_sources
from hushlake.features.kernels import buffers, cursors, sliding
from hushlake.features.plan import INT, Grouping, WindowAggregate
from hushlake.features.store import EventStore, Runs, allocate_ints
from hushlake.tables.column_batch import AnyColumn, as_series
from hushlake.tables.hashing import compute_key_hashes

Results = dict[str, Ints]
_NO_SIZES = allocate_ints(0)
_FUNCTIONS = {
    "rows": cursors.ROWS,
    "lag": cursors.LAG,
    "count": cursors.COUNT,
    "distinct": cursors.DISTINCT,
    "min": cursors.MAX,
    "max": cursors.MAX,
    "sum": cursors.SUM,
    "avg": cursors.AVG,
    "stddev": cursors.STDDEV,
    "stddev_pop": cursors.STDDEV_POP,
}


class EncodedBatch(NamedTuple):
    """Events encoded for the kernels. After encoding, no value can cause an error."""

    hashes: Ints
    lanes: Ints
    values: list[AnyColumn]


class AggregateTask(NamedTuple):
    """One kernel call. COUNT(*) is the frame size, so it is a by-product of another aggregate over that
    frame.
    """

    aggregate: WindowAggregate
    row_count_aggregate: WindowAggregate | None

    def create_state(self, key_count: int, row_count: int, is_persistent: bool) -> cursors.AggregateState:
        """Allocate empty kernel state for `key_count` keys and `row_count` rows."""
        aggregate = self.aggregate
        is_int_sum = aggregate.function == "sum" and aggregate.result == INT
        function = cursors.INT_SUM if is_int_sum else _FUNCTIONS[aggregate.function]
        width = cursors.get_workspace_width(function, bool(aggregate.known_at_lane))
        state = np.zeros(2 * key_count * cursors.CURSOR_FIELDS, np.int64)
        parameters = (
            aggregate.frame.start_offset,
            aggregate.frame.end_offset,
            aggregate.frame.by_rows,
            aggregate.frame.includes_current_row,
            bool(aggregate.known_at_lane),
            is_persistent,
            width,
        )
        return cursors.AggregateState(
            function, *parameters, state, state.view(np.float64), allocate_ints(row_count * width)
        )

    def run_kernel(
        self,
        state: cursors.AggregateState,
        store: EventStore,
        runs: Runs,
        results: Results,
        read_time: int = NULL,
    ) -> str:
        """Fill `results`. Return the aggregate's name if any result is null, and "" otherwise."""
        aggregate = self.aggregate
        frame_sizes = results[self.row_count_aggregate.name] if self.row_count_aggregate else _NO_SIZES
        lanes = (aggregate.lane, aggregate.revealed_lane, aggregate.known_at_lane)
        has_nulls = sliding.compute_window(
            state, store.keys, store.rows, lanes, runs, read_time, results[aggregate.name], frame_sizes
        )
        return aggregate.name if has_nulls else ""


def create_tasks(grouping: Grouping) -> list[AggregateTask]:
    row_counts_by_frame = {a.frame: a for a in grouping.aggregates if a.function == "rows"}
    others_by_frame = {a.frame: a for a in grouping.aggregates if a.function != "rows"}
    return [
        AggregateTask(a, row_counts_by_frame.get(a.frame) if others_by_frame.get(a.frame) is a else None)
        for a in grouping.aggregates
        if a.frame not in others_by_frame or row_counts_by_frame.get(a.frame) is not a
    ]


def get_time_order(times: Ints) -> Ints | None:
    """Return the indexes of non-null `times`, sorted by time and then arrival; None if already so sorted."""
    if buffers.is_sorted_without_nulls(times):
        return None
    if len(times) < 2**16:
        order = np.argsort(times, kind="stable")
    else:  # Polars is slower to start, but sorts on every core.
        rows = pl.DataFrame({"time": times}).select(pl.arg_sort_by("time", maintain_order=True))
        order = rows.to_series().to_numpy().astype(np.int64)
    return order[np.count_nonzero(times == NULL) :]


class LaneCodec:
    """Encodes events as int64 lanes, and decodes kernel results into columns."""

    def __init__(self, grouping: Grouping) -> None:
        self.grouping = grouping
        # LAG must return the original values of lanes that store only hashes.
        lagged = [a for a in grouping.aggregates if a.result.is_hashed]
        self.hashed_lag_lanes = sorted({lane for a in lagged for lane in (a.lane, a.revealed_lane) if lane})
        self.originals: dict[int, object] = {}

    def hash_keys(self, columns: Columns, height: int) -> Ints:
        hashes = np.empty((height, 2), np.int64)
        compute_key_hashes([columns[key] for key in self.grouping.keys], hashes)
        return hashes

    def encode_lanes(self, columns: Columns, height: int, lane_count: int) -> tuple[Ints, list[AnyColumn]]:
        lanes, values = (
            np.empty((lane_count, height), np.int64),
            evaluate_sources(self.grouping.sources, columns),
        )
        for index, lane in enumerate(self.grouping.lanes):
            lane.code.encode(values[index], lanes[index])
        return lanes, values

    def record_originals(self, lanes: Ints, values: list[AnyColumn]) -> None:
        for lane in self.hashed_lag_lanes:
            self.originals.update(zip(lanes[lane].tolist(), as_series(values[lane]).to_list(), strict=True))

    def allocate_results(self, event_count: int) -> Results:
        """Allocate results for `event_count` ranked events, plus a final NULL for events with a null time."""
        results = {a.name: allocate_ints(event_count + 1) for a in self.grouping.aggregates}
        for codes in results.values():
            codes[event_count] = NULL
        return results

    def decode_column(
        self, aggregate: WindowAggregate, ranked: Ints, ranks: Ints, has_nulls: bool
    ) -> AnyColumn:
        codes = allocate_ints(len(ranks))
        buffers.gather_values(ranked, ranks, codes)
        if not aggregate.result.is_hashed:
            return aggregate.result.decode(codes, has_nulls)
        values = list(map(self.originals.get, codes.tolist()))
        return pl.Series(aggregate.name, values, aggregate.result.dtype, strict=False)


def rank_rows(ranks: Ints, order: Ints | None, height: int) -> Ints:
    """Return each row's rank, given the `ranks` of the rows in `order`. Null-time rows share the
    last rank.
    """
    if order is None:
        return ranks
    by_row = np.full(height, len(order))
    buffers.scatter_values(ranks, order, by_row)
    return by_row
