"""Refuse a new file that repeats every row of another file, in a table that has no `id`."""

from collections.abc import Mapping

import polars as pl

from hushlake.config.tables import HIDDEN
from hushlake.errors import HushlakeError
from hushlake.tables.columns import select_column

# With fewer distinct rows, all of a file's rows can recur in another by chance.
_MIN_DISTINCT_ROWS = 5


def validate_no_repeated_export(
    table: str, added: pl.LazyFrame, stored: pl.LazyFrame, time: str, file_names: Mapping[str, str]
) -> None:
    """Raise if a file's rows in `added` include all rows of another file in `added` or `stored`."""
    if len(file_names) < 2:
        return
    new_times = added.select("_source", time=select_column(time)).collect()
    every_row = pl.concat([stored, added])
    bounds = new_times.select(first=pl.min("time"), last=pl.max("time"))
    first, last = (pl.lit(bound.item(), bound.dtype) for bound in bounds)
    is_in_range = select_column(time).is_between(first, last)
    overlapping = every_row.filter(is_in_range).select(pl.col("_source").unique()).collect().to_series()
    sources = [source for source in overlapping if source in file_names]
    if len(sources) < 2:
        return
    # A file is compared only with new files that have both its first and its last event time.
    pairs = (
        every_row.filter(pl.col("_source").is_in(sources))
        .group_by(original="_source")
        .agg(first=select_column(time).min(), last=select_column(time).max())
        .join(new_times.lazy().unique(), left_on="first", right_on="time")
        .filter(pl.col("original") != pl.col("_source"))
        .join(new_times.lazy(), left_on=["_source", "last"], right_on=["_source", "time"], how="semi")
        .collect()
    )
    if pairs.is_empty():
        return
    originals = every_row.filter(pl.col("_source").is_in(pairs["original"].implode()))
    new_rows = added.filter(pl.col("_source").is_in(pairs["_source"].implode()))
    if pair := _find_superset(originals, new_rows):
        original, superset = (file_names[source] for source in pair)
        raise HushlakeError(
            f"{superset} repeats every row of {original}. Table {table!r} has no `id`, so these rows would "
            "be loaded twice. Set `id` to a column that identifies each event, or remove the repeated rows "
            f"from {superset}."
        )


def _find_superset(originals: pl.LazyFrame, new_rows: pl.LazyFrame) -> tuple[str, str] | None:
    """Return the `_source` of an original, and that of a new file with each of its rows at least as often.

    Rows are compared on the columns in which the original has values, since an export can gain columns.
    """
    names = [name for name in originals.collect_schema() if name not in HIDDEN]
    has_values = (
        originals.group_by("_source").agg(select_column(name).count() > 0 for name in names).collect()
    )
    for flags, sources in has_values.group_by(map(select_column, names)):
        compared = [name for name, has_value in zip(names, flags, strict=True) if has_value]
        original_counts = (
            _count_rows(originals.filter(pl.col("_source").is_in(sources["_source"].implode())), compared)
            .rename({"_source": "original", "len": "original_count"})
            .filter(pl.len().over("original") >= _MIN_DISTINCT_ROWS)
        )
        new_counts = _count_rows(new_rows, compared)
        # One row of each original selects the pairs, so that the join is not quadratic in the file count.
        matches = (
            original_counts.unique("original")
            .join(new_counts, on="hash")
            .filter(pl.col("original") != pl.col("_source"))
            .select("original", "_source")
            .join(original_counts, on="original")
            .join(new_counts, on=["_source", "hash"], how="left")
            .group_by("original", "_source")
            .agg(is_superset=(pl.col("len").fill_null(0) >= pl.col("original_count")).all())
            .filter("is_superset")
        )
        if matches.height:
            return matches["original"][0], matches["_source"][0]
    return None


def _count_rows(rows: pl.LazyFrame, names: list[str]) -> pl.DataFrame:
    return rows.group_by("_source", hash=pl.struct(map(select_column, names)).hash()).len().collect()
