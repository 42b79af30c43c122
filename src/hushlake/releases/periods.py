"""The periods of a report. They follow from the calendar and the clock, never from the rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Self
from zoneinfo import ZoneInfo


@dataclass(frozen=True)
class Period:
    """A day, a week from Monday, or a month."""

    every: str
    start: date

    @classmethod
    def from_date(cls, day: date, every: str) -> Self:
        return cls(every, day - timedelta({"day": 0, "week": day.weekday(), "month": day.day - 1}[every]))

    @classmethod
    def parse(cls, label: str) -> Self:
        if "W" in label:
            return cls("week", date.fromisoformat(label))
        if label.count("-") == 1:
            return cls("month", date.fromisoformat(f"{label}-01"))
        return cls("day", date.fromisoformat(label))

    @property
    def label(self) -> str:
        return self.start.strftime({"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}[self.every])

    @property
    def next(self) -> Self:
        return self.from_date(
            self.start + timedelta({"day": 1, "week": 7, "month": 31}[self.every]), self.every
        )

    def count_until(self, last_day: date) -> int:
        """Return the number of periods from this one to the one that contains `last_day`."""
        if self.every == "month":
            return (last_day.year - self.start.year) * 12 + last_day.month - self.start.month + 1
        return (last_day - self.start).days // (7 if self.every == "week" else 1) + 1

    def get_close_time(self, zone: str, wait: timedelta) -> datetime:
        return datetime.combine(self.next.start, time(), ZoneInfo(zone)).astimezone(UTC) + wait

    def iter_overlapping(self, every: str) -> Iterator[Self]:
        """The periods of another length that share a day with this one."""
        other = self.from_date(self.start, every)
        while other.start < self.next.start:
            yield other
            other = other.next


def iter_closed_periods(first: Period, last_day: date | None, zone: str, wait: timedelta) -> Iterator[Period]:
    now, period = datetime.now(UTC), first
    while period.start <= min(last_day or date.max, now.date()) and period.get_close_time(zone, wait) <= now:
        yield period
        period = period.next
