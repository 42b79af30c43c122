"""Character normalisation: one symbol for all the variants of a letter, digit or mark.

Accents are dropped, and full-width and non-Latin digits, odd spaces, dashes and quotes become ASCII.
Patterns then run over 130 symbols: ASCII, any other letter of a word, and anything else.
"""

import unicodedata
from functools import cache

import numpy as np
from numpy.typing import NDArray

OTHER_LETTER, OTHER_MARK, SYMBOLS = 128, 129, 130

# Scripts without spaces are read a character at a time: UNSPACED.
GAP, DIGIT, LOWER, UPPER, UNCASED, UNSPACED, INVISIBLE = 0, 1, 2, 4, 8, 16, 32

# What may lie between two tokens, a bit each.
SPACE, LINE, COMMA, DOT, HYPHEN, APOSTROPHE, QUOTE, ASSIGN = (1 << bit for bit in range(8))
SLASH, UNDERSCORE, OPEN, CLOSE, AT, DIVIDER, PLUS, MARK = (1 << bit for bit in range(8, 16))
_MARKS = {
    " ": SPACE,
    "\n\r\0": LINE,
    ",": COMMA,
    ".": DOT,
    "-": HYPHEN,
    "'": APOSTROPHE,
    '"`': QUOTE,
    ":=": ASSIGN,
    "/\\": SLASH,
    "_": UNDERSCORE,
    "([{<": OPEN,
    ")]}>": CLOSE,
    "@": AT,
    ";|&\t?!": DIVIDER,
    "+": PLUS,
}
_ASCII_FOLDING = dict(
    zip("ßøØłŁđĐæÆœŒıðÐþÞ‘’ʼ´“”„«»−·‧、。ς\0", 'soOlLdDaAoOidDtT\'\'\'\'"""""---,.σ\x01', strict=True)
)
_UNSPACED_RANGES = (
    (0x0E00, 0x0F00),
    (0x1000, 0x10A0),
    (0x1780, 0x1800),
    (0x3005, 0x3006),
    (0x3040, 0xA000),
    (0xAC00, 0xD7B0),
)


def _normalize_character(char: str) -> str:
    category = unicodedata.category(char)
    if char in _ASCII_FOLDING:
        return _ASCII_FOLDING[char]
    if category == "Nd":
        return str(unicodedata.digit(char))
    if category in ("Zs", "Zl", "Zp", "Pd"):
        return {"Zs": " ", "Pd": "-"}.get(category, "\n")
    first, *rest = list(unicodedata.normalize("NFKD", char))
    return first if all(map(unicodedata.combining, rest)) and category not in ("No", "Sk") else char


def _classify_character(char: str) -> int:
    category = unicodedata.category(char)
    if category == "Cf" or (category == "Mn" and (char < "\u0700" or char >= "\ufe00")):
        return INVISIBLE
    if category[0] in "LM":
        return UPPER if char.isupper() else LOWER if char.islower() else UNCASED
    return DIGIT if category == "Nd" else GAP


@cache
def build_character_table() -> NDArray[np.int32]:
    """For each code point to U+FFFF: symbol << 24 | kind << 16 | its lower case, or its bit in a gap."""
    table = np.arange(0x10000, dtype=np.uint32) | (OTHER_LETTER << 24 | UNCASED << 16)
    marks = {char: bit for chars, bit in _MARKS.items() for char in chars}
    for point in (*range(0x3040), *range(0xFE00, 0x10000)):
        char = _normalize_character(chr(point))
        kind = _classify_character(char)
        symbol = ord(char) if char.isascii() else OTHER_LETTER if kind else OTHER_MARK
        low = ord(char.lower()[0]) if kind else marks.get(char, MARK)
        table[point] = symbol << 24 | kind << 16 | low & 0xFFFF
    for first, last in _UNSPACED_RANGES:
        block = table[first:last]
        letters = block >> 16 & 0xFF == UNCASED
        block[letters] = block[letters] & 0xFFFF | (OTHER_MARK << 24 | UNSPACED << 16)
    return table.view(np.int32)


def get_symbol(point: int) -> int:
    return int(build_character_table()[min(point, 0xFFFF)]) >> 24 & 0xFF


def normalize_for_checksum(value: str) -> str:
    """A value with plain digits, spaces and dashes, as a checksum expects it. Accents stay."""
    if value.isascii():
        return value
    seen = (char for char in unicodedata.normalize("NFKC", value) if _classify_character(char) != INVISIBLE)
    return "".join(char if char.isalpha() else _normalize_character(char) for char in seen)
