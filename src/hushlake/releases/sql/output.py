"""Post-process a release: subtotals, arithmetic with intervals, HAVING, ORDER BY and LIMIT.

Only released values are read here, so nothing in this module affects privacy.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from sqlglot import exp

from hushlake.errors import HushlakeError
from hushlake.releases.sql.intervals import Floats, Interval, IntervalEvaluator
from hushlake.releases.sql.operators import Scan, SortKey, sort_rows
from hushlake.releases.sql.relation import Column, Relation
from hushlake.releases.sql.statement import OutputStep, Statement, get_grouping_flag, get_output_name
from hushlake.releases.sql.syntax import build_column, list_columns, rewrite_tree, strip_parentheses
from hushlake.releases.sql.windows import RANKING_FUNCTIONS, add_window
from hushlake.tables import row_expression

SUFFIXES = ("", "_low", "_high")
_POSITION = "_position"
_MONOTONIC_WINDOWS = (exp.Sum, exp.Avg, exp.Min, exp.Max, exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue)


class QueryResult(NamedTuple):
    table: pl.DataFrame
    keys: list[str]
    """The columns without intervals, which come first."""
    sources: dict[str, set[str]]
    """For each other column, the released columns from which it is computed."""


def build_result(statement: Statement, released: pl.DataFrame) -> QueryResult:
    values = {
        name + suffix: (column.round().cast(pl.Int64, strict=False) if measure.is_count else column)
        for name, measure in statement.measures.items()
        for suffix in SUFFIXES
        for column in [pl.col(measure.release_column + suffix)]
    }
    groups = _add_subtotals(statement, released.select(*statement.keys, **values))
    labels = {name: measure.label for name, measure in statement.measures.items()}
    columns = {name: statement.rows.columns[name] for name in statement.keys}
    table = _NoisyTable(groups, columns | {name: Column(label, pl.Null()) for name, label in labels.items()})
    table.sources = {name: {measure.release_column} for name, measure in statement.measures.items()}
    for index, step in enumerate(statement.steps):
        table.apply_step(step, index)
    last_index, outputs = len(statement.steps) - 1, statement.steps[-1].outputs
    names = [(label, get_output_name(last_index, position)) for position, (label, _) in enumerate(outputs)]
    keys = [(label, name) for label, name in names if not table.is_noisy(name)]
    selected = [table.frame[name].alias(label) for label, name in keys]
    for label, name in names:
        if table.is_noisy(name):
            selected += [
                _convert_limit(table.frame, name, suffix).alias(label + suffix) for suffix in SUFFIXES
            ]
    for name, occurrence_count in Counter(column.name for column in selected).items():
        if occurrence_count > 1:
            raise HushlakeError(f"Two columns of the result would be called {name!r}. Rename one with AS.")
    sources = {label: table.sources[name] for label, name in names if table.is_noisy(name)}
    return QueryResult(pl.DataFrame(selected), [label for label, _ in keys], sources)


def _convert_limit(frame: pl.DataFrame, name: str, suffix: str) -> pl.Series:
    """Return a value or a limit in the value's type. An infinite limit is null."""
    column = pl.col(name + suffix)
    return frame.select(
        pl.when(column.is_finite()).then(column).cast(frame.schema[name], strict=False)
    ).to_series()


def _add_subtotals(statement: Statement, groups: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of each grouping set. A subtotal is the sum of its released groups."""
    parts = []
    for keys in statement.grouping_sets:
        absent = [name for name in statement.keys if name not in keys]
        part = groups
        if absent:
            totals = [
                total for name in statement.measures for total in _sum_intervals(name, groups.schema[name])
            ]
            part = groups.group_by(sorted(keys)).agg(totals) if keys else groups.select(totals)
        flags = {get_grouping_flag(name): pl.lit(name in absent, pl.Int64) for name in statement.keys}
        parts.append(part.with_columns(**flags))
    order = [SortKey(column) for name in statement.keys for column in (get_grouping_flag(name), name)]
    return sort_rows(pl.concat([groups.clear(), *parts], how="diagonal").lazy(), order).collect()


def _sum_intervals(name: str, dtype: pl.DataType) -> list[pl.Expr]:
    """Return the sum of the column `name`, and its limits.

    The groups' noise is independent, so the symmetric part of their margins adds in quadrature. The rest is
    bias, from bounding or from raising a negative count to zero, and adds linearly.
    """
    value, low, high = (pl.col(name + suffix).cast(pl.Float64) for suffix in SUFFIXES)
    noise = pl.when(low != 0).then(pl.min_horizontal(value - low, high - value)).otherwise(0)
    margin = (noise**2).sum().sqrt()
    limits = [(low + noise).sum() - margin, (high - noise).sum() + margin]
    if dtype.is_integer():
        limits = [limits[0].floor(), limits[1].ceil()]
    totals = [pl.col(name).sum(), *limits]
    return [
        pl.when(value.null_count() == 0).then(total.cast(dtype, strict=False)).alias(name + suffix)
        for total, suffix in zip(totals, SUFFIXES, strict=True)
    ]


class _NoisyTable:
    """Released rows. A noisy number `name` has its limits in the columns `name_low` and `name_high`."""

    def __init__(self, frame: pl.DataFrame, columns: dict[str, Column]) -> None:
        self.frame, self._columns = frame, columns
        self.sources: dict[str, set[str]] = {}
        self._evaluator = IntervalEvaluator(self._get_known_interval, self._apply_function)

    def is_noisy(self, name: str) -> bool:
        return name + "_low" in self.frame

    def apply_step(self, step: OutputStep, step_index: int) -> None:
        self._filter_rows(step.condition)
        names = [self._add_column(node) for _, node in step.outputs]
        order = [
            SortKey(
                self._add_column(item.this), bool(item.args.get("desc")), not item.args.get("nulls_first")
            )
            for item in step.order
        ]
        self._filter_rows(step.qualify)
        frame = (
            self.frame.unique(list(set(names)), keep="first", maintain_order=True)
            if step.is_distinct
            else self.frame
        )
        frame = sort_rows(frame.lazy(), order).slice(step.offset, step.limit).collect()
        outputs = {get_output_name(step_index, position): name for position, name in enumerate(names)}
        self.sources = {output: self.sources.get(name, set()) for output, name in outputs.items()}
        self._columns = {output: self._to_relation().columns[name] for output, name in outputs.items()}
        self.frame = pl.DataFrame(
            {
                output + suffix: frame[name + suffix]
                for output, name in outputs.items()
                for suffix in SUFFIXES
                if name + suffix in frame
            }
        )

    def _to_relation(self) -> Relation:
        columns = {
            name: replace(self._columns.get(name, Column(name, dtype)), dtype=dtype, domain=None)
            for name, dtype in self.frame.schema.items()
        }
        rows = self.frame.with_row_index(_POSITION).lazy()
        return Relation(Scan(rows, is_public=True), columns, frozenset([str(self.frame.height)]))

    def _filter_rows(self, condition: exp.Expr) -> None:
        if condition == exp.true():
            return
        name = self._add_column(condition)
        self.frame = self.frame.filter(self._to_relation().compile_predicate([build_column(name)]))

    def _compute_column(self, node: exp.Expr) -> str:
        """Add the values of a row expression or a window, without limits, and return the column's name."""
        relation = self._to_relation()
        relation, name = (
            add_window(relation, node) if isinstance(node, exp.Window) else relation.add_column(node)
        )
        if name not in self.frame:
            self.sources[name] = set[str]().union(
                *(self.sources.get(item, ()) for item in list_columns(node))
            )
            rows = relation.operator.execute([name, _POSITION], read_private=False).sort(_POSITION).collect()
            self.frame, self._columns[name] = self.frame.hstack([rows[name]]), relation.columns[name]
        return name

    def _add_column(self, node: exp.Expr) -> str:
        def replace_window(child: exp.Expr) -> exp.Expr | None:
            return build_column(self._add_window(child)) if isinstance(child, exp.Window) else None

        node = strip_parentheses(rewrite_tree(node, replace_window))
        name = self._compute_column(node)
        if self._reads_noise(node) and self.frame.schema[name].is_numeric() and not self.is_noisy(name):
            self._set_interval(name, self._evaluator.evaluate(node))
        return name

    def _add_window(self, window: exp.Expr) -> str:
        name, function = self._compute_column(window), window.this
        if isinstance(function, RANKING_FUNCTIONS) or not self._reads_noise(function):
            return name
        limits = [np.array(-np.inf), np.array(np.inf)]
        is_monotonic = isinstance(function, _MONOTONIC_WINDOWS) and not (
            (default := function.args.get("default")) and self._reads_noise(default)
        )
        if is_monotonic and self.is_noisy(argument := self._add_column(function.this)):
            for side, suffix in enumerate(SUFFIXES[1:]):
                if not self.frame[argument + suffix].is_infinite().any():
                    limit_window = window.copy()
                    limit_window.this.set("this", build_column(argument + suffix))
                    limits[side] = self._get_floats(self._compute_column(limit_window))
        if self.frame.schema[name].is_numeric():
            self._set_interval(name, (limits[0], limits[1]))
        return name

    def _set_interval(self, name: str, interval: Interval) -> None:
        values = self._get_floats(name)
        low, high = np.minimum(interval[0], values), np.maximum(interval[1], values)
        limits = {name + "_low": low, name + "_high": high}
        self.frame = self.frame.with_columns(
            pl.Series(key, limit, nan_to_null=True) for key, limit in limits.items()
        )

    def _reads_noise(self, node: exp.Expr) -> bool:
        return any(map(self.is_noisy, list_columns(node)))

    def _get_floats(self, name: str) -> Floats:
        return self.frame[name].cast(pl.Float64, strict=False).to_numpy()

    def _get_known_interval(self, node: exp.Expr) -> Interval | None:
        if not self._reads_noise(node):
            values = self._get_floats(self._compute_column(node))
            return values, values
        if isinstance(node, exp.Column):
            return self._get_floats(node.name + "_low"), self._get_floats(node.name + "_high")
        return None

    @staticmethod
    def _apply_function(function: exp.Expr, values: Floats) -> Floats:
        frame = pl.DataFrame({"argument": np.atleast_1d(values)})
        result = frame.select(row_expression(function, frame.schema).cast(pl.Float64, strict=False))
        return result.to_series().to_numpy()
