"""Allocate a release's budget to partition selection and blocks, once its bounds are chosen."""

import math
from dataclasses import dataclass, field, replace

from hushlake.dp.blocks import (
    OUTLIER_RATIO,
    Block,
    ContributionSource,
)
from hushlake.dp.bound_estimation import SizeHistogram, estimate_concentration
from hushlake.dp.metrics import Metric
from hushlake.dp.noise import NoiseBudget
from hushlake.dp.planner import ReleasePlanner
from hushlake.dp.selection import SelectionThreshold, plan_selection_rounds

SELECTION_SHARE = 0.4
_AVERAGE_ERROR = 0.005  # Target error as a fraction of the value range, in a partition of average size.


@dataclass
class ReleasePlan:
    """Decisions that are safe to publish: they depend only on the query and on noisy bound estimates."""

    noise_budget: NoiseBudget
    blocks: list[Block]
    shares: list[float]
    """Each block's share of `noise_budget`. The remainder goes to `selection_rounds`."""
    selection_rounds: list[tuple[Block, SelectionThreshold]] = field(default_factory=list)
    threshold: SelectionThreshold | None = None
    """Set if the first block's noisy count selects the partitions."""


def choose_plan(planner: ReleasePlanner) -> ReleasePlan:
    """Return the most accurate plan among the allowed kinds of noise. All bounds must already be set."""
    return min((_build_plan(planner, kind) for kind in planner.noise_kinds), key=_score_plan)


def estimate_log_noise(planner: ReleasePlanner) -> float:
    """Return the logarithm of the noise, averaged over the blocks. A missing bound counts as 1."""
    if planner.unbounded_sources or planner.unbounded_metrics or not planner.query.metrics:
        return math.log(min(map(planner.estimate_deviation, planner.noise_kinds)))
    plan = choose_plan(planner)
    return _score_plan(plan) / len(plan.blocks)


def _build_plan(planner: ReleasePlanner, kind: str) -> ReleasePlan:
    query, noise_budget = planner.query, planner.get_noise_budget(kind)
    delta = (
        float(planner.gaussian_cost.selection_delta)
        if planner.gaussian_cost
        else planner.delta / noise_budget.power
    )
    blocks = planner.build_blocks(selects_partitions=True) if query.selects and query.min_people == 1 else []
    if blocks and _can_select(planner, blocks[0]):
        limit = blocks[0].limit
        if not limit.partitions:  # The threshold needs this limit. So many rows reach the norm anyway.
            limit = replace(limit, partitions=math.ceil(limit.get_sensitivity(1)))
            blocks = [
                replace(block, limit=limit) if block.limit == blocks[0].limit else block for block in blocks
            ]
        shares = _allocate_shares(planner, blocks, 1)
        noise = noise_budget.take_share(shares[0]).calibrate_noise(limit.get_sensitivity(noise_budget.power))
        threshold = SelectionThreshold.from_block(blocks[0], noise, delta, 1)
        # With hardly any noise, a threshold on rows would drop partitions that one on people keeps.
        if limit.max_per_partition == 1 or threshold.level > 3 * limit.max_per_partition:
            return ReleasePlan(noise_budget, blocks, shares, threshold=threshold)
    blocks = planner.build_blocks(selects_partitions=False)
    if not query.selects:
        return ReleasePlan(noise_budget, blocks, _allocate_shares(planner, blocks, 1))
    share = SELECTION_SHARE if blocks else 1
    max_partitions = query.max_partitions_contributed or query.max_contributions
    if not max_partitions and kind == "laplace":
        max_partitions = math.ceil(
            min(max(limit.get_sensitivity(1) for limit in planner.limits.values()), 64)
        )
    rounds = plan_selection_rounds(noise_budget.take_share(share), delta, max_partitions, query.min_people)
    return ReleasePlan(noise_budget, blocks, _allocate_shares(planner, blocks, 1 - share), rounds)


def _can_select(planner: ReleasePlanner, block: Block) -> bool:
    """Return whether the count in `block` is suitable for partition selection.

    It is not if most people contribute far less than the limit, which determines the threshold.
    """
    histogram = planner.histograms.get(block.source)
    if not block.includes_count or not histogram:
        return block.includes_count and block.limit.max_per_partition <= 3
    return block.limit.power == 1 and block.limit.max_per_partition <= 3 * max(
        histogram.total / histogram.count, 1.5
    )


def _allocate_shares(planner: ReleasePlanner, blocks: list[Block], total_share: float) -> list[float]:
    def get_weight(block: Block) -> float:
        if block.kind == "presence":  # A mean alone depends little on its denominator's noise.
            return 0.4 if all(metric.kind == "mean" for metric in block.metrics) else 1.5
        return 0.5 if block.limit == planner.average_limit else 1

    weights = list(map(get_weight, blocks))
    return [total_share * weight / sum(weights) for weight in weights]


def _score_plan(plan: ReleasePlan) -> float:
    power = plan.noise_budget.power
    if not plan.blocks:  # Score by the people a partition needs if each is in the maximum number.
        if not plan.selection_rounds:
            return 0
        block, last_threshold = plan.selection_rounds[-1]
        return last_threshold.level * float(
            (block.limit.partitions or 1) ** (1 / power) if block.limit.norm else 1
        )
    return sum(
        math.log(plan.noise_budget.take_share(share).calibrate_noise(block.get_sensitivity(power)).deviation)
        for block, share in zip(plan.blocks, plan.shares, strict=True)
    )


def update_plan(planner: ReleasePlanner, plan: ReleasePlan, partition_count: int) -> ReleasePlan:
    """Return `plan` with its estimated limits optimized for the now known `partition_count`."""
    total_share, partition_count = sum(plan.shares), max(partition_count, 1)
    if not plan.blocks:
        return plan
    deviation = plan.noise_budget.take_share(total_share / len(plan.blocks)).calibrate_noise(1).deviation
    for source, histogram in planner.histograms.items():
        concentration = estimate_concentration(partition_count, planner.limits[source].power)
        planner.limits[source] = replace(
            planner.limits[source], norm=histogram.choose_bound(partition_count, deviation, concentration)
        )
    planner.choose_total_limits(partition_count, total_share)
    if row_histogram := planner.histograms.get(ContributionSource()):
        _choose_average_limit(planner, plan, row_histogram, partition_count * deviation)
    blocks = planner.build_blocks(selects_partitions=False)
    return replace(plan, blocks=blocks, shares=_allocate_shares(planner, blocks, total_share))


def _choose_average_limit(
    planner: ReleasePlanner, plan: ReleasePlan, histogram: SizeHistogram, total_deviation: float
) -> None:
    """Set a tighter limit for averages, if it helps: they need only enough rows to dominate the noise."""
    averages = [metric for metric in planner.get_measurable_metrics() if planner.is_row_average(metric)]
    target_error = min(map(_get_target_error, averages), default=_AVERAGE_ERROR)
    norm = max(histogram.get_quantile(0.25), target_error * histogram.total / total_deviation)
    total_norm = planner.limits[ContributionSource()].norm or 0
    if not averages or (4 if target_error == _AVERAGE_ERROR else 1.5) * norm >= total_norm:
        return
    planner.average_limit = replace(planner.limits[ContributionSource()], norm=norm)
    # A separate block takes a third of the totals' share, so the gain must exceed that loss.
    kept_rows, total_rows = (histogram.total - histogram.sum_excess(bound) for bound in (norm, total_norm))
    gain = total_norm / norm * kept_rows / total_rows
    adds_block = len(planner.build_blocks(selects_partitions=False)) > len(plan.blocks)
    if adds_block and gain < 6.75 ** (1 / plan.noise_budget.power):
        planner.average_limit = None


def enable_outlier_counts(planner: ReleasePlanner, plan: ReleasePlan) -> ReleasePlan:
    """Return `plan` with outliers of the chosen bounds counted instead of scaled down."""
    blocks = []
    for block in plan.blocks:
        is_total = any(metric.kind in ("count", "people", "sum") for metric in block.metrics)
        histogram = planner.histograms.get(block.source)
        has_chosen_limit = bool(histogram and not histogram.is_unreliable) and not block.total_limit
        counts_outliers = has_chosen_limit and (is_total or block.kind == "presence")
        has_chosen_bounds = block.kind == "moments" and all(
            metric in planner.estimates for metric in block.metrics if metric.column
        )
        blocks.append(
            replace(
                block,
                outlier_norm=OUTLIER_RATIO * (block.limit.norm or 1) if counts_outliers else math.inf,
                # The tally sums weights over partitions, which an L2 bound does not cover.
                excludes_outlier_values=has_chosen_bounds and plan.noise_budget.power == 1,
            )
        )
    return replace(plan, blocks=blocks)


def _get_target_error(metric: Metric) -> float:
    """Return the noise that the average `metric` tolerates, as a fraction of a partition's rows."""
    if metric.kind in ("variance", "std"):  # It is a small fraction of the squared range.
        return _AVERAGE_ERROR / 5
    # An extreme quantile depends on the few rows beyond it.
    return min([_AVERAGE_ERROR, *(min(rank, 1 - rank) / 8 for rank in metric.ranks)])
