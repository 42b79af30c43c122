"""Ingest for Kafka and HTTP. A batch is synced to a journal and acknowledged, and committed to
Delta later.
"""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.errors import UnavailableError
from hushlake.groups import create_follower
from hushlake.indexing.opensearch_sync import IndexFollower, IndexThrottle
from hushlake.ingest.background import BackgroundTasks
from hushlake.ingest.journal_writer import JournalWriter
from hushlake.ingest.pipeline import IngestPipeline
from hushlake.ingest.pipeline_cache import PipelineCache, PipelineState
from hushlake.maintenance.writer import SweepingTableWriter
from hushlake.scoring.missing_inputs import MISSING_INPUTS
from hushlake.storage.follower import Follower
from hushlake.tables import RawBatch
from hushlake.tables.column_batch import BoolArray, ColumnBatch
from hushlake.transform.schema_inference import infer_pending_columns
from hushlake.transform.transformer import NO_REJECTS, MaskedBatch, SourceBatch
from hushlake.workspace import audit
from hushlake.workspace.workspace import Workspace

_MAX_UNDRAINED_ROWS = 5_000_000


@dataclass(frozen=True)
class IngestResult:
    """The result of ingesting a batch, which is now durable."""

    rows: ColumnBatch
    """The masked events that were not rejected, including duplicates, with `_source` and `_row`."""
    is_duplicate: BoolArray | None
    """Which of them are duplicates; None if there are no duplicates."""
    decision_rows: dict[str, ColumnBatch]
    """By model, for each of them: `_version`, `_score` and `_flagged`; null if it was never scored."""
    rejected: pl.DataFrame
    dropped_count: int = 0
    """How many of the `rejected` were erased or expired, and so are listed nowhere."""

    @property
    def duplicate_count(self) -> int:
        return 0 if self.is_duplicate is None else int(self.is_duplicate.sum())

    def select_new[T: (pl.DataFrame, pl.Series)](self, rows: T) -> T:
        """Remove the duplicates from `rows`, which is aligned with `events`."""
        return rows if self.is_duplicate is None else rows.filter(~self.is_duplicate)

    @property
    def events(self) -> pl.DataFrame:
        return self.rows.frame

    @property
    def decisions(self) -> dict[str, pl.DataFrame]:
        return {model: rows.frame for model, rows in self.decision_rows.items()}


class StreamingIngestor:
    """A table's writer for Kafka and HTTP. It is thread-safe, and ingests one batch at a time.

    `JournalWriter` makes batches durable, and `PipelineCache` holds the in-memory state. `BackgroundTasks`
    commits the journals to the lake, syncs the index, and loads promoted models and new labels. Acquire
    `_ingest_lock` before `_writer_lock`, never after.
    """

    def __init__(
        self,
        workspace: Workspace,
        table: str,
        job: str,
        *,
        shared: bool = False,
        interval_seconds: float = 1.0,
    ) -> None:
        self.writer = SweepingTableWriter(workspace, table, job, shared=shared)
        self._ingest_lock, self._writer_lock = threading.RLock(), threading.RLock()
        self._journals = JournalWriter(self.writer, self._ingest_lock, self._writer_lock)
        self.incomplete_decisions = Counter[str]()
        """By model, how many of this writer's decisions lacked an input."""
        try:
            self.pipeline_cache = PipelineCache(
                self.writer, self._journals, self._ingest_lock, self._writer_lock
            )
            index, groups = IndexFollower(workspace, table), create_follower(self.writer, self._writer_lock)
            self._followers: list[Follower] = [index, groups]
            audit.record(workspace, "ingest", job=job, **self.writer.get_audit_details())
        except BaseException:
            self.writer.close()
            raise
        tasks = {
            "lake": self.flush,
            "index": IndexThrottle(index).sync_if_due,
            "models": self.pipeline_cache.refresh_models_and_labels,
            "groups": groups.sync,
            "erasure": self._run_due_maintenance,
        }
        self._background_tasks = BackgroundTasks(table, tasks, interval_seconds)
        self.errors = self._background_tasks.errors

    @property
    def plan(self) -> TablePlan:
        return self.pipeline_cache.plan

    def open(self, source: str) -> int | None:
        """Lock a source, such as a partition, and return the offset at which it resumes, if any."""
        with self._ingest_lock:
            offset = self._journals.open_source(source)
            self.pipeline_cache.invalidate()  # The windows must include the previous holder's events.
            return offset

    def release(self, source: str) -> None:
        """Unlock a source. Its journal is committed now or, if that fails, by the source's next holder."""
        self._journals.release_source(source)

    def ingest(self, source: str, raw: RawBatch, offset: int) -> IngestResult:
        """Ingest a batch whose `rows` are positions in `source`. The source then resumes at `offset`."""
        with self.lock_pipeline() as pipeline:
            return self.accept(
                source, self.prepare(SourceBatch.from_raw_batch(raw, source, pipeline.plan)), offset
            )

    def prepare(self, source_batch: SourceBatch) -> MaskedBatch:
        """The first half of `ingest`: type and mask."""
        with self.lock_pipeline() as pipeline:
            if source_batch.frame.height:
                inferred_plan = infer_pending_columns(
                    pipeline.plan, source_batch.frame, conversions=source_batch.conversions
                )
                if len(inferred_plan.columns) > len(pipeline.plan.columns):
                    self.pipeline_cache.commit_new_columns(pipeline, source_batch)
            return pipeline.prepare(source_batch)

    def accept(
        self,
        source: str,
        masked_batch: MaskedBatch,
        offset: int | None = None,
        partitions: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> IngestResult:
        """The second half: deduplicate, score, and sync one journal record with the checkpoints."""
        with self.lock_pipeline() as pipeline:
            masked_batch = pipeline.filter_rows(masked_batch)
            rows = ColumnBatch.from_frame(masked_batch.events)
            result = self._store(
                pipeline,
                source,
                rows,
                masked_batch.masked_counts,
                masked_batch.rejected,
                offset,
                partitions or {},
            )
        if masked_batch.dropped.height:
            rejected = pl.concat([result.rejected, masked_batch.dropped])
            return replace(result, rejected=rejected, dropped_count=masked_batch.dropped.height)
        return result

    def ingest_small_batch(
        self, source: str, events: Sequence[Any], first_position: int
    ) -> IngestResult | None:
        """Ingest a few objects by the fast path. Return None, with nothing done, if one is not eligible."""
        with self.lock_pipeline() as pipeline:
            transformed = pipeline.prepare_small_batch(events, source, first_position)
            return transformed and self._store(
                pipeline, source, *transformed, NO_REJECTS, first_position + len(events), {}
            )

    def _store(
        self,
        pipeline: IngestPipeline,
        source: str,
        rows: ColumnBatch,
        masked_counts: Mapping[str, int],
        rejected: pl.DataFrame,
        offset: int | None,
        partitions: Mapping[str, Mapping[str, Any]],
    ) -> IngestResult:
        if self.writer.has_rival_writer:
            raise UnavailableError(
                f"A process in another project directory also writes table {self.writer.name!r}, so windows "
                "and duplicate checks here are incomplete. Stop one of the two, and restart this one."
            )
        if self.undrained_count > _MAX_UNDRAINED_ROWS:
            raise UnavailableError(
                f"Table {self.writer.name!r} has {self.undrained_count:,} uncommitted journal rows (limit "
                f"{_MAX_UNDRAINED_ROWS:,}). Last commit error: {self.errors.get('lake', 'none')}"
            )
        with self.pipeline_cache.update_pipeline():
            scored_batch = pipeline.accept(rows, masked_counts, rejected)
            batch = replace(scored_batch.batch, offset=offset, partitions=partitions)
            has_duplicates = scored_batch.events.height > batch.events.height
            is_duplicate = (
                ~scored_batch.is_new if has_duplicates and scored_batch.is_new is not None else None
            )
            decisions = (
                self.pipeline_cache.collect_decisions(pipeline, scored_batch, has_duplicates)
                if scored_batch.events.height
                else {}
            )
            # The sync comes last, so that a caller who sees an error can send the batch again.
            self._journals.append(source, batch)
        for path, log in batch.aligned_rows.items():
            if MISSING_INPUTS in log.columns:
                marked_count = log.height - log[MISSING_INPUTS].to_list().count(None)
                self.incomplete_decisions[path.rpartition("/")[2]] += marked_count
        return IngestResult(scored_batch.events, is_duplicate, decisions, scored_batch.rejected)

    def get_pipeline(self) -> IngestPipeline:
        """Return the pipeline, first loading the ids, windows and models if necessary."""
        return self.pipeline_cache.get_pipeline()

    @contextmanager
    def lock_pipeline(self) -> Iterator[IngestPipeline]:
        """Hold the ingest lock and yield the pipeline. The plan and models cannot change inside the block."""
        with self._ingest_lock:
            yield self.pipeline_cache.get_pipeline()

    @contextmanager
    def try_lock_pipeline(self) -> Iterator[bool]:
        """Yield whether the ingest lock was free and the pipeline is loaded. If so, both hold in
        the block.
        """
        locked = self._ingest_lock.acquire(blocking=False)
        try:
            yield locked and self.pipeline_cache.state is PipelineState.READY
        finally:
            if locked:
                self._ingest_lock.release()

    def reload(self) -> None:
        """Read the ids and windows again before the next batch, since another worker has stored events."""
        self.pipeline_cache.invalidate()

    @property
    def undrained_count(self) -> int:
        """How many acknowledged events the lake does not hold yet."""
        return self._journals.undrained_count

    def flush(self) -> None:
        """Return once the lake holds every acknowledged event."""
        self._journals.flush()

    @contextmanager
    def pause_ingestion(self) -> Iterator[SweepingTableWriter]:
        """Block ingestion, and yield the writer to another job, such as a file load or an erasure."""
        with self._ingest_lock:
            self.flush()
            with self._writer_lock:
                before = self.writer.state
                try:
                    yield self.writer
                finally:
                    if self.writer.state != before:
                        self.pipeline_cache.invalidate()

    def close(self) -> None:
        self._background_tasks.stop()
        try:
            self.flush()
            for follower in self._followers:
                follower.sync()
        finally:
            for follower in self._followers:
                follower.close()
            self._journals.close()
            self.writer.close()

    def _run_due_maintenance(self) -> None:
        if self.writer.sweeper.poll():
            with self.pause_ingestion() as writer:
                self.pipeline_cache.invalidate()  # The windows and ids are filled again from what is left.
                writer.sweeper.sweep()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
