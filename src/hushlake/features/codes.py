"""Encodes columns as int64, the only type that the kernels accept."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.tables.column_batch import (
    FLOAT,
    INT,
    AnyColumn,
    NumpyColumn,
    as_int64_bits,
    as_series,
    get_column_kind,
    get_validity_mask,
)
from hushlake.tables.types.text import format_keys
from hushlake.tables.types.times import TIMESTAMP

Ints = NDArray[np.int64]
NULL = -(2**63)  # As a float's bits this is -0.0, which is stored as 0.0.


@dataclass(frozen=True)
class ValueEncoding:
    """The int64 encoding of a type. "rising" codes sort as the values do, and "falling" codes in reverse.

    Numbers and times are stored losslessly. Any other value is stored as its hash.
    """

    dtype: pl.DataType
    order: Literal["any", "rising", "falling"] = "any"

    @cached_property
    def is_hashed(self) -> bool:
        return not (self.dtype in (pl.Int64, pl.Float64, pl.Boolean, pl.Null) or self.dtype.is_temporal())

    @cached_property
    def kind(self) -> str | None:
        """The `light` column kind whose values have the same bits as the codes, or None."""
        return get_column_kind(self.dtype) if self.dtype in (INT, FLOAT, TIMESTAMP) else None

    def encode(self, values: AnyColumn, codes: Ints) -> None:
        """Write the encoded `values` into `codes`."""
        if values.dtype != self.dtype:
            values = convert_column(values, self.dtype)
        if self.kind == "float":
            floats = np.add(values.to_numpy(), 0.0, out=codes.view(np.float64))
            if self.order != "any":
                floats[np.isnan(floats)] = np.nan  # A canonical NaN, which sorts last, as in SQL.
                codes[:] = _flip_negative_bits(codes)
        elif self.is_hashed:
            from hushlake.tables.hashing import compute_key_hashes

            hashes = np.empty((len(codes), 2), np.int64)
            compute_key_hashes([values], hashes)
            codes[:] = hashes[:, 0]
        else:
            codes[:] = as_int64_bits(values if self.kind else as_series(values).cast(pl.Int64))
        if self.order == "falling":
            np.negative(codes, out=codes)
        if (valid := get_validity_mask(values)) is not None:
            codes[~valid] = NULL

    def decode(self, codes: Ints, has_nulls: bool = True) -> AnyColumn:
        """Decode `codes`. A hashed encoding cannot be decoded."""
        numbers: NDArray[Any] = -codes if self.order == "falling" else codes
        if self.kind == "float":
            numbers = (numbers if self.order == "any" else _flip_negative_bits(numbers)).view(np.float64)
        valid = codes != NULL if has_nulls else None
        values = NumpyColumn(self.kind or "int", numbers, None if valid is None or valid.all() else valid)
        return values if self.kind else values.to_series("").cast(self.dtype)


def _flip_negative_bits(bits: Ints) -> Ints:
    """Flip the low 63 bits of negative floats, so that they sort correctly as integers. Self-inverse."""
    return bits ^ ((bits >> 63) & (2**63 - 1))


def convert_column(values: AnyColumn, dtype: pl.DataType) -> AnyColumn:
    if isinstance(values, NumpyColumn) and (values.kind, dtype) == ("int", FLOAT):
        return NumpyColumn("float", values.values.astype(np.float64), values.valid)
    return (
        format_keys(as_series(values)) if dtype == pl.String else as_series(values).cast(dtype, strict=False)
    )


def get_compute_type(dtype: pl.DataType) -> pl.DataType:
    """Return the type in which values of `dtype` are computed. A timestamp without a time zone is UTC."""
    if dtype in (pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32):
        return pl.Int64()
    if dtype.is_float() or (isinstance(dtype, pl.Decimal) and dtype.scale):
        return pl.Float64()
    if dtype.is_decimal() or dtype == pl.UInt64:
        return pl.Int128()
    if isinstance(dtype, pl.Categorical | pl.Enum):
        return pl.String()
    if isinstance(dtype, pl.Datetime):
        return TIMESTAMP
    return pl.Duration("us") if isinstance(dtype, pl.Duration) else dtype
