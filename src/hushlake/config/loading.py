"""hushlake.toml, read and checked whole."""

import tomllib
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError, model_validator

from hushlake.config.groups import GroupConfig, StoreLocation
from hushlake.config.masking import PiiConfig
from hushlake.config.models import FeatureConfig, ModelConfig
from hushlake.config.references import validate_references
from hushlake.config.releases import PeriodBudget, ReleaseConfig
from hushlake.config.roles import Role, check_roles
from hushlake.config.search import SearchConfig
from hushlake.config.section import Name, Section
from hushlake.config.tables import TableConfig
from hushlake.errors import HushlakeError
from hushlake.tables import read_text

FILE = "hushlake.toml"
VERSION = 1
_TOO_DEEP = f"{FILE} nests too deeply, or has an endless number. Fix it."


class BudgetConfig(Section):
    epsilon: float = Field(gt=0, allow_inf_nan=False)
    delta: float = Field(0, ge=0, lt=1)
    composition: Literal["basic", "gaussian"] = "basic"

    @model_validator(mode="after")
    def _validate_delta(self) -> Self:
        if self.composition == "gaussian" and not self.delta:
            raise ValueError('composition = "gaussian" needs a delta above 0, such as 1e-5')
        return self


class Config(Section):
    version: int
    lake: str = "lake"
    engine: Literal["local", "spark"] = "local"
    key: str = Field("file:.hushlake/key", pattern="^(file|env):.")
    budget: BudgetConfig | None = None
    period_budget: PeriodBudget | None = None
    pii: PiiConfig = PiiConfig()
    tables: dict[Name, TableConfig] = {}
    features: dict[Name, FeatureConfig] = {}
    groups: dict[Name, GroupConfig] = {}
    online_store: StoreLocation | None = None
    models: dict[Name, ModelConfig] = {}
    releases: dict[Name, ReleaseConfig] = {}
    search: SearchConfig | None = None
    roles: dict[Name, Role] = {}

    @model_validator(mode="after")
    def _validate_group_names(self) -> Self:
        if shared := sorted(self.groups.keys() & {*self.tables, *self.features}):
            raise ValueError(f"group {shared[0]!r} has the name of a table or a feature set; rename it")
        return self

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        validate_references(self.tables)
        return self

    @model_validator(mode="after")
    def _validate_roles(self) -> Self:
        check_roles(self.roles, self.tables, self.groups)
        return self


def load(directory: Path) -> Config:
    if not (directory / FILE).is_file():
        raise HushlakeError(
            f"There is no {FILE} in {directory}. Start a project with `hushlake init SOURCE`."
        )
    return parse(read_text(directory / FILE))


def parse(text: str) -> Config:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise HushlakeError(f"{FILE} is not valid TOML: {error}.") from None
    except RecursionError, ValueError:
        raise HushlakeError(_TOO_DEEP) from None
    if isinstance(document.get("version"), int) and document["version"] > VERSION:
        raise HushlakeError(f"{FILE} is for a newer hushlake. Upgrade to open it.")
    try:
        return Config.model_validate(document)
    except RecursionError:
        raise HushlakeError(_TOO_DEEP) from None
    except ValidationError as error:
        problems = (
            f"{'.'.join(str(part) for part in problem['loc'] if part != '[key]') or 'top level'}: "
            f"{problem['msg'].removeprefix('Value error, ')}"
            for problem in error.errors()
        )
        raise HushlakeError(f"In {FILE}, " + "\n  ".join(problems)) from None
