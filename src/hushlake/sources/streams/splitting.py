"""Cut flat JSON objects with known keys into columns of text. Imports numba, so import it late.

The libraries' parsers take four times as long, which was a quarter of a streamed event's whole cost.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hushlake.jit import kernel, step

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
NULL, TEXT, NUMBER, BOOLEAN = range(4)
_QUOTE, _BACKSLASH, _OPEN, _CLOSE, _COLON, _COMMA, _MINUS, _PLUS, _POINT, _ZERO, _E = b'"\\{}:,-+.0e'
_BLANKS = sum(1 << byte for byte in b" \t\r\n")
U = np.uint64  # An index that cannot be negative needs no check for that.
_WORDS = np.frombuffer(b"nulltruefalse", np.uint8)


def split(messages: Sequence[bytes], keys: list[bytes], kinds: list[int]) -> Iterator[pa.Array]:
    """For each quoted key, its values as they are written, without quotes.

    Raises a ValueError unless each message is a valid object of these keys and kinds of value.
    """
    # JSON has no zero byte, so one stops every scan at its message's end.
    data, count = np.frombuffer(b"\0".join([*messages, b""]), np.uint8), len(messages)
    spans = np.zeros((len(keys), count, 2), np.int64)
    bounds = np.cumsum([0, *map(len, keys)])
    if not _find_value_spans(
        data, np.frombuffer(b"".join(keys), np.uint8), bounds, np.array(kinds), spans, 0
    ):
        raise ValueError("a message is not like the others")
    for column_spans in spans:
        offsets = np.zeros(count + 1, np.int64)
        np.cumsum(column_spans[:, 1] - column_spans[:, 0], out=offsets[1:])
        _copy_spans(data, column_spans, text := np.empty(offsets[-1], np.uint8))
        buffers = np.packbits(column_spans[:, 0] > 0, bitorder="little"), offsets, text
        yield pa.Array.from_buffers(pa.large_binary(), count, list(map(pa.py_buffer, buffers)))


@step
def _skip_whitespace(data: Bytes, position: int) -> int:
    while data[U(position)] <= 32 and _BLANKS >> data[U(position)] & 1:
        position += 1
    return position


@step
def _match_word(data: Bytes, position: int, words: Bytes, start: int, stop: int) -> int:
    """Return the position after `words[start:stop]`, or 0 if it is not there. The steps below do likewise."""
    for index in range(start, stop):
        if data[U(position)] != words[U(index)]:
            return 0
        position += 1
    return position


@step
def _skip_string(data: Bytes, position: int) -> int:
    position += 1
    while data[U(position)] != _QUOTE:
        if data[U(position)] == _BACKSLASH:
            position += 1
        if data[U(position)] < 32:
            return 0
        position += 1
    return position + 1


@step
def _skip_digits(data: Bytes, start: int) -> int:
    position = start
    while _ZERO <= data[U(position)] <= _ZERO + 9:
        position += 1
    return position if position > start else 0


@step
def _skip_number(data: Bytes, position: int) -> int:
    if data[position] == _MINUS:
        position += 1
        if (
            data[position] == _ZERO and data[position + 1] != _POINT
        ):  # -0 is a whole number, and so has no sign.
            return 0
    position = position + 1 if data[position] == _ZERO else _skip_digits(data, position)
    if position and data[position] == _POINT:
        position = _skip_digits(data, position + 1)
    if position and data[position] | 32 == _E:
        position = _skip_digits(
            data, position + 1 + (data[position + 1] == _MINUS or data[position + 1] == _PLUS)
        )
    return position


@step
def _skip_value(data: Bytes, position: int, kind: int) -> int:
    if kind == TEXT and data[position] == _QUOTE:
        return _skip_string(data, position)
    if kind == BOOLEAN:
        return _match_word(data, position, _WORDS, 4, 8) + _match_word(data, position, _WORDS, 8, 13)
    return _skip_number(data, position) if kind == NUMBER else 0


@step
def _match_member(data: Bytes, start: int, keys: Bytes, bounds: Ints, column: int) -> tuple[int, int]:
    """Return the value's position and its key's column. The search starts after `column`, the last key."""
    for _ in range(len(bounds) - 1):
        column = column + 1 if column + 2 < len(bounds) else 0
        end = _match_word(data, start, keys, bounds[column], bounds[column + 1])
        if end and data[_skip_whitespace(data, end)] == _COLON:
            return _skip_whitespace(data, _skip_whitespace(data, end) + 1), column
    return 0, 0


@kernel
def _find_value_spans(
    data: Bytes, keys: Bytes, bounds: Ints, kinds: Ints, spans: Ints, position: int
) -> bool:
    """Set `spans[column, row]` to each value's start and end. A null or absent value keeps (0, 0).

    Invariant: at the top of the row loop, `position` is the first byte of message `row`.
    """
    for row in range(spans.shape[1]):
        position, column, first = _skip_whitespace(data, position), len(kinds), True
        while data[position] == (_OPEN if first else _COMMA):
            start, column = _match_member(data, _skip_whitespace(data, position + 1), keys, bounds, column)
            if not start or spans[column, row, 0]:
                return False
            end = _match_word(data, start, _WORDS, 0, 4)
            if not end:
                end, quoted = _skip_value(data, start, kinds[column]), kinds[column] == TEXT
                spans[column, row, 0], spans[column, row, 1] = start + quoted, end - quoted
            if not end:
                return False
            position, first = _skip_whitespace(data, end), False
        if first or data[position] != _CLOSE or data[_skip_whitespace(data, position + 1)]:
            return False
        position = _skip_whitespace(data, position + 1) + 1
    return position == len(data)  # Otherwise some message had a zero byte of its own.


@kernel
def _copy_spans(data: Bytes, spans: Ints, text: Bytes) -> None:
    position = 0
    for row in range(len(spans)):
        for index in range(spans[row, 0], spans[row, 1]):
            text[U(position)] = data[U(index)]
            position += 1
