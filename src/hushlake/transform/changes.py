"""The reserved columns by which a source marks the rows of an upsert table as changes.

A raw frame may have any of them. They keep their names in the masked rows and in a journal, and are not
stored in the table.
"""

import json
import re

import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.config.tables import CHANGE_COLUMNS, OPERATION, ORDER, POSITION, SEQUENCE, UNCHANGED
from hushlake.errors import HushlakeError
from hushlake.tables import as_text, select_column

UPSERT, DELETE, TRUNCATE = "upsert", "delete", "truncate"
INSERT, UPDATE = "insert", "update"
"""Both are applied as an upsert."""
SNAPSHOT = "snapshot"
"""An upsert that does not advance its id's sequence, since a snapshot overlaps the changes that follow it."""
REPLACE = "replace"
"""An upsert that is stored if its `_row` differs from the current row's, even if no masked value does."""
PATCH = "patch"
"""An upsert that omits whose row it is, or when it expires. It never inserts: the row may be erased."""
LOG_POSITION_SEPARATOR = ":"
"""In a sequence, it separates a time from a log position. A change that is newer by either one applies."""
HAS_LOG_POSITION = pl.col(SEQUENCE).str.contains(f"{LOG_POSITION_SEPARATOR}.*[1-9]")
IS_REMOVAL = pl.col(OPERATION).is_in([DELETE, TRUNCATE])
_DIGITS = 20
_SEQUENCE_PATTERN = rf"^[0-9]{{1,{_DIGITS}}}(:[0-9]{{1,{_DIGITS}}})?(\.[0-9]{{1,{_DIGITS}}}){{0,7}}$"


def drop_change_columns(plan: TablePlan, raw: pl.DataFrame) -> pl.DataFrame:
    """Return the columns of `raw` that hold data."""
    return raw.drop(CHANGE_COLUMNS, strict=False) if plan.config.is_upsert else raw


def mark_changes(
    plan: TablePlan, raw: pl.DataFrame, masked: pl.DataFrame, reasons: pl.Series
) -> tuple[pl.DataFrame, pl.Series]:
    """Add the validated change columns of `raw` to `masked`, and update each row's rejection reason."""

    def get_text(name: str) -> pl.Series:
        values = raw.get_column(name, default=pl.Series(dtype=pl.String).clear(len(reasons)))
        return as_text(values).replace("", None).alias(name)

    operations = get_text(OPERATION).str.to_lowercase().fill_null(UPSERT)
    rows = pl.DataFrame([*masked, operations])
    if operations.is_in([DELETE, TRUNCATE]).any():  # Only the id of a deleted row matters.
        reasons = reasons.set(rows.select(IS_REMOVAL).to_series(), None)
    failures = {
        f"column {OPERATION!r}: expected {UPSERT}, {DELETE} or {TRUNCATE}": ~operations.is_in(
            [UPSERT, INSERT, UPDATE, SNAPSHOT, REPLACE, DELETE, TRUNCATE]
        )
    }
    for name in plan.config.id_columns:
        is_empty = masked[name].is_null() if name in masked else operations.is_not_null()
        failures[f"column {name!r}: the id is empty or invalid"] = is_empty & (operations != TRUNCATE)
    if plan.config.sequence in masked.columns:
        rows = rows.with_columns(encode_sequences(plan, masked))
    elif SEQUENCE in raw:
        sequences = get_text(SEQUENCE)
        is_invalid = ~sequences.str.contains(_SEQUENCE_PATTERN).fill_null(True)
        failures[f"column {SEQUENCE!r}: expected a non-negative integer"] = is_invalid
        rows = rows.with_columns(pad_sequences(sequences))
    if UNCHANGED in raw and raw[UNCHANGED].count():
        rows = rows.with_columns(_list_unchanged_columns(plan, get_text(UNCHANGED)))
        is_patch = pl.col(UNCHANGED).list.eval(pl.element().is_in(_list_governing_columns(plan))).list.any()
        rows = rows.with_columns(
            pl.when(is_patch, ~IS_REMOVAL).then(pl.lit(PATCH)).otherwise(OPERATION).alias(OPERATION)
        )
    for reason, is_failed in failures.items():
        reasons = reasons.set(is_failed & reasons.is_null(), reason)
    return clear_removed_values(rows, plan.config.id_columns), reasons


def encode_sequences(plan: TablePlan, masked: pl.DataFrame) -> pl.Series:
    """Return the column that the `sequence` setting names, as text that sorts like its values."""
    values = masked[str(plan.config.sequence)]
    if not (values.dtype.is_integer() or values.dtype.is_temporal()):
        raise HushlakeError(
            f"In [tables.{plan.table}], `sequence` must name a column that is stored as an integer or a "
            f"time, and {plan.config.sequence!r} is not. Set its type, or name another."
        )
    values = values.to_physical().cast(pl.Int128) + pl.Series([2**63], dtype=pl.Int128)
    return values.cast(pl.String).str.zfill(_DIGITS).alias(SEQUENCE)


def pad_sequences(sequences: pl.Series) -> pl.Series:
    numbers = sequences.str.replace(LOG_POSITION_SEPARATOR, ".", literal=True).str.split(".")
    padded = numbers.list.eval(pl.element().str.zfill(_DIGITS)).list.join(".")
    has_log_position = sequences.str.contains(LOG_POSITION_SEPARATOR, literal=True).fill_null(False)
    return padded.str.replace(".", LOG_POSITION_SEPARATOR, literal=True).zip_with(has_log_position, padded)


def _list_governing_columns(plan: TablePlan) -> list[str]:
    """Return the columns by which an erasure or the retention finds a row."""
    config = plan.config
    references = (name for name, column in config.columns.items() if column.references)
    return [name for name in (config.person, config.time if config.retention else None, *references) if name]


def select_complete_rows(changes: pl.DataFrame) -> pl.DataFrame:
    """Return the changes that hold a whole row."""
    return changes.remove(IS_REMOVAL | (pl.col(UNCHANGED).is_not_null() if UNCHANGED in changes else False))


def clear_removed_values(changes: pl.DataFrame, id_columns: tuple[str, ...]) -> pl.DataFrame:
    """Set every value of a delete but its id to null, and every value of a truncate."""
    if not changes.select(IS_REMOVAL.any()).item():
        return changes
    return changes.with_columns(
        pl.when(pl.col(OPERATION) != TRUNCATE if name in id_columns else ~IS_REMOVAL)
        .then(select_column(name))
        .alias(name)
        for name in changes.columns
        if name not in (*POSITION, OPERATION, SEQUENCE, ORDER)
    )


def convert_to_deletes(
    changes: pl.DataFrame, is_dropped: pl.Series, id_columns: tuple[str, ...]
) -> pl.DataFrame:
    """Replace the rows that may not be stored with deletes, so that their earlier versions do not remain."""
    operations = changes.get_column(OPERATION).set(is_dropped, DELETE)
    return clear_removed_values(changes.with_columns(operations), id_columns)


def _list_unchanged_columns(plan: TablePlan, json_lists: pl.Series) -> pl.Series:
    """Map JSON lists of source columns to lists of the stored columns that are derived from them."""

    def list_stored_names(json_list: str) -> list[str]:
        sources = {name.casefold() for name in _parse_names(json_list)}
        names = [
            name
            for name, column in plan.columns.items()
            if (column.overflow_of or column.source or "").casefold() in sources
        ]
        for name, column in plan.columns.items():
            operands = (re.escape(operand) for operand in (*sources, *names))
            if column.expr and sources and re.search(rf"(?i)\b({'|'.join(operands)})\b", column.expr):
                names.append(name)
        return [name for name in names if name not in plan.config.id_columns]

    distinct = json_lists.drop_nulls().unique()
    stored_names = pl.Series([list_stored_names(text) for text in distinct], dtype=pl.List(pl.String))
    return json_lists.replace_strict(distinct, stored_names, default=None, return_dtype=stored_names.dtype)


def _parse_names(text: str) -> list[str]:
    """Parse a JSON list of names. Any other text is one name."""
    try:
        names = json.loads(text)
    except ValueError, RecursionError:
        return [text]
    return [name for name in names if isinstance(name, str) and name] if isinstance(names, list) else [text]
