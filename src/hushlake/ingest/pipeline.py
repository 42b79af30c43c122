"""The ingest pipeline of all sources: type, mask, filter, deduplicate, update the windows and score.

The caller makes the batch durable: a file load in a Delta commit, and a live source in its journal.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.catalog.table_plan import TablePlan
from hushlake.catalog.table_state import TableState
from hushlake.config.tables import OPERATION, POSITION
from hushlake.ingest.retried_changes import drop_outdated_retries
from hushlake.lake import DataFile
from hushlake.storage.transaction import Transaction
from hushlake.storage.upsert.history import scan_original_events
from hushlake.storage.writer import TableWriter, get_rejected_path
from hushlake.tables.column_batch import ColumnBatch
from hushlake.tables.columns import select_column
from hushlake.transform.batch import Batch
from hushlake.transform.changes import IS_REMOVAL, PATCH
from hushlake.transform.record_validation import reject_empty_ids
from hushlake.transform.row_filter import RowFilter
from hushlake.transform.stage import TransformStage
from hushlake.transform.transformer import NO_REJECTS, BatchTransformer, MaskedBatch, SourceBatch

if TYPE_CHECKING:
    from hushlake.ingest.content_hashes import ContentHashes
    from hushlake.ingest.deduplication import DeduplicationIndex
    from hushlake.scoring.scorer import Scorer

_CHANGED_VALUES = (
    "its id is that of a stored event with other values. Stored events are not updated: give the changed "
    'row a new id, or set action = "drop" on a column that differs between exports'
)
_CHANGED_LABEL = (
    "its id is that of a stored event with another label or none. Stored events are not updated: put labels "
    "that arrive later in a label table"
)


@dataclass(frozen=True)
class ScoredBatch:
    batch: Batch[ColumnBatch]
    events: ColumnBatch
    """The new events and the duplicates, without changed rows."""
    rejected: pl.DataFrame
    """The rows that were rejected before, and the changed ones."""
    decision_rows: Mapping[str, ColumnBatch]
    """By the log's path, the decisions on the new events."""
    event_numbers: NDArray[np.int64] | None = None
    """Where events have ids: each one's number, which a duplicate shares with its first occurrence."""
    is_new: NDArray[np.bool_] | None = None


class IngestPipeline:
    """Holds the plan, deduplication index and windows. Discard it if a batch fails to become durable."""

    def __init__(self, writer: TableWriter, plan: TablePlan, *, live: bool = False) -> None:
        self.writer = writer
        self.transaction: Transaction | None = None
        """In a bulk load, the transaction that stages each accepted batch."""
        self._group = writer.workspace.config.groups.get(writer.name)
        self.scorer: Scorer | None = None
        self.deduplication_index: DeduplicationIndex | None = None
        self._content_hashes: ContentHashes | None = None
        self._record_id = self._group.id if self._group else None
        self._stage = TransformStage(plan, writer.key, self._record_id, writer.row_policy.get_row_filter)
        if not self._group and (writer.workspace.config.models or writer.workspace.config.groups):
            from hushlake.scoring.scorer import Scorer

            self.scorer = Scorer(writer.workspace, writer.name)
            self.scorer.from_files = not live

    @property
    def plan(self) -> TablePlan:
        return self._stage.plan

    @plan.setter
    def plan(self, plan: TablePlan) -> None:
        self._stage.plan = plan

    @property
    def transformer(self) -> BatchTransformer | None:
        """The transformer of the latest batch, which another thread may run on the next one."""
        return self._stage.transformer

    @property
    def has_scoring(self) -> bool:
        return self.scorer is not None and bool(self.scorer.models or self.scorer.published)

    @property
    def has_outdated_settings(self) -> bool:
        """Whether a reload of hushlake.toml has changed a setting that `plan` holds."""
        planned, current = self.plan.config, self.writer.workspace.get_table_config(self.writer.name)
        return (planned.retention, planned.lateness) != (current.retention, current.lateness)

    @property
    def row_filter(self) -> RowFilter:
        return self._stage.row_filter

    def create_detached_stage(self) -> TransformStage:
        """Return a picklable stage that transforms as `prepare` does, with a snapshot of the tombstones."""
        writer = self.writer
        _ = self.row_filter  # It refreshes and validates the tombstones.
        tombstones = writer.row_policy.tombstones.create_snapshot(writer.name)
        # The state only sets the retention, which `filter_rows` applies after this stage.
        create_row_filter = partial(RowFilter, tombstones, writer.name, self.plan.config, state=TableState())
        return TransformStage(self.plan, writer.key, self._record_id, create_row_filter)

    def scan_stored_events(self) -> pl.LazyFrame:
        writer = self.writer
        if not (writer.table.rows or writer.state.upsert_id):
            return pl.LazyFrame()
        return scan_original_events(writer.workspace, writer.name, writer.table).sort("_arrival")

    def warm_windows(self, since: datetime, lateness: timedelta) -> None:
        """Fill the windows from the lake, for events from `since` on."""
        if self.scorer is not None:
            self.scorer.refresh(self.scan_stored_events(), since, lateness)

    def get_max_event_time(self) -> datetime | None:
        """The time of the lake's latest event."""
        return self._aggregate_event_time(self.writer.table.files, lambda times: times.max())

    def get_watermark(self) -> datetime | None:
        """Return the median time of the latest arrivals. Unlike the maximum, one wrong time cannot
        move it.
        """
        from hushlake.features.clock import RECENT_EVENT_COUNT

        files = sorted(self.writer.table.files, key=lambda file: -(file.last or 0))
        file_count = sum(rows < RECENT_EVENT_COUNT for rows in accumulate(file.rows for file in files)) + 1
        return self._aggregate_event_time(
            files[:file_count],
            lambda times: times.top_k_by("_arrival", RECENT_EVENT_COUNT).quantile(0.5, "lower"),
        )

    def _aggregate_event_time(
        self, files: Sequence[DataFile], aggregate: Callable[[pl.Expr], pl.Expr]
    ) -> datetime | None:
        is_upsert = bool(self.writer.state.upsert_id)
        if not (self.writer.table.rows or is_upsert) or self.plan.config.time is None:
            return None
        rows = self.scan_stored_events() if is_upsert else self.writer.table.scan(files)
        time = aggregate(select_column(self.plan.config.time).cast(pl.Datetime("us", "UTC")))
        return cast("datetime | None", rows.select(time).collect().item())

    def load_deduplication_index(self) -> NDArray[np.int64]:
        """Build the index from the table. Return each event's `_arrival`, indexed by event number."""
        config, table = self.plan.config, self.writer.table
        if not config.id_columns or (config.is_upsert and self.scorer is None):
            return np.empty(0, np.int64)
        from hushlake.ingest.content_hashes import ContentHashes, StagedContentHashes
        from hushlake.ingest.deduplication import DeduplicationIndex

        if config.is_upsert:
            self.deduplication_index = DeduplicationIndex(list(config.id_columns))
            if not self.writer.state.upsert_id:
                return np.empty(0, np.int64)
            rows = (
                self.scan_stored_events().select(*map(select_column, config.id_columns), "_arrival").collect()
            )
            self.deduplication_index.add(rows)
            return rows["_arrival"].to_numpy()
        key = self.plan.declared_event_key
        self.deduplication_index, parts = DeduplicationIndex(key), [np.empty(0, np.int64)]
        for file in table.files:
            rows = (
                table.scan([file])
                .select(*map(select_column, table.schema.keys() & key), "_arrival")
                .collect()
            )
            parts.append(rows["_arrival"].to_numpy()[self.deduplication_index.add(rows)[1]])
        arrivals, open_table = (
            np.concatenate(parts),
            partial(self.writer.workspace.open_table, self.writer.name),
        )
        label_columns = self.scorer.label_columns if self.scorer else ()
        self._content_hashes = (
            ContentHashes(open_table, arrivals, label_columns)
            if self.transaction is None
            else StagedContentHashes(open_table, arrivals, label_columns, self.transaction)
        )
        return arrivals

    def prepare(self, source_batch: SourceBatch) -> MaskedBatch:
        """Type and mask. A column that is new here joins `plan`, which must be stored with its rows."""
        masked_batch = self._stage.transform(source_batch, has_scoring=self.has_scoring)
        return drop_outdated_retries(self.writer, masked_batch) if self.transaction else masked_batch

    def prepare_small_batch(
        self, events: Sequence[Any], source: str, first_position: int
    ) -> tuple[ColumnBatch, dict[str, int]] | None:
        """Type and mask a few objects by the fast path. Return None if one is ineligible, erased or
        expired.
        """
        return self._stage.transform_small_batch(events, source, first_position)

    def filter_rows(self, masked_batch: MaskedBatch) -> MaskedBatch:
        """Remove erased and expired events, and group records that have no id."""
        if self._group and masked_batch.events.height:
            masked_batch = reject_empty_ids(masked_batch, self._group.id)
        return self.row_filter.filter_masked_batch(masked_batch)

    def accept(
        self, events: ColumnBatch, masked_counts: Mapping[str, int], rejected: pl.DataFrame = NO_REJECTS
    ) -> ScoredBatch:
        """Drop duplicates and reject changed rows. Add the other events to the windows, and score them.

        An upsert table keeps every change for the commit, which merges them.
        """
        numbers, is_new, new_events = None, None, events
        is_upsert = self.plan.config.is_upsert
        if is_upsert and self.scorer and events.height:
            numbers, is_new = self._find_first_versions(events)
            new_events = events.filter(is_new)
        elif self.plan.event_key and events.height and not is_upsert:
            if self.deduplication_index is None:
                self.load_deduplication_index()
            assert self.deduplication_index is not None and self._content_hashes is not None
            numbers, is_new = self.deduplication_index.add(events)
            new_events = events if is_new.all() else events.filter(is_new)
            self._content_hashes.append(new_events)
            if new_events.height < events.height:
                is_kept, changed = _reject_changed_rows(self._content_hashes, events, numbers, is_new)
                if changed.height:
                    events, numbers, is_new = events.filter(is_kept), numbers[is_kept], is_new[is_kept]
                    rejected = pl.concat([rejected, changed]).sort(POSITION)
        scorer = self.scorer if new_events.height else None
        logs, side_rows, late_count = scorer.score(new_events) if scorer else ({}, {}, 0)
        side_rows |= {get_rejected_path(self.writer.name): rejected} if rejected.height else {}
        batch = Batch(new_events, logs, side_rows, masked_counts, late_count)
        if is_upsert and is_new is not None:
            indexes = pl.Series(np.cumsum(is_new) - 1).set(pl.Series(~is_new), None)
            padded = {
                path: ColumnBatch.from_frame(log.frame.select(pl.all().gather(indexes)))
                for path, log in logs.items()
            }
            batch = replace(batch, events=events, aligned_rows=padded)
        return ScoredBatch(batch, events, rejected, logs, numbers, is_new)

    def _find_first_versions(self, changes: ColumnBatch) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Return each change's event number, and whether it is its id's first version, which is scored."""
        if self.deduplication_index is None:
            self.load_deduplication_index()
        assert self.deduplication_index is not None
        can_insert = ~IS_REMOVAL & (pl.col(OPERATION) != PATCH)
        ids = (pl.when(can_insert).then(select_column(name)) for name in self.plan.config.id_columns)
        numbers, is_new = self.deduplication_index.add(changes.frame.select(ids))
        return numbers, is_new & changes.frame.select(can_insert).to_series().to_numpy()


def _reject_changed_rows(
    contents: ContentHashes, events: ColumnBatch, numbers: NDArray[np.int64], is_new: NDArray[np.bool_]
) -> tuple[NDArray[np.bool_], pl.DataFrame]:
    """Return a mask of the new events and duplicates, and the position and reason of each other row."""
    values_differ, labels_differ = contents.find_changes(events.filter(~is_new), numbers[~is_new])
    is_changed, is_kept = values_differ | labels_differ, is_new.copy()
    is_kept[~is_new] = ~is_changed
    if not is_changed.any():
        return is_kept, NO_REJECTS
    reasons = pl.Series([_CHANGED_LABEL, _CHANGED_VALUES]).gather(values_differ[is_changed].astype(np.int64))
    return is_kept, events.frame.select(POSITION).filter(~is_kept).with_columns(reason=reasons)
