"""Maintenance of the record groups that are derived from a writer's table."""

from contextlib import AbstractContextManager, nullcontext

import polars as pl

from hushlake.catalog.group_spec import Group
from hushlake.config.groups import COMPUTED_GROUP_PREFIX
from hushlake.features.records import ARRIVAL
from hushlake.groups import materialization
from hushlake.groups.history import GroupHistory, select_current_records
from hushlake.groups.online_sync import OnlineSync
from hushlake.groups.purge import purge_group
from hushlake.lake import stage_row_removal
from hushlake.storage.writer import TableWriter


def refresh_histories(writer: TableWriter) -> None:
    """Recompute each history whose SQL or stored events have changed, and drop the undeclared ones."""
    workspace = writer.workspace
    groups = [group for group in Group.list_for_table(workspace, writer.name) if group.config.feed != "puts"]
    if not groups and not writer.state.groups:
        return
    with writer.commit() as transaction:
        for group in groups:
            with materialization.lock_history(group) as history:
                materialization.recompute(group, writer.table, history)
        names = {group.name: group.config.feed for group in groups}
        for name in (transaction.state.groups or {}).keys() - names.keys() - _list_computed_groups(writer):
            history = workspace.open_table(COMPUTED_GROUP_PREFIX + name)
            emptied = {"origin": None, "generation": history.state.get("generation", 0) + 1}
            history.commit(history.state | emptied, remove=history.files)
            history.purge()
            with OnlineSync(workspace) as online, online.lock_group(name):
                online.clear(name)
        # As a side table, a history loses the record of each event that is removed.
        published = {COMPUTED_GROUP_PREFIX + name for name, feed in names.items() if feed == "events"}
        sides = {
            path for path in transaction.state.sides if not path.startswith(COMPUTED_GROUP_PREFIX)
        } | published
        transaction.state.groups, transaction.state.sides = names, sorted(sides)


def _list_computed_groups(writer: TableWriter) -> set[str]:
    return {name for name, config in writer.workspace.config.groups.items() if config.feed != "puts"}


def trim(writer: TableWriter, history: GroupHistory) -> None:
    """Of a group that is only online, the lake keeps what refills the store: each id's current record."""
    history.refresh()
    group, kept = history.group, (writer.state.trimmed or {})
    if group.config.offline or history.table.rows <= 2 * kept.get(group.name, 0):
        return
    with writer.commit() as transaction, materialization.lock_history(group) as table:
        history.refresh()
        winners = (
            select_current_records(history.scan(), history.records).select(ARRIVAL).collect().to_series()
        )
        change = stage_row_removal(table, ~pl.col(ARRIVAL).is_in(winners.implode()))
        transaction.state.trimmed = kept | {group.name: len(winners)}
        if group.config.feed == "puts":
            transaction.change = change
        elif change.remove:
            table.commit(table.state, change.add, change.remove)
        table.vacuum()


class GroupFollower:
    """The `Follower` of a table's groups: their histories and the online store. Opening it resets it.

    A live writer passes `live_lock`, which keeps its other threads from committing. Its scorer materializes
    the due snapshots, and otherwise `sync` does.
    """

    def __init__(self, writer: TableWriter, live_lock: AbstractContextManager[object] | None = None) -> None:
        self._writer, self._live_lock, self._online = writer, live_lock, OnlineSync(writer.workspace)
        self._groups = Group.list_for_table(writer.workspace, writer.name)
        self._histories = [GroupHistory(group) for group in self._groups]
        self.reset()

    def sync(self) -> None:
        for group in self._groups:
            if group.config.every and self._live_lock is None:
                materialization.materialize(group)
        with self._live_lock or nullcontext():
            self._reset_if_stale()
            for group in self._groups:
                if not group.config.offline:
                    trim(self._writer, GroupHistory(group))
        for history in self._histories:
            self._online.sync(history)

    def reset(self) -> None:
        generation = self._writer.state.generation
        refresh_histories(self._writer)
        self._generation = generation

    def _reset_if_stale(self) -> None:
        if self._generation != self._writer.state.generation:
            self.reset()

    def purge(self) -> None:
        self._reset_if_stale()
        for group in self._groups:
            purge_group(self._writer, group)

    def close(self) -> None:
        self._online.close()
