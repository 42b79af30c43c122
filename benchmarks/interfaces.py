"""Inputs of unusual shapes through HTTP, Kafka and Spark, in events a second."""

import argparse
import json
import os
import sys
from pathlib import Path

import httpx
import polars as pl
from confluent_kafka import Producer
from pyspark.sql import SparkSession

import hushlake
from benchmarks import cli_commands, shape_data
from benchmarks.harness import measure_best_seconds
from benchmarks.shapes import SHAPES, print_columns, run_command
from hushlake import pii
from hushlake.sources.stream_runner import stream
from tests.server.server_process import Server
from tests.servers import Kafka

SHAPE_NAMES = ("Usual", "Wide", "Cells to 1 MB", "Text keys", "Half on one card", "Nested JSON")
SINGLE_REQUEST_COUNT, LIST_BYTES, MESSAGE_BYTES = 50, 2_000_000, 900_000


def measure_rate(count, job):
    return f"{count / measure_best_seconds(job, runs=1):,.0f}"


def create_trained_project(source):
    """Create a project in the working directory, with a model trained on `source`."""
    run_command(*cli_commands.get_init_command(source))
    run_command("run")
    cli_commands.add_model_and_release()
    run_command("train", "fraud")
    return hushlake.Project.open(Path.cwd())


def measure_http(project, messages):
    with Server(project, "--warm") as server, httpx.Client(timeout=300, trust_env=False) as client:
        client.headers["Authorization"] = f"Bearer {server.token('owner')}"

        def post(bodies):
            for body in bodies:
                response = client.post(f"{server.url}/v1/tables/payments/events", content=body)
                assert response.is_success and '"rejected"' not in response.text, response.text[:300]

        size = max(1, min(1000, LIST_BYTES // max(map(len, messages))))
        lists = [
            b"[%s]" % b",".join(messages[start : start + size]) for start in range(0, len(messages), size)
        ]
        post([messages[0], lists[0]])
        rates = {
            "HTTP, one a request": measure_rate(
                SINGLE_REQUEST_COUNT, lambda: post(messages[:SINGLE_REQUEST_COUNT])
            ),
            "HTTP, in lists": measure_rate(len(messages), lambda: post(lists)),
        }
        assert server.stop() == 0
    return rates


def measure_kafka(kafka, source, messages):
    topic, settings = kafka.topic(1), Path("hushlake.toml")
    address = f'"kafka://{kafka.bootstrap}/{topic}"\nkafka = {{ decisions = "{kafka.topic(1)}" }}'
    settings.write_text(settings.read_text().replace(json.dumps(source), address))
    producer = Producer({"bootstrap.servers": kafka.bootstrap, "queue.buffering.max.messages": 10**6})
    for message in messages:
        producer.produce(topic, message)
    producer.flush()
    project = hushlake.Project.open(Path.cwd())
    before = project.open_table("payments").rows
    measured = measure_rate(len(messages), lambda: stream(project, until_caught_up=True))
    assert project.open_table("payments").rows == before + len(messages)
    return {"Kafka, start to caught up": measured}


def measure_spark(spark, frame):
    frame.write_parquet("rows.parquet")
    rows, masked = spark.read.parquet(str(Path("rows.parquet").resolve())), str(Path("masked").resolve())
    return {"`pii.mask` on Spark": measure_rate(frame.height, lambda: pii.mask(rows).write.parquet(masked))}


def measure_interfaces(kafka, spark, source):
    frame = hushlake.read(source)
    shifted = frame.with_columns((pl.col("paid_at") + pl.duration(days=365)).dt.to_string("%FT%TZ"))
    messages = [line for line in shifted.write_ndjson().encode().splitlines() if len(line) < MESSAGE_BYTES]
    with cli_commands.use_temporary_directory():
        Path("incoming").symlink_to(source)
        project = create_trained_project("incoming")
        input_summary = {
            "Events": f"{len(messages):,}",
            "Bytes each": f"{sum(map(len, messages)) // len(messages):,}",
        }
        live = measure_http(project, messages) | measure_kafka(
            kafka, project.get_table_config("payments").source, messages
        )
        return input_summary | live | measure_spark(spark, frame)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    size_divisor = 4 if parser.parse_args().quick else 1
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    session = SparkSession.builder.master("local[2]").config("spark.ui.enabled", False).getOrCreate()
    with Kafka() as broker:
        measure_interfaces(
            broker, session, shape_data.generate_source(shape_data.write_typical, 1000)
        )  # Warms all three.
        sources = {
            name: shape_data.generate_source(SHAPES[name][0], SHAPES[name][1] // size_divisor)
            for name in SHAPE_NAMES
        }
        columns = {name: measure_interfaces(broker, session, source) for name, source in sources.items()}
    print_columns("Events a second, by interface and shape", columns)
