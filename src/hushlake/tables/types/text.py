"""Format any column as text, without loss of precision."""

import re
from decimal import Decimal
from typing import Any

import msgspec
import polars as pl

from hushlake.tables.types.mixed import MIXED, build_mixed_column, flatten_mixed_column

TIME_FORMAT = "%H:%M:%S%.f"
# A spreadsheet evaluates a CSV cell that starts like a formula, so writers put an apostrophe before it.
FORMULA_START = r"[\s']*[-=+@]"
ESCAPED_FORMULA = f"^'({FORMULA_START})"
_NOT_TEXT = re.compile(r"[\x00-\x08\x0e-\x1f\ufffd]")


def as_text(values: pl.Series) -> pl.Series:
    """Return `values` as text: integral floats without `.0`, times as ISO 8601, bytes as hex,
    nested as JSON.
    """
    return values if values.dtype == pl.String else _format_values(values.rename("")).rename(values.name)


def decode_bytes(value: bytes) -> str:
    """Return `value` as text if it is UTF-8 without control characters, and otherwise as hex."""
    text = value.decode(errors="replace")
    return value.hex() if _NOT_TEXT.search(text) else text


def contains_binary(dtype: Any) -> bool:
    """Whether `dtype` is or nests Binary, which Polars cannot write as JSON."""
    if isinstance(dtype, pl.Struct):
        return any(contains_binary(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.Map):
        return contains_binary(dtype.key) or contains_binary(dtype.value)
    return contains_binary(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else dtype == pl.Binary


def _decode_nested_bytes(value: Any) -> Any:
    if isinstance(value, dict):
        return {_decode_nested_bytes(key): _decode_nested_bytes(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_decode_nested_bytes, value))
    return decode_bytes(value) if isinstance(value, bytes) else value


def as_mixed(values: pl.Series) -> pl.Series:
    """Return `values` as a `MIXED` column, so that native fractional numbers cannot be misparsed."""
    return (
        values if values.dtype == MIXED else build_mixed_column(as_text(values), has_fractions(values.dtype))
    )


def has_fractions(dtype: pl.DataType) -> bool:
    return dtype == MIXED or dtype.is_float() or dtype.is_decimal()


def _format_values(values: pl.Series) -> pl.Series:
    dtype = values.dtype
    if dtype == MIXED:
        return flatten_mixed_column(values)
    if dtype.is_nested():
        cells = _decode_nested_bytes(values.to_list()) if contains_binary(dtype) else values.to_list()
        texts = [None if cell is None else msgspec.json.encode(cell).decode() for cell in cells]
        return pl.Series(texts, dtype=pl.String)
    if dtype == pl.Object:
        return pl.Series([None if cell is None else str(cell) for cell in values], dtype=pl.String)
    if dtype.is_float():
        return _format_floats(values)
    if isinstance(dtype, pl.Datetime):
        if dtype.time_zone is None:
            return values.dt.to_string(f"%Y-%m-%dT{TIME_FORMAT}")
        return values.dt.convert_time_zone("UTC").dt.to_string(f"%Y-%m-%dT{TIME_FORMAT}Z")
    if dtype == pl.Time:
        return values.dt.to_string(TIME_FORMAT)
    if dtype == pl.Duration:
        return values.dt.to_string("iso")
    return values.bin.encode("hex") if dtype == pl.Binary else values.cast(pl.String)


def _format_floats(values: pl.Series) -> pl.Series:
    text = values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    exponent_indexes = text.str.contains("e", literal=True).arg_true()
    if exponent_indexes.is_empty():
        return text
    return text.scatter(
        exponent_indexes, [format(Decimal(cell), "f") for cell in text.gather(exponent_indexes)]
    )


def format_keys(keys: pl.Series) -> pl.Series:
    """Return `keys` as canonical text, so that 7, 7.0 and "7" are the same key."""
    if keys.dtype in (pl.String, pl.Binary):
        return keys
    if keys.dtype.is_float():
        integers = keys.cast(pl.Int128, strict=False)
        return integers.cast(pl.String).zip_with(integers.cast(keys.dtype) == keys, keys.cast(pl.String))
    return (keys.cast(pl.Int64) if keys.dtype.is_temporal() else keys).cast(pl.String)
