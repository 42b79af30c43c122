"""A group's stored history: its records in the lake, their types, and the masking of their ids."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import polars as pl

from hushlake.catalog.group_spec import Group
from hushlake.catalog.table_plan import TablePlan
from hushlake.catalog.table_state import get_table_state
from hushlake.config.tables import POSITION
from hushlake.errors import HushlakeError, UnavailableError
from hushlake.features.records import (
    ARRIVAL,
    DELETED,
    WRITTEN_AT,
    RecordGroup,
    point_in_time,
    to_record_keys,
)
from hushlake.features.records.values import from_microseconds
from hushlake.lake import DataFile
from hushlake.pii.actions import build_action
from hushlake.storage.journal_checkpoints import list_table_segments, read_table_segments
from hushlake.storage.visibility import VisibleRows
from hushlake.storage.writer import TableWriter, load_unedited_plan
from hushlake.tables import ColumnType, apply_types, select_column
from hushlake.tables.types.parsing import DTYPES
from hushlake.tables.types.times import TIMESTAMP
from hushlake.transform import row_filter
from hushlake.transform.schema_inference import infer_pending_columns
from hushlake.transform.transformer import BatchTransformer

KNOWN_AT = "_known_at"


class GroupHistory:
    def __init__(self, group: Group) -> None:
        self.group, self.table = group, group.workspace.open_table(group.path)
        self._may_hold_erased = True

    def refresh(self) -> None:
        if self.table.refresh():
            for name in ("plan", "records", "served", "_id_masker"):
                self.__dict__.pop(name, None)

    @cached_property
    def plan(self) -> TablePlan:
        """The plan of the table that the records come out of."""
        workspace, name = self.group.workspace, self.group.table
        return load_unedited_plan(
            workspace,
            name,
            get_table_state(self.table if name == self.group.name else workspace.open_table(name)),
        )

    @property
    def has_final_types(self) -> bool:
        """Whether the types are final. They are found from the first records."""
        if self.group.config.feed == "puts":
            return not self.plan.pending
        return self.group.config.id in self.table.schema

    @cached_property
    def records(self) -> RecordGroup:
        group, config = self.group, self.group.config
        types: dict[str, Any] = dict(self.table.schema)
        if config.feed == "puts":
            types = dict(
                BatchTransformer(
                    infer_pending_columns(self.plan, pl.DataFrame()), group.workspace.key
                ).get_schema()
            )
        schema = {name: types.get(name, DTYPES["float"]) for name in group.features}
        schema = {config.id: types.get(config.id, "text"), **schema}
        # Each event of a burst publishes a total that includes those before it, even within one tick.
        return RecordGroup(group.name, config.id, group.time, schema, config.ttl, config.feed == "events")

    @cached_property
    def served(self) -> RecordGroup:
        """What the online store keeps: also when a record was written, where joins depend on that."""
        if not self.group.config.as_written:
            return self.records
        return replace(self.records, schema={**self.records.schema, KNOWN_AT: TIMESTAMP})

    def to_online_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """History rows in the columns of `served`."""
        names = (*self.served.schema, DELETED)
        return pl.DataFrame({name: rows[WRITTEN_AT if name == KNOWN_AT else name] for name in names})

    @property
    def version(self) -> str:
        """Changes when the stored records do, or the settings that decide each id's online record."""
        config, generation = self.group.config, self.table.state.get("generation", 0)
        return f"{self.table.id}:{generation}:{config.as_written}:{config.id}:{config.time}"

    @property
    def arrivals(self) -> int:
        return max((file.last + 1 for file in self.table.files if file.last is not None), default=0)

    def scan(self, files: Sequence[DataFile] | None = None, *more: str) -> pl.LazyFrame:
        """The records in the group's types, with the history's own columns."""
        return self._cast_records(self.table.scan(files), *more)

    def scan_visible(self) -> pl.LazyFrame:
        """`scan` without the erased and expired records that no writer has deleted yet."""
        group = self.group
        if group.config.feed == "puts":
            return self._cast_records(VisibleRows(group.workspace, group.name, self.table).scan())
        events = VisibleRows(group.workspace, group.table)
        records = events.remove_expired(self.scan())
        if not (events.has_pending_erasure and self.table.rows):
            return records
        key = select_column(ARRIVAL if group.config.feed == "events" else group.config.id)
        return records.join(events.scan_original_events().select(key), key, "semi")

    def hide_records(self, records: list[dict[str, Any] | None]) -> list[dict[str, Any] | None]:
        """Replace with None each online record that is expired or erased, and awaits deletion."""
        id, time = self.records.id, self.records.time
        if self._may_hold_erased:  # A request stored later is carried out by `forget` or by the server.
            self._may_hold_erased = VisibleRows(self.group.workspace, self.group.table).has_pending_erasure
        if self._may_hold_erased:
            hidden = (
                self.scan()
                .join(self.scan_visible(), ARRIVAL, "anti")
                .select(select_column(id), select_column(time))
            )
            erased = set(hidden.collect().rows())
            records = [
                None if record and (record[id], record[time]) in erased else record for record in records
            ]
        if (retention := self.plan.config.retention) is None:
            return records
        now = from_microseconds(row_filter.get_now_microseconds())
        return [None if record and now - record[time] > retention else record for record in records]

    def _cast_records(self, rows: pl.LazyFrame, *more: str) -> pl.LazyFrame:
        types = {**self.records.schema, DELETED: pl.Boolean, WRITTEN_AT: TIMESTAMP, ARRIVAL: pl.Int64}
        if not self.table.rows:
            return pl.LazyFrame(schema=types)
        stored = (select_column(name) if name in self.table.schema else pl.lit(None) for name in types)
        typed = (
            expression.cast(dtype).alias(name)
            for expression, (name, dtype) in zip(stored, types.items(), strict=True)
        )
        return rows.select(*typed, *more).with_columns(pl.col(DELETED).fill_null(False))

    def require_offline(self) -> None:
        if not self.group.config.offline:
            raise HushlakeError(f"Group {self.group.name!r} keeps no history. Remove its `offline = false`.")

    def read_by_keys(self, keys: pl.Series) -> pl.DataFrame:
        """Every record of these stored ids, in order of arrival."""
        is_requested = (
            select_column(self.group.config.id).cast(pl.String).is_in(keys.drop_nulls().unique().implode())
        )
        return self.scan_visible().filter(is_requested).sort(ARRIVAL).collect()

    def read_as_of(self, keys: pl.Series, times: pl.Series) -> pl.DataFrame:
        """For each stored id, the features of the record that was current at its time."""
        # The journal first: a record leaves it only once the lake has it.
        journal_rows = self.read_journal_rows()
        self.refresh()
        keys, records = to_record_keys(keys), self.records
        rows = self.read_by_keys(keys)
        if journal_rows:
            rows = pl.concat([rows, *journal_rows], how="diagonal_relaxed").drop(ARRIVAL, *POSITION)
            rows = rows.with_row_index(ARRIVAL)
        lookups = pl.DataFrame({records.id: keys, records.time: times})
        joined = point_in_time(lookups, rows, records, as_written=self.group.config.as_written)
        return pl.DataFrame([joined[name] for name in records.features])

    def read_journal_rows(self) -> list[pl.DataFrame]:
        """Acknowledged records that a running writer has not moved into the lake yet."""
        group = self.group
        segments = {} if group.config.feed == "batches" else read_table_segments(group.workspace, group.table)
        frames = (
            batch.events if group.config.feed == "puts" else batch.side_rows.get(group.path)
            for _, batches in segments.values()
            for batch in batches
        )
        return [rows for rows in frames if rows is not None and rows.height]

    def mask_ids(self, ids: Iterable[Any]) -> pl.Series:
        """Raw ids as they are stored. One that the id's type cannot hold is null."""
        return self._id_masker(to_record_keys(ids))

    @cached_property
    def _id_masker(self) -> Callable[[pl.Series], pl.Series]:
        id, key = self.group.config.id, self.group.workspace.key
        if (column_plan := self.plan.columns.get(id)) is None:
            return lambda raw: raw.clear(len(raw))
        if column_plan.type == "text" and column_plan.rule.keyed:  # The usual case needs no frame.
            return build_action(column_plan.rule, key)
        transformer = BatchTransformer(
            replace(self.plan, columns={id: column_plan}, pending={}, roles={}), key
        )
        types = {id: ColumnType(column_plan.type)}
        return lambda raw: to_record_keys(transformer.mask(apply_types(raw.to_frame(id), types)[0])[0][id])


def open_recovered_history(group: Group) -> GroupHistory:
    """Open the history after recovering a crashed writer's journal. A running writer has already recovered
    it.
    """
    if list_table_segments(group.workspace, group.table):
        with suppress(UnavailableError):
            TableWriter(group.workspace, group.table, "groups").close()
    return GroupHistory(group)


def select_current_records(rows: pl.LazyFrame, records: RecordGroup) -> pl.LazyFrame:
    """Select the latest row of each id, which may be a delete marker."""
    order = [select_column(records.time), pl.col(DELETED), pl.col(ARRIVAL)]
    return rows.sort(order, descending=[True, True, records.last_wins]).filter(
        select_column(records.id).is_first_distinct()
    )
