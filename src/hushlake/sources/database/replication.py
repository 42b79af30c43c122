"""A logical replication slot and its publication, which serve all tables of one database.

The log only tells which keys changed. Their rows are then read from the run's snapshot, so they have the same
types as in a full load, and no value is missing. Reading a key again is harmless, so a table's checkpoint is
any LSN before which the snapshot saw every commit.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import batched
from typing import Any

import polars as pl

from hushlake.errors import HushlakeError
from hushlake.sources.database.checkpoint import LogPosition
from hushlake.sources.database.pgoutput import Key, TableChanges, collect_changed_keys
from hushlake.sources.database.postgresql import PostgresConnection
from hushlake.sources.database.postgresql_catalog import INDEX_COLUMNS, PARTITION_TREE, quote_table_name
from hushlake.sources.database.schema import Column, TableName, TableSchema

_KEYS_PER_QUERY = 10_000
_IDLE_ADVANCE_BYTES = 16 << 20
_WRITER_TIMEOUT_SECONDS = 5
_LIST_IDENTITIES = f"""{PARTITION_TREE}
SELECT oid, relkind = 'p', relpersistence = 'p' AND relkind <> 'f', relreplident = 'f',
  (SELECT {INDEX_COLUMNS} FROM pg_index WHERE indrelid = oid AND indimmediate AND indisvalid AND CASE
     WHEN relreplident = 'd' OR relkind = 'p' THEN indisprimary
     WHEN relreplident = 'i' THEN indisreplident END),
  ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = oid AND attgenerated <> '')
FROM tree JOIN pg_class USING (oid) ORDER BY relispartition
"""
_LIST_PUBLISHED = """
SELECT c.oid FROM pg_publication_tables p JOIN pg_namespace n ON nspname = schemaname
JOIN pg_class c ON relnamespace = n.oid AND relname = tablename
WHERE pubname = %s AND to_jsonb(p)->>'rowfilter' IS NULL
"""
_LIST_WRITERS = """
SELECT virtualtransaction FROM pg_locks JOIN pg_database d ON d.oid = database
WHERE datname = current_database() AND relation = ANY(%s::oid[]) AND mode = 'RowExclusiveLock'
"""
_READ_SLOT = """
SELECT plugin = 'pgoutput' AND database = current_database(), wal_status, (confirmed_flush_lsn - '0/0')::int8,
  (pg_current_wal_flush_lsn() - '0/0')::int8
FROM pg_replication_slots WHERE slot_name = %s
"""
_PEEK_CHANGES = """
SELECT data FROM pg_logical_slot_peek_binary_changes(
  %s::name, %s::pg_lsn, NULL, 'proto_version', '1', 'publication_names', %s::text
)
"""


@dataclass(frozen=True)
class SlotState:
    wal_status: str
    confirmed_lsn: int
    flush_lsn: int


def read_slot_state(connection: PostgresConnection, slot: str) -> SlotState | None:
    if not (rows := connection.query(_READ_SLOT, slot)):
        return None
    is_usable, wal_status, confirmed_lsn, flush_lsn = rows[0]
    if not is_usable:
        raise HushlakeError(
            f"Replication slot {slot!r} is not a pgoutput slot of {connection.url}. Set another `slot`."
        )
    return SlotState(wal_status, confirmed_lsn or 0, flush_lsn)


class ReplicationSlot:
    """Call `publish_tables` before the snapshot, `read_changes` after it, and `acknowledge` after commits."""

    def __init__(self, connection: PostgresConnection, name: str, stored: Mapping[str, LogPosition]) -> None:
        """`stored` has the checkpoint of each lake table that uses the slot, even if this run omits it."""
        self._connection, self._name, self._stored = connection, name, dict(stored)
        self._publication = connection.quote_name(name)
        self._changes: dict[str, TableChanges] = {}
        self._memberships: dict[str, str] = {}
        self._end_lsn = 0
        self._publication_id = self._create_if_missing()
        self._confirmed_lsn = self._read_state().confirmed_lsn

    def _read_state(self) -> SlotState:
        if state := read_slot_state(self._connection, self._name):
            return state
        raise HushlakeError(f"Replication slot {self._name!r} was dropped. Run again to recreate it.")

    def _create_if_missing(self) -> int:
        query, state = self._connection.query, read_slot_state(self._connection, self._name)
        sql = "SELECT oid, pubinsert AND pubupdate AND pubdelete FROM pg_publication WHERE pubname = %s"
        if state and state.wal_status == "lost":
            query("SELECT pg_drop_replication_slot(%s)", self._name)
            state = None
        # A publication must be older than the changes that are decoded with it.
        if is_new := not query(sql, self._name):
            self._run_setup(f"CREATE PUBLICATION {self._publication}")
        try:
            if state is None:
                self._run_setup(f"SELECT pg_create_logical_replication_slot('{self._name}', 'pgoutput')")
            elif is_new:
                query("SELECT pg_replication_slot_advance(%s, pg_current_wal_flush_lsn())", self._name)
        except HushlakeError:
            if is_new:
                query(f"DROP PUBLICATION {self._publication}")
            raise
        ((publication_id, is_complete),) = query(sql, self._name)
        if not is_complete:
            raise HushlakeError(f"Publication {self._name!r} must publish inserts, updates and deletes.")
        return int(publication_id)

    def _run_setup(self, sql: str) -> None:
        try:
            with self._connection.begin_transaction():
                self._connection.query(sql)
        except HushlakeError as error:
            raise type(error)(
                f"{error} The statement was: {sql}. Replication needs wal_level = logical and a user with "
                "REPLICATION who owns the tables, and a new slot waits for open transactions. Without "
                "`slot`, tables are compared instead."
            ) from None

    def publish_tables(self, tables: Mapping[str, tuple[TableName, tuple[str, ...]]]) -> None:
        """Follow those of `tables`, each with its key columns, whose changes the log identifies."""
        published = {oid for (oid,) in self._connection.query(_LIST_PUBLISHED, self._name)}
        flush_lsn = self._read_state().flush_lsn
        for name, (table_name, key_columns) in tables.items():
            relations = self._connection.query(_LIST_IDENTITIES, *table_name)
            table_id, relation = relations[0][0], f"ONLY {quote_table_name(table_name)}"
            relation_ids = frozenset(row[0] for row in relations)
            if not all(_has_identity(row, ()) for row in relations):
                # PostgreSQL refuses to update a published table that has no replica identity.
                if self._read_membership(table_id):
                    self._run_setup(f"ALTER PUBLICATION {self._publication} DROP TABLE {relation}")
            elif key_columns and all(_has_identity(row, key_columns) for row in relations):
                if table_id not in published and any(r[0] not in published for r in relations if not r[1]):
                    self._run_setup(f"ALTER PUBLICATION {self._publication} ADD TABLE {relation}")
                membership = f"{self._publication_id}/{self._read_membership(table_id)}"
                changes = self._changes[name] = TableChanges(relation_ids, key_columns, 0, None)
                self._memberships[name], stored = membership, self._stored.get(name)
                if (
                    stored
                    and stored.membership == membership
                    and self._confirmed_lsn <= stored.lsn <= flush_lsn
                ):
                    changes.start_lsn, changes.keys = stored.lsn, set()
        self._wait_for_earlier_writers()

    def _read_membership(self, table_id: int) -> list[int]:
        sql = "SELECT oid FROM pg_publication_rel WHERE prpubid = %s AND prrelid = %s"
        return [oid for (oid,) in self._connection.query(sql, self._publication_id, table_id)]

    def _wait_for_earlier_writers(self) -> None:
        """A change from before its table was published is never decoded, so the snapshot must see it.

        A table whose writers outlast the timeout gets no checkpoint, and the next run compares it again.
        """

        def list_writers(name: str) -> set[Any]:
            return set(self._connection.query(_LIST_WRITERS, list(self._changes[name].relation_ids)))

        deadline = time.monotonic() + _WRITER_TIMEOUT_SECONDS
        new_names = [name for name, changes in self._changes.items() if changes.keys is None]
        for name, writers in [(name, list_writers(name)) for name in new_names]:
            while writers and (writers := writers & list_writers(name)) and time.monotonic() < deadline:
                time.sleep(0.05)
            if writers:
                del self._changes[name]

    def read_changes(self) -> None:
        flush_lsn, changes = self._read_state().flush_lsn, list(self._changes.values())
        rows = self._connection.stream_rows(
            _PEEK_CHANGES, self._name, _format_lsn(flush_lsn), self._publication
        )
        invisible_lsn = collect_changed_keys((data for (data,) in rows), changes, self._connection.is_visible)
        self._end_lsn = invisible_lsn or flush_lsn
        start_lsns = [table.start_lsn for table in changes]
        is_idle = all(table.keys == set() for table in changes)
        if changes and is_idle and self._end_lsn - min(start_lsns) < _IDLE_ADVANCE_BYTES:
            self._end_lsn = 0  # Otherwise each poll would commit a checkpoint to each table.

    def get_changed_keys(self, name: str) -> set[Key] | None:
        """Return None if the log does not hold all changes of table `name` since its checkpoint."""
        return self._changes[name].keys if name in self._changes else None

    def get_position(self, name: str) -> LogPosition | None:
        if name not in self._changes:
            return None
        return LogPosition(self._memberships[name], self._end_lsn or self._changes[name].start_lsn)

    def acknowledge(self, name: str) -> None:
        """Record that table `name` has committed, and release the log that no table needs."""
        self._stored.pop(name, None)
        if position := self.get_position(name):
            self._stored[name] = position
        needed_lsns = [stored.lsn for stored in self._stored.values() if stored.lsn >= self._confirmed_lsn]
        if (lsn := min([self._end_lsn, *needed_lsns])) > self._confirmed_lsn:
            sql = "SELECT pg_replication_slot_advance(%s, %s::pg_lsn) FROM pg_replication_slots "
            sql += "WHERE slot_name = %s AND confirmed_flush_lsn < %s::pg_lsn"  # Another run may be ahead.
            self._connection.query(sql, *(self._name, _format_lsn(lsn)) * 2)
            self._confirmed_lsn = lsn

    def read_deleted_keys(self, name: str, table: TableSchema) -> Iterator[pl.DataFrame]:
        """Yield the changed keys of table `name` that the snapshot lacks."""
        columns = [table.columns[column] for column in self._changes[name].key_columns]
        # Equal keys may differ as text, such as 'A' and 'a' in citext, and the lake compares text.
        condition = " AND ".join(
            f'stored.{column} = keys.{column} AND stored.{column}::text = keys.{column}::text COLLATE "C"'
            for column in (self._connection.quote_name(column.name) for column in columns)
        )
        for keys in self._build_key_queries(self._changes[name].keys or (), columns):
            sql = f"SELECT {', '.join(column.expression for column in columns)} FROM ({keys}) keys "
            sql += f"WHERE NOT EXISTS (SELECT FROM {table.relation} stored WHERE {condition})"
            yield from self._connection.read_frames(sql, columns)

    def read_changed_rows(
        self, name: str, table: TableSchema, columns: list[Column]
    ) -> Iterator[pl.DataFrame]:
        key_columns = [table.columns[column] for column in self._changes[name].key_columns]
        names = ", ".join(self._connection.quote_name(column.name) for column in key_columns)
        for keys in self._build_key_queries(self._changes[name].keys or (), key_columns):
            yield from self._connection.read_rows(table, columns, f"WHERE ({names}) IN ({keys})")

    def _build_key_queries(self, keys: Iterable[Key], columns: list[Column]) -> Iterator[str]:
        casts = ", ".join(
            f"column{number}::{column.sql_type} AS {self._connection.quote_name(column.name)}"
            for number, column in enumerate(columns, 1)
        )
        for chunk in batched(keys, _KEYS_PER_QUERY, strict=False):
            rows = ("('" + "', '".join(value.replace("'", "''") for value in key) + "')" for key in chunk)
            yield f"SELECT {casts} FROM (VALUES {', '.join(rows)}) texts"


def _has_identity(relation: tuple[Any, ...], key_columns: tuple[str, ...]) -> bool:
    """Return whether a row of `_LIST_IDENTITIES` can be published, with `key_columns` in each change."""
    _, is_partitioned, is_logged, is_full, index_columns, generated_columns = relation
    # A new partition has the default identity, whatever that of its parent.
    if is_full and not is_partitioned:
        return is_logged and not generated_columns
    identity = set(index_columns or ())
    return (
        is_logged and bool(identity) and identity.isdisjoint(generated_columns) and identity >= {*key_columns}
    )


def _format_lsn(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"
