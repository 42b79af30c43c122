"""A model's label, and when each became known."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import polars as pl

from hushlake.catalog.table_plan import get_stored_columns
from hushlake.catalog.table_state import get_table_state
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.lake import Table
from hushlake.tables.columns import select_column
from hushlake.workspace.workspace import Workspace


def find_label_key(workspace: Workspace, label_table: str, events: str) -> str | None:
    """Return the column that names a label's event: one that references the events' `id`, or else `id`."""
    config, target = (
        workspace.get_table_config(label_table),
        f"{events}.{workspace.get_table_config(events).id}",
    )
    referencing = [name for name, column in config.columns.items() if column.references == target]
    return referencing[0] if referencing and config.id not in referencing else config.id


@dataclass(frozen=True)
class Label:
    """A column of the events, or a table whose `id` names an event and whose `time` is when it was reported.

    In such a table a row marks its event as positive, or only does so if `column` is true.
    """

    table: str | None
    column: str | None
    wait: timedelta | None

    @classmethod
    def from_config(cls, workspace: Workspace, model: str, events: str) -> Self:
        config, tables = workspace.config.models[model], workspace.config.tables
        table, _, name = config.label.partition(".")
        if table not in tables or config.label in workspace.get_table_config(events).columns:
            return cls(None, config.label, config.label_wait)
        if table == events:
            return cls(None, name, config.label_wait)
        if not (find_label_key(workspace, table, events) and tables[table].time and tables[events].id):
            raise HushlakeError(
                f"Labels in {table!r} are matched to events by id. Set `id` there and in {events!r}, "
                f"and set the `time` of {table!r} to the column that says when a label became known."
            )
        if config.label_wait is None:
            raise HushlakeError(
                f'Say how long the labels of model {model!r} take to arrive, as in label_wait = "30d". '
                "Younger events are left out of training."
            )
        return cls(table, name or None, config.label_wait)

    @property
    def name(self) -> str:
        """What window SQL calls it."""
        return self.column or str(self.table)

    @property
    def known_at(self) -> str:
        return f"_{self.name}_known_at"

    def attach(
        self, workspace: Workspace, table: str, events: pl.LazyFrame, reports: pl.LazyFrame | None = None
    ) -> pl.LazyFrame:
        """Add the label and its `known_at` to events, in their order."""
        config = workspace.get_table_config(table)
        if self.table is None:
            if self.name not in (schema := events.collect_schema()):
                raise build_unknown_name_error(
                    "label column or table", self.name, [*schema, *workspace.config.tables]
                )
            known_time = select_column(str(config.time)).cast(pl.Datetime("us", "UTC")) + (
                self.wait or timedelta(0)
            )
            return events.with_columns(known_time.alias(self.known_at))
        reports = (
            self.scan_reports(workspace, table, workspace.open_table(self.table))
            if reports is None
            else reports
        )
        joined = events.drop(self.name, strict=False).join(
            reports,
            left_on=select_column(str(config.id)).cast(pl.String),
            right_on="_id",
            how="left",
            maintain_order="left",
        )
        positive = select_column(self.known_at).is_not_null().cast(pl.Int64).alias(self.name)
        return joined.drop("_id", strict=False).with_columns(positive)

    def scan_reports(
        self, workspace: Workspace, table: str, stored: Table, rows: pl.LazyFrame | None = None
    ) -> pl.LazyFrame:
        """`_id` and `known_at` of each event that the label table, or its `rows`, marks as positive."""
        if not stored.rows:
            return pl.LazyFrame(schema={"_id": pl.String, self.known_at: pl.Datetime("us", "UTC")})
        label_config, event_config = (
            workspace.get_table_config(str(self.table)),
            workspace.get_table_config(table),
        )
        key = str(find_label_key(workspace, str(self.table), table))
        ids = [
            get_stored_columns(get_table_state(stored))[key],
            get_stored_columns(get_table_state(workspace.open_table(table))).get(str(event_config.id)),
        ]
        if len({id_column.rule if id_column.rule.keyed else None for id_column in ids if id_column}) > 1:
            raise HushlakeError(
                f"The ids of {table!r} and {self.table!r} are masked differently, so no label would match. "
                "Give both columns the same `pii` and `action`."
            )
        rows = stored.scan() if rows is None else rows
        if self.column is not None:
            dtype = stored.schema.get(self.column)
            if dtype is None or not (dtype.is_numeric() or dtype == pl.Boolean):
                raise HushlakeError(
                    f"Table {self.table!r} needs a column {self.column!r} of 0 and 1, or of booleans."
                )
            rows = rows.filter(select_column(self.column).cast(pl.Boolean))
        known_time = (
            select_column(str(label_config.time))
            .cast(pl.Datetime("us", "UTC"))
            .fill_null(pl.datetime(9999, 1, 1, time_zone="UTC"))
        )
        return rows.group_by(select_column(key).cast(pl.String).alias("_id")).agg(
            known_time.min().alias(self.known_at)
        )
