"""Read JSON in blocks: an array of objects, JSON Lines, or concatenated objects."""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from operator import contains
from typing import Any

import msgspec
import polars as pl

from hushlake.errors import HushlakeError
from hushlake.tables.batches import MAX_NESTING, MAX_ROW_BYTES, RawBatch
from hushlake.tables.columns import ColumnNamer
from hushlake.tables.concatenation import concat_untyped
from hushlake.tables.json.columns import MALFORMED, build_json_batch, decode_json
from hushlake.tables.json.connect import unwrap_envelope
from hushlake.tables.json.firehose import DATA_KEY, unwrap_error_records
from hushlake.tables.options import ReadOptions
from hushlake.tables.streams import Utf8Stream

BLOCK_BYTES = 1 << 20  # Small enough for its decoded objects to stay in the processor's cache.
_MAX_PARTS_PER_BATCH = 32
_PART_ROWS = 10_000
_BATCH_CELLS = 20_000_000  # Rows that share few keys are far larger as a frame than as text.
# Where a new record starts, even after a broken one: at an unindented line, or at a brace that follows
# none of : , [ as an inner object's does.
_RECORD_BOUNDARY = re.compile(rb'\n(?=[^\s}\]"])|(?<=[^:,\[\s])[ \t\r\n]*+(?=\{\s*"[^"]{0,200}"\s*:)')
_ITEM_SEPARATOR = re.compile(r"[\s,]*")
_TOO_LONG_MESSAGE = (
    f"it has a JSON value of over {MAX_ROW_BYTES >> 20} MB, which is the limit. Save one object a line."
)


class JsonReader:
    def __init__(self, text: Utf8Stream, head: bytes, options: ReadOptions) -> None:
        self._text, self._head = text, head
        self.options = options

    def iter_batches(self) -> Iterator[RawBatch]:
        parts: list[RawBatch] = []
        paths: set[tuple[str, ...]] = set()
        for part in self._iter_parts():
            part_paths = set(_iter_field_paths(pl.Struct(part.frame.schema)))
            cell_count = len(paths | part_paths) * sum(len(batch.rows) for batch in (*parts, part))
            if parts and (len(parts) == _MAX_PARTS_PER_BATCH or cell_count > _BATCH_CELLS):
                yield _concat_batches(parts)
                parts, paths = [], set()
            parts.append(part)
            paths |= part_paths
        if parts:
            yield _concat_batches(parts)

    def _iter_parts(self) -> Iterator[RawBatch]:
        first_row, namer = 1, ColumnNamer()
        blocks = self._decode_array() if self._head.lstrip().startswith(b"[") else self._decode_stream()
        for objects, open_ended in blocks:
            if _may_have_key(objects, DATA_KEY):
                objects = unwrap_error_records(objects, _decode_block)
            if _may_have_key(objects, "payload"):
                objects = list(map(unwrap_envelope, objects))
            for start in range(0, len(objects), _PART_ROWS):
                part = build_json_batch(
                    objects[start : start + _PART_ROWS],
                    first_row + start,
                    namer,
                    self.options.parses_nested_json,
                )
                yield replace(part, open_ended=open_ended and start + _PART_ROWS >= len(objects))
            first_row += len(objects)

    def _decode_stream(self) -> Iterator[tuple[list[Any], bool]]:
        block, is_single_block = self._head, True
        while next_block := self._text.read(_get_read_size(len(block))):
            block += next_block
            end = _find_last_boundary(block)
            if len(block) - end > MAX_ROW_BYTES:
                raise HushlakeError(_TOO_LONG_MESSAGE)
            if end:
                yield _decode_block(block[:end]), False
                block, is_single_block = block[end:], False
        objects = _decode_block(block)
        if is_single_block and len(objects) == 1 and type(objects[0]) is dict and len(objects[0]) == 1:
            # An envelope, as in {"Records": [...]}.
            (records,) = objects[0].values()
            objects = (
                records
                if records and type(records) is list and set(map(type, records)) == {dict}
                else objects
            )
        yield objects, bool(objects) and objects[-1] is MALFORMED and not block.endswith(b"\n")

    def _decode_array(self) -> Iterator[tuple[list[Any], bool]]:
        utf8, decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape"), json.JSONDecoder()
        text, is_in_array, item_count = utf8.decode(self._head), False, 0
        while True:
            next_block = self._text.read(_get_read_size(len(text)))
            text, offset = text + utf8.decode(next_block, final=not next_block), 0
            objects: list[Any] = []
            while (offset := _ITEM_SEPARATOR.match(text, offset).end()) < len(text):  # type: ignore[union-attr]
                if text[offset] == "[]"[is_in_array]:
                    offset, is_in_array = offset + 1, not is_in_array
                    continue
                try:
                    value, end = decoder.raw_decode(text, offset)
                except json.JSONDecodeError as error:
                    if next_block and (error.msg.startswith("Unterminated") or len(text) - error.pos < 16):
                        break
                    raise _build_array_error(item_count + len(objects), "is not valid JSON") from None
                except ValueError, RecursionError:
                    reason = f"is nested over {MAX_NESTING} levels deep, or has an endless number"
                    raise _build_array_error(item_count + len(objects), reason) from None
                if next_block and end == len(text):
                    break
                objects.append(value)
                offset = end
            text, item_count = text[offset:], item_count + len(objects)
            if len(text) > MAX_ROW_BYTES:
                raise HushlakeError(_TOO_LONG_MESSAGE)
            if is_in_array and not next_block:
                raise _build_array_error(item_count, "is missing: the array is not closed")
            yield objects, False
            if not next_block:
                return


def _may_have_key(objects: list[Any], key: str) -> bool:
    try:
        return any(map(contains, objects, repeat(key)))
    except TypeError:  # A value that is not an object.
        return True


def _get_read_size(pending_size: int) -> int:
    """Double the buffer of an unfinished value, but stop just past the limit so that the limit is seen."""
    return min(max(BLOCK_BYTES, pending_size), MAX_ROW_BYTES + 1 - min(pending_size, MAX_ROW_BYTES))


def _iter_field_paths(dtype: Any, prefix: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            yield from _iter_field_paths(field.dtype, (*prefix, field.name))
    elif isinstance(dtype, pl.List):
        yield from _iter_field_paths(dtype.inner, prefix)
    else:
        yield prefix


def _concat_batches(parts: list[RawBatch]) -> RawBatch:
    frame, rows = concat_untyped(part.frame for part in parts), pl.concat(part.rows for part in parts)
    return RawBatch(frame, rows, [bad_row for part in parts for bad_row in part.bad], parts[-1].open_ended)


def _build_array_error(index: int, reason: str) -> HushlakeError:
    return HushlakeError(f"item {index + 1:,} of its JSON array {reason}. Fix it, or export the file again.")


def _find_last_boundary(block: bytes) -> int:
    if block.find(b"{", 1) < 0 and b"\n" not in block:  # One long value: skip the slow regex search.
        return 0
    for tail_size in (1 << 12, 1 << 18, len(block)):
        if boundaries := [
            match.start() for match in _RECORD_BOUNDARY.finditer(block, max(0, len(block) - tail_size))
        ]:
            return boundaries[-1]
    return 0


def _decode_block(block: bytes) -> list[Any]:
    try:
        return msgspec.json.Decoder().decode_lines(block)
    except ValueError, msgspec.DecodeError, RecursionError:
        fragments = (fragment.strip().removesuffix(b",") for fragment in _RECORD_BOUNDARY.split(block))
        return [value for fragment in fragments if fragment for value in _decode_fragment(fragment)]


def _decode_fragment(fragment: bytes) -> list[Any]:
    value = decode_json(fragment)
    if value is not MALFORMED:
        return [value]
    if b"\n" not in fragment:  # Possibly a complete object followed by one truncated within its first key.
        value = decode_json(fragment[: fragment.rfind(b"}{") + 1])
        return [MALFORMED] if value is MALFORMED else [value, MALFORMED]
    # A malformed line that starts with a space or a quote must not invalidate the preceding line.
    first, *others = fragment.splitlines()
    if decode_json(first) is MALFORMED:
        return [MALFORMED]
    return [decode_json(line) for line in (first, *others) if line.strip()]
