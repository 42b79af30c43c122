"""Estimate the location, scale and bounds of a column whose metrics have no bounds."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from hushlake.dp import sums
from hushlake.dp.blocks import (
    SCALE_BUCKETS,
    Block,
    ContributionLimit,
    PartitionScales,
    TotalLimit,
    create_block,
)
from hushlake.dp.bound_estimation import (
    ONE_PER_PERSON,
    SizeHistogram,
    ValueSizes,
    estimate_concentration,
    estimate_person_count,
    estimate_total_sizes,
    estimate_value_sizes,
)
from hushlake.dp.estimation_budget import EstimationBudget
from hushlake.dp.metrics import Bounds, Metric
from hushlake.dp.noise import NoiseBudget
from hushlake.dp.quantile_tree import estimate_quantiles

_MOMENT_KINDS = ("sum", "mean", "variance", "std")
_HEADROOM = 8
"""A quantile tree's bounds are this multiple of the largest detected magnitudes. Logarithmic leaves make the
extra range cheap.
"""
_MAX_RECENTRINGS = 2


@dataclass(eq=False)
class ColumnEstimate:
    """Noisy facts about one column, and the bounds chosen from them."""

    column: str | None
    raw_sizes: ValueSizes
    sizes: ValueSizes
    """The magnitudes of the values after `scales` and `centre`."""
    scales: PartitionScales | None = None
    centre: float = 0.0
    total_block: Block | None = None
    """The block for sums and means, if people's totals are bounded instead of their rows' values."""
    total_sizes: SizeHistogram | None = None
    has_mean: bool = False
    has_variance: bool = False
    bounds: Bounds = (0, 0)
    """The bounds on values after `scales` and `centre`."""
    raw_bounds: Bounds = (0, 0)

    def choose_bounds(self, partition_count: float, deviation: float) -> None:
        choose = self.sizes.choose_variance_bounds if self.has_variance else self.sizes.choose_bounds
        self.bounds = choose(partition_count, deviation)
        self.raw_bounds = self.raw_sizes.choose_bounds(partition_count, deviation)

    def choose_total_limit(self, partition_count: float, deviation: float) -> None:
        assert self.total_block and self.total_block.total_limit
        if self.total_sizes:
            limit = self.total_block.total_limit
            # Centred totals have both signs, so much of what is truncated cancels out.
            concentration = estimate_concentration(partition_count, limit.power) / (2 if self.has_mean else 1)
            norm = self.total_sizes.choose_bound_with_tail(partition_count, deviation, concentration)
            self.total_block = replace(self.total_block, total_limit=replace(limit, norm=norm))

    def uses_totals(self, metric: Metric) -> bool:
        return bool(self.total_block) and metric.kind in ("sum", "mean")

    def create_blocks(self, metric: Metric, limit: ContributionLimit) -> list[Block]:
        """Return the blocks that `metric` is estimated from. `limit` is the limit on people's rows."""
        if self.total_block and self.uses_totals(metric):
            presence = [Block("presence", limit=limit, column=self.column)] if self.has_mean else []
            return [*presence, self.total_block]
        if metric.kind == "quantiles":
            sizes, centre = self.raw_sizes if self.scales else self.sizes, self.centre
            largest = _HEADROOM * max(float(side.sizes[-1]) for side in sizes.sides)
            bounds = (-largest * bool(sizes.negative or centre), largest * bool(sizes.positive or centre))
            block = replace(
                create_block(metric, self.column, bounds),
                centre=centre,
                linear_range=sizes.main_side.get_quantile(0.25) * len(sizes.sides) ** 2,
            )
        elif metric.kind == "histogram":
            block = create_block(metric, self.column, self.raw_bounds)
        else:
            block = replace(
                create_block(metric, self.column, self.bounds), scales=self.scales, centre=self.centre
            )
        return [replace(block, limit=limit)]


class ColumnEstimator:
    """Spends `budget` on the estimates for one column. Each has an L1 sensitivity of 1."""

    def __init__(
        self,
        reader: sums.SumReader,
        partitions: pl.DataFrame | None,
        budget: EstimationBudget,
        block: Block,
        metrics: list[Metric],
    ) -> None:
        self._reader, self._partitions, self._budget, self._block = reader, partitions, budget, block
        self._kinds = {metric.kind for metric in metrics}
        self._has_variance = bool(self._kinds & {"variance", "std"})
        # A variance needs clamped rows, and its block includes the mean at no further cost.
        has_totals = "sum" in self._kinds or ("mean" in self._kinds and not self._has_variance)
        self.has_totals = has_totals and block.source.kind == "rows"

    def create_total_block(self, explicit_limit: ContributionLimit, power: int) -> Block:
        return replace(self._block, kind="totals", limit=explicit_limit, total_limit=TotalLimit(1, power))

    def estimate(
        self, total_block: Block | None, row_sizes: SizeHistogram | None, may_retry: bool
    ) -> ColumnEstimate | None:
        """Return the estimate, or None if too few people have a value. `total_block` is completed in it."""
        epsilon, total_epsilon = self._budget.estimate_epsilon, 0.0
        if total_block:
            total_epsilon = self._budget.reserve_extra(0.8 * epsilon)
            if not total_epsilon:
                epsilon, total_epsilon = 0.4 * epsilon, 0.6 * epsilon
            elif row_sizes and self._kinds <= {"sum", "mean"}:  # The values' tail is not needed.
                epsilon = min(max(500 / row_sizes.count, 0.4 * epsilon), epsilon)
        sizes = self._estimate_sizes(epsilon)
        if not sizes.sides and may_retry:
            count_people = partial(estimate_person_count, self._reader, self._partitions, self._block.source)
            if retry_epsilon := self._budget.reserve_retry(None if row_sizes else count_people):
                sizes = self._estimate_sizes(retry_epsilon)
        if not sizes.sides:
            return None
        estimate = ColumnEstimate(
            self._block.column, sizes, sizes, has_mean="mean" in self._kinds, has_variance=self._has_variance
        )
        if self._kinds.intersection(_MOMENT_KINDS):
            self._estimate_scales(estimate, epsilon)
        if not estimate.scales and (self._has_variance or self._kinds == {"quantiles"}):
            for _ in range(_MAX_RECENTRINGS):
                if not self._recentre(estimate, epsilon):
                    break
        if total_block:
            self._estimate_totals(estimate, total_block, row_sizes, total_epsilon)
        return estimate

    def _estimate_sizes(
        self, epsilon: float, scales: PartitionScales | None = None, centre: float = 0.0
    ) -> ValueSizes:
        block = replace(self._block, scales=scales, centre=centre)
        return estimate_value_sizes(self._reader, self._partitions, block, self._budget.spend(epsilon))

    def _estimate_scales(self, estimate: ColumnEstimate, sizes_epsilon: float) -> None:
        """Find the partitions whose mean log magnitude is far from the median, and rescale them."""
        side, epsilon = estimate.sizes.main_side, 0.4 * self._budget.estimate_epsilon
        is_dispersed = side.people @ side.sizes**2 * side.count > 2 * side.total**2
        has_one_partition = self._partitions is not None and len(self._partitions) < 2
        if has_one_partition or not is_dispersed or side.count * epsilon < 40:
            return
        if not self._budget.reserve_extra(epsilon):
            return
        low, median, high = (math.log2(side.get_quantile(rank)) for rank in (0.01, 0.5, 0.995))
        low, high = low - 0.5, high + 0.5
        block = replace(self._block, kind="logarithms", limit=ONE_PER_PERSON, bounds=(low, high), degree=1)
        (block_sums,) = self._reader.sum_blocks([block], self._partitions)
        scales, cells = PartitionScales(sums.generate_salt()), block_sums.cells.filter(pl.col("slot") < 2)
        true_sums = np.zeros((SCALE_BUCKETS, 2), np.int64)
        cell_buckets = scales.compute_buckets(cells.select(self._reader.keys))
        np.add.at(true_sums, (cell_buckets, cells["slot"].to_numpy()), cells["total"].to_numpy())
        buckets = np.arange(SCALE_BUCKETS)
        if self._partitions is not None:
            buckets = np.unique(scales.compute_buckets(self._partitions))
        noise = NoiseBudget("laplace", self._budget.spend(epsilon)).calibrate_noise(1)
        noisy = noise.add(true_sums[buckets])

        # The weighted sum of the differences from the median exponent must exceed its noise by a wide margin.
        weights, differences = noisy.sum(axis=1), np.array([low, high]) - median
        margin = noise.get_tail_bound(0.01 / len(buckets)) * np.abs(differences).max()
        shifts = noisy @ differences
        is_distinct = (weights > noise.get_tail_bound(0.01 / len(buckets), 2)) & (
            np.abs(shifts) > margin + weights
        )
        if is_distinct.any() and self._budget.reserve_extra(sizes_epsilon):
            exponents = (shifts[is_distinct] / weights[is_distinct]).clip(*differences)
            divisors = zip(buckets[is_distinct].tolist(), (2**exponents).tolist(), strict=True)
            scales = replace(scales, divisors=tuple(divisors))
            if (sizes := self._estimate_sizes(sizes_epsilon, scales)).sides:
                estimate.scales, estimate.sizes = scales, sizes

    def _recentre(self, estimate: ColumnEstimate, epsilon: float) -> bool:
        """If the values are far from the centre relative to their spread, move it to their median."""
        sizes, side = estimate.sizes, estimate.sizes.main_side
        low, high = side.get_quantile(0.05) / 2**0.25, side.get_quantile(0.95)
        is_offset = high <= 4 * low and side.count > 0.9 * sizes.count
        median_epsilon = min(max(800 / side.count, 0.3 * epsilon), epsilon)
        if (
            not is_offset
            or side.count * epsilon < 60
            or not self._budget.reserve_extra(median_epsilon + epsilon)
        ):
            return False
        bounds = (low, high) if side is sizes.positive else (-high, -low)
        block = replace(
            self._block, kind="quantiles", limit=ONE_PER_PERSON, bounds=bounds, centre=estimate.centre
        )
        (block_sums,) = self._reader.sum_blocks([block], self._partitions)
        leaves = block_sums.cells.select("slot", "total", partition_index=pl.lit(0, pl.Int64))
        noise_budget = NoiseBudget("laplace", self._budget.spend(median_epsilon))
        ((median, _, _),) = estimate_quantiles(block, leaves, 1, [0.5], noise_budget)
        centred_sizes = self._estimate_sizes(epsilon, centre=float(median[0]))
        if centred_sizes.sides:
            estimate.centre, estimate.sizes = float(median[0]), centred_sizes
        return bool(centred_sizes.sides)

    def _estimate_totals(
        self, estimate: ColumnEstimate, block: Block, row_sizes: SizeHistogram | None, epsilon: float
    ) -> None:
        assert block.total_limit
        centre = estimate.centre + estimate.sizes.mean if estimate.has_mean else 0.0
        unit = estimate.sizes.mean_magnitude + (0 if estimate.has_mean else abs(estimate.centre))
        limit = TotalLimit(unit, block.total_limit.power)
        block = replace(block, scales=estimate.scales, centre=centre, total_limit=limit)
        typical_rows = row_sizes.get_quantile(0.5) if row_sizes else block.limit.get_sensitivity(limit.power)
        estimate.total_sizes = estimate_total_sizes(
            self._reader, self._partitions, block, typical_rows, self._budget.spend(epsilon)
        )
        # This bound applies only if no totals were detected.
        default_norm = 4 * typical_rows * estimate.sizes.count / estimate.sizes.main_side.count
        estimate.total_block = replace(block, total_limit=replace(limit, norm=default_norm))
