"""Read rejected messages again. Only their positions are stored, so Kafka must still hold them."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.config.tables import POSITION
from hushlake.ingest.bulk import RunReport, load_batches
from hushlake.ingest.pipeline import IngestPipeline
from hushlake.sources.kafka import checkpoints as partition_checkpoints
from hushlake.sources.kafka.client import KafkaCluster
from hushlake.sources.kafka.flink.results import unwrap
from hushlake.sources.kafka.flink.source import fetch_messages
from hushlake.sources.kafka.truncation import is_truncated
from hushlake.sources.streams.isolation import MessageMasker
from hushlake.sources.streams.messages import Messages
from hushlake.sources.streams.registry import SchemaRegistry
from hushlake.storage.writer import TableWriter, get_rejected_path
from hushlake.transform.transformer import MaskedBatch, SourceBatch


def retry(writer: TableWriter, cluster: KafkaCluster) -> RunReport:
    """Store the messages and remove them from the rejected table in one commit, with their original
    windows.
    """
    path, report = get_rejected_path(writer.name), RunReport(writer.name)
    rejected_table, topic_id = writer.get_side_table(path), cluster.describe(cluster.topic).id
    checkpoints = [
        checkpoint
        for checkpoint in partition_checkpoints.get_stored_checkpoints(writer.state, cluster.topic).values()
        if checkpoint.topic_id == topic_id
    ]
    if not rejected_table.rows or not checkpoints:
        return report
    ends = cluster.get_offset_ranges(cluster.topic, [checkpoint.partition for checkpoint in checkpoints])
    # In a truncated log, the listed offsets may hold other messages.
    checkpoints = [
        checkpoint
        for checkpoint in checkpoints
        if not is_truncated(cluster, checkpoint, *ends[checkpoint.partition])
    ]
    retried: list[pl.DataFrame] = []
    retried_sources = set[str]()
    pipeline = IngestPipeline(writer, writer.load_plan())

    def iter_batches() -> Iterator[SourceBatch]:
        for checkpoint in checkpoints:
            is_available = (pl.col("_source") == checkpoint.source) & (
                pl.col("_row") >= ends[checkpoint.partition][0]
            )
            offsets = (
                rejected_table.scan()
                .filter(is_available)
                .select(pl.col("_row").sort())
                .collect()
                .to_series()
                .to_numpy()
            )
            for messages in _fetch(cluster, checkpoint, offsets):
                if cluster.topic != cluster.source:  # Flink has gone past them, so our own windows answer.
                    messages = unwrap(
                        messages, partial(fetch_messages, cluster), need_features=False
                    ).messages
                for part in _select_readable(messages, pipeline, cluster.registry):
                    retried.extend((part.position, part.rejected.select(POSITION)))
                    retried_sources.add(checkpoint.source)
                    yield part

    with writer.commit() as transaction:
        first = transaction.state.arrivals
        load_batches(pipeline, transaction, iter_batches(), report)
        if retried:
            transaction.remove_side_rows(path, pl.concat(retried))
        if report.rows:
            transaction.set_plan(pipeline.plan)
            moved = (
                checkpoint.create_successor(retried=first)
                for checkpoint in checkpoints
                if checkpoint.source in retried_sources and checkpoint.retried is None
            )
            transaction.state.partitions = transaction.state.partitions | {
                checkpoint.name: asdict(checkpoint) for checkpoint in moved
            }
    return report


def _select_readable(
    messages: Messages, pipeline: IngestPipeline, registry: SchemaRegistry | None
) -> list[SourceBatch]:
    """Without those that would still fail a whole batch, which stay on the list."""
    parts = []

    def try_prepare(part: SourceBatch) -> MaskedBatch:
        masked_batch = pipeline.prepare(part)
        parts.append(part)
        return masked_batch

    MessageMasker(
        lambda: pipeline.plan, try_prepare, pipeline.writer.key, registry, reject_all_failures=True
    ).mask_batch(messages)
    return parts


def _fetch(
    cluster: KafkaCluster, checkpoint: partition_checkpoints.PartitionCheckpoint, offsets: NDArray[np.int64]
) -> Iterator[Messages]:
    for batch in cluster.read_offsets(checkpoint.topic, checkpoint.partition, offsets.tolist()):
        rows = np.array([message.offset() for message in batch])
        yield Messages.from_offsets(
            [message.value() for message in batch], pl.Series([checkpoint.source] * len(rows)), rows
        )
