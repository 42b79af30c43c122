"""The kinds of site that the prefilter selects, and the kernel steps that recognise encodings."""

import numpy as np

from hushlake.jit import shared_step
from hushlake.pii.text import chars
from hushlake.pii.text.tokens import END, START, TAIL, Array

# Site kinds. A LABEL site spans one term; a site with any of the other bits spans one row.
LABEL, ESCAPE, BLOB, LAYOUT, DICTATION, PAYMENT, SPLIT_CARD = (1 << bit for bit in range(7))

_BASE64_ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_BASE64 = np.array([_BASE64_ALPHABET.find(chr(code)) for code in range(256)])
HEX_VALUES = np.array(["0123456789abcdef".find(chr(code).lower()) for code in range(256)])
_PRINTABLE = np.array([32 <= code < 127 or code in (9, 10, 13) for code in range(256)])
_PIN_BLOCK_FIELD = int.from_bytes(b"52")  # in ISO 8583


@shared_step
def classify_gap(symbols: Array, gap_start: int, start: int, end: int) -> int:
    """The site kinds that the punctuation in symbols[gap_start:start] suggests."""
    before, first, high, low = (
        symbols[start - 1],
        symbols[start],
        HEX_VALUES[symbols[start]],
        HEX_VALUES[symbols[start + 1]],
    )
    is_byte, follows_digit = high >= 0 and low >= 0, chars.ZERO <= symbols[gap_start - 1] <= chars.NINE
    if before == chars.AMPERSAND:  # &nbsp; or &nbsp
        return (
            ESCAPE
            if symbols[end] == chars.SEMICOLON or (first == chars.N and symbols[start + 1] == chars.B)
            else 0
        )
    if (before == chars.NUMBER_SIGN and symbols[start - 2] == chars.AMPERSAND) or (
        before == chars.QUESTION_MARK and symbols[start - 2] == chars.EQUALS
    ):  # &# =?
        return ESCAPE
    if before == chars.PERCENT or before == chars.BACKSLASH:  # %41 \x41 \101 %u0041
        return (
            ESCAPE if is_byte or (low >= 0 and (first == chars.X or first | chars.CASE_BIT == chars.U)) else 0
        )
    if before == chars.EQUALS and is_byte and high >= 12 and symbols[start + 2] == chars.EQUALS:  # =c3=a9
        return ESCAPE
    if before == chars.EQUALS and is_byte and first < chars.A and symbols[start + 1] < chars.A:  # =C3 =20
        is_delimiter = (
            low == 0 and (high == 2 or high == 4) and (follows_digit or symbols[start + 2] >= chars.UPPER_A)
        )
        return ESCAPE if high > 9 or low > 9 or is_delimiter else 0
    for index in range(gap_start, start):
        symbol = symbols[index]
        if symbol == chars.EQUALS and (symbols[index + 1] in (chars.LINE_FEED, chars.CARRIAGE_RETURN)):
            return ESCAPE
        if symbol == chars.PLUS and symbols[index - 1] > chars.SPACE and symbols[index + 1] > chars.SPACE:
            return ESCAPE
        if symbol == chars.LESS_THAN and (follows_digit or symbols[gap_start] == chars.AT):
            return LAYOUT
        if symbol == chars.GREATER_THAN and symbols[index + 1] == chars.AT:
            return LAYOUT
        if symbol == chars.LINE_FEED and (
            ((follows_digit or symbols[gap_start] == chars.CLOSE_PARENTHESIS) and first <= chars.NINE)
            or symbols[gap_start] == chars.AT
            or symbols[end] == chars.AT
        ):
            return LAYOUT
    return 0


@shared_step
def is_encoded_text_start(symbols: Array, start: int) -> bool:
    """Whether the symbols from `start` may be text as hexadecimal, or as base64 of UTF-8 or UTF-16."""
    is_hex = True
    for index in range(start + 2, start + 18, 2):  # the first two may be 0x
        high, low = HEX_VALUES[symbols[index]], HEX_VALUES[symbols[index + 1]]
        if high < 2 or low < 0:
            is_hex = False
            break
    bits = pending = 0
    for index in range(12):
        bits = bits << 6 & 0xFFFF | _BASE64[symbols[start + index]] & 63
        if index & 3:
            byte = bits >> 6 - 2 * (index & 3) & 0xFF
            if (byte >> 6 != 2) if pending else not (_PRINTABLE[byte] or 0xC2 <= byte < 0xF0 or not byte):
                return is_hex
            pending = pending - 1 if pending else (byte >= 0xC2) + (byte >= 0xE0)
    return True


@shared_step
def classify_long_token(symbols: Array, tokens: Array, index: int) -> int:
    """PAYMENT if the token may be a PIN block, or a card number that is joined to other data."""
    start, end = tokens[index, START], tokens[index, END]
    for tail in (tokens[index - 1, TAIL], tokens[index - 2, TAIL]):
        if tail & 0xFFFF == _PIN_BLOCK_FIELD and not chars.ONE <= tail >> 16 & 0xFF <= chars.NINE:
            return PAYMENT
    if symbols[end] == chars.CARET or symbols[end] == chars.EQUALS:
        return PAYMENT
    digit_count = 0
    for position in range(start, end if end - start >= 19 else start):
        digit_count = digit_count + 1 if symbols[position] <= chars.NINE else 0
        if digit_count >= 15 and (end - start > 19 or symbols[start] == chars.THREE):
            return PAYMENT
    return 0
