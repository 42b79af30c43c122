"""`put` with unusual values and with a failing online store."""

import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest

from hushlake.errors import HushlakeError, UnavailableError
from hushlake.features.records.sqlite import SQLiteBackend
from tests.project.projects import create_project, dump_directory

GROUP = """
[groups.g]
id = "id"
person = "id"
time = "at"
columns = { value = "json" }
"""
EVENT_TIME = "2024-01-01T00:00:00Z"


@pytest.fixture
def groups(tmp_path):
    with create_project(tmp_path, GROUP).groups() as client:
        client.put("g", {"id": "first", "at": EVENT_TIME, "value": "x"})
        yield client


def test_stored_value_is_independent_of_batch(groups, tmp_path):
    card = "\u00a0".join(["4111", "1111", "1111", "1111"])
    stored = {
        "[0,1]": [0, 1],
        "[0.7,0]": (np.float64(0.7), 0),
        '{"a":"**********"}': {"a": card},
        "true": True,
    }
    groups.put("g", [{"id": n, "at": EVENT_TIME, "value": value} for n, value in enumerate(stored.values())])
    assert [record["value"] for record in groups.batch_get({"g": range(4)})["g"]] == list(stored)
    assert "xa01111" not in dump_directory(tmp_path / "lake")
    with pytest.raises(HushlakeError, match="must be text, numbers"):
        groups.put(
            "g", [{"id": 1, "at": EVENT_TIME, "value": {card}}, {"id": 2, "at": EVENT_TIME, "value": 1}]
        )


def test_empty_id_is_rejected_before_pseudonymisation(groups):
    with pytest.raises(HushlakeError, match="id is empty"):
        groups.put("g", {"id": "", "at": EVENT_TIME})


def test_store_failure_keeps_durable_put_and_rejects_next(groups, monkeypatch):
    def raise_unavailable(*_):
        raise UnavailableError("The store is down.")

    with monkeypatch.context() as patch:
        patch.setattr(SQLiteBackend, "write", raise_unavailable)
        assert groups.put("g", {"id": "a", "at": EVENT_TIME}) == 1
        with pytest.raises(UnavailableError):
            groups.put("g", {"id": "b", "at": EVENT_TIME})
    groups.put("g", {"id": "b", "at": EVENT_TIME})
    assert groups.get("g", "a") and groups.history("g").collect().height == 3


def test_reader_detects_store_restored_from_snapshot(tmp_path):
    project = create_project(tmp_path, GROUP)
    path, snapshot = project.local_directory / "online.sqlite", sqlite3.connect(":memory:")
    with project.groups() as groups:
        groups.put("g", {"id": "a", "at": EVENT_TIME})
    with closing(sqlite3.connect(path)) as store, project.groups() as reader:
        store.backup(snapshot)
        with project.groups() as groups:
            groups.delete("g", "a", "2024-01-02T00:00:00Z")
        assert reader.get("g", "a") is None
        snapshot.backup(store)
        assert reader.get("g", "a") is None


def test_spreadsheet_day_number_is_not_read_as_epoch_seconds(groups, tmp_path):
    (file := tmp_path / "records.csv").write_text("id,at\na,45296.5\n")
    with pytest.raises(HushlakeError, match="day numbers"):
        groups.put_file("g", str(file))
    with pytest.raises(HushlakeError, match="day numbers"):
        groups.training_set(pl.read_csv(file), "g")
    file.write_text("id,at\na,20240501\n")
    with pytest.raises(HushlakeError, match="without dashes"):
        groups.put_file("g", str(file))
    file.write_text("id,at\n")
    with pytest.raises(HushlakeError, match="no rows"):
        groups.put_file("g", str(file))
    file.write_text("id,at\na,1704067200\n")
    assert groups.put_file("g", str(file)) == 1 and groups.get("g", "a")["at"].year == 2024


def test_group_with_kafka_source_is_rejected(tmp_path):
    with pytest.raises(HushlakeError, match="reads no topic"):
        create_project(tmp_path, GROUP + 'source = "kafka://127.0.0.1:1/g"')
