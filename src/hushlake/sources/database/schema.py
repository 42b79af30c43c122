"""The description of a database's tables, in the same form for every dialect."""

from dataclasses import dataclass, field
from typing import Literal

type SourceType = Literal[
    "text", "int", "float", "decimal", "bool", "date", "time", "timestamp", "json", "opaque", "untyped"
]
"""An `opaque` value, such as a blob or a geometry, has a text form in which no PII can be detected."""

type TableName = tuple[str | None, str]
"""A schema, which only PostgreSQL has, and a table."""


@dataclass(frozen=True)
class Column:
    name: str
    type: SourceType
    sql_type: str
    expression: str
    """The SQL that selects it."""
    outlier_condition: str | None = None
    """The SQL condition for the values that may not fit the lake's closest type."""


@dataclass(frozen=True)
class ForeignKey:
    columns: tuple[str, ...]
    target: TableName
    target_columns: tuple[str, ...]


@dataclass(frozen=True)
class TableSchema:
    name: TableName
    relation: str
    """The SQL that follows FROM."""
    columns: dict[str, Column]
    storage_id: str = ""
    """Changes when the table is recreated or truncated, or gains or loses a partition. May be empty."""

    @property
    def display_name(self) -> str:
        return format_table_name(self.name)


@dataclass
class Constraints:
    key: tuple[str, ...] = ()
    """The primary key, or else a unique key without nullable columns."""
    foreign_keys: list[ForeignKey] = field(default_factory=list)
    cursor: str | None = None
    """A column that the database itself sets to the current time at each insert and update."""


def format_table_name(name: TableName) -> str:
    return ".".join(filter(None, name))
