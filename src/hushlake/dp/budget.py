"""The `Accountant` protocol, which charges releases to a privacy budget, and an in-memory implementation."""

import threading
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Protocol

from hushlake.dp.composition import GaussianCost, compute_share_cost, require_gaussian_cost
from hushlake.dp.cost import Amount, Cost
from hushlake.dp.joint_costs import list_charges
from hushlake.dp.query import Query
from hushlake.dp.release import Release
from hushlake.errors import HushlakeError, build_unknown_name_error

COMPOSITIONS = ("basic", "gaussian")
Compute = Callable[[Sequence[Query]], list[Release]]


class BudgetExceeded(HushlakeError):
    """The queries cost more than the remaining budget. No row was read and nothing was charged."""

    @classmethod
    def check(cls, cost: Cost, remaining: Cost) -> None:
        if not cost.fits(remaining):
            raise cls(
                f"This costs {cost}, but the budget has only {remaining} left. "
                "Nothing was spent. Ask for less."
            )

    @classmethod
    def check_gaussian(cls, cost: GaussianCost, remaining: GaussianCost, total: Cost) -> None:
        """`remaining` is what is left of the Gaussian budget `total`."""
        if cost.mu_squared > max(remaining.mu_squared, Fraction(0)):
            raise cls(
                f"Under Gaussian composition this costs as much as one release at {cost.to_cost(total)}, "
                f"but the budget has only {remaining.to_cost(total)} left. Nothing was spent. Ask for less."
                if cost.compute_share(total)
                else "The budget has no epsilon or no delta left. Nothing was spent."
            )
        if cost.selection_delta > max(remaining.selection_delta, Fraction(0)):
            raise cls(
                f"Selecting partitions costs delta {float(cost.selection_delta):.6g}, but the budget has "
                f"only {float(remaining.selection_delta):.6g} left for that. Nothing was spent. Give a "
                "smaller delta, or public partitions."
            )


class Accountant(Protocol):
    """The budget interface that `PrivateTable` uses. Implement it to keep a durable ledger.

    The table validates its queries, fills in their epsilon and delta, and calls `spend` once. It returns the
    result of `spend`, and reads no row outside `compute`. Under its lock, and in this order, a ledger:

    - looks each query up by `query.to_json()`; a stored `Release.from_json(...)` costs nothing;
    - sums `query.cost` over the other queries, and calls `BudgetExceeded.check(cost, remaining)`;
    - commits those costs and never refunds them, since a failure could reveal a row at no cost;
    - calls `compute(those_queries)` once, which draws new noise and returns one release per query;
    - commits each `release.to_json()`, and only then returns. It may then reduce a charge to `release.cost`,
      which is lower if the release stopped because there were too few people.

    A query identifies neither its table nor its lookup tables, so a ledger adds those to the key. With any
    accountant other than `Budget`, a query must state its epsilon: the remaining budget differs between
    calls, so it cannot be part of a key. Queries get joint or Gaussian costs only from an accountant that has
    a `composition` attribute.
    """

    @property
    def total(self) -> Cost:
        """The total budget. A query without a delta gets the same fraction of delta as of epsilon."""

    def spend(self, queries: Sequence[Query], compute: Compute) -> list[Release]:
        """Return one release per query, in order, or raise without answering any."""


class Budget:
    """An in-memory privacy budget. It is thread-safe, and several tables may share it.

    With `composition="basic"` epsilons and deltas add up. With `"gaussian"` releases use Gaussian noise and
    their mu squared adds up, so far more small releases fit.
    """

    def __init__(self, epsilon: Amount, delta: Amount = 0, composition: str = "basic") -> None:
        self._total, self._composition = Cost(epsilon, delta), composition
        if self._total.epsilon == 0 or self._total.delta >= 1:
            raise HushlakeError("A budget needs epsilon above 0 and delta below 1, such as 1 and 1e-6.")
        if composition not in COMPOSITIONS:
            raise build_unknown_name_error("composition", str(composition), COMPOSITIONS)
        if composition == "gaussian" and not self._total.delta:
            raise HushlakeError('composition="gaussian" needs a delta above 0, such as 1e-5.')
        self._spent, self._gaussian_spent = Cost(), GaussianCost()
        self._lock = threading.Lock()

    @property
    def total(self) -> Cost:
        return self._total

    @property
    def composition(self) -> str:
        return self._composition

    @property
    def spent(self) -> Cost:
        """Under Gaussian composition, the cost of one release that would have used as much."""
        if self._composition == "gaussian":
            return self._gaussian_spent.to_spent_cost(self._total)
        return self._spent

    @property
    def remaining(self) -> Cost:
        """The cost of the largest release that still fits."""
        if self._composition == "gaussian":
            return (GaussianCost.from_budget(self._total) - self._gaussian_spent).to_cost(self._total)
        return self._total - self._spent

    def divide(self, release_count: int) -> Cost:
        """Return the cost of each of `release_count` equal releases that together use the total."""
        if not isinstance(release_count, int) or release_count < 1:
            raise HushlakeError(f"release_count must be a positive integer, not {release_count!r}.")
        share = Fraction(1, release_count)
        if self._composition == "gaussian":
            return compute_share_cost(self._total, share)
        return self._total.scale(share)

    def spend(self, queries: Sequence[Query], compute: Compute) -> list[Release]:
        """Charge first, since a run that fails may already have read the rows. Only a release that stops
        early reduces its charge, and only if that is not a joint charge. If the releases are made later,
        as on Beam, `compute` returns none and the whole charge stands.
        """
        if self._composition == "gaussian":
            return self._spend_gaussian(queries, compute)
        charges = list_charges(queries)
        total_charge = sum((cost for cost, _ in charges), Cost())
        with self._lock:
            BudgetExceeded.check(total_charge, self.remaining)
            self._spent += total_charge
        releases = compute(queries)
        with self._lock:
            for cost, (index, *other_indexes) in charges:
                if releases and not other_indexes and releases[index].reduced_cost:
                    self._spent -= cost - releases[index].cost
        return releases

    def _spend_gaussian(self, queries: Sequence[Query], compute: Compute) -> list[Release]:
        costs = [require_gaussian_cost(GaussianCost.from_query(query)) for query in queries]
        total_charge = sum(costs, GaussianCost())
        with self._lock:
            remaining = GaussianCost.from_budget(self._total) - self._gaussian_spent
            BudgetExceeded.check_gaussian(total_charge, remaining, self._total)
            self._gaussian_spent += total_charge
        releases = compute(queries)
        with self._lock:
            for cost, release in zip(costs, releases, strict=False):
                if release.reduced_cost:
                    self._gaussian_spent -= cost - GaussianCost.from_laplace(release.reduced_cost)
        return releases

    def __repr__(self) -> str:
        return f"<Budget of {self.total}; {self.remaining} left>"
