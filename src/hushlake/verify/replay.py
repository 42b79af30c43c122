"""Tell late events from skew: compute each decision's windows from only the events that had arrived."""

from datetime import timedelta
from itertools import pairwise

import numpy as np
import polars as pl
import sqlglot
from sqlglot import exp

from hushlake.features import FeatureSet
from hushlake.features.plan import FeaturePlan
from hushlake.models.inputs import as_number
from hushlake.scoring.decision_log import BATCH_END
from hushlake.tables import select_column
from hushlake.tables.column_batch import ColumnBatch, NumpyColumn, as_series, get_column_kind

ARRIVAL, TIME = "_arrival", "_event time"
_DECISION, _RANK = "_decision", "_late rank"
_ROWS_PER_CHUNK = 2_000_000
_MAX_REPLAYED_ROWS = 20_000_000
_BACKFILL_OVERHEAD_ROWS = 20_000  # What a backfill's fixed cost is worth, in rows.


def find_mismatches(logged: pl.DataFrame, computed: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """The arrivals of the logged rows that differ, and for each feature whether it does."""
    numeric = pl.DataFrame(
        [computed[ARRIVAL], *(as_series(as_number(computed[n], n), str(i)) for i, n in enumerate(names))]
    )
    expected_rows = logged.select(ARRIVAL).join(numeric, ARRIVAL, "left", maintain_order="left")
    flags = {}
    for index, name in enumerate(names):
        actual, expected = as_series(as_number(logged[name], name)), expected_rows[str(index)]
        # Sums are taken in another order live.
        close = actual.is_close(expected, rel_tol=1e-7, abs_tol=1e-9, nans_equal=True).fill_null(False)
        flags[name] = ~(close | actual.eq_missing(expected))
    mismatches = pl.DataFrame({ARRIVAL: logged[ARRIVAL], **flags})
    return mismatches.filter(pl.any_horizontal(False, pl.exclude(ARRIVAL))) if names else mismatches.clear()


def replay(
    features: FeatureSet, plan: FeaturePlan, events: pl.DataFrame, logged: pl.DataFrame, names: list[str]
) -> tuple[list[int], list[int]]:
    """Return the decisions that late events explain, and those for which the work limit was reached.

    `events` has `BATCH_END`, as far as it was logged.
    """
    events = events.select(*map(select_column, plan.columns), ARRIVAL, TIME, BATCH_END)
    has_late_predecessor = pl.any_horizontal(
        _has_late_predecessor(grouping.keys) for grouping in plan.groupings
    )
    logged = logged.join(events.filter(has_late_predecessor), ARRIVAL, "semi")
    if logged.is_empty():
        return [], []
    mismatches = find_mismatches(logged, _replay_batches(features, plan, events, logged[ARRIVAL]), names)
    explained, untried = _search_batch_ends(
        features, plan, events.drop(BATCH_END), logged.join(mismatches, ARRIVAL, "semi"), names
    )
    return logged.join(mismatches, ARRIVAL, "anti")[ARRIVAL].to_list() + explained, untried


def _replay_batches(
    features: FeatureSet, plan: FeaturePlan, events: pl.DataFrame, arrivals: pl.Series
) -> pl.DataFrame:
    """Compute the features of the events at `arrivals`, each from all events up to the end of its batch."""
    is_requested = pl.col(ARRIVAL).is_in(arrivals.implode())
    shares_key = pl.any_horizontal(
        is_requested.any().over(*map(select_column, g.keys)) if g.keys else pl.lit(True)
        for g in plan.groupings
    )
    batch_number = pl.col(BATCH_END).fill_null(True).shift(fill_value=False).cum_sum()
    events = events.with_columns(batch_number.alias(BATCH_END)).filter(shares_key)
    batches = events.filter(is_requested)[BATCH_END].unique().sort()
    # The events between two requested batches are pushed with the later one.
    ends = np.searchsorted(events[BATCH_END].to_numpy(), batches.to_numpy(), "right")
    columns = {
        n: NumpyColumn.from_series(c) if get_column_kind(c.dtype) else c
        for n, c in events[: ends[-1]].to_dict().items()
        if n in plan.columns
    }
    with features.online(lateness=timedelta(days=10_000 * 366)) as windows:
        results = [
            windows.push_rows(
                ColumnBatch({name: cells.slice(start, end - start) for name, cells in columns.items()})
            )
            for start, end in pairwise([0, *ends.tolist()])
        ]
    return ColumnBatch.concat(results).with_columns(events[ARRIVAL].head(int(ends[-1])))


def _search_batch_ends(
    features: FeatureSet, plan: FeaturePlan, events: pl.DataFrame, logged: pl.DataFrame, names: list[str]
) -> tuple[list[int], list[int]]:
    """Like `replay`, where the log lacks a batch's end or sources committed out of order. Quadratic per key.

    Each decision is backfilled with none of the earlier-dated events that arrived after it, then with the
    first of them, and so on.
    """
    if logged.is_empty():
        return [], []
    partitioned, explained, untried, work = _partition_by_decision(features), list[int](), list[int](), 0
    sizes = pl.sum_horizontal(
        pl.len().over(*map(select_column, g.keys)) if g.keys else pl.len() for g in plan.groupings
    )
    suspects = events.with_columns(_size=sizes).join(logged, ARRIVAL, "semi")
    chunk = pl.col("_size").cast(pl.Int64).cum_sum() // _ROWS_PER_CHUNK
    for part in suspects.with_columns(_size=chunk).partition_by("_size"):
        if work >= _MAX_REPLAYED_ROWS:
            untried += part[ARRIVAL].to_list()
            continue
        rows, late_count = _collect_window_events(plan, events, part), 0
        work += _ROWS_PER_CHUNK
        while rows.height and work < _MAX_REPLAYED_ROWS:
            visible = rows.filter(pl.col(_RANK) <= late_count)
            computed = partitioned.backfill(visible.drop(ARRIVAL, TIME, _RANK)).with_columns(visible[ARRIVAL])
            computed = computed.filter(visible[ARRIVAL] == visible[_DECISION])
            mismatches = find_mismatches(logged.join(computed, ARRIVAL, "semi"), computed, names)
            explained += computed.join(mismatches, ARRIVAL, "anti")[ARRIVAL].to_list()
            work, late_count = work + visible.height + _BACKFILL_OVERHEAD_ROWS, late_count + 1
            rows = rows.filter(
                pl.col(_DECISION).is_in(mismatches[ARRIVAL].implode()),
                pl.col(_RANK).max().over(_DECISION) > late_count,
            )
        untried += rows[_DECISION].unique().to_list()
    return explained, untried


def _has_late_predecessor(keys: tuple[str, ...]) -> pl.Expr:
    """Whether an event of an earlier time arrived later."""
    earliest = pl.col(TIME).cum_min(reverse=True)
    return (earliest.over(*map(select_column, keys)) if keys else earliest) < pl.col(TIME)


def _collect_window_events(plan: FeaturePlan, events: pl.DataFrame, decisions: pl.DataFrame) -> pl.DataFrame:
    """For each decision the events that it could see, with those that arrived after it numbered from 1."""
    decision_rows = decisions.lazy().rename({ARRIVAL: _DECISION, TIME: "_decided"})
    pairs, time, decided = [], pl.col(TIME), pl.col("_decided")
    for grouping in plan.groupings:
        keys = [select_column(key) for key in grouping.keys] or [pl.lit(0).alias("_all")]
        left, right = (
            decision_rows.select(*keys, _DECISION, "_decided"),
            events.lazy().select(*keys, ARRIVAL, TIME),
        )
        joined = left.join(right, list(grouping.keys) or ["_all"], nulls_equal=True)
        earlier = (time < decided) | ((time == decided) & (pl.col(ARRIVAL) <= pl.col(_DECISION)))
        near = earlier if grouping.max_row_range else earlier & (time >= decided - grouping.max_time_range)
        pairs.append(joined.filter(near).select(_DECISION, ARRIVAL))
    rank = (pl.col(ARRIVAL) > pl.col(_DECISION)).cum_sum().over(_DECISION)
    rows = pl.concat(pairs).unique().join(events.lazy(), ARRIVAL).sort(_DECISION, ARRIVAL)
    return rows.with_columns(rank.alias(_RANK)).collect()


def _partition_by_decision(features: FeatureSet) -> FeatureSet:
    """The same windows, kept apart for each decision, so that one backfill replays many."""
    query = sqlglot.parse_one(features.sql, read="duckdb")
    for window in query.find_all(exp.Window):
        if not window.args.get("alias"):  # One that names another window inherits its keys.
            window.set("partition_by", [exp.column(_DECISION), *(window.args.get("partition_by") or ())])
    return FeatureSet.from_sql(query.sql("duckdb"), features.known_at, features.timezone)
