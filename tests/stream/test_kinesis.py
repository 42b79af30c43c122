"""Kinesis streams, against moto. Faults that moto lacks are injected into its backend."""

import hashlib
import json
import time
from types import SimpleNamespace

import polars as pl
import pytest
from moto.core.exceptions import JsonRESTError
from moto.kinesis.models import KinesisBackend

from hushlake import HushlakeError, Project
from hushlake.errors import UnavailableError
from hushlake.sources.kinesis import client, shard_reader, worker
from tests.project.projects import dump_directory, edit_config
from tests.project.test_scoring import NEW_EVENTS
from tests.servers.moto import KinesisFeed
from tests.servers.registry import SchemaRegistry
from tests.stream.topics import drain, run_stream_thread, wait_for_rows
from tests.tables.test_avro import create_schema, encode_value

pytestmark = [pytest.mark.server, pytest.mark.usefixtures("aws")]


@pytest.fixture(autouse=True)
def use_short_intervals(monkeypatch):
    monkeypatch.setattr(shard_reader, "_BACKLOG_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(shard_reader, "_IDLE_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(worker, "_DESCRIBE_INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr(client, "_BACKOFF_SECONDS", (0, 0))


def open_project(directory, feed):
    columns = 'columns = { n = { type = "int" }, email = { type = "text", pii = "EMAIL" } }'
    (directory / "hushlake.toml").write_text(
        f'version = 1\nkey = "file:key"\n[tables.payments]\nsource = "{feed.url}"\n{columns}\n'
    )
    (directory / "key").write_text("a key that only tests use")
    return Project.open(directory)


def create_events(*numbers):
    return [json.dumps({"n": number, "email": "kim@example.org"}).encode() for number in numbers]


def read_numbers(project):
    return project.scan("payments").select("n").collect()["n"].to_list()


def aggregate(values):
    """The KPL's format: a partition key table (field 1), and records (3) of a key index (1) and data (3)."""
    records = (b"\x08\x00\x1a" + bytes([len(value)]) + value for value in values)
    message = b"\x0a\x03key" + b"".join(b"\x1a" + bytes([len(record)]) + record for record in records)
    return bytes.fromhex("f3899ac2") + message + hashlib.md5(message).digest()


def load_by_run(project):
    return project.run()[0]


LOADERS = pytest.mark.parametrize("load", [load_by_run, drain])


def test_init_then_run_and_stream_share_checkpoints(tmp_path):
    feed, schema = KinesisFeed(2), create_schema(n="long", email="string")
    with SchemaRegistry() as registry:
        feed.send(create_events(0, 1))
        feed.send([registry.register(schema) + encode_value(schema, {"n": 2, "email": "kim@example.org"})], 1)
        project = Project.init(feed.url, tmp_path, name="payments", registry=registry.url)
        assert load_by_run(project).rows == 3
        feed.send([aggregate(create_events(3, 4))])
        assert project.preview()[0].rows["n"].to_list() == [3, 4]
        assert drain(project).rows == 2
        feed.send(create_events(5), 1)
        assert [load_by_run(project).rows, drain(project).rows, load_by_run(project).rows] == [1, 0, 0]
    assert sorted(read_numbers(project)) == list(range(6))
    assert "kim@example.org" not in dump_directory(tmp_path)
    checkpoints = project.status()["tables"]["payments"]["bookmarks"]
    assert [checkpoint["position"] for checkpoint in checkpoints] == [4, 2]
    assert all(0 <= checkpoint["lag_seconds"] < 600 for checkpoint in checkpoints)


@LOADERS
def test_parents_are_read_before_children(tmp_path, monkeypatch, load):
    monkeypatch.setattr(client, "MAX_RECORDS", 2)
    feed = KinesisFeed()
    project = open_project(tmp_path, feed)
    feed.send(create_events(0))
    load(project)
    feed.send(create_events(*range(1, 8)))
    feed.reshard([0], 2)
    feed.send(create_events(*range(8, 15)), 2)
    feed.reshard([1, 2], 1)
    feed.send(create_events(15), 3)
    load(project)
    assert read_numbers(project) == list(range(16))


def test_live_worker_follows_a_resharding_and_an_outage(tmp_path, aws):
    feed = KinesisFeed()
    project = open_project(tmp_path, feed)
    with run_stream_thread(project) as job:
        feed.send(create_events(0))
        wait_for_rows(project, 1)
        aws.stop()
        feed.send(create_events(1))
        feed.reshard([0], 2)
        feed.send(create_events(2), 1)
        aws.start()
        wait_for_rows(project, 3)
    assert job.result()[0].rows == 3 and read_numbers(project) == [0, 1, 2]


def test_backlog_of_several_shards_is_scored_in_event_time_order(project_directory, monkeypatch):
    monkeypatch.setattr(client, "MAX_RECORDS", 20)
    feed, events = KinesisFeed(2), NEW_EVENTS.head(600).with_row_index()
    for shard, rows in enumerate(
        [events.filter(pl.col("index") % 9 == 0), events.filter(pl.col("index") % 9 != 0)]
    ):
        lines = [line.encode() for line in rows.drop("index").write_ndjson().splitlines()]
        feed.send(lines, shard)
    project = edit_config(project_directory, 'source = "in"', f'source = "{feed.url}"')
    assert drain(project).decisions == 600
    times = project.scan("payments").collect()["paid_at"].tail(600)
    assert (times.cum_max() - times).max() < (times.max() - times.min()) / 4


def test_checkpoint_inside_an_aggregated_record(tmp_path):
    from hushlake.sources.kinesis.stream_reader import StreamReader

    feed = KinesisFeed()
    feed.send([aggregate(create_events(0, 1, 2)), *create_events(3)])
    kinesis = client.KinesisClient(open_project(tmp_path, feed), "payments")
    reader = StreamReader(kinesis, {})
    reader.poll()
    messages, _ = StreamReader(
        kinesis, reader.collect_checkpoints(dict.fromkeys(reader.fetched_offsets, 2))
    ).poll()
    assert list(messages.values) == create_events(2, 3) and messages.position["_row"].to_list() == [2, 3]


def inject_errors(monkeypatch, codes):
    """Fail the next `get_records` requests with `codes`, in which None is a success."""
    get_records, remaining = KinesisBackend.get_records, iter(codes)

    def get_records_or_fail(*arguments, **options):
        if code := next(remaining, None):
            raise JsonRESTError(code, "injected")
        return get_records(*arguments, **options)

    monkeypatch.setattr(KinesisBackend, "get_records", get_records_or_fail)


def test_expired_iterator_and_throttling_lose_and_repeat_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "MAX_RECORDS", 2)
    feed, throttled = KinesisFeed(), "ProvisionedThroughputExceededException"
    project = open_project(tmp_path, feed)
    feed.send(create_events(*range(7)))
    inject_errors(
        monkeypatch, [None, *[throttled] * 3, None, "ExpiredIteratorException", throttled, throttled]
    )
    with pytest.raises(UnavailableError, match="throttled"):
        project.run()
    assert load_by_run(project).rows == 7 and read_numbers(project) == list(range(7))


@pytest.mark.parametrize(
    "retry", [lambda project: project.run(retry=True)[0], lambda p: drain(p, retry=True)]
)
def test_rejected_records_are_retried_after_older_ones_expired(tmp_path, monkeypatch, retry):
    monkeypatch.setattr(client, "MAX_RECORDS", 2)
    feed, schema = KinesisFeed(), create_schema(n="long")
    project = open_project(tmp_path, feed)
    with SchemaRegistry() as registry:
        header = registry.register(schema)
        avro = [header + encode_value(schema, {"n": number}) for number in range(7)]
        feed.send(
            [
                avro[0],
                *create_events(1),
                aggregate([*create_events(2), avro[3], *create_events(4)]),
                b"{",
                avro[6],
            ]
        )
        assert drain(project).rejected == 4
        feed.trim(1)
        assert retry(edit_config(tmp_path, "columns", f'registry.url = "{registry.url}"\ncolumns')).rows == 2
    assert project.open_table("payments").scan().select("_row", "n").sort("n").collect().rows() == [
        (n, n) for n in (1, 2, 3, 4, 6)
    ]
    assert project.rejected("payments")["row"].to_list() == [0, 5]


def test_records_that_expired_unread_stop_the_job(tmp_path, monkeypatch):
    feed = KinesisFeed()
    project = open_project(tmp_path, feed)
    feed.send(create_events(0))
    project.run()
    feed.send(create_events(1))
    two_days_later = SimpleNamespace(time=lambda: time.time() + 2 * 86_400, monotonic=time.monotonic)
    monkeypatch.setattr(shard_reader, "time", two_days_later)
    assert load_by_run(project).rows == 1  # The last record that was read is still there.
    feed.send(create_events(2, 3))
    feed.trim(3)
    for load in (load_by_run, drain):
        with pytest.raises(HushlakeError, match=r"beyond its retention of 24 hours.*--accept-loss"):
            load(project)
    assert drain(project, accept_loss=True).rows == 1 and read_numbers(project) == [0, 1, 3]
    assert "may have expired" in project.rejected("payments")["reason"].item()


def test_expiry_of_records_that_were_read_is_no_loss(tmp_path):
    feed = KinesisFeed()
    project = open_project(tmp_path, feed)
    feed.send(create_events(0))
    project.run()
    feed.send(create_events(1))
    feed.trim(1)
    assert load_by_run(project).rows == 1 and read_numbers(project) == [0, 1]


def test_recreated_stream_and_expired_shard_stop_the_job(tmp_path):
    feed = KinesisFeed()
    project = open_project(tmp_path, feed)
    feed.send(create_events(0, 1))
    project.run()
    feed.recreate()
    feed.send(create_events(2))
    with pytest.raises(HushlakeError, match="created again"):
        project.run()
    assert drain(project, accept_loss=True).rows == 1
    assert project.open_table("payments").scan().select("_source", "_row").collect().n_unique() == 3
    feed.reshard([0], 1)
    feed.send(create_events(3), 1)
    del feed.stream.shards["shardId-000000000000"]
    with pytest.raises(HushlakeError, match="expired before it was read"):
        project.run()
    assert drain(project, accept_loss=True).rows == 1 and load_by_run(project).rows == 0


def test_missing_stream_and_bad_url_are_clear_errors(tmp_path):
    for url, expected in [
        ("kinesis://absent", "ResourceNotFound"),
        ("kinesis://a/b", "kinesis://STREAM"),
        (KinesisFeed().url, "Send it some"),
    ]:
        with pytest.raises(HushlakeError, match=expected):
            Project.init(url, tmp_path)
