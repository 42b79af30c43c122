"""The definition of a record group, and validation of its records."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any

import polars as pl

from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.features.records.values import (
    convert_series,
    convert_value,
    get_stored_type,
    to_record_key,
    to_record_keys,
)
from hushlake.tables import to_frame
from hushlake.tables.types.parsing import DTYPES
from hushlake.tables.types.times import MICROSECOND, TIMESTAMP

# Optional metadata columns of a history table.
DELETED = "_deleted"
WRITTEN_AT = "_written_at"
ARRIVAL = "_arrival"

MAX_TTL_MICROSECONDS = 2**62  # exceeds the range of all dates; subtracting it cannot overflow


@dataclass(frozen=True)
class RecordGroup:
    """Records with an id, an event time and typed features, as in a SageMaker feature group.

    Of an id's records, the one with the greatest event time is current. Among equal times the first to
    arrive is kept, and a delete overrides a put. The current record expires at its event time plus `ttl`.

    >>> RecordGroup("cards", "card", "at", {"card": "text", "at": "timestamp", "spend": "float"}).features
    ('spend',)
    """

    name: str
    id: str
    """The column that identifies a record: text or int. The two forms of one id are one key."""
    time: str
    """The column with the event time."""
    schema: Mapping[str, Any] = field(hash=False)
    """Each column's Polars type, or its name: text, int, float, bool, date, time or timestamp. Lists of these
    are allowed. Numbers are widened to 64 bits, and timestamps are UTC. If the id or time column is left
    out, it is text or a timestamp."""
    ttl: timedelta | None = None
    last_wins: bool = False
    """Among equal times keep the last record to arrive instead, which suits running totals."""
    features: tuple[str, ...] = field(init=False, repr=False)
    """The columns other than the id and the time, in order."""

    def __post_init__(self) -> None:
        check_name("record group", self.name)
        if self.ttl is not None and not (isinstance(self.ttl, timedelta) and self.ttl > timedelta()):
            raise HushlakeError(f"The ttl of {self.name!r} must be a positive duration, or left out.")
        schema = {}
        for column, dtype in {self.id: "text", self.time: "timestamp", **self.schema}.items():
            if column in (DELETED, WRITTEN_AT, ARRIVAL):
                raise HushlakeError(
                    f"The name {column!r} is taken by the history of records. Choose another."
                )
            schema[column] = get_stored_type(dtype)
            if schema[column] is None:
                raise HushlakeError(
                    f"A record cannot hold {column!r} as {dtype}. Use {', '.join(DTYPES)} or a list of one."
                )
        if self.id == self.time or schema[self.id] not in (pl.String, pl.Int64):
            raise HushlakeError(f"The id of {self.name!r} must be a text or int column, other than the time.")
        object.__setattr__(self, "schema", schema | {self.time: TIMESTAMP})
        object.__setattr__(self, "features", tuple(schema)[2:])

    @cached_property
    def lifetime(self) -> int:
        """`ttl` in microseconds. A record is unexpired while its event time exceeds `now - lifetime`."""
        return (
            MAX_TTL_MICROSECONDS if self.ttl is None else min(self.ttl // MICROSECOND, MAX_TTL_MICROSECONDS)
        )

    def check(self, frame: Any) -> pl.DataFrame:
        """Return `frame` converted to the group's schema, or raise an error that names the invalid column.

        An omitted feature is null, because a put replaces the entire record. A `_deleted` column is kept.
        Other columns whose names start with `_` are dropped, and any other unknown column is rejected.
        """
        rows = to_frame(frame)
        self._check_names(rows.columns)
        keys, empty = to_record_keys(rows[self.id]), pl.repeat(None, rows.height, eager=True)
        input_values = rows.to_dict() | {self.id: keys.alias(self.id)}
        if get_stored_type(rows[self.id].dtype) == self.schema[self.id]:
            input_values[self.id] = rows[self.id]
        typed = {
            name: convert_series(input_values.get(name, empty), dtype) for name, dtype in self.schema.items()
        }
        if keys.has_nulls() or (keys == "").any() or typed[self.time].has_nulls():
            raise self._create_missing_field_error()
        if not keys.equals(to_record_keys(typed[self.id])):
            raise self._create_lossy_id_error()
        return pl.DataFrame(typed | {DELETED: get_delete_mask(rows)} if DELETED in rows else typed)

    def check_one(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """`check` for one record, without the cost of a frame."""
        self._check_names(record)
        key = to_record_key(record[self.id])
        input_values = {**record, self.id: key}
        typed = {
            name: convert_value(input_values.get(name), dtype, name) for name, dtype in self.schema.items()
        }
        if not key or typed[self.time] is None:
            raise self._create_missing_field_error()
        if str(typed[self.id]) != key:
            raise self._create_lossy_id_error()
        if DELETED in record:
            typed[DELETED] = bool(convert_value(record[DELETED], DTYPES["bool"], DELETED))
        return typed

    def _check_names(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.schema and not str(name).startswith("_"):
                raise build_unknown_name_error(f"column of {self.name!r} called", str(name), self.schema)
        if self.id not in names or self.time not in names:
            raise self._create_missing_field_error()

    def _create_missing_field_error(self) -> HushlakeError:
        return HushlakeError(
            f"Every record of {self.name!r} needs an id in {self.id!r} and an event time in {self.time!r}. "
            "Fill them in, or leave those records out."
        )

    def _create_lossy_id_error(self) -> HushlakeError:
        return HushlakeError(f"An id in {self.id!r} would change if read as an int. Make the column text.")


def get_delete_mask(records: pl.DataFrame) -> pl.Series:
    """Return a boolean mask of the rows that are delete markers."""
    if DELETED not in records:
        return pl.repeat(False, records.height, eager=True)
    return convert_series(records[DELETED], pl.Boolean()).fill_null(False)


def compute_rank(microseconds: Any, is_delete: Any) -> Any:
    """Return the precedence of a write, both online and in the history. Only a greater rank replaces a
    record.
    """
    return microseconds * 2 + is_delete


def check_name(kind: str, name: str) -> None:
    if not re.fullmatch(r"[\w.-]+", name):
        raise HushlakeError(f"The {kind} {name!r} needs a name of only letters, digits, '_', '-' and '.'.")
