"""Compile window functions. A window over private rows must be partitioned within one person."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl
from sqlglot import exp

from hushlake.errors import HushlakeError
from hushlake.releases.sql.aggregates import compile_reduction, parse_aggregate
from hushlake.releases.sql.operators import SortKey, Window
from hushlake.releases.sql.relation import Column, Relation
from hushlake.releases.sql.syntax import (
    build_column,
    build_conditional,
    derive_name,
    get_integer,
    hash_expression,
    rewrite_tree,
    validate_clauses,
)

_ROW_COUNT = pl.len().cast(pl.Int64)
_ROW_INDEX = pl.int_range(pl.len(), dtype=pl.Int64)
RANKING_FUNCTIONS = (exp.RowNumber, exp.Rank, exp.DenseRank, exp.Ntile)


def add_sort_keys(relation: Relation, order: Sequence[exp.Expr]) -> tuple[Relation, list[SortKey]]:
    """Return `relation` with a column for each bound `exp.Ordered`, and the keys that sort by them."""
    relation, names = relation.add_columns(item.this for item in order)
    return relation, [
        SortKey(name, bool(item.args.get("desc")), not item.args.get("nulls_first"))
        for name, item in zip(names, order, strict=True)
    ]


def replace_windows(relation: Relation, nodes: Sequence[exp.Expr]) -> tuple[Relation, list[exp.Expr]]:
    """Return `relation` with a column for each window in `nodes`, and `nodes` rewritten over them."""

    def replace_window(node: exp.Expr) -> exp.Expr | None:
        nonlocal relation
        if not isinstance(node, exp.Window):
            return None
        relation, name = add_window(relation, node)
        return build_column(name)

    rewritten = [rewrite_tree(node, replace_window) for node in nodes]
    return relation, rewritten


def add_window(relation: Relation, window: exp.Expr) -> tuple[Relation, str]:
    validate_clauses(window, ("this", "partition_by", "order", "spec", "over"))
    if (name := derive_name(hash_expression(window), relation.signature)) in relation.columns:
        return relation, name
    label, function = relation.describe(window), window.this
    relation, keys = relation.add_columns(window.args.get("partition_by") or [])
    relation.validate_grouping(keys, f"The PARTITION BY of {label}")
    relation, order = add_sort_keys(
        relation, window.args["order"].expressions if window.args.get("order") else []
    )
    frame = _Frame.from_spec(window.args.get("spec"), order)
    is_ordered = True
    if isinstance(function, RANKING_FUNCTIONS):
        result, column = _compile_ranking(function, order), Column(label, pl.Int64())
    elif isinstance(function, exp.Lag | exp.Lead | exp.FirstValue | exp.LastValue):
        relation, result, column = _compile_navigation(relation, function, frame)
    else:
        call, is_ordered = parse_aggregate(function, relation), not frame.is_whole_partition
        relation, result, column = (
            compile_reduction(relation, call, frame.reduce)
            if is_ordered
            else compile_reduction(relation, call)
        )
    keys = [key for key in dict.fromkeys(keys) if key not in relation.person_aliases]
    operator = Window(relation.operator, name, result, keys, order if is_ordered else None)
    return relation.with_columns(operator, {name: replace(column, label=label)}), name


def _starts_peer_group(order: Sequence[SortKey]) -> pl.Expr:
    changes = (pl.col(key.column).ne_missing(pl.col(key.column).shift()) for key in order)
    return pl.any_horizontal(_ROW_INDEX == 0, *changes)


def _compile_ranking(function: exp.Expr, order: Sequence[SortKey]) -> pl.Expr:
    validate_clauses(function, ["this"] if isinstance(function, exp.Ntile) else [])
    if isinstance(function, exp.RowNumber):
        return _ROW_INDEX + 1
    if isinstance(function, exp.Rank):
        return (_starts_peer_group(order) * _ROW_INDEX).cum_max() + 1
    if isinstance(function, exp.DenseRank):
        return _starts_peer_group(order).cast(pl.Int64).cum_sum()
    if not (tile_count := get_integer(function.this, "The argument of NTILE")):
        raise HushlakeError("The argument of NTILE must be at least 1.")
    size, remainder = _ROW_COUNT // tile_count, _ROW_COUNT % tile_count
    return pl.max_horizontal(_ROW_INDEX // (size + 1), (_ROW_INDEX - remainder) // size) + 1


def _compile_navigation(
    relation: Relation, function: exp.Expr, frame: _Frame
) -> tuple[Relation, pl.Expr, Column]:
    validate_clauses(function, ("this", "offset", "default"))
    arguments = [function.this]
    if default := function.args.get("default"):
        # Both get the type that SQL gives their combination.
        arguments = [
            build_conditional(exp.Boolean(this=flag), function.this, default) for flag in (True, False)
        ]
    relation, names = relation.add_columns(arguments)
    values, source = pl.col(names[0]), relation.columns[names[0]]
    if isinstance(function, exp.Lag | exp.Lead):
        offset = get_integer(
            function.args.get("offset") or exp.Literal.number(1), "The offset of LAG or LEAD"
        )
        offset = offset if isinstance(function, exp.Lag) else -offset
        result = values.shift(offset)
        if default:
            has_row = (_ROW_INDEX - offset).is_between(0, _ROW_COUNT - 1)
            result = pl.when(has_row).then(result).otherwise(pl.col(names[1]))
    else:
        result = values.gather(
            frame.first_index if isinstance(function, exp.FirstValue) else frame.last_index
        )
    column = Column("", source.dtype, source.timezone, masking=source.masking, text_growth=source.text_growth)
    return relation, result, column


@dataclass(frozen=True)
class _Frame:
    """The rows that a window function reads. It always contains the current row, so its indexes are valid."""

    first_index: pl.Expr
    last_index: pl.Expr
    starts_at_first_row: bool
    is_whole_partition: bool

    @classmethod
    def from_spec(cls, spec: exp.Expr | None, order: Sequence[SortKey]) -> _Frame:
        arguments = spec.args if spec else {"kind": "range", "start": "UNBOUNDED", "start_side": "preceding"}
        if spec:
            validate_clauses(spec, ("kind", "start", "start_side", "end", "end_side"))
        kind = str(arguments["kind"]).lower()

        def parse_distance(name: str, side: str) -> int | None:
            bound = arguments.get(name) or "CURRENT ROW"
            if str(bound).upper() == "CURRENT ROW":
                return 0
            is_unbounded = str(bound).upper() == "UNBOUNDED"
            if str(arguments.get(f"{name}_side")).lower() != side or not (is_unbounded or kind == "rows"):
                raise HushlakeError(
                    "A window frame must contain the current row, and only ROWS takes an offset, as in "
                    "ROWS BETWEEN 3 PRECEDING AND CURRENT ROW."
                )
            return None if is_unbounded else get_integer(exp.convert(bound), "The offset of a window frame")

        before, after = parse_distance("start", "preceding"), parse_distance("end", "following")
        first, last = _ROW_INDEX - (before or 0), _ROW_INDEX + (after or 0)
        if kind != "rows":
            is_start = _starts_peer_group(order)
            first = (is_start * _ROW_INDEX).cum_max()
            last = pl.when(is_start.shift(-1, fill_value=True)).then(_ROW_INDEX).backward_fill()
            before, after = (before, after) if order else (None, None)
        return cls(
            _ROW_INDEX * 0 if before is None else first.clip(lower_bound=0),
            _ROW_INDEX * 0 + _ROW_COUNT - 1 if after is None else pl.min_horizontal(last, _ROW_COUNT - 1),
            before is None,
            before is None and after is None,
        )

    def reduce(self, function: str, values: pl.Expr) -> pl.Expr:
        if function == "sum":
            totals = values.cum_sum()
            return totals.gather(self.last_index) - (totals - values).gather(self.first_index)
        if not self.starts_at_first_row:
            raise HushlakeError("The frame of MIN or MAX must start at UNBOUNDED PRECEDING.")
        # Ranks make this work for any type.
        ranks = values.rank("ordinal", descending=function == "min").fill_null(0)
        best_index = (_ROW_INDEX * (ranks == ranks.cum_max())).cum_max()
        return values.gather(best_index.gather(self.last_index))
