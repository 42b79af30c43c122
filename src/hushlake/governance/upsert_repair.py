"""Restore the rows of an upsert table's discarded files from its source files."""

from collections.abc import Sequence

import polars as pl

from hushlake.config.tables import OPERATION, POSITION
from hushlake.ingest.pipeline import IngestPipeline
from hushlake.lake import DataFile, Table
from hushlake.lake.buckets import HASH_BITS
from hushlake.sources.files.checkpoints import FileCheckpoints
from hushlake.sources.files.reader import filter_by_position, list_source_files, read_file
from hushlake.storage.upsert.history import scan_superseded_rows
from hushlake.storage.upsert.keys import compute_id_hashes, encode_ids
from hushlake.storage.writer import TableWriter
from hushlake.transform.batch import Batch
from hushlake.transform.changes import TRUNCATE
from hushlake.transform.row_order import RowPermutation, build_order_key
from hushlake.transform.transformer import SourceBatch


def list_hash_ranges(table: Table, files: Sequence[DataFile]) -> list[list[int]]:
    """Return the start and end of the hash range of each of `files`."""
    starts = sorted(file.bucket or 0 for file in table.files)
    ends = dict(zip(starts, [*starts[1:], 1 << HASH_BITS], strict=True))
    return [[start := file.bucket or 0, ends[start]] for file in files]


def restore_lost_rows(writer: TableWriter) -> int:
    """Apply the loaded files' changes again to the ids in `lost_ranges`. Return the number of rows restored.

    Superseded versions are skipped, so that a missing later file cannot bring one back.
    """
    state, workspace = writer.state, writer.workspace
    pipeline = IngestPipeline(writer, writer.load_plan())
    source_files = list_source_files(workspace, writer.name, missing_ok=True)
    located = FileCheckpoints(writer.key, state.files).scan(source_files).located
    permutation = RowPermutation(writer.key, writer.name)
    superseded_rows = scan_superseded_rows(workspace, writer.name, writer.table).select(POSITION)
    superseded = permutation.restore_rows(superseded_rows).collect()
    bounds = pl.Series(sorted(bound for hash_range in state.lost_ranges or () for bound in hash_range))
    with writer.commit() as transaction:
        assert transaction.merger is not None
        for source in (source for source in state.files if source in located):  # In the order of loading.
            file, is_loaded = located[source], pl.col("_row") <= state.files[source]["row"]
            for raw in read_file(file, pipeline.plan):
                batch = SourceBatch.from_raw_batch(
                    filter_by_position(raw, is_loaded), source, pipeline.plan, file
                )
                changes = pipeline.filter_rows(pipeline.prepare(batch)).events
                if changes.is_empty():
                    continue
                if len(truncates := (changes[OPERATION] == TRUNCATE).arg_true()):
                    transaction.merger.clear()
                    changes = changes[truncates[-1] + 1 :]
                hashes = compute_id_hashes(encode_ids(changes, transaction.merger.id_columns), writer.key)
                lost = changes.filter(bounds.search_sorted(hashes, "right") % 2 == 1)
                lost = lost.join(superseded, POSITION, "anti", maintain_order="left")
                if state.is_shuffled:
                    lost = lost.with_columns(permutation.hide_positions(lost["_row"]))
                    lost = lost.sort(build_order_key(pipeline.plan, lost), maintain_order=True)
                transaction.append(Batch(lost))
        counts = transaction.merge_changes()
        transaction.state.lost_ranges = None
    return counts.inserted - counts.deleted
