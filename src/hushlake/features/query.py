"""Parses window SQL, and rejects any construct that backfill and live windows cannot both compute."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from itertools import chain

import polars as pl
from sqlglot import exp

from hushlake.errors import HushlakeError
from hushlake.features.frames import UNBOUNDED, WindowDefinition, WindowFrame, format_sql, parse_window
from hushlake.tables.sql import syntax

MAX_WINDOWS = 500
MAX_INLINED = 5000
_FUNCTIONS: dict[type[exp.Expr], str] = {
    exp.Count: "count",
    exp.CountIf: "sum",
    exp.Sum: "sum",
    exp.Avg: "avg",
    exp.Min: "min",
    exp.Max: "max",
    exp.Stddev: "stddev",
    exp.StddevSamp: "stddev",
    exp.StddevPop: "stddev_pop",
    exp.Lag: "lag",
}
_CLAUSES = {"joins": "JOIN", "group": "GROUP BY", "order": "ORDER BY outside a window", "laterals": "LATERAL"}


@dataclass(frozen=True)
class WindowCall:
    """One function over one window. The function "rows" is COUNT(*), and has no argument."""

    function: str
    argument: exp.Expr | None
    window: WindowDefinition


@dataclass(frozen=True)
class FeatureQuery:
    """Parsed feature SQL. In `items`, each window call is a placeholder whose name is a key of `calls`."""

    table: str
    items: tuple[tuple[str, exp.Expr], ...]
    calls: Mapping[str, WindowCall]
    known_at: Mapping[str, str]
    timezone: str

    @property
    def time(self) -> str:
        return next(iter(self.calls.values())).window.time

    @property
    def keys(self) -> tuple[tuple[str, ...], ...]:
        return tuple(dict.fromkeys(call.window.keys for call in self.calls.values()))

    @property
    def definition(self) -> str:
        """A signature of the settings that determine which events are retained, ignoring aliases and
        formatting.
        """
        frames = {(call.window.keys, astuple(call.window.frame)) for call in self.calls.values()}
        columns = {name.lower() for name in self.pad_schema({})}
        return repr((self.time, sorted(frames), sorted(columns), sorted(self.known_at.items())))

    def pad_schema(self, schema: Mapping[str, pl.DataType]) -> dict[str, pl.DataType]:
        """Return `schema` plus a Null column for each required column that it lacks."""
        padded, aliases = dict(schema), set()
        required_columns = [self.time, *chain(*self.keys), *chain(*self.known_at.items())]
        for name, node in self.items:
            calls = [self.calls[placeholder.name] for placeholder in node.find_all(exp.Placeholder)]
            for part in (node, *(call.argument for call in calls if call.argument)):
                required_columns += [
                    c.name for c in part.find_all(exp.Column) if c.name.lower() not in aliases
                ]
            aliases.add(name.lower())
        for name in required_columns:
            if find_column(name, padded) is None:
                padded[name] = pl.Null()
        return padded


def find_column(name: str, names: Mapping[str, object]) -> str | None:
    """Return the key of `names` that equals `name`, or else its only case-insensitive match, or None."""
    if name in names:
        return name
    matches = [other for other in names if other.lower() == name.lower()]
    return matches[0] if len(matches) == 1 else None


def parse_feature_sql(sql: str, known_at: Mapping[str, str], timezone: str) -> FeatureQuery:
    select = _parse_select(sql)
    table = _extract_table_name(select)
    named = {window.name.lower(): window for window in select.args.get("windows") or ()}
    if len(named) < len(select.args.get("windows") or ()):
        raise HushlakeError("Two windows have the same name. Rename one.")
    if len(named) > MAX_WINDOWS:
        raise HushlakeError(f"Feature SQL may name {MAX_WINDOWS} windows, which is the limit. Split it up.")
    calls: dict[str, WindowCall] = {}
    items = []
    for item in select.expressions:
        name = item.output_name if isinstance(item, exp.Alias | exp.Column | exp.Star) else format_sql(item)
        node = item.unalias().transform(
            lambda n: _extract_window_call(n, named, calls) if isinstance(n, exp.Window) else n
        )
        _validate_row_expression(node)
        items.append((name, node))
    query = FeatureQuery(table, tuple(items), calls, known_at, timezone)
    _check_aliases(query)
    _validate_query(query)
    return query


def _parse_select(sql: object) -> exp.Select:
    if not isinstance(sql, str):
        raise HushlakeError("Give the feature SQL as text, such as Path('card.sql').read_text().")
    try:
        statements = syntax.parse_statements(sql.removeprefix("\ufeff"))
    except syntax.SqlSyntaxError as error:
        raise HushlakeError(f"The feature SQL {error}.") from None
    if len(statements) != 1 or not isinstance(select := statements[0], exp.Select):
        statement_kinds = " and ".join(statement.key.upper() for statement in statements) or "nothing"
        raise HushlakeError(f"Feature SQL is one SELECT statement, but this holds {statement_kinds}.")
    for clause, value in select.args.items():
        if value and clause not in ("expressions", "from_", "windows"):
            raise HushlakeError(
                f"{_CLAUSES.get(clause, clause.strip('_').upper())} is not supported: every event gets one "
                "row, from one table. To narrow a window, use FILTER (WHERE …)."
            )
    return select


def _extract_table_name(select: exp.Select) -> str:
    """Return the FROM table's name, and remove it from the qualified columns in `select`."""
    table = select.args["from_"].this if select.args.get("from_") else None
    if not isinstance(table, exp.Table) or not isinstance(table.this, exp.Identifier):
        raise HushlakeError("FROM takes the name of one table; subqueries and functions are not supported.")
    if any(table.args.get(part) for part in ("sample", "pivots", "joins")) or table.alias_column_names:
        raise HushlakeError(f"FROM {format_sql(table)} is not supported. Give only the table's name.")
    if select.find(exp.Subquery, exp.Exists):
        raise HushlakeError("Subqueries are not supported. An expression may use an earlier one's alias.")
    for column in list(select.find_all(exp.Column)):
        if column.table.lower() not in ("", table.name.lower(), table.alias.lower()):
            raise HushlakeError(
                f"{format_sql(column)} is not a column of {table.name!r}. Quote a name with a dot."
            )
        column.set("table", None)
        if column.is_star:
            column.replace(column.this)
    return table.name


def _extract_window_call(
    node: exp.Window, named_windows: Mapping[str, exp.Window], calls: dict[str, WindowCall]
) -> exp.Expr:
    """Add the window function `node` to `calls`, and return the expression that replaces it."""
    name, window, function, condition = format_sql(node), parse_window(node, named_windows), node.this, None
    if isinstance(function, exp.Filter):
        function, condition = function.this, function.expression.this
    if function.find(exp.Window) or (condition and condition.find(exp.Window)):
        raise HushlakeError(f"{name} has a window inside a window, which is not supported.")
    if modifier := function.find(exp.IgnoreNulls, exp.Order):
        modifier_name = "ORDER BY inside a function" if isinstance(modifier, exp.Order) else "IGNORE NULLS"
        raise HushlakeError(f"{modifier_name} is not supported, in {name}.")
    if type(function) not in _FUNCTIONS:
        raise HushlakeError(
            f"{format_sql(function).partition('(')[0].upper()} is not supported over a window. Use COUNT, "
            "COUNT(DISTINCT), COUNT_IF, SUM, AVG, MIN, MAX, STDDEV, STDDEV_POP or LAG."
        )
    kind, argument = _parse_function(function)
    if condition:
        if kind == "lag":
            raise HushlakeError(f"FILTER is not supported on LAG, in {name}. Use MAX with FILTER.")
        kind = "count" if kind == "rows" else kind
        argument = exp.case().when(condition, argument or exp.Literal.number(1))
    if argument:
        _validate_row_expression(exp.paren(argument))
    if kind == "lag":
        offset = function.args.get("offset") or exp.Literal.number(1)
        if not (isinstance(offset, exp.Literal) and offset.is_int):
            raise HushlakeError(f"LAG's offset must be a whole number, 0 or more, in {name}.")
        row_offset = min(int(offset.name), UNBOUNDED)
        window = replace(window, frame=WindowFrame(row_offset, row_offset, by_rows=True), is_temporal=None)
    calls[name] = WindowCall(kind, argument, window)
    if default := function.args.get("default"):
        calls[f"rows of {name}"] = WindowCall("rows", None, window)
        missing = exp.Placeholder(this=f"rows of {name}").eq(0)
        return exp.case().when(missing, default).else_(exp.Placeholder(this=name))
    return exp.Placeholder(this=name)


def _parse_function(function: exp.Expr) -> tuple[str, exp.Expr | None]:
    kind, argument = _FUNCTIONS[type(function)], function.this
    if isinstance(argument, exp.Distinct):
        if kind != "count" or len(argument.expressions) != 1:
            raise HushlakeError(
                f"{format_sql(function)} is not supported. DISTINCT goes with COUNT of one value."
            )
        return "distinct", argument.expressions[0]
    if function.expressions or function.args.get("count"):
        raise HushlakeError(f"{format_sql(function)} is not supported. Give it one argument.")
    if kind == "count" and (argument is None or isinstance(argument, exp.Star)):
        return "rows", None
    return kind, exp.cast(argument, "boolean") if isinstance(function, exp.CountIf) else argument


def _validate_row_expression(node: exp.Expr) -> None:
    if aggregate := node.find(exp.AggFunc):
        raise HushlakeError(f"{format_sql(aggregate)} needs a window of its own. Add OVER (…) to it.")
    if (star := node.find(exp.Star)) and (star is not node or any(star.args.values())):
        raise HushlakeError(f"{format_sql(node)} is not supported. Use * alone, or name the columns.")


def _check_aliases(query: FeatureQuery) -> None:
    """Limit the size and depth of expanded aliases, which can double with each level of nesting."""
    expanded_sizes: dict[str, tuple[int, int]] = {}  # Each output's node count and depth after expansion.
    for name, node in query.items:
        calls = (query.calls.get(child.name) for child in node.find_all(exp.Placeholder))
        parts = [node, *(call.argument for call in calls if call and call.argument)]
        nodes = [child for part in parts for child in part.walk()]
        references = [c for c in nodes if isinstance(c, exp.Column) and c.name.lower() in expanded_sizes]
        inlined = sum(expanded_sizes[reference.name.lower()][0] for reference in references)
        depth = max(
            [
                *(child.depth for child in nodes),
                *(u.depth + expanded_sizes[u.name.lower()][1] for u in references),
            ]
        )
        if inlined > MAX_INLINED or depth > syntax.MAX_DEPTH:
            raise HushlakeError(
                f"With its aliases written out, {name!r} has over {MAX_INLINED:,} parts or "
                f"{syntax.MAX_DEPTH} steps, which is the limit. Build it from fewer aliases."
            )
        expanded_sizes[name.lower()] = len(nodes) + inlined, depth


def _validate_query(query: FeatureQuery) -> None:
    if not query.calls:
        raise HushlakeError("The feature SQL has no window function. Add one, such as COUNT(*) OVER (…).")
    times = {call.window.time.lower() for call in query.calls.values()}
    if len(times) > 1:
        raise HushlakeError(f"All windows must ORDER BY one column, not {' and '.join(sorted(times))}.")
    for item in query.items:
        if any(node.name not in query.calls for node in item[1].find_all(exp.Placeholder)):
            raise HushlakeError(f"Parameters are not supported, in {item[0]}. Write the value in the SQL.")
    if duplicate_names := [
        name for name, count in Counter(name for name, _ in query.items).items() if count > 1
    ]:
        raise HushlakeError(f"Two outputs are named {duplicate_names[0]!r}. Rename one with AS.")
    columns_outside_calls = times | {key.lower() for keys in query.keys for key in keys}
    columns_outside_calls |= {
        column.name.lower() for _, node in query.items for column in node.find_all(exp.Column)
    }
    arguments = [call.argument for call in query.calls.values() if call.argument]
    columns_inside_calls = {column.name.lower() for node in arguments for column in node.find_all(exp.Column)}
    for label, known_at_column in query.known_at.items():
        if label.lower() in columns_outside_calls:
            raise HushlakeError(
                f"{label!r} is not known when its event happens, so it may appear only inside a window "
                "aggregate. Anywhere else it would leak into training."
            )
        if known_at_column.lower() in (columns_outside_calls | columns_inside_calls) - times:
            raise HushlakeError(
                f"{known_at_column!r} gives away the label {label!r}. Take it out of the SQL."
            )
