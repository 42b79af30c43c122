"""Run `run --watch` and `stream` inside the server, on the writers that HTTP uses."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from hushlake.errors import HushlakeError, UnavailableError
from hushlake.governance.expiry import validate_sweeps
from hushlake.ingest.bulk import RunReport
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.maintenance.completion import run_due_maintenance
from hushlake.project.facade import Project
from hushlake.project.polling import create_readiness_check, poll_tables
from hushlake.project.run import get_load_order, load_table
from hushlake.server.service import Service
from hushlake.sources.database.loader import DatabaseLoader
from hushlake.sources.files.reader import list_source_files
from hushlake.storage.writer import TableWriter

log = logging.getLogger("hushlake")
_POLL_SECONDS = 1.0
_MAINTENANCE_SECONDS = 60.0

WriterProvider = Callable[[], AbstractContextManager[TableWriter]]


@contextmanager
def run_hosted_jobs(
    service: Service, stop_server: Callable[[], None], *, watch: bool, stream: bool
) -> Iterator[None]:
    """Run the background jobs during the block. A fatal error in one stops the server, so that it
    is noticed.
    """
    project, stop, jobs = service.project, threading.Event(), list[Callable[[], object]]()

    def get_ingestor(table: str) -> StreamingIngestor:
        return service.writers.acquire(table, pin=True).ingestor

    if watch:
        providers: dict[str, WriterProvider] = {
            name: partial(service.records.paused, name)
            if name in project.config.groups
            else get_ingestor(name).pause_ingestion
            for name in _require_tables(get_load_order(project, None), "a file or directory")
            if not (stream and project.get_table_config(name).kinesis_stream)  # Its worker reads it.
        }
        jobs.append(partial(_watch_sources, project, providers, service.watch_errors, stop))
    if stream:
        from hushlake.sources.stream_runner import list_streamed_tables
        from hushlake.sources.stream_runner import stream as consume

        topics = _require_tables(list_streamed_tables(project), "a Kafka topic or a Kinesis stream")
        jobs.append(
            partial(
                consume, project, topics, stop, ingestors={table: get_ingestor(table) for table in topics}
            )
        )
    jobs.append(partial(_run_maintenance, project, stop))
    with ThreadPoolExecutor(len(jobs)) as threads:
        running = [threads.submit(job) for job in jobs]
        for job in running:
            job.add_done_callback(lambda _: stop_server())
        try:
            yield
        finally:
            stop.set()
    for job in running:
        job.result()


def _run_maintenance(project: Project, stop: threading.Event) -> None:
    """Delete erased and expired rows from the tables that no job writes. Requests only hide them."""
    last_error = None
    while not stop.wait(_MAINTENANCE_SECONDS):
        try:
            run_due_maintenance(project)
            validate_sweeps(project)
        except (HushlakeError, OSError) as error:
            if last_error != str(error):
                log.warning("%s", error)
            last_error = str(error)


def _require_tables(tables: list[str], kind: str) -> list[str]:
    if not tables:
        raise HushlakeError(f"No table's `source` is {kind}. Set one in hushlake.toml, or drop the flag.")
    return tables


def _watch_sources(
    project: Project, providers: Mapping[str, WriterProvider], errors: dict[str, str], stop: threading.Event
) -> None:
    is_ready, databases = create_readiness_check(), DatabaseLoader(list(providers))
    listings: dict[str, set[tuple[str, int, int]]] = {}

    def poll(table: str) -> RunReport | None:
        """Scoring pauses only when a file listing has changed, so a bad file is not read repeatedly."""
        previous_listing = listings.pop(table, None)
        files = filter(is_ready, list_source_files(project, table))
        listings[table] = {(file.uri, file.size, file.mtime_ns) for file in files}
        if project.get_table_config(table).has_files and listings[table] == previous_listing:
            return None
        ready_uris = {uri for uri, *_ in listings[table]}
        try:
            with providers[table]() as writer:
                return load_table(writer, databases, is_ready=lambda file: file.uri in ready_uris)
        except UnavailableError, OSError:
            del listings[table]
            raise

    pollers = {table: partial(poll, table) for table in providers}
    for table, outcome in poll_tables(project, pollers, errors, _POLL_SECONDS, stop):
        if isinstance(outcome, RunReport):
            log.info("Table %r: loaded %s rows, and rejected %s.", table, outcome.rows, outcome.rejected)
        else:
            log.warning("Table %r: %s", table, outcome)
