"""`expire`: run the retention sweeps that are due."""

from hushlake.catalog.table_state import get_table_state
from hushlake.catalog.tombstones import Tombstones
from hushlake.errors import HushlakeError
from hushlake.maintenance.completion import complete_maintenance
from hushlake.storage.visibility import VisibleRows
from hushlake.transform import row_filter
from hushlake.workspace import audit
from hushlake.workspace.workspace import Workspace


def expire_rows(
    workspace: Workspace, *, confirm: bool = False, timeout_seconds: float = 300
) -> dict[str, int]:
    """Return the number of rows deleted from each table. `confirm` declares the system clock right."""
    with audit.record_if_refused(workspace, "expire"):
        before = _count_expired_rows(workspace)
        if confirm:
            with workspace.locks.lock_erasures("expire"):
                audit.record(workspace, "confirm clock")
                tombstones = Tombstones(workspace)
                tombstones.confirm_clock(row_filter.get_now_microseconds())
                tombstones.correct_future_requests(row_filter.get_now_microseconds(), is_confirmed=True)
        complete_maintenance(workspace, timeout_seconds)
        validate_sweeps(workspace)
    return {name: row_count - before[name] for name, row_count in _count_expired_rows(workspace).items()}


def validate_sweeps(workspace: Workspace) -> None:
    """Raise if a table holds expired rows that are not deleted because the clock has jumped."""
    messages = [
        VisibleRows(workspace, name).describe_suspended_sweep() for name in _list_expiring_tables(workspace)
    ]
    if any(messages):
        raise HushlakeError("\n".join(filter(None, messages)))


def _list_expiring_tables(workspace: Workspace) -> list[str]:
    return [name for name in workspace.stored_tables if workspace.get_table_config(name).retention]


def _count_expired_rows(workspace: Workspace) -> dict[str, int]:
    return {
        name: get_table_state(workspace.open_table(name)).expired for name in _list_expiring_tables(workspace)
    }
