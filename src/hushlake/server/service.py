"""The state that a running server shares among its handlers."""

from contextlib import ExitStack
from typing import Self

from hushlake.ingest.streaming import StreamingIngestor
from hushlake.project.facade import Project
from hushlake.server.auth.authenticator import Authenticator
from hushlake.server.auth.denial_log import DenialLog
from hushlake.server.batching import Batcher
from hushlake.server.http.metrics import Metrics
from hushlake.server.records import RecordService
from hushlake.server.time_formats import TimeFormats
from hushlake.server.vector_scorer import VectorScorer
from hushlake.server.workers import WorkerPool
from hushlake.server.writers import WriterPool
from hushlake.sources.config_reload import ConfigReloader


class Service:
    def __init__(self, project: Project) -> None:
        _ = project.key  # A missing key stops the start, not the first request.
        self.project, self.authenticator, self.metrics = project, Authenticator(project), Metrics()
        self.writers, self.workers, self.denial_log = (
            WriterPool(project),
            WorkerPool(project),
            DenialLog(project),
        )
        self.records, self.vectors = RecordService(project), VectorScorer(project)
        self.time_formats = TimeFormats(project)
        self.watch_errors: dict[str, str] = {}
        """By table, why `--watch` cannot load it."""
        self._batchers: dict[str, Batcher] = {}
        self._exit_stack = ExitStack()
        for component in (self.denial_log, self.workers, self.records, self.writers):
            self._exit_stack.callback(component.close)
        self.config_reloader = ConfigReloader(project)
        self._exit_stack.enter_context(self.config_reloader.poll())

    def get_batcher(self, table: str) -> Batcher:
        if table not in self._batchers:
            self._batchers[table] = Batcher(table, self.writers, self.metrics)
            self._exit_stack.callback(self._batchers[table].close)
        return self._batchers[table]

    def get_ingestors(self) -> dict[str, StreamingIngestor]:
        """Return the ingestor of each table and group that the server has open."""
        return {
            table: open_table.ingestor for table, open_table in list(self.writers.open_tables.items())
        } | {**self.records.ingestors}

    def list_failing_jobs(self) -> list[tuple[str, str]]:
        """The table and the name of each background job that is failing."""
        failing_tasks = [
            (table, job) for table, ingestor in self.get_ingestors().items() for job in list(ingestor.errors)
        ]
        return failing_tasks + [(table, "files") for table in list(self.watch_errors)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()
