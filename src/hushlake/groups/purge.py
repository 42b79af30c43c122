"""Purge erased and expired rows from a record group's history and online store."""

from hushlake.catalog.group_spec import Group
from hushlake.groups import materialization
from hushlake.groups.history import GroupHistory
from hushlake.groups.online_sync import OnlineSync
from hushlake.storage.writer import TableWriter


def purge_group(writer: TableWriter, group: Group) -> None:
    """Physically delete the rows that were removed from the group's table. After a crash, call it again."""
    workspace, name = writer.workspace, group.name
    with OnlineSync(workspace) as online:
        online.sync(history := GroupHistory(group))
        with online.lock_group(name):
            with writer.commit() as transaction, materialization.lock_history(group) as table:
                if group.config.feed == "puts":
                    transaction.state.purge = bool(table.state)
                elif table.rows:
                    table.commit(table.state | {"purge": True})
                    materialization.finish_purge(table)
            if group.config.online:
                online.store.erase(history.records, [])  # Rewrites the store's files, which keep old pages.
            elif workspace.config.online_store or (workspace.local_directory / "online.sqlite").exists():
                online.clear(name)  # It may have been online once.
