"""Record groups in a project: their history in the lake, and the online store that follows it."""

from contextlib import AbstractContextManager

from hushlake.storage.follower import Follower
from hushlake.storage.writer import TableWriter


class _NoGroups:
    """The follower of a table in a project without groups."""

    def sync(self) -> None: ...
    def reset(self) -> None: ...
    def purge(self) -> None: ...
    def close(self) -> None: ...


def create_follower(writer: TableWriter, live_lock: AbstractContextManager[object] | None = None) -> Follower:
    """Return the follower of the groups derived from `writer`'s table. See `GroupFollower`."""
    if not writer.workspace.config.groups and not writer.state.groups:
        return _NoGroups()
    from hushlake.groups.follower import GroupFollower  # Slow to import.

    return GroupFollower(writer, live_lock)
