"""A project's budgets and ledger, and their part of `status`."""

from typing import Any

from hushlake import dp
from hushlake.errors import HushlakeError
from hushlake.releases.costs import BudgetLimits, Quota, cost_to_dict, sum_costs_by_period
from hushlake.releases.ledger import Ledger
from hushlake.workspace import audit
from hushlake.workspace.workspace import Workspace


def open_ledger(workspace: Workspace, secret: bytes = b"", quota: Quota | None = None) -> Ledger:
    """Open the project's ledger. Without the project's key as `secret`, it reports charges but decrypts no
    answer.
    """
    budget, periods = workspace.config.budget, workspace.config.period_budget
    limits = BudgetLimits(
        dp.Cost(budget.epsilon, budget.delta) if budget else dp.Cost(),
        periods.every if periods else None,
        dp.Cost(periods.epsilon, periods.delta) if periods else None,
        quota,
        budget.composition if budget else "basic",
    )
    marker_directories = [f"{workspace.lake}/_spent", str(workspace.directory / ".hushlake" / "spent")]
    return Ledger(f"{workspace.lake}/_ledger", limits, secret, marker_directories)


def get_lifetime_budget(workspace: Workspace) -> dp.Budget:
    """Return the configured budget with nothing spent, for pricing queries. Only the ledger is charged."""
    if (budget := workspace.config.budget) is None:
        raise HushlakeError(
            "The project has no privacy budget. Add one at the top of hushlake.toml, such as "
            "budget = { epsilon = 3, delta = 1e-5 }."
        )
    return dp.Budget(budget.epsilon, budget.delta, budget.composition)


def audit_charge(workspace: Workspace, cost: dp.Cost, **details: Any) -> None:
    """Called before any row is read, so the audit log has the charge even if the process is then killed."""
    details |= cost_to_dict(cost)
    audit.record(workspace, "charge", **details)


def get_quota_status(workspace: Workspace, quota: Quota) -> dict[str, Any]:
    ledger = open_ledger(workspace)
    balance = ledger.limits.get_balance(ledger.entries, quota)
    role_remaining = cost_to_dict(balance.remaining)
    project_remaining = cost_to_dict(ledger.limits.get_balance(ledger.entries).remaining)
    return {
        "min_epsilon": float(quota.min_epsilon),
        "total": cost_to_dict(balance.total),
        "spent": cost_to_dict(balance.spent),
        "remaining": {name: min(amount, project_remaining[name]) for name, amount in role_remaining.items()},
    }


def get_ledger_status(workspace: Workspace) -> dict[str, Any]:
    try:
        ledger = open_ledger(workspace)
    except HushlakeError as error:
        return {"budget": {"problem": str(error)}, "releases": {}}
    limits, entries = ledger.limits, ledger.entries
    balance = limits.get_balance(entries)
    budget: dict[str, Any] = {
        "total": cost_to_dict(balance.total),
        "spent": cost_to_dict(balance.spent),
        "remaining": cost_to_dict(balance.remaining),
        "lifetime_total": cost_to_dict(ledger.total),
    }
    if balance.gaussian_total:
        unspent_share = (balance.gaussian_capacity - balance.gaussian_spent).compute_share(balance.total)
        budget |= {"composition": "gaussian", "spent_share": min(float(1 - unspent_share), 1)}
    if limits.every and limits.period_budget:
        budget["per_period"] = {
            "protects": f"person-{limits.every}",
            "total": cost_to_dict(limits.period_budget),
            "spent": {
                label: cost_to_dict(cost)
                for label, cost in sorted(sum_costs_by_period(entries, limits.every).items())
            },
        }
    indexes_by_name: dict[str, list[int]] = {name: [] for name in workspace.config.releases}
    for release_key, pointer in ledger.names.items():
        indexes_by_name.setdefault(release_key.partition("/")[0], []).append(pointer["entry"])
    releases = {
        name: {
            "declared": name in workspace.config.releases,
            "released_at": max((entries[index].at for index in indexes), default=None),
            "periods": sorted(filter(None, (entries[index].period for index in indexes))),
            "spent": cost_to_dict(
                limits.sum_charges(entries, (i for i, entry in enumerate(entries) if entry.name == name))
            ),
        }
        for name, indexes in indexes_by_name.items()
    }
    return {"budget": budget, "releases": releases}
