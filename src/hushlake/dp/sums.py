"""True sums, after bounding. Nothing here may reach a release without noise."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.dp.blocks import CLAMPED_SLOT, TALLY_SIZE, UNIT, Block, ContributionSource
from hushlake.dp.rows import PERSON
from hushlake.engines import Dataset
from hushlake.engines.local import LocalDataset

if TYPE_CHECKING:
    from hushlake.dp.encoded_rows import EncodedRows

Ints = NDArray[np.int64]


@dataclass(frozen=True, eq=False, repr=False)
class BlockSums:
    """One block's sums, as (keys, slot, total), and the tally of people under its limit."""

    block: Block
    keys: list[str]
    cells: pl.DataFrame
    tally: Ints

    def to_sparse(self, partitions: pl.DataFrame) -> pl.DataFrame:
        """Return rows of (partition_index, slot, total), where the index refers to `partitions`."""
        indexed_partitions = partitions.with_columns(partition_index=pl.int_range(pl.len(), dtype=pl.Int64))
        return self.cells.join(indexed_partitions, on=self.keys, nulls_equal=True).select(
            "partition_index", "slot", "total"
        )

    def to_dense(self, partitions: pl.DataFrame) -> Ints:
        """Return a matrix with one row per partition and one column per slot."""
        cells, slots = self.to_sparse(partitions), self.block.slots
        if self.block.kind == "distinct":  # a value counts once, however many people have it
            cells = cells.group_by("partition_index").agg(pl.col("total").clip(0, UNIT).sum(), slot=0)
        cells = cells.filter(pl.col("slot").is_in(slots))
        out = np.zeros((len(partitions), len(slots)), np.int64)
        out[cells["partition_index"].to_numpy(), np.searchsorted(slots, cells["slot"].to_numpy())] = cells[
            "total"
        ].to_numpy()
        return out

    def find_keys_above(self, weight: int) -> pl.DataFrame:
        totals = (
            self.cells.filter(pl.col("slot") != CLAMPED_SLOT).group_by(self.keys).agg(pl.col("total").sum())
        )
        return totals.filter(pl.col("total") > weight).select(self.keys).sort(self.keys, nulls_last=True)

    def sum_over_partitions(self, slot_count: int) -> Ints:
        """Each slot's total over all partitions."""
        return _sum_by_slot(self.cells, slot_count)


@dataclass(frozen=True, eq=False, repr=False)
class SumReader:
    """Computes block sums, with one pass over a query's prepared rows per call."""

    rows: Dataset
    keys: list[str]
    sample_rows: bool
    _person_salt: int = field(default_factory=lambda: generate_salt(), init=False)
    _cache: dict[ContributionSource, EncodedRows] = field(default_factory=dict, init=False)

    def sum_blocks(
        self,
        blocks: Sequence[Block],
        included_keys: pl.DataFrame | None,
        excluded_keys: pl.DataFrame | None = None,
    ) -> list[BlockSums]:
        from hushlake.dp.bounding import PartialSums  # numba is slow to load

        if not blocks:
            return []
        is_one_batch = isinstance(self.rows, LocalDataset) and self.rows.in_memory
        function = PartialSums(
            tuple(self.keys),
            tuple(blocks),
            generate_salt(),
            included_keys,
            excluded_keys,
            self.sample_rows,
            self._person_salt,
            self._cache if is_one_batch else None,
        )
        partial_sums = self.rows.map_by_key([PERSON], function).collect()
        sums = []
        for block_index, block in enumerate(blocks):
            cells = (
                partial_sums.filter(block=block_index).group_by(*self.keys, "slot").agg(pl.col("total").sum())
            )
            sums.append(
                BlockSums(
                    block,
                    self.keys,
                    cells,
                    _sum_by_slot(partial_sums.filter(block=-1 - block_index), TALLY_SIZE),
                )
            )
        return sums


def generate_salt() -> int:
    """Return a seed for choosing the rows to keep. Privacy holds for any salt; a new one avoids bias."""
    return secrets.randbits(63)


def _sum_by_slot(cells: pl.DataFrame, slot_count: int) -> Ints:
    out = np.zeros(slot_count, np.int64)
    np.add.at(out, cells["slot"].to_numpy(), cells["total"].to_numpy())
    return out
