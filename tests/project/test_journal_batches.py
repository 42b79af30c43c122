"""The bytes of a batch in a journal."""

import polars as pl
import pytest

from hushlake.transform.batch import Batch


@pytest.mark.parametrize("null_index", [0, 1, 2])
@pytest.mark.parametrize("value", ["erased-pseudonym-of-some-length", "short", 0x4142434445464748])
def test_value_that_was_set_to_null_is_not_encoded(value, null_index):
    values = ["kept"] * 3 if isinstance(value, str) else [1] * 3
    values[null_index] = value
    rows = pl.DataFrame({"card": values, "n": [1, 2, 3], "empty": [None] * 3})
    is_kept = pl.Series([index != null_index for index in range(3)])
    rows = rows.select(pl.when(is_kept).then(pl.all()))
    record = Batch(rows, {"decisions": rows}, {"rejected": rows}).to_bytes()
    assert (value.encode() if isinstance(value, str) else value.to_bytes(8, "little")) not in record
    assert Batch.from_bytes(record).events.equals(rows)


def test_nullable_columns_keep_any_name_and_type():
    types = [pl.Int64, pl.Float64, pl.String, pl.Boolean, pl.Date, pl.Datetime("us", "UTC")]
    names = ["", "*", "^a$", "a.b", "_row", "x"]
    columns = {name: pl.Series([None, 1]).cast(dtype) for name, dtype in zip(names, types, strict=True)}
    rows = pl.DataFrame(columns)
    decoded = Batch.from_bytes(Batch(rows).to_bytes()).events
    assert (decoded.schema, decoded.rows()) == (rows.schema, rows.rows())
