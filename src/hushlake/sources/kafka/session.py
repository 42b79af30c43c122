"""One worker's consumption of one set of partitions, from their checkpoints until a rebalance or an error."""

import logging
import time
from dataclasses import asdict, dataclass, replace
from functools import partial

import polars as pl

from hushlake.errors import HushlakeError, UnavailableError
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.sources.kafka import checkpoints
from hushlake.sources.kafka.assignment import WorkerMembership
from hushlake.sources.kafka.checkpoints import PartitionCheckpoint
from hushlake.sources.kafka.client import KafkaCluster, TopicDescription
from hushlake.sources.kafka.consumer import PartitionConsumer
from hushlake.sources.kafka.flink.results import FlinkResults, unwrap
from hushlake.sources.kafka.flink.source import SourceProgress, fetch_messages
from hushlake.sources.kafka.producer import DecisionProducer
from hushlake.sources.kafka.sharing import KeyPartitionMap, check_share
from hushlake.sources.kafka.truncation import find_divergence, is_truncated
from hushlake.sources.streams.isolation import MessageMasker
from hushlake.sources.streams.messages import EMPTY_BATCH, Messages, join
from hushlake.sources.streams.report import StreamReport
from hushlake.sources.streams.time_alignment import EventTimeAligner, load_lagging_windows
from hushlake.transform.transformer import MaskedBatch

log = logging.getLogger("hushlake")
_TRUSTED = 0.1


@dataclass(frozen=True)
class WorkerContext:
    """What a worker keeps from one session to the next."""

    ingestor: StreamingIngestor
    cluster: KafkaCluster
    membership: WorkerMembership
    reader: PartitionConsumer
    outbox: DecisionProducer
    flink: FlinkResults | None
    report: StreamReport


class ConsumerSession:
    """The order of a batch's steps, and what a crash after each does:

    1. Its messages are read and masked, and on a backlog wait for the next step. They are read again.
    2. One journal record takes its events, decisions and checkpoints. They are stored, and never read again.
    3. The decisions are handed to Kafka. The partition's next reader sends them again, from the lake.
    4. Kafka acknowledges them, and a later record's checkpoints say so.
    """

    def __init__(
        self, context: WorkerContext, topic: TopicDescription, partitions: list[int], accept_loss: bool
    ) -> None:
        self._context, self._ingestor, self._reader, self._report = (
            context,
            context.ingestor,
            context.reader,
            context.report,
        )
        self._topic, self._confirmed = topic, time.monotonic()
        self.checkpoints: dict[int, PartitionCheckpoint] = {}
        ingestor, cluster = context.ingestor, context.cluster
        ends = cluster.get_offset_ranges(cluster.topic, partitions)
        with ingestor.pause_ingestion() as writer, writer.lock_for_commit():
            stored, writer.has_write_conflict = (
                checkpoints.get_stored_checkpoints(writer.state, cluster.topic),
                False,
            )
            direct = checkpoints.get_stored_checkpoints(writer.state, cluster.source)
        self._source_progress = SourceProgress(
            cluster, [*stored.values(), *direct.values()] if context.flink else []
        )
        self._accept_loss = accept_loss
        losses = [EMPTY_BATCH.rejected]
        for number, (low, high) in ends.items():
            first = PartitionCheckpoint(cluster.topic, number, topic.id, low, low).create_successor()
            checkpoint, divergence = stored.get(number, first), None
            if checkpoint.matches_topic(topic.id) and is_truncated(cluster, checkpoint, low, high):
                divergence = find_divergence(cluster, checkpoint, low, high)
            self.checkpoints[number], loss = checkpoints.resume(
                checkpoint, topic.id, low, high, accept_loss, divergence
            )
            losses.append(loss)
        for source, _, reason in (lost := pl.concat(losses)).rows():
            log.warning("%s: %s.", source, reason)
        lagging = [
            checkpoint.source
            for number, checkpoint in self.checkpoints.items()
            if checkpoint.offset < ends[number][1]
        ]
        load_lagging_windows(ingestor, lagging, [checkpoint.source for checkpoint in stored.values()])
        pipeline = ingestor.get_pipeline()
        if pipeline.has_scoring:
            self._context.outbox.check()
        self._report.resent += self._context.outbox.send_unacknowledged(
            [stored[number] for number in partitions if number in stored]
        )
        if moved := {m.name: asdict(m) for number, m in self.checkpoints.items() if m != stored.get(number)}:
            ingestor.accept(
                self._context.membership.journal,
                MaskedBatch(EMPTY_BATCH.events.clone(), lost, {}),
                partitions=moved,
            )
        self._offsets = {checkpoint.source: checkpoint.offset for checkpoint in self.checkpoints.values()}
        keeps_windows = pipeline.scorer is not None and not context.flink
        self._aligner = EventTimeAligner(self._offsets, ingestor.plan.config.time if keeps_windows else None)
        self._masker = MessageMasker(
            lambda: ingestor.get_pipeline().plan,
            ingestor.prepare,
            ingestor.writer.key,
            cluster.registry,
            reject_all_failures=accept_loss,
        )
        self._pending_batch: tuple[MaskedBatch, dict[str, int]] | None = None
        self._reader.assign(self.checkpoints, {number: high for number, (_, high) in ends.items()})

    @property
    def caught_up(self) -> bool:
        return self._reader.has_reached_end(self._offsets)

    def poll(self, key_partitions: KeyPartitionMap | None) -> None:
        """Ingest the available messages. `key_partitions` is set when other workers have partitions too."""
        ingestor, aligner = self._ingestor, self._aligner
        messages = self._reader.poll(aligner.slowest)
        lagging = self._reader.list_lagging()  # Asked later, any busy partition would seem to lag.
        if messages and self._pending_batch and not self._context.flink:
            messages = messages.begin(ingestor.get_pipeline().transformer, self._context.cluster.registry)
        self._store_pending_batch(key_partitions)
        new = self._mask(messages) if messages else EMPTY_BATCH
        masked_batch, offsets = aligner.advance(new, self._reader.read, lagging)
        self._reader.set_paused(aligner.select_paused())
        self._pending_batch, stored = (masked_batch, offsets), self._report.rows
        # On a backlog the batch waits for the next step, whose messages are masked meanwhile.
        if self._context.flink or not (lagging and self._reader.full):
            self._store_pending_batch(key_partitions)
        if messages and self._context.flink:
            self._report.strays += self._context.flink.counted - (self._report.rows - stored)
        if not lagging:
            ingestor.pipeline_cache.lagging_event_time = None
        if self._accept_loss and self.caught_up:  # The flag covers only the backlog.
            self._accept_loss = self._masker.reject_all_failures = False

    def _store_pending_batch(self, key_partitions: KeyPartitionMap | None) -> None:
        if self._pending_batch is None:
            return
        (masked_batch, offsets), self._pending_batch = self._pending_batch, None
        if not _is_empty(masked_batch):
            with self._ingestor.lock_pipeline() as pipeline:
                if key_partitions and masked_batch.events.height:
                    check_share(pipeline, key_partitions, masked_batch.events)
                self._store(masked_batch, offsets)
        self._offsets = offsets

    def _mask(self, messages: Messages) -> MaskedBatch:
        cluster, flink = self._context.cluster, self._context.flink
        # The consumer would silently continue in a recreated topic, but only after more than `_TRUSTED`.
        now = time.monotonic()
        description_future = (
            cluster.request_description(cluster.topic) if now > self._confirmed + _TRUSTED else None
        )
        parts = []
        if flink:
            unwrapped = unwrap(messages, partial(fetch_messages, cluster))
            losses = self._source_progress.record_positions(unwrapped.source_positions, self._accept_loss)
            messages, flink.frame, flink.uncorrected = unwrapped.messages, unwrapped.results, []
            parts = [unwrapped.rejected, replace(EMPTY_BATCH, rejected=losses)]
        parts.append(self._masker.mask_batch(messages))
        if description_future:
            if cluster.describe(cluster.topic, description_future).id != self._topic.id:
                raise UnavailableError(f"Topic {cluster.topic!r} has changed.")
            self._confirmed = now
        return join(parts)

    def flush_checkpoints(self, seconds: float) -> bool:
        """Wait up to `seconds` for Kafka to acknowledge the decisions, and store the checkpoints."""
        delivered = self._context.outbox.wait_for_delivery(seconds)
        self._store(EMPTY_BATCH, self._offsets)
        if self._ingestor.writer.has_write_conflict:
            raise HushlakeError(
                f"A worker on another machine is streaming table {self._ingestor.writer.name!r}, so this one "
                "stops. Workers must share the project directory, which holds their locks."
            )
        return delivered

    def _store(self, masked_batch: MaskedBatch, offsets: dict[str, int]) -> None:
        delivered, moved = self._context.outbox.wait_for_delivery(), {}
        for number, checkpoint in self.checkpoints.items():
            sent, retried = (checkpoint.offset, None) if delivered else (checkpoint.sent, checkpoint.retried)
            if (offsets[checkpoint.source], sent, retried) != (
                checkpoint.offset,
                checkpoint.sent,
                checkpoint.retried,
            ):
                moved[number] = checkpoint.create_successor(
                    offset=offsets[checkpoint.source],
                    sent=sent,
                    retried=retried,
                    last_read=self._reader.get_last_read(number),
                    forwarded=self._source_progress.offsets,
                )
        if not moved and _is_empty(masked_batch):
            return
        # Polars can deadlock when one thread writes out a frame that another reads, and NOTHING is shared.
        masked_batch = replace(masked_batch, events=masked_batch.events.clone())
        result = self._ingestor.accept(
            self._context.membership.journal,
            masked_batch,
            partitions={m.name: asdict(m) for m in moved.values()},
        )
        self.checkpoints |= moved
        self._report.add_batch(result)
        if self._context.flink and result.decisions:
            new_events = result.select_new(result.events)
            self._report.inexact += self._context.flink.count_inexact(new_events, self._ingestor.plan)
        self._context.outbox.send(result)


def _is_empty(batch: MaskedBatch) -> bool:
    return not (batch.events.height or batch.rejected.height or batch.masked_counts)
