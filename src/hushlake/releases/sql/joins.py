"""Compile joins. A join of two private relations must already be within one person by its own condition."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl
from sqlglot import exp

from hushlake.errors import HushlakeError
from hushlake.releases.sql.operators import (
    MAX_PAIRS_PER_PERSON,
    Attribution,
    Concatenation,
    Join,
    Operator,
    Scan,
)
from hushlake.releases.sql.relation import (
    PERSON_KEY,
    Column,
    KeyPart,
    Relation,
    find_complete_keys,
    validate_same_subject,
)
from hushlake.releases.sql.syntax import derive_name, list_columns, strip_parentheses

_SQL_TYPES = {pl.Int64: "BIGINT", pl.Float64: "DOUBLE", pl.Datetime: "TIMESTAMP", pl.Date: "DATE"}
_SQL_TYPES |= {pl.Time: "TIME", pl.Boolean: "BOOLEAN", pl.String: "TEXT"}
_PAIR_LIMIT_WARNING = (
    f"A many-to-many join leaves out any person who has over {MAX_PAIRS_PER_PERSON:,} pairs of rows in it. "
    "If people can have thousands of rows, group one side by the person first, or use a window."
)


def split_conditions(
    conditions: Sequence[exp.Expr], *relations: Relation
) -> tuple[list[exp.Expr], list[exp.Expr]]:
    """Return the `conditions` that read only columns of `relations`, and the others."""
    names = {name for relation in relations for name in relation.columns}
    applicable, others = list[exp.Expr](), list[exp.Expr]()
    for condition in conditions:
        (applicable if names.issuperset(list_columns(condition)) else others).append(condition)
    return applicable, others


def cast_expression(node: exp.Expr, dtype: pl.DataType) -> exp.Expr:
    if dtype.base_type() not in _SQL_TYPES:
        raise HushlakeError(f"A value cannot be converted to {dtype.base_type()}. Use CAST on both sides.")
    return exp.Cast(this=node.copy(), to=exp.DataType.build(_SQL_TYPES[dtype.base_type()], "duckdb"))


def _match_equality(condition: exp.Expr, left: Relation, right: Relation) -> tuple[exp.Expr, exp.Expr] | None:
    """Return the left and right operands of `condition`, if it equates a value from each relation."""
    if isinstance(condition, exp.EQ):
        operands = strip_parentheses(condition.this), strip_parentheses(condition.expression)
        for first, second in (operands, operands[::-1]):
            first_names, second_names = set(list_columns(first)), set(list_columns(second))
            is_split = first_names <= left.columns.keys() and second_names <= right.columns.keys()
            if first_names and second_names and is_split:
                return first, second
    return None


def _find_shared_keys(
    left: Relation, right: Relation, conditions: Sequence[exp.Expr]
) -> dict[KeyPart, set[str | None]]:
    """Return the person keys that `conditions` equate, each with the person tables of its two columns."""
    parts: dict[KeyPart, set[str | None]] = {}
    for condition in conditions:
        match _match_equality(condition, left, right):
            case exp.Column() as first, exp.Column() as second:
                columns = left.columns[first.name], right.columns[second.name]
                for part in columns[0].keys & columns[1].keys:
                    parts[part] = {column.person_table for column in columns}
    return {part: parts[part] for part in find_complete_keys(parts)}


def join_all(relations: Sequence[Relation], conditions: Sequence[exp.Expr]) -> Relation:
    """Return the inner join of `relations`, in an order in which each join has keys if one exists."""
    pending, inputs = [], {id(condition): list_columns(condition) for condition in conditions}
    for relation in relations:
        applicable, conditions = split_conditions(conditions, relation)
        pending.append(relation.filter_rows(applicable))

    def rank_pair(pair: tuple[int, int]) -> tuple[int, bool]:
        left, right = pending[pair[0]], pending[pair[1]]
        candidates = [
            condition
            for condition in conditions
            if all(name in left.columns or name in right.columns for name in inputs[id(condition)])
        ]
        has_keys = any(_match_equality(condition, left, right) for condition in candidates)
        if right.subject:
            rank = 1 if _find_shared_keys(left, right, candidates) else 5
        elif left.subject:
            rank = 2 if has_keys else 3
        else:
            # Public tables are joined first, so that a filter on one narrows the partitions of another.
            rank = 0 if has_keys else 4
        return rank, isinstance(left.operator, Attribution)

    while len(pending) > 1:
        pairs = [
            (first, second)
            for first, left in enumerate(pending)
            for second, right in enumerate(pending)
            if first != second and (left.subject or not right.subject)
        ]
        first, second = min(pairs, key=rank_pair)
        applicable, conditions = split_conditions(conditions, pending[first], pending[second])
        pending[first] = join_relations(pending[first], pending[second], applicable)
        del pending[second]
    return pending[0]


def build_join(
    left: Relation,
    right: Relation,
    conditions: Sequence[exp.Expr],
    *,
    is_subquery: bool = False,
    require_key: bool = True,
) -> tuple[Join, frozenset[str]]:
    """Return the inner join operator for `conditions`, and the warnings about its meaning."""
    warnings, shared_keys = left.warnings | right.warnings, {}
    if right.subject:
        validate_same_subject(left.subject, right.subject)
        if left.subject is None:
            raise HushlakeError(
                f"Whether a public row has a match in {right.subject.table!r} depends on many people. Start "
                "from the private table: groups from a public table are reported even if they are empty."
            )
        shared_keys = _find_shared_keys(left, right, conditions)
        if require_key and not shared_keys:
            raise HushlakeError(
                f"Combining the rows of {left.subject.table!r} and {right.subject.table!r} in this way would "
                f"mix people. Equate their person columns, such as {left.subject.person}, or join along a "
                "`references` column that stays within one person."
            )
        tables = sorted(map(str, min(shared_keys.values(), key=len, default=())))
        if PERSON_KEY not in shared_keys and len(tables) > 1:
            warnings |= {
                f"Rows of {tables[0]} and {tables[1]} were joined only where they have the same person. "
                "Add that equality to the join to confirm it."
            }
    both = replace(left, columns={**left.columns, **right.columns})
    keys, residual = [], []
    for condition in conditions:
        both.compile_predicate([condition])
        if (operands := _match_equality(condition, left, right)) is None:
            residual.append(condition)
            continue
        if len({both.compile_expression(operand)[1] for operand in operands}) > 1:
            common = both.compile_expression(
                exp.Coalesce(this=operands[0].copy(), expressions=[operands[1].copy()])
            )
            operands = cast_expression(operands[0], common[1]), cast_expression(operands[1], common[1])
        (left, left_key), (right, right_key) = left.add_column(operands[0]), right.add_column(operands[1])
        keys.append((left_key, right_key))
    predicate = both.compile_predicate(residual) if residual else None
    is_many_to_many = not (
        left.is_unique_on([key for key, _ in keys]) or right.is_unique_on([key for _, key in keys])
    )
    may_expand = is_many_to_many and (bool(residual) or not is_subquery)
    if left.subject and may_expand and (PERSON_KEY in shared_keys or not keys):
        warnings |= {_PAIR_LIMIT_WARNING}
    join = Join(
        left.operator,
        right.operator,
        keys,
        predicate,
        person_aliases=both.person_aliases,
        is_parent_join=_is_parent_join(left, right, keys),
    )
    return join, warnings


def _is_parent_join(left: Relation, right: Relation, keys: Sequence[tuple[str, str]]) -> bool:
    child = right.operator
    if not isinstance(child, Attribution) or len(child.keys) > 1:
        return False
    return any(
        key == child.keys[0] and left.columns[other].origin == child.parent_origin for other, key in keys
    )


def join_relations(
    left: Relation, right: Relation, conditions: Sequence[exp.Expr], is_outer: bool = False
) -> Relation:
    right_conditions, conditions = split_conditions(conditions, right)
    right = right.filter_rows(right_conditions)
    join, warnings = build_join(left, right, conditions)
    columns = dict(right.columns)
    if left.subject and not right.subject:
        columns = {name: replace(column, domain=right.operator) for name, column in columns.items()}
    signature = left.signature | right.signature | left.hash_conditions(conditions)
    if is_outer:
        columns = _make_optional(columns)
        signature = left.signature | {
            derive_name("left join", right.signature, left.hash_conditions(conditions))
        }
    operator = replace(join, is_outer=is_outer)
    unique_keys = frozenset[frozenset[str]]()
    if right.is_unique_on([key for _, key in join.keys]):
        unique_keys |= left.unique_keys
    if left.is_unique_on([key for key, _ in join.keys]):
        unique_keys |= right.unique_keys
    return Relation(operator, {**left.columns, **columns}, signature, left.subject, warnings, unique_keys)


def _make_optional(columns: Mapping[str, Column]) -> dict[str, Column]:
    """Return the columns on the right of a left join, each with null added to its domain."""
    domains: dict[Operator | None, Operator | None] = {None: None}
    for domain in {column.domain for column in columns.values()}:
        if domain is not None:
            schema = {name: column.dtype for name, column in columns.items() if column.domain is domain}
            null_row = Scan(pl.LazyFrame(schema=schema).clear(1), is_public=True)
            domains[domain] = Concatenation([domain, null_row], list(schema))
    return {
        name: replace(column, is_optional=True, domain=domains[column.domain])
        for name, column in columns.items()
    }
