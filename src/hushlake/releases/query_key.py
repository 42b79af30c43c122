"""Normalize a query to one canonical text, so that a repeated query is recognised and not charged again."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress

from sqlglot import exp

from hushlake import dp
from hushlake.dp.rows import split_alias
from hushlake.tables.sql.syntax import SqlSyntaxError, parse_statements


def normalize_question(query: dp.Query, columns: Collection[str], **context: object) -> str:
    """Return the canonical text of `query`.

    It ignores case, spacing, quotes, brackets, and the order of metrics and of public partitions.
    """
    settings = json.loads(query.replace(composition=None, joint_cost=None).to_json())
    settings["by"] = [_normalize_node(parse_term(text, columns)) for text in query.by]
    settings["where"] = query.where and _normalize_node(parse_term(query.where, columns))
    for metric in settings["metrics"]:
        metric["column"] = metric.get("column") and _normalize_node(parse_term(metric["column"], columns))
    settings["metrics"] = sorted(json.dumps(metric, sort_keys=True) for metric in settings["metrics"])
    return json.dumps([settings, context], sort_keys=True)


def describe_spelling(query: dp.Query, columns: Collection[str]) -> str:
    """Return what `normalize_question` ignores but a release depends on: JSON key case and comments."""
    names = {name.casefold() for name in columns}

    def describe_term(text: str | None) -> list[str]:
        parts = []
        for node in parse_term(text, columns).walk(bfs=False) if text else ():
            parts += node.comments or []
            if isinstance(node, exp.Dot):
                parts.append(node.expression.name)
            elif isinstance(node, exp.Column):
                path = [part.name for part in node.parts]
                ends = (end for end in range(len(path), 0, -1) if ".".join(path[:end]).casefold() in names)
                parts += path[next(ends, 1) :]
        return parts

    metrics = sorted(
        json.dumps([metric.kind, metric.bounds, parts])
        for metric in query.metrics
        if (parts := describe_term(metric.column))
    )
    return json.dumps([[describe_term(text) for text in (*query.by, query.where)], metrics])


def iter_terms(query: dp.Query) -> Iterator[str]:
    """Every column name or expression in a query."""
    yield from filter(None, (*query.by, query.where, *(metric.column for metric in query.metrics)))


def parse_term(text: str, columns: Collection[str]) -> exp.Expr:
    """A term as dp reads it: a column's bare name or else SQL, with or without `AS name`."""
    names = {name.casefold() for name in columns}
    if text.strip().casefold() not in names:
        for index in range(len(text)):
            if text[index : index + 4].upper() == " AS " and text[:index].strip().casefold() in names:
                return exp.Alias(this=parse_term(text[:index], columns), alias=text[index + 4 :].strip(' "'))
        with suppress(SqlSyntaxError):  # The query's own check says what is wrong with it.
            if trees := parse_statements(text):
                return trees[0]
        # dp accepts aliases that the SQL parser does not.
        sql, alias = split_alias(text)
        if alias:
            return exp.Alias(this=parse_term(sql, columns), alias=alias)
    return exp.column(text.strip(), quoted=True)


def find_term_columns(text: str, columns: Collection[str]) -> list[str]:
    """The columns that a term reads. A name that is none of them is left to the query's own check."""
    referenced_names = set()
    for node in parse_term(text, columns).find_all(exp.Column):
        parts = [part.name.casefold() for part in node.parts]
        referenced_names |= {".".join(parts[:end]) for end in range(1, len(parts) + 1)}
    return [name for name in columns if name.casefold() in referenced_names]


def _normalize_node(node: object) -> object:
    if isinstance(node, exp.Paren):
        return _normalize_node(node.this)
    if isinstance(node, exp.Identifier | exp.Var):
        return node.name.casefold()
    if isinstance(node, exp.Alias):
        return {"alias": node.alias, "of": _normalize_node(node.this)}
    if isinstance(node, exp.Anonymous):
        return {node.name.lower(): _normalize_node(node.expressions)}
    if isinstance(node, exp.Expr):
        return {node.key: {name: _normalize_node(part) for name, part in node.args.items() if part}}
    return [_normalize_node(child) for child in node] if isinstance(node, list) else str(node)
