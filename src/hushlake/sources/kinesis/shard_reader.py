"""Read one shard from its checkpoint, numbering its user records."""

import time
from dataclasses import replace
from datetime import UTC, datetime

import polars as pl

from hushlake.sources.kinesis.checkpoints import ShardCheckpoint, report_loss
from hushlake.sources.kinesis.client import KinesisClient, Page, Record, StreamDescription
from hushlake.transform.transformer import NO_REJECTS

# A shard allows five requests a second, shared by all of its consumers.
_BACKLOG_INTERVAL_SECONDS, _IDLE_INTERVAL_SECONDS = 0.2, 0.5
_MAX_CLOCK_SKEW_SECONDS = 60


class ShardReader:
    """Kinesis silently skips expired records. So an iterator starts at the last record that was read: if
    that record is still there, none after it has expired.
    """

    def __init__(
        self,
        client: KinesisClient,
        checkpoint: ShardCheckpoint,
        description: StreamDescription,
        accept_loss: bool,
    ) -> None:
        self._client, self._description, self._accept_loss = client, description, accept_loss
        self.position = checkpoint
        """The checkpoint after the last user record that was fetched."""
        self._released = checkpoint
        self._marks: list[tuple[Record | None, int]] = []
        """For each offset after `_released`: its record, and how many user records of that it covers."""
        self._iterator: str | None = None
        self._is_verified = self._expects_last_record = False
        self._start_time = time.time()
        self.next_fetch_time = 0.0
        self.is_lagging = True
        self.initial_end: int | None = None
        """Once known: an offset that covers all records that the shard held when this reader was created."""

    def fetch(self) -> tuple[list[bytes], pl.DataFrame]:
        """Return the next user records, which end at `position.offset`, and the entry for any loss."""
        is_at_risk = self.position.may_have_lost_records(time.time())
        if self._iterator is None or (is_at_risk and not (self._is_verified or self._expects_last_record)):
            self._iterator = self._client.get_iterator(self.position.shard, self.position.sequence_number)
            self._expects_last_record = True
        page = self._client.get_page(self._iterator)
        self._iterator, self.next_fetch_time = (
            page.next_iterator if page else None,
            time.monotonic() + _BACKLOG_INTERVAL_SECONDS,
        )
        if page is None:
            return [], NO_REJECTS
        skip_count, loss = 0, NO_REJECTS
        if self._expects_last_record and (page.records or page.is_latest):
            self._expects_last_record, self._is_verified = False, True
            if page.records and page.records[0].sequence_number == self.position.sequence_number:
                skip_count = self.position.value_count
            elif is_at_risk:
                loss = self._skip_expired_records()
        values = [value for record in page.records for value in record.values][skip_count:]
        marks = [(record, index + 1) for record in page.records for index in range(len(record.values))]
        self._marks += marks[skip_count:]
        self._advance(page, len(values))
        return values, loss

    def get_checkpoint(self, offset: int) -> ShardCheckpoint:
        """Return the checkpoint that resumes at `offset`. Earlier offsets can no longer be requested."""
        if count := offset - self._released.offset:
            self._released = _move(self._released, offset, *self._marks[count - 1])
            del self._marks[:count]
        if offset == self.position.offset:
            self._released = self.position
        return self._released

    def _skip_expired_records(self) -> pl.DataFrame:
        since = datetime.fromtimestamp(self.position.read_until or 0, UTC)
        loss = report_loss(
            self.position,
            f"was last read up to {since:%Y-%m-%d %H:%M} UTC, which is beyond its retention of "
            f"{self.position.retention_seconds // 3600} hours, so records may have expired unread",
            "continues without them",
            self._accept_loss and self.initial_end is None,
        )
        self._marks.append((None, 0))  # The loss takes one offset, so that its position is no event's.
        self.position = _move(self.position, self.position.offset + 1, None, 0)
        return loss

    def _advance(self, page: Page, value_count: int) -> None:
        position, is_closed = self.position, self._description.shards[self.position.shard].is_closed
        if value_count:
            position, self._is_verified = (
                _move(position, position.offset + value_count, *self._marks[-1]),
                False,
            )
        if page.next_iterator is None or (is_closed and page.is_latest):
            position = replace(position, is_finished=True)
        elif page.is_latest:
            position = replace(position, read_until=page.request_time)
            self.next_fetch_time = time.monotonic() + _IDLE_INTERVAL_SECONDS
        if value_count or page.is_latest:
            position = replace(position, retention_seconds=self._description.retention_seconds)
        self.position = position
        end_time = self._start_time + (_MAX_CLOCK_SKEW_SECONDS if page.lag_seconds else 0)
        has_later_records = bool(page.records) and page.records[-1].arrival_time > end_time
        if self.initial_end is None and (page.is_latest or has_later_records):
            self.initial_end = position.offset
        # On a live shard most pages have records, and waiting for an empty one would stall the others.
        self.is_lagging = not position.is_finished and (self.initial_end is None or page.lag_seconds > 0)


def _move(
    checkpoint: ShardCheckpoint, offset: int, record: Record | None, value_count: int
) -> ShardCheckpoint:
    return replace(
        checkpoint,
        offset=offset,
        sequence_number=record.sequence_number if record else None,
        value_count=value_count,
        read_until=record.arrival_time if record else None,
    )
