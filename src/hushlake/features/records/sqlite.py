"""The embedded online store: one SQLite file."""

import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from hushlake.errors import HushlakeError, UnavailableError
from hushlake.features.records.backend import FORMAT, Entry, check_format

APPLICATION_ID = int.from_bytes(b"hush")
BUSY_TIMEOUT_SECONDS = 60
ROWS_PER_STATEMENT = 500
CREATE_TABLE_SQL = """CREATE TABLE records (
    name TEXT NOT NULL, id TEXT NOT NULL, rank INTEGER NOT NULL, payload BLOB NOT NULL, PRIMARY KEY (name, id)
) WITHOUT ROWID"""
ON_CONFLICT_SQL = "ON CONFLICT DO UPDATE SET rank = excluded.rank, payload = excluded.payload"


class _BusyError(UnavailableError):
    """Another process has locked the file. Unlike a full disk, this is transient."""


class LockedConnection:
    """A connection shared by threads under a lock. SQLite errors are raised as hushlake errors."""

    def __init__(self, path: Path) -> None:
        self.path, self.lock = path, threading.Lock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self.db = sqlite3.connect(
                path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
        except (OSError, sqlite3.Error) as error:
            raise self._translate_error(error) from error

    def run[T](self, operation: Callable[[sqlite3.Connection], T]) -> T:
        with self.lock:
            try:
                return operation(self.db)
            except sqlite3.Error as error:
                raise self._translate_error(error) from error

    def run_transaction[T](self, operation: Callable[[sqlite3.Connection], T]) -> T:
        def run_in_transaction(db: sqlite3.Connection) -> T:
            db.execute("BEGIN IMMEDIATE")
            with db:
                return operation(db)

        return self.run(run_in_transaction)

    def _translate_error(self, error: Exception) -> HushlakeError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith("SQLITE_BUSY"):
            return _BusyError(f"Another process is holding the online store {self.path}. Try again.")
        return (UnavailableError if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")) else HushlakeError)(
            f"The online store {self.path} cannot be used: {error}. It must be an open, writable file of "
            "hushlake's, on a local disk with free space."
        )


class SQLiteBackend:
    def __init__(self, path: Path, sync: bool = True) -> None:
        # Two connections, so that reads do not queue behind a long write.
        self.writer, self.reader = LockedConnection(path), LockedConnection(path)
        self.writer.run_transaction(self._create)
        # A switch to WAL fails at once, without waiting, if another process is opening the new file too.
        deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
        while True:
            try:
                self.writer.run(lambda db: _configure_connection(db, "FULL" if sync else "NORMAL"))
                break
            except _BusyError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _create(self, db: sqlite3.Connection) -> None:
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            db.execute(CREATE_TABLE_SQL)
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {FORMAT}")
        if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise HushlakeError(f"{self.writer.path} is another program's database. Choose a new file.")
        check_format(db.execute("PRAGMA user_version").fetchone()[0])

    def write(
        self,
        table: str,
        keys: Sequence[str],
        ranks: Sequence[int],
        payloads: Sequence[bytes],
        replace_ties: bool,
    ) -> int:
        parameters: list[object] = [table] * (4 * len(keys))
        parameters[1::4], parameters[2::4], parameters[3::4] = keys, ranks, payloads
        conflict_clause = f"{ON_CONFLICT_SQL} WHERE excluded.rank {'>=' if replace_ties else '>'} rank"

        def upsert(db: sqlite3.Connection) -> int:
            changed_count = 0
            for start in range(0, len(parameters), 4 * ROWS_PER_STATEMENT):
                chunk = parameters[start : start + 4 * ROWS_PER_STATEMENT]
                placeholders = ",".join(["(?,?,?,?)"] * (len(chunk) // 4))
                changed_count += db.execute(
                    f"INSERT INTO records VALUES {placeholders} {conflict_clause}", chunk
                ).rowcount
            return changed_count

        return self.writer.run_transaction(upsert)

    def read(self, table: str, keys: Sequence[str]) -> list[Entry | None]:
        def select(db: sqlite3.Connection) -> list[Entry | None]:
            entries = {}
            for start in range(0, len(keys), ROWS_PER_STATEMENT):
                chunk = keys[start : start + ROWS_PER_STATEMENT]
                placeholders = ",".join("?" * len(chunk))
                query = f"SELECT id, rank, payload FROM records WHERE name = ? AND id IN ({placeholders})"
                for key, rank, payload in db.execute(query, (table, *chunk)):
                    entries[key] = rank, payload
            return [entries.get(key) for key in keys]

        return self.reader.run(select)

    def erase(self, table: str, keys: Sequence[str] | None) -> int:
        def delete(db: sqlite3.Connection) -> int:
            if keys is None:
                return db.execute("DELETE FROM records WHERE name = ?", (table,)).rowcount
            query = "DELETE FROM records WHERE name = ? AND id = ?"
            return db.executemany(query, [(table, key) for key in keys]).rowcount

        count = self.writer.run_transaction(delete)
        # Even if nothing matched: an earlier call may have been killed at this point.
        # secure_delete alone misses the copies that page splits leave behind, and the log holds old pages.
        self.writer.run(lambda db: db.execute("VACUUM"))
        if self.writer.run(lambda db: db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]):
            raise UnavailableError(
                f"The records are removed, but another process keeps the log of {self.writer.path} in use, "
                "and it still holds them. Erase them again."
            )
        return count

    def close(self) -> None:
        for connection in (self.reader, self.writer):
            connection.run(sqlite3.Connection.close)


def _configure_connection(db: sqlite3.Connection, sync: str) -> None:
    for setting in (
        "journal_mode = WAL",
        f"synchronous = {sync}",
        "secure_delete = ON",
        "cache_size = -32000",
        "wal_autocheckpoint = 10000",  # Pseudonyms scatter a batch over many pages.
    ):
        db.execute(f"PRAGMA {setting}").fetchall()
