"""Clients for a table's Kafka cluster, and what it says about a topic."""

import time
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from hushlake.errors import HushlakeError, UnavailableError
from hushlake.sources.kafka.msk import resolve_iam_login
from hushlake.sources.streams.registry import open_registry
from hushlake.workspace.workspace import Workspace

TIMEOUT_SECONDS = 10.0
_MAX_GAP = 50_000  # It is quicker to read through fewer offsets than to start a new fetch.
_CONSUMER_SETTINGS = {
    "enable.auto.commit": "false",
    "enable.auto.offset.store": "false",
    "enable.partition.eof": "true",
    "isolation.level": "read_committed",  # Any other value stores the events of aborted transactions.
    "auto.offset.reset": "error",  # Any other value skips deleted messages in silence.
}
_PRODUCER_SETTINGS = {"enable.idempotence": "true", "acks": "all", "message.timeout.ms": "0"}
_ALIASES = ("auto.commit.enable", "request.required.acks", "delivery.timeout.ms", "metadata.broker.list")
_FIXED = {*_CONSUMER_SETTINGS, *_PRODUCER_SETTINGS, *_ALIASES, "bootstrap.servers", "transactional.id"}
_AUTHORIZATION_ERRORS = (
    KafkaError._AUTHENTICATION,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
)


@dataclass(frozen=True)
class TopicDescription:
    id: str
    """Tells a topic from a deleted one of the same name."""
    partitions: int


class KafkaCluster:
    def __init__(self, workspace: Workspace, table: str) -> None:
        config = workspace.get_table_config(table)
        assert config.topic is not None
        self.brokers, self.source = config.topic.brokers, config.topic.name
        self.topic = config.kafka.flink or self.source
        self._table, self._settings = table, config.kafka.resolve_client_settings()
        self._group = self._settings.get("group.id", f"hushlake-{table}")
        for name, _ in self._settings.items() & (_CONSUMER_SETTINGS | _PRODUCER_SETTINGS).items():
            del self._settings[name]  # It repeats the required value.
        if fixed := _FIXED & {name.removeprefix("topic.") for name in self._settings}:
            raise HushlakeError(
                f"Kafka's {min(fixed)} cannot be set: hushlake depends on its own. Remove it."
            )
        for name, value in self._settings.items():
            if name.endswith(".location") and value != "probe":
                self._settings[name] = workspace.resolve_path(value)
        self._settings = resolve_iam_login(self._settings, self.brokers)
        self.registry = open_registry(workspace, table)
        if self.registry and config.kafka.flink:
            raise HushlakeError("The Flink job reads only plain JSON. Remove `kafka.flink`, or `registry`.")
        self._recent_errors: deque[KafkaError] = deque(maxlen=20)
        self._admin = self._create_client(AdminClient, {})

    def create_consumer(self) -> Consumer:
        defaults = {
            "group.id": self._group,
            "check.crcs": "true",
            "fetch.wait.max.ms": "100",
            "fetch.queue.backoff.ms": "10",  # The default leaves a full queue alone for a second.
        }
        # With group.protocol=consumer the broker owns this setting, and librdkafka refuses it.
        if self._settings.get("group.protocol", "classic").lower() == "classic":
            defaults["session.timeout.ms"] = "6000"  # For so long, closing waits for a broker that is down.
        return self._create_client(Consumer, defaults | _CONSUMER_SETTINGS)

    def create_producer(self, on_failure: Callable[[KafkaError | None, Message], None]) -> Producer:
        defaults = {
            "linger.ms": "2",
            "compression.type": "lz4",
            "queue.buffering.max.messages": "500000",
            "partitioner": "murmur2_random",
        }
        return self._create_client(
            Producer,
            defaults | _PRODUCER_SETTINGS | {"on_delivery": on_failure, "delivery.report.only.error": True},
        )

    def _create_client[T](self, kind: Callable[[dict[str, Any]], T], defaults: Mapping[str, Any]) -> T:
        required = {"bootstrap.servers": self.brokers, "error_cb": self._recent_errors.append}
        # librdkafka would log each failed attempt. What matters is reported once, as an error or a warning.
        base_settings = {
            "client.id": "hushlake",
            "log_level": "7" if "debug" in self._settings else "0",
            "enable.metrics.push": "false",
            "reconnect.backoff.max.ms": "1000",
        }
        try:
            return kind({**base_settings, **defaults, **self._settings, **required})
        except KafkaException as error:
            raise HushlakeError(
                f"In Kafka's settings for table {self._table!r}: {error.args[0].str()}"
            ) from None

    def request_description(self, topic: str) -> Future[Any]:
        """Start an asynchronous request for a topic's description. `describe` waits for it."""
        self._admin.poll(0)
        return self._admin.describe_topics(TopicCollection([topic]), request_timeout=TIMEOUT_SECONDS)[topic]

    def describe(self, topic: str, future: Future[Any] | None = None) -> TopicDescription:
        description = self._wait_for_result(future or self.request_description(topic), topic)
        return TopicDescription(str(description.topic_id), len(description.partitions))

    def get_offset_ranges(self, topic: str, partitions: list[int]) -> dict[int, tuple[int, int]]:
        """Each partition's first offset, and the one after its last."""
        ends = []
        specs = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]
        for spec in specs if partitions else ():
            specs_by_partition = {TopicPartition(topic, number): spec for number in partitions}
            futures = self._admin.list_offsets(specs_by_partition, request_timeout=TIMEOUT_SECONDS)
            ends.append(
                {
                    topic_partition.partition: self._wait_for_result(future, topic).offset
                    for topic_partition, future in futures.items()
                }
            )
        return {number: (ends[0][number], ends[1][number]) for number in partitions}

    def _wait_for_result(self, future: Future[Any], topic: str) -> Any:
        with self.translate_errors(topic):
            while not wait([future], 0.05).done:
                self._admin.poll(0)
                if authorization_error := next(filter(_is_authorization_error, self._recent_errors), None):
                    self._recent_errors.clear()
                    raise KafkaException(authorization_error)
            answer = future.result()
        self._recent_errors.clear()
        return answer

    @contextmanager
    def translate_errors(self, topic: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as raised:
            error: KafkaError = raised.args[0]
            if _is_authorization_error(error):
                raise HushlakeError(
                    f"Kafka at {self.brokers} refused topic {topic!r}: {error.str()}. Check the login, and "
                    f"its rights to the topic and to the group.id {self._group!r}."
                ) from None
            if error.fatal():
                raise HushlakeError(
                    f"The client of Kafka at {self.brokers} failed: {error.str()}. Start the job again."
                ) from None
            if error.code() in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC):
                raise UnavailableError(
                    f"Kafka at {self.brokers} has no topic {topic!r}. Create it."
                ) from None
            if error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION):
                raise UnavailableError(
                    f"Topic {topic!r} lost messages while they were read. Try again."
                ) from None
            specific_errors = (
                recent_error
                for recent_error in reversed(self._recent_errors)
                if recent_error.code() != KafkaError._ALL_BROKERS_DOWN
            )
            raise UnavailableError(
                f"Kafka at {self.brokers} does not answer: {next(specific_errors, error).str()}. "
                "Check the address and security.protocol."
            ) from None

    def read_offsets(self, topic: str, partition: int, offsets: Collection[int]) -> Iterator[list[Message]]:
        """The messages at these offsets. Those that compaction has removed are left out."""
        requested, ordered = set(offsets), np.sort(list(offsets))
        for run in np.split(ordered, np.flatnonzero(np.diff(ordered) > _MAX_GAP) + 1) if requested else ():
            for batch in self.read(topic, {partition: (int(run[0]), int(run[-1]) + 1)}):
                if batch := [message for message in batch if message.offset() in requested]:
                    yield batch

    def read(self, topic: str, spans: Mapping[int, tuple[int, int]]) -> Generator[list[Message]]:
        """The messages of some partitions, each from one offset up to another. Nothing is committed."""
        remaining = {number: end for number, (start, end) in spans.items() if start < end}
        with closing(self.create_consumer()) as consumer, self.translate_errors(topic):
            consumer.assign([TopicPartition(topic, number, spans[number][0]) for number in remaining])
            last_message_time = time.monotonic()
            while remaining:
                messages = []
                for message in consumer.consume(10_000, 0.1):
                    number, offset, error = message.partition(), message.offset(), message.error()
                    if error and error.code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(error)
                    if number in remaining and offset is not None:
                        if not error and offset < remaining[number]:
                            messages.append(message)
                        if error or offset + 1 >= remaining[number]:
                            del remaining[number]
                            consumer.pause([TopicPartition(topic, number)])
                if messages:
                    yield messages
                    last_message_time = time.monotonic()
                elif time.monotonic() - last_message_time > 3 * TIMEOUT_SECONDS:
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))


def _is_authorization_error(error: KafkaError) -> bool:
    """A broker that restarts during a login gives a wrong password's code, but a "Local:" cause."""
    cut_off = error.code() == KafkaError._AUTHENTICATION and "failed: Local:" in error.str()
    return error.code() in _AUTHORIZATION_ERRORS and not cut_off
