"""Align partitions by event time.

Kafka returns a megabyte of one partition, then of the next. On a backlog, one partition could get weeks ahead
and expire the windows that the others need. So masked events are buffered until every partition has reached
their time.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.ingest.streaming import StreamingIngestor
from hushlake.sources.streams.messages import EMPTY_BATCH, join
from hushlake.tables import select_column
from hushlake.transform.transformer import NO_REJECTS, MaskedBatch

_RECENT = 15
_MAX_BUFFERED_EVENTS = 1_000_000
_EARLIEST, _LATEST = -(2**63), 2**63 - 1
Times = NDArray[np.int64]


@dataclass
class _Queue:
    events: pl.DataFrame = field(default_factory=pl.DataFrame)
    times: Times = field(default_factory=lambda: np.empty(0, np.int64))
    recent: Times = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def watermark(self) -> int:
        """The median of the recent event times, so that one wrong time neither blocks nor releases the
        others.
        """
        return int(np.sort(self.recent)[_RECENT // 2]) if len(self.recent) == _RECENT else _EARLIEST


class EventTimeAligner:
    """Emits only a prefix of each source's events, so that one offset marks what remains."""

    def __init__(self, sources: Collection[str], time: str | None) -> None:
        self._queues, self._time = {source: _Queue() for source in sources}, time
        self._rejected, self._masked = NO_REJECTS, Counter[str]()
        self._paused: set[str] = set()
        self.slowest: set[str] = set()
        """The sources that the others wait for."""

    def count_buffered(self, source: str) -> int:
        return len(self._queues[source].times)

    def select_paused(self) -> set[str]:
        """The sources that have buffered too many events to be fetched."""
        limit = _MAX_BUFFERED_EVENTS // max(len(self._queues), 10)
        # Resuming costs a fetch, so a paused source waits until half of its events are emitted.
        self._paused = {
            source
            for source in self._queues
            if self.count_buffered(source) > (limit // 2 if source in self._paused else limit)
        } - self.slowest
        return self._paused

    def advance(
        self, new: MaskedBatch, read: Mapping[str, int], lagging: Collection[str]
    ) -> tuple[MaskedBatch, dict[str, int]]:
        """Return the events that can be emitted now, and the offset at which each source then resumes.

        `read` is the next unread offset of each source. Only the `lagging` sources, which have unread
        messages, are waited for.
        """
        queues, self.slowest = self._queues, set()
        if not (lagging and self._time and len(queues) > 1) and not any(map(self.count_buffered, queues)):
            return new, dict(read)
        self._add(new)
        limit = min((queues[source].watermark for source in lagging), default=_LATEST)
        self.slowest = {source for source in lagging if queues[source].watermark == limit}
        parts, offsets = [], dict(read)
        for source, queue in queues.items():
            # A count, not the first later event: that one may be dated years ahead.
            count = int(np.count_nonzero(queue.times <= limit))
            if source in self.slowest:
                count = max(count, len(queue.times) - _RECENT)
            if count:
                parts.append(MaskedBatch(queue.events.head(count), NO_REJECTS, {}))
                queue.events, queue.times = queue.events.slice(count), queue.times[count:]
            if len(queue.times):
                offsets[source] = queue.events["_row"][0]
        rejected, masked, self._masked = self._rejected, self._masked, Counter()
        if rejected.height:
            passed = pl.col("_row") < pl.col("_source").replace_strict(offsets)
            rejected, self._rejected = rejected.filter(passed), rejected.remove(passed)
        return join([*parts, MaskedBatch(EMPTY_BATCH.events, rejected, masked)]), offsets

    def _add(self, new: MaskedBatch) -> None:
        self._masked.update(new.masked_counts)
        if new.rejected.height:
            self._rejected = pl.concat([self._rejected, new.rejected])
        for (source,), events in new.events.partition_by("_source", as_dict=True).items():
            queue, event_times = self._queues[str(source)], events.get_column(str(self._time), default=None)
            if event_times is None:
                times = np.full(events.height, _EARLIEST)
            else:
                times = (
                    event_times.alias("")
                    .cast(pl.Datetime("us", "UTC"))
                    .to_physical()
                    .fill_null(_EARLIEST)
                    .to_numpy()
                )
            queue.events = pl.concat([queue.events, events], how="diagonal")
            queue.times = np.concatenate([queue.times, times])
            queue.recent = np.concatenate([queue.recent, times[-_RECENT:]])[-_RECENT:]


def load_lagging_windows(ingestor: StreamingIngestor, lagging: list[str], stored: list[str]) -> None:
    """Load the windows as of the slowest `lagging` source. `stored` are all sources with a checkpoint."""
    since = _find_lagging_event_time(ingestor, lagging, stored)
    if since and since != ingestor.pipeline_cache.lagging_event_time:
        ingestor.pipeline_cache.lagging_event_time = since
        ingestor.reload()


def _find_lagging_event_time(
    ingestor: StreamingIngestor, lagging: list[str], stored: list[str]
) -> datetime | None:
    """The event time that the slowest of these sources has reached. Another may be far ahead of it."""
    workspace, time = ingestor.writer.workspace, ingestor.plan.config.time
    table = workspace.open_table(ingestor.writer.name)
    if not (
        lagging
        and len(stored) > 1
        and (workspace.config.models or workspace.config.groups)
        and time
        and time in table.schema
    ):
        return None
    event_time = select_column(time).cast(pl.Datetime("us", "UTC"))
    spans = (
        table.scan()
        .filter(
            pl.col("_source").is_in(stored),
            event_time <= datetime.now(UTC),
        )
        .group_by("_source")
        .agg(first=event_time.min(), last=event_time.top_k_by("_arrival", _RECENT).quantile(0.5, "lower"))
        .collect()
    )
    last: dict[str, datetime] = dict(spans.select("_source", "last").rows())
    if not last:
        return None
    first: datetime = min(spans["first"])
    return min(last.get(source, first) for source in lagging)
