import json
from datetime import timedelta

import polars as pl
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from hushlake import HushlakeError, Project
from hushlake.config import loading
from hushlake.errors import UnavailableError
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.sources.kafka import consumer, session
from hushlake.sources.kafka.producer import DecisionProducer
from hushlake.sources.stream_runner import stream
from hushlake.sources.streams import time_alignment
from hushlake.transform.transformer import BatchTransformer
from tests.project.projects import PAYMENTS, create_project, dump_directory, edit_config, generate_payments
from tests.project.test_scoring import NEW_EVENTS, OLD_EVENTS, assert_decisions_match_backfill
from tests.stream.topics import (
    PaymentFeed,
    assert_each_decision_was_sent,
    drain,
    run_stream_thread,
    wait_for_rows,
    wait_until,
)

pytestmark = [pytest.mark.server, pytest.mark.slow]


def create_project_without_model(directory, feed, settings=""):
    create_project(directory, PAYMENTS.format(id=""))
    return feed.attach(directory, settings)


def create_admin_client(kafka):
    return AdminClient({"bootstrap.servers": kafka.bootstrap})


def test_events_are_processed_once_across_restarts(kafka, project_directory):
    feed = PaymentFeed(kafka, 3)
    project = feed.attach(project_directory)
    feed.send(NEW_EVENTS[:600])
    assert drain(project).rows == 600
    feed.send(NEW_EVENTS[550:])
    report = drain(project)
    assert (report.rows, report.repeats, report.decisions, report.resent) == (400, 50, 400, 0)
    assert_decisions_match_backfill(project, NEW_EVENTS["payment_id"])
    assert_each_decision_was_sent(project, feed)
    assert feed.read_decisions().height == NEW_EVENTS.height
    assert (
        NEW_EVENTS["card"][0]
        not in dump_directory(project_directory / "lake") + feed.read_decisions().write_csv()
    )
    assert (
        sum(checkpoint["position"] for checkpoint in project.status()["tables"]["payments"]["bookmarks"][1:])
        == 1050
    )


def test_init_over_sasl_and_stream_without_model(kafka, tmp_path, cli, monkeypatch):
    feed = PaymentFeed(kafka, 2)
    url = f"kafka://{kafka.sasl_bootstrap}/{feed.topic}"
    login = {"SECURITY_PROTOCOL": "SASL_PLAINTEXT", "SASL_MECHANISM": "PLAIN", "SASL_USERNAME": kafka.user}
    for name, value in (login | {"SASL_PASSWORD": "a-wrong-one"}).items():
        monkeypatch.setenv(f"HUSHLAKE_KAFKA_{name}", value)
    with pytest.raises(HushlakeError, match="Check the login") as raised:
        Project.init(url, tmp_path)
    assert "a-wrong-one" not in str(raised.value)
    monkeypatch.setenv("HUSHLAKE_KAFKA_SASL_PASSWORD", kafka.password)
    with pytest.raises(HushlakeError, match="has no topic"):
        Project.init(url + "-misspelt", tmp_path)
    with pytest.raises(HushlakeError, match="holds no JSON"):
        Project.init(url, tmp_path)
    feed.send(NEW_EVENTS.with_columns(note=pl.lit("write to kim@example.com")))
    feed.send([b"{", None])
    project = Project.init(url, tmp_path, name="payments")
    assert (project.get_table_config("payments").person, project.get_table_config("payments").time) == (
        "card",
        "paid_at",
    )
    client, group = (
        create_admin_client(kafka),
        ConsumerGroupTopicPartitions("hushlake-payments", [TopicPartition(feed.topic, 0)]),
    )

    def get_committed_offset():
        return client.list_consumer_group_offsets([group])[group.group_id].result().topic_partitions[0].offset

    assert get_committed_offset() < 0
    (report,) = json.loads(cli("stream", "--until-caught-up", "--json").stdout)
    assert (report["rows"], report["rejected"], report["decisions"]) == (1000, 2, 0)
    assert project.scan().collect()["note"].unique().to_list() == ["write to **********"]
    assert not any(secret in dump_directory(tmp_path) for secret in (kafka.password, NEW_EVENTS["card"][0]))
    with run_stream_thread(project):
        wait_until(lambda: get_committed_offset() > 0)


def test_bad_messages_are_rejected_and_retryable(kafka, project_directory, monkeypatch):
    feed = PaymentFeed(kafka)
    project = feed.attach(project_directory, "max_message_bytes = 30000")
    event = NEW_EVENTS[:1].to_dicts()[0] | {"paid_at": str(NEW_EVENTS["paid_at"][0])}
    bad_messages = [
        b"\x00\x00\x00\x00\x01avro",
        None,
        b"[1]",
        json.dumps(event | {"payment_id": "long", "note": "x " * 20_000}),
        json.dumps(event | {"payment_id": "keys"} | {f"k{n}": 1 for n in range(1500)}),
        json.dumps(event | {"payment_id": "text", "amount": event["card"] + "!"}),
        json.dumps(event | {"payment_id": "nested", "amount": {"a": [1]}}),
        json.dumps(event | {"payment_id": "timeless", "paid_at": None}),
        json.dumps(event | {"payment_id": "poison"}),
    ]
    extreme = [
        json.dumps(
            event | {"payment_id": "far", "card": "1", "paid_at": "9999-12-31T23:59:59Z", "amount": 1e308}
        ),
        json.dumps(event | {"payment_id": "old", "card": None, "paid_at": "0001-01-01T00:00:00Z"}),
    ]
    feed.send(NEW_EVENTS[:40])
    feed.send(bad_messages + extreme)
    feed.send(NEW_EVENTS[40:80])
    prepare = BatchTransformer.__call__

    def fail_on_poison(self, incoming):
        if "poison" in incoming.frame["payment_id"]:
            raise pl.exceptions.ComputeError(f"cannot take {event['card']}")
        return prepare(self, incoming)

    with monkeypatch.context() as patch:
        patch.setattr(BatchTransformer, "__call__", fail_on_poison)
        assert drain(project).rows == 83  # The message with 1,500 surplus keys is stored and scored.
        assert drain(project, retry=True).rows == 0
    assert project.rejected()["row"].to_list() == [40, 41, 42, 43, 45, 46, 47, 48]
    assert event["card"] not in dump_directory(project_directory / "lake")
    assert_decisions_match_backfill(project, NEW_EVENTS["payment_id"][:80])
    project = edit_config(project_directory, "max_message_bytes = 30000", "max_message_bytes = 90000")
    assert drain(project, retry=True).rows == 2
    assert project.rejected()["row"].to_list() == [40, 41, 42, 45, 46, 47]
    assert_each_decision_was_sent(project, feed)
    assert feed.read_decisions().height == 85


def test_only_committed_transactions_are_read(kafka, tmp_path):
    feed = PaymentFeed(kafka)
    project = create_project_without_model(tmp_path, feed)
    feed.producer = producer = Producer(
        {"bootstrap.servers": kafka.bootstrap, "transactional.id": feed.topic}
    )
    producer.init_transactions(60)
    for rows, end in [
        (NEW_EVENTS[:5], producer.commit_transaction),
        (NEW_EVENTS[5:9], producer.abort_transaction),
    ]:
        producer.begin_transaction()
        feed.send(rows)
        end(60)
    producer.begin_transaction()
    feed.send(NEW_EVENTS[9:12])
    wait_until(lambda: drain(project) and project.open_table("payments").rows == 5)
    producer.commit_transaction(60)
    wait_until(lambda: drain(project) and project.open_table("payments").rows >= 8)
    assert (
        project.scan()
        .collect()["payment_id"]
        .equals(pl.concat([NEW_EVENTS[:5], NEW_EVENTS[9:12]])["payment_id"])
    )


def test_deleted_unread_messages_stop_job(kafka, tmp_path):
    feed, client = PaymentFeed(kafka), create_admin_client(kafka)
    project = create_project_without_model(tmp_path, feed)
    feed.send(NEW_EVENTS[:10])
    drain(project)
    feed.send(NEW_EVENTS[10:30])
    next(iter(client.delete_records([TopicPartition(feed.topic, 0, 25)]).values())).result(60)
    with pytest.raises(HushlakeError, match=r"offsets 10 to 24 deleted .*--accept-loss"):
        drain(project)
    assert drain(project, accept_loss=True).rows == 5
    assert "10 to 24" in project.rejected()["reason"].item()
    assert drain(project, retry=True).rows == 0


@pytest.mark.parametrize("running", [False, True])
def test_recreated_topic_is_detected(kafka, tmp_path, running):
    feed, client = PaymentFeed(kafka), create_admin_client(kafka)
    project = create_project_without_model(tmp_path, feed)
    feed.send(NEW_EVENTS[:10])

    def recreate_topic():
        client.delete_topics([feed.topic])[feed.topic].result(60)
        client.create_topics([NewTopic(feed.topic, 1, 1)])[feed.topic].result(60)
        feed.producer = Producer({"bootstrap.servers": kafka.bootstrap})
        feed.send(NEW_EVENTS[10:40])

    with pytest.raises(HushlakeError, match="deleted and made again"):
        if running:
            with run_stream_thread(project) as job:
                wait_for_rows(project, 10)
                recreate_topic()
                job.result(60)
        drain(project)
        recreate_topic()
        drain(project)
    assert drain(project, accept_loss=True).rows == 30
    rows = project.open_table("payments").scan().collect()
    assert rows.height == rows.select("_source", "_row").n_unique() == 40


def test_leading_partition_does_not_make_others_late(kafka, project_directory, monkeypatch):
    monkeypatch.setattr(consumer, "MAX_BATCH_MESSAGES", 500)
    monkeypatch.setattr(time_alignment, "_MAX_BUFFERED_EVENTS", 10_000)
    feed = PaymentFeed(kafka, 2)
    edit_config(project_directory, 'time = "paid_at"', 'time = "paid_at"\nlateness = "1h"')
    project = feed.attach(project_directory, "client = { max.partition.fetch.bytes = 200000 }")
    events = generate_payments(12_000, seed=1).with_columns(
        pl.col("paid_at") + timedelta(days=30), payment_id="n" + pl.col("payment_id")
    )
    halves = events.with_columns(half=pl.col("card").hash() % 2).partition_by("half", include_key=False)
    misdated = halves[0][:1].with_columns(
        pl.col("paid_at") + timedelta(days=9000), payment_id=pl.lit("ahead")
    )
    feed.send(pl.concat([misdated, halves[0]]), 0)
    feed.send(halves[1], 1)
    assert drain(project).rows == 12_001
    assert project.status()["tables"]["payments"]["too_late"] == 0
    assert_decisions_match_backfill(project, events["payment_id"])


def test_lagging_partition_keeps_windows_after_restart(kafka, project_directory):
    feed = PaymentFeed(kafka, 2)
    project, first = feed.attach(project_directory), pl.col("card").hash() % 2 == 0
    feed.send(NEW_EVENTS.filter(first), 0)
    feed.send(NEW_EVENTS.remove(first)[:5], 1)
    drain(project)
    feed.send(NEW_EVENTS.remove(first)[5:], 1)
    drain(project)
    assert project.status()["tables"]["payments"]["too_late"] == 0
    assert_decisions_match_backfill(project, NEW_EVENTS["payment_id"])


def test_unsent_decisions_are_sent_after_restart(kafka, project_directory, monkeypatch):
    feed = PaymentFeed(kafka, 2)
    project = feed.attach(project_directory)
    feed.send(NEW_EVENTS[:100])
    drain(project)
    feed.send(NEW_EVENTS[100:200])

    def exit_before_send(self, outcome):
        if outcome.events.height:
            raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(DecisionProducer, "send", exit_before_send)
        drain(project)
    unsent = project.decisions("fraud").collect().height - feed.read_decisions().height
    assert drain(project).resent == unsent > 0
    assert_each_decision_was_sent(project, feed)
    assert drain(project).resent == 0


def test_full_disk_is_retried_with_shared_writer(kafka, project_directory, monkeypatch, caplog):
    feed = PaymentFeed(kafka)
    project = feed.attach(project_directory)

    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    with (
        StreamingIngestor(project, "payments", "serve", interval_seconds=0.1) as live,
        run_stream_thread(project, ingestors={"payments": live}) as job,
    ):
        feed.send(NEW_EVENTS[:100])
        wait_for_rows(project, OLD_EVENTS.height + 100)
        with pytest.raises(HushlakeError, match="hushlake serve"):
            drain(project)
        with monkeypatch.context() as patch:
            patch.setattr("os.pwrite", raise_disk_full)
            feed.send(NEW_EVENTS[100:300])
            wait_until(lambda: "No space" in caplog.text)
        wait_for_rows(project, OLD_EVENTS.height + 300)
    assert (job.result()[0].rows, job.result()[0].repeats) == (300, 0)
    assert_decisions_match_backfill(project, NEW_EVENTS["payment_id"][:300])
    assert_each_decision_was_sent(project, feed)


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("kafka://kim:hunter2@127.0.0.1:1/a", "", "kafka://host:port/topic"),
        ("kafka://127.0.0.1:1", "", "kafka://host:port/topic"),
        ("{url}", 'client.sasl.password = "hunter2"', "is a secret"),
        ("{url}", 'client.sasl.password = "env:NOT_SET"', "NOT_SET. Set it"),
        ("{url}", 'client.auto.offset.reset = "latest"', "cannot be set"),
        ("{url}", "client.no.such = 1", "no.such"),
        ("{url}", 'decisions = "{topic}"', "holds events"),
        ("{url}", 'key = "crad"', "Did you mean 'card'"),
        ("in", "", "No table has a kafka"),
    ],
)
def test_invalid_settings_are_rejected(kafka, tmp_path, source, settings, message):
    topic = kafka.topic()
    source = source.format(url=f"kafka://{kafka.bootstrap}/{topic}")
    table = PAYMENTS.format(id=f"kafka = {{ {settings.format(topic=topic)} }}").replace('"in"', f'"{source}"')
    create_project(tmp_path, "")
    with pytest.raises(HushlakeError, match=message) as raised:
        stream(
            Project(tmp_path, loading.parse(f'version = 1\nkey = "file:key"\n{table}')), until_caught_up=True
        )
    assert "hunter2" not in str(raised.value)


def test_pending_batch_is_stored_once_after_outage_erasure_and_stop(kafka, tmp_path, monkeypatch):
    monkeypatch.setattr(consumer, "MAX_BATCH_MESSAGES", 100)
    feed, events, step = PaymentFeed(kafka), generate_payments(3000), session.ConsumerSession.poll
    project, card = (
        create_project_without_model(tmp_path, feed),
        events["card"][0],
    )  # With no id, a repeat would be stored.
    feed.send(events[:1500])
    feed.send([b"{", b"[1]"])
    feed.send(events[1500:])

    def fail(error):
        raise error

    faults = [
        lambda: fail(UnavailableError("The disk is full.")),
        lambda: Project.open(tmp_path).forget(card),
        lambda: fail(HushlakeError("stopped")),
    ]

    def step_with_faults(self, assignment):
        step(self, assignment)
        if self._pending_batch and self.checkpoints[0].offset > 300 * (4 - len(faults)) and faults:
            faults.pop(0)()

    monkeypatch.setattr(session.ConsumerSession, "poll", step_with_faults)
    with pytest.raises(HushlakeError, match="stopped"):
        drain(project)
    report = drain(project)
    assert report.rejected == 2 and report.dropped
    ids = project.scan().collect()["payment_id"]
    assert sorted(ids) == sorted(events.filter(pl.col("card") != card)["payment_id"])
