"""The output of the ingest pipeline: the unit that becomes durable, in the lake or in a journal."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import msgspec
import numpy as np
import polars as pl

from hushlake.tables.column_batch import DTYPES_BY_KIND, ColumnBatch, NumpyColumn, concat_frames


@dataclass(frozen=True)
class Batch[R: (pl.DataFrame, ColumnBatch) = pl.DataFrame]:
    """New masked events, and the related rows for the lake's side tables.

    The pipeline produces `Batch[Rows]`, which may hold numpy columns. `to_frame_batches` converts it for a
    commit.
    """

    events: R
    aligned_rows: Mapping[str, R] = field(default_factory=dict)
    """By the table's path: one row for each event, such as its decision."""
    side_rows: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """By the table's path: any other rows, such as rejected ones."""
    masked_counts: Mapping[str, int] = field(default_factory=dict)
    """For each column, how many cells had PII inside."""
    late_count: int = 0
    """How many events were older than the live windows reach."""
    offset: int | None = None
    """The offset at which a live source resumes after this batch."""
    partitions: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Kafka checkpoints. `stamp` identifies each, and `follows` is its predecessor's `stamp`."""

    @property
    def shape(self) -> tuple[str, ...]:
        """Batches of one shape can be joined."""
        return tuple(self.aligned_rows)

    @staticmethod
    def join(batches: Sequence[Batch[Any]], stack: Callable[[Any], pl.DataFrame] = concat_frames) -> Batch:
        paths = dict.fromkeys(path for batch in batches for path in batch.side_rows)
        columns = {column for batch in batches for column in batch.masked_counts}
        return Batch(
            stack([batch.events for batch in batches]),
            {
                path: stack([batch.aligned_rows[path] for batch in batches])
                for path in batches[0].aligned_rows
            },
            {
                path: concat_frames([batch.side_rows[path] for batch in batches if path in batch.side_rows])
                for path in paths
            },
            {column: sum(batch.masked_counts.get(column, 0) for batch in batches) for column in columns},
            sum(batch.late_count for batch in batches),
            batches[-1].offset,
            batches[-1].partitions,
        )

    def to_bytes(self) -> bytes:
        aligned_rows = {path: _encode_rows(rows) for path, rows in self.aligned_rows.items()}
        side_rows = {path: _encode_rows(rows) for path, rows in self.side_rows.items()}
        return msgspec.msgpack.encode(
            (
                _encode_rows(self.events),
                aligned_rows,
                side_rows,
                self.masked_counts,
                self.late_count,
                self.offset,
                self.partitions,
            )
        )

    @staticmethod
    def from_bytes(record: bytes) -> Batch:
        events, *sides, masked_counts, late_count, offset, partitions = msgspec.msgpack.decode(record)
        aligned_rows, side_rows = (
            {path: _decode_rows(rows) for path, rows in side.items()} for side in sides
        )
        return Batch(
            _decode_rows(events), aligned_rows, side_rows, masked_counts, late_count, offset, partitions
        )


def to_frame_batches(batches: Sequence[Batch[ColumnBatch]]) -> list[Batch]:
    """Join consecutive batches into frames. One with Kafka checkpoints stays separate: a commit may reject
    it.
    """
    runs = groupby(batches, lambda batch: id(batch) if batch.partitions else batch.shape)
    return [Batch.join(list(group), ColumnBatch.concat) for _, group in runs]


def _encode_rows(rows: pl.DataFrame | ColumnBatch) -> object:
    """Encode a frame as an Arrow IPC stream, and numpy columns as (name, kind, values, validity) tuples."""
    if isinstance(rows, ColumnBatch) and (light := rows.numpy_columns) is not None:
        return [
            (
                name,
                cells.kind,
                cells.values.tolist() if cells.kind == "text" else cells.values.tobytes(),
                None if cells.valid is None else cells.valid.tobytes(),
            )
            for name, cells in light.items()
        ]
    content, frame = io.BytesIO(), rows.frame if isinstance(rows, ColumnBatch) else rows
    # The oldest layout copies each string. The newest shares buffers, which can hold filtered-out values.
    # The clone has a lock of its own: Polars can deadlock on a frame that another thread reads.
    cleared = frame.clone()
    for index, cells in enumerate(cleared.get_columns()):
        if cells.has_nulls():
            cleared.replace_column(index, _clear_null_slots(cells))
    cleared.write_ipc_stream(content, compat_level=pl.CompatLevel.oldest())
    return content.getbuffer()


def _clear_null_slots(cells: pl.Series) -> pl.Series:
    """Return equal cells. Setting a cell to null keeps its bytes, which a gather does not copy."""
    indexes = pl.int_range(len(cells), dtype=pl.UInt32, eager=True)
    unnamed = cells.alias("")  # Polars reads a name such as ^a$ as a pattern.
    return unnamed.gather(indexes.set(unnamed.is_null(), None)).alias(cells.name)


def _decode_rows(encoded: Any) -> pl.DataFrame:
    if isinstance(encoded, bytes):
        return pl.read_ipc_stream(encoded)
    columns = {}
    for name, kind, values, valid in encoded:
        array = np.array(values, object) if kind == "text" else np.frombuffer(values, DTYPES_BY_KIND[kind][1])
        columns[name] = NumpyColumn(kind, array, None if valid is None else np.frombuffer(valid, np.bool_))
    return ColumnBatch(columns).frame
