"""Group rows by person, and bound each person's row weights or totals."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushlake.dp import kernels
from hushlake.dp.blocks import TALLY_SIZE, ContributionLimit, TotalLimit
from hushlake.dp.kernels import BUCKET_COUNT, Codes, Hashes, Ints
from hushlake.dp.threads import map_in_threads, split_row_ranges


class _Bucket(NamedTuple):
    """A range of scattered rows that holds whole people, with the outputs of `kernels.group_people`."""

    rows: slice
    ends: NDArray[np.uint32]
    order: NDArray[np.uint32]


class PersonBuckets:
    """Rows grouped by person, in buckets that fit in the CPU cache, for any number of limits."""

    def __init__(self, people: list[Hashes], keys: Codes) -> None:
        self._people = people
        self._row_ranges = [slice(*ends) for ends in pairwise(accumulate(map(len, people), initial=0))]
        sizes = np.zeros((len(people), BUCKET_COUNT), np.int64)
        map_in_threads(
            lambda chunk: kernels.count_bucket_rows(people[chunk], sizes[chunk]), range(len(people))
        )
        edges = np.concatenate([[0], sizes.sum(axis=0).cumsum()])
        self._cursors = edges[:-1] + sizes.cumsum(axis=0) - sizes
        self._ids, self._keys = np.empty(len(keys), np.uint64), np.empty_like(keys)
        self._map_chunks(
            lambda ids, cursors, rows: kernels.scatter_rows(ids, keys[rows], cursors, self._ids, self._keys)
        )
        self._order = np.empty(len(keys), np.uint32)
        buckets = [slice(*ends) for ends in pairwise(edges.tolist()) if ends[0] < ends[1]]
        thread_count = len(split_row_ranges(len(keys)))
        self._buckets_by_thread = map_in_threads(
            lambda index: list(map(self._group_people, buckets[index::thread_count])), range(thread_count)
        )

    def _map_chunks(self, function: Callable[[Hashes, Ints, slice], None]) -> None:
        """Call `function` with each chunk's person ids, first position in each bucket, and row range."""
        map_in_threads(
            lambda chunk: function(self._people[chunk], self._cursors[chunk].copy(), self._row_ranges[chunk]),
            range(len(self._people)),
        )

    def _group_people(self, rows: slice) -> _Bucket:
        ids, order = self._ids[rows], self._order[rows]
        table = np.zeros(1 << (len(ids) * 5 // 4).bit_length(), np.uint32)
        ends = np.zeros(len(ids) + 1, np.uint32)
        return _Bucket(rows, ends[: kernels.group_people(ids, table, ends, order) + 1].copy(), order)

    def _sum_in_threads(self, function: Callable[[Sequence[_Bucket]], Ints]) -> Ints:
        total: Ints = np.sum(map_in_threads(function, self._buckets_by_thread), axis=0)
        return total

    def compute_row_weights(
        self,
        key_hashes: Hashes,
        allowed: NDArray[np.bool_],
        limit: ContributionLimit,
        outlier_norm: float = math.inf,
        counts_rows: bool = True,
    ) -> tuple[Codes, Ints]:
        """Return each row's weight and the tally of people. `kernels.compute_person_weights` states the
        invariant.
        """
        norm = float(limit.norm or math.inf)
        limits = (
            limit.partitions or 2**31,
            limit.rows or 2**31,
            norm,
            limit.power,
            float(outlier_norm),
            counts_rows,
        )
        scattered, weights = np.empty_like(self._keys), np.empty_like(self._keys)

        def process_buckets(buckets: Sequence[_Bucket]) -> Ints:
            scratch, tally = np.zeros(len(allowed), np.int64), np.zeros(TALLY_SIZE, np.int64)
            for rows, ends, order in buckets:
                scattered[rows] = self._keys[rows]
                ids, codes = self._ids[rows], scattered[rows].view(np.uint32)
                kernels.compute_person_weights(
                    ids, codes, ends, order, key_hashes, allowed, scratch, limits, tally
                )
            return tally

        tally = self._sum_in_threads(process_buckets)
        self._map_chunks(
            lambda ids, cursors, rows: kernels.gather_rows(ids, cursors, scattered, weights[rows])
        )
        return weights, tally

    def sum_person_totals(
        self, key_count: int, compute_amounts: Callable[[slice], Ints], limit: TotalLimit
    ) -> tuple[Ints, Ints]:
        """Return each key's sum of bounded totals and the tally of people. `kernels.add_person_totals` states
        the invariant. `compute_amounts` returns the amounts of a range of rows.
        """
        limits, amounts = (float(limit.norm), limit.power), np.empty(len(self._keys), np.int64)
        self._map_chunks(
            lambda ids, cursors, rows: kernels.scatter_amounts(ids, compute_amounts(rows), cursors, amounts)
        )

        def process_buckets(buckets: Sequence[_Bucket]) -> Ints:
            scratch, out = np.zeros((key_count, 2), np.int64), np.zeros(key_count + TALLY_SIZE, np.int64)
            totals, tally = out[:key_count], out[key_count:]
            for rows, ends, order in buckets:
                kernels.add_person_totals(
                    ends, order, self._keys[rows], amounts[rows], scratch, limits, totals, tally
                )
            return out

        sums = self._sum_in_threads(process_buckets)
        return sums[:key_count], sums[key_count:]
