"""Tracks a stream's progress in event time."""

from array import array
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from hushlake.features.codes import NULL, Ints
from hushlake.tables.column_batch import BoolArray

RECENT_EVENT_COUNT = 1001
SWEEP_INTERVAL_EVENTS = 32_768


@dataclass
class EventTimeClock:
    """Uses quantiles of recent event times, not their maximum, so that far-future timestamps do not advance
    it.
    """

    too_late: int = 0
    horizon: int = NULL  # an event at or before this time may have a dropped row in its frame
    events_until_sweep: int = field(default_factory=lambda: SWEEP_INTERVAL_EVENTS)
    times: array[int] = field(default_factory=lambda: array("q"))  # since the last sweep, and a few before
    _newest: int = 2**63 - 1  # an upper bound on the recent times

    def to_frame(self, retention_start: int) -> pl.DataFrame:
        numbers = {
            "floor": retention_start,
            "too_late": self.too_late,
            "horizon": self.horizon,
            "due": self.events_until_sweep,
        }
        return pl.DataFrame([numbers | {"times": self.times.tolist()}])

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> tuple[EventTimeClock, int]:
        retention_start, too_late, horizon, due, times = frame.row(0)
        return cls(too_late, horizon, due, array("q", times)), retention_start

    def get_current_time(self) -> int | None:
        """Return the median of the recent event times, or None before the second event: one time may be
        wrong.
        """
        return _get_quantile(self.times[-RECENT_EVENT_COUNT:], 2) if len(self.times) > 1 else None

    def record_times(self, times: Ints, lateness: int | None) -> BoolArray | None:
        """Record a batch's `times`. Unless `lateness` is None, count the late events in `too_late`."""
        if not len(times):
            return None
        oldest, newest = (int(times[0]),) * 2 if len(times) == 1 else (int(times.min()), int(times.max()))
        if oldest == NULL:
            mask: BoolArray = times != NULL
            if (is_too_late := self.record_times(times[mask], lateness)) is None:
                return None
            mask[np.flatnonzero(mask)] = is_too_late
            return mask
        is_too_late = None
        if lateness is not None and (oldest < self._newest - lateness or oldest <= self.horizon):
            self._newest = int(np.max(self.times[-RECENT_EVENT_COUNT:], initial=NULL))
            now = self.get_current_time()
            limit = self.horizon if now is None else max(self.horizon, now - lateness - 1)
            if oldest <= limit:
                is_too_late = times <= limit
                self.too_late += int(is_too_late.sum())
        self._newest = max(self._newest, newest)
        self.times.frombytes(times.tobytes())
        self.events_until_sweep -= len(times)
        return is_too_late

    def get_retention_start(self, lateness: int) -> int:
        """Return the time from which state is kept: `lateness` before a time that most recent
        events exceed.
        """
        return max(
            min(_get_quantile(self.times, 4), _get_quantile(self.times[-RECENT_EVENT_COUNT:], 2)) - lateness,
            NULL + 1,
        )

    def record_sweep(self, horizon: int, retained_rows: int) -> None:
        """Schedule the next sweep after at least `retained_rows / 2` events, which amortises its cost."""
        self.horizon, self.events_until_sweep = (
            max(self.horizon, horizon),
            max(SWEEP_INTERVAL_EVENTS, retained_rows // 2),
        )
        self.times = self.times[-RECENT_EVENT_COUNT:]


def _get_quantile(times: array[int], divisor: int) -> int:
    index = (len(times) - 1) // divisor
    return int(np.partition(np.frombuffer(times, np.int64), index)[index])
