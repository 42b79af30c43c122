"""`init` and `run` on the output of Debezium and of AWS DMS."""

import base64
import json
import os
from datetime import UTC, date, datetime

import polars as pl
import pytest

from hushlake import HushlakeError, Project
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.releases.table_source import read_release_rows
from hushlake.tables import parse_json
from tests.project.projects import dump_directory, edit_config, write_source_file

ROW_FIELDS = [
    {"field": "id", "type": "int32"},
    {"field": "email", "type": "string"},
    {"field": "bio", "type": "string"},
    {"field": "renews", "type": "int32", "name": "io.debezium.time.Date"},
    {"field": "seen", "type": "int64", "name": "io.debezium.time.MicroTimestamp"},
    {
        "field": "balance",
        "type": "bytes",
        "name": "org.apache.kafka.connect.data.Decimal",
        "parameters": {"scale": "2"},
    },
]
SCHEMA = {
    "type": "struct",
    "fields": [{"field": image, "type": "struct", "fields": ROW_FIELDS} for image in ("before", "after")],
}


def build_member(member_id, bio="plays chess"):
    return {"id": member_id, "email": f"member{member_id}@example.org", "bio": bio}


def build_event(operation, lsn, before=None, after=None):
    source = {"connector": "postgresql", "ts_ms": 1_700_000_000_000 + lsn // 10, "lsn": lsn}
    return {"before": before, "after": after, "source": source, "op": operation, "ts_ms": 1_800_000_000_000}


SNAPSHOT = [build_event("r", 100, after=build_member(member_id)) for member_id in (1, 2, 3, 4)]
CHANGES = [
    # It began before the snapshot, and committed after it.
    build_event("u", 90, build_member(1) | {"email": "former@example.org"}, build_member(1, "rows")),
    build_event("d", 110, {"id": 2, "email": "", "bio": ""}),
    None,
    build_event("u", 120, None, build_member(1, "__debezium_unavailable_value") | {"email": "a@example.org"}),
    build_event("u", 130, build_member(3), build_member(30)),
    {"op": "m", "message": {"prefix": "audit", "content": "aGk="}},
]


def write_events(directory, name, events, has_schema=False):
    wrapped = [{"schema": event and SCHEMA, "payload": event} if has_schema else event for event in events]
    write_source_file(directory, name, "".join(json.dumps(event) + "\n" for event in wrapped))


def init_project(directory, **settings):
    return Project.init(directory / "in", folder=directory, name="members", **settings)


def read_rows(project, *columns):
    return sorted(project.scan("members").select(columns).collect().rows())


@pytest.mark.parametrize("has_schema", [False, True])
def test_debezium_file_is_recognized_and_applied(tmp_path, has_schema):
    write_events(tmp_path, "1.json", SNAPSHOT + CHANGES, has_schema)
    project = init_project(tmp_path)
    (report,) = project.run()
    expected = [("1", "rows"), ("30", "plays chess"), ("4", "plays chess")]
    assert (read_rows(project, "id", "bio"), report.rejected) == (expected, 0)
    assert project.scan("members").collect_schema().names() == ["id", "email", "bio"]
    write_events(tmp_path, "2.json", [CHANGES[0], SNAPSHOT[1], SNAPSHOT[2], None], has_schema)
    (report,) = project.run()
    assert (read_rows(project, "id", "bio"), report.repeats) == (expected, 3)
    assert "example.org" not in dump_directory(project.lake)
    assert not project.verify().failures
    write_events(tmp_path, "3.json", [build_event("t", 140), build_event("x", 150)], has_schema)
    (report,) = project.run()
    assert (report.deleted, report.rejected, project.open_table("members").rows) == (3, 1, 0)


def test_debezium_logical_types_are_converted(tmp_path):
    balance = base64.b64encode((-12345).to_bytes(2, signed=True)).decode()
    values = {"renews": 19_800, "seen": 1_700_000_000_000_001, "balance": balance}
    write_events(tmp_path, "1.json", [build_event("c", 1, after=build_member(1) | values)], has_schema=True)
    project = init_project(tmp_path)
    project.run()
    seen = datetime(2023, 11, 14, 22, 13, 20, 1, UTC)
    assert read_rows(project, "renews", "seen", "balance") == [(date(2024, 3, 18), seen, -123.45)]


def test_debezium_values_without_a_schema_are_converted(tmp_path):
    values = {"birth_date": 369, "dueDate": 19_801, "created_at": 1_704_189_600_500_000, "response_time": 80}
    values |= {"rate": {"scale": 3, "value": "DDU="}, "renews": 19_800}
    write_events(tmp_path, "1.json", [build_event("c", 1, after=build_member(1) | values)])
    init_project(tmp_path)
    project = edit_config(tmp_path, 'renews = {type = "int"', 'renews = {type = "date"')
    project.run()
    created_at = datetime(2024, 1, 2, 10, 0, 0, 500_000, UTC)
    assert read_rows(project, *values) == [
        ("*" * 10, date(2024, 3, 19), created_at, 80, 3.125, date(2024, 3, 18))
    ]


def test_init_refuses_decimals_without_a_scale(tmp_path):
    rows = [build_member(n) | {"balance": text} for n, text in enumerate(["Bqk=", "/QM=", "AYag"])]
    write_events(tmp_path, "1.json", [build_event("c", 1, after=row) for row in rows])
    with pytest.raises(HushlakeError, match=r"column 'balance' holds .*decimal\.handling\.mode"):
        init_project(tmp_path)


def build_binlog_event(bio, second, file_number, position):
    source = {"ts_ms": 1_700_000_000_000 + 1000 * second, "file": f"bin.{file_number:06}", "pos": position}
    return {"before": None, "after": build_member(1, bio), "source": source | {"row": 0}, "op": "u"}


@pytest.mark.parametrize("batch_size", [1, 4])
def test_mysql_change_is_ignored_only_if_older_by_time_and_position(tmp_path, batch_size):
    first = build_binlog_event("rows", 5, 7, 100)
    blocked = build_binlog_event("skis", 2, 7, 200)  # The time is that at which its statement started.
    events = [first, blocked, first | {"ts_ms": 1}, first | {"ts_ms": 2}]
    for index in range(0, len(events), batch_size):
        write_events(tmp_path, f"{index}.json", events[index : index + batch_size])
        project = Project.open(tmp_path) if index else init_project(tmp_path)
        project.run()
    assert read_rows(project, "bio") == [("skis",)]
    write_events(tmp_path, "9.json", [build_binlog_event("sails", 9, 1, 50), blocked])  # After a failover.
    project.run()
    assert read_rows(project, "bio") == [("sails",)]


def test_insert_that_arrives_after_a_later_truncate_is_ignored(tmp_path):
    write_events(tmp_path, "1.json", [*SNAPSHOT, build_event("t", 140)])
    project = init_project(tmp_path)
    project.run()
    write_events(tmp_path, "2.json", [build_event("c", lsn, after=build_member(lsn)) for lsn in (130, 150)])
    project.run()
    assert read_rows(project, "id") == [("150",)]


def test_only_null_is_skipped_as_a_tombstone(tmp_path):
    write_events(tmp_path, "1.json", [*SNAPSHOT, None, json.dumps(CHANGES[0]), [CHANGES[0]]])
    assert init_project(tmp_path).run()[0].rejected == 2


def test_dms_keeps_a_source_column_named_op(tmp_path):
    write_source_file(tmp_path, "LOAD00000001.csv", "id,op\n1,weld\n2,drill\n")
    write_source_file(tmp_path, "20240301-101500123.csv", "Op,id,op\nD,2,\n")
    project = init_project(tmp_path)
    project.run()
    assert read_rows(project, "id", "op") == [("1", "weld")]


def test_composite_primary_key_is_guessed(tmp_path):
    lines = [{"cart": cart, "line": line, "units": cart + 2 * line} for cart in (1, 2) for line in (1, 2)]
    write_events(tmp_path, "1.json", [build_event("c", 1, after=line) for line in lines])
    assert init_project(tmp_path).get_table_config("members").id_columns == ("cart", "line")


def test_unknown_primary_key_must_be_named(tmp_path):
    lines = [{"cart": 1, "line": line, "units": 5} for line in ("a", "b")]
    write_events(tmp_path, "1.json", [build_event("c", 1, after=line) for line in lines])
    with pytest.raises(HushlakeError, match="--id"):
        init_project(tmp_path)
    assert init_project(tmp_path, id="cart,line").run()[0].rows == 2


@pytest.mark.parametrize("layout", ["csv", "csv with op", "csv with header", "parquet"])
def test_dms_changes_follow_full_load(tmp_path, layout):
    def write_file(name, rows):
        frame = pl.DataFrame(rows, ["Op", "sku", "shelf", "units"], orient="row")
        frame = frame.drop("Op") if name.startswith("LOAD") and layout != "csv with op" else frame
        (path := tmp_path / "in" / f"{name}.{layout.split()[0]}").parent.mkdir(parents=True, exist_ok=True)
        if layout == "parquet":
            frame.write_parquet(path)
        else:
            frame.write_csv(path, include_header=layout == "csv with header")

    write_file("LOAD00000001", [("I", 1, "top", 5), ("I", 2, "top", 5)])
    write_file("LOAD0000000A", [("I", 3, "low", 7)])
    write_file(
        "2024/03/01/20240301-101500123", [("U", 1, "top", 4), ("D", 2, None, None), ("I", 4, "low", 1)]
    )
    write_file("2024/03/02/20240302-090000001", [("U", 1, "low", 3)])
    project = init_project(tmp_path)
    assert project.run()[0].rejected == 0
    write_file("20240301-230000000", [("U", 1, "top", 9), ("U", 3, "low", 6)])  # It arrives late.
    project.run()
    assert sorted(project.scan("members").collect().rows()) == [
        ("1", "low", 3),
        ("3", "low", 6),
        ("4", "low", 1),
    ]


@pytest.mark.server
def test_debezium_topic_is_recognized_and_applied(tmp_path, kafka):
    from tests.stream.topics import PaymentFeed, drain  # It needs the Kafka extra.

    feed = PaymentFeed(kafka)
    feed.send([event and json.dumps({"schema": SCHEMA, "payload": event}) for event in SNAPSHOT + CHANGES])
    feed.send([json.dumps(CHANGES[0]), "not JSON"])
    project = Project.init(feed.url, tmp_path, name="members")
    report = drain(project)
    assert (report.rows, report.updated, report.deleted, report.repeats) == (5, 2, 2, 1)
    assert read_rows(project, "id", "bio") == [("1", "rows"), ("30", "plays chess"), ("4", "plays chess")]
    assert project.rejected("members")["row"].to_list() == [len(SNAPSHOT + CHANGES) + 1]


def build_key_update(lsn, old_id, new_id):
    after = build_member(new_id, "__debezium_unavailable_value")
    return [build_event("d", lsn, {"id": old_id}), build_event("c", lsn, after=after)]


@pytest.mark.parametrize("batch_size", [3, 20])
def test_primary_key_update_keeps_an_unavailable_value(tmp_path, batch_size):
    write_events(tmp_path, "0.json", [build_event("r", 1, after=build_member(n, f"bio {n}")) for n in (1, 2)])
    project = init_project(tmp_path)
    project.run()
    events = [*build_key_update(10, 2, 3), *build_key_update(20, 1, 2), *build_key_update(30, 3, 4)]
    events += [build_event("u", 40, after=events[-1]["after"]), *events[:2]]
    for index in range(0, len(events), batch_size):
        write_events(tmp_path, f"{index + 1}.json", events[index : index + batch_size])
        assert project.run()[0].rejected == 0
    assert read_rows(project, "id", "bio") == [("2", "bio 1"), ("4", "bio 2")]
    assert not project.verify().failures


def test_unavailable_value_is_rejected_until_the_old_row_is_deleted(tmp_path):
    delete, create = build_key_update(200, 1, 9)
    write_events(tmp_path, "1.json", [*SNAPSHOT, create, build_event("u", 210, after=create["after"])])
    project = init_project(tmp_path)
    assert (project.run()[0].rejected, project.rejected("members")["row"].to_list()) == (2, [5, 6])
    assert read_rows(project, "id") == [("1",), ("2",), ("3",), ("4",)]
    write_events(tmp_path, "2.json", [delete])
    project.run()
    project.rebuild("members")
    project.run(retry=True)
    assert read_rows(project, "id", "bio") == [(member_id, "plays chess") for member_id in "2349"]
    assert project.rejected("members").is_empty()


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_dms_reload_deletes_absent_rows(tmp_path, is_interrupted):
    def write_file(name, text, day):
        seconds = datetime(2024, 3, day, tzinfo=UTC).timestamp()
        os.utime(write_source_file(tmp_path, f"{name}.csv", text), (seconds, seconds))

    write_file("LOAD00000001", "id,units\n1,5\n2,5\n", 1)
    write_file("LOAD00000002", "id,units\n3,5\n", 1)
    write_file("20240302-000000000", "Op,id,units\nI,4,1\nU,3,4\n", 2)
    write_file("20240306-000000000", "Op,id,units\nI,7,1\n", 6)  # It follows the reload, but is read first.
    project = init_project(tmp_path)
    project.run()
    (tmp_path / "in" / "LOAD00000002.csv").unlink()
    write_file("20240303-000000000", "Op,id,units\nI,6,1\nU,1,0\n", 3)  # It precedes the reload.
    write_file("LOAD00000001", "id,units\n1,6\n5,5\n", 5)
    if is_interrupted:
        project.run()
    write_file("LOAD00000002", "id,units\n3,5\n", 5)
    write_file("20240307-000000000", "Op,id,units\nU,5,2\n", 7)
    for _ in range(2):
        project.run()
        assert read_rows(project, "id", "units") == [("1", 6), ("3", 5), ("5", 2), ("7", 1)]
    assert not project.verify().failures


def test_release_sees_the_value_of_an_uncommitted_primary_key_update(tmp_path):
    committed_delete, create = build_key_update(200, 1, 5)
    write_events(tmp_path, "1.json", [*SNAPSHOT, committed_delete])
    project = init_project(tmp_path)
    project.run()
    events = [
        create,
        *build_key_update(210, 5, 6),
        *build_key_update(220, 2, 7),
        build_key_update(230, 3, 8)[1],
    ]
    with StreamingIngestor(project, "members", "test", interval_seconds=3600) as ingestor:
        ingestor.open("http")
        ingestor.ingest("http", parse_json([json.dumps(event).encode() for event in events]), len(events))
        rows = read_release_rows(project, "members")[0].select("id", "bio").collect().rows()
    assert sorted(rows) == read_rows(project, "id", "bio") == [(n, "plays chess") for n in "3467"]
