import pickle
from datetime import timedelta

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hushlake.features import FeatureSet, bulk
from tests.features import oracle
from tests.features.oracle import START, make_events, make_window_features


def run_duckdb(sql, events):
    numbered = events.with_row_index("position").to_arrow()
    with duckdb.connect() as db:
        db.register("events", numbered)
        return db.execute("SET TimeZone = 'UTC'").sql(f"{sql} ORDER BY position").pl()


@pytest.mark.parametrize("seed", range(16))
def test_equals_duckdb_without_ties(seed):
    rng = np.random.default_rng(seed)
    events = oracle.generate_events(rng, 400, ties=False).sample(fraction=1, shuffle=seed % 2 == 1, seed=seed)
    sql = oracle.build_query(oracle.generate_features(rng, labels=False))
    actual = FeatureSet.from_sql(sql).backfill(events)
    assert_frame_equal(actual, run_duckdb(sql, events), check_dtypes=False, rel_tol=1e-9, abs_tol=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_equals_brute_force_with_ties_labels_and_disorder(seed, monkeypatch):
    monkeypatch.setattr(bulk, "_HASH_SLICE_ROWS", 37)
    rng = np.random.default_rng(seed)
    events = oracle.generate_events(rng, 100, jitter=seed % 3 * 5, outlier_fraction=0.03)
    features = oracle.generate_features(rng)
    oracle.assert_brute_force(
        oracle.build_feature_set(features).backfill(events), features, events.to_dicts(), range(100)
    )


@pytest.mark.parametrize(
    "select",
    [
        "epoch(t - LAG(t) OVER w) AS gap",
        "EXTRACT(EPOCH FROM t - LAG(t) OVER w) AS gap",
        "epoch(t) - LAG(epoch(t)) OVER w AS gap",
        "date_diff('second', LAG(t) OVER w, t) AS gap",
        "epoch(t - MIN(t) OVER w) AS span",
        "LAG(city) OVER w AS before, city <> before AS moved",
        "LAG(amount, 3, -1) OVER w AS third, LAG(units, 0) OVER w AS same",
        "AVG(amount) OVER w AS mean, (amount - mean) / NULLIF(STDDEV_SAMP(amount) OVER w, 0) AS z",
        "amount * 2 AS twice, SUM(twice) OVER w AS total, total + 1 AS more, more * 2 AS most",
        "SUM(units) OVER w AS amount, amount + 1 AS of_the_column",
        "CASE WHEN COUNT(*) OVER w > 3 THEN 'busy' ELSE city END AS kind, 1 AS one",
        "COUNT_IF(amount > 5) OVER w big, SUM(1) OVER w ones, COUNT() OVER w n, COUNT(*) OVER w m",
        "MAX(amount > 5) OVER w AS any_big, COUNT(DISTINCT CAST(t AS DATE)) OVER w AS days",
        "events.card, SUM(events.AMOUNT) OVER W AS total, t AS moment",
        "SUM(amount) OVER (PARTITION BY shop ORDER BY t) AS ever",
        "SUM(amount) OVER (ORDER BY t RANGE INTERVAL '1 minute 5 seconds' PRECEDING) AS recent",
    ],
)
def test_expressions_equal_duckdb(select):
    events = oracle.generate_events(np.random.default_rng(1), 200, ties=False)
    feature_set = make_window_features(select, "RANGE INTERVAL 20 SECONDS PRECEDING")
    actual = feature_set.backfill(events)
    assert_frame_equal(actual, run_duckdb(feature_set.sql, events), check_dtypes=False)
    assert actual.schema == feature_set.check(events.schema) == feature_set.backfill(events.clear()).schema
    assert_frame_equal(feature_set.online().push(events), actual)


def test_window_extends_named_window():
    sql = """SELECT COUNT(*) OVER (by_card RANGE INTERVAL 5 SECOND PRECEDING) AS n, COUNT(*) OVER minute AS m
             FROM events WINDOW by_card AS (PARTITION BY card ORDER BY t),
                                minute AS (by_card RANGE INTERVAL 1 MINUTE PRECEDING)"""
    assert FeatureSet.from_sql(sql).backfill(make_events([0, 5, 11, 61])).rows() == [
        (1, 1),
        (2, 2),
        (1, 3),
        (1, 3),
    ]


def test_ties_see_only_earlier_arrivals():
    events = make_events([5, 0, 5, 5], amount=[1, 10, 100, 1000])
    assert make_window_features("SUM(amount) OVER w AS s").backfill(events)["s"].to_list() == [
        11,
        10,
        111,
        1111,
    ]


def test_large_shuffled_input_keeps_tie_order():
    times = np.random.default_rng(0).integers(0, 1000, 100_000)
    events = pl.DataFrame({"card": "a", "t": times}).with_columns(pl.col("t").replace(7, None))
    counts = make_window_features("COUNT(*) OVER w AS n", "").backfill(events)["n"]
    assert counts.to_list() == events["t"].rank("ordinal").to_list()


def test_date_and_numeric_times():
    days = pl.DataFrame({"card": "a", "t": [START.date() + timedelta(days=d) for d in (0, 2, 3)]})
    assert make_window_features("COUNT(*) OVER w AS n", "RANGE INTERVAL 2 DAY PRECEDING").backfill(days)[
        "n"
    ].to_list() == [
        1,
        2,
        2,
    ]
    steps = pl.DataFrame({"card": "a", "t": pl.Series([0, 2, 3], dtype=pl.Int16)})
    assert make_window_features("COUNT(*) OVER w AS n", "RANGE 2 PRECEDING").backfill(steps)[
        "n"
    ].to_list() == [1, 2, 2]


def test_takes_pandas_arrow_and_lazy_frames():
    events, feature_set = (
        make_events([0, 1], amount=[1.0, 3.0]),
        make_window_features("AVG(amount) OVER w AS mean"),
    )
    for data in (events.to_pandas(), events.to_arrow(), events.lazy()):
        actual = feature_set.backfill(data).lazy().collect()
        assert actual["mean"].to_list() == feature_set.online().push(data)["mean"].to_list() == [1, 2]


def test_column_names_are_not_regexes():
    events = make_events([0, 1], **{"^a.*$": [1, 2], "*": [10, 20], "ab": [0, 0]})
    feature_set = make_window_features(
        '"^a.*$", SUM("^a.*$") OVER w AS "^b$", "*" + SUM("*") OVER w AS total'
    )
    assert feature_set.backfill(events).to_dict(as_series=False) == {
        "^a.*$": [1, 2],
        "^b$": [1, 3],
        "total": [20, 50],
    }


def test_star_passes_columns_through_unchanged_but_not_labels():
    events = make_events(
        [0, 1], small=pl.Series([1, 2], dtype=pl.Int8), tags=[["x"], []], fraud=[1, 0], known=[None, START]
    )
    result = make_window_features("*, SUM(fraud) OVER w AS frauds", known_at=oracle.KNOWN_AT).backfill(events)
    assert_frame_equal(result, events.drop("fraud", "known").with_columns(frauds=pl.Series([0, 0])))


def test_narrow_and_wide_types():
    events = make_events(
        [0, 1],
        card=pl.Series([2**64 - 1] * 2, dtype=pl.UInt64),
        byte=pl.Series([100, 100], dtype=pl.Int8),
        price=pl.Series(["1.25", "2.50"]).cast(pl.Decimal(5, 2)),
        kind=pl.Series(["x", "y"], dtype=pl.Categorical),
        big=[2**62 + 1, 2**61],
    )
    feature_set = make_window_features(
        "SUM(byte) OVER w a, SUM(price) OVER w b, LAG(kind) OVER w c, SUM(big) OVER w d, LAG(card) OVER w e"
    )
    expected = (200, 3.75, "x", 2**62 + 2**61 + 1, 2**64 - 1)
    assert feature_set.backfill(events).row(1) == feature_set.online().push(events).row(1) == expected


class ShufflingDataset:
    """An engine that splits and reorders rows, and ships functions by pickle, as a cluster does."""

    def __init__(self, rows):
        self.rows, self.schema = rows.sample(fraction=1, shuffle=True, seed=0), rows.schema

    def select(self, columns):
        return ShufflingDataset(self.rows.select(columns))

    def map(self, function):
        return self._run(function, self.rows.iter_slices(50))

    def map_by_key(self, keys, function):
        return self._run(function, self.rows.partition_by(keys) if keys else [self.rows])

    def _run(self, function, parts):
        return ShufflingDataset(
            pl.concat(map(pickle.loads(pickle.dumps(function)), [self.rows.clear(), *parts]))
        )


def test_backfill_on_unordered_engine():
    rng = np.random.default_rng(0)
    events, feature_set = (
        oracle.generate_events(rng, 200),
        oracle.build_feature_set(oracle.generate_features(rng)),
    )
    result = feature_set.backfill_on(ShufflingDataset(events.with_row_index("n")), "n").rows
    oracle.assert_features_equal(result.sort("n").drop("n"), feature_set.backfill(events))
