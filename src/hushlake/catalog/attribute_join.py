"""Which columns of a referenced table a model reads, and under which feature names."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

from hushlake.catalog.relations import list_references
from hushlake.catalog.table_plan import READABLE_ACTIONS, ColumnPlan, get_stored_columns
from hushlake.catalog.table_state import get_table_state
from hushlake.errors import HushlakeError
from hushlake.workspace.workspace import Workspace

_NUMERIC_TYPES = ("int", "float", "bool")


@dataclass(frozen=True)
class AttributeJoin:
    """A join from the scored table to a table that it references. A trained version stores its fields."""

    table: str
    keys: Mapping[str, str]
    """By column of the scored table: the column of `table` that it references."""
    features: Mapping[str, str]
    """By feature name: the column of `table`."""

    @classmethod
    def from_config(
        cls,
        workspace: Workspace,
        scored_table: str,
        table: str,
        *,
        taken: Collection[str],
        requested: Collection[str],
        has_default_inputs: bool,
    ) -> Self:
        """Select the `requested` features and, with `has_default_inputs`, every readable number.

        A column is called `TABLE_COLUMN`, or just by its name unless that is `taken`. Names are casefolded.
        """
        config, features = workspace.config.tables[table], dict[str, str]()
        for column, plan in load_stored_columns(workspace, table).items():
            names = [name for name in (column, f"{table}_{column}") if name.casefold() not in taken]
            is_default = (
                has_default_inputs
                and plan.type in _NUMERIC_TYPES
                and plan.action_name in READABLE_ACTIONS
                and not (plan.whole or plan.key_name or column in (config.person, *config.id_columns))
                and not (column in config.columns and config.columns[column].references)
            )
            selected = [name for name in names if name.casefold() in requested]
            features |= dict.fromkeys(selected or names[:is_default], column)
        return cls(table, _find_keys(workspace, scored_table, table), features)


def load_stored_columns(workspace: Workspace, table: str) -> dict[str, ColumnPlan]:
    return get_stored_columns(get_table_state(workspace.open_table(table)))


def _find_keys(workspace: Workspace, scored_table: str, table: str) -> dict[str, str]:
    references = [
        reference
        for reference in list_references(workspace.config.tables, scored_table)
        if reference.target_table == table and not reference.is_partial
    ]
    person = workspace.get_table_config(scored_table).person
    references = [reference for reference in references if person in reference.columns] or references
    if len(references) != 1:
        raise HushlakeError(
            f"A model of {scored_table!r} reads table {table!r}, so its `person` or exactly one column "
            f'must have references = "{table}.COLUMN". {len(references)} have.'
        )
    return dict(zip(references[0].columns, references[0].target_columns, strict=True))
