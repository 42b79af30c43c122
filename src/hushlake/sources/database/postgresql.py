"""PostgreSQL. ADBC reads rows as Arrow batches without the GIL, and psycopg reads the catalog and the log."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any

import adbc_driver_postgresql
import polars as pl
import psycopg
import pyarrow as pa
from adbc_driver_manager import AdbcConnection, AdbcStatement
from adbc_driver_manager import Error as AdbcError
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from hushlake.config.database import DatabaseUrl
from hushlake.errors import HushlakeError, UnavailableError
from hushlake.sources.database import postgresql_catalog as catalog
from hushlake.sources.database.connection import BATCH_BYTES, CONNECT_TIMEOUT_SECONDS, Connection
from hushlake.sources.database.schema import Column, Constraints, TableName, TableSchema

_CONNECTION_DEFAULTS = {
    "connect_timeout": CONNECT_TIMEOUT_SECONDS,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "application_name": "hushlake",
}
TRANSACTION_SETTINGS = "".join(
    f"SET LOCAL {name} = '{value}';"
    for name, value in {
        "TimeZone": "UTC",
        "DateStyle": "ISO",
        "IntervalStyle": "iso_8601",
        "extra_float_digits": 3,
        "standard_conforming_strings": "on",
        "statement_timeout": 0,
        "idle_in_transaction_session_timeout": 0,
        "lock_timeout": "30s",
        "row_security": "off",  # A policy then raises an error. Rows that it hid would count as deleted.
    }.items()
)
# The SQLSTATEs of a lost connection, a conflict, a lack of resources and a shutdown, and two locks.
_TRANSIENT_STATES = ("08", "40", "53", "57", "55006", "55P03")
_DATA_EXCEPTION = "22"
_STREAM_ROWS = 64
XID_MODULUS = 2**32


class PostgresConnection(Connection):
    def __init__(self, url: DatabaseUrl) -> None:
        super().__init__(url)
        self._resources = ExitStack()
        try:
            parameters: dict[str, Any] = _CONNECTION_DEFAULTS | conninfo_to_dict(str(url))
        except psycopg.Error as error:
            raise HushlakeError(f"{url} is not a valid URL: {str(error).strip()}.") from None
        parameters |= {"client_encoding": "UTF8"} | ({"password": url.password} if url.password else {})
        self._conninfo = make_conninfo(**parameters)
        with self._translate_errors():
            self._control = psycopg.connect(self._conninfo, autocommit=True, prepare_threshold=None)
        self._resources.callback(self._control.close)

    @cached_property
    def _reader(self) -> AdbcConnection:
        """The connection that holds the snapshot. ADBC's DB-API module would import pandas."""
        database = self._resources.enter_context(adbc_driver_postgresql.connect(self._conninfo))
        reader = AdbcConnection(database)
        self._resources.callback(reader.close)
        return reader

    def query(self, sql: str, *parameters: object) -> list[Any]:
        """Run `sql` outside the snapshot, and return its rows."""
        with self._translate_errors():
            cursor = self._control.execute(sql, parameters or None)
            return cursor.fetchall() if cursor.description else []

    @contextmanager
    def begin_transaction(self) -> Iterator[None]:
        """Run the block's calls of `query` in one transaction, with the snapshot's settings."""
        with self._translate_errors(), self._control.transaction():
            self.query(TRANSACTION_SETTINGS)
            yield

    def stream_rows(self, sql: str, *parameters: object) -> Iterator[Any]:
        """As `query`, with few rows in memory at a time."""
        with self.begin_transaction(), self._control.cursor(binary=True) as cursor:
            yield from cursor.stream(sql, parameters, size=_STREAM_ROWS)

    def list_tables(self) -> list[TableName]:
        return catalog.list_tables(self.query)

    def describe_table(self, name: TableName) -> TableSchema:
        return catalog.describe_table(self.query, name)

    def read_constraints(self, table: TableSchema) -> Constraints:
        return catalog.read_constraints(self.query, table)

    def begin_snapshot(self, names: Sequence[TableName]) -> None:
        # TRUNCATE and ALTER TABLE ignore snapshots, so they must wait. This lock blocks no other write.
        locks = "".join(f"LOCK {catalog.quote_table_name(name)} IN ACCESS SHARE MODE;" for name in names)
        with self._translate_errors(), AdbcStatement(self._reader) as statement:
            statement.set_sql_query(
                f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {TRANSACTION_SETTINGS} {locks}"
            )
            statement.execute_update()
        xmin, xmax, running = self.read_value("SELECT txid_current_snapshot()::text").split(":")
        self._xmin, self._xmax = int(xmin), int(xmax)
        self._running_xids = {int(xid) % XID_MODULUS for xid in running.split(",") if xid}

    def is_visible(self, xid: int) -> bool:
        """Return whether the snapshot sees the committed transaction with the 32-bit id `xid`."""
        return 0 < (self._xmax - xid) % XID_MODULUS < XID_MODULUS // 2 and xid not in self._running_xids

    def get_transaction_horizon(self) -> int:
        return self._xmin

    def get_written_since_condition(self, horizon: int) -> str:
        if (
            not 0 <= self._xmax - horizon < XID_MODULUS // 4
        ):  # It is from another server, or too old to compare.
            return "TRUE"
        return f"age(xmin) <= age('{horizon % XID_MODULUS}'::xid)"

    def read_frames(self, sql: str, columns: Sequence[Column]) -> Iterator[pl.DataFrame]:
        names = [column.name for column in columns]
        with self._translate_errors(), AdbcStatement(self._reader) as statement:
            statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(BATCH_BYTES)})
            statement.set_sql_query(sql)
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as batches:
                for batch in batches:
                    yield pl.DataFrame(dict(zip(names, map(pl.Series, batch.columns), strict=True)))

    def close(self) -> None:
        with suppress(HushlakeError), self._translate_errors():
            self._resources.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (psycopg.Error, AdbcError, pa.ArrowException, OSError) as error:
            # Later lines repeat the query, which may hold keys.
            message = " ".join(str(error).strip().partition("\n")[0].split()).rpartition("ERROR: ")[2]
            message, state = message.rpartition("FATAL: ")[2].rstrip("."), getattr(error, "sqlstate", None)
            if state is None and "password" in message:
                raise HushlakeError(
                    f"{self.url} refused the login. Put the password in PGPASSWORD or ~/.pgpass."
                ) from None
            if state is None or state.startswith(_TRANSIENT_STATES):
                raise UnavailableError(
                    f"Cannot read {self.url}: {message}. Fix that, and run again."
                ) from None
            if state.startswith(_DATA_EXCEPTION):
                message = f"a value cannot be converted (SQLSTATE {state})"
            raise HushlakeError(f"Cannot read {self.url}: {message}.") from None
