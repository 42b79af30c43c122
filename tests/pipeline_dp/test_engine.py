import math
import pickle
from datetime import date
from decimal import Decimal
from fractions import Fraction
from operator import itemgetter

import numpy as np
import pandas as pd
import pytest

import hushlake.pipeline_dp as pipeline_dp
from hushlake import dp
from hushlake.errors import HushlakeError
from hushlake.pipeline_dp import AggregateParams, Metrics, NoiseKind, PartitionSelectionStrategy

EXTRACTORS = pipeline_dp.DataExtractors(*map(itemgetter, range(3)))
UNIT_LIMITS = {"max_partitions_contributed": 1, "max_contributions_per_partition": 1}
ROWS = [(person, "ab"[person % 2], person % 10) for person in range(1000)]
HUGE_EPSILON = 1e5


def create_engine(
    epsilon=HUGE_EPSILON, delta=1e-6, accountant_type=pipeline_dp.NaiveBudgetAccountant, **options
):
    accountant = accountant_type(total_epsilon=epsilon, total_delta=delta, **options)
    return accountant, pipeline_dp.DPEngine(accountant, pipeline_dp.LocalBackend())


def run_aggregation(
    rows, metrics=(Metrics.COUNT,), public=None, extract=EXTRACTORS, epsilon=HUGE_EPSILON, **params
):
    accountant, engine = create_engine(epsilon)
    limits = {} if "max_contributions" in params else UNIT_LIMITS
    result = engine.aggregate(rows, AggregateParams(metrics, **limits | params), extract, public)
    accountant.compute_budgets()
    return list(result)


def compute_counts(rows, **options):
    return [(key, metrics.count) for key, metrics in run_aggregation(rows, **options)]


@pytest.mark.parametrize("noise", NoiseKind)
def test_metric_names_order_and_values(noise):
    metrics = [Metrics.PERCENTILE(99.5), Metrics.PRIVACY_ID_COUNT, Metrics.SUM, Metrics.COUNT, Metrics.MEAN]
    metrics += [Metrics.VARIANCE, Metrics.PERCENTILE(50)]
    (key, metric_values), _ = run_aggregation(ROWS, metrics, min_value=0, max_value=10, noise_kind=noise)
    names = ("variance", "mean", "count", "sum", "privacy_id_count", "percentile_99_5", "percentile_50")
    assert (key, metric_values._fields) == ("a", names)
    assert metric_values == pytest.approx((8, 4, 500, 2000, 500, 8, 4), rel=0.02)
    assert pickle.loads(pickle.dumps(metric_values)).sum == metric_values.sum


def test_all_bound_types_are_enforced():
    rows = [(person, key, 7) for person in range(100) for key in "abcd" for _ in range(3)]

    def compute_total(**params):
        return sum(metrics.sum for _, metrics in run_aggregation(rows, [Metrics.SUM], list("abcd"), **params))

    limits = {"max_partitions_contributed": 2, "max_contributions_per_partition": 2}
    assert compute_total(min_value=0, max_value=5, **limits) == pytest.approx(100 * 2 * 2 * 5, abs=1)
    assert compute_total(min_sum_per_partition=0, max_sum_per_partition=20, **limits) == pytest.approx(
        4000, abs=1
    )
    assert compute_total(min_value=0, max_value=9, max_contributions=5) == pytest.approx(100 * 5 * 7, abs=1)


@pytest.mark.slow
def test_noise_scale_matches_budget_weight():
    accountant, engine = create_engine(1, 0)
    rows = [(key * 60 + person, key, 0) for key in range(1500) for person in range(60)]
    params = [
        AggregateParams([Metrics.COUNT], budget_weight=w, output_noise_stddev=True, **UNIT_LIMITS)
        for w in (1, 3)
    ]
    results = [engine.aggregate(rows, weighted, EXTRACTORS, range(1500)) for weighted in params]
    accountant.compute_budgets()
    for result, epsilon in zip(results, (0.25, 0.75), strict=True):
        partition_metrics = [metrics for _, metrics in result]
        assert partition_metrics[0].count_noise_stddev == pytest.approx(math.sqrt(2) / epsilon, rel=0.02)
        # A sample deviation of 1500 Laplace draws is within 3% at one sigma.
        assert np.std([metrics.count for metrics in partition_metrics]) == pytest.approx(
            math.sqrt(2) / epsilon, rel=0.2
        )
    assert accountant.budget.spent.epsilon == 1


def test_public_partitions_as_argument_or_param():
    expected = [("a", 500), ("z", 0)]
    assert (
        compute_counts(ROWS, public=iter("za"))
        == compute_counts(ROWS, public_partitions=["z", "a", "a"])
        == expected
    )
    assert (
        compute_counts(ROWS, public=[]) == []
        and compute_counts([], public=["a"]) == [("a", 0)]
        and compute_counts([]) == []
    )
    params = pipeline_dp.aggregate_params.SumParams(1, 1, 0, 9, len, len, public_partitions=["a"])
    assert params.to_aggregate_params() == AggregateParams(
        [Metrics.SUM], min_value=0, max_value=9, public_partitions=["a"], **UNIT_LIMITS
    )
    people = pipeline_dp.PrivacyIdCountParams(NoiseKind.GAUSSIAN, 3, len).to_aggregate_params()
    assert (people.metrics, people.max_partitions_contributed) == ([Metrics.PRIVACY_ID_COUNT], 3)


@pytest.mark.parametrize("kind", [pipeline_dp.NaiveBudgetAccountant, pipeline_dp.PLDBudgetAccountant])
def test_selected_partitions_are_drawn_once_and_reused(kind):
    accountant, engine = create_engine(3, accountant_type=kind, num_aggregations=3)
    rows = [*ROWS, ("loner", "secret", 1)]
    keys = engine.select_partitions(
        rows, pipeline_dp.SelectPrivatePartitionsParams(1), data_extractors=EXTRACTORS
    )
    params, report = (
        AggregateParams([Metrics.SUM], min_value=0, max_value=9, **UNIT_LIMITS),
        pipeline_dp.ExplainComputationReport(),
    )
    results = [engine.aggregate(rows, params, EXTRACTORS, keys, report) for _ in range(2)]
    with pytest.raises(ValueError, match="compute_budgets"):
        list(results[0])
    accountant.compute_budgets()
    assert list(keys) == list(dict(results[0])) == list(dict(results[1])) == ["a", "b"]
    assert list(results[0]) == list(results[0]) != list(results[1])
    assert "epsilon 1, delta 0" in report.text() and "delta 1e-06" in engine.explain_computations_report()[0]
    assert accountant.budget.spent == accountant.budget.total
    assert (next(keys), list(keys)) == ("a", ["b"])
    for late_call in (accountant.compute_budgets, lambda: engine.aggregate(rows, params, EXTRACTORS)):
        with pytest.raises(ValueError, match="compute_budgets"):
            late_call()


def test_scope_normalizes_weights_and_expected_weights_are_checked():
    accountant, _ = create_engine(1)
    outside = accountant.reserve(1, dp.Query(metrics="count"))
    with accountant.scope(weight=1):
        inside = [accountant.reserve(weight, dp.Query("key")) for weight in (1, 3)]
    accountant.compute_budgets()
    assert [share.priced_query.cost.epsilon * 8 for share in (outside, *inside)] == [4, 1, 3]
    assert [share.priced_query.cost.delta * 4 / Fraction("1e-6") for share in (outside, *inside)] == [0, 1, 3]
    with pytest.raises(ValueError, match="expects"):
        create_engine(aggregation_weights=[1, 2])[0].compute_budgets()


def test_pre_threshold_excludes_smaller_partitions():
    assert compute_counts(ROWS[:8] + ROWS[8:12:2], pre_threshold=5) == [("a", 6)]


@pytest.mark.parametrize(
    ("common", "variant", "expected_repr"),
    [
        (1, 1.0, "1"),
        (0.0, -0.0, "0"),
        (1, True, "1"),
        (True, 1, "True"),
        ((1, "a"), (1.0, "a"), "(1, 'a')"),
        ("a", np.str_("a"), "'a'"),
        (Decimal("1.5"), Decimal("1.50"), "Decimal('1.5')"),
        (None, math.nan, "None"),
    ],
)
def test_equal_keys_have_one_representation(common, variant, expected_repr):
    rows = [("first", variant, 0), *((person, common, 0) for person in range(200))]
    assert [repr(key) for key, _ in compute_counts(rows, epsilon=5)] == [expected_repr]


def test_mixed_key_order_is_independent_of_row_order():
    keys = [10, 9, "x", date(2026, 1, 1), ("b", 2), None]
    rows = [((index, person), key, 0) for index, key in enumerate(keys) for person in range(20)]
    assert (
        compute_counts(rows)
        == compute_counts(rows[::-1])
        == [(keys[index], 20) for index in (1, 0, 3, 5, 2, 4)]
    )


def test_invalid_values_and_missing_ids_do_not_affect_other_rows():
    invalid_value_rows = [
        (f"p{n}", "a", value) for n, value in enumerate([None, math.nan, "many", [1], pd.NA])
    ]
    missing_id_rows = [(person, "a", 9) for person in (None, float("nan"), float("nan"), pd.NA, pd.NaT)]
    ((_, metrics),) = run_aggregation(
        ROWS + invalid_value_rows + missing_id_rows,
        [Metrics.COUNT, Metrics.SUM],
        ["a"],
        min_value=0,
        max_value=9,
    )
    assert metrics == pytest.approx((505, 2000), abs=0.1)


def test_omitting_privacy_id_requires_unit_limits():
    keys_only = pipeline_dp.DataExtractors(partition_extractor=itemgetter(1))
    assert compute_counts(ROWS, extract=keys_only, contribution_bounds_already_enforced=True) == [
        ("a", 500),
        ("b", 500),
    ]
    for params in ({}, {"contribution_bounds_already_enforced": True, "max_partitions_contributed": 2}):
        with pytest.raises(ValueError, match="privacy_id_extractor"):
            compute_counts(ROWS, extract=keys_only, **params)


def test_backend_operations_are_lazy():
    (accountant, engine), backend = create_engine(), pipeline_dp.LocalBackend()
    rows = backend.filter(backend.flat_map([ROWS], iter), lambda row: row[1] == "a", "Filter")
    result = engine.aggregate(rows, AggregateParams([Metrics.COUNT], **UNIT_LIMITS), EXTRACTORS)
    partition_counts = backend.values(backend.map_values(result, lambda metrics: metrics.count))
    accountant.compute_budgets()
    assert list(partition_counts) == [500]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"metrics": [Metrics.VECTOR_SUM]}, "needs a vector_size"),
        ({"metrics": [Metrics.SUM]}, "need min_value"),
        ({"metrics": [Metrics.SUM], "min_value": 2, "max_value": 1}, "low below high"),
        ({"metrics": [Metrics.MEAN], "min_sum_per_partition": 0, "max_sum_per_partition": 1}, "only metric"),
        ({"metrics": ["count"]}, "takes a list"),
        ({"custom_combiners": [object()]}, "custom_combiners"),
        ({"post_aggregation_thresholding": True}, "needs PRIVACY_ID_COUNT"),
        ({"public_partitions_already_filtered": True}, "must get noise"),
        ({"partition_selection_strategy": PartitionSelectionStrategy.TRUNCATED_GEOMETRIC}, "noisy threshold"),
        ({"partition_selection_strategy": PartitionSelectionStrategy.GAUSSIAN_THRESHOLDING}, "one kind"),
        ({"max_partitions_contributed": None}, "or else only"),
        ({"max_partitions_contributed": 0}, "whole number"),
        ({"budget_weight": 0}, "above 0"),
    ],
)
def test_unsupported_params_are_rejected(params, message):
    with pytest.raises(ValueError, match=message) as caught:
        run_aggregation(ROWS, **params)
    assert isinstance(caught.value, HushlakeError)


def test_selection_without_delta_is_rejected_eagerly():
    with pytest.raises(ValueError, match="total_delta"):
        create_engine(1, 0)[1].aggregate(ROWS, AggregateParams([Metrics.COUNT], **UNIT_LIMITS), EXTRACTORS)


def test_codelab_program_on_codelab_data(public_data):
    rows = [
        row for _, row in pd.read_csv(public_data / "visits" / "synthetic_customer_journeys.csv").iterrows()
    ]
    extract = pipeline_dp.DataExtractors(
        lambda row: row.user_id, lambda row: row.product_view_0, lambda row: row.has_conversion
    )
    results = run_aggregation(rows, [Metrics.COUNT, Metrics.MEAN], extract=extract, min_value=0, max_value=1)
    assert {key: metrics.count for key, metrics in results} == {
        "t-shirt": 32,
        "jeans": 25,
        "jumper": 22,
        "socks": 21,
    }
    assert dict(results)["jumper"].mean == pytest.approx(1 / 22, abs=1e-3)
