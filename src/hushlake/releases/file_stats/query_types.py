"""Infer the type of each text column from how a query uses it. No row is read, so no row affects a type."""

import re
from collections import defaultdict
from collections.abc import Iterator

import polars as pl
from sqlglot import exp

from hushlake import dp, tables
from hushlake.errors import HushlakeError
from hushlake.releases.query_key import find_term_columns, parse_term
from hushlake.tables.sql import arithmetic, calendar, strings

KEY = "key"
"""Text that is only grouped by or compared for equality."""
CLOCK = "clock"
"""A time or a timestamp, of which only the time of day is used."""
_UNKNOWN, _ANY, _INTERVAL = "unknown", "any", "interval"
_ORDERINGS = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.Least, exp.Greatest)
_EQUALITIES = (exp.EQ, exp.NEQ, exp.In, exp.NullSafeEQ, exp.NullSafeNEQ)
_CHOICES = (exp.Coalesce, exp.Nullif, exp.Least, exp.Greatest, exp.If, exp.Case)
_LITERAL_PATTERNS = {
    "int": r"-?(?:0|[1-9]\d{0,14})",
    "float": r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?",
    "bool": r"(?i:true|false)",
    "date": r"\d{4}-\d\d-\d\d",
    "timestamp": r"\d{4}-\d\d-\d\d(?:[T ]\d\d:.*)?",
    "time": r"\d\d?:\d\d[\d:.]*",
}
# Of two uses of one column, the type that serves both.
_COMBINED = {
    frozenset(pair): combined
    for *pair, combined in [
        ("int", "float", "float"),
        ("bool", "float", "bool"),
        ("date", "timestamp", "timestamp"),
        (CLOCK, "timestamp", "timestamp"),
        (CLOCK, "time", "time"),
        (CLOCK, "text", "text"),
        (CLOCK, KEY, "text"),
    ]
}


def infer_query_types(query: dp.Query, schema: pl.Schema, untyped: list[str]) -> dict[str, str]:
    """The type of each `untyped` column that `query` reads: a column type, `KEY` or `CLOCK`."""
    uses = defaultdict[str, list[str]](list)
    for text, result_type in _list_terms(query):
        tree = parse_term(text, schema)
        try:
            tables.list_expression_columns(tree, schema)
        except HushlakeError:  # The query's own check reports it.
            continue
        for node in tree.find_all(exp.Column):
            # Of `a` and `a.b`, the longer name is the column.
            name = max(find_term_columns(node.sql("duckdb"), schema), key=len, default=None)
            if name in untyped:
                uses[name].append(_TermContext(schema, untyped, result_type).infer_type(node))
    return {name: _combine_uses(name, set(types) - {_ANY}) for name, types in uses.items()}


def _list_terms(query: dp.Query) -> Iterator[tuple[str, str]]:
    for index, text in enumerate(query.by):
        keys = {str(row[index]) for row in query.public_partitions or () if row[index] is not None}
        yield text, _infer_literal_type(keys) or KEY
    if query.where:
        yield query.where, "bool"
    for metric in query.metrics:
        if metric.column:
            yield metric.column, KEY if metric.kind == "distinct" else "float"


def _infer_literal_type(texts: set[str]) -> str | None:
    matching = (name for name, form in _LITERAL_PATTERNS.items() if all(re.fullmatch(form, t) for t in texts))
    return next(matching, None) if texts else None


def _combine_uses(name: str, types: set[str]) -> str:
    if types - {KEY, CLOCK}:
        types.discard(KEY)
    for pair, combined in _COMBINED.items():
        if pair <= types:
            types = types - pair | {combined}
    if len(types) > 1 or types & {_UNKNOWN, _INTERVAL}:
        raise HushlakeError(
            f"The question does not determine the type of column {name!r}, and the rows must not. Declare it "
            f'with --type "{name}=TYPE", where TYPE is int, float, bool, date, time, timestamp or text.'
        )
    return min(types, default="text")


class _TermContext:
    """One key, filter or value, whose result is of `result_type`."""

    def __init__(self, schema: pl.Schema, untyped: list[str], result_type: str) -> None:
        self._schema, self._untyped, self._result_type = schema, untyped, result_type

    def infer_type(self, node: exp.Expr) -> str:
        """The type that the enclosing expression needs `node` to have."""
        parent = node.parent
        if parent is None:
            return self._result_type
        if isinstance(parent, exp.Paren | exp.Alias):
            return self.infer_type(parent)
        if isinstance(parent, exp.Connector | exp.Not):
            return "bool"
        if isinstance(parent, exp.Is):
            return "bool" if isinstance(parent.expression, exp.Boolean) else _ANY
        if isinstance(parent, exp.If) and node.arg_key == "this":
            return KEY if isinstance(parent.parent, exp.Case) and parent.parent.this else "bool"
        if isinstance(parent, exp.Case) and node.arg_key == "this":
            return self._find_type([branch.this for branch in parent.args["ifs"]]) or KEY
        if isinstance(parent, (*_ORDERINGS, *_EQUALITIES, *_CHOICES)):
            return self._infer_operand_type(node, parent)
        if isinstance(parent, exp.Cast):
            return self._infer_cast_type(parent.to)
        if isinstance(parent, exp.Add | exp.Sub):
            return self._infer_summand_type(node, parent)
        return self._infer_argument_type(node, parent)

    def _infer_operand_type(self, node: exp.Expr, parent: exp.Expr) -> str:
        is_conditional = isinstance(parent, exp.If | exp.Case)
        operands = [
            operand for operand in parent.iter_expressions() if operand is not node and not is_conditional
        ]
        operand_type = self._find_type(operands)
        if isinstance(parent, _CHOICES) and operand_type in (None, "text"):
            operand_type = self.infer_type(parent)
        is_ordering = isinstance(parent, _ORDERINGS)
        if operand_type == "text" and is_ordering:
            texts = {operand.name for operand in operands if operand.is_string}
            return "float" if _infer_literal_type(texts) in ("int", "float") else "text"
        return _UNKNOWN if is_ordering and operand_type in (None, KEY) else operand_type or KEY

    def _infer_summand_type(self, node: exp.Expr, parent: exp.Expr) -> str:
        other_type = self._find_type(
            [operand for operand in parent.iter_expressions() if operand is not node]
        )
        result_type = self.infer_type(parent)
        if other_type in (_INTERVAL, "timestamp"):
            return "timestamp"
        if result_type in (_INTERVAL, "timestamp", CLOCK):
            return "timestamp" if other_type is None and isinstance(parent, exp.Sub) else _UNKNOWN
        return _UNKNOWN if result_type == _UNKNOWN and parent.find_ancestor(exp.IntDiv) else "float"

    def _infer_argument_type(self, node: exp.Expr, parent: exp.Expr) -> str:
        if isinstance(parent, exp.IntDiv):
            return _UNKNOWN  # `//` truncates integers only.
        if isinstance(parent, exp.Hour | exp.Minute | exp.Second):
            return CLOCK
        function = parent.name.lower() if isinstance(parent, exp.Anonymous) else type(parent)
        if isinstance(parent, exp.Extract) or function in ("date_part", "datepart"):
            unit = next(parent.iter_expressions()).name.lower()
            return CLOCK if unit.startswith(("hour", "min", "sec")) else "timestamp"
        if isinstance(parent, exp.UnixToTime | exp.DateFromParts | exp.Interval):
            return "float"
        if function in calendar.FUNCTIONS or isinstance(parent, exp.DateAdd):
            return "text" if isinstance(parent, exp.StrToTime) else "timestamp"
        if function in arithmetic.FUNCTIONS:
            return _UNKNOWN if parent.find_ancestor(exp.IntDiv) else "float"
        return _ANY if function in strings.FUNCTIONS and node.arg_key in ("start", "length") else "text"

    @staticmethod
    def _infer_cast_type(target: exp.DataType) -> str:
        if target.is_type("time"):
            return CLOCK
        if target.is_type(*exp.DataType.TEMPORAL_TYPES):
            return "timestamp"
        return "float" if target.is_type(*exp.DataType.REAL_TYPES) else _ANY

    def _find_type(self, nodes: list[exp.Expr]) -> str | None:
        """The type of the first of `nodes` that has one of its own."""
        return next(filter(None, (self._get_type(node.unnest()) for node in nodes)), None)

    def _get_type(self, node: exp.Expr) -> str | None:
        if node.is_string:
            literal_type = _infer_literal_type({node.name}) or ""
            return {"date": "timestamp", "timestamp": "timestamp", "time": "time"}.get(literal_type, "text")
        if isinstance(node, exp.Interval):
            return _INTERVAL
        if isinstance(node, exp.Literal) and node.is_int and abs(int(node.name)) >= 2**53:
            return "text"  # A float would round a long id. SQL compares text with an integer exactly.
        try:
            expression = tables.row_expression(node, self._schema)
        except HushlakeError:  # The query's own check reports it, once the types are known.
            return None
        dtype = pl.LazyFrame(schema=self._schema).select(expression.alias("term")).collect_schema()["term"]
        if dtype == pl.String:
            return None if isinstance(node, (exp.Column, *_CHOICES)) and self._reads_untyped(node) else "text"
        names = {pl.Boolean: "bool", pl.Date: "timestamp", pl.Datetime: "timestamp", pl.Time: "time"}
        names |= {pl.Duration: _INTERVAL}
        return "float" if dtype.is_numeric() else names.get(dtype.base_type())

    def _reads_untyped(self, node: exp.Expr) -> bool:
        return bool(find_term_columns(node.sql("duckdb"), self._untyped))
