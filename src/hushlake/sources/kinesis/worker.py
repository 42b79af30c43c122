"""`stream` for one table: follow its Kinesis stream through the pipeline, and retry during outages."""

import logging
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from threading import Event

from hushlake.errors import HushlakeError, UnavailableError
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.sources.bounded import load_source
from hushlake.sources.kinesis.client import KinesisClient
from hushlake.sources.kinesis.source import KinesisSource
from hushlake.sources.kinesis.stream_reader import StreamReader
from hushlake.sources.streams.isolation import MessageMasker
from hushlake.sources.streams.messages import EMPTY_BATCH, join
from hushlake.sources.streams.report import RejectionLogger, StreamOptions, StreamReport
from hushlake.sources.streams.time_alignment import EventTimeAligner, load_lagging_windows
from hushlake.transform.transformer import MaskedBatch
from hushlake.workspace.workspace import Workspace

log = logging.getLogger("hushlake")
_JOURNAL = "kinesis"
_DESCRIBE_INTERVAL_SECONDS = 10.0
_MAX_OUTAGE_SECONDS = 60.0  # for a job that is meant to end


def run_worker(
    workspace: Workspace, table: str, ingestor: StreamingIngestor | None, stop: Event, options: StreamOptions
) -> StreamReport:
    report = StreamReport(table)
    with ExitStack() as stack:
        client = stack.enter_context(closing(KinesisClient(workspace, table)))
        client.describe()  # A wrong name or login is an error now, and an outage later.
        ingestor = ingestor or stack.enter_context(StreamingIngestor(workspace, table, "stream"))
        ingestor.open(_JOURNAL)
        if options.retry:
            with ingestor.pause_ingestion() as writer, closing(KinesisSource(writer)) as source:
                report.add_run(load_source(writer, source, retry=True))
        log.info("Table %r: reading stream %r.", table, client.stream)
        with report.count_changes(ingestor):
            _KinesisWorker(client, ingestor, report, options).run(stop)
    return report


class _KinesisWorker:
    """One journal record holds a batch's events, decisions and checkpoints. Whatever was fetched and not
    stored is discarded after an error, and is read again from the checkpoints.
    """

    def __init__(
        self, client: KinesisClient, ingestor: StreamingIngestor, report: StreamReport, options: StreamOptions
    ) -> None:
        self._client, self._ingestor, self._report, self._options = client, ingestor, report, options
        self._accept_loss = options.accept_loss
        self._rejection_logger = RejectionLogger(report)
        self._outage_start: float | None = None

    def run(self, stop: Event) -> None:
        while not stop.is_set():
            try:
                if self._follow_shards(stop):
                    return
            except (UnavailableError, OSError) as error:
                if self._outage_start is None:
                    self._outage_start = time.monotonic()
                    log.warning("Table %r: %s Trying again.", self._report.table, error)
                elif (
                    self._options.until_caught_up
                    and time.monotonic() > self._outage_start + _MAX_OUTAGE_SECONDS
                ):
                    raise
                stop.wait(1)

    def _follow_shards(self, stop: Event) -> bool:
        """Ingest until the stream's shards change, and return False, or until the job is done."""
        ingestor = self._ingestor
        with ingestor.pause_ingestion() as writer, writer.lock_for_commit():
            partitions = writer.state.partitions
        reader = StreamReader(self._client, partitions, self._accept_loss)
        offsets = reader.fetched_offsets
        load_lagging_windows(ingestor, reader.list_lagging(), list(offsets) if partitions else [])
        self._store(reader, replace(EMPTY_BATCH, rejected=reader.initial_losses), offsets)
        time_column = ingestor.plan.config.time if ingestor.get_pipeline().scorer else None
        aligner = EventTimeAligner(offsets, time_column)
        masker = MessageMasker(
            lambda: ingestor.get_pipeline().plan, ingestor.prepare, ingestor.writer.key, self._client.registry
        )
        next_describe_time = time.monotonic() + _DESCRIBE_INTERVAL_SECONDS
        while not stop.is_set():
            masker.reject_all_failures = self._accept_loss
            messages, losses = reader.poll(aligner.select_paused())
            masked = masker.mask_batch(messages) if messages else EMPTY_BATCH
            lagging = reader.list_lagging()
            new = join([masked, replace(EMPTY_BATCH, rejected=losses)]) if losses.height else masked
            self._store(reader, *aligner.advance(new, reader.fetched_offsets, lagging))
            if reader.is_outdated:
                return False
            if not reader.list_lagging():
                ingestor.pipeline_cache.lagging_event_time = None
            if reader.is_caught_up:
                self._accept_loss, self._outage_start = False, None  # The flag covers only the backlog.
                if self._options.until_caught_up:
                    break
            if time.monotonic() > next_describe_time:
                if self._client.describe() != reader.description:
                    return False
                next_describe_time, self._outage_start = time.monotonic() + _DESCRIBE_INTERVAL_SECONDS, None
        return True

    def _store(self, reader: StreamReader, batch: MaskedBatch, offsets: dict[str, int]) -> None:
        if self._ingestor.writer.has_write_conflict:
            raise HushlakeError(
                f"A worker on another machine is streaming table {self._report.table!r}, so this one stops."
            )
        checkpoints = reader.collect_checkpoints(offsets)
        if checkpoints or batch.events.height or batch.rejected.height or batch.masked_counts:
            # Polars can deadlock when one thread writes out a frame that another reads, as EMPTY_BATCH's.
            batch = replace(batch, events=batch.events.clone())
            self._report.add_batch(self._ingestor.accept(_JOURNAL, batch, partitions=checkpoints))
            self._rejection_logger.log_if_due()
