"""Unpack the Kinesis Producer Library's aggregated records: a signature, a Protobuf message and its MD5."""

import hashlib
from collections.abc import Iterator

from hushlake.tables.streams import read_varint

_MAGIC = b"\xf3\x89\x9a\xc2"
_DIGEST_BYTES = 16
_RECORDS_FIELD = _DATA_FIELD = 3  # AggregatedRecord.records and Record.data.
_VARINT, _LENGTH_DELIMITED = 0, 2


def deaggregate(data: bytes) -> list[bytes]:
    """Return the user records in `data`. As in AWS's libraries, any other data is one user record."""
    if not data.startswith(_MAGIC):
        return [data]
    message = data[len(_MAGIC) : -_DIGEST_BYTES]
    if hashlib.md5(message, usedforsecurity=False).digest() != data[-_DIGEST_BYTES:]:
        return [data]
    try:
        records = _iter_field(message, _RECORDS_FIELD)
        return [next(_iter_field(record, _DATA_FIELD), b"") for record in records] or [data]
    except ValueError:
        return [data]


def _iter_field(message: bytes, number: int) -> Iterator[bytes]:
    position = 0
    while position < len(message):
        tag, position = read_varint(message, position)
        value, position = read_varint(message, position)
        if tag & 7 == _VARINT:
            continue
        if tag & 7 != _LENGTH_DELIMITED or position + value > len(message):
            raise ValueError("malformed Protobuf field")
        if tag >> 3 == number:
            yield message[position : position + value]
        position += value
