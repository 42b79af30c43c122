"""The out-of-core local engine: rows are streamed in batches, and spilled to disk for grouping and
sorting.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

import polars as pl
from polars.io.plugins import register_io_source

from hushlake.engines import batching
from hushlake.engines.batching import Batches, BatchFunction, HashPartitioner
from hushlake.engines.spill import Spill
from hushlake.tables import select_column

_BUCKETS = 64
_BATCH_BYTES = 16 << 20


@dataclass(frozen=True, eq=False)
class StreamedDataset:
    schema: pl.Schema
    batches: Callable[[], Batches]
    budget_bytes: int
    """The maximum bytes of rows to hold in memory."""
    _spills: dict[tuple[str, ...], Spill] = field(default_factory=dict, init=False)
    """Cached for the dataset's lifetime, since a release makes several passes by the same key."""

    def select(self, columns: Sequence[str]) -> StreamedDataset:
        return self.map(partial(batching.select_columns, columns))

    def map(self, function: BatchFunction) -> StreamedDataset:
        schema = batching.infer_output_schema(function, self.schema)
        return StreamedDataset(
            schema, lambda: map(function, self._coalesce(self.batches())), self.budget_bytes
        )

    def map_by_key(self, keys: Sequence[str], function: BatchFunction) -> StreamedDataset:
        def iter_batches() -> Batches:
            partitioner = HashPartitioner(keys, _BUCKETS)
            if tuple(keys) not in self._spills:
                self._spills[tuple(keys)] = _spill(self._coalesce(self.batches()), partitioner)
            buckets = self._read_buckets(self._spills[tuple(keys)], partitioner)
            return map(function, _prefetch(self._coalesce(buckets)))

        return StreamedDataset(
            batching.infer_output_schema(function, self.schema), iter_batches, self.budget_bytes
        )

    def map_by_key_with(self, other: StreamedDataset, key: str, function: BatchFunction) -> StreamedDataset:
        """`map_by_key` on the rows of both, which have one schema."""
        both = replace(self, batches=lambda: chain(self.batches(), other.batches()))
        return both.map_by_key([key], function)

    def add_row_numbers(self, name: str) -> StreamedDataset:
        def iter_batches() -> Batches:
            row_offset = 0
            for batch in self.batches():
                yield batch.with_columns(
                    pl.int_range(row_offset, row_offset + batch.height, dtype=pl.Int64).alias(name)
                )
                row_offset += batch.height

        return StreamedDataset(pl.Schema({**self.schema, name: pl.Int64()}), iter_batches, self.budget_bytes)

    def restore_order(self, name: str) -> StreamedDataset:
        def iter_batches() -> Batches:
            frames = (frame for frame in self.batches() if frame.height)
            if (first := next(frames, None)) is None:
                return
            # The numbers are dense, so each range of them is a batch of about the same size. Every batch has
            # a chunk of every range, so both must be large to limit the number of chunks.
            range_bytes = self.budget_bytes // 8
            ranges = select_column(name) // max(
                range_bytes * first.height // batching.estimate_bytes(first), 1
            )
            spill = _spill(
                batching.coalesce_frames(chain([first], frames), range_bytes),
                partial(batching.split_by_bucket, buckets=ranges),
            )
            for rows in _prefetch(batching.concat_packed(spill.read(bucket)) for bucket in spill.sizes):
                yield batching.sort_by_row_number(rows, name)

        return replace(self, batches=iter_batches).select(
            [column_name for column_name in self.schema if column_name != name]
        )

    def collect(self) -> pl.DataFrame:
        return pl.concat([pl.DataFrame(schema=self.schema), *self.batches()])

    def to_native(self) -> pl.LazyFrame:
        def read_source(
            columns: list[str] | None, predicate: pl.Expr | None, max_rows: int | None, _: object
        ) -> Batches:
            for batch in self.batches():
                if max_rows is not None:
                    batch, max_rows = batch.head(max_rows), max(max_rows - batch.height, 0)
                batch = batch if predicate is None else batch.filter(predicate)
                yield batch if columns is None else batching.select_columns(columns, batch)
                if max_rows == 0:
                    return

        return register_io_source(read_source, schema=self.schema)

    @property
    def _batch_bytes(self) -> int:
        return min(self.budget_bytes // 4, _BATCH_BYTES)

    def _coalesce(self, frames: Batches) -> Batches:
        return batching.coalesce_frames(frames, self._batch_bytes)

    def _read_buckets(self, spill: Spill, partitioner: HashPartitioner) -> Batches:
        """Yield each bucket. Two are in memory at once, so one over half the budget is repartitioned.

        If repartitioning gives a single bucket, it holds one key's rows and is yielded as it is.
        """
        sizes = spill.sizes
        for bucket, size in sizes.items():
            if size <= self.budget_bytes // 2 or len(sizes) == 1:
                yield batching.concat_packed(spill.read(bucket))
            else:
                reseeded = replace(partitioner, seed=partitioner.seed + 1)
                rows = self._coalesce(map(batching.unpack, spill.read(bucket)))
                yield from self._read_buckets(_spill(rows, reseeded), reseeded)


def _spill(frames: Batches, split: Callable[[pl.DataFrame], Iterator[batching.BucketChunk]]) -> Spill:
    return Spill(chain.from_iterable(_prefetch(list(split(frame)) for frame in _prefetch(frames))))


def _prefetch[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Produce the next item in a background thread, because most spill steps use only one core."""
    with ThreadPoolExecutor(1) as executor:
        next_item = executor.submit(next, items, None)
        while (item := next_item.result()) is not None:
            next_item = executor.submit(next, items, None)
            yield item
