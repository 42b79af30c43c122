"""A database table as a bounded source: the difference between a snapshot and the lake."""

import hashlib
import time
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.config.tables import OPERATION
from hushlake.sources.bounded import Checkpoint, RemovedRows
from hushlake.sources.database.checkpoint import CursorPosition, DatabaseCheckpoint
from hushlake.sources.database.cursor import Cursor
from hushlake.sources.database.fingerprints import Fingerprinter, FingerprintSet
from hushlake.sources.database.reader import (
    IS_FROM_DATABASE,
    SOURCE,
    create_batch,
    get_settings,
    join_batches,
    load_fingerprints,
    prefetch_items,
    select_columns,
    split_frames,
)
from hushlake.sources.database.snapshot import Snapshot
from hushlake.storage.writer import TableWriter, get_rejected_path
from hushlake.tables import select_column
from hushlake.transform.changes import DELETE, REPLACE
from hushlake.transform.transformer import BatchTransformer, SourceBatch, TypeConverter

_COMPARISON_INTERVAL_SECONDS = 24 * 3600
_PREFETCH_FRAMES = 12  # The server can send these while the PII detector loads.


class DatabaseSource:
    """Reads the changed rows by the log or a cursor, or else compares every row's fingerprint."""

    def __init__(
        self, snapshot: Snapshot, writer: TableWriter, *, must_compare: bool = False, retry: bool = False
    ) -> None:
        self._connection, self._writer, self._retry = snapshot.connection, writer, retry
        self._table, self._slot = snapshot.describe_table(writer.name), snapshot.get_slot(writer.name)
        self._config = writer.workspace.get_table_config(writer.name)
        self._settings, self._resources = get_settings(self._config), ExitStack()
        self._checkpoint, self._kept_ids = DatabaseCheckpoint(), list[pl.DataFrame]()
        self.is_comparing = must_compare or retry
        self.compared_row_count = 0
        self._cursor_conditions: list[str] = []
        self._pool = self._resources.enter_context(ThreadPoolExecutor(1, "database"))
        self.table_row_count: Future[int] | None = None
        """Set by a read by cursor, if the lake mirrors the table's deletes."""

    def read_batches(
        self, plan: TablePlan, checkpoint: Checkpoint | None
    ) -> Iterator[SourceBatch | RemovedRows]:
        return self._resources.enter_context(closing(self._read_changes(plan)))

    def _read_changes(self, plan: TablePlan) -> Generator[SourceBatch | RemovedRows]:
        writer, previous = self._writer, DatabaseCheckpoint.from_state(self._writer.state)
        self._columns = select_columns(self._table, plan, previous)
        definition = [(column.name, column.sql_type) for column in self._columns]
        settings = self._table.name, self._settings.cursor, self._config.id_columns, self._config.mode
        self._checkpoint = DatabaseCheckpoint(
            hashlib.sha256(repr((definition, self._table.storage_id, settings)).encode()).hexdigest()[:16],
            {c.name: c.type for c in self._columns if c.name in plan.expected_sources},
            log=self._slot.get_position(writer.name) if self._slot else None,
        )
        self.is_comparing |= self._checkpoint.signature != previous.signature
        frames = self._select_rows(previous)
        if self._slot and not self.is_comparing:
            for keys in self._slot.read_deleted_keys(writer.name, self._table):
                yield _mark_operation(create_batch(keys, np.zeros(keys.height, np.int64), {}, plan), DELETE)

        # An upsert ignores an unchanged row itself, at a cost that does not grow with the table.
        needs_stored = self.is_comparing or not self._config.id_columns
        stored = load_fingerprints(writer.table) if needs_stored else FingerprintSet((), 0)
        rejected = load_fingerprints(writer.get_side_table(get_rejected_path(writer.name)))
        with closing(prefetch_items(frames, _PREFETCH_FRAMES)) as frames:
            batches = self._filter_rows(frames, plan, stored, rejected)
            if len(self._cursor_conditions) < 2:  # A join would hold the first result until the last one.
                batches = join_batches(batches)
            with closing(prefetch_items(batches)) as batches:
                for batch in batches:
                    yield _mark_operation(batch, REPLACE) if self._config.is_upsert else batch
        if self.is_comparing:
            yield self._find_removed_rows(stored, rejected)
        elif not self.compared_row_count:  # An idle poll needs no commit.
            self._checkpoint = replace(self._checkpoint, cursor=previous.cursor)

    def _select_rows(self, previous: DatabaseCheckpoint) -> Iterator[pl.DataFrame]:
        """Return the rows that may have changed. Set `is_comparing` if that is all of them."""
        name, position = self._writer.name, previous.cursor
        if self._slot and not self.is_comparing and self._slot.get_changed_keys(name) is not None:
            return self._slot.read_changed_rows(name, self._table, self._columns)
        if self._settings.cursor:
            cursor = Cursor(self._connection, self._table, self._settings, self._writer.key)
            now, erasures = int(time.time()), self._writer.state.erasures
            current = CursorPosition(
                cursor.watermark, self._connection.get_transaction_horizon(), now, erasures
            )
            if position and not self.is_comparing and not _is_comparison_due(position, current):
                current = replace(current, compared_at=position.compared_at, absent_rows=position.absent_rows)
                self._checkpoint = replace(self._checkpoint, cursor=current)
                # Equal rows of a table without an id are numbered, so all of them must be read together.
                can_skip = bool(self._config.id_columns)
                self._cursor_conditions = cursor.build_conditions(position, can_skip_seen_rows=can_skip)
                return self._read_and_count_rows()
            self._checkpoint = replace(self._checkpoint, cursor=current)
        self.is_comparing = True
        return self._connection.read_rows(self._table, self._columns)

    def _read_and_count_rows(self) -> Iterator[pl.DataFrame]:
        """Yield the rows that the cursor selects. The server then counts all rows, while those are loaded."""
        for condition in self._cursor_conditions:
            yield from self._connection.read_rows(self._table, self._columns, f"WHERE {condition}")
        if self._config.is_upsert or not self._config.id_columns:
            sql = f"SELECT count(*) FROM {self._table.relation}"
            self.table_row_count = self._pool.submit(lambda: int(self._connection.read_value(sql)))

    def _filter_rows(
        self,
        frames: Iterator[pl.DataFrame],
        plan: TablePlan,
        stored: FingerprintSet,
        rejected: FingerprintSet,
    ) -> Iterator[SourceBatch]:
        """Yield the rows that are neither stored nor rejected already."""
        fingerprinter = Fingerprinter(
            self._writer.key, plan.table, numbers_duplicates=not plan.config.id_columns
        )
        may_delete = self.is_comparing and self._config.is_upsert and len(stored) > 0
        for frame in split_frames(frames):
            self.compared_row_count += frame.height
            fingerprints = fingerprinter.compute_fingerprints(frame)
            is_new = ~stored.match(fingerprints)
            if may_delete and is_new.any():
                self._keep_ids_of_invalid_rows(frame.filter(is_new), plan)
            if not self._retry:
                is_new &= ~rejected.match(fingerprints)
            if is_new.any():
                yield create_batch(frame.filter(is_new), fingerprints[is_new], self._table.columns, plan)

    def _keep_ids_of_invalid_rows(self, frame: pl.DataFrame, plan: TablePlan) -> None:
        """A row whose update is rejected still exists, so its stored version must not be deleted."""
        typed, reasons = TypeConverter(plan)(plan.normalize_column_names(frame))
        inexact = create_batch(frame, np.arange(frame.height), self._table.columns, plan).rejected["_row"]
        if len(indexes := pl.concat([reasons.is_not_null().arg_true().cast(pl.Int64), inexact])):
            masked = BatchTransformer(plan, self._writer.key).mask(typed[indexes])[0]
            self._kept_ids.append(masked.select(map(select_column, plan.config.id_columns)))

    def _find_removed_rows(self, stored: FingerprintSet, rejected: FingerprintSet) -> RemovedRows:
        predicate, config = None, self._config
        # With an id and mode = "append", the lake keeps the rows that the source has pruned.
        if (config.is_upsert or not config.id_columns) and len(unmatched := stored.get_unmatched()):
            predicate = IS_FROM_DATABASE & pl.col("_row").is_in(pl.Series(unmatched).implode())
            if self._kept_ids:
                kept_ids = pl.concat(self._kept_ids).to_struct().implode()
                predicate &= ~pl.struct(map(select_column, config.id_columns)).is_in(kept_ids).fill_null(
                    False
                )
        return RemovedRows(predicate, pl.DataFrame({"_source": SOURCE, "_row": rejected.get_unmatched()}))

    def read_rejected(self, plan: TablePlan, positions: pl.DataFrame) -> Iterator[SourceBatch]:
        return iter(())  # With `retry`, the comparison yields them.

    def get_checkpoint(self) -> Checkpoint:
        return self._checkpoint.to_json()

    def acknowledge(self) -> None:
        if self._slot:
            self._slot.acknowledge(self._writer.name)

    def close(self) -> None:
        self._resources.close()


def _is_comparison_due(previous: CursorPosition, current: CursorPosition) -> bool:
    """A cursor misses an update that leaves it alone, and an erasure hides a delete from the row count."""
    age_seconds = current.compared_at - previous.compared_at
    return not 0 <= age_seconds < _COMPARISON_INTERVAL_SECONDS or previous.erasures != current.erasures


def _mark_operation(batch: SourceBatch, operation: str) -> SourceBatch:
    return replace(batch, frame=batch.frame.with_columns(pl.lit(operation).alias(OPERATION)))
