"""Messages that report how bounding changed the data. Every input is already noisy and charged to
the budget.
"""

from hushlake.dp.blocks import OUTLIER_RATIO, ContributionLimit, ContributionSource
from hushlake.dp.bound_estimation import SizeHistogram, ValueSizes
from hushlake.dp.metrics import Bounds
from hushlake.dp.release_data import BoundsFinding

_WARNING_SHARE = 0.1
"""A finding is a warning if bounding affects more than this share of the data."""


def describe_chosen_limit(
    source: ContributionSource, limit: ContributionLimit, histogram: SizeHistogram
) -> BoundsFinding:
    assert limit.norm
    unit = "partitions" if source.kind == "totals" else source.kind
    if histogram.is_unreliable:
        return BoundsFinding(
            f"There are too few people to see how many {unit} each has, so totals may be far too low. "
            "Give max_partitions_contributed and max_contributions_per_partition, or a larger epsilon.",
            warning=True,
        )
    people_above, lost_share = histogram.count_above(limit.norm), histogram.estimate_loss_share(limit.norm)
    if not people_above:
        return BoundsFinding(
            f"The limit on {unit} probably cut little: nobody was seen above it, though noise can hide "
            f"about {histogram.undetected_count:,.0f} of the roughly {histogram.count:,.0f} people, "
            "or several times as many if they are far above it."
        )
    return BoundsFinding(
        f"About {people_above:,.0f} of roughly {histogram.count:,.0f} people were above the limit on "
        f"{unit} and were scaled down, which makes totals about {lost_share:.1%} too low.",
        warning=lost_share > _WARNING_SHARE / (1 + histogram.has_heavy_tail),
    )


def describe_average_limit(
    limit: ContributionLimit, histogram: SizeHistogram, values_differ: bool | None
) -> BoundsFinding:
    """`values_differ` is whether the people above `limit` have other values, or None if that is unknown."""
    assert limit.norm
    lost_share = histogram.estimate_loss_share(limit.norm)
    text = (
        f"The limit on rows gives about {histogram.count_above(limit.norm) / histogram.count:.0%} of people "
        f"a lower weight than their row count, which removes {lost_share:.0%} of the weight in averages."
    )
    if values_differ is None:
        return BoundsFinding(
            f"{text} So these are partly over people, not rows.", lost_share > _WARNING_SHARE
        )
    if values_differ:
        return BoundsFinding(f"{text} Their values differ, so these are partly over people, not rows.", True)
    return BoundsFinding(f"{text} Their values resemble the others', so that changes little.")


def describe_missing_bounds(column: str) -> BoundsFinding:
    return BoundsFinding(
        f"Too few people have a value of {column} to choose its bounds, so its statistics are "
        'empty. Give bounds, as in "COLUMN:0:100" or bounds=(0, 100), or a larger epsilon.',
        warning=True,
    )


def describe_early_stop(has_joint_cost: bool) -> BoundsFinding:
    """A joint cost is not reduced when one of its releases stops."""
    charge = "" if has_joint_cost else ", and only the part of epsilon that showed this was spent"
    return BoundsFinding(
        f"There are too few people for useful numbers at this epsilon, so none were released{charge}. "
        "Use a larger epsilon or fewer partitions, or give all bounds.",
        warning=True,
    )


def describe_chosen_bounds(
    column: str, bounds: Bounds, sizes: ValueSizes, lost_share: float
) -> BoundsFinding:
    return BoundsFinding(
        f"The bounds of {column}, {bounds[0]:,.12g} to {bounds[1]:,.12g}, were chosen privately. Clamping "
        f"changes its statistics by about {lost_share:.1%}, and noise can hide the values of about "
        f"{sizes.main_side.undetected_count:,.0f} more people.",
        warning=lost_share > _WARNING_SHARE / 2,  # The few values above a bound make this estimate coarse.
    )


def describe_total_limit(column: str, lost_share: float) -> BoundsFinding:
    return BoundsFinding(
        f"The bound on each person's total of {column} was chosen privately. Scaling down the people above "
        f"it changes the overall sum by up to about {lost_share:.1%}, and some partitions' sums by more.",
        warning=lost_share > _WARNING_SHARE,
    )


def describe_undetected_totals(column: str) -> BoundsFinding:
    return BoundsFinding(
        f"There are too few people to see how large their totals of {column} are, so its statistics may be "
        "far off. Give bounds, or a larger epsilon.",
        warning=True,
    )


def describe_partition_scales(column: str) -> BoundsFinding:
    return BoundsFinding(
        f"Some partitions have much larger or smaller values of {column} than the rest. Their bounds and "
        "their noise were scaled to match."
    )


def describe_outliers(count: float, subject: str) -> BoundsFinding:
    return BoundsFinding(
        f"About {count:,.0f} {subject} more than {OUTLIER_RATIO} times the chosen bound. They are too few to "
        "measure privately and were left out, so the true values may lie far outside the intervals.",
        warning=True,
    )


def describe_unreleased_share(unreleased: float, released: float, margin: float) -> BoundsFinding:
    """Report on the partitions that were not selected, from two noisy weights and their 95% half-width."""
    total = max(unreleased, 0) + max(released, 0)
    if total < 3 * margin:
        return BoundsFinding(
            "There are too few people to tell how much lies in partitions that were not released."
        )
    share, error = max(unreleased, 0) / total, margin / total
    return BoundsFinding(
        f"About {share:.0%} of the data (±{max(error, 0.01):.0%}, with each person's weight bounded) lies in "
        "partitions that were too small to release.",
        warning=share - error > _WARNING_SHARE / 2 and unreleased > 2 * margin,
    )


def describe_explicit_limit(
    truncated_count: float, intact_count: float, margin: float, tolerated_count: float
) -> BoundsFinding:
    """Report on the query's own limits, from noisy counts of people who did and did not lose rows.

    `margin` is the half-width of each count's 95% interval. Truncating more than `tolerated_count` people
    moves totals beyond their intervals.
    """
    people = truncated_count + intact_count
    if truncated_count > 2 * margin:
        share = min(truncated_count / max(people, 1), 1)
        return BoundsFinding(
            f"The given limits cut rows of about {share:.0%} of people, so totals are too low. "
            "Raise the limits, or leave them out to have them chosen.",
            warning=share > _WARNING_SHARE or truncated_count > tolerated_count,
        )
    if people > 10 * margin:
        share = max((max(truncated_count, 0) + margin) / people, 0.001)
        return BoundsFinding(f"The given limits probably cut rows of under {share:.1%} of people.")
    return BoundsFinding(
        "If people have more rows than the given limits, totals are too low. There are too few people to "
        "tell; a larger bounds_share would.",
        warning=True,
    )


def describe_value_near_bound(label: str, side: str, is_chosen: bool) -> BoundsFinding:
    advice = "Many values there were probably clamped: give wider bounds."
    if not is_chosen:
        advice = "If values can lie beyond that bound, many were clamped: widen it."
    return BoundsFinding(
        f"In some partitions the {label} lies close to its {side} bound. {advice}", is_chosen
    )


def describe_explicit_bounds(
    column: str | None, clamped_count: float, margin: float, row_count: float | None, tolerated_count: float
) -> BoundsFinding:
    """Report on the metric's own bounds, from the noisy `clamped_count` and its 95% half-width `margin`.

    `row_count` is the noisy number of rows, or None if it is unknown. Clamping more than `tolerated_count`
    values moves sums beyond their intervals.
    """
    if clamped_count > 2 * margin:
        share = f" ({min(clamped_count / row_count, 1):.0%})" if row_count and row_count > 0 else ""
        return BoundsFinding(
            f"About {clamped_count:,.0f} values of {column}{share} lay beyond its bounds and were clamped.",
            warning=not row_count or clamped_count > min(_WARNING_SHARE * row_count, tolerated_count),
        )
    if row_count and row_count < 5 * margin:
        return BoundsFinding(
            f"There are too few rows to tell whether the bounds of {column} clamped many values."
        )
    return BoundsFinding(
        f"The bounds of {column} probably clamped under {max(clamped_count, 0) + margin + 1:,.0f} values."
    )
