"""Choose bounds from noisy histograms in which each person counts once. The rest is post-processing."""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from hushlake.dp.blocks import (
    MAX_EXPONENT,
    MIN_EXPONENT,
    MIN_TOTAL_EXPONENT,
    NORM_BINS,
    TOTAL_BINS,
    UNIT,
    ZERO_MAGNITUDE_SLOT,
    Block,
    ContributionLimit,
    ContributionSource,
)
from hushlake.dp.metrics import Bounds
from hushlake.dp.noise import Floats, NoiseBudget
from hushlake.dp.sums import SumReader

ONE_PER_PERSON = ContributionLimit(norm=1)
_EXPONENTS = np.arange(MIN_EXPONENT, MAX_EXPONENT + 1)
_QUARTER_POSITIONS = 2 ** (np.arange(-3, 1) / 4)
"""The assumed size of each quarter of a bin's people, as a fraction of the bin's upper edge."""
_TAIL_STEPS = np.arange(6)


@dataclass(frozen=True, eq=False)
class SizeHistogram:
    """An approximate histogram: `people[i]` people have the size `sizes[i]`."""

    sizes: Floats
    people: Floats
    undetected_count: float
    """The approximate number of people above the largest size that the noise could hide."""
    tail_people: Floats
    """The people in the powers of two above the largest size, extrapolated from the last bins."""
    has_heavy_tail: bool
    """Whether the counts fall as slowly as a power law's, so that much of the total may be undetected."""

    @classmethod
    def from_noisy_counts(cls, edges: Floats, noisy: Floats, scale: float, start: int = 0) -> SizeHistogram:
        """Keep the bin at index `start`, and the significant bins on both sides of it."""
        lower = _keep_significant_bins(noisy[start::-1], scale)
        people = np.concatenate([lower[:0:-1], _keep_significant_bins(noisy[start:], scale)])
        first = start + 1 - len(lower)
        end = first + len(people)
        tail_people = np.zeros(len(_TAIL_STEPS))
        # The last bin was kept for being large, so the two before it give a less biased ratio.
        ratio = people[-2] / max(people[-3], scale) if len(people) > 3 else 0
        has_heavy_tail = bool(0.22 < ratio < 0.7 and people[-2] < 0.03 * people.sum())
        if has_heavy_tail:
            ratio = min(ratio, 0.4)
            tail_people[:] = min(people[-1] * ratio, 3 * scale) * ratio**_TAIL_STEPS
        elif len(people) > 1 and end < len(noisy) and people[-1] < people.max():
            ratio = min(people[-1] / max(people[-2], scale), 0.6)
            next_count = min(people[-1] * ratio, max(noisy[end], 0) + scale)
            tail_people[:] = (
                next_count
                * (next_count / people[-1]) ** _TAIL_STEPS
                * 0.7 ** (_TAIL_STEPS * (_TAIL_STEPS + 1) / 2)
            )
        return cls(
            np.outer(edges[first:end], _QUARTER_POSITIONS).ravel(),
            np.repeat(people / len(_QUARTER_POSITIONS), len(_QUARTER_POSITIONS)),
            3 * scale,
            tail_people,
            has_heavy_tail,
        )

    @property
    def count(self) -> float:
        return float(self.people.sum())

    @property
    def is_unreliable(self) -> bool:
        """Whether the noise may have hidden about as many people as it showed."""
        return self.count < 2 * self.undetected_count

    @property
    def total(self) -> float:
        return float(self.people @ self.sizes)

    def get_quantile(self, rank: float) -> float:
        return float(self.sizes[np.searchsorted(self.people.cumsum(), self.count * rank)])

    def count_above(self, bound: float) -> float:
        return float(self.people[self.sizes > bound].sum())

    def sum_excess(self, bound: float, power: int = 1) -> float:
        return float(self.people @ np.maximum(self.sizes**power - bound**power, 0))

    def estimate_loss(self, bound: float, power: int = 1) -> float:
        """Return the amount that `bound` removes from the sum of `size**power`, including the tail."""
        sizes = np.concatenate([self.sizes, self.sizes[-1] * 2 ** (_TAIL_STEPS + 0.5)])
        return float(
            np.concatenate([self.people, self.tail_people]) @ np.maximum(sizes**power - bound**power, 0)
        )

    def estimate_loss_share(self, bound: float) -> float:
        return self.estimate_loss(bound) / self.estimate_loss(0)

    def choose_bound(self, partition_count: float, deviation: float, concentration: float = 0.5) -> float:
        """Return the bound with the least squared error. `deviation` is the noise per unit of bound.

        `concentration` is the sum of the squares of the partitions' shares of the truncated amount.
        """
        people, bin_size = self.people.copy(), len(_QUARTER_POSITIONS)
        if not self.has_heavy_tail and people[-bin_size:].sum() < self.count / 4:
            # The last bin was kept for being large, so its noise is probably positive.
            people[-bin_size:] = np.maximum(people[-bin_size:] - self.undetected_count / 2 / bin_size, 0)
        corrected = replace(self, people=people)
        errors = [
            partition_count * (deviation * size) ** 2 + concentration * corrected.sum_excess(size) ** 2
            for size in self.sizes
        ]
        return float(self.sizes[np.argmin(errors)])

    def choose_bound_with_tail(self, partition_count: float, deviation: float, concentration: float) -> float:
        """Like `choose_bound`, but a heavy tail's extrapolated people count towards the truncated amount."""
        if not self.has_heavy_tail:
            return self.choose_bound(partition_count, deviation, concentration)
        errors = [
            partition_count * (deviation * size) ** 2 + concentration * self.estimate_loss(size) ** 2
            for size in self.sizes
        ]
        return float(self.sizes[np.argmin(errors)])


def _keep_significant_bins(noisy: Floats, scale: float) -> Floats:
    """Return the counts up to the last kept bin. The first bin and those above a threshold are kept.

    The threshold rises with the distance from the last kept bin, faster than the error of an excessive
    bound does, so such bounds are too rare to matter. A bin also passes if the four bins from it together
    exceed a higher threshold, with about the same false positive rate.
    """
    people, last_kept = np.zeros(len(noisy)), 0
    for bin_index, noisy_count in enumerate(noisy):
        threshold = scale * min(0.5 + 2 * (bin_index - last_kept), 18)
        window_count = noisy[bin_index : bin_index + 4].sum()
        if (
            not bin_index
            or noisy_count > threshold
            or (noisy_count > 1.5 * scale and window_count > threshold + 6 * scale)
        ):
            people[bin_index], last_kept = max(noisy_count, 1e-9), bin_index
    return people[: last_kept + 1]


@dataclass(frozen=True, eq=False)
class ValueSizes:
    """Histograms of the magnitudes of a column's values. A side is None if no values were detected on it."""

    negative: SizeHistogram | None
    positive: SizeHistogram | None
    zero_count: float

    @property
    def sides(self) -> list[SizeHistogram]:
        return [side for side in (self.negative, self.positive) if side]

    @property
    def count(self) -> float:
        return self.zero_count + sum(side.count for side in self.sides)

    @property
    def main_side(self) -> SizeHistogram:
        return max(self.sides, key=lambda side: side.count)

    @property
    def mean(self) -> float:
        """The mean, with the magnitudes capped where noise starts to dominate their bins."""
        below, above = (
            side.total - side.sum_excess(side.get_quantile(max(1 - side.undetected_count / side.count, 0.5)))
            if side
            else 0.0
            for side in (self.negative, self.positive)
        )
        return (above - below) / self.count

    @property
    def mean_magnitude(self) -> float:
        return sum(self.estimate_mean_losses((0, 0)))

    def estimate_mean_losses(self, bounds: Bounds, power: int = 1) -> tuple[float, float]:
        """Return how much the lower and the upper bound each remove from the mean of `magnitude**power`."""
        below, above = (
            side.estimate_loss(abs(bound), power) / self.count if side else 0.0
            for side, bound in zip((self.negative, self.positive), bounds, strict=True)
        )
        return below, above

    def choose_bounds(self, partition_count: float, deviation: float) -> Bounds:
        """Return bounds at powers of two, or at zero on a side without values."""
        low, high = (
            2.0 ** float(np.ceil(np.log2(side.choose_bound(partition_count, deviation)))) if side else 0.0
            for side in (self.negative, self.positive)
        )
        return 0.0 - low, high

    def choose_variance_bounds(self, partition_count: float, deviation: float) -> Bounds:
        """Return the bounds with the least error in a sum of squares, whose noise grows with their square."""
        low, high = (
            _choose_square_bound(side, partition_count, deviation) if side else 0.0
            for side in (self.negative, self.positive)
        )
        return 0.0 - low, high


def _choose_square_bound(side: SizeHistogram, partition_count: float, deviation: float) -> float:
    errors = [
        np.hypot(partition_count * deviation * size**2, side.sum_excess(size, 2)) for size in side.sizes
    ]
    return float(side.sizes[np.argmin(errors)])


def estimate_concentration(partition_count: float, power: int) -> float:
    """Return the `concentration` for `SizeHistogram.choose_bound`.

    An L1 bound truncates all partitions evenly. An L2 bound truncates the large ones most.
    """
    return min(math.sqrt(1 / partition_count), 0.5) if power == 1 else 0.5


def estimate_person_count(
    reader: SumReader, included_keys: pl.DataFrame | None, source: ContributionSource, epsilon: float
) -> float:
    """Return the noisy number of people who contribute to `source`."""
    (sums,) = reader.sum_blocks([Block("count", source, ONE_PER_PERSON)], included_keys)
    noise = NoiseBudget("laplace", epsilon).calibrate_noise(1)
    return float(noise.add(sums.sum_over_partitions(1))[0])


def estimate_contribution_sizes(
    reader: SumReader,
    included_keys: pl.DataFrame | None,
    source: ContributionSource,
    limit: ContributionLimit,
    epsilon: float,
    max_mode: float,
) -> SizeHistogram:
    """Return a noisy histogram of the people's contribution sizes, in the norm of `limit`.

    The search for significant bins starts from the fullest bin up to `max_mode`.
    """
    (sums,) = reader.sum_blocks([Block("count", source, limit)], included_keys)
    noise = NoiseBudget("laplace", epsilon).calibrate_noise(1)
    edges, noisy = np.ldexp(1.0, np.arange(NORM_BINS)), noise.add(sums.tally[:NORM_BINS] * UNIT)
    histogram = SizeHistogram.from_noisy_counts(
        edges, noisy, noise.scale, int(noisy[edges <= max_mode].argmax())
    )
    return replace(
        histogram, sizes=np.ceil(histogram.sizes) if limit.power == 1 else np.maximum(histogram.sizes, 1)
    )


def estimate_total_sizes(
    reader: SumReader, included_keys: pl.DataFrame | None, block: Block, typical_norm: float, epsilon: float
) -> SizeHistogram | None:
    """Return a noisy histogram of the norms of people's totals in `block`, or None if none were detected."""
    (sums,) = reader.sum_blocks([block], included_keys)
    noise = NoiseBudget("laplace", epsilon).calibrate_noise(1)
    exponents, noisy = np.arange(TOTAL_BINS) + MIN_TOTAL_EXPONENT, noise.add(sums.tally[:TOTAL_BINS] * UNIT)
    return _find_histogram(exponents, noisy, noise.scale, np.log2(typical_norm), 5)


def estimate_value_sizes(
    reader: SumReader, included_keys: pl.DataFrame | None, block: Block, epsilon: float
) -> ValueSizes:
    """Return noisy histograms of the values that `block` reads."""
    (sums,) = reader.sum_blocks([replace(block, kind="magnitudes", limit=ONE_PER_PERSON)], included_keys)
    noise = NoiseBudget("laplace", epsilon).calibrate_noise(1)
    noisy = noise.add(sums.sum_over_partitions(ZERO_MAGNITUDE_SLOT + 1))
    positive = _find_histogram(_EXPONENTS, noisy[0:-1:2], noise.scale, 5, 6)
    # Negative values are rarer, unless the values are centred, and usually as large as the positive ones.
    typical_exponent = np.log2(positive.get_quantile(0.5)) if positive else 5
    negative = _find_histogram(
        _EXPONENTS, noisy[1::2], noise.scale, typical_exponent, 6 if block.centre else 10
    )
    return ValueSizes(negative, positive, float(noisy[-1]) if noisy[-1] > 3 * noise.scale else 0.0)


def _find_histogram(
    exponents: np.ndarray, noisy: Floats, scale: float, typical_exponent: float, min_threshold: float
) -> SizeHistogram | None:
    """Return the histogram around the most significant bins, or None if no bins are significant.

    The detection threshold is `min_threshold` noise scales at `typical_exponent`, and rises with distance.
    """
    thresholds = scale * (min_threshold + np.minimum(0.6 * np.abs(exponents[1:] - typical_exponent), 14))
    pair_sums, window_sums = noisy[:-1] + noisy[1:], np.convolve(noisy, np.ones(4))[2:-2]
    excess = np.maximum(
        pair_sums - thresholds, np.where(pair_sums > 3 * scale, window_sums - thresholds - 3 * scale, -1)
    )
    if excess.max() <= 0:
        return None
    start = int(np.argmax(excess))
    start += int(noisy[start + 1] > noisy[start])
    return SizeHistogram.from_noisy_counts(np.ldexp(1.0, exponents), noisy, scale, start)
