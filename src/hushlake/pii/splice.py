"""Replace byte spans in a text column, vectorised over all cells."""

from collections.abc import Callable

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

Positions = NDArray[np.int64]


def replace_spans(
    texts: pl.Series,
    row: Positions,
    start: Positions,
    end: Positions,
    replace: Callable[[pl.Series], pl.Series],
) -> pl.Series:
    """Replace sorted, separate spans of UTF-8 bytes. `replace` gets their texts and returns the new ones."""
    first = np.append(True, row[1:] != row[:-1])
    edited_rows, row_index = row[first], np.cumsum(first) - 1
    offsets, data = _get_buffers(_to_arrow(texts.gather(edited_rows)))

    # Cutting at both ends of every span gives pieces that are kept and replaced in turn.
    cuts = np.empty(2 * len(row) + 2, np.int64)
    cuts[0], cuts[-1] = offsets[0], offsets[-1]
    cuts[1:-1:2], cuts[2:-1:2] = offsets[row_index] + start, offsets[row_index] + end
    pieces = _build_strings(cuts, data)
    new = _to_arrow(replace(pl.Series(_take(pieces, np.arange(1, len(pieces), 2)))))
    order = np.arange(len(pieces))
    order[1::2] = len(pieces) + np.arange(len(row))
    _, spliced = _get_buffers(_take(pa.concat_arrays([pieces, new]), order))

    growth = np.add.reduceat(np.diff(_get_buffers(new)[0]) - (end - start), np.flatnonzero(first))
    new_offsets = offsets - offsets[0] + np.append(0, np.cumsum(growth))
    return texts.clone().scatter(edited_rows, pl.Series(_build_strings(new_offsets, spliced)))


def _to_arrow(texts: pl.Series) -> pa.Array:
    return texts.rechunk().to_arrow().cast(pa.large_string())


def _take(strings: pa.Array, indices: Positions) -> pa.Array:
    """Select `indices` through Polars, since Arrow imports pandas when it is given a NumPy array."""
    return strings.take(pl.Series(indices).to_arrow())


def _get_buffers(strings: pa.Array) -> tuple[Positions, pa.Buffer]:
    _, offsets, data = strings.buffers()
    return np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset), data


def _build_strings(offsets: Positions, data: pa.Buffer) -> pa.Array:
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), data)
