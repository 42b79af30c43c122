"""Convert cells to their column's type. Each result depends on that cell, the type and the options alone."""

import polars as pl

from hushlake import tables
from hushlake.errors import HushlakeError
from hushlake.releases.file_stats.query_types import CLOCK, KEY
from hushlake.tables import ColumnType, ReadOptions
from hushlake.tables.options import DECIMAL_FORMATS
from hushlake.tables.types.conversion import convert_column
from hushlake.tables.types.inference import EPOCH_RANGES

# One mark before three digits may separate thousands.
_AMBIGUOUS_NUMBER = r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"
_NO_INDEXES = pl.Series(dtype=pl.get_index_type())
_DECIMAL_NUMBER = r"^\s*(-?(?:0|[1-9]\d*))(?:(\.\d*[1-9])0*|\.0+)?\s*$"


def convert_cells(cells: pl.Series, column_type: str, options: ReadOptions) -> tuple[pl.Series, pl.Series]:
    """The values, and the indexes of the cells that do not fit and are null."""
    if column_type == KEY:
        return _normalize_numbers(tables.as_text(cells)), _NO_INDEXES
    if column_type == CLOCK:
        attempts = [ColumnType("timestamp", "dmy"), ColumnType("timestamp", "mdy"), ColumnType("time")]
    elif column_type in ("int", "float"):
        attempts = [ColumnType(column_type, DECIMAL_FORMATS.get(options.decimal or ""))]
        attempts += [] if options.decimal == "," else [ColumnType(column_type, "decimal_comma")]
        attempts += [ColumnType("bool")]
    elif column_type in ("date", "timestamp"):
        counts = EPOCH_RANGES if column_type == "timestamp" else ["serial"]
        attempts = [ColumnType(column_type, value_format) for value_format in (options.date_order, *counts)]
    else:
        attempts = [ColumnType(column_type)]

    def try_type(candidates: pl.Series, attempt: ColumnType) -> tuple[pl.Series, pl.Series | None]:
        values, failed = convert_column(candidates, attempt, options.timezone)
        if column_type == CLOCK and attempt.type == "timestamp":
            values = values.dt.convert_time_zone(options.timezone).dt.time()
        return values, failed

    values, failed = try_type(cells, attempts[0])
    for attempt in attempts[1:]:
        if failed is None:
            break
        indexes = failed.filter(_select_candidates(tables.as_text(cells.gather(failed)), attempt))
        values = values.scatter(indexes, try_type(cells.gather(indexes), attempt)[0].cast(values.dtype))
        failed = failed.filter(values.gather(failed).is_null())
    failed = _NO_INDEXES if failed is None else failed
    if column_type in ("int", "float") and options.decimal is None and options.separator == ";":
        # Semicolons are usual where `1.234` is a thousand or so.
        ambiguous = tables.as_text(cells).str.contains(_AMBIGUOUS_NUMBER).arg_true()
        return values.scatter(ambiguous, None), pl.concat([failed, ambiguous]).unique()
    return values, failed


def _select_candidates(text: pl.Series, attempt: ColumnType) -> pl.Series:
    """Which cells may be read under a fallback type, because they can mean nothing else."""
    if attempt.format in EPOCH_RANGES:
        low, high = EPOCH_RANGES[attempt.format]
        return text.cast(pl.Float64, strict=False).is_between(low, high, closed="left")
    if attempt.type == "bool":
        return text.str.contains("^(?i:true|false)$")
    return ~text.str.contains(_AMBIGUOUS_NUMBER)


def _normalize_numbers(text: pl.Series) -> pl.Series:
    """Give `1`, `1.0` and `1.00` one spelling. A code such as `01` stays as it is."""
    if not text.str.contains(r"^\s|\s$|\.|^-0").any():
        return text
    normalized = text.str.replace(_DECIMAL_NUMBER, "$1$2").replace("-0", "0")
    return text.zip_with(text.str.contains(_AMBIGUOUS_NUMBER).fill_null(False), normalized)


def convert_released_keys(keys: pl.Series, options: ReadOptions) -> pl.Series:
    """Give released keys the type that they all fit, if it keeps them apart. This is post-processing."""
    frame = keys.to_frame("key")
    if keys.dtype == pl.Float64:
        types = {"key": ColumnType("int")}
    else:
        try:
            types = tables.infer_types(frame, options)
        except HushlakeError:  # They are ambiguous, and stay as they were written.
            return keys
    typed, reasons = tables.apply_types(frame, types, options.timezone)
    is_lossless = not reasons.count() and typed["key"].n_unique() == frame["key"].n_unique()
    return typed["key"].alias(keys.name) if is_lossless else keys
