"""Helpers on sqlglot trees. In a bound tree, each column has the unique name that `derive_name` gave it."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterator

from sqlglot import ErrorLevel, exp

from hushlake.errors import HushlakeError

MAX_EXPRESSION_NODES = 3000
NAME_PATTERN = r"c[0-9a-f]{24}"
_COMMUTATIVE = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Add, exp.Mul)
_CLAUSE_NAMES = {"method": "This join method", "db": "A schema name", "except_": "EXCLUDE"}
_MIRRORED = {exp.GT: "lt", exp.GTE: "lte"}


def derive_name(*parts: object) -> str:
    """Return a column name that depends only on `parts`, so that equal computations get equal names."""
    return "c" + hashlib.sha256(json.dumps(parts, default=sorted).encode()).hexdigest()[:24]


def build_column(name: str) -> exp.Expr:
    return exp.column(name, quoted=True)


def build_conditional(condition: exp.Expr, value: exp.Expr, default: exp.Expr | None = None) -> exp.Expr:
    return exp.Case(
        ifs=[exp.If(this=condition.copy(), true=value.copy())], default=default and default.copy()
    )


def list_columns(node: exp.Expr) -> list[str]:
    return list(dict.fromkeys(column.name for column in node.find_all(exp.Column, bfs=False)))


def strip_parentheses(node: exp.Expr) -> exp.Expr:
    return strip_parentheses(node.this) if isinstance(node, exp.Paren) else node


def format_sql(node: exp.Expr) -> str:
    return node.sql("duckdb", unsupported_level=ErrorLevel.IGNORE, comments=False)


def rewrite_tree(node: exp.Expr, replace: Callable[[exp.Expr], exp.Expr | None]) -> exp.Expr:
    """Return a copy of `node` in which each outermost subtree that `replace` handles is replaced."""
    node_count = 0

    def rewrite(value: object) -> object:
        nonlocal node_count
        if not isinstance(value, exp.Expr):
            return [rewrite(item) for item in value] if isinstance(value, list) else value
        replacement = replace(value)
        node_count += 1 if replacement is None else sum(1 for _ in replacement.walk())
        if node_count > MAX_EXPRESSION_NODES:
            raise HushlakeError(f"An expression has over {MAX_EXPRESSION_NODES:,} terms, which is the limit.")
        if replacement is not None:
            return replacement.copy()
        return type(value)(**{name: rewrite(argument) for name, argument in value.args.items()})

    result = rewrite(node)
    assert isinstance(result, exp.Expr)
    return result


def hash_expression(node: object) -> str:
    """Hash a bound tree, ignoring parentheses, the case of keywords and the order of commutative operands."""
    if isinstance(node, list):
        return derive_name([hash_expression(item) for item in node])
    if not isinstance(node, exp.Expr):
        return str(node)
    match node:
        case exp.Paren():
            return hash_expression(node.this)
        case exp.Column():
            return node.name
        case exp.Var():
            return node.name.casefold()
        case exp.Anonymous():
            return derive_name(node.name.casefold(), hash_expression(node.expressions))
        case exp.And() | exp.Or():
            return derive_name(node.key, {hash_expression(part) for part in _flatten(node, type(node))})
        case exp.In():
            return derive_name("in", hash_expression(node.this), set(map(hash_expression, node.expressions)))
        case exp.GT() | exp.GTE() | exp.LT() | exp.LTE():
            operands = [hash_expression(node.this), hash_expression(node.expression)]
            mirrored = _MIRRORED.get(type(node))
            return derive_name(mirrored or node.key, operands[::-1] if mirrored else operands)
    if isinstance(node, _COMMUTATIVE):
        return derive_name(node.key, sorted([hash_expression(node.this), hash_expression(node.expression)]))
    return derive_name(
        node.key, sorted((key, hash_expression(item)) for key, item in node.args.items() if item)
    )


def _flatten(node: exp.Expr, connector: type[exp.Expr]) -> Iterator[exp.Expr]:
    node = strip_parentheses(node)
    if isinstance(node, connector):
        yield from _flatten(node.this, connector)
        yield from _flatten(node.expression, connector)
    else:
        yield node


def split_conjunction(node: exp.Expr | None) -> list[exp.Expr]:
    return [] if node is None else list(_flatten(node, exp.And))


def list_implied_conditions(node: exp.Expr) -> list[exp.Expr]:
    """Return conditions whose conjunction is the bound `node`.

    A condition that every branch of an OR has is listed separately, since it may be a join key.
    """
    if isinstance(node, exp.Between) and not node.args.get("symmetric"):
        return [
            exp.GTE(this=node.this.copy(), expression=node.args["low"].copy()),
            exp.LTE(this=node.this.copy(), expression=node.args["high"].copy()),
        ]
    if not isinstance(node, exp.Or):
        return [node]
    first, *others = (
        {hash_expression(part): part for part in split_conjunction(branch)}
        for branch in _flatten(node, exp.Or)
    )
    return [*(part.copy() for key, part in first.items() if all(key in other for other in others)), node]


def list_outcomes(node: exp.Expr) -> list[exp.Expr]:
    """Return the expressions of which a CASE or IF yields one. Any other node yields itself."""
    node = strip_parentheses(node)
    if isinstance(node, exp.Case):
        branches = [*(branch.args["true"] for branch in node.args["ifs"]), node.args.get("default")]
    elif isinstance(node, exp.If):
        branches = [node.args["true"], node.args.get("false")]
    else:
        return [node]
    return [outcome for branch in branches for outcome in list_outcomes(branch or exp.Null())]


def validate_clauses(node: exp.Expr, supported: Collection[str]) -> None:
    """Raise if `node` has an argument outside `supported`, which would otherwise be ignored silently."""
    for name, value in node.args.items():
        if value and name not in supported:
            clause = _CLAUSE_NAMES.get(name, name.strip("_").upper())
            raise HushlakeError(f"{clause} is not supported in {format_sql(node)[:120]}.")


def get_integer(node: exp.Expr, description: str) -> int:
    if not (isinstance(node, exp.Literal) and node.name.isdecimal() and len(node.name) < 10):
        raise HushlakeError(f"{description} must be an integer literal from 0 to 999,999,999.")
    return int(node.name)
