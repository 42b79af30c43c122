"""Load a table's new rows from its files. One commit stores all rows and the files' checkpoints."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import polars as pl

from hushlake.catalog.file_names import get_stored_names, mask_file_names
from hushlake.catalog.table_plan import TablePlan
from hushlake.errors import require_extra
from hushlake.ingest.bulk import Progress, RunReport, load_new_rows, record_run
from hushlake.ingest.pipeline import IngestPipeline
from hushlake.lake import stage_row_removal
from hushlake.sources.files.checkpoints import (
    FileCheckpoint,
    FileCheckpoints,
    FileScanResult,
    PendingFile,
    get_last_position,
    validate_no_rewrites,
)
from hushlake.sources.files.corrected_files import match_corrected_files
from hushlake.sources.files.cumulative import skip_repeated_prefixes
from hushlake.sources.files.full_loads import schedule_full_load
from hushlake.sources.files.reader import filter_by_position, join_small_batches, list_source_files, read_file
from hushlake.sources.files.reloading import get_file_formats, schedule_reloads
from hushlake.sources.files.repeated_exports import validate_no_repeated_export
from hushlake.storage.transaction import Transaction
from hushlake.storage.writer import TableWriter, get_rejected_path
from hushlake.tables import RawBatch, SourceFile
from hushlake.transform.change_formats.dms import get_file_order, get_full_load_sequence
from hushlake.transform.row_order import RowPermutation
from hushlake.transform.transformer import MaskedBatch, SourceBatch

if TYPE_CHECKING:
    from hushlake.catalog.input_contract import InputContract


def load_files(
    writer: TableWriter,
    *,
    retry: bool = False,
    progress: Progress | None = None,
    is_ready: Callable[[SourceFile], bool] | None = None,
) -> RunReport:
    """Load the new rows. With `retry`, read rejected rows again. Skip the files for which `is_ready` is
    false.
    """
    with writer.lock_for_commit():
        pass  # A commit that seemed to fail may have succeeded, with its checkpoints.
    plan, report = writer.load_plan(), RunReport(writer.name)
    files = list_source_files(writer.workspace, writer.name)
    checkpoints = FileCheckpoints(writer.key, writer.state.files, is_upsert=plan.config.is_upsert)
    scan_result, polling = checkpoints.scan(files, is_ready or (lambda _: True)), is_ready is not None
    if retry and not plan.config.id_columns:
        match_corrected_files(writer, plan, scan_result)
    if not plan.config.id_columns:
        validate_no_rewrites(scan_result, writer.name, plan.detector)
    schedule_reloads(writer, plan, scan_result)
    is_dms = plan.config.change_format == "dms"
    reload_file = schedule_full_load(checkpoints, scan_result) if is_dms else None
    scan_result.pending_files = [
        _remove_incomplete_row(writer, checkpoints, plan, pending_file)
        for pending_file in scan_result.pending_files
    ]
    if is_dms:
        scan_result.pending_files.sort(key=lambda pending_file: get_file_order(pending_file.file))
    report.repeats = skip_repeated_prefixes(checkpoints, plan, scan_result)
    report.files, report.copies = (
        len(scan_result.pending_files),
        mask_file_names(scan_result.copies, plan.detector),
    )

    contracts = _load_contracts(writer) if scan_result.pending_files else []
    read = partial(_read_new_rows, plan, checkpoints, contracts)
    new_checkpoints: dict[str, FileCheckpoint] = {}

    def iter_batches(
        pipeline: IngestPipeline, retried_batches: Iterator[SourceBatch]
    ) -> Iterator[SourceBatch | MaskedBatch]:
        if writer.workspace.config.engine == "local":
            return join_small_batches(
                chain(retried_batches, read(scan_result.pending_files, new_checkpoints))
            )
        require_extra("pyspark", "spark")
        from hushlake.sources.files.spark import prepare_on_spark

        return chain(
            join_small_batches(retried_batches),
            prepare_on_spark(pipeline, scan_result.pending_files, read, new_checkpoints),
        )

    def report_progress(parts: Iterator[SourceBatch | MaskedBatch]) -> Iterator[SourceBatch | MaskedBatch]:
        rows = 0
        for part in parts:
            rows += (part.position if isinstance(part, SourceBatch) else part.events).height
            if progress:
                progress(
                    writer.name,
                    min(len(new_checkpoints), len(scan_result.pending_files) - 1),
                    len(scan_result.pending_files),
                    rows,
                )
            yield part

    with writer.commit() as transaction:
        retried_batches = _read_rejected_rows(writer, transaction, scan_result, plan, retry)
        if reload_file:  # The `sequence` column's values cannot be compared with a file's time.
            sequence = None if plan.config.sequence else get_full_load_sequence(reload_file)
            transaction.delete_rows(pl.lit(True), sequence)
        if scan_result.pending_files or retry:
            pipeline = IngestPipeline(writer, plan)
            batches = report_progress(iter_batches(pipeline, retried_batches))
            load_new_rows(pipeline, transaction, batches, report)
            scan_result.checkpoints |= new_checkpoints
        checkpoints.assign_names(scan_result, files, plan.detector)
        transaction.state.files = scan_result.to_state()
        if plan.config.files or plan.file_formats:
            transaction.state.file_formats = get_file_formats(plan, scan_result)
        if (
            transaction.change.add
            and not plan.config.id_columns
            and (time := plan.config.time)
            and time in transaction.schema
        ):
            added, stored = (
                writer.table.scan(data_files, schema=transaction.schema)
                for data_files in (transaction.change.add, None)
            )
            validate_no_repeated_export(writer.name, added, stored, time, get_stored_names(transaction.state))
        for contract in contracts if transaction.change.add else ():
            added, stored = writer.table.scan(transaction.change.add), writer.table.scan()
            contract.validate_values(writer.name, added, stored, get_stored_names(transaction.state))
    if scan_result.pending_files or retry or not polling:
        record_run(writer, report)
    return report


def _load_contracts(writer: TableWriter) -> list[InputContract]:
    if not writer.workspace.config.models:
        return []
    from hushlake.catalog.model_registry import load_live_contracts

    return load_live_contracts(writer.workspace)


def _read_new_rows(
    plan: TablePlan,
    checkpoints: FileCheckpoints,
    contracts: Sequence[InputContract],
    files: Sequence[PendingFile],
    new_checkpoints: dict[str, FileCheckpoint],
) -> Iterator[SourceBatch]:
    """Yield the unread rows of `files`. Add each file's checkpoint to `new_checkpoints` after its
    last batch.
    """
    for pending_file in files:
        last, start = None, pending_file.checkpoint.row if pending_file.checkpoint else 0
        header = set[str]()
        for batch in read_file(pending_file.file, plan):
            last = batch if get_last_position(batch) else last
            header.update(batch.frame.columns if batch.frame.height else ())
            new_rows = filter_by_position(batch, pl.col("_row") > start) if start else batch
            yield SourceBatch.from_raw_batch(new_rows, pending_file.source, plan, pending_file.file)
        # After the last batch, since JSON's keys may appear in any. Scoring starts once all files are read.
        for contract in contracts if header else ():
            contract.validate_header(plan, header, pending_file.file)
        new_checkpoints[pending_file.source] = checkpoints.create_checkpoint(pending_file.file, last)


def _remove_incomplete_row(
    writer: TableWriter, checkpoints: FileCheckpoints, plan: TablePlan, pending_file: PendingFile
) -> PendingFile:
    """Remove a grown file's last stored row if it was read while partly written, so that it is read again."""
    checkpoint = pending_file.checkpoint
    if checkpoint is None or checkpoint.last_row is None:
        return pending_file
    batch: RawBatch | None = next(
        (b for b in read_file(pending_file.file, plan) if get_last_position(b) >= checkpoint.row), None
    )
    if batch is None or (
        checkpoint.row in batch.rows and checkpoints.hash_row(batch, checkpoint.row) == checkpoint.last_row
    ):
        return pending_file
    earlier = replace(checkpoint, row=checkpoint.row - 1, last_row=None)
    hidden = RowPermutation(writer.key, writer.name).hide_positions(pl.Series([checkpoint.row])).item()
    with writer.commit() as transaction:
        is_last_row = pl.col("_row").is_in([checkpoint.row, hidden])
        transaction.remove((pl.col("_source") == pending_file.source) & is_last_row)
        transaction.state.files = transaction.state.files | {pending_file.source: asdict(earlier)}
    return replace(pending_file, checkpoint=earlier)


def _read_rejected_rows(
    writer: TableWriter, transaction: Transaction, scan_result: FileScanResult, plan: TablePlan, retry: bool
) -> Iterator[SourceBatch]:
    """Yield the rejected rows to retry, and remove them and a rewritten file's from the rejected table."""
    available = pl.col("_source").is_in(list(scan_result.located) if retry else [])
    path = get_rejected_path(writer.name)
    if not (retry or scan_result.rewritten) or not (rejected_table := writer.get_side_table(path)).rows:
        return
    transaction.side_changes[path] = stage_row_removal(
        rejected_table, available | pl.col("_source").is_in(list(scan_result.rewritten))
    )
    for source, rows in (
        rejected_table.scan()
        .filter(available)
        .group_by("_source")
        .agg("_row")
        .sort("_source")
        .collect()
        .rows()
    ):
        for batch in read_file(scan_result.located[source], plan):
            retried = SourceBatch.from_raw_batch(
                filter_by_position(batch, pl.col("_row").is_in(rows)),
                source,
                plan,
                scan_result.located[source],
            )
            yield replace(retried, files={})  # Rejected rows alone do not show the file's format.
