"""Select the rows that changed, by a column that holds the time or the serial number of each change."""

from datetime import UTC, date, datetime, timedelta
from functools import cached_property

import polars as pl

from hushlake.config.database import DatabaseConfig
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.pii.encryption import Cipher
from hushlake.sources.database.checkpoint import CursorPosition
from hushlake.sources.database.connection import Connection
from hushlake.sources.database.schema import TableSchema
from hushlake.workspace.keys import derive_key

_DEFAULT_TIME_LOOKBACK = timedelta(hours=1)  # It covers the end of daylight saving time in a local time.
_DEFAULT_INTEGER_LOOKBACK = 1000


class Cursor:
    def __init__(
        self, connection: Connection, table: TableSchema, settings: DatabaseConfig, key: bytes
    ) -> None:
        if (column := table.columns.get(str(settings.cursor))) is None:
            raise build_unknown_name_error("cursor column", str(settings.cursor), table.columns)
        is_sqlite_text = connection.url.dialect == "sqlite" and column.type in ("text", "untyped")
        self._is_time = column.type in ("timestamp", "date") or is_sqlite_text
        location = f"The cursor {column.name!r} of table {table.display_name!r}"
        if not self._is_time and column.type != "int":
            raise HushlakeError(f"{location} has type {column.sql_type}. Name a time or integer column.")
        default = _DEFAULT_TIME_LOOKBACK if self._is_time else _DEFAULT_INTEGER_LOOKBACK
        self._lookback = default if settings.lookback is None else settings.lookback
        if type(self._lookback) is not type(default):
            expected = 'a duration, such as "1h"' if self._is_time else "an integer"
            raise HushlakeError(f"{location} has type {column.sql_type}, so `lookback` must be {expected}.")
        self._connection, self._table, self._is_date = connection, table, column.type == "date"
        self._expression = connection.get_cursor_expression(column, self._is_time)
        self._cipher = Cipher(derive_key(key, "database cursor"))

    @cached_property
    def watermark(self) -> str | None:
        """The snapshot's greatest value, encrypted. A time in the future would hide every later change."""
        sql = f"SELECT max({self._expression}) FROM {self._table.relation}"
        if self._is_time:
            now = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}"
            sql += f" WHERE {self._expression} BETWEEN '1900-01-01' AND '{now}'"
        if (value := self._connection.read_value(sql)) is None:
            return None
        text = value.isoformat() if isinstance(value, date) else str(value)
        return str(self._cipher.encrypt(pl.Series([text])).item())

    def build_conditions(self, position: CursorPosition, *, can_skip_seen_rows: bool) -> list[str]:
        """Return disjoint SQL conditions for the rows that may have changed since `position`."""
        conditions, is_past_watermark = ["TRUE"], None
        if position.watermark is not None:
            watermark = self._cipher.decrypt(pl.Series([position.watermark])).item()
            if isinstance(self._lookback, timedelta):
                time = datetime.fromisoformat(watermark) - self._lookback
                start = f"'{time:%Y-%m-%d}'" if self._is_date else f"'{time:%Y-%m-%d %H:%M:%S}'"
            else:
                start = str(int(watermark) - self._lookback)
            conditions.append(f"({self._expression} >= {start} OR {self._expression} IS NULL)")
            is_past_watermark = f"{self._expression} > '{watermark}'"
        # After a bulk update, the look-back may span the whole table.
        if can_skip_seen_rows and position.transaction_horizon is not None:
            conditions.append(self._connection.get_written_since_condition(position.transaction_horizon))
            if is_past_watermark:
                # The first part is an index lookup. It is masked while the server scans for the second.
                parts = is_past_watermark, f"({is_past_watermark}) IS NOT TRUE"
                return [" AND ".join([*conditions, part]) for part in parts]
        return [" AND ".join(conditions)]
