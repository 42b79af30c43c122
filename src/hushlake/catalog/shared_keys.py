"""The type and masking that a key shares with every column that references it.

They follow from hushlake.toml and the key's stored plan, never from rows, so load order is irrelevant.
"""

from dataclasses import dataclass

import polars as pl

from hushlake import pii
from hushlake.catalog.table_plan import ColumnPlan, create_detector, get_stored_columns
from hushlake.catalog.table_state import get_table_state
from hushlake.config.references import ColumnName, find_root_key, iterate_references
from hushlake.config.tables import ColumnConfig
from hushlake.errors import HushlakeError
from hushlake.workspace.workspace import Workspace


@dataclass(frozen=True)
class SharedKey:
    root: ColumnName
    column: ColumnConfig
    """The column's own declaration, with the `type`, `pii` and `action` of the root."""


def resolve_shared_keys(workspace: Workspace, table: str) -> dict[str, SharedKey]:
    """Return each column of `table` that references a key, or that is referenced."""
    tables = workspace.config.tables
    roots = {name: find_root_key(tables, name) for pair in iterate_references(tables) for name in pair}
    keys = {}
    for name, root in roots.items():
        if name.table == table:
            has_person = any(tables[key.table].person == key.column for key in roots if roots[key] == root)
            declared = tables[table].columns.get(name.column, ColumnConfig())
            keys[name.column] = SharedKey(
                root, declared.copy_with(**_resolve_root_settings(workspace, root, has_person))
            )
    return keys


def _resolve_root_settings(workspace: Workspace, root: ColumnName, has_person: bool) -> dict[str, str | None]:
    column = workspace.config.tables[root.table].columns.get(root.column, ColumnConfig())
    stored = _find_stored_plan(workspace, root, column)
    pii_type = column.pii or (stored.pii if stored else None)
    if not (pii_type or stored or column.action):
        header = pl.DataFrame(schema={root.column: pl.String})
        pii_type = pii.scan(header, detector=create_detector(workspace.config.pii))["type"].item()
    default = stored.rule.action if stored and stored.holds else "spans"
    action = column.action or ("pseudonym" if has_person or pii_type else default)
    allowed = ("pseudonym", "encrypt", "keep", *(() if has_person else ("spans", "detect")))
    if action.partition(":")[0] not in allowed:
        raise HushlakeError(
            f"{root} is referenced{' by a `person`' * has_person}, so each value must stay distinct, which "
            f'{action!r} does not ensure. Set its action to "pseudonym".'
        )
    return {"type": column.type or (stored.type if stored else "text"), "pii": pii_type, "action": action}


def _find_stored_plan(workspace: Workspace, root: ColumnName, column: ColumnConfig) -> ColumnPlan | None:
    stored = get_stored_columns(get_table_state(workspace.open_table(root.table)))
    origin = (None, column.expr) if column.expr else (column.source or root.column, None)
    return next(
        (plan for plan in (stored.get(root.column), *stored.values()) if plan and plan.origin == origin), None
    )
