"""Divide one budget by weight, once every aggregation is known."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction

from hushlake import dp
from hushlake.dp.cost import to_fraction
from hushlake.pipeline_dp.errors import InvalidArgumentError, convert_errors, raise_first_violation
from hushlake.pipeline_dp.tight_costs import choose_tight_queries


@dataclass
class BudgetShare:
    """One aggregation's part of the budget."""

    weight: Fraction
    query: dp.Query
    """It has its cost once `budget` is set."""
    step_count: int
    """The number of partitions among which `query` divides its epsilon equally, or 1 if that is unknown."""
    budget: dp.Budget | None = None

    @property
    def uses_delta(self) -> bool:
        return self.query.selects or self.query.noise == "gaussian"

    @property
    def priced_query(self) -> dp.Query:
        if self.budget is None:
            raise InvalidArgumentError(
                "The budget is not allocated yet. Call compute_budgets() before reading a result."
            )
        return self.query


class BudgetAccountant:
    def __init__(
        self,
        total_epsilon: float,
        total_delta: float,
        num_aggregations: int | None = None,
        aggregation_weights: Sequence[float] | None = None,
    ) -> None:
        raise_first_violation(
            {
                "Give num_aggregations or aggregation_weights, not both.": num_aggregations
                and aggregation_weights,
                "num_aggregations must be at least 1.": num_aggregations is not None and num_aggregations < 1,
            }
        )
        with convert_errors():
            self.budget = dp.Budget(total_epsilon, total_delta)
        self.total_epsilon, self.total_delta, self.finalized = total_epsilon, total_delta, False
        self._expected = [1.0] * num_aggregations if num_aggregations else list(aggregation_weights or ())
        self._weights: list[float] = []
        self._shares: list[BudgetShare] = []

    def reserve(self, weight: float, query: dp.Query, step_count: int = 1) -> BudgetShare:
        share = BudgetShare(_parse_weight(weight), query, step_count)
        raise_first_violation(
            {
                "Add every aggregation before compute_budgets(), which allocates the budget.": self.finalized,
                "Partition selection and Gaussian noise need a total_delta above 0.": share.uses_delta
                and not self.total_delta,
            }
        )
        self._shares.append(share)
        self._weights.append(weight)
        return share

    @contextmanager
    def scope(self, weight: float) -> Iterator[None]:
        """Scale the weights of the aggregations in the block so that they sum to `weight`."""
        scope_weight, first_index = _parse_weight(weight), len(self._shares)
        yield
        inner_weight = sum(share.weight for share in self._shares[first_index:])
        for share in self._shares[first_index:]:
            share.weight *= scope_weight / inner_weight

    def compute_budgets(self) -> None:
        raise_first_violation(
            {
                "compute_budgets() was called twice.": self.finalized,
                f"The accountant expects the weights {self._expected}, not {self._weights}.": self._expected
                and self._expected != self._weights,
            }
        )
        self.finalized, total = True, self.budget.total
        total_weight = sum(share.weight for share in self._shares)
        delta_weight = sum(share.weight for share in self._shares if share.uses_delta)
        for share in self._shares:
            delta = total.delta * share.weight / delta_weight if share.uses_delta else 0
            share.query = share.query.replace(
                epsilon=total.epsilon * share.weight / total_weight, delta=delta
            )
        queries = self._compose_queries([share.query for share in self._shares])
        cost = sum((query.cost for query in queries), dp.Cost())
        if not cost.fits(total):  # This budget then only keeps an aggregation from drawing noise twice.
            self.budget = dp.Budget(cost.epsilon, total.delta)
        for share, query in zip(self._shares, queries, strict=True):
            share.query, share.budget = query, self.budget

    def _compose_queries(self, queries: list[dp.Query]) -> list[dp.Query]:
        return queries


class NaiveBudgetAccountant(BudgetAccountant):
    """Epsilons and deltas add up, exactly."""


class PLDBudgetAccountant(BudgetAccountant):
    """Composes the aggregations tightly, in closed form, so `pld_discretization` has no effect."""

    def __init__(
        self,
        total_epsilon: float,
        total_delta: float,
        pld_discretization: float = 1e-4,
        num_aggregations: int | None = None,
        aggregation_weights: Sequence[float] | None = None,
    ) -> None:
        super().__init__(total_epsilon, total_delta, num_aggregations, aggregation_weights)

    def _compose_queries(self, queries: list[dp.Query]) -> list[dp.Query]:
        return choose_tight_queries(self.budget.total, queries, [share.step_count for share in self._shares])


def _parse_weight(weight: float) -> Fraction:
    with convert_errors():
        number = to_fraction(weight, "budget_weight")
    raise_first_violation({"budget_weight must be above 0.": not number})
    return number
