"""The sweep in which a table's writer deletes erased and expired rows."""

import logging
from contextlib import closing, suppress
from functools import partial

import polars as pl

from hushlake.catalog.table_state import TableState
from hushlake.catalog.tombstones import Tombstones
from hushlake.config.tables import POSITION, TableConfig
from hushlake.errors import HushlakeError
from hushlake.groups import create_follower
from hushlake.lake import DataFile, FileLock, LockHeldError, Table, stage_rewrite
from hushlake.storage.side_tables import select_rows_of_table
from hushlake.storage.transaction import Transaction
from hushlake.storage.upsert.paths import get_superseded_path
from hushlake.storage.visibility import VisibleRows
from hushlake.storage.writer import TableWriter
from hushlake.tables import select_column
from hushlake.transform.row_filter import RowFilter, get_now_microseconds
from hushlake.workspace import audit
from hushlake.workspace.workspace import Workspace

log = logging.getLogger("hushlake")


class ErasureSweeper:
    """Sweeps one table. It holds a lock named after the last request that it applied, which `forget` waits
    on.
    """

    def __init__(self, writer: TableWriter, job: str) -> None:
        self._writer, self._job, self._policy = writer, job, writer.row_policy
        self._applied_request_count, self._progress_lock = 0, self._acquire_progress_lock(0)
        self._has_seen_clock_jump = False
        self._known_corrections: dict[int, int] = {}

    def poll(self) -> bool:
        """Like `is_due`, for a long-running job. It also logs a suspended sweep once."""
        is_due, writer = self.is_due(), self._writer
        has_jumped = self._policy.get_retention().has_clock_jumped(get_now_microseconds())
        if has_jumped and not self._has_seen_clock_jump:
            message = VisibleRows(writer.workspace, writer.name).describe_suspended_sweep()
            if message:
                log.warning("%s", message)
        self._has_seen_clock_jump = has_jumped
        return is_due

    def is_due(self) -> bool:
        writer, tombstones = self._writer, self._policy.refresh_tombstones()
        config = writer.workspace.get_table_config(writer.name)
        if (
            tombstones.list_future_requests(get_now_microseconds())
            or self._known_corrections != tombstones.corrections
        ):
            return True
        return self._applied_request_count < tombstones.count or is_sweep_pending(
            config, writer.state, tombstones
        )

    def sweep(self, *, strict: bool = True) -> None:
        """Delete erased and expired rows. The caller drains its journals first, and resets its windows
        afterwards.

        The requests are marked as applied last, so after a crash the next writer repeats the sweep. Unless
        `strict`, an unavailable store leaves them pending and raises no error.
        """
        writer = self._writer
        self._seed_clock_reading()
        with self._policy.lock_tombstones() as tombstones:
            tombstones.correct_future_requests(get_now_microseconds())
            self._known_corrections = tombstones.corrections
        row_filter = self._policy.get_row_filter()
        request_count = row_filter.request_count
        if writer.shared:
            with writer.lock_for_commit():  # Another worker may have done it.
                pass
        if writer.table.state and self.is_due():
            has_new_requests = writer.state.erasures < request_count
            if has_new_requests or self._policy.get_retention().is_sweep_due(get_now_microseconds()):
                self._remove_rows(row_filter, has_new_requests)
            try:
                if writer.state.tidy:
                    _clean_journals_and_groups(writer)
            except HushlakeError:
                if strict:
                    raise
                return
            with writer.commit() as transaction:
                transaction.state.erasures = max(request_count, transaction.state.erasures)
                transaction.state.tidy = False
                if (
                    self._applied_request_count < request_count and writer.shared
                ):  # Its windows held the erased events until now.
                    transaction.record_change("erased")
        if self._applied_request_count < request_count:
            previous_lock, self._progress_lock, self._applied_request_count = (
                self._progress_lock,
                self._acquire_progress_lock(request_count),
                request_count,
            )
            previous_lock.release()

    def _seed_clock_reading(self) -> None:
        """A table that version 0.1.0 never swept has no reading, so its newest event stands in for one."""
        writer, retention = self._writer, self._policy.get_retention()
        time_column = writer.workspace.get_table_config(writer.name).time or ""
        if not retention.period or retention.get_last_reading(get_now_microseconds()) is not None:
            return
        if writer.table.schema.get(time_column, pl.Null()).is_temporal():
            times = select_column(time_column).dt.epoch("us")
            newest = (
                writer.table.scan()
                .select(times.filter(times <= get_now_microseconds()).max())
                .collect()
                .item()
            )
            if newest is not None:
                with writer.commit() as transaction:
                    retention.record_reading(transaction.state, newest)

    def _remove_rows(self, row_filter: RowFilter, has_new_requests: bool) -> None:
        writer, table = self._writer, self._writer.table
        with writer.commit() as transaction:
            removed_positions: list[pl.DataFrame] = []
            expired_count, started_at, retention = 0, get_now_microseconds(), self._policy.get_retention()

            def filter_rows(rows: pl.DataFrame) -> pl.DataFrame:
                is_dropped = row_filter.match_erased_or_expired(rows)
                return row_filter.redact_mentions(rows if is_dropped is None else rows.filter(~is_dropped))

            def rewrite_rows(rows: pl.DataFrame) -> pl.DataFrame:
                nonlocal expired_count
                is_expired, remaining = row_filter.match_expired(rows), filter_rows(rows)
                expired_count += 0 if is_expired is None else int(is_expired.sum())
                removed_positions.append(
                    rows.select(POSITION).join(remaining.select(POSITION), POSITION, "anti")
                )
                before = rows.join(removed_positions[-1], POSITION, "anti", maintain_order="left")
                for cells in remaining:
                    if not cells.equals(before[cells.name]):
                        transaction.record_change(f"column {cells.name}")
                return remaining

            transaction.change = stage_rewrite(table, rewrite_rows, _list_affected_files(table, row_filter))
            current_expired_count = expired_count
            if (path := get_superseded_path(writer.name)) in transaction.state.sides:
                superseded = writer.get_side_table(path)
                affected_files = _list_affected_files(superseded, row_filter)
                transaction.side_changes[path] = stage_rewrite(superseded, rewrite_rows, affected_files)
            expired_count = current_expired_count
            if removed_positions:
                _remove_from_side_tables(writer, transaction, pl.concat(removed_positions))
                transaction.state.generation += 1
                if has_new_requests:
                    transaction.record_change("erased")
            transaction.state.expired += expired_count
            if retention.period and not retention.has_clock_jumped(started_at):
                retention.record_reading(transaction.state, started_at)
                transaction.state.expired_before = retention.get_delete_cutoff(started_at)
            if removed_positions or has_new_requests:  # Old versions can hold what the current one does not.
                transaction.state.purge = transaction.state.tidy = True
        if expired_count:
            audit.record(writer.workspace, "expire", table=writer.name, rows=expired_count)

    def _acquire_progress_lock(self, count: int) -> FileLock:
        return self._writer.workspace.locks.lock_erasure_progress(self._writer.name, count, self._job)

    def close(self) -> None:
        self._progress_lock.release()


def is_sweep_pending(config: TableConfig, state: TableState, tombstones: Tombstones) -> bool:
    """Whether the table has an unapplied erasure request, unfinished cleanup or a due retention sweep."""
    return bool(state.key) and (
        state.erasures < tombstones.count
        or state.tidy
        or tombstones.get_retention(config, state).is_sweep_due(get_now_microseconds())
    )


def find_lagging_writer(workspace: Workspace, table: str, request_count: int) -> str | None:
    """Describe a process that writes `table` and has applied fewer than `request_count` requests, or return
    None.
    """
    try:
        workspace.locks.check_erasure_progress(table, request_count)
    except LockHeldError as error:
        return str(error)
    return None


def _list_affected_files(table: Table, row_filter: RowFilter) -> list[DataFile]:
    columns = [select_column(name) for name in table.schema if name in row_filter.columns]
    return [
        file
        for file in table.files
        if columns and row_filter.would_change(table.scan([file]).select(columns).collect())
    ]


def _remove_from_side_tables(
    writer: TableWriter, transaction: Transaction, removed_positions: pl.DataFrame
) -> None:
    for path in transaction.state.sides:
        side = writer.get_side_table(path)
        if set(POSITION) <= set(side.schema) and path != get_superseded_path(writer.name):
            is_table_row = select_rows_of_table(writer.workspace, path, writer.name)
            affected_files = [
                file
                for file in side.files
                if side.scan([file])
                .select(POSITION)
                .join(removed_positions.lazy(), POSITION, "semi")
                .collect()
                .height
            ]
            transaction.side_changes[path] = stage_rewrite(
                side, partial(_remove_positions, removed_positions, is_table_row), affected_files
            )


def _remove_positions(positions: pl.DataFrame, is_table_row: pl.Expr, rows: pl.DataFrame) -> pl.DataFrame:
    matched = rows.join(
        positions.select(POSITION).unique().with_columns(_is_listed=True),
        POSITION,
        "left",
        maintain_order="left",
    )
    return matched.remove(pl.col("_is_listed") & is_table_row).drop("_is_listed")


def _clean_journals_and_groups(writer: TableWriter) -> None:
    """Remove the deleted rows from dead workers' journals and from record groups."""
    for directory in sorted(writer.journal_directory.glob("*")) if writer.shared else ():
        # The journal of a worker that died. A living one drains its own.
        with suppress(LockHeldError), writer.lock_source(directory.name):
            writer.recover(directory)
    with closing(create_follower(writer)) as groups:
        groups.purge()
