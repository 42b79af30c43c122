"""Selects the stored events that can be in the frames of later events."""

from datetime import UTC, date, datetime

import polars as pl

from hushlake.errors import HushlakeError
from hushlake.features.codes import NULL
from hushlake.features.plan import FeaturePlan
from hushlake.tables import select_column
from hushlake.tables.types.times import EPOCH, MICROSECOND

Time = datetime | date | int


def to_ticks(time: Time, is_temporal: bool) -> int:
    """Convert `time` to the kernels' integer ticks. A datetime without a time zone is UTC."""
    if isinstance(time, int) and not is_temporal:
        return time
    if not (isinstance(time, date) and is_temporal):
        expected_type = "a datetime" if is_temporal else "a whole number"
        raise HushlakeError(
            f"The time must be {expected_type}, like the ORDER BY column, not {type(time).__name__}."
        )
    timestamp = time if isinstance(time, datetime) else datetime(time.year, time.month, time.day)
    return (timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - EPOCH) // MICROSECOND


def filter_required_history(plan: FeaturePlan, events: pl.LazyFrame, since: int) -> pl.LazyFrame:
    """Return the `events` that can be in the frame of an event at or after `since`, in input order."""
    time = select_column(plan.time).cast(plan.time_encoding.dtype).to_physical()
    max_time_range = max(grouping.max_time_range for grouping in plan.groupings)
    keep = time >= max(since - max_time_range, NULL)
    for grouping in plan.groupings:
        if grouping.max_row_range:
            earlier = pl.when(time < since).then(time)
            is_in_row_range = (
                earlier.count().cast(pl.Int64) - earlier.rank("ordinal") < grouping.max_row_range
            )
            keep |= (
                is_in_row_range.over(*map(select_column, grouping.keys)) if grouping.keys else is_in_row_range
            )
    return events.filter(keep)
