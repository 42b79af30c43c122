"""Converts columns to types that Delta supports."""

import polars as pl

_STORAGE_TYPES: dict[object, pl.DataType] = {
    pl.UInt8: pl.Int16(),
    pl.UInt16: pl.Int32(),
    pl.UInt32: pl.Int64(),
    pl.UInt64: pl.String(),
    pl.Int128: pl.String(),
    pl.Null: pl.String(),
    pl.Categorical: pl.String(),
    pl.Enum: pl.String(),
}


def to_storage_type(column: pl.Series) -> pl.Series:
    """Return the column as the lake stores it.

    Nested values become JSON text: their shape changes from row to row, and a Delta type cannot.
    """
    dtype = column.dtype
    if isinstance(dtype, pl.Struct):
        return column.struct.json_encode().set(column.is_null(), None)
    if dtype.is_nested():
        wrapped = column.to_frame("v").to_struct().struct.json_encode().alias(column.name)
        return wrapped.str.strip_prefix('{"v":').str.strip_suffix("}").set(column.is_null(), None)
    if isinstance(dtype, pl.Time):
        return column.dt.to_string("%H:%M:%S%.f")
    if isinstance(dtype, pl.Duration):
        return column.dt.total_seconds(fractional=True)
    if isinstance(dtype, pl.Datetime):
        return column.cast(pl.Datetime("us", "UTC"))
    storage_type = _STORAGE_TYPES.get(dtype.base_type())
    return column if storage_type is None else column.cast(storage_type)
