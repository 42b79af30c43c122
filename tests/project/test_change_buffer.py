"""A large commit of an upsert table is spilled, and merged one hash range at a time."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hushlake.lake.buckets import HASH, HASH_BITS
from hushlake.sources.files import reader
from hushlake.storage.upsert import buffer
from tests.project.upserts import build_order, create_orders_project, load_events, read_statuses


@pytest.mark.parametrize("range_rows", [10, 100, 10_000])
def test_ranges_hold_each_change_once_in_hash_order(tmp_path, monkeypatch, range_rows):
    monkeypatch.setattr(buffer, "FILE_ROWS", range_rows)
    generator = np.random.default_rng(0)
    hashes = [0, 2**HASH_BITS - 1, 2 ** (HASH_BITS - 1), *generator.integers(2**HASH_BITS, size=300)]
    rows = pl.DataFrame({HASH: generator.choice(hashes, 800), "number": range(800)}).with_columns(
        pl.format("a text that is too long to be inlined: {}", "number").alias("^a.*$"),
        names=pl.concat_list(pl.col("number").cast(pl.String)),
    )
    parts = [part.drop("names") if index % 3 else part for index, part in enumerate(rows.iter_slices(70))]
    change_buffer = buffer.ChangeBuffer(tmp_path)
    for part in parts:
        change_buffer.add(part)
    ranges = list(change_buffer.iter_ranges())
    assert any(tmp_path.iterdir()) == (range_rows < 10_000)
    result = pl.concat(ranges, how="diagonal")
    assert result[HASH].is_sorted()
    assert sum(changes[HASH].n_unique() for changes in ranges) == rows[HASH].n_unique()
    assert_frame_equal(result.sort("number"), pl.concat(parts, how="diagonal"))


def test_truncate_deletes_spilled_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(buffer, "FILE_ROWS", 20)
    monkeypatch.setattr(reader, "FILE_ROWS", 30)
    project = create_orders_project(tmp_path)
    later_orders = [build_order(number, "paid") for number in range(100, 160)]
    load_events(project, [*map(build_order, range(120)), {"_operation": "truncate"}, *later_orders])
    assert read_statuses(project) == dict.fromkeys(range(100, 160), "paid")
    assert pl.read_delta(f"{project.lake}/orders")["_arrival"].is_unique().all()
