"""JSON messages to columns. A topic's messages are mostly alike, and then need no dictionary each."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from hushlake.tables import RawBatch, parse_json
from hushlake.tables.json.columns import KeyCheck

_SAMPLE = 32
_TYPES: dict[object, pa.DataType] = {
    pl.String: pa.large_string(),
    pl.Int64: pa.int64(),
    pl.Float64: pa.float64(),
    pl.Boolean: pa.bool_(),
    pl.Null: pa.null(),
}


def parse(messages: Sequence[bytes], check: KeyCheck | None = None) -> RawBatch:
    """What `parse_json` gives, several times as fast where every message is flat and like the first few."""
    if len(messages) > 16 * _SAMPLE:
        schema = parse_json(messages[:: len(messages) // _SAMPLE], check).frame.schema
        if schema and all(dtype in _TYPES for dtype in schema.dtypes()):
            with suppress(ValueError, msgspec.DecodeError):
                frame = _split_columns(messages, schema)
                return RawBatch(frame, pl.int_range(frame.height, dtype=pl.Int64, eager=True).alias("row"))
    return parse_json(messages, check)


def _split_columns(messages: Sequence[bytes], schema: pl.Schema) -> pl.DataFrame:
    """A kernel finds each value's text, and Arrow reads it. Anything unexpected raises a ValueError."""
    from hushlake.sources.streams import splitting

    kinds = {pl.String: splitting.TEXT, pl.Boolean: splitting.BOOLEAN, pl.Null: splitting.NULL}
    expected = [kinds.get(dtype.base_type(), splitting.NUMBER) for dtype in schema.dtypes()]
    keys = [msgspec.json.encode(name) for name in schema]
    columns = {}
    for (name, dtype), cells in zip(schema.items(), splitting.split(messages, keys, expected), strict=True):
        if dtype == pl.Null:
            columns[name] = pl.Series(dtype=dtype).clear(len(messages))
            continue
        values = pl.Series(cells.cast(pa.large_string()).cast(_TYPES[dtype]))
        if dtype == pl.Float64 and (np.abs(values.to_numpy()) >= 2**53).any():
            raise ValueError("a whole number this large has lost digits as a float")
        columns[name] = (
            _unescape_strings(values) if dtype == pl.String and b"\\" in bytes(cells.buffers()[2]) else values
        )
    return pl.DataFrame(columns)


def _unescape_strings(texts: pl.Series) -> pl.Series:
    rows = texts.str.contains("\\", literal=True).arg_true()
    joined = '","'.join(texts.gather(rows).to_list())
    return texts.scatter(rows, pl.Series(msgspec.json.decode(f'["{joined}"]'), dtype=pl.String))
