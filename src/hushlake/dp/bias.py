"""Widen intervals by the estimated effect of privately chosen bounds. This is post-processing only."""

import numpy as np

from hushlake.dp import findings
from hushlake.dp.blocks import OUTLIER_RATIO, Block
from hushlake.dp.estimates import Estimate, clip_estimate
from hushlake.dp.measurement import Measurement
from hushlake.dp.metrics import Metric
from hushlake.dp.noise import Floats
from hushlake.dp.planner import AVERAGE_KINDS, ReleasePlanner
from hushlake.dp.release_data import BoundsFinding
from hushlake.dp.value_estimation import ColumnEstimate

MetricFinding = tuple[BoundsFinding, tuple[Metric, ...]]
"""A finding and the metrics that it concerns."""

_UNEVENNESS = 1.5
"""The allowance for a partition that loses more than the average share."""


def widen_intervals(planner: ReleasePlanner, measurement: Measurement) -> list[MetricFinding]:
    """Widen the intervals in `measurement`, undo its partition scales, and report each bound's effect."""
    reports: list[MetricFinding] = []
    for metric, block in measurement.blocks.items():
        metric_findings = _widen_for_row_limit(planner, measurement, metric)
        if column := planner.estimates.get(metric):
            if block.total_limit:
                metric_findings.append(_widen_for_total_limit(planner, measurement, metric, column))
            else:
                metric_findings.append(_widen_for_clamping(measurement, metric, column))
        metric_findings += _find_values_near_bounds(metric, block, measurement.estimates[metric])
        if block.scales and metric.column:
            factors = block.scales.compute_divisors(measurement.partitions) ** (
                1 + (metric.kind == "variance")
            )
            ((value, lower, upper),) = measurement.estimates[metric]
            measurement.estimates[metric] = [(value * factors, lower * factors, upper * factors)]
            metric_findings.append(findings.describe_partition_scales(metric.column))
        reports += [(finding, (metric,)) for finding in metric_findings]
    return reports


def _widen(estimate: Estimate, below: Floats | float, above: Floats | float) -> Estimate:
    return estimate[0], estimate[1] - below, estimate[2] + above


def _widen_for_row_limit(
    planner: ReleasePlanner, measurement: Measurement, metric: Metric
) -> list[BoundsFinding]:
    block = measurement.blocks[metric]
    histogram, limit = planner.histograms.get(block.source), planner.limits[block.source]
    if not histogram or not limit.norm or (block.total_limit and not block.centre):
        return []
    if metric.kind in AVERAGE_KINDS and not block.total_limit:
        if histogram.is_unreliable:
            return [findings.describe_chosen_limit(block.source, limit, histogram)]
        return []
    lost_share = min(histogram.estimate_loss_share(limit.norm), 0.9)
    ratio, estimates = _UNEVENNESS * lost_share / (1 - lost_share), measurement.estimates[metric]
    for index, estimate in enumerate(estimates):
        if metric.kind == "mean":  # Too small a denominator exaggerates the distance from the centre.
            shift = (block.centre - estimate[0]) * ratio / (1 + ratio)
        elif block.total_limit:
            shift = block.centre * np.maximum(measurement.present_rows[block.column][0], 0) * ratio
        else:
            shift = estimate[0] * ratio
        shift = shift if metric.kind in ("sum", "mean") else np.rint(shift)
        estimates[index] = _widen(estimate, np.maximum(-shift, 0), np.maximum(shift, 0))
    return [] if metric.kind == "mean" else [findings.describe_chosen_limit(block.source, limit, histogram)]


def _widen_for_total_limit(
    planner: ReleasePlanner, measurement: Measurement, metric: Metric, column: ColumnEstimate
) -> BoundsFinding:
    block, sizes = measurement.blocks[metric], column.raw_sizes
    limit, histogram, name = block.total_limit, column.total_sizes, str(metric.column)
    assert limit
    totals, margin = measurement.slots[block][:, 0], measurement.noises[block].margin
    rows = measurement.present_rows[block.column][0] if column.has_mean else None
    # Each partition is assumed to lose in proportion to its size.
    partition_sizes = np.maximum(np.abs(totals), margin) if rows is None else np.maximum(rows, 1)
    shares = partition_sizes / partition_sizes.sum()
    spread = 1.0
    if limit.power == 2 and len(shares):  # The ratio of the L1 norm to the L2 norm, for a heavy contributor.
        spread = min(1 / float(np.linalg.norm(shares)), planner.limits[block.source].get_sensitivity(2))
    loss = histogram.estimate_loss(limit.norm) * limit.unit * spread if histogram else 0.0
    losses = _UNEVENNESS * loss * shares / (partition_sizes if metric.kind == "mean" else 1)
    # Large deviations from the centre are mostly on a side that has values.
    below, above = (1 if side else 0.5 * column.has_mean for side in (sizes.negative, sizes.positive))
    estimate = _widen(measurement.estimates[metric][0], below * losses, above * losses)
    largest = OUTLIER_RATIO * max(float(side.sizes[-1]) for side in column.sizes.sides) + abs(column.centre)
    if metric.kind == "mean":  # Replace the infinite intervals.
        value = estimate[0].clip(-largest, largest)
        estimate = (
            value,
            np.nan_to_num(estimate[1], neginf=-largest),
            np.nan_to_num(estimate[2], posinf=largest),
        )
    # The estimate can miss a rare sign, so the sign is enforced only on results that do not contradict it.
    is_nonnegative = not sizes.negative and (estimate[2] >= 0).all()
    is_nonpositive = not sizes.positive and (estimate[1] <= 0).all()
    measurement.estimates[metric] = [
        clip_estimate(estimate, 0 if is_nonnegative else -np.inf, 0 if is_nonpositive else np.inf)
    ]
    if not histogram:
        return findings.describe_undetected_totals(name)
    gross = histogram.estimate_loss(0) * limit.unit * spread
    if rows is not None:
        # Centred totals have both signs, so about half of the loss cancels out.
        gross = 2 * max(gross, abs(block.centre) * float(rows.sum()))
    return findings.describe_total_limit(name, loss / gross)


def _widen_for_clamping(measurement: Measurement, metric: Metric, column: ColumnEstimate) -> BoundsFinding:
    block, sizes = measurement.blocks[metric], column.sizes
    assert block.bounds and block.value_bounds
    lost_share, estimate = 0.0, measurement.estimates[metric][0]
    if metric.kind in ("sum", "mean"):
        below, above = sizes.estimate_mean_losses(block.bounds)
        magnitude = sizes.mean_magnitude + abs(block.centre)
        lost_share, rows = (below + above) / magnitude, np.ones(1)
        if metric.kind == "sum" and block.includes_count:
            rows = np.maximum(measurement.slots[block][:, : block.degree + 1].sum(axis=1), 0)
        elif metric.kind == "sum":
            rows = np.maximum(np.abs(estimate[0]) / magnitude, sizes.count / max(len(estimate[0]), 1))
        # A partition's share of a few large values varies, like a compound Poisson sum.
        row_count = (
            np.maximum(rows, 1) if metric.kind == "sum" else max(sizes.count / max(len(estimate[0]), 1), 1)
        )
        lower, upper = (
            rows * (_UNEVENNESS * loss + np.sqrt(square_loss / row_count))
            for loss, square_loss in zip(
                (below, above), sizes.estimate_mean_losses(block.bounds, 2), strict=True
            )
        )
        measurement.estimates[metric] = [_widen(estimate, lower, upper)]
    elif metric.kind in ("variance", "std"):
        loss = sum(sizes.estimate_mean_losses(block.bounds, 2))
        lost_share = loss / max(sum(sizes.estimate_mean_losses((0, 0), 2)) - sizes.mean**2, loss, 1e-300)
        upper = estimate[2] + _UNEVENNESS * loss
        if metric.kind == "std":
            lost_share, upper = 1 - (1 - lost_share) ** 0.5, np.sqrt(estimate[2] ** 2 + _UNEVENNESS * loss)
        measurement.estimates[metric] = [(estimate[0], estimate[1], upper)]
    return findings.describe_chosen_bounds(str(metric.column), block.value_bounds, sizes, lost_share)


def _find_values_near_bounds(metric: Metric, block: Block, estimates: list[Estimate]) -> list[BoundsFinding]:
    """Report means and quantiles near a bound. That suggests clamping even in a small table or partition."""
    if metric.kind not in ("mean", "quantiles") or not block.value_bounds:
        return []
    low, high = block.value_bounds
    is_chosen = not metric.bounds
    tolerance = (high - low) / (1000 if metric.kind == "quantiles" else 20 if is_chosen else 4)
    reports = []
    for value, lower, upper in estimates:
        # With chosen bounds, a narrow interval that reaches the bound is evidence too.
        is_narrow = is_chosen & (upper - lower < (high - low) / 2)
        if high and (np.where(is_narrow, value, lower) > high - tolerance).any():
            reports.append(findings.describe_value_near_bound(metric.label, "upper", is_chosen))
        if (
            low and (np.where(is_narrow, value, upper) < low + tolerance).any()
        ):  # Zero rarely clamps anything.
            reports.append(findings.describe_value_near_bound(metric.label, "lower", is_chosen))
    return reports
