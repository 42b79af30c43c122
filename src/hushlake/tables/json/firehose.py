"""Firehose's error records, which hold the undelivered event in base64, where masking cannot see it."""

import base64
import gzip
import io
import zlib
from collections.abc import Callable
from typing import Any

from hushlake.tables.batches import MAX_ROW_BYTES
from hushlake.tables.json.columns import MALFORMED
from hushlake.tables.kpl import deaggregate

DATA_KEY = "rawData"
_METADATA_KEYS = {"attemptsMade", "attemptEndingTimestamp", "arrivalTimestamp", "errorCode", "lastErrorCode"}


def unwrap_error_records(objects: list[Any], decode_block: Callable[[bytes], list[Any]]) -> list[Any]:
    """Replace each error record with its events, or with `MALFORMED` if they are not JSON."""
    return [
        event
        for value in objects
        for event in (_decode_events(value[DATA_KEY], decode_block) if _is_error_record(value) else [value])
    ]


def _is_error_record(value: Any) -> bool:
    return type(value) is dict and DATA_KEY in value and not _METADATA_KEYS.isdisjoint(value)


def _decode_events(encoded: Any, decode_block: Callable[[bytes], list[Any]]) -> list[Any]:
    try:
        data = base64.b64decode(encoded)
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_ROW_BYTES + 1)
    except ValueError, TypeError, EOFError, gzip.BadGzipFile, zlib.error:
        return [MALFORMED]
    if len(data) > MAX_ROW_BYTES:
        return [MALFORMED]
    return [event for record in deaggregate(data) for event in decode_block(record) or [MALFORMED]]
