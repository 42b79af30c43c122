"""Interval coverage and the accuracy of the defaults. Noise is seeded, so the tests are deterministic."""

import numpy as np
import polars as pl
import pytest

import hushlake
from hushlake import dp
from hushlake.dp import noise
from tests.dp.support import (
    build_limits,
    create_identical_partitions,
    create_private_table,
    generate_purchases,
)

pytestmark = pytest.mark.usefixtures("seeded_noise")


@pytest.mark.parametrize("kind", ["laplace", "gaussian"])
@pytest.mark.parametrize("rows", [5, 60, 400])
@pytest.mark.parametrize(
    "metrics",
    [
        ["count", "people", "distinct:amount", "histogram(2):amount:0:60"],
        ["count", "sum:amount:-10:60", "mean:amount:-10:60"],
        ["sum:amount:0:60"],
        ["mean:amount:0:60", "variance:amount:0:60", "std:amount:0:60"],
        ["quantiles(0.1,0.5,0.9):amount:0:60"],
    ],
    ids=lambda metrics: metrics[-1],
)
def test_intervals_cover_95_percent(kind, rows, metrics):
    amounts = np.random.default_rng(rows).beta(2, 5, rows) * 60
    amounts[::20] = np.nan
    table = create_private_table(create_identical_partitions(amounts, 1000), 2)
    release = table.aggregate(
        "shop", metrics, public_partitions=range(1000), noise=kind, **build_limits(1, 1)
    )
    true_values = table.true_values(release)
    for name in release.columns:
        covered = (
            true_values[name].is_between(release.table[f"{name}_low"], release.table[f"{name}_high"]).mean()
        )
        assert covered >= 0.93, name
        if rows == 400 and name.startswith(("sum", "mean")):
            assert covered <= 0.975, name


@pytest.mark.parametrize("kind", ["laplace", "gaussian"])
@pytest.mark.parametrize("metrics", [["count"], ["count", "sum:amount:0:10", "mean:amount:0:10"]])
@pytest.mark.parametrize("deviations", [-2, -1, 0, 2])
def test_intervals_cover_partitions_near_threshold(kind, metrics, deviations):
    options = {"noise": kind, **build_limits(1, 1)}
    step = (
        create_private_table(create_identical_partitions([7], 1), 1)
        .aggregate("shop", metrics, **options)
        .steps[-1]
    )
    size = round(step.threshold + deviations * noise.Noise(kind, step.scale).deviation * len(metrics) ** 0.5)
    table = create_private_table(create_identical_partitions([7] * size, 10_000), 1)
    release = table.aggregate("shop", metrics, **options)
    true_values = table.true_values(release)
    assert len(true_values) > 100
    for name in release.columns:
        assert (
            true_values[name].is_between(release.table[f"{name}_low"], release.table[f"{name}_high"]).mean()
            > 0.92
        )


def test_quantile_error_and_interval_width_are_small():
    table = create_private_table(create_identical_partitions(np.linspace(0, 50, 2000), 50), 1)
    quantiles = table.aggregate(
        "shop", "quantiles(0.5,0.9):amount:0:1000", public_partitions=range(50), **build_limits(1, 1)
    ).table
    assert (quantiles["p50_amount"] - 25).abs().mean() < 0.5
    assert (quantiles["p90_amount"] - 45).abs().mean() < 0.5
    assert (quantiles["p50_amount_high"] - quantiles["p50_amount_low"]).mean() < 3


def test_shared_block_noise_matches_dry_run():
    table = create_private_table(create_identical_partitions([1] * 100, 8000), 1)
    options = {"public_partitions": range(8000), **build_limits(4, 2)}
    metrics = ["count", "sum:amount:-200:200", "mean:amount:-200:200"]
    preview, released = (
        table.dry_run("shop", metrics, **options),
        table.aggregate("shop", metrics, **options).table,
    )
    assert preview["deviation"][0] == pytest.approx(16.08, abs=0.01)
    assert [released["count"].std(), released["sum_amount"].std()] == pytest.approx(
        preview["deviation"][:2].to_list(), rel=0.04
    )


@pytest.mark.parametrize(
    ("delta", "partitions", "min_partitions"), [(0, None, 24), (0, range(9, 21), 12), (1e-6, None, 8)]
)
def test_default_options_count_visits_accurately(public_data, delta, partitions, min_partitions):
    visits = hushlake.read(public_data / "visits" / "day_data.csv")
    true_counts = dict(zip(range(9, 21), [13, 18, 19, 39, 61, 21, 14, 15, 48, 52, 78, 72], strict=True))
    errors, sizes = [], []
    for _ in range(15):
        table = dp.PrivateTable(visits, "VisitorId", dp.Budget(1, delta))
        release = table.aggregate('hour("Time entered")', public_partitions=partitions)
        errors += [
            abs(count - true_counts.get(hour, 0))
            for hour, count in release.table.select("hour", "count").rows()
        ]
        sizes.append(len(release.table))
        assert not release.warnings
    assert np.mean(errors) < 1.8
    assert np.mean(sizes) >= min_partitions


def test_estimated_bounds_retain_rows_and_partitions():
    frame = generate_purchases(people=5000, shops=100, rows=100_000)
    table = create_private_table(frame, 2, 2e-6)
    estimated = table.aggregate("shop", ["count", "sum:amount", "mean:amount"], epsilon=1)
    explicit = table.aggregate("shop", ["count", "sum:amount:0:50"], bounds_share=0.1, **build_limits(4, 2))
    assert len(estimated.table) == 100
    assert estimated.table["count"].sum() == pytest.approx(len(frame), rel=0.1)
    assert estimated.table["mean_amount"].mean() == pytest.approx(50, abs=2)
    assert "chosen privately" in estimated.explain()
    assert not estimated.warnings
    assert "totals are too low" in explicit.warnings[0]
    assert "clamped" in explicit.warnings[1]


@pytest.mark.parametrize(("low", "high"), [(0, 100), (-100, 0), (-3, 60), (0, 0.001), (1e6, 3e6)])
def test_estimated_value_bounds_match_data_range(low, high):
    frame = create_identical_partitions(np.linspace(low, high, 10_000), 1)
    for _ in range(10):
        release = create_private_table(frame, 1).aggregate(None, "mean:amount", **build_limits(1, 1))
        chosen = release.steps[-1].bounds
        assert chosen[1] - chosen[0] <= 10 * max(-low, high)
        assert release.table["mean_amount"][0] == pytest.approx((low + high) / 2, rel=0.02)


def test_too_few_people_yield_warning_and_null():
    releases = [
        create_private_table(create_identical_partitions([5] * 3, 1), 1).aggregate(
            None, ["count", "sum:amount"]
        )
        for _ in range(20)
    ]
    warned = [release for release in releases if "too few people" in " ".join(release.warnings)]
    assert len(warned) >= 17
    assert warned[0].table["sum_amount"].to_list() == [None]
    assert warned[0].table.schema["sum_amount"] == pl.Float64
    assert warned[0].warnings[0] in repr(warned[0])


def test_small_table_retries_bound_estimation():
    single_row_people, multi_row_people = (
        create_identical_partitions(np.linspace(1, 90, 100), 1),
        generate_purchases(people=150, rows=3000),
    )
    means = pl.concat(
        create_private_table(single_row_people, 1).aggregate(None, "mean:amount").table for _ in range(20)
    )["mean_amount"]
    counts = pl.concat(create_private_table(multi_row_people, 1).aggregate().table for _ in range(20))[
        "count"
    ]
    selected = create_private_table(create_identical_partitions([0] * 25, 4), 1).aggregate(
        "shop", ["count", "mean:amount"], **build_limits(1, 1)
    )
    assert len(selected.table) == 4
    assert means.null_count() <= 1
    assert means.median() == pytest.approx(45, abs=4)
    assert counts.median() == pytest.approx(3000, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("missing", [0, 3, 6, 30])
@pytest.mark.parametrize("many_partitions", [True, False])
def test_shared_block_count_interval_covers_missing_values(missing, many_partitions):
    shops, frame = (
        2000 if many_partitions else 1,
        create_identical_partitions([5] * 50 + [np.nan] * missing, 2000 if many_partitions else 1),
    )
    options = {"public_partitions": range(shops), **build_limits(1, 1)}
    runs = range(1 if many_partitions else 100)
    released = pl.concat(
        create_private_table(frame, 1).aggregate("shop", ["count", "mean:amount:0:9"], **options).table
        for _ in runs
    )
    assert ((released["count_low"] <= 50 + missing) & (released["count_high"] >= 50 + missing)).mean() >= 0.93
    assert (released["count"] - released["count_low"]).min() >= 4


def test_mean_near_bound_reports_clamping():
    def has_clamping_finding(amounts):
        return (
            "close to its upper bound"
            in create_private_table(create_identical_partitions(amounts, 1), 1)
            .aggregate(None, "mean:amount:0:60")
            .explain()
        )

    assert has_clamping_finding(np.linspace(30, 110, 300))
    assert not has_clamping_finding(np.linspace(0, 60, 300))


def test_mean_retains_heavy_user_weight_at_low_noise():
    frame = generate_purchases(people=10_000, shops=3, rows=200_000)
    frame = frame.with_columns(amount=pl.when(pl.len().over("person") > 30).then(80).otherwise(20))
    table = create_private_table(frame, 1)
    release = table.aggregate("shop", "mean:amount:0:100")
    assert release.table["mean_amount"].to_list() == pytest.approx(
        table.true_values(release)["mean_amount"].to_list(), abs=2.5
    )
