"""Complete a logged change that omits large values and whose id has no row, as after an update of the id.

The values are in the row that a delete at the same log position has superseded.
"""

import polars as pl

from hushlake.config.tables import OPERATION, ORDER, SEQUENCE, UNCHANGED
from hushlake.storage.upsert.keys import KEY
from hushlake.storage.upsert.paths import DELETE_SEQUENCE
from hushlake.tables import select_column
from hushlake.transform.changes import DELETE, HAS_LOG_POSITION, UPSERT

UNAVAILABLE_REASON = (
    "it omits an unchanged value that no stored row has. If its primary key was updated, "
    "use `run --retry` once the old row's delete is loaded"
)


def build_incomplete_predicate(changes: pl.DataFrame, schema: pl.Schema) -> pl.Expr | None:
    """Select the logged changes that omit a stored column. Return None if `changes` has none."""
    if UNCHANGED not in changes or SEQUENCE not in changes:
        return None
    omits_column = pl.col(UNCHANGED).list.eval(pl.element().is_in(schema.names())).list.any()
    predicate = (omits_column & HAS_LOG_POSITION).fill_null(False)
    return predicate if changes.select(predicate.any()).item() else None


def split_deferred_changes(
    stored_keys: pl.Series, changes: pl.DataFrame, is_incomplete: pl.Expr
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the applicable changes, and each id's changes from an incomplete one without a row onwards."""
    has_row = (pl.col(OPERATION) != DELETE).shift().fill_null(pl.col(KEY).is_in(stored_keys.implode()))
    is_deferred = (is_incomplete & ~has_row).cum_sum().over(KEY, order_by=ORDER) > 0
    return changes.remove(is_deferred), changes.filter(is_deferred)


def complete_deferred_changes(
    deferred: pl.DataFrame, superseded: pl.LazyFrame, schema: pl.Schema
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the changes to apply next, and those to reject. `superseded` has `DELETE_SEQUENCE`."""
    is_first = pl.col(ORDER) == pl.col(ORDER).min().over(KEY)
    first, later = deferred.filter(is_first), deferred.remove(is_first)
    names = set(first[UNCHANGED].explode()).intersection(schema)
    old_rows = (
        superseded.filter(pl.col(DELETE_SEQUENCE).is_in(first[SEQUENCE].implode()))
        .select(pl.col(DELETE_SEQUENCE).alias(SEQUENCE), _old_row=pl.struct(map(select_column, names)))
        .collect()
        .unique()
        .unique(SEQUENCE, keep="none")
    )
    completed = first.join(old_rows, SEQUENCE).with_columns(
        pl.when(pl.col(UNCHANGED).list.contains(pl.lit(name)))
        .then(pl.col("_old_row").struct.field(name))
        .otherwise(select_column(name))
        .alias(name)
        for name in names
    )
    completed = completed.drop("_old_row", UNCHANGED).with_columns(pl.lit(UPSERT).alias(OPERATION))
    unmatched = first.join(old_rows, SEQUENCE, "anti")
    # One whose delete is itself deferred waits for the next round, unless the ids form a cycle.
    is_waiting = pl.col(SEQUENCE).is_in(later.filter(pl.col(OPERATION) == DELETE)[SEQUENCE].implode())
    if not (rejected := unmatched.remove(is_waiting)).height and not completed.height:
        return later, unmatched
    return pl.concat([later, completed, unmatched.filter(is_waiting)], how="diagonal"), rejected
