"""Parse aggregate calls, and compile those that run within one person."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl
from sqlglot import exp

from hushlake.errors import HushlakeError
from hushlake.releases.sql.operators import PERSON, Aggregation, Operator, Projection
from hushlake.releases.sql.relation import Column, Relation
from hushlake.releases.sql.syntax import (
    build_column,
    build_conditional,
    derive_name,
    hash_expression,
    rewrite_tree,
    strip_parentheses,
    validate_clauses,
)

_KINDS: dict[type[exp.Expr], str] = {
    exp.Count: "count",
    exp.CountIf: "count",
    exp.Sum: "sum",
    exp.Avg: "mean",
    exp.Min: "min",
    exp.Max: "max",
    exp.LogicalAnd: "min",
    exp.LogicalOr: "max",
    exp.ArgMin: "arg_min",
    exp.ArgMax: "arg_max",
    exp.Variance: "variance",
    exp.VariancePop: "variance",
    exp.Stddev: "std",
    exp.StddevSamp: "std",
    exp.StddevPop: "std",
    exp.Median: "quantile",
    exp.PercentileCont: "quantile",
    exp.PercentileDisc: "quantile",
    exp.Quantile: "quantile",
}
_DECIMAL_PLACES, _MAX_SUMMAND = 9, 1e19
ONE = exp.Literal.number(1)

Reducer = Callable[[str, pl.Expr], pl.Expr]
"""Applies the Polars aggregation "sum", "min" or "max" to a group, or to each row's window frame."""


@dataclass(frozen=True)
class AggregateCall:
    kind: str
    """A value of `_KINDS`, or "distinct" for COUNT(DISTINCT)."""
    arguments: tuple[exp.Expr, ...]
    """Bound row expressions, null where a FILTER excludes the row. COUNT(*) has the argument 1."""
    label: str
    rank: float = 0.5
    is_discrete: bool = False
    is_sample: bool = False


def is_aggregate(node: exp.Expr) -> bool:
    """Whether `node` is an aggregate call with its modifiers, and not the function of a window."""
    is_call = isinstance(node, exp.AggFunc | exp.Filter | exp.WithinGroup) and not isinstance(
        node, exp.Grouping
    )
    while isinstance(node.parent, exp.Filter | exp.WithinGroup | exp.IgnoreNulls) and node.arg_key == "this":
        node = node.parent
    return is_call and not (isinstance(node.parent, exp.Window) and node.arg_key == "this")


def has_aggregate(node: exp.Expr) -> bool:
    return any(map(is_aggregate, node.walk(prune=lambda child: isinstance(child, exp.Query))))


def parse_aggregate(node: exp.Expr, relation: Relation) -> AggregateCall:
    label, condition = relation.describe(node), None
    if isinstance(node, exp.Filter):
        node, condition = node.this, node.expression.this
    argument, rank = node.this, node.args.get("quantile") or node.args.get("expression")
    if isinstance(node, exp.WithinGroup):
        (ordered, *others), node = node.expression.expressions, node.this
        if others or ordered.args.get("desc") or _KINDS.get(type(node)) != "quantile":
            raise HushlakeError(f"{label} needs a percentile, and one ascending ORDER BY key.")
        argument, rank = ordered.this, node.this
    if (kind := _KINDS.get(type(node))) is None:
        raise HushlakeError(f"{label} is not a supported aggregate. See the list in docs/sql.md.")
    validate_clauses(node, ("this", "expression", "quantile", "big_int"))
    if isinstance(argument, exp.Distinct):
        if (
            not isinstance(node, exp.Count)
            or len(argument.expressions) != 1
            or argument.expressions[0].is_star
        ):
            raise HushlakeError(f"In {label}: DISTINCT is supported only in COUNT, with one value.")
        kind, argument = "distinct", argument.expressions[0]
    if isinstance(node, exp.Count) and (argument is None or isinstance(argument, exp.Star | exp.Literal)):
        argument = ONE
    if isinstance(node, exp.CountIf):
        argument = build_conditional(argument, ONE)
    arguments = [argument, *([node.expression] if kind.startswith("arg_") else [])]
    if not all(isinstance(item, exp.Expr) for item in arguments):
        raise HushlakeError(f"{label} lacks an argument.")
    call = AggregateCall(
        kind,
        tuple(
            build_conditional(condition, item) if condition else strip_parentheses(item) for item in arguments
        ),
        label,
        is_discrete=isinstance(node, exp.PercentileDisc | exp.Quantile),
        is_sample=isinstance(node, exp.Variance | exp.Stddev | exp.StddevSamp),
    )
    if kind != "quantile" or isinstance(node, exp.Median):
        return call
    if not (isinstance(rank, exp.Literal) and rank.is_number and 0 <= float(rank.name) <= 1):
        raise HushlakeError(f"{label} needs a literal rank from 0 to 1.")
    return replace(call, rank=float(rank.name))


def reduce_group(function: str, values: pl.Expr) -> pl.Expr:
    reduced: pl.Expr = getattr(values, function)()
    return reduced


def compile_reduction(
    relation: Relation, call: AggregateCall, reduce: Reducer = reduce_group
) -> tuple[Relation, pl.Expr, Column]:
    """Return `relation` with the call's arguments, the aggregate over them, and its column's description.

    The result is independent of the order of the rows, which other people's rows can change.
    """
    relation, names = relation.add_columns(call.arguments)
    values, source = pl.col(names[0]), relation.columns[names[0]]
    if call.kind in ("sum", "mean", "variance", "std", "quantile"):
        validate_numeric(call, source)
    match call.kind:
        case "count":
            result = reduce("sum", values.is_not_null().cast(pl.Int64))
        case "sum" | "mean":
            result = _compile_sum(values, source.dtype, reduce, call.kind == "mean")
        case "min" | "max":
            result = reduce(call.kind, values)
        case _ if reduce is not reduce_group:
            raise HushlakeError(f"{call.label} is supported only over a whole partition. Remove ORDER BY.")
        case "distinct":
            result = values.drop_nulls().n_unique().cast(pl.Int64)
        case "arg_min" | "arg_max":
            is_valid = values.is_not_null() & pl.col(names[1]).is_not_null()
            order = [pl.col(name).filter(is_valid) for name in names[::-1]]
            result = values.filter(is_valid).sort_by(order, descending=call.kind == "arg_max").first()
        case "quantile":
            method = "equiprobable" if call.is_discrete else "linear"
            result = values.cast(pl.Float64).quantile(call.rank, method)  # type: ignore[arg-type]
        case _:
            result = _compile_variance(values.cast(pl.Float64), call.is_sample)
            result = result.sqrt() if call.kind == "std" else result
    schema = {name: column.dtype for name, column in relation.columns.items()}
    dtype = pl.LazyFrame(schema=schema).select(result=result).collect_schema()["result"]
    column = Column(call.label, dtype, source.timezone, text_growth=source.text_growth)
    if call.kind in ("min", "max", "arg_min", "arg_max"):
        column = replace(column, masking=source.masking)
    return relation, result, column


def validate_numeric(call: AggregateCall, column: Column) -> None:
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        raise HushlakeError(
            f"{call.label} needs numbers, but its argument is of type {column.dtype.base_type()}. "
            "Use CAST(… AS DOUBLE), or epoch(…) for an interval."
        )


def _compile_sum(values: pl.Expr, dtype: pl.DataType, reduce: Reducer, is_mean: bool) -> pl.Expr:
    """Sum in 128-bit fixed point: the rounding of a float sum depends on how the rows are batched."""
    is_integer = dtype.is_integer() or dtype == pl.Boolean
    if not is_integer:
        floats = values.cast(pl.Float64)
        values = pl.when(floats.abs() < _MAX_SUMMAND).then((floats * 10.0**_DECIMAL_PLACES).round())
    count = reduce("sum", values.is_not_null().cast(pl.Int64))
    total = reduce("sum", values.cast(pl.Int128, strict=False).fill_null(0))
    if is_integer and not is_mean:
        return pl.when(count > 0).then(total.cast(pl.Int64, strict=False))
    if is_mean:
        # Integer division, because Polars rounds a float division differently in a batch of one row.
        scale = 10**_DECIMAL_PLACES if is_integer else 1
        total = total * scale // count.cast(pl.Int128)
    return pl.when(count > 0).then((total.cast(pl.Float64) * 10.0**-_DECIMAL_PLACES).round(_DECIMAL_PLACES))


def _compile_variance(values: pl.Expr, is_sample: bool) -> pl.Expr:
    deviations = values - _compile_sum(values, pl.Float64(), reduce_group, is_mean=True)
    squares = _compile_sum(deviations * deviations, pl.Float64(), reduce_group, is_mean=False)
    degrees_of_freedom = values.count().cast(pl.Float64) - int(is_sample)
    return pl.when(degrees_of_freedom > 0).then(squares * degrees_of_freedom.pow(-1.0))


def replace_aggregates(
    node: exp.Expr, relation: Relation, keys: Mapping[str, str], replace_call: Callable[[exp.Expr], exp.Expr]
) -> exp.Expr:
    """Rewrite the bound `node` over the output of a grouping.

    `keys` maps the hash of each grouping expression to its column. `replace_call` handles an aggregate.
    """

    def replace_node(child: exp.Expr) -> exp.Expr | None:
        if is_aggregate(child) or isinstance(child, exp.Grouping):
            return replace_call(child)
        if keys and (name := keys.get(hash_expression(child))):
            return build_column(name)
        if isinstance(child, exp.Column):
            raise HushlakeError(f"Column {relation.describe(child)} must be in GROUP BY or in an aggregate.")
        return None

    return rewrite_tree(node, replace_node)


class Reductions:
    """Collects the aggregates of one SELECT that runs within one person."""

    def __init__(self, relation: Relation, grouping_id: str) -> None:
        self.relation, self._grouping_id = relation, grouping_id
        self.expressions: dict[str, pl.Expr] = {}
        self.columns: dict[str, Column] = {}

    def add_call(self, node: exp.Expr) -> exp.Expr:
        call = parse_aggregate(node, self.relation)
        name = derive_name(hash_expression(node), self._grouping_id)
        self.relation, self.expressions[name], self.columns[name] = compile_reduction(self.relation, call)
        return build_column(name)


def group_rows(
    relation: Relation, keys: Sequence[exp.Expr], outputs: Sequence[exp.Expr], clause: str
) -> tuple[Relation, list[exp.Expr]]:
    """Group `relation` within each person. Return the groups, and `outputs` rewritten over their columns."""
    relation, names = relation.add_columns(keys)
    relation.validate_grouping(names, clause)
    grouping_id = derive_name("group", relation.signature, set(names))
    reductions = Reductions(relation, grouping_id)
    key_names = {hash_expression(key): name for key, name in zip(keys, names, strict=True)}
    outputs = [replace_aggregates(node, relation, key_names, reductions.add_call) for node in outputs]
    aliases = relation.person_aliases.intersection(names)
    other_keys = [name for name in dict.fromkeys(names) if name not in aliases]
    operator: Operator = Aggregation(reductions.relation.operator, other_keys, reductions.expressions)
    operator = Projection(operator, dict.fromkeys(aliases, pl.col(PERSON)))
    columns = {name: relation.columns[name] for name in names} | reductions.columns
    signature, unique_keys = frozenset([grouping_id]), frozenset([frozenset(names)])
    return Relation(operator, columns, signature, relation.subject, relation.warnings, unique_keys), outputs
