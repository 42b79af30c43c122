"""The state of a project's replication slots, for `status`."""

from contextlib import closing
from typing import TYPE_CHECKING, Any, cast

from hushlake.catalog.table_state import get_table_state
from hushlake.errors import HushlakeError
from hushlake.sources.database.checkpoint import DatabaseCheckpoint
from hushlake.sources.database.reader import connect_to_source, get_settings
from hushlake.workspace.workspace import Workspace

if TYPE_CHECKING:
    from hushlake.sources.database.postgresql import PostgresConnection

MAX_LAG_BYTES = 256 << 20


def list_slots(workspace: Workspace) -> list[dict[str, Any]]:
    """Return each slot's name, tables, lag and problems. It connects to each database that has one."""
    users: dict[tuple[str, str], list[str]] = {}
    for name, config in workspace.config.tables.items():
        if slot := get_settings(config).slot:
            users.setdefault((str(config.database_url), slot), []).append(name)
    return [_describe_slot(workspace, slot, names) for (_, slot), names in users.items()]


def _describe_slot(workspace: Workspace, slot: str, names: list[str]) -> dict[str, Any]:
    report: dict[str, Any] = {"slot": slot, "tables": names, "lag_bytes": None, "wal_status": None}
    states = {name: get_table_state(workspace.open_table(name)) for name in names}
    checkpoints = {name: DatabaseCheckpoint.from_state(state) for name, state in states.items()}
    problems = report["problems"] = [
        f"table {name!r} has no position in the log, so the next run compares it. Replication needs "
        'mode = "upsert" and a replica identity that holds its id'
        for name, checkpoint in checkpoints.items()
        if checkpoint.signature and not checkpoint.log
    ]
    try:
        with closing(connect_to_source(workspace, names[0])) as connection:
            from hushlake.sources.database.replication import read_slot_state

            state = read_slot_state(cast("PostgresConnection", connection), slot)
    except HushlakeError as error:
        problems.append(str(error))
        return report
    lsns = [checkpoint.log.lsn for checkpoint in checkpoints.values() if checkpoint.log]
    if state:
        report |= {"lag_bytes": max(state.flush_lsn - state.confirmed_lsn, 0), "wal_status": state.wal_status}
    if lsns and (state is None or state.wal_status == "lost" or state.confirmed_lsn > min(lsns)):
        problems.append("the slot was lost; `hushlake run` restores it, and compares its tables in full")
    elif state and (report["lag_bytes"] > MAX_LAG_BYTES or state.wal_status != "reserved"):
        problems.append(
            f"the slot is {report['lag_bytes'] >> 20:,} MB behind, and the server keeps that log on disk; "
            "`hushlake run` releases it"
        )
    return report
