"""Joins two datasets by hash bucket, on Spark or when they do not fit in memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl

from hushlake.engines.batching import sort_by_row_number
from hushlake.engines.dataset import Dataset
from hushlake.engines.local import LocalDataset

KeyFunction = Callable[[pl.DataFrame], pl.Series]
"""Each row's key, as text."""
JoinFunction = Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame]
"""Returns the left rows with additional columns."""

_ROW_NUMBER = "<place>"


def join_by_key(
    left: Dataset, left_key: KeyFunction, right: Dataset, right_key: KeyFunction, join: JoinFunction
) -> Any:
    """Apply `join` to each bucket, with each side in input order. The result has the row order of `left`.

    It is a Spark DataFrame if either side is one, and otherwise has the type of `left`.
    """
    if not (isinstance(left, LocalDataset) and isinstance(right, LocalDataset)):
        from hushlake.engines.spark import move_to_spark

        sides = move_to_spark(left.add_row_numbers(_ROW_NUMBER), right.add_row_numbers(_ROW_NUMBER))
        return _join_buckets(*sides, left_key, right_key, join).to_native()
    if (left_frame := left.collect_if_fits()) is not None and (
        right_frame := right.collect_if_fits()
    ) is not None:
        return left.with_frame(join(left_frame, right_frame)).to_native()
    del left_frame
    streams = (
        left.to_streamed().add_row_numbers(_ROW_NUMBER),
        right.to_streamed().add_row_numbers(_ROW_NUMBER),
    )
    rows = _join_buckets(*streams, left_key, right_key, join)
    return rows.to_native() if left.lazy else rows.collect()


def _join_buckets(
    left: Any, right: Any, left_key: KeyFunction, right_key: KeyFunction, join: JoinFunction
) -> Any:
    schema = pl.Schema({"key": pl.String(), "left": pl.Struct(left.schema), "right": pl.Struct(right.schema)})
    left = left.map(partial(_wrap_side, schema, "left", left_key))
    right = right.map(partial(_wrap_side, schema, "right", right_key))
    return left.map_by_key_with(right, "key", partial(_join_sides, join)).restore_order(_ROW_NUMBER)


def _wrap_side(schema: pl.Schema, side: str, key: KeyFunction, frame: pl.DataFrame) -> pl.DataFrame:
    nulls = {name: pl.Series(dtype=dtype).clear(frame.height) for name, dtype in schema.items()}
    return pl.DataFrame(nulls | {"key": key(frame), side: frame.to_struct()})


def _join_sides(join: JoinFunction, both: pl.DataFrame) -> pl.DataFrame:
    left, right = (
        sort_by_row_number(both[side].drop_nulls().struct.unnest(), _ROW_NUMBER) for side in ("left", "right")
    )
    return join(left, right)
