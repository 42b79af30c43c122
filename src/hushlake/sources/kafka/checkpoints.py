"""The offset at which each partition resumes. It is synced in one journal record with the preceding
events.
"""

import secrets
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import polars as pl

from hushlake.catalog.table_state import TableState
from hushlake.errors import HushlakeError
from hushlake.transform.transformer import REJECTED_SCHEMA

_NO_ID = "A" * 22
"""What a broker before Kafka 2.8 gives for every topic. An upgrade then gives each its id."""


class MessageIdentity(NamedTuple):
    """Distinguishes a message from one written at its offset after a log truncation."""

    offset: int
    leader_epoch: int
    timestamp: int


@dataclass(frozen=True)
class PartitionCheckpoint:
    topic: str
    partition: int
    topic_id: str
    offset: int
    sent: int
    """Kafka has acknowledged the decisions on all messages before this offset."""
    retried: int | None = None
    """The `_arrival` from which decisions on retried messages are still to be sent."""
    life: int = 1
    """The partition's generation. It increases when offsets restart, so that positions stay unique."""
    stamp: str | None = None
    follows: str | None = None
    last_read: MessageIdentity | None = None
    """The last message fetched. It is past `offset` while events wait for a slower partition."""
    forwarded: dict[str, int] = field(default_factory=dict)
    """On Flink's topic: the last offset that the job forwarded from each partition of the source topic."""

    def __post_init__(self) -> None:
        if self.last_read:  # JSON stores it as a list.
            object.__setattr__(self, "last_read", MessageIdentity(*self.last_read))

    def matches_topic(self, topic_id: str) -> bool:
        return self.topic_id in (topic_id, _NO_ID)

    @property
    def name(self) -> str:
        return f"{self.topic}/{self.partition}"

    @property
    def source(self) -> str:
        """The `_source` of its events."""
        return self.name if self.life == 1 else f"{self.topic}~{self.life}/{self.partition}"

    def create_successor(self, **changes: Any) -> Self:
        """Return the next checkpoint, which a commit accepts only directly after this one."""
        return replace(self, stamp=secrets.token_hex(8), follows=self.stamp, **changes)


def get_stored_checkpoints(state: TableState, topic: str) -> dict[int, PartitionCheckpoint]:
    checkpoints = (
        PartitionCheckpoint(**fields) for fields in state.partitions.values() if fields.get("topic") == topic
    )
    return {checkpoint.partition: checkpoint for checkpoint in checkpoints}


def resume(
    checkpoint: PartitionCheckpoint,
    topic_id: str,
    low: int,
    high: int,
    accept_loss: bool,
    divergence: int | None = None,
) -> tuple[PartitionCheckpoint, pl.DataFrame]:
    """The checkpoint at which a partition that now spans `low` to `high` resumes, and any loss.

    `divergence` is the first offset that may be unread, if the log was truncated.
    """
    if checkpoint.topic_id == _NO_ID != topic_id:
        checkpoint = checkpoint.create_successor(topic_id=topic_id)
    if checkpoint.topic_id != topic_id or checkpoint.offset > high or divergence is not None:
        start = low if divergence is None else divergence
        cause = (
            "was deleted and made again"
            if checkpoint.topic_id != topic_id
            else "has lost messages at its end"
        )
        loss = f"{cause}, so offsets from {start:,} on no longer hold the messages that were read"
        fix = f"reads it again from offset {start:,}; an event with an id is still stored once"
        new = checkpoint.create_successor(
            topic_id=topic_id,
            life=checkpoint.life + 1,
            offset=start,
            sent=start,
            retried=None,
            last_read=None,
        )
    elif checkpoint.offset < low:
        loss = f"had offsets {checkpoint.offset:,} to {low - 1:,} deleted before they were read"
        fix = "continues without them"
        new = checkpoint.create_successor(offset=low)
    else:
        return checkpoint, pl.DataFrame(schema=REJECTED_SCHEMA)
    if not accept_loss:
        raise HushlakeError(
            f"Partition {checkpoint.partition} of topic {checkpoint.topic!r} {loss}. "
            f"`hushlake stream --accept-loss` {fix}."
        )
    return new, pl.DataFrame(
        [(checkpoint.source, checkpoint.offset, f"the partition {loss}")], REJECTED_SCHEMA, orient="row"
    )
