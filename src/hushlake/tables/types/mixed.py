"""The `MIXED` dtype: an untyped text column that tags the cells that were native fractional numbers.

Without the tag, the JSON number 1.234 would be parsed as 1234 in a column that also contains "12,5".
"""

import polars as pl

_TEXT, _IS_FRACTION = "<>", "#"  # JSON cannot give a struct these fields: such keys count as data.
MIXED = pl.Struct({_TEXT: pl.String, _IS_FRACTION: pl.Boolean})


def build_mixed_column(text: pl.Series, is_number: pl.Series | bool) -> pl.Series:
    cell = pl.col(_TEXT)
    tagged_cell = pl.struct(cell, (cell.str.contains(".", literal=True) & is_number).alias(_IS_FRACTION))
    return (
        text.to_frame(_TEXT)
        .select(pl.when(cell.is_not_null()).then(tagged_cell))
        .to_series()
        .alias(text.name)
    )


def flatten_mixed_column(values: pl.Series) -> pl.Series:
    """Return a `MIXED` column as text, and any other column unchanged."""
    return values.alias("").struct.field(_TEXT).alias(values.name) if values.dtype == MIXED else values


def flatten_mixed_columns(frame: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame(list(map(flatten_mixed_column, frame))) if MIXED in frame.dtypes else frame


def is_native_fraction(mixed: pl.Series) -> pl.Series:
    """Return a mask of the cells that were native numbers with a fractional part."""
    return mixed.struct.field(_IS_FRACTION).fill_null(False)


def format_with_decimal_commas(mixed: pl.Series) -> pl.Series:
    """Return `mixed` as text, with a decimal comma in its native fractional numbers."""
    text = flatten_mixed_column(mixed)
    return text.str.replace(".", ",", literal=True).zip_with(is_native_fraction(mixed), text)
