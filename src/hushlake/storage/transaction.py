"""The transaction that builds a table's next commit."""

from collections.abc import Callable

import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.catalog.table_state import get_table_state
from hushlake.config.groups import COMPUTED_GROUP_PREFIX
from hushlake.config.tables import CHANGE_COLUMNS, ORDER, POSITION
from hushlake.errors import HushlakeError
from hushlake.lake import Change, Table, stage_row_removal
from hushlake.storage.upsert.merge import ChangeMerger, MergeCounts, MergeTarget
from hushlake.transform.batch import Batch


class Transaction:
    """The next commit: a table's state and files, and changes to its side tables."""

    def __init__(
        self,
        name: str,
        table: Table,
        get_side_table: Callable[[str], Table],
        merger: ChangeMerger | None,
        rejected_path: str,
    ) -> None:
        """`merger` is for an upsert table."""
        self._name, self._table, self._get_side_table = name, table, get_side_table
        self.merger, self._rejected_path = merger, rejected_path
        self.state = get_table_state(table)
        self.schema = pl.Schema(table.schema)
        self.change = Change()
        self.side_changes: dict[str, Change] = {}
        self.replace = self._has_decisions = False

    def set_plan(self, plan: TablePlan) -> None:
        """Record the plan under which rows are added."""
        stored = plan.to_state()
        self.state.columns, self.state.pii = stored["columns"], stored["pii"]
        self.state.sequence_origin = plan.config.sequence or plan.config.change_format

    def append(self, batch: Batch) -> None:
        first_arrival = self.state.arrivals
        if batch.events.height:
            arrival = pl.int_range(
                first_arrival, first_arrival + batch.events.height, dtype=pl.Int64, eager=True
            ).alias("_arrival")
            events = batch.events.with_columns(arrival)
            stored = events.drop(*CHANGE_COLUMNS, ORDER, strict=False) if self.merger else events
            for name, dtype in stored.schema.items():
                if self.schema.setdefault(name, dtype) != dtype:
                    raise HushlakeError(
                        f"Column {name!r} is stored as {self.schema[name]}, and would now be {dtype}. "
                        f"Set its type, and run `hushlake rebuild {self._name}`."
                    )
            if self.merger:
                self.merger.add(events)
            else:
                self.change.add.append(self._table.stage(events))
            for path, rows in batch.aligned_rows.items():  # An update or a delete has a null row.
                self._append_to_side_table(path, rows.with_columns(arrival).drop_nulls("_row"))
            self._has_decisions |= bool(batch.aligned_rows)
            self.state.arrivals += events.height
        for path, rows in batch.side_rows.items():
            if path.startswith(
                COMPUTED_GROUP_PREFIX
            ):  # At most one record per event, so `_arrival` increases here too.
                self._append_to_side_table(
                    path, rows.with_columns(_arrival=pl.int_range(first_arrival, first_arrival + rows.height))
                )
            else:
                self._append_to_side_table(path, rows)
        self.state.too_late += batch.late_count
        counts = self.state.masked
        self.state.masked = counts | {
            name: counts.get(name, 0) + n for name, n in batch.masked_counts.items()
        }

    def delete_rows(self, predicate: pl.Expr, sequence: str | None = None) -> None:
        """In an upsert table, delete the stored rows that match, unless this commit upserts their ids.

        With `sequence`, a row that a later change has written remains.
        """
        assert self.merger is not None
        if self._table.rows:
            self.merger.add_fallback_deletes(
                self._table.scan().filter(predicate), self.state.arrivals, sequence
            )
            self.state.arrivals += 1

    def merge_changes(self) -> MergeCounts:
        """Stage an upsert table's files after the appended changes. A commit does it for any that remain."""
        if self.merger is None or self.merger.first_arrival is None:
            return MergeCounts()
        first_arrival = self.merger.first_arrival
        target = MergeTarget(
            self._name, self._table, self.change, self.state, self._open_side_table, self._rejected_path
        )
        counts = self.merger.merge(target, self.schema)
        if counts.applied or self._has_decisions:
            self.state.upsert_id = list(self.merger.id_columns)
        else:  # To its followers, the table has not changed.
            self.state.arrivals = first_arrival
        return counts

    def _open_side_table(self, path: str) -> tuple[Table, Change]:
        return self._get_side_table(path), self.side_changes.setdefault(path, Change())

    def remove(self, predicate: pl.Expr) -> int:
        """Remove stored rows by their position, also from each side table that has positions. Count them."""
        removal = stage_row_removal(self._table, predicate)
        self.change = Change([*removal.add, *self.change.add], removal.remove)
        for path in self.state.sides:
            side_table = self._get_side_table(path)
            if set(POSITION) <= set(side_table.schema):
                self._remove_from_side_table(path, predicate)
        if self.change.remove:
            self.state.generation += 1
            self.state.purge = True  # A truncated address or card may have escaped detection.
            self.record_change("taken back")
        return sum(file.rows for file in removal.remove) - sum(file.rows for file in removal.add)

    def remove_side_rows(self, path: str, positions: pl.DataFrame) -> None:
        """Remove a side table's stored rows at `positions`. Rows that this transaction appended remain."""
        is_listed = pl.struct(POSITION).is_in(positions.select(POSITION).to_struct().implode())
        self._remove_from_side_table(path, is_listed)

    def _remove_from_side_table(self, path: str, predicate: pl.Expr) -> None:
        change = stage_row_removal(self._get_side_table(path), predicate)
        change.add += self.side_changes.get(path, Change()).add
        self.side_changes[path] = change

    def record_change(self, kind: str) -> None:
        """Record for `verify` that earlier decisions saw rows that have since been changed or removed."""
        self.state.changed = self.state.changed | {kind: self.state.arrivals}

    def _append_to_side_table(self, path: str, rows: pl.DataFrame) -> None:
        if rows.height:
            self.side_changes.setdefault(path, Change()).add.append(self._get_side_table(path).stage(rows))
