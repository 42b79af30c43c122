"""With no bounds given, a number is near its true value, or its interval or a warning says otherwise."""

import numpy as np
import polars as pl
import pytest

from hushlake import dp
from hushlake.cli.releases import ReleaseOutput
from hushlake.releases.costs import BudgetLimits
from hushlake.releases.ledger import Ledger
from hushlake.releases.matching import ReleaseRequest
from tests.dp.support import build_limits, create_private_table

pytestmark = pytest.mark.usefixtures("seeded_noise")

TOTALS = ["count", "sum:amount", "mean:amount"]
AMOUNT, PERSON, SHOP = pl.col("amount"), pl.col("person"), pl.col("shop")


def generate_rows(people=8000, mean_rows=5, sigma=0.5, shops=5):
    random = np.random.default_rng(people)
    person = np.repeat(np.arange(people), random.geometric(1 / mean_rows, people))
    shop, amount = random.integers(0, shops, len(person)), random.lognormal(3, sigma, len(person))
    return pl.DataFrame({"person": person, "shop": shop, "amount": amount})


def release_repeatedly(rows, metrics, repeat=5, **options):
    """Return releases at epsilon 1, and the true values of the first."""
    table = create_private_table(rows, repeat, repeat * 1e-6)
    options = {"public_partitions": range(5), "epsilon": 1} | options
    releases = [table.aggregate("shop", metrics, **options) for _ in range(repeat)]
    return releases, table.true_values(releases[0])


def compute_errors(releases, expected, column):
    return np.array([release.table[column] / expected[column] - 1 for release in releases])


def compute_coverage(releases, expected, column):
    intervals = (release.table.select(f"{column}_low", f"{column}_high") for release in releases)
    return np.mean([expected[column].is_between(*interval).to_numpy() for interval in intervals])


@pytest.mark.parametrize(
    "options", [{}, {"public_partitions": None}, {"noise": "gaussian"}, build_limits(5, 20)]
)
@pytest.mark.parametrize(
    "amount",
    [
        AMOUNT,
        -AMOUNT,
        AMOUNT**2,
        AMOUNT * (1 - 2 * (PERSON % 10 == 0)),
        AMOUNT * (1 + 99 * (SHOP == 0)),
        pl.when(PERSON % 3 > 0).then(AMOUNT),
    ],
    ids=["mild", "negative", "skewed", "refunds", "expensive shop", "missing values"],
)
def test_sums_and_means_are_accurate_and_covered(amount, options):
    releases, expected = release_repeatedly(generate_rows().with_columns(amount=amount), TOTALS, **options)
    for column in ("sum_amount", "mean_amount"):
        assert np.sqrt(np.mean(compute_errors(releases, expected, column) ** 2)) < 0.08
        assert compute_coverage(releases, expected, column) >= 0.8
    assert sum(bool(release.warnings) for release in releases) <= 1


def test_explicit_limits_still_apply_to_totals():
    rows = pl.DataFrame({"person": np.repeat(np.arange(500), 8), "amount": 10.0})
    release = create_private_table(rows, 10**6).aggregate(None, "sum:amount", max_contributions=4)
    assert release.table["sum_amount"][0] == pytest.approx(500 * 4 * 10, rel=1e-3)


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        (generate_rows().with_columns(AMOUNT * (1 + 999 * (PERSON < 60))), {"sum_amount", "mean_amount"}),
        (
            generate_rows(mean_rows=1).with_columns(AMOUNT * (1 + 9999 * (PERSON < 20))),
            {"count", "sum_amount", "mean_amount"},
        ),
        (
            pl.concat([generate_rows(), *[generate_rows().filter(PERSON < 60)] * 1000]),
            {"count", "sum_amount", "mean_amount"},
        ),
    ],
    ids=["large totals", "large values", "many rows"],
)
def test_few_outliers_warn_on_the_affected_columns(rows, columns):
    for release in release_repeatedly(rows, TOTALS, 3)[0]:
        assert set(release.column_warnings) == columns
        assert dp.Release.from_json(release.to_json()).column_warnings == release.column_warnings


def test_mean_is_over_rows_or_warns():
    rows = generate_rows(6000, 10, shops=200).with_columns(row_count=pl.len().over("person"))
    options = {"public_partitions": range(200)}
    for amount, should_warn in ((AMOUNT, False), (AMOUNT + pl.col("row_count"), True)):
        releases, _ = release_repeatedly(rows.with_columns(amount), "mean:amount:0:100", 3, **options)
        assert [any("over people" in text for text in r.warnings) for r in releases] == [should_warn] * 3
    releases, expected = release_repeatedly(rows.with_columns(amount), "mean:amount", 3, **options)
    assert abs(compute_errors(releases, expected, "mean_amount").mean()) < 0.05


@pytest.mark.parametrize("mean_rows", [1, 4])
@pytest.mark.parametrize("bounds", [None, (0, 1000), (0, 20_000)])
def test_quantiles_of_lognormal_amounts_are_unbiased(mean_rows, bounds):
    rows = generate_rows(40_000 // mean_rows, mean_rows, sigma=1)
    releases, expected = release_repeatedly(rows, dp.quantiles("amount", [0.5, 0.9, 0.99], bounds), 8)
    for column in releases[0].columns:
        assert abs(compute_errors(releases, expected, column).mean()) < 0.1
        assert compute_coverage(releases, expected, column) >= 0.9
    assert sum(bool(release.warnings) for release in releases) <= 1


def test_quantile_intervals_cover_the_error_of_very_wide_bounds():
    rows = generate_rows(8000, 5, sigma=1)
    releases, expected = release_repeatedly(rows, dp.quantiles("amount", [0.5, 0.9], (0, 1e6)), 3)
    assert all(compute_coverage(releases, expected, column) >= 0.9 for column in releases[0].columns)


@pytest.mark.parametrize(("offset", "bounds"), [(0, (0, 1e6)), (4e5, (1, 1e6)), (4e5, None)])
def test_quantiles_of_concentrated_values_stay_in_the_cluster(offset, bounds):
    rows = generate_rows(10_000, 4, sigma=0.1).with_columns(AMOUNT * 10 + offset)
    releases, expected = release_repeatedly(rows, dp.quantiles("amount", [0.01, 0.5, 0.99], bounds))
    for column in releases[0].columns:
        assert (
            np.quantile([(release.table[column] - expected[column]).abs() for release in releases], 0.8) < 40
        )


@pytest.mark.parametrize("offset", [150, -1e4, 1e9])
@pytest.mark.parametrize("metrics", [["std:amount"], ["sum:amount", "mean:amount", "std:amount"]])
def test_deviation_does_not_depend_on_the_offset(offset, metrics):
    releases, expected = release_repeatedly(
        generate_rows(20_000, 2, 0.2).with_columns(AMOUNT + offset), metrics, 3
    )
    assert np.median(np.abs(compute_errors(releases, expected, "std_amount"))) < 0.15
    for column in releases[0].columns:
        assert compute_coverage(releases, expected, column) >= 0.8


@pytest.mark.parametrize("options", [{}, {"bounds_share": 0.1, **build_limits(1, 1)}])
def test_share_in_unreleased_partitions_is_reported(options):
    rows = generate_rows(mean_rows=1).with_columns(
        shop=pl.when(PERSON % 10 < 3).then(PERSON + 9).otherwise(SHOP)
    )
    (warning,) = create_private_table(rows, 1).aggregate("shop", **options).warnings
    assert "too small to release" in warning
    assert int(warning.split()[1].rstrip("%")) == pytest.approx(30, abs=3)


def test_useless_release_costs_only_its_estimates(tmp_path):
    tables = [create_private_table(generate_rows(5), 1) for _ in range(10)]
    results = [(table, table.aggregate("shop", TOTALS, public_partitions=range(5))) for table in tables]
    assert sum(release.table["count"].null_count() == 5 for _, release in results) >= 8
    table, release = sorted(results, key=lambda result: result[1].cost.epsilon)[6]
    assert set(release.column_warnings) == set(release.columns)
    assert table.budget.spent == release.cost == dp.Cost(0.2)

    ledger = Ledger(str(tmp_path), BudgetLimits())
    request = ReleaseRequest("question", release.query.cost, lambda _: release)
    assert [ledger.answer([request])[0].fresh for _ in range(2)] == [True, False]
    assert ledger.total == ledger.answer([request])[0].cost == dp.Cost(0.2)


def test_table_with_enough_people_for_a_retry_is_not_stopped():
    releases, _ = release_repeatedly(generate_rows(150, 20), "count", 10)
    assert sum(bool(release.reduced_cost) for release in releases) <= 1


def test_gaussian_composition_estimates_bounds_for_a_small_share():
    table = dp.PrivateTable(generate_rows(200, 1), "person", dp.Budget(20, 1e-3, "gaussian"))
    releases = [table.aggregate(None, "count", epsilon=1, delta=1e-6) for _ in range(9)]
    # Such a release has enough people for its first estimate, so it needs no retry.
    assert np.median([release.steps[0].share for release in releases]) < 0.05


def test_limit_that_removes_no_weight_is_not_reported_for_averages():
    releases, _ = release_repeatedly(generate_rows(mean_rows=1), "mean:amount")
    assert not any("removes 0%" in release.explain() for release in releases)


def test_warning_is_shown_beside_its_column(tmp_path, capsys):
    (release,), _ = release_repeatedly(
        generate_rows().with_columns(AMOUNT * (1 + 999 * (PERSON < 60))), TOTALS[:2], 1
    )
    assert "sum_amount (!)" in repr(release)
    assert ["(!)" in axes.get_title("left") for axes in release.plot().axes] == [False, True]

    request = ReleaseRequest("question", release.cost, lambda _: release)
    output = ReleaseOutput(Ledger(str(tmp_path), BudgetLimits()).answer([request]), None)
    assert output.to_dict()["column_warnings"] == {"sum_amount": release.warnings}
    output.print(explain=False)
    header = capsys.readouterr().out.splitlines()[0]
    assert "sum_amount (!)" in header and header.count("(!)") == 1
