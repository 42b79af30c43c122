"""Synchronise the online store with each group's history.

The checkpoint is kept in the store itself. A store that was emptied, replaced or left stale by a crash
therefore has an old checkpoint, and is refilled from the lake.
"""

import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Self
from urllib.parse import urlencode

import polars as pl

from hushlake.config.groups import PASSWORD
from hushlake.errors import HushlakeError
from hushlake.features.records import ARRIVAL, OnlineStore, RecordGroup, open_store
from hushlake.features.records.values import from_microseconds
from hushlake.groups.history import GroupHistory
from hushlake.lake import retry_on_purged_file
from hushlake.tables.types.times import MICROSECOND
from hushlake.workspace.keys import get_key_id
from hushlake.workspace.workspace import Workspace

_CHECKPOINTS = RecordGroup("_marks", "group", "at", {"version": "text", "arrivals": "int", "filling": "text"})


@dataclass(frozen=True)
class OnlineCheckpoint:
    version: str = ""
    """The history that the store holds. Empty while it cannot be trusted."""
    arrivals: int = 0
    filling: str = field(default_factory=lambda: uuid.uuid4().hex)
    """A unique id that changes each time the store is refilled."""


class OnlineSync:
    """A project's online store, opened on first use."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._trusted: dict[str, OnlineCheckpoint] = {}

    @cached_property
    def store(self) -> OnlineStore:
        workspace = self._workspace
        location = workspace.config.online_store or str(workspace.local_directory / "online.sqlite")
        if location.startswith("env:"):
            name = location.removeprefix("env:")
            if not (location := os.environ.get(name, "")):
                raise HushlakeError(
                    f"The online store's URL is missing. Set the environment variable {name}."
                )
        if "://" in location and os.environ.get(PASSWORD):
            location += ("&" if "?" in location else "?") + urlencode({"password": os.environ[PASSWORD]})
        # Lakes that share a server have different keys, and so never see each other's records.
        # It needs no sync: the journal has each record first, and a lost write loses the checkpoint too.
        return open_store(
            workspace.resolve_path(location), f"hushlake-{get_key_id(workspace.key)}", sync=False
        )

    def get_checkpoint(self, group: str) -> OnlineCheckpoint:
        record = self.store.get(_CHECKPOINTS, group)
        return (
            OnlineCheckpoint(record["version"], record["arrivals"], record["filling"])
            if record
            else OnlineCheckpoint()
        )

    def save_checkpoint(self, group: str, checkpoint: OnlineCheckpoint) -> None:
        at = from_microseconds(time.time_ns() // 1000)
        if last := self.store.get(_CHECKPOINTS, group):
            at = max(at, last["at"] + MICROSECOND)
        self.store.put_one(_CHECKPOINTS, {"group": group, "at": at, **asdict(checkpoint)})

    @contextmanager
    def lock_group(self, group: str) -> Iterator[None]:
        with self._workspace.locks.lock_online_store(group):
            yield

    def read[T](self, history: GroupHistory, fetch: Callable[[], T]) -> T:
        """Fetch from a complete store. If it was emptied, refilled or rolled back, wait and fetch again."""
        name = history.group.name
        while True:
            if (trusted := self._trusted.get(name)) is not None:
                result, checkpoint = fetch(), self.get_checkpoint(name)
                if checkpoint.filling == trusted.filling and checkpoint.arrivals >= trusted.arrivals:
                    self._trusted[name] = checkpoint
                    return result
            self.sync(history)

    @retry_on_purged_file
    def sync(self, history: GroupHistory) -> None:
        """Put the records that arrived after the checkpoint, then advance it. Repeating a put has
        no effect.
        """
        name = history.group.name
        if not history.group.config.online:
            return
        with self.lock_group(name):
            history.refresh()
            checkpoint = before = self.get_checkpoint(name)
            if checkpoint.version != history.version:
                self.clear(name)
                checkpoint = OnlineCheckpoint(history.version)
            for file in sorted(history.table.files, key=lambda file: file.last or 0):
                if file.last is not None and file.last >= checkpoint.arrivals:
                    rows = history.scan([file]).filter(pl.col(ARRIVAL) >= checkpoint.arrivals).sort(ARRIVAL)
                    self.store.put(history.served, history.to_online_rows(rows.collect()))
            checkpoint = replace(checkpoint, arrivals=max(checkpoint.arrivals, history.arrivals))
            if checkpoint != before:
                self.save_checkpoint(name, checkpoint)
            self._trusted[name] = checkpoint

    def clear(self, group: str) -> None:
        """Remove a group's records, leaving no bytes."""
        if self.store.get(_CHECKPOINTS, group):
            self.save_checkpoint(group, OnlineCheckpoint())
            self.store.clear(RecordGroup(group, "id", "time", {}))

    def close(self) -> None:
        if store := self.__dict__.pop("store", None):
            store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
