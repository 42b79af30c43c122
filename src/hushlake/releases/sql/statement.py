"""Split a SELECT into per-person rows, one private aggregation, and post-processing steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from math import prod

import polars as pl
from sqlglot import exp

from hushlake.errors import HushlakeError
from hushlake.releases.sql.aggregates import has_aggregate, replace_aggregates
from hushlake.releases.sql.environment import Environment, rename_outputs
from hushlake.releases.sql.measures import Measure, Measures
from hushlake.releases.sql.relation import Column, Relation
from hushlake.releases.sql.scope import Field
from hushlake.releases.sql.select import SelectBlock
from hushlake.releases.sql.syntax import (
    build_column,
    derive_name,
    get_integer,
    hash_expression,
    strip_parentheses,
    validate_clauses,
)
from hushlake.releases.sql.tables import TableCatalog
from hushlake.tables.sql.syntax import SqlSyntaxError, parse_statements

MAX_SQL_CHARACTERS = 20_000
MAX_GROUPING_SETS = 64


@dataclass(frozen=True)
class OutputStep:
    """The clauses of one SELECT that read only released values. All expressions are bound."""

    condition: exp.Expr
    qualify: exp.Expr
    outputs: Sequence[tuple[str, exp.Expr]]
    is_distinct: bool
    order: Sequence[exp.Expr]
    offset: int
    limit: int | None


@dataclass(frozen=True)
class Statement:
    rows: Relation
    """The input of the private aggregation."""
    keys: dict[str, exp.Expr]
    """The expression of each key column, in the order of GROUP BY."""
    measures: dict[str, Measure]
    grouping_sets: Sequence[frozenset[str]]
    steps: Sequence[OutputStep]


def get_output_name(step_index: int, position: int) -> str:
    return derive_name("output", step_index, position)


def get_grouping_flag(key: str) -> str:
    """Return the name of the column that is 1 in a subtotal over `key`, and otherwise 0."""
    return derive_name("grouping", key)


def compile_statement(sql: str, catalog: TableCatalog) -> Statement:
    if not isinstance(sql, str) or len(sql) > MAX_SQL_CHARACTERS:
        raise HushlakeError(f"A query must be SQL text of at most {MAX_SQL_CHARACTERS:,} characters.")
    try:
        trees = parse_statements(sql)
    except SqlSyntaxError as error:
        raise HushlakeError(f"The query {error}.") from None
    if len(trees) != 1:
        raise HushlakeError("A query must be exactly one SELECT statement.")
    return _compile_select(trees[0], Environment(catalog))


def _compile_select(select: exp.Expr, environment: Environment) -> Statement:
    if not isinstance(select, exp.Select):
        raise HushlakeError(
            "A query must be one SELECT with aggregates. Put a UNION ALL in a subquery of it."
        )
    is_grouped = select.args.get("group") or any(map(has_aggregate, select.expressions))
    source = clause.this if (clause := select.args.get("from_")) else None
    is_projection = not (is_grouped or select.args.get("distinct") or select.args.get("joins"))
    if is_projection and source and (definition := environment.add_ctes(select).find_query(source)):
        inner = _compile_select(definition[0].this, definition[1])
        return _add_outer_step(inner, select, environment, [definition[0], source])
    block = SelectBlock(select, environment)
    if not (is_grouped or select.args.get("distinct")):
        raise HushlakeError(
            "The outermost SELECT must aggregate, as in COUNT(*), SUM(column) or GROUP BY. "
            "Individual rows are never released."
        )
    return _compile_aggregation(block, bool(is_grouped))


def _add_outer_step(
    inner: Statement, select: exp.Expr, environment: Environment, aliases: Sequence[exp.Expr]
) -> Statement:
    """Compile a SELECT that only filters, sorts and computes on the result of the aggregation `inner`."""
    step_index = len(inner.steps) - 1
    names = [
        (name, get_output_name(step_index, index)) for index, (name, _) in enumerate(inner.steps[-1].outputs)
    ]
    for alias in aliases:
        names = rename_outputs(names, alias)
    fields = [
        Field(aliases[-1].alias_or_name, name, column, Column(name, pl.Null())) for name, column in names
    ]
    select = select.copy()
    clauses = [*select.expressions, *(select.args.get(name) for name in ("where", "qualify", "order"))]
    if select.args.get("having") or any(clause and clause.find(exp.Query) for clause in clauses):
        raise HushlakeError("A SELECT over released values cannot have HAVING or a subquery. Use a window.")
    select.set("having", select.args.pop("where", None))
    block = SelectBlock(select, environment, source=(inner.rows, fields))
    return replace(inner, steps=[*inner.steps, _bind_step(block)])


def _bind_step(block: SelectBlock) -> OutputStep:
    outputs, arguments = block.bind_outputs(), block.select.args
    by_name = {name.casefold(): node for name, node in outputs}
    order = []
    for item in arguments["order"].expressions if arguments.get("order") else ():
        validate_clauses(item, ("this", "desc", "nulls_first"))
        key = item.this
        if isinstance(key, exp.Var):  # ORDER BY ALL
            nodes = [node for _, node in outputs]
        elif isinstance(key, exp.Column) and not key.table and key.name.casefold() in by_name:
            nodes = [by_name[key.name.casefold()]]
        else:
            nodes = [block.bind_key(key, outputs)]
        order += [exp.Ordered(**item.args | {"this": node.copy()}) for node in nodes]

    def get_row_count(name: str) -> int | None:
        if clause := arguments.get(name):
            validate_clauses(clause, ["expression"])
        return get_integer(clause.expression, name.upper()) if clause else None

    condition, qualify = block.bind_clause("having"), block.bind_clause("qualify")
    is_distinct = bool(arguments.get("distinct"))
    return OutputStep(
        condition, qualify, outputs, is_distinct, order, get_row_count("offset") or 0, get_row_count("limit")
    )


def _compile_aggregation(block: SelectBlock, is_grouped: bool) -> Statement:
    step, group = _bind_step(block), block.select.args.get("group")
    if not is_grouped or (group and group.args.get("all")):
        expression_sets = [
            [node for _, node in step.outputs if not has_aggregate(node) and node.find(exp.Column)]
        ]
    else:
        if group:
            validate_clauses(group, ["expressions"])
        alternatives = [_expand_grouping(item) for item in group.expressions] if group else []
        _validate_set_count(prod(map(len, alternatives)))
        sets = [[node for part in parts for node in part] for parts in product(*alternatives)]
        bound = {id(node): block.bind_key(node, list(step.outputs)) for nodes in sets for node in nodes}
        expression_sets = [[bound[id(node)] for node in nodes] for nodes in sets]
    relation, keys, grouping_sets = block.relation, dict[str, exp.Expr](), []
    if relation.subject is None:
        raise HushlakeError(
            "The query reads no private table, so it needs no privacy budget. Use `hushlake search`."
        )
    for nodes in expression_sets:
        relation, names = relation.add_columns(nodes)
        for name in names:
            if relation.columns[name].dtype == pl.Duration:
                raise HushlakeError(
                    f"The key {relation.columns[name].label} is an interval. Use date_diff or epoch."
                )
        keys |= zip(names, map(strip_parentheses, nodes), strict=True)
        grouping_sets.append(frozenset(names))
    key_names = {hash_expression(node): name for name, node in keys.items()}
    measures = Measures(
        relation, list(keys), has_subtotals=any(len(names) < len(keys) for names in grouping_sets)
    )

    def replace_call(node: exp.Expr) -> exp.Expr:
        if not isinstance(node, exp.Grouping):
            return measures.add_call(node)
        mask: exp.Expr = exp.Literal.number(0)
        for argument in node.expressions:
            if (name := key_names.get(hash_expression(argument))) is None:
                raise HushlakeError("Each argument of GROUPING must be in GROUP BY.")
            shifted = exp.Mul(this=mask, expression=exp.Literal.number(2))
            mask = exp.Paren(this=exp.Add(this=shifted, expression=build_column(get_grouping_flag(name))))
        return mask

    def rewrite(node: exp.Expr) -> exp.Expr:
        return replace_aggregates(node, relation, key_names, replace_call)

    step = replace(
        step,
        outputs=[(name, rewrite(node)) for name, node in step.outputs],
        condition=rewrite(step.condition),
        qualify=rewrite(step.qualify),
        order=[rewrite(item) for item in step.order],
    )
    return Statement(measures.relation, keys, measures.by_name, grouping_sets, [step])


def _expand_grouping(item: exp.Expr) -> list[list[exp.Expr]]:
    """Return the grouping sets of one item of GROUP BY."""
    if isinstance(item, exp.GroupingSets):
        return [nodes for element in item.expressions for nodes in _expand_grouping(element)]
    if not isinstance(item, exp.Rollup | exp.Cube):
        return [list(item.expressions) if isinstance(item, exp.Tuple) else [strip_parentheses(item)]]
    elements = [_expand_grouping(element)[0] for element in item.expressions]
    if not elements:
        raise HushlakeError("ROLLUP and CUBE need their keys in parentheses, as in GROUP BY ROLLUP (a, b).")
    sizes = range(len(elements), -1, -1)
    if isinstance(item, exp.Rollup):
        selections: list[Sequence[list[exp.Expr]]] = [elements[:size] for size in sizes]
    else:
        _validate_set_count(2 ** len(elements))
        selections = [selection for size in sizes for selection in combinations(elements, size)]
    return [[node for element in selection for node in element] for selection in selections]


def _validate_set_count(set_count: int) -> None:
    if set_count > MAX_GROUPING_SETS:
        raise HushlakeError(f"GROUP BY has over {MAX_GROUPING_SETS} grouping sets, which is the limit.")
