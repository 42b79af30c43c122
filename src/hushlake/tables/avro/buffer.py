"""Read the scalar values, and locate the nested values, at many positions of an Avro buffer."""

from uuid import UUID

import numpy as np
import polars as pl
import pyarrow as pa

from hushlake.tables.avro import kernels
from hushlake.tables.avro.kernels import Bytes, Ints
from hushlake.tables.avro.schema import AvroSchema, Node
from hushlake.tables.batches import MAX_NESTING
from hushlake.tables.logical_types import TEMPORAL_TYPES, VARIABLE_SCALE_DECIMAL, format_decimal

_DECIMAL_BYTES, _MAX_PRECISION = 16, 38


def is_scalar(node: Node) -> bool:
    return node.type not in ("record", "array", "map", "union") or _is_variable_scale_decimal(node)


def is_decimal(node: Node) -> bool:
    is_binary = node.type in ("bytes", "fixed")
    return (is_binary and node.logical_type == "decimal") or _is_variable_scale_decimal(node)


def _is_variable_scale_decimal(node: Node) -> bool:
    field_types = [child.type for child in node.children]
    return node.logical_type == VARIABLE_SCALE_DECIMAL and field_types == ["int", "bytes"]


class AvroBuffer:
    """Encoded values of `schema`. Each method takes `starts`, the positions of values of one node."""

    def __init__(self, schema: AvroSchema, data: Bytes) -> None:
        self._data, self._root = data, schema.root
        self._schema_arrays = schema.nodes, schema.children, np.empty((MAX_NESTING - 2, 2), np.int64)
        self.invalid_values: list[tuple[Ints, str]] = []
        """The positions of well-formed values that were read as null, and the reason."""

    def validate(self, starts: Ints, ends: Ints) -> np.typing.NDArray[np.bool_]:
        """Return which ranges hold exactly one value of the schema."""
        return np.asarray(self._skip_values([self._root], starts, ends)[0] == ends)

    def split_block(self, count: int) -> Ints | None:
        """Return the positions of `count` consecutive values, or None unless they fill the buffer."""
        starts = np.empty(count, np.int64)
        is_valid = kernels.split_block(self._data, self._root.index, *self._schema_arrays, starts)
        return starts if is_valid else None

    def split_fields(self, record: Node, starts: Ints) -> list[Ints]:
        ends = np.full(len(starts), len(self._data))
        return [starts, *self._skip_values(record.children[:-1], starts, ends)][: record.size]

    def split_items(self, array: Node, starts: Ints) -> tuple[Ints, Ints]:
        """Return the Arrow list offsets, and the positions of all items."""
        offsets = np.zeros(len(starts) + 1, np.int64)
        for _ in range(2):  # The first pass counts the items.
            items = np.empty(offsets[-1], np.int64)
            kernels.split_arrays(
                self._data, starts, array.children[0].index, *self._schema_arrays, offsets, items
            )
        return offsets, items

    def read_longs(self, starts: Ints) -> tuple[Ints, Ints]:
        """Return the values, and the positions after them."""
        values, ends = np.empty_like(starts), np.empty_like(starts)
        kernels.read_longs(self._data, starts, values, ends)
        return values, ends

    def read_scalars(self, node: Node, starts: Ints) -> pl.Series:
        if is_decimal(node):
            return self._check_nulls(self._read_decimals(node, starts), starts, "a decimal is too long")
        match node.type:
            case "null":
                return pl.Series(dtype=pl.Null).clear(len(starts))
            case "boolean":
                return pl.Series(self._data[starts].view(np.bool_))
            case "float" | "double":
                raw = self._copy_ranges(starts, np.full(len(starts), node.size))[1]
                return pl.Series(raw.view(f"<f{node.size}"))
            case "enum":
                return pl.Series(node.names, dtype=pl.String).gather(self.read_longs(starts)[0])
            case "int" | "long":
                integers = self.read_longs(starts)[0]
                if temporal_type := TEMPORAL_TYPES.get(node.logical_type or ""):
                    reason = "a date or time is out of range"
                    return self._check_nulls(temporal_type.convert(integers), starts, reason)
                return pl.Series(integers)
        values = self._read_binary(node, starts)
        if node.type == "string":
            return self._check_nulls(_decode_utf8(values), starts, "a string is not UTF-8")
        if node.logical_type == "uuid" and node.size == 16:
            return pl.Series([str(UUID(bytes=value)) for value in values.to_pylist()], dtype=pl.String)
        return pl.Series(values)

    def _check_nulls(self, values: pl.Series, starts: Ints, reason: str) -> pl.Series:
        if values.has_nulls():
            self.invalid_values.append((starts[values.is_null().to_numpy()], reason))
        return values

    def _skip_values(self, sequence: list[Node], starts: Ints, ends: Ints) -> Ints:
        positions = np.empty((len(sequence), len(starts)), np.int64)
        indexes = np.array([node.index for node in sequence], np.int64)
        kernels.skip_values(self._data, starts, ends, indexes, *self._schema_arrays, positions)
        return positions

    def _locate_bytes(self, node: Node, starts: Ints) -> tuple[Ints, Ints]:
        """Return the lengths and positions of the content of bytes, strings or fixed values."""
        return (np.full(len(starts), node.size), starts) if node.type == "fixed" else self.read_longs(starts)

    def _copy_ranges(self, starts: Ints, lengths: Ints) -> tuple[Ints, Bytes]:
        offsets = np.zeros(len(starts) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        kernels.copy_ranges(self._data, starts, offsets, content := np.empty(offsets[-1], np.uint8))
        return offsets, content

    def _read_binary(self, node: Node, starts: Ints) -> pa.Array:
        lengths, starts = self._locate_bytes(node, starts)
        buffers = [None, *map(pa.py_buffer, self._copy_ranges(starts, lengths))]
        return pa.Array.from_buffers(pa.large_binary(), len(starts), buffers)

    def _read_decimals(self, node: Node, starts: Ints) -> pl.Series:
        """Return a Decimal column, or text if the values may need over 38 digits or differ in scale."""
        if node.type == "record":
            scales, starts = self.read_longs(starts)
            node = node.children[1]
        else:
            scales = np.full(len(starts), np.clip(node.scale, -(2**31), 2**31))
            lengths, positions = self._locate_bytes(node, starts)
            # Kafka Connect declares a precision of 64 when it has none, so the values decide.
            max_bytes = _DECIMAL_BYTES - (node.precision > _MAX_PRECISION)
            if 0 <= node.scale <= _MAX_PRECISION and ((lengths > 0) & (lengths <= max_bytes)).all():
                # Reverse each value's bytes, and extend its sign.
                indexes = (positions + lengths - 1)[:, None] - np.arange(_DECIMAL_BYTES)
                signs = (self._data[positions].view(np.int8) >> 7).view(np.uint8)[:, None]
                raw = np.where(indexes < positions[:, None], signs, self._data[np.maximum(indexes, 0)])
                decimal_type = pa.decimal128(_MAX_PRECISION, node.scale)
                return pl.Series(pa.Array.from_buffers(decimal_type, len(starts), [None, pa.py_buffer(raw)]))
        unscaled = self._read_binary(node, starts).to_pylist()
        return pl.Series(list(map(format_decimal, unscaled, scales.tolist(), strict=False)), dtype=pl.String)


def _decode_utf8(values: pa.Array) -> pl.Series:
    """Return binary `values` as text, with a null for each that is not UTF-8."""
    try:
        return pl.Series(values.cast(pa.large_string()))
    except pa.ArrowInvalid:
        pairs = ((value, value.decode(errors="replace")) for value in values.to_pylist())
        return pl.Series([text if text.encode() == value else None for value, text in pairs], dtype=pl.String)
