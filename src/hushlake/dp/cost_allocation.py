"""Allocate epsilon and delta to queries."""

from fractions import Fraction

from hushlake.dp.budget import Accountant, Budget, BudgetExceeded
from hushlake.dp.composition import (
    GaussianCost,
    assign_share,
    compute_default_delta,
    compute_share_cost,
    require_gaussian_cost,
)
from hushlake.dp.cost import Amount, Cost, to_fraction
from hushlake.dp.joint_costs import can_share_cost
from hushlake.dp.query import Query
from hushlake.errors import HushlakeError

_MIN_SHARE = Fraction(1, 10**4)
"""Rounding costs down leaves less than this share of an exhausted Gaussian budget."""


def allocate_costs(
    queries: list[Query], budget: Accountant, epsilon: Amount | None, delta: Amount | None
) -> list[Query]:
    """Return `queries` with epsilon and delta set.

    Queries without an epsilon divide, by weight, what the others leave of `epsilon`, or of `budget` if that
    is None. Delta is divided in proportion to epsilon among the queries that set no delta and can use one.
    """
    total = budget.total
    remaining = budget.remaining if isinstance(budget, Budget) else total
    explicit_cost = sum((Cost(query.epsilon or 0, query.delta or 0) for query in queries), Cost())
    total_weight = sum(query.weight or 1 for query in queries if query.epsilon is None)
    uses_remaining = epsilon is None and bool(total_weight)
    if uses_remaining and not isinstance(budget, Budget):
        raise HushlakeError("This budget is kept on disk, so say what to spend of it, such as epsilon=0.5.")
    if getattr(budget, "composition", None) == "gaussian":
        return _allocate_gaussian_costs(queries, total, remaining if uses_remaining else None, epsilon, delta)

    total_epsilon = (
        to_fraction(epsilon, "epsilon")
        if epsilon is not None
        else remaining.epsilon
        if total_weight
        else explicit_cost.epsilon
    )
    if total_weight and total_epsilon <= explicit_cost.epsilon:
        raise BudgetExceeded("No epsilon is left for this. Nothing was spent.")
    BudgetExceeded.check(explicit_cost, Cost(total_epsilon, explicit_cost.delta if delta is None else delta))
    epsilons = [
        query.epsilon or (total_epsilon - explicit_cost.epsilon) * (query.weight or 1) / total_weight
        for query in queries
    ]
    delta_weights = [
        query_epsilon if _can_use_delta(query) else Fraction(0)
        for query, query_epsilon in zip(queries, epsilons, strict=True)
    ]

    if delta is not None:
        shared_delta = to_fraction(delta, "delta") - explicit_cost.delta
    elif uses_remaining:
        shared_delta = (remaining - explicit_cost).delta
    else:
        shared_delta = total.delta * sum(delta_weights) / total.epsilon
        if (
            total_epsilon <= remaining.epsilon
        ):  # Otherwise the budget rejects the queries, with its own error message.
            shared_delta = min(shared_delta, (remaining - explicit_cost).delta)
    return [
        query.replace(
            epsilon=query_epsilon,
            delta=query.delta or shared_delta * delta_weight / (sum(delta_weights) or 1),
            weight=None,
        )
        for query, query_epsilon, delta_weight in zip(queries, epsilons, delta_weights, strict=True)
    ]


def _allocate_gaussian_costs(
    queries: list[Query], total: Cost, remaining: Cost | None, epsilon: Amount | None, delta: Amount | None
) -> list[Query]:
    """Queries without an epsilon divide the mu squared that the others leave of `epsilon`, or `remaining`."""
    explicit_epsilon = sum(query.epsilon or 0 for query in queries)
    shares_delta = delta is not None and all(query.epsilon for query in queries)

    def price(query: Query) -> Query:
        assert query.epsilon
        if query.delta is None and shares_delta:
            query = query.replace(delta=to_fraction(delta or 0, "delta") * query.epsilon / explicit_epsilon)
        if can_share_cost(query):
            query_delta = query.delta or compute_default_delta(total, query.cost.epsilon)
            return query.replace(delta=query_delta, composition="gaussian")
        share = min(GaussianCost.from_laplace(query.cost).compute_share(total), Fraction(1))
        return query.replace(delta=assign_share(query, total, share).delta)

    priced = [price(query) if query.epsilon else query for query in queries]
    if epsilon is not None:
        limit = Cost(epsilon, compute_default_delta(total, Cost(epsilon).epsilon) if delta is None else delta)
    elif remaining is None:
        return priced
    else:
        limit = (
            remaining if delta is None else compute_share_cost(remaining, Fraction(1), Cost(0, delta).delta)
        )
    costs = (require_gaussian_cost(GaussianCost.from_query(query)) for query in priced if query.epsilon)
    explicit_cost, capacity = sum(costs, GaussianCost()), GaussianCost.from_budget(limit)
    BudgetExceeded.check_gaussian(explicit_cost, capacity, limit)
    total_weight = sum(query.weight or 1 for query in queries if query.epsilon is None)
    share = (capacity - explicit_cost).compute_share(limit)
    is_exhausted = remaining is not None and capacity.compute_share(total) < _MIN_SHARE
    if total_weight and (is_exhausted or share < _MIN_SHARE):
        raise BudgetExceeded("No epsilon or delta is left for this. Nothing was spent.")
    return [
        query if query.epsilon else assign_share(query, limit, share * (query.weight or 1) / total_weight)
        for query in priced
    ]


def _can_use_delta(query: Query) -> bool:
    gaussian = query.noise == "gaussian" or (bool(query.by) and not query.noise)
    return query.delta is None and (query.selects or gaussian)
