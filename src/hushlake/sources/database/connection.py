"""The interface of a read-only connection, and what its dialects share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl

from hushlake.config.database import DatabaseUrl
from hushlake.sources.database.schema import Column, Constraints, TableName, TableSchema

BATCH_BYTES = 8 << 20
CONNECT_TIMEOUT_SECONDS = 10
_MAX_FETCH_ROWS = 10_000


class Connection(ABC):
    """Every method raises only `HushlakeError`, with a message that holds no password and no cell's value."""

    def __init__(self, url: DatabaseUrl) -> None:
        self.url = url

    @abstractmethod
    def list_tables(self) -> list[TableName]:
        """Return the base tables, without views, partitions and system tables."""

    @abstractmethod
    def describe_table(self, name: TableName) -> TableSchema: ...

    @abstractmethod
    def read_constraints(self, table: TableSchema) -> Constraints: ...

    @abstractmethod
    def begin_snapshot(self, names: Sequence[TableName]) -> None:
        """Start the transaction in which every later query sees the tables `names` as they are now."""

    @abstractmethod
    def read_frames(self, sql: str, columns: Sequence[Column]) -> Iterator[pl.DataFrame]:
        """Stream the result of `sql`, which selects `columns`, in frames of about `BATCH_BYTES`."""

    @abstractmethod
    def close(self) -> None: ...

    def get_cursor_expression(self, column: Column, is_time: bool) -> str:
        """Return SQL for `column` that can be ordered, and compared with an integer or an ISO time in UTC."""
        return self.quote_name(column.name)

    def get_transaction_horizon(self) -> int | None:
        """Return the oldest transaction that the snapshot may not see, if the dialect tells it."""
        return None

    def get_written_since_condition(self, horizon: int) -> str:
        """Return an SQL condition that holds at least for the rows written from transaction `horizon` on."""
        return "TRUE"

    @staticmethod
    def quote_name(name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def read_rows(
        self, table: TableSchema, columns: Sequence[Column], clauses: str = ""
    ) -> Iterator[pl.DataFrame]:
        """Stream `columns` of `table`. `clauses` is the SQL after its name."""
        expressions = ", ".join(column.expression for column in columns)
        return self.read_frames(f"SELECT {expressions} FROM {table.relation} {clauses}", columns)

    def read_value(self, sql: str) -> Any:
        (frame,) = self.read_frames(sql, [Column("value", "text", "", "")])
        return frame.item()


def fetch_text_frames(
    fetch_rows: Callable[[int], Sequence[Sequence[Any]]],
    columns: Sequence[Column],
    to_text: Callable[[Sequence[Any], Column], Sequence[str | None]],
) -> Iterator[pl.DataFrame]:
    """Convert a DB-API result to frames of text. The row count adapts, since one row may hold megabytes."""
    row_count = 16
    while rows := fetch_rows(row_count):
        frame = pl.DataFrame(
            {
                column.name: pl.Series(to_text(values, column), dtype=pl.String)
                for column, values in zip(columns, zip(*rows, strict=True), strict=True)
            }
        )
        fitting_rows = int(len(rows) * BATCH_BYTES / (frame.estimated_size() + 1))
        row_count = max(1, min(fitting_rows, 4 * row_count, _MAX_FETCH_ROWS))
        yield frame
