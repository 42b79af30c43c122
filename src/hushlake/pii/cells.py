"""Convert cells of any type to text, and apply functions once per distinct value."""

import json
import math
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

SMALL_BATCH_SIZE = 48
"""Up to this many cells, a Python loop is quicker than starting a few Polars queries."""


def is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def strip_name(cells: pl.Series) -> pl.Series:
    """Give `cells` a fixed name, since Polars reads a name such as ^a$ as a regex, even in Series methods."""
    return cells.alias("cells")


def as_text(cells: pl.Series) -> pl.Series:
    """Convert `cells` to strings. An integer value has the same text in every numeric type."""
    dtype = cells.dtype
    if isinstance(dtype, pl.String):
        return cells
    if dtype.is_float() or dtype.is_decimal():
        if len(cells) > SMALL_BATCH_SIZE and dtype.is_float():
            integers = cells.cast(pl.Int64, strict=False)
            if integers.cast(dtype).equals(cells):
                return integers.cast(pl.String)
        return _map_cells(cells, _format_number)
    if isinstance(dtype, pl.Binary):
        return _map_cells(cells, lambda cell: cell.decode(errors="backslashreplace"))
    if dtype.is_nested():
        return _map_cells(cells, lambda cell: json.dumps(cell, default=str, ensure_ascii=False))
    if isinstance(dtype, pl.Object | pl.Duration):
        return _map_cells(cells, str)
    return cells.cast(pl.String)


def copy_buffers(texts: pl.Series) -> pl.Series:
    """Copy `texts` to new buffers. An edited column retains its old bytes, which pickle and Arrow
    serialise.
    """
    return pl.Series(texts.name, texts.to_arrow(compat_level=pl.CompatLevel.oldest()))


def map_distinct(texts: pl.Series, function: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """`function(texts)` for a function of single cells, run on distinct values if they repeat enough."""
    if len(texts) <= SMALL_BATCH_SIZE or not has_many_duplicates(texts):
        return function(texts)
    coded = texts.to_arrow().dictionary_encode()  # A third of the time of Polars' unique and replace.
    distinct = pl.Series("cells", coded.dictionary)
    results = function(distinct)
    return (
        texts
        if results is distinct
        else strip_name(results).gather(pl.Series(coded.indices)).alias(texts.name)
    )


def has_many_duplicates(cells: pl.Series) -> bool:
    """Whether there seem to be at most half as many values as cells."""
    sample = cells if len(cells) <= 2000 else cells.gather(sample_indices(len(cells), 2000))
    duplicate_count = len(sample) - sample.n_unique()
    # Among k cells drawn from d values, about k²/2d repeat an earlier one.
    return duplicate_count >= min(len(sample) / 2, len(sample) ** 2 / len(cells) * 0.8)


@lru_cache(maxsize=16)
def sample_indices(row_count: int, sample_size: int) -> pl.Series:
    """Return `sample_size` sorted random row indices, from a fixed seed."""
    return pl.Series(
        np.sort(np.random.default_rng(0).choice(row_count, sample_size, replace=False)), dtype=pl.UInt32
    )


def map_text(texts: pl.Series, function: Callable[[str], str]) -> pl.Series:
    """Apply a Python function to each text. Nulls stay null."""
    return map_distinct(texts, lambda distinct: _map_cells(distinct, function))


def _map_cells(cells: pl.Series, function: Callable[[Any], str]) -> pl.Series:
    return pl.Series(
        cells.name, [None if cell is None else function(cell) for cell in cells.to_list()], pl.String
    )


def _format_number(number: float | Decimal) -> str:
    return str(int(number)) if math.isfinite(number) and number == int(number) else str(number)
