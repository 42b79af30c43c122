"""`references` and `public`: which columns hold the same key, and the checks that span tables."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hushlake.config.tables import TableConfig
from hushlake.errors import build_unknown_name_error

Tables = Mapping[str, TableConfig]
KEY_SETTINGS = ("type", "pii", "action")
"""The settings that a `references` column takes from its target."""


class ColumnName(NamedTuple):
    table: str
    column: str

    def __str__(self) -> str:
        return f"{self.table}.{self.column}"


def iterate_references(tables: Tables) -> Iterator[tuple[ColumnName, ColumnName]]:
    """Yield each `references` column with its target, in the order of hushlake.toml."""
    for table, config in tables.items():
        for column in config.columns:
            if target := get_target(tables, ColumnName(table, column)):
                yield ColumnName(table, column), target


def get_target(tables: Tables, name: ColumnName) -> ColumnName | None:
    column = tables[name.table].columns.get(name.column)
    return ColumnName(*column.references.split(".", 1)) if column and column.references else None


def find_root_key(tables: Tables, name: ColumnName) -> ColumnName:
    """Return the column at the end of the chain of references from `name`, whose masking all of them share.

    The root of a cycle is its first column by name.
    """
    chain = [name]
    while target := get_target(tables, chain[-1]):
        if target in chain:
            return min(chain[chain.index(target) :])
        chain.append(target)
    return chain[-1]


def list_parents_first(tables: Tables) -> list[str]:
    """Order the tables so that each follows those that it references, except in a cycle."""
    visited, order = set[str](), list[str]()

    def visit_table(table: str) -> None:
        if table not in visited:
            visited.add(table)
            for column in tables[table].columns:
                if target := get_target(tables, ColumnName(table, column)):
                    visit_table(target.table)
            order.append(table)

    for table in tables:
        visit_table(table)
    return order


def validate_references(tables: Tables) -> None:
    for name, target in iterate_references(tables):
        location = f"tables.{name.table}.columns.{name.column}"
        if target.table not in tables:
            raise ValueError(f"{location}: {build_unknown_name_error('table', target.table, tables)}")
        config = tables[target.table]
        declared = [*config.columns, *filter(None, [config.person]), *config.id_columns]
        if target.column not in declared:
            raise ValueError(
                f"{location} references a column that [tables.{target.table}.columns] does not declare. "
                f"{build_unknown_name_error('column', target.column, dict.fromkeys(declared))}"
            )
        if name == target:
            raise ValueError(f"{location} references itself. Name the column whose values it holds.")
        if tables[name.table].public and not config.public:
            raise ValueError(
                f"{location} references {target}, so the rows of {name.table!r} are public only if those of "
                f"{target.table!r} are. Set public = true on both tables, or on neither."
            )
        subjects = {table.subject.casefold() for table in (config, tables[name.table]) if table.subject}
        if (name.column, target.column) == (tables[name.table].person, config.person) and len(subjects) > 1:
            raise ValueError(
                f"{location} is the person and references the person {target}, so both tables are about the "
                "same people. Give them the same `subject`."
            )
        if config.public and name.column == tables[name.table].person:
            raise ValueError(
                f"{location} is the person and references {target}, so {target.table!r} is about people. "
                f"Remove public = true from [tables.{target.table}]."
            )
    for name, _ in iterate_references(tables):
        root = find_root_key(tables, name)
        column, root_column = (tables[key.table].columns.get(key.column) for key in (name, root))
        for setting in KEY_SETTINGS:
            if getattr(column, setting) not in (None, getattr(root_column, setting, None)):
                raise ValueError(
                    f"tables.{name.table}.columns.{name.column} takes its `{setting}` from {root}, which it "
                    f"references. Remove `{setting}` from it, or set the same on {root}."
                )


def to_singular(noun: str) -> str:
    return re.sub(r"(?<!s)s$|(?<=ss)es$", "", re.sub("ies$", "y", noun))


def normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def list_key_aliases(key: ColumnName) -> set[str]:
    """Return the normalized names that refer to `key` by its table, such as `customerid`."""
    nouns = {to_singular(normalize_name(name)) for name in (key.table, key.table.rpartition("_")[2])}
    return {noun + suffix for noun in nouns if noun for suffix in ("", "id", normalize_name(key.column))}


def is_named_after_key(column: str, key: ColumnName) -> bool:
    """Return whether `column` names `key` or its table, like `customer_id`, and no role, like `approver`."""
    return normalize_name(column) in {normalize_name(key.column), *list_key_aliases(key)}
