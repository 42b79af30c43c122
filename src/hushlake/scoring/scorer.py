"""Live windows and models. Each event is scored on the same features that training would compute for it."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import chain
from typing import Protocol

import numpy as np
import polars as pl

from hushlake.catalog.group_spec import Group
from hushlake.catalog.input_contract import InputContract
from hushlake.catalog.labels import Label
from hushlake.catalog.model_registry import ModelRegistry, ModelVersion
from hushlake.catalog.model_spec import ModelSpec
from hushlake.config.tables import POSITION
from hushlake.features import FeatureSet
from hushlake.groups.materialization import as_records
from hushlake.groups.online_sync import OnlineSync
from hushlake.lake import Table
from hushlake.models import Model
from hushlake.models.inputs import as_number
from hushlake.scoring.attribute_lookup import AttributeLookup
from hushlake.scoring.decision_log import BATCH_END, THRESHOLD
from hushlake.scoring.group_lookup import GroupLookup
from hushlake.scoring.missing_inputs import MISSING_INPUTS, find_present_values, mark_missing_inputs
from hushlake.storage.side_tables import get_decisions_path
from hushlake.tables.column_batch import AnyColumn, BoolArray, ColumnBatch, NumpyColumn
from hushlake.tables.columns import select_column
from hushlake.workspace.feature_sets import uses_column
from hushlake.workspace.workspace import Workspace


class Windows(Protocol):
    """What a scorer needs of `LiveWindows`, or of windows that another engine computes."""

    @property
    def too_late_mask(self) -> BoolArray | None: ...
    def push_rows(self, events: ColumnBatch, /) -> ColumnBatch: ...
    def reveal(self, events: pl.DataFrame) -> int: ...


@dataclass
class _WindowState:
    """A feature set's live windows, and the label reports that have been applied to them."""

    features: FeatureSet
    label: Label | None
    live: Windows | None = None
    reports: pl.DataFrame = field(default_factory=pl.DataFrame)


class Scorer:
    """The live versions of the models that read one table. Models that share SQL share its windows."""

    def __init__(self, workspace: Workspace, table: str) -> None:
        self._workspace, self._table = workspace, table
        self._registries = [ModelRegistry(workspace, name) for name in workspace.config.models]
        self.models: dict[str, tuple[ModelVersion, Model]] = {}
        self._windows: dict[tuple[str, Label | None], _WindowState] = {}
        self._label_tables: dict[str, Table] = {}
        self.published = [g for g in Group.list_for_table(workspace, table) if g.config.feed == "events"]
        self.from_files = False
        """Files join groups' histories. Live events ask the online store first."""
        self._online = OnlineSync(workspace)
        self._lookups: dict[tuple[str, str], GroupLookup] = {}
        self._attribute_lookups: dict[tuple[str, int], list[AttributeLookup]] = {}
        """By model and version."""
        self._config = workspace.config
        self._contracts: dict[str, InputContract] = {}
        self._choose_versions()

    def _choose_versions(self) -> None:
        live = [(item, item.get_live_version()) for item in self._registries]
        self.models = {
            item.name: (version, item.load_model(version.number))
            for item, version in live
            if version and version.spec.table == self._table
        }
        self._feature_sets_by_model = {
            name: _get_feature_sets(version.spec) for name, (version, _) in self.models.items()
        }
        sets = {
            key: features for item in self._feature_sets_by_model.values() for key, features in item.items()
        }
        sets |= {(group.feature_set.sql, None): group.feature_set for group in self.published}
        self._windows = {
            key: self._windows.get(key) or _WindowState(item, key[1]) for key, item in sets.items()
        }
        tables = {key[1].table for key in self._windows if key[1] and key[1].table}
        self._label_tables = {name: self._workspace.open_table(name) for name in tables}

    @property
    def computed_groups(self) -> list[Group]:
        """The groups whose windows are kept here."""
        fetched_names = {name for version, _ in self.models.values() for name in version.spec.groups}
        table_groups = Group.list_for_table(self._workspace, self._table)
        return [
            *self.published,
            *(group for group in table_groups if group.config.every and group.name in fetched_names),
        ]

    @property
    def label_columns(self) -> set[str]:
        """The table's own columns that declared models use as labels."""
        specs = (ModelSpec.from_config(self._workspace, model) for model in self._workspace.config.models)
        return {spec.label.name for spec in specs if spec.table == self._table and not spec.label.table}

    def is_stale(self) -> bool:
        """Return whether versions, labels or settings have changed. If so, call `refresh` before scoring."""
        watched = [*(registry.table for registry in self._registries), *self._label_tables.values()]
        watched += [lookup.table for lookups in self._attribute_lookups.values() for lookup in lookups]
        return sum(table.refresh() for table in watched) > 0 or self._config is not self._workspace.config

    def refresh(self, stored: pl.LazyFrame, since: datetime, lateness: timedelta) -> None:
        """Load promoted versions and new labels. `stored` is every event so far, in order of arrival."""
        self._choose_versions()
        self._config = self._workspace.config
        for name, (version, _) in self.models.items():
            version.validate(self._workspace)
            self._contracts[name] = InputContract.from_model_spec(self._workspace, name, version.spec)
        online = None if self.from_files else self._online
        self._lookups = {
            (name, key): self._lookups.get((name, key))
            or GroupLookup(self._workspace, name, self._table, key, online)
            for version, _ in self.models.values()
            for name, key in version.spec.groups.items()
        }
        for lookup in self._lookups.values():
            lookup.warm(stored, since, lateness)
        self._attribute_lookups = {
            (name, version.number): self._attribute_lookups.get((name, version.number))
            or [AttributeLookup(self._workspace, self._table, join) for join in version.spec.joins]
            for name, (version, _) in self.models.items()
        }
        for attribute_lookup in chain.from_iterable(self._attribute_lookups.values()):
            attribute_lookup.load()
        for windows in self._windows.values():
            label, previous_reports = windows.label, windows.reports
            if label and label.table:
                windows.reports = label.scan_reports(
                    self._workspace, self._table, self._label_tables[label.table]
                ).collect()
            if windows.live is None:
                history = None
                if stored.collect_schema():
                    events = self._attach_labels(windows, stored)
                    needed = map(select_column, windows.features.columns(events.collect_schema()))
                    history = windows.features.history(events.select(needed), since).collect()
                windows.live = windows.features.online(history=history, lateness=lateness)
            elif label and label.table:
                new_reports = windows.reports.join(previous_reports, "_id", "anti").lazy()
                events = label.attach(self._workspace, self._table, stored, new_reports).filter(
                    select_column(label.name) == 1
                )
                windows.live.reveal(
                    events.select(
                        map(select_column, windows.features.columns(events.collect_schema()))
                    ).collect()
                )

    def _attach_labels(self, windows: _WindowState, events: pl.LazyFrame) -> pl.LazyFrame:
        if windows.label is None:
            return events
        return windows.label.attach(self._workspace, self._table, events, windows.reports.lazy())

    def score(self, events: ColumnBatch) -> tuple[dict[str, ColumnBatch], dict[str, pl.DataFrame], int]:
        """Add events to the windows. Return decisions and group records by path, and the late-event count."""
        pushed, late_masks = {}, {}
        for key, windows in self._windows.items():
            assert windows.live is not None
            pushed[key] = windows.live.push_rows(self._with_labels(windows, events))
            if (late_mask := windows.live.too_late_mask) is not None:
                late_masks[key] = late_mask
        fetched = {key: ColumnBatch.from_frame(lookup(events.frame)) for key, lookup in self._lookups.items()}
        records = {
            group.path: as_records(group, events.frame, pushed[group.feature_set.sql, None].frame)
            for group in self.published
        }
        logs = {}
        for name, (version, model) in self.models.items():
            feature_rows = [pushed[key] for key in self._feature_sets_by_model[name]]
            feature_rows += [fetched[key] for key in version.spec.groups.items()]
            sources = {group: fetched[group, key] for group, key in version.spec.groups.items()}
            for attribute_lookup in self._attribute_lookups[name, version.number]:
                attributes = attribute_lookup(events.frame)
                sources[attribute_lookup.join.table] = ColumnBatch.from_frame(attributes)
                feature_rows.append(ColumnBatch.from_frame(attribute_lookup.get_features(attributes)))
            chosen = version.spec.select_inputs(events, feature_rows, self._workspace.key).columns
            inputs = {feature: as_number(values, feature) for feature, values in chosen.items()}
            scores = model.predict(ColumnBatch(inputs)).astype(np.float64)
            threshold = version.get_threshold(self._workspace)
            decision: dict[str, AnyColumn] = {
                "_version": NumpyColumn("small", np.full(len(scores), version.number, np.int32)),
                "_score": NumpyColumn("float", scores),
                "_flagged": NumpyColumn("bool", scores >= threshold),
            }
            if threshold != version.threshold:
                decision[THRESHOLD] = NumpyColumn("float", np.full(len(scores), threshold))
            if events.height > 1:
                decision[BATCH_END] = NumpyColumn("bool", np.arange(events.height) == events.height - 1)
            model_late_masks = [
                late_masks[key] for key in self._feature_sets_by_model[name] if key in late_masks
            ]
            markers = mark_missing_inputs(
                self._find_present_inputs(version, sources | {self._table: events}),
                np.logical_or.reduce(model_late_masks) if model_late_masks else None,
            )
            if markers is not None:
                decision[MISSING_INPUTS] = markers
            logs[get_decisions_path(name)] = ColumnBatch(
                {
                    **{position_column: events[position_column] for position_column in POSITION},
                    **decision,
                    **inputs,
                }
            )
        return logs, records, max((int(mask.sum()) for mask in late_masks.values()), default=0)

    def _find_present_inputs(
        self, version: ModelVersion, sources: dict[str, ColumnBatch]
    ) -> dict[str, BoolArray | None]:
        """Return which events have each column that the version requires of `sources`, by table or group."""
        return {
            required.label: find_present_values(sources[required.table][required.name], required.empty_texts)
            for required in self._contracts[version.name].columns
            if required.table in sources
            and required.name in sources[required.table].columns
            and not (required.is_optional or required.is_erased)
        }

    def _with_labels(self, windows: _WindowState, events: ColumnBatch) -> ColumnBatch:
        if windows.label is None:
            return events
        return ColumnBatch.from_frame(self._attach_labels(windows, events.frame.lazy()).collect())


def _get_feature_sets(spec: ModelSpec) -> dict[tuple[str, Label | None], FeatureSet]:
    label = spec.label
    return {
        (feature_set.sql, label if uses_column(feature_set, label.name) else None): feature_set
        for feature_set in spec.feature_sets.values()
    }
