import dataclasses
import pickle

import polars as pl
import pytest

from hushlake.errors import HushlakeError
from hushlake.features import FeatureSet
from tests.features.oracle import KNOWN_AT, SCHEMA, make_window_features

N = "COUNT(*) OVER (ORDER BY t)"


def test_metadata_and_pickling():
    feature_set = make_window_features(
        "city, SUM(fraud) OVER w AS s, COUNT(*) OVER (PARTITION BY shop, card ORDER BY t) n",
        known_at=KNOWN_AT,
    )
    assert (feature_set.table, feature_set.names, feature_set.time) == ("events", ("city", "s", "n"), "t")
    assert feature_set.keys == (("card",), ("shop", "card"))
    assert feature_set.columns(SCHEMA) == ["card", "shop", "t", "city", "fraud", "known"]
    assert pickle.loads(pickle.dumps(feature_set)) in {feature_set}
    with pytest.raises(dataclasses.FrozenInstanceError):
        feature_set.sql = ""


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("", "holds nothing"),
        ("SELECT COUNT(* FROM events", "syntax error at line 1"),
        ("SELECT 'a", "unclosed quote"),
        ("DROP TABLE events", "DROP"),
        (f"SELECT {N} FROM a; SELECT {N} FROM a", "one SELECT"),
        (f"SELECT {N} FROM a UNION SELECT {N} FROM a", "UNION"),
        (f"SELECT {N}", "FROM"),
        (f"SELECT {N} FROM read_csv('a.csv')", "FROM"),
        (f"SELECT {N} FROM (SELECT 1)", "subqueries"),
        (f"SELECT {N}, (SELECT 1) FROM a", "Subqueries"),
        (f"SELECT {N} FROM a JOIN b USING (t)", "JOIN"),
        (f"SELECT {N} FROM a WHERE t > 0", "WHERE"),
        (f"SELECT {N} FROM a GROUP BY t", "GROUP BY"),
        (f"SELECT {N} n FROM a QUALIFY n > 1", "QUALIFY"),
        (f"SELECT {N} FROM a ORDER BY t", "ORDER BY outside"),
        (f"SELECT {N} FROM a LIMIT 1", "LIMIT"),
        (f"SELECT DISTINCT {N} FROM a", "DISTINCT"),
        (f"WITH b AS (SELECT 1) SELECT {N} FROM a", "WITH"),
        ("SELECT t FROM a", "no window function"),
    ],
)
def test_unsupported_statements_are_rejected(sql, message):
    with pytest.raises(HushlakeError, match=message):
        FeatureSet.from_sql(sql)


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ("MEDIAN(amount) OVER w", "MEDIAN is not supported"),
        ("LEAD(amount) OVER w", "LEAD is not supported"),
        ("ROW_NUMBER() OVER w", "ROW_NUMBER is not supported"),
        ("SUM(DISTINCT amount) OVER w", "DISTINCT goes with COUNT"),
        ("MAX(amount, 3) OVER w", "one argument"),
        ("LAG(amount IGNORE NULLS) OVER w", "IGNORE NULLS"),
        ("LAG(amount, -1) OVER w", "offset"),
        ("LAG(amount) FILTER (WHERE units > 0) OVER w", "FILTER"),
        ("SUM(COUNT(*) OVER w) OVER w", "window inside a window"),
        ("amount / SUM(amount), COUNT(*) OVER w", "needs a window"),
        ("COUNT(*) OVER (PARTITION BY card)", "no ORDER BY"),
        ("COUNT(*) OVER (ORDER BY t DESC)", "DESC"),
        ("COUNT(*) OVER (ORDER BY t, units)", "one column"),
        ("COUNT(*) OVER (ORDER BY units), COUNT(*) OVER w", "one column, not t and units"),
        ("COUNT(*) OVER (PARTITION BY lower(city) ORDER BY t)", "PARTITION BY takes columns"),
        ("COUNT(*) OVER v", "no window 'v'"),
        ("COUNT(*) OVER (w ROWS 1 PRECEDING)", "overrides"),
        ("COUNT(*) OVER (ORDER BY t ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING)", "FOLLOWING"),
        ("COUNT(*) OVER (ORDER BY t ROWS BETWEEN 1 PRECEDING AND 2 PRECEDING)", "ends before it starts"),
        ("COUNT(*) OVER (ORDER BY t GROUPS 1 PRECEDING)", "GROUPS"),
        ("COUNT(*) OVER (ORDER BY t ROWS 1 PRECEDING EXCLUDE TIES)", "EXCLUDE TIES"),
        ("COUNT(*) OVER (ORDER BY t RANGE INTERVAL 1 MONTH PRECEDING)", "MONTH"),
        ("COUNT(*) OVER (ORDER BY t RANGE INTERVAL '-1' DAY PRECEDING)", "bound"),
        ("COUNT(*) OVER (ORDER BY t ROWS INTERVAL 1 DAY PRECEDING)", "mixes"),
        ("COUNT(*) OVER w AS n, units AS n", "Two outputs"),
        ("* EXCLUDE (city), COUNT(*) OVER w", "EXCLUDE"),
        ("other.city, COUNT(*) OVER w", "not a column of"),
        ("$limit + COUNT(*) OVER w", "Parameters"),
        ("fraud, COUNT(*) OVER w", "only inside a window"),
        ("SUM(fraud) OVER w - FRAUD", "only inside a window"),
        ("COUNT(*) OVER (PARTITION BY fraud ORDER BY t)", "only inside a window"),
        ("COUNT(known) OVER w", "gives away the label"),
    ],
)
def test_unsupported_windows_are_rejected(select, message):
    with pytest.raises(HushlakeError, match=message):
        make_window_features(select, known_at=KNOWN_AT)


@pytest.mark.parametrize(
    ("select", "types", "message"),
    [
        ("SUM(amuont) OVER w", {}, "Did you mean 'amount'"),
        ("n + 1, COUNT(*) OVER w AS n", {}, "no column 'n'"),
        ("COUNT(*) OVER w AS n, SUM(n) OVER w", {}, "window inside a window"),
        ("SUM(city) OVER w", {}, "needs numbers"),
        ("MAX(city) OVER w", {}, "needs numbers"),
        ("AVG(t) OVER w", {}, "needs numbers"),
        ("LAG(city) OVER w", {"city": pl.List(pl.String)}, "plain values"),
        ("COUNT(*) OVER w", {"card": pl.List(pl.String)}, "plain values"),
        ("COUNT(*) OVER w", {"t": pl.String}, "ORDER BY needs timestamps"),
        ("COUNT(*) OVER w", {"t": pl.Int64}, "numbers in its own unit"),
        ("COUNT(*) OVER (ORDER BY t RANGE 5 PRECEDING)", {}, "intervals"),
        ("SUM(fraud) OVER w", {"fraud": pl.String}, "0 and 1"),
        ("SUM(fraud) OVER w", {"known": pl.String}, "the type of 't'"),
        ("*, COUNT(*) OVER w AS units", {}, "Two outputs"),
        ("no_such_function(COUNT(*) OVER w)", {}, "(?i)no_such_function"),
    ],
)
def test_types_are_checked_before_any_row_is_read(select, types, message):
    feature_set = make_window_features(select, known_at=KNOWN_AT)
    with pytest.raises(HushlakeError, match=message):
        feature_set.check(pl.Schema(SCHEMA | types))
