"""Compile the clauses of a SELECT, and the queries nested in it, to relations."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl
from sqlglot import exp

from hushlake.errors import HushlakeError
from hushlake.releases.sql.aggregates import group_rows, has_aggregate
from hushlake.releases.sql.environment import Environment, rename_outputs
from hushlake.releases.sql.joins import join_all, join_relations, split_conditions
from hushlake.releases.sql.operators import Scan
from hushlake.releases.sql.relation import Column, Relation
from hushlake.releases.sql.scope import (
    Field,
    build_unknown_column_error,
    expand_star,
    find_fields,
    resolve_column,
)
from hushlake.releases.sql.subqueries import Subquery, add_subquery
from hushlake.releases.sql.syntax import (
    build_column,
    derive_name,
    format_sql,
    get_integer,
    list_implied_conditions,
    rewrite_tree,
    split_conjunction,
    validate_clauses,
)
from hushlake.releases.sql.unions import concatenate_relations
from hushlake.releases.sql.windows import replace_windows

_SELECT_CLAUSES = {"with_", "distinct", "expressions", "from_", "joins", "where", "group", "having"}
_SELECT_CLAUSES |= {"windows", "qualify", "order", "limit", "offset"}

Outputs = list[tuple[str, exp.Expr]]
"""The names and bound expressions of a select list."""


def compile_source(source: exp.Expr, environment: Environment) -> tuple[Relation, list[Field]]:
    if definition := environment.find_query(source):
        relation, names = compile_query(definition[0].this, definition[1])
        names = rename_outputs(names, definition[0])
    elif isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier):
        relation, stored_names = environment.catalog.scan_table(source.name)
        names = list(stored_names.items())
    elif isinstance(source, exp.Values):
        rows = [row.expressions if isinstance(row, exp.Tuple) else [row] for row in source.expressions]
        if any(value.find(exp.Column, exp.Query) for row in rows for value in row):
            raise HushlakeError("VALUES takes only constants.")
        single_row = _build_single_row(environment)
        relation, generated_names = concatenate_relations([single_row.add_columns(row) for row in rows])
        names = [(f"col{index}", name) for index, name in enumerate(generated_names)]
    else:
        raise HushlakeError(
            f"FROM takes tables of the project, subqueries and VALUES, not {format_sql(source)[:120]}."
        )
    fields = [
        Field(source.alias_or_name, name, generated_name, relation.columns[generated_name])
        for name, generated_name in rename_outputs(names, source)
    ]
    return relation, fields


def _build_single_row(environment: Environment) -> Relation:
    name = derive_name("single row", next(environment.source_counter))
    operator = Scan(pl.LazyFrame({name: [True]}), is_public=True)
    return Relation(operator, {name: Column("true", pl.Boolean())}, frozenset([name]))


def compile_query(query: exp.Expr, environment: Environment) -> tuple[Relation, list[tuple[str, str]]]:
    """Compile a nested query. Return its relation, and the name and generated name of each output."""
    if query.args.get("limit") or query.args.get("offset"):
        raise HushlakeError(
            "LIMIT in a subquery would mix people: whether a row is kept would depend on other people. "
            "Filter on ROW_NUMBER() OVER (PARTITION BY the person ORDER BY …) instead."
        )
    if isinstance(query, exp.Subquery):
        validate_clauses(query, ["this"])
        return compile_query(query.this, environment)
    if isinstance(query, exp.Union):
        validate_clauses(query, ("this", "expression", "distinct", "order", "with_"))
        branches = [
            compile_query(part, environment.add_ctes(query)) for part in (query.this, query.expression)
        ]
        relation, names = concatenate_relations(
            [(rows, [name for _, name in items]) for rows, items in branches]
        )
        if query.args.get("distinct"):
            relation, _ = group_rows(
                relation, [build_column(name) for name in names], [], "UNION without ALL"
            )
        return relation, [(label, name) for (label, _), name in zip(branches[0][1], names, strict=True)]
    if not isinstance(query, exp.Select):
        raise HushlakeError(f"A subquery must be a SELECT or a UNION, not {format_sql(query)[:120]}.")
    return SelectBlock(query, environment).compile_rows()


class SelectBlock:
    """One SELECT. The constructor compiles FROM and WHERE, and binding a subquery adds a column."""

    def __init__(
        self,
        select: exp.Expr,
        environment: Environment,
        outer_fields: Sequence[Field] = (),
        source: tuple[Relation, list[Field]] | None = None,
    ) -> None:
        """`source` replaces the first item of FROM."""
        validate_clauses(select, _SELECT_CLAUSES)
        if distinct := select.args.get("distinct"):
            validate_clauses(distinct, ())
        self.select, self._environment = select, environment.add_ctes(select)
        self._aliases = {
            item.alias.casefold(): item.this for item in select.expressions if isinstance(item, exp.Alias)
        }
        self._bound_aliases: dict[str, exp.Expr] = {}
        if source is None and (clause := select.args.get("from_")):
            source = compile_source(clause.this, self._environment)
        self.relation, self.fields = source or (_build_single_row(environment), [])
        self.correlations: list[exp.Expr] = []
        """The conditions of WHERE that read `outer_fields`. They are not applied to `relation`."""
        self._compile_joins(outer_fields)

    def _compile_joins(self, outer_fields: Sequence[Field]) -> None:
        conditions, deferred = list[exp.Expr](), list[exp.Expr]()

        def bind_conditions(node: exp.Expr | None, bound: list[exp.Expr], unbound: list[exp.Expr]) -> None:
            for part in split_conjunction(node):
                if part.find(exp.Query):
                    unbound.append(part)
                else:
                    bound += list_implied_conditions(self.bind(part, outer_fields))

        steps: list[tuple[Relation, list[exp.Expr] | None]] = []
        for join in self.select.args.get("joins") or ():
            validate_clauses(join, ("this", "on", "using", "side", "kind"))
            if join.side not in ("", "LEFT") or join.kind not in ("", "INNER", "OUTER", "CROSS"):
                raise HushlakeError(
                    f"{join.side or join.kind} JOIN is not supported. Use JOIN, LEFT JOIN or EXISTS."
                )
            relation, fields = compile_source(join.this, self._environment)
            join_conditions = self._add_fields(fields, join.args.get("using") or ())
            subquery_conditions: list[exp.Expr] = []
            bind_conditions(join.args.get("on"), join_conditions, subquery_conditions)
            if join.side and subquery_conditions:
                raise HushlakeError(
                    "The ON of a LEFT JOIN cannot contain a subquery. Filter the joined table first."
                )
            steps.append((relation, join_conditions if join.side else None))
            conditions += [] if join.side else join_conditions
            deferred += subquery_conditions
        bind_conditions((where := self.select.args.get("where")) and where.this, conditions, deferred)

        inner_relations = [self.relation]
        for relation, outer_conditions in steps:
            if outer_conditions is None:
                inner_relations.append(relation)
                continue
            applicable, conditions = split_conditions(conditions, *inner_relations)
            left = join_all(inner_relations, applicable)
            if split_conditions(outer_conditions, left, relation)[1]:
                raise HushlakeError("The ON of a LEFT JOIN can read only the tables joined so far.")
            inner_relations = [join_relations(left, relation, outer_conditions, is_outer=True)]
        applicable, self.correlations = split_conditions(conditions, *inner_relations)
        self.relation = join_all(inner_relations, applicable)
        bound = [self.bind(condition, is_filter=True) for condition in deferred]
        self.relation = self.relation.filter_rows(bound)

    def _add_fields(self, fields: list[Field], using: Sequence[exp.Expr]) -> list[exp.Expr]:
        """Add the fields of a joined table to the scope, and return the conditions of its USING."""
        conditions: list[exp.Expr] = []
        for identifier in using:
            column = exp.Column(this=exp.to_identifier(identifier.name))
            if (right := resolve_column(fields, column)) is None:
                raise build_unknown_column_error(fields, column)
            conditions.append(exp.EQ(this=self.bind(column), expression=right))
            merged = find_fields(fields, identifier.name)
            fields = [replace(item, is_merged=True) if item in merged else item for item in fields]
        self.fields = [*self.fields, *fields]
        return conditions

    def bind(self, node: exp.Expr, outer_fields: Sequence[Field] = (), is_filter: bool = False) -> exp.Expr:
        """Resolve the names and subqueries in `node`. With `is_filter`, a null result is as good as false."""

        def bind_node(child: exp.Expr) -> exp.Expr | None:
            match child:
                case exp.Column() if self._prefers_alias(child):
                    return self._bind_alias(child)
                case exp.Column():
                    column = resolve_column(self.fields, child) or resolve_column(outer_fields, child)
                    return column or self._bind_alias(child)
                case exp.Any() | exp.All():
                    raise HushlakeError("ANY and ALL are not supported. Use IN or EXISTS.")
                case exp.Exists() | exp.Subquery():
                    return self._bind_subquery(child.this, isinstance(child, exp.Exists))
                case exp.In() if child.args.get("query"):
                    operand = self.bind(child.this)
                    return self._bind_subquery(
                        child.args["query"], False, operand, is_filter and child is node
                    )
                case exp.Query():
                    raise HushlakeError(f"The subquery {format_sql(child)[:120]} is not supported here.")
                case exp.Anonymous() if child.name.lower() == "mean" and len(child.expressions) == 1:
                    return exp.Avg(this=self.bind(child.expressions[0]))
                case exp.Window() if child.args.get("alias"):
                    return self.bind(self._expand_named_window(child))
            return None

        return rewrite_tree(node, bind_node)

    def _prefers_alias(self, column: exp.Column) -> bool:
        """Whether `column` is the alias of an aggregate, in HAVING or ORDER BY and outside any aggregate."""
        alias = None if column.table else self._bound_aliases.get(column.name.casefold())
        enclosing = column.find_ancestor(exp.AggFunc, exp.Filter, exp.WithinGroup, exp.Select)
        clause = column.find_ancestor(exp.Having, exp.Order, exp.Select)
        return bool(alias and has_aggregate(alias)) and enclosing is self.select and clause is not self.select

    def _bind_alias(self, column: exp.Column) -> exp.Expr:
        name = column.name.casefold()
        if column.table or not (name in self._aliases or name in self._bound_aliases):
            raise build_unknown_column_error(self.fields, column)
        if name in self._aliases:  # Removed first, so that a cycle ends in an unknown column.
            if self._aliases[name].find(exp.Query):
                raise HushlakeError(f"The alias {column.name!r} of a subquery is used before its definition.")
            self._bound_aliases[name] = exp.Paren(this=self.bind(self._aliases.pop(name)))
        return self._bound_aliases[name]

    def _expand_named_window(self, window: exp.Expr) -> exp.Expr:
        for definition in self.select.args.get("windows") or ():
            if definition.name.casefold() == window.alias.casefold():
                validate_clauses(definition, ("this", "partition_by", "order", "spec"))
                own_arguments = {key: value for key, value in window.copy().args.items() if value}
                return exp.Window(**definition.copy().args | own_arguments | {"alias": None})
        raise HushlakeError(f"There is no WINDOW {window.alias!r}.")

    def _bind_subquery(
        self, query: exp.Expr, is_exists: bool, operand: exp.Expr | None = None, is_filter: bool = False
    ) -> exp.Expr:
        while isinstance(query, exp.Subquery) and not query.args.get("limit"):
            query = query.this
        if is_exists and (limit := query.args.get("limit")) and get_integer(limit.expression, "LIMIT"):
            query = query.copy()
            query.set("limit", None)
        clauses = ("group", "having", "qualify", "limit", "offset")
        has_window = any(item.find(exp.Window) for item in query.expressions)
        if isinstance(query, exp.Select) and not has_window and not any(map(query.args.get, clauses)):
            block = SelectBlock(query, self._environment, self.fields)
            outputs = [node for _, node in block.bind_outputs()]
            subquery = Subquery(block.relation, block.correlations, outputs)
        else:
            relation, names = compile_query(query, self._environment)
            subquery = Subquery(relation, [], [build_column(name) for _, name in names])
        self.relation, result = add_subquery(self.relation, subquery, is_exists, operand, is_filter)
        return result

    def bind_outputs(self) -> Outputs:
        outputs: Outputs = []
        for item in self.select.expressions:
            if isinstance(item, exp.Star) or (isinstance(item, exp.Column) and item.is_star):
                outputs += [
                    (entry.name, build_column(entry.generated_name))
                    for entry in expand_star(self.fields, item)
                ]
                continue
            node, name = self.bind(item.unalias()), item.alias
            if isinstance(item, exp.Alias):
                self._aliases.pop(name.casefold(), None)
                self._bound_aliases[name.casefold()] = exp.Paren(this=node.copy())
            elif isinstance(item, exp.Column):
                name = next(
                    (entry.name for entry in find_fields(self.fields, item.name, item.table or None)),
                    item.name,
                )
            outputs.append((name or format_sql(item), node))
        if not outputs:
            raise HushlakeError("SELECT needs at least one column that the role may read.")
        return outputs

    def bind_key(self, node: exp.Expr, outputs: Outputs) -> exp.Expr:
        """Bind an item of GROUP BY or ORDER BY, which may be the position of one of `outputs`."""
        if not (isinstance(node, exp.Literal) and node.is_number):
            return self.bind(node)
        if not 1 <= (position := get_integer(node, "A column position")) <= len(outputs):
            raise HushlakeError(f"The column position {position} must be from 1 to {len(outputs)}.")
        return outputs[position - 1][1].copy()

    def bind_clause(self, name: str) -> exp.Expr:
        """Bind HAVING or QUALIFY. An absent one is TRUE."""
        clause = self.select.args.get(name)
        return self.bind(clause.this) if clause else exp.true()

    def compile_rows(self) -> tuple[Relation, list[tuple[str, str]]]:
        """Compile the remaining clauses as steps within one person."""
        outputs = self.bind_outputs()
        nodes = [self.bind_clause("having"), self.bind_clause("qualify"), *(node for _, node in outputs)]
        group = self.select.args.get("group")
        if group and group.find(exp.Rollup, exp.Cube, exp.GroupingSets):
            raise HushlakeError("ROLLUP, CUBE and GROUPING SETS are supported only in the final aggregation.")
        keys = [self.bind_key(key, outputs) for key in group.expressions] if group else []
        if group and group.args.get("all"):
            keys = [node for _, node in outputs if not has_aggregate(node)]
        relation = self.relation
        if group or any(map(has_aggregate, nodes)):
            relation, nodes = group_rows(relation, keys, nodes, "The GROUP BY of a subquery")
        if self.select.args.get("having"):
            relation = relation.filter_rows(nodes[:1])
        relation, (qualify, *nodes) = replace_windows(relation, nodes[1:])
        if self.select.args.get("qualify"):
            relation = relation.filter_rows([qualify])
        relation, names = relation.add_columns(nodes)
        if self.select.args.get("distinct"):
            relation, _ = group_rows(relation, [build_column(name) for name in names], [], "SELECT DISTINCT")
        return relation, [(label, name) for (label, _), name in zip(outputs, names, strict=True)]
