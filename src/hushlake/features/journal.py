"""Persists the events of live windows in a single-writer SQLite file."""

import io
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import polars as pl

from hushlake.errors import HushlakeError, UnavailableError

VERSION = 1
_MAX_BLOB_ROWS = 2**20  # SQLite limits a blob to 1 GB.
Record = tuple[str, pl.DataFrame]


class WindowJournal:
    """An ordered log of records. Each write is atomic and synced."""

    def __init__(self, directory: str | PathLike[str], definition: str) -> None:
        self._path = Path(directory) / "windows.sqlite"
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._translate_errors():
            self._db = sqlite3.connect(self._path, timeout=0, check_same_thread=False)
        try:
            self._open(definition)
        except HushlakeError:
            self.close()
            raise

    def _open(self, definition: str) -> None:
        with self._translate_errors():
            # The exclusive lock enforces a single writer, and is released even if the process is killed.
            self._db.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                "PRAGMA secure_delete = ON; BEGIN EXCLUSIVE; COMMIT"
            )
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise HushlakeError(f"{self._path} was written by a newer hushlake. Upgrade to read it.")
            if version == 0:
                with self._db:
                    self._db.execute("BEGIN")
                    self._db.execute("CREATE TABLE records (id INTEGER PRIMARY KEY, kind TEXT, frame BLOB)")
                    self._db.execute("CREATE TABLE definition AS SELECT ? AS text", (definition,))
                    self._db.execute(f"PRAGMA user_version = {VERSION}")
            if self._db.execute("SELECT text FROM definition").fetchone() != (definition,):
                raise HushlakeError(
                    f"{self._path} holds the windows of other feature SQL, which may have dropped events "
                    "that this needs. Use a new directory, and warm it with `history`."
                )

    def read_records(self) -> Iterator[Record]:
        with self._translate_errors():
            for kind, frame in self._db.execute("SELECT kind, frame FROM records ORDER BY id"):
                yield kind, pl.read_ipc_stream(frame)

    def write(self, *records: Record, replace: bool = False) -> None:
        rows = []
        for kind, frame in records:
            for start in range(0, max(frame.height, 1), _MAX_BLOB_ROWS):
                stream = io.BytesIO()
                frame.slice(start, _MAX_BLOB_ROWS).write_ipc_stream(
                    stream, compat_level=pl.CompatLevel.oldest()
                )
                rows.append((kind, stream.getbuffer()))
        with self._translate_errors(), self._db:
            if replace:
                self._db.execute("DELETE FROM records")
            self._db.executemany("INSERT INTO records (kind, frame) VALUES (?, ?)", rows)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
                raise UnavailableError(
                    f"{self._path} is open elsewhere. Close those windows first."
                ) from None
            raise HushlakeError(
                f"{self._path} cannot be used: {error}. Check the disk, or start again in a new directory."
            ) from None
