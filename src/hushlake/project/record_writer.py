"""Put records: into the journal, which makes them durable, and then into the online store."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import polars as pl

from hushlake.catalog.group_spec import Group
from hushlake.catalog.table_plan import TablePlan
from hushlake.errors import HushlakeError, UnavailableError
from hushlake.features.records import WRITTEN_AT, to_record_keys
from hushlake.groups.history import KNOWN_AT, GroupHistory
from hushlake.groups.online_sync import OnlineSync
from hushlake.groups.times import as_cells, as_times
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.tables import RawBatch, to_frame
from hushlake.tables.column_batch import ColumnBatch
from hushlake.tables.types.mixed import flatten_mixed_column
from hushlake.transform.fast_path import MAX_EVENTS
from hushlake.transform.record_validation import add_write_time, reject_empty_ids
from hushlake.transform.transformer import MaskedBatch, SourceBatch

PUTS = "put"
"""The `_source` of records that were put."""


class RecordWriter(StreamingIngestor):
    """The one writer of a group that takes puts."""

    def __init__(self, group: Group, online: OnlineSync, job: str) -> None:
        if group.config.feed != "puts":
            raise HushlakeError(
                f"Group {group.name!r} is computed from feature set {group.config.features!r}, so its "
                "records cannot be put or deleted. Declare another group for them."
            )
        self._group, self._online, self._history = group, online, GroupHistory(group)
        self._is_store_stale = True
        super().__init__(group.workspace, group.name, job)
        try:
            self._next_row = self.open(PUTS) or 0
        except BaseException:
            self.close()
            raise

    def put(self, records: Any) -> int:
        """Store all of the records or, if one does not fit, none."""
        with self.lock_pipeline() as pipeline:
            result = (
                None
                if self._is_store_stale
                else self.ingest_small_batch(PUTS, _add_write_time(records), self._next_row)
            )
            if result is None:
                masked_batch = self._mask_records(self._to_raw_frame(records), pipeline.plan)
                if masked_batch.events.is_empty():
                    return 0
                if self._is_store_stale:  # On equal times the first record wins, so keep the order.
                    self.flush()
                    self._online.sync(self._history)
                result = self.accept(PUTS, masked_batch, self._next_row + masked_batch.events.height)
            stored = result.rows
            self._next_row, self._is_store_stale = (
                self._next_row + stored.height + result.rejected.height,
                True,
            )
            # The records are durable, so an error now would have them put twice. The store catches up.
            with suppress(UnavailableError):
                if self._group.config.online and stored.height:
                    self._put_online(stored)
                self._is_store_stale = False
        return stored.height

    def _mask_records(self, frame: pl.DataFrame, plan: TablePlan) -> MaskedBatch:
        rows = pl.int_range(self._next_row, self._next_row + frame.height, eager=True)
        masked_batch = self.prepare(
            add_write_time(
                plan, SourceBatch.from_raw_batch(RawBatch(frame, rows), PUTS, plan), self._group.config.id
            )
        )
        if masked_batch.events.height:
            masked_batch = reject_empty_ids(masked_batch, self._group.config.id)
        if masked_batch.rejected.height:
            _, row, reason = masked_batch.rejected.row(0)
            raise HushlakeError(f"Nothing was put. Fix record {row - self._next_row + 1}: {reason}.")
        return masked_batch

    def _put_online(self, stored: ColumnBatch) -> None:
        history, store = self._history, self._online.store
        if not history.has_final_types:
            history.refresh()
        if stored.height == 1:
            values = stored.row(0)
            store.put_one(history.served, values | {KNOWN_AT: values[WRITTEN_AT]})
        else:
            store.put(history.served, history.to_online_rows(stored.frame))

    def _to_raw_frame(self, records: Any) -> pl.DataFrame:
        """Raw columns in which ids and times are alike, whatever form they were given in."""
        if isinstance(records, Mapping):
            records = [records]
        columns: dict[str, Any]
        if isinstance(records, list | tuple):
            if not all(isinstance(record, Mapping) for record in records):
                raise HushlakeError("Give each record as a mapping from column names to values.")
            names = dict.fromkeys(name for record in records for name in record)
            columns = {str(name): [record.get(name) for record in records] for name in names}
            if records and not columns:
                raise HushlakeError("The record is empty. Give at least its id and its time.")
        else:
            columns = {
                name: cells.alias("") for name, cells in to_frame(records, mixed=True).to_dict().items()
            }
        config = self._group.config
        for name, column in config.table.columns.items():
            source = column.source or name
            if source in columns and name == config.id:
                ids = columns[source]
                columns[source] = to_record_keys(
                    flatten_mixed_column(ids) if isinstance(ids, pl.Series) else ids
                )
            elif source in columns and column.type == "timestamp" and column.format is None:
                columns[source] = as_times(columns[source], config.timezone)
        return pl.DataFrame({name: as_cells(values) for name, values in columns.items()})


def _add_write_time(records: Any) -> list[dict[str, Any]]:
    """Return a small list of dict `records` with `_written_at` added, or an empty list for any
    other input.
    """
    rows = [records] if isinstance(records, dict) else records
    if type(rows) is not list or len(rows) > MAX_EVENTS or not all(type(row) is dict for row in rows):
        return []
    now = {WRITTEN_AT: datetime.now(UTC)}
    return [row | now for row in rows]
