"""Train a model on the lake: each event with the features that it would have seen."""

from dataclasses import replace
from datetime import UTC, datetime

import polars as pl

from hushlake import models
from hushlake.catalog.file_names import get_stored_names
from hushlake.catalog.group_spec import Group
from hushlake.catalog.input_contract import InputContract, validate_optional_columns
from hushlake.catalog.model_registry import ModelRegistry, ModelVersion
from hushlake.catalog.model_spec import ModelSpec
from hushlake.catalog.table_state import get_table_state
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.groups.history import GroupHistory
from hushlake.groups.materialization import materialize
from hushlake.groups.online_sync import OnlineSync
from hushlake.maintenance.completion import audit_read_job
from hushlake.scoring.attribute_lookup import AttributeLookup
from hushlake.scoring.group_lookup import GroupLookup
from hushlake.storage.visibility import VisibleRows
from hushlake.storage.writer import load_unedited_plan
from hushlake.tables.column_batch import ColumnBatch
from hushlake.tables.columns import select_column
from hushlake.workspace.workspace import Workspace


def train(workspace: Workspace, name: str) -> ModelVersion:
    with audit_read_job(workspace, "train", model=name) as audit_details:
        version = _train(workspace, name)
        audit_details |= {"version": version.number, "table": version.spec.table}
    return version


def _train(workspace: Workspace, name: str) -> ModelVersion:
    spec, config = ModelSpec.from_config(workspace, name), workspace.config.models[name]
    inputs, labels, times = build_training_set(workspace, spec)
    spec = replace(spec, inputs=tuple(inputs.columns))
    _validate_input_columns(workspace, InputContract.from_model_spec(workspace, name, spec))
    settings = models.Settings(
        **config.model_dump(include=set(models.Settings.__dataclass_fields__), exclude_none=True)
    )
    model = models.train(inputs, labels, times, settings)
    return ModelRegistry(workspace, name).add(spec, model)


def _validate_input_columns(workspace: Workspace, contract: InputContract) -> None:
    validate_optional_columns(workspace, contract.model)
    contract.validate_masking()
    for name in dict.fromkeys(required.table for required in contract.columns):
        if (table := workspace.open_table(name)).rows:
            contract.validate_values(
                name, table.scan(), table.scan(), get_stored_names(get_table_state(table))
            )


def build_training_set(workspace: Workspace, spec: ModelSpec) -> tuple[pl.DataFrame, pl.Series, pl.Series]:
    """Inputs, labels and times of the events that are old enough to have their label."""
    table = workspace.open_loaded_table(spec.table)
    time = str(load_unedited_plan(workspace, spec.table, get_table_state(table)).config.time)
    reports, label_cutoff = None, None
    if spec.label.table:
        visible = VisibleRows(workspace, spec.label.table)
        label_rows, label_cutoff = visible.scan(verify_checksums=True), visible.cutoff
        reports = spec.label.scan_reports(workspace, spec.table, visible.table, label_rows)
    visible_events = VisibleRows(workspace, spec.table, table)
    rows = visible_events.scan_original_events(verify_checksums=True).sort("_arrival")
    rows = spec.label.attach(workspace, spec.table, rows, reports)
    if spec.label.table:
        marked = rows.filter(select_column(spec.label.name) == 1)
        if (
            marked.select(select_column(str(workspace.get_table_config(spec.table).id)).is_duplicated().any())
            .collect()
            .item()
        ):
            raise HushlakeError(
                f"Labels are matched by id, but several people's events in {spec.table!r} share a labelled "
                "one. Give both tables an id that is unique, such as an `expr` that joins two columns."
            )
    upsert_id = get_table_state(table).upsert_id or []
    required_columns = dict.fromkeys(
        [*spec.get_columns(rows.collect_schema()), time, spec.label.name, spec.label.known_at, *upsert_id]
    )
    if missing := next((name for name in required_columns if name not in rows.collect_schema()), None):
        raise HushlakeError(
            f"Set `joins` of the model's groups. {build_unknown_name_error('column', missing, table.schema)}"
        )
    events = (
        rows.select(map(select_column, required_columns)).filter(select_column(time).is_not_null()).collect()
    )
    feature_frames = [features.backfill(events) for features in spec.feature_sets.values()]
    for name, key in spec.groups.items():
        if (group := Group.from_project(workspace, name)).config.feed == "batches" and group.config.every:
            materialize(group)
            with OnlineSync(workspace) as online:
                online.sync(GroupHistory(group))
        lookup = GroupLookup(workspace, name, spec.table, key)
        lookup.history.require_offline()
        if not (lookup.history.read_journal_rows() or workspace.open_table(group.path).rows):
            raise HushlakeError(f"Group {name!r} has no records to learn from. Put or materialise some.")
        feature_frames.append(lookup(events))
    for join in spec.joins:
        attribute_lookup = AttributeLookup(workspace, spec.table, join)
        feature_frames.append(attribute_lookup.get_features(attribute_lookup(events)))
    inputs = spec.select_inputs(
        ColumnBatch.from_frame(events), [*map(ColumnBatch.from_frame, feature_frames)], workspace.key
    ).frame
    labels, times = events[spec.label.name], events[time].cast(pl.Datetime("us", "UTC"))
    if upsert_id and not spec.label.table:  # The outcome is the latest label, unlike the inputs.
        ids, label = [select_column(name) for name in upsert_id], select_column(spec.label.name)
        current = visible_events.scan().select(*ids, label)
        updated = events.lazy().select(ids).join(current, ids, "left", maintain_order="left")
        labels = updated.select(label).collect().to_series().fill_null(labels)
    if spec.label.wait is None:
        return inputs, labels, times
    # Labels are complete only up to the latest event or label report in the lake.
    now = datetime.now(UTC)
    observed_times = pl.concat([times, events[spec.label.known_at]]) if spec.label.table else times
    is_mature = times + spec.label.wait <= (observed_times.filter(observed_times <= now).max() or now)
    if not is_mature.any():
        raise HushlakeError(
            f"No event is older than label_wait, {spec.label.wait}, so none can be used for training yet."
        )
    if label_cutoff is not None:  # An earlier event whose label has expired would count as negative.
        is_mature &= times.dt.epoch("us") >= label_cutoff
        if not is_mature.any():
            raise HushlakeError(
                f"No event is both older than label_wait and within the `retention` of label table "
                f"{spec.label.table!r}. Lengthen that `retention`, or load later events."
            )
    return inputs.filter(is_mature), labels.filter(is_mature), times.filter(is_mature)
