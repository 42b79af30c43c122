"""Recompute from the lake the features of events whose Flink windows differ from the table.

Flink keeps counting erased events, and never saw the events that came from files. Each recomputation reads
only the history of the affected events' keys.
"""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property

import polars as pl

from hushlake.features import FeatureSet
from hushlake.features.flink import FlinkWindowCall
from hushlake.features.frames import UNBOUNDED
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.tables import select_column
from hushlake.transform.row_filter import RowFilter

_MAX_TIME = 2**63 - 1


class WindowCorrector:
    def __init__(self, live: StreamingIngestor) -> None:
        self._live = live
        self._erasure_count = -1
        self._erased_until: dict[tuple[str, bool], int] = {}
        """By column, and by whether whole rows were erased: the last erased event time, in microseconds."""

    def correct_features(
        self,
        features: FeatureSet,
        calls: Sequence[FlinkWindowCall],
        events: pl.DataFrame,
        outputs: pl.DataFrame,
    ) -> tuple[pl.DataFrame, pl.Series]:
        """Return `outputs` with the affected events' rows recomputed, and a mask of those events."""
        row_filter = self._refresh_erasures()
        conditions = [self._build_condition(call, events, row_filter, features.time) for call in calls]
        is_affected = events.with_columns(pl.any_horizontal(False, *conditions).alias("match"))["match"]
        if not is_affected.any():
            return outputs, is_affected
        exact = self._backfill(features, events, events.filter(is_affected))
        corrected = (exact[name].zip_with(is_affected, outputs[name]) for name in outputs.columns)
        return pl.DataFrame(list(corrected)), is_affected

    def _refresh_erasures(self) -> RowFilter:
        writer = self._live.writer
        row_filter = writer.row_policy.get_row_filter(self._live.plan.columns)
        if row_filter.request_count != self._erasure_count:
            self._erasure_count, self._erased_until = row_filter.request_count, {}
            for slot, tombstones in writer.row_policy.tombstones.load_by_scope().items():
                if slot.table == writer.name or (slot.table is None and writer.name not in slot.known):
                    key = (slot.column, slot.kind != "mention")
                    self._erased_until[key] = max(self._erased_until.get(key, 0), *tombstones.values())
        return row_filter

    def _build_condition(
        self, call: FlinkWindowCall, events: pl.DataFrame, row_filter: RowFilter, time: str
    ) -> pl.Expr:
        is_bounded = not call.frame.by_rows and call.frame.start_offset != UNBOUNDED

        def covers(microseconds: int) -> pl.Expr:
            end = min(microseconds + call.frame.start_offset, _MAX_TIME) if is_bounded else _MAX_TIME
            return select_column(time).to_physical() <= end

        condition = pl.lit(False)
        if is_bounded and self._last_imported_time is not None:
            condition |= covers(self._last_imported_time)
        for (name, erases_rows), until in self._erased_until.items():
            if erases_rows and name in call.keys and not row_filter.needs_raw_values:
                erased_keys = row_filter.list_tombstoned_values(events[name], name)
                condition |= covers(until) & select_column(name).cast(pl.String).is_in(erased_keys).fill_null(
                    False
                )
            elif erases_rows or name in (*call.keys, *call.input_columns):
                # Nothing records which other keys, such as merchants, the erased rows had.
                condition |= covers(until)
        return condition

    @cached_property
    def _last_imported_time(self) -> int | None:
        """The time of the last stored event that did not come from Kafka, in microseconds."""
        config, table = self._live.plan.config, self._live.writer.table
        assert config.topic is not None
        topics = "|".join(re.escape(str(topic)) for topic in (config.topic.name, config.kafka.flink))
        time = select_column(str(config.time))
        imported = table.scan().filter(
            ~pl.col("_source").str.contains(rf"^(?:{topics})(?:~\d+)?/"), time <= datetime.now(UTC)
        )
        latest: int | None = imported.select(time.to_physical().max()).collect().item()
        return latest

    def _backfill(self, features: FeatureSet, events: pl.DataFrame, affected: pl.DataFrame) -> pl.DataFrame:
        """Features for all `events`, exact for the `affected` ones."""
        self._live.flush()
        shares_key = pl.any_horizontal(
            pl.all_horizontal(
                True,
                *(
                    select_column(key).is_in(affected[key].unique().implode(), nulls_equal=True)
                    for key in keys
                ),
            )
            for keys in features.keys
        )
        columns = [select_column(name) for name in features.columns(events.schema)]
        stored = self._live.writer.table.scan().filter(shares_key).select(*columns, "_arrival")
        since: datetime = affected.select(select_column(features.time).min()).item()
        history = features.history(stored, since).sort("_arrival").drop("_arrival").collect()
        outputs: pl.DataFrame = features.backfill(pl.concat([history, events.select(columns)]))
        return outputs.tail(events.height)
