"""Data files that each hold one range of a hash, so that an update reads and rewrites only small files.

A file's name holds the start of its range, and the range ends where the next file's starts. Deletion vectors
would rewrite less, but many Delta readers refuse a table that has them.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.lake.changes import Change
from hushlake.lake.data_files import DataFile
from hushlake.lake.table import Table

HASH_BITS = 24
HASH = "_hash"
MAX_BUCKET_ROWS = 8192
_BUCKETS_PER_READ = 32
_WRITE_THREADS = 8

BucketEdit = Callable[[pl.DataFrame, pl.DataFrame], tuple[pl.Series, pl.DataFrame]]
"""Maps stored rows and changes to a mask of the stored rows to remove, and the rows to add with `HASH`."""


class BucketedFiles:
    """Edits the files of `table` as they are after `change`, and records the result in `change`."""

    def __init__(
        self, table: Table, change: Change, compute_hashes: Callable[[pl.DataFrame], pl.Series]
    ) -> None:
        self._table, self._change, self._compute_hashes = table, change, compute_hashes

    def list_files(self) -> list[DataFile]:
        removed = set(self._change.remove)
        files = [file for file in (*self._table.files, *self._change.add) if file not in removed]
        return sorted(files, key=lambda file: file.bucket or 0)

    def update(self, changes: pl.DataFrame, schema: pl.Schema, edit: BucketEdit) -> None:
        """Call `edit` on the buckets that `changes` fall in, a few at a time. They are sorted by `HASH`."""
        files = self.list_files()
        starts = np.array([0, *(file.bucket or 0 for file in files[1:])])
        ends = np.append(starts[1:], 1 << HASH_BITS)
        bounds = _find_bounds(changes[HASH], starts)
        for indexes in batched(np.flatnonzero(np.diff(bounds)).tolist(), _BUCKETS_PER_READ, strict=False):
            read_files = [files[index] for index in indexes if files]
            stored = self._table.scan(read_files, verify_checksums=True, schema=schema).collect()
            first, end = bounds[indexes[0]], bounds[indexes[-1] + 1]
            is_removed, added = edit(stored, changes[first:end])
            added = _sort_by_hash(added)
            added_bounds, added_hashes = _find_bounds(added[HASH], starts), added[HASH]
            added = added.select(pl.selectors.by_name(*schema))
            offset, replaced, parts = 0, list[DataFile](), list[tuple[pl.DataFrame, int]]()
            for index in indexes:
                row_count = files[index].rows if files else 0
                is_removed_here = is_removed.slice(offset, row_count)
                additions = slice(added_bounds[index], added_bounds[index + 1])
                if additions.start < additions.stop or is_removed_here.any():
                    kept = stored.slice(offset, row_count).filter(~is_removed_here)
                    rows = pl.concat([kept, added[additions]])
                    if rows.height > MAX_BUCKET_ROWS:
                        hashes = pl.concat([self._compute_hashes(kept), added_hashes[additions]])
                        # An erasure can redact a stored row's id, and so move its hash out of this range.
                        hashes = hashes.clip(int(starts[index]), int(ends[index]) - 1)
                        parts += _split_bucket(rows, hashes, int(starts[index]))
                    elif rows.height:
                        parts.append((rows, int(starts[index])))
                    replaced += files[index : index + 1]
                offset += row_count
            self.replace_files(replaced, parts)

    def replace_files(self, replaced: list[DataFile], parts: list[tuple[pl.DataFrame, int]]) -> None:
        staged = set(self._change.add).intersection(replaced)
        self._change.remove += [file for file in replaced if file not in staged]
        self._change.add[:] = [file for file in self._change.add if file not in staged]
        self._table.discard(staged)
        with ThreadPoolExecutor(_WRITE_THREADS) as pool:  # Each write waits for a sync or an upload.
            list(pool.map(lambda part: self._change.add.append(self._table.stage(*part)), parts))


def _sort_by_hash(rows: pl.DataFrame) -> pl.DataFrame:
    return rows if rows[HASH].is_sorted() else rows.sort(HASH)


def _find_bounds(sorted_hashes: pl.Series, starts: NDArray[np.int64]) -> list[int]:
    """Return the index at which each range starts, and then the length."""
    return [*np.searchsorted(sorted_hashes.to_numpy(), starts).tolist(), len(sorted_hashes)]


def _split_bucket(rows: pl.DataFrame, hashes: pl.Series, start: int) -> Iterator[tuple[pl.DataFrame, int]]:
    """Yield the rows and range start of each file. A start is a round number, and never a row's hash."""
    if not hashes.is_sorted():
        rows, hashes = rows[hashes.arg_sort()], hashes.sort()
    max_width = (hashes[-1] - hashes[0] + 1) * (MAX_BUCKET_ROWS * 3 // 4) // rows.height
    width = 1 << max(max_width.bit_length() - 1, 0)
    starts = np.maximum(np.arange(hashes[0] // width * width, hashes[-1] + 1, width), start)
    for part_start, (first, end) in zip(starts.tolist(), pairwise(_find_bounds(hashes, starts)), strict=True):
        if first < end:
            yield rows[first:end], part_start
