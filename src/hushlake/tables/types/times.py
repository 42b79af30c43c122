"""Parsers for dates and times in common export formats. Each returns null for invalid text."""

from datetime import UTC, datetime, timedelta

import polars as pl

from hushlake.tables.columns import evaluate_once
from hushlake.tables.types.timezones import get_abbreviation_offsets

TIMESTAMP = pl.Datetime("us", "UTC")
NAIVE_TIMESTAMP = pl.Datetime("us")
EPOCH, MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
# Microseconds from 1970 to the years 1 and 10000, between which Python and Delta can hold a time.
EARLIEST, LATEST = -62_135_596_800_000_000, 253_402_300_799_999_999
DAY = 86_400_000_000

# English, German, French, Spanish, Portuguese, Italian and Dutch. Databases print the session's language.
_MONTH_NAMES = (
    "jan january januar janv janvier ene enero janeiro gen gennaio januari",
    "feb february februar févr février fév febrero fev fevereiro febbraio februari",
    "mar march mär märz mrz mars marzo março mrt maart",
    "apr april avr avril abr abril aprile",
    "may mai mayo maio mag maggio mei",
    "jun june juni juin junio junho giu giugno",
    "jul july juli juil juillet julio julho lug luglio",
    "aug august août ago agosto augustus",
    "sep sept september septembre septiembre set setembro settembre",
    "oct october okt oktober octobre octubre out outubro ott ottobre",
    "nov november novembre noviembre novembro",
    "dec december dez dezember déc décembre dic diciembre dezembro dicembre",
)
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_MONTH_WORD = "[a-zäçéû]{3,10}"
# SQL Server puts a colon before milliseconds.
_TIME = (
    r"(?P<hour>[0-9]{1,2})(?::(?P<minute>[0-9]{2})"
    r"(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]{1,12})|:(?P<milliseconds>[0-9]{3}))?)?)?"
    r"\s*(?:(?P<half>[ap])\.?\s?m\.?)?"
)
_DATE = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?"
    rf"(?P<a>[0-9]{{4}}|[0-9]{{1,2}}|{_MONTH_WORD})(?:st|nd|rd|th)?(?P<mark>[-/]|\.?\s+|\.)"
    rf"(?P<b>[0-9]{{1,2}}|{_MONTH_WORD})(?:st|nd|rd|th)?(?:\.?[-/]|\.|[.,]?\s+)(?P<c>[0-9]{{4}}|[0-9]{{1,2}})"
)
# After a numeric offset, the zone's name is redundant. JavaScript, Java, Go and email headers append it.
_ZONE = (
    r"\s*(?:(?:utc|gmt)?\s?(?P<sign>[-+])(?P<hours>2[0-3]|[01]?[0-9])(?::?(?P<minutes>[0-5][0-9]))?"
    r"(?:\s*\([^()]*\)|\[[^\[\]]*\]|\s+(?:[a-z]{2,5}|[-+][0-9]{2,4})(?:\s+m=[-+][0-9.]+)?)?"
    r"|\(?(?P<abbreviation>[a-z]{1,5})\)?(?:\[(?:etc/)?(?:utc|gmt)\]|\s+\((?:utc|gmt)\))?)?"
)
_DATETIME = rf"^{_DATE}(?:(?:t|:|_|,?\s+(?:(?:at|um|[-@])\s+)?){_TIME}{_ZONE})?$"
# Each rewrites one system's lower-case spelling to one that `_DATETIME` matches. They apply in this order.
_REWRITES = (
    (r"^\[(.*)\]$", "$1"),  # Apache logs
    (  # C's ctime, java.util.Date, Unix date: the year follows the time
        r"^((?:[a-z]{3}\s+)?[a-z]{3}\s+[0-9]{1,2})\s+([0-9]{1,2}:[0-9:.]+(?:\s+[^\s]+){0,2}?)\s+([0-9]{4})\b",
        "$1 $3 $2",
    ),
    (r"^([0-9]{1,2})([a-z]{3})([0-9]{4}|[0-9]{2})($|[: ])", "$1-$2-$3$4"),  # SAS, Stata
    (r"^([0-9]{4})[:年년]\s?([0-9]{1,2})[:月월]\s?([0-9]{1,2})(?:[日일]\s*|\s+|$)", "$1-$2-$3 "),  # Exif, CJK
    (r"^((?:19|20)[0-9]{6})[ _-]?([0-9]{6})\b", "${1}t$2"),  # SAP
    (r"^([0-9]{4})([0-9]{2})([0-9]{2})($|[t ])", "$1-$2-$3$4"),  # ISO 8601 basic format
    (r"t([0-9]{2})([0-9]{2})([0-9]{2})", "t$1:$2:$3"),
    (  # DB2, Oracle: full stops in the time
        r"^([^\s]{8,11}?)(?:-|t|\s+)([0-9]{1,2})\.([0-9]{2})\.([0-9]{2})",
        "$1 $2:$3:$4",
    ),
    (r"\s([0-9]{1,2})\.([0-9]{2})(\s*[ap]m)", " $1:$2$3"),  # Oracle without seconds
    (r"(:[0-9]{2})\s*uhr\b", "$1"),  # German
    (r"^([0-9]{4}-[0-9]{2}-[0-9]{2}[t ][0-9]{2})($|z$|[-+])", "$1:00$2"),  # ISO 8601 without minutes
)
# SAP OData and ASP.NET. The count is in UTC, and the offset only describes the sender.
_JSON_DATE = r"^\s*\\?/Date\((-?[0-9]{1,15})(?:[-+][0-9]{4})?\)\\?/\s*$"


def _get_int_field(field: str) -> pl.Expr:
    return pl.field(field).cast(pl.Int64, strict=False)


def _compute_time_of_day() -> pl.Expr:
    hour, meridiem = _get_int_field("hour"), pl.field("half")
    minute, second = _get_int_field("minute").fill_null(0), _get_int_field("second").fill_null(0)
    # An hour alone is invalid: it needs minutes or AM/PM.
    is_valid = (
        pl.when(meridiem.is_null()).then((hour < 24) & pl.field("minute").is_not_null()).otherwise(hour <= 12)
    )
    hour = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + (meridiem == "p").cast(pl.Int64) * 12)
    digits = pl.coalesce(pl.field("fraction"), pl.field("milliseconds"))
    fraction = digits.str.pad_end(6, "0").str.head(6).cast(pl.Int64, strict=False).fill_null(0)
    return pl.when(is_valid & (minute < 60) & (second < 60)).then(
        ((hour * 60 + minute) * 60 + second) * 10**6 + fraction
    )


def _build_iso_date(order: str | None) -> pl.Expr:
    """Return the matched date as year-month-day text. Without `order`, an ambiguous day and month
    give null.
    """
    a, b, c = _get_int_field("a"), _get_int_field("b"), _get_int_field("c")
    month_a, month_b = (
        pl.field(f).replace_strict(_MONTHS, default=None, return_dtype=pl.Int64) for f in "ab"
    )
    a_digits, c_digits = pl.field("a").str.len_bytes(), pl.field("c").str.len_bytes()
    year_first = a.is_not_null() & ((a_digits == 4) | (pl.lit(order == "ymd") & (c_digits == 2)))
    inferred_day_first = pl.when(a > 12).then(True).when((b > 12) | (a == b)).then(False)
    day_first = (
        pl.when(a.is_null() | b.is_null())
        .then(b.is_null())
        .otherwise(pl.lit(order == "dmy") if order in ("dmy", "mdy") else inferred_day_first)
    )
    year, digits = (
        pl.when(year_first).then(a).otherwise(c),
        pl.when(year_first).then(a_digits).otherwise(c_digits),
    )
    year = pl.when(digits == 4).then(year).when(digits == 2).then((year + 31) % 100 + 1969)
    month = (
        pl.when(year_first | day_first)
        .then(pl.coalesce(b, month_b))
        .when(~day_first)
        .then(pl.coalesce(a, month_a))
    )
    day = pl.when(year_first).then(c).when(day_first).then(a).otherwise(b)
    is_version_number = (
        pl.field("mark").is_in([".", "-"]) & (c_digits < 4) & (a_digits + pl.field("b").str.len_bytes() < 4)
    )
    return pl.when(~is_version_number).then(
        pl.concat_str(year.cast(pl.String).str.zfill(4), month, day, separator="-")
    )


def _parse_datetime_fields(text: pl.Expr, order: str | None, zone: str = "UTC") -> pl.Expr:
    """Return a struct of the wall-clock time (`wall`) and its UTC `offset` or null, in microseconds.

    `wall` is null if the text has a zone abbreviation that is unknown, or ambiguous under `zone`.
    """
    normalized = text.str.strip_chars().str.to_lowercase()
    for pattern, replacement in _REWRITES:
        normalized = normalized.str.replace(pattern, replacement)
    days = _build_iso_date(order).str.to_date("%Y-%m-%d", strict=False).cast(pl.Int64)
    offset = (_get_int_field("hours") * 60 + _get_int_field("minutes").fill_null(0)) * 60_000_000
    abbreviation = pl.field("abbreviation")
    named_offset = abbreviation.replace_strict(
        get_abbreviation_offsets(zone), default=None, return_dtype=pl.Int64
    )
    local_time = days * DAY + pl.when(pl.field("hour").is_null()).then(0).otherwise(_compute_time_of_day())
    return (
        normalized.str.strip_chars_end()
        .str.extract_groups(_DATETIME)
        .struct.with_fields(
            wall=pl.when(abbreviation.is_null() | named_offset.is_not_null()).then(local_time),
            offset=pl.when(pl.field("sign") == "-")
            .then(-offset)
            .when(pl.field("sign") == "+")
            .then(offset)
            .otherwise(named_offset),
        )
    )


def _parse_json_date(text: pl.Expr) -> pl.Expr:
    """Return the microseconds since 1970 of `/Date(milliseconds)/`."""
    return text.str.extract(_JSON_DATE).cast(pl.Int64, strict=False) * 1000


def mask_out_of_range(microseconds: pl.Expr) -> pl.Expr:
    return evaluate_once(lambda value: pl.when(value.is_between(EARLIEST, LATEST)).then(value), microseconds)


def localize(local_time: pl.Expr, zone: str) -> pl.Expr:
    """Convert `local_time` in `zone` to UTC. At a DST transition, the offset before the transition
    applies.
    """
    if zone == "UTC":
        return local_time.dt.replace_time_zone("UTC")

    def to_utc(time: pl.Expr) -> pl.Expr:
        return time.dt.replace_time_zone(
            zone, ambiguous="earliest", non_existent="null"
        ).dt.convert_time_zone("UTC")

    return evaluate_once(
        lambda time: pl.coalesce(to_utc(time), to_utc(time - timedelta(days=1)) + timedelta(days=1)),
        local_time,
    )


def parse_timestamp(text: pl.Expr, order: str | None = None, zone: str = "UTC") -> pl.Expr:
    local_time, offset = pl.field("wall"), pl.field("offset")
    local = localize(local_time.cast(NAIVE_TIMESTAMP), zone).cast(pl.Int64)
    instant = pl.when(offset.is_null()).then(local).otherwise(local_time - offset)

    def parse_microseconds(cell: pl.Expr) -> pl.Expr:
        parsed = _parse_datetime_fields(cell, order, zone).struct.with_fields(at=instant).struct.field("at")
        return pl.coalesce(parsed, _parse_json_date(cell))

    return mask_out_of_range(evaluate_once(parse_microseconds, text)).cast(TIMESTAMP)


def parse_date(text: pl.Expr, order: str | None = None) -> pl.Expr:
    """Parse dates. A time other than midnight gives null, since it would be lost."""
    local_time = mask_out_of_range(_parse_datetime_fields(text, order).struct.field("wall"))
    return (
        evaluate_once(lambda value: pl.when(value % DAY == 0).then(value // DAY), local_time)
        .cast(pl.Int32)
        .cast(pl.Date)
    )


def parse_time(text: pl.Expr) -> pl.Expr:
    normalized = text.str.strip_chars().str.to_lowercase()
    normalized = normalized.str.replace(r"^([0-9]{2})\.([0-9]{2})\.([0-9]{2})", "$1:$2:$3")  # DB2
    parts = normalized.str.extract_groups(f"^{_TIME}$")
    return (parts.struct.with_fields(at=_compute_time_of_day()).struct.field("at") * 1000).cast(
        pl.Time, strict=False
    )


def to_timestamp(values: pl.Expr, dtype: pl.DataType, zone: str) -> pl.Expr:
    """Convert a date or datetime of any unit and zone to a UTC timestamp; null outside the years 1
    to 9999.
    """
    count = values.to_physical().cast(pl.Int64)
    unit = dtype.time_unit if isinstance(dtype, pl.Datetime) else "d"
    if unit == "ns":
        count //= 1000
    elif unit != "us":
        scale = 1000 if unit == "ms" else DAY
        count = count.clip(EARLIEST // scale - 1, LATEST // scale + 1) * scale
    if zone == "UTC" or (isinstance(dtype, pl.Datetime) and dtype.time_zone):
        return mask_out_of_range(count).cast(TIMESTAMP)
    return mask_out_of_range(
        localize(mask_out_of_range(count).cast(NAIVE_TIMESTAMP), zone).cast(pl.Int64)
    ).cast(TIMESTAMP)
