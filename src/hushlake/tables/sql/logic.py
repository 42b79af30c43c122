"""Comparisons, boolean operators, conditionals and casts."""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any

import polars as pl
from sqlglot import exp

from hushlake.tables.columns import evaluate_once
from hushlake.tables.sql.values import CallContext, FunctionCompiler, SqlValue, UnsupportedExpressionError
from hushlake.tables.types import numbers

MAX_BRANCHES = 1000
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_Type = exp.DataType.Type
_INT_BITS = {_Type.TINYINT: 8, _Type.SMALLINT: 16, _Type.INT: 32, _Type.BIGINT: 64}
_CASTS = {
    **dict.fromkeys(_INT_BITS, "int"),
    **dict.fromkeys([_Type.DOUBLE, _Type.FLOAT, _Type.DECIMAL], "float"),
    **dict.fromkeys([_Type.TEXT, _Type.VARCHAR, _Type.CHAR], "text"),
    **dict.fromkeys([_Type.TIMESTAMP, _Type.TIMESTAMPNTZ, _Type.TIMESTAMPTZ, _Type.DATETIME], "timestamp"),
    _Type.BOOLEAN: "bool",
    _Type.DATE: "date",
    _Type.TIME: "time",
}


def _narrow_to_date(value: SqlValue, other: SqlValue) -> SqlValue:
    """Return an ISO date literal that is compared with a date as a date, so no row needs a conversion."""
    if other.kind == "date" and value.kind == "text" and _ISO_DATE.fullmatch(value.constant or ""):
        with suppress(ValueError):  # The general conversion reports an invalid date.
            return SqlValue(pl.lit(date.fromisoformat(value.constant)), "date")
    return value


def _compare_values(
    call: CallContext, predicate: Callable[[Any, Any], Any], left: SqlValue, right: SqlValue
) -> pl.Expr:
    left, right = _narrow_to_date(left, right), _narrow_to_date(right, left)
    (a, b), kind = call.unify([left, right])
    if kind != "float" or {left.kind, right.kind} != {"int", "text"}:
        return predicate(a, b)  # type: ignore[no-any-return]

    def compare_exactly(a: pl.Expr, b: pl.Expr) -> pl.Expr:
        # Distinct long ids can round to the same float, so compare as integers where possible.
        sides = [(a, left.kind), (b, right.kind)]
        integers = [numbers.parse_int(side) if kind == "text" else side for side, kind in sides]
        floats = [
            numbers.parse_float(side) if kind == "text" else side.cast(pl.Float64) for side, kind in sides
        ]
        return pl.coalesce(predicate(*integers), predicate(*floats))

    return evaluate_once(compare_exactly, left.expr, right.expr)


def _compile_comparison(predicate: Callable[[Any, Any], Any], call: CallContext) -> SqlValue:
    return SqlValue(
        _compare_values(call, predicate, call.compile_argument(), call.compile_argument("expression")), "bool"
    )


def _compile_null_safe_comparison(predicate: Callable[[Any, Any], Any], call: CallContext) -> SqlValue:
    return SqlValue(
        predicate(*call.unify([call.compile_argument(), call.compile_argument("expression")])[0]), "bool"
    )


def _build_membership_test(
    call: CallContext, values: list[SqlValue], build: Callable[[pl.Expr, pl.Expr], pl.Expr]
) -> pl.Expr:
    """Return `build(first, is_member)`, where `is_member` tells whether `values[0]` equals any
    other value.
    """

    def build_from_fields(*exprs: pl.Expr) -> pl.Expr:
        first, *others = (
            replace(value, expr=expr) if value.constant is None else value
            for value, expr in zip(values, exprs, strict=True)
        )
        return build(
            first.expr,
            pl.any_horizontal(_compare_values(call, operator.eq, first, other) for other in others),
        )

    return evaluate_once(build_from_fields, *(value.expr for value in values))


def _compile_between(call: CallContext) -> SqlValue:
    if call.has_argument("symmetric"):
        raise UnsupportedExpressionError("SYMMETRIC is not supported")
    values = call.unify(
        [call.compile_argument(), call.compile_argument("low"), call.compile_argument("high")]
    )[0]
    return SqlValue(evaluate_once(lambda value, low, high: (value >= low) & (value <= high), *values), "bool")


def _compile_in(call: CallContext) -> SqlValue:
    if not call.node.expressions:
        raise UnsupportedExpressionError("it needs a list of values in brackets")
    subject, *items = call.compile_arguments()
    if subject.kind in ("int", "text") and all(
        i.kind == subject.kind and i.constant is not None for i in items
    ):
        return SqlValue(subject.expr.is_in([item.constant for item in items]), "bool")
    return SqlValue(_build_membership_test(call, [subject, *items], lambda _, is_member: is_member), "bool")


def _compile_is(call: CallContext) -> SqlValue:
    target = call.node.expression
    if isinstance(target, exp.Null):
        predicate = call.compile_argument().expr.is_null()
    elif isinstance(target, exp.Boolean):
        predicate = call.compile_as("bool").eq_missing(target.this)
    else:
        raise UnsupportedExpressionError("it needs NULL, TRUE or FALSE")
    return SqlValue(~predicate if call.has_argument("negate") else predicate, "bool")


def _compile_connective(join: Callable[[Any], pl.Expr], call: CallContext) -> SqlValue:
    return SqlValue(join([call.convert(call.compile(part), "bool") for part in call.node.flatten()]), "bool")


def _build_conditional(call: CallContext, conditions: list[pl.Expr], results: list[SqlValue]) -> SqlValue:
    # A text literal among numbers, as in THEN 'none' ELSE 3, raises during conversion.
    (*branches, otherwise), kind = call.unify(results)
    chain: Any = pl
    for predicate, branch in zip(conditions, branches, strict=True):
        chain = chain.when(predicate).then(branch)
    return SqlValue(chain.otherwise(otherwise), kind, call.zone)


def _count_branches(case: exp.Expr) -> int:
    """Return the effective WHEN count. The subject, with any CASE inside it, is evaluated once per WHEN."""
    subject_nodes = case.this.walk(prune=lambda node: isinstance(node, exp.Case)) if case.this else ()
    return len(case.args["ifs"]) * (
        1 + sum(_count_branches(node) for node in subject_nodes if isinstance(node, exp.Case))
    )


def _compile_case(call: CallContext) -> SqlValue:
    if _count_branches(call.node) > MAX_BRANCHES:
        raise UnsupportedExpressionError(f"it has over {MAX_BRANCHES:,} WHENs, which is the limit")
    branches = [replace(call, node=branch) for branch in call.node.args["ifs"]]
    if call.has_argument("this"):
        subject = call.compile_argument()
        conditions = [
            _compare_values(call, operator.eq, subject, branch.compile_argument()) for branch in branches
        ]
    else:
        conditions = [branch.compile_as("bool") for branch in branches]
    otherwise = call.compile(call.node.args.get("default") or exp.Null())
    return _build_conditional(
        call, conditions, [*(branch.compile_argument("true") for branch in branches), otherwise]
    )


def _compile_if(call: CallContext) -> SqlValue:
    otherwise = call.compile(call.node.args.get("false") or exp.Null())
    return _build_conditional(call, [call.compile_as("bool")], [call.compile_argument("true"), otherwise])


def _compile_selection(choose: Callable[[list[pl.Expr]], pl.Expr], call: CallContext) -> SqlValue:
    values, kind = call.unify(call.compile_arguments())
    return SqlValue(choose(values), kind, call.zone)


def _compile_nullif(call: CallContext) -> SqlValue:
    first, second = call.compile_argument(), call.compile_argument("expression")
    result = _build_membership_test(
        call, [first, second], lambda value, is_equal: pl.when(~is_equal.fill_null(False)).then(value)
    )
    return replace(first, expr=result, constant=None)


def _compile_cast(call: CallContext) -> SqlValue:
    target = call.node.args["to"]
    if target.this not in _CASTS:
        raise UnsupportedExpressionError(f"the type {target.sql('duckdb')} is not supported")
    kind, value = _CASTS[target.this], call.compile_argument()
    if isinstance(call.node, exp.TryCast):
        value = replace(value, constant=None)
    if kind == "int" and value.kind == "float" and value.constant is None:
        value = replace(value, expr=value.expr.round(mode="half_to_even"))  # As DuckDB casts a DOUBLE.
    result = call.convert(value, kind)
    if target.this in _INT_BITS:
        limit = 2 ** (_INT_BITS[target.this] - 1)
        result = evaluate_once(lambda v: pl.when(v.is_between(-limit, limit - 1)).then(v), result)
    if target.this == _Type.DECIMAL:
        type_parameters = [
            int(parameter.name) if parameter.name.isdecimal() and len(parameter.name) < 9 else -1
            for parameter in target.expressions
        ]
        precision, scale = [*type_parameters, 0][:2] if type_parameters else (18, 3)
        if not 0 <= scale <= precision <= 38:
            raise UnsupportedExpressionError("a DECIMAL has at most 38 digits")
        rounded = result.round(scale, mode="half_away_from_zero")
        result = evaluate_once(lambda v: pl.when(v.abs() < 10.0 ** (precision - scale)).then(v), rounded)
    return SqlValue(result, kind, value.zone if value.kind == "timestamp" else call.zone)


FUNCTIONS: dict[type[exp.Expr] | str, FunctionCompiler] = {
    exp.EQ: partial(_compile_comparison, operator.eq),
    exp.NEQ: partial(_compile_comparison, operator.ne),
    exp.LT: partial(_compile_comparison, operator.lt),
    exp.LTE: partial(_compile_comparison, operator.le),
    exp.GT: partial(_compile_comparison, operator.gt),
    exp.GTE: partial(_compile_comparison, operator.ge),
    exp.NullSafeEQ: partial(_compile_null_safe_comparison, pl.Expr.eq_missing),
    exp.NullSafeNEQ: partial(_compile_null_safe_comparison, pl.Expr.ne_missing),
    exp.Between: _compile_between,
    exp.In: _compile_in,
    exp.Is: _compile_is,
    exp.And: partial(_compile_connective, pl.all_horizontal),
    exp.Or: partial(_compile_connective, pl.any_horizontal),
    exp.Not: lambda call: SqlValue(~call.compile_as("bool"), "bool"),
    exp.Case: _compile_case,
    exp.If: _compile_if,
    exp.Coalesce: partial(_compile_selection, pl.coalesce),
    exp.Least: partial(_compile_selection, pl.min_horizontal),
    exp.Greatest: partial(_compile_selection, pl.max_horizontal),
    exp.Nullif: _compile_nullif,
    exp.Cast: _compile_cast,
    exp.TryCast: _compile_cast,
}
