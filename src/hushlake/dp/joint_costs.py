"""Releases that are known in advance share one cost by Gaussian composition, also on a basic budget."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from hushlake.dp.composition import GaussianCost, assign_share, require_gaussian_cost
from hushlake.dp.cost import Cost
from hushlake.dp.query import Query


def can_share_cost(query: Query) -> bool:
    return query.noise != "laplace" and query.delta != 0


def share_costs(
    separate: Sequence[Query],
    gaussian: Sequence[Query],
    estimate_log_noise: Callable[[int, Query], float],
    repeat_count: int = 1,
) -> list[Query] | None:
    """Return the queries with one `joint_cost`, or None if they are less noisy at their `separate` costs.

    `gaussian` has the same queries, each with a delta. The joint cost is `repeat_count` times their sum.
    `estimate_log_noise` takes an index in `separate` and a version of that query.
    """
    total = sum((query.cost for query in gaussian), Cost()).scale(repeat_count)
    if len(gaussian) * repeat_count < 2 or not 0 < total.delta < 1:
        return None
    shared = [
        assign_share(query.replace(delta=None, joint_cost=total), total, query.cost.epsilon / total.epsilon)
        for query in gaussian
    ]
    gain = sum(
        estimate_log_noise(index, query) - estimate_log_noise(index, shared[index])
        for index, query in enumerate(separate)
    )
    return shared if gain > 0 else None


def list_charges(queries: Sequence[Query]) -> list[tuple[Cost, list[int]]]:
    """Return what `queries` cost under basic composition: each charge, with the indexes that it covers."""
    groups: dict[Cost | None, list[int]] = defaultdict(list)
    for index, query in enumerate(queries):
        groups[query.joint_cost].append(index)
    charges = []
    for joint_cost, indexes in groups.items():
        members = [queries[index] for index in indexes]
        if joint_cost and is_joint_charge_cheaper(
            joint_cost, [(query.cost, GaussianCost.from_query(query)) for query in members]
        ):
            charges.append((joint_cost, indexes))
        else:
            charges += [(queries[index].cost, [index]) for index in indexes]
    return charges


def is_joint_charge_cheaper(joint_cost: Cost, costs: Sequence[tuple[Cost, GaussianCost | None]]) -> bool:
    """Return whether `joint_cost` covers the releases with `costs`, at less than the sum of epsilons."""
    used = sum((require_gaussian_cost(gaussian_cost) for _, gaussian_cost in costs), GaussianCost())
    separate_epsilon = sum(cost.epsilon for cost, _ in costs)
    return joint_cost.epsilon < separate_epsilon and used.fits(GaussianCost.from_budget(joint_cost))
