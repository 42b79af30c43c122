"""The topic that the Flink job reads: messages too large to forward, and messages that Flink never saw."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import polars as pl

from hushlake.errors import HushlakeError
from hushlake.sources.kafka.checkpoints import PartitionCheckpoint
from hushlake.sources.kafka.client import KafkaCluster
from hushlake.transform.transformer import REJECTED_SCHEMA

Position = tuple[int, int]
"""A partition of the source topic, and an offset in it."""


def fetch_messages(cluster: KafkaCluster, positions: Collection[Position]) -> dict[Position, bytes | None]:
    """The values at these positions, without those that Kafka has deleted."""
    offsets = _group_by_partition(positions)
    values: dict[Position, bytes | None] = {}
    for partition, (low, high) in cluster.get_offset_ranges(cluster.source, list(offsets)).items():
        retained = [offset for offset in offsets[partition] if low <= offset < high]
        for batch in cluster.read_offsets(cluster.source, partition, retained):
            values |= {(partition, message.offset() or 0): message.value() for message in batch}
    return values


class SourceProgress:
    """The last source offset that Flink forwarded, by partition.

    Flink's connector forces `auto.offset.reset=earliest`, so it skips deleted messages without an error.
    They show as a gap in the forwarded offsets, below the partition's first retained offset.
    """

    def __init__(self, cluster: KafkaCluster, checkpoints: Iterable[PartitionCheckpoint]) -> None:
        self._cluster = cluster
        self.offsets: dict[str, int] = {}
        for checkpoint in checkpoints:
            is_direct = checkpoint.topic == cluster.source  # It was streamed without Flink before.
            last = {str(checkpoint.partition): checkpoint.offset - 1} if is_direct else checkpoint.forwarded
            for partition, offset in last.items():
                self.offsets[partition] = max(offset, self.offsets.get(partition, offset))

    def record_positions(self, positions: Collection[Position], accept_loss: bool) -> pl.DataFrame:
        """Advance past a batch. Return a rejected row for each lost range, which needs `accept_loss`."""
        gaps, advanced = [], dict(self.offsets)
        for partition, offsets in _group_by_partition(positions).items():
            previous = advanced.get(str(partition), offsets[0])
            for offset in offsets:
                if offset > previous + 2:  # A transaction's marker takes one offset.
                    gaps.append((partition, previous + 1, offset))
                previous = max(previous, offset)
            advanced[str(partition)] = previous
        topic, losses = self._cluster.source, []
        ends = self._cluster.get_offset_ranges(topic, sorted({partition for partition, _, _ in gaps}))
        for partition, start, end in gaps:
            if (end := min(end, ends[partition][0])) <= start + 1:
                continue
            loss = f"had offsets {start:,} to {end - 1:,} deleted before Flink forwarded them"
            if not accept_loss:
                raise HushlakeError(
                    f"Partition {partition} of topic {topic!r} {loss}. "
                    "`hushlake stream --accept-loss` continues without them."
                )
            losses.append((f"{topic}/{partition}", start, f"the partition {loss}"))
        self.offsets = advanced
        return pl.DataFrame(losses, REJECTED_SCHEMA, orient="row")


def _group_by_partition(positions: Iterable[Position]) -> dict[int, list[int]]:
    offsets = defaultdict(list)
    for partition, offset in sorted(positions):
        offsets[partition].append(offset)
    return offsets
