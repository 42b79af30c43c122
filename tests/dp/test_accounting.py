"""Measure the privacy loss of releases on neighbouring tables, and check the noise calibration."""

import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from hushlake import dp
from hushlake.dp import noise, sums
from hushlake.dp.blocks import UNIT, Block, ContributionLimit
from hushlake.dp.noise import Noise, NoiseBudget
from hushlake.dp.selection import SelectionThreshold, plan_selection_rounds
from tests.dp.support import build_limits, generate_purchases

BASE_ROWS = generate_purchases(people=2000, shops=30, rows=20_000)
METRICS = [
    "count",
    "people",
    "distinct:amount",
    "sum:amount",
    "std:amount AS a:0:50",
    "partition_sum:amount AS b:-9:9",
]
METRICS += ["mean:amount", "p90:amount AS c", "variance:amount + 5000 AS d"]
METRICS += ["histogram(3):amount:0:90", "median:amount:0:90"]


def compute_gaussian_delta(epsilon, mu):
    return stats.norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * stats.norm.cdf(-mu / 2 - epsilon / mu)


def measure_privacy_loss(rows, epsilon, base_rows=BASE_ROWS, composition="basic", **options):
    """Release from `base_rows`, then with `rows` added as one more person, forcing the same noisy values.

    Return the privacy loss incurred: epsilon for the Laplace noise and mu for the Gaussian noise.
    Under Gaussian composition, mu covers the Laplace noise too.
    """
    calls, losses, random = [], {"laplace": 0.0, "gaussian": 0.0}, np.random.default_rng(0)

    def record(kind, scale, totals):
        draws = (random.laplace if kind == "laplace" else random.normal)(0, scale, len(totals))
        calls.append((kind, scale, totals, totals + draws.astype(np.int64)))
        return calls[-1][-1]

    def replay(kind, scale, totals):
        *settings, recorded_totals, noisy = calls.pop(0)
        assert settings == [kind, scale]
        shifts = np.abs(totals - recorded_totals) / scale
        losses[kind] += shifts.sum() if kind == "laplace" else (shifts**2).sum()
        if kind == "laplace" and composition == "gaussian":
            losses["gaussian"] += (2 * stats.norm.ppf(special.expit(shifts.sum()))) ** 2
        return noisy

    person = pl.DataFrame([(-1, *row) for row in rows], BASE_ROWS.schema, orient="row")
    releases = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sums, "generate_salt", lambda: 1)
        for add_noise, frame in ((record, base_rows), (replay, pl.concat([person, base_rows]))):
            patch.setattr(noise, "_add_noise", add_noise)
            table = dp.PrivateTable(frame, "person", dp.Budget(epsilon, 1e-6, composition))
            releases.append(table.aggregate("shop", **options))
    # So a release, including its explanation, depends on the rows only through the noisy values.
    assert releases[0] == releases[1]
    assert not calls
    if composition == "basic":
        total_share = sum(step.share for step in releases[0].steps)
        assert total_share * epsilon == pytest.approx(releases[0].cost.epsilon)
    assert losses["laplace"] <= releases[0].cost.epsilon
    return losses["laplace"], math.sqrt(losses["gaussian"])


@pytest.mark.slow
@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(st.integers(0, 29), st.none() | st.floats() | st.floats(0, 99)), min_size=1, max_size=30
    ),
    st.sampled_from([1, 40]),
    st.lists(st.sampled_from(METRICS), min_size=1, max_size=3),
    st.sampled_from([{}, build_limits(3, 2), {"max_contributions": 3}, {"max_partitions_contributed": 9}]),
    st.sampled_from([None, "laplace", "gaussian"]),
    st.sampled_from([None, range(25)]),
)
def test_privacy_loss_is_within_cost(rows, repeat_count, metrics, bounds, kind, partitions):
    epsilon, mu = measure_privacy_loss(
        rows * repeat_count, 2, metrics=metrics, noise=kind, public_partitions=partitions, **bounds
    )
    assert epsilon <= 2
    assert not mu or compute_gaussian_delta(2 - epsilon, mu) <= (1e-6 if partitions else 5e-7)


SHOP_AMOUNTS = {
    "scaled": pl.col("amount") * (1 + 199 * (pl.col("shop") % 3 == 0)),
    "offset": pl.col("amount") + 1e6,
}


@pytest.mark.parametrize("kind", ["laplace", "gaussian"])
@pytest.mark.parametrize("partitions", [None, range(3)])
@pytest.mark.parametrize(
    ("amounts", "metrics"), [("scaled", ["count", "sum:amount", "mean:amount"]), ("offset", ["std:amount"])]
)
def test_privacy_loss_with_estimated_scales_and_centres_is_within_cost(kind, partitions, amounts, metrics):
    base_rows = BASE_ROWS.with_columns(pl.col("shop") % 3, amount=SHOP_AMOUNTS[amounts])
    options = {"metrics": metrics, "noise": kind, "public_partitions": partitions}
    for rows in (
        [(1, 400.0)] * 100,
        [(0, -1e9), (2, 1e12)] * 5000,
    ):  # Just above the bounds, then an outlier.
        epsilon, mu = measure_privacy_loss(rows, 2, base_rows, **options)
        assert not mu or compute_gaussian_delta(2 - epsilon, mu) <= (1e-6 if partitions else 5e-7)


def test_privacy_loss_of_stopped_release_is_within_its_reduced_cost():
    epsilon, _ = measure_privacy_loss([(0, 1.0)], 1, BASE_ROWS[:2], metrics=["count", "sum:amount"])
    assert epsilon == pytest.approx(0.2)


@pytest.mark.parametrize("metrics", [["count", "mean:amount:0:9"], ["people", "histogram(2):amount:0:9"]])
def test_worst_case_person_reaches_full_cost(metrics):
    worst = [(shop, 1000.0) for shop in range(30)] * 3
    options = {"metrics": metrics, "public_partitions": range(30), **build_limits(4, 2)}
    assert measure_privacy_loss(worst, 1, noise="laplace", **options)[0] == pytest.approx(1, rel=1e-5)
    epsilon, mu = measure_privacy_loss(worst, 1, noise="gaussian", **options)
    assert compute_gaussian_delta(1 - epsilon, mu) == pytest.approx(1e-6, rel=1e-3)


# From Google's dp-accounting: get_sigma_gaussian(epsilon, delta).
@pytest.mark.parametrize(
    ("epsilon", "delta", "sigma"),
    [
        (1, 1e-06, 4.22467888),
        (0.1, 1e-05, 30.74956613),
        (0.01, 1e-09, 458.50849749),
        (3, 1e-12, 2.28305298),
        (20, 0.001, 0.24672179),
    ],
)
def test_gaussian_sigma_matches_dp_accounting(epsilon, delta, sigma):
    assert (
        sigma
        <= NoiseBudget.from_cost("gaussian", epsilon, delta).calibrate_noise(1).scale
        <= sigma * (1 + 1e-5)
    )


@pytest.mark.parametrize("kind", ["laplace", "gaussian"])
@pytest.mark.parametrize(("epsilon", "delta"), [(1, 1e-6), (0.7, 1e-3), (6, 1e-10)])
@pytest.mark.parametrize("steps", [1, 30])
def test_discrete_noise_privacy_loss_is_within_budget(kind, epsilon, delta, steps):
    """Two coordinates that each move by a few grid steps, where being discrete matters most."""
    noise_budget = NoiseBudget.from_cost(kind, epsilon, delta)
    scale = noise_budget.calibrate_noise(2 ** (1 / noise_budget.power) * steps / UNIT).scale * UNIT
    grid_points = np.arange(-int(12 * scale), int(12 * scale) + 1)
    logs = -np.abs(grid_points) / scale if kind == "laplace" else -(grid_points**2) / (2 * scale**2)
    probability, loss = np.exp(logs)[steps:] / np.exp(logs).sum(), logs[steps:] - logs[:-steps]
    if kind == "laplace":
        assert 0.999 * epsilon < 2 * loss.max() <= epsilon
    else:  # the loss is linear in the draw, so the pair's depends on their sum
        pair = np.convolve(probability, probability)
        losses = np.linspace(2 * loss[0], 2 * loss[-1], len(pair))
        assert pair @ -np.expm1(np.minimum(epsilon - losses, 0)) <= delta


def compute_tail_probability(kind, scale, level, draw_count):
    """Return the probability that a sum of `draw_count` draws reaches `level`, by numerical convolution."""
    edges = np.linspace(-45 * scale, 45 * scale, 9002)
    distribution = stats.laplace(0, scale) if kind == "laplace" else stats.norm(0, scale)
    bin_probabilities = np.abs(np.diff(distribution.sf(np.abs(edges))))
    bin_probabilities[4500] = 1 - bin_probabilities.sum()
    total = bin_probabilities
    for _ in range(draw_count - 1):
        total = np.convolve(total, bin_probabilities)
    return np.interp(
        level,
        np.linspace(-45 * scale * draw_count, 45 * scale * draw_count, len(total)),
        total[::-1].cumsum()[::-1] - total / 2,
    )


@pytest.mark.parametrize("kind", ["laplace", "gaussian"])
@pytest.mark.parametrize("degree", [0, 1, 2])
def test_count_threshold_failure_probability_is_delta(kind, degree):
    block = Block("moments" if degree else "count", limit=ContributionLimit(4, 2), degree=degree)
    threshold = SelectionThreshold.from_block(block, Noise(kind, 8), 1e-6, 1)
    probability = 4 * compute_tail_probability(
        kind, 8, threshold.level - threshold.floor - 2, len(block.slots)
    )
    assert probability == pytest.approx(1e-6, rel=0.005)


@pytest.mark.parametrize("kind", ["laplace", "gaussian"])
@pytest.mark.parametrize(
    ("epsilon", "max_partitions", "min_people"),
    [(1, None, 1), (1, 1, 1), (9, 500, 1), (1, 4, 50), (99, 9, 1)],
)
def test_vote_selection_failure_probability_is_within_delta(kind, epsilon, max_partitions, min_people):
    noise_budget, probability, used_amount = NoiseBudget.from_cost(kind, epsilon, 1e-6), 0, 0
    for block, threshold in plan_selection_rounds(noise_budget, 1e-6, max_partitions, min_people):
        counts = np.arange(1, block.limit.partitions + 1)
        votes = counts ** (-1 / noise_budget.power) if block.limit.norm else 1
        distribution = (stats.laplace if kind == "laplace" else stats.norm)(0, threshold.noise.scale)
        probability += (counts * distribution.sf(threshold.level - threshold.floor - votes)).max()
        used_amount += (
            block.limit.get_sensitivity(noise_budget.power) / threshold.noise.scale
        ) ** noise_budget.power
        assert threshold.floor >= min_people - 1
    assert 1e-7 < probability <= 1e-6
    assert 0.999 * noise_budget.amount < used_amount <= noise_budget.amount
