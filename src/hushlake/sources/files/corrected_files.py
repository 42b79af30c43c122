"""Recognize a file in which the owner has corrected the rejected rows and changed no other."""

from dataclasses import replace

import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.sources.files.checkpoints import FileScanResult, PendingFile, get_last_position
from hushlake.sources.files.reader import read_file
from hushlake.storage.writer import TableWriter, get_rejected_path
from hushlake.tables import SourceFile
from hushlake.transform.row_order import restore_file_positions
from hushlake.transform.transformer import BatchTransformer, SourceBatch


def match_corrected_files(writer: TableWriter, plan: TablePlan, scan_result: FileScanResult) -> None:
    """Assign each corrected file its previous source id, so that a retry reads the rejected rows from it."""
    rejected_table = writer.get_side_table(get_rejected_path(writer.name))
    if not rejected_table.rows:
        return
    sources = set(rejected_table.scan().select("_source").unique().collect().to_series())
    for source, file in list(scan_result.rewritten.items()):
        if (
            source in sources
            and file not in scan_result.copies
            and _has_same_stored_rows(writer, plan, source, file)
        ):
            # Rows may have been added too, so loading resumes as for an appended file.
            checkpoint = replace(scan_result.checkpoints[source], last_row=None)
            scan_result.pending_files = [
                PendingFile(file, source, checkpoint) if pending_file.file == file else pending_file
                for pending_file in scan_result.pending_files
            ]
            scan_result.located[source] = scan_result.rewritten.pop(source)


def _has_same_stored_rows(writer: TableWriter, plan: TablePlan, source: str, file: SourceFile) -> bool:
    """Whether masking the file gives each row that the lake has from it, at the same position."""
    stored, end = writer.table.scan().filter(pl.col("_source") == source), 0
    if not stored.select(pl.len()).collect().item():
        return True
    stored = restore_file_positions(stored, writer.key, writer.name, plan.config)
    transformer = BatchTransformer(plan, writer.key)
    for batch in read_file(file, plan):
        start, end = end, max(end, get_last_position(batch))
        rows = stored.filter(pl.col("_row").is_between(start + 1, end)).sort("_row").collect().to_dict()
        events = transformer(SourceBatch.from_raw_batch(batch, source, plan, file)).events
        masked_rows = events.filter(pl.col("_row").is_in(rows["_row"].implode())).to_dict()
        if not all(values.equals(rows[name]) for name, values in masked_rows.items() if name in rows):
            return False
    return not stored.select((pl.col("_row") > end).any()).collect().item()
