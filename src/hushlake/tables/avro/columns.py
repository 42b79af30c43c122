"""Decode Avro values to columns, one schema node at a time instead of one row at a time."""

import json
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from hushlake.tables.avro.buffer import AvroBuffer, is_decimal, is_scalar
from hushlake.tables.avro.kernels import Bytes, Ints
from hushlake.tables.avro.schema import AvroSchema, Node
from hushlake.tables.batches import BadRow, RawBatch
from hushlake.tables.columns import ColumnNamer
from hushlake.tables.concatenation import concat_untyped
from hushlake.tables.types.mixed import flatten_mixed_columns
from hushlake.tables.types.text import as_text, decode_bytes

_MALFORMED_REASON = "it is not valid Avro for its schema"


def decode_ranges(schema: AvroSchema, data: Bytes, starts: Ints, ends: Ints, rows: Ints) -> RawBatch:
    """Decode one value from each ascending range of `data`, with nested values as JSON text."""
    buffer = AvroBuffer(schema, data)
    is_valid = buffer.validate(starts, ends)
    batch = decode_rows(schema, buffer, starts[is_valid], rows[is_valid], parse_nested=False)
    malformed = [BadRow(row, _MALFORMED_REASON) for row in rows[~is_valid].tolist()]
    return replace(batch, bad=sorted([*batch.bad, *malformed], key=lambda bad: bad.row))


def decode_rows(
    schema: AvroSchema, buffer: AvroBuffer, starts: Ints, rows: Ints, *, parse_nested: bool
) -> RawBatch:
    """Decode the validated values at the ascending positions `starts`, and number them by `rows`."""
    builder, reasons = _ColumnBuilder(buffer, parse_nested), dict[int, str]()
    frame = builder.build_frame(schema.root, starts)
    for positions, reason in buffer.invalid_values:
        reasons |= dict.fromkeys((np.searchsorted(starts, positions, "right") - 1).tolist(), reason)
    if not frame.width:
        reasons = dict.fromkeys(range(len(rows)), "it is not an Avro record with at least one field")
    is_kept = np.ones(len(rows), np.bool_)
    is_kept[list(reasons)] = False
    return RawBatch(
        frame.filter(is_kept) if reasons and frame.width else frame,
        pl.Series("row", rows[is_kept]),
        [BadRow(int(rows[index]), reason) for index, reason in sorted(reasons.items())],
        aliases=schema.root.aliases,
    )


class _ColumnBuilder:
    def __init__(self, buffer: AvroBuffer, parse_nested: bool) -> None:
        self._buffer, self._parses_nested = buffer, parse_nested

    def build_frame(self, node: Node, starts: Ints) -> pl.DataFrame:
        """A record's fields are the columns. A union of records gives the fields of all its branches."""
        if node.type == "union":
            return self._merge_branches(node, starts, self.build_frame)
        if node.type != "record":
            return self._build_column(node, starts).to_frame("value")
        columns = map(
            self._build_column, node.children, self._buffer.split_fields(node, starts), strict=False
        )
        return pl.DataFrame(dict(zip(ColumnNamer().assign_key_names(node.names), columns, strict=True)))

    def _build_column(self, node: Node, starts: Ints) -> pl.Series:
        if is_scalar(node):
            values = self._buffer.read_scalars(node, starts)
            return values if self._parses_nested else _promote_scalars(values)
        if node.type == "union":
            branches = [child for child in node.children if child.type != "null"]
            if len(branches) == 1 or all(map(is_scalar, branches)):
                return self._merge_columns(node, starts, self._build_column)
        if not self._parses_nested or node.type in ("map", "union") or not node.children:
            return self._build_json(node, starts)  # A map's keys are data, so they must not name fields.
        if not len(starts):  # This also ends a recursive type.
            return pl.Series(dtype=pl.Null)
        if node.type == "record":
            return flatten_mixed_columns(self.build_frame(node, starts)).to_struct("")
        offsets, items = self._buffer.split_items(node, starts)
        item_frame = self._build_column(node.children[0], items).to_frame("item")
        return _build_lists(offsets, flatten_mixed_columns(item_frame).to_series())

    def _build_json(self, node: Node, starts: Ints) -> pl.Series:
        if node.type == "null" or not len(starts):
            return pl.Series(dtype=pl.String).clear(len(starts))
        if is_scalar(node):
            values = self._buffer.read_scalars(node, starts)
            return values.cast(pl.String) if is_decimal(node) else _encode_scalars(values)
        if node.type == "union":
            return self._merge_columns(node, starts, self._build_json)
        if node.type == "record":
            parts: list[pl.Series | str] = ["{"]
            for index, positions in enumerate(self._buffer.split_fields(node, starts)):
                key = json.dumps(node.names[index], ensure_ascii=False)
                parts += [f"{',' if index else ''}{key}:", self._build_json(node.children[index], positions)]
            return _concat_json([*parts, "}"], len(starts))
        (offsets, items), item = self._buffer.split_items(node, starts), node.children[0]
        if node.type == "map":
            keys, values = map(
                self._build_json, item.children, self._buffer.split_fields(item, items), strict=False
            )
            texts = _concat_json([keys, ":", values], len(items))
        else:
            texts = self._build_json(item, items).fill_null("null")
        opening, closing = "{}" if node.type == "map" else "[]"
        return _concat_json([opening, _build_lists(offsets, texts).list.join(","), closing], len(starts))

    def _merge_columns(
        self, union: Node, starts: Ints, build: Callable[[Node, Ints], pl.Series]
    ) -> pl.Series:
        frame = self._merge_branches(union, starts, lambda *arguments: build(*arguments).to_frame("value"))
        return frame.to_series().alias("") if frame.width else pl.Series(dtype=pl.Null).clear(len(starts))

    def _merge_branches(
        self, union: Node, starts: Ints, build: Callable[[Node, Ints], pl.DataFrame]
    ) -> pl.DataFrame:
        """Decode each branch's rows, and restore their order in the branches' common types."""
        branch_indexes, starts = self._buffer.read_longs(starts)
        frames, indexes, row_count = [], np.full(len(starts), -1), 0
        for branch_index, branch in enumerate(union.children):
            if branch.type != "null":
                rows = np.flatnonzero(branch_indexes == branch_index)
                frames.append(build(branch, starts[rows]))
                if len(rows) == len(starts) > 0:
                    return frames[-1]
                indexes[rows] = (
                    np.arange(row_count, row_count + frames[-1].height) if frames[-1].width else -1
                )
                row_count += frames[-1].height
        order = pl.Series(indexes).cast(pl.UInt32, strict=False)
        return pl.DataFrame([column.gather(order) for column in concat_untyped(frames)])


def _promote_scalars(values: pl.Series) -> pl.Series:
    """A schema may evolve from float to double or from string to bytes, and a value must not change then."""
    return values.cast(pl.String).cast(pl.Float64) if values.dtype == pl.Float32 else _decode_binary(values)


def _decode_binary(values: pl.Series) -> pl.Series:
    """A column without any text stays Binary, so that type inference does not parse its hex as numbers."""
    if values.dtype != pl.Binary:
        return values
    texts = pl.Series(list(map(decode_bytes, values)), dtype=pl.String)
    return values if texts.equals(as_text(values)) else texts


def _build_lists(offsets: Ints, items: pl.Series) -> pl.Series:
    return pl.Series(pa.LargeListArray.from_arrays(offsets, items.rechunk().to_arrow()))


def _concat_json(parts: list[pl.Series | str], row_count: int) -> pl.Series:
    expressions = [pl.lit(part).fill_null("null") for part in parts]
    return pl.select(pl.concat_str(pl.repeat("", row_count), *expressions)).to_series().alias("")


def _encode_scalars(values: pl.Series) -> pl.Series:
    values = _decode_binary(values)
    is_formatted = values.dtype.is_temporal() or values.dtype == pl.Binary
    objects = (as_text(values) if is_formatted else values).to_frame("v").to_struct()
    return objects.struct.json_encode().str.slice(len('{"v":')).str.strip_suffix("}").alias("")
