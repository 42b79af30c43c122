"""Incremental windows over a stream, whose results equal those of a backfill."""

import threading
from datetime import timedelta
from os import PathLike
from typing import Any, Self

import polars as pl

from hushlake.errors import HushlakeError
from hushlake.features import labels
from hushlake.features.clock import EventTimeClock
from hushlake.features.formulas import Columns, Types
from hushlake.features.history import Time, filter_required_history, to_ticks
from hushlake.features.journal import WindowJournal
from hushlake.features.plan import FeaturePlan, require_columns
from hushlake.features.query import FeatureQuery, find_column
from hushlake.features.state import WindowState
from hushlake.tables import to_frame
from hushlake.tables.column_batch import BoolArray, ColumnBatch, as_series
from hushlake.tables.types.times import MICROSECOND, TIMESTAMP

_INTERRUPTED = "These windows were interrupted in the middle of a change. Open them again."


class LiveWindows:
    """Created by `FeatureSet.online`. Thread-safe: calls are serialised by a lock.

    Each update validates its input, then writes the journal, then changes the in-memory state. An error
    therefore has no effect, and after a crash the journal holds either the complete batch or none of it.
    """

    def __init__(
        self,
        query: FeatureQuery,
        directory: str | PathLike[str] | None,
        history: Any,
        lateness: timedelta | float,
    ) -> None:
        self._lateness = _parse_lateness(lateness)
        self._query, self._clock, self._lock, self._unusable_reason = (
            query,
            EventTimeClock(),
            threading.Lock(),
            "",
        )
        self._state: WindowState | None = None
        self.too_late_mask: BoolArray | None = None
        """Which events of the last batch were too late, or None if none was."""
        self._journal: WindowJournal | None = None
        journal = None if directory is None else WindowJournal(directory, query.definition)
        try:
            for kind, frame in journal.read_records() if journal else ():
                self._replay(kind, frame)
            self._journal = journal
            if history is not None and self._state is None:
                self._add("history", ColumnBatch.from_frame(to_frame(history)), compute_results=False)
        except HushlakeError:
            if journal:
                journal.close()
            raise

    @property
    def too_late(self) -> int:
        """The number of events that arrived more than `lateness` behind the stream. They are still stored."""
        return self._clock.too_late

    @property
    def held(self) -> int:
        """The number of rows in memory. An event counts once per PARTITION BY list."""
        with self._lock:
            return sum(len(windows.store) for windows in self._state.windows) if self._state else 0

    def push(self, events: Any) -> pl.DataFrame:
        """Add `events`, and return the features that a backfill of all events so far would give them."""
        return self.push_rows(ColumnBatch.from_frame(to_frame(events))).frame

    def push_rows(self, events: ColumnBatch) -> ColumnBatch:
        with self._lock:
            return self._add("events", events, compute_results=True)

    def reveal(self, events: Any) -> int:
        """Apply labels to earlier events. Return the number matched; the others have expired or not
        arrived.
        """
        if not self._query.known_at:
            raise HushlakeError("This feature set has no labels. Name them with `known_at`.")
        frame = to_frame(events)
        with self._lock:
            plan, state = self._resolve_schema(frame.schema)
            require_columns(
                [plan.time, *labels.get_identity_columns(plan), *plan.label_columns], frame.schema
            )
            columns = plan.conform(frame)
            pairs = zip(state.windows, state.encode(columns, frame.height), strict=True)
            matches = [
                (windows, batch, labels.match_labels(windows, batch))
                for windows, batch in pairs
                if windows.grouping.labelled
            ]
            matched_rows = sorted({row for *_, match in matches for row in match["row"]})
            if matched_rows:
                self._begin_update(state, "labels", ColumnBatch(columns).frame[matched_rows].to_dict())
                for match in matches:
                    labels.write_labels(*match)
                self._unusable_reason = ""
            return len(matched_rows)

    def read(self, keys: Any, at: Time) -> pl.DataFrame:
        """Return the features of `keys` at time `at`, without adding an event.

        Event columns that `keys` lacks are null, and so are windows partitioned by a column that it lacks.
        """
        frame = to_frame(keys)
        with self._lock:
            known_types = self._state.plan.types if self._state else {}
            time = find_column(self._query.time, known_types) or self._query.time
            is_temporal = self._state.plan.is_temporal if self._state else not isinstance(at, int)
            read_time = to_ticks(at, is_temporal)
            dtype = TIMESTAMP if is_temporal else pl.Int64()
            times = pl.repeat(read_time, frame.height, dtype=pl.Int64, eager=True).cast(dtype)
            frame = frame.with_columns(times.cast(known_types.get(time, dtype)).alias(time))
            plan, state = self._resolve_schema(frame.schema)
            has_keys = [set(windows.grouping.keys) <= set(frame.columns) for windows in state.windows]
            if not any(has_keys):
                require_columns(state.windows[0].grouping.keys, frame.schema)
            columns = plan.conform(frame)
            for windows, has_key in zip(state.windows, has_keys, strict=True):
                results = windows.read(columns, frame.height, read_time)
                for name, values in results.items():
                    columns[name] = values if has_key else as_series(values).clear(frame.height)
            return plan.finish(frame, columns)

    def close(self) -> None:
        with self._lock:
            self._unusable_reason = "These windows are closed. Open them again with `online`."
            if self._journal:
                self._journal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _resolve_schema(self, schema: Types) -> tuple[FeaturePlan, WindowState]:
        if self._unusable_reason:
            raise HushlakeError(self._unusable_reason)
        return (self._state or WindowState.from_schema(self._query, schema)).resolve_schema(schema)

    def _begin_update(self, state: WindowState, kind: str, columns: Columns) -> None:
        """Journal an update. If KeyboardInterrupt or MemoryError interrupts the update, later calls raise."""
        if self._journal:
            self._journal.write((kind, ColumnBatch(columns).frame))
        self._state, self._unusable_reason = state, _INTERRUPTED

    def _add(self, kind: str, events: ColumnBatch, compute_results: bool) -> ColumnBatch:
        if (
            self._clock.events_until_sweep <= 0
            and kind == "events"
            and self._state
            and not self._unusable_reason
        ):
            self._sweep(self._state)
        schema = {name: values.dtype for name, values in events.columns.items()}
        plan, state = self._resolve_schema(schema)
        require_columns(
            (c for c in (plan.columns if compute_results else plan.types) if c not in plan.label_columns),
            schema,
        )
        columns = plan.conform(events)
        batches = state.encode(columns, events.height)
        if events.height:
            self._begin_update(state, kind, columns)
        lateness = self._get_lateness_ticks(plan) if kind == "events" else None
        self.too_late_mask = self._clock.record_times(batches[0].lanes[0], lateness)
        for windows, batch in zip(state.windows, batches, strict=True):
            columns |= windows.add(batch, compute_results)
        features = plan.select(events, columns) if compute_results else events
        self._unusable_reason = ""
        return features

    def _get_lateness_ticks(self, plan: FeaturePlan) -> int:
        """Return `lateness` in ticks. An integer time column is taken to be in seconds."""
        return self._lateness // (MICROSECOND if plan.is_temporal else timedelta(seconds=1))

    def _sweep(self, state: WindowState) -> None:
        """Drop expired rows. Journal replay sweeps at the same points, so it reproduces the state."""
        retention_start = self._clock.get_retention_start(self._get_lateness_ticks(state.plan))
        self._unusable_reason = _INTERRUPTED
        horizon = max(windows.expire(retention_start) for windows in state.windows)
        self._clock.record_sweep(horizon, max(len(windows.store) for windows in state.windows))
        self._unusable_reason = ""
        if self._journal:
            self._compact(self._journal, state.plan, retention_start)

    def _compact(self, journal: WindowJournal, plan: FeaturePlan, retention_start: int) -> None:
        events, label_frames = [pl.DataFrame(schema=plan.types)], [pl.DataFrame(schema=plan.types)]
        for kind, frame in journal.read_records():
            if kind != "clock":
                conformed = frame if frame.schema == plan.types else ColumnBatch(plan.conform(frame)).frame
                (label_frames if kind == "labels" else events).append(conformed)
        retained_events = filter_required_history(
            plan, pl.concat(events, rechunk=True).lazy(), retention_start
        ).collect()
        labelled = pl.concat(label_frames)
        labelled = labelled.filter(
            labelled[plan.time].alias("").is_in(retained_events[plan.time].alias("").implode())
        )
        records = [
            ("history", retained_events),
            ("labels", labelled),
            ("clock", self._clock.to_frame(retention_start)),
        ]
        journal.write(*records, replace=True)

    def _replay(self, kind: str, frame: pl.DataFrame) -> None:
        if kind == "clock":
            self._clock, retention_start = EventTimeClock.from_frame(frame)
            for windows in self._state.windows if self._state else ():
                windows.expire(retention_start)
        elif kind != "labels":
            self._add(kind, ColumnBatch.from_frame(frame), compute_results=False)
        elif frame.height:
            self.reveal(frame)


def _parse_lateness(lateness: timedelta | float) -> timedelta:
    try:
        duration = lateness if isinstance(lateness, timedelta) else timedelta(seconds=lateness)
    except TypeError, ValueError, OverflowError:
        raise HushlakeError(
            "`lateness` must be a timedelta, or a number of seconds that a timedelta can hold, such as 3600."
        ) from None
    if duration < timedelta(0):
        raise HushlakeError("`lateness` cannot be negative. Use 0 for a stream that is always in order.")
    return duration
