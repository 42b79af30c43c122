"""The retention cutoff of a table, and whether the system clock can be trusted to delete rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from hushlake.catalog.table_state import TableState
from hushlake.features.records.values import from_microseconds

_MINUTE = 60_000_000
_DAY = 1440 * _MINUTE
_MIN_JUMP_LIMIT, _MAX_JUMP_LIMIT = 3 * _DAY, 35 * _DAY


@dataclass(frozen=True)
class Retention:
    """All times are in microseconds, and `now` is a reading of the system clock."""

    period: int | None
    expired_before: int | None
    """The cutoff of the last sweep."""
    clock_readings: tuple[int, ...]
    """The last two trusted readings. The earlier one keeps a clock that was briefly behind trusted."""
    confirmed_at: int | None
    """The reading that the owner last confirmed."""

    @classmethod
    def from_state(
        cls, retention: timedelta | None, state: TableState, confirmed_at: int | None
    ) -> Retention:
        period = retention // timedelta(microseconds=1) if retention else None
        return cls(period, state.expired_before, tuple(state.clock_readings), confirmed_at)

    @property
    def sweep_interval(self) -> int:
        """Each sweep refills the index and the online store, so sweeps are spaced."""
        return min((self.period or 0) // 10, _DAY)

    @property
    def _jump_limit(self) -> int:
        return min(max((self.period or 0) * 3 // 4, _MIN_JUMP_LIMIT), _MAX_JUMP_LIMIT)

    def get_last_reading(self, now: int) -> int | None:
        if self.clock_readings:
            return self.clock_readings[-1]
        if self.period is None or self.expired_before is None:
            return None
        return min(self.expired_before + self.period, now)  # Version 0.1.0 stored only the cutoff.

    def has_clock_jumped(self, now: int) -> bool:
        """Whether `now` is so far past the last trusted reading that only the owner can vouch for it."""
        if self.period is None or (last_reading := self.get_last_reading(now)) is None:
            return False
        if now - last_reading <= self._jump_limit or self.is_confirmed(now):
            return False
        return all(abs(now - reading) > self._jump_limit for reading in self.clock_readings)

    def is_confirmed(self, now: int) -> bool:
        return self.confirmed_at is not None and abs(now - self.confirmed_at) <= self._jump_limit

    def get_read_cutoff(self, now: int) -> int | None:
        """Rows before this time are hidden. Hiding is reversible, so it follows any clock."""
        cutoffs = (self._get_floor(now), None if self.period is None else now - self.period)
        return max((cutoff for cutoff in cutoffs if cutoff is not None), default=None)

    def get_delete_cutoff(self, now: int) -> int | None:
        """Rows before this time are deleted, and dropped on arrival."""
        last_reading = self.get_last_reading(now) if self.has_clock_jumped(now) else None
        return self.get_read_cutoff(now if last_reading is None else last_reading)

    def is_sweep_due(self, now: int) -> bool:
        if self.period is None or self.has_clock_jumped(now):
            return False
        floor = self._get_floor(now)
        if floor is None or not self.clock_readings:
            return True
        return max(now - self.clock_readings[-1], now - self.period - floor) > self.sweep_interval

    def record_reading(self, state: TableState, now: int) -> None:
        """Make `now` the last trusted reading in `state`."""
        state.clock_readings, state.expired_before = [*self.clock_readings[-1:], now], self._get_floor(now)

    def record_event_times(self, state: TableState, sorted_times: Iterable[int], now: int) -> None:
        """Advance the last reading in `state` along new events, up to a gap above the limit.

        Events that cover the time since the last reading show that it has passed. Events that were stamped
        by a jumped clock lie beyond a gap.
        """
        reading = last_reading = self.get_last_reading(now) or now
        for time in sorted_times:
            if time > min(reading + self._jump_limit, now):
                break
            reading = max(reading, time)
        if reading > last_reading:
            self.record_reading(state, reading)

    def describe_jump(self, table: str, now: int) -> str:
        last_reading = self.get_last_reading(now) or now
        return (
            f"Retention is suspended for table {table!r}: the system clock reads "
            f"{from_microseconds(now):%Y-%m-%d}, {(now - last_reading) // _DAY:,} days after the table was "
            "last swept or written. Correct the clock or, if it is right, run `hushlake expire --confirm`."
        )

    def _get_floor(self, now: int) -> int | None:
        """A longer period restores nothing, but a cutoff from a clock that was ahead is void."""
        if (
            self.expired_before is None
            or max([self.expired_before, *self.clock_readings[-1:]]) > now + _MINUTE
        ):
            return None
        return self.expired_before
