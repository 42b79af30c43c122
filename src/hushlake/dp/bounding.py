"""The only batch function that reads people's rows. It bounds contributions and returns integer
partial sums.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from hushlake.dp import kernels
from hushlake.dp.blocks import (
    BRANCHES,
    CLAMPED_SLOT,
    LEVELS,
    OUTLIER_WEIGHT,
    TOTAL_STEPS,
    VALUE_OUTLIER_RATIO,
    Block,
    ContributionSource,
)
from hushlake.dp.encoded_rows import EncodedRows
from hushlake.dp.encoding import encode_people
from hushlake.dp.kernels import Codes, Ints
from hushlake.dp.rows import PERSON
from hushlake.dp.threads import map_in_threads, split_row_ranges
from hushlake.tables.column_batch import as_read_only


@dataclass(frozen=True, eq=False)
class PartialSums:
    """Map a batch to rows of (keys, block, slot, total), which the caller sums over all batches.

    Block `-1 - n` is the tally of people under block `n`'s limit, and has null keys. A person's contribution
    to the result depends only on the salts and on that person's rows, in any order.
    """

    keys: tuple[str, ...]
    blocks: tuple[Block, ...]
    salt: int
    included_keys: pl.DataFrame | None = None
    """If set, other partitions are dropped before bounding, so they count towards no person's limit."""
    excluded_keys: pl.DataFrame | None = None
    sample_rows: bool = False
    person_salt: int = 0
    """The salt of the hashes of people. `salt` is that of the hashes of keys."""
    cache: dict[ContributionSource, EncodedRows] | None = None
    """Shared by functions that have equal `keys` and `person_salt`, and are all called on one batch."""

    def __call__(self, batch: pl.DataFrame) -> pl.DataFrame:
        parts = []
        for source in dict.fromkeys(block.source for block in self.blocks):
            indexed_blocks = [
                (block_index, block)
                for block_index, block in enumerate(self.blocks)
                if block.source == source
            ]
            encoded = self._encode_rows(batch, source, indexed_blocks[0][1].limit.rows)
            if encoded is None:  # Hash collision. Split, since a new salt would affect every other person.
                halves = batch.group_by((pl.col(PERSON).rank("dense") % 2).alias("half"))
                return pl.concat(replace(self, cache=None)(half) for _, half in halves)
            rows, key_table = encoded.rows, encoded.key_table
            allowed = self._get_allowed_mask(key_table)
            for block_index, block in indexed_blocks:
                weights, tally = encoded.compute_weights(block, allowed, self.salt)
                sums, tally = _sum_rows(block, encoded, weights, tally)
                parts.append(
                    key_table[sums["code"]].hstack(sums.drop("code")).with_columns(block=block_index)
                )
                tally_columns = {"slot": np.arange(len(tally)), "total": tally}
                if len(rows):
                    parts.append(
                        key_table.clear(len(tally))
                        .hstack(pl.DataFrame(tally_columns))
                        .with_columns(block=-1 - block_index)
                    )
        return pl.concat(parts)

    def _encode_rows(
        self, batch: pl.DataFrame, source: ContributionSource, max_rows: int | None
    ) -> EncodedRows | None:
        """Return the contributions of `source`, or None if the hashes of two people collide."""
        cache = {} if self.cache is None or self.sample_rows else self.cache
        # Without a column, every kind of source reads the whole batch.
        cache_key = source if source.column else ContributionSource()
        if cache_key not in cache:
            rows = self._get_contributions(batch, source, max_rows)
            if (person_ids := encode_people(rows[PERSON], self.person_salt)) is None:
                return None
            cache[cache_key] = EncodedRows(rows, person_ids, self.keys, self.salt)
        return cache[cache_key]

    def _get_contributions(
        self, batch: pl.DataFrame, source: ContributionSource, max_rows: int | None
    ) -> pl.DataFrame:
        group_columns = [PERSON, *self.keys]
        if source.column and source.kind == "values":
            return batch.select(*group_columns, source.column).drop_nulls(source.column).unique()
        if source.column:  # Sum in sorted order, so that row order cannot change the float total.
            values = batch.select(*group_columns, pl.col(source.column).fill_nan(None)).drop_nulls(
                source.column
            )
            return values.group_by(group_columns).agg(pl.col(source.column).sort().sum())
        return (
            self._sample_rows(batch, max_rows)
            if self.sample_rows and max_rows and source.kind == "rows"
            else batch
        )

    def _sample_rows(self, batch: pl.DataFrame, max_rows: int) -> pl.DataFrame:
        """Keep at most `max_rows` random rows of each person in each partition."""
        # Number the duplicates of a row, or they would share a hash and be kept or dropped together.
        row_hashes = batch.with_columns(repeat=pl.int_range(pl.len()).over(batch.columns)).hash_rows(
            self.salt
        )
        shuffled = batch.sort(pl.lit(row_hashes), maintain_order=True)
        return shuffled.filter(pl.int_range(pl.len()).over(PERSON, *self.keys) < max_rows)

    def _get_allowed_mask(self, key_table: pl.DataFrame) -> np.ndarray:
        indexed_keys = key_table.with_row_index("index")
        if self.included_keys is not None:
            indexed_keys = indexed_keys.join(self.included_keys, on=self.keys, how="semi", nulls_equal=True)
        if self.excluded_keys is not None:
            indexed_keys = indexed_keys.join(self.excluded_keys, on=self.keys, how="anti", nulls_equal=True)
        allowed = np.zeros(len(key_table), np.bool_)
        allowed[indexed_keys["index"].to_numpy()] = True
        return allowed


def _sum_rows(block: Block, encoded: EncodedRows, weights: Codes, tally: Ints) -> tuple[pl.DataFrame, Ints]:
    """Return the non-zero sums of `block` as rows of (code, slot, total), and its tally of people."""
    codes, key_table = encoded.key_codes, encoded.key_table
    values = _transform_values(block, encoded.rows, codes, key_table)
    if limit := block.total_limit:
        totals, tally = encoded.buckets.sum_person_totals(
            len(key_table), lambda rows: _quantize_values(values[rows], weights[rows], limit.unit), limit
        )
        return _list_nonzero_sums(totals[:, None]), tally
    if block.excludes_outlier_values:
        weights, tally = _exclude_outlier_values(block, values, weights, tally)
    return _sum_block(block, values, codes, weights, len(key_table)), tally


def _transform_values(block: Block, rows: pl.DataFrame, codes: Codes, key_table: pl.DataFrame) -> pl.Series:
    """Return the value that `block` reads from each row. Each depends only on its own row."""
    if not block.column:
        return pl.Series()
    values = rows[block.column]
    if block.kind == "presence":
        return values.clip(0, 0)
    if block.scales:
        values = pl.Series(values.to_numpy() / block.scales.compute_divisors(key_table)[codes])
    if block.centre:
        values = values - block.centre
    if block.kind == "logarithms":
        return values.abs().log(2).replace(-np.inf, None)
    return (values * (1 / block.linear_range)).arcsinh() if block.linear_range else values


def _quantize_values(values: pl.Series, weights: Codes, unit: float) -> Ints:
    """Return each weighted value as an integer, so that a person's totals do not depend on row order."""
    amounts = np.empty(len(values), np.int64)
    kernels.quantize_values(as_read_only(values.to_numpy()), weights, TOTAL_STEPS / unit, amounts)
    return amounts


def _exclude_outlier_values(
    block: Block, values: pl.Series, weights: Codes, tally: Ints
) -> tuple[Codes, Ints]:
    """Move the weight of each row with an outlying value to the tally."""
    assert block.bounds
    is_outlier = np.abs(values.to_numpy()) > VALUE_OUTLIER_RATIO * max(-block.bounds[0], block.bounds[1])
    tally = tally.copy()
    tally[OUTLIER_WEIGHT] = weights[is_outlier].sum(dtype=np.int64)
    return np.where(is_outlier, np.int32(0), weights), tally


def _sum_block(
    block: Block, values: pl.Series, codes: Codes, weights: Codes, partition_count: int
) -> pl.DataFrame:
    """Return the non-zero sums of `block` as rows of (code, slot, total)."""
    if block.kind == "magnitudes":
        return _sum_magnitudes(values, codes, weights)
    if block.kind not in ("count", "presence", "moments", "logarithms"):
        slot = values.to_frame("value").select(_build_slot_expression(block)).to_series()
        slots = pl.DataFrame({"code": codes, "slot": slot, "total": weights})
        counted = slots.filter(pl.col("total") > 0, pl.col("slot").is_not_null())
        return counted.group_by("code", "slot").agg(pl.col("total").cast(pl.Int64).sum())

    def sum_range(row_range: slice) -> Ints:
        out = np.zeros((partition_count, CLAMPED_SLOT + 1 if block.column else 1), np.int64)
        if block.column:
            start = row_range.start
            low, high = block.bounds or (0.0, 1.0)
            degree = 1 if block.kind == "presence" else block.degree
            for chunk in values[row_range].get_chunks():
                chunk_range, chunk_values = slice(start, start + len(chunk)), as_read_only(chunk.to_numpy())
                kernels.add_moments(
                    codes[chunk_range], weights[chunk_range], chunk_values, low, high, degree, out
                )
                start = chunk_range.stop
        else:
            kernels.add_weights(codes[row_range], weights[row_range], out)
        return out

    return _list_nonzero_sums(np.sum(map_in_threads(sum_range, split_row_ranges(len(codes))), axis=0))


def _sum_magnitudes(values: pl.Series, codes: Codes, weights: Codes) -> pl.DataFrame:
    cells = np.empty(len(codes), np.int64)
    kernels.compute_magnitude_cells(codes, as_read_only(values.to_numpy()), cells)
    cell, total = pl.col("cell"), pl.col("total")
    sums = pl.LazyFrame({"cell": cells, "total": weights}).group_by(cell).agg(total.cast(pl.Int64).sum())
    code, slot = cell // kernels.MAGNITUDE_CELLS, cell % kernels.MAGNITUDE_CELLS
    return sums.filter(cell >= 0, total > 0).select(code=code, slot=slot, total=total).collect()


def _list_nonzero_sums(sums: Ints) -> pl.DataFrame:
    code, slot = sums.nonzero()
    return pl.DataFrame({"code": code, "slot": slot, "total": sums[code, slot]})


def _build_slot_expression(block: Block) -> pl.Expr:
    """Return an expression for the slot that receives a row's full weight, or null if no slot does."""
    value = pl.col("value")
    if block.kind == "distinct":
        return pl.when(value.is_not_null()).then(value.hash().reinterpret(signed=True))
    value = value.fill_nan(None)
    if block.kind == "histogram":
        bin_index = pl.lit(pl.Series(block.edges[1:-1], dtype=pl.Float64)).search_sorted(value, side="right")
        return pl.when(value.is_not_null()).then(bin_index.cast(pl.Int64))
    low, high = block.tree_bounds
    leaf_count: int = BRANCHES**LEVELS
    return ((value - low) / (high - low) * leaf_count).clip(0, leaf_count - 1).cast(pl.Int64)
