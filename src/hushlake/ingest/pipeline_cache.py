"""The in-memory state of a streaming table: its pipeline and decision caches, rebuilt from the lake."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from enum import Enum, auto
from threading import RLock
from typing import TYPE_CHECKING

from hushlake.ingest.decision_cache import DecisionCache
from hushlake.ingest.journal_writer import JournalWriter
from hushlake.ingest.pipeline import IngestPipeline, ScoredBatch
from hushlake.storage.side_tables import get_decisions_path, select_rows_of_table
from hushlake.storage.writer import TableWriter
from hushlake.tables.column_batch import ColumnBatch
from hushlake.transform.schema_inference import infer_pending_columns
from hushlake.transform.transformer import SourceBatch
from hushlake.workspace.workspace import Workspace

if TYPE_CHECKING:
    from hushlake.scoring.scorer import Scorer


class PipelineState(Enum):
    """In every state but READY, `PipelineCache.get_pipeline` loads a new pipeline."""

    UNLOADED = auto()
    """No pipeline has been loaded yet."""
    READY = auto()
    """The pipeline reflects the lake and the journals."""
    UPDATING = auto()
    """The holder of the ingest lock is changing the pipeline, so memory may be ahead of the disk."""
    FAILED = auto()
    """An update raised an exception, and the pipeline was discarded."""
    STALE = auto()
    """The table or its settings changed outside the pipeline, which was discarded."""


class PipelineCache:
    """Loads the pipeline on demand, and discards it when it may disagree with the disk.

    `ingest_lock` guards `state` and the pipeline. Acquire it before `writer_lock`, never after.
    """

    def __init__(
        self, writer: TableWriter, journals: JournalWriter, ingest_lock: RLock, writer_lock: RLock
    ) -> None:
        self._writer, self._journals = writer, journals
        self._ingest_lock, self._writer_lock = ingest_lock, writer_lock
        self._pipeline: IngestPipeline | None = None
        self._decision_caches: dict[str, DecisionCache] = {}
        self.state = PipelineState.UNLOADED
        self.plan = writer.load_plan()
        """The most recently loaded plan. It can be read in any state, without a lock."""
        self.lagging_event_time: datetime | None = None
        """The event time at which a lagging source resumes. Windows are loaded from that time."""
        self.scorer_factory: Callable[[Workspace, str], Scorer] | None = None
        """Creates the scorer when Flink computes the windows."""

    def get_pipeline(self) -> IngestPipeline:
        """Return the pipeline, first loading the ids, windows and models unless `state` is READY."""
        with self._ingest_lock:
            if self.state is not PipelineState.READY:
                self._pipeline = self._load_pipeline()
                self.plan, self.state = self._pipeline.plan, PipelineState.READY
            assert self._pipeline is not None
            return self._pipeline

    def invalidate(self) -> None:
        with self._ingest_lock:
            self._pipeline, self.state = None, PipelineState.STALE

    @contextmanager
    def update_pipeline(self) -> Iterator[None]:
        """Discard the pipeline if the block raises. The caller holds `ingest_lock`, and `state` is READY."""
        self.state = PipelineState.UPDATING
        try:
            yield
        except BaseException:
            self._pipeline, self.state = None, PipelineState.FAILED
            raise
        if self.state is PipelineState.UPDATING:
            self.state = PipelineState.READY

    def commit_new_columns(self, pipeline: IngestPipeline, source_batch: SourceBatch) -> None:
        """Commit the plans of new columns before their rows. A plan that another worker stored first wins."""
        with self._writer_lock, self._writer.commit() as transaction:
            plan = infer_pending_columns(self._writer.load_plan(), source_batch.frame)
            transaction.set_plan(plan)
        self.plan = pipeline.plan = plan

    def collect_decisions(
        self, pipeline: IngestPipeline, scored_batch: ScoredBatch, has_duplicates: bool
    ) -> dict[str, ColumnBatch]:
        """Cache the new events' decisions. Return each model's decisions, including those of duplicates."""
        decisions_by_model = {}
        for model in pipeline.scorer.models if pipeline.scorer else ():
            decisions = scored_batch.decision_rows.get(get_decisions_path(model))
            if scored_batch.event_numbers is not None and decisions is not None:
                self._decision_caches[model].record(
                    scored_batch.event_numbers[scored_batch.is_new], decisions
                )
            has_unscored = (
                has_duplicates or decisions is None or decisions.height < scored_batch.events.height
            )
            if has_unscored and scored_batch.event_numbers is not None:
                decisions = ColumnBatch.from_frame(
                    self._decision_caches[model].lookup(scored_batch.event_numbers)
                )
            assert decisions is not None
            decisions_by_model[model] = decisions
        return decisions_by_model

    def refresh_models_and_labels(self) -> None:
        """Apply edited settings, promoted models and new labels to a loaded pipeline."""
        with self._ingest_lock:  # Wait for the current batch: a busy table is nearly always UPDATING.
            pipeline = self._pipeline
        if pipeline and pipeline.has_outdated_settings:
            self.invalidate()
        elif pipeline and pipeline.scorer and pipeline.scorer.is_stale():
            with self._ingest_lock:
                if self._pipeline is pipeline:
                    with self.update_pipeline():
                        self._journals.flush()
                        with self._writer_lock:
                            self._warm_windows(pipeline)

    def _load_pipeline(self) -> IngestPipeline:
        writer, workspace = self._writer, self._writer.workspace
        self._journals.flush()
        with self._writer_lock, writer.lock_for_commit():
            pipeline = IngestPipeline(writer, writer.load_plan(), live=True)
            if self.scorer_factory and pipeline.scorer:
                pipeline.scorer = self.scorer_factory(workspace, writer.name)
            arrivals = pipeline.load_deduplication_index()
            self._decision_caches = {}
            for model in workspace.config.models if pipeline.deduplication_index else ():
                path = get_decisions_path(model)
                is_table_row = select_rows_of_table(workspace, path, writer.name)
                self._decision_caches[model] = DecisionCache(
                    writer.get_side_table(path), arrivals, is_table_row
                )
            self._warm_windows(pipeline)
        return pipeline

    def _warm_windows(self, pipeline: IngestPipeline) -> None:
        if pipeline.scorer:
            now, lateness = datetime.now(UTC), pipeline.plan.config.lateness
            latest = min(pipeline.get_watermark() or now, now)
            since = min(latest, self.lagging_event_time or latest) - lateness
            pipeline.warm_windows(since, latest - since)
