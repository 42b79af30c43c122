"""The online store: the current record of each id, with microsecond read latency."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import polars as pl

from hushlake.errors import HushlakeError, require_extra
from hushlake.features.records.backend import Entry, StoreBackend
from hushlake.features.records.codec import get_codec
from hushlake.features.records.group import DELETED, RecordGroup, check_name, compute_rank, get_delete_mask
from hushlake.features.records.sqlite import SQLiteBackend
from hushlake.features.records.values import (
    convert_series,
    convert_value,
    from_microseconds,
    to_microseconds,
    to_record_key,
    to_record_keys,
)
from hushlake.tables.types.times import TIMESTAMP

Record = dict[str, Any]

ROWS_PER_TRANSACTION = 100_000  # bounds memory use, and how long a large put blocks other writers


def open_store(location: str | Path, namespace: str = "hushlake", *, sync: bool = True) -> OnlineStore:
    """Open a SQLite file, made if it is missing, or a `redis://`, `rediss://`, `valkey://` or `unix://` URL.

    Stores with different namespaces share a file or server without seeing each other. Threads may share a
    store; each process opens its own. SQLite syncs every write, and a server is as durable as its settings.
    Without `sync` a power failure can lose SQLite's latest writes, which suits a store that can be refilled.
    """
    check_name("namespace", namespace)
    scheme, is_url, _ = str(location).partition("://")
    if not is_url:
        return OnlineStore(SQLiteBackend(Path(location).expanduser().absolute(), sync), namespace)
    if scheme not in ("redis", "rediss", "valkey", "valkeys", "unix"):
        raise HushlakeError("An online store is a file's path, or a URL like redis://host:6379/0.")
    require_extra("redis", "redis")
    from hushlake.features.records.redis import RedisBackend

    return OnlineStore(RedisBackend(str(location), namespace), namespace)


class OnlineStore:
    """Applies the rules of `RecordGroup` on any backend. The caller is responsible for storing the history.

    In a read, `at` is the time at which expiry is evaluated, and defaults to now. It does not select a past
    version: the store has only the current record, whose event time may be after `at`. Use `point_in_time`
    for past values.
    """

    def __init__(self, backend: StoreBackend, namespace: str) -> None:
        self._backend, self._prefix = backend, f"{namespace}:records:"

    def put(self, group: RecordGroup, frame: Any) -> int:
        """Write records, as if one by one in row order, and count the ids whose record changed.

        All rows are checked before any is written. Rows with `_deleted` true are deletes, so a history can
        be put as it is. The call is idempotent, so an interrupted put can be retried.
        """
        records = group.check(frame)
        ranks = compute_rank(
            records[group.time].cast(pl.Int64).alias(""), get_delete_mask(records).cast(pl.Int64)
        )
        winners = (
            pl.DataFrame({"key": to_record_keys(records[group.id]), "rank": ranks})
            .with_row_index("row")
            .sort("rank", "row", descending=[True, group.last_wins])
            .unique("key", keep="first")
            .sort("key")  # a B-tree fills fastest in key order
        )
        changed_count = 0
        for chunk in winners.iter_slices(ROWS_PER_TRANSACTION):
            columns = [records[name].alias("").gather(chunk["row"]).to_list() for name in group.features]
            payloads = get_codec(group).encode(columns, chunk.height)
            for marker in (chunk["rank"] % 2 == 1).arg_true():
                payloads[marker] = b""
            keys = chunk["key"].to_list()
            changed_count += self._write(group, keys, chunk["rank"].to_list(), payloads)
        return changed_count

    def put_one(self, group: RecordGroup, record: Mapping[str, Any]) -> bool:
        """Write one record, whose values may be text. Return False if the stored record takes precedence."""
        typed = group.check_one(record)
        is_delete = typed.get(DELETED, False)
        payloads = (
            [b""] if is_delete else get_codec(group).encode([[typed[name]] for name in group.features], 1)
        )
        ranks = [compute_rank(to_microseconds(typed[group.time]), is_delete)]
        return bool(self._write(group, [str(typed[group.id])], ranks, payloads))

    def delete(self, group: RecordGroup, id: Any, event_time: Any) -> bool:
        """Delete a record unless it is newer than `event_time`. A delete marker remains and blocks older
        puts.
        """
        return self.put_one(group, {group.id: id, group.time: event_time, DELETED: True})

    def get(self, group: RecordGroup, id: Any, at: Any = None) -> Record | None:
        """The id's record with all the group's columns, or None if it is absent, deleted or expired."""
        return self._read_records(group, [to_record_key(id)], _resolve_read_time(at))[0]

    def batch_get(
        self, requests: Mapping[RecordGroup, Iterable[Any]], at: Any = None
    ) -> dict[str, list[Record | None]]:
        """`get` for ids in several groups: by group name, one result for each id, in order."""
        now = _resolve_read_time(at)
        return {
            g.name: self._read_records(g, to_record_keys(ids).to_list(), now) for g, ids in requests.items()
        }

    def get_frame(
        self, group: RecordGroup, ids: Iterable[Any], at: Any = None, *, markers: bool = False
    ) -> pl.DataFrame:
        """One row for each id, in order: the record's event time and features, all null if there is none.

        `at` is one time, or a Series with one for each id, such as the times of the events to be scored.
        With `markers`, a deleted id shows the time of its delete.
        """
        keys = to_record_keys(ids).to_list()
        if not isinstance(at, pl.Series):
            read_times = [_resolve_read_time(at)] * len(keys)
        elif len(at) == len(keys):
            read_times = convert_series(at, TIMESTAMP).to_physical().to_list()
        else:
            raise HushlakeError(
                f"There are {len(keys)} ids and {len(at)} times. Give one time, or one an id."
            )
        decode, absent = get_codec(group).decode, (None,) * (1 + len(group.features))
        rows = [
            (entry[0] // 2, *(decode(entry[1]) if entry[1] else absent[1:])) if entry else absent
            for entry in self._read_unexpired(group, keys, read_times, markers)
        ]
        names = (group.time, *group.features)
        columns = zip(*rows, strict=True) if rows else [()] * len(names)
        return pl.DataFrame(
            [
                pl.Series(name, list(cells), group.schema[name])
                for name, cells in zip(names, columns, strict=True)
            ]
        )

    def erase(self, group: RecordGroup, ids: Iterable[Any]) -> int:
        """Physically remove `ids`, including their delete markers, and return how many were stored.

        This rewrites the SQLite file, or the server's append-only file and snapshot, so pass many ids at
        once. If the server rejects the rewrite, a warning is logged. Replicas and backups are not erased.
        """
        return self._backend.erase(self._prefix + group.name, to_record_keys(ids).drop_nulls().to_list())

    def clear(self, group: RecordGroup) -> int:
        """`erase` all of a group's ids."""
        return self._backend.erase(self._prefix + group.name, None)

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _write(self, group: RecordGroup, keys: list[str], ranks: list[int], payloads: list[bytes]) -> int:
        return self._backend.write(self._prefix + group.name, keys, ranks, payloads, group.last_wins)

    def _read_unexpired(
        self, group: RecordGroup, keys: list[Any], read_times: list[Any], markers: bool = False
    ) -> list[Entry | None]:
        distinct = list({key for key in keys if key})
        entries_by_key = dict(
            zip(distinct, self._backend.read(self._prefix + group.name, distinct), strict=True)
        )
        return [
            entry
            if entry and (entry[1] or markers) and now is not None and entry[0] // 2 > now - group.lifetime
            else None
            for entry, now in zip(map(entries_by_key.get, keys), read_times, strict=True)
        ]

    def _read_records(self, group: RecordGroup, keys: list[Any], now: int) -> list[Record | None]:
        decode = get_codec(group).decode
        id_type = int if isinstance(group.schema[group.id], pl.Int64) else str

        def decode_record(key: str, entry: Entry) -> Record:
            values = id_type(key), from_microseconds(entry[0] // 2), *decode(entry[1])
            return dict(zip(group.schema, values, strict=True))

        entries = self._read_unexpired(group, keys, [now] * len(keys))
        return [
            decode_record(key, entry) if entry else None for key, entry in zip(keys, entries, strict=True)
        ]


def _resolve_read_time(at: Any) -> int:
    return time.time_ns() // 1_000 if at is None else to_microseconds(convert_value(at, TIMESTAMP, "at"))
