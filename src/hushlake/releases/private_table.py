"""`Project.private`: a private table whose questions are charged to the project's ledger."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from hushlake import dp
from hushlake.dp.cost import Amount
from hushlake.dp.cost_allocation import allocate_costs
from hushlake.dp.rows import LookupTable
from hushlake.releases.budget import audit_charge, get_lifetime_budget, open_ledger
from hushlake.releases.costs import Quota
from hushlake.releases.ledger import Ledger
from hushlake.releases.matching import ReleaseRequest
from hushlake.releases.personal_data import has_personal_data
from hushlake.releases.query_key import find_term_columns, iter_terms
from hushlake.releases.table_source import ProjectTable, ReleaseInput, create_request, summarize_spending
from hushlake.tables import as_text, select_column
from hushlake.workspace import audit
from hushlake.workspace.workspace import Workspace


@dataclass(frozen=True)
class LedgerAccountant:
    """The ledger, as the `dp.Accountant` of one table and its look-up tables."""

    workspace: Workspace
    ledger: Ledger
    total: dp.Cost
    rows: ReleaseInput
    refresh: bool
    lookups: tuple[LookupTable, ...] = ()

    @property
    def composition(self) -> str:
        return self.ledger.limits.composition

    def spend(self, queries: Sequence[dp.Query], compute: dp.Compute) -> list[dp.Release]:
        with audit.record_outcome(self.workspace, "release", table=self.rows.table) as entry:
            requests = [self.build_request(query, compute) for query in queries]
            published = self.ledger.answer(
                requests, partial(audit_charge, self.workspace, table=self.rows.table)
            )
            entry |= summarize_spending(published)
        return list(published)

    def compute_charge(self, queries: Sequence[dp.Query], compute: dp.Compute) -> dp.Cost:
        return self.ledger.compute_charge([self.build_request(query, compute) for query in queries])

    def build_request(self, query: dp.Query, compute: dp.Compute) -> ReleaseRequest:
        quota = self.ledger.limits.quota
        return create_request(
            query,
            self.rows,
            lookup_digest="".join(_hash_lookup(lookup, query) for lookup in self.lookups),
            draw=lambda _: compute([query])[0],
            refresh=self.refresh,
            role=quota.role if quota else None,
            asker=quota.token_name if quota else None,
            sealed=has_personal_data(self.workspace, query, self.rows),
        )


class LedgerTable(ProjectTable):
    """`readable_rows` is `rows` restricted to a role's columns."""

    def __init__(
        self,
        workspace: Workspace,
        rows: ReleaseInput,
        refresh: bool,
        quota: Quota | None = None,
        readable_rows: ReleaseInput | None = None,
    ) -> None:
        ledger = open_ledger(workspace, workspace.key, quota)
        self._accountant = LedgerAccountant(
            workspace, ledger, get_lifetime_budget(workspace).total, rows, refresh
        )
        super().__init__(readable_rows or rows, self._accountant)

    def run(
        self, queries: Iterable[dp.Query], *, epsilon: Amount | None = None, delta: Amount | None = None
    ) -> list[dp.Release]:
        accountant = replace(self._accountant, lookups=self._lookups)
        requested: list[dp.Query] = [queries] if isinstance(queries, dp.Query) else list(queries)
        # With `query`, the log gets no error message, which could repeat a literal.
        with audit.record_if_refused(
            accountant.workspace, "release", table=accountant.rows.table, query=requested
        ):
            checked = self.check(requested, epsilon=epsilon, delta=delta)
        if any(query.joint_cost for query in checked):
            # Separate costs apply if their answers are stored, or if too little delta remains to share one.
            separate = self.check(allocate_costs(requested, accountant, epsilon, delta))
            separate_charge, joint_charge = (
                accountant.compute_charge(candidate, self._compute) for candidate in (separate, checked)
            )
            remaining = accountant.ledger.limits.get_balance(accountant.ledger.entries).remaining
            if not separate_charge.epsilon or joint_charge.delta > remaining.delta:
                checked = separate
        return accountant.spend(checked, self._compute)

    def compute_charge(self, query: dp.Query) -> dp.Cost:
        """Return what a checked query would be charged now."""
        return replace(self._accountant, lookups=self._lookups).compute_charge([query], self._compute)


def open_private_table(workspace: Workspace, name: str | None, refresh: bool) -> dp.PrivateTable:
    return LedgerTable(workspace, ReleaseInput.from_project(workspace, name), refresh)


def _hash_lookup(lookup: LookupTable, query: dp.Query) -> str:
    """Hash the cells of a look-up table that `query` reads, in any row order. Empty if it reads none."""
    available = lookup.rows.collect_schema().names()[1:]
    names = [name for text in iter_terms(query) for name in find_term_columns(text, available)]
    if not names:
        return ""
    rows = lookup.select_first_rows(names)
    # Polars' own hashes change between its versions.
    cells = pl.DataFrame([as_text(values) for values in rows]).select(
        pl.nth(0), *map(select_column, sorted(set(names)))
    )
    types = sorted(f"{name}:{dtype.base_type()}" for name, dtype in rows.schema.items())
    return hashlib.sha256((repr(types) + cells.write_ndjson()).encode()).hexdigest()
