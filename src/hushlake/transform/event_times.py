"""Event times in microseconds, as tombstones and retention compare them."""

from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from hushlake.config.tables import TableConfig
from hushlake.pii.cells import as_text


def to_microseconds(span: timedelta) -> int:
    return span // timedelta(microseconds=1)


def get_event_times(rows: pl.DataFrame, config: TableConfig) -> pl.Series:
    times: pl.Series | None = rows.get_column(config.time or "", default=None)
    if times is None or not times.dtype.is_temporal():
        return pl.Series(dtype=pl.Int64).extend_constant(None, rows.height)
    if times.dtype == pl.Date:
        times = times.cast(pl.Datetime("us"))
    return times.to_physical().alias("")


def get_event_start_times(rows: pl.DataFrame, config: TableConfig) -> pl.Series:
    """Like `get_event_times`, but a date maps to midnight in the table's time zone."""
    dates = rows.get_column(config.time or "", default=None)
    if dates is None or dates.dtype != pl.Date:
        return get_event_times(rows, config)
    # Some zones skip or repeat midnight, but none noon.
    noons = dates.cast(pl.Datetime("us")).dt.offset_by("12h")
    local: pl.Series = (
        noons.dt.replace_time_zone(config.timezone, non_existent="null").to_physical().alias("")
    )
    return local - to_microseconds(timedelta(hours=12))


def build_event_keys(
    values: pl.Series, rows: pl.DataFrame, config: TableConfig, id_columns: Sequence[str]
) -> pl.Series:
    """Return a key for each event, for tombstones of events that cannot be dated before the erasure.

    The key is the value plus the event's `id`, or else its time. It is null if that part is null.
    """
    parts = [rows[name].alias("") for name in id_columns if name in rows]
    for part in parts or [get_event_times(rows, config)]:
        values = values + "\0" + as_text(part)
    return values
