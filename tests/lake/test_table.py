import json
import multiprocessing
from datetime import time

import polars as pl
import pytest
from deltalake import DeltaTable

from hushlake import HushlakeError
from hushlake.lake import CommitConflictError, Table
from hushlake.lake.types import to_storage_type


def append(table, rows, **state):
    frame = pl.DataFrame(rows)
    table.commit(state, [table.stage(frame)], schema=pl.Schema({**table.schema, **frame.schema}))


@pytest.fixture
def uri(tmp_path):
    return str(tmp_path / "a [table] 100%")


def test_rows_and_state_commit_atomically(uri):
    table = Table(uri)
    assert (table.state, table.rows) == ({}, 0)
    append(table, {"_arrival": [0, 1], "a b": ["x", "y"]}, done=2)
    table.stage(pl.DataFrame({"_arrival": [2], "a b": ["never committed"]}))

    reopened = Table(uri)
    assert reopened.state == {"done": 2}
    assert reopened.scan().collect()["a b"].to_list() == ["x", "y"]
    assert (reopened.files[0].first, reopened.files[0].last) == (0, 1)
    assert pl.DataFrame(DeltaTable(uri).scan())["a b"].to_list() == ["x", "y"]


def test_a_new_column_is_null_in_old_rows(uri):
    table = Table(uri)
    append(table, {"_arrival": [0]})
    append(table, {"_arrival": [1], "late": [1.5]})
    assert Table(uri).scan().collect()["late"].to_list() == [None, 1.5]


@pytest.mark.parametrize("commits_before", [0, 1])
@pytest.mark.parametrize("column", ["a", "new"])
def test_a_stale_writer_writes_nothing(uri, commits_before, column):
    first = Table(uri)
    for _ in range(commits_before):
        append(first, {"a": [0]})
    second = Table(uri)
    append(first, {"a": [1]}, by="first")
    with pytest.raises(CommitConflictError):
        append(second, {column: [2]}, by="second")
    assert second.refresh()
    assert (second.state, second.rows) == ({"by": "first"}, commits_before + 1)


def count_to(uri, target_count):
    table = Table(uri)
    while (count := table.state.get("count", 0)) < target_count:
        try:
            append(table, {"n": [count]}, count=count + 1)
        except CommitConflictError:
            table.refresh()


@pytest.mark.slow
def test_racing_processes_write_each_batch_once(uri):
    writers = [
        multiprocessing.get_context("spawn").Process(target=count_to, args=(uri, 40)) for _ in range(3)
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0, 0, 0]
    assert sorted(Table(uri).scan().collect()["n"]) == list(range(40))


def test_purge_removes_replaced_values(uri, tmp_path):
    table = Table(uri)
    append(table, {"a": ["SECRETVALUE"]}, note="SECRETVALUE")
    rows = pl.DataFrame({"b": [1]})
    table.commit({}, [table.stage(rows)], schema=rows.schema, replace=True)
    table.purge()
    assert Table(uri).scan().collect().equals(rows)
    assert not [
        path for path in tmp_path.rglob("*") if path.is_file() and b"SECRETVALUE" in path.read_bytes()
    ]


def test_vacuum_keeps_recently_removed_files(uri):
    table = Table(uri)
    append(table, {"a": [1]})
    reader = Table(uri).scan()
    table.commit({}, remove=table.files)
    table.vacuum()
    assert (table.rows, reader.collect().height) == (0, 1)


def test_newer_format_and_missing_state_are_rejected(uri, tmp_path):
    append(Table(uri), {"a": [1]})
    (state,) = tmp_path.rglob("_hushlake/*.json")
    state.write_text(json.dumps({"format": 3, "state": {}}))
    with pytest.raises(HushlakeError, match="newer hushlake"):
        Table(uri)
    state.unlink()
    with pytest.raises(HushlakeError, match="is missing"):
        Table(uri)


def test_refresh_recovers_from_failed_state_read(uri, monkeypatch):
    append(Table(uri), {"a": [1]}, n=1)
    reader = Table(uri)
    append(Table(uri), {"a": [2]}, n=2)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(reader.directory, "read", lambda _: 1 / 0)
        reader.refresh()
    assert reader.refresh() and reader.state == {"n": 2}


def test_types_that_delta_lacks_are_stored_without_loss():
    assert to_storage_type(pl.Series([time(9, 30), None])).to_list() == ["09:30:00", None]
    assert to_storage_type(pl.Series([[1, 2], None])).to_list() == ["[1,2]", None]
    assert to_storage_type(pl.Series([{"a": "x"}, None])).to_list() == ['{"a":"x"}', None]
    assert to_storage_type(pl.Series([2**64 - 1], dtype=pl.UInt64)).to_list() == [str(2**64 - 1)]
