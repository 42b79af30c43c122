"""Extra ingest validation for a group's table: no undeclared columns, and an id and a time in each record."""

import time
from dataclasses import replace

import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.config.tables import POSITION
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.tables.types.mixed import MIXED, flatten_mixed_column
from hushlake.transform.transformer import MaskedBatch, SourceBatch


def add_write_time(plan: TablePlan, source_batch: SourceBatch, id: str) -> SourceBatch:
    """Add the `_written_at` column. Raise if `source_batch` has a column that the group does not declare."""
    expected = plan.expected_sources
    for name in source_batch.frame.columns:
        if name not in expected:
            known = sorted(expected_name for expected_name in expected if not expected_name.startswith("_"))
            raise HushlakeError(
                f"In the records for group {plan.table!r}: {build_unknown_name_error('column', name, known)}"
            )
    now = pl.Series("_written_at", [time.time_ns() // 1000]).cast(pl.Datetime("us", "UTC"))
    columns = source_batch.frame.to_dict() | {now.name: now.new_from_index(0, source_batch.position.height)}
    source = plan.config.columns[id].source or id
    if (ids := columns.get(source)) is not None and ids.dtype in (pl.String, MIXED):
        # Masked, every empty id would be the same pseudonym.
        columns[source] = flatten_mixed_column(ids).alias("").replace("", None)
    return replace(source_batch, frame=pl.DataFrame(columns))


def reject_empty_ids(masked_batch: MaskedBatch, id: str) -> MaskedBatch:
    """Move the records with a null `id` to the rejected rows."""
    ids = masked_batch.events[id].alias("")
    if not ids.has_nulls():
        return masked_batch
    is_empty = ids.is_null()
    failed = masked_batch.events.filter(is_empty).select(
        *POSITION, reason=pl.lit(f"column {id!r}: the id is empty")
    )
    rejected = pl.concat([masked_batch.rejected, failed]).sort(POSITION)
    return replace(masked_batch, events=masked_batch.events.filter(~is_empty), rejected=rejected)
