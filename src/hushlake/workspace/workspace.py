"""The configuration, paths, keys and locks of one project. Every job runs on a workspace."""

import os
from functools import cached_property
from pathlib import Path

from hushlake.config import loading
from hushlake.config.tables import TableConfig
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.lake import Table
from hushlake.workspace import keys
from hushlake.workspace.locks import Locks


class Workspace:
    def __init__(self, directory: Path, settings: loading.Config) -> None:
        self.directory = directory
        self.config = settings
        self.lake = self.resolve_path(settings.lake).rstrip("/")
        # Locks and journals are kept with a local lake, so that two projects that name it exclude each other.
        self.local_directory = directory / ".hushlake" if "://" in self.lake else Path(self.lake, "_local")

    @property
    def locks(self) -> Locks:
        return Locks(self.local_directory / "leases")

    @cached_property
    def key(self) -> bytes:
        """The data key, from which pseudonyms are made."""
        owner, store = self.load_owner_key(), self.open_table("_keys")
        if not store.state and any(self.open_table(name).state for name in self.stored_tables):
            raise HushlakeError(f"{store.uri} is missing, and it holds the lake's data key. Restore it.")
        key = keys.unwrap_data_key(owner, store)
        if keys.has_unfinished_rotation(owner, store):
            with self.locks.lock_key():
                store.refresh()
                keys.finish_key_rotation(owner, store)
        return key

    def get_existing_key(self) -> bytes | None:
        """The data key, if there is one. A dry run or a refusal must not be what creates it."""
        # A Spark worker has only the key that it was sent.
        return self.key if "key" in vars(self) or self.open_table("_keys").state else None

    @property
    def stored_tables(self) -> list[str]:
        """Everything that has a writer of its own."""
        return [*self.config.tables, *(n for n, group in self.config.groups.items() if group.feed == "puts")]

    def load_owner_key(self) -> bytes:
        return keys.load_owner_key(self.config.key, self.directory)

    def resolve_path(self, location: str) -> str:
        """A path in hushlake.toml is relative to that file."""
        return (
            location if "://" in location else os.path.normpath(self.directory / Path(location).expanduser())
        )

    def resolve_table_name(self, name: str | None) -> str:
        """Check a table's name. It may be left out where the project has only one."""
        tables = self.config.tables
        if name is None:
            if len(tables) != 1:
                raise HushlakeError(f"Name a table: {', '.join(tables) or 'the project has none yet'}.")
            return next(iter(tables))
        if name not in self.stored_tables:
            raise build_unknown_name_error("table", name, tables)
        return name

    def get_table_config(self, name: str) -> TableConfig:
        name = self.resolve_table_name(name)
        return self.config.tables[name] if name in self.config.tables else self.config.groups[name].table

    def open_table(self, path: str) -> Table:
        """The Delta table at this path in the lake, which need not exist yet."""
        return Table(f"{self.lake}/{path}", self.get_marker(path))

    def get_marker(self, path: str) -> str:
        """The file that records that the table at `path` was written. `_keys` outlives every other table."""
        return f"{self.lake}/_keys/_tables/{path.replace('/', '.')}"

    def open_loaded_table(self, name: str | None) -> Table:
        """A declared table that has been given rows."""
        name = self.resolve_table_name(name)
        table = self.open_table(name)
        if not table.state.get("columns"):
            raise HushlakeError(f"Table {name!r} has no rows yet. Load them with `hushlake run`.")
        return table
