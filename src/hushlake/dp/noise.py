"""Integer noise and its calibration to a privacy budget. docs/privacy-proof.md has the proofs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from hushlake.dp.blocks import UNIT
from hushlake.dp.threads import map_in_threads, split_row_ranges

Floats = NDArray[np.float64]

_ROUNDING_FACTOR = 1 + 1e-9  # Covers all floating-point rounding in a calibration.
_SMOOTHING = 10.0  # In grid steps. Makes the discrete Gaussian a rounding of the continuous one.


@dataclass(frozen=True)
class Noise:
    """A distribution. `scale` is in rows: Laplace's b or the Gaussian's sigma."""

    kind: str
    scale: float

    @property
    def deviation(self) -> float:
        return self.scale * (math.sqrt(2) if self.kind == "laplace" else 1)

    @property
    def margin(self) -> float:
        """Half the width of a 95% interval. For a weighted sum of draws, multiply by the weights' L2 norm."""
        return self.scale * (math.log(20) if self.kind == "laplace" else NormalDist().inv_cdf(0.975))

    def add(self, totals: NDArray[np.int64]) -> Floats:
        """Add noise to `totals`, which are in grid steps, and return the result in rows.

        Every true sum passes through this method before it is published.
        """
        return _add_noise(self.kind, self.scale * UNIT, totals.ravel()).reshape(totals.shape) / UNIT

    def get_tail_bound(self, probability: float, draw_count: int = 1) -> float:
        """Return a value that the sum of `draw_count` draws reaches with at most `probability`."""
        probability = min(probability, 0.25)
        if self.kind == "laplace":
            level = _invert_laplace_tail(probability, draw_count)
        else:
            level = -NormalDist().inv_cdf(probability) * math.sqrt(draw_count)
        return level * self.scale * _ROUNDING_FACTOR + (draw_count + 1) / UNIT


@dataclass(frozen=True)
class NoiseBudget:
    """A divisible privacy loss: `amount` is epsilon for Laplace noise, mu squared for Gaussian.

    Both compose by addition.
    """

    kind: str
    amount: float

    @classmethod
    def from_cost(cls, kind: str, epsilon: float, delta: float) -> NoiseBudget:
        return cls(kind, epsilon if kind == "laplace" else calibrate_gaussian_mu(epsilon, delta) ** 2)

    @property
    def power(self) -> int:
        """The norm in which its sensitivity is measured."""
        return 1 if self.kind == "laplace" else 2

    def take_share(self, share: float) -> NoiseBudget:
        return replace(self, amount=self.amount * share)

    def calibrate_noise(self, sensitivity: float) -> Noise:
        if self.kind == "laplace":
            return Noise(self.kind, sensitivity / self.amount * _ROUNDING_FACTOR)
        return Noise(
            self.kind, math.hypot(sensitivity / math.sqrt(self.amount), _SMOOTHING / UNIT) * _ROUNDING_FACTOR
        )


@lru_cache(maxsize=256)
def calibrate_gaussian_mu(epsilon: float, delta: float) -> float:
    """Return the largest sensitivity / sigma at which Gaussian noise is (epsilon, delta)-private."""
    mu = find_boundary(lambda mu: is_gaussian_private(mu, epsilon, delta), 10 + 2 * math.sqrt(epsilon))
    return mu / _ROUNDING_FACTOR


def is_gaussian_private(mu: float, epsilon: float, delta: float) -> bool:
    first = _compute_normal_log_cdf(mu / 2 - epsilon / mu)
    second = epsilon + _compute_normal_log_cdf(-mu / 2 - epsilon / mu)
    # The slack bounds what cancellation can hide, and errs towards more noise.
    gap = second - first - 1e-14 * (1 + abs(second) + epsilon)
    return bool(first < math.log(delta) - 1e-6 - math.log(-math.expm1(min(gap, -1e-300))))


def _compute_normal_log_cdf(level: float) -> float:
    """Return the log of the standard normal CDF at `level`. SciPy has this, but is slow to import."""
    if level > -30:
        return math.log(math.erfc(-level / math.sqrt(2)) / 2)
    # Further out, erfc underflows. Here the next term of Mills' ratio is below 1e-20.
    series = sum(math.prod(-(2 * k + 1) / level / level for k in range(terms)) for terms in range(10))
    return -level * level / 2 - math.log(-level * math.sqrt(2 * math.pi) / series)


def find_boundary(predicate: Callable[[float], bool], high: float) -> float:
    """Bisect for the largest value up to `high` that satisfies `predicate`, which must be true near zero."""
    low = 0.0
    while high - low > 1e-13 * high > 1e-60:
        middle = (low + high) / 2
        low, high = (middle, high) if predicate(middle) else (low, middle)
    return low


@lru_cache(maxsize=1024)
def _invert_laplace_tail(probability: float, draw_count: int) -> float:
    return find_boundary(lambda level: _compute_laplace_tail(level, draw_count) > probability, 1000.0)


def _compute_laplace_tail(level: float, draw_count: int) -> float:
    """Return the probability that a sum of `draw_count` standard Laplace draws exceeds `level` > 0."""
    return math.exp(-level) * sum(
        level**j / math.factorial(j) * math.comb(draw_count - 1 + k, k) / 2 ** (draw_count + k)
        for j in range(draw_count)
        for k in range(draw_count - j)
    )


def _add_noise(kind: str, scale: float, totals: NDArray[np.int64]) -> NDArray[np.int64]:
    """Add noise with OpenDP's exact discrete samplers, which use a cryptographic random generator."""
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    vectors = domains.vector_domain(domains.atom_domain(T="i64"))

    def add_to_chunk(chunk: NDArray[np.int64]) -> NDArray[np.int64]:
        if kind == "laplace":
            measurement = measurements.make_laplace(vectors, metrics.l1_distance(T="i64"), scale)
        else:
            measurement = measurements.make_gaussian(vectors, metrics.l2_distance(T="i64"), scale)
        return np.array(measurement(np.array(chunk, np.int64)) if len(chunk) else [], np.int64)

    return np.concatenate(
        map_in_threads(add_to_chunk, (totals[chunk] for chunk in split_row_ranges(len(totals), min_rows=250)))
    )
