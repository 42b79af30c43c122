"""A group's features for events that are being scored: what a point-in-time join gives in training."""

from datetime import datetime, timedelta

import polars as pl

from hushlake.catalog.group_spec import Group
from hushlake.catalog.table_plan import get_stored_columns
from hushlake.catalog.table_state import get_table_state
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.groups import materialization
from hushlake.groups.history import KNOWN_AT, GroupHistory, open_recovered_history
from hushlake.groups.online_sync import OnlineSync
from hushlake.scoring.pending_snapshots import PendingSnapshots
from hushlake.tables.types.times import TIMESTAMP
from hushlake.workspace.workspace import Workspace


class GroupLookup:
    """Joins the history by the table's column `key`. Give it `online` for live events."""

    def __init__(
        self, workspace: Workspace, name: str, table: str, key: str, online: OnlineSync | None = None
    ) -> None:
        self.group, self._table, self._key = Group.from_project(workspace, name), table, key
        self._time = str(workspace.get_table_config(table).time)
        self.history: GroupHistory = open_recovered_history(self.group)
        self._online = online if self.group.config.online else None
        self.pending_snapshots: PendingSnapshots | None = None
        self._last_materialized_time = max(
            materialization.list_materialized_times(self.history.table), default=None
        )
        table_columns = get_stored_columns(get_table_state(workspace.open_table(table)))
        if table_columns and key not in table_columns:
            raise HushlakeError(
                f"Set `joins` of group {name!r}. {build_unknown_name_error('column', key, table_columns)}"
            )
        id_plans = (table_columns.get(key), self.history.plan.columns.get(self.group.config.id))
        if len({id_plan.rule if id_plan.rule.keyed else None for id_plan in id_plans if id_plan}) > 1:
            raise HushlakeError(
                f"The ids of {table!r} and group {name!r} are masked differently, so no record would match. "
                "Give both columns the same `pii` and `action`."
            )

    def warm(self, stored: pl.LazyFrame, since: datetime, lateness: timedelta) -> None:
        """Initialise the pending snapshots before scoring, since events can fall in periods that are not
        materialised yet.
        """
        if self.pending_snapshots is None and self.group.config.every and self.group.table == self._table:
            self.pending_snapshots = PendingSnapshots(self.group, stored, since, lateness)

    def __call__(self, events: pl.DataFrame) -> pl.DataFrame:
        keys, times = events[self._key].alias(""), events[self._time].alias("").cast(TIMESTAMP)
        if self.pending_snapshots is not None:
            is_pending, pending_features = self.pending_snapshots.push(events, self._last_materialized_time)
            if pending_features is not None:
                return (
                    pending_features
                    if is_pending.all()
                    else _select_by_mask(is_pending, pending_features, self._read_stored(keys, times))
                )
        return self._read_stored(keys, times)

    def _read_stored(self, keys: pl.Series, times: pl.Series) -> pl.DataFrame:
        history, online = self.history, self._online
        if online is None or not history.has_final_types:
            return history.read_as_of(keys, times)
        records = online.read(
            history, lambda: online.store.get_frame(history.served, keys, times, markers=True)
        )
        # The store has only the latest record or delete. Where that is after the event, ask the history.
        record_times = records[history.records.time].alias("")
        needs_history = (record_times > times).fill_null(False)
        if self.group.config.as_written:
            needs_history |= (records[KNOWN_AT] > times).fill_null(record_times.is_not_null())
        records = pl.DataFrame([records[name] for name in history.records.features])
        return (
            _select_by_mask(needs_history, history.read_as_of(keys.set(~needs_history, None), times), records)
            if needs_history.any()
            else records
        )


def _select_by_mask(mask: pl.Series, if_true: pl.DataFrame, if_false: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame({c.name: if_true[c.name].alias("").zip_with(mask, c.alias("")) for c in if_false})
