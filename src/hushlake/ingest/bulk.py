"""Run the batches of a bounded source through the ingest pipeline, into one transaction."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import timedelta

import polars as pl

from hushlake.config.tables import ORDER
from hushlake.ingest.external_sort import EventTimeSorter
from hushlake.ingest.pipeline import IngestPipeline
from hushlake.ingest.shuffle import RowShuffler
from hushlake.scoring.missing_inputs import count_missing_inputs
from hushlake.storage.transaction import Transaction
from hushlake.storage.writer import TableWriter
from hushlake.tables.column_batch import ColumnBatch
from hushlake.transform.batch import to_frame_batches
from hushlake.transform.changes import IS_REMOVAL
from hushlake.transform.transformer import NO_REJECTS, MaskedBatch, SourceBatch
from hushlake.workspace import audit

Progress = Callable[[str, int, int, int], None]
"""Called with the table, the files done, the files in all, and the rows read. Other sources have 0 files."""


@dataclass
class RunReport:
    table: str
    files: int = 0
    rows: int = 0
    repeats: int = 0
    rejected: int = 0
    dropped: int = 0
    """Events of erased people from before their erasure, and events older than the retention."""
    copies: list[str] = field(default_factory=list)
    """Files left out because one with the same content is loaded."""
    new_columns: dict[str, str] = field(default_factory=dict)
    """Columns that hushlake.toml does not declare and that first appeared now, with their actions."""
    scored: dict[str, int] = field(default_factory=dict)
    flagged: dict[str, int] = field(default_factory=dict)
    missing_inputs: dict[str, dict[str, int]] = field(default_factory=dict)
    """By model and input, how many events were scored without it."""
    indexed: int = 0
    not_indexed: int = 0
    updated: int = 0
    """In an upsert table, where `rows` counts the inserts and `repeats` the changes without effect."""
    deleted: int = 0


def load_new_rows(
    pipeline: IngestPipeline,
    transaction: Transaction,
    batches: Iterable[SourceBatch | MaskedBatch],
    report: RunReport,
) -> None:
    """Load `batches` as `load_batches` does, and store the plan with the columns that they added."""
    declared = {*pipeline.plan.columns, *pipeline.plan.pending}
    load_batches(pipeline, transaction, batches, report)
    pipeline.writer.row_policy.validate_first_load(report.rows, report.dropped)
    report.new_columns = {
        name: column.action for name, column in pipeline.plan.columns.items() if name not in declared
    }
    if transaction.state.arrivals:
        transaction.set_plan(pipeline.plan)


def record_run(writer: TableWriter, report: RunReport) -> None:
    """Write the audit entry of a committed load."""
    counts = {name: getattr(report, name) for name in ("files", "rows", "repeats", "rejected", "dropped")}
    counts |= {name: count for name in ("updated", "deleted") if (count := getattr(report, name))}
    audit.record(writer.workspace, "run", **counts, **writer.get_audit_details())


def load_batches(
    pipeline: IngestPipeline,
    transaction: Transaction,
    batches: Iterable[SourceBatch | MaskedBatch],
    report: RunReport,
) -> None:
    """Stage `batches` in `transaction`, in time order if they are scored, and count them in `report`."""
    pipeline.transaction = transaction
    shuffler = RowShuffler(pipeline, transaction)
    masked = shuffler.transform_batches(batches)
    if not pipeline.plan.config.is_upsert:
        _stage_batches(pipeline, transaction, shuffler, masked, report)
        return
    row_count, dropped_count = report.rows, report.dropped
    _stage_batches(pipeline, transaction, shuffler, _number_changes(masked), report)
    counts = transaction.merge_changes()
    report.rows = row_count + counts.inserted
    report.updated += counts.updated
    report.deleted += counts.deleted
    report.rejected += counts.rejected
    report.repeats += max(counts.ignored - (report.dropped - dropped_count), 0)


def _number_changes(batches: Iterable[MaskedBatch]) -> Iterator[MaskedBatch]:
    count = 0
    for batch in batches:
        order = pl.int_range(count, count + batch.events.height, dtype=pl.Int64, eager=True)
        count += batch.events.height
        yield replace(batch, events=batch.events.with_columns(order.alias(ORDER)))


def _stage_batches(
    pipeline: IngestPipeline,
    transaction: Transaction,
    shuffler: RowShuffler,
    masked: Iterator[MaskedBatch],
    report: RunReport,
) -> None:
    def accept(masked_batch: MaskedBatch) -> None:
        masked_batch = pipeline.filter_rows(masked_batch)
        scored_batch = pipeline.accept(
            ColumnBatch.from_frame(masked_batch.events), masked_batch.masked_counts, masked_batch.rejected
        )
        (batch,) = to_frame_batches([scored_batch.batch])
        transaction.append(shuffler.restore_rejected_positions(batch))
        report.dropped += masked_batch.dropped.height
        report.rows += batch.events.height
        report.repeats += scored_batch.events.height - batch.events.height
        report.rejected += scored_batch.rejected.height
        for path, aligned_rows in batch.aligned_rows.items():
            model, log = path.rpartition("/")[2], aligned_rows.drop_nulls("_row")
            report.scored[model] = report.scored.get(model, 0) + log.height
            report.flagged[model] = report.flagged.get(model, 0) + int(log["_flagged"].sum())
            if missing := count_missing_inputs(log.lazy()):
                report.missing_inputs[model] = dict(missing + Counter(report.missing_inputs.get(model)))

    if not pipeline.has_scoring:
        for masked_batch in shuffler.shuffle_batches(masked):
            accept(masked_batch)
        return
    time, writer = str(pipeline.plan.config.time), pipeline.writer
    with EventTimeSorter(writer.scratch_directory / "sorting", time) as ordered:
        for masked_batch in map(
            pipeline.row_filter.filter_masked_batch, masked
        ):  # Erased rows must not even be spilled.
            events = masked_batch.events
            is_removal = IS_REMOVAL if pipeline.plan.config.is_upsert and events.height else pl.lit(False)
            ordered.add(events.remove(is_removal))
            accept(replace(masked_batch, events=events.filter(is_removal)))  # They have no time.
        for number, events in enumerate(ordered):
            if number == 0:
                # Load the windows as of the file's first event, even if the lake has later ones.
                since = events[time].alias("").cast(pl.Datetime("us", "UTC"))[0]
                pipeline.warm_windows(
                    since, max((pipeline.get_max_event_time() or since) - since, timedelta(0))
                )
            accept(MaskedBatch(events, NO_REJECTS, {}))
