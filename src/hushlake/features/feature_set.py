"""`FeatureSet`: window SQL that gives identical results for stored and live events."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from os import PathLike
from typing import TYPE_CHECKING, Any

import polars as pl

from hushlake.engines import Dataset, to_dataset
from hushlake.features.backfill import ARRIVAL, backfill_dataset
from hushlake.features.formulas import Types
from hushlake.features.history import Time, filter_required_history, to_ticks
from hushlake.features.plan import FeaturePlan, require_columns
from hushlake.features.query import FeatureQuery, parse_feature_sql
from hushlake.tables.options import check_timezone

if TYPE_CHECKING:
    from hushlake.features.live import LiveWindows

DEFAULT_LATENESS = timedelta(days=1)


@dataclass(frozen=True)
class FeatureSet:
    """Window SQL, fully validated at construction."""

    sql: str
    labels: tuple[tuple[str, str], ...] = ()
    timezone: str = "UTC"
    query: FeatureQuery = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "query", parse_feature_sql(self.sql, self.known_at, self.timezone))

    @classmethod
    def from_sql(
        cls, sql: str, known_at: Mapping[str, str] | None = None, timezone: str = "UTC"
    ) -> FeatureSet:
        """Parse `sql`. `known_at` maps each label column to the column with the time that it became known.

        `timezone` applies to expressions such as `hour(paid_at)`.
        """
        check_timezone(timezone)
        return cls(sql, tuple(sorted((known_at or {}).items())), timezone)

    @property
    def known_at(self) -> dict[str, str]:
        return dict(self.labels)

    @property
    def table(self) -> str:
        return self.query.table

    @property
    def names(self) -> tuple[str, ...]:
        """The outputs, without those that `*` passes through."""
        return tuple(name for name, _ in self.query.items if name != "*")

    @property
    def time(self) -> str:
        """The ORDER BY column."""
        return self.query.time

    @property
    def keys(self) -> tuple[tuple[str, ...], ...]:
        """Each distinct PARTITION BY list."""
        return self.query.keys

    def columns(self, schema: Types) -> list[str]:
        """Return the columns of `schema` that the SQL reads, in schema order."""
        return FeaturePlan(self.query, schema).columns

    def check(self, schema: Types) -> pl.Schema:
        """Validate the SQL against the types in `schema`, and return the output schema."""
        return FeaturePlan(self.query, schema).schema

    def backfill(self, events: Any) -> Any:
        """Return the SELECT's columns, with one row per event, in input order.

        An event's windows include all events with an earlier time, and the events with the same time that
        precede it in the input. A LazyFrame or Spark DataFrame gives a result of the same type; any other
        input gives a Polars DataFrame.
        """
        return (
            self.backfill_on(to_dataset(events).add_row_numbers(ARRIVAL), ARRIVAL)
            .restore_order(ARRIVAL)
            .to_native()
        )

    def timeless(self, events: pl.DataFrame) -> int:
        """Count the events with a null time. They are in no window, and their window results are null."""
        return events.get_column(FeaturePlan(self.query, events.schema).time).null_count()

    def backfill_on(self, events: Dataset, arrival: str) -> Dataset:
        """Backfill an unordered `Dataset`. The `arrival` column gives the row order, and is kept."""
        return backfill_dataset(self.query, events, arrival)

    def history(self, events: pl.LazyFrame, since: Time) -> pl.LazyFrame:
        """Return the stored rows that events at or after `since` can depend on, in input order."""
        rows = events.lazy()
        schema = rows.collect_schema()
        plan = FeaturePlan(self.query, self.query.pad_schema(schema))
        require_columns([plan.time, *(key for grouping in plan.groupings for key in grouping.keys)], schema)
        return filter_required_history(plan, rows, to_ticks(since, plan.is_temporal))

    def online(
        self,
        folder: str | PathLike[str] | None = None,
        history: Any = None,
        lateness: timedelta | float = DEFAULT_LATENESS,
    ) -> LiveWindows:
        """Return live windows initialised from `history`, which holds earlier events in arrival order.

        With `folder`, the state survives restarts, and `history` is used only if that directory holds no
        events. State is retained for events up to `lateness` behind the stream.
        """
        from hushlake.features.live import LiveWindows

        return LiveWindows(self.query, folder, history, lateness)
