"""Change the rows whose id has a null part, because it named a person who was erased.

No hash of an id finds them, so the ids of all files are read.
"""

from collections.abc import Sequence

import polars as pl

from hushlake.config.tables import OPERATION, ORDER, SEQUENCE, UNCHANGED
from hushlake.lake import Table
from hushlake.lake.buckets import BucketedFiles
from hushlake.storage.upsert.keys import KEY, encode_ids
from hushlake.storage.upsert.resolution import FALLBACK_ORDER
from hushlake.tables import select_column
from hushlake.transform.changes import DELETE

UNREDACTED_KEY = "_unredacted_key"
AMBIGUOUS_REASON = "a part of its id names an erased person, and several stored rows have the other parts"


def has_redacted_id(id_columns: Sequence[str]) -> pl.Expr:
    return pl.any_horizontal(select_column(name).is_null() for name in id_columns)


def add_redacted_keys(rows: pl.DataFrame, id_columns: Sequence[str]) -> pl.DataFrame:
    """Add a `KEY` in which all redacted parts are equal. Only text is redacted."""
    ids = rows.select(map(select_column, id_columns)).with_columns(pl.col(pl.String).fill_null("\0"))
    return rows.with_columns(encode_ids(ids, id_columns))


def build_redacted_deletes(changes: pl.DataFrame, redacted_ids: pl.DataFrame) -> pl.DataFrame:
    """A delete or a complete row with an unredacted id also deletes the version that was redacted."""
    marks = changes.select(
        pl.selectors.by_name(ORDER, SEQUENCE, UNCHANGED, require_all=False),
        pl.col(KEY).alias(UNREDACTED_KEY),
        pl.lit(DELETE).alias(OPERATION),
    )
    return redacted_ids.hstack(marks).filter(
        has_redacted_id(redacted_ids.columns),
        pl.col(ORDER) != FALLBACK_ORDER,
        pl.col(UNCHANGED).is_null() if UNCHANGED in marks else True,
    )


class RedactedRows:
    """The stored rows with a redacted id, as `rows`, with `KEY`."""

    def __init__(
        self, table: Table, files: BucketedFiles, schema: pl.Schema, id_columns: Sequence[str]
    ) -> None:
        self._table, self._files, self._schema = table, files, schema
        self._rows_by_file = {
            file: table.scan([file], schema=schema).filter(has_redacted_id(id_columns)).collect()
            for file in files.list_files()
        }
        rows = pl.concat([pl.DataFrame(schema=schema), *self._rows_by_file.values()])
        self.rows = add_redacted_keys(rows, id_columns)

    def remove_rows(self, arrivals: pl.Series) -> None:
        is_removed = pl.col("_arrival").is_in(arrivals.implode())
        for file, rows in self._rows_by_file.items():
            if rows.select(is_removed.any()).item():
                stored = self._table.scan([file], verify_checksums=True, schema=self._schema)
                kept = stored.remove(is_removed).collect()
                self._files.replace_files([file], [(kept, file.bucket or 0)] if kept.height else [])


def resolve_ambiguous_changes(
    stored: pl.DataFrame, changes: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Return the deleted rows, the inserted rows and the rejected changes, where rows share each `KEY`.

    A fallback delete names its row by `_arrival`, and an upsert of that `KEY` is then the new version.
    Other deletes apply only if they are as many as the rows.
    """
    is_fallback, is_delete = pl.col(ORDER) == FALLBACK_ORDER, pl.col(OPERATION) == DELETE
    fallbacks, upserts = changes.filter(is_fallback), changes.remove(is_delete)
    counts = (
        changes.filter(is_delete, ~is_fallback).group_by(KEY).agg(_count=pl.col(UNREDACTED_KEY).n_unique())
    )
    deleted = stored.join(counts, KEY, "left").filter(
        (pl.col("_count") >= pl.len().over(KEY)) | pl.col("_arrival").is_in(fallbacks["_arrival"].implode())
    )
    return deleted, upserts.join(fallbacks, KEY, "semi"), upserts.join(fallbacks, KEY, "anti")
