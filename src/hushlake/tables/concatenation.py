"""Concatenate untyped batches whose columns and types may differ."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

import polars as pl

from hushlake.tables.columns import check_column_count, get_columns_by_name
from hushlake.tables.json.columns import to_series
from hushlake.tables.types.mixed import MIXED
from hushlake.tables.types.text import as_mixed, as_text, has_fractions

_TARGET_ROWS, _TARGET_BYTES, _TARGET_COLUMN_BYTES = 125_000, 24 << 20, 32 << 10


def group_small_batches[T](parts: Iterable[T], get_frame: Callable[[T], pl.DataFrame]) -> Iterator[list[T]]:
    """Group consecutive `parts` of one schema, to amortize the fixed cost per batch and per column."""
    for _, same_schema_parts in groupby(
        parts, lambda part: (get_frame(part).columns, get_frame(part).dtypes)
    ):
        group, row_count, byte_count = [], 0, 0.0
        for part in same_schema_parts:
            group.append(part)
            frame = get_frame(part)
            row_count, byte_count = row_count + frame.height, byte_count + frame.estimated_size()
            if row_count >= _TARGET_ROWS or byte_count >= max(
                _TARGET_BYTES, frame.width * _TARGET_COLUMN_BYTES
            ):
                yield group
                group, row_count, byte_count = [], 0, 0.0
        if group:
            yield group


def estimate_row_count(byte_count: int, frame: pl.DataFrame) -> int:
    """Return how many rows of `frame` occupy `byte_count` bytes; at least one."""
    return int(byte_count * frame.height / (frame.estimated_size() + 1)) + 1


def concat_untyped(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate untyped `frames`. Columns match by case-insensitive name, and get a lossless
    common type.
    """
    runs = [
        _concat_same_schema(list(run))
        for _, run in groupby((f for f in frames if f.width), key=lambda f: (f.columns, f.dtypes))
    ]
    if len(runs) < 2:
        return runs[0] if runs else pl.DataFrame()
    columns_by_run = [
        {name.casefold(): values for name, values in get_columns_by_name(run).items()} for run in runs
    ]
    columns = []
    names: dict[str, str] = {}
    for name in (name for run in runs for name in run.columns):
        names.setdefault(name.casefold(), name)
    check_column_count(len(names))
    for key, name in names.items():
        parts = [
            run.get(key, pl.Series(dtype=pl.Null).clear(rows.height))
            for run, rows in zip(columns_by_run, runs, strict=True)
        ]
        columns.append(pl.concat(list(_cast_to_common_type(parts)), rechunk=True).rename(name))
    return pl.DataFrame(columns)


def _concat_same_schema(frames: list[pl.DataFrame]) -> pl.DataFrame:
    # Many small chunks slow every later step; large ones are not worth copying.
    return pl.concat(frames, rechunk=sum(map(len, frames)) < 20_000 * len(frames))


def _fits_float(numbers: pl.Series) -> bool:
    """Whether a Float64 keeps every digit of `numbers`."""
    floats = numbers.cast(pl.Float64)
    if numbers.dtype.is_decimal() and not floats.cast(pl.String).cast(numbers.dtype, strict=False).equals(
        numbers
    ):
        return False
    return numbers.dtype.is_float() or (floats.abs() < 2**53).all()


def _cast_to_common_type(parts: list[pl.Series]) -> Iterator[pl.Series]:
    non_null_parts = [part for part in parts if part.count()] or [
        max(parts, key=lambda part: part.dtype != pl.Null)
    ]
    dtypes = {part.dtype for part in non_null_parts}
    if len(dtypes) == 1:
        (target,) = dtypes
    elif MIXED not in dtypes and all(dtype.is_nested() for dtype in dtypes):
        return iter([to_series([cell for part in parts for cell in part.to_list()])])
    elif all(dtype.is_numeric() for dtype in dtypes) and all(map(_fits_float, non_null_parts)):
        target = pl.Int64() if all(dtype.is_integer() for dtype in dtypes) else pl.Float64()
    else:
        return map(as_mixed if any(map(has_fractions, dtypes)) else as_text, parts)
    return (part.cast(target) if part.count() else pl.Series(dtype=target).clear(len(part)) for part in parts)
