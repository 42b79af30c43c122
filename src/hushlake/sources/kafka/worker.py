"""One process's consumer loop for one table: rebalance partitions, ingest, and retry during outages."""

import logging
import time
from contextlib import ExitStack, closing
from threading import Event

from hushlake.errors import UnavailableError, build_unknown_name_error
from hushlake.ingest.pipeline import IngestPipeline
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.maintenance.writer import SweepingTableWriter
from hushlake.sources.kafka.assignment import PartitionAssignment, WorkerMembership
from hushlake.sources.kafka.client import TIMEOUT_SECONDS, KafkaCluster
from hushlake.sources.kafka.consumer import PartitionConsumer
from hushlake.sources.kafka.flink.correction import WindowCorrector
from hushlake.sources.kafka.flink.results import FlinkResults
from hushlake.sources.kafka.producer import DecisionProducer
from hushlake.sources.kafka.retry import retry
from hushlake.sources.kafka.session import ConsumerSession, WorkerContext
from hushlake.sources.kafka.sharing import CannotShareError, KeyPartitionMap, find_sharing_conflict
from hushlake.sources.streams.report import RejectionLogger, StreamOptions, StreamReport
from hushlake.workspace.workspace import Workspace

log = logging.getLogger("hushlake")
_REBALANCE_SECONDS = 0.5
_MAX_OUTAGE_SECONDS = 60.0  # for a job that is meant to end


def run_worker(
    workspace: Workspace, table: str, ingestor: StreamingIngestor | None, stop: Event, options: StreamOptions
) -> StreamReport:
    cluster, report = KafkaCluster(workspace, table), StreamReport(table)
    cluster.describe(cluster.topic)  # A wrong address or login is an error now, and an outage later.
    if options.retry:
        with (
            ingestor.pause_ingestion()
            if ingestor
            else SweepingTableWriter(workspace, table, "stream --retry") as writer
        ):
            report.add_run(retry(writer, cluster))
    with ExitStack() as stack:
        ingestor = ingestor or stack.enter_context(StreamingIngestor(workspace, table, "stream", shared=True))
        stack.enter_context(report.count_changes(ingestor))
        plan, key = ingestor.plan, ingestor.plan.config.kafka.key
        if key and plan.config.columns and key not in (known := {**plan.columns, **plan.pending}):
            raise build_unknown_name_error("column", key, known)
        membership = WorkerMembership(
            ingestor, find_sharing_conflict(plan, IngestPipeline(ingestor.writer, plan).scorer)
        )
        stack.push(lambda kind, *_: _close_membership(membership, failed=kind is not None))
        reader = stack.enter_context(closing(PartitionConsumer(cluster)))
        outbox = stack.enter_context(closing(DecisionProducer(cluster, ingestor.writer, stop)))
        if flink := FlinkResults(WindowCorrector(ingestor)) if plan.config.kafka.flink else None:
            ingestor.pipeline_cache.scorer_factory = flink.create_scorer
        _KafkaWorker(
            WorkerContext(ingestor, cluster, membership, reader, outbox, flink, report), options
        ).run(stop)
    return report


def _close_membership(membership: WorkerMembership, failed: bool) -> None:
    try:
        membership.close()
    except UnavailableError:
        if not failed:  # Otherwise the first error says more. The journal waits for the next writer.
            raise


class _KafkaWorker:
    def __init__(self, context: WorkerContext, options: StreamOptions) -> None:
        self._context, self._options, self._report = context, options, context.report
        self._ingestor, self._cluster, self._membership, self._reader = (
            context.ingestor,
            context.cluster,
            context.membership,
            context.reader,
        )
        self._key_partitions = KeyPartitionMap(
            context.membership.directory, context.ingestor.plan.config.kafka.key or ""
        )
        self._topic, self._description_future = (
            context.cluster.describe(context.cluster.topic),
            context.cluster.request_description(context.cluster.topic),
        )
        self._assignment, self._single_reader_reason = (
            PartitionAssignment(frozenset(), False, False, None),
            "",
        )
        self._session: ConsumerSession | None = None
        self._accept_loss = options.accept_loss
        self._rejection_logger = RejectionLogger(context.report)
        self._outage: float | None = None
        self._started = 0.0
        self._announced: list[int] | None = None

    def run(self, stop: Event) -> None:
        next_rebalance = 0.0
        while not stop.is_set():
            try:
                if self._session is None or time.monotonic() > next_rebalance:
                    self._rebalance_partitions()
                    next_rebalance = time.monotonic() + _REBALANCE_SECONDS
                assert self._session is not None
                self._session.poll(None if self._assignment.has_all_events else self._key_partitions)
                done = (
                    self._options.until_caught_up and self._assignment.is_complete and self._session.caught_up
                )
                if done and self._session.flush_checkpoints(_REBALANCE_SECONDS):
                    return
            except CannotShareError as reason:
                self._single_reader_reason = str(reason)
                self._discard_session()
                stop.wait(_REBALANCE_SECONDS)
            except (UnavailableError, OSError) as error:
                self._record_outage(error)
                self._discard_session()
                stop.wait(1)
        if self._session:
            self._session.flush_checkpoints(TIMEOUT_SECONDS / 2)

    def _discard_session(self) -> None:
        """Discard what was read but not stored. The next session starts from the checkpoints."""
        self._session = None
        self._reader.assign({}, {})

    def _rebalance_partitions(self) -> None:
        """Follow the topic and the other workers, and start a session if there is none."""
        before, session = self._assignment, self._session
        self._watch_topic()
        target = self._membership.get_target_partitions(
            self._topic.partitions, self._single_reader_reason or None
        )
        if session:
            session.flush_checkpoints(0.05)
        if before.partitions - target:
            if session:
                session.flush_checkpoints(TIMEOUT_SECONDS / 2)
            self._discard_session()
            self._ingestor.flush()
        assignment = self._assignment = self._membership.acquire_partitions(
            self._topic.partitions, before.partitions & target
        )
        if assignment.partitions - before.partitions:
            self._ingestor.reload()
        if assignment.partitions != before.partitions or assignment.has_all_events != before.has_all_events:
            self._key_partitions.clear(everywhere=assignment.has_all_events)
            if self._session:
                self._session.flush_checkpoints(TIMEOUT_SECONDS / 2)
            self._discard_session()
        if assignment.single_reader_reason and not before.single_reader_reason:
            log.warning(
                "Table %r: one worker reads, and the others stand by: %s",
                self._report.table,
                assignment.single_reader_reason,
            )
        if self._session is None:
            self._start()
        self._rejection_logger.log_if_due()

    def _start(self) -> None:
        self._topic, partitions = (
            self._cluster.describe(self._cluster.topic),
            sorted(self._assignment.partitions),
        )
        self._description_future = self._cluster.request_description(self._cluster.topic)
        session = ConsumerSession(self._context, self._topic, partitions, self._accept_loss)
        # The flag answers a loss that the owner has been told of, not later ones.
        self._accept_loss &= not self._assignment.is_complete
        self._session, self._started = session, time.monotonic()
        if partitions != self._announced:
            self._announced = partitions
            listed = ", ".join(map(str, partitions))
            log.info(
                "Table %r: reading partitions [%s] of %r.", self._report.table, listed, self._cluster.topic
            )

    def _watch_topic(self) -> None:
        """Notice new partitions, a new topic of the same name, and a cluster that is down."""
        if self._session and self._description_future.done():
            before, self._topic = (
                self._topic,
                self._cluster.describe(self._cluster.topic, self._description_future),
            )
            self._description_future = self._cluster.request_description(self._cluster.topic)
            if self._topic.id != before.id:
                self._discard_session()
            else:
                self._reader.commit_group_offsets(self._session.checkpoints.values())

    def _record_outage(self, error: Exception) -> None:
        # A session that fails soon after it starts, as on a full disk, has not ended the outage.
        if self._outage is None or (self._session and time.monotonic() > self._started + TIMEOUT_SECONDS):
            self._outage = time.monotonic()
            log.warning("Table %r: %s Trying again.", self._report.table, error)
        elif self._options.until_caught_up and time.monotonic() > self._outage + _MAX_OUTAGE_SECONDS:
            raise error
