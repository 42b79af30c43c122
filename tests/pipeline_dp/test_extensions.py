"""Vector sums, post-aggregation thresholding, private contribution bounds and the data frame interface."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hushlake.pipeline_dp as pipeline_dp
from hushlake.dp import noise, sums
from hushlake.pipeline_dp import Metrics, NoiseKind, NormKind, dataframes
from tests.pipeline_dp.test_engine import EXTRACTORS, HUGE_EPSILON, create_engine, run_aggregation

VECTOR_OPTIONS = {"metrics": [Metrics.VECTOR_SUM], "vector_size": 2, "vector_max_norm": 5}


def calculate_bound(rows, partitions, upper_bound=100):
    params = pipeline_dp.CalculatePrivateContributionBoundsParams(NoiseKind.LAPLACE, 1, 0, 1, upper_bound)
    (bounds,) = create_engine()[1].calculate_private_contribution_bounds(rows, params, EXTRACTORS, partitions)
    return bounds.max_partitions_contributed


def measure_laplace_loss(run, rows, added_rows):
    """Return the L1 distance between the true sums of two neighbours, in units of the noise scale."""
    scaled_totals = []

    def record(kind, scale, totals):
        scaled_totals.append(totals / scale)
        return totals

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(noise, "_add_noise", record)
        patch.setattr(sums, "generate_salt", lambda: 1)
        run(rows)
        run(rows + added_rows)
    first, second = np.split(np.concatenate(scaled_totals), 2)
    return np.abs(first - second).sum()


@pytest.mark.parametrize(
    ("norm_kind", "expected"),
    [(None, [5, -5]), (NormKind.Linf, [5, -5]), (NormKind.L2, [3, -4]), (NormKind.L1, [15 / 7, -20 / 7])],
)
def test_vector_sum_clips_to_norm(norm_kind, expected):
    rows = [(0, "a", (30, -40)), (1, "a", np.array([1, 2])), (2, "a", [1]), (3, "a", None), (4, "a", "xy")]
    options = VECTOR_OPTIONS | {"metrics": [Metrics.VECTOR_SUM, Metrics.COUNT], "vector_norm_kind": norm_kind}
    ((_, metrics),) = run_aggregation(rows, public=["a"], **options)
    assert metrics._fields == ("count", "vector_sum") and metrics.count == 5
    assert metrics.vector_sum - [1, 2] == pytest.approx(expected, abs=0.01)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.just(-1), st.integers(0, 3), st.lists(st.floats(), max_size=2)), max_size=9))
def test_one_person_changes_vectors_and_bounds_within_epsilon(added_rows):
    rows = [(person, person % 3, [1, 2]) for person in range(30)]

    def sum_vectors(rows):
        run_aggregation(rows, public=range(3), epsilon=1, vector_norm_kind=NormKind.L2, **VECTOR_OPTIONS)

    assert measure_laplace_loss(sum_vectors, rows, added_rows) <= 1
    assert measure_laplace_loss(lambda rows: calculate_bound(rows, range(3)), rows, added_rows) <= 1


def test_post_aggregation_thresholding_uses_one_noisy_count():
    rows = [(person, "common", 0) for person in range(200)] + [(-1, "rare", 0)]
    ((key, metrics),) = run_aggregation(
        rows,
        [Metrics.PRIVACY_ID_COUNT],
        epsilon=1,
        post_aggregation_thresholding=True,
        output_noise_stddev=True,
    )
    assert key == "common" and abs(metrics.privacy_id_count - 200) < 30
    assert metrics.privacy_id_count_noise_stddev == pytest.approx(math.sqrt(2), rel=0.01)


def test_post_aggregation_thresholding_selects_on_the_released_count_beside_other_metrics():
    accountant, engine = create_engine(1, 1e-6)
    params = pipeline_dp.AggregateParams(
        [Metrics.COUNT, Metrics.PRIVACY_ID_COUNT],
        max_partitions_contributed=1,
        max_contributions_per_partition=5,
        post_aggregation_thresholding=True,
        output_noise_stddev=True,
    )
    result = engine.aggregate([(person, "a", 0) for person in range(500)] * 3, params, EXTRACTORS)
    accountant.compute_budgets()
    ((_, metrics),) = result
    # Each metric has half of epsilon, and selection has none.
    assert metrics[1::2] == pytest.approx((10 * math.sqrt(2), 2 * math.sqrt(2)), rel=0.01)
    assert metrics[::2] == pytest.approx((1500, 500), rel=0.15)


def test_vector_sum_clips_each_persons_total_in_a_partition():
    accountant, engine = create_engine(HUGE_EPSILON, 0)
    params = pipeline_dp.AggregateParams(
        max_partitions_contributed=1, max_contributions_per_partition=3, **VECTOR_OPTIONS
    )
    result = engine.aggregate([(0, "a", [4, 9]), (0, "a", [4, -8])], params, EXTRACTORS, ["a"])
    accountant.compute_budgets()
    assert next(result)[1].vector_sum == pytest.approx([5, 1], abs=0.01)


def test_private_bound_covers_typical_people_and_ignores_one_outlier():
    rows = [(person, (person + offset) % 50, 0) for person in range(500) for offset in [0, 0, 1, 2, 3, 4]]
    rows += [(-1, key, 0) for key in range(50)] + [(person, "unlisted", 0) for person in range(500)]
    assert calculate_bound(rows, range(50)) == 5
    assert calculate_bound(rows, range(50), upper_bound=3) == 3


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame])
def test_query_builder_returns_input_frame_type(create_frame):
    frame = create_frame({"id": range(300), "week day": [1, 2, 3] * 100, "spent (EUR)": [4, 8, 50] * 100})
    query = (
        dataframes.QueryBuilder(frame, "id")
        .groupby("week day", max_groups_contributed=2, max_contributions_per_group=1)
        .mean("spent (EUR)")
        .count()
        .sum("spent (EUR)", min_value=0, max_value=10, name="revenue")
        .build_query()
    )
    result = query.run_query(dataframes.Budget(HUGE_EPSILON, 1e-9))
    assert type(result) is create_frame and list(result.columns) == ["week day", "mean", "count", "revenue"]
    expected = [[1, 4, 100, 400], [2, 8, 100, 800], [3, 10, 100, 1000]]
    assert result.to_numpy() == pytest.approx(np.array(expected), rel=0.01)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda builder: builder.sum("amount"), "one min_value"),
        (lambda builder: builder.sum("absent"), "no column 'absent'"),
        (lambda builder: builder.count().count("again"), "only once"),
        (lambda builder: builder.count("day"), "already has a column"),
        (lambda builder: builder, "then count"),
    ],
)
def test_query_builder_rejects_invalid_queries(build, message):
    builder = dataframes.QueryBuilder(pl.DataFrame({"id": [1], "day": [1], "amount": [1]}), "id")
    with pytest.raises(ValueError, match=message):
        build(builder.groupby("day", max_groups_contributed=1, max_contributions_per_group=1)).build_query()


def test_pld_accountant_composes_laplace_noise_over_partitions():
    accountant, engine = create_engine(3, 1e-5, pipeline_dp.PLDBudgetAccountant)
    params = pipeline_dp.AggregateParams([Metrics.COUNT], NoiseKind.LAPLACE, 16, 1, output_noise_stddev=True)
    results = [engine.aggregate([(1, 0, 0)], params, EXTRACTORS, range(16)) for _ in range(12)]
    accountant.compute_budgets()
    assert 26.82 <= next(results[0])[1].count_noise_stddev <= 26.82 * 1.02  # From dp-accounting.


# The expected deviations are from Google's dp-accounting, by privacy loss distributions.
@pytest.mark.parametrize(
    ("noise_kind", "aggregation_count", "expected"),
    [(NoiseKind.GAUSSIAN, 12, 4.817), (NoiseKind.LAPLACE, 365, 37.2), (NoiseKind.LAPLACE, 2, 0.9428)],
)
def test_pld_accountant_matches_exact_accounting(noise_kind, aggregation_count, expected):
    accountant, engine = create_engine(3, 1e-5, pipeline_dp.PLDBudgetAccountant)
    params = pipeline_dp.AggregateParams(
        [Metrics.COUNT], noise_kind, max_contributions=1, output_noise_stddev=True
    )
    results = [engine.aggregate([(1, "a", 0)], params, EXTRACTORS, ["a"]) for _ in range(aggregation_count)]
    accountant.compute_budgets()
    for result in results[:12]:
        ((_, metrics),) = result
        assert expected <= metrics.count_noise_stddev <= expected * 1.02
