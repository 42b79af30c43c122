"""The RDD back end. Workers bound and sum contributions, and the driver draws the noise once."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, islice
from typing import Any

from hushlake.engines.batching import BucketChunk, pack
from hushlake.errors import HushlakeError, require_extra
from hushlake.pipeline_dp.data_extractors import DataExtractors
from hushlake.pipeline_dp.errors import InvalidArgumentError
from hushlake.pipeline_dp.job import AggregationJob, ExtractedTable
from hushlake.pipeline_dp.pipeline_backend import Function, PipelineBackend
from hushlake.pipeline_dp.portable_encoding import PortableEncoding

_BATCH_ROWS = 200_000


class SparkRDDBackend(PipelineBackend):
    def __init__(self, sc: Any) -> None:
        require_extra("pyspark", "spark")
        self._context = sc

    def extract(self, col: Any, extractors: DataExtractors, public: Any) -> ExtractedTable:
        from pyspark.sql import SparkSession

        from hushlake.engines.spark import CHUNK_SCHEMA, SparkDataset

        keys = public.collect() if hasattr(public, "mapPartitions") else public
        encoding = PortableEncoding(extractors, None if keys is None else list(dict.fromkeys(keys)))
        packed = self._to_rdd(col).mapPartitionsWithIndex(partial(_encode_batches, encoding))
        source = SparkSession(self._context).createDataFrame(packed, CHUNK_SCHEMA)
        return ExtractedTable(
            SparkDataset(encoding.schema, source, True), encoding.decode_key, encoding.public_partitions
        )

    def answer(self, job: AggregationJob) -> Any:
        return self._context.parallelize([0], 1).flatMap(
            _DeferredResults(lambda: job.get_or_compute(self.extract)[1])
        )

    def explain(self, job: AggregationJob) -> str:
        return job.get_or_compute(self.extract)[0].explain()

    def map(self, col: Any, fn: Function, stage_name: str | None = None) -> Any:
        return self._to_rdd(col).map(fn)

    def flat_map(self, col: Any, fn: Function, stage_name: str | None = None) -> Any:
        return self._to_rdd(col).flatMap(fn)

    def filter(self, col: Any, fn: Function, stage_name: str | None = None) -> Any:
        return self._to_rdd(col).filter(fn)

    def group_by_key(self, col: Any, stage_name: str | None = None) -> Any:
        return self._to_rdd(col).groupByKey()

    def to_list(self, col: Any, stage_name: str | None = None) -> Any:
        return self._to_rdd(col).coalesce(1).glom()

    def _to_rdd(self, col: Any) -> Any:
        return col if hasattr(col, "mapPartitions") else self._context.parallelize(col)


def _encode_batches(encoding: PortableEncoding, partition: int, rows: Iterable[Any]) -> Iterator[BucketChunk]:
    rows, batch_numbers = iter(rows), count()
    while batch := list(islice(rows, _BATCH_ROWS)):
        yield 0, pack(encoding.encode_rows(batch, f"{partition}:{next(batch_numbers)}"))


class _DeferredPickleError(InvalidArgumentError, pickle.PickleError):
    """Spark propagates a `PickleError` unchanged, but wraps any other error in a traceback."""


class _DeferredResults:
    """An RDD function that is pickled as its results. Spark pickles it when an action first needs it.

    The RDD is therefore lazy but contains constants, so neither a retry nor a second action draws noise
    again.
    """

    def __init__(self, get_results: Callable[[], list[Any]]) -> None:
        self._get_results = get_results

    def __call__(self, _: object) -> list[Any]:
        return self._get_results()

    def __reduce__(self) -> tuple[Any, ...]:
        # Use another thread: Spark tracks the broadcasts of the pickle in progress in thread-local state.
        with ThreadPoolExecutor(1) as executor:
            try:
                return partial, (_return_results, executor.submit(self._get_results).result())
            except HushlakeError as error:
                raise _DeferredPickleError(str(error)) from None


def _return_results(results: list[Any], _: object) -> list[Any]:
    return results
