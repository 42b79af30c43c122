"""Arithmetic and mathematical functions. Overflow, and a result that is not finite, are null."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl
from sqlglot import exp

from hushlake.tables.columns import evaluate_once
from hushlake.tables.sql import calendar
from hushlake.tables.sql.values import CallContext, FunctionCompiler, SqlValue, UnsupportedExpressionError
from hushlake.tables.types.numbers import mask_non_finite

_Operation = Callable[..., Any]
_EARTH_RADIUS_KM = 6371.0088


def _apply_operation(
    call: CallContext,
    values: list[SqlValue],
    float_operation: _Operation,
    int_operation: _Operation | None = None,
) -> SqlValue:
    if int_operation and all(value.kind in ("int", "bool", "null") for value in values):
        # No operation on two 64-bit integers overflows 128 bits.
        int128_operands = [call.convert(value, "int").cast(pl.Int128) for value in values]
        return SqlValue(int_operation(*int128_operands).cast(pl.Int64, strict=False), "int")
    return SqlValue(
        mask_non_finite(float_operation(*(call.convert(value, "float") for value in values))), "float"
    )


def _compile_binary(
    float_operation: _Operation, int_operation: _Operation | None, call: CallContext
) -> SqlValue:
    return _apply_operation(
        call, [call.compile_argument(), call.compile_argument("expression")], float_operation, int_operation
    )


def _compile_unary(
    float_operation: _Operation, int_operation: _Operation | None, call: CallContext
) -> SqlValue:
    return _apply_operation(call, [call.compile_argument()], float_operation, int_operation)


def _compile_addition(sign: int, call: CallContext) -> SqlValue:
    left, right = call.node.this.unnest(), call.node.expression.unnest()
    if isinstance(left, exp.Interval) and sign > 0 and not isinstance(right, exp.Interval):
        left, right = right, left
    if isinstance(right, exp.Interval):
        return calendar.add_interval(call, call.compile(left), right, sign)
    values = [call.compile(left), call.compile(right)]
    if any(value.kind in ("date", "time", "timestamp", "interval") for value in values):
        return calendar.add_temporal_values(call, values[0], values[1], sign)
    operation = operator.add if sign > 0 else operator.sub
    return _apply_operation(call, values, operation, operation)


def _compute_division(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    # Polars multiplies by the reciprocal of a constant, which makes floor(49 / 49) zero. A column can be
    # stored as a constant too, depending on the other rows of its batch.
    return evaluate_once(lambda a, b: a / (b + a * 0.0), a, b)


def _compute_power(base: pl.Expr, exponent: pl.Expr) -> pl.Expr:
    def compute(base: pl.Expr, exponent: pl.Expr) -> pl.Expr:
        # Polars rounds these exponents differently in a batch of one row, so they are always literals.
        special_cases = (pl.when(exponent == value).then(base**value) for value in (0.5, *range(2, 10)))
        return pl.coalesce(*special_cases, base**exponent)

    return evaluate_once(compute, base, exponent) if exponent.meta.root_names() else base**exponent


def _compute_quotient(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    """Return the quotient truncated toward zero, as in SQL. Polars' `//` rounds down."""
    return evaluate_once(lambda a, b: a.abs() // b.abs() * a.sign() * b.sign(), a, b)


def _compute_remainder(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    return evaluate_once(lambda a, b: a.abs() % (b.abs() + a * 0) * a.sign(), a, b)


def _compile_round(call: CallContext) -> SqlValue:
    decimals = call.get_literal("int", "decimals") if call.has_argument("decimals") else 0
    if abs(decimals) > 18:
        raise UnsupportedExpressionError("it keeps at most 18 places")
    scale = 10 ** abs(decimals)
    is_truncation = isinstance(call.node, exp.Trunc)

    def round_to_integer(number: pl.Expr) -> pl.Expr:
        return (
            evaluate_once(lambda n: n.abs().floor() * n.sign(), number)
            if is_truncation
            else number.round(mode="half_away_from_zero")
        )

    def round_floats(number: pl.Expr) -> pl.Expr:
        factor = pl.lit(float(scale))
        return (
            _compute_division(round_to_integer(number * factor), factor)
            if decimals >= 0
            else round_to_integer(_compute_division(number, factor)) * factor
        )

    def round_ints(number: pl.Expr) -> pl.Expr:
        half = 0 if is_truncation else scale // 2
        return (
            number
            if decimals >= 0
            else evaluate_once(lambda n: (n.abs() + half) // scale * scale * n.sign(), number)
        )

    return _apply_operation(call, [call.compile_argument()], round_floats, round_ints)


def _compile_log(call: CallContext) -> SqlValue:
    if not call.has_argument("expression"):
        return _compile_unary(pl.Expr.log10, None, call)
    if call.compile_argument().constant == 10:
        return _apply_operation(call, [call.compile_argument("expression")], pl.Expr.log10)
    return _compile_binary(
        lambda base, number: _compute_division(number.log(), mask_non_finite(base.log())), None, call
    )


def _compile_negation(call: CallContext) -> SqlValue:
    value = call.compile_argument()
    if value.kind in ("int", "float") and value.constant is not None:
        return SqlValue(-value.expr, value.kind, constant=-value.constant)
    return _apply_operation(call, [value], operator.neg, lambda number: 0 - number)


def _compile_distance(call: CallContext) -> SqlValue:
    """Compile the great-circle distance between two points, each a latitude and a longitude in degrees."""
    if len(call.node.expressions) != 4:
        raise UnsupportedExpressionError("it takes a latitude and a longitude for each of two points")

    def compute_haversine(lat: pl.Expr, lon: pl.Expr, other_lat: pl.Expr, other_lon: pl.Expr) -> pl.Expr:
        north, east = ((other_lat - lat).radians() / 2).sin(), ((other_lon - lon).radians() / 2).sin()
        haversine = north**2 + lat.radians().cos() * other_lat.radians().cos() * east**2
        return haversine.clip(0, 1).sqrt().arcsin() * (2 * _EARTH_RADIUS_KM)

    operands = [call.compile(node) for node in call.node.expressions]
    return _apply_operation(call, operands, partial(evaluate_once, compute_haversine))


_FLOAT_FUNCTIONS: dict[type[exp.Expr], _Operation] = {
    exp.Floor: pl.Expr.floor,
    exp.Ceil: pl.Expr.ceil,
    exp.Ln: pl.Expr.log,
    exp.Exp: pl.Expr.exp,
    exp.Sqrt: pl.Expr.sqrt,
    exp.Cbrt: pl.Expr.cbrt,
    exp.Sin: pl.Expr.sin,
    exp.Cos: pl.Expr.cos,
    exp.Tan: pl.Expr.tan,
    exp.Asin: pl.Expr.arcsin,
    exp.Acos: pl.Expr.arccos,
    exp.Atan: pl.Expr.arctan,
    exp.Radians: pl.Expr.radians,
    exp.Degrees: pl.Expr.degrees,
}
FUNCTIONS: dict[type[exp.Expr] | str, FunctionCompiler] = {
    **{node: partial(_compile_unary, operation, None) for node, operation in _FLOAT_FUNCTIONS.items()},
    exp.Add: partial(_compile_addition, 1),
    exp.DateAdd: partial(_compile_addition, 1),
    exp.Sub: partial(_compile_addition, -1),
    exp.Mul: partial(_compile_binary, operator.mul, operator.mul),
    exp.Div: partial(_compile_binary, _compute_division, None),
    exp.IntDiv: partial(_compile_binary, _compute_division, _compute_quotient),
    exp.Mod: partial(_compile_binary, _compute_remainder, _compute_remainder),
    exp.Pow: partial(_compile_binary, _compute_power, None),
    exp.Atan2: partial(_compile_binary, pl.arctan2, None),
    exp.Neg: _compile_negation,
    exp.Abs: partial(_compile_unary, pl.Expr.abs, pl.Expr.abs),
    exp.Sign: lambda call: SqlValue(call.compile_as("float").sign().cast(pl.Int64), "int"),
    exp.Round: _compile_round,
    exp.Trunc: _compile_round,
    exp.Log: _compile_log,
    "distance_km": _compile_distance,
    exp.Pi: lambda call: SqlValue(pl.lit(math.pi, pl.Float64), "float"),
}
