"""Collect a transaction's changes, and return them one hash range at a time, in bounded memory."""

import io
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from hushlake.lake import FILE_ROWS
from hushlake.lake.buckets import HASH, HASH_BITS
from hushlake.lake.directory import translate_storage_errors

_RANGE_BYTES = 64 << 20
_RESIDENT_RANGE_COUNT = 4
_BLOCK_COUNT = 64


class _ResidentRun:
    """Changes in memory, with an index by `HASH`."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self._rows, hashes = rows.rechunk(), rows[HASH].to_numpy()
        self._order = hashes.argsort()
        self._hashes = hashes[self._order]

    def read_range(self, start: int, end: int) -> pl.DataFrame:
        first, last = self._hashes.searchsorted([start, end])
        return self._rows[self._order[first:last]]


class _SpilledRun:
    """Changes in a file, as one Arrow stream for each of `_BLOCK_COUNT` equal ranges of `HASH`.

    Parquet would take a third of the space, and twice the time to write and read.
    """

    _BLOCK_WIDTH = (1 << HASH_BITS) // _BLOCK_COUNT

    def __init__(self, run: _ResidentRun, path: Path) -> None:
        self._path, self._offsets = path, [0]
        with translate_storage_errors(path.parent), path.open("wb") as file:
            for start in range(0, 1 << HASH_BITS, self._BLOCK_WIDTH):
                # In the newest format, a block would hold the text of all rows.
                run.read_range(start, start + self._BLOCK_WIDTH).write_ipc_stream(
                    content := io.BytesIO(), compat_level=pl.CompatLevel.oldest()
                )
                self._offsets.append(self._offsets[-1] + file.write(content.getbuffer()))

    def read_range(self, start: int, end: int) -> pl.DataFrame:
        offsets = self._offsets[start // self._BLOCK_WIDTH : (end - 1) // self._BLOCK_WIDTH + 2]
        with translate_storage_errors(self._path.parent), self._path.open("rb") as file:
            file.seek(offsets[0])
            rows = pl.concat(pl.read_ipc_stream(file.read(high - low)) for low, high in pairwise(offsets))
        first, last = np.searchsorted(rows[HASH].to_numpy(), [start, end])
        return rows[first:last]


class ChangeBuffer:
    """Keeps the first changes in memory, and spills the rest to a subdirectory of `scratch_directory`.

    The caller deletes that directory.
    """

    def __init__(self, scratch_directory: Path) -> None:
        self._scratch_directory = scratch_directory
        self._resident: list[pl.DataFrame] = []
        self._pending: list[pl.DataFrame] = []
        self._spilled: list[_SpilledRun] = []
        self._size = self._pending_size = 0.0  # Both in multiples of one range's size.

    def add(self, changes: pl.DataFrame) -> None:
        size = max(changes.height / FILE_ROWS, changes.estimated_size() / _RANGE_BYTES)
        self._size += size
        if self._size <= _RESIDENT_RANGE_COUNT:
            self._resident.append(changes)
            return
        self._pending.append(changes)
        self._pending_size += size
        if self._pending_size >= 1:
            path = Path(tempfile.mkdtemp(dir=self._scratch_directory), "changes.arrows")
            self._spilled.append(_SpilledRun(_ResidentRun(pl.concat(self._pending, how="diagonal")), path))
            self._pending, self._pending_size = [], 0

    def iter_ranges(self) -> Iterator[pl.DataFrame]:
        """Yield the changes that were added before the first frame, sorted by `HASH`.

        The changes of one id are in one frame.
        """
        runs: list[_ResidentRun | _SpilledRun] = [*self._spilled]
        if self._resident or self._pending:
            self._resident = [pl.concat([*self._resident, *self._pending], how="diagonal", rechunk=True)]
            self._pending, self._pending_size = [], 0
            runs.append(_ResidentRun(self._resident[0]))
        # A power of two, so that the ranges end where buckets do.
        range_count = 1 << int(self._size).bit_length()
        for start, end in pairwise(range(0, (1 << HASH_BITS) + 1, (1 << HASH_BITS) // range_count)):
            if parts := [part for run in runs if (part := run.read_range(start, end)).height]:
                changes = pl.concat(parts, how="diagonal", rechunk=True)
                yield changes[changes[HASH].to_numpy().argsort()] if len(parts) > 1 else changes
