"""Follow declared references from a person's rows down to their children, never up or sideways."""

import polars as pl

from hushlake.catalog.relations import (
    Reference,
    list_owner_references,
    list_parent_keys,
    list_person_paths,
    list_references,
)
from hushlake.catalog.tombstones import FOREVER, TombstoneScope
from hushlake.config.references import ColumnName, find_root_key, iterate_references
from hushlake.errors import HushlakeError
from hushlake.governance.erasure_links import ErasureSubjects
from hushlake.maintenance.table_snapshot import TableSnapshot
from hushlake.transform.reference_filter import build_key_expression, has_same_masking, list_exclusive_keys
from hushlake.workspace.workspace import Workspace


def validate_references(workspace: Workspace, tables: list[TableSnapshot]) -> None:
    """Raise if a table has several kinds of owner, or if stored keys cannot match their references."""
    for table_name in workspace.config.tables:
        list_person_paths(workspace, table_name)
    columns = {ColumnName(table.name, name): plan for table in tables for name, plan in table.columns.items()}
    for name, target in iterate_references(workspace.config.tables):
        if name in columns and target in columns and not has_same_masking(columns[name], columns[target]):
            raise HushlakeError(
                f"{name} references {target}, but their stored values are masked differently, so no row can "
                f"be followed. Run `hushlake rebuild {target.table}` first."
            )


def follow_references(workspace: Workspace, tables: list[TableSnapshot], subjects: ErasureSubjects) -> bool:
    """Follow each reference once, and return whether any value was added to `subjects`."""
    by_name, has_added = {table.name: table for table in tables}, False
    for table in tables:
        for reference in list_owner_references(workspace, table.name):
            if (parent := by_name.get(reference.target_table)) is None:
                continue
            keys, reason = _list_owned_keys(parent, reference.target_columns, subjects), _describe(reference)
            if table.person:
                has_added |= subjects.add(table, table.person, keys, reason)
            elif not keys <= (known := subjects.referenced[table.name][reference.columns]):
                known |= keys
                has_added = True
                if reason not in subjects.reasons[table.name]:
                    subjects.reasons[table.name].append(reason)
    return has_added


def _describe(reference: Reference) -> str:
    return f"{', '.join(reference.columns)} references their rows in {reference.target_table}"


def _list_owned_keys(table: TableSnapshot, key: tuple[str, ...], subjects: ErasureSubjects) -> set[str]:
    """A key that the current row of someone else has too is left out, since its children may be theirs."""
    if key == (table.person,):
        return set(subjects.owned[table.name][key[0]])
    if not table.schema.keys() >= set(key):
        return set()
    is_owned = subjects.match_rows(table)
    return list_exclusive_keys(table.rows.filter(is_owned | table.is_current), key, is_owned)


def build_key_tombstones(
    workspace: Workspace, table: TableSnapshot, subjects: ErasureSubjects
) -> dict[TombstoneScope, dict[str, int]]:
    """Return tombstones for the keys of the erased rows, including an `id` that no table references yet."""
    keys = dict.fromkeys([*list_parent_keys(workspace, table.name), table.config.id_columns])
    tombstones = {
        TombstoneScope.for_key(table.name, key, table.columns): dict.fromkeys(values, FOREVER)
        for key in keys
        if key and table.columns.keys() >= set(key) and (values := _list_owned_keys(table, key, subjects))
    }
    # The database may give the parent's key to someone else, and the fingerprints then keep these rows out.
    if table.config.database_url and "_row" in table.schema and list_owner_references(workspace, table.name):
        rows = table.rows.filter(subjects.match_rows(table)).select(build_key_expression(["_row"]))
        scope = TombstoneScope.for_fingerprints(table.name)
        tombstones[scope] = dict.fromkeys(rows.collect().to_series().drop_nulls(), FOREVER)
    return tombstones


def find_foreign_parents(
    workspace: Workspace, tables: list[TableSnapshot], table: TableSnapshot, subjects: ErasureSubjects
) -> dict[str, pl.Expr]:
    """By column of `table`: whether it references a row of someone else, such as a recipient's account."""
    by_name, expressions = {parent.name: parent for parent in tables}, dict[str, pl.Expr]()
    for reference in list_references(workspace.config.tables, table.name):
        parent = by_name.get(reference.target_table)
        if not parent or reference.is_partial or not list_person_paths(workspace, parent.name):
            continue
        if table.schema.keys() >= set(reference.columns) and parent.schema.keys() >= set(
            reference.target_columns
        ):
            owned_rows = parent.rows.filter(subjects.match_rows(parent))
            owned_keys = (
                owned_rows.select(build_key_expression(reference.target_columns)).collect().to_series()
            )
            is_foreign = ~build_key_expression(reference.columns).is_in(owned_keys.implode())
            expressions |= dict.fromkeys(set(reference.columns) - {str(table.person)}, is_foreign)
    return expressions


def find_person_references(
    workspace: Workspace, table: TableSnapshot, subjects: ErasureSubjects
) -> dict[str, set[str]]:
    """By column of `table` that references a person column, other than its own person: the subjects' ids."""
    tables = workspace.config.tables
    roots = {
        name.column: find_root_key(tables, name)
        for name, _ in iterate_references(tables)
        if name.table == table.name and name.column in table.schema and name.column != table.person
    }
    return {
        column: subjects.owned[root.table][root.column]
        for column, root in roots.items()
        if tables[root.table].person == root.column
    }
