"""`Release`: the result of a query, which can be explained, plotted and stored."""

import base64
import io
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from hushlake.dp.blocks import ContributionLimit, TotalLimit
from hushlake.dp.cost import Cost
from hushlake.dp.explain import explain_release
from hushlake.dp.keys import from_json_values, to_json_values
from hushlake.dp.query import Query
from hushlake.dp.release_data import WARNING_MARK, BoundsFinding, BudgetStep, ReleaseData
from hushlake.errors import HushlakeError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VERSION = 1


@dataclass(frozen=True, eq=False, repr=False)
class Release(ReleaseData):
    """The result of a query. All of it is safe to publish."""

    def explain(self) -> str:
        """Describe the budget allocation, the bounds applied, and whether they probably truncated data."""
        return explain_release(self)

    def plot(
        self,
        path: str | Path | None = None,
        *,
        title: str | None = None,
        true_values: pl.DataFrame | None = None,
    ) -> Figure:
        """Chart each metric with its interval, and save it if given a path.

        With `true_values`, from `PrivateTable.true_values`, the chart is not private, and says so.
        """
        from hushlake.dp.chart import plot_release

        return plot_release(self, path, title, true_values)

    def to_json(self) -> str:
        schema = self.table.clear().write_ipc_stream(None).getvalue()
        stored = {
            "version": VERSION,
            "query": json.loads(self.query.to_json()),
            "person": self.person,
            "schema": base64.b64encode(schema).decode(),
            "table": {column.name: to_json_values(column) for column in self.table},
            "steps": [asdict(step) for step in self.steps],
            "findings": [asdict(finding) for finding in self.findings],
        }
        if self.reduced_cost:
            stored["reduced_epsilon"] = str(self.reduced_cost.epsilon)
        return json.dumps(stored, allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> Release:
        try:
            stored = json.loads(text)
            if stored["version"] > VERSION:
                raise HushlakeError("This release was stored by a newer hushlake. Upgrade to read it.")
            schema = pl.read_ipc_stream(io.BytesIO(base64.b64decode(stored["schema"]))).schema
            table = pl.DataFrame(
                [from_json_values(name, stored["table"][name], dtype) for name, dtype in schema.items()]
            )
            for step in stored["steps"]:
                step["columns"] = tuple(step["columns"])
                step["limit"] = step["limit"] and ContributionLimit(**step["limit"])
                step["bounds"] = step["bounds"] and tuple(step["bounds"])
                step["total_limit"] = step.get("total_limit") and TotalLimit(**step["total_limit"])
            steps = tuple(BudgetStep(**step) for step in stored["steps"])
            findings = tuple(
                BoundsFinding(**finding | {"columns": tuple(finding.get("columns", ()))})
                for finding in stored["findings"]
            )
            query = Query.from_json(json.dumps(stored["query"]))
            reduced_cost = Cost(stored["reduced_epsilon"]) if "reduced_epsilon" in stored else None
            return cls(query, stored["person"], table, steps, findings, reduced_cost=reduced_cost)
        except ValueError, KeyError, TypeError, pl.exceptions.PolarsError:
            raise HushlakeError("This is not a stored release. Give the text of Release.to_json().") from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Release) and self.to_json() == other.to_json()

    def __repr__(self) -> str:
        table = self.table.rename({name: f"{name} {WARNING_MARK}" for name in self.column_warnings})
        with pl.Config(tbl_cols=30, tbl_rows=30, tbl_width_chars=200):
            warnings = [f"{WARNING_MARK} {text}" for text in self.warnings]
            return "\n".join([f"Release at {self.cost}", str(table), *warnings])
