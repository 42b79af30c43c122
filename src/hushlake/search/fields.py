"""The searchable fields of a lake table."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import polars as pl

from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.tables.types.times import TIMESTAMP

ARRIVAL, SOURCE, ROW = POSITION_COLUMNS = ("_arrival", "_source", "_row")
MAX_COMPARED_CHARS = 8000
"""Text is sorted, grouped and compared by this many characters. Lucene's terms end at 32,766 bytes."""
DAY_MS = 86_400_000

Kind = Literal["text", "json", "id", "int", "float", "bool", "date", "timestamp"]


@dataclass(frozen=True)
class SearchField:
    column: str
    kind: Kind
    dtype: pl.DataType
    path: tuple[str, ...] = ()
    """In a JSON column, the key path under which values are searched."""

    @property
    def name(self) -> str:
        return ".".join((self.column, *self.path))

    @property
    def has_words(self) -> bool:
        return self.kind in ("text", "json")

    def to_comparable(self, cells: pl.Expr) -> pl.Expr:
        """Return `cells` as both backends compare them: times in milliseconds, NaN and infinity as null."""
        match self.kind:
            case "int":
                return cells.cast(pl.Int64)
            case "float":
                # Casting through text makes a float32 0.1 equal to the 0.1 in a query.
                number = (cells if self.dtype == pl.Float64 else cells.cast(pl.String)).cast(pl.Float64)
                return pl.when(number == 0).then(0.0).when(number.is_finite()).then(number)
            case "bool":
                return cells
            case "date":
                return cells.cast(pl.Int64) * DAY_MS
            case "timestamp":
                return cells.dt.epoch("us") // 1000
            case _:
                return cells.str.head(MAX_COMPARED_CHARS)


@dataclass(frozen=True)
class Fields:
    all: tuple[SearchField, ...]
    timezone: str = "UTC"

    @classmethod
    def of(cls, schema: pl.Schema, *, json: Collection[str] = (), timezone: str = "UTC") -> Self:
        """`json` names the text columns that hold nested values. Days begin and end in `timezone`."""
        try:
            ZoneInfo(timezone)
        except ZoneInfoNotFoundError, ValueError:
            raise HushlakeError(
                f"There is no time zone {timezone!r}. Use a name like Europe/Paris."
            ) from None
        return cls(
            tuple(SearchField(name, _get_kind(name, t, name in json), t) for name, t in schema.items()),
            timezone,
        )

    def restrict_to(self, columns: Collection[str]) -> Self:
        """Return the fields in `columns`. Any other column is indistinguishable from one that does
        not exist.
        """
        return type(self)(tuple(field for field in self.all if field.column in columns), self.timezone)

    def find(self, name: str) -> SearchField:
        """A column, in any case, or `column.key.key` inside a JSON column."""
        for field in sorted(self.all, key=lambda field: field.column != name):
            if field.column.lower() == name.lower():
                return field
        for field in sorted(self.all, key=lambda field: -len(field.column)):
            start = len(field.column) + 1
            if field.kind == "json" and name[:start].lower() == field.column.lower() + ".":
                return SearchField(field.column, "json", field.dtype, tuple(name[start:].split(".")))
        raise build_unknown_name_error("field", name, (field.column for field in self.all))

    def find_scalar(self, name: str, verb: str) -> SearchField:
        """Return the field `name` if it has one value per row, as sorting and grouping require."""
        field = self.find(name)
        if field.kind == "json":
            raise HushlakeError(
                f"Cannot {verb} {name!r}, which is nested. Make the value a column of its own."
            )
        return field


def _get_kind(name: str, dtype: pl.DataType, json: bool) -> Kind:
    if dtype == pl.String:
        return "id" if name == SOURCE else "json" if json else "text"
    if dtype in (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32):
        return "int"
    if dtype.is_float() or dtype.is_decimal():
        return "float"
    if dtype == pl.Boolean:
        return "bool"
    if dtype == pl.Date:
        return "date"
    if dtype == TIMESTAMP:
        return "timestamp"
    raise HushlakeError(f"Column {name!r} is {dtype}, which a lake table cannot hold. Convert it to text.")
