"""Privacy leaks and bugs that are known from other differential privacy libraries."""

import math
import pickle

import numpy as np
import polars as pl
import pytest

from hushlake import HushlakeError, dp
from hushlake.dp import noise
from hushlake.dp.blocks import UNIT
from tests.dp.support import (
    build_limits,
    create_identical_partitions,
    create_private_table,
    generate_purchases,
    get_rows,
    make_unreadable,
)

UNIT_LIMITS = build_limits(1, 1)


def test_nan_is_missing_and_infinity_is_clamped():
    rows = {"person": range(5), "amount": [4.0, math.nan, math.inf, -math.inf, None]}
    metrics = [
        "count",
        "sum:amount:1:10",
        "mean:amount:1:10",
        "median:amount:1:10",
        "partition_sum:amount AS all:1:10",
    ]
    assert get_rows(create_private_table(rows).aggregate(None, metrics, **UNIT_LIMITS)) == [
        pytest.approx((5, 15, 5, 4, 15), abs=1e-3)
    ]


@pytest.mark.parametrize("partitions", [None, ["c", "a", "b"]])
def test_release_rows_are_sorted_by_key(partitions):
    rows = {"person": range(9), "shop": pl.Series(list("cbacbacba"), dtype=pl.Categorical)}
    release = create_private_table(rows).aggregate("shop", public_partitions=partitions)
    assert release.table["shop"].to_list() == ["a", "b", "c"]


def test_engine_retry_draws_no_noise(monkeypatch):
    from hushlake.engines.local import LocalDataset

    def run_twice(self, keys, function):
        draw_count = len(draws)
        first, second = (pickle.loads(pickle.dumps(function))(self.collect()) for _ in range(2))
        assert first.sort(first.columns).equals(second.sort(second.columns))
        assert len(draws) == draw_count
        return LocalDataset(second.lazy())

    draws, add_noise = [], noise._add_noise
    monkeypatch.setattr(noise, "_add_noise", lambda *args: draws.append(args) or add_noise(*args))
    monkeypatch.setattr(LocalDataset, "map_by_key", run_twice)
    release = create_private_table(generate_purchases(), 1).aggregate(
        "shop", bounds_share=0, public_partitions=range(5), **build_limits(2, 2)
    )
    assert isinstance(release.table, pl.DataFrame)
    assert len(draws) == 1


@pytest.mark.parametrize("missing_person", [None, math.nan])
def test_rows_with_missing_person_are_dropped(missing_person):
    rows = {"person": pl.Series([1.0, 0.0, -0.0] + [missing_person] * 100, dtype=pl.Float64)}
    assert get_rows(create_private_table(rows).aggregate(None, ["count", "people"], **UNIT_LIMITS)) == [
        (2, 2)
    ]


def test_equal_keys_have_one_representation():
    release = create_private_table(
        {"person": range(6), "shop": [-0.0, 0.0, 0.0, math.nan, None, -math.nan]}
    ).aggregate("shop")
    assert str(get_rows(release)) == "[(0.0, 3), (None, 3)]"
    public = create_private_table({"person": [1], "shop": [1]}).aggregate(
        "shop", public_partitions=[1.0, "1", " 1"]
    )
    assert str(get_rows(public)) == "[(1, 1)]"


@pytest.mark.parametrize(
    "sql", ["CAST(text AS DOUBLE)", "10 // number", "number * 4611686018427387904", "ln(number)"]
)
def test_invalid_cells_do_not_change_schema_or_explanation(sql):
    valid_rows = pl.DataFrame({"person": [1], "text": ["1"], "number": [1]})
    invalid_rows = pl.concat(
        [valid_rows, pl.DataFrame({"person": [2, 3, 4], "text": ["x", None, ""], "number": [0, None, 9]})]
    )
    valid_release, invalid_release = (
        create_private_table(rows, 1).aggregate(
            f"{sql} AS key", f"mean:{sql}:0:9", public_partitions=[1], bounds_share=0, **UNIT_LIMITS
        )
        for rows in (valid_rows, invalid_rows)
    )
    assert (valid_release.table.schema, valid_release.explain()) == (
        invalid_release.table.schema,
        invalid_release.explain(),
    )


def test_float_rounding_cannot_amplify_one_row():
    # Added as floats, the ones are rounded away while the large value is present, and count without it.
    amounts = [2.0**53] + [1.0] * 1000
    for order in (amounts, amounts[::-1]):
        release = create_private_table(create_identical_partitions(order, 1), 10**15).aggregate(
            None, [dp.sum("amount", (0, 2**53))], **UNIT_LIMITS
        )
        assert get_rows(release) == [(2.0**53,)]


@pytest.mark.parametrize("bounds", [(0, 1e308), (-(2**62), 0), (0, math.inf), (math.nan, 1), (0, 10**400)])
def test_overflowing_bounds_are_rejected_before_reading(bounds):
    with pytest.raises(HushlakeError, match="Bounds must"):
        create_private_table(make_unreadable(generate_purchases())).aggregate(
            None, [dp.sum("amount", bounds)]
        )


def test_noisy_values_lie_on_fixed_grid():
    for amount in (0.1, math.pi / 4):
        release = create_private_table(create_identical_partitions([amount], 50), 1).aggregate(
            "shop", "sum:amount:-1:1", public_partitions=range(50), **UNIT_LIMITS
        )
        steps = release.table["sum_amount"].to_numpy() * UNIT
        assert (steps == np.rint(steps)).all()


def test_excluded_rows_do_not_count_towards_limits():
    rows = {"person": np.repeat(np.arange(50), 20), "shop": np.tile(np.arange(20), 50)}
    assert get_rows(create_private_table(rows).aggregate("shop", public_partitions=[3], **UNIT_LIMITS)) == [
        (3, 50)
    ]
    assert get_rows(create_private_table(rows).aggregate("shop", where="shop = 3", **UNIT_LIMITS)) == [
        (3, 50)
    ]


@pytest.mark.parametrize(
    "sql",
    [
        "amount - avg(amount)",
        "row_number() OVER ()",
        "lag(amount) OVER (ORDER BY shop)",
        "(SELECT 1)",
        "max(amount)",
    ],
)
def test_cross_row_expressions_are_rejected(sql):
    table = create_private_table(make_unreadable(generate_purchases()))
    for options in ({"by": sql}, {"where": f"{sql} > 1"}, {"metrics": [dp.sum(sql, (0, 1))]}):
        with pytest.raises(HushlakeError, match="row"):
            table.aggregate(**options)


def test_alias_cannot_replace_person_column():
    rows = {"person": [1] * 10, "visit": range(10)}
    release = create_private_table(rows).aggregate(
        "visit AS person", public_partitions=range(10), **UNIT_LIMITS
    )
    assert release.table["count"].sum() == 1


@pytest.mark.parametrize("max_partitions", [4, 9])
def test_partition_sampling_is_exact_and_uniform(max_partitions):
    rows = {"person": np.repeat(np.arange(5000), 10), "shop": np.tile(np.arange(10), 5000)}
    counts = create_private_table(rows).aggregate("shop", **build_limits(max_partitions, 1)).table["count"]
    assert counts.sum() == 5000 * max_partitions
    assert (counts - 500 * max_partitions).abs().max() < 245  # seven deviations


def test_identical_rows_of_different_people_both_count():
    rows = {"person": [1, 2], "event": ["e1", "e1"]}
    assert get_rows(
        create_private_table(rows).aggregate("event", ["count", "distinct:event"], **UNIT_LIMITS)
    ) == [("e1", 2, 1)]


def test_high_noise_statistics_stay_within_bounds():
    metrics = ["mean:amount:5:9", "median:amount:5:9", "variance:amount:5:9", "std:amount:5:9"]
    released = (
        create_private_table(create_identical_partitions([9], 100), 0.01)
        .aggregate("shop", metrics, public_partitions=range(200), **UNIT_LIMITS)
        .table
    )
    for name, low, high in (("mean", 5, 9), ("p50", 5, 9), ("variance", 0, 4), ("std", 0, 2)):
        value, lower, upper = (released[f"{name}_amount{suffix}"] for suffix in ("", "_low", "_high"))
        assert ((low <= lower) & (lower <= value) & (value <= upper) & (upper <= high)).all()


def test_unselected_key_is_absent_from_release_buffers():
    secret = "a shop that only one person visits"
    table = create_private_table(
        {"person": range(201), "shop": ["a shop that everybody visits"] * 200 + [secret]}, 1, 1e-12
    )
    release = table.aggregate("shop", **UNIT_LIMITS)
    buffers = release.table["shop"].to_arrow(compat_level=pl.CompatLevel.newest()).buffers()
    release_bytes = b"".join(buffer.to_pybytes() for buffer in buffers if buffer) + pickle.dumps(release)
    assert len(release.table) == 1
    assert secret.encode() not in release_bytes
    assert secret not in release.to_json() + release.explain() + repr(release) + repr(table)
    assert "201" not in repr(table)


def test_enum_categories_are_not_public():
    rows = pl.DataFrame({"person": [1], "shop": pl.Series(["rare"], dtype=pl.Enum(["rare"]))})
    for options in ({"by": "shop"}, {"metrics": "sum:shop:0:1"}):
        with pytest.raises(HushlakeError) as raised:
            create_private_table(rows, 1, 0).aggregate(**options)
        assert "rare" not in str(raised.value)


def test_chart_with_true_values_is_labelled_not_private(tmp_path):
    table = create_private_table(generate_purchases(), 1)
    release = table.aggregate("shop", ["count", "histogram(3):amount:0:99"], public_partitions=range(2))
    private_chart = release.plot(tmp_path / "chart.png")
    comparison_chart = release.plot(true_values=table.true_values(release))
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
    assert [bar.get_height() for bar in private_chart.axes[0].patches] == release.table["count"].to_list()
    assert len(private_chart.axes) == 3
    for figure, has_true_values in ((private_chart, False), (comparison_chart, True)):
        assert ("NOT PRIVATE" in figure.get_suptitle()) == has_true_values
        assert any(line.get_label() == "true" for line in figure.axes[0].lines) == has_true_values
