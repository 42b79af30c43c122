"""Check that each decision's logged features equal a backfill of all events, or of those that had arrived."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from hushlake.catalog.model_registry import ModelRegistry
from hushlake.catalog.model_spec import ModelSpec
from hushlake.catalog.table_plan import get_stored_columns
from hushlake.catalog.table_state import get_table_state
from hushlake.catalog.tombstones import Tombstones
from hushlake.errors import HushlakeError
from hushlake.features import FeatureSet
from hushlake.features.plan import FeaturePlan
from hushlake.features.query import parse_feature_sql
from hushlake.scoring.decision_log import BATCH_END
from hushlake.storage.side_tables import get_decisions_path
from hushlake.storage.upsert.history import scan_original_events
from hushlake.tables import select_column
from hushlake.transform.event_times import get_event_times, to_microseconds
from hushlake.transform.row_filter import RowFilter
from hushlake.verify.replay import ARRIVAL, TIME, find_mismatches, replay
from hushlake.verify.report import Finding, report_failed, report_passed, report_unchecked
from hushlake.workspace.feature_sets import uses_column
from hushlake.workspace.workspace import Workspace

_SKEW, _LATE = "skew", "late"


def check(workspace: Workspace, model: str) -> Iterator[Finding]:
    log, registry = workspace.open_table(get_decisions_path(model)), ModelRegistry(workspace, model)
    if not log.rows:
        return
    versions = log.scan().select(pl.col("_version").unique().sort()).collect().to_series()
    for version in map(registry.get_version, versions):
        subject, spec = f"{model}@{version.number}", version.spec
        decisions = log.scan().filter(_version=version.number).sort(ARRIVAL).collect()
        try:
            history = _EventHistory(workspace, spec)
        except HushlakeError as error:
            if not any(kind.startswith("column ") for kind in _get_changes(workspace, spec.table)):
                raise
            yield report_unchecked("features", subject, f"A rebuild changed what its features read. {error}")
            continue
        stored = decisions.filter(pl.col(ARRIVAL).is_in(history.events[ARRIVAL].implode()))
        if orphan_count := decisions.height - stored.height:
            yield report_failed("features", subject, f"{orphan_count:,} decisions have no event in the lake.")
        inputs = [name for name in spec.inputs or () if name in stored]
        blank = pl.all_horizontal(True, *(select_column(name).is_null() for name in inputs))
        blanked = blank & (pl.col(ARRIVAL) < history.get_last_change_arrival(history.state.changed))
        logged = stored.remove(blanked)
        if count := stored.height - logged.height:
            yield report_unchecked(
                "features", subject, f"A rebuild cleared the features of {count:,} decisions."
            )
        if logged.is_empty():
            continue
        causes, skewed = history.classify_mismatches(logged, inputs)
        counts = Counter(causes.values())
        late, skew = counts.pop(_LATE, 0), counts.pop(_SKEW, 0)
        for reason, count in counts.items():
            yield report_unchecked(
                "features", subject, f"{count:,} decisions differ from a backfill, {reason}."
            )
        if skew:
            names = ", ".join(sorted(skewed))
            yield report_failed(
                "features",
                subject,
                f"Skew: {skew:,} decisions saw other values of {names} than a backfill gives.",
            )
        if others := sorted(set(inputs) - history.computed):
            yield report_unchecked(
                "features",
                subject,
                f"The inputs {', '.join(others)} come from groups or formulas, and were not computed again.",
            )
        scores = (
            registry.load_model(version.number).predict(logged)
            if len(inputs) == len(spec.inputs or ())
            else None
        )
        if scores is not None and (
            mismatch_count := int((~np.isclose(scores, logged["_score"].to_numpy(), atol=1e-5)).sum())
        ):
            yield report_failed(
                "features", subject, f"{mismatch_count:,} scores are not the model's for the logged features."
            )
        elif not skew:
            also = f", and {late:,} more what had arrived before late events did" if late else ""
            yield report_passed(
                "features",
                subject,
                f"{logged.height - len(causes):,} decisions saw what a backfill gives{also}.",
            )


def _get_changes(workspace: Workspace, table: str) -> dict[str, int]:
    return dict(get_table_state(workspace.open_table(table)).changed)


class _EventHistory:
    """A table's events, and what has happened to them since they were scored."""

    def __init__(self, workspace: Workspace, spec: ModelSpec) -> None:
        table = workspace.open_table(spec.table)
        self._spec, self._config, self.state = (
            spec,
            workspace.get_table_config(spec.table),
            get_table_state(table),
        )
        labels = spec.label.table
        self._labels_changed = bool(labels and get_table_state(workspace.open_table(labels)).expired) or bool(
            labels and _get_changes(workspace, labels).keys() - {"erased"}
        )
        self._row_filter = RowFilter(
            Tombstones(workspace), spec.table, self._config, get_stored_columns(self.state), self.state
        )
        rows = scan_original_events(workspace, spec.table, table).sort(ARRIVAL)
        if spec.windows_read_label:
            rows = spec.label.attach(workspace, spec.table, rows)
        schema = rows.collect_schema()
        column_names = [*spec.get_columns(schema), ARRIVAL, self._config.time, self._config.person]
        events = rows.select(select_column(name) for name in dict.fromkeys(column_names) if name).collect()
        self.events = events.with_columns(get_event_times(events, self._config).alias(TIME))
        self.computed = {
            *schema,
            *(name for feature_set in spec.feature_sets.values() for name in feature_set.names),
        }

    def get_last_change_arrival(self, kinds: Any) -> int:
        return max((self.state.changed.get(kind, 0) for kind in kinds), default=0)

    def classify_mismatches(self, logged: pl.DataFrame, inputs: list[str]) -> tuple[dict[int, str], set[str]]:
        """Return the cause of each mismatch with the backfill, by arrival number, and the names of the skewed
        features.
        """
        causes: dict[int, str] = {}
        batch_ends = logged.select(
            ARRIVAL, BATCH_END if BATCH_END in logged else pl.lit(True).alias(BATCH_END)
        )
        skewed, remaining_inputs = set[str](), set(inputs)
        for features in self._spec.feature_sets.values():
            names = [name for name in inputs if name in features.names]
            remaining_inputs -= set(names)
            events = self.events.select(
                map(select_column, features.columns(self.events.drop(ARRIVAL, TIME).schema))
            )
            final = features.backfill(events).with_columns(self.events[ARRIVAL])
            if (mismatches := find_mismatches(logged, final, names)).is_empty():
                continue
            set_causes = self._explain(features, logged.join(mismatches, ARRIVAL, "semi"), names, batch_ends)
            if _SKEW in set_causes.values():
                skewed_rows = mismatches.filter(
                    pl.col(ARRIVAL).is_in([a for a, cause in set_causes.items() if cause == _SKEW])
                )
                skewed |= {name for name in names if skewed_rows[name].any()}
            causes |= {
                arrival: cause for arrival, cause in set_causes.items() if causes.get(arrival) != _SKEW
            }
        for name in remaining_inputs & set(self.events.columns):
            unchanged_rows = logged.filter(
                pl.col(ARRIVAL) >= self.get_last_change_arrival([f"column {name}"])
            )
            if arrivals := find_mismatches(unchanged_rows, self.events, [name])[ARRIVAL].to_list():
                causes |= dict.fromkeys(arrivals, _SKEW)
                skewed.add(name)
        return causes, skewed

    def _explain(
        self, features: FeatureSet, logged: pl.DataFrame, names: list[str], batch_ends: pl.DataFrame
    ) -> dict[int, str]:
        plan = FeaturePlan(
            parse_feature_sql(features.sql, features.known_at, features.timezone),
            self.events.drop(ARRIVAL, TIME).schema,
        )
        events = self.events.join(batch_ends, ARRIVAL, "left", maintain_order="left")
        late, untried = replay(features, plan, events, logged, names)
        causes = dict.fromkeys(late, _LATE)
        for reason, predicate in self._list_unverifiable_causes(features, plan, names, untried).items():
            for arrival in self.events.filter(predicate).join(logged, ARRIVAL, "semi")[ARRIVAL]:
                causes.setdefault(arrival, reason)
        return dict.fromkeys(logged[ARRIVAL], _SKEW) | causes

    def _list_unverifiable_causes(
        self, features: FeatureSet, plan: FeaturePlan, names: list[str], untried: list[int]
    ) -> Mapping[str, pl.Expr]:
        """Return a predicate, by message, for each later change to a window that cannot be replayed."""
        state, config, arrival, time = self.state, self._config, pl.col(ARRIVAL), pl.col(TIME)
        touched = arrival < self.get_last_change_arrival(["erased"])
        if (person := config.person) and all(person in grouping.keys for grouping in plan.groupings):
            touched &= (
                select_column(person)
                .cast(pl.String)
                .is_in(self._row_filter.list_tombstoned_values(self.events[person], person))
            )
        edits = ["taken back", *(f"column {name}" for name in plan.columns)]
        causes = {
            "and an erasure has touched their windows": touched,
            "and rows in their windows were rewritten since": arrival < self.get_last_change_arrival(edits),
            "with more late events in their windows than can be replayed": arrival.is_in(untried),
        }
        if state.expired:
            reach = max(grouping.max_time_range for grouping in plan.groupings)
            by_rows = any(grouping.max_row_range for grouping in plan.groupings)
            causes["and their windows reach past the retention"] = (
                time < (state.expired_before or 0) + reach
            ) | by_rows
        if state.too_late:
            is_too_late = time < time.cum_max() - to_microseconds(config.lateness)
            causes["having come too late for the live windows"] = is_too_late
        label = self._spec.label
        if label.table and uses_column(features, label.name):
            events = self.events.select(map(select_column, plan.columns))
            unlabelled = events.with_columns(pl.lit(0, pl.Int64).alias(label.name))
            backfills = (
                features.backfill(variant).with_columns(self.events[ARRIVAL])
                for variant in (events, unlabelled)
            )
            labelled = find_mismatches(next(backfills), next(backfills), names)[ARRIVAL].implode()
            causes["and labels in their windows may have been loaded after them"] = arrival.is_in(labelled)
            if self._labels_changed:
                causes["and labels have expired or been rewritten since"] = pl.lit(True)
        return causes
