"""The state that each commit of a table stores with its rows.

Five fields track the removal of stored rows. Each arrow is one commit, so after a crash the next writer
continues from the last stored state. `requests` is the number of erasure requests in the lake.

    CLEAN       purge = False, tidy = False
      |
      |  The sweeper deletes rows, because erasures < requests or the retention is due.
      |  If it rewrote a file: generation += 1, and for a request changed["erased"] = arrivals.
      v
    REMOVED     purge = True, tidy = True       (`repair` also enters here)
      |
      |  The writer deletes the old versions of the table and of its side tables.
      v
    PURGED      purge = False, tidy = True      (a journal drain that drops rows also enters here)
      |
      |  The sweeper cleans dead workers' journals and record groups, then sets erasures = requests.
      v
    CLEAN

A rebuild, or the reload of a file, sets `purge` without `tidy`, and returns to CLEAN after the purge. Like a
repair and a drain that drops rows, it raises `generation` and records its kind in `changed`.
`generation` and `erasures` never decrease.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from hushlake.lake import Table
from hushlake.lake.state_files import REQUIRED_FORMAT_KEY


@dataclass(slots=True)
class TableState:
    """Each field's name is its stored JSON key.

    The lists and dicts are shared with the table's cached state: assign a new one, and never mutate one.
    """

    arrivals: int = 0
    """The next row's `_arrival`."""
    generation: int = 0
    """Rises when stored rows change, so that followers reset."""
    masked: dict[str, int] = field(default_factory=dict)
    """By column, the number of cells that contained PII."""
    too_late: int = 0
    """The number of events that were older than the live windows."""
    files: dict[str, Any] = field(default_factory=dict)
    """By source file, its checkpoint."""
    journals: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By journal name, the last segment drained and the source's next offset."""
    partitions: dict[str, Any] = field(default_factory=dict)
    """By Kafka partition, its checkpoint."""
    outbox: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By path, this commit's change to a side table."""
    sides: list[str] = field(default_factory=list)
    """The path of each side table that has rows of this table."""
    purge: bool = False
    """Old versions hold values that must be deleted."""
    erasures: int = 0
    """The number of erasure requests applied."""
    tidy: bool = False
    """Rows were removed, and journals or record groups may still hold them."""
    expired_before: int | None = None
    """In microseconds, the time before which the retention has removed all events."""
    clock_readings: list[int] = field(default_factory=list)
    """In microseconds, the last two trusted readings of the system clock."""
    expired: int = 0
    """The number of rows that the retention has removed."""
    changed: dict[str, int] = field(default_factory=dict)
    """By kind of change to stored rows, the value of `arrivals` when it last happened."""

    # While one of these is None, its key is absent from the JSON.
    key: str | None = None
    """The id of the data key. A writer's first commit sets it."""
    columns: dict[str, dict[str, Any]] | None = None
    """By name, the `ColumnPlan` under which the rows were masked."""
    pii: dict[str, Any] | None = None
    """The `PiiConfig` under which the rows were masked."""
    is_shuffled: bool | None = None
    """The source's order revealed ids, so loads are stored in hash order and with permuted file positions."""
    file_formats: dict[str, Any] | None = None
    """By source file, the format settings with which it was read."""
    source_checkpoint: dict[str, Any] | None = None
    """The checkpoint of the table's `BoundedSource`."""
    upsert_id: list[str] | None = None
    """In an upsert table, the id columns by which its rows are merged and placed in files."""
    sequence_origin: str | None = None
    """In an upsert table, the `sequence` column or else the `change_format` of its stored sequences."""
    truncate_sequence: str | None = None
    """In an upsert table, the sequence of the last truncate that had a log position."""
    lost_ranges: list[list[int]] | None = None
    """In an upsert table, the hash ranges whose files a repair has discarded and is about to restore."""
    groups: Mapping[str, str] | None = None
    """By name, the feed of each record group that is computed from this table."""
    trimmed: dict[str, int] | None = None
    """By online-only record group, the number of rows that its last trim kept."""

    unknown_keys: dict[str, Any] = field(default_factory=dict)
    """Stored keys that have no field. They are written back unchanged."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> TableState:
        return cls(
            **{key: value for key, value in stored.items() if key in _KEYS},
            unknown_keys={key: value for key, value in stored.items() if key not in _KEYS},
        )

    def to_json(self) -> dict[str, Any]:
        stored = {
            key: value
            for key in _KEYS
            if (value := getattr(self, key)) is not None or key == "expired_before"
        }
        if self.is_shuffled or self.upsert_id:  # Format 2 has permuted positions and bucketed files.
            stored[REQUIRED_FORMAT_KEY] = 2
        return stored | self.unknown_keys


_KEYS = dict.fromkeys(member.name for member in fields(TableState) if member.name != "unknown_keys")


def get_table_state(table: Table) -> TableState:
    """Return a new `TableState` for the loaded version of `table`."""
    return TableState.from_json(table.state)
