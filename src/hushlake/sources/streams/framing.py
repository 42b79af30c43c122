"""Decode messages that start with a schema registry's header. One batch may mix schemas and plain JSON.

Confluent's header is a zero byte and a 4-byte schema id. Glue's is the byte 3, a compression byte and a
16-byte schema version id.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from uuid import UUID

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.sources.streams.registry import JsonSchema, SchemaId, SchemaRegistry, UnknownSchemaError
from hushlake.tables import BadRow, RawBatch, concat_untyped
from hushlake.tables.avro.schema import AvroSchema
from hushlake.tables.batches import MAX_ROW_BYTES
from hushlake.tables.json.connect import Converter

_CONFLUENT_HEADER_BYTES, _GLUE_HEADER_BYTES = 5, 18
_GLUE_UNCOMPRESSED, _GLUE_ZLIB = b"\3\0", b"\3\5"
_MAX_ID_FIRST_BYTE = 8  # Big-endian UTF-16 also starts with a zero byte, and then whitespace or a brace.
_NO_SCHEMA, _GLUE = -1, -2
Ints = NDArray[np.int64]
JsonParser = Callable[[Sequence[bytes], Converter | None], RawBatch]


def has_registry_header(value: bytes) -> bool:
    if value.startswith((_GLUE_UNCOMPRESSED, _GLUE_ZLIB)):
        return len(value) >= _GLUE_HEADER_BYTES
    return len(value) >= _CONFLUENT_HEADER_BYTES and value[0] == 0 and value[1] <= _MAX_ID_FIRST_BYTE


def decode_framed(
    values: Sequence[bytes],
    registry: SchemaRegistry,
    parse_json: JsonParser,
    known_names: Set[str],
    rejects_unknown_schemas: bool,
) -> RawBatch:
    """Row numbers are indexes of `values`. An unknown schema raises, unless `rejects_unknown_schemas`."""
    data, starts, ends = _join(values)
    parts = []
    for schema_id, rows in _group_by_schema(values, data, starts, ends):
        try:
            schema = JsonSchema(None) if schema_id is None else registry.get_schema(schema_id)
        except UnknownSchemaError as error:
            if not rejects_unknown_schemas:
                raise
            bad = [BadRow(row, error.reason) for row in rows.tolist()]
            parts.append(RawBatch(pl.DataFrame(), pl.Series("row", [], pl.Int64), bad))
            continue
        if isinstance(schema, AvroSchema) and isinstance(schema_id, int):
            parts.append(_decode_avro(schema, data, starts[rows] + _CONFLUENT_HEADER_BYTES, ends[rows], rows))
            continue
        payloads = [_get_payload(values[row], schema_id) for row in rows.tolist()]
        if isinstance(schema, AvroSchema):
            parts.append(_decode_avro(schema, *_join(payloads), rows))
        else:
            parsed = parse_json(payloads, schema.convert)
            bad = [BadRow(int(rows[bad_row.row]), bad_row.reason) for bad_row in parsed.bad]
            parts.append(RawBatch(parsed.frame, pl.Series("row", rows).gather(parsed.rows), bad))
    for index, part in enumerate(parts):
        if part.aliases:  # A sample for `init` knows no names but those of the earlier schemas in it.
            earlier_names = (name for earlier in parts[:index] for name in earlier.frame.columns)
            parts[index] = part.apply_aliases([*earlier_names, *known_names])
    return _merge_in_row_order(parts)


def _decode_avro(
    schema: AvroSchema, data: NDArray[np.uint8], starts: Ints, ends: Ints, rows: Ints
) -> RawBatch:
    from hushlake.tables.avro.columns import decode_ranges  # It loads numba.

    return decode_ranges(schema, data, starts, ends, rows)


def _join(values: Sequence[bytes]) -> tuple[NDArray[np.uint8], Ints, Ints]:
    """The padding lets a header be read at every start."""
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    ends = np.cumsum(lengths)
    return np.frombuffer(b"".join([*values, bytes(_CONFLUENT_HEADER_BYTES)]), np.uint8), ends - lengths, ends


def _group_by_schema(
    values: Sequence[bytes], data: NDArray[np.uint8], starts: Ints, ends: Ints
) -> Iterator[tuple[SchemaId | None, Ints]]:
    headers = data[starts[:, None] + np.arange(_CONFLUENT_HEADER_BYTES)]
    is_confluent = (headers[:, 0] == 0) & (headers[:, 1] <= _MAX_ID_FIRST_BYTE)
    is_confluent &= ends - starts >= _CONFLUENT_HEADER_BYTES
    confluent_ids = headers[:, 1:].copy().view(">u4")[:, 0].astype(np.int64)
    ids = np.where(is_confluent, confluent_ids, _NO_SCHEMA)
    glue_rows: dict[bytes, list[int]] = {}
    for row in np.flatnonzero(headers[:, 0] == _GLUE_UNCOMPRESSED[0]).tolist():
        if has_registry_header(values[row]):
            glue_rows.setdefault(values[row][2:_GLUE_HEADER_BYTES], []).append(row)
            ids[row] = _GLUE
    for schema_id in np.unique(ids[ids != _GLUE]).tolist():
        yield None if schema_id == _NO_SCHEMA else schema_id, np.flatnonzero(ids == schema_id)
    for version_id, rows in glue_rows.items():
        yield UUID(bytes=version_id), np.array(rows)


def _get_payload(value: bytes, schema_id: SchemaId | None) -> bytes:
    """A payload that cannot be decompressed becomes a byte that is neither JSON nor a complete varint."""
    if not isinstance(schema_id, UUID):
        return value if schema_id is None else value[_CONFLUENT_HEADER_BYTES:]
    if value.startswith(_GLUE_UNCOMPRESSED):
        return value[_GLUE_HEADER_BYTES:]
    with suppress(zlib.error):
        decompressor = zlib.decompressobj()
        payload = decompressor.decompress(value[_GLUE_HEADER_BYTES:], MAX_ROW_BYTES)
        if decompressor.eof:
            return payload
    return b"\xff"


def _merge_in_row_order(parts: Sequence[RawBatch]) -> RawBatch:
    if len(parts) == 1:
        return parts[0]
    rows = pl.concat([pl.Series("row", [], pl.Int64), *(part.rows for part in parts)])
    frame, order = concat_untyped(part.frame for part in parts), rows.arg_sort()
    bad = sorted((bad_row for part in parts for bad_row in part.bad), key=lambda bad_row: bad_row.row)
    return RawBatch(pl.DataFrame([column.gather(order) for column in frame]), rows.gather(order), bad)
