"""The single-machine engine. An in-memory table, or a LazyFrame that fits in memory, is one batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import polars as pl

from hushlake.engines import batching
from hushlake.engines.batching import Batches, BatchFunction
from hushlake.engines.memory import get_memory_budget
from hushlake.tables import to_frame

if TYPE_CHECKING:
    from hushlake.engines.streamed import StreamedDataset


@dataclass(frozen=True)
class LocalDataset:
    rows: pl.LazyFrame
    in_memory: bool = True
    lazy: bool = False
    """Whether the input was a LazyFrame, in which case `to_native` returns one."""

    @classmethod
    def from_frame(cls, data: Any) -> LocalDataset:
        return cls(data, False, True) if isinstance(data, pl.LazyFrame) else cls(to_frame(data).lazy())

    @property
    def schema(self) -> pl.Schema:
        return self.rows.collect_schema()

    def select(self, columns: Sequence[str]) -> LocalDataset:
        return replace(self, rows=self.rows.select(pl.selectors.by_name(columns)))

    def map(self, function: BatchFunction) -> LocalDataset | StreamedDataset:
        frame = self.collect_if_fits()
        return self.to_streamed().map(function) if frame is None else self.with_frame(function(frame))

    def map_by_key(self, keys: Sequence[str], function: BatchFunction) -> LocalDataset | StreamedDataset:
        frame = self.collect_if_fits()
        return (
            self.to_streamed().map_by_key(keys, function)
            if frame is None
            else self.with_frame(function(frame))
        )

    def add_row_numbers(self, name: str) -> LocalDataset:
        return replace(self, rows=self.rows.with_row_index(name))

    def restore_order(self, name: str) -> LocalDataset:
        return self.with_frame(batching.sort_by_row_number(self.collect(), name).drop(name))

    def collect(self) -> pl.DataFrame:
        return self.rows.collect()

    def batches(self) -> Batches:
        return iter([self.collect()] if self.in_memory else self.rows.collect_batches())

    def to_native(self) -> pl.DataFrame | pl.LazyFrame:
        return self.rows if self.lazy else self.collect()

    def with_frame(self, frame: pl.DataFrame) -> LocalDataset:
        return LocalDataset(frame.lazy(), True, self.lazy)

    def collect_if_fits(self) -> pl.DataFrame | None:
        """Return all rows, or None as soon as they exceed the memory budget."""
        if self.in_memory:
            return self.collect()
        leading_frames, fits = batching.take_within_budget(self.batches(), get_memory_budget())
        return (
            pl.concat(leading_frames or [pl.DataFrame(schema=self.schema)], rechunk=False) if fits else None
        )

    def to_streamed(self) -> StreamedDataset:
        from hushlake.engines.streamed import StreamedDataset

        return StreamedDataset(self.schema, lambda: iter(self.rows.collect_batches()), get_memory_budget())
