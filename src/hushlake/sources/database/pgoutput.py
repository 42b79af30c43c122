"""Collect the keys of changed rows from version 1 of PostgreSQL's `pgoutput` protocol."""

import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

MAX_KEYS = 250_000
_BEGIN = struct.Struct("!xQ8xI")  # The commit's LSN, and the transaction's id.
_UINT16, _UINT32 = struct.Struct("!H"), struct.Struct("!I")
_TEXT = ord("t")

type Key = tuple[str, ...]


@dataclass
class TableChanges:
    relation_ids: frozenset[int]
    """Of the table and its partitions."""
    key_columns: tuple[str, ...]
    start_lsn: int
    keys: set[Key] | None = field(default_factory=set)
    """The old and new keys of the changed rows, as text. None if the whole table must be compared."""


def collect_changed_keys(
    messages: Iterable[bytes], tables: Sequence[TableChanges], is_visible: Callable[[int], bool]
) -> int | None:
    """Fill the `keys` of `tables`, with `MAX_KEYS` in all.

    Return the commit LSN of the first transaction for whose id `is_visible` is false, or None.
    """
    targets: dict[bytes, list[tuple[TableChanges, list[int]]]] = {}
    commit_lsn, key_count, first_invisible_lsn = 0, 0, None
    for message in messages:
        kind = message[:1]
        if kind == b"B":
            commit_lsn, xid = _BEGIN.unpack(message)
            if first_invisible_lsn is None and not is_visible(xid):
                first_invisible_lsn = commit_lsn
        elif kind == b"R":
            names, relation_id = _parse_column_names(message), _UINT32.unpack_from(message, 1)[0]
            targets[message[1:5]] = [
                (table, [names.index(name) for name in table.key_columns if name in names])
                for table in tables
                if relation_id in table.relation_ids
            ]
        elif kind == b"T":
            for offset in range(6, len(message), 4):
                for table, _ in targets[message[offset : offset + 4]]:
                    if commit_lsn >= table.start_lsn:
                        table.keys = None
        elif kind in b"IUD":
            for table, indexes in targets[message[1:5]]:
                if table.keys is None or commit_lsn < table.start_lsn:
                    continue
                keys = _parse_keys(message, indexes)
                key_count -= len(table.keys)
                table.keys.update(keys)
                # The log omits an unchanged TOAST value, and any column outside an earlier replica identity.
                is_incomplete = any(len(key) < len(table.key_columns) for key in keys)
                if is_incomplete or key_count + len(table.keys) > MAX_KEYS:
                    table.keys = None
                else:
                    key_count += len(table.keys)
    return first_invisible_lsn


def _parse_column_names(message: bytes) -> list[str]:
    offset = message.index(0, message.index(0, 5) + 1) + 2  # After the schema, the name and the identity.
    (count,), names = _UINT16.unpack_from(message, offset), []
    offset += 2
    for _ in range(count):
        end = message.index(0, offset + 1)
        names.append(message[offset + 1 : end].decode())
        offset = end + 9  # After the type and its modifier.
    return names


def _parse_keys(message: bytes, indexes: list[int]) -> list[Key]:
    """Return the values at `indexes` in the old and the new tuple, without those that the message omits."""
    offset, keys = 5, []
    while offset < len(message):
        (count,), values = _UINT16.unpack_from(message, offset + 1), {}
        offset += 3
        for index in range(count):
            offset += 1
            if message[offset - 1] == _TEXT:
                start = offset + 4
                offset = start + _UINT32.unpack_from(message, offset)[0]
                if index in indexes:
                    values[index] = message[start:offset].decode()
        keys.append(tuple(values[index] for index in indexes if index in values))
    return keys
