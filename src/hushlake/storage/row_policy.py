"""The tombstones and the retention that decide which rows a table may store."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial

import polars as pl

from hushlake.catalog.retention import Retention
from hushlake.catalog.table_plan import ColumnPlan, get_stored_columns
from hushlake.catalog.table_state import TableState, get_table_state
from hushlake.catalog.tombstones import Tombstones
from hushlake.errors import HushlakeError
from hushlake.lake import Table
from hushlake.storage.erasure_cascade import ErasureCascade
from hushlake.storage.reused_keys import ReusedKeys
from hushlake.storage.transaction import Transaction
from hushlake.tables import select_column
from hushlake.transform import row_filter
from hushlake.workspace.workspace import Workspace

_HOUR = 3_600_000_000


class RowPolicy:
    """Builds the row filters of one table from its current state."""

    def __init__(self, workspace: Workspace, name: str, table: Table) -> None:
        self._workspace, self._name, self._table = workspace, name, table
        self._refresh_lock = threading.Lock()

    @property
    def _state(self) -> TableState:
        return get_table_state(self._table)

    @cached_property
    def tombstones(self) -> Tombstones:
        return Tombstones(self._workspace)

    @contextmanager
    def lock_tombstones(self) -> Iterator[Tombstones]:
        """Refresh the tombstones, and keep other threads from refreshing them inside the block."""
        with self._refresh_lock:
            self.tombstones.refresh()
            yield self.tombstones

    def refresh_tombstones(self) -> Tombstones:
        with self.lock_tombstones() as tombstones:
            return tombstones

    def get_row_filter(self, columns: Mapping[str, ColumnPlan] | None = None) -> row_filter.RowFilter:
        """Return a filter for rows masked according to `columns`, by default the stored column plans."""
        state = self._state
        with self.lock_tombstones():
            return self._build_row_filter(columns or get_stored_columns(state))

    def _build_row_filter(self, columns: Mapping[str, ColumnPlan]) -> row_filter.RowFilter:
        state = self._state
        if state.erasures > self.tombstones.count:
            raise HushlakeError(
                f"{self._workspace.lake}/_erasures has lost requests, so erased people could come back. "
                "Restore it from a backup."
            )
        config = self._workspace.get_table_config(self._name)
        create_filter = partial(row_filter.RowFilter, self.tombstones, self._name, config, columns, state)
        if not self.tombstones.count:
            return create_filter()
        cascade = ErasureCascade(self._workspace, self._name, columns)
        return create_filter(cascade, ReusedKeys(self._workspace, self._name, columns, state))

    def get_retention(self) -> Retention:
        return self.tombstones.get_retention(self._workspace.get_table_config(self._name), self._state)

    def record_clock(self, transaction: Transaction) -> None:
        """Advance the clock readings in a commit that adds rows. Under a retention, sweeps usually do."""
        retention = self.get_retention()
        if not (retention.period and self._state.arrivals):
            retention.record_reading(transaction.state, row_filter.get_now_microseconds())
            return
        time_column = self._workspace.get_table_config(self._name).time or ""
        if not (
            retention.has_clock_jumped(row_filter.get_now_microseconds())
            and transaction.schema.get(time_column, pl.Null()).is_temporal()
        ):
            return
        hours = select_column(time_column).dt.epoch("us").drop_nulls() // _HOUR * _HOUR
        times: set[int] = set()
        for file in transaction.change.add:
            rows = self._table.directory.scan_parquet(file.name)
            if time_column in rows.collect_schema():
                times.update(rows.select(hours.unique()).collect().to_series())
        retention.record_event_times(transaction.state, sorted(times), row_filter.get_now_microseconds())

    def validate_first_load(self, stored_row_count: int, dropped_row_count: int) -> None:
        """A new table has no earlier clock reading, so only its event times can show a wrong clock."""
        retention = self.get_retention()
        if retention.period is None or stored_row_count or not dropped_row_count:
            return
        if retention.get_last_reading(
            row_filter.get_now_microseconds()
        ) is None and not retention.is_confirmed(row_filter.get_now_microseconds()):
            raise HushlakeError(
                f"Nothing was loaded: by the system clock, every row for table {self._name!r} is "
                "older than its `retention`. Correct the clock or `retention` or, to drop these rows, run "
                "`hushlake expire --confirm` first."
            )
