"""Run a Python function on Spark through the DataFrame API alone, which Spark Connect also has."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel, cloudpickle
from pyspark.sql import SparkSession
from pyspark.sql.functions import spark_partition_id

CHUNK_BYTES = 16 << 20  # Spark Connect refuses a message over 128 MB.
_SPARK_SCHEMA = "task long, result long, chunk long, content binary"
_ARROW_SCHEMA = pa.schema(
    [("task", pa.int64()), ("result", pa.int64()), ("chunk", pa.int64()), ("content", pa.binary())]
)
_ORDER = ("task", "result", "chunk")


def get_parallelism(session: SparkSession) -> int:
    """Spark's default parallelism, which is the number of partitions of a range."""
    return session.range(100_000).select(spark_partition_id()).distinct().count()


def run_tasks_in_order[T](
    session: SparkSession, tasks: Sequence[T], run_task: Callable[[T], Iterator[Any]]
) -> Iterator[Any]:
    """Run all tasks, then yield their results in order. The driver holds few at a time."""
    chunk_bytes = CHUNK_BYTES

    def run_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for task_index in (index for batch in batches for index in batch[0].to_pylist()):
            for result_index, result in enumerate(run_task(tasks[task_index])):
                content = cloudpickle.dumps(result)  # type: ignore[no-untyped-call]
                for start in range(0, len(content), chunk_bytes):
                    row = (task_index, result_index, start, content[start : start + chunk_bytes])
                    yield pa.record_batch([[value] for value in row], _ARROW_SCHEMA)

    chunks = session.range(0, len(tasks), numPartitions=len(tasks)).mapInArrow(run_partition, _SPARK_SCHEMA)
    chunks.persist(StorageLevel.DISK_ONLY)
    try:
        # The iterator fetches a partition at a time, so each chunk gets about one.
        ordered = chunks.repartitionByRange(max(chunks.count(), 1), *_ORDER).sortWithinPartitions(*_ORDER)
        for _, rows in groupby(ordered.toLocalIterator(), lambda row: row[:2]):
            yield cloudpickle.loads(b"".join(row.content for row in rows))
    finally:
        chunks.unpersist()
