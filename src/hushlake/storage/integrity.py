"""Find the damaged and missing files of a lake. It takes no lock and writes nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import polars as pl

from hushlake.catalog.table_state import get_table_state
from hushlake.catalog.tombstones import Tombstones
from hushlake.config.groups import COMPUTED_GROUP_PREFIX
from hushlake.errors import HushlakeError, UnavailableError
from hushlake.lake import DamagedFileError, retry_on_purged_file
from hushlake.lake.journal import read_records
from hushlake.storage.journal_checkpoints import list_table_segments
from hushlake.workspace import keys
from hushlake.workspace.workspace import Workspace

_MAX_QUICK_BYTES = 64 << 20
_MAX_LISTED = 10


def list_table_paths(workspace: Workspace) -> list[str]:
    """Return the path of every Delta table that the project can have."""
    config, side_paths = workspace.config, list[str]()
    for (
        name
    ) in workspace.stored_tables:  # A table keeps the side tables of models that are no longer declared.
        with suppress(DamagedFileError):
            side_paths += get_table_state(workspace.open_table(name)).sides
    declared_paths = [
        *("_keys", "_erasures", "_ledger"),
        *(
            f"{prefix}{name}"
            for name in workspace.stored_tables
            for prefix in ("", "_rejected/", "_not_indexed/")
        ),
        *(COMPUTED_GROUP_PREFIX + name for name, group in config.groups.items() if group.feed != "puts"),
        *(f"{prefix}/{name}" for name in config.models for prefix in ("_models", "_decisions")),
    ]
    return list(dict.fromkeys([*declared_paths, *side_paths]))


def find_damage(workspace: Workspace, *, quick: bool = False) -> list[str]:
    """Return one message for each damaged table or journal. If `quick`, large tables are checked by size."""
    checks: list[Callable[[], None]] = [
        *(partial(_validate_table, workspace, path, quick) for path in list_table_paths(workspace)),
        *(
            partial(validate_segment, path)
            for name in workspace.stored_tables
            for path in list_table_segments(workspace, name)
        ),
        partial(_validate_references, workspace),
    ]
    messages = []
    for check in checks:
        try:
            check()
        except UnavailableError:
            raise
        except HushlakeError as error:
            messages.append(str(error))
    return list(dict.fromkeys(messages))


def validate_lake(workspace: Workspace, *, quick: bool = True) -> None:
    if messages := find_damage(workspace, quick=quick):
        raise HushlakeError("\n".join(messages[:_MAX_LISTED]))


def validate_owner_key(workspace: Workspace) -> None:
    """Raise if the key file is missing or does not open the lake. A key in the environment may be unset."""
    if workspace.config.key.startswith("file:") and (store := workspace.open_table("_keys")).state:
        keys.unwrap_data_key(workspace.load_owner_key(), store)


@contextmanager
def diagnose_read_errors(workspace: Workspace) -> Iterator[None]:
    """Polars does not say which file it failed to decode, so name the damaged one if there is one."""
    try:
        yield
    except pl.exceptions.PolarsError, pl.exceptions.PanicException:
        validate_lake(workspace, quick=False)
        raise


def validate_segment(path: Path) -> None:
    with suppress(FileNotFoundError):  # The lake has stored it meanwhile.
        list(read_records(path))


@retry_on_purged_file
def _validate_table(workspace: Workspace, path: str, quick: bool) -> None:
    table = workspace.open_table(path)
    is_small = sum(file.size for file in table.files) <= _MAX_QUICK_BYTES
    table.validate_files(table.files, read_content=is_small or not quick)


def _validate_references(workspace: Workspace) -> None:
    """Check what the tables' states depend on: the data key, the tombstones and their side tables."""
    states = [
        get_table_state(table) for table in map(workspace.open_table, workspace.stored_tables) if table.state
    ]
    if not states:
        return
    if not (store := workspace.open_table("_keys")).state:
        raise DamagedFileError(store.uri, "is missing, and it holds the lake's data key")
    if max(state.erasures for state in states) > Tombstones(workspace).count:
        raise DamagedFileError(f"{workspace.lake}/_erasures", "has lost requests")
    for state in states:
        for path in set(state.sides) - set(state.outbox):
            if not path.startswith(COMPUTED_GROUP_PREFIX) and not (side := workspace.open_table(path)).state:
                raise DamagedFileError(side.uri, "is missing")
