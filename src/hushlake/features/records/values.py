"""Normalises ids, times and feature values from a DataFrame, a dict or HTTP text.

`convert_value` defines the conversion. `convert_series` uses a cast only where the result is the same.
"""

from collections.abc import Iterable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from types import GenericAlias
from typing import Annotated, Any

import msgspec
import numpy as np
import polars as pl

from hushlake.errors import HushlakeError
from hushlake.tables.types.parsing import DTYPES
from hushlake.tables.types.times import DAY, EARLIEST, EPOCH, LATEST, MICROSECOND, TIMESTAMP

PYTHON_TYPES: dict[type, Any] = {
    pl.String: str,
    pl.Int64: Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)],
    pl.Float64: float,
    pl.Boolean: bool,
    pl.Date: date,
    pl.Time: time,
    pl.Datetime: datetime,
}
# The years 1 to 9999, in days and in microseconds from 1970: the range of Python's datetime.
DATE_RANGES: dict[pl.DataType, tuple[int, int]] = {
    pl.Date(): (EARLIEST // DAY, LATEST // DAY),
    TIMESTAMP: (EARLIEST, LATEST),
}
SAFE_CASTS: list[object] = [(pl.Int64, pl.Float64), (pl.Int64, pl.String), (pl.Date, TIMESTAMP)]
EXACT_FLOAT_LIMIT = 2**53


def get_stored_type(dtype: Any) -> pl.DataType | None:
    """Return the stored type for a Polars type or a name in `DTYPES`, or None if it is unsupported."""
    if isinstance(dtype, str):
        return DTYPES.get(dtype)
    if not isinstance(dtype, pl.DataType | type(pl.DataType)):
        return None
    if isinstance(dtype, pl.List | pl.Array):
        inner = get_stored_type(dtype.inner)
        return None if inner is None else pl.List(inner)
    if dtype.is_numeric():
        return pl.Int64() if dtype.is_integer() else pl.Float64()
    if dtype.base_type() in (pl.Categorical, pl.Enum):
        return pl.String()
    return next(
        (
            supported_type
            for supported_type in DTYPES.values()
            if supported_type.base_type() == dtype.base_type()
        ),
        None,
    )


def get_python_type(dtype: Any) -> Any:
    if isinstance(dtype, pl.List):
        return GenericAlias(list, get_python_type(dtype.inner)) | None
    return PYTHON_TYPES[type(dtype)] | None


def convert_value(value: Any, dtype: Any, name: str) -> Any:
    """Convert `value` to `dtype`, parsing text. A timestamp is ISO 8601 (UTC by default) or Unix seconds."""
    if isinstance(value, np.generic | np.ndarray):
        value = (value.astype("datetime64[us]") if value.dtype.kind == "M" else value).tolist()
    if value is None:
        return None
    if isinstance(dtype, pl.List) and isinstance(value, list | tuple):
        return [convert_value(item, dtype.inner, name) for item in value]
    try:
        return _convert_scalar(value, PYTHON_TYPES[type(dtype)])
    except msgspec.ValidationError, ValueError, OverflowError, KeyError:
        raise _create_type_error(name, dtype) from None


def _convert_scalar(value: Any, target_type: Any) -> Any:
    if target_type is str:
        text = str(value) if type(value) is int else msgspec.convert(value, str)
        text.encode()  # rejects a lone surrogate, which JSON allows but UTF-8 cannot encode
        return text
    if target_type is datetime:
        if type(value) is date:
            value = datetime.combine(value, time())
        timestamp = value if isinstance(value, datetime) else msgspec.convert(value, datetime, strict=False)
        return from_microseconds(
            to_microseconds(timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC))
        )
    typed = msgspec.convert(str(value) if isinstance(value, Decimal) else value, target_type, strict=False)
    if target_type is time and typed.tzinfo:
        raise ValueError("a time of day has no zone")
    return typed


def convert_series(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Apply `convert_value` to each cell. The result is unnamed: Series methods treat `^a$` as a regex."""
    name, cells, source_type = column.name, column.alias(""), get_stored_type(column.dtype)
    if source_type != dtype and (source_type, dtype) not in SAFE_CASTS and cells.dtype != pl.Null:
        return pl.Series([convert_value(cell, dtype, name) for cell in cells.to_list()], dtype=dtype)
    try:
        typed = cells.cast(dtype)
    except pl.exceptions.InvalidOperationError:
        raise _create_type_error(name, dtype) from None
    if dtype in DATE_RANGES:
        counts, (first, last) = typed.to_physical(), DATE_RANGES[dtype]
        if ((counts < first) | (counts > last)).any():
            raise _create_type_error(name, dtype)
    return typed


def _create_type_error(name: str, dtype: pl.DataType) -> HushlakeError:
    kind = next(
        (type_name for type_name, supported_type in DTYPES.items() if supported_type == dtype), str(dtype)
    )
    hint = " Write it like 2024-05-01T09:30:00Z, or in seconds since 1970." if dtype == TIMESTAMP else ""
    return HushlakeError(f"A value of {name!r} is not of its type, {kind}.{hint or ' Fix it or the schema.'}")


def to_microseconds(timestamp: datetime) -> int:
    return (timestamp - EPOCH) // MICROSECOND


def from_microseconds(count: int) -> datetime:
    return EPOCH + count * MICROSECOND


def to_record_key(id: Any) -> str | None:
    """Return `id` as exact text: 7, 7.0 and "7" are one key, and "007" is another. Null and NaN give None."""
    if isinstance(id, np.generic):
        id = id.item()
    if id is None or id != id:
        return None
    # pandas turns an integer column that has nulls into floats.
    exact = (
        abs(id) < EXACT_FLOAT_LIMIT if isinstance(id, float) else isinstance(id, Decimal) and id.is_finite()
    )
    if exact and id == int(id):
        id = int(id)
    try:
        key: str = _convert_scalar(id, str)
    except msgspec.ValidationError, ValueError:
        raise HushlakeError(
            "A record's id must be text or a whole number. If long ids were read as floats they have lost "
            "digits: read them as text."
        ) from None
    return key


def to_record_keys(ids: Iterable[Any]) -> pl.Series:
    """Apply `to_record_key` to each of `ids`. To bucket a join, hash these keys on both sides."""
    if isinstance(ids, str | bytes):
        raise HushlakeError("Give the ids as a list, even if there is only one.")
    if isinstance(ids, pl.Series) and get_stored_type(ids.dtype) in (pl.String, pl.Int64):
        return ids.alias("").cast(pl.String)
    return pl.Series([to_record_key(id) for id in ids], dtype=pl.String)
