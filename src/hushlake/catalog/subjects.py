"""Which tables identify the same kind of person. Customer 2 is not employee 2."""

from dataclasses import dataclass

from hushlake.catalog.group_spec import Group
from hushlake.config.references import ColumnName, find_root_key
from hushlake.workspace.workspace import Workspace

ACCOUNT_TYPES = ("CARD", "IBAN", "BANK_ACCOUNT")
"""A value of these types has a holder, who is the same person in every table."""
_GENERIC_NAMES = ("id", "_id", "key", "pk", "uuid", "guid")


@dataclass(frozen=True)
class Subject:
    name: str | None
    """None for a table with neither `subject` nor `person`."""
    person: str | None
    is_declared: bool

    def conflicts_with(self, other: Subject) -> bool:
        return self.is_declared and other.is_declared and self.name != other.name

    def is_linked_to(self, other: Subject, pii_type: str | None) -> bool:
        """Whether an erasure follows a column of `pii_type` from a table of one subject to the other."""
        return self.name == other.name or (pii_type in ACCOUNT_TYPES and not self.conflicts_with(other))


def is_generic_name(column: str) -> bool:
    """Whether `column` names each table's own key, so that an equal name implies no relation."""
    return column.casefold() in _GENERIC_NAMES


def get_subject(workspace: Workspace, table: str) -> Subject:
    """Return the declared `subject`, or by default the one implied by the name of the person column."""
    config = workspace.get_table_config(table)
    person = config.person
    if table in workspace.config.groups:
        group = Group.from_project(workspace, table)
        joins = group.joins
        if (
            joins
            and person in (None, group.config.id)
            and workspace.get_table_config(joins[0]).person == joins[1]
        ):
            person = group.config.id
            if config.subject is None:
                joined = get_subject(workspace, joins[0])
                return Subject(joined.name, person, joined.is_declared)
    if config.subject is not None:
        return Subject(config.subject.casefold(), person, True)
    if person is None:
        return Subject(None, None, False)
    if table in workspace.config.tables:
        root = find_root_key(workspace.config.tables, ColumnName(table, person))
        if root.table != table and workspace.config.tables[root.table].person == root.column:
            referenced = get_subject(workspace, root.table)
            return Subject(referenced.name, person, referenced.is_declared)
    if is_generic_name(person):
        return Subject(table.casefold(), person, False)
    declared = {
        other.subject.casefold()
        for other in workspace.config.tables.values()
        if other.subject and other.person and other.person.casefold() == person.casefold()
    }
    return Subject(declared.pop() if len(declared) == 1 else person.casefold(), person, False)
