"""Apply pending erasure requests and retention to every table."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from hushlake.catalog.table_state import get_table_state
from hushlake.catalog.tombstones import Tombstones
from hushlake.errors import HushlakeError, UnavailableError
from hushlake.indexing.opensearch_sync import IndexFollower
from hushlake.lake import LockHeldError, retry_on_purged_file
from hushlake.maintenance.sweeper import find_lagging_writer, is_sweep_pending
from hushlake.maintenance.table_snapshot import TableSnapshot
from hushlake.maintenance.writer import SweepingTableWriter
from hushlake.storage.integrity import diagnose_read_errors
from hushlake.workspace import audit
from hushlake.workspace.workspace import Workspace

_POLL_SECONDS = 0.1


@contextmanager
def audit_read_job(workspace: Workspace, action: str, **details: Any) -> Iterator[dict[str, Any]]:
    """Audit a job that reads the lake."""
    with audit.record_outcome(workspace, action, **details) as entry, diagnose_read_errors(workspace):
        yield entry


def run_due_maintenance(workspace: Workspace) -> None:
    """Run the due sweeps without waiting. A locked table is swept by the process that holds its lock."""
    with suppress(HushlakeError, OSError):
        complete_maintenance(workspace, timeout_seconds=0)


def complete_maintenance(workspace: Workspace, timeout_seconds: float) -> None:
    """Wait until every erasure request is complete, or raise `UnavailableError` with the cause after
    `timeout_seconds`.
    """
    tombstones, deadline = Tombstones(workspace), time.monotonic() + timeout_seconds
    request_count, unfinished = tombstones.count, bool(tombstones.unfinished)
    names = [
        name for name in workspace.stored_tables if unfinished or workspace.get_table_config(name).retention
    ]
    changed = set(names) if unfinished else set()
    while names:
        blockers = {
            name: _try_sweep_table(workspace, name, request_count, unfinished, changed) for name in names
        }
        names = [name for name, blocker in blockers.items() if blocker]
        if time.monotonic() >= deadline:
            break
        time.sleep(_POLL_SECONDS if names else 0)
    for name in workspace.config.tables:
        if name in changed and name not in names:
            IndexFollower(workspace, name, timeout_seconds or 1).purge()
    if names:
        raise UnavailableError(blockers[names[0]])
    if unfinished:
        with workspace.locks.lock_erasure_completion():
            tombstones.refresh()
            for request in tombstones.unfinished:
                if request["request"] <= request_count:
                    audit.record(workspace, "erase", request["who"], request=request["request"])
            tombstones.mark_finished(request_count)
        if tombstones.count > request_count:  # A sweep has found rows whose children must follow.
            complete_maintenance(workspace, max(deadline - time.monotonic(), 0))


@retry_on_purged_file
def _try_sweep_table(
    workspace: Workspace, name: str, request_count: int, unfinished: bool, changed: set[str]
) -> str | None:
    """Sweep table `name`. Return None if it is up to date, and otherwise the reason why it is not."""

    def is_due() -> bool:
        return is_sweep_pending(
            workspace.get_table_config(name),
            get_table_state(workspace.open_table(name)),
            Tombstones(workspace),
        )

    if not (unfinished or is_due()):
        return None
    try:
        writer = SweepingTableWriter(workspace, name, "forget")
    except LockHeldError as error:
        # Check in data-flow order, so that no row is missed: lagging workers, then journals, then the table.
        return find_lagging_writer(workspace, name, request_count) or (
            str(error) if TableSnapshot(workspace, name).has_erased_journal_rows or is_due() else None
        )
    with writer:
        writer.sweeper.sweep()
    changed.add(name)
    return None
