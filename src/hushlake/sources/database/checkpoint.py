"""What a database table's commit stores about its source. Field names are stored, and no raw value is."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from hushlake.catalog.table_state import TableState


@dataclass(frozen=True)
class LogPosition:
    membership: str
    """Changes if the table leaves the publication, during which its changes are not decoded."""
    lsn: int


@dataclass(frozen=True)
class CursorPosition:
    watermark: str | None
    """The greatest cursor value, encrypted. None if the table had none."""
    transaction_horizon: int | None
    compared_at: int
    """In seconds, when the whole table was last compared."""
    erasures: int
    """The number of erasure requests that the table had applied at that time."""
    absent_rows: int = 0
    """How many more rows the source then had than the lake, such as erased and rejected ones."""


@dataclass(frozen=True)
class DatabaseCheckpoint:
    signature: str = ""
    """A digest of the table's definition and settings. After it changes, the whole table is compared."""
    column_types: dict[str, str] = field(default_factory=dict)
    cursor: CursorPosition | None = None
    log: LogPosition | None = None

    @classmethod
    def from_state(cls, state: TableState) -> DatabaseCheckpoint:
        return msgspec.convert((state.source_checkpoint or {}).get("database", {}), cls)

    def to_json(self) -> dict[str, Any]:
        return {"database": msgspec.to_builtins(self)}
