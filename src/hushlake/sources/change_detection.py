"""For `init`: recognise change data capture in a sample, and guess the id of its rows."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.config.tables import OPERATION, TableConfig
from hushlake.errors import HushlakeError
from hushlake.tables import SourceFile, as_text, read_batches, select_column
from hushlake.transform.change_formats import dms
from hushlake.transform.change_formats.debezium import is_debezium
from hushlake.transform.changes import DELETE, INSERT, IS_REMOVAL, SNAPSHOT, drop_change_columns

_SAMPLE_ROWS = 100
_MAX_ID_COLUMNS = 3
_TIMESTAMP, _INTEGER = r"^\d{4}-\d\d-\d\d[ T]\d\d:", r"^\d+$"


def detect_change_format(config: TableConfig, files: Sequence[SourceFile]) -> TableConfig:
    """Return `config` with the change format that `files` have, if any."""
    files = [file for file in files if file.size]
    if dms.has_dms_names(files):
        if (change_file := next((file for file in files if not dms.is_full_load(file)), None)) is None:
            return config.copy_with(mode="upsert", change_format="dms")
        batches = read_batches(change_file, replace(config.reading, header=False), _SAMPLE_ROWS)
        if (batch := next(batches, None)) and batch.frame.height and dms.has_operations(batch):
            has_header = batch.frame[0, 0] == "Op" if batch.headerless_widths else config.header
            return config.copy_with(mode="upsert", change_format="dms", header=has_header)
    batch = next(read_batches(files[0], config.reading, _SAMPLE_ROWS), None) if files else None
    return detect_debezium(config, batch.frame) if batch else config


def detect_debezium(config: TableConfig, sample: pl.DataFrame) -> TableConfig:
    return config.copy_with(mode="upsert", change_format="debezium") if is_debezium(sample) else config


def select_row_images(plan: TablePlan, changes: pl.DataFrame) -> pl.DataFrame:
    """Return the inserted and updated rows. A delete holds too little to infer a column from."""
    return drop_change_columns(plan, changes.remove(IS_REMOVAL) if OPERATION in changes else changes)


def guess_id(plan: TablePlan, changes: pl.DataFrame) -> tuple[tuple[str, ...], str]:
    """Return the id's columns and the reason. The changes do not say which columns are the primary key."""
    texts = pl.DataFrame([as_text(values) for values in drop_change_columns(plan, changes)])
    inserts = texts.filter(changes[OPERATION].is_in([INSERT, SNAPSHOT])).unique()
    deletes = texts.filter(changes[OPERATION] == DELETE)

    def is_distinct(names: Sequence[str]) -> bool:
        ids = [select_column(name) for name in names]
        return inserts.select(ids).join(deletes, ids, "anti").is_unique().all()

    for name in texts.columns:
        if name.casefold() == "id" and is_distinct([name]):
            return (name,), "it is named so"
    # A key's columns come first in nearly every table. DMS can put the time of the change before them.
    leading: list[str] = []
    for values in inserts if inserts.height > 1 else ():
        cells = values.alias("")
        if cells.str.contains(_TIMESTAMP).all() and not leading:
            continue
        is_key_like = cells.str.contains(_INTEGER).all() or values.name.casefold().endswith("id")
        if cells.has_nulls() or (leading and not is_key_like) or len(leading) == _MAX_ID_COLUMNS:
            break
        leading.append(values.name)
        if is_distinct(leading):
            return tuple(leading), "it comes first, and no two inserted rows share it"
    raise HushlakeError(
        f"{plan.config.source} holds changes to a table whose primary key is not known. "
        "Name it with --id, with commas between several columns."
    )
