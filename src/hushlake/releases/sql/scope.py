"""Resolve the names of a SELECT, case-insensitively, to generated column names."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from hushlake.errors import HushlakeError
from hushlake.releases.sql.relation import Column
from hushlake.releases.sql.syntax import build_column, validate_clauses
from hushlake.releases.sql.tables import UnknownNameError


@dataclass(frozen=True)
class Field:
    """A column as a FROM clause exposes it."""

    qualifier: str
    name: str
    generated_name: str
    column: Column
    is_merged: bool = False
    """It is the right side of USING, so only a qualified name selects it."""


def find_fields(fields: Sequence[Field], name: str, qualifier: str | None = None) -> list[Field]:
    return [
        field
        for field in fields
        if field.name.casefold() == name.casefold()
        and (not field.is_merged if qualifier is None else field.qualifier.casefold() == qualifier.casefold())
    ]


def resolve_column(fields: Sequence[Field], node: exp.Column) -> exp.Expr | None:
    """Return the bound column that `node` names, with any JSON path after it, or None if there is none."""
    parts = [part.name for part in node.parts]
    candidates = [(find_fields(fields, parts[1], parts[0]), parts[2:])] if len(parts) > 1 else []
    candidates += [(find_fields(fields, ".".join(parts)), []), (find_fields(fields, parts[0]), parts[1:])]
    for matches, path in candidates:
        if len({field.generated_name for field in matches}) > 1:
            raise HushlakeError(
                f"Column {matches[0].name!r} is ambiguous. Put its table's name before it, with a dot."
            )
        if matches:
            if matches[0].column.read_error:
                raise HushlakeError(matches[0].column.read_error)
            result = build_column(matches[0].generated_name)
            for key in path:
                result = exp.Dot(this=result, expression=exp.to_identifier(key, quoted=True))
            return result
    return None


def build_unknown_column_error(fields: Sequence[Field], node: exp.Column) -> UnknownNameError:
    names = [f"{field.qualifier}.{field.name}" if node.table else field.name for field in fields]
    return UnknownNameError.from_name(
        "column", ".".join(part.name for part in node.parts), dict.fromkeys(names)
    )


def expand_star(fields: Sequence[Field], node: exp.Expr) -> list[Field]:
    """Return the fields that `*` or `table.*` selects."""
    validate_clauses(node.this if isinstance(node, exp.Column) else node, ())
    if not isinstance(node, exp.Column):
        return [field for field in fields if not field.is_merged]
    if selected := [field for field in fields if field.qualifier.casefold() == node.table.casefold()]:
        return selected
    raise UnknownNameError.from_name("table", node.table, dict.fromkeys(field.qualifier for field in fields))
