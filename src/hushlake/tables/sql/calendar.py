"""Date and time functions. A result outside the years 1 to 9999 is null."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import polars as pl
from sqlglot import exp

from hushlake.tables.columns import evaluate_once
from hushlake.tables.options import check_timezone
from hushlake.tables.sql.values import (
    DATETIME_KINDS,
    CallContext,
    FunctionCompiler,
    SqlValue,
    UnsupportedExpressionError,
    to_local_time,
)
from hushlake.tables.types import times
from hushlake.tables.types.parsing import from_epoch

_SECOND = 1_000_000
_MICROSECONDS = {
    "microsecond": 1,
    "millisecond": 1000,
    "second": _SECOND,
    "minute": 60 * _SECOND,
    "hour": 3600 * _SECOND,
    "day": times.DAY,
    "week": 7 * times.DAY,
}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_ALIASES = {"dow": "dayofweek", "weekday": "dayofweek", "doy": "dayofyear", "min": "minute", "sec": "second"}
_TIME_PARTS = ("hour", "minute", "second")
_DATE_PARTS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "year": lambda timestamp: timestamp.dt.year(),
    "isoyear": lambda timestamp: timestamp.dt.iso_year(),
    "quarter": lambda timestamp: timestamp.dt.quarter(),
    "month": lambda timestamp: timestamp.dt.month(),
    "week": lambda timestamp: timestamp.dt.week(),
    "day": lambda timestamp: timestamp.dt.day(),
    "dayofweek": lambda timestamp: timestamp.dt.weekday() % 7,
    "isodow": lambda timestamp: timestamp.dt.weekday(),
    "dayofyear": lambda timestamp: timestamp.dt.ordinal_day(),
}


def _normalize_unit(name: str, *valid_units: object) -> str:
    unit = name.lower().removesuffix("s")
    unit = _ALIASES.get(unit, unit)
    if unit not in valid_units:
        raise UnsupportedExpressionError(
            f"the unit {name.lower()!r} is not one of {', '.join(map(str, valid_units))}"
        )
    return unit


def _as_timestamp(call: CallContext, value: SqlValue) -> SqlValue:
    return (
        value
        if value.kind == "timestamp"
        else SqlValue(call.convert(value, "timestamp"), "timestamp", call.zone)
    )


def _from_local_time(microseconds: pl.Expr, zone: str) -> SqlValue:
    return SqlValue(times.to_timestamp(microseconds, times.NAIVE_TIMESTAMP, zone), "timestamp", zone)


def _to_microseconds(call: CallContext, value: SqlValue) -> pl.Expr:
    """Return `value` in microseconds: since the epoch, or since midnight for a time."""
    if value.kind in ("time", "interval"):
        return value.expr.cast(pl.Int64) // (1000 if value.kind == "time" else 1)
    return _as_timestamp(call, value).expr.cast(pl.Int64)


def _as_time(microseconds: pl.Expr) -> SqlValue:
    return SqlValue((microseconds % times.DAY * 1000).cast(pl.Int64).cast(pl.Time, strict=False), "time")


def _compile_date_part(unit: str, call: CallContext, value: SqlValue | None = None) -> SqlValue:
    value = value or call.compile_argument()
    if unit == "epoch":
        count = _to_microseconds(call, value)
        # Polars divides by a constant through its reciprocal, but only in a batch of several rows.
        return SqlValue(
            evaluate_once(lambda c: c // _SECOND + c % _SECOND / (c * 0 + _SECOND), count), "float"
        )
    if value.kind == "interval" and unit in ("day", *_TIME_PARTS):
        microseconds, cycle = _MICROSECONDS[unit], {"day": 2**62, "hour": 24}.get(unit, 60)
        return SqlValue(
            evaluate_once(lambda c: c.abs() // microseconds % cycle * c.sign(), value.expr), "int"
        )
    if unit in _TIME_PARTS:
        time_of_day = call.convert(_as_timestamp(call, value) if value.kind == "date" else value, "time")
        return SqlValue(getattr(time_of_day.dt, unit)().cast(pl.Int64), "int")
    return SqlValue(_DATE_PARTS[unit](call.convert(value, "date")).cast(pl.Int64), "int")


def _compile_extract(call: CallContext) -> SqlValue:
    parts = (
        call.node.expressions
        if isinstance(call.node, exp.Anonymous)
        else [call.node.this, call.node.expression]
    )
    if len(parts) != 2 or not isinstance(parts[0], exp.Var | exp.Literal):
        raise UnsupportedExpressionError("it needs a unit in quotes and a time")
    return _compile_date_part(
        _normalize_unit(parts[0].name, *_DATE_PARTS, *_TIME_PARTS, "epoch"), call, call.compile(parts[1])
    )


def _compute_month_number(timestamp: pl.Expr) -> pl.Expr:
    return evaluate_once(lambda t: t.dt.year().cast(pl.Int64) * 12 + t.dt.month() - 1, timestamp)


def _truncate_to_bucket(call: CallContext, value: SqlValue, months: int, microseconds: int) -> SqlValue:
    """Return the start of the bucket of `months` or `microseconds` that contains `value`.

    Buckets are aligned to the year 2000, as in DuckDB.
    """
    if value.kind == "time" and not months:
        return _as_time(_to_microseconds(call, value) // microseconds * microseconds)
    timestamp = _as_timestamp(call, value)
    if months:
        number = (_compute_month_number(to_local_time(timestamp)) - 24_000) // months * months + 24_000
        start = evaluate_once(
            lambda n: pl.concat_str((n // 12).cast(pl.String).str.zfill(4), n % 12 + 1, separator="-"), number
        )
        return _from_local_time(
            (start + "-1").str.to_date("%Y-%m-%d", strict=False).cast(pl.Int64) * times.DAY, timestamp.zone
        )
    origin = 10_959 * times.DAY  # Monday, 3 January 2000.
    if microseconds >= times.DAY:
        return _from_local_time(
            (to_local_time(timestamp).cast(pl.Int64) - origin) // microseconds * microseconds + origin,
            timestamp.zone,
        )
    # Subtracting from the UTC instant distinguishes the two occurrences of the hour repeated when DST ends.
    start = evaluate_once(
        lambda t: (
            t.cast(pl.Int64)
            - (to_local_time(replace(timestamp, expr=t)).cast(pl.Int64) - origin) % microseconds
        ),
        timestamp.expr,
    )
    return replace(timestamp, expr=times.mask_out_of_range(start).cast(times.TIMESTAMP))


def _compile_date_trunc(call: CallContext) -> SqlValue:
    unit = _normalize_unit(call.node.args["unit"].name, *_MICROSECONDS, *_MONTHS)
    return _truncate_to_bucket(
        call, call.compile_argument(), _MONTHS.get(unit, 0), _MICROSECONDS.get(unit, 0)
    )


def _compile_time_bucket(call: CallContext) -> SqlValue:
    months, microseconds = _parse_interval_literal(call.node.this)
    if call.has_argument("origin") or bool(months) == bool(microseconds) or months + microseconds < 0:
        raise UnsupportedExpressionError("it needs one fixed, positive interval and a time")
    return _truncate_to_bucket(call, call.compile_argument("expression"), months, microseconds)


def _parse_interval_literal(node: exp.Expr) -> tuple[int, int]:
    """Return the months and microseconds of an interval literal."""
    if not isinstance(node, exp.Interval) or not isinstance(node.this, exp.Literal):
        raise UnsupportedExpressionError("it needs a fixed interval, such as INTERVAL 15 MINUTE")
    text, term = f"{node.name} {node.text('unit')}", r"\s*(-?\d{1,12}(?:\.\d+)?)\s*([A-Za-z]+)\s*"
    if not re.fullmatch(f"(?:{term})+", text):
        raise UnsupportedExpressionError(
            "write an interval as INTERVAL 15 MINUTE or INTERVAL '1 day 2 hours'"
        )
    terms = [
        (float(count), _normalize_unit(unit, *_MICROSECONDS, *_MONTHS))
        for count, unit in re.findall(term, text)
    ]
    months = sum(count * _MONTHS.get(unit, 0) for count, unit in terms)
    microseconds = round(sum(count * _MICROSECONDS.get(unit, 0) for count, unit in terms))
    if abs(months) > 120_000 or abs(microseconds) > times.LATEST or months % 1:
        raise UnsupportedExpressionError("an interval has whole months and at most 8,000 years")
    return int(months), microseconds


def _compile_interval(call: CallContext) -> SqlValue:
    if isinstance(call.node.this, exp.Literal):
        months, microseconds = _parse_interval_literal(call.node)
        if months:
            raise UnsupportedExpressionError(
                "months have no fixed length, so they can only be added to a time"
            )
        return SqlValue(pl.lit(microseconds, pl.Int64), "interval")
    microseconds = _MICROSECONDS[_normalize_unit(call.node.text("unit"), *_MICROSECONDS)]
    return SqlValue(
        (call.compile_as("int").cast(pl.Int128) * microseconds).cast(pl.Int64, strict=False), "interval"
    )


def add_interval(call: CallContext, value: SqlValue, interval: exp.Interval, sign: int) -> SqlValue:
    """Add or subtract an INTERVAL. Months and whole days follow the calendar; the rest is elapsed time."""
    if not isinstance(interval.this, exp.Literal):
        return add_temporal_values(call, value, call.compile(interval), sign)
    months, microseconds = _parse_interval_literal(interval)
    days = 0 if microseconds % times.DAY or re.search("hour|min|sec", interval.sql(), re.I) else microseconds
    if value.kind not in ("time", "interval") and (months or days):
        timestamp = _as_timestamp(call, value)
        shifted = to_local_time(timestamp).dt.offset_by(f"{sign * months}mo").cast(pl.Int64) + sign * days
        value, microseconds = _from_local_time(shifted, timestamp.zone), microseconds - days
    elif months:
        raise UnsupportedExpressionError("months can only be added to a date or timestamp")
    return (
        add_temporal_values(call, value, SqlValue(pl.lit(microseconds, pl.Int64), "interval"), sign)
        if microseconds
        else value
    )


def add_temporal_values(call: CallContext, left: SqlValue, right: SqlValue, sign: int) -> SqlValue:
    """Add or subtract (by `sign`) two values, of which one is a date, time, timestamp or interval."""
    if sign > 0 and (right.kind in DATETIME_KINDS or (left.kind, right.kind) == ("interval", "time")):
        left, right = right, left

    def add_signed(a: pl.Expr, b: pl.Expr) -> pl.Expr:
        return (a.cast(pl.Int128) + sign * b.cast(pl.Int128)).cast(pl.Int64, strict=False)

    match left.kind, right.kind:
        case "date", "int":
            days = add_signed(left.expr.cast(pl.Int64), right.expr)
            return SqlValue(times.to_timestamp(days, pl.Date(), "UTC").dt.date(), "date")
        case "date", "date" if sign < 0:
            return SqlValue(add_signed(left.expr.cast(pl.Int64), right.expr.cast(pl.Int64)), "int")
        case "date", "time" if sign > 0:
            return _from_local_time(
                left.expr.cast(pl.Int64) * times.DAY + _to_microseconds(call, right), call.zone
            )
        case "interval", "interval":
            return SqlValue(add_signed(left.expr, right.expr), "interval")
        case "time", "interval":
            return _as_time(add_signed(_to_microseconds(call, left), right.expr))
        case "date" | "timestamp" | "text" | "null", "interval":
            shifted = times.mask_out_of_range(add_signed(_to_microseconds(call, left), right.expr))
            return replace(_as_timestamp(call, left), expr=shifted.cast(times.TIMESTAMP), constant=None)
    (a, b), kind = call.unify([left, right])
    if sign > 0 or kind not in (*DATETIME_KINDS, "time"):
        raise UnsupportedExpressionError("add an INTERVAL to a time, or subtract one time from another")
    return SqlValue(
        add_signed(_to_microseconds(call, SqlValue(a, kind)), _to_microseconds(call, SqlValue(b, kind))),
        "interval",
    )


def _compile_date_diff(call: CallContext) -> SqlValue:
    """Compile `date_diff`: the number of unit boundaries between two times."""
    unit = _normalize_unit(call.node.text("unit") or "day", *_MICROSECONDS, *_MONTHS)
    values = [call.compile_argument(), call.compile_argument("expression")]
    if any(value.kind == "time" for value in values):
        values = [SqlValue(call.convert(value, "time"), "time") for value in values]

    def to_unit_count(value: SqlValue) -> pl.Expr:
        if unit in _MONTHS:
            return _compute_month_number(to_local_time(_as_timestamp(call, value))) // _MONTHS[unit]
        if unit in ("day", "week"):
            return to_local_time(_as_timestamp(call, value)).cast(pl.Int64) // times.DAY
        return _to_microseconds(call, value) // _MICROSECONDS[unit]

    count = to_unit_count(values[0]) - to_unit_count(values[1])
    return SqlValue(
        evaluate_once(lambda days: days.abs() // 7 * days.sign(), count) if unit == "week" else count, "int"
    )


def _compile_to_timestamp(call: CallContext) -> SqlValue:
    format = {"": "epoch_s", "3": "epoch_ms", "6": "epoch_us"}.get(call.node.text("scale"))
    value = call.compile_argument()
    if format is None:
        raise UnsupportedExpressionError("its unit is not supported")
    if (
        value.kind in DATETIME_KINDS and format == "epoch_ms"
    ):  # DuckDB's epoch_ms converts in both directions.
        return SqlValue(_to_microseconds(call, value) // 1000, "int")
    return SqlValue(from_epoch(call.convert(value, "float"), format), "timestamp", call.zone)


def _get_format_argument(call: CallContext, allowed_codes: str) -> str:
    format: str = call.get_literal("text", "format")
    if unsupported_code := re.search(rf"%(?!-?[dmHIMSj]|[{allowed_codes}]).?", format.replace("%%", "")):
        raise UnsupportedExpressionError(f"the format code {unsupported_code[0]} is not supported")
    return re.sub("%.", lambda code: "%6f" if code[0] == "%f" else code[0], format)


def _compile_strftime(call: CallContext, format: str | None = None) -> SqlValue:
    format, value = format or _get_format_argument(call, "YyaAbBpfuwVG"), call.compile_argument()
    timestamp = (
        _from_local_time(_to_microseconds(call, value), "UTC")
        if value.kind == "time"
        else _as_timestamp(call, value)
    )
    return SqlValue(to_local_time(timestamp).dt.to_string(format), "text")


def _compile_strptime(call: CallContext) -> SqlValue:
    format = _get_format_argument(call, "YyaAbBpfz").replace(".%6f", "%.f")
    parsed = call.compile_as("text").str.to_datetime(format, time_unit="us", strict=False)
    dtype = times.TIMESTAMP if "%z" in format else times.NAIVE_TIMESTAMP
    return SqlValue(times.to_timestamp(parsed, dtype, call.zone), "timestamp", call.zone)


def _compile_make_date(call: CallContext) -> SqlValue:
    year, month, day = (call.compile_as("int", name).cast(pl.String) for name in ("year", "month", "day"))
    return SqlValue(
        times.parse_date(pl.concat_str(year.str.zfill(4), month, day, separator="/"), "ymd"), "date"
    )


def _compile_at_time_zone(call: CallContext) -> SqlValue:
    zone = call.get_literal("text", "zone")
    check_timezone(zone)
    return replace(_as_timestamp(call, call.compile_argument()), zone=zone)


_UNITS_BY_NODE_TYPE: dict[type[exp.Expr], str] = {
    exp.Year: "year",
    exp.Quarter: "quarter",
    exp.Month: "month",
    exp.Week: "week",
    exp.WeekOfYear: "week",
    exp.Day: "day",
    exp.DayOfMonth: "day",
    exp.DayOfWeek: "dayofweek",
    exp.DayOfWeekIso: "isodow",
    exp.DayOfYear: "dayofyear",
    exp.Hour: "hour",
    exp.Minute: "minute",
    exp.Second: "second",
    exp.TimeToUnix: "epoch",
}
FUNCTIONS: dict[type[exp.Expr] | str, FunctionCompiler] = {
    **{node: partial(_compile_date_part, unit) for node, unit in _UNITS_BY_NODE_TYPE.items()},
    exp.Extract: _compile_extract,
    "date_part": _compile_extract,
    "datepart": _compile_extract,
    exp.Date: lambda call: SqlValue(call.compile_as("date"), "date"),
    exp.DateFromParts: _compile_make_date,
    exp.TimestampTrunc: _compile_date_trunc,
    exp.DateTrunc: _compile_date_trunc,
    exp.DateBin: _compile_time_bucket,
    exp.DateDiff: _compile_date_diff,
    exp.Interval: _compile_interval,
    exp.UnixToTime: _compile_to_timestamp,
    exp.TimeToStr: _compile_strftime,
    exp.StrToTime: _compile_strptime,
    exp.Dayname: partial(_compile_strftime, format="%A"),
    exp.Monthname: partial(_compile_strftime, format="%B"),
    exp.AtTimeZone: _compile_at_time_zone,
}
