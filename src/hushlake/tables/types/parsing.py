"""Parse a text column: a fast path for the common format, then the full parser for the remaining cells."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import cast

import polars as pl

from hushlake.errors import HushlakeError
from hushlake.tables.options import ColumnType, check_timezone
from hushlake.tables.types import numbers, times, timezones

DTYPES: dict[str, pl.DataType] = {
    "text": pl.String(),
    "int": pl.Int64(),
    "float": pl.Float64(),
    "bool": pl.Boolean(),
    "date": pl.Date(),
    "time": pl.Time(),
    "timestamp": times.TIMESTAMP,
}
EPOCH_UNITS = {"epoch_s": 1_000_000, "epoch_ms": 1_000, "epoch_us": 1}
_MISSING_MARKER_TEXT = (
    r"na n/a n.a. nan nat <na> null (null) none nil \N - -- – — ? . #n/a #div/0! #value! #ref! #name? #num!"
    " <null> [null] <nil>"
)
MISSING_MARKERS = frozenset(["", *_MISSING_MARKER_TEXT.lower().split()])
# MySQL and SAP export an unset date as zeros.
_ZERO_DATE = (
    r"^(?:0000[-/.:]00[-/.:]00|00[-/.]00[-/.]0000|00/00/00)(?:[-T ][0:.]+(?: ?\+[0:]+)?(?:Z| UTC)?)?$"
)
AMBIGUOUS_ZONE_REASON = (
    "has a time zone abbreviation with several meanings "
    f"({', '.join(timezones.AMBIGUOUS_ABBREVIATIONS).upper()}). Name the zone that it stands for with "
    '--timezone or the `timezone` setting, such as "America/Chicago" or "Asia/Kolkata"'
)
# What each strptime directive may match. The library alone takes "24" for the year 24 and "9:5" for a time.
_DIRECTIVE_PATTERNS = {
    "%Y": "[1-9][0-9]{3}",
    **dict.fromkeys(("%m", "%d", "%H", "%I"), "[0-9]{1,2}"),
    **dict.fromkeys(("%M", "%S"), "[0-5][0-9]"),
    "%.f": r"(?:\.[0-9]{1,9})?",
    "%p": "[AaPp][Mm]",
    "%#z": "(?:Z|[-+][01][0-9](?::?[0-5][0-9])?)",
    ".": r"\.",
}
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?P<zone>Z|[-+]\d\d(?::?\d\d)?)?)?"
)
_TIME_FORMATS = ("%H:%M:%S%.f", "%H:%M", "%I:%M%p", "%I:%M %p", "%I:%M:%S %p")
_DATE_FORMATS = {
    None: ("%Y-%m-%d", "%Y/%m/%d"),
    "dmy": ("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"),
    "mdy": ("%m/%d/%Y", "%m-%d-%Y"),
}


def is_missing(text: pl.Series) -> pl.Series:
    """Return a mask of the cells that are null or a missing-value marker. Use it for non-text types only."""
    stripped = text.str.strip_chars()
    return (stripped.str.to_lowercase().is_in(MISSING_MARKERS) | stripped.str.contains(_ZERO_DATE)).fill_null(
        True
    )


def has_ambiguous_zone(text: pl.Series, zone: str) -> pl.Series:
    """Return where a cell has a time and a zone abbreviation whose meaning `zone` does not select."""
    known = timezones.get_abbreviation_offsets(zone)
    names = "|".join(name for name in timezones.AMBIGUOUS_ABBREVIATIONS if name not in known)
    return text.str.contains(rf"(?i)[0-9][:.][0-9]{{2}}(?:\s*[ap]m)?\s*\(?(?:{names})\b").fill_null(False)


def parse_column(text: pl.Series, column_type: ColumnType, zone: str) -> tuple[pl.Series, pl.Series | None]:
    """Return the parsed values, and the indexes of invalid cells or None. A missing-value marker is valid."""
    values = _parse_fast(text, column_type, zone)
    if values.null_count() == text.null_count():
        return values, None
    unparsed_indexes = (values.is_null() & text.is_not_null()).arg_true()
    unparsed_indexes = unparsed_indexes.filter(~is_missing(text.gather(unparsed_indexes)))
    if column_type.type in ("date", "timestamp"):
        unparsed_indexes = unparsed_indexes.filter(
            ~text.gather(unparsed_indexes).str.contains("^(?:0{8}|0{14})$")
        )  # SAP's initial values.
    if unparsed_indexes.is_empty():
        return values, None
    unparsed_text = text.gather(unparsed_indexes)
    distinct = unparsed_text.unique().rename("text")
    parsed = distinct.to_frame().select(build_parser(column_type, zone)).to_series()
    if column_type.type == "timestamp" and parsed.has_nulls():
        parsed = _fill_named_zone_timestamps(parsed, distinct, column_type)
    parsed = unparsed_text.replace_strict(distinct, parsed, return_dtype=parsed.dtype)
    failed_indexes = unparsed_indexes.filter(parsed.is_null())
    return values.scatter(unparsed_indexes, parsed), None if failed_indexes.is_empty() else failed_indexes


def _fill_named_zone_timestamps(values: pl.Series, text: pl.Series, column_type: ColumnType) -> pl.Series:
    """Fill the nulls of `values` whose `text` ends in an IANA zone name, with one pass for each zone."""
    lowercase, pattern = pl.col("text").str.to_lowercase(), timezones.ZONE_NAME_PATTERN
    cells = (
        text.to_frame("text")
        .with_row_index()
        .filter(values.is_null())
        .with_columns(
            text=lowercase.str.replace(pattern, ""),
            zone=pl.coalesce(lowercase.str.extract(pattern, 1), lowercase.str.extract(pattern, 2)),
        )
        .drop_nulls("zone")
    )
    for (name,), group in cells.partition_by("zone", as_dict=True).items():
        if zone := timezones.get_zones_by_lowercase_name().get(name):
            with suppress(HushlakeError):  # The system's zone database can be newer than that of Polars.
                check_timezone(zone)
                values = values.scatter(
                    group["index"], group.select(build_parser(column_type, zone)).to_series()
                )
    return values


@lru_cache(maxsize=64)
def build_parser(column_type: ColumnType, zone: str) -> pl.Expr:
    """Return the full parser, as an expression over a column named `text`."""
    text = pl.col("text")
    if column_type.format in EPOCH_UNITS:
        return from_epoch(numbers.parse_float(text), column_type.format)
    if column_type.format == "serial":
        # Spreadsheets count days from 30 December 1899.
        seconds = ((numbers.parse_float(text) - 25_569) * 86_400).round(3)
        local_time = from_epoch(seconds, "epoch_s").cast(times.NAIVE_TIMESTAMP)
        return local_time.dt.date() if column_type.type == "date" else times.localize(local_time, zone)
    match column_type.type:
        case "int":
            return numbers.parse_int(text, column_type.format)
        case "float":
            return numbers.parse_float(text, column_type.format)
        case "bool":
            return numbers.parse_bool(text)
        case "date":
            return times.parse_date(text, column_type.format)
        case "time":
            return times.parse_time(text)
    return times.parse_timestamp(text, column_type.format, zone)


def from_epoch(number: pl.Expr, format: str) -> pl.Expr:
    microseconds = (number.cast(pl.Float64) * EPOCH_UNITS[format]).round().cast(pl.Int64, strict=False)
    return times.mask_out_of_range(microseconds).cast(times.TIMESTAMP)


def _parse_fast(text: pl.Series, column_type: ColumnType, zone: str) -> pl.Series:
    """Parse the cells that need no regex, with the same result as the full parser. Other cells are null."""
    if column_type.type == "int":
        return text.cast(pl.Int64, strict=False)
    if column_type.type == "float":
        if column_type.base_format == "decimal_comma":
            text = text.str.replace_many([".", ","], ["_", "."])
        values = text.cast(pl.Float64, strict=False)
        return values if values.is_finite().all() else values.set(~values.is_finite(), None)
    if column_type.type == "bool":
        lower = text.str.to_lowercase()
        return (lower == "true").set(~lower.is_in(["true", "false"]), None)
    if column_type.format in EPOCH_UNITS:
        number = text.cast(pl.Float64, strict=False).to_frame("text")
        return number.select(from_epoch(pl.col("text"), column_type.format)).to_series()
    return _parse_temporal_fast(text, column_type, zone)


def _parse_temporal_fast(text: pl.Series, column_type: ColumnType, zone: str) -> pl.Series:
    first_cell = next((cell for cell in text.head(20) if cell and cell[0].isdigit()), "")
    values = (
        _parse_with_first_format(text, first_cell, column_type)
        if first_cell and column_type.format != "serial"
        else None
    )
    if values is None:
        return pl.Series(dtype=DTYPES[column_type.type]).clear(len(text))
    if values.dtype != times.NAIVE_TIMESTAMP:
        return values
    if zone == "UTC":
        return values.cast(times.TIMESTAMP)
    return values.to_frame("wall").select(times.localize(pl.col("wall"), zone)).to_series()


def _parse_with_first_format(text: pl.Series, first_cell: str, column_type: ColumnType) -> pl.Series | None:
    """Parse the cells that have the same format as `first_cell`."""
    if column_type.type != "time" and (iso := _ISO.fullmatch(first_cell)):
        values = _parse_iso_with_arrow(text, column_type, has_offset=bool(iso["zone"]))
        if values is not None:
            return values
    dates = (*_DATE_FORMATS[None], *_DATE_FORMATS.get(column_type.format, ()))
    formats = {
        "time": _TIME_FORMATS,
        "date": dates,
        "timestamp": (
            *(f"{date} {time_format}" for date in dates for time_format in _TIME_FORMATS),
            *(f"%Y-%m-%d{separator}%H:%M:%S%.f{zone}" for separator in "T " for zone in ("", "%#z")),
        ),
    }[column_type.type]
    format = _detect_format(re.sub(r"\d", "1", first_cell), formats)
    if format is None:
        return None
    pattern = re.sub(r"%[.#]?\w|\.", lambda directive: _DIRECTIVE_PATTERNS[directive[0]], format)
    text = text.set(~text.str.contains(f"^{pattern}$"), None)
    if column_type.type == "time":
        return (text.str.to_time(format, strict=False).cast(pl.Int64) // 1000 * 1000).cast(pl.Time)
    values = text.str.to_datetime(format, time_unit="us", strict=False, cache=column_type.type == "date")
    values = values.set(~values.dt.year().is_between(1000, 9998), None)  # A zone can push 9999 out of range.
    return values.dt.date() if column_type.type == "date" else values


@lru_cache(maxsize=256)
def _detect_format(shape: str, formats: tuple[str, ...]) -> str | None:
    sample = pl.Series([shape]).str
    for format in formats:
        parse_sample = sample.to_datetime if "%Y" in format else sample.to_time
        if parse_sample(format, strict=False).null_count() == 0:
            return format
    return None


def _parse_iso_with_arrow(text: pl.Series, column_type: ColumnType, has_offset: bool) -> pl.Series | None:
    """Parse ISO 8601 with Arrow, which is eight times as fast as Polars. Return None unless all
    cells parse.
    """
    import pyarrow as pa

    target = pa.date32() if column_type.type == "date" else pa.timestamp("us", "UTC" if has_offset else None)
    try:
        values = pl.Series(text.to_arrow().cast(target))
    except pa.ArrowInvalid:
        return None
    # Arrow has a year 0. A day's margin leaves room for a change of zone.
    unit, ticks = times.DAY if column_type.type == "date" else 1, values.cast(pl.Int64)
    low, high = (cast(int, end) * unit for end in (ticks.min(), ticks.max()))
    return values if low >= times.EARLIEST + times.DAY and high <= times.LATEST - times.DAY else None
