"""Runs batch functions on Spark.

Spark shuffles individual rows, and `mapInArrow` may split a partition within a key. Rows therefore move
between steps as chunks, each one bucket's rows of one batch serialised as a single value, and are
deserialised one complete bucket at a time. Steps between two shuffles are fused, so Spark sees only their
input and output types.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from hushlake.engines import batching, spark_types
from hushlake.engines.batching import Batches, BatchFunction, BucketChunk, HashPartitioner
from hushlake.engines.dataset import Dataset
from hushlake.errors import HushlakeError

CHUNK_SCHEMA = "bucket int, packed binary"
_ARROW_CHUNK_SCHEMA = pa.schema([("bucket", pa.int32()), ("packed", pa.binary())])
_TRACEBACK_LOCALS_SETTING = "spark.sql.execution.pyspark.udf.tracebackWithLocals.enabled"

ArrowBatches = Iterator[pa.RecordBatch]


@dataclass(frozen=True, eq=False, repr=False)
class SparkDataset:
    schema: pl.Schema
    source: DataFrame
    """Chunks if `packed`; otherwise the user's columns, named by position so that they need no quoting."""
    packed: bool = False
    source_schema: pl.Schema | None = None
    """The source's schema, once there are steps."""
    steps: tuple[BatchFunction, ...] = ()

    @classmethod
    def from_frame(cls, frame: Any) -> SparkDataset:
        if not isinstance(frame, DataFrame) or frame.isStreaming:
            raise HushlakeError("This takes a Spark DataFrame at rest. For a stream, use foreachBatch.")
        return cls(spark_types.to_polars_schema(frame.schema), _rename_by_position(frame))

    @property
    def _is_unmodified(self) -> bool:
        return not (self.packed or self.steps)

    def select(self, columns: Sequence[str]) -> SparkDataset:
        if not self._is_unmodified:
            return self.map(partial(batching.select_columns, list(columns)))
        selected = self.source.select(*(str(self.schema.names().index(name)) for name in columns))
        return SparkDataset(
            pl.Schema({name: self.schema[name] for name in columns}), _rename_by_position(selected)
        )

    def map(self, function: BatchFunction) -> SparkDataset:
        for name, dtype in self.schema.items():
            if dtype == pl.Object:
                raise HushlakeError(f"Column {name!r} has a type that only Spark reads. Cast it to a string.")
        schema = batching.infer_output_schema(function, self.schema)
        return replace(
            self,
            schema=schema,
            source_schema=self.source_schema or self.schema,
            steps=(*self.steps, function),
        )

    def map_by_key(self, keys: Sequence[str], function: BatchFunction) -> SparkDataset:
        return self._shuffle(self._to_chunks(self._create_partitioner(keys))).map(function)

    def map_by_key_with(self, other: SparkDataset, key: str, function: BatchFunction) -> SparkDataset:
        """`map_by_key` on the rows of both, which have one schema."""
        partitioner = self._create_partitioner([key])
        return self._shuffle(self._to_chunks(partitioner).union(other._to_chunks(partitioner))).map(function)

    def add_row_numbers(self, name: str) -> SparkDataset:
        rows = _rename_by_position(self.to_native()).select("*", sql.monotonically_increasing_id())
        return SparkDataset(pl.Schema({**self.schema, name: pl.Int64()}), _rename_by_position(rows))

    def restore_order(self, name: str) -> SparkDataset:
        position = str(self.schema.names().index(name))
        rows = _rename_by_position(self.to_native()).orderBy(position).drop(position)
        return SparkDataset.from_frame(
            rows.toDF(*(column_name for column_name in self.schema if column_name != name))
        )

    def collect(self) -> pl.DataFrame:
        with unwrap_worker_errors():
            chunk_rows = self._to_chunks(_to_single_chunk).collect()
        return pl.concat(
            [pl.DataFrame(schema=self.schema), *(batching.unpack(bytes(row[1])) for row in chunk_rows)]
        )

    def to_native(self) -> DataFrame:
        if self._is_unmodified:
            return self.source.toDF(*self.schema)
        schema, run = spark_types.to_spark_schema(self.schema), self._create_runner()

        def hushlake(batches: ArrowBatches) -> ArrowBatches:
            for frame in run(batches):
                for part in frame.iter_slices(65_536):  # Spark's text columns hold 2 GB a batch
                    yield from spark_types.to_spark(schema, part).to_batches()

        return self.source.mapInArrow(hushlake, schema).toDF(*self.schema)

    def _create_partitioner(self, keys: Sequence[str]) -> HashPartitioner:
        setting = self.source.sparkSession.conf.get("spark.sql.shuffle.partitions") or ""
        return HashPartitioner(list(keys), int(setting) if setting.isdecimal() else 200)

    def _shuffle(self, packed: DataFrame) -> SparkDataset:
        return SparkDataset(self.schema, packed.repartition("bucket").sortWithinPartitions("bucket"), True)

    def _to_chunks(self, split: Callable[[pl.DataFrame], Iterator[BucketChunk]]) -> DataFrame:
        run = self._create_runner()

        def hushlake(batches: ArrowBatches) -> ArrowBatches:
            for frame in run(batches):
                if chunks := list(split(frame)):
                    yield pa.record_batch(list(map(list, zip(*chunks, strict=True))), _ARROW_CHUNK_SCHEMA)

        return self.source.mapInArrow(hushlake, CHUNK_SCHEMA)

    def _create_runner(self) -> Callable[[ArrowBatches], Batches]:
        """Return the fused steps as one function. It is pickled, so query plans show its name but no secret
        key.
        """
        check_logging(self.source.sparkSession)
        return partial(_run_steps, None if self.packed else self.source_schema or self.schema, self.steps)


def move_to_spark(left: Dataset, right: Dataset) -> tuple[SparkDataset, SparkDataset]:
    """Return both datasets on Spark. At least one must be there already; a local one is uploaded."""
    session = next(side for side in (left, right) if isinstance(side, SparkDataset)).source.sparkSession

    def upload(side: Dataset) -> SparkDataset:
        if isinstance(side, SparkDataset):
            return side
        packed = [(0, batching.pack(part)) for part in side.collect().iter_slices(100_000)]
        return SparkDataset(side.schema, session.createDataFrame(packed, CHUNK_SCHEMA), packed=True)

    return upload(left), upload(right)


def _run_steps(columns: pl.Schema | None, steps: Sequence[BatchFunction], batches: ArrowBatches) -> Batches:
    if columns is None:
        rows = (zip(batch[0].to_pylist(), batch[1].to_pylist(), strict=True) for batch in batches)
        frames = batching.assemble_buckets(chunk for batch in rows for chunk in batch)
    else:
        frames = (spark_types.from_spark(columns, batch) for batch in batches)
    for frame in batching.coalesce_frames(frames):
        for step in steps:
            frame = step(frame)
        yield frame


def _rename_by_position(frame: DataFrame) -> DataFrame:
    return frame.toDF(*map(str, range(len(frame.columns))))


def _to_single_chunk(frame: pl.DataFrame) -> Iterator[BucketChunk]:
    yield 0, batching.pack(frame)


def check_logging(session: SparkSession) -> None:
    if str(session.conf.get(_TRACEBACK_LOCALS_SETTING, "false")).lower() == "true":
        raise HushlakeError(
            f"{_TRACEBACK_LOCALS_SETTING} would write raw values and keys to Spark's logs. Turn it off."
        )


@contextmanager
def unwrap_worker_errors() -> Iterator[None]:
    """Raise a worker's `HushlakeError` as itself, without Spark's tracebacks."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        if match := re.search(r"^hushlake\.errors\.\w+: (.+)", str(error), re.MULTILINE):
            raise HushlakeError(match[1]) from None
        raise
