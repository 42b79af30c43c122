"""`run --dry-run`: what would be loaded, and how it would look."""

import secrets
from contextlib import closing
from dataclasses import dataclass

import polars as pl

from hushlake.catalog.file_names import mask_file_names
from hushlake.catalog.table_plan import TablePlan
from hushlake.catalog.table_state import get_table_state
from hushlake.config.tables import POSITION
from hushlake.project.run import get_load_order
from hushlake.sources.database.reader import SOURCE, read_current_rows
from hushlake.sources.files.checkpoints import FileCheckpoints, validate_no_rewrites
from hushlake.sources.files.cumulative import skip_repeated_prefixes
from hushlake.sources.files.reader import filter_by_position, list_source_files, read_file
from hushlake.sources.kinesis.source import read_first_batch
from hushlake.storage.writer import load_unedited_plan
from hushlake.transform.schema_inference import infer_pending_columns
from hushlake.transform.transformer import NO_REJECTS, BatchTransformer, SourceBatch
from hushlake.workspace.workspace import Workspace

_ROWS = 5


@dataclass(frozen=True)
class Preview:
    table: str
    files: list[str]
    rows: pl.DataFrame
    """The first new rows, masked. Before the first run there is no data key, so pseudonyms will differ."""
    rejected: pl.DataFrame
    """The rows of the first batch that would be rejected."""


def preview(workspace: Workspace, table: str | None) -> list[Preview]:
    workspace.load_owner_key()
    key = workspace.get_existing_key() or secrets.token_bytes(32)
    return [_preview(workspace, name, key) for name in get_load_order(workspace, table)]


def _preview(workspace: Workspace, name: str, key: bytes) -> Preview:
    state = get_table_state(workspace.open_table(name))
    plan = load_unedited_plan(workspace, name, state)
    if plan.config.database_url:
        with closing(read_current_rows(workspace, plan, key, only_new=True)) as batches:
            batch = next(batches, None)
        if batch is None:
            return Preview(name, [], pl.DataFrame(), NO_REJECTS)
        return Preview(name, [SOURCE], *_mask_first_rows(plan, key, batch, SOURCE))
    if stream := plan.config.kinesis_stream:
        if (batch := read_first_batch(workspace, plan, state)) is None:
            return Preview(name, [], pl.DataFrame(), NO_REJECTS)
        return Preview(name, [stream.name], *_mask_first_rows(plan, key, batch, stream.name))
    checkpoints = FileCheckpoints(key, state.files)
    scan_result = checkpoints.scan(list_source_files(workspace, name))
    if not plan.config.id_columns:
        validate_no_rewrites(scan_result, name, plan.detector)
    skip_repeated_prefixes(checkpoints, plan, scan_result)
    names = mask_file_names([pending_file.file for pending_file in scan_result.pending_files], plan.detector)
    for pending_file, file_name in zip(scan_result.pending_files, names, strict=True):
        for raw_batch in read_file(pending_file.file, plan):
            source_batch = SourceBatch.from_raw_batch(
                filter_by_position(
                    raw_batch,
                    pl.col("_row") > (pending_file.checkpoint.row if pending_file.checkpoint else 0),
                ),
                pending_file.source,
                plan,
                pending_file.file,
            )
            if source_batch.position.height:
                return Preview(name, names, *_mask_first_rows(plan, key, source_batch, file_name))
    return Preview(name, names, pl.DataFrame(), NO_REJECTS)


def _mask_first_rows(
    plan: TablePlan, key: bytes, batch: SourceBatch, source_name: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the first masked rows of `batch`, and its rejected rows."""
    masked_batch = BatchTransformer(infer_pending_columns(plan, batch.frame, batch.file_format), key)(batch)
    rejected = masked_batch.rejected.with_columns(_source=pl.lit(source_name))
    return masked_batch.events.head(_ROWS).drop(POSITION), rejected
