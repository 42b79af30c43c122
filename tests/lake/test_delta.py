"""Delta protocol compatibility with other readers, and tables from other writers."""

import json
import os

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

from hushlake import HushlakeError, read
from hushlake.lake import Table, compact


def append(table, number):
    rows = pl.DataFrame({"_arrival": [number], "a b,;{}=.é": ["x"]})
    table.commit({"at": number}, [table.stage(rows)], schema=rows.schema)


def read_log_actions(directory, version):
    lines = (directory / "_delta_log" / f"{version:020}.json").read_text().splitlines()
    return [action for line in lines for action in json.loads(line).items()]


def test_external_reader_sees_compaction_as_no_data_change(tmp_path):
    table = Table(str(directory := tmp_path / "a b%20#é"))
    for number in range(16):
        append(table, number)
    compact(table)
    delta = DeltaTable(directory)
    assert (delta.protocol().min_reader_version, len(delta.file_uris())) == (1, 1)
    assert pl.read_delta(delta).equals(table.scan().collect())
    # A streaming reader stops at a remove that changes data, and would take the add's rows again.
    changes = [
        body["dataChange"] for _, body in read_log_actions(directory, delta.version()) if "dataChange" in body
    ]
    assert changes == [False] * 17


def test_reader_and_writer_survive_log_cleanup(tmp_path):
    writer = Table(str(tmp_path))
    append(writer, 0)
    DeltaTable(tmp_path).alter.set_table_properties({"delta.checkpointInterval": "5"})
    writer.refresh()
    reader = Table(str(tmp_path))
    for number in range(1, 12):
        if number == 6:
            for entry in (tmp_path / "_delta_log").iterdir():
                os.utime(entry, (1, 1))
        append(writer, number)
    assert not (tmp_path / "_delta_log" / f"{1:020}.json").exists()
    assert reader.refresh()
    for table in (reader, writer, Table(str(tmp_path))):
        assert (table.state, [file.last for file in table.files]) == ({"at": 11}, list(range(12)))


def test_source_with_deletion_vectors_is_rejected(tmp_path):
    write_deltalake(
        tmp_path, pl.DataFrame({"id": range(30)}), configuration={"delta.enableDeletionVectors": "true"}
    )
    assert read(tmp_path).height == 30
    added = dict(read_log_actions(tmp_path, 0))["add"]
    inline = "^Bg9^0rr910000000000iXQKl0rr91000315c8Xg0@@D7"  # a bitmap of rows 3 and 4, in Z85
    vector = {"storageType": "i", "pathOrInlineDv": inline, "sizeInBytes": 36, "cardinality": 2}
    commit = [
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": added | {"deletionVector": vector}},
    ]
    (tmp_path / "_delta_log" / f"{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    with pytest.raises(HushlakeError, match="rows that it has deleted"):
        read(tmp_path)


def test_source_with_column_mapping_is_rejected(tmp_path):
    write_deltalake(tmp_path, pl.DataFrame({"id": [1]}), configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(HushlakeError, match="column mapping"):
        read(tmp_path)


def test_shallow_clone_source_is_rejected(tmp_path):
    for name in ("own", "other"):
        write_deltalake(tmp_path / name, pl.DataFrame({"id": [1]}))
    added = dict(read_log_actions(tmp_path / "other", 0))["add"]
    added["path"] = (tmp_path / "other" / added["path"]).as_uri()
    (tmp_path / "own" / "_delta_log" / f"{1:020}.json").write_text(json.dumps({"add": added}))
    with pytest.raises(HushlakeError, match="shallow clone"):
        read(tmp_path / "own")
