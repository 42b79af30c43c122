"""A Kinesis stream as a source that `run` reads to its current end."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.catalog.table_state import TableState
from hushlake.sources.bounded import Checkpoint
from hushlake.sources.kinesis.checkpoints import ShardCheckpoint, get_stored_checkpoints
from hushlake.sources.kinesis.client import KinesisClient, Record
from hushlake.sources.kinesis.stream_reader import StreamReader, build_positions
from hushlake.sources.streams.messages import Messages, to_source_batch
from hushlake.storage.writer import TableWriter
from hushlake.transform.transformer import SourceBatch
from hushlake.workspace.workspace import Workspace


class KinesisSource:
    """Its checkpoints are those that `stream` uses, so either command continues where the other stopped."""

    def __init__(self, writer: TableWriter) -> None:
        self._writer, self._client = writer, KinesisClient(writer.workspace, writer.name)
        self._checkpoints: dict[str, dict[str, Any]] = {}

    def read_batches(self, plan: TablePlan, checkpoint: Checkpoint | None) -> Iterator[SourceBatch]:
        reader = StreamReader(self._client, self._writer.state.partitions)
        while not reader.is_caught_up:
            if messages := reader.poll()[0]:
                yield to_source_batch(messages, plan, self._client.registry)
            self._checkpoints |= reader.collect_checkpoints(reader.fetched_offsets)
            if reader.is_outdated and reader.is_caught_up:
                reader = StreamReader(self._client, self._writer.state.partitions | self._checkpoints)

    def read_rejected(self, plan: TablePlan, positions: pl.DataFrame) -> Iterator[SourceBatch]:
        description = self._client.describe()
        for checkpoint in get_stored_checkpoints(self._writer.state.partitions, self._client.stream).values():
            offsets = positions.filter(pl.col("_source") == checkpoint.source)["_row"].to_numpy()
            if (
                len(offsets)
                and checkpoint.stream_id == description.id
                and checkpoint.shard in description.shards
            ):
                for messages in _fetch_offsets(self._client, checkpoint, offsets):
                    yield to_source_batch(messages, plan, self._client.registry, rejects_unknown_schemas=True)

    def get_checkpoint(self) -> Checkpoint | None:
        return None

    def get_partition_checkpoints(self) -> dict[str, dict[str, Any]]:
        return self._checkpoints

    def acknowledge(self) -> None:
        """Kinesis keeps no state for its consumers."""

    def close(self) -> None:
        self._client.close()


def read_first_batch(workspace: Workspace, plan: TablePlan, state: TableState) -> SourceBatch | None:
    """Return the first records after the checkpoints in `state`, for a dry run."""
    with closing(KinesisClient(workspace, plan.table)) as client:
        reader = StreamReader(client, state.partitions)
        while not reader.is_caught_up:
            if messages := reader.poll()[0]:
                return to_source_batch(messages, plan, client.registry)
            reader.collect_checkpoints(reader.fetched_offsets)
    return None


@dataclass(frozen=True)
class _Span:
    first_sequence_number: str
    value_count: int


def _fetch_offsets(
    client: KinesisClient, checkpoint: ShardCheckpoint, offsets: np.typing.NDArray[np.int64]
) -> Iterator[Messages]:
    """No sequence number is stored for an offset, so count the retained records back from `checkpoint`."""
    spans = _list_spans(client, checkpoint)
    start = checkpoint.offset - sum(span.value_count for span in spans)
    for span in spans:
        selected = offsets[(offsets >= start) & (offsets < start + span.value_count)]
        values: list[bytes] = []
        for records in (
            client.iter_records(checkpoint.shard, span.first_sequence_number) if len(selected) else ()
        ):
            if not values and records[0].sequence_number != span.first_sequence_number:
                break  # It has expired since it was counted.
            values += _list_values(records)
            if len(values) >= span.value_count:
                yield Messages(
                    [values[index] for index in selected - start],
                    build_positions(checkpoint.source, selected),
                )
                break
        start += span.value_count


def _list_spans(client: KinesisClient, checkpoint: ShardCheckpoint) -> list[_Span]:
    """Return the pages from the oldest record up to `checkpoint`, or none if its record has expired."""
    spans, last = [], int(checkpoint.sequence_number or -1)
    for records in client.iter_records(checkpoint.shard, None):
        earlier = [record for record in records if int(record.sequence_number) < last]
        has_last = len(earlier) < len(records) and int(records[len(earlier)].sequence_number) == last
        value_count = len(_list_values(earlier)) + has_last * checkpoint.value_count
        spans.append(_Span(records[0].sequence_number, value_count))
        if len(earlier) < len(records):
            return spans if has_last else []
    return []


def _list_values(records: list[Record]) -> list[bytes]:
    return [value for record in records for value in record.values]
