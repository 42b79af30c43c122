"""How `stats` and `release` show and save a release."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from hushlake import dp, tables
from hushlake.cli.output import pluralize, print_table
from hushlake.dp.release_data import WARNING_MARK
from hushlake.errors import HushlakeError
from hushlake.releases.costs import cost_to_dict
from hushlake.releases.ledger import Published

_NOT_PRIVATE_WARNING = (
    "NOT PRIVATE: the true_ columns are exact. They are for the data's owner; do not publish them."
)


def check_outputs(output: str | None, chart: Path | None, inputs: list[str]) -> None:
    """Refuse what could not be saved, before anything is spent."""
    if output:
        tables.check_output_path(output, *inputs)
        with tempfile.TemporaryDirectory() as directory:
            tables.write(pl.DataFrame({"trial": [0]}), Path(directory, Path(output).name or "-"))
    if chart and chart.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise HushlakeError("The name after --chart must end in .png, .svg or .pdf.")


@dataclass(frozen=True)
class ReleaseOutput:
    """One release, or the periods of one report, with the true values if the owner asked for them."""

    parts: list[Published]
    true_values: list[pl.DataFrame] | None

    def _concat_periods(self, frames: list[pl.DataFrame]) -> pl.DataFrame:
        if not self.parts[0].period:
            return frames[0]
        name = "period" + "_" * any("period" in frame.columns for frame in frames)
        dated = [
            frame.select(pl.repeat(part.period, pl.len(), dtype=pl.String).alias(name), pl.all())
            for part, frame in zip(self.parts, frames, strict=True)
        ]
        return pl.concat(dated, how="diagonal_relaxed")

    @property
    def table(self) -> pl.DataFrame:
        return self._concat_periods([part.table for part in self.parts])

    @property
    def comparison_table(self) -> pl.DataFrame:
        if self.true_values is None:
            return self.table
        frames = [
            part.table.hstack([true_table[name].alias(f"true_{name}") for name in part.columns])
            for part, true_table in zip(self.parts, self.true_values, strict=True)
        ]
        return self._concat_periods(frames)

    def to_dict(self) -> dict[str, Any]:
        details = [
            {
                "released_at": part.released_at,
                "fresh": part.fresh,
                "outdated": part.outdated,
                "cost": cost_to_dict(part.cost),
                "warnings": part.warnings,
                "column_warnings": part.column_warnings,
                "explain": part.explain(),
            }
            for part in self.parts
        ]
        first = self.parts[0]
        by_period = {
            "periods": {
                p.period: period_details for p, period_details in zip(self.parts, details, strict=True)
            }
        }
        return {
            **({"name": first.name} if first.name else {}),
            "private": self.true_values is None,
            "rows": self.comparison_table.to_dicts(),
            **(by_period if first.period else details[0]),
        }

    def print(self, explain: bool) -> None:
        last, paid = self.parts[-1], [part for part in self.parts if part.fresh]
        if self.true_values is not None:
            print(_NOT_PRIVATE_WARNING)
        warned_columns = {name for part in self.parts for name in part.column_warnings}
        table = self.comparison_table.rename({name: f"{name} {WARNING_MARK}" for name in warned_columns})
        print_table(table, title=last.name)
        print()
        for warning in dict.fromkeys(warning for part in self.parts for warning in part.warnings):
            columns = {
                name: None
                for part in self.parts
                for name, texts in part.column_warnings.items()
                if warning in texts
            }
            print(f"Warning: {warning}" + (f" {WARNING_MARK} {', '.join(columns)}" if columns else ""))
        if last.period:
            cost = f" at {paid[-1].cost} each" if paid else ""
            if paid and paid[-1].query.joint_cost:
                cost = f", covered by the whole report's charge of {paid[-1].query.joint_cost}"
            print(f"{pluralize(len(paid), 'new period')}{cost}; {len(self.parts) - len(paid):,} stored.")
        elif paid:
            print(f"Released now, for {last.cost}. Each _low to _high is a 95% interval.")
        else:
            print(f"Stored on {last.released_at:%Y-%m-%d %H:%M} UTC, so it is free. --refresh spends again.")
        if any(part.outdated for part in self.parts):
            print(f"[releases.{last.name}] has been edited since. Only --refresh applies the edit.")
        if explain:
            print(f"\n{last.explain()}\n")

    def save(self, output: str | None, chart: Path | None) -> None:
        """The file holds only the release, so it is always safe to publish."""
        if output:
            tables.write(self.table, output)
        if chart:
            release = self.parts[-1]
            if release.period:
                joint_costs = {part.query.joint_cost for part in self.parts if part.query.joint_cost}
                separate_costs = [part.cost for part in self.parts if not part.query.joint_cost]
                cost = sum([*joint_costs, *separate_costs], dp.Cost())
                query = release.query.replace(
                    by=("period", *release.query.by), public_partitions=None, **vars(cost)
                )
                findings = tuple(dict.fromkeys(finding for part in self.parts for finding in part.findings))
                release = replace(
                    release, query=query, table=self.table, findings=findings, reduced_cost=None
                )
            release.plot(
                chart,
                title=release.name,
                true_values=self._concat_periods(self.true_values) if self.true_values else None,
            )
