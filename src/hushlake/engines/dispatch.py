"""Choose the engine for a table that a user passes."""

from typing import Any

from hushlake.engines.dataset import Dataset
from hushlake.engines.local import LocalDataset


def is_spark_frame(data: Any) -> bool:
    return type(data).__module__.startswith("pyspark.")


def to_dataset(data: Any) -> Dataset:
    """Wrap a Polars, pandas or Arrow table, a Polars LazyFrame or a Spark DataFrame."""
    if is_spark_frame(data):
        from hushlake.engines.spark import SparkDataset

        return SparkDataset.from_frame(data)
    is_dataset: bool = hasattr(type(data), "map_by_key")
    return data if is_dataset else LocalDataset.from_frame(data)
