"""Every file lock of a project, and the order in which they are acquired.

A thread that waits for a lock holds only locks from earlier lines:

1. `lock_erasures`
2. `lock_table`, `lock_source` and `lock_worker`, which fail instead of waiting; `lock_erasure_progress`
3. `lock_roster`
4. The in-process locks of `StreamingIngestor`
5. `lock_online_store` and `lock_index`
6. `lock_commit`
7. `lock_materialization`, `lock_erasure_completion` and `lock_tokens`
8. `lock_key`

The file names are shared with processes of earlier versions, so they must not change.
"""

from pathlib import Path

from hushlake.lake import FileLock


class Locks:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def lock_erasures(self, job: str) -> FileLock:
        """Held while subjects are resolved, and while a rebuild changes their stored identifiers."""
        return FileLock(self._directory / "_erasures", "The erasures", job, wait=True)

    def lock_table(self, table: str, job: str, *, shared: bool = False) -> FileLock:
        """Become the table's only writer, or raise with the name of its current one."""
        return FileLock(self._directory / table, f"Table {table!r}", job, shared=shared)

    def lock_source(self, table: str, journal: str, job: str) -> FileLock:
        """Held by the process that appends to a journal."""
        return FileLock(self._directory / f"{table}.{journal}.source", f"Source {journal!r}", job)

    def get_worker_directory(self, table: str) -> Path:
        return self._directory / f"{table}.workers"

    def lock_worker(self, table: str, number: int) -> FileLock:
        """Held by a Kafka worker while it is alive."""
        return FileLock(self.get_worker_directory(table) / str(number), f"Worker {number}", "stream")

    def lock_roster(self, table: str) -> FileLock:
        return FileLock(self.get_worker_directory(table) / "roster", "The roster", "stream", wait=True)

    def lock_erasure_progress(self, table: str, request_count: int, job: str) -> FileLock:
        """Held by each writer that has applied exactly `request_count` erasure requests."""
        path = self._directory / f"{table}.erasures" / str(request_count)
        return FileLock(path, table, job, shared=True, wait=True)

    def check_erasure_progress(self, table: str, request_count: int) -> None:
        """Raise `LockHeldError` if a writer of `table` has applied fewer than `request_count` requests."""
        for path in (self._directory / f"{table}.erasures").glob("*"):
            if int(path.name) < request_count:
                FileLock(path, f"Table {table!r}", "forget").release()

    def lock_materialization(self, group: str) -> FileLock:
        return FileLock(self._directory / f"{group}.batch", group, "groups", wait=True)

    def lock_online_store(self, group: str) -> FileLock:
        return FileLock(self._directory / f"{group}.online", group, "groups", wait=True)

    def lock_index(self, table: str, job: str) -> FileLock:
        return FileLock(self._directory / f"{table}.index", table, job, wait=True)

    def lock_commit(self, table: str, job: str) -> FileLock:
        """Serializes the commits of a table's shared writers."""
        return FileLock(self._directory / f"{table}.commit", table, job, wait=True)

    def lock_key(self) -> FileLock:
        return FileLock(self._directory / "_keys", "The key", "key rotate", wait=True)

    def lock_erasure_completion(self) -> FileLock:
        return FileLock(self._directory / "_erasures.end", "The erasures", "forget", wait=True)

    @staticmethod
    def lock_tokens(tokens_path: Path) -> FileLock:
        """Its file is next to the token list, which belongs to the project directory and not to the lake."""
        return FileLock(tokens_path.with_suffix(".lock"), "The list of tokens", "token", wait=True)
