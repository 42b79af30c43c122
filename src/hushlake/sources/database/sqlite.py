"""SQLite, whose declared types are only hints: every value is read as text, and typed by the pipeline."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import polars as pl

from hushlake.config.database import DatabaseUrl
from hushlake.errors import HushlakeError, UnavailableError
from hushlake.sources.database.connection import CONNECT_TIMEOUT_SECONDS, Connection, fetch_text_frames
from hushlake.sources.database.schema import (
    Column,
    Constraints,
    ForeignKey,
    SourceType,
    TableName,
    TableSchema,
)

# The first pattern that a declared type contains decides.
_TYPE_PATTERNS: dict[str, SourceType] = {
    "BLOB|BINARY|POINT|GEOMETRY": "opaque",
    "BOOL": "bool",
    "INT(?!ERVAL)": "int",
    "JSON": "json",
    "DATETIME|TIMESTAMP": "timestamp",
    "DATE": "date",
    "TIME": "time",
    "CHAR|CLOB|TEXT|UUID": "text",
    "REAL|FLOA|DOUB": "float",
    "NUM|DEC|MONEY": "decimal",
}
_OUTLIER_CONDITIONS = {
    "bool": "{0} NOT IN (0, 1)",
    "int": "typeof({0}) NOT IN ('integer', 'null')",
    "float": "typeof({0}) IN ('text', 'blob')",
    "decimal": "typeof({0}) IN ('text', 'blob') OR {0} NOT BETWEEN -1e15 AND 1e15",
    **dict.fromkeys(("date", "timestamp"), "{0} NOT NULL AND julianday({0}, 'auto') IS NULL"),
}


def get_sqlite_path(url: DatabaseUrl) -> Path:
    """Return the path in sqlite:///RELATIVE or sqlite:////ABSOLUTE."""
    if not url.location.startswith("/") or not url.location.strip("/"):
        raise HushlakeError("Write a SQLite URL as sqlite:///shop.db, or as sqlite:////data/shop.db.")
    return Path(url.location[1:]).expanduser()


class SqliteConnection(Connection):
    def __init__(self, url: DatabaseUrl, directory: Path) -> None:
        super().__init__(url)
        self._path = (directory / get_sqlite_path(url)).absolute()
        if not self._path.is_file():
            raise HushlakeError(f"There is no SQLite file {self._path}. Fix the path in {url}.")
        with self._translate_errors():
            self._connection = sqlite3.connect(
                f"{self._path.as_uri()}?mode=ro",
                uri=True,
                timeout=CONNECT_TIMEOUT_SECONDS,
                check_same_thread=False,
                autocommit=True,
            )
        self._connection.text_factory = _decode_text

    def list_tables(self) -> list[TableName]:
        rows = self._query("SELECT name FROM pragma_table_list WHERE type = 'table' ORDER BY name")
        return [(None, name) for (name,) in rows if not name.startswith("sqlite_")]

    def describe_table(self, name: TableName) -> TableSchema:
        relation, columns = self.quote_name(name[1]), {}
        for column, sql_type in self._query("SELECT name, upper(type) FROM pragma_table_xinfo(?)", name[1]):
            matches = (kind for pattern, kind in _TYPE_PATTERNS.items() if re.search(pattern, sql_type))
            # Without the table's name, SQLite would read a dropped column's name as a string literal.
            expression = f"{relation}.{self.quote_name(column)}"
            kind: SourceType = next(matches, "untyped")
            condition = _OUTLIER_CONDITIONS[kind].format(expression) if kind in _OUTLIER_CONDITIONS else None
            columns[column] = Column(column, kind, sql_type, expression, condition)
        return TableSchema(name, relation, columns)

    def read_constraints(self, table: TableSchema) -> Constraints:
        constraints = Constraints(self._read_key(table.name[1]))
        table_names = {name.lower(): name for _, name in self.list_tables()}
        sql = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id DESC, seq'
        for _, rows in groupby(self._query(sql, table.name[1]), itemgetter(0)):
            _, targets, columns, target_columns = zip(*rows, strict=True)
            # SQLite keeps the spelling of REFERENCES, and checks neither its table nor its columns.
            if target := table_names.get(targets[0].lower()):
                spellings = {name.lower(): name for name in self.describe_table((None, target)).columns}
                names = target_columns if all(target_columns) else self._read_key(target)
                resolved = tuple(spellings[name.lower()] for name in names if name.lower() in spellings)
                if len(resolved) == len(columns):
                    constraints.foreign_keys.append(ForeignKey(columns, (None, target), resolved))
        return constraints

    def _read_key(self, table: str) -> tuple[str, ...]:
        if rows := self._query("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", table):
            return tuple(name for (name,) in rows)
        required = self._query('SELECT name FROM pragma_table_info(?) WHERE "notnull"', table)
        sql = 'SELECT name FROM pragma_index_list(?) WHERE "unique" AND NOT partial ORDER BY seq DESC'
        for (index,) in self._query(sql, table):
            rows = self._query("SELECT name FROM pragma_index_info(?) ORDER BY seqno", index)
            if set(rows) <= set(required):
                return tuple(name for (name,) in rows)
        return ()

    def begin_snapshot(self, names: Sequence[TableName]) -> None:
        self._query("BEGIN")
        self._query("SELECT count(*) FROM sqlite_schema")  # The snapshot starts at the first read.

    def get_cursor_expression(self, column: Column, is_time: bool) -> str:
        # Times are stored in several notations, whose text does not sort alike.
        return f"datetime({column.expression}, 'auto')" if is_time else f"CAST({column.expression} AS INT)"

    def read_frames(self, sql: str, columns: Sequence[Column]) -> Iterator[pl.DataFrame]:
        with self._translate_errors():
            yield from fetch_text_frames(self._connection.execute(sql).fetchmany, columns, _format_values)

    def close(self) -> None:
        self._connection.close()

    def _query(self, sql: str, *parameters: str) -> list[Any]:
        with self._translate_errors():
            return self._connection.execute(sql, parameters).fetchall()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if "locked" in str(error):
                raise UnavailableError(f"{self._path} is locked by a writer. Run again later.") from None
            raise HushlakeError(f"Cannot read {self._path}: {error}. Fix or restore the file.") from None


def _decode_text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")  # SQLite does not validate text.


def _format_values(values: Sequence[Any], column: Column) -> Sequence[str | None]:
    # A blob outside a blob column is usually text, which must stay readable for PII detection.
    format_blob = bytes.hex if column.type == "opaque" else _decode_text
    return [
        value
        if value is None or type(value) is str
        else (format_blob(value) if type(value) is bytes else repr(value))
        for value in values
    ]
