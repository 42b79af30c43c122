"""Keep a rejected change that is retried from replacing a later version of its row."""

from dataclasses import replace

import polars as pl

from hushlake.config.tables import OPERATION, POSITION, SEQUENCE
from hushlake.storage.upsert.history import SUPERSEDED_BY, scan_superseded_rows
from hushlake.storage.writer import TableWriter, get_rejected_path
from hushlake.tables import select_column
from hushlake.transform.changes import REPLACE
from hushlake.transform.row_order import restore_file_positions
from hushlake.transform.transformer import MaskedBatch


def drop_outdated_retries(writer: TableWriter, batch: MaskedBatch) -> MaskedBatch:
    """Remove each retried change whose id was since deleted, or stored from a later position.

    The merge orders a change that has a sequence, and a `REPLACE` is read from the source's current state.
    """
    path = get_rejected_path(writer.name)
    if not (writer.state.upsert_id and path in writer.state.sides and batch.events.height):
        return batch
    changes = batch.events.with_row_index("_index")
    retried = changes.lazy().join(writer.get_side_table(path).scan(), POSITION, "semi").collect()
    is_unordered = pl.col(SEQUENCE).is_null() if SEQUENCE in retried else pl.lit(True)
    if (retried := retried.filter(is_unordered, pl.col(OPERATION) != REPLACE)).is_empty():
        return batch
    kept = changes.join(_find_outdated(writer, retried), "_index", "anti", maintain_order="left")
    return replace(batch, events=kept.drop("_index"))


def _find_outdated(writer: TableWriter, retried: pl.DataFrame) -> pl.DataFrame:
    ids = [select_column(name) for name in writer.state.upsert_id or ()]
    superseded = scan_superseded_rows(writer.workspace, writer.name, writer.table)
    versions = pl.concat([writer.table.scan(), superseded], how="diagonal")
    config = writer.workspace.get_table_config(writer.name)
    versions = restore_file_positions(versions, writer.key, writer.name, config)
    load_order = {source: index for index, source in enumerate(writer.state.files)}
    retried_rank, stored_rank = (
        pl.col(name).replace_strict(load_order, default=None, return_dtype=pl.Int64)
        for name in ("_source", "_source_right")
    )
    is_same_source = pl.col("_source") == pl.col("_source_right")
    is_later = (
        pl.when(is_same_source)
        .then(pl.col("_row_right") > pl.col("_row"))
        .otherwise(stored_rank > retried_rank)
    )
    return (
        retried.lazy()
        .select("_index", *ids, *POSITION)
        .join(versions.select(*ids, *POSITION, SUPERSEDED_BY), ids)
        .group_by("_index")
        .agg(is_outdated=is_later.any() | ~pl.col(SUPERSEDED_BY).has_nulls())
        .filter("is_outdated")
        .collect()
    )
