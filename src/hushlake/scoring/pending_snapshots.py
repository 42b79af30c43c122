"""The records of a periodic group that are due but not stored yet, for the events that need them now."""

from datetime import UTC, datetime, timedelta
from typing import Any

import polars as pl

from hushlake.catalog.group_spec import Group
from hushlake.features.records.values import from_microseconds, to_microseconds
from hushlake.lake import to_storage_type
from hushlake.tables import select_column
from hushlake.tables.types.times import MICROSECOND, TIMESTAMP


class PendingSnapshots:
    """Tracks the group's table, and computes the records that `compute_snapshots` will store later.

    Training sees each snapshot from the start of its period, so scoring must too, even if materialisation
    runs late.
    """

    def __init__(self, group: Group, stored: pl.LazyFrame, since: datetime, lateness: timedelta) -> None:
        assert group.config.every is not None
        self._group, self._id, self._interval = group, group.config.id, group.config.every // MICROSECOND
        self._first_event_times: dict[Any, int] = {}
        """The time of each id's first event. It has no record before."""
        features, history, reach = group.feature_set, None, group.config.every + MICROSECOND
        if schema := stored.collect_schema():
            rows = stored.select(map(select_column, features.columns(schema)))
            history = features.history(rows, since - reach).collect()
            first = select_column(group.time).cast(TIMESTAMP).to_physical().min()
            self._first_event_times = dict(
                rows.group_by(select_column(self._id)).agg(first).collect().drop_nulls().rows()
            )
        self._windows = features.online(history=history, lateness=lateness + reach)

    def push(
        self, events: pl.DataFrame, last_materialized: datetime | None
    ) -> tuple[pl.Series, pl.DataFrame | None]:
        """Return a mask of the events whose snapshot is after `last_materialized` and, if there are any, a
        feature row per event.
        """
        times = events[self._group.time].alias("").cast(TIMESTAMP).to_physical()
        snapshot_times = (
            times.clip(upper_bound=to_microseconds(datetime.now(UTC))) // self._interval * self._interval
        )
        is_pending = (
            snapshot_times.is_not_null()
            if last_materialized is None
            else snapshot_times > to_microseconds(last_materialized)
        )
        index_parts, parts = [], []
        for snapshot_time in snapshot_times.unique().sort():
            indexes = (snapshot_times == snapshot_time).arg_true()
            part, part_times = events[indexes], times[indexes]
            if is_pending[indexes[0]]:
                index_parts.append(indexes)
                parts.append(self._read(part[self._id], part_times, snapshot_time))
            for id, time in zip(part[self._id].to_list(), part_times.to_list(), strict=True):
                self._first_event_times[id] = min(time, self._first_event_times.get(id, time))
            self._windows.push(part)
        if not parts:
            return is_pending, None
        rows = pl.repeat(None, events.height, dtype=pl.UInt32, eager=True)
        rows.scatter(
            pl.concat(index_parts), pl.int_range(sum(map(len, index_parts)), dtype=pl.UInt32, eager=True)
        )
        return is_pending, pl.concat(parts)[rows]

    def _read(self, ids: pl.Series, times: pl.Series, snapshot_time: int) -> pl.DataFrame:
        features = self._windows.read(ids.to_frame(), from_microseconds(snapshot_time - 1))
        has_record = pl.Series(
            [
                id not in (None, "") and self._first_event_times.get(id, snapshot_time) < snapshot_time
                for id in ids
            ]
        )
        if ttl := self._group.config.ttl:
            has_record &= times < snapshot_time + ttl // MICROSECOND
        rows = pl.int_range(len(ids), dtype=pl.UInt32, eager=True).set(~has_record, None)
        return pl.DataFrame(
            {name: to_storage_type(features[name].alias(""))[rows] for name in self._group.features}
        )
