"""Rows with their people and keys encoded, for reuse by all passes of one release."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.dp.blocks import Block
from hushlake.dp.encoding import encode_keys, hash_keys
from hushlake.dp.kernels import Codes, Hashes, Ints
from hushlake.dp.weights import PersonBuckets


class EncodedRows:
    def __init__(self, rows: pl.DataFrame, person_ids: list[Hashes], keys: Sequence[str], salt: int) -> None:
        self.rows = rows
        self.key_codes, self.key_table = encode_keys(rows.select(keys), salt)
        self.buckets = PersonBuckets(person_ids, self.key_codes)
        self._weights: dict[object, tuple[Codes, Ints]] = {}

    def compute_weights(self, block: Block, allowed: NDArray[np.bool_], salt: int) -> tuple[Codes, Ints]:
        """Return each row's weight in `block` and the tally of people. The caller must not modify them."""
        limits = block.limit, block.outlier_norm, block.source.kind != "partitions"
        # Only the choice of a person's partitions is random, so other weights are equal for all salts.
        is_random = block.limit.partitions and block.limit.partitions < len(allowed)
        cache_key = limits, allowed.tobytes(), salt if is_random else None
        if cache_key not in self._weights:
            key_hashes = hash_keys(self.key_table, salt)
            self._weights[cache_key] = self.buckets.compute_row_weights(key_hashes, allowed, *limits)
        return self._weights[cache_key]
