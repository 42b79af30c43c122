"""What a table's state records of each journal, so that every acknowledged segment is stored exactly once.

On S3, file locks do not exclude a process in another project directory, whose journal can have the same name.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from hushlake.catalog.table_state import TableState
from hushlake.lake.journal import Journal, list_segments, read_records, read_writer_id
from hushlake.transform.batch import Batch
from hushlake.workspace.workspace import Workspace

Segments = dict[Path, tuple[str | None, list[Batch]]]
"""Each journal segment's writer id and batches."""

_MAX_WRITERS = 64  # An entry is needed only from a segment's commit until its deletion.
_NEW_CHECKPOINT: dict[str, Any] = {
    "segment": 0,  # the highest segment number stored
    "offset": None,  # the source's next position
    "writer": None,  # the id of the journal writer that moved `offset`
    "writers": {},  # by journal writer id, latest last: its last segment stored
}


def get_checkpoint(state: TableState, journal_name: str) -> dict[str, Any]:
    return _NEW_CHECKPOINT | dict(state.journals.get(journal_name, {}))


def is_segment_stored(checkpoint: Mapping[str, Any], writer_id: str | None, segment: int) -> bool:
    return bool(
        segment <= (checkpoint["segment"] if writer_id is None else checkpoint["writers"].get(writer_id, 0))
    )


def list_table_segments(workspace: Workspace, table: str) -> list[Path]:
    directories = sorted((workspace.local_directory / "journals" / table).glob("*"))
    return [path for directory in directories for path in list_segments(directory)]


def read_table_segments(workspace: Workspace, table: str) -> Segments:
    """Call it before opening the table: a segment is deleted only after the lake has its rows."""
    segments = {}
    for path in list_table_segments(workspace, table):
        with suppress(FileNotFoundError):
            segments[path] = read_writer_id(path), list(map(Batch.from_bytes, read_records(path)))
    return segments


def list_uncommitted_batches(segments: Segments, state: TableState) -> list[Batch]:
    """The batches with events that the table version with this `state` does not hold."""
    return [
        batch
        for path, (writer_id, batches) in segments.items()
        if not is_segment_stored(get_checkpoint(state, path.parent.name), writer_id, int(path.stem))
        for batch in batches
        if batch.events.height
    ]


def advance_checkpoint(
    state: TableState, journal: Journal, segment: int, batches: Sequence[Batch]
) -> tuple[Sequence[Batch], bool]:
    """Record `segment` in `state`. Return the batches to store, and whether their positions were taken."""
    name, writer_id = journal.directory.name, journal.get_writer_id(segment)
    checkpoint = get_checkpoint(state, name)
    if is_segment_stored(checkpoint, writer_id, segment):  # A commit that seemed to fail has landed.
        return [], False
    has_conflict = checkpoint["writer"] not in (None, writer_id) and _starts_before(
        batches, name, checkpoint["offset"]
    )
    if has_conflict:
        # A position identifies a row in the index and in side tables, so these rows get their own source.
        batches = [_rename_source(batch, name, f"{name}~{writer_id}.{segment}") for batch in batches]
    elif batches:
        checkpoint |= {"offset": batches[-1].offset, "writer": writer_id}
    if writer_id is not None:
        others = [entry for entry in checkpoint["writers"].items() if entry[0] != writer_id]
        checkpoint["writers"] = dict([*others, (writer_id, segment)][-_MAX_WRITERS:])
    checkpoint["segment"] = max(checkpoint["segment"], segment)
    state.journals = state.journals | {name: checkpoint}
    return batches, has_conflict


def _starts_before(batches: Sequence[Batch], source: str, offset: int | None) -> bool:
    frames = (
        rows for batch in batches for rows in (batch.events, *batch.side_rows.values()) if "_row" in rows
    )
    return offset is not None and any(
        ((rows["_source"] == source) & (rows["_row"] < offset)).any() for rows in frames
    )


def _rename_source(batch: Batch, old: str, new: str) -> Batch:
    def rename(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(pl.col("_source").replace(old, new)) if "_source" in rows else rows

    return replace(
        batch,
        events=rename(batch.events),
        aligned_rows={path: rename(rows) for path, rows in batch.aligned_rows.items()},
        side_rows={path: rename(rows) for path, rows in batch.side_rows.items()},
    )
