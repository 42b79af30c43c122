"""The contents of a release. Every value is noisy or public, and the field names are stored."""

from dataclasses import dataclass, field

import polars as pl

from hushlake.dp.blocks import ContributionLimit, TotalLimit
from hushlake.dp.cost import Cost
from hushlake.dp.metrics import Bounds
from hushlake.dp.query import Query

WARNING_MARK = "(!)"
"""Shown beside a number or a column name that has a warning."""


@dataclass(frozen=True)
class BoundsFinding:
    """A message about how bounding changed the data."""

    text: str
    warning: bool = False
    columns: tuple[str, ...] = ()
    """The columns whose numbers it concerns. Empty if it concerns the release as a whole."""


@dataclass(frozen=True)
class BudgetStep:
    """One use of the budget."""

    purpose: str
    """"formats", "types", "bounds", "check", "selection" or "values"."""
    share: float
    noise: str = "laplace"
    scale: float | None = None
    """The scale of the noise on each slot, in rows."""
    columns: tuple[str, ...] = ()
    kind: str | None = None
    """The kind of block. For "formats": the file's index, the option and the choice, joined by colons."""
    limit: ContributionLimit | None = None
    bounds: Bounds | None = None
    threshold: float | None = None
    total_limit: TotalLimit | None = None
    centre: float = 0.0
    """The value that was subtracted from each row before `total_limit` was applied."""


@dataclass(frozen=True, eq=False, repr=False)
class ReleaseData:
    query: Query
    person: str
    table: pl.DataFrame
    """The keys, sorted, then each metric with its 95% interval as `_low` and `_high`."""
    steps: tuple[BudgetStep, ...]
    findings: tuple[BoundsFinding, ...]
    reduced_cost: Cost | None = field(default=None, kw_only=True)
    """The cost so far, if the release stopped because there were too few people to choose bounds."""

    @property
    def cost(self) -> Cost:
        return self.reduced_cost or self.query.cost

    @property
    def keys(self) -> list[str]:
        return self.table.columns[: len(self.query.by)]

    @property
    def columns(self) -> list[str]:
        """The metrics' columns, without their intervals."""
        return self.table.columns[len(self.query.by) :: 3]

    @property
    def warnings(self) -> list[str]:
        """The findings that affect how the numbers may be used. Display them with the table."""
        return [finding.text for finding in self.findings if finding.warning]

    @property
    def column_warnings(self) -> dict[str, list[str]]:
        """The `warnings` of each column whose true values may lie outside their intervals."""
        warnings = {
            name: [finding.text for finding in self.findings if finding.warning and name in finding.columns]
            for name in self.columns
        }
        return {name: texts for name, texts in warnings.items() if texts}
