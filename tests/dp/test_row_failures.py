"""No row decides whether a query fails, whatever its cells and the query's literals."""

import json
import pickle
import random
from contextlib import suppress

import polars as pl
import pytest

from hushlake import HushlakeError, dp
from hushlake.dp.rows import RowPreparer
from hushlake.tables import row_expression
from tests.tables.generated_sql import TEXTS, ZONES, create_extreme_table, generate_expression, quote_text

METRICS = ["sum", "partition_sum", "mean", "std", "median", "histogram(3)", "distinct"]


def test_generated_expressions_never_fail_or_depend_on_other_rows():
    rng = random.Random(12)
    table, compiled_count = create_extreme_table(rng), 0
    for _ in range(250):
        sql, split = generate_expression(rng, depth=rng.randint(1, 3)), rng.randrange(table.height)
        try:
            expression = row_expression(sql, table.schema, rng.choice(ZONES)).alias("result")
        except HushlakeError:
            continue
        compiled_count += 1
        parts = [table[:split], table[split : split + 1], table[split + 1 :]]
        actual = pl.concat(part.with_columns(expression)["result"] for part in parts)
        assert actual.equals(table.with_columns(expression)["result"], check_dtypes=True), sql
    assert compiled_count > 150


@pytest.mark.parametrize("sql", ["contains(NULL, label)", "ends_with('a' || NULL, label)", "epoch(nanos)"])
def test_result_does_not_depend_on_the_batch_size(sql):
    table = create_extreme_table(random.Random(2))
    expression = row_expression(sql, table.schema).alias("result")
    expected = [row.with_columns(expression)["result"].item() for row in table.iter_slices(1)]
    assert table.with_columns(expression)["result"].to_list() == expected


def test_every_valid_generated_query_is_answered_and_can_be_stored():
    rng = random.Random(13)
    cells = create_extreme_table(rng)
    key_columns = [name for name, dtype in cells.schema.items() if not dtype.is_nested()]
    # Each row belongs to several people, so that its key is released.
    rows = pl.concat([cells] * 3).with_row_index("id")
    answered_count = 0
    for iteration in range(60):
        table = dp.PrivateTable(rows, "id", dp.Budget(1e5, 0.1))
        if iteration % 3 == 1:
            table = dp.PrivateTable(rows.select("id"), "id", table.budget).lookup(pl.concat([rows, rows]))
        elif iteration % 3 == 2:
            table = dp.PrivateTable(rows, rng.choice(key_columns), table.budget)
        key = key_columns[iteration] if iteration < len(key_columns) else generate_expression(rng)
        metric = f"{rng.choice(METRICS)}:{generate_expression(rng, 'number', 1)} AS v"
        where = rng.choice([None, f"({generate_expression(rng, 'bool')}) IS NOT FALSE"])
        queries = []
        with suppress(HushlakeError):
            queries = table.check([dp.Query(f"{key} AS k", ["count", metric], where=where)])
        for release in table.run(queries):
            assert dp.Release.from_json(release.to_json()) == release
            answered_count += 1
    assert answered_count > 25


def test_any_text_is_a_json_key():
    fields = {key: f"value {index}" for index, key in enumerate(TEXTS)}
    documents = pl.DataFrame({"document": [json.dumps(fields), '{"other": 1}', '["a", "b"]', "text", None]})
    for key, expected in fields.items():
        expression = pickle.loads(
            pickle.dumps(row_expression(f"document[{quote_text(key)}]", documents.schema))
        )
        assert documents.select(expression).to_series().to_list() == [expected, *[None] * 4], key


def test_engine_error_yields_null_for_that_row():
    number = pl.col("text").cast(pl.Int64, strict=True)
    batch = pl.DataFrame({"id": range(5), "text": ["1", "2", "x", "4", "5"]})
    outputs = (pl.col("id").alias("person"), pl.lit(0).alias("k0"), number.alias("v0"))
    assert RowPreparer("id", (), None, outputs)(batch)["v0"].to_list() == [1, 2, None, 4, 5]
    assert RowPreparer("id", (), number > 1, outputs)(batch)["person"].to_list() == [1, 3, 4]


@pytest.mark.parametrize("alias", ["amount_0_to_8", "amount_-0.5_to_1e+15_low"])
def test_key_name_matching_bin_pattern_is_rejected(alias):
    table = dp.PrivateTable(pl.DataFrame({"id": [1], "amount": [1.0]}), "id", dp.Budget(1, 1e-6))
    with pytest.raises(HushlakeError, match="Two columns"):
        table.aggregate(f'amount > 0 AS "{alias}"', "histogram(2):amount")
    assert table.budget.spent == dp.Cost()
