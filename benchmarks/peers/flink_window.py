"""Flink computing the 10-minute window alone: no masking, de-duplication, model or checkpoints.

Arguments: a JSON Lines file, or the connector's jar, brokers, input topic and output topic.
"""

import json
import os
import sys
import time

os.environ.update(_python_worker_execution_mode="process")  # Otherwise a port opens on every interface.

from pyflink.common import Configuration
from pyflink.table import EnvironmentSettings, TableEnvironment

settings = Configuration()
for name in ("rest.bind-address", "rest.address", "jobmanager.bind-host", "taskmanager.bind-host"):
    settings.set_string(name, "127.0.0.1")
settings.set_string("parallelism.default", str(os.cpu_count()))
settings.set_string("pipeline.object-reuse", "true")
settings.set_string("table.local-time-zone", "UTC")
if through_kafka := len(sys.argv) > 2:
    jar, brokers, topic, output_topic = sys.argv[1:]
    settings.set_string("pipeline.jars", f"file://{jar}")
    kafka = f"""'connector' = 'kafka', 'properties.bootstrap.servers' = '{brokers}',
        'properties.enable.metrics.push' = 'false'"""
    source = f"""{kafka}, 'topic' = '{topic}', 'properties.group.id' = 'flink',
        'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset'"""
else:
    source = f"'connector' = 'filesystem', 'path' = '{sys.argv[1]}'"
flink = TableEnvironment.create(
    EnvironmentSettings.new_instance().in_streaming_mode().with_configuration(settings).build()
)
JSON = "'format' = 'json', 'json.timestamp-format.standard' = 'ISO-8601'"
flink.execute_sql(f"""CREATE TABLE payments (
    payment_id BIGINT, card STRING, paid_at TIMESTAMP_LTZ(3), amount DOUBLE,
    WATERMARK FOR paid_at AS paid_at - INTERVAL '1' SECOND) WITH ({source}, {JSON})""")
flink.execute_sql("""CREATE VIEW features AS
    SELECT payment_id, card, paid_at, COUNT(*) OVER w AS n, AVG(amount) OVER w AS mean FROM payments
    WINDOW w AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '10' MINUTE PRECEDING)""")
if through_kafka:
    flink.execute_sql(f"""CREATE TABLE answers (
        payment_id BIGINT, card STRING, paid_at TIMESTAMP_LTZ(3), n BIGINT, mean DOUBLE) WITH (
        {kafka}, 'topic' = '{output_topic}', 'properties.compression.type' = 'lz4', {JSON})""")
    job = flink.execute_sql("INSERT INTO answers SELECT * FROM features")
    start, sample = time.perf_counter(), []  # The cluster is up and the job is planned by now.
    job.wait()
else:
    job = flink.execute_sql("SELECT payment_id, n, mean FROM features WHERE MOD(payment_id, 10000) = 0")
    start = time.perf_counter()
    sample = sorted(list(row) for row in job.collect())
print(json.dumps({"seconds": time.perf_counter() - start, "sample": sample}))
