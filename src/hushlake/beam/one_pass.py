"""A release with a single pass over the rows, planned before any is read, as a deferred engine requires.

With all bounds set, a later pass depends on an earlier one only for the partitions to exclude. Here every
block is summed over all partitions at once, and the excluded ones are dropped afterwards. A person's limit
then covers the dropped partitions too, so no sum's sensitivity increases.
"""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import polars as pl

from hushlake import dp
from hushlake.dp.bounding import PartialSums
from hushlake.dp.mechanism import compute_release
from hushlake.dp.plan import choose_plan
from hushlake.dp.planner import ReleasePlanner
from hushlake.dp.rows import QueryBinding
from hushlake.engines import Dataset, to_dataset
from hushlake.errors import HushlakeError
from hushlake.tables import select_column


def generate_salt() -> int:
    """Return a random salt. Call it once, when building the pipeline, so a retried bundle keeps the same
    rows.
    """
    return secrets.randbits(63)


class OnePassPlan:
    def __init__(self, query: dp.Query, schema: pl.Schema, person: str, timezone: str, salt: int) -> None:
        self._query, self._person, self._schema = query, person, schema
        self._binding = binding = QueryBinding(query, schema, person, timezone)
        planner = ReleasePlanner(query, binding)
        if planner.unbounded_sources or planner.unbounded_metrics:
            raise HushlakeError(
                "On Beam the rows are read once, so bounds cannot be chosen from them. Give each metric's "
                "bounds, and max_partitions_contributed with max_contributions_per_partition."
            )
        plan = choose_plan(planner)
        blocks = tuple(dict.fromkeys([*plan.blocks, *(block for block, _ in plan.selection_rounds)]))
        self._prepare = binding.create_preparer(())
        self.compute_sums = PartialSums(
            tuple(binding.keys),
            blocks,
            salt,
            binding.partitions,
            sample_rows=query.sample_rows,
            person_salt=salt,
        )

    def prepare_rows(self, table: pl.DataFrame) -> pl.DataFrame:
        """Cast `table` to the declared schema and prepare its rows. A value that cannot be cast is null."""
        if missing := [name for name in self._binding.columns if name not in table]:
            raise HushlakeError(f"A table has no column {missing[0]!r}, which its schema declares.")
        typed = (select_column(name).cast(self._schema[name], strict=False) for name in self._binding.columns)
        return self._prepare(table.select(typed))

    def draw_release(self, sums: Sequence[pl.DataFrame]) -> dp.Release:
        """Draws all of the release's noise."""
        merged_sums = (
            sums[0] if sums else self.compute_sums(self.prepare_rows(pl.DataFrame(schema=self._schema)))
        )
        return compute_release(
            self._query,
            self._binding,
            cast(Dataset, _PrecomputedSums(self.compute_sums, merged_sums)),
            self._person,
        )

    def compute_digest(self, sums: Sequence[pl.DataFrame]) -> bytes:
        """NOT PRIVATE: equal for equal queries and sums, however the rows were batched."""
        hashes = sums[0].filter(pl.col("total") != 0).hash_rows().sort().to_numpy() if sums else b""
        return hashlib.sha256(self._query.to_json().encode() + bytes(hashes)).digest()


def merge_sums(sums: pl.DataFrame) -> pl.DataFrame:
    return sums.group_by(pl.exclude("total")).agg(pl.col("total").sum()).select(sums.columns)


@dataclass(frozen=True, eq=False, repr=False)
class _PrecomputedSums:
    """A substitute for the `Dataset` of rows. It serves each pass from `sums`, the output of `computed`."""

    computed: PartialSums
    sums: pl.DataFrame

    def map_by_key(self, _: Any, requested: PartialSums) -> Dataset:
        block_indexes = {
            self.computed.blocks.index(block): new_index for new_index, block in enumerate(requested.blocks)
        }
        tally_indexes = {-1 - old_index: -1 - new_index for old_index, new_index in block_indexes.items()}
        cells, tally = (
            self.sums.filter(pl.col("block").is_in(list(index_map))).with_columns(
                pl.col("block").replace(index_map)
            )
            for index_map in (block_indexes, tally_indexes)
        )
        if requested.included_keys is not None:
            cells = cells.join(requested.included_keys, on=requested.keys, how="semi", nulls_equal=True)
        if requested.excluded_keys is not None:
            cells = cells.join(requested.excluded_keys, on=requested.keys, how="anti", nulls_equal=True)
        return to_dataset(pl.concat([cells, tally]))
