"""Converts columns to a model's numeric inputs, identically for training and scoring."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.tables.column_batch import AnyColumn, ColumnBatch, NumpyColumn, as_series

Floats = NDArray[np.float64]

# XGBoost works in 32 bits, refuses infinities, and places a last split at twice the largest value.
MAX_FEATURE_VALUE = 1e37
_SLICE_ROWS = 8192


def to_matrix(frame: pl.DataFrame | ColumnBatch, features: Sequence[str]) -> Floats:
    """Return a float64 matrix with one column per feature. Null is NaN, true is 1, and a duration is in
    seconds.
    """
    values = np.empty((frame.height, len(features)))
    for index, name in enumerate(features):
        column = frame.get_column(name, default=None)
        if column is None:
            raise build_unknown_name_error("input column", name, frame.columns)
        values[:, index] = as_number(column, name).to_numpy()
    return values


def to_xgboost_matrix(frame: pl.DataFrame, features: Sequence[str]) -> NDArray[np.float32]:
    """Return `to_matrix` clipped and rounded to float32, as in the scoring kernels."""
    values = np.empty((frame.height, len(features)), np.float32)
    for start in range(0, frame.height or 1, _SLICE_ROWS):
        values[start : start + _SLICE_ROWS] = to_matrix(frame.slice(start, _SLICE_ROWS), features).clip(
            -MAX_FEATURE_VALUE, MAX_FEATURE_VALUE
        )
    return values


def as_number(values: AnyColumn, name: str) -> AnyColumn:
    """Convert to Float64, so that model versions that share a feature name can share a decision log."""
    if isinstance(values, NumpyColumn) and values.kind in ("float", "int", "bool"):
        return (
            values
            if values.kind == "float"
            else NumpyColumn("float", values.values.astype(float), values.valid)
        )
    column, dtype = as_series(values), values.dtype
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.Float64)
    if dtype == pl.Duration:
        return column.dt.total_seconds(fractional=True)
    raise HushlakeError(
        f"A model reads numbers and booleans, but {name!r} is {dtype.base_type()}. Leave it out, or "
        "compute a number from it in the feature SQL, such as a comparison or a count."
    )
