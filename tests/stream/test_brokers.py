"""Ordinary broker behaviour: added partitions, compaction, size limits and access control."""

import json

import polars as pl
import pytest
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    NewPartitions,
    ResourcePatternType,
    ResourceType,
)

from hushlake import HushlakeError
from hushlake.errors import UnavailableError
from hushlake.sources.kafka.client import KafkaCluster
from tests.project.projects import edit_config
from tests.project.test_scoring import NEW_EVENTS
from tests.stream.test_stream import create_admin_client, create_project_without_model
from tests.stream.topics import PaymentFeed, drain, run_stream_thread, wait_for_rows, wait_until

pytestmark = [pytest.mark.server, pytest.mark.slow]


def test_added_partition_is_read_from_start(kafka, tmp_path):
    feed, client = PaymentFeed(kafka), create_admin_client(kafka)
    project = create_project_without_model(tmp_path, feed)
    feed.send(NEW_EVENTS[:5])
    with run_stream_thread(project):
        wait_for_rows(project, 5)
        client.create_partitions([NewPartitions(feed.topic, 2)])[feed.topic].result(60)
        feed.producer = Producer({"bootstrap.servers": kafka.bootstrap})
        feed.send(NEW_EVENTS[5:12], partition=1)
        wait_for_rows(project, 12)
    assert project.scan().collect().height == 12


def test_compaction_gaps_are_not_data_loss(kafka, tmp_path):
    feed = PaymentFeed(kafka)
    compaction_settings = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    feed.topic = kafka.topic(settings=compaction_settings)
    feed.url = f"kafka://{kafka.bootstrap}/{feed.topic}"
    project, rows = (
        create_project_without_model(tmp_path, feed),
        NEW_EVENTS[:12].with_columns(card=pl.lit(NEW_EVENTS["card"][0])),
    )
    feed.send(rows[:2])
    assert drain(project).rows == 2
    feed.send(rows[2:11])
    cluster = KafkaCluster(project, "payments")
    feed.send(rows[11:])

    def read_offsets():
        return [message.offset() for batch in cluster.read(feed.topic, {0: (0, 12)}) for message in batch]

    wait_until(lambda: read_offsets() == [10, 11])
    report = drain(project)
    assert (report.rows, report.rejected) == (2, 0)


def test_retention_during_read_is_reported(kafka, tmp_path):
    feed, client = PaymentFeed(kafka), create_admin_client(kafka)
    feed.send(NEW_EVENTS[:10])
    next(iter(client.delete_records([TopicPartition(feed.topic, 0, 5)]).values())).result(60)
    with pytest.raises(UnavailableError, match="lost messages"):
        list(
            KafkaCluster(create_project_without_model(tmp_path, feed), "payments").read(
                feed.topic, {0: (0, 10)}
            )
        )


def test_oversized_id_does_not_block_decisions(kafka, project_directory):
    feed = PaymentFeed(kafka)
    project = feed.attach(project_directory)
    feed.producer = Producer({"bootstrap.servers": kafka.bootstrap, "message.max.bytes": 2_000_000})
    first, second = map(json.loads, NEW_EVENTS[:2].write_ndjson().splitlines())
    feed.send([json.dumps(first | {"payment_id": "x " * 505_000}), json.dumps(second)])
    assert drain(project).decisions == 2
    assert feed.read_decisions()["payment_id"].to_list() == [None, second["payment_id"]]


def test_small_message_limit_error_names_setting(kafka, project_directory):
    feed = PaymentFeed(kafka)
    feed.decisions_topic = kafka.topic(settings={"max.message.bytes": "2000"})
    project = feed.attach(project_directory)
    feed.send(NEW_EVENTS[:300])
    with pytest.raises(HushlakeError, match=r"batch\.size"):
        drain(project)
    drain(edit_config(project_directory, "kafka = {", "kafka = { client.batch.size = 1500,"))
    assert feed.read_decisions()["event"].n_unique() == 300


def test_group_authorization_failure_is_reported(kafka, tmp_path, monkeypatch):
    feed, client = PaymentFeed(kafka), create_admin_client(kafka)
    feed.send(NEW_EVENTS[:5])
    denied = (AclOperation.ALL, AclPermissionType.DENY)
    rule = AclBinding(
        ResourceType.GROUP, feed.topic, ResourcePatternType.LITERAL, f"User:{kafka.user}", "*", *denied
    )
    client.create_acls([rule])[rule].result(60)
    login = {"SECURITY_PROTOCOL": "SASL_PLAINTEXT", "SASL_MECHANISM": "PLAIN", "GROUP_ID": feed.topic}
    for name, value in (login | {"SASL_USERNAME": kafka.user, "SASL_PASSWORD": kafka.password}).items():
        monkeypatch.setenv(f"HUSHLAKE_KAFKA_{name}", value)
    feed.url = f"kafka://{kafka.sasl_bootstrap}/{feed.topic}"
    with (
        pytest.raises(HushlakeError, match=r"group\.id") as raised,
        run_stream_thread(create_project_without_model(tmp_path, feed)) as job,
    ):
        job.result(30)
    assert raised.type is HushlakeError


def test_disconnect_during_login_is_unavailable(kafka, tmp_path):
    feed = PaymentFeed(kafka)
    cluster = KafkaCluster(create_project_without_model(tmp_path, feed), "payments")
    error_text = "SASL authentication error: SaslAuthenticateRequest failed: Local: Broker transport failure"
    with pytest.raises(UnavailableError), cluster.translate_errors(feed.topic):
        raise KafkaException(KafkaError(KafkaError._AUTHENTICATION, error_text))


def test_consumer_group_protocol_and_repeated_required_values_are_accepted(kafka, tmp_path):
    feed = PaymentFeed(kafka)
    settings = 'group.protocol = "consumer", isolation.level = "read_committed", acks = "all"'
    project = create_project_without_model(tmp_path, feed, f"client = {{ {settings} }}")
    for batch in (NEW_EVENTS[:5], NEW_EVENTS[5:10]):
        feed.send(batch)
        assert drain(project).rows == 5


@pytest.mark.parametrize(
    "name", ["topic.auto.offset.reset", "metadata.broker.list", "auto.commit.enable", "isolation.level"]
)
def test_fixed_setting_aliases_are_rejected(kafka, tmp_path, name):
    with pytest.raises(HushlakeError, match="cannot be set"):
        KafkaCluster(
            create_project_without_model(tmp_path, PaymentFeed(kafka), f'client = {{ "{name}" = "x" }}'),
            "payments",
        )
