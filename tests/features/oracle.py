"""A brute-force reference implementation of windows in exact arithmetic, and random events and queries."""

import math
import statistics
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

from hushlake.features import FeatureSet

START = datetime(2024, 1, 1, tzinfo=UTC)
KNOWN_AT = {"fraud": "known"}
SCHEMA = {
    "card": pl.String,
    "shop": pl.Int64,
    "t": pl.Datetime("us", "UTC"),
    "amount": pl.Float64,
    "units": pl.Int64,
    "city": pl.String,
    "fraud": pl.Int64,
    "known": pl.Datetime("us", "UTC"),
}
ARGUMENTS = {
    "amount": lambda row, fraud: row["amount"],
    "units": lambda row, fraud: row["units"],
    "city": lambda row, fraud: row["city"],
    "fraud": lambda row, fraud: fraud,
    "fraud * units": lambda row, fraud: None if None in (fraud, row["units"]) else fraud * row["units"],
}
FUNCTIONS = {
    "COUNT(*)": len,
    "COUNT({})": len,
    "COUNT(DISTINCT {})": lambda values: len(set(values)),
    "SUM({})": lambda values: float(sum(map(Fraction, values))) if values else None,
    "AVG({})": lambda values: float(sum(map(Fraction, values))) / len(values) if values else None,
    "MIN({})": lambda values: min(values, default=None),
    "MAX({})": lambda values: max(values, default=None),
    "STDDEV({})": lambda values: statistics.stdev(values) if len(values) > 1 else None,
    "STDDEV_POP({})": lambda values: statistics.pstdev(values) if values else None,
    "LAG({}, 2)": None,
}


@dataclass
class ReferenceFeature:
    function: str
    argument: str
    keys: tuple
    max_distance: float
    min_distance: int = 0
    rows: bool = False
    includes_current_row: bool = True
    filtered: bool = False

    def to_sql(self):
        def bound(size):
            if size in (0, math.inf):
                return "UNBOUNDED PRECEDING" if size else "CURRENT ROW"
            return f"{size} PRECEDING" if self.rows else f"INTERVAL '{size}' SECOND PRECEDING"

        return (
            f"{self.function.format(self.argument)} {'FILTER (WHERE units > 0)' * self.filtered} OVER ("
            f"{'PARTITION BY ' * bool(self.keys)}{', '.join(self.keys)} ORDER BY t "
            f"{'ROWS' if self.rows else 'RANGE'} BETWEEN {bound(self.max_distance)} "
            f"AND {bound(self.min_distance)} "
            f"{'' if self.includes_current_row else 'EXCLUDE CURRENT ROW'})"
        )

    def compute_value(self, rows, index, counted=True):
        """Return the feature of `rows[index]`, computed from all of `rows`."""
        event = rows[index]
        before = sorted(
            (row["t"], i)
            for i, row in enumerate(rows)
            if (row["t"], i) <= (event["t"], index) and all(row[key] == event[key] for key in self.keys)
        )

        def argument(row):
            known = row["known"] is not None and row["known"] <= event["t"]
            return ARGUMENTS[self.argument](row, row["fraud"] if known else 0)

        if self.function.startswith("LAG"):
            return argument(rows[before[-3][1]]) if len(before) > 2 else None
        values = []
        for rows_back, (time, i) in enumerate(reversed(before)):
            distance = rows_back if self.rows else (event["t"] - time).total_seconds()
            inside = self.min_distance <= distance <= self.max_distance and (
                rows_back or (self.includes_current_row and counted)
            )
            if inside and not (self.filtered and (rows[i]["units"] or 0) <= 0):
                values.append(1 if self.function == "COUNT(*)" else argument(rows[i]))
        return FUNCTIONS[self.function]([value for value in values if value is not None])


def generate_features(rng, labels=True, bounded=False):
    """Return one feature for each of `FUNCTIONS`, over a random window."""

    def pick(*options):
        return options[rng.integers(len(options))]

    features = []
    for function in FUNCTIONS:
        lag = function.startswith("LAG")
        arguments = ["amount", "units", *["city"] * (lag or "COUNT" in function)]
        rows, min_distance = pick(False, False, False, True), pick(0, 0, 1, 4)
        features.append(
            ReferenceFeature(
                function,
                pick(*arguments, *["fraud", "fraud * units"] * labels),
                pick(("card",), ("card",), ("shop",), ("card", "shop"), ()),
                min_distance + pick(0, 1, 3, 10, 40, 100, 100 if bounded else math.inf),
                min_distance,
                rows,
                includes_current_row=lag or pick(True, True, False),
                filtered=not lag and pick(False, False, True),
            )
        )
    return features


def build_query(features):
    return f"SELECT {', '.join(f'{f.to_sql()} AS f{i}' for i, f in enumerate(features))} FROM events"


def build_feature_set(features):
    return FeatureSet.from_sql(build_query(features), known_at=KNOWN_AT)


def generate_events(rng, count, ties=True, jitter=0, outlier_fraction=0.0):
    seconds = np.cumsum(rng.integers(0 if ties else 1, 3, count)) - rng.integers(0, jitter + 1, count)
    seconds += (rng.random(count) < outlier_fraction) * rng.choice([-150, 150, 10**9], count)

    def insert_nulls(values):
        return [None if rng.random() < 0.1 else value for value in values]

    times = [START + timedelta(seconds=int(s)) for s in seconds]
    columns = [
        insert_nulls(rng.choice(["a", "a", "a", "b", "c"], count).tolist()),
        insert_nulls(rng.integers(0, 2, count).tolist()),
        times,
        insert_nulls((rng.integers(-300, 1000, count) / 100).tolist()),
        insert_nulls(rng.integers(-3, 20, count).tolist()),
        insert_nulls([f"city {i}" for i in rng.integers(0, 25, count)]),
        insert_nulls(rng.integers(0, 2, count).tolist()),
        insert_nulls([t + timedelta(seconds=int(rng.integers(-1, 30))) for t in times]),
    ]
    return pl.DataFrame(dict(zip(SCHEMA, columns, strict=True)), schema=SCHEMA)


def assert_brute_force(actual, features, rows, indices, counted=True):
    for i, feature in enumerate(features):
        for actual_value, index in zip(actual[f"f{i}"], indices, strict=True):
            expected_value = feature.compute_value(rows, index, counted)
            close = (
                "STDDEV" in feature.function
                and None not in (actual_value, expected_value)
                and math.isclose(actual_value, expected_value)
            )
            assert actual_value == expected_value or close, f"{feature.to_sql()} at row {index}"


def assert_features_equal(actual, expected):
    """Assert exact equality, except for standard deviations, whose rounding depends on summation order."""
    inexact_columns = [f"f{i}" for i, function in enumerate(FUNCTIONS) if "STDDEV" in function]
    assert_frame_equal(actual.drop(inexact_columns), expected.drop(inexact_columns), check_exact=True)
    assert_frame_equal(
        actual.select(inexact_columns), expected.select(inexact_columns), rel_tol=1e-13, abs_tol=0
    )


def iter_random_batches(rng, events, max_size):
    start = 0
    while start < events.height:
        size = int(rng.integers(1, max_size + 1))
        yield start, events.slice(start, size)
        start += size


def make_window_features(select, frame="RANGE INTERVAL '10' MINUTE PRECEDING", known_at=None):
    """A feature set with one window, `w`, by card."""
    sql = f"SELECT {select} FROM events WINDOW w AS (PARTITION BY card ORDER BY t {frame})"
    return FeatureSet.from_sql(sql, known_at)


def make_events(seconds, card="a", **columns):
    """Return events whose times are `seconds` after `START`."""
    times = [None if s is None else START + timedelta(seconds=s) for s in seconds]
    cards = card if isinstance(card, list | pl.Series) else [card] * len(times)
    return pl.DataFrame({"card": cards, "t": pl.Series(times, dtype=SCHEMA["t"]), **columns})
