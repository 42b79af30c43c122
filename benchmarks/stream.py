"""Streaming from JSON to a durable decision: throughput against Flink, in process and through Kafka, and
latency. The part `avro` compares an Avro topic with a JSON topic.
"""

import argparse
import io
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from datetime import timedelta
from itertools import product
from pathlib import Path

import fastavro
import numpy as np
import polars as pl
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.features import PEERS, SOURCE, SQL
from benchmarks.harness import CACHE, print_table, run_script
from hushlake import Project
from hushlake.features import FeatureSet
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.sources.kafka.consumer import MAX_BATCH_MESSAGES
from hushlake.sources.stream_runner import stream
from hushlake.sources.streams.isolation import MessageMasker
from hushlake.sources.streams.messages import Messages
from hushlake.synthetic import payments
from tests.servers import Kafka
from tests.servers.registry import SchemaRegistry
from tests.stream.flink import install_flink

SETTINGS = """version = 1
key = "file:key"
[tables.payments]
source = "{source}"
person = "card"
time = "paid_at"
id = "payment_id"
kafka = {{ decisions = "{decisions}" }}
[tables.payments.columns]
payment_id = {{ type = "int" }}
card = {{ type = "text", pii = "CARD", action = "pseudonym" }}
paid_at = {{ type = "timestamp" }}
amount = {{ type = "float" }}
fraud_label = {{ type = "int" }}
[features.card]
sql = "card.sql"
[models.fraud]
features = ["card"]
label = "fraud_label"
"""
PARTITIONS = 2
AVRO_SCHEMA = {
    "type": "record",
    "name": "Payment",
    "fields": [
        {"name": "payment_id", "type": "long"},
        {"name": "card", "type": "string"},
        {"name": "paid_at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "amount", "type": ["null", "double"]},
    ],
}


def generate_messages_file(rows):
    path = CACHE / f"stream-payments-{rows}.jsonl"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        time_text = pl.col("paid_at").dt.to_string("%Y-%m-%dT%H:%M:%SZ")
        frame = payments(rows, days=max(1, rows // 36_000)).select("payment_id", "card", time_text, "amount")
        frame.write_ndjson(path.with_suffix(".new"))
        path.with_suffix(".new").replace(path)
    return path


def create_trained_project(directory, source="none", decisions="none"):
    """A project with the article's model, trained on payments that came before the streamed ones."""
    directory.mkdir()
    (directory / "key").write_text("a key that only benchmarks use")
    (directory / "card.sql").write_text(SQL.replace("SELECT", "SELECT amount,"))
    history = payments(100_000, days=10, seed=1, fraud_share=0.02).drop("chain_position")
    earlier = history.with_columns(-pl.col("payment_id"), pl.col("paid_at") - timedelta(days=20))
    earlier.write_parquet(directory / "history.parquet")
    (directory / "hushlake.toml").write_text(SETTINGS.format(source="history.parquet", decisions=decisions))
    Project.open(directory).run()
    Project.open(directory).train("fraud")
    (directory / "hushlake.toml").write_text(SETTINGS.format(source=source, decisions=decisions))
    return Project.open(directory)


def time_in_process(project, path):
    """Return the seconds until every event and decision is stored. As with Flink here, no output is
    serialised.
    """
    offset = 0
    with StreamingIngestor(project, "payments", "benchmark") as ingestor, path.open("rb") as file:
        ingestor.open("file")
        ingestor.get_pipeline()
        start, size = time.perf_counter(), len(file.readline())
        file.seek(0)
        pending_batch, masker = (
            None,
            MessageMasker(lambda: ingestor.plan, ingestor.prepare, ingestor.writer.key),
        )
        while (lines := file.readlines(MAX_BATCH_MESSAGES * size)) or pending_batch:
            # As in a worker, one batch is masked while the one before it is stored.
            rows = np.arange(offset, offset + len(lines))
            messages = Messages.from_offsets(lines, pl.repeat("file", len(lines), eager=True), rows)
            messages = messages.begin(ingestor.get_pipeline().transformer) if lines else messages
            if pending_batch:
                assert (
                    ingestor.accept("file", pending_batch, offset).decision_rows["fraud"].height
                    == pending_batch.events.height
                )
            pending_batch = masker.mask_batch(messages) if lines else None
            offset += len(lines)
        ingestor.flush()
        return time.perf_counter() - start


def verify_decisions(project, rows, sample=()):
    """Every event has a decision with the backfill's features, and Flink computed the same window."""
    lake = project.scan().collect()
    expected = FeatureSet.from_sql(SQL).backfill(lake).with_columns(lake["payment_id"]).tail(rows)
    decisions = (
        project.open_table("_decisions/fraud").scan().sort("_arrival").select("avg_amt_last_1w").collect()
    )
    assert decisions.height == rows and np.allclose(decisions.to_series(), expected["avg_amt_last_1w"])
    if sample:
        ten_minute_sql = f"SELECT payment_id, COUNT(*) OVER w10m, AVG(amount) OVER w10m {SOURCE}"
        actual = (
            FeatureSet.from_sql(ten_minute_sql)
            .backfill(lake.tail(rows))
            .filter(pl.col("payment_id") % 10_000 == 0)
        )
        assert np.isclose(actual.to_numpy(), np.array(sample)).all(axis=1).mean() > 0.99


def read_keyed_messages(path, count=None):
    with path.open("rb") as file:
        for line in file if count is None else file.readlines(count * 100)[:count]:
            key_start = line.index(b'"card":"') + 8
            yield line[key_start : key_start + 16], line[:-1]


def fill_topic(kafka, topic, path):
    producer = Producer({"bootstrap.servers": kafka.bootstrap, "compression.type": "lz4", "linger.ms": 50})
    for number, (key, value) in enumerate(read_keyed_messages(path)):
        producer.produce(topic, value, key)
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()


def count_messages(kafka, topic):
    with closing(Consumer({"bootstrap.servers": kafka.bootstrap, "group.id": "count"})) as consumer:
        return sum(consumer.get_watermark_offsets(TopicPartition(topic, n))[1] for n in range(PARTITIONS))


def benchmark_latency(kafka, directory, path, rates, seconds):
    """Measure the latency of `hushlake stream`, from an event's scheduled send time until its decision is
    read.
    """
    topic, decisions_topic, rows = kafka.topic(PARTITIONS), kafka.topic(PARTITIONS), []
    create_trained_project(directory, f"kafka://{kafka.bootstrap}/{topic}", decisions_topic)
    settings = {"bootstrap.servers": kafka.bootstrap}
    producer, consumer = Producer(settings | {"linger.ms": 2}), Consumer(settings | {"group.id": "delay"})
    consumer.assign([TopicPartition(decisions_topic, n, 0) for n in range(PARTITIONS)])
    events = iter(list(read_keyed_messages(path, sum(rates) * seconds + 1000)))

    def produce(rate, total, start):
        sent = 0
        while sent < total:
            for _ in range(due_count := min(total, int((time.perf_counter() - start) * rate) + 1) - sent):
                key, value = next(events)
                producer.produce(topic, value, key)
            sent += due_count
            producer.poll(0)
            time.sleep(0.001)

    def measure(rate, total):
        start, received = time.perf_counter(), []
        (sender := threading.Thread(target=produce, args=(rate, total, start))).start()
        while len(received) < total:
            first = consumer.consume(1, 120)
            assert first, "the worker sends no decisions"
            batch, now = first + consumer.consume(10_000, 0), time.perf_counter()
            received += [(message, now) for message in batch]
        sender.join()
        producer.flush()
        ids = np.array([json.loads(message.value())["payment_id"] for message, _ in received])
        return (np.array([now for _, now in received]) - start - (ids - ids.min()) / rate) * 1000

    command = [sys.executable, "-m", "hushlake", "stream", "-C", directory]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as worker:
        try:
            measure(1, 1)  # until it has started
            measure(500, 999)
            for rate in rates:
                quantiles = np.quantile(measure(rate, rate * seconds), [0.5, 0.99])
                rows.append((f"{rate:,}", *(f"{quantile:.0f}" for quantile in quantiles)))
        finally:
            worker.send_signal(signal.SIGTERM)
            consumer.close()
    print_table("Delay from produce to decision, through Kafka", ["Events/s", "Median, ms", "p99, ms"], rows)


def fill_avro_topic(kafka, topic, path, header):
    producer = Producer({"bootstrap.servers": kafka.bootstrap, "compression.type": "lz4", "linger.ms": 50})
    events = pl.read_ndjson(path).with_columns(
        pl.col("paid_at").str.to_datetime(time_zone="UTC").dt.epoch("ms")
    )
    schema = fastavro.parse_schema(AVRO_SCHEMA)
    for number, event in enumerate(events.iter_rows(named=True)):
        fastavro.schemaless_writer(buffer := io.BytesIO(), schema, event)
        producer.produce(topic, header + buffer.getvalue(), event["card"])
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()


def benchmark_avro(rows, repetitions):
    """Stream the same events from a JSON topic and from an Avro topic, and require equal tables."""
    path, durations, tables = generate_messages_file(rows), {"JSON": [], "Avro": []}, {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        Kafka(heap="1g", quick_start=False) as kafka,
        SchemaRegistry() as registry,
    ):
        topics = {name: kafka.topic(PARTITIONS) for name in durations}
        fill_topic(kafka, topics["JSON"], path)
        fill_avro_topic(kafka, topics["Avro"], path, registry.register(AVRO_SCHEMA))
        template = create_trained_project(Path(scratch, "template")).directory
        for repetition, name in product(range(repetitions + 1), durations):
            directory = shutil.copytree(template, Path(scratch, f"{name}-{repetition}"))
            settings = SETTINGS.format(
                source=f"kafka://{kafka.bootstrap}/{topics[name]}", decisions=kafka.topic(PARTITIONS)
            )
            registry_section = f'[tables.payments.registry]\nurl = "{registry.url}"\n' * (name == "Avro")
            (directory / "hushlake.toml").write_text(settings + registry_section)
            project, start, cpu_start = Project.open(directory), time.perf_counter(), time.process_time()
            (report,) = stream(project, until_caught_up=True)
            if repetition:  # The first pair loads the kernels.
                durations[name].append((time.perf_counter() - start, time.process_time() - cpu_start))
            assert report.rows == report.decisions == rows
            tables[name] = (
                project.scan().select("payment_id", "card", "paid_at", "amount").sort("payment_id").collect()
            )
    assert tables["JSON"].equals(tables["Avro"])
    medians = {name: np.median(pairs, axis=0) for name, pairs in durations.items()}
    print_table(
        f"{rows:,} payments, topic to topic, by message format",
        ["Format", "Events/s", "CPU seconds", "Ratio"],
        [
            (name, f"{rows / seconds:,.0f}", f"{cpu_seconds:.1f}", f"{medians['JSON'][0] / seconds:.2f}x")
            for name, (seconds, cpu_seconds) in medians.items()
        ],
    )


def print_comparison(title, rows, hushlake_seconds, flink_seconds):
    table = [
        (
            "hushlake: both windows, masking, deduplication, model, durable",
            f"{rows / hushlake_seconds:,.0f}",
            "",
        ),
        (
            "Flink: the 10-minute window alone",
            f"{rows / flink_seconds:,.0f}",
            f"{flink_seconds / hushlake_seconds:.1f}x",
        ),
    ]
    print_table(f"{rows:,} payments from JSON, {title}", ["Engine", "Events/s", "Ratio"], table)


def benchmark_flink(quick):
    rows = 540_000 if quick else 5_400_000
    path, (python, jar), peer = generate_messages_file(rows), install_flink(), PEERS / "flink_window.py"
    with tempfile.TemporaryDirectory() as scratch:
        times = []
        for repetition in range(1 if quick else 3):  # Interleaved, so that machine load affects both.
            project = create_trained_project(Path(scratch, f"direct-{repetition}"))
            hushlake_seconds, flink = time_in_process(project, path), run_script(python, peer, path)
            times.append((hushlake_seconds, flink["seconds"]))
        verify_decisions(project, rows, flink["sample"])
        print_comparison("in process", rows, *np.median(times, axis=0))
        with Kafka(heap="1g", quick_start=False) as kafka:
            topic, decisions_topic, features_topic = (kafka.topic(PARTITIONS) for _ in range(3))
            fill_topic(kafka, topic, path)
            project = create_trained_project(
                Path(scratch, "kafka"), f"kafka://{kafka.bootstrap}/{topic}", decisions_topic
            )
            start = time.perf_counter()
            stream(project, until_caught_up=True)
            hushlake_seconds = time.perf_counter() - start
            flink = run_script(python, peer, jar, kafka.bootstrap, topic, features_topic)
            verify_decisions(project, rows)
            assert count_messages(kafka, decisions_topic) == count_messages(kafka, features_topic) == rows
            print_comparison("topic to topic", rows, hushlake_seconds, flink["seconds"])
            benchmark_latency(kafka, Path(scratch, "delay"), path, (100, 5_000, 50_000), 3 if quick else 6)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["flink", "avro"], help="default: both")
    parser.add_argument("--quick", action="store_true", help="use a tenth of the rows")
    options = parser.parse_args()
    if options.part != "avro":
        benchmark_flink(options.quick)
    if options.part != "flink":
        benchmark_avro(100_000 if options.quick else 1_000_000, 3)


if __name__ == "__main__":
    main()
