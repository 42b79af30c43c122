"""Convert columns to their declared types, and report the rows that fail."""

import math
from collections.abc import Mapping

import polars as pl

from hushlake.tables.columns import get_columns_by_name
from hushlake.tables.options import ColumnType, check_timezone
from hushlake.tables.types import times
from hushlake.tables.types.mixed import MIXED, flatten_mixed_column, format_with_decimal_commas
from hushlake.tables.types.parsing import AMBIGUOUS_ZONE_REASON, DTYPES, has_ambiguous_zone, parse_column
from hushlake.tables.types.text import as_text, contains_binary

_TYPE_DESCRIPTIONS = {
    "int": "a whole number of at most 64 bits",
    "float": "a finite number",
    "bool": "true or false",
    "date": "a date",
    "time": "a time of day",
    "timestamp": "a date and time",
}


def apply_types(
    frame: pl.DataFrame, types: Mapping[str, ColumnType], timezone: str = "UTC"
) -> tuple[pl.DataFrame, pl.Series]:
    """Return the typed frame, and for each row the reason why its conversion failed, or null.

    A cell that fails becomes null. Columns missing from `types` are unchanged, and types without a column are
    ignored. Naive timestamps are interpreted in `timezone`.
    """
    check_timezone(timezone)
    columns = get_columns_by_name(frame)
    reasons = pl.Series("reason", [None], pl.String).new_from_index(0, frame.height)
    for name in reversed(columns):  # So that a row's reason names its first bad column.
        if column_type := types.get(name):
            raw_values = columns[name]
            columns[name], failed_indexes = convert_column(raw_values, column_type, timezone)
            if failed_indexes is not None:
                reasons = reasons.scatter(failed_indexes, _describe_failure(name, column_type))
                if column_type.type == "timestamp":
                    is_ambiguous = has_ambiguous_zone(as_text(raw_values.gather(failed_indexes)), timezone)
                    reasons = reasons.scatter(
                        failed_indexes.filter(is_ambiguous), f"column {name!r} {AMBIGUOUS_ZONE_REASON}"
                    )
    return pl.DataFrame(columns) if columns else frame, reasons


def _describe_failure(name: str, column_type: ColumnType) -> str:
    reason = f"column {name!r} is not {_TYPE_DESCRIPTIONS[column_type.type]}"
    if column_type.format:
        return f"{reason} in the format {column_type.format}"
    return f"{reason}, or needs a format" if column_type.type in ("float", "date", "timestamp") else reason


def convert_column(
    values: pl.Series, column_type: ColumnType, timezone: str
) -> tuple[pl.Series, pl.Series | None]:
    """Return `values` as `column_type`, and the indexes of the cells that failed, or None if none did."""
    if values.dtype == MIXED:
        values = (
            format_with_decimal_commas(values)
            if column_type.base_format == "decimal_comma"
            else flatten_mixed_column(values)
        )
    if column_type.type == "json" and values.dtype.is_nested() and not contains_binary(values.dtype):
        return values, None
    if column_type.type in ("text", "json"):
        return as_text(values), None
    if values.dtype == pl.Float64 and column_type.type == "float" and math.isfinite(values.sum()):
        return values, None
    if values.dtype.is_float():
        values = values.fill_nan(None) if values.is_nan().any() else values
    typed = _convert_native(values, column_type, timezone)
    if typed is None:
        return parse_column(as_text(values), column_type, timezone)
    if typed.null_count() == values.null_count():
        return typed, None
    return typed, (typed.is_null() & values.is_not_null()).arg_true()


def _convert_native(values: pl.Series, column_type: ColumnType, timezone: str) -> pl.Series | None:
    """Convert `values` without text parsing, or return None if their dtype does not allow it."""
    dtype, target = values.dtype, DTYPES[column_type.type]
    if dtype == pl.Null:
        return values.cast(target)
    if column_type.type == "float" and dtype.is_numeric():
        # Through text, a 32-bit 0.1 stays 0.1.
        numbers = (values.cast(pl.String) if dtype == pl.Float32 else values).cast(target)
        return numbers if numbers.is_finite().all() else numbers.set(numbers.is_infinite(), None)
    if column_type.type == "int" and dtype.is_numeric():
        integers = values if dtype.is_integer() else values.set(values != values.floor(), None)
        return integers.cast(target, strict=False)
    if column_type.type == "timestamp" and isinstance(dtype, pl.Datetime):
        instant = times.to_timestamp(pl.col("at"), dtype, timezone)
        return values.to_frame("at").select(instant).to_series()
    return values if dtype == target else None
