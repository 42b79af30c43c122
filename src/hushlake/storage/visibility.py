"""Hide erased and expired rows from a reader, until a job that holds the table's writer deletes them."""

from datetime import date, datetime, time
from functools import cached_property
from zoneinfo import ZoneInfo

import polars as pl

from hushlake.catalog.table_plan import get_stored_columns
from hushlake.catalog.table_state import get_table_state
from hushlake.catalog.tombstones import Tombstones
from hushlake.config.tables import HIDDEN
from hushlake.errors import HushlakeError
from hushlake.features.records.values import from_microseconds
from hushlake.lake import Table
from hushlake.storage.upsert import history
from hushlake.tables import select_column
from hushlake.transform import row_filter as filtering
from hushlake.workspace.workspace import Workspace


class VisibleRows:
    """The rows of one table version that a reader may see. It takes no lock and writes nothing."""

    def __init__(self, workspace: Workspace, name: str, table: Table | None = None) -> None:
        self._workspace, self.name, self.table = workspace, name, table or workspace.open_table(name)
        self._config, self._tombstones = workspace.get_table_config(name), Tombstones(workspace)
        self._now, state = filtering.get_now_microseconds(), get_table_state(self.table)
        self._retention = self._tombstones.get_retention(self._config, state)
        self.has_pending_erasure = bool(self.table.state) and state.erasures < self._tombstones.count
        self.time_column = self._config.time or ""
        has_times = self.table.schema.get(self.time_column, pl.Null()).is_temporal()
        self.cutoff = (
            self._retention.get_read_cutoff(self._now) if has_times and self._config.retention else None
        )
        """Rows before this event time, in microseconds, have expired."""

    def scan(self, *, verify_checksums: bool = False) -> pl.LazyFrame:
        rows = self.table.scan(verify_checksums=verify_checksums)
        if self.has_pending_erasure:
            arrivals, replacements = self._pending_changes
            rows = pl.concat([rows.remove(pl.col("_arrival").is_in(arrivals.implode())), replacements.lazy()])
        return self.remove_expired(rows)

    def scan_versions(self) -> pl.LazyFrame:
        """Scan the current and superseded rows, with `_known_at` and `_known_until`, the times of commits.

        `_known_until` is null for a current row. Both are null in a table that only appends.
        """
        return history.add_known_times(self._workspace, self.name, self.table, self._scan_all_versions())

    def scan_original_events(self, *, verify_checksums: bool = False) -> pl.LazyFrame:
        """Scan each event as it first arrived, which is how windows and decisions saw it."""
        if not (id_columns := get_table_state(self.table).upsert_id):
            return self.scan(verify_checksums=verify_checksums)
        return history.select_first_versions(self._scan_all_versions(verify_checksums), id_columns)

    def _scan_all_versions(self, verify_checksums: bool = False) -> pl.LazyFrame:
        superseded = history.scan_superseded_rows(self._workspace, self.name, self.table)
        if self.has_pending_erasure:
            row_filter, parts = self._create_row_filter(), [superseded.clear()]
            for rows in superseded.collect_batches():
                is_erased = row_filter.match_erased(rows)
                parts.append(
                    row_filter.redact_mentions(rows if is_erased is None else rows.filter(~is_erased)).lazy()
                )
            superseded = pl.concat(parts)
        current = self.scan(verify_checksums=verify_checksums)
        return pl.concat([current, self.remove_expired(superseded)], how="diagonal")

    def remove_expired(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Filter any `rows` that have this table's time column."""
        return rows if self.cutoff is None else rows.remove(self._is_expired())

    def validate_clock(self) -> None:
        """Raise if the clock has jumped. For a reader whose result is stored permanently."""
        if self._retention.has_clock_jumped(self._now):
            raise HushlakeError(self._retention.describe_jump(self.name, self._now))

    def validate_period(self, label: str, start: date) -> None:
        """Raise if rows of a report's period may have expired. It depends on the clock, not on any row."""
        if self.cutoff is None:
            return
        cutoff = from_microseconds(self.cutoff)
        if datetime.combine(start, time(), ZoneInfo(self._config.timezone)) < cutoff:
            raise HushlakeError(
                f"Period {label} starts before the retention cutoff of table {self.name!r}, "
                f"{cutoff:%Y-%m-%d}, so its figures would be too low. Nothing was spent. Move the release's "
                "`start` past the cutoff, or name a later period with --period."
            )

    def describe_suspended_sweep(self) -> str | None:
        """Return a message if stored rows have expired by a clock that is not trusted to delete them."""
        if self.cutoff is None or not self._retention.has_clock_jumped(self._now):
            return None
        has_expired_rows = self.table.scan().select(self._is_expired().any()).collect().item()
        return self._retention.describe_jump(self.name, self._now) if has_expired_rows else None

    def _is_expired(self) -> pl.Expr:
        return select_column(self.time_column).dt.epoch("us") < self.cutoff

    def _create_row_filter(self) -> filtering.RowFilter:
        state = get_table_state(self.table)
        return filtering.RowFilter(
            self._tombstones, self.name, self._config, get_stored_columns(state), state
        )

    @cached_property
    def _pending_changes(self) -> tuple[pl.Series, pl.DataFrame]:
        """The `_arrival` of each row that an erasure deletes or edits, and the edited rows."""
        table, row_filter = self.table, self._create_row_filter()
        arrivals, replacements = [pl.Series("_arrival", [], pl.Int64)], [pl.DataFrame(schema=table.schema)]
        for file in table.files:
            rows = table.scan([file]).collect()
            if (is_erased := row_filter.match_erased(rows)) is not None:
                arrivals.append(rows["_arrival"].filter(is_erased))
                rows = rows.filter(~is_erased)
            if row_filter.has_mentions(rows):
                blanked = row_filter.redact_mentions(rows)
                replacements.append(blanked.filter(blanked.to_struct().ne_missing(rows.to_struct())))
                arrivals.append(replacements[-1]["_arrival"])
        return pl.concat(arrivals), pl.concat(replacements)


def scan_visible_rows(workspace: Workspace, table: str | None) -> pl.LazyFrame:
    """Return a table's masked rows in order of arrival, without erased rows, expired rows and positions."""
    rows = VisibleRows(workspace, workspace.resolve_table_name(table), workspace.open_loaded_table(table))
    return rows.scan(verify_checksums=True).sort("_arrival").drop(HIDDEN)
