"""Check the columns that roles name. Loading hushlake.toml cannot: the lake also has undeclared columns."""

from collections.abc import Iterator, Mapping

from hushlake.catalog.group_spec import Group
from hushlake.catalog.table_state import get_table_state
from hushlake.config.roles import Role
from hushlake.config.tables import HIDDEN
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.workspace.workspace import Workspace


def validate_grants(workspace: Workspace, roles: Mapping[str, Role]) -> None:
    if problems := [message for _, message in find_unknown_columns(workspace, roles)]:
        raise HushlakeError("\n".join(problems))


def find_unknown_columns(workspace: Workspace, roles: Mapping[str, Role]) -> Iterator[tuple[str, str]]:
    """Yield the table or group and a message for each granted column that is not declared or stored."""
    for role_name, role in roles.items():
        for grants, list_columns in ((role.tables, _list_table_columns), (role.groups, _list_group_columns)):
            for name, granted in () if grants == "*" else grants.items():
                if granted == "*" or not granted or not (columns := list_columns(workspace, name)):
                    continue
                for column in granted:
                    if column not in columns:
                        problem = (
                            f"In [roles.{role_name}], for {name!r}: "
                            f"{build_unknown_name_error('column', column, columns)}"
                        )
                        yield name, f"{problem} Correct or remove the name, or declare the column."


def _list_table_columns(workspace: Workspace, name: str) -> list[str]:
    """Return an empty list before the first load, when any column may still arrive."""
    config = workspace.config.tables.get(name)
    if config is None or not (stored := get_table_state(workspace.open_table(name)).columns):
        return []
    return [column for column in dict.fromkeys([*stored, *config.columns]) if column not in HIDDEN]


def _list_group_columns(workspace: Workspace, name: str) -> list[str]:
    try:
        group = Group.from_project(workspace, name)
        return list(dict.fromkeys([group.config.id, group.time, *group.features, *group.config.columns]))
    except HushlakeError:  # Every use of the group reports its invalid SQL.
        return []
