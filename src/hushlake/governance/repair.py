"""`repair`: rebuild damaged Delta logs and, on request, discard what cannot be recovered."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress

import polars as pl

from hushlake.catalog.table_state import TableState, get_table_state
from hushlake.config.groups import COMPUTED_GROUP_PREFIX
from hushlake.config.tables import POSITION
from hushlake.errors import HushlakeError
from hushlake.governance.upsert_repair import list_hash_ranges, restore_lost_rows
from hushlake.lake import DamagedFileError, DataFile, Table, stage_row_removal
from hushlake.lake.data_files import find_damaged_files
from hushlake.lake.delta_log import LOG_DIRECTORY, rebuild_log
from hushlake.lake.directory import Directory
from hushlake.lake.journal import salvage_segment
from hushlake.lake.state_files import STATE_DIRECTORY
from hushlake.maintenance.writer import SweepingTableWriter
from hushlake.sources.files.checkpoints import FileCheckpoints
from hushlake.sources.files.reader import list_source_files
from hushlake.storage.integrity import find_damage, list_table_paths, validate_owner_key, validate_segment
from hushlake.storage.journal_checkpoints import list_table_segments
from hushlake.storage.writer import get_rejected_path
from hushlake.transform.row_order import restore_file_positions
from hushlake.transform.transformer import NO_REJECTS
from hushlake.workspace import audit
from hushlake.workspace.workspace import Workspace

_IRREPLACEABLE = ("_keys", "_erasures", "_ledger", "_models/")
"""Discarding these would change pseudonyms, readmit erased people, refund budget or renumber versions."""
_ADVICE = (
    "Without a backup: `hushlake repair --accept-loss` discards damaged data files and journal records. If a "
    "table's state file or log is lost, first move the table's directory out of the lake. The key, "
    "_keys, _erasures, _ledger and _models can only be restored; a model can be trained under a new name."
)


def repair_lake(workspace: Workspace, *, accept_loss: bool = False) -> list[str]:
    """Return what was done, or raise with the damage that remains. After a kill, run it again."""
    with workspace.locks.lock_erasures("repair"), ExitStack() as locks:
        for name in workspace.stored_tables:
            locks.enter_context(workspace.locks.lock_table(name, "repair"))
        actions = list(_rebuild_logs(workspace))
        if accept_loss:
            actions += [
                *_reset_missing_tables(workspace),
                *_discard_files(workspace),
                *_salvage_journals(workspace),
            ]
    if actions:
        audit.record(workspace, "repair", accept_loss=accept_loss, actions=len(actions))
    if problems := find_damage(workspace):
        problems = [problem.replace(", or run `hushlake repair`", "") for problem in problems]
        raise HushlakeError("\n".join([*problems, _ADVICE, *actions]))
    validate_owner_key(workspace)
    for name in workspace.stored_tables if actions else ():
        SweepingTableWriter(workspace, name, "repair").close()  # Stores the journals, and updates groups.
    for name in workspace.stored_tables:
        if get_table_state(workspace.open_table(name)).lost_ranges:
            with SweepingTableWriter(workspace, name, "repair") as writer:
                actions.append(f"Restored {restore_lost_rows(writer):,} rows of {name!r} from source files.")
    return actions


def _rebuild_logs(workspace: Workspace) -> Iterator[str]:
    for path in list_table_paths(workspace):
        try:
            _ = workspace.open_table(path).files
        except DamagedFileError as error:
            directory = Directory(f"{workspace.lake}/{path}")
            if str(error.path).startswith(f"{directory.uri}/{LOG_DIRECTORY}") and rebuild_log(directory):
                yield f"Rebuilt {directory.uri}/{LOG_DIRECTORY}. No row was lost."


def _list_replaceable_paths(workspace: Workspace) -> list[str]:
    return [path for path in list_table_paths(workspace) if not path.startswith(_IRREPLACEABLE)]


def _open_tables(workspace: Workspace, paths: list[str]) -> dict[str, Table]:
    """Return those that open. `find_damage` reports the others."""
    tables = {}
    for path in paths:
        with suppress(DamagedFileError):
            tables[path] = workspace.open_table(path)
    return tables


def _reset_missing_tables(workspace: Workspace) -> Iterator[str]:
    for path in _list_replaceable_paths(workspace):
        directory = Directory(f"{workspace.lake}/{path}")
        if directory.list() or directory.list(STATE_DIRECTORY):
            continue
        marker_directory, _, marker = workspace.get_marker(path).rpartition("/")
        was_written = Directory(marker_directory).get_sizes([marker])[marker] is not None
        for owner in _open_tables(workspace, workspace.stored_tables).values():
            state = get_table_state(owner)
            is_detached = path in state.sides and not path.startswith(COMPUTED_GROUP_PREFIX)
            if is_detached:
                state.sides, was_written = [side for side in state.sides if side != path], True
            if is_detached or path in state.outbox:
                state.outbox = {side: entry for side, entry in state.outbox.items() if side != path}
                owner.commit(state.to_json())
        if not was_written:
            continue
        if path in workspace.stored_tables:
            _empty_side_tables(workspace, path)
        directory.delete_directory(LOG_DIRECTORY)
        Directory(marker_directory).delete(marker)
        yield f"{directory.uri} starts empty. `hushlake run` loads a table's source files again."


def _empty_side_tables(workspace: Workspace, name: str) -> None:
    """Their rows refer to positions and arrival numbers that the new table will use again."""
    for path, side in _open_tables(workspace, _list_replaceable_paths(workspace)).items():
        is_owned = name in side.state.get("delivered", ()) or path == f"_not_indexed/{name}"
        if side.state and (is_owned or path.startswith(COMPUTED_GROUP_PREFIX)):
            _remove_files(side, path, side.files)


def _remove_files(table: Table, path: str, files: list[DataFile]) -> None:
    # Without an origin, a computed history is computed again.
    table.commit(
        table.state | ({"origin": None} if path.startswith(COMPUTED_GROUP_PREFIX) else {}), remove=files
    )
    table.purge()


def _discard_files(workspace: Workspace) -> Iterator[str]:
    # Side tables come first, since a table's repair reads them.
    for path in sorted(_list_replaceable_paths(workspace), key=lambda path: path in workspace.stored_tables):
        table = _open_tables(workspace, [path]).get(path)
        if table is None or not (
            damaged := list(find_damaged_files(table.directory, table.files, read_content=True))
        ):
            continue
        row_count = sum(file.rows for file in damaged)
        message = f"Discarded {len(damaged):,} file(s) of {table.uri}, with {row_count:,} rows."
        if path not in workspace.stored_tables:
            _remove_files(table, path, damaged)
        elif _discard_events(workspace, path, table, damaged):
            message += " `hushlake run --retry` loads those that the source files still hold."
        yield message


def _discard_events(workspace: Workspace, name: str, table: Table, damaged: list[DataFile]) -> bool:
    """Remove `damaged` and its decisions. Return whether any row was listed as rejected, for a retry."""
    state = get_table_state(table)
    if state.upsert_id:  # Each file spans all arrivals, and a retry would apply old versions too.
        state.lost_ranges = [*(state.lost_ranges or ()), *list_hash_ranges(table, damaged)]
        state.source_checkpoint = None  # Its source is read again in full.
        _commit_loss(table, state, damaged)
        return False
    is_lost = pl.any_horizontal(pl.col("_arrival").is_between(file.first, file.last) for file in damaged)
    for side in map(workspace.open_table, state.sides):
        if "_arrival" in side.schema and (change := stage_row_removal(side, is_lost)).remove:
            side.commit(side.state, change.add, change.remove)
    rejected = workspace.open_table(get_rejected_path(name))
    intact = table.scan([file for file in table.files if file not in damaged])
    if state.is_shuffled:
        intact = restore_file_positions(intact, workspace.key, name, workspace.get_table_config(name))
    positions = _list_loaded_positions(workspace, name, state).join(intact.select(POSITION), POSITION, "anti")
    if rejected.state:
        positions = positions.join(rejected.scan().select(POSITION), POSITION, "anti")
    rows = positions.with_columns(reason=pl.lit("the row is not in the lake after a repair")).collect()
    if rows.height:
        rejected.commit(rejected.state, [rejected.stage(rows)], schema=NO_REJECTS.schema)
    state.sides = sorted({*state.sides, *([get_rejected_path(name)] if rejected.state else [])})
    _commit_loss(table, state, damaged)
    return bool(rejected.rows)


def _commit_loss(table: Table, state: TableState, damaged: list[DataFile]) -> None:
    state.generation += 1
    state.purge = state.tidy = True
    state.changed = state.changed | {"erased": state.arrivals}
    table.commit(state.to_json(), remove=damaged)


def _list_loaded_positions(workspace: Workspace, name: str, state: TableState) -> pl.LazyFrame:
    """Return every position that was read from a source file that still exists."""
    scan_result = FileCheckpoints(workspace.key, state.files).scan(
        list_source_files(workspace, name, missing_ok=True)
    )
    last_rows = [(source, scan_result.checkpoints[source].row) for source in scan_result.located]
    sources = pl.LazyFrame(last_rows, NO_REJECTS.select(POSITION).schema, orient="row")
    return sources.with_columns(_row=pl.int_ranges(1, pl.col("_row") + 1)).explode("_row").drop_nulls()


def _salvage_journals(workspace: Workspace) -> Iterator[str]:
    for name in workspace.stored_tables:
        for path in list_table_segments(workspace, name):
            try:
                validate_segment(path)
            except DamagedFileError:
                yield f"Kept {salvage_segment(path):,} intact batch(es) of {path}. The others are lost."
