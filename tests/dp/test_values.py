"""With negligible noise, a release contains the exact values after bounding."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from hushlake import HushlakeError, dp
from tests.dp.support import HUGE_EPSILON, build_limits, create_private_table, generate_purchases, get_rows

WIDE_LIMITS = build_limits(10, 1000)


@pytest.mark.parametrize("noise", ["laplace", "gaussian"])
def test_all_metrics_match_polars(noise):
    frame = generate_purchases().with_columns(pl.when(pl.col("amount") > 3).then("amount"))
    kinds = (dp.sum, dp.mean, dp.variance, dp.std)
    metrics = [
        dp.count(),
        dp.count_people(),
        dp.count_distinct("amount"),
        *(k("amount", (-10, 100)) for k in kinds),
    ]
    metrics += [dp.histogram("amount", [0, 30, 100]), dp.quantiles("amount", [0.1, 0.5], (0, 100))]
    table = create_private_table(frame, 10**15)
    release = table.aggregate("shop", metrics, noise=noise, **WIDE_LIMITS)
    amount = pl.col("amount")
    expected = frame.group_by("shop").agg(
        count=pl.len(),
        people=pl.col("person").n_unique(),
        distinct_amount=amount.drop_nulls().n_unique(),
        sum_amount=amount.sum(),
        mean_amount=amount.mean(),
        variance_amount=amount.var(0),
        std_amount=amount.std(0),
        amount_0_to_30=(amount < 30).sum(),
        amount_30_to_100=(amount >= 30).sum(),
        p10_amount=amount.quantile(0.1, "linear"),
        p50_amount=amount.quantile(0.5, "linear"),
    )
    expected, true_values = expected.sort("shop"), table.true_values(release)
    assert release.keys + release.columns == expected.columns == true_values.columns
    for name in expected.columns:
        tolerance = 0.7 if name[:2] in ("p1", "p5") else 0
        assert release.table[name].to_list() == pytest.approx(
            expected[name].to_list(), rel=1e-4, abs=tolerance
        )
        assert true_values[name].to_list() == pytest.approx(expected[name].to_list())


def test_values_are_clamped_per_row_or_per_partition():
    rows = {"person": [1, 1, 1, 2], "amount": [8, 8, 50, -4]}
    metrics = [dp.sum("amount AS each", (-1, 10)), dp.sum("amount AS all", (-2, 20), per="partition")]
    release = create_private_table(rows).aggregate(metrics=metrics, max_contributions_per_partition=3)
    assert get_rows(release) == [pytest.approx((25, 18), abs=1e-4)]


def test_rows_over_limit_are_downweighted_or_sampled():
    rows = pl.DataFrame({"person": np.repeat(np.arange(2000), 4), "amount": [0, 0, 0, 8] * 2000})
    options = {"public_partitions": range(2000), **build_limits(1, 1)}
    downweighted = (
        create_private_table(rows).aggregate("person", "sum:amount:0:8", **options).table["sum_amount"]
    )
    sampled = (
        create_private_table(rows)
        .aggregate("person", "sum:amount:0:8", sample_rows=True, **options)
        .table["sum_amount"]
    )
    assert set(downweighted.round(4)) == {2}
    assert set(sampled.round(4)) == {0, 8}
    assert sampled.mean() == pytest.approx(2, abs=0.55)  # seven deviations


def test_max_contributions_scales_rows_uniformly():
    rows = {"person": [1] * 8, "shop": ["a"] * 6 + ["b"] * 2}
    release = create_private_table(rows).aggregate("shop", public_partitions=["a", "b"], max_contributions=4)
    assert get_rows(release) == [("a", 3), ("b", 1)]


def test_keys_filters_and_values_may_be_sql():
    rows = {
        "person": range(6),
        "Time entered": [dt.time(9, 30)] * 4 + [dt.time(10)] * 2,
        "price": [1, 2, 3, 4, 5, 6],
    }
    release = create_private_table(rows).aggregate(
        ['hour("Time entered")', "price % 2 = 0 AS even"],
        [dp.sum("price * 2 AS twice", (0, 20))],
        where="price > 1",
        public_partitions=[("9", "true"), (9, False), (11, True)],
        **WIDE_LIMITS,
    )
    assert release.keys + release.columns == ["hour", "even", "sum_twice"]
    assert [(*row[:2], round(row[2])) for row in get_rows(release)] == [
        (9, False, 6),
        (9, True, 12),
        (11, True, 0),
    ]


def test_hour_uses_table_timezone():
    rows = {"person": [1, 2], "at": [dt.datetime(2024, 1, 1, 3, tzinfo=dt.UTC)] * 2}
    assert get_rows(create_private_table(rows, timezone="Asia/Tokyo").aggregate("hour(at)")) == [(12, 2)]


KEYS = [
    pl.Series(["é", "b", None]),
    pl.Series(["b", "a"], dtype=pl.Categorical),
    pl.Series([2**62, -5, None]),
    pl.Series([-128, 127], dtype=pl.Int8),
    pl.Series([2**64 - 1, 3], dtype=pl.UInt64),
    pl.Series([0.1, 2.0], dtype=pl.Float32),
    pl.Series([True, False]),
    pl.Series([Decimal("1.50"), Decimal("-2.25")]),
    pl.Series([dt.date(2024, 2, 29)]),
    pl.Series([dt.time(9, 30, 0, 5), dt.time(10)]),
    pl.Series([dt.datetime(2024, 1, 1, 3, 4, 5, 6), dt.datetime(2024, 1, 2)]),
    pl.Series([dt.datetime(2024, 7, 1, 3)]).dt.replace_time_zone("Europe/Paris"),
]


@pytest.mark.parametrize("keys", KEYS, ids=lambda keys: str(keys.dtype))
def test_key_dtypes_are_selected_stored_and_reused(keys):
    frame = pl.DataFrame({"key": pl.concat([keys] * 3)}).with_row_index("person")
    table = create_private_table(frame, 2 * HUGE_EPSILON)
    selected = table.select_partitions("key", epsilon=HUGE_EPSILON, max_partitions_contributed=1)
    release = table.aggregate("key", public_partitions=selected, **build_limits(1, 1))
    assert sorted(get_rows(release), key=str) == sorted(((key, 3) for key in keys), key=str)
    stored = dp.Release.from_json(release.to_json())
    assert stored.table.equals(release.table)
    assert stored.table.schema == release.table.schema
    assert (stored.query, stored.steps, stored.explain()) == (release.query, release.steps, release.explain())


@pytest.mark.parametrize("dtype", [pl.String, pl.Float64, pl.Int8, pl.Int128, pl.Date, pl.Decimal(9, 2)])
def test_person_dtypes_are_supported(dtype):
    frame = pl.DataFrame({"person": pl.Series([1, 1, 1, 2]).cast(dtype)})
    assert get_rows(create_private_table(frame).aggregate(max_contributions=2)) == [(3,)]


@pytest.mark.parametrize(
    "convert", [pl.DataFrame.lazy, pl.DataFrame.to_arrow, lambda f: pd.DataFrame(f.to_dict())]
)
def test_table_types_are_supported(convert):
    assert get_rows(
        create_private_table(convert(generate_purchases())).aggregate(max_contributions=3000)
    ) == [(3000,)]


def test_unreferenced_columns_are_not_read():
    rows = generate_purchases().lazy().with_columns(broken=pl.format("x{}", "shop").cast(pl.Int64))
    assert len(create_private_table(rows).aggregate("shop").table) == 5


@pytest.mark.parametrize("name", ["*", "^a$", "k0", "slot", "a AS b"])
def test_special_column_names_are_literal(name, tmp_path):
    frame = pl.DataFrame(
        [pl.Series("person", [1, 2, 3]), pl.Series(name, [5, 5, 5]), pl.Series("a", [0, 0, 0])]
    )
    table = create_private_table(frame)
    release = table.aggregate(name, [dp.sum(name, (0, 5))], **build_limits(1, 1))
    assert release.table.columns[:2] == [name, f"sum_{name}"]
    assert release.table.row(0)[:2] == pytest.approx((5, 15))
    assert dp.Release.from_json(release.to_json()) == release
    release.plot(true_values=table.true_values(release))


ALL_METRICS = [
    "count",
    "people",
    "distinct:amount",
    "std:amount:0:9",
    "partition_sum:amount:0:9",
    "median:amount:0:9",
]


@pytest.mark.parametrize("partitions", [None, [], [1]])
@pytest.mark.parametrize("bounds", [{}, build_limits(1, 1)])
def test_empty_table_yields_valid_release(partitions, bounds):
    metrics = [*ALL_METRICS, "histogram(1):amount:0:9", "mean:amount"]
    release = create_private_table(generate_purchases().clear(), 1, 1e-12).aggregate(
        "shop", metrics, public_partitions=partitions, **bounds
    )
    assert len(release.table) == len(partitions or [])
    assert release.table.width == 1 + 3 * len(metrics)
    assert dp.Release.from_json(release.to_json()).explain()


def test_min_people_excludes_smaller_partitions():
    rows = {"person": [*range(9), *range(30)], "shop": ["small"] * 9 + ["large"] * 30}
    assert get_rows(create_private_table(rows).aggregate("shop", min_people=10)) == [("large", 30)]
    assert get_rows(create_private_table(rows).aggregate("shop", min_people=8, **build_limits(2, 1))) == [
        ("large", 30),
        ("small", 9),
    ]


def test_lookup_uses_one_row_per_person():
    spend = create_private_table({"person": [1, 1, 2, 3], "amount": [1, 2, 4, 8]})
    states = pl.DataFrame(
        {"id": pl.Series([1, 1, 1, 2, 9], dtype=pl.Int16), "state": ["TX", "CA", "TX", "NY", "NY"]}
    )
    for lookup_rows in (states, states.reverse()):
        release = spend.lookup(lookup_rows, on="id").aggregate(
            "state",
            "sum:amount:0:8",
            public_partitions=["CA", "NY", "TX", None],
            epsilon=HUGE_EPSILON // 2,
            **WIDE_LIMITS,
        )
        assert [(state, round(total)) for state, total in get_rows(release)] == [
            ("CA", 3),
            ("NY", 4),
            ("TX", 0),
            (None, 8),
        ]


def test_invalid_lookup_is_rejected():
    table = create_private_table({"person": [1], "amount": [1]})
    with pytest.raises(HushlakeError, match="Cast one"):
        table.lookup(pl.DataFrame({"person": ["1"], "state": ["TX"]}))
    with pytest.raises(HushlakeError, match="Both tables"):
        table.lookup(pl.DataFrame({"person": [1], "amount": [2]}), columns=["amount"])


@pytest.mark.parametrize(
    ("sql", "name"),
    [
        ("paid AT", "Paid at"),
        ('"Paid at"', "Paid at"),
        ('EXTRACT(hour FROM "Paid at")', "hour"),
        ("date_trunc('month', \"Paid at\")", "month"),
        ('hour("Paid at") + 24', "hour_paid_at_24"),
    ],
)
def test_key_names_are_derived_from_sql(sql, name):
    assert create_private_table({"person": [1, 2], "Paid at": [dt.datetime(2024, 1, 1)] * 2}).aggregate(
        sql
    ).keys == [name]


@pytest.mark.parametrize("sql", ["date_trunc('month', at)", "hour(at) + 24", "dayofyear(at)"])
def test_zero_delta_requires_enumerable_keys(sql):
    table = create_private_table({"person": [1, 2], "at": [dt.datetime(2024, 3, 1, 5)] * 2}, delta=0)
    with pytest.raises(HushlakeError, match="needs a delta"):
        table.aggregate(sql)
    assert get_rows(table.aggregate("month(at)")) == [(month, 2 * (month == 3)) for month in range(1, 13)]


def test_partition_table_columns_are_matched_by_name():
    table = create_private_table({"person": [1, 2], "a": [1, 1], "b": [2, 2]}, 9 * HUGE_EPSILON)
    swapped = pl.DataFrame({"b": [2], "a": [1]})
    for partitions in (
        swapped,
        swapped.lazy(),
        swapped.to_arrow(),
        table.select_partitions(["b", "a"], epsilon=HUGE_EPSILON),
    ):
        assert get_rows(table.aggregate(["a", "b"], public_partitions=partitions, epsilon=HUGE_EPSILON)) == [
            (1, 2, 2)
        ]
