"""Numpy-backed columns and batches, for batches of a few rows.

Polars needs milliseconds for masking, window features and scoring, however few the rows. The streaming path
therefore accepts a Series or a `NumpyColumn`, and converts to a Series only where required.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from itertools import groupby
from typing import Any, Self, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.tables.types.times import EPOCH, MICROSECOND, TIMESTAMP

BoolArray = NDArray[np.bool_]
TEXT, INT, FLOAT = pl.String(), pl.Int64(), pl.Float64()
DTYPES_BY_KIND: dict[str, tuple[pl.DataType, type]] = {
    "text": (TEXT, np.object_),
    "int": (INT, np.int64),
    "float": (FLOAT, np.float64),
    "bool": (pl.Boolean(), np.bool_),
    "date": (pl.Date(), np.int32),
    "timestamp": (TIMESTAMP, np.int64),
    "small": (pl.Int32(), np.int32),
}
"""The Polars and numpy types of each kind of `NumpyColumn`. Times are integer offsets from the epoch."""
_KINDS_BY_DTYPE = {dtype: kind for kind, (dtype, _) in DTYPES_BY_KIND.items()}


class NumpyColumn:
    """A column backed by numpy arrays. Its methods behave like the Series methods of the same name."""

    __slots__ = ("dtype", "kind", "valid", "values")

    def __init__(self, kind: str, values: NDArray[Any], valid: BoolArray | None = None) -> None:
        """`valid` is None if there are no nulls. A null's value is arbitrary, but a str in a text column."""
        self.kind, self.dtype, self.values, self.valid = kind, DTYPES_BY_KIND[kind][0], values, valid

    @classmethod
    def from_list(cls, kind: str, values: list[Any]) -> Self:
        if None not in values:
            return cls(kind, np.array(values, DTYPES_BY_KIND[kind][1]))
        fill_value = "" if kind == "text" else 0
        filled: NDArray[Any] = np.array(
            [fill_value if value is None else value for value in values], DTYPES_BY_KIND[kind][1]
        )
        return cls(kind, filled, np.array([value is not None for value in values]))

    @classmethod
    def from_series(cls, values: pl.Series) -> Self:
        return cls.from_list(_KINDS_BY_DTYPE[values.dtype], values.alias("").to_physical().to_list())

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        values = np.concatenate([part.values for part in parts])
        if all(part.valid is None for part in parts):
            return cls(parts[0].kind, values)
        valid_mask = [np.ones(len(part), np.bool_) if part.valid is None else part.valid for part in parts]
        return cls(parts[0].kind, values, np.concatenate(valid_mask))

    def __len__(self) -> int:
        return len(self.values)

    def has_nulls(self) -> bool:
        return self.valid is not None

    def filter(self, keep: BoolArray) -> Self:
        valid = None if self.valid is None else self.valid[keep]
        return type(self)(self.kind, self.values[keep], None if valid is None or valid.all() else valid)

    def slice(self, offset: int, length: int) -> Self:
        valid = None if self.valid is None else self.valid[offset : offset + length]
        values = self.values[offset : offset + length]
        return type(self)(self.kind, values, None if valid is None or valid.all() else valid)

    def to_list(self) -> list[Any]:
        """Return the values, with dates and timestamps as integer offsets from the epoch."""
        values: list[Any] = self.values.tolist()
        if self.valid is None:
            return values
        return [value if valid else None for value, valid in zip(values, self.valid.tolist(), strict=True)]

    def item(self, index: int) -> Any:
        if self.valid is not None and not self.valid[index]:
            return None
        value = self.values.item(index)
        if self.kind == "date":
            return EPOCH.date() + timedelta(value)
        return EPOCH + value * MICROSECOND if self.kind == "timestamp" else value

    def to_numpy(self) -> NDArray[Any]:
        """Return a numeric or timestamp column as an array, with NaN or NaT for null."""
        if self.kind == "timestamp":
            ticks = self.values if self.valid is None else np.where(self.valid, self.values, -(2**63))
            return ticks.view("datetime64[us]")
        return self.values if self.valid is None else np.where(self.valid, self.values, np.nan)

    def to_series(self, name: str) -> pl.Series:
        if self.kind == "text" or (self.kind == "bool" and self.valid is not None):
            return pl.Series(name, self.to_list(), self.dtype)
        if self.valid is None:
            values = pl.Series(name, self.values)
        else:
            import pyarrow as pa

            buffers = [pa.py_buffer(np.packbits(self.valid, bitorder="little")), pa.py_buffer(self.values)]
            arrow = pa.from_numpy_dtype(self.values.dtype)
            values = pl.Series(name, pa.Array.from_buffers(arrow, len(self), buffers))
        return values if values.dtype == self.dtype else values.cast(self.dtype)


AnyColumn = pl.Series | NumpyColumn


def as_series(values: AnyColumn, name: str = "") -> pl.Series:
    return values.to_series(name) if isinstance(values, NumpyColumn) else values.alias(name)


def concat_frames(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate `frames` with the union of their columns. Rechunk only if they are small."""
    if len(frames) == 1:
        return frames[0]
    return pl.concat(frames, how="diagonal", rechunk=sum(map(len, frames)) < 10_000 * len(frames))


def get_column_kind(dtype: pl.DataType) -> str | None:
    return _KINDS_BY_DTYPE.get(dtype)


def get_validity_mask(values: AnyColumn) -> BoolArray | None:
    """Return the non-null mask, or None if there are no nulls. Arrow is faster than Polars on a few rows."""
    if isinstance(values, NumpyColumn):
        return values.valid
    if not values.has_nulls():
        return None
    if get_column_kind(values.dtype) is None:  # Arrow lacks some of these types.
        return values.is_not_null().to_numpy()
    valid_mask: BoolArray = values.to_arrow().is_valid().to_numpy(zero_copy_only=False)
    return valid_mask


def as_int64_bits(values: AnyColumn) -> NDArray[np.int64]:
    """Return a zero-copy int64 view of a column of 64-bit values. The bits of a null are arbitrary."""
    if isinstance(values, NumpyColumn):
        return values.values.view(np.int64)
    array = values.to_arrow()
    return np.frombuffer(array.buffers()[1], np.int64, len(array), 8 * array.offset)


def as_read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view of `array`.

    numba compiles separately for read-only and writable arrays, and Arrow returns both.
    """
    view = array.view()
    view.setflags(write=False)
    return view


class ColumnBatch:
    """Named columns, each a Series or a `NumpyColumn`. The DataFrame is built lazily."""

    def __init__(self, columns: Mapping[str, AnyColumn]) -> None:
        self.columns, self.height = columns, len(next(iter(columns.values()), ()))

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> Self:
        batch = cls(frame.to_dict())
        batch.frame, batch.height = frame, frame.height
        return batch

    @classmethod
    def concat(cls, parts: Iterable[Self]) -> pl.DataFrame:
        """Return one frame with the union of the columns. Numpy parts are concatenated first, for speed."""
        frames = []
        for kinds, group in groupby(
            parts, lambda part: [(n, c.kind) for n, c in (part.numpy_columns or {}).items()]
        ):
            matching_parts: list[Any] = list(group)
            if kinds:
                frames.append(
                    cls(
                        {
                            name: NumpyColumn.concat([part[name] for part in matching_parts])
                            for name, _ in kinds
                        }
                    ).frame
                )
            else:
                frames += [part.frame for part in matching_parts]
        return concat_frames(frames)

    @cached_property
    def frame(self) -> pl.DataFrame:
        return pl.DataFrame([as_series(values, name) for name, values in self.columns.items()])

    @property
    def numpy_columns(self) -> Mapping[str, NumpyColumn] | None:
        """The columns if each is a `NumpyColumn`, otherwise None."""
        return (
            cast("Mapping[str, NumpyColumn]", self.columns)
            if {*map(type, self.columns.values())} == {NumpyColumn}
            else None
        )

    def __getitem__(self, name: str) -> AnyColumn:
        return self.columns[name]

    def get_column(self, name: str, default: None) -> AnyColumn | None:
        return self.columns.get(name, default)

    def row(self, index: int) -> dict[str, Any]:
        """Return row `index` as Python values, including dates and timestamps."""
        if (numpy_columns := self.numpy_columns) is None:
            return self.frame.row(index, named=True)
        return {name: column.item(index) for name, column in numpy_columns.items()}

    def filter(self, keep: BoolArray) -> ColumnBatch:
        if (numpy_columns := self.numpy_columns) is None:
            return ColumnBatch.from_frame(self.frame.filter(keep))
        return ColumnBatch({name: column.filter(keep) for name, column in numpy_columns.items()})
