"""File reading options and column type declarations."""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import polars as pl

from hushlake.errors import HushlakeError, build_unknown_name_error

FORMATS = ("csv", "tsv", "json", "jsonl", "parquet", "avro", "orc", "xlsx")
TYPED_FORMATS = ("parquet", "avro", "orc")
"""Formats that state their column types, so that their text is not parsed as numbers."""
DATE_ORDERS = ("dmy", "mdy", "ymd")
DECIMAL_FORMATS = {".": "decimal_point", ",": "decimal_comma"}
SIGN_FORMATS = ("debit_negative", "credit_negative")
"""Which of the markers DR and CR makes an amount negative. Without such a format, neither is parsed."""
_NUMBER_FORMATS = (
    *DECIMAL_FORMATS.values(),
    *(f"{decimal}+{sign}" for decimal in DECIMAL_FORMATS.values() for sign in SIGN_FORMATS),
)
_TYPE_FORMATS = {
    "text": (),
    "int": _NUMBER_FORMATS,
    "float": _NUMBER_FORMATS,
    "bool": (),
    "date": (*DATE_ORDERS, "serial"),
    "time": (),
    "timestamp": (*DATE_ORDERS, "serial", "epoch_s", "epoch_ms", "epoch_us"),
    "json": (),
}


@dataclass(frozen=True)
class ReadOptions:
    """Options for reading a file. An option that is None is detected from the file."""

    format: str | None = None
    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: str | int | None = None
    decimal: str | None = None
    date_order: str | None = None
    timezone: str = "UTC"
    parses_nested_json: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if self.format not in (None, *FORMATS):
            raise build_unknown_name_error("format", str(self.format), FORMATS)
        if self.date_order not in (None, *DATE_ORDERS):
            raise build_unknown_name_error("date order", str(self.date_order), DATE_ORDERS)
        if self.decimal not in (None, ".", ","):
            raise HushlakeError("The decimal mark must be '.' or ','.")
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise HushlakeError("The separator must be one ASCII character, such as ';', or the word 'tab'.")
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except LookupError, ValueError:
                raise build_unknown_name_error(
                    "encoding", self.encoding, ["utf-8", "utf-16", "cp1252", "latin-1"]
                ) from None
        check_timezone(self.timezone)


class JsonTextReadOptions(ReadOptions):
    """Reads JSON arrays and objects as text, because a struct's schema would depend on other rows."""

    parses_nested_json = False


@dataclass(frozen=True)
class ColumnType:
    """A column's type, and the format that determines how its text is parsed."""

    type: str
    format: str | None = None

    def __post_init__(self) -> None:
        if self.type not in _TYPE_FORMATS:
            raise build_unknown_name_error("type", self.type, _TYPE_FORMATS)
        if self.format not in (None, *_TYPE_FORMATS[self.type]):
            raise build_unknown_name_error(f"{self.type} format", str(self.format), _TYPE_FORMATS[self.type])

    @property
    def base_format(self) -> str | None:
        """The format without its sign convention."""
        return self.format and self.format.partition("+")[0]

    @property
    def sign_format(self) -> str | None:
        return (self.format or "").partition("+")[2] or None

    def with_base_format(self, base_format: str) -> ColumnType:
        return ColumnType(self.type, "+".join(filter(None, (base_format, self.sign_format))))


@cache
def check_timezone(name: str) -> None:
    try:
        pl.Series([0], dtype=pl.Datetime).dt.replace_time_zone(name or "?")
    except pl.exceptions.PolarsError:
        raise HushlakeError(f"There is no time zone {name!r}. Use a name such as Europe/Paris.") from None
