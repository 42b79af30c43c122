"""The part of a rebuild that only an upsert table has: its superseded rows, and the placement of its ids."""

from collections.abc import Callable

import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.errors import HushlakeError
from hushlake.lake import Change, stage_rewrite
from hushlake.storage.transaction import Transaction
from hushlake.storage.upsert.merge import ChangeMerger
from hushlake.storage.upsert.paths import (
    DELETE_SEQUENCE,
    VERSION_ARRIVAL,
    get_sequences_path,
    get_superseded_path,
)
from hushlake.storage.writer import TableWriter
from hushlake.tables import select_column
from hushlake.transform.changes import encode_sequences


def rewrite_superseded_rows(
    writer: TableWriter, transaction: Transaction, edit: Callable[[pl.DataFrame], pl.DataFrame]
) -> None:
    """Apply `edit`, which keeps the rows and their order, to the superseded versions."""
    marks = pl.selectors.by_name(VERSION_ARRIVAL, DELETE_SEQUENCE, require_all=False)
    if (path := get_superseded_path(writer.name)) in transaction.state.sides:
        transaction.side_changes[path] = stage_rewrite(
            writer.get_side_table(path), lambda rows: edit(rows).hstack(rows.select(marks))
        )


def merge_by_new_id(writer: TableWriter, transaction: Transaction, plan: TablePlan) -> None:
    """Place the staged rows by the id of `plan`. Rows that now share an id apply as they arrived."""
    if not plan.config.is_upsert:
        raise HushlakeError(
            f'Table {plan.table!r} has mode = "upsert", which cannot be undone. Restore that setting, or '
            "load the source into a table with another name."
        )
    id_columns, staged = plan.config.id_columns, list(transaction.change.add)
    merger = transaction.merger = ChangeMerger(id_columns, writer.key, writer.scratch_directory)
    merger.first_arrival = transaction.state.arrivals
    transaction.state.arrivals += 1
    for file in staged:
        rows = writer.table.scan([file], schema=transaction.schema).collect()
        if not set(id_columns) <= set(rows.columns) or any(
            rows.select(select_column(name).has_nulls() for name in id_columns).row(0)
        ):
            raise HushlakeError(
                f"Some stored rows of table {plan.table!r} have no {' or '.join(map(repr, id_columns))}, so "
                "it cannot be the id of an upsert table. Nothing was changed. Name another `id`."
            )
        has_sequence = plan.config.sequence in rows.columns
        merger.add(rows.with_columns(encode_sequences(plan, rows)) if has_sequence else rows)
    transaction.change.add.clear()
    writer.table.discard(staged)
    if (path := get_sequences_path(writer.name)) in transaction.state.sides:  # It is of the old settings.
        transaction.side_changes[path] = Change(remove=writer.get_side_table(path).files)
    transaction.state.truncate_sequence = None
    transaction.merge_changes()
    transaction.state.upsert_id = list(id_columns)
    transaction.record_change("taken back")
