"""Encode people and keys as integers. Values are hashed for speed, then compared to detect collisions."""

from itertools import accumulate, pairwise

import numpy as np
import polars as pl

from hushlake.dp import kernels
from hushlake.dp.hash_collisions import is_collision_free
from hushlake.dp.kernels import Codes, Hashes, Ints
from hushlake.dp.threads import map_in_threads
from hushlake.tables.column_batch import as_read_only

_CHUNK_ROWS = 1 << 17  # The working set of this many rows fits in the CPU cache.


def encode_people(people: pl.Series, salt: int) -> list[Hashes] | None:
    """Return a 64-bit id for each row that depends only on its person and `salt`, in chunks to avoid a copy.

    Return None if two people's hashes collide.
    """
    chunks = [people[row_range] for row_range in _split_column(people)]
    if _is_integer(people):
        return [
            as_read_only(chunk.to_numpy().astype(np.int64, copy=False).view(np.uint64)) for chunk in chunks
        ]
    hashes = map_in_threads(lambda chunk: as_read_only(_hash_rows(chunk.to_frame(), salt)), chunks)
    if people.dtype == pl.String:
        return hashes if is_collision_free(chunks, hashes) else None
    return hashes if _encode_by_hash(people.to_frame(), salt) else None


def encode_keys(keys: pl.DataFrame, salt: int) -> tuple[Codes, pl.DataFrame]:
    """Return each row's index in a table of keys, and that table. It may include keys that no row has."""
    first_column = keys.to_series()
    if keys.width == 1 and _is_integer(first_column) and len(first_column) and not first_column.has_nulls():
        low, high = keys.select(low=pl.first().min(), high=pl.first().max()).row(0)
        if high - low <= max(len(first_column) // 4, 1000) and abs(high) + abs(low) < 2**31:
            table = (
                pl.int_range(low, high + 1, eager=True).cast(first_column.dtype).to_frame(first_column.name)
            )
            codes = np.empty(len(first_column), np.int32)
            map_in_threads(
                lambda row_range: np.subtract(
                    first_column[row_range].to_numpy(), np.int64(low), out=codes[row_range], casting="unsafe"
                ),
                _split_column(first_column),
            )
            return as_read_only(codes), table
    codes, table = _encode_by_hash(keys, salt) or _encode_by_join(keys)
    return as_read_only(codes), table


def hash_keys(key_table: pl.DataFrame, salt: int) -> Hashes:
    return _hash_rows(key_table, salt).copy()


def _encode_by_join(keys: pl.DataFrame) -> tuple[Codes, pl.DataFrame]:
    """Encode like `_encode_by_hash`, but with a join, which is slower and cannot collide."""
    table = keys.unique(maintain_order=True)
    joined = keys.join(table.with_row_index("code"), on=keys.columns, nulls_equal=True, maintain_order="left")
    return joined["code"].to_numpy().astype(np.int32), table


def _split_column(column: pl.Series) -> list[slice]:
    """Return row ranges that each lie within one chunk of `column`, unless its chunks are very small."""
    sizes = column.chunk_lengths() if column.n_chunks() <= len(column) // 10_000 else [len(column)]
    chunk_ranges = pairwise(accumulate(sizes, initial=0))
    return [
        slice(offset, min(offset + _CHUNK_ROWS, end))
        for start, end in chunk_ranges
        for offset in range(start, end, _CHUNK_ROWS)
    ]


def _is_integer(values: pl.Series) -> bool:
    return values.dtype.is_integer() and values.dtype not in (pl.Int128, pl.UInt128)


def _encode_by_hash(values: pl.DataFrame, salt: int) -> tuple[Codes, pl.DataFrame] | None:
    """Return each row's index in a table of the distinct rows, and that table, or None on a hash
    collision.
    """
    row_ranges = _split_column(values.to_series())
    hashes = np.empty(len(values), np.uint64)
    map_in_threads(
        lambda row_range: np.copyto(hashes[row_range], _hash_rows(values[row_range], salt)), row_ranges
    )
    codes, first_rows = _assign_codes(hashes)
    # Concatenation copies the strings to one buffer. After a gather they still point into the source column.
    table = values[first_rows].with_columns(pl.col(pl.String) + "").rechunk()
    chunk_matches = map_in_threads(
        lambda row_range: table[codes[row_range].view(np.uint32)].equals(values[row_range]), row_ranges
    )
    return (codes, table) if all(chunk_matches) else None


def _hash_rows(values: pl.DataFrame, salt: int) -> Hashes:
    return (values.to_series().hash(salt) if values.width == 1 else values.hash_rows(salt)).to_numpy()


def _assign_codes(hashes: Hashes) -> tuple[Codes, Ints]:
    codes, capacity = np.empty(len(hashes), np.int32), 1 << 11
    while True:  # A retry is cheap, because an undersized table fills early.
        table, first_rows = np.zeros((2 * capacity, 2), np.uint64), np.empty(capacity, np.int64)
        distinct_count = kernels.encode_hashes(hashes, table, first_rows, codes)
        if distinct_count >= 0:
            return codes, first_rows[:distinct_count]
        capacity *= 16 if capacity < 1 << 19 else 4
