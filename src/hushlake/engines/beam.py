"""Runs batch functions on Beam. Each PCollection element is a Polars DataFrame."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import polars as pl

from hushlake.engines import batching
from hushlake.engines.batching import Batches, BucketChunk, HashPartitioner

BATCH_ROWS = 100_000
DEFAULT_BUCKET_COUNT = 64


def batch_rows(rows: Any) -> Any:
    return rows | "Batch rows" >> beam.BatchElements(BATCH_ROWS, BATCH_ROWS)


def partition_by_key(tables: Any, keys: Sequence[str], bucket_count: int = DEFAULT_BUCKET_COUNT) -> Any:
    """Repartition `tables` so that all rows with equal `keys` are in one DataFrame."""
    hashing = HashPartitioner(list(keys), bucket_count)

    def split(frames: list[pl.DataFrame]) -> Iterator[BucketChunk]:
        return hashing(pl.concat(frames))

    bucket_tables = (
        tables
        | "Batch tables" >> beam.BatchElements(BATCH_ROWS, BATCH_ROWS, element_size_fn=len)
        | "Split" >> beam.FlatMap(split).with_output_types(tuple[int, bytes])
        | beam.GroupByKey()
        | "Unpack" >> beam.MapTuple(lambda _, packed: batching.concat_packed(packed))
    )
    return bucket_tables | "Gather" >> beam.ParDo(_CoalesceBuckets())


class _CoalesceBuckets(beam.DoFn):  # type: ignore[misc]
    """Concatenates complete buckets to amortise the fixed cost per batch. Supports only the global window."""

    def start_bundle(self) -> None:
        self._buffer: list[pl.DataFrame] = []

    def process(self, table: pl.DataFrame) -> Batches:
        self._buffer.append(table)
        if sum(map(batching.estimate_bytes, self._buffer)) >= batching.BATCH_BYTES:
            yield self._flush_buffer()

    def finish_bundle(self) -> Iterator[Any]:
        if self._buffer:
            yield beam.window.GlobalWindows.windowed_value(self._flush_buffer())

    def _flush_buffer(self) -> pl.DataFrame:
        table, self._buffer = pl.concat(self._buffer), []
        return table


def fold_globally(tables: Any, fold: Callable[[pl.DataFrame], pl.DataFrame]) -> Any:
    """Reduce `tables` to one element: a list of one DataFrame, or an empty list. `fold` may run
    repeatedly.
    """

    def combine(lists: Iterable[list[pl.DataFrame]]) -> list[pl.DataFrame]:
        frames = [frame for frame_list in lists for frame in frame_list]
        return [fold(pl.concat(frames))] if frames else []

    return tables | "Wrap" >> beam.Map(lambda table: [table]) | beam.CombineGlobally(combine)
