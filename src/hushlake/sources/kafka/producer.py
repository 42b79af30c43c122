"""Produce decisions to their topic, at least once. Only durable decisions are sent, so duplicates
are equal.
"""

import io
import time
from collections import deque
from collections.abc import Collection
from threading import Event

import polars as pl
from confluent_kafka import KafkaError

from hushlake.config.tables import POSITION
from hushlake.errors import HushlakeError
from hushlake.ingest.streaming import IngestResult
from hushlake.scoring.decision_log import DECISION_COLUMNS, get_event_columns
from hushlake.scoring.missing_inputs import MISSING_INPUTS
from hushlake.sources.kafka.checkpoints import PartitionCheckpoint
from hushlake.sources.kafka.client import TIMEOUT_SECONDS, KafkaCluster
from hushlake.storage.side_tables import get_decisions_path, select_rows_of_table
from hushlake.storage.writer import TableWriter
from hushlake.tables import select_column

_RESERVED_FIELDS = ("model", "event", "missing_inputs", *DECISION_COLUMNS.values())
_LOGGED = pl.selectors.by_name(*DECISION_COLUMNS, MISSING_INPUTS, require_all=False)
_CHUNK = 100_000
_MAX_ID_BYTES = (
    10_000  # bytes of an id. A decision that Kafka refused for its size would block all later ones.
)


class DecisionProducer:
    def __init__(self, cluster: KafkaCluster, writer: TableWriter, stop: Event) -> None:
        config = writer.workspace.get_table_config(writer.name)
        self.topic = (
            f"{cluster.source}-decisions" if config.kafka.decisions is None else config.kafka.decisions
        )
        if self.topic in (cluster.source, cluster.topic):
            raise HushlakeError(f"Topic {self.topic!r} holds events. Set `decisions` to another topic.")
        self._cluster, self._writer, self._stop = cluster, writer, stop
        self._event_columns = get_event_columns(writer.workspace, writer.name)
        failures = self._failures = deque[KafkaError | None](maxlen=1)
        self._producer = cluster.create_producer(lambda error, _: failures.append(error))
        self._topic_exists = self._dropped = False

    def check(self) -> None:
        """Refuse a topic that does not exist, unless the broker makes it on request."""
        if self.topic and not self._topic_exists:
            for _ in range(50):
                with self._cluster.translate_errors(self.topic):
                    error = self._producer.list_topics(self.topic, TIMEOUT_SECONDS).topics[self.topic].error
                if error is None:
                    self._topic_exists = True
                    return
                time.sleep(0.1)  # A topic takes a moment to be made.
            raise self._build_delivery_error(error)

    def send(self, result: IngestResult) -> None:
        """Send the decisions on new events. A duplicate event's decision has already been sent."""
        for model, decisions in result.decisions.items():
            decided = pl.DataFrame(
                [*(result.events[n] for n in (*POSITION, *self._event_columns)), *decisions.select(_LOGGED)]
            )
            self._send(
                model, decided if result.is_duplicate is None else decided.filter(~result.is_duplicate)
            )

    def send_unacknowledged(self, checkpoints: Collection[PartitionCheckpoint]) -> int:
        """Send the stored decisions that Kafka may not have, and count them."""
        unsent = [
            (pl.col("_source") == checkpoint.source)
            & (
                (pl.col("_row") >= checkpoint.sent)
                | (pl.col("_arrival") >= pl.lit(checkpoint.retried, pl.Int64))
            )
            for checkpoint in checkpoints
            if checkpoint.sent < checkpoint.offset or checkpoint.retried is not None
        ]
        count, writer = 0, self._writer
        for model in writer.workspace.config.models if unsent and self.topic else ():
            if (path := get_decisions_path(model)) in writer.state.sides:
                events = writer.workspace.open_table(writer.name).scan().filter(pl.any_horizontal(unsent))
                decided = (
                    events.select(map(select_column, (*POSITION, "_arrival", *self._event_columns)))
                    .join(
                        writer.workspace.open_table(path)
                        .scan()
                        .filter(
                            pl.any_horizontal(unsent),
                            select_rows_of_table(writer.workspace, path, writer.name),
                        )
                        .select(*POSITION, _LOGGED),
                        list(POSITION),
                    )
                    .sort("_arrival")
                    .collect()
                )
                for rows in decided.iter_slices(_CHUNK):
                    self._send(model, rows)
                count += decided.height
        return count

    def _send(self, model: str, decided: pl.DataFrame) -> None:
        if not self.topic or decided.is_empty():
            return
        self.check()
        keys, values = encode(model, decided, self._event_columns)
        produce, topic = self._producer.produce, self.topic
        with self._cluster.translate_errors(topic):
            for key, value in zip(keys, values, strict=True):
                try:
                    produce(topic, value, key)
                except BufferError:
                    while not self.wait_for_delivery(0.1):
                        if self._stop.is_set():
                            self._dropped = True
                            return
                    produce(topic, value, key)

    def wait_for_delivery(self, seconds: float = 0) -> bool:
        """Whether Kafka has acknowledged every decision so far."""
        with self._cluster.translate_errors(self.topic or ""):
            waiting = self._producer.flush(seconds)
        if self._failures and (failure := self._failures[0]):
            raise self._build_delivery_error(failure)
        return not waiting and not self._dropped

    def _build_delivery_error(self, error: KafkaError) -> HushlakeError:
        fix = (
            "Raise its max.message.bytes, or set `client.batch.size` below that"
            if error.code() in (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
            else "Create it and allow writes, or set `decisions`"
        )
        return HushlakeError(
            f"Kafka takes no decisions on topic {self.topic!r}: {error.str()}. {fix} in "
            f"[tables.{self._writer.name}.kafka]. The next start sends those that are stored."
        )

    def close(self) -> None:
        self._producer.purge()


def encode(model: str, decided: pl.DataFrame, event_columns: list[str]) -> tuple[list[str], list[bytes]]:
    """Each decision's id, which is its message's key, and its JSON."""
    event = pl.concat_str("_source", "_row", separator=":")
    fields = decided.select(
        pl.lit(model).alias("model"),
        event.alias("event"),
        *(
            _drop_oversized(decided[name]).alias(f"{name}_" if name in _RESERVED_FIELDS else name)
            for name in event_columns
        ),
        *(pl.col(name).alias(shown) for name, shown in DECISION_COLUMNS.items()),
    )
    lines = io.BytesIO()
    fields.write_ndjson(lines)
    values = lines.getvalue().split(b"\n")[:-1]
    # Only marked decisions get the field, so that a resent message is equal whatever its batch.
    for index, marker in enumerate(decided.get_column(MISSING_INPUTS, default=pl.Series())):
        if marker is not None:
            values[index] = values[index][:-1] + b',"missing_inputs":%b}' % marker.encode()
    return (f"{model}:" + fields["event"]).to_list(), values


def _drop_oversized(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String and (long := cells.str.len_bytes() > _MAX_ID_BYTES).any():
        return cells.set(long.fill_null(False), None)
    return cells
