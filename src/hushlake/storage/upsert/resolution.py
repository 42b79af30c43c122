"""Apply ordered changes to stored rows, in memory."""

from dataclasses import dataclass

import polars as pl

from hushlake import pii
from hushlake.config.tables import HIDDEN, OPERATION, ORDER, SEQUENCE, UNCHANGED
from hushlake.lake.buckets import HASH
from hushlake.storage.upsert.keys import KEY
from hushlake.storage.upsert.paths import DELETE_SEQUENCE
from hushlake.tables import select_column
from hushlake.transform.changes import (
    DELETE,
    HAS_LOG_POSITION,
    LOG_POSITION_SEPARATOR,
    PATCH,
    REPLACE,
    SNAPSHOT,
    UPSERT,
)

_LOG_POSITION = "_log_position"
SEQUENCES_SCHEMA = pl.Schema({KEY: pl.String, HASH: pl.Int64, SEQUENCE: pl.String, _LOG_POSITION: pl.String})
CHANGE_INDEX = "_change_index"
FALLBACK_ORDER = -1
"""The `ORDER` of a delete that applies only if its id has no other change."""
_IS_DELETE, _IS_PATCH = pl.col(OPERATION) == DELETE, pl.col(OPERATION) == PATCH
_IS_CHANGE = pl.col(ORDER).is_not_null()
_HAS_SUCCESSOR = pl.col(KEY).eq_missing(pl.col(KEY).shift(-1))
_FOLLOWS_ROW = pl.col(KEY).eq_missing(pl.col(KEY).shift()) & ~_IS_DELETE.shift(fill_value=True)


@dataclass(frozen=True)
class Resolution:
    current: pl.DataFrame
    """The new current rows."""
    superseded: pl.DataFrame
    """The stored and the new versions that are no longer current. A stored one has a null `ORDER`."""
    inserted_count: int
    updated_count: int
    deleted_count: int


def resolve_changes(stored: pl.DataFrame, changes: pl.DataFrame) -> Resolution:
    """Apply `changes` in `ORDER`. `stored` holds the current rows of their ids. Both have `KEY`."""
    has_unique_keys = changes[KEY].n_unique() == changes.height  # It takes a third of `is_unique`'s time.
    is_unique = pl.lit(True) if has_unique_keys else pl.col(KEY).is_unique()
    is_insert = changes.select(
        is_unique & ~pl.col(KEY).is_in(stored[KEY].implode()) & ~_IS_DELETE & ~_IS_PATCH
    ).to_series()
    versions = pl.concat(
        [stored.with_columns(pl.lit(UPSERT).alias(OPERATION)), changes.filter(~is_insert)], how="diagonal"
    ).sort(KEY, ORDER)
    versions = versions.remove((pl.col(ORDER) == FALLBACK_ORDER) & _HAS_SUCCESSOR)
    versions = _fill_unchanged_values(_drop_patches_without_row(versions))
    columns = [select_column(name) for name in stored.columns if name not in HIDDEN]
    is_same = pl.all_horizontal(column.eq_missing(column.shift()) for column in columns)
    is_same &= (pl.col(OPERATION) != REPLACE) | pl.col("_row").eq_missing(pl.col("_row").shift())
    versions = versions.filter(pl.when(_IS_DELETE).then(_FOLLOWS_ROW).otherwise(~(_FOLLOWS_ROW & is_same)))
    is_new_version = _IS_CHANGE & ~_IS_DELETE
    inserted_count, updated_count, deleted_count = versions.select(
        inserted=(is_new_version & ~_FOLLOWS_ROW).sum(),
        updated=(is_new_version & _FOLLOWS_ROW).sum(),
        deleted=_IS_DELETE.sum(),
    ).row(0)
    current = [changes.filter(is_insert), versions.filter(is_new_version & ~_HAS_SUCCESSOR)]
    if SEQUENCE in versions and versions.select((_IS_DELETE & HAS_LOG_POSITION).any()).item():
        delete_sequence = pl.when(_IS_DELETE, HAS_LOG_POSITION).then(SEQUENCE).shift(-1)
        versions = versions.with_columns(delete_sequence.alias(DELETE_SEQUENCE))
    return Resolution(
        pl.concat(current, how="diagonal"),
        versions.filter(_HAS_SUCCESSOR & ~_IS_DELETE),
        inserted_count + int(is_insert.sum()),
        updated_count,
        deleted_count,
    )


def _drop_patches_without_row(versions: pl.DataFrame) -> pl.DataFrame:
    if not versions.select(_IS_PATCH.any()).item():
        return versions
    has_row = pl.when(~_IS_PATCH).then(~_IS_DELETE).forward_fill().over(KEY).fill_null(False)
    return versions.filter(~_IS_PATCH | has_row)


def _fill_unchanged_values(versions: pl.DataFrame) -> pl.DataFrame:
    if UNCHANGED not in versions:
        return versions
    names = set(versions[UNCHANGED].explode().drop_nulls()).intersection(versions.columns)
    is_first = pl.col(KEY).ne_missing(pl.col(KEY).shift())

    def fill_column(name: str) -> pl.Expr:
        has_value = is_first | ~pl.col(UNCHANGED).list.contains(pl.lit(name)).fill_null(False)
        return select_column(name).gather(pl.when(has_value).then(pl.int_range(pl.len())).forward_fill())

    return versions.with_columns(map(fill_column, names))


def build_truncate_delete(truncates: pl.DataFrame) -> pl.DataFrame:
    """Return the delete, without an id, that `truncates` amount to for every id."""
    return truncates.select(
        pl.selectors.by_name(ORDER, SEQUENCE, require_all=False).max(), pl.lit(DELETE).alias(OPERATION)
    )


def select_sequenced_changes(changes: pl.DataFrame, key: bytes) -> pl.DataFrame:
    """Return the changes that have a sequence, with their `CHANGE_INDEX`.

    `KEY` becomes a keyed digest, like a tombstone, so that an erasure need not remove it.
    """
    columns = pl.selectors.by_name(KEY, HASH, SEQUENCE, OPERATION, ORDER, require_all=False)
    rows = changes.select(columns).with_row_index(CHANGE_INDEX).drop_nulls(SEQUENCE)
    return rows.with_columns(pii.pseudonym("key" + rows[KEY].str.encode("hex"), key).alias(KEY))


def resolve_sequences(
    stored: pl.DataFrame, changes: pl.DataFrame, truncate_sequence: str | None
) -> tuple[pl.Series, pl.DataFrame]:
    """Return the `CHANGE_INDEX` of each change that is older than one before it, and the advanced sequences.

    `stored` holds the highest `SEQUENCE` and the highest log position so far for each `KEY`.
    A committed truncate counts as a change of every id, including those that had not arrived.
    """
    if truncate_sequence:
        truncates = changes.select(KEY, pl.lit(truncate_sequence).alias(SEQUENCE))
        changes = pl.concat([truncates, changes], how="diagonal")
    log_positions = pl.col(SEQUENCE).str.splitn(LOG_POSITION_SEPARATOR, 2).struct[1].alias(_LOG_POSITION)
    rows = pl.concat([stored, changes.with_columns(log_positions)], how="diagonal").sort(KEY, ORDER)
    is_counted = pl.col(OPERATION).ne_missing(SNAPSHOT) & pl.col(ORDER).ne_missing(FALLBACK_ORDER)

    def subtract_highest_rank(column: str) -> pl.Series:
        ranks = rows.select(KEY, is_counted, rank=pl.col(column).rank("dense").cast(pl.Int64).fill_null(0))
        highest = (pl.col("rank") * pl.col(OPERATION)).cum_max().shift(fill_value=0).over(KEY)
        return ranks.select(pl.col("rank") - highest).to_series()

    difference = subtract_highest_rank(SEQUENCE)
    is_newer, is_older = difference > 0, difference < 0
    if rows[_LOG_POSITION].count():
        difference = subtract_highest_rank(_LOG_POSITION)
        is_newer, is_older = is_newer | (difference > 0), is_older | (difference < 0)
    advanced = (
        rows.filter(is_counted, _IS_CHANGE.not_() | is_newer)
        .group_by(KEY)
        .agg(pl.col(HASH, SEQUENCE, _LOG_POSITION).max(), _IS_CHANGE.any())
        .filter(ORDER)
    )
    return rows.filter(_IS_CHANGE, is_older & ~is_newer)[CHANGE_INDEX], advanced
