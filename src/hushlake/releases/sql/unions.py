"""Compile UNION ALL and VALUES."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl
from sqlglot import exp

from hushlake.errors import HushlakeError
from hushlake.releases.sql.joins import cast_expression
from hushlake.releases.sql.operators import Concatenation, Projection
from hushlake.releases.sql.relation import Column, Relation, validate_same_subject
from hushlake.releases.sql.syntax import build_column, derive_name

Branch = tuple[Relation, list[str]]
"""A relation, and the generated names of its outputs."""


def concatenate_relations(branches: Sequence[Branch]) -> Branch:
    first, first_names = branches[0]
    for relation, names in branches:
        validate_same_subject(first.subject, relation.subject)
        if bool(first.subject) != bool(relation.subject):
            raise HushlakeError("A UNION cannot combine private and public rows: a public row has no person.")
        if len(names) != len(first_names):
            raise HushlakeError(
                "Each branch of a UNION, and each row of VALUES, needs the same number of columns."
            )
    dtypes = [_unify_types(branches, index) for index in range(len(first_names))]
    branches = [
        relation.add_columns(
            build_column(name)
            if relation.columns[name].dtype == dtype
            else cast_expression(build_column(name), dtype)
            for name, dtype in zip(names, dtypes, strict=True)
        )
        for relation, names in branches
    ]
    union_id = derive_name("union", [(relation.signature, names) for relation, names in branches])
    output_names = [derive_name(union_id, index) for index in range(len(dtypes))]
    columns = {
        name: _merge_columns(
            name, [(relation.columns[names[index]], names[index]) for relation, names in branches]
        )
        for index, name in enumerate(output_names)
    }
    sources = [
        Projection(relation.operator, dict(zip(output_names, map(pl.col, names), strict=True)))
        for relation, names in branches
    ]
    warnings = frozenset[str]().union(*(relation.warnings for relation, _ in branches))
    operator = Concatenation(sources, output_names)
    return Relation(operator, columns, frozenset([union_id]), first.subject, warnings), output_names


def _unify_types(branches: Sequence[Branch], index: int) -> pl.DataType:
    by_dtype = {rows.columns[names[index]].dtype: (rows, names[index]) for rows, names in branches}
    if len(by_dtype) == 1:
        return next(iter(by_dtype))
    columns = {name: relation.columns[name] for relation, name in by_dtype.values()}
    first, *others = map(build_column, columns)
    return replace(branches[0][0], columns=columns).compile_expression(
        exp.Coalesce(this=first, expressions=others)
    )[1]


def _merge_columns(name: str, sources: Sequence[tuple[Column, str]]) -> Column:
    columns = [column for column, _ in sources]
    domains = [
        Projection(column.domain, {name: pl.col(source)}) for column, source in sources if column.domain
    ]
    return replace(
        columns[0],
        keys=frozenset.intersection(*(column.keys for column in columns)),
        origin=None,
        read_error=next((column.read_error for column in columns if column.read_error), None),
        is_optional=any(column.is_optional for column in columns),
        text_growth=max(column.text_growth for column in columns),
        domain=Concatenation(domains, [name]) if len(domains) == len(sources) else None,
    )
