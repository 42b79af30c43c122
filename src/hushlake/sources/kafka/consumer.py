"""A consumer of some partitions, from offsets that it is given. It joins no group."""

import logging
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import filterfalse

import numpy as np
import polars as pl
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from hushlake.errors import HushlakeError, UnavailableError
from hushlake.sources.kafka.checkpoints import MessageIdentity, PartitionCheckpoint
from hushlake.sources.kafka.client import KafkaCluster
from hushlake.sources.kafka.truncation import identify_message
from hushlake.sources.streams.messages import Messages

log = logging.getLogger("hushlake")
MAX_BATCH_MESSAGES = 50_000
_WAIT = 0.05
_SILENCE = 30.0
_UNREADABLE = (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED)


@dataclass
class _Partition:
    topic_partition: TopicPartition
    source: str
    next: int
    initial_end: int
    """Its end offset when it was assigned."""
    end: int = -1
    """Where the broker last said that it had no more. Transactions leave gaps that only this closes."""
    idle_seconds: float = 0
    paused: bool = False
    last_read: MessageIdentity | None = None


class PartitionConsumer:
    def __init__(self, cluster: KafkaCluster) -> None:
        self._cluster, self._consumer = cluster, cluster.create_consumer()
        self._partitions: dict[int, _Partition] = {}
        self._sources, self.full = pl.Series(dtype=pl.String), False
        self._invalidated: set[MessageIdentity | None] = set()
        """Positions that librdkafka refused. The next session decides whether a message was lost."""

    def assign(self, checkpoints: Mapping[int, PartitionCheckpoint], end_offsets: Mapping[int, int]) -> None:
        self.set_paused(())
        self._partitions = {
            n: _Partition(
                self._get_start(checkpoint),
                checkpoint.source,
                checkpoint.offset,
                end_offsets[n],
                last_read=checkpoint.last_read,
            )
            for n, checkpoint in checkpoints.items()
        }
        names = [
            checkpoints[n].source if n in checkpoints else "" for n in range(max(checkpoints, default=0) + 1)
        ]
        self._sources = pl.Series(names)
        self._consumer.assign([state.topic_partition for state in self._partitions.values()])

    def _get_start(self, checkpoint: PartitionCheckpoint) -> TopicPartition:
        """With the leader epoch, librdkafka detects a truncation before the first message is read."""
        last_read, epoch = checkpoint.last_read, -1
        if last_read and checkpoint.offset <= last_read.offset + 1 and last_read not in self._invalidated:
            epoch = last_read.leader_epoch
        return TopicPartition(checkpoint.topic, checkpoint.partition, checkpoint.offset, leader_epoch=epoch)

    @property
    def read(self) -> dict[str, int]:
        return {state.source: state.next for state in self._partitions.values()}

    def get_last_read(self, partition: int) -> MessageIdentity | None:
        return self._partitions[partition].last_read

    def list_lagging(self) -> list[str]:
        """The sources that have more messages, as far as is known."""
        return [state.source for state in self._partitions.values() if self._is_lagging(state)]

    def _is_lagging(self, state: _Partition) -> bool:
        # An end-of-partition notice may be stale if it was queued behind other messages.
        if state.idle_seconds > _SILENCE or (state.end == state.next and not self.full):
            return False
        high = self._consumer.get_watermark_offsets(state.topic_partition, cached=True)[1]
        return state.next < max(high, state.initial_end)

    def has_reached_end(self, offsets: Mapping[str, int]) -> bool:
        """Whether these offsets cover what the partitions held, committed, when they were assigned."""
        return all(
            offsets[state.source] >= state.initial_end or offsets[state.source] == state.end
            for state in self._partitions.values()
        )

    def set_paused(self, sources: Collection[str]) -> None:
        """Pause fetching for `sources`, and resume it for all other partitions."""
        for state in self._partitions.values():
            if state.paused != (state.source in sources):
                (self._consumer.resume if state.paused else self._consumer.pause)([state.topic_partition])
                state.paused = not state.paused

    def poll(self, awaited: Collection[str]) -> Messages | None:
        """Wait a moment for one message, and take all that have come: batches grow with the load."""
        start = time.monotonic()
        with self._cluster.translate_errors(self._cluster.topic):
            batch = self._consumer.consume(MAX_BATCH_MESSAGES, 0)
            if not batch and (batch := self._consumer.consume(1, _WAIT)):
                batch += self._consumer.consume(MAX_BATCH_MESSAGES, 0)
            self.full = len(batch) >= MAX_BATCH_MESSAGES
            self._count_silence(awaited, time.monotonic() - start)
            notices = list(filter(Message.error, batch))
            messages = self._advance(list(filterfalse(Message.error, batch)) if notices else batch)
            for notice in notices:
                self._handle_notice(notice)
        return messages

    def _advance(self, batch: list[Message]) -> Messages | None:
        if not batch:
            return None
        numbers = np.fromiter(map(Message.partition, batch), np.int64, len(batch))
        offsets = np.fromiter(map(Message.offset, batch), np.int64, len(batch))
        # Messages come in runs of one partition. Each run must continue from where the last one ended.
        starts = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist()]
        for start, end in zip(starts, [*starts[1:], len(batch)], strict=True):
            state = self._partitions.get(int(numbers[start]))
            if state is None or offsets[start] < state.next:
                raise UnavailableError(f"Kafka sent messages of topic {self._cluster.topic!r} out of turn.")
            state.next, state.idle_seconds = int(offsets[end - 1]) + 1, 0
            state.last_read = identify_message(batch[end - 1])
        return Messages.from_offsets(list(map(Message.value, batch)), self._sources.gather(numbers), offsets)

    def _handle_notice(self, notice: Message) -> None:
        error, state = notice.error(), self._partitions.get(notice.partition())  # type: ignore[arg-type]
        assert error is not None
        if error.code() in _UNREADABLE:
            raise HushlakeError(
                f"Partition {notice.partition()} of topic {notice.topic()!r} cannot be read: {error.str()}. "
                "Repair it, or delete the damaged records and add --accept-loss."
            )
        if error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION):
            self._invalidated.add(state.last_read if state else None)
            raise UnavailableError(
                f"Partition {notice.partition()} of topic {notice.topic()!r} has lost an offset."
            )
        if error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
        if state:
            state.end = notice.offset() or 0
            state.next = max(state.next, state.end)

    def _count_silence(self, awaited: Collection[str], seconds: float) -> None:
        for state in self._partitions.values():
            if state.source in awaited:
                state.idle_seconds += seconds
                if state.idle_seconds > _SILENCE:
                    log.warning(
                        "%s delivers no messages. The other partitions continue without it.", state.source
                    )

    def commit_group_offsets(self, checkpoints: Collection[PartitionCheckpoint]) -> None:
        """Tell the group how far it is, for tools that watch lag. These offsets are never read back."""
        if checkpoints:
            with self._cluster.translate_errors(self._cluster.topic):
                offsets = [
                    TopicPartition(checkpoint.topic, checkpoint.partition, checkpoint.offset)
                    for checkpoint in checkpoints
                ]
                self._consumer.commit(offsets=offsets, asynchronous=True)

    def close(self) -> None:
        self._consumer.close()
