"""Typed SQL values, and the conversions between them. A conversion that fails is null for that row."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Any

import polars as pl
from sqlglot import exp

from hushlake.errors import HushlakeError
from hushlake.tables.columns import evaluate_once
from hushlake.tables.types import numbers, times
from hushlake.tables.types.parsing import DTYPES

NUMERIC_KINDS = ("int", "float", "bool")
DATETIME_KINDS = ("date", "timestamp")


@dataclass(frozen=True)
class SqlValue:
    """An expression and its kind: a column type, `null`, `interval` (in microseconds) or `nested`."""

    expr: pl.Expr
    kind: str
    zone: str = "UTC"  # The time zone in which a timestamp's hour and day are computed.
    constant: Any = None  # A literal's value.
    dtype: pl.DataType | None = None  # The dtype of a nested value.


class UnsupportedExpressionError(HushlakeError):
    """The reason why a subexpression cannot be compiled. The compiler adds the subexpression's SQL."""


@dataclass(frozen=True)
class CallContext:
    """A SQL syntax node, with the time zone and the callback for compiling its arguments."""

    node: exp.Expr
    zone: str
    compile: Callable[[exp.Expr], SqlValue]

    def has_argument(self, name: str) -> bool:
        return bool(self.node.args.get(name))

    def compile_argument(self, name: str = "this") -> SqlValue:
        if not isinstance(self.node.args.get(name), exp.Expr):
            raise UnsupportedExpressionError("an argument is missing")
        return self.compile(self.node.args[name])

    def compile_arguments(self) -> list[SqlValue]:
        nodes = [self.node.this, *self.node.expressions]
        return [self.compile(node) for node in nodes if isinstance(node, exp.Expr)]

    def compile_as(self, kind: str, name: str = "this") -> pl.Expr:
        return self.convert(self.compile_argument(name), kind)

    def get_literal(self, kind: str, name: str) -> Any:
        """Return argument `name`, which must be a literal: an invalid per-row value could not yield null."""
        value = self.compile_argument(name)
        if value.constant is None or value.kind != kind:
            raise UnsupportedExpressionError(
                f"it needs a fixed {'text in quotes' if kind == 'text' else 'whole number'}"
            )
        return value.constant

    def convert(self, value: SqlValue, kind: str) -> pl.Expr:
        return convert_value(value, kind, self.zone)

    def unify(self, values: list[SqlValue]) -> tuple[list[pl.Expr], str]:
        """Convert `values` to a common kind, and return them with it. Text is coerced to the others' kind."""
        kinds = {value.kind for value in values} - {"null"}
        if len(kinds) > 1 and "text" in kinds:
            kinds.remove("text")
            texts = [value.constant for value in values if value.kind == "text"]
            if kinds == {"int"} and not all(text and text.lstrip("-").isdigit() for text in texts):
                kinds = {"float"}
            if kinds == {"date"}:
                kinds = {"timestamp"}
        if len(kinds) > 1 and not (kinds <= set(NUMERIC_KINDS) or kinds <= set(DATETIME_KINDS)):
            raise UnsupportedExpressionError(f"it mixes {' and '.join(sorted(kinds))}")
        kind = next(
            (candidate for candidate in ("float", "int", "timestamp") if candidate in kinds),
            min(kinds, default="null"),
        )
        return [self.convert(value, kind) for value in values], kind


FunctionCompiler = Callable[[CallContext], SqlValue]


def load_value(values: pl.Expr, dtype: pl.DataType, zone: str) -> SqlValue:
    """Wrap a column or field as a `SqlValue`, with null for values that could make a later
    operation raise.
    """
    if dtype.is_integer():
        return SqlValue(values.cast(pl.Int64, strict=False), "int")
    if dtype.is_numeric():
        return SqlValue(
            numbers.mask_non_finite(values if dtype == pl.Float64 else values.cast(pl.Float64)), "float"
        )
    if dtype == pl.Datetime:
        return SqlValue(times.to_timestamp(values, dtype, zone), "timestamp", zone)
    if dtype == pl.Date:
        return SqlValue(
            evaluate_once(lambda day: pl.when(day.is_between(date.min, date.max)).then(day), values), "date"
        )
    if dtype == pl.Duration:
        return SqlValue(values.dt.total_microseconds(), "interval")
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return SqlValue(values if dtype == pl.String else values.cast(pl.String), "text")
    kinds = {pl.Boolean: "bool", pl.Time: "time", pl.Null: "null"}
    return SqlValue(
        values, next((kind for base, kind in kinds.items() if dtype == base), "nested"), dtype=dtype
    )


def to_local_time(value: SqlValue) -> pl.Expr:
    """Return a timestamp as a naive local time in `value.zone`."""
    return value.expr.dt.convert_time_zone(value.zone).dt.replace_time_zone(None)


def convert_value(value: SqlValue, kind: str, zone: str) -> pl.Expr:
    expr = value.expr
    if kind == "nested" or value.kind == "nested":
        raise UnsupportedExpressionError("it needs a plain value, not a list or struct")
    if value.kind == kind:
        return expr
    if value.kind == "null":
        return expr.cast(DTYPES.get(kind, pl.Int64))
    if value.kind == "text" and kind in DTYPES:
        parsed = _from_text(expr, kind, zone)
        if value.constant is None:
            return parsed
        literal = pl.select(parsed).to_series()
        if literal.has_nulls():
            raise UnsupportedExpressionError(f"the text in quotes is no {kind}")
        return pl.lit(literal.to_physical().item()).cast(literal.to_physical().dtype).cast(literal.dtype)
    if kind == "text" and value.kind != "interval":
        return _to_text(value)
    match value.kind, kind:
        case "float", "int":
            return expr.round(mode="half_away_from_zero").cast(pl.Int64, strict=False)
        case "int" | "float" | "bool", "int" | "float" | "bool":
            return expr.cast(DTYPES[kind])
        case "date", "timestamp":
            return times.to_timestamp(expr, pl.Date(), zone)
        case "timestamp", "date":
            return to_local_time(value).dt.date()
        case "timestamp", "time":
            return to_local_time(value).dt.time()
    raise UnsupportedExpressionError(f"it needs {_describe_kind(kind)}, not {_describe_kind(value.kind)}")


def _describe_kind(kind: str) -> str:
    return {"int": "a whole number", "float": "a number", "interval": "an interval"}.get(kind, f"a {kind}")


def _from_text(text: pl.Expr, kind: str, zone: str) -> pl.Expr:
    def parse_time_of_day(cell: pl.Expr) -> pl.Expr:
        # The time of day is the same whichever of day and month comes first.
        timestamp = pl.coalesce(times.parse_timestamp(cell, order, zone) for order in ("dmy", "mdy"))
        return pl.coalesce(
            times.parse_time(cell), to_local_time(SqlValue(timestamp, "timestamp", zone)).dt.time()
        )

    def parse_rounded_int(cell: pl.Expr) -> pl.Expr:
        return pl.coalesce(
            numbers.parse_int(cell), convert_value(SqlValue(numbers.parse_float(cell), "float"), "int", zone)
        )

    match kind:
        case "float":
            return numbers.parse_float(text)
        case "int":
            return evaluate_once(parse_rounded_int, text)
        case "bool":
            return numbers.parse_bool(text)
        case "time":
            return evaluate_once(parse_time_of_day, text)
    return convert_value(SqlValue(times.parse_timestamp(text, None, zone), "timestamp", zone), kind, zone)


def _to_text(value: SqlValue) -> pl.Expr:
    if value.kind == "timestamp":
        formatted = to_local_time(value).dt.to_string("%Y-%m-%d %H:%M:%S%.6f")
    elif value.kind == "time":
        formatted = value.expr.dt.to_string("%H:%M:%S%.6f")
    else:
        return value.expr.cast(pl.String)
    return formatted.str.strip_chars_end("0").str.strip_suffix(".")
