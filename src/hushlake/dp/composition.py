"""Gaussian composition: costs as mu squared, which adds up. docs/privacy-proof.md has the proofs."""

import math
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from fractions import Fraction
from functools import lru_cache

from hushlake.dp.cost import Cost
from hushlake.dp.noise import calibrate_gaussian_mu, find_boundary, is_gaussian_private
from hushlake.dp.query import Query
from hushlake.errors import HushlakeError

SELECTION_DELTA_SHARE = Fraction(1, 10)
"""The share of a delta that is reserved for selection thresholds. It must not depend on any answer."""
MU_PER_EPSILON = Fraction("1.253315")
"""sqrt(pi / 2), rounded up: an epsilon-private step costs at most this multiple of epsilon in mu."""


@dataclass(frozen=True)
class GaussianCost:
    """A cost under Gaussian composition. Both fields add up."""

    mu_squared: Fraction = Fraction(0)
    selection_delta: Fraction = Fraction(0)

    @classmethod
    def from_budget(cls, cost: Cost) -> GaussianCost:
        """Return the largest amounts that together satisfy `cost`."""
        if not cost.epsilon or not cost.delta:
            return cls()
        selection_delta = cost.delta * SELECTION_DELTA_SHARE
        mu = calibrate_gaussian_mu(float(cost.epsilon), float(cost.delta - selection_delta))
        return cls(Fraction(mu * mu), selection_delta)

    @classmethod
    def from_laplace(cls, cost: Cost) -> GaussianCost:
        return cls((cost.epsilon * MU_PER_EPSILON) ** 2, cost.delta)

    @classmethod
    def from_query(cls, query: Query) -> GaussianCost | None:
        """Return None for a query that may use Gaussian noise but is calibrated for basic composition."""
        if query.composition == "gaussian":
            cost = cls.from_budget(query.cost)
        elif query.noise == "laplace" or not query.delta:
            cost = cls.from_laplace(query.cost)
        else:
            return None
        return cost if query.selects else cls(cost.mu_squared)

    def __add__(self, other: GaussianCost) -> GaussianCost:
        return GaussianCost(self.mu_squared + other.mu_squared, self.selection_delta + other.selection_delta)

    def __sub__(self, other: GaussianCost) -> GaussianCost:
        return self + other.scale(Fraction(-1))

    def scale(self, factor: Fraction) -> GaussianCost:
        return GaussianCost(self.mu_squared * factor, self.selection_delta * factor)

    def fits(self, limit: GaussianCost) -> bool:
        return self.mu_squared <= limit.mu_squared and self.selection_delta <= limit.selection_delta

    def compute_share(self, total: Cost) -> Fraction:
        """Return `mu_squared` as a share of the Gaussian budget `total`, or 0 if that is empty."""
        capacity = GaussianCost.from_budget(total).mu_squared
        return self.mu_squared / capacity if capacity else Fraction(0)

    def to_cost(self, total: Cost) -> Cost:
        """Return the cost of one release that takes as much mu squared from the Gaussian budget `total`."""
        return compute_share_cost(total, self.compute_share(total))

    def to_spent_cost(self, total: Cost) -> Cost:
        """Like `to_cost`, but offset its rounding, so that one release at epsilon 1 shows as 1."""
        return self.scale(1 + Fraction(1, 10**6)).to_cost(total)


def require_gaussian_cost(cost: GaussianCost | None) -> GaussianCost:
    if cost is None:
        raise HushlakeError('This query was not priced for composition = "gaussian". Nothing was spent.')
    return cost


@lru_cache(maxsize=1024)
def compute_share_cost(total: Cost, share: Fraction, delta: Fraction | None = None) -> Cost:
    """Return the largest cost whose mu squared is at most `share` of that of `total`.

    `delta` defaults to the same share of the total delta.
    """
    if share == 1 and delta in (None, total.delta):
        return total
    if share <= 0:
        return Cost()
    delta = delta or _round_down(total.delta * min(share, Fraction(1)))
    mu = math.sqrt(GaussianCost.from_budget(total).mu_squared * share)
    noise_delta = float(delta * (1 - SELECTION_DELTA_SHARE))
    epsilon = find_boundary(lambda value: not is_gaussian_private(mu, value, noise_delta), mu * (mu + 50))
    return Cost(_round_down(epsilon), delta)


def compute_default_delta(total: Cost, epsilon: Fraction) -> Fraction:
    """Return the delta with which a release at `epsilon` takes equal shares of mu squared and of delta."""
    if epsilon >= total.epsilon:
        return total.delta
    mu_squared = GaussianCost.from_budget(total).mu_squared
    noise_delta = float(total.delta * (1 - SELECTION_DELTA_SHARE))
    share = find_boundary(
        lambda share: is_gaussian_private(math.sqrt(mu_squared * share), float(epsilon), noise_delta * share),
        1,
    )
    return _round_down(total.delta * share)


def assign_share(query: Query, total: Cost, share: Fraction) -> Query:
    """Return `query` at the cost that takes `share` of the Gaussian budget `total`."""
    if query.noise != "laplace" and query.delta != 0:
        cost = compute_share_cost(total, share, query.delta)
        return query.replace(epsilon=cost.epsilon, delta=cost.delta, weight=None, composition="gaussian")
    allowance = GaussianCost.from_budget(total).scale(share)
    delta = _round_down(allowance.selection_delta) if query.selects else 0
    return query.replace(
        epsilon=compute_laplace_epsilon(allowance),
        delta=delta if query.delta is None else query.delta,
        weight=None,
    )


def compute_laplace_epsilon(cost: GaussianCost) -> Fraction:
    """Return an epsilon whose Laplace noise costs at most the mu squared of `cost`."""
    return _round_down(math.sqrt(cost.mu_squared) / MU_PER_EPSILON * (1 - 1e-12))


def _round_down(amount: float | Fraction) -> Fraction:
    """Keep six significant digits, so that a printed cost can be typed in again."""
    return Fraction(Context(6, ROUND_FLOOR).divide(*amount.as_integer_ratio()))
