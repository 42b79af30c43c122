"""Load the database tables of a run, or of a watcher, from one snapshot for each database and pass."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from hushlake.config.database import DatabaseUrl
from hushlake.ingest.bulk import Progress, RunReport
from hushlake.sources.bounded import load_source
from hushlake.sources.database.checkpoint import DatabaseCheckpoint
from hushlake.sources.database.snapshot import Snapshot
from hushlake.sources.database.source import DatabaseSource
from hushlake.storage.writer import TableWriter

# A watcher queries an idle database for at most a fifth of the time.
_IDLE_DELAY_FACTOR = 4
_MAX_IDLE_DELAY_SECONDS = 60


@dataclass
class _Pass:
    snapshot: Snapshot | None = None
    start_time: float = 0
    next_start_time: float = 0
    is_idle: bool = True
    is_skipped: bool = False


class DatabaseLoader:
    def __init__(self, load_order: Sequence[str]) -> None:
        """Tables are loaded in `load_order`, which a watcher repeats."""
        self._load_order = load_order
        self._passes: dict[DatabaseUrl | None, _Pass] = {}

    def load_table(
        self, writer: TableWriter, *, retry: bool, progress: Progress | None, is_polling: bool
    ) -> RunReport:
        get_config = writer.workspace.get_table_config
        url = get_config(writer.name).database_url
        names = [name for name in self._load_order if get_config(name).database_url == url]
        current = self._passes.setdefault(url, _Pass())
        if writer.name == names[0]:
            _close_snapshot(current)
            current.start_time, current.is_idle = time.monotonic(), True
            current.is_skipped = is_polling and current.start_time < current.next_start_time
        if current.is_skipped:
            return RunReport(writer.name)
        try:
            if current.snapshot is None:
                current.snapshot = Snapshot(writer.workspace, names[names.index(writer.name) :])
                if not is_polling:
                    current.snapshot.validate_tables()
            report = _load_changes(current.snapshot, writer, retry, progress, is_polling)
        except BaseException:
            current.is_idle = False
            _close_snapshot(current)  # The error may have left its connection within a result.
            raise
        # Erased rows, and those in a look-back, are read again by each poll.
        if is_polling and replace(report, repeats=0, dropped=0) == RunReport(writer.name):
            report = RunReport(writer.name)
        else:
            current.is_idle = False
        if writer.name == names[-1]:
            _close_snapshot(current)
            now = time.monotonic()
            delay = min(_IDLE_DELAY_FACTOR * (now - current.start_time), _MAX_IDLE_DELAY_SECONDS)
            current.next_start_time = now + delay * current.is_idle
        return report

    def close(self) -> None:
        for current in self._passes.values():
            _close_snapshot(current)


def _close_snapshot(current: _Pass) -> None:
    if current.snapshot:
        current.snapshot.close()
    current.snapshot = None


def _load_changes(
    snapshot: Snapshot, writer: TableWriter, retry: bool, progress: Progress | None, is_polling: bool
) -> RunReport:
    """Load a table. A cursor shows no delete, so the table is then compared if the row counts disagree."""
    with closing(DatabaseSource(snapshot, writer, retry=retry)) as source:
        report = load_source(writer, source, progress=progress, is_polling=is_polling)
    if (position := DatabaseCheckpoint.from_state(writer.state).cursor) is None:
        return report
    if not source.is_comparing:
        if source.table_row_count is None:
            return report
        row_count = source.table_row_count.result()
        # An insert that is not stored would cancel a delete in the count.
        if _count_absent_rows(writer, row_count) == position.absent_rows and not (
            report.rejected or report.dropped
        ):
            return report
        with closing(DatabaseSource(snapshot, writer, must_compare=True)) as source:
            report = _add_reports(report, load_source(writer, source, progress=progress, is_polling=True))
    if absent_rows := _count_absent_rows(writer, source.compared_row_count):
        with writer.commit() as transaction:
            checkpoint = DatabaseCheckpoint.from_state(transaction.state)
            assert checkpoint.cursor is not None
            position = replace(checkpoint.cursor, absent_rows=absent_rows)
            transaction.state.source_checkpoint = replace(checkpoint, cursor=position).to_json()
    return report


def _count_absent_rows(writer: TableWriter, source_row_count: int) -> int:
    return source_row_count - writer.table.rows - writer.state.expired


def _add_reports(first: RunReport, second: RunReport) -> RunReport:
    """The comparison that gave `second` also dropped the rows that `first` did."""
    totals = {
        name: getattr(first, name) + getattr(second, name)
        for name in ("rows", "updated", "deleted", "rejected")
    }
    for name in ("scored", "flagged"):
        counts = getattr(first, name), getattr(second, name)
        totals[name] = {model: sum(part.get(model, 0) for part in counts) for model in counts[0] | counts[1]}
    totals |= {
        name: getattr(first, name) | getattr(second, name) for name in ("new_columns", "missing_inputs")
    }
    return replace(first, dropped=second.dropped, **totals)
