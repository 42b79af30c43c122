"""The protocol of a store that holds a copy of a table's rows: the search index and the record groups."""

from typing import Protocol


class Follower(Protocol):
    """Follows one table by a checkpoint of its own. Each method can be repeated after a crash."""

    def sync(self) -> object:
        """Apply the rows that arrived after the checkpoint. If the table's `generation` rose, reset first."""

    def reset(self) -> None:
        """Discard what was derived from stored rows that have since changed, so that `sync` refills it."""

    def purge(self) -> None:
        """Physically delete the copies of the rows that were removed from the table."""

    def close(self) -> None: ...
