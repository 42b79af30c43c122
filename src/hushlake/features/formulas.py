"""Evaluates row expressions over a batch.

Polars takes about 100 µs per guarded expression regardless of row count, which would dominate the time to
score one event. The common cases, float arithmetic and timestamp differences, therefore run in numpy.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sqlglot import exp

from hushlake.features.codes import get_compute_type
from hushlake.tables import row_expression
from hushlake.tables.column_batch import AnyColumn, ColumnBatch, NumpyColumn
from hushlake.tables.types.times import TIMESTAMP

Columns = Mapping[str, AnyColumn]
Types = Mapping[str, pl.DataType]
_Numbers = NDArray[Any]
_FastPath = Callable[[Columns], _Numbers]  # A non-finite value represents null.
_EPOCH, _SECOND = np.datetime64(0, "us"), np.timedelta64(1, "s")


@dataclass(frozen=True)
class Formula:
    expression: pl.Expr
    dtype: pl.DataType
    fast_path: _FastPath | None

    @classmethod
    def from_node(cls, node: exp.Expr, types: Types, timezone: str) -> Formula:
        expression = row_expression(node, types, timezone)
        dtype = _infer_dtype(expression, types)
        may_use_fast_path = dtype == pl.Float64 and node.find(exp.Column)
        return cls(
            expression,
            get_compute_type(dtype),
            _compile_fast_path(node, types) if may_use_fast_path else None,
        )


def evaluate_sources(sources: Iterable[str | Formula], columns: Columns) -> list[AnyColumn]:
    """Return the values of each item of `sources`, which is a column name or a `Formula`."""
    values: dict[int, AnyColumn] = {}
    expressions = {}
    for index, source in enumerate(sources):
        if isinstance(source, str):
            values[index] = columns[source]
        elif source.fast_path:
            with np.errstate(all="ignore"):
                numbers = source.fast_path(columns)
            finite = np.isfinite(numbers)
            values[index] = NumpyColumn("float", numbers, None if finite.all() else finite)
        else:
            expressions[index] = source.expression.alias(f"<{index}>")
    if expressions:
        # Unlike `select`, `with_columns` gives a constant one value for each row.
        computed = ColumnBatch(columns).frame.with_columns(expressions.values())
        values |= zip(expressions, computed.get_columns()[len(columns) :], strict=True)
    return [values[index] for index in range(len(values))]


def _divide(a: _Numbers, b: _Numbers) -> _Numbers:
    finite = np.isfinite(b)  # Only a non-finite divisor can produce a finite result.
    return np.true_divide(a, b if finite.all() else np.where(finite, b, np.nan))


_OPERATORS: dict[type[exp.Expr], Callable[[_Numbers, _Numbers], _Numbers]] = {
    exp.Add: np.add,
    exp.Sub: np.subtract,
    exp.Mul: np.multiply,
    exp.Div: _divide,
    exp.Nullif: lambda a, b: np.where(a == b, np.nan, a),
}


def _compile_fast_path(node: exp.Expr, types: Types) -> _FastPath | None:
    node = node.unnest()
    if isinstance(node, exp.Column) and types[node.name] in (pl.Int64, pl.Float64):
        name = node.name
        return lambda columns: columns[name].to_numpy()
    if isinstance(node, exp.Literal) and node.is_number:
        constant = np.array(float(node.name))
        return lambda _: constant
    if isinstance(node, exp.TimeToUnix) and isinstance(difference := node.this.unnest(), exp.Sub):
        operands = [operand.unnest() for operand in (difference.this, difference.expression)]
        if all(isinstance(operand, exp.Column) and types[operand.name] == TIMESTAMP for operand in operands):
            minuend, subtrahend = operands[0].name, operands[1].name
            return lambda columns: (columns[minuend].to_numpy() - columns[subtrahend].to_numpy()) / _SECOND
    if (
        isinstance(node, exp.TimeToUnix)
        and isinstance(time_column := node.this.unnest(), exp.Column)
        and types[time_column.name] == TIMESTAMP
    ):
        return lambda columns: (columns[time_column.name].to_numpy() - _EPOCH) / _SECOND
    operator = _OPERATORS.get(type(node))
    if not (
        operator
        and (left := _compile_fast_path(node.this, types))
        and (right := _compile_fast_path(node.expression, types))
    ):
        return None
    # Integer addition and multiplication must be exact, so they cannot use the float fast path.
    is_float = node.find(exp.Div) or any(
        types[column.name] == pl.Float64 for column in node.find_all(exp.Column)
    )
    if (
        isinstance(node, exp.Nullif)
        or (is_float and not node.find(exp.Nullif))
        or _infer_dtype(row_expression(node, types), types) == pl.Float64
    ):
        return lambda columns: operator(left(columns), right(columns))
    return None


def _infer_dtype(expression: pl.Expr, types: Types) -> pl.DataType:
    return pl.DataFrame(schema=types).select(expression).dtypes[0]
