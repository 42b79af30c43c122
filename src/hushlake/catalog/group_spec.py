"""A record group's declaration in hushlake.toml, and the path of its history."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from hushlake.catalog.table_plan import ColumnPlan, get_stored_columns
from hushlake.catalog.table_state import get_table_state
from hushlake.config.groups import COMPUTED_GROUP_PREFIX, GroupConfig
from hushlake.config.tables import ColumnConfig, TableConfig
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.workspace.workspace import Workspace

if TYPE_CHECKING:
    from hushlake.features import FeatureSet


@dataclass(frozen=True)
class Group:
    workspace: Workspace
    name: str
    config: GroupConfig

    @classmethod
    def from_project(cls, workspace: Workspace, name: str) -> Self:
        if name not in workspace.config.groups:
            raise build_unknown_name_error("group", name, workspace.config.groups)
        return cls(workspace, name, workspace.config.groups[name])

    @classmethod
    def list_for_table(cls, workspace: Workspace, table: str) -> list[Self]:
        """The groups whose records come out of this table."""
        groups = (cls.from_project(workspace, name) for name in workspace.config.groups)
        return [group for group in groups if group.table == table]

    @cached_property
    def feature_set(self) -> FeatureSet:
        from hushlake.workspace.feature_sets import load_feature_set

        features = load_feature_set(self.workspace, str(self.config.features))
        keys = {tuple(name.lower() for name in key) for key in features.keys}
        id_key = (self.config.id.lower(),)
        if id_key not in keys or (self.config.feed == "batches" and len(keys) > 1):
            raise HushlakeError(
                f"Group {self.name!r} has one record for each {self.config.id!r}, so the windows of "
                f"{self.config.features!r} must have PARTITION BY {self.config.id}."
            )
        if reserved_name := next((name for name in features.names if name.startswith("_")), None):
            raise HushlakeError(
                f"Rename feature {reserved_name!r}: in a group, names with a leading _ are taken."
            )
        return features

    @property
    def table(self) -> str:
        """The table that the records come out of, which is the group itself where they are put."""
        return self.name if self.config.feed == "puts" else self.feature_set.table

    @property
    def path(self) -> str:
        return self.name if self.config.feed == "puts" else COMPUTED_GROUP_PREFIX + self.name

    @property
    def time(self) -> str:
        return str(self.workspace.get_table_config(self.table).time)

    @property
    def timezone(self) -> str:
        return self.workspace.get_table_config(self.table).timezone

    @property
    def features(self) -> list[str]:
        config = self.config
        if config.feed == "puts":
            names = [name for name, column in config.columns.items() if column.action != "drop"]
        else:
            names = list(self.feature_set.names)
        return [name for name in names if name not in (config.id, self.time)]

    @property
    def joins(self) -> tuple[str, str] | None:
        """The table and the column that hold the same ids."""
        tables, id = self.workspace.config.tables, self.config.id
        if self.config.feed != "puts":
            return self.table, id
        if self.config.joins is not None:
            table, _, column = self.config.joins.partition(".")
            if table not in tables:
                raise HushlakeError(
                    f"In `joins` of group {self.name!r}: {build_unknown_name_error('table', table, tables)}"
                )
            return table, column or id
        people = [name for name, table in tables.items() if table.person == id]
        others = [name for name, table in tables.items() if id in table.columns]
        return next(((name, id) for name in (*people, *others)), None)

    def to_table_config(self) -> tuple[TableConfig, dict[str, ColumnPlan]]:
        """Return the table config of a put group, and its id's column plan if the joined table has stored
        one.
        """
        config, id = self.config.table, self.config.id
        if (joins := self.joins) is None:
            return config, {}
        other, id_column = self.workspace.get_table_config(joins[0]), config.columns[id]
        joined_plan = get_stored_columns(get_table_state(self.workspace.open_table(joins[0]))).get(joins[1])
        template = joined_plan or other.columns.get(joins[1], ColumnConfig())
        if (template.action or "spans").partition(":")[0] not in (
            "pseudonym",
            "encrypt",
            "keep",
            "spans",
            "detect",
        ):
            return config, {}  # Nothing can be joined to what the table hides.
        person = config.person or (id if other.person == joins[1] else None)
        action = template.action or ("pseudonym" if other.person == joins[1] else None)
        column = id_column.copy_with(pii=id_column.pii or template.pii, action=id_column.action or action)
        config = config.copy_with(person=person, columns=config.columns | {id: column})
        if joined_plan is None:
            return config, {}
        return config, {id: replace(joined_plan, source=id_column.source or id, expr=None, format=None)}
