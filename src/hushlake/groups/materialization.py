"""Records computed from a feature set: one for each event, or one for each id at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, cast

import polars as pl

from hushlake.catalog.group_spec import Group
from hushlake.catalog.table_state import get_table_state
from hushlake.config.tables import POSITION
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.features.records import ARRIVAL, WRITTEN_AT
from hushlake.lake import FILE_ROWS, Table, compact, to_storage_type
from hushlake.storage.upsert.history import scan_original_events
from hushlake.tables import select_column
from hushlake.tables.types.times import EPOCH, MICROSECOND, TIMESTAMP

_MAX_SNAPSHOT_COUNT = 10_000  # So that one event dated in the year 1 does not cause 700,000 snapshots.
_RECENT_EVENT_COUNT = 15
_MAX_TIME_AHEAD = timedelta(days=31)


def as_records(group: Group, events: pl.DataFrame, features: pl.DataFrame) -> pl.DataFrame:
    """History rows: the id, time and any position from `events`, and the features in their stored types."""
    id, time = group.config.id, group.time
    if id not in events.columns:
        raise HushlakeError(
            f"In group {group.name!r}: {build_unknown_name_error('column', id, events.columns)}"
        )
    written = pl.Series(WRITTEN_AT, [datetime.now(UTC)], TIMESTAMP).new_from_index(0, events.height)
    columns = {id: events[id], time: events[time].alias("").cast(TIMESTAMP), WRITTEN_AT: written}
    columns |= {name: to_storage_type(features[name].alias("")) for name in group.features}
    rows = pl.DataFrame(
        columns | {name: events[name] for name in (*POSITION, ARRIVAL) if name in events.columns}
    )
    ids = rows[id].alias("")
    if ids.has_nulls() or rows[time].has_nulls() or (ids.dtype == pl.String and ids.min() == ""):
        return rows.filter(select_column(id).cast(pl.String) != "", select_column(time).is_not_null())
    return rows


def list_due_times(
    group: Group, events: pl.LazyFrame, after: datetime | None, until: datetime | None
) -> list[datetime]:
    """The times to materialise. `until` is by default that of the latest event that is not misdated."""
    times = select_column(group.time).cast(TIMESTAMP)
    past = times.filter(times <= datetime.now(UTC))
    first, recent = (
        events.select(times.min(), past.top_k(_RECENT_EVENT_COUNT).implode().alias("_")).collect().row(0)
    )
    until, every = until or _get_latest_plausible_time(sorted(recent)), group.config.every
    if until is None or first is None:
        return []
    if every is None:
        return [until]
    last = (until - EPOCH) // every
    start = max(((after or first) - EPOCH) // every + 1, last - _MAX_SNAPSHOT_COUNT + 1)
    return [EPOCH + step * every for step in range(start, last + 1)]


def _get_latest_plausible_time(recent: list[datetime]) -> datetime | None:
    """Return the latest of the sorted `recent` times, ignoring outliers far ahead of the median.

    A stored snapshot is final, so a misdated event must not cause the periods before it to be materialised
    early.
    """
    if not recent:
        return None
    median = recent[len(recent) // 2]
    max_gap = max(_MAX_TIME_AHEAD, 4 * (median - recent[0]))  # A quiet table has long gaps of its own.
    return max(time for time in recent if time - median <= max_gap)


def compute_snapshots(
    group: Group, events: pl.LazyFrame, times: Sequence[datetime]
) -> Iterator[pl.DataFrame]:
    """For each of the ascending `times`, yield a record for every id with an earlier event. An idle id counts
    0.
    """
    if not times:
        return
    features, id, time = group.feature_set, group.config.id, select_column(group.time).cast(TIMESTAMP)
    # A snapshot excludes events at exactly its time, which would otherwise leak into each other's features.
    lead = MICROSECOND if group.config.every else timedelta(0)
    rows = events.select(map(select_column, features.columns(events.collect_schema()))).filter(
        time <= times[-1]
    )
    if id not in (schema := rows.collect_schema()):
        raise HushlakeError(f"In group {group.name!r}: {build_unknown_name_error('column', id, schema)}")
    ids = (
        rows.group_by(select_column(id))
        .agg(time.min().alias("_first"))
        .sort("_first", select_column(id))
        .collect()
    )
    history = features.history(rows, times[0] - lead).collect()
    with features.online(history=history, lateness=times[-1] - times[0] + lead) as windows:
        for at in times:
            keys = ids.filter(pl.col("_first") <= at - lead).select(select_column(id))
            if keys.height:
                key_rows = keys.with_columns(pl.lit(at, TIMESTAMP).alias(group.time))
                yield as_records(group, key_rows, windows.read(keys, at - lead))


def list_materialized_times(history: Table) -> list[datetime]:
    return [datetime.fromisoformat(at) for at in history.state.get("times", [])]


@contextmanager
def lock_history(group: Group) -> Iterator[Table]:
    """Lock and open a materialised group's history. It has a separate lock, so that streaming need
    not pause.
    """
    with group.workspace.locks.lock_materialization(group.name):
        yield group.workspace.open_table(group.path)


def materialize(group: Group, until: datetime | None = None) -> int:
    """Add the records that are due, and return their count. A repeated call adds none."""
    if until is not None and until > datetime.now(UTC):
        raise HushlakeError("That time is still to come, so its values are not known. Give an earlier one.")
    with lock_history(group) as history:
        events = group.workspace.open_table(group.table)
        recompute(group, events, history)
        if (rows := _scan_events(group, events)) is None:
            return 0
        stored_times = list_materialized_times(history)
        times = [
            at
            for at in list_due_times(group, rows, max(stored_times, default=None), until)
            if at not in stored_times
        ]
        if not times:
            return 0
        state = history.state | {"times": [at.isoformat() for at in sorted([*stored_times, *times])]}
        state["interval"] = _get_interval_seconds(group)
        added_count = _store(history, state, compute_snapshots(group, rows, times), replace=False)
        compact(history)
        return added_count


def _scan_events(group: Group, events: Table) -> pl.LazyFrame | None:
    """Scan the events as they first arrived, in that order. Return None if there are none."""
    if not (events.rows or get_table_state(events).upsert_id):
        return None
    return scan_original_events(group.workspace, group.table, events).sort(ARRIVAL)


def recompute(group: Group, events: Table, history: Table) -> None:
    """Recompute the history if the SQL or the stored events have changed, and purge the old one."""
    origin = [group.feature_set.sql, group.config.id, group.config.feed, get_table_state(events).generation]
    interval = _get_interval_seconds(group)
    # A history from before the interval was stored is taken to follow the declared one.
    has_new_interval = history.state.get("interval", interval) != interval
    if history.state.get("origin") != origin or has_new_interval:
        times = [] if has_new_interval and interval else list_materialized_times(history)
        rows = _scan_events(group, events)
        if rows is None:
            parts: Iterator[pl.DataFrame] = iter(())
        elif group.config.feed == "batches":
            parts = compute_snapshots(group, rows, times)
        else:
            names = [*group.feature_set.columns(events.schema), *POSITION, ARRIVAL]
            input_rows = rows.select(map(select_column, dict.fromkeys(names))).collect()
            parts = as_records(group, input_rows, group.feature_set.backfill(input_rows)).iter_slices(
                FILE_ROWS
            )
        changes = {"origin": origin, "generation": history.state.get("generation", 0) + 1, "purge": True}
        changes |= {"interval": interval, "times": [at.isoformat() for at in times]}
        _store(history, history.state | changes, parts, replace=True)
    finish_purge(history)


def _get_interval_seconds(group: Group) -> float | None:
    return None if group.config.every is None else group.config.every.total_seconds()


def finish_purge(history: Table) -> None:
    if history.state.get("purge"):
        history.purge()
        history.commit(history.state | {"purge": False})


def _store(history: Table, state: dict[str, Any], parts: Iterator[pl.DataFrame], replace: bool) -> int:
    first = count = cast("int", state.get("arrivals", 0))
    files, buffered = [], list[pl.DataFrame]()
    schema = pl.Schema({ARRIVAL: pl.Int64} if replace else history.schema)

    def stage() -> None:
        nonlocal count
        rows = pl.concat(buffered)
        if ARRIVAL not in rows.columns:
            rows = rows.with_columns(pl.int_range(count, count + rows.height).alias(ARRIVAL))
        count += rows.height
        schema.update(rows.schema)
        files.append(history.stage(rows))
        buffered.clear()

    for part in parts:
        buffered += [part] if part.height else []
        if sum(map(len, buffered)) >= FILE_ROWS:
            stage()
    if buffered:
        stage()
    history.commit(state | {"arrivals": count}, files, schema=schema, replace=replace)
    return count - first
