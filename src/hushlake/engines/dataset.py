"""The `Dataset` protocol that every engine implements."""

from collections.abc import Sequence
from typing import Any, Protocol

import polars as pl

from hushlake.engines.batching import BatchFunction


class Dataset(Protocol):
    """A table on an execution engine."""

    @property
    def schema(self) -> pl.Schema: ...

    def select(self, columns: Sequence[str]) -> Dataset:
        """Keep these columns, so that no other is read."""

    def map(self, function: BatchFunction) -> Dataset:
        """Run `function` on arbitrarily partitioned batches."""

    def map_by_key(self, keys: Sequence[str], function: BatchFunction) -> Dataset:
        """Run `function` on batches in which all rows of a key are together. The rows lose their order."""

    def add_row_numbers(self, name: str) -> Dataset:
        """Add the column `name`, whose values increase in row order."""

    def restore_order(self, name: str) -> Dataset:
        """Sort by the column `name` that `add_row_numbers` added, and drop it."""

    def collect(self) -> pl.DataFrame:
        """Bring the rows into this process."""

    def to_native(self) -> Any:
        """The rows as the engine's own table: a Polars DataFrame or LazyFrame, or a Spark DataFrame."""
