import itertools
import math

import polars as pl
import pytest
import sqlglot
from polars.testing import assert_series_equal

from hushlake.features.formulas import Formula, evaluate_sources
from hushlake.tables.column_batch import as_series
from hushlake.tables.types.times import TIMESTAMP

FLOATS = [None, 0.0, -2.5, 0.1, 1e308, math.inf, math.nan]
INTS = [None, 0, 3, -(2**62), 1_700_000_000_123_456]
ROWS = pl.DataFrame(
    itertools.product(FLOATS, FLOATS, INTS, INTS),
    schema=["a", "b", "i", "j"],
    orient="row",
    infer_schema_length=None,
).with_columns(s=(pl.col("i") % 2**51).cast(TIMESTAMP), t=(pl.col("j") % 2**51).cast(TIMESTAMP))


@pytest.mark.parametrize(
    "sql",
    [
        "a / b",
        "i / j",
        "a / 49",
        "1 / (a * b)",
        "(a - b) / NULLIF(i, 0)",
        "NULLIF(a, b)",
        "NULLIF(i, j) / 2",
        "0.5 * i + a",
        "a / (b / i)",
        "i / (epoch(s - t) + 1)",
        "epoch(s)",
    ],
)
def test_numpy_fast_path_matches_polars_expression(sql):
    formula = Formula.from_node(sqlglot.parse_one(sql, "duckdb"), ROWS.schema, "UTC")
    assert formula.fast_path
    (actual,) = map(as_series, evaluate_sources([formula], ROWS.to_dict()))
    assert_series_equal(actual, ROWS.select(formula.expression).to_series(), check_names=False, rel_tol=1e-15)


def test_integers_are_not_added_as_floats():
    formula = Formula.from_node(sqlglot.parse_one("(i + 1 - i) / 2"), ROWS.schema, "UTC")
    assert set(evaluate_sources([formula], ROWS.to_dict())[0].to_list()) == {None, 0.5}
