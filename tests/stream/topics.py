"""Helpers for projects that read a Kafka topic, and for their stream workers."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event

import polars as pl
import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

from hushlake.sources.stream_runner import stream
from tests.project.projects import edit_config


class PaymentFeed:
    """A topic of payments and a topic for their decisions."""

    def __init__(self, kafka, partitions=1):
        self.kafka, self.partitions = kafka, partitions
        self.topic, self.decisions_topic = kafka.topic(partitions), kafka.topic()
        self.url = f"kafka://{kafka.bootstrap}/{self.topic}"
        self.producer = Producer({"bootstrap.servers": kafka.bootstrap, "log_level": 0, "acks": "all"})

    def attach(self, directory, settings=""):
        """Make the topic the source of the project's table."""
        inline = ", ".join(filter(None, [f'decisions = "{self.decisions_topic}"', settings]))
        return edit_config(directory, 'source = "in"', f'source = "{self.url}"\nkafka = {{ {inline} }}')

    def send(self, messages, partition=-1):
        """Produce `messages`: the rows of a DataFrame, keyed by card, or raw values without a key."""
        if isinstance(messages, pl.DataFrame):
            pairs = zip(messages["card"], messages.write_ndjson().splitlines(), strict=True)
        else:
            pairs = ((None, value) for value in messages)
        for key, value in pairs:
            self.producer.produce(self.topic, value, key, partition)
        assert self.producer.flush(60) == 0

    def read_decisions(self):
        """Return the key and fields of every message on the decisions topic."""
        settings = {"bootstrap.servers": self.kafka.bootstrap, "group.id": "test", "fetch.wait.max.ms": 10}
        with closing(
            Consumer(settings | {"enable.partition.eof": True, "enable.auto.commit": False})
        ) as reader:
            reader.assign([TopicPartition(self.decisions_topic, 0, 0)])
            decisions = []
            while not (message := reader.poll(60)).error():
                decisions.append({"key": message.key().decode(), **json.loads(message.value())})
            assert message.error().code() == KafkaError._PARTITION_EOF
        return pl.DataFrame(decisions)


def drain(project, **options):
    (report,) = project.stream(until_caught_up=True, **options)
    return report


def wait_until(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            pytest.fail(f"the condition was not met within {timeout} seconds")
        time.sleep(0.05)


def wait_for_rows(project, row_count):
    wait_until(lambda: project.open_table("payments").rows >= row_count)


@contextmanager
def run_stream_thread(project, **options):
    """Run a stream worker in a thread, and yield its future."""
    stop = Event()
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(stream, project, None, stop, **options)
        try:
            yield job
        finally:
            stop.set()


@contextmanager
def run_stream_process(directory, name):
    """Run a stream worker in a subprocess, and yield it. `read_output()` returns its output so far."""
    path = directory / f"{name}.out"
    with path.open("w") as output:
        command = [sys.executable, "-m", "hushlake", "stream"]
        process = subprocess.Popen(command, cwd=directory, stdout=output, stderr=output)
    process.read_output = path.read_text
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        assert "Traceback" not in path.read_text(), path.read_text()


def assert_each_decision_was_sent(project, feed):
    sent, logged = feed.read_decisions(), project.decisions("fraud").collect()
    columns = ["event", "payment_id", "card", "version", "score", "flagged"]
    assert set(sent.select(columns).rows()) == set(logged.select(columns).rows())
    assert (sent["key"] == "fraud:" + sent["event"]).all()
