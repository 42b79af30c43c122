"""Reads a source into memory if it fits, and streams it otherwise."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import polars as pl

from hushlake.engines import batching
from hushlake.engines.local import LocalDataset
from hushlake.engines.memory import get_memory_budget
from hushlake.engines.spill import Spill
from hushlake.engines.streamed import StreamedDataset
from hushlake.errors import HushlakeError
from hushlake.tables import (
    ReadOptions,
    apply_types,
    concat_untyped,
    detect_read_options,
    infer_types,
    list_files,
    read,
    read_files,
)
from hushlake.tables.types.inference import UNTYPED

_MAX_EXPANSION_RATIO = 10
"""Assumed maximum of in-memory size over file size. A source that fits at this ratio is not measured."""


BufferedDataset = LocalDataset | StreamedDataset


def buffer_batches(frames: batching.Batches) -> BufferedDataset:
    """Stack single-pass `frames` as `tables.stack` does, in memory if they fit and in a spill file
    otherwise.
    """
    leading_frames, fits = batching.take_within_budget(frames, get_memory_budget())
    if fits:
        return LocalDataset.from_frame(concat_untyped(leading_frames))
    unifier, frames = (
        SchemaUnifier(),
        chain((leading_frames.pop(0) for _ in range(len(leading_frames))), frames),
    )
    spill = Spill(enumerate(batching.pack(unifier.add_batch(frame)) for frame in frames if frame.width))

    def iter_batches() -> batching.Batches:
        for batch_index in spill.sizes:
            yield unifier.align_batch(batching.concat_packed(spill.read(batch_index))).cast(
                unifier.schema, strict=False
            )

    return StreamedDataset(unifier.schema, iter_batches, get_memory_budget())


class SchemaUnifier:
    """Computes the schema that `tables.stack` would give. JSON may add a key or a type in a late batch."""

    def __init__(self) -> None:
        self._examples = pl.DataFrame()

    @property
    def schema(self) -> pl.Schema:
        return self._examples.schema

    def add_batch(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Merge the schema of `frame`, and return `frame` with each column name in its first-seen
        spelling.
        """
        self._examples = concat_untyped([self._examples, pl.DataFrame(list(map(_pick_example, frame)))])
        spelling = {name.casefold(): name for name in self.schema}
        return pl.DataFrame({spelling[cells.name.casefold()]: cells for cells in frame})

    def align_batch(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return `frame` with all columns of the unified schema."""
        has_same_schema = frame.schema == self.schema
        return (
            frame if has_same_schema else concat_untyped([self._examples, frame]).slice(self._examples.height)
        )


def _pick_example(cells: pl.Series) -> pl.Series:
    """Return one cell that requires the column's full type: the widest integer, or one with every nested
    field.
    """
    non_null = cells.alias("").drop_nulls()
    if non_null.is_empty():
        example = non_null.clear(1)
    elif cells.dtype == pl.String:
        example = pl.Series([non_null[0]])  # Copy: a view would retain the batch's string buffer.
    elif cells.dtype == pl.List:
        example = _pick_example(non_null.explode()).implode()
    elif cells.dtype == pl.Struct and non_null.struct.fields:
        example = pl.DataFrame(list(map(_pick_example, non_null.struct.unnest()))).to_struct()
    elif cells.dtype.is_integer():
        example = non_null.gather([non_null.cast(pl.Float64).abs().arg_max() or 0])
    else:
        example = non_null.gather([0])
    return example.alias(cells.name)


def read_or_stream(source: str, options: ReadOptions, columns: Sequence[str]) -> pl.DataFrame | pl.LazyFrame:
    """Read `columns` as `tables.read` does. A streamed source infers types from the rows that fit
    in memory.
    """
    files, max_bytes = list_files(source), get_memory_budget()
    requested_columns = {name.casefold(): name for name in columns}

    def iter_untyped_batches() -> Iterator[tuple[str, pl.Series, pl.DataFrame]]:
        for file, batch in read_files(files, options):
            if batch.bad:
                raise HushlakeError(_format_row_error(file.name, batch.bad[0].row, batch.bad[0].reason))
            columns_by_key = {cells.name.casefold(): cells for cells in batch.frame}
            null_column = pl.Series(dtype=pl.Null).clear(len(batch.rows))
            frame = pl.DataFrame(
                {name: columns_by_key.get(key, null_column) for key, name in requested_columns.items()}
            )
            yield file.name, batch.rows, frame

    if sum(file.size for file in files) * _MAX_EXPANSION_RATIO <= max_bytes:
        return read(source, options, columns=columns)
    frames, fits = batching.take_within_budget((frame for _, _, frame in iter_untyped_batches()), max_bytes)
    if fits:
        frames.clear()
        return read(source, options, columns=columns)
    sample = concat_untyped(frames)
    untyped_columns = [name for name, dtype in sample.schema.items() if dtype in UNTYPED]
    types = infer_types(
        sample, replace(options, format=detect_read_options(files[0], options).format), untyped_columns
    )
    schema = apply_types(sample.clear(), types, options.timezone)[0].schema

    def iter_typed_batches() -> batching.Batches:
        for name, rows, frame in iter_untyped_batches():
            typed, reasons = apply_types(frame, types, options.timezone)
            if len(failed := reasons.is_not_null().arg_true()):
                raise HushlakeError(_format_row_error(name, rows[failed[0]], reasons[failed[0]]))
            for column, dtype in typed.schema.items():
                if dtype not in (schema[column], pl.Null):
                    raise HushlakeError(
                        _format_row_error(name, rows[0], f"column {column!r} changes to {dtype}")
                    )
            yield typed.cast(schema)

    return StreamedDataset(schema, iter_typed_batches, max_bytes).to_native()


def _format_row_error(file: str, row: int, reason: str) -> str:
    return (
        f"Cannot read row {row:,} of {file}: {reason}. Fix or remove the row. "
        "Input that does not fit in memory takes its types from its first rows."
    )
