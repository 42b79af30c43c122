"""A repository for `feast serve` with a record for each card: python feast_repo.py CARDS WORK"""

import sys
from datetime import timedelta
from pathlib import Path

import pandas as pd
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, ValueType
from feast.types import Float64, Int64

cards, work_directory = Path(sys.argv[1]).read_text().split(), Path(sys.argv[2])
(work_directory / "feature_store.yaml").write_text(
    "project: benchmark\nprovider: local\nregistry: registry.db\nentity_key_serialization_version: 3\n"
    "online_store: {type: sqlite, path: online.db}\n"
)
records = pd.DataFrame({"card": cards, "at": pd.Timestamp.now("UTC"), "count_1w": 7, "avg_1w": 71.5})
records.to_parquet(work_directory / "cards.parquet")
card = Entity(name="card", join_keys=["card"], value_type=ValueType.STRING)
view = FeatureView(
    name="cards",
    entities=[card],
    ttl=timedelta(0),
    schema=[Field(name="count_1w", dtype=Int64), Field(name="avg_1w", dtype=Float64)],
    source=FileSource(path=str(work_directory / "cards.parquet"), timestamp_field="at"),
)
store = FeatureStore(work_directory)
store.apply([card, view])
store.write_to_online_store("cards", records)
assert store.get_online_features(["cards:avg_1w"], {"card": cards[-1:]}).to_dict()["avg_1w"] == [71.5]
print("{}")
