"""Ledger entries, and the budget limits that new entries are checked against."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from hushlake import dp
from hushlake.dp.composition import GaussianCost
from hushlake.errors import HushlakeError
from hushlake.releases.periods import Period


@dataclass(frozen=True)
class Entry:
    """One charge. It is open until it has an answer or has failed, and is never refunded."""

    question: str
    data: str
    epsilon: str
    delta: str
    at: str
    name: str | None
    period: str | None
    per_period: bool
    file: str = ""
    """The data file that holds its answer, once there is one."""
    variant: str | None = None
    """The hash of `ReleaseRequest.variant`. None in an entry of ledger version 1."""
    role: str | None = None
    asker: str | None = None
    """The hash of the name of the token that asked."""
    failed: bool = False
    """No question is matched to it again."""
    sealed: bool = False
    mu_squared: str | None = None
    """Set if it is charged by Gaussian composition: to its `pool`, or else to the lifetime budget."""
    selection_delta: str = "0"
    pool: str | None = None
    """The id of the releases that share one joint charge, of `pool_epsilon` and `pool_delta`."""
    pool_epsilon: str = "0"
    pool_delta: str = "0"

    @property
    def cost(self) -> dp.Cost:
        return dp.Cost(self.epsilon, self.delta)

    @property
    def gaussian_cost(self) -> GaussianCost:
        return GaussianCost(Fraction(self.mu_squared or 0), Fraction(self.selection_delta))

    @property
    def pool_cost(self) -> dp.Cost:
        return dp.Cost(self.pool_epsilon, self.pool_delta)

    @property
    def uses_gaussian_budget(self) -> bool:
        return self.mu_squared is not None and self.pool is None

    def with_gaussian_cost(self, cost: GaussianCost) -> Entry:
        return replace(self, mu_squared=str(cost.mu_squared), selection_delta=str(cost.selection_delta))


@dataclass(frozen=True)
class Quota:
    """The limits on one role's charges."""

    role: str
    share: Fraction
    """Of each budget's epsilon and delta."""
    min_epsilon: Fraction
    token_name: str | None = None
    """The token that asks. All tokens of the role share the quota."""

    def compute_limit(self, budget: dp.Cost) -> dp.Cost:
        return dp.Cost(budget.epsilon * self.share, budget.delta * self.share)

    def filter_entries(self, entries: Iterable[Entry]) -> list[Entry]:
        return [entry for entry in entries if entry.role == self.role]


@dataclass(frozen=True)
class Balance:
    """The state of the lifetime budget, or of one role's quota."""

    total: dp.Cost
    basic_spent: dp.Cost
    gaussian_total: dp.Cost | None
    """Under Gaussian composition, what the basic charges of all roles left of the lifetime budget."""
    gaussian_spent: GaussianCost

    @property
    def gaussian_capacity(self) -> GaussianCost:
        """A role's part of `gaussian_total` is in proportion to the epsilon that its quota had left."""
        if not self.gaussian_total or not self.gaussian_total.epsilon:
            return GaussianCost()
        share = (self.total - self.basic_spent).epsilon / self.gaussian_total.epsilon
        return GaussianCost.from_budget(self.gaussian_total).scale(min(share, Fraction(1)))

    @property
    def spent(self) -> dp.Cost:
        return self.basic_spent + self.gaussian_spent.to_spent_cost(self.gaussian_total or dp.Cost())

    @property
    def remaining(self) -> dp.Cost:
        """The cost of the largest release that still fits."""
        if self.gaussian_total is None:
            return self.total - self.basic_spent
        return (self.gaussian_capacity - self.gaussian_spent).to_cost(self.gaussian_total)

    def check(self, after: Balance) -> None:
        """Raise unless the charges that lead to `after` fit."""
        dp.BudgetExceeded.check(after.basic_spent - self.basic_spent, self.total - self.basic_spent)
        if after.gaussian_total:
            dp.BudgetExceeded.check_gaussian(
                after.gaussian_spent - self.gaussian_spent,
                after.gaussian_capacity - self.gaussian_spent,
                after.gaussian_total,
            )


@dataclass(frozen=True)
class BudgetLimits:
    lifetime: dp.Cost | None = None
    every: str | None = None
    period_budget: dp.Cost | None = None
    quota: Quota | None = None
    composition: str = "basic"
    """Of the lifetime budget. Period budgets always use basic composition."""

    def get_balance(self, entries: Sequence[Entry], quota: Quota | None = None) -> Balance:
        """Return the state of the lifetime budget after `entries`, or of the part of it in `quota`."""
        total, entries = self.lifetime or dp.Cost(), [entry for entry in entries if not entry.per_period]
        gaussian_total = total - sum_costs(entry for entry in entries if not entry.uses_gaussian_budget)
        is_gaussian = self.composition == "gaussian" or any(entry.uses_gaussian_budget for entry in entries)
        if quota:
            total, entries = quota.compute_limit(total), quota.filter_entries(entries)
        return Balance(
            total,
            sum_costs(entry for entry in entries if not entry.uses_gaussian_budget),
            gaussian_total if is_gaussian else None,
            sum((entry.gaussian_cost for entry in entries if entry.uses_gaussian_budget), GaussianCost()),
        )

    def compute_total(self, entries: Sequence[Entry]) -> dp.Cost:
        """Return what `entries` cost over all budgets. Without Gaussian composition, costs add up."""
        if self.composition == "basic" and not (self.lifetime and self.lifetime.delta < 1):
            return sum_costs(entries)
        return self.get_balance(entries).spent + sum_costs(entry for entry in entries if entry.per_period)

    def sum_charges(self, entries: Sequence[Entry], indexes: Iterable[int]) -> dp.Cost:
        """Return what the entries at `indexes` took from the budgets.

        Several charges to the Gaussian budget count as one equivalent release.
        """
        charges, indexes = list_entry_charges(entries), list(indexes)
        gaussian_costs = [entries[i].gaussian_cost for i in indexes if entries[i].uses_gaussian_budget]
        gaussian_total = self.get_balance(entries).gaussian_total if len(gaussian_costs) > 1 else None
        if not (gaussian_total and self.lifetime and self.lifetime.delta < 1):
            return sum((charges[index] for index in indexes), dp.Cost())
        return sum(
            (charges[index] for index in indexes if not entries[index].uses_gaussian_budget),
            sum(gaussian_costs, GaussianCost()).to_spent_cost(gaussian_total),
        )

    def check(self, existing_entries: Sequence[Entry], new_entries: Sequence[Entry]) -> None:
        if (
            self.lifetime
            and any(entry.uses_gaussian_budget for entry in existing_entries)
            and self.get_balance([*existing_entries, *new_entries]).basic_spent
            != self.get_balance(existing_entries).basic_spent
        ):
            raise dp.BudgetExceeded(
                "This ledger has charges under Gaussian composition, so the rest of its budget cannot be "
                'spent under basic composition. Nothing was spent. Set composition to "gaussian" again.'
            )
        self._check_budgets(existing_entries, new_entries, None)
        if self.quota and self.quota.filter_entries(new_entries):
            self._validate_quota(self.quota, existing_entries, new_entries)

    def _check_budgets(
        self, existing_entries: Sequence[Entry], new_entries: Sequence[Entry], quota: Quota | None
    ) -> None:
        if self.lifetime and new_entries:
            after = self.get_balance([*existing_entries, *new_entries], quota)
            self.get_balance(existing_entries, quota).check(after)
        if self.every and (limit := self.period_budget):
            if quota:
                existing_entries, new_entries = map(quota.filter_entries, (existing_entries, new_entries))
                limit = quota.compute_limit(limit)
            spent = sum_costs_by_period(existing_entries, self.every)
            for label, cost in sum_costs_by_period(new_entries, self.every).items():
                if not cost.fits(remaining := limit - spent[label]):
                    raise dp.BudgetExceeded(
                        f"This costs {cost} for {label}, but that {self.every}'s budget has only "
                        f"{remaining} left. Nothing was spent. Ask for less."
                    )

    def _validate_quota(
        self, quota: Quota, existing_entries: Sequence[Entry], new_entries: Sequence[Entry]
    ) -> None:
        if any(entry.cost.epsilon < quota.min_epsilon for entry in quota.filter_entries(new_entries)):
            raise HushlakeError(
                f"Role {quota.role!r} needs an epsilon of at least {float(quota.min_epsilon):g}. Nothing was "
                f"spent. Raise epsilon, or ask the owner to lower min_epsilon in [roles.{quota.role}]."
            )
        try:
            self._check_budgets(existing_entries, new_entries, quota)
        except dp.BudgetExceeded as error:
            raise dp.BudgetExceeded(
                f"Role {quota.role!r} has a quota of {float(quota.share):g} of the project's budget "
                f"(budget_share in [roles.{quota.role}]). {error}"
            ) from None


def list_entry_charges(entries: Sequence[Entry]) -> list[dp.Cost]:
    """Return each entry's charge under basic composition. A pool covers entries in order until exhausted.

    A report's pool is charged to its first period. The pool of one call is divided by mu squared.
    """
    charges = [entry.cost for entry in entries]
    pool_indexes: dict[str, list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        if entry.pool:
            pool_indexes[entry.pool].append(index)
    for indexes in pool_indexes.values():
        first_entry, covered_indexes = entries[indexes[0]], []
        balance = GaussianCost.from_budget(first_entry.pool_cost)
        for index in indexes:
            if entries[index].gaussian_cost.fits(balance):
                balance -= entries[index].gaussian_cost
                charges[index] = dp.Cost()
                covered_indexes.append(index)
        used_mu_squared = sum(entries[index].gaussian_cost.mu_squared for index in covered_indexes)
        first_share = Fraction(1)
        for index in [] if first_entry.period else covered_indexes[1:]:
            # Rounding keeps the denominators small in a sum over many pools.
            share = Fraction(entries[index].gaussian_cost.mu_squared * 10**9 // used_mu_squared, 10**9)
            charges[index], first_share = first_entry.pool_cost.scale(share), first_share - share
        charges[indexes[0]] += first_entry.pool_cost.scale(first_share)
    return charges


def sum_costs(entries: Iterable[Entry]) -> dp.Cost:
    """Add costs up. A pool counts once."""
    return sum(list_entry_charges(list(entries)), dp.Cost())


def sum_costs_by_period(entries: Iterable[Entry], every: str) -> dict[str, dp.Cost]:
    """Return the cost charged to each period's budget. A week that spans two months is charged to both."""
    spent: dict[str, dp.Cost] = defaultdict(dp.Cost)
    for entry in entries:
        if entry.per_period and entry.period:
            for period in Period.parse(entry.period).iter_overlapping(every):
                spent[period.label] += entry.cost
    return spent


def cost_to_dict(cost: dp.Cost) -> dict[str, float]:
    return {"epsilon": float(cost.epsilon), "delta": float(cost.delta)}
