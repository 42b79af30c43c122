"""One consistent view of the tables of a database that a run loads."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from hushlake.catalog.plan_builder import load_plan
from hushlake.catalog.table_state import get_table_state
from hushlake.config.tables import TableConfig
from hushlake.sources.database.checkpoint import DatabaseCheckpoint
from hushlake.sources.database.reader import (
    connect_to_source,
    create_missing_table_error,
    get_settings,
    get_table_name,
    select_columns,
)
from hushlake.sources.database.schema import TableSchema
from hushlake.workspace.workspace import Workspace

if TYPE_CHECKING:
    from hushlake.sources.database.postgresql import PostgresConnection
    from hushlake.sources.database.replication import ReplicationSlot


class Snapshot:
    def __init__(self, workspace: Workspace, names: Sequence[str]) -> None:
        """`names` are lake tables with one `source`."""
        self._workspace, self.names = workspace, names
        self.connection = connect_to_source(workspace, names[0])
        self._schemas: dict[str, TableSchema] = {}
        try:
            existing = set(self.connection.list_tables())
            requested = {name: get_table_name(name, workspace.get_table_config(name)) for name in names}
            self._table_names = {name: table for name, table in requested.items() if table in existing}
            slot_names = {self._get_slot_name(name) for name in self._table_names} - {None}
            self._slots = {slot: self._open_slot(str(slot)) for slot in slot_names}
            self.connection.begin_snapshot(list(self._table_names.values()))
            for slot in self._slots.values():
                slot.read_changes()
        except BaseException:
            self.close()
            raise

    def describe_table(self, name: str) -> TableSchema:
        if name not in self._table_names:
            table_name = get_table_name(name, self._workspace.get_table_config(name))
            raise create_missing_table_error(self.connection, name, table_name)
        if name not in self._schemas:
            self._schemas[name] = self.connection.describe_table(self._table_names[name])
        return self._schemas[name]

    def validate_tables(self) -> None:
        """Raise if a table or a column was dropped or retyped, so that a run stops before any commit."""
        for name in self.names[1:]:  # The first table is checked when it is read.
            state = get_table_state(self._workspace.open_table(name))
            plan = load_plan(self._workspace, name, state)
            select_columns(self.describe_table(name), plan, DatabaseCheckpoint.from_state(state))

    def get_slot(self, name: str) -> ReplicationSlot | None:
        return self._slots.get(self._get_slot_name(name))

    def close(self) -> None:
        self.connection.close()

    def _get_slot_name(self, name: str) -> str | None:
        return get_settings(self._workspace.get_table_config(name)).slot

    def _open_slot(self, slot_name: str) -> ReplicationSlot:
        from hushlake.sources.database.replication import ReplicationSlot

        configs, url = self._workspace.config.tables, self.connection.url
        users = [
            name
            for name, config in configs.items()
            if self._get_slot_name(name) == slot_name and str(config.database_url) == str(url)
        ]
        states = {name: get_table_state(self._workspace.open_table(name)) for name in users}
        positions = {name: DatabaseCheckpoint.from_state(state).log for name, state in states.items()}
        stored = {name: position for name, position in positions.items() if position}
        slot = ReplicationSlot(cast("PostgresConnection", self.connection), slot_name, stored)
        slot.publish_tables(
            {
                name: (table_name, _list_key_columns(configs[name]))
                for name, table_name in self._table_names.items()
                if name in users
            }
        )
        return slot


def _list_key_columns(config: TableConfig) -> tuple[str, ...]:
    """Return the source columns of the id, or none if the log cannot identify the table's rows by them."""
    declared = [config.columns.get(name) for name in config.id_columns]
    if not config.is_upsert or any(column and column.expr for column in declared):
        return ()
    return tuple(
        (column and column.source) or name for name, column in zip(config.id_columns, declared, strict=True)
    )
