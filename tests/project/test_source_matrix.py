"""Every source gives the same result in each ingest scenario: files, a database, HTTP, Kafka and Kinesis."""

import asyncio
import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from hushlake import Project
from hushlake.server.batching import Batcher
from hushlake.server.http.metrics import Metrics
from hushlake.server.writers import WriterPool
from tests.project.projects import (
    create_trained_project,
    dump_directory,
    edit_config,
    generate_payments,
    write_source_file,
)
from tests.servers.moto import KinesisFeed
from tests.servers.registry import SchemaRegistry
from tests.tables.test_avro import create_schema, encode_value

pytestmark = pytest.mark.slow
HISTORY = generate_payments(1500).select("payment_id", "card", "paid_at", "amount", "fraud_label")
CARD, OTHER_CARD = HISTORY["card"].unique(maintain_order=True)[:2]


class FileSource:
    def __init__(self, directory):
        self.project, self._file_count = Project.open(directory), 0

    def send_events(self, events):
        """Ingest `events` in a new job. Return the counts of the stored events and of the duplicates."""
        self._file_count += 1
        write_source_file(
            self.project.directory, f"new-{self._file_count}.csv", pl.DataFrame(events, strict=False)
        )
        (report,) = self.project.run()
        return report.rows, report.repeats


class DatabaseSource:
    """An outbox table that is emptied before each send or, for an upsert table, one row for each id."""

    def __init__(self, directory):
        settings = 'source = "sqlite:///shop.db"\ndatabase = { cursor = "paid_at", lookback = "99d" }'
        self.project = edit_config(directory, 'source = "in"', settings)
        self._columns = dict.fromkeys(HISTORY.columns)
        with closing(sqlite3.connect(directory / "shop.db")) as database:
            database.execute(f"CREATE TABLE payments ({', '.join(self._columns)})")

    def send_events(self, events):
        is_upsert = self.project.config.tables["payments"].is_upsert
        if is_upsert and len(events) > 1:  # A run sees only the last version of a row.
            return tuple(map(sum, zip(*(self.send_events([event]) for event in events), strict=True)))
        with closing(sqlite3.connect(self.project.directory / "shop.db")) as database, database:
            database.execute("DELETE FROM payments WHERE NOT ?", [is_upsert])
            for event in events:
                for name in event.keys() - {*self._columns, "_operation"}:
                    database.execute(f"ALTER TABLE payments ADD {name}")
                    self._columns[name] = None
                database.execute(
                    "DELETE FROM payments WHERE ? AND payment_id = ?", [is_upsert, event["payment_id"]]
                )
                if event.get("_operation") != "delete":
                    placeholders = ", ".join(f":{name}" for name in self._columns)
                    database.execute(f"INSERT INTO payments VALUES ({placeholders})", self._columns | event)
        (report,) = self.project.run()
        return report.rows, report.repeats


class HttpSource:
    """The server's ingest path, without a socket. Each event is a request, so the fast path is tried."""

    def __init__(self, directory):
        self.project = Project.open(directory)

    def send_events(self, events):
        async def submit_events():
            batcher = Batcher("payments", writers, Metrics())
            return Counter([(await batcher.submit([event]))[0].status for event in events])

        writers = WriterPool(self.project)
        try:
            statuses = asyncio.run(submit_events())
        finally:
            writers.close()
        return statuses["stored"], statuses["repeat"]


class KafkaSource:
    def __init__(self, directory, kafka):
        from tests.stream.topics import PaymentFeed  # It needs the Kafka extra.

        self._feed = PaymentFeed(kafka)
        self.project = self._feed.attach(directory)

    def encode_event(self, event):
        return json.dumps(event)

    def send_events(self, events):
        self._feed.send(list(map(self.encode_event, events)))
        (report,) = self.project.stream(until_caught_up=True)
        return report.rows, report.repeats


class AvroSource(KafkaSource):
    """Each event has the schema of its own fields, so one batch mixes schemas."""

    def __init__(self, directory, kafka, registry):
        super().__init__(directory, kafka)
        self._registry = registry
        self.project = edit_config(directory, "kafka = ", f'registry.url = "{registry.url}"\nkafka = ')

    def encode_event(self, event):
        types = {str: "string", float: "double", int: "long", type(None): "null"}
        schema = create_schema(**{name: types[type(value)] for name, value in event.items()})
        return self._registry.register(schema) + encode_value(schema, event)


class KinesisSource:
    def __init__(self, directory):
        self._feed = KinesisFeed()
        self.project = edit_config(directory, 'source = "in"', f'source = "{self._feed.url}"')

    def send_events(self, events):
        self._feed.send(map(json.dumps, events))
        (report,) = self.project.stream(until_caught_up=True)
        return report.rows, report.repeats


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    return create_trained_project(tmp_path_factory.mktemp("trained"), HISTORY).directory


SERVER_SOURCES = ("kafka", "avro", "kinesis")


@pytest.fixture(
    params=[
        "files",
        "database",
        "http",
        *(pytest.param(name, marks=pytest.mark.server) for name in SERVER_SOURCES),
    ]
)
def source(request, template_directory, tmp_path):
    directory = shutil.copytree(template_directory, tmp_path / "project")
    if request.param == "avro":
        request.addfinalizer((registry := SchemaRegistry().__enter__()).__exit__)
        return AvroSource(directory, request.getfixturevalue("kafka"), registry)
    if request.param == "kinesis":
        request.getfixturevalue("aws")
        return KinesisSource(directory)
    if request.param == "kafka":
        return KafkaSource(directory, request.getfixturevalue("kafka"))
    return {"files": FileSource, "database": DatabaseSource, "http": HttpSource}[request.param](directory)


@pytest.fixture
def upsert_source(source):
    directory = source.project.directory
    source.project = edit_config(directory, 'id = "payment_id"', 'id = "payment_id"\nmode = "upsert"')
    source.project.rebuild("payments")
    return source


def create_event(number, **overrides):
    """Return a payment that is `number` minutes later than the history."""
    paid_at = HISTORY["paid_at"].max() + timedelta(minutes=number)
    event = {"payment_id": f"new-{number}", "card": CARD, "paid_at": paid_at.isoformat(), "amount": 10.5}
    return event | {"fraud_label": None} | overrides


def read_new_rows(rows, *columns):
    new_rows = rows.filter(pl.col("payment_id").str.starts_with("new-"))
    return new_rows.select("payment_id", *columns).collect().rows()


def assert_stored_and_scored_once(project, payment_ids):
    expected = [(payment_id,) for payment_id in payment_ids]
    assert read_new_rows(project.scan("payments")) == expected
    assert read_new_rows(project.decisions("fraud").filter(pl.col("score").is_not_null())) == expected


def test_duplicate_is_stored_and_scored_once(source):
    assert source.send_events([create_event(1), create_event(1)]) == (1, 1)
    assert source.send_events([create_event(1), create_event(2)]) == (1, 1)
    assert_stored_and_scored_once(source.project, ["new-1", "new-2"])
    assert source.project.rejected("payments").is_empty()


def test_changed_row_is_rejected_and_stored_row_is_unchanged(source):
    assert source.send_events([create_event(1), create_event(1, amount=20.5)]) == (1, 0)
    assert source.send_events([create_event(1, amount=30.5), create_event(2)]) == (1, 0)
    assert_stored_and_scored_once(source.project, ["new-1", "new-2"])
    assert read_new_rows(source.project.scan("payments"), "amount") == [("new-1", 10.5), ("new-2", 10.5)]
    assert source.project.rejected("payments")["reason"].str.contains("other values").to_list() == [True] * 2


def test_bad_row_is_rejected_without_its_value(source):
    events = [create_event(1), create_event(2, amount="kim@example.org"), create_event(3)]
    assert source.send_events(events) == (2, 0)
    assert_stored_and_scored_once(source.project, ["new-1", "new-3"])
    assert "'amount'" in source.project.rejected("payments")["reason"].item()
    assert "kim@example.org" not in dump_directory(source.project.directory / "lake")


def test_erased_person_has_only_events_after_the_erasure(source):
    source.project.forget(CARD)
    later = (datetime.now(UTC) + timedelta(minutes=1)).isoformat()
    events = [create_event(1), create_event(2, card=OTHER_CARD), create_event(3, paid_at=later)]
    assert source.send_events(events) == (2, 0)
    assert_stored_and_scored_once(source.project, ["new-2", "new-3"])
    assert source.project.rejected("payments").is_empty()


def test_new_column_is_masked_and_stored(source):
    assert source.send_events([create_event(1, note="write to kim@example.org today")]) == (1, 0)
    assert_stored_and_scored_once(source.project, ["new-1"])
    ((_, note),) = read_new_rows(source.project.scan("payments"), "note")
    assert note.startswith("write to ") and note.endswith(" today")
    assert "kim@example.org" not in dump_directory(source.project.directory / "lake")


def test_missing_model_input_is_scored_and_marked(source):
    assert source.send_events([create_event(1), create_event(2, amount=None)]) == (2, 0)
    assert_stored_and_scored_once(source.project, ["new-1", "new-2"])
    decisions = read_new_rows(source.project.decisions("fraud"), "missing_inputs")
    assert decisions == [("new-1", None), ("new-2", "amount")]


def test_update_replaces_row_and_counts_once_in_windows(upsert_source):
    project, delete = upsert_source.project, {"payment_id": "new-102", "_operation": "delete"}
    blank = dict.fromkeys(create_event(0)) | {"_operation": None}
    upsert_source.send_events([create_event(101), create_event(101, amount=20.5), create_event(102)])
    changes = [create_event(101, amount=30.5), delete, create_event(103)]
    upsert_source.send_events([blank | change for change in changes])
    assert read_new_rows(project.scan("payments"), "amount") == [("new-101", 30.5), ("new-103", 10.5)]
    decisions = read_new_rows(project.decisions("fraud"), "amount", "n_10m")
    assert decisions == [("new-101", 10.5, 1), ("new-102", 10.5, 2), ("new-103", 10.5, 3)]
    assert project.rejected("payments").is_empty()
    assert not project.verify().failures
