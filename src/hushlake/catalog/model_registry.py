"""A model's versions, kept in the lake, and which of them is live."""

from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

import polars as pl

from hushlake.catalog.group_spec import Group
from hushlake.catalog.input_contract import InputContract, validate_optional_columns
from hushlake.catalog.model_spec import ModelSpec, get_normalized_sql
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.lake import CommitConflictError
from hushlake.models import Model
from hushlake.workspace.workspace import Workspace

TRAINING_SETTINGS = {"inputs", "threshold", "monotone", "depth", "learning_rate", "rounds", "test_share"}


@dataclass(frozen=True)
class ModelVersion:
    name: str
    number: int
    spec: ModelSpec
    trained_at: str
    threshold: float
    metrics: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)
    """The declared `TRAINING_SETTINGS` at the time of training. Empty if that was before they were stored."""

    def get_threshold(self, workspace: Workspace) -> float:
        """Return the declared threshold, or else the one that the version was trained with."""
        return workspace.config.models[self.name].threshold or self.threshold

    def validate(self, workspace: Workspace) -> None:
        """Raise if a fetched group's SQL or an input's masking has changed since training."""
        for name, sql in self.spec.origins.items():
            if get_normalized_sql(Group.from_project(workspace, name)) != sql:
                raise HushlakeError(
                    f"The SQL of group {name!r} has changed since {self.name}@{self.number} was trained, so "
                    "its scores would be wrong. Undo the edit, or train and promote a new version."
                )
        InputContract.from_model_spec(workspace, self.name, self.spec).validate_masking()

    def summarize(self) -> dict[str, Any]:
        identity = {"version": self.number, "trained_at": self.trained_at, "threshold": self.threshold}
        return identity | self.metrics | {"features": list(self.spec.inputs or ())}


class ModelRegistry:
    def __init__(self, workspace: Workspace, name: str) -> None:
        if name not in workspace.config.models:
            raise build_unknown_name_error("model", name, workspace.config.models)
        self.name, self._workspace = name, workspace
        self.table = workspace.open_table(f"_models/{name}")

    def list_versions(self) -> list[ModelVersion]:
        return [
            ModelVersion(
                self.name,
                number,
                ModelSpec.from_state(entry["recipe"]),
                **{field: value for field, value in entry.items() if field != "recipe"},
            )
            for number, entry in enumerate(self.table.state.get("versions", []), 1)
        ]

    def get_version(self, number: int) -> ModelVersion:
        versions = self.list_versions()
        if not 1 <= number <= len(versions):
            raise build_unknown_name_error(
                f"version of model {self.name!r} numbered", str(number), (str(v.number) for v in versions)
            )
        return versions[number - 1]

    def get_live_version(self) -> ModelVersion | None:
        return self.get_version(self.table.state["live"]) if self.table.state else None

    def get_version_numbers(self) -> dict[str, list[int]]:
        """By table, the versions that score it. They share a log, in which positions are unique per table."""
        numbers: dict[str, list[int]] = {}
        for version in self.list_versions():
            numbers.setdefault(version.spec.table, []).append(version.number)
        return numbers

    def load_model(self, number: int) -> Model:
        stored = self.table.scan().filter(version=self.get_version(number).number).select("model").collect()
        return Model.from_json(stored.item())

    def add(self, spec: ModelSpec, model: Model) -> ModelVersion:
        config = self._workspace.config.models[self.name]
        entry = {
            "recipe": spec.to_state(),
            "trained_at": datetime.now(UTC).isoformat(timespec="seconds"),
            "threshold": model.threshold,
            "settings": config.model_dump(mode="json", include=TRAINING_SETTINGS),
            "metrics": asdict(model.metrics) | {"split_time": model.metrics.split_time.isoformat()},
        }
        chart = model.chart()
        while True:
            versions = [*self.table.state.get("versions", []), entry]
            row = pl.DataFrame({"version": [len(versions)], "model": [model.to_json()], "chart": [chart]})
            try:
                state = {"live": self.table.state.get("live", 1), "versions": versions}
                self.table.commit(state, [self.table.stage(row)], schema=row.schema)
                return self.get_version(len(versions))
            except CommitConflictError:
                self.table.refresh()

    def load_chart(self, number: int) -> bytes:
        return bytes(self.table.scan().filter(version=number).select("chart").collect().item())

    def promote(self, number: int) -> None:
        self.get_version(number).validate(self._workspace)
        self.table.commit(self.table.state | {"live": number})


def load_live_contracts(workspace: Workspace) -> list[InputContract]:
    contracts = []
    for model in workspace.config.models:
        if version := ModelRegistry(workspace, model).get_live_version():
            validate_optional_columns(workspace, model)
            contracts.append(InputContract.from_model_spec(workspace, model, version.spec))
    return contracts
