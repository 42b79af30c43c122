"""Feast's side of benchmarks/records.py: python feast_records.py DATA WORK join|sqlite|HOST:PORT"""

import json
import sys
import time
from datetime import timedelta
from pathlib import Path

import pandas as pd
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, RepoConfig, ValueType
from feast.data_format import ParquetFormat
from feast.types import Float64, Int64

data_directory, work_directory, job = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
SINGLE_WRITE_COUNT, BATCH_SIZE = 2_000, 10_000

online = {"type": "sqlite", "path": str(work_directory / "online.db")}
if ":" in job:
    online = {"type": "redis", "connection_string": job}
store = FeatureStore(
    config=RepoConfig(
        project="benchmark",
        provider="local",
        registry={"path": str(work_directory / "registry.db"), "cache_ttl_seconds": 0},
        online_store=online,
        offline_store={"type": "duckdb"},
        entity_key_serialization_version=3,
        repo_path=work_directory,
    )
)
card = Entity(name="card", join_keys=["card"], value_type=ValueType.STRING)
view = FeatureView(
    name="cards",
    entities=[card],
    ttl=timedelta(days=7 if job == "join" else 0),
    schema=[Field(name="count_1w", dtype=Int64), Field(name="avg_1w", dtype=Float64)],
    source=FileSource(
        path=str(data_directory / "history.parquet"), file_format=ParquetFormat(), timestamp_field="at"
    ),
)
store.apply([card, view])
FEATURES = ["cards:count_1w", "cards:avg_1w"]


def measure_rate(count, function, items):
    start = time.perf_counter()
    for item in items:
        function(item)
    return count / (time.perf_counter() - start)


def join_labels(labels):
    return store.get_historical_features(labels, FEATURES).to_arrow()


def read_records(ids):
    return store.get_online_features(FEATURES, {"card": ids}).to_dict()


def write_records(frame):
    store.write_to_online_store("cards", frame)


if job == "join":
    labels = pd.read_parquet(data_directory / "labels.parquet").rename(columns={"at": "event_timestamp"})
    start = time.perf_counter()
    joined = join_labels(labels)
    seconds = time.perf_counter() - start
    joined.to_pandas()[["label_id", "avg_1w"]].to_parquet(work_directory / "joined.parquet")
    print(json.dumps({"seconds": seconds}))
else:
    records = pd.read_parquet(data_directory / "records.parquet")
    ids, rest = records["card"].tolist(), records[SINGLE_WRITE_COUNT:]
    write_records(records[:1].assign(card="warm-up")), read_records(ids[:1])
    results = {
        "Write one": measure_rate(
            SINGLE_WRITE_COUNT, write_records, [records[i : i + 1] for i in range(SINGLE_WRITE_COUNT)]
        ),
        "Write 10,000": measure_rate(
            len(rest), write_records, [rest[i : i + BATCH_SIZE] for i in range(0, len(rest), BATCH_SIZE)]
        ),
        "Read one": measure_rate(5_000, read_records, [[id] for id in ids[:5_000]]),
        "Read 100": measure_rate(20_000, read_records, [ids[i : i + 100] for i in range(0, 20_000, 100)]),
    }
    assert read_records(ids[-100:])["avg_1w"] == records["avg_1w"][-100:].tolist()
    print(json.dumps(results))
