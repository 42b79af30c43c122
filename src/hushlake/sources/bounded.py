"""The protocol of a source that `run` reads to its current end, and the loader of any such source."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol, runtime_checkable

import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.config.tables import POSITION
from hushlake.ingest.bulk import Progress, RunReport, load_new_rows, record_run
from hushlake.ingest.pipeline import IngestPipeline
from hushlake.storage.writer import TableWriter, get_rejected_path
from hushlake.transform.transformer import SourceBatch

type Checkpoint = dict[str, Any]
"""A JSON object. It is stored unmasked and outlives erasures, so it must hold no personal value."""


@dataclass(frozen=True)
class RemovedRows:
    """What the lake holds and the source no longer has."""

    predicate: pl.Expr | None
    """Selects stored rows. One whose id this load upserts is updated instead."""
    rejected_positions: pl.DataFrame


class BoundedSource(Protocol):
    """Reads raw rows and tracks its position. One instance serves one load, and its caller closes it."""

    def read_batches(
        self, plan: TablePlan, checkpoint: Checkpoint | None
    ) -> Iterator[SourceBatch | RemovedRows]:
        """Yield the rows after `checkpoint`, which is None at the first load and must not be mutated."""

    def read_rejected(self, plan: TablePlan, positions: pl.DataFrame) -> Iterator[SourceBatch]:
        """Yield again the rows at `positions` (`_source`, `_row`). A row that is omitted stays rejected."""

    def get_checkpoint(self) -> Checkpoint | None:
        """Return the checkpoint after the last batch. It is committed atomically with the rows."""

    def acknowledge(self) -> None:
        """Release what the checkpoint covers, such as a replication slot's log. It follows the commit.

        A crash can skip this call, so `read_batches` must resume from its argument alone.
        """

    def close(self) -> None: ...


@runtime_checkable
class PartitionedSource(Protocol):
    """A source that `stream` also reads, and whose checkpoints are therefore kept by partition."""

    def get_partition_checkpoints(self) -> dict[str, Checkpoint]: ...


def load_source(
    writer: TableWriter,
    source: BoundedSource,
    *,
    retry: bool = False,
    progress: Progress | None = None,
    is_polling: bool = False,
) -> RunReport:
    """Load the new rows of `source` in one commit. With `retry`, read its rejected rows first.

    With `is_polling`, a load that changes nothing leaves no audit entry.
    """
    report = RunReport(writer.name)
    retried: list[pl.DataFrame] = []

    def remove_rows(removed: RemovedRows) -> None:
        if removed.rejected_positions.height:
            retried.append(removed.rejected_positions)
        if removed.predicate is not None and transaction.merger:
            transaction.delete_rows(removed.predicate)
        elif removed.predicate is not None:
            report.deleted += transaction.remove(removed.predicate)

    def iter_batches(plan: TablePlan) -> Iterator[SourceBatch]:
        if retry and (rejected := writer.get_side_table(get_rejected_path(writer.name))).rows:
            positions = rejected.scan().select(POSITION).sort(POSITION).collect()
            for retried_batch in source.read_rejected(plan, positions):
                retried.extend((retried_batch.position, retried_batch.rejected.select(POSITION)))
                yield retried_batch
        row_count = 0
        for batch in source.read_batches(plan, writer.state.source_checkpoint):
            if isinstance(batch, RemovedRows):
                remove_rows(batch)
                continue
            row_count += batch.position.height
            if progress:
                progress(writer.name, 0, 0, row_count)
            yield batch

    with writer.commit() as transaction:
        plan = writer.load_plan()
        batches = iter_batches(plan)
        # An idle poll must not pay for a pipeline, which loads the models.
        if (first_batch := next(batches, None)) is not None:
            load_new_rows(IngestPipeline(writer, plan), transaction, chain([first_batch], batches), report)
        report.deleted += transaction.merge_changes().deleted  # If there were only deletes.
        if retried:
            transaction.remove_side_rows(get_rejected_path(writer.name), pl.concat(retried))
        transaction.state.source_checkpoint = source.get_checkpoint()
        if isinstance(source, PartitionedSource):
            transaction.state.partitions = transaction.state.partitions | source.get_partition_checkpoints()
    if report.deleted or not is_polling or report.rows or report.updated or report.rejected:
        record_run(writer, report)
    source.acknowledge()
    return report
