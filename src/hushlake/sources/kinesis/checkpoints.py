"""The position at which each shard resumes. It is stored atomically with the preceding events."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from hushlake.errors import HushlakeError
from hushlake.sources.kinesis.client import StreamDescription
from hushlake.transform.transformer import REJECTED_SCHEMA

_TIME_STEP_SECONDS = 60


@dataclass(frozen=True)
class ShardCheckpoint:
    stream: str
    shard: str
    stream_id: str
    retention_seconds: int
    generation: int = 1
    """It increases when the stream is recreated, so that positions stay unique."""
    offset: int = 0
    """The `_row` of the next user record. Sequence numbers exceed 64 bits, so user records are counted."""
    sequence_number: str | None = None
    value_count: int = 0
    """How many user records of the record with `sequence_number` are stored."""
    read_until: float | None = None
    """The Unix time before which no unread record arrived, if one is known."""
    is_finished: bool = False
    """The shard is closed and fully stored, so its children may be read."""
    stamp: str | None = None
    follows: str | None = None

    @property
    def name(self) -> str:
        return f"{self.stream}/{self.shard}"

    @property
    def source(self) -> str:
        """The `_source` of its events."""
        return self.name if self.generation == 1 else f"{self.stream}~{self.generation}/{self.shard}"

    def may_have_lost_records(self, now: float) -> bool:
        return self.read_until is not None and now > self.read_until + self.retention_seconds

    def needs_commit(self, stored: Self | None) -> bool:
        """Whether it differs from `stored` by more than a little time, so that idle polls commit rarely."""
        if stored is None:
            return True
        if replace(self, read_until=stored.read_until, stamp=stored.stamp, follows=stored.follows) != stored:
            return True
        return abs((self.read_until or 0) - (stored.read_until or 0)) > _TIME_STEP_SECONDS

    def create_successor(self, stored: Self | None) -> Self:
        """Return this checkpoint, in the form that a commit accepts only directly after `stored`."""
        return replace(self, stamp=secrets.token_hex(8), follows=stored.stamp if stored else None)


def get_stored_checkpoints(
    partitions: Mapping[str, Mapping[str, Any]], stream: str
) -> dict[str, ShardCheckpoint]:
    return {
        fields["shard"]: ShardCheckpoint(**fields)
        for fields in partitions.values()
        if fields.get("stream") == stream
    }


def report_loss(checkpoint: ShardCheckpoint, loss: str, fix: str, accept_loss: bool) -> pl.DataFrame:
    """Raise, or with `accept_loss` return the entry for the rejected table."""
    if not accept_loss:
        raise HushlakeError(
            f"Shard {checkpoint.shard} of stream {checkpoint.stream!r} {loss}. "
            f"`hushlake stream --until-caught-up --accept-loss` {fix}."
        )
    return pl.DataFrame(
        [(checkpoint.source, checkpoint.offset, f"the shard {loss}")], REJECTED_SCHEMA, orient="row"
    )


def resume(
    stream: str, description: StreamDescription, stored: Mapping[str, ShardCheckpoint], accept_loss: bool
) -> tuple[dict[str, ShardCheckpoint], pl.DataFrame]:
    """Return the checkpoint at which each shard resumes, and the entries for any loss."""
    checkpoints, losses = dict(stored), [pl.DataFrame(schema=REJECTED_SCHEMA)]
    generation = max((checkpoint.generation for checkpoint in stored.values()), default=1)
    for shard, checkpoint in stored.items():
        if checkpoint.stream_id != description.id:
            if not checkpoint.is_finished:
                loss = "was deleted with its stream, which was then created again"
                fix = "reads the new stream from its start; an event with an id is still stored once"
                losses.append(report_loss(checkpoint, loss, fix, accept_loss))
                generation = checkpoint.generation + 1
        elif shard in description.shards or checkpoint.is_finished:
            continue
        else:
            loss = "was closed and has expired before it was read to its end"
            losses.append(report_loss(checkpoint, loss, "continues without it", accept_loss))
        checkpoints[shard] = replace(checkpoint, is_finished=True, read_until=None)
    for shard in description.shards:
        known = checkpoints.get(shard)
        if known is None or known.stream_id != description.id:
            checkpoints[shard] = ShardCheckpoint(
                stream, shard, description.id, description.retention_seconds, generation
            )
        else:  # A shorter retention applies at once, and a longer one restores nothing.
            retention = min(known.retention_seconds, description.retention_seconds)
            checkpoints[shard] = replace(known, retention_seconds=retention)
    return checkpoints, pl.concat(losses)
