"""Overflow columns: where a value that does not fit an inferred type is stored, as masked text.

Rejecting its row would let whoever sent the column's first value decide which later events are scored.
"""

import polars as pl

from hushlake.tables import ColumnType, as_text
from hushlake.tables.types.conversion import convert_column

OVERFLOW_SUFFIX = "__text"
# Parsing these would lose a leading zero, a dialling prefix, or digits that a float cannot hold.
_IDENTIFIER_PATTERNS = {"int": r"^\s*(?:[-+]?0[0-9]|\+[0-9 ]+$)"}
_IDENTIFIER_PATTERNS["float"] = _IDENTIFIER_PATTERNS["int"] + r"|^\s*[-+]?[0-9]{16}"


def find_overflow_values(values: pl.Series, kind: ColumnType, timezone: str) -> pl.Series:
    """Return where a raw value cannot be converted to `kind` without loss."""
    return _convert_and_check(values, kind, timezone)[1]


def _convert_and_check(values: pl.Series, kind: ColumnType, timezone: str) -> tuple[pl.Series, pl.Series]:
    typed, failed = convert_column(values, kind, timezone)
    is_overflow = pl.zeros(len(values), pl.Boolean, eager=True)
    if failed is not None:
        is_overflow = is_overflow.scatter(failed, True)
    if pattern := _IDENTIFIER_PATTERNS.get(kind.type):
        if not values.dtype.is_numeric():
            is_overflow |= as_text(values).str.contains(pattern).fill_null(False)
        elif kind.type == "float":
            is_overflow |= (values.cast(pl.Float64).fill_nan(None).abs() >= 1e15).fill_null(False)
    return typed, is_overflow


class ConversionCache:
    """The inferred columns of one frame, parsed once for the overflow check and for typing."""

    def __init__(self) -> None:
        self._results: dict[tuple[str, ColumnType, str], tuple[pl.Series, pl.Series]] = {}

    def convert(
        self, source: str, values: pl.Series, kind: ColumnType, timezone: str
    ) -> tuple[pl.Series, pl.Series]:
        """Return the `values` of column `source` as `kind`, null where they overflow, and that mask."""
        if (key := (source, kind, timezone)) not in self._results:
            typed, is_overflow = _convert_and_check(values.alias(""), kind, timezone)
            self._results[key] = _set_null(typed, is_overflow), is_overflow
        return self._results[key]

    def get_if_lossless(self, source: str, kind: ColumnType, timezone: str) -> pl.Series | None:
        """Return column `source` if it has been converted to `kind` without overflow."""
        result = self._results.get((source, kind, timezone))
        return None if result is None or result[1].any() else result[0]


def split_overflow_values(values: pl.Series, kind: ColumnType, timezone: str) -> tuple[pl.Series, pl.Series]:
    """Return the raw values that fit `kind`, and the others as text. Each is null where the other is not."""
    is_overflow = find_overflow_values(values, kind, timezone)
    return _set_null(values, is_overflow), select_as_text(values, is_overflow)


def select_as_text(values: pl.Series, is_selected: pl.Series) -> pl.Series:
    """Return the selected values as text, and null in place of the others."""
    null_text = pl.Series(dtype=pl.String).clear(len(values))
    return as_text(values).zip_with(is_selected, null_text) if is_selected.any() else null_text


def _set_null(values: pl.Series, mask: pl.Series) -> pl.Series:
    return values.gather(pl.int_range(len(values), eager=True).set(mask, None)) if mask.any() else values
