"""Compile EXISTS, IN and scalar subqueries to joins that aggregate each outer row's matches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from hushlake.errors import HushlakeError
from hushlake.releases.sql.aggregates import Reductions, has_aggregate, parse_aggregate, replace_aggregates
from hushlake.releases.sql.joins import build_join
from hushlake.releases.sql.relation import Relation
from hushlake.releases.sql.syntax import build_conditional, derive_name

_ZERO = exp.Literal.number(0)


@dataclass(frozen=True)
class Subquery:
    relation: Relation
    correlations: Sequence[exp.Expr]
    """The conditions that also read the outer query's columns."""
    outputs: Sequence[exp.Expr]


def add_subquery(
    outer: Relation, subquery: Subquery, is_exists: bool, operand: exp.Expr | None, is_filter: bool
) -> tuple[Relation, exp.Expr]:
    """Return `outer` with the columns that the subquery needs, and the expression for its value.

    `operand` is the left side of IN. With `is_filter`, IN may yield false instead of null.
    """
    is_aggregated = any(map(has_aggregate, subquery.outputs))
    if is_exists:
        if is_aggregated:
            return outer, exp.true()
        return _aggregate_matches(outer, subquery, _build_count_test(exp.Star()))
    if len(subquery.outputs) != 1:
        raise HushlakeError("A subquery that is used as a value, or after IN, must select one column.")
    (output,) = subquery.outputs
    if is_aggregated:
        outer, value = _aggregate_matches(outer, subquery, output)
        return outer, value if operand is None else exp.EQ(this=operand, expression=value)
    if operand is None:
        raise HushlakeError(
            "A subquery that is used as a value must be one aggregate without GROUP BY, such as MIN(column), "
            "because an error for a second row would reveal that row."
        )
    matching = replace(
        subquery, correlations=[*subquery.correlations, exp.EQ(this=operand, expression=output)]
    )
    outer, is_member = _aggregate_matches(outer, matching, _build_count_test(exp.Star()))
    if is_filter:
        return outer, is_member
    # Only the same person's nulls make the result null: anyone else's would change this person's rows.
    null_marker = build_conditional(exp.Is(this=output.copy(), expression=exp.Null()), exp.true())
    outer, has_null = _aggregate_matches(outer, subquery, _build_count_test(null_marker), require_key=False)
    is_unknown: exp.Expr = exp.Is(this=exp.Paren(this=operand.copy()), expression=exp.Null())
    if subquery.correlations or not subquery.relation.subject:
        outer, has_rows = _aggregate_matches(
            outer, subquery, _build_count_test(exp.Star()), require_key=False
        )
        is_unknown = exp.And(this=is_unknown, expression=has_rows)
    otherwise = build_conditional(exp.Or(this=is_unknown, expression=has_null), exp.Null(), exp.false())
    return outer, build_conditional(is_member, exp.true(), otherwise)


def _build_count_test(argument: exp.Expr) -> exp.Expr:
    return exp.GT(this=exp.Count(this=argument), expression=_ZERO.copy())


def _aggregate_matches(
    outer: Relation, subquery: Subquery, output: exp.Expr, require_key: bool = True
) -> tuple[Relation, exp.Expr]:
    inner, conditions = subquery.relation, subquery.correlations
    grouping_id = derive_name("subquery", outer.signature, inner.signature, outer.hash_conditions(conditions))
    reductions = Reductions(inner, grouping_id)

    def add_call(node: exp.Expr) -> exp.Expr:
        if parse_aggregate(node, inner).kind in ("count", "distinct"):
            return exp.Coalesce(this=reductions.add_call(node), expressions=[_ZERO.copy()])
        return reductions.add_call(node)

    value = replace_aggregates(output, inner, {}, add_call)
    join, warnings = build_join(
        outer, reductions.relation, conditions, is_subquery=True, require_key=require_key
    )
    result = outer.with_columns(replace(join, reductions=reductions.expressions), reductions.columns)
    return replace(result, warnings=warnings), exp.Paren(this=value)
