"""MySQL and MariaDB. Their protocol sends values as text, which the pipeline types."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from operator import itemgetter
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import polars as pl
import pymysql

from hushlake.config.database import DatabaseUrl
from hushlake.errors import HushlakeError, UnavailableError, build_unknown_name_error
from hushlake.sources.database.connection import CONNECT_TIMEOUT_SECONDS, Connection, fetch_text_frames
from hushlake.sources.database.schema import (
    Column,
    Constraints,
    ForeignKey,
    SourceType,
    TableName,
    TableSchema,
)

_TYPE_NAMES: dict[SourceType, str] = {
    "int": "tinyint smallint mediumint int bigint year bit",
    "float": "float double",
    "decimal": "decimal",
    "date": "date",
    "time": "time",
    "timestamp": "datetime timestamp",
    "json": "json",
    "text": "char varchar tinytext text mediumtext longtext enum set uuid inet4 inet6",
}
_TYPES = {name: kind for kind, names in _TYPE_NAMES.items() for name in names.split()}
_URL_PARAMETERS = ("unix_socket", "ssl_ca", "ssl_cert", "ssl_key")
_ACCESS_DENIED = (1045, 1698)
# Too many connections, a shutdown, a timeout, a killed query, a concurrent ALTER TABLE, or a lost connection.
_TRANSIENT_ERRORS = (0, 1040, 1053, 1205, 1317, 1412, 1927, 2002, 2003, 2006, 2013)


class MysqlConnection(Connection):
    def __init__(self, url: DatabaseUrl) -> None:
        super().__init__(url)
        with self._translate_errors():
            self._connection = pymysql.connect(
                **_parse_url(url),
                password=(url.password or os.environ.get("MYSQL_PWD", "")).encode(),
                read_default_file="~/.my.cnf",
                connect_timeout=CONNECT_TIMEOUT_SECONDS,
                charset="utf8mb4",
                conv=pymysql.converters.encoders,  # Without decoders, values stay text.
                autocommit=True,
            )
        # The server waits on a stream while its earlier rows are masked.
        self._query("SET time_zone = '+00:00', sql_mode = '', net_write_timeout = 3600")

    @staticmethod
    def quote_name(name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def list_tables(self) -> list[TableName]:
        rows = self._query("SHOW FULL TABLES")
        return [(None, name) for name, kind in sorted(rows) if kind in ("BASE TABLE", "SYSTEM VERSIONED")]

    def describe_table(self, name: TableName) -> TableSchema:
        relation = self.quote_name(name[1])
        rows = self._query(f"SHOW COLUMNS FROM {relation}")
        return TableSchema(name, relation, {row[0]: self._describe_column(*row[:2]) for row in rows})

    def _describe_column(self, name: str, sql_type: str) -> Column:
        base_type, quoted = sql_type.partition("(")[0].partition(" ")[0], self.quote_name(name)
        kind, expression, outlier_condition = _TYPES.get(base_type, "opaque"), quoted, None
        if kind == "opaque":
            expression = f"LOWER(HEX({quoted}))"
        elif kind in ("date", "timestamp"):
            # TIMESTAMP is an instant, and DATETIME is a local time. A zero in a date means unknown.
            value = f"CONCAT({quoted}, 'Z')" if base_type == "timestamp" else quoted
            expression = f"IF(YEAR({quoted}) AND MONTH({quoted}) AND DAY({quoted}), {value}, NULL)"
        elif kind == "time":
            outlier_condition = f"{quoted} < '00:00:00' OR {quoted} >= '24:00:00'"
        elif kind == "decimal":
            outlier_condition = f"LENGTH(TRIM(TRAILING '0' FROM {quoted})) > 15"
        elif kind == "int":
            expression = f"{quoted} + 0"  # It decodes BIT, and removes the padding of ZEROFILL.
            if base_type == "bit" or (base_type == "bigint" and "unsigned" in sql_type):
                outlier_condition = f"{expression} > {2**63 - 1}"
        return Column(name, kind, sql_type, expression, outlier_condition)

    def read_constraints(self, table: TableSchema) -> Constraints:
        constraints = Constraints()
        for _, group in groupby(self._query(f"SHOW INDEX FROM {table.relation}"), itemgetter(2)):
            parts = list(group)  # The primary key is listed first.
            if all(int(part[1]) == 0 and part[4] and not part[9] for part in parts):  # unique, NOT NULL
                constraints.key = tuple(part[4] for part in parts)
                break
        rows = self._query(
            "SELECT constraint_name, referenced_table_name, column_name, referenced_column_name "
            "FROM information_schema.key_column_usage WHERE table_schema = DATABASE() AND table_name = %s "
            "AND referenced_table_schema = DATABASE() ORDER BY constraint_name, ordinal_position",
            table.name[1],
        )
        for _, group in groupby(rows, itemgetter(0)):
            _, targets, columns, target_columns = zip(*group, strict=True)
            constraints.foreign_keys.append(ForeignKey(columns, (None, targets[0]), target_columns))
        constraints.cursor = self._find_cursor(table)
        return constraints

    def _find_cursor(self, table: TableSchema) -> str | None:
        definition = self._query(f"SHOW CREATE TABLE {table.relation}")[0][1]
        if "ON UPDATE CASCADE" in definition or " SET NULL" in definition:
            return None  # A foreign key's action changes a row without setting its timestamp.
        for name, _, _, _, default, extra in self._query(f"SHOW COLUMNS FROM {table.relation}"):
            if "on update current_timestamp" in extra.lower() and "current_timestamp" in str(default).lower():
                return str(name)
        return None

    def begin_snapshot(self, names: Sequence[TableName]) -> None:
        self._query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self._query("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")

    def read_frames(self, sql: str, columns: Sequence[Column]) -> Iterator[pl.DataFrame]:
        with self._translate_errors():
            cursor = self._connection.cursor(pymysql.cursors.SSCursor)
            cursor.execute(sql)
            yield from fetch_text_frames(cursor.fetchmany, columns, lambda values, _: values)

    def close(self) -> None:
        if result := self._connection._result:
            result.unbuffered_active = False  # Otherwise its finalizer reads the rest of the table.
        with suppress(pymysql.Error):
            self._connection.close()

    def _query(self, sql: str, *parameters: str) -> list[Any]:
        with self._translate_errors(), self._connection.cursor() as cursor:
            cursor.execute(sql, parameters or None)
            return list(cursor.fetchall())

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except pymysql.Error as error:
            code, message = error.args[0], error.args[-1]
            if code in _ACCESS_DENIED:
                raise HushlakeError(
                    f"{self.url} refused the login. Put the password in MYSQL_PWD or ~/.my.cnf."
                ) from None
            if code in _TRANSIENT_ERRORS:
                raise UnavailableError(f"{self.url} is unavailable: {message}. Run again later.") from None
            raise HushlakeError(f"Cannot read {self.url}: {message}.") from None


def _parse_url(url: DatabaseUrl) -> dict[str, Any]:
    try:
        parts = urlsplit(str(url))
        address = {"host": parts.hostname, "port": parts.port or 0, "user": unquote(parts.username or "")}
    except ValueError:
        raise HushlakeError("Write a MySQL URL as mysql://USER@HOST:PORT/DATABASE.") from None
    if not (database := unquote(parts.path[1:])):
        raise HushlakeError(f"{url} names no database. Write it as mysql://USER@HOST:PORT/DATABASE.")
    options: dict[str, Any] = dict(parse_qsl(parts.query))
    options.pop("charset", None)  # The server converts every column to UTF-8.
    for name in options.keys() - _URL_PARAMETERS:
        raise build_unknown_name_error("MySQL URL parameter", name, _URL_PARAMETERS)
    if "ssl_ca" in options:
        options |= {"ssl_verify_cert": True, "ssl_verify_identity": True}
    return address | options | {"database": database}
