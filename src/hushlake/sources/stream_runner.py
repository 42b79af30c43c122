"""`stream`: Kafka topics and Kinesis streams through masking and models into the lake."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import nullcontext
from threading import Event

from hushlake.config.tables import TableConfig
from hushlake.errors import HushlakeError, require_extra
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.sources.config_reload import ConfigReloader
from hushlake.sources.streams.report import StreamOptions, StreamReport
from hushlake.workspace.workspace import Workspace

__all__ = ["StreamReport", "list_streamed_tables", "stream"]


def list_streamed_tables(workspace: Workspace) -> list[str]:
    return [name for name, config in workspace.config.tables.items() if config.topic or config.kinesis_stream]


def _import_worker(config: TableConfig) -> Callable[..., StreamReport]:
    if config.kinesis_stream:
        from hushlake.sources.kinesis.worker import run_worker
    else:
        require_extra("confluent_kafka", "kafka")
        from hushlake.sources.kafka.worker import run_worker
    return run_worker


def stream(
    workspace: Workspace,
    tables: Sequence[str] | None = None,
    stop: Event | None = None,
    ingestors: Mapping[str, StreamingIngestor] | None = None,
    until_caught_up: bool = False,
    *,
    retry: bool = False,
    accept_loss: bool = False,
) -> list[StreamReport]:
    """Consume these tables' topics, or all, until `stop` is set or one fails. An outage is retried.

    `ingestors` are writers that the caller holds and closes. With `retry`, rejected messages are read again
    first. With `accept_loss`, continue where the source has lost unread messages.
    """
    streamed = list_streamed_tables(workspace)
    names = list(dict.fromkeys(map(workspace.resolve_table_name, tables))) if tables else streamed
    if (others := set(names) - set(streamed)) or not names:
        which = f"Table {min(others)!r} has no" if others else "No table has a"
        raise HushlakeError(
            f"{which} kafka:// or kinesis:// source. Add one with `hushlake init kafka://host:port/topic`."
        )
    workers = {name: _import_worker(workspace.get_table_config(name)) for name in names}
    stop_workers, options = Event(), StreamOptions(until_caught_up, retry, accept_loss)
    _ = workspace.key  # Create the key before the threads start, so that they cannot race.
    reloading = nullcontext() if ingestors else ConfigReloader(workspace).poll()  # A host has its own.
    with reloading, ThreadPoolExecutor(len(names), "stream") as pool:
        jobs = [
            pool.submit(workers[name], workspace, name, (ingestors or {}).get(name), stop_workers, options)
            for name in names
        ]
        try:
            while not (stop and stop.is_set()):
                done, running = wait(jobs, 0.1, FIRST_EXCEPTION)
                if not running or any(job.exception() for job in done):
                    break
        finally:
            stop_workers.set()
    return [job.result() for job in jobs]
