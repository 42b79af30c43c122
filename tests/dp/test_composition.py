"""Gaussian composition and joint costs, checked against the privacy loss of the noise that is drawn."""

import math

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushlake import HushlakeError, dp
from hushlake.dp.composition import GaussianCost
from tests.dp.support import build_limits, make_unreadable
from tests.dp.test_accounting import METRICS, compute_gaussian_delta, measure_privacy_loss

FRAME = pl.DataFrame({"person": range(64), "shop": [*range(16)] * 4})
COUNT = dp.Query("shop", "count", public_partitions=range(16), **build_limits(16, 1))
SIGMA = 1.39059
"""From Google's dp-accounting: get_sigma_gaussian(3, 1e-5)."""


def create_table(composition, frame=FRAME):
    return dp.PrivateTable(frame, "person", dp.Budget(3, 1e-5, composition))


def get_value_step(release):
    return next(step for step in release.steps if step.purpose == "values")


@pytest.mark.parametrize(("release_count", "partition_count"), [(1, 1), (12, 16), (365, 1)])
def test_equal_releases_exhaust_budget_within_one_percent_of_optimal_noise(release_count, partition_count):
    table = create_table("gaussian")
    epsilon = table.budget.divide(release_count).epsilon
    (query,) = table.check([COUNT.replace(max_partitions_contributed=partition_count, epsilon=epsilon)])
    (release,) = table.run([query])
    assert 1 < get_value_step(release).scale / SIGMA / math.sqrt(release_count * partition_count) < 1.01
    table.budget.spend([query] * (release_count - 1), lambda queries: [release] * len(queries))
    assert float(table.budget.spent.epsilon) == pytest.approx(3, rel=1e-4)
    for refused_query in (query, COUNT):
        with pytest.raises(dp.BudgetExceeded):
            table.run([refused_query])


def test_remaining_budget_fits_exactly_one_release():
    table = create_table("gaussian")
    table.aggregate("shop", epsilon=1, **build_limits(1, 1))
    assert table.budget.spent.epsilon == 1
    table.aggregate(epsilon=0.2, noise="laplace", max_contributions=1)
    remaining = table.budget.remaining
    with pytest.raises(dp.BudgetExceeded):
        table.aggregate("shop", epsilon=remaining.epsilon * 1.001, **build_limits(1, 1))
    assert table.aggregate("shop", **build_limits(1, 1)).cost == remaining


def test_selection_delta_is_limited_to_its_reserved_share():
    table = create_table("gaussian")
    table.select_partitions("shop", epsilon=0.1, delta=1e-5)
    with pytest.raises(dp.BudgetExceeded, match="Selecting partitions"):
        table.select_partitions("shop", epsilon=0.1)
    table.run([COUNT.replace(epsilon=0.1)])


def test_threshold_failure_probability_is_the_charged_delta():
    release = create_table("gaussian").aggregate("shop", epsilon=0.5, delta=1e-6, **build_limits(1, 1))
    step = get_value_step(release)
    floor = math.floor(step.threshold / 31)
    probability = math.erfc((step.threshold - floor - 1) / step.scale / math.sqrt(2)) / 2
    assert probability == pytest.approx(1e-7, rel=1e-3)


def test_stopped_release_is_charged_for_its_estimates_only():
    table = create_table("gaussian", FRAME[:2])
    assert table.aggregate(epsilon=1).reduced_cost
    assert 0 < table.budget.spent.epsilon < 0.5


@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.lists(st.tuples(st.integers(0, 29), st.floats() | st.floats(0, 99)), min_size=1, max_size=30),
    st.lists(st.sampled_from(METRICS), min_size=1, max_size=3),
    st.sampled_from([{}, build_limits(3, 2), {"bounds_share": 0.9}]),
    st.sampled_from([None, range(25)]),
)
def test_privacy_loss_is_within_charged_mu_squared(rows, metrics, bounds, partitions):
    options = {"metrics": metrics, "public_partitions": partitions, **bounds}
    _, mu = measure_privacy_loss(rows * 40, 8, composition="gaussian", **options)
    assert mu**2 <= GaussianCost.from_budget(dp.Cost(8, 1e-6)).mu_squared
    assert not mu or compute_gaussian_delta(8, mu) <= 9e-7


def test_queries_in_one_call_share_their_cost():
    table = create_table("basic")
    releases = table.run([COUNT.replace(weight=1 + index % 2) for index in range(12)], epsilon=1.5)
    assert table.budget.spent == dp.Cost(1.5, 5e-6)
    mu = math.sqrt(sum(16 / get_value_step(release).scale ** 2 for release in releases))
    assert 4e-6 < compute_gaussian_delta(1.5, mu) < 4.5e-6
    assert dp.Release.from_json(releases[0].to_json()) == releases[0]
    assert "epsilon 1.5, delta 5e-06 in all" in releases[0].explain()


def test_few_queries_in_one_call_keep_laplace_noise():
    table = create_table("basic")
    releases = table.run([COUNT.replace(max_partitions_contributed=1)] * 3)
    assert [(get_value_step(release).noise, release.cost.epsilon) for release in releases] == [
        ("laplace", 1)
    ] * 3


def test_joint_cost_does_not_cover_more_queries_than_planned():
    table = create_table("basic", make_unreadable(FRAME))
    planned = table.check([COUNT] * 12)
    with pytest.raises(dp.BudgetExceeded):
        table.run([*planned, planned[0]])


@pytest.mark.parametrize(
    ("delta", "composition", "message"), [(0, "gaussian", "delta"), (0.1, "gauss", "mean")]
)
def test_invalid_composition_is_rejected(delta, composition, message):
    with pytest.raises(HushlakeError, match=message):
        dp.Budget(1, delta, composition)
