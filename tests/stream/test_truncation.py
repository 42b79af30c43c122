"""A broker that is restored from a backup, so that new messages reuse offsets that were already read."""

import shutil
import time

import pytest
from confluent_kafka import Producer

from hushlake import HushlakeError
from hushlake.catalog.table_state import get_table_state
from hushlake.maintenance.writer import SweepingTableWriter
from hushlake.sources.kafka import checkpoints
from tests.project.test_scoring import NEW_EVENTS
from tests.servers import Kafka
from tests.servers.fixtures import run_server
from tests.stream.test_stream import create_project_without_model
from tests.stream.topics import PaymentFeed, drain

pytestmark = [pytest.mark.server, pytest.mark.slow]


def send_events(feed, events, timestamp=0):
    producer = Producer({"bootstrap.servers": feed.kafka.bootstrap, "log_level": 0})
    for line in events.write_ndjson().splitlines():
        producer.produce(feed.topic, line, timestamp=timestamp)
    assert producer.flush(60) == 0


def test_truncated_log_is_detected_and_resumed_at_the_divergence(tmp_path):
    """The tables have no id, so a message that is read twice would be stored twice."""
    with run_server(Kafka()) as kafka:
        cases = ("same_epoch", "same_timestamp", "shorter", "intact")
        feeds = {case: PaymentFeed(kafka) for case in cases}
        timestamps = dict.fromkeys(cases, 0) | {"same_timestamp": int(time.time() * 1000)}
        projects = {case: create_project_without_model(tmp_path / case, feed) for case, feed in feeds.items()}
        for case in cases:
            send_events(feeds[case], NEW_EVENTS[:30], timestamps[case])
        assert drain(projects["intact"]).rows == 30
        kafka.stop()
        shutil.copytree(kafka.directory / "data", kafka.directory / "backup")
        kafka.start()
        for case in cases[:3]:
            send_events(feeds[case], NEW_EVENTS[30:80], timestamps[case])
            assert drain(projects[case]).rows == 80
        kafka.stop()
        shutil.rmtree(kafka.directory / "data")
        (kafka.directory / "backup").rename(kafka.directory / "data")
        kafka.start()
        send_events(feeds["same_epoch"], NEW_EVENTS[80:160])
        send_events(feeds["shorter"], NEW_EVENTS[80:90])
        kafka.stop()
        kafka.start()
        send_events(feeds["same_timestamp"], NEW_EVENTS[80:160], timestamps["same_timestamp"])
        send_events(feeds["intact"], NEW_EVENTS[30:40])

        assert drain(projects["intact"]).rows == 10
        for case, total in [("same_epoch", 160), ("same_timestamp", 160), ("shorter", 90)]:
            with pytest.raises(HushlakeError, match=r"lost messages.*from 30 on.*--accept-loss"):
                drain(projects[case])
            assert drain(projects[case], accept_loss=True).rows == total - 80
            assert drain(projects[case]).rows == 0
            stored_ids = projects[case].scan().collect()["payment_id"]
            assert stored_ids.to_list() == NEW_EVENTS["payment_id"][:total].to_list()


def test_checkpoint_without_last_read_resumes(kafka, tmp_path):
    feed = PaymentFeed(kafka)
    project = create_project_without_model(tmp_path, feed)
    feed.send(NEW_EVENTS[:10])
    drain(project)
    with SweepingTableWriter(project, "payments", "test") as writer, writer.commit() as transaction:
        ((name, fields),) = transaction.state.partitions.items()
        released_fields = {key: value for key, value in fields.items() if key != "last_read"}
        transaction.state.partitions = {name: released_fields}
    feed.send(NEW_EVENTS[10:15])
    assert drain(project).rows == 5
    assert (
        checkpoints.get_stored_checkpoints(get_table_state(project.open_table("payments")), feed.topic)[
            0
        ].last_read.offset
        == 14
    )
