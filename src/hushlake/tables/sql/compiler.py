"""Parse a row expression, resolve its columns, and reject anything that depends on other rows."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import polars as pl
import sqlglot
from sqlglot import exp

from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.tables.columns import select_column
from hushlake.tables.options import check_timezone
from hushlake.tables.sql import arithmetic, calendar, logic, strings
from hushlake.tables.sql.json_text import extract_member
from hushlake.tables.sql.syntax import MAX_DEPTH, SqlSyntaxError, parse_statements
from hushlake.tables.sql.values import CallContext, SqlValue, UnsupportedExpressionError, load_value

_FUNCTIONS = logic.FUNCTIONS | arithmetic.FUNCTIONS | strings.FUNCTIONS | calendar.FUNCTIONS
_FORBIDDEN_NODES: dict[tuple[type[exp.Expr], ...], str] = {
    (exp.Window,): "a window depends on other rows",
    (exp.AggFunc,): "an aggregate depends on other rows",
    (exp.Query,): "a subquery depends on other rows",
    (
        exp.Rand,
        exp.Uuid,
        exp.CurrentDate,
        exp.CurrentTime,
        exp.CurrentTimestamp,
    ): "it differs from run to run",
}
_VOLATILE_FUNCTIONS = ("now", "today", "get_current_timestamp", "current_localtimestamp")


def row_expression(sql: str | exp.Expr, schema: Mapping[str, Any], timezone: str = "UTC") -> pl.Expr:
    """Compile a row-wise SQL expression. For any row, the result is a value or null, never an error.

    An unquoted column name, even with spaces, selects that column. `timezone` applies to naive timestamps
    and to the computation of hours and days.

    >>> frame = pl.DataFrame({"Time entered": ["9:30AM", "soon"]})
    >>> frame.select(row_expression('hour("Time entered")', frame.schema)).to_series().to_list()
    [9, None]
    """
    check_timezone(timezone)
    tree = _parse_expression(sql, schema)
    if isinstance(tree, exp.Column) and len(tree.parts) == 1:
        return select_column(_resolve_column(tree, schema)[0])
    value = _Compiler(schema, timezone).compile(tree)
    result = value.expr.cast(pl.Duration("us")) if value.kind == "interval" else value.expr
    # Evaluate on one null row, so that type errors are raised before any data is read.
    probe_columns = {
        name: pl.Series(dtype=schema[name]).clear(1) for name in list_expression_columns(tree, schema)
    }
    try:
        pl.DataFrame(probe_columns).select(result)
    except pl.exceptions.PolarsError as error:
        raise HushlakeError(f"Cannot compute {_format_node(tree)}: {str(error).splitlines()[0]}") from None
    return result.alias(sql if isinstance(sql, str) else sql.sql("duckdb"))


def list_expression_columns(sql: str | exp.Expr, schema: Collection[str]) -> list[str]:
    """Return the columns that `sql` reads, as spelled in `schema`, which may be a list of names."""
    columns = _parse_expression(sql, schema).find_all(exp.Column, bfs=False)
    return list(dict.fromkeys(_resolve_column(node, schema)[0] for node in columns))


def _parse_expression(sql: str | exp.Expr, schema: Collection[str]) -> exp.Expr:
    if isinstance(sql, str):
        name = _match_name(sql if sql in schema else sql.strip(), schema)
        tree = exp.column(name, quoted=True) if name is not None else _parse_text(sql, schema)
    else:
        tree = sql
    for node in tree.walk():
        for node_types, reason in _FORBIDDEN_NODES.items():
            if isinstance(node, node_types):
                raise HushlakeError(f"{_format_node(node)} cannot be part of a row expression: {reason}.")
        if isinstance(node, exp.Anonymous) and node.name.lower() in _VOLATILE_FUNCTIONS:
            raise HushlakeError(
                f"{_format_node(node)} cannot be part of a row expression: it differs from run to run."
            )
    return tree


def _parse_text(sql: str, schema: Collection[str]) -> exp.Expr:
    try:
        trees = parse_statements(sql)
    except SqlSyntaxError:
        trees = []
    if len(trees) != 1 or isinstance(trees[0], exp.Alias | exp.Aliases | exp.Command):
        raise HushlakeError(
            f"{sql[:200]!r} is neither a column nor one SQL expression. Inside an expression, put names "
            f'that have spaces in double quotes: hour("Time entered"). '
            f"{build_unknown_name_error('column', sql[:200], schema)}"
        )
    return trees[0]


def _match_name(name: str, names: Collection[str]) -> str | None:
    """Return the exact match of `name` in `names`, else the unique case-insensitive match, else None."""
    if name in names:
        return name
    matches = [candidate for candidate in names if candidate.casefold() == name.casefold()]
    return matches[0] if len(matches) == 1 else None


def _resolve_column(node: exp.Column, schema: Collection[str]) -> tuple[str, list[str]]:
    """Return the column name that `node` refers to, and the struct field path that follows it."""
    parts = [part.name for part in node.parts]
    for split in range(len(parts), 0, -1):
        name = _match_name(".".join(parts[:split]), schema)
        if name is not None:
            return name, parts[split:]
    raise build_unknown_name_error("column", ".".join(parts), schema)


def _format_node(node: exp.Expr) -> str:
    text = node.sql("duckdb", unsupported_level=sqlglot.ErrorLevel.IGNORE)
    return text if len(text) <= 120 else text[:120] + "…"


class _Compiler:
    def __init__(self, schema: Mapping[str, Any], zone: str) -> None:
        self._schema, self._zone, self._depth = schema, zone, 0
        self._compiled_nodes: dict[int, tuple[exp.Expr, SqlValue]] = {}

    def compile(self, node: exp.Expr) -> SqlValue:
        if id(node) not in self._compiled_nodes:
            self._depth += 1
            if self._depth > MAX_DEPTH:
                raise HushlakeError(f"An expression may nest {MAX_DEPTH} steps deep. Split this one up.")
            try:
                self._compiled_nodes[id(node)] = node, self._compile_node(node)
            except UnsupportedExpressionError as error:
                raise HushlakeError(f"Cannot compute {_format_node(node)}: {error}.") from None
            self._depth -= 1
        return self._compiled_nodes[id(node)][1]

    def _compile_node(self, node: exp.Expr) -> SqlValue:
        match node:
            case exp.Paren() | exp.Alias():
                return self.compile(node.this)
            case exp.Null():
                return SqlValue(pl.lit(None), "null")
            case exp.Boolean():
                return SqlValue(pl.lit(node.this, pl.Boolean), "bool")
            case exp.Literal():
                return _compile_literal(node)
            case exp.Column():
                name, fields = _resolve_column(node, self._schema)
                value = load_value(select_column(name), pl.Series(dtype=self._schema[name]).dtype, self._zone)
                for field in fields:
                    value = self._compile_member(value, field)
                return value
            case exp.Dot(expression=exp.Identifier()) | exp.StructExtract(expression=exp.Literal()):
                return self._compile_member(self.compile(node.this), node.expression.name)
            case exp.Bracket(expressions=[index]):
                return self._compile_member(self.compile(node.this), self.compile(index).constant)
        function = _FUNCTIONS.get(node.name.lower() if isinstance(node, exp.Anonymous) else type(node))
        if function is None:
            raise UnsupportedExpressionError("it is not a supported function or operator")
        return function(CallContext(node, self._zone, self.compile))

    def _compile_member(self, value: SqlValue, key: object) -> SqlValue:
        if isinstance(value.dtype, pl.Struct) and isinstance(key, str):
            fields = {field.name: field.dtype for field in value.dtype.fields}
            name = _match_name(key, fields)
            if name is None:
                raise build_unknown_name_error("field", key, fields)
            # Renamed, since Polars takes a field called * or ^a$ for a pattern.
            renamed_struct = value.expr.struct.rename_fields([f"f{index}" for index in range(len(fields))])
            member, dtype = renamed_struct.struct.field(f"f{list(fields).index(name)}"), fields[name]
        elif isinstance(value.dtype, pl.List) and isinstance(key, int) and 0 < abs(key) < 2**31:
            member, dtype = value.expr.list.get(key - (key > 0), null_on_oob=True), value.dtype.inner
        elif value.kind == "text" and (isinstance(key, str) or (isinstance(key, int) and 0 < key < 2**31)):
            return SqlValue(extract_member(value.expr, key), "text")
        else:
            raise UnsupportedExpressionError(
                "it needs a struct and a field's name, or a list and a position from 1"
            )
        return load_value(member, pl.Series(dtype=dtype).dtype, self._zone)


def _compile_literal(node: exp.Literal) -> SqlValue:
    if node.is_string:
        return SqlValue(pl.lit(node.name, pl.String), "text", constant=node.name)
    if node.name.lstrip("-").isdecimal() and len(node.name) < 21 and abs(int(node.name)) < 2**63:
        return SqlValue(pl.lit(int(node.name), pl.Int64), "int", constant=int(node.name))
    try:
        number = float(node.name)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UnsupportedExpressionError("it is not a finite number")
    return SqlValue(pl.lit(number, pl.Float64), "float", constant=number)
