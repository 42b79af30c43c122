"""Add noise to a plan's blocks, and estimate the metrics from them."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from hushlake.dp import quantile_tree
from hushlake.dp.blocks import Block
from hushlake.dp.estimates import Estimate, estimate_from_totals, estimate_metric, estimate_present_rows
from hushlake.dp.metrics import Metric
from hushlake.dp.noise import Floats, Noise
from hushlake.dp.plan import ReleasePlan
from hushlake.dp.planner import AVERAGE_KINDS
from hushlake.dp.sums import BlockSums


@dataclass(eq=False)
class Measurement:
    """Noisy values only. Those of a block with `scales` are still divided by them."""

    partitions: pl.DataFrame
    noises: dict[Block, Noise] = field(default_factory=dict)
    slots: dict[Block, Floats] = field(default_factory=dict)
    estimates: dict[Metric, list[Estimate]] = field(default_factory=dict)
    """One estimate per output column. Its interval covers the noise."""
    blocks: dict[Metric, Block] = field(default_factory=dict)
    """The block that holds each metric's values."""
    typical_values: dict[Block, float] = field(default_factory=dict)
    """For each block with an average of weighted rows, the median of its partitions' means or medians."""
    present_rows: dict[str | None, tuple[Floats, Floats]] = field(default_factory=dict)
    """For each column with a "presence" block, its rows with a value and their interval's half-width."""


def measure_blocks(plan: ReleasePlan, sums: list[BlockSums], partitions: pl.DataFrame | None) -> Measurement:
    """Measure `sums` in `partitions`, or in the partitions that pass `plan.threshold`."""
    selected_slots = {}
    if plan.threshold:
        partitions, selected_slots[plan.blocks[0]] = plan.threshold.apply(sums[0])
    assert partitions is not None
    result = Measurement(partitions, slots=selected_slots)
    for block_sums, share in zip(sums, plan.shares, strict=True):
        block, noise_budget = block_sums.block, plan.noise_budget.take_share(share)
        noise = result.noises[block] = noise_budget.calibrate_noise(block.get_sensitivity(noise_budget.power))
        result.blocks |= dict.fromkeys(block.metrics, block)
        if block.kind == "quantiles":
            ranks = sorted({rank for metric in block.metrics for rank in (0.5, *metric.ranks)})
            rank_estimates = quantile_tree.estimate_quantiles(
                block, block_sums.to_sparse(partitions), len(partitions), ranks, noise_budget
            )
            for metric in block.metrics:
                result.estimates[metric] = [rank_estimates[ranks.index(rank)] for rank in metric.ranks]
            _set_typical_value(result, block, rank_estimates[ranks.index(0.5)])
            continue
        if block not in result.slots:
            result.slots[block] = noise.add(block_sums.to_dense(partitions))
        threshold = plan.threshold.level if plan.threshold and block_sums is sums[0] else None
        _estimate_metrics(result, block, threshold)
    return result


def _set_typical_value(result: Measurement, block: Block, estimate: Estimate) -> None:
    if len(result.partitions):
        result.typical_values[block] = float(np.median(estimate[0]))


def _estimate_metrics(result: Measurement, block: Block, threshold: float | None) -> None:
    """Add the estimates from `block`. A "presence" block precedes the "totals" block of its column."""
    slots, noise = result.slots[block], result.noises[block]
    if block.kind == "presence":
        result.present_rows[block.column] = estimate_present_rows(slots, noise, threshold)
    elif block.kind == "moments" and any(metric.kind in AVERAGE_KINDS for metric in block.metrics):
        _set_typical_value(
            result, block, *estimate_metric(Metric("mean", block.column), block, slots, noise, None)
        )
    for metric in block.metrics:
        if block.total_limit:
            amount, zeros = block.total_limit.amount, np.zeros(len(slots))
            rows = result.present_rows.get(block.column, (zeros, zeros))
            totals, margin = slots[:, 0] * amount, noise.margin * amount
            result.estimates[metric] = [estimate_from_totals(metric, block.centre, totals, margin, *rows)]
        elif block.kind != "presence" or metric.kind == "count":
            result.estimates[metric] = estimate_metric(metric, block, slots, noise, threshold)
