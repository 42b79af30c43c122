"""The journals of a streaming table: one for each open source, committed to the lake in the background."""

import re
from collections import deque
from dataclasses import dataclass, field
from threading import RLock

from hushlake.lake import FileLock, Journal
from hushlake.storage.writer import TableWriter
from hushlake.tables.column_batch import ColumnBatch
from hushlake.transform.batch import Batch, to_frame_batches


@dataclass
class _OpenSource:
    lock: FileLock
    journal: Journal
    batches: list[Batch[ColumnBatch]] = field(default_factory=list)
    """The batches of the journal's unsealed segment."""


class JournalWriter:
    """Makes batches durable, and commits them to the lake.

    `ingest_lock` guards the open sources and their unsealed segments. `writer_lock` guards `writer`, so
    `append` can run during a commit. Acquire `ingest_lock` before `writer_lock`, never after.
    """

    def __init__(self, writer: TableWriter, ingest_lock: RLock, writer_lock: RLock) -> None:
        self._writer, self._ingest_lock, self._writer_lock = writer, ingest_lock, writer_lock
        self._sources: dict[str, _OpenSource] = {}
        self._sealed_segments: deque[tuple[Journal, int, list[Batch[ColumnBatch]]]] = deque()
        self._drained_rows = self._journalled_rows = 0

    @property
    def undrained_count(self) -> int:
        return self._journalled_rows - self._drained_rows

    def open_source(self, source: str) -> int | None:
        """Lock `source`, recover its journal, and return the offset at which it resumes, if any."""
        name, writer = re.sub(r"[^\w.-]", "-", source), self._writer
        with self._ingest_lock, self._writer_lock:
            lock = writer.lock_source(name)
            self._sources[source] = _OpenSource(lock, writer.recover(writer.journal_directory / name))
            offset: int | None = writer.state.journals.get(name, {}).get("offset")
            return offset

    def release_source(self, source: str) -> None:
        """Unlock `source`. Its journal is committed now or, if that fails, by the source's next holder."""
        with self._ingest_lock:
            try:
                self.flush()
            finally:
                released_source = self._sources.pop(source)
                with self._writer_lock:
                    self._sealed_segments = deque(
                        segment
                        for segment in self._sealed_segments
                        if segment[0] is not released_source.journal
                    )
                released_source.lock.release()

    def append(self, source: str, batch: Batch[ColumnBatch]) -> None:
        """Sync `batch` to the journal of `source`. The caller holds `ingest_lock`."""
        open_source = self._sources[source]
        open_source.journal.append(batch.to_bytes())
        open_source.batches.append(batch)
        self._journalled_rows += batch.events.height

    def flush(self) -> None:
        """Return once the lake holds every appended batch."""
        with self._ingest_lock:
            for source in self._sources.values():
                if source.batches:
                    self._sealed_segments.append((source.journal, source.journal.seal(), source.batches))
                    source.batches = []
            row_count = self._journalled_rows
        with self._writer_lock:
            if sealed := list(self._sealed_segments):
                self._writer.drain(
                    [(journal, segment, to_frame_batches(batches)) for journal, segment, batches in sealed]
                )
                for _ in sealed:
                    self._sealed_segments.popleft()
            self._drained_rows = max(row_count, self._drained_rows)

    def close(self) -> None:
        """Seal the journals and unlock the sources, without a commit."""
        for source in self._sources.values():
            source.journal.seal()
            source.lock.release()
