"""The database interface of an online store. A backend has no knowledge of schemas, times or deletes."""

from collections.abc import Sequence
from typing import Protocol

from hushlake.errors import HushlakeError

FORMAT = 1

Entry = tuple[int, bytes]
"""A rank and a payload."""


class StoreBackend(Protocol):
    """Named tables of entries by key. Every method is safe across threads and processes."""

    def write(
        self,
        table: str,
        keys: Sequence[str],
        ranks: Sequence[int],
        payloads: Sequence[bytes],
        replace_ties: bool,
    ) -> int:
        """For each of the distinct `keys`, atomically keep the entry with the greater rank. Return the change
        count.

        With `replace_ties`, a new entry also replaces one of equal rank.
        """

    def read(self, table: str, keys: Sequence[str]) -> list[Entry | None]:
        """One result per key, in order."""

    def erase(self, table: str, keys: Sequence[str] | None) -> int:
        """Remove `keys` (all if None), including from logs and free pages. Return the number removed."""

    def close(self) -> None: ...


def check_format(version: int) -> None:
    if version > FORMAT:
        raise HushlakeError(
            f"The online store is in format {version}, but this hushlake reads up to {FORMAT}. Upgrade it."
        )
