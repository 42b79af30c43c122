"""The costs of `PLDBudgetAccountant`: the least noisy of three valid ways to divide one budget."""

import math
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from hushlake import dp
from hushlake.dp.composition import SELECTION_DELTA_SHARE, GaussianCost, assign_share
from hushlake.dp.estimation_budget import CHECK_SHARE
from hushlake.dp.noise import NoiseBudget, find_boundary

_MAX_LOSS_VALUES = 300_000


def choose_tight_queries(total: dp.Cost, queries: list[dp.Query], step_counts: list[int]) -> list[dp.Query]:
    """Return `queries`, whose costs add up to `total`, at larger costs that still satisfy it together.

    `step_counts` has the number of partitions among which each query divides its epsilon equally.
    """
    if sum(step_counts) < 2 or not total.delta:
        return queries
    gaussian = [
        assign_share(query.replace(delta=None), total, query.cost.epsilon / total.epsilon)
        for query in queries
    ]
    candidates = [queries, gaussian]
    if all(query.noise == "laplace" for query in queries):
        candidates.append(_compose_laplace(total, queries, step_counts))
    return min(candidates, key=lambda candidate: sum(map(_estimate_log_noise, candidate)))


def _estimate_log_noise(query: dp.Query) -> float:
    if query.composition:
        return -math.log(GaussianCost.from_budget(query.cost).mu_squared) / 2
    delta = float(query.cost.delta / (2 if query.selects else 1))
    noise_budget = NoiseBudget.from_cost(query.noise or "laplace", float(query.cost.epsilon), delta)
    return math.log(noise_budget.calibrate_noise(1).deviation)


def _compose_laplace(total: dp.Cost, queries: list[dp.Query], step_counts: list[int]) -> list[dp.Query]:
    """Scale all epsilons by the largest factor that optimal composition allows."""
    epsilon_counts = Counter[float]()
    for query, step_count in zip(queries, step_counts, strict=True):
        epsilon = float(query.cost.epsilon)
        if step_count > 1:
            epsilon_counts[epsilon * CHECK_SHARE] += 1
            epsilon *= 1 - CHECK_SHARE
        epsilon_counts[epsilon / step_count] += step_count
    if math.prod(count + 1 for count in epsilon_counts.values()) > _MAX_LOSS_VALUES:
        return queries
    selection_share = SELECTION_DELTA_SHARE * any(query.selects for query in queries)
    delta = float(total.delta * (1 - selection_share)) * (1 - 1e-6)

    def is_private(factor: float) -> bool:
        scaled = [(epsilon * factor, count) for epsilon, count in epsilon_counts.items()]
        return compute_composed_delta(scaled, float(total.epsilon) * (1 - 1e-9)) <= delta

    factor = Fraction(max(math.floor(find_boundary(is_private, sum(step_counts)) * 10**6), 10**6), 10**6)
    return [
        query.replace(epsilon=query.cost.epsilon * factor, delta=query.cost.delta * selection_share)
        for query in queries
    ]


def compute_composed_delta(epsilon_counts: Sequence[tuple[float, int]], total_epsilon: float) -> float:
    """Return the delta at `total_epsilon` of `count` randomized responses at each `epsilon`."""
    losses, log_probabilities = np.zeros(1), np.zeros(1)
    for epsilon, count in epsilon_counts:
        flips = np.arange(count + 1)
        log_factorials = np.array([math.lgamma(flip_count + 1) for flip_count in flips])
        log_binomials = log_factorials[-1] - log_factorials - log_factorials[::-1]
        log_group = log_binomials - flips * epsilon - count * math.log1p(math.exp(-epsilon))
        losses = np.add.outer(losses, (count - 2 * flips) * epsilon).ravel()
        log_probabilities = np.add.outer(log_probabilities, log_group).ravel()
    return float(np.exp(log_probabilities) @ -np.expm1(np.minimum(total_epsilon - losses, 0)))
