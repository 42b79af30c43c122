"""Apply the changes in an upsert table's journals to its rows, for a reader. Nothing is written."""

import polars as pl

from hushlake.catalog.table_state import get_table_state
from hushlake.config.tables import OPERATION, ORDER, SEQUENCE
from hushlake.lake import Table
from hushlake.storage.upsert.history import list_side_files, scan_side_table
from hushlake.storage.upsert.keys import KEY
from hushlake.storage.upsert.paths import DELETE_SEQUENCE, get_sequences_path, get_superseded_path
from hushlake.storage.upsert.redacted_ids import add_redacted_keys
from hushlake.storage.upsert.resolution import (
    SEQUENCES_SCHEMA,
    build_truncate_delete,
    resolve_changes,
    resolve_sequences,
    select_sequenced_changes,
)
from hushlake.storage.upsert.unavailable_values import (
    build_incomplete_predicate,
    complete_deferred_changes,
    split_deferred_changes,
)
from hushlake.tables import select_column
from hushlake.transform.changes import TRUNCATE
from hushlake.workspace.workspace import Workspace


def apply_uncommitted_changes(
    workspace: Workspace, name: str, table: Table, rows: pl.LazyFrame, changes: pl.DataFrame
) -> pl.LazyFrame:
    """Return `rows`, which are of `table`, as they will be once `changes` are committed."""
    id_columns = get_table_state(table).upsert_id or []
    ids = [select_column(column) for column in id_columns]
    changes = pl.concat([rows.clear().collect(), changes], how="diagonal")
    changes = changes.with_columns(pl.int_range(pl.len(), dtype=pl.Int64).alias(ORDER))
    if (truncates := changes.filter(pl.col(OPERATION) == TRUNCATE)).height:
        changes = changes.filter(pl.col(OPERATION) != TRUNCATE)
        all_ids = pl.concat([rows.select(ids).collect(), changes.select(ids)])
        deletes = all_ids.join(build_truncate_delete(truncates), how="cross")
        changes = pl.concat([changes, deletes], how="diagonal")
    changes = add_redacted_keys(changes, id_columns)
    if SEQUENCE in changes:
        sequenced = select_sequenced_changes(changes, workspace.key)
        side_table = workspace.open_table(path := get_sequences_path(name))
        sequences = side_table.scan(list_side_files(name, table, path, side_table), schema=SEQUENCES_SCHEMA)
        highest = sequences.join(sequenced.lazy(), KEY, "semi").collect()
        stale = resolve_sequences(highest, sequenced, get_table_state(table).truncate_sequence)[0]
        changes = changes.remove(pl.row_index().is_in(stale.implode()))
    stored = add_redacted_keys(rows.join(changes.lazy(), ids, "semi", nulls_equal=True).collect(), id_columns)
    changes = changes.join(stored.filter(pl.col(KEY).is_duplicated()), KEY, "anti")  # They are ambiguous.
    stored, schema = stored.filter(pl.col(KEY).is_unique()), rows.collect_schema()
    superseded = scan_side_table(
        workspace, name, table, get_superseded_path(name), pl.Schema(schema | {DELETE_SEQUENCE: pl.String()})
    )
    current = _resolve_in_rounds(stored, changes, superseded, schema).select(map(select_column, schema))
    return pl.concat([rows.join(stored.lazy(), ids, "anti", nulls_equal=True), current.lazy()])


def _resolve_in_rounds(
    current: pl.DataFrame, changes: pl.DataFrame, superseded: pl.LazyFrame, schema: pl.Schema
) -> pl.DataFrame:
    """Return `current` after `changes`. One that needs another id's values waits for the next round."""
    while changes.height:
        deferred = changes.clear()
        if (is_incomplete := build_incomplete_predicate(changes, schema)) is not None:
            changes, deferred = split_deferred_changes(current[KEY], changes, is_incomplete)
        resolution = resolve_changes(current, changes)
        kept = current.join(resolution.superseded, KEY, "anti")
        current = pl.concat([kept, resolution.current.select(map(select_column, kept.columns))])
        superseded = pl.concat([superseded, resolution.superseded.lazy()], how="diagonal")
        changes = complete_deferred_changes(deferred, superseded, schema)[0] if deferred.height else deferred
    return current
