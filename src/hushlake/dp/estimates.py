"""Estimate metrics and their 95% intervals from a block's noisy slots. This is post-processing only."""

import numpy as np
from numpy.typing import NDArray

from hushlake.dp.blocks import Block
from hushlake.dp.metrics import Metric
from hushlake.dp.noise import Floats, Noise

Estimate = tuple[Floats, Floats, Floats]
"""The value and the lower and upper limits of its interval, as arrays indexed by partition."""


def estimate_metric(
    metric: Metric, block: Block, noisy: Floats, noise: Noise, threshold: float | None
) -> list[Estimate]:
    """Return one estimate per output column of `metric`.

    `threshold` is the noisy total that a partition needed to be selected, or None if this block did not
    select.
    """
    margin, adjusted_margin = noise.margin, _compute_margins(noisy, noise, threshold)
    if block.kind not in ("moments", "presence"):
        return [_round_count((slot, slot - adjusted_margin, slot + margin)) for slot in noisy.T]
    if metric.kind == "count":
        # An omitted missing-value slot may still contain rows, so it can only raise the upper limit.
        slot_total, slots_used = noisy.sum(axis=1), noisy.shape[1]
        omit_missing = _is_probably_empty(noisy[:, -1], noise)
        value, noise_factor = slot_total - noisy[:, -1] * omit_missing, np.sqrt(slots_used - omit_missing)
        highest = np.maximum(value + margin * noise_factor, slot_total + margin * np.sqrt(slots_used))
        return [_round_count((value, value - adjusted_margin * noise_factor, highest))]
    assert block.value_bounds
    low, high = block.value_bounds
    slots, slot_positions = noisy[:, : block.degree + 1], np.linspace(0, 1, block.degree + 1)
    if metric.kind == "sum":
        coefficients = get_sum_coefficients(block)
        total, coefficient_norm = slots @ coefficients, np.linalg.norm(coefficients)
        lower, upper = (
            total - coefficient_norm * (adjusted_margin if high > 0 else margin),
            total + coefficient_norm * (adjusted_margin if low < 0 else margin),
        )
        return [clip_estimate((total, lower, upper), -np.inf if low < 0 else 0, np.inf if high > 0 else 0)]

    mean = _estimate_ratio(slots, slot_positions[None, :], adjusted_margin)
    if metric.kind == "mean":
        return [clip_estimate(_scale_estimate(mean, low, high - low), low, high)]
    # The second moment about the noisy mean exceeds the variance by that mean's squared error.
    centre = mean[0]
    deviation_weights = np.stack([centre**2, centre**2 - centre, (1 - centre) ** 2], axis=1)
    value, lower, upper = _estimate_ratio(slots, deviation_weights, adjusted_margin)
    mean_error = np.maximum(centre - mean[1], mean[2] - centre)
    variance = _scale_estimate(
        clip_estimate((value, lower - mean_error**2, upper), 0, 0.25), 0, (high - low) ** 2
    )
    return [
        variance
        if metric.kind == "variance"
        else (variance[0] ** 0.5, variance[1] ** 0.5, variance[2] ** 0.5)
    ]


def estimate_present_rows(noisy: Floats, noise: Noise, threshold: float | None) -> tuple[Floats, Floats]:
    """Return a "presence" block's number of rows with a value, and the half-width of its interval."""
    return noisy[:, 0], _compute_margins(noisy, noise, threshold)


def estimate_from_totals(
    metric: Metric, centre: float, totals: Floats, margin: float, rows: Floats, row_margin: Floats
) -> Estimate:
    """Estimate a sum or mean from noisy `totals` of the values minus `centre`, and the noisy count `rows`.

    The margins are the half-widths of their intervals. A mean's interval is infinite if `rows` may be 0.
    """
    if metric.kind == "sum":
        value, half_width = centre * rows + totals, np.hypot(centre * row_margin, margin)
        return value, value - half_width, value + half_width
    # Fieller's interval. Where noise dominates the count, the estimate shrinks towards `centre`.
    a, b, c = rows**2 - row_margin**2, totals * rows, totals**2 - margin**2
    bounded = (a > 0) & (rows > 0)
    a, root = np.where(bounded, a, 1), np.sqrt(np.maximum(b**2 - a * c, 0))
    value = centre + totals * np.maximum(rows, 0) / (rows**2 + row_margin**2 / 4)
    lower = np.where(bounded, centre + (b - root) / a, -np.inf)
    upper = np.where(bounded, centre + (b + root) / a, np.inf)
    return value, np.minimum(lower, value), np.maximum(upper, value)


def _compute_margins(noisy: Floats, noise: Noise, threshold: float | None) -> Floats:
    """Return each partition's interval half-width.

    It is wider for a partition just above `threshold`, which may be a small one that drew unusually large
    noise.
    """
    margins, draw_count = np.full(len(noisy), noise.margin), noisy.shape[1]
    if threshold is not None:
        is_near_threshold = noisy.sum(axis=1) < threshold + noise.margin * np.sqrt(draw_count)
        margins[is_near_threshold] = noise.get_tail_bound(1e-4, draw_count) / np.sqrt(draw_count)
    return margins


def get_sum_coefficients(block: Block) -> Floats:
    """Return the amount that one row in each slot adds to the sum."""
    assert block.value_bounds
    low, high = block.value_bounds
    return np.linspace(low, high, block.degree + 1) if block.degree else np.array([max(-low, high)])


def _is_probably_empty(missing: Floats, noise: Noise) -> NDArray[np.bool_]:
    """Return where the missing-value slot is probably empty, so that omitting it makes a count more
    accurate.
    """
    is_total_small = missing.sum() <= 3.5 * noise.deviation * np.sqrt(len(missing))
    return (missing <= noise.get_tail_bound(1e-4)) & bool(is_total_small)


def _round_count(estimate: Estimate) -> Estimate:
    return clip_estimate((np.rint(estimate[0]), np.rint(estimate[1]), np.rint(estimate[2])), 0, 2.0**62)


def _estimate_ratio(slots: Floats, weights: Floats, margin: Floats) -> Estimate:
    """Estimate the average of `weights` over `slots`, from 0 to 1, with Fieller's confidence interval."""
    numerator, denominator = (slots * weights).sum(axis=1), slots.sum(axis=1)
    a = denominator**2 - margin**2 * slots.shape[1]
    b = numerator * denominator - margin**2 * weights.sum(axis=1)
    c = numerator**2 - margin**2 * (weights**2).sum(axis=1)
    bounded = (a > 0) & (denominator > 0)
    a, root = np.where(bounded, a, 1), np.sqrt(np.maximum(b**2 - a * c, 0))
    # Where noise dominates the count, shrink towards the midpoint, which is a better estimate than a bound.
    midpoint, prior_weight = weights.mean(axis=1), np.where(bounded, 0, margin / 4)
    value = np.where(
        denominator > 0,
        (numerator + prior_weight * midpoint) / (np.abs(denominator) + prior_weight),
        midpoint,
    )
    return clip_estimate(
        (value, np.where(bounded, (b - root) / a, 0), np.where(bounded, (b + root) / a, 1)), 0, 1
    )


def _scale_estimate(estimate: Estimate, start: float, width: float) -> Estimate:
    return start + width * estimate[0], start + width * estimate[1], start + width * estimate[2]


def clip_estimate(estimate: Estimate, low: float, high: float) -> Estimate:
    value = np.clip(estimate[0], low, high)
    return value, np.clip(estimate[1], low, value), np.clip(estimate[2], value, high)
