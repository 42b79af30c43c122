"""A worker's options, and what it did with one table."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hushlake.ingest.bulk import RunReport
from hushlake.ingest.streaming import IngestResult, StreamingIngestor

log = logging.getLogger("hushlake")
_WARNING_INTERVAL_SECONDS = 60


@dataclass(frozen=True)
class StreamOptions:
    until_caught_up: bool
    retry: bool
    accept_loss: bool


@dataclass
class StreamReport:
    table: str
    rows: int = 0
    repeats: int = 0
    rejected: int = 0
    dropped: int = 0
    """Erased and expired events."""
    decisions: int = 0
    flagged: int = 0
    resent: int = 0
    """Stored decisions that were sent because Kafka might not have had them."""
    inexact: int = 0
    """Events for which Flink's features may differ from a backfill's."""
    strays: int = 0
    """Events that went through Flink's windows, and were then rejected, erased or deduplicated."""
    updated: int = 0
    """In an upsert table, where `rows` counts the inserts and `repeats` the changes without effect."""
    deleted: int = 0

    @contextmanager
    def count_changes(self, ingestor: StreamingIngestor) -> Iterator[None]:
        """In an upsert table, count the block's changes by their effect, which only their commit shows."""
        before, row_count, repeat_count = ingestor.writer.drained_counts, self.rows, self.repeats
        yield
        if ingestor.plan.config.is_upsert:
            ingestor.flush()
            after = ingestor.writer.drained_counts
            self.rows = row_count + after.inserted - before.inserted
            self.repeats = repeat_count + after.ignored - before.ignored
            self.updated += after.updated - before.updated
            self.rejected += after.rejected - before.rejected
            self.deleted += after.deleted - before.deleted

    def add_batch(self, result: IngestResult) -> None:
        self.rows += result.events.height - result.duplicate_count
        self.repeats += result.duplicate_count
        self.rejected += result.rejected.height - result.dropped_count
        self.dropped += result.dropped_count
        for decisions in result.decisions.values():
            flagged = result.select_new(decisions["_flagged"])
            self.decisions += len(flagged)
            self.flagged += int(flagged.sum())

    def add_run(self, run: RunReport) -> None:
        self.rows += run.rows
        self.updated += run.updated
        self.deleted += run.deleted
        self.repeats += run.repeats
        self.rejected += run.rejected
        self.dropped += run.dropped
        self.decisions += sum(run.scored.values())
        self.flagged += sum(run.flagged.values())


class RejectionLogger:
    """Warns of newly rejected messages, at most once a minute."""

    def __init__(self, report: StreamReport) -> None:
        self._report, self._logged_count, self._next_time = report, report.rejected, 0.0

    def log_if_due(self) -> None:
        if (count := self._report.rejected - self._logged_count) and time.monotonic() >= self._next_time:
            log.warning("Table %r: rejected %d. See `hushlake status --rejected`.", self._report.table, count)
            self._logged_count += count
            self._next_time = time.monotonic() + _WARNING_INTERVAL_SECONDS
