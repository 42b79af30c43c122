"""Translate the final aggregates of a query to `dp` metrics."""

from dataclasses import dataclass, replace

import polars as pl
from sqlglot import exp

from hushlake import dp
from hushlake.dp.metrics import Bounds
from hushlake.errors import HushlakeError
from hushlake.releases.sql.aggregates import ONE, AggregateCall, parse_aggregate, validate_numeric
from hushlake.releases.sql.relation import PERSON_KEY, Relation
from hushlake.releases.sql.syntax import build_column, build_conditional, derive_name, list_outcomes
from hushlake.releases.sql.windows import add_window


@dataclass(frozen=True)
class Measure:
    metric: dp.Metric
    label: str
    is_count: bool

    @property
    def release_column(self) -> str:
        return self.metric.names(self.metric.column or "", None)[0]


class Measures:
    """Collects the metrics of the final aggregation, and adds their inputs to `relation`."""

    def __init__(self, relation: Relation, keys: list[str], has_subtotals: bool) -> None:
        self.relation, self._keys, self._has_subtotals = relation, keys, has_subtotals
        self.by_name: dict[str, Measure] = {}

    def add_call(self, node: exp.Expr) -> exp.Expr:
        """Return an expression over measures that estimates the bound aggregate `node`."""
        call = parse_aggregate(node, self.relation)
        if call.kind == "mean" and self._has_subtotals:
            total, count = (self._add_measure(replace(call, kind=kind)) for kind in ("sum", "count"))
            return exp.Paren(this=exp.Div(this=total, expression=count))
        if self._has_subtotals and call.kind not in ("count", "sum"):
            raise HushlakeError(
                f"The subtotals of {call.label} cannot be added up from its groups. Use COUNT, SUM or AVG "
                "with ROLLUP, or ask for each level in a query of its own."
            )
        if call.kind == "distinct" and self._is_key_within_person(call.arguments[0]):
            call = replace(call, kind="count", arguments=(self._mark_first_rows(call.arguments[0]),))
        return self._add_measure(call)

    def _is_key_within_person(self, node: exp.Expr) -> bool:
        keys = self.relation.columns[node.name].keys if isinstance(node, exp.Column) else frozenset()
        return PERSON_KEY not in keys and any(len(part.columns) == 1 for part in keys)

    def _mark_first_rows(self, node: exp.Expr) -> exp.Expr:
        """Return 1 on one row for each person, group and non-null value of `node`, and null on the others."""
        window = exp.Window(this=exp.RowNumber(), partition_by=[node.copy(), *map(build_column, self._keys)])
        # Without a subject, the partition needs no person key. The operator adds the person regardless.
        relation, name = add_window(replace(self.relation, subject=None), window)
        self.relation = replace(relation, subject=self.relation.subject)
        is_first = exp.EQ(this=build_column(name), expression=ONE.copy())
        return build_conditional(exp.And(this=is_first, expression=_build_not_null(node)), ONE)

    def _add_measure(self, call: AggregateCall) -> exp.Expr:
        metric = self._build_metric(call)
        name = derive_name(metric.kind, metric.column, metric.ranks, metric.per)
        self.by_name.setdefault(name, Measure(metric, call.label, call.kind in ("count", "distinct")))
        return build_column(name)

    def _add_input(self, node: exp.Expr) -> str:
        self.relation, name = self.relation.add_column(node)
        return name

    def _build_metric(self, call: AggregateCall) -> dp.Metric:
        argument = call.arguments[0]
        outcomes = list_outcomes(argument)
        is_certain = all(map(self._is_never_null, outcomes))
        if call.kind == "count":
            return dp.count() if is_certain else dp.sum(self._add_input(_build_not_null(argument)), (0, 1))
        if call.kind == "distinct":
            if not all(isinstance(item, exp.Null) or self._is_person(item) for item in outcomes):
                return dp.count_distinct(self._add_input(argument))
            if is_certain:
                return dp.count_people()
            # With one marked row for each person and group, no total is reported as clamped.
            return dp.sum(self._add_input(self._mark_first_rows(argument)), (0, 1), per="partition")
        if call.kind not in ("sum", "mean", "variance", "std", "quantile"):
            raise HushlakeError(
                f"{call.label} is one person's value, so it cannot be released. Use a quantile, such as "
                "QUANTILE_CONT(column, 0.99), or use it in a subquery that is grouped by the person."
            )
        name = self._add_input(argument)
        column = self.relation.columns[name]
        validate_numeric(call, column)
        bounds = (0.0, 1.0) if column.dtype == pl.Boolean else _infer_bounds(outcomes)
        if call.kind == "quantile":
            return dp.quantiles(name, call.rank, bounds)
        return dp.Metric(call.kind, name, bounds)

    def _is_person(self, node: exp.Expr) -> bool:
        return isinstance(node, exp.Column) and PERSON_KEY in self.relation.columns[node.name].keys

    def _is_never_null(self, node: exp.Expr) -> bool:
        is_required_person = self._is_person(node) and not self.relation.columns[node.name].is_optional
        return isinstance(node, exp.Literal) or is_required_person


def _build_not_null(node: exp.Expr) -> exp.Expr:
    return exp.Not(this=exp.Is(this=exp.Paren(this=node.copy()), expression=exp.Null()))


def _get_number(node: exp.Expr) -> float | None:
    return float(node.to_py()) if node.is_number else None


def _infer_bounds(outcomes: list[exp.Expr]) -> Bounds | None:
    """Return the range of `outcomes`, if each is a literal or is clamped by LEAST and GREATEST."""
    limits = []
    for outcome in outcomes:
        if not isinstance(outcome, exp.Null):
            limits += [_infer_limit(outcome, is_upper) for is_upper in (False, True)]
    numbers = [limit for limit in limits if limit is not None]
    if not numbers or len(numbers) < len(limits):
        return None
    numbers += [0.0] if min(numbers) == max(numbers) else []
    return (min(numbers), max(numbers)) if any(numbers) else (0.0, 1.0)


def _infer_limit(node: exp.Expr, is_upper: bool) -> float | None:
    if not isinstance(node, exp.Least | exp.Greatest):
        return _get_number(node)
    limits = [_infer_limit(argument, is_upper) for argument in (node.this, *node.expressions)]
    known = [limit for limit in limits if limit is not None]
    if not known or (isinstance(node, exp.Least) != is_upper and len(known) < len(limits)):
        return None
    return min(known) if isinstance(node, exp.Least) else max(known)
