"""Values that a caller gives, as columns. A time without a zone is the group's local time everywhere."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np
import polars as pl

from hushlake.errors import HushlakeError
from hushlake.features.records.values import convert_series
from hushlake.tables import ColumnType, apply_types
from hushlake.tables.json.columns import to_series
from hushlake.tables.types.mixed import flatten_mixed_column
from hushlake.tables.types.times import TIMESTAMP

_NATIVE = (str, int, float, Decimal, date, time, timedelta, list, tuple, dict)


def as_cells(values: list[Any] | pl.Series) -> pl.Series:
    """As for JSON: a list or a dict is its own JSON text, and values of several types or zones are text."""
    if isinstance(values, pl.Series):
        return values
    try:
        cells = [
            msgspec.json.encode(v, enc_hook=_encode_json_item).decode()
            if isinstance(v, list | tuple | dict)
            else v
            for v in map(_to_native, values)
        ]
        kinds = {(type(v), isinstance(v, datetime) and v.tzinfo) for v in cells if v is not None}
        return to_series(cells) if len(kinds) > 1 else pl.Series(cells)
    except TypeError, ValueError, OverflowError, RecursionError, pl.exceptions.PolarsError:
        raise HushlakeError(
            "A record's values must be text, numbers, booleans, times, lists or dicts."
        ) from None


def _encode_json_item(value: Any) -> Any:
    if (native := _to_native(value)) is value:
        raise TypeError("not a plain value")
    return native


def _to_native(value: Any) -> Any:
    """Convert `value` to a native type, or raise TypeError: another object's repr could hide personal data in
    escapes.
    """
    if isinstance(value, np.generic | np.ndarray):
        value = (value.astype("datetime64[us]") if value.dtype.kind == "M" else value).tolist()
    if value is None or isinstance(value, _NATIVE):
        return value
    raise TypeError("not a plain value")


def as_times(values: list[Any] | pl.Series, zone: str) -> pl.Series:
    """ISO 8601 and Unix seconds are always taken. Other text stays, for the column's own format."""
    cells = flatten_mixed_column(as_cells(values))
    if cells.dtype.is_numeric():
        return convert_series(cells.alias("time"), TIMESTAMP)
    if cells.dtype != pl.String:
        return cells
    seconds = cells.cast(pl.Float64, strict=False)
    if seconds.null_count() == len(cells):
        return cells if (typed := _try_parse_timestamps(cells, zone)) is None else typed
    typed = _try_parse_timestamps(cells.set(seconds.is_not_null(), None), zone)
    return cells if typed is None else typed.fill_null(convert_series(seconds.alias("time"), TIMESTAMP))


def validate_no_day_numbers(times: pl.Series | None, fix: str) -> None:
    """As Unix seconds, a spreadsheet's days and dates like 20240501 would all fall in 1970."""
    if times is None or not (times.dtype == pl.String or times.dtype.is_numeric()):
        return
    numbers = times.alias("").cast(pl.Float64, strict=False)
    if numbers.is_between(1, 100_000).any():
        raise HushlakeError(f"{times.name!r} seems to hold a spreadsheet's day numbers. {fix}")
    if numbers.is_between(19000101, 21001231).any():
        raise HushlakeError(f"{times.name!r} seems to hold dates without dashes. {fix}")


def parse_read_times(values: list[Any] | pl.Series, zone: str, name: str) -> pl.Series:
    """Parse the point-in-time argument `name` by the same rules as records' event times."""
    if (typed := _try_parse_timestamps(as_times(values, zone), zone)) is None:
        raise HushlakeError(f"Write `{name}` like 2024-05-01T09:30:00Z, or in seconds since 1970.")
    return typed


def _try_parse_timestamps(cells: pl.Series, zone: str) -> pl.Series | None:
    typed, reasons = apply_types(cells.to_frame("at"), {"at": ColumnType("timestamp")}, zone)
    return typed["at"] if reasons.null_count() == len(reasons) else None
