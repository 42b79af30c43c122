"""The [releases] section, and the budget for each period."""

from datetime import date
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from hushlake.config.section import Duration, Section

Every = Literal["day", "week", "month"]
_NON_QUERY_SETTINGS = {"table", "lookup", "partitions_from", "every", "start", "end", "wait", "budget"}


class PeriodBudget(Section):
    """What reports may spend on the rows of each calendar period. It has no limit over a lifetime."""

    every: Every
    epsilon: float = Field(gt=0, allow_inf_nan=False)
    delta: float = Field(0, ge=0, lt=1)


class ReleaseConfig(Section):
    table: str | None = None
    lookup: list[str] = []
    """Tables with one row per person, whose columns the release may use."""
    partitions_from: str | None = None
    """Another release, whose keys serve as the public partitions."""

    # The arguments of `dp.Query`. With `metrics = []` only the partitions are selected.
    by: list[str] = []
    metrics: list[str] = ["count"]
    where: str | None = None
    public_partitions: list[Any] | None = None
    max_partitions_contributed: int | None = None
    max_contributions_per_partition: int | None = None
    max_contributions: int | None = None
    sample_rows: bool = False
    min_people: int | None = None
    noise: str | None = None
    bounds_share: float | None = None
    epsilon: float | None = Field(None, gt=0, allow_inf_nan=False)
    delta: float | None = None
    weight: float | None = Field(None, gt=0, allow_inf_nan=False)

    every: Every | None = None
    start: date | None = None
    end: date | None = None
    """The last day of the last period."""
    wait: Duration | None = None
    """How long after its end a period is closed. Default: the table's lateness."""
    budget: Literal["lifetime", "period"] = "lifetime"

    @property
    def query(self) -> dict[str, Any]:
        return self.model_dump(exclude=_NON_QUERY_SETTINGS)

    @property
    def text(self) -> str:
        """The declaration's JSON, to detect edits. It omits the report's range, which changes no answer."""
        return self.model_dump_json(exclude_defaults=True, exclude={"start", "end", "wait"})

    @field_validator("by", "metrics", "lookup", mode="before")
    @classmethod
    def _wrap_single_value(cls, raw_value: object) -> object:
        return [raw_value] if isinstance(raw_value, str) else raw_value

    @model_validator(mode="after")
    def _validate_settings(self) -> Self:
        has_schedule = self.start or self.end or self.wait is not None or self.budget == "period"
        problems = {
            "give what it costs, such as epsilon = 0.25, or else a weight": (self.epsilon is None)
            == (self.weight is None),
            "give public_partitions or partitions_from, not both": self.partitions_from
            and self.public_partitions is not None,
            "`every` needs the first day, such as start = 2026-01-01: the rows must not decide it": self.every
            and not self.start,
            'start, end, wait and budget = "period" need `every`: "day", "week" or "month"': has_schedule
            and not self.every,
            "a report that recurs needs epsilon, not a weight": self.every and self.weight,
        }
        for message, is_violated in problems.items():
            if is_violated:
                raise ValueError(message)
        return self
