"""The tables that the server writes. Each is locked on its first event, so other jobs can write the rest."""

import gc
import threading
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass

from hushlake.catalog.model_registry import ModelRegistry
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.project.facade import Project

SOURCE = "http"


@dataclass
class OpenTable:
    ingestor: StreamingIngestor
    offset: int
    """The position of the next event that comes over HTTP."""
    pinned: bool
    """Kept while idle: it has windows to keep warm, or a hosted job writes it too."""


class WriterPool:
    """Acquiring and releasing a table can be slow, so call those methods off the event loop."""

    def __init__(self, project: Project) -> None:
        self._project, self._frozen = project, False
        self.open_tables: dict[str, OpenTable] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def get_scored_tables(self) -> set[str]:
        versions = (
            ModelRegistry(self._project, model).get_live_version() for model in self._project.config.models
        )
        return {version.spec.table for version in versions if version}

    def acquire(self, table: str, *, pin: bool = False) -> OpenTable:
        with self._locks[table]:
            if table not in self.open_tables:
                scored, ingestor = (
                    table in self.get_scored_tables(),
                    StreamingIngestor(self._project, table, "serve"),
                )
                try:
                    self.open_tables[table] = OpenTable(ingestor, ingestor.open(SOURCE) or 0, scored)
                except BaseException:
                    ingestor.close()
                    raise
            self.open_tables[table].pinned |= pin
            return self.open_tables[table]

    def warm(self, table: str) -> OpenTable:
        """Acquire `table`, and load its deduplication index, windows and models."""
        open_table = self.acquire(table)
        open_table.ingestor.get_pipeline()
        if not self._frozen:  # Each full collection would otherwise stall scoring to walk the libraries.
            self._frozen = True
            gc.freeze()
        return open_table

    def release(self, table: str) -> None:
        with self._locks[table]:
            if open_table := self.open_tables.pop(table, None):
                open_table.ingestor.close()

    def close(self) -> None:
        """Every table is released, even if another cannot reach the lake."""
        with ExitStack() as stack:
            for table in list(self.open_tables):
                stack.callback(self.release, table)
