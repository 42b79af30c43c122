"""Split a column's UTF-8 bytes into symbols and tokens, in one pass."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.jit import inline, kernel, shared_step, step
from hushlake.pii.text import chars
from hushlake.pii.text.alphabet import (
    DIGIT,
    GAP,
    INVISIBLE,
    LINE,
    LOWER,
    SPACE,
    UNSPACED,
    UPPER,
    build_character_table,
)

Array = NDArray[Any]

# A token's columns. START and END are offsets in symbols, BEFORE holds the marks of the preceding gap, and
# TAIL packs the last four characters. `lookup_words` fills ENTRY, PROFILES and LABELS. CUE is scratch space.
START, END, HASH, SHAPE, BEFORE, TAIL, ENTRY, PROFILES, LABELS, CUE, WIDTH = range(11)

# A shape is the union of a token's character kinds, CAPITAL (the first is upper case) and CLAIMED (a pattern
# matched it). An edge, the empty token between rows, has shape 0.
CAPITAL, CLAIMED = 32, 64
MIX = 0x2C9277B5  # large, because the hashes of single characters are evenly spaced
EDGES = 2  # empty tokens around each row, so that no feature window spans two rows
# `index & INDEX_MASK` proves an index non-negative, which removes numba's wraparound test.
INDEX_MASK = (1 << 31) - 1
_SYMBOL_PADDING = 8  # kernels may read this far past the last row
FNV_BASIS, FNV_PRIME = 0x811C9DC5, 0x01000193
_FNV_INVERSE = pow(FNV_PRIME, -1, 1 << 32)


class TokenizedText(NamedTuple):
    """Concatenated rows, each terminated by symbol 0. `origin` is each symbol's offset in the bytes.

    `tokens` is column-major, so that a loop without branches over its columns compiles to SIMD instructions.
    """

    symbols: Array
    origin: Array
    tokens: Array


def get_utf8_buffers(texts: pl.Series) -> tuple[Array, Array]:
    """A String column's bytes and the offset of each row in them. A null is empty."""
    array = (texts.rename("").fill_null("") if texts.has_nulls() else texts).to_arrow(
        compat_level=pl.CompatLevel.oldest()
    )
    _, offsets, data = array.buffers()
    parts = np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)
    for part in parts:
        part.flags.writeable = False  # one signature, so one compilation
    return parts


def tokenize(data: Array, offsets: Array) -> TokenizedText:
    byte_count, row_count = int(offsets[-1] - offsets[0]), len(offsets) - 1
    symbols = np.empty(byte_count + row_count + _SYMBOL_PADDING, np.uint8)
    origin = np.empty(len(symbols), np.int64)
    buffer = np.empty((byte_count + EDGES * (row_count + 1), ENTRY), np.int32, order="F")
    token_count = _tokenize(data, offsets, build_character_table(), symbols, origin, buffer)
    tokens = np.empty((token_count, WIDTH), np.int32, order="F")
    tokens[:, :ENTRY] = buffer[:token_count]
    return TokenizedText(symbols, origin, tokens)


@shared_step
def _parse_hex(data: Array, at: int, digits: int, end: int) -> int:
    """The value of the hexadecimal digits at `at`, or -1."""
    value = 0
    for i in range(at, at + digits):
        byte = np.int64(data[i]) if i < end else 0
        if chars.ZERO <= byte <= chars.NINE:
            value = value * 16 + int(byte) - chars.ZERO
        elif chars.A <= byte | chars.CASE_BIT <= chars.F:
            value = value * 16 + int(byte | chars.CASE_BIT) - chars.A + 10
        else:
            return -1
    return value


@shared_step
def _decode_character(data: Array, begin: int, at: int, end: int) -> tuple[int, int]:
    """The code point at `at` and its length in bytes, through UTF-8, %-escapes and JSON's escapes."""
    first = int(np.int64(data[at]))
    if first == chars.BACKSLASH:
        letter = data[at + 1] if at + 1 < end else 0
        point = _parse_hex(data, at + 2, np.int64(4), end) if letter == chars.U else -1  # type: ignore[arg-type]
        if point >= 0:
            return point, 6
        if letter == chars.QUOTE or letter == chars.SLASH or letter == chars.BACKSLASH:
            return int(np.int64(letter)), 2
        # In DOMAIN\nancy and C:\Users\nancy the n belongs to the name.
        word = at - 1
        while word > begin and chars.A <= data[word] <= chars.Z:
            word -= 1
        path = (
            word > begin
            and chars.UPPER_A <= data[word] <= chars.UPPER_Z
            and (word == at - 1 or data[word - 1] == chars.BACKSLASH)
        )
        breaks = letter == chars.N or letter == chars.R or letter == chars.T
        if breaks and not (path and at + 2 < end and chars.A <= data[at + 2] <= chars.Z):
            return (chars.TAB if letter == chars.T else chars.LINE_FEED), 2
        return first, 1
    stride, two = (3 if first == chars.PERCENT else 1), int(np.int64(2))
    point = _parse_hex(data, at + 1, two, end) if first == chars.PERCENT else first
    if point < 0xC2:
        # No encoder escapes a letter or digit, so LIKE '%4111%' is left as it is.
        escaped = chars.TAB <= point < chars.NON_ASCII and not (
            chars.ZERO <= point <= chars.NINE or chars.A <= point | chars.CASE_BIT <= chars.Z
        )
        return (point, 3) if escaped else (first, 1)
    length = 2 if point < 0xE0 else 3 if point < 0xF0 else 4
    point &= 0xFF >> (length + 1)
    for i in range(at + stride, at + stride * length, stride):
        byte = int(np.int64(data[i])) if i < end else 0
        if first == chars.PERCENT:
            byte = _parse_hex(data, i + 1, two, end) if byte == chars.PERCENT else 0
        if byte >> 6 != 2:
            return first, 1
        point = point << 6 | byte & 63
    return min(point, 0xFFFF), stride * length


@step
def _write_token(
    tokens: Array, count: int, start: int, end: int, key: int, shape: int, gap: int, tail: int
) -> None:
    index = np.uint64(count)
    tokens[index, START], tokens[index, END], tokens[index, HASH] = start, end, key
    tokens[index, SHAPE], tokens[index, BEFORE], tokens[index, TAIL] = shape, gap, tail


@kernel
def _tokenize(data: Array, offsets: Array, table: Array, symbols: Array, origin: Array, tokens: Array) -> int:
    """Fill `symbols`, `origin` and `tokens`, and return the token count.

    A token is a run of letters and digits, also split at camelCase boundaries. Invariant: `shape` is non-zero
    exactly while a token is open, and `gap` holds the marks since the previous token.
    """
    symbols[0] = symbols[1] = 0
    tokens[0, :] = tokens[1, :] = 0
    size, count = 2, EDGES
    for row in range(len(offsets) - 1):
        position, end = offsets[row], offsets[row + 1]
        start = key = shape = tail = last = 0
        gap = LINE
        while position < end:
            point, length = np.int64(data[np.uint64(position)]), 1
            if point >= chars.NON_ASCII or point == chars.PERCENT or point == chars.BACKSLASH:
                point, length = _decode_character(data, offsets[row], position, end)  # type: ignore[assignment]
            reading = table[np.uint64(point)]
            kind, low = reading >> 16 & 0xFF, reading & 0xFFFF
            character_start, position = position, position + length
            if kind == INVISIBLE:
                continue
            camel = (kind == UPPER) & (last == LOWER) & (shape & DIGIT == 0)
            if (shape != 0) & ((kind == GAP) | ((kind | last) & UNSPACED != 0) | camel):
                _write_token(tokens, count, start, size, key, shape, gap, tail)
                count += 1
                shape = gap = 0
            symbols[np.uint64(size)], origin[np.uint64(size)] = reading >> 24, character_start
            size, last = size + 1, kind
            if kind == GAP:
                gap |= low
                continue
            if not shape:
                start, key, tail, shape = size - 1, FNV_BASIS, 0, CAPITAL * (kind == UPPER)
            key, tail = (key ^ low) * FNV_PRIME & 0xFFFFFFFF, tail << 8 | low & 0xFF
            shape |= kind
            if kind == UNSPACED:
                continue
            # Fast path: a run of ASCII digits after a digit, or else of ASCII lower case, cannot end a token.
            run_kind, minimum, range_size = (DIGIT, chars.ZERO, 10) if kind == DIGIT else (LOWER, chars.A, 26)
            run_start = position
            while position < end and np.uint64(data[np.uint64(position)] - minimum) < np.uint64(range_size):
                byte = np.int64(data[np.uint64(position)])
                symbols[np.uint64(size)], origin[np.uint64(size)] = byte, position
                key, tail = (key ^ byte) * FNV_PRIME & 0xFFFFFFFF, tail << 8 | byte
                size, position = size + 1, position + 1
            last = run_kind if position > run_start else kind
            shape |= last
            if (
                position < end and data[np.uint64(position)] == chars.SPACE
            ):  # the most frequent end of a token
                _write_token(tokens, count, start, size, key, shape, gap, tail)
                symbols[np.uint64(size)], origin[np.uint64(size)] = chars.SPACE, position
                count, size, position, shape, gap, last = count + 1, size + 1, position + 1, 0, SPACE, GAP
        if shape:
            _write_token(tokens, count, start, size, key, shape, gap, tail)
            count += 1
            gap = 0
        for _ in range(EDGES):
            _write_token(tokens, count, size, size, 0, 0, gap | LINE, 0)
            count += 1
            gap = 0
        symbols[size], origin[size] = 0, end
        size += 1
    symbols[size] = symbols[size + 1] = 0
    return count


@kernel
def select_rows(tokens: Array, shape_mask: int) -> Array:
    """Return a row-major copy of the text rows, with their edges, that have a shape in `shape_mask`."""
    selected, count = np.empty((len(tokens), WIDTH), np.int32), EDGES
    selected[:EDGES] = 0
    resume = 0
    for index in range(len(tokens)):
        if not tokens[index, SHAPE] & shape_mask or index < resume:
            continue
        first = last = index
        while tokens[first - 1, SHAPE]:
            first -= 1
        while tokens[last + 1, SHAPE]:
            last += 1
        resume = last + 1 + EDGES
        for member in range(first, resume):
            for column in range(WIDTH):
                selected[count, column] = tokens[member, column]
            count += 1
    return selected[:count]


@inline
def hash_code_point(point: int) -> int:
    """Return the HASH of a token of one character."""
    return (FNV_BASIS ^ point) * FNV_PRIME & 0xFFFFFFFF


@inline
def get_code_point(token_hash: int) -> int:
    """Return the code point of a token of one character, by inverting its hash."""
    return (token_hash * _FNV_INVERSE & 0xFFFFFFFF) ^ FNV_BASIS


def hash_phrase_suffixes(values: pl.Series) -> tuple[Array, Array]:
    """For each token of each value: the value's row, and the key of the phrase from that token on.

    A phrase's key is the sum of its tokens' hashes times 1, MIX, MIX²... counted from the last,
    so a kernel can extend it in either direction.
    """
    tokens = tokenize(*get_utf8_buffers(values)).tokens
    edge = tokens[:, SHAPE] == 0
    indices = np.flatnonzero(~edge)
    rows = np.cumsum(edge)[indices] // EDGES - 1
    stop = np.cumsum(np.bincount(rows))[rows]
    terms = tokens[indices, HASH].astype(np.int64) * MIX ** (stop - np.arange(len(indices)) - 1)
    after = np.append(np.cumsum(terms[::-1])[::-1], 0)
    return rows, (after[:-1] - after[stop]).astype(np.int32)


def hash_phrases(values: pl.Series) -> Array:
    """The key of each whole value, or 0 where it has no token."""
    rows, keys = hash_phrase_suffixes(values)
    phrase_keys = np.zeros(len(values), np.int32)
    first = np.diff(rows, prepend=-1) > 0
    phrase_keys[rows[first]] = keys[first]
    return phrase_keys
