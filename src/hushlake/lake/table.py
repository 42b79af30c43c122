"""A Delta table whose rows and state change in one commit.

Delta offers an application one integer per commit. Here it names a JSON file, written beforehand,
that holds the state: checkpoints, the mask policy, a ledger's totals. So state of any size lands
together with the rows, and outlives the clean-up of Delta's log.

Data files are written here and not by the Delta library, so that they are synced before the log names
them, and so that the log gets no minimum or maximum of a user's column, which no delete would remove.
"""

import errno
import io
import math
import re
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import polars as pl
from deltalake import CommitProperties, DeltaTable, Schema, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction

from hushlake.errors import HushlakeError, UnavailableError
from hushlake.lake.data_files import (
    ARRIVAL_COLUMN,
    DataFile,
    create_add_action,
    create_file_name,
    find_damaged_files,
    list_data_files,
)
from hushlake.lake.delta_log import APP_ID, create_log, find_log_damage
from hushlake.lake.directory import DamagedFileError, Directory, create_storage_error
from hushlake.lake.state_files import (
    RANDOM_BITS,
    STATE_DIRECTORY,
    get_state_path,
    list_state_ids,
    read_state_file,
    write_state_file,
)
from hushlake.tables.s3 import drop_old_versions, get_storage_options

_VACUUM_INTERVAL_SECONDS = 60
_STAGED_FILE_NAME = re.compile(r"part-(?:[0-9]+-)?[0-9a-f]{32}\.parquet")


class CommitConflictError(UnavailableError):
    """Another writer committed first, so nothing was written. Refresh and decide again."""


class Table:
    """One version of a table. `refresh` and `commit` move it to a later one."""

    def __init__(self, uri: str, marker: str | None = None) -> None:
        """`marker` is a file elsewhere, written after a commit, that tells a lost table from a new one."""
        self.uri, self._marker, self._has_marker = uri, marker, False
        self.directory = Directory(uri)
        self.state: dict[str, Any] = {}
        self.schema = pl.Schema()
        self._delta: DeltaTable | None = None
        self._state_id = 0
        self._cached_version = (-1, 0)  # (version, state id); stale if a commit failed after logging
        self._files: list[DataFile] | None = None
        self._next_vacuum = -math.inf
        self.refresh()
        # The evidence is written after the log, so a first commit in between shows on the second refresh.
        is_suspect = not self._state_id and self._find_lost_log() and not self.refresh()
        if is_suspect and (error := self._find_lost_log()) and not self.refresh():
            raise error

    def _find_lost_log(self) -> DamagedFileError | None:
        state_ids = list_state_ids(self.directory)
        # A first commit that was killed leaves an empty log, and a state file with serial number 1.
        is_lost = bool(state_ids) and (self._delta is None or max(state_ids) >> RANDOM_BITS > 1)
        if not (is_lost or self._marker_exists()):
            return None
        if state_ids or self.directory.list():
            return DamagedFileError(f"{self.uri}/_delta_log", "is missing or incomplete")
        return DamagedFileError(self.uri, "is missing")

    def _marker_exists(self) -> bool:
        if self._marker is None:
            return False
        directory, _, name = self._marker.rpartition("/")
        return Directory(directory).get_sizes([name])[name] is not None

    def _write_marker(self) -> None:
        if self._marker and not self._has_marker and not self._marker_exists():
            directory, _, name = self._marker.rpartition("/")
            Directory(directory).write(name, b"")
        self._has_marker = True

    def refresh(self) -> bool:
        """Load the latest version, and return whether the state changed."""
        missing_state_id = None
        while (state_id := self._load_latest_state_id()) != self._state_id:
            try:
                stored = read_state_file(self.directory, state_id)
            except FileNotFoundError:
                if missing_state_id == state_id:
                    if max(list_state_ids(self.directory), default=0) > state_id:
                        raise DamagedFileError(
                            f"{self.uri}/_delta_log", "has lost its last commits"
                        ) from None
                    raise DamagedFileError(f"{self.uri}/{get_state_path(state_id)}", "is missing") from None
                missing_state_id = state_id  # A writer has just replaced it.
                continue
            self.state, self._state_id = stored["state"], state_id
            return True
        return False

    def _load_latest_state_id(self) -> int:
        with self._translate_errors(is_reading_log=True):
            if self._delta is None:
                if self.directory.is_local and not Path(self.uri, "_delta_log").is_dir():
                    return 0
                try:
                    self._delta = DeltaTable(self.uri, storage_options=get_storage_options(self.uri))
                except TableNotFoundError:
                    return 0
            else:
                self._delta.update_incremental()
                if self._cached_version == (self._delta.version(), self._state_id):
                    return self._state_id
            self.schema, self._files = pl.Schema(self._delta.schema().to_arrow()), None
            self._cached_version = self._delta.version(), self._delta.transaction_version(APP_ID) or 0
            return self._cached_version[1]

    @property
    def files(self) -> list[DataFile]:
        """The data files, earliest arrivals first."""
        if self._files is None:
            with self._translate_errors(is_reading_log=True):
                self._files = [] if self._delta is None else list_data_files(self._delta)
        return self._files

    @property
    def id(self) -> str | None:
        """The Delta table id, which distinguishes this table from a deleted one at the same URI."""
        return None if self._delta is None else str(self._delta.metadata().id)

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    def scan(
        self,
        files: Sequence[DataFile] | None = None,
        *,
        verify_checksums: bool = False,
        schema: pl.Schema | None = None,
    ) -> pl.LazyFrame:
        """Scan these files, or all, with `schema` or the stored one. A column that a file lacks is null."""
        files = self.files if files is None else files
        if not files:
            return pl.LazyFrame(schema=schema or self.schema)
        self.validate_files(files, read_content=verify_checksums)
        return pl.scan_parquet(
            [f"{self.uri}/{file.name}" for file in files],
            schema=schema or self.schema,
            missing_columns="insert",
            extra_columns="ignore",
            glob=False,
            hive_partitioning=False,
            storage_options=get_storage_options(self.uri),
        )

    def validate_files(self, files: Sequence[DataFile], *, read_content: bool = False) -> None:
        """Raise `DamagedFileError`, or `FileNotFoundError` if a later version has removed the file."""
        if damaged := find_damaged_files(self.directory, files, read_content=read_content):
            current = {file.name for file in Table(self.uri).files}
            file, problem = next(iter(damaged.items()))
            if file.name not in current:
                raise FileNotFoundError(
                    errno.ENOENT, "A purge has deleted this file", f"{self.uri}/{file.name}"
                )
            raise DamagedFileError(f"{self.uri}/{file.name}", problem)

    def stage(self, rows: pl.DataFrame, bucket: int | None = None) -> DataFile:
        """Write a data file, which no reader sees before `commit` adds it."""
        rows.write_parquet(content := io.BytesIO(), compression="snappy")
        name = create_file_name(content.getbuffer(), bucket)
        self.directory.write(name, content.getbuffer())
        if ARRIVAL_COLUMN not in rows.columns or rows.is_empty():
            return DataFile(name, content.tell(), rows.height)
        order = rows[ARRIVAL_COLUMN].to_numpy()
        return DataFile(name, content.tell(), rows.height, int(order.min()), int(order.max()))

    def get_merged_schema(self, staged: Iterable[DataFile], base: pl.Schema | None = None) -> pl.Schema:
        """The columns of `base`, by default this table's, and those that staged files add."""
        schema = pl.Schema(self.schema if base is None else base)
        for file in staged:
            schema |= self.directory.scan_parquet(file.name).collect_schema()
        return schema

    def discard(self, files: Iterable[DataFile]) -> None:
        """Delete staged files that will never be committed."""
        for file in files:
            self.directory.delete(file.name)

    def commit(
        self,
        state: dict[str, Any],
        add: Sequence[DataFile] = (),
        remove: Sequence[DataFile] = (),
        *,
        schema: pl.Schema | None = None,
        replace: bool = False,
        changes_rows: bool = True,
    ) -> None:
        """Change the files and the state at once, or raise `CommitConflictError` if this version is stale.

        `schema` is needed for the first commit and for new columns. With `replace`, `add` replaces all
        files and `schema` the old schema. A crash before the log entry leaves only unreferenced files.
        """
        schema = self.schema if schema is None else schema
        empty = pl.DataFrame(schema=schema).to_arrow(compat_level=pl.CompatLevel.oldest())
        delta_schema = Schema.from_arrow(empty.schema)
        # Random low bits keep racing writers from overwriting each other's state file.
        serial = (self._state_id >> RANDOM_BITS) + 1
        state_id = serial << RANDOM_BITS | secrets.randbits(RANDOM_BITS)

        now_ms = int(time.time() * 1000)
        actions: list[AddAction | RemoveAction] = [
            *(create_add_action(file, now_ms, changes_rows) for file in add),
            *(RemoveAction(file.name, changes_rows, now_ms, file.size, {}) for file in remove if not replace),
        ]
        with self._translate_errors():
            delta = self._delta = self._delta or create_log(self.uri, delta_schema)
            if (delta.transaction_version(APP_ID) or 0) != self._state_id:
                raise CommitFailedError
            if not self._state_id and delta.file_uris():
                raise HushlakeError(
                    f"{self.uri} is a Delta table that hushlake did not write. Use another lake."
                )
            replace = replace or not self._state_id
            removed = {file.name for file in remove}
            retained_files = [] if replace else [file for file in self.files if file.name not in removed]
            write_state_file(self.directory, state_id, state, [*retained_files, *add], delta_schema)
            new_fields = [field for field in delta_schema.fields if field.name not in self.schema]
            if new_fields and not replace:
                delta.alter.add_columns(new_fields, commit_properties=CommitProperties(max_commit_retries=0))
            delta.create_write_transaction(
                actions,
                "overwrite" if replace else "append",
                delta_schema if replace else delta.schema(),
                commit_properties=CommitProperties(
                    max_commit_retries=0, app_transactions=[Transaction(APP_ID, state_id)]
                ),
            )
            committed = delta.version()
            delta.update_incremental()
            for version in range(max(committed - 1, 0), delta.version() + 1):
                self.directory.sync(f"_delta_log/{version:020}.json")
                with suppress(FileNotFoundError):  # Few versions have a checkpoint.
                    self.directory.sync(f"_delta_log/{version:020}.checkpoint.parquet")
                    self.directory.sync("_delta_log/_last_checkpoint")
            self.schema, self._files = pl.Schema(delta.schema().to_arrow()), None
        self.directory.delete(get_state_path(self._state_id))
        self.state, self._state_id = state, state_id
        self._write_marker()
        self._cached_version = delta.version(), delta.transaction_version(APP_ID) or 0
        if self._cached_version[1] != state_id:
            self._state_id = 0  # Someone has committed since; the state must match the files.
            self.refresh()

    def purge(self, owner: Table | None = None) -> None:
        """Delete every file that this version does not use. `owner` is the table whose commits feed this one.

        On a disk, a lock excludes other writers. On S3 a listed file may be staged for another machine's
        next commit, so an empty commit comes between listing and deleting. One of the two then conflicts.
        """
        used = {file.name for file in self.files} | {get_state_path(self._state_id)}
        # Before the first commit the directory may hold foreign files, so delete only staged ones.
        deletable_pattern = re.compile(r".*\.parquet") if self._state_id else _STAGED_FILE_NAME
        listed = [
            entry.base_name for entry in self.directory.list() if deletable_pattern.fullmatch(entry.base_name)
        ]
        listed += [f"{STATE_DIRECTORY}/{entry.base_name}" for entry in self.directory.list(STATE_DIRECTORY)]
        unused = [name for name in listed if name not in used]
        if unused and not self.directory.is_local:
            if not (fences := [table for table in (owner, self) if table and table._state_id]):
                return  # There is no commit to conflict with yet. The next purge finds these files.
            for table in fences:
                table.commit(table.state)
        for name in unused:
            self.directory.delete(name)
        if self._state_id and not self.directory.is_local:
            drop_old_versions(self.uri, get_state_path(self._state_id))

    def vacuum(self) -> None:
        """Delete files unreferenced for an hour, by which time readers have finished. Requires a
        sole writer.
        """
        if self._delta is not None and time.monotonic() >= self._next_vacuum:
            self._next_vacuum = time.monotonic() + _VACUUM_INTERVAL_SECONDS
            with self._translate_errors():
                stale = self._delta.vacuum(1, dry_run=True, enforce_retention_duration=False, full=True)
            for name in stale:
                self.directory.delete(name)

    @contextmanager
    def _translate_errors(self, *, is_reading_log: bool = False) -> Iterator[None]:
        try:
            yield
        except CommitFailedError as error:
            raise CommitConflictError(
                f"Another writer changed {self.uri} first. Nothing was written."
            ) from error
        except (DeltaError, OSError) as error:
            if is_reading_log and (damage := find_log_damage(self.directory)):
                raise damage from error
            raise create_storage_error(self.uri, error) from error
