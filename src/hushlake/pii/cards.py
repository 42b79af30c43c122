"""Tell payment cards that are stored as numbers from ids, times and amounts."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.pii.forms import normalize_value

_MAESTRO = ("5018", "5020", "5038", "5612", "5893", "6304", "6390", "6759", "6761-6763")
_LONG_CARD_PREFIXES = ("2200-2204", "35", "4", "50", "56-58", "6")
# No issuer starts with 1 at the length of an epoch time, whatever its unit.
_ISSUERS = {
    12: _MAESTRO,
    13: ("4", *_MAESTRO),
    14: ("300-305", "36", "38-39", *_MAESTRO),
    15: ("1800", "2131", "34", "37", *_MAESTRO),
    16: ("2200-2204", "2221-2720", "3-6", "81-82"),
    17: _MAESTRO,
    18: _MAESTRO,
    19: _LONG_CARD_PREFIXES,
}
_RANGE_BOUNDS = np.array(
    sorted(
        edge
        for length, issuers in _ISSUERS.items()
        for issuer in issuers
        for edge in (
            int(issuer.split("-")[0].ljust(length, "0")),
            int(issuer.split("-")[-1].ljust(length, "9")) + 1,
        )
    ),
    np.uint64,
)
_POWERS = 10 ** np.arange(20, dtype=np.uint64)
_DOUBLED = np.array([0, 2, 4, 6, 8, 1, 3, 5, 7, 9], np.uint8)
# The Luhn sum of every group of four digits.
_GROUP = np.arange(10_000)
_GROUP_SUMS = _GROUP % 10 + _DOUBLED[_GROUP // 10 % 10] + _GROUP // 100 % 10 + _DOUBLED[_GROUP // 1000]

TYPICAL_LENGTH = 16
"""Ids of up to TYPICAL_LENGTH digits are also matched by prefix. Longer ones often start with a timestamp."""

Numbers = NDArray[np.uint64]
Flags = NDArray[np.bool_]


def is_luhn_valid(numbers: Numbers) -> Flags:
    total = sum(_GROUP_SUMS[numbers // _POWERS[exponent] % 10_000] for exponent in range(0, 20, 4))
    return np.asarray(total % 10 == 0)


def has_issuer_prefix(numbers: Numbers) -> Flags:
    """Return whether each of `numbers` has the length and issuer prefix of a card."""
    return np.asarray(_RANGE_BOUNDS.searchsorted(numbers, "right") % 2 == 1)


def is_card(text: str) -> bool:
    """Whether a number of up to 19 digits, however it is written, would be a card in a numeric column."""
    digits = normalize_value(text)
    number = np.array([int(digits) if digits.isdecimal() else 0], np.uint64)
    return bool(has_issuer_prefix(number)[0] and is_luhn_valid(number)[0])


def to_integers(cells: pl.Series) -> Numbers:
    """Cast `cells` to unsigned integers. A null, negative or fractional value becomes 0."""
    numbers = cells.cast(pl.UInt64, strict=False)
    if cells.dtype.is_float() or cells.dtype.is_decimal():
        numbers = numbers * (numbers.cast(cells.dtype, strict=False) == cells)
    return (numbers.fill_null(0) if numbers.has_nulls() else numbers).to_numpy()


def find_card_rows(cells: pl.Series, content_hint: str = "") -> NDArray[np.intp]:
    """The rows of a numeric column that hold a card."""
    largest = cells.max()
    if largest is None or largest < int(_RANGE_BOUNDS[0]):  # type: ignore[operator]
        return np.empty(0, np.intp)
    numbers = to_integers(cells)
    rows = np.flatnonzero(has_issuer_prefix(numbers))
    if len(rows):
        rows = rows[is_luhn_valid(numbers[rows]) & ~match_id_ranges(numbers[rows], content_hint)]
    return rows


def match_id_ranges(numbers: Numbers, content_hint: str) -> Flags:
    """Return whether each number has a length and prefix that `content_hint` (`ids:16,19:400-402`) allows."""
    kind, _, setting = content_hint.partition(":")
    if kind != "ids":
        return np.zeros(len(numbers), bool)
    lengths, _, prefix_range = setting.partition(":")
    low, high = (prefix_range or "000-999").split("-")
    digits = _POWERS.searchsorted(numbers, "right")
    prefix = numbers // _POWERS[np.maximum(digits - len(low), 0)]
    has_id_prefix = (digits > TYPICAL_LENGTH) | ((int(low) <= prefix) & (prefix <= int(high)))
    return np.asarray(np.isin(digits, list(map(int, lengths.split(",")))) & has_id_prefix)
