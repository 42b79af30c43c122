"""Edits of a model's settings that take effect only in a newly trained version."""

import logging
from typing import Any

from hushlake.catalog.input_contract import validate_optional_columns
from hushlake.catalog.model_registry import TRAINING_SETTINGS, ModelRegistry, ModelVersion
from hushlake.catalog.model_spec import ModelSpec
from hushlake.errors import HushlakeError
from hushlake.workspace.workspace import Workspace

log = logging.getLogger("hushlake")


def find_untrained_edits(workspace: Workspace, version: ModelVersion) -> list[str]:
    """Return the settings whose declared value differs from the one that `version` was trained with."""
    declared, trained = ModelSpec.from_config(workspace, version.name), version.spec
    values: dict[str, tuple[Any, Any]] = {
        "table": (declared.table, trained.table),
        "features": (_describe_features(declared), _describe_features(trained)),
        "computed": (declared.computed, trained.computed),
        "label": ((declared.label.table, declared.label.column), (trained.label.table, trained.label.column)),
        "label_wait": (declared.label.wait, trained.label.wait),
        "inputs": (declared.inputs or trained.inputs, trained.inputs),
    }
    current = workspace.config.models[version.name].model_dump(mode="json", include=TRAINING_SETTINGS)
    if current["threshold"] is not None:  # A declared threshold applies without training.
        del current["threshold"]
    values |= {name: (current[name], value) for name, value in version.settings.items() if name in current}
    edits = [f"models.{version.name}.{name}" for name, (new, old) in values.items() if new != old]
    for name, sql in trained.sql.items():
        if declared.sql.get(name, sql).split() != sql.split():
            edits.append(f"features.{name}.sql")
    return edits + ([f"tables.{trained.table}.timezone"] if declared.timezone != trained.timezone else [])


def _describe_features(spec: ModelSpec) -> tuple[object, ...]:
    return spec.sql.keys(), spec.groups, {join.table: join.keys for join in spec.joins}


def describe_untrained_edits(workspace: Workspace, version: ModelVersion) -> str | None:
    try:
        validate_optional_columns(workspace, version.name)
        edits = find_untrained_edits(workspace, version)
    except HushlakeError as error:  # `status` and a running server must tolerate invalid settings.
        return str(error)
    if not edits:
        return None
    return (
        f"{version.name}@{version.number} is live, and was trained with other values of {', '.join(edits)}. "
        f"To apply them, run `hushlake train {version.name}` and promote the new version."
    )


def log_untrained_edits(workspace: Workspace) -> None:
    for model in workspace.config.models:
        if (version := ModelRegistry(workspace, model).get_live_version()) and (
            text := describe_untrained_edits(workspace, version)
        ):
            log.warning("%s", text)
