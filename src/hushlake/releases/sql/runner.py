"""`query`: answer a SELECT on the project's ledger."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from hushlake import dp
from hushlake.config.roles import Role
from hushlake.dp.composition import GaussianCost
from hushlake.dp.release_data import BoundsFinding
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.lake import retry_on_purged_file
from hushlake.maintenance.completion import audit_read_job
from hushlake.releases.budget import audit_charge, get_lifetime_budget, open_ledger
from hushlake.releases.costs import Quota, cost_to_dict
from hushlake.releases.ledger import Ledger, Published
from hushlake.releases.matching import ReleaseRequest
from hushlake.releases.sql.operators import PERSON
from hushlake.releases.sql.output import SUFFIXES, build_result
from hushlake.releases.sql.partitions import list_public_partitions
from hushlake.releases.sql.statement import Statement, compile_statement
from hushlake.releases.sql.tables import TableCatalog
from hushlake.releases.table_source import summarize_spending
from hushlake.workspace.workspace import Workspace

QUERY_OPTIONS = (
    "delta",
    "max_partitions_contributed",
    "max_contributions_per_partition",
    "max_contributions",
)
_SUBTOTAL_WARNING = "Subtotals add up the released groups only, so they omit the groups that were too small."


@dataclass(frozen=True)
class SqlRequest:
    sql: str
    epsilon: float
    options: dict[str, Any]
    """Arguments of `dp.Query`, from `QUERY_OPTIONS`."""
    refresh: bool = False
    role: Role | None = None
    """Its tables and columns are the only ones that exist. None: all."""
    quota: Quota | None = None


class PreparedQuery:
    """A SELECT that has been validated without reading a private row."""

    def __init__(self, workspace: Workspace, request: SqlRequest) -> None:
        for name in request.options.keys() - set(QUERY_OPTIONS):
            raise build_unknown_name_error("option", name, QUERY_OPTIONS)
        budget = get_lifetime_budget(workspace)
        catalog = TableCatalog(workspace, request.role)
        self._request, self.table_names = request, catalog.table_names
        self.statement = statement = compile_statement(request.sql, catalog)
        # Sorted, so that the order of the SELECT's items does not make it a new query.
        keys, metrics = (
            sorted(statement.keys),
            [statement.measures[name].metric for name in sorted(statement.measures)],
        )
        can_select = bool(budget.total.delta) and request.options.get("delta") != 0
        partitions = list_public_partitions(statement, can_select) if metrics else None
        query = dp.Query(
            keys, metrics, public_partitions=partitions, epsilon=request.epsilon, **request.options
        )
        if query.selects and not can_select:
            raise HushlakeError(
                "Finding the groups in the data needs a delta above 0, in the budget too, such as 1e-6. "
                "Or list each key's values with WHERE key IN (…), or group by a public table's column."
            )
        self._columns = [*keys, *(metric.column for metric in metrics if metric.column)]
        self._empty_table = dp.PrivateTable(self.read_rows(read_private=False), PERSON, budget)
        (self.query,) = self._empty_table.check([query])
        build_result(statement, _build_empty_release_table(statement))

    @property
    def person(self) -> str:
        assert self.statement.rows.subject
        return self.statement.rows.subject.person

    def read_rows(self, read_private: bool = True) -> pl.DataFrame:
        """NOT PRIVATE: return the input of the aggregation."""
        return self.statement.rows.operator.execute(self._columns, read_private).collect()

    def build_ledger_request(self) -> ReleaseRequest:
        """The stored answer precedes post-processing, so another alias, ratio, HAVING or ORDER BY is free."""
        query, quota = self.query, self._request.quota

        def draw(_: Sequence[dp.Release]) -> dp.Release:
            budget = dp.Budget(query.cost.epsilon, query.cost.delta)
            return dp.PrivateTable(self.read_rows(), PERSON, budget).run([query])[0]

        # Like a new private row, a new row of a public table does not make it a new query.
        settings = query.replace(public_partitions=None if query.public_partitions is None else []).to_json()
        return ReleaseRequest(
            json.dumps(["sql", sorted(self.statement.rows.signature), settings]),
            query.cost,
            draw,
            gaussian_cost=GaussianCost.from_query(query),
            refresh=self._request.refresh,
            role=quota.role if quota else None,
            asker=quota.token_name if quota else None,
            sealed=True,  # Only a caller who may ask the query can then read its answer.
        )

    def describe_plan(self) -> dict[str, Any]:
        partitions = self.query.public_partitions
        try:
            noise = self._empty_table.dry_run(self.query).to_dicts()
        except HushlakeError:  # The bounds are chosen from the rows, so the noise is not known yet.
            noise = None
        return {
            "person": self.person,
            "tables": self.table_names,
            "keys": [self.statement.rows.columns[name].label for name in self.statement.keys],
            "aggregates": list(dict.fromkeys(measure.label for measure in self.statement.measures.values())),
            "public_partitions": None if partitions is None else len(partitions),
            "noise": noise and [row | {"column": self._restore_labels(row["column"])} for row in noise],
            "warnings": self._list_warnings(),
            "cost": cost_to_dict(self.query.cost),
        }

    def _list_warnings(self) -> list[str]:
        has_subtotals = any(len(keys) < len(self.statement.keys) for keys in self.statement.grouping_sets)
        return [
            *sorted(self.statement.rows.warnings),
            *[_SUBTOTAL_WARNING] * (has_subtotals and self.query.selects),
        ]

    def _restore_labels(self, text: str) -> str:
        for measure in self.statement.measures.values():
            if measure.metric.column:
                text = text.replace(measure.release_column, measure.label)
        return self.statement.rows.restore_labels(text)

    def build_release(self, stored: Published) -> Published:
        """Return the SELECT's result from its stored release."""
        table, keys, sources = build_result(self.statement, stored.table)
        findings = [
            replace(
                finding,
                text=self._restore_labels(finding.text),
                columns=tuple(name for name in sources if sources[name].intersection(finding.columns)),
            )
            for finding in stored.findings
        ]
        findings += [BoundsFinding(text, warning=True) for text in self._list_warnings()]
        return replace(
            stored,
            query=stored.query.replace(by=keys, public_partitions=None),
            person=self.person,
            table=table,
            steps=tuple(
                replace(step, columns=tuple(map(self._restore_labels, step.columns))) for step in stored.steps
            ),
            findings=tuple(findings),
        )


def _build_empty_release_table(statement: Statement) -> pl.DataFrame:
    schema = {name: statement.rows.columns[name].dtype for name in statement.keys}
    for measure in statement.measures.values():
        schema |= {measure.release_column + suffix: pl.Float64() for suffix in SUFFIXES}
    return pl.DataFrame(schema=schema)


def _prepare_query(workspace: Workspace, request: SqlRequest) -> tuple[PreparedQuery, Ledger]:
    try:
        return PreparedQuery(workspace, request), open_ledger(workspace, workspace.key, request.quota)
    except RecursionError:
        raise HushlakeError("The query has too many computed columns and steps. Split it up.") from None


def run_query(workspace: Workspace, request: SqlRequest) -> Published:
    """Return the stored answer to `request`, or charge the ledger and compute it."""
    # With `query`, a refusal is logged without its message, which could repeat a literal.
    with audit_read_job(workspace, "release", query=request.sql) as entry:
        prepared, stored = _answer_query(workspace, request)
        entry |= summarize_spending([stored]) | {"tables": prepared.table_names}
    return prepared.build_release(stored)


@retry_on_purged_file
def _answer_query(workspace: Workspace, request: SqlRequest) -> tuple[PreparedQuery, Published]:
    prepared, ledger = _prepare_query(workspace, request)
    on_charge = partial(audit_charge, workspace, tables=prepared.table_names)
    return prepared, ledger.answer([prepared.build_ledger_request()], on_charge)[0]


@retry_on_purged_file
def preview_query(workspace: Workspace, request: SqlRequest) -> dict[str, Any]:
    """Describe the plan of `request` and what it would be charged now. No private row is read."""
    prepared, ledger = _prepare_query(workspace, request)
    return prepared.describe_plan() | {
        "charge": cost_to_dict(ledger.compute_charge([prepared.build_ledger_request()]))
    }
