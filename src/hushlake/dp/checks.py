"""Measure, with noise, what bounding and partition selection left out of a release."""

from dataclasses import replace

import numpy as np
import polars as pl

from hushlake.dp import findings
from hushlake.dp.bias import MetricFinding
from hushlake.dp.blocks import (
    CLAMPED_SLOT,
    NORM_BINS,
    OUTLIER_PEOPLE,
    OUTLIER_WEIGHT,
    UNIT,
    Block,
    ContributionSource,
)
from hushlake.dp.bound_estimation import ONE_PER_PERSON
from hushlake.dp.measurement import Measurement
from hushlake.dp.noise import Noise, NoiseBudget
from hushlake.dp.planner import AVERAGE_KINDS, ReleasePlanner
from hushlake.dp.sums import BlockSums, SumReader

_FALSE_WARNING_PROBABILITY = 0.002


def count_outliers(sums: list[BlockSums], measurement: Measurement, power: int) -> list[MetricFinding]:
    """Add each block's noise to its tally of outliers. They are not in its slots, so this is free."""
    reports: list[MetricFinding] = []

    def check_count(block_sums: BlockSums, weight: int, unit: float, subject: str) -> None:
        noise = measurement.noises[block_sums.block]
        (noisy_weight,) = noise.add(np.array([weight])).tolist()
        if noisy_weight > noise.get_tail_bound(_FALSE_WARNING_PROBABILITY) and noisy_weight > unit / 2:
            reports.append(
                (findings.describe_outliers(noisy_weight / unit, subject), block_sums.block.metrics)
            )

    for block_sums in sums:
        block, tally = block_sums.block, block_sums.tally.tolist()
        column = next((metric.column for metric in block.metrics if metric.column), None)
        if block.total_limit or np.isfinite(block.outlier_norm):
            subject = f"a total of {column}" if block.total_limit else "a number of rows"
            sensitivity = block.get_sensitivity(power)
            weight = tally[OUTLIER_PEOPLE] * int(sensitivity * UNIT)
            check_count(block_sums, weight, sensitivity, f"people have {subject} that is")
        if block.excludes_outlier_values:
            check_count(block_sums, tally[OUTLIER_WEIGHT], 1, f"values of {column} are")
    return reports


def measure_truncation(
    planner: ReleasePlanner,
    sums: list[BlockSums],
    measurement: Measurement,
    partition_count: int | None,
    candidate_sums: BlockSums | None,
) -> list[MetricFinding]:
    """Spend the check epsilon to measure what the query's own bounds and the selection left out.

    No other part of the release shows that. `candidate_sums` has a count of every partition, if they were
    selected privately. `partition_count` is their number, if it was known before `sums` were computed.
    """
    limited = [
        block_sums
        for block_sums in sums
        if block_sums.block.source not in planner.unbounded_sources and not block_sums.block.total_limit
    ][:1]
    clamped = [
        block_sums
        for block_sums in sums
        if block_sums.block.kind == "moments" and any(metric.bounds for metric in block_sums.block.metrics)
    ]
    check_count = len(limited) + len(clamped) + bool(candidate_sums)
    if not planner.budget.check_epsilon or not check_count:
        return []
    noise_budget = NoiseBudget("laplace", planner.budget.check_epsilon / check_count)
    reports: list[MetricFinding] = []

    def get_tolerated_count(block_sums: BlockSums) -> float:
        return measurement.noises[block_sums.block].margin * len(measurement.partitions)

    for block_sums in limited:
        truncated_count, person_count = block_sums.tally[NORM_BINS], block_sums.tally[:NORM_BINS].sum()
        noise = noise_budget.calibrate_noise(1)
        truncated, intact = noise.add(
            np.array([truncated_count, person_count - truncated_count]) * UNIT
        ).tolist()
        finding = findings.describe_explicit_limit(
            truncated, intact, noise.margin, get_tolerated_count(block_sums)
        )
        metrics = (
            m for m, block in measurement.blocks.items() if block.source not in planner.unbounded_sources
        )
        reports.append((finding, tuple(metrics)))
    for block_sums in clamped:
        block = block_sums.block
        # Rows outside known partitions have no weight, which turns an L2 bound into an L1 bound.
        limit = replace(block.limit, partitions=block.limit.partitions or partition_count)
        if np.isfinite(sensitivity := limit.get_sensitivity(1)):
            noise = noise_budget.calibrate_noise(sensitivity)
            (clamped_count,) = noise.add(
                block_sums.sum_over_partitions(CLAMPED_SLOT + 1)[CLAMPED_SLOT:]
            ).tolist()
            value_metrics = tuple(metric for metric in block.metrics if metric.column)
            row_count = float(measurement.slots[block].sum()) if block.includes_count else None
            # A clamped value is assumed to exceed its bound by a third of the range.
            finding = findings.describe_explicit_bounds(
                value_metrics[0].column,
                clamped_count,
                noise.margin,
                row_count,
                3 * get_tolerated_count(block_sums),
            )
            reports.append((finding, value_metrics))
    if candidate_sums:
        noise = noise_budget.calibrate_noise(candidate_sums.block.limit.get_sensitivity(1))
        reports.append(_measure_unreleased_share(candidate_sums, measurement.partitions, noise))
    return reports


def compare_heavy_contributors(
    planner: ReleasePlanner, reader: SumReader, measurement: Measurement
) -> list[MetricFinding]:
    """Report how a chosen limit on rows affects averages, which it moves towards averages over people.

    That matters only if the values of the people above the limit differ from the others'. So the two groups'
    shares of values above the typical one are compared, with each person's weight summing to one.
    """
    histogram, reports = planner.histograms.get(ContributionSource()), []
    blocks = [block for block in measurement.typical_values if block.source == ContributionSource()]
    for block in blocks if histogram and not histogram.is_unreliable else ():
        assert histogram and block.limit.norm
        values_differ, lost_share = None, histogram.estimate_loss_share(block.limit.norm)
        if lost_share < 0.005:  # The finding would report 0%.
            continue
        if planner.comparison_epsilon and lost_share > 0.02:
            noise = NoiseBudget("laplace", planner.comparison_epsilon / len(blocks)).calibrate_noise(1)
            values_differ = _compare_values(reader, block, measurement, noise)
        metrics = tuple(metric for metric in block.metrics if metric.kind in AVERAGE_KINDS)
        reports.append((findings.describe_average_limit(block.limit, histogram, values_differ), metrics))
    return reports


def _compare_values(reader: SumReader, block: Block, measurement: Measurement, noise: Noise) -> bool | None:
    """Return whether the people above the limit of `block` have other values, or None if noise hides that."""
    assert block.limit.norm
    edges = (-np.inf, measurement.typical_values[block], np.inf)
    everyone = Block("histogram", limit=ONE_PER_PERSON, column=block.column, edges=edges, scales=block.scales)
    # An L2 limit is compared with the L1 norm, which is about twice as large.
    light = replace(everyone, outlier_norm=block.limit.norm * block.limit.power)
    all_weights, light_weights = (
        sums.sum_over_partitions(2) for sums in reader.sum_blocks([everyone, light], measurement.partitions)
    )
    noisy = noise.add(np.stack([light_weights, all_weights - light_weights]))
    people = np.maximum(noisy.sum(axis=1), 1e-9)
    difference = abs(float(np.diff(noisy[:, 1] / people)[0]))
    margin = float(
        np.hypot(
            *(noise.get_tail_bound(0.01) / people),
        )
        + 1 / np.sqrt(people.min())
    )
    return True if difference > margin else False if margin < 0.2 else None


def _measure_unreleased_share(sums: BlockSums, partitions: pl.DataFrame, noise: Noise) -> MetricFinding:
    total, released = (
        int(cells.filter(pl.col("slot") != CLAMPED_SLOT)["total"].sum())
        for cells in (sums.cells, sums.to_sparse(partitions))
    )
    noisy_unreleased, noisy_released = noise.add(np.array([total - released, released])).tolist()
    return findings.describe_unreleased_share(noisy_unreleased, noisy_released, noise.margin), ()
