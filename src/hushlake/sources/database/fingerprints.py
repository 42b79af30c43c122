"""Row fingerprints. A database row's `_row` is a keyed hash of its raw values.

The lake's `_row` column thus tells which source rows are stored, without masking them again, and shows
no key and no order. Fingerprints are stored: if this function changes, every row is loaded again.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl
import polars_hash
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from hushlake.workspace.keys import derive_key

type Fingerprints = NDArray[np.int64]


class Fingerprinter:
    """Computes the fingerprints of one pass over a table.

    With `numbers_duplicates`, equal rows get different fingerprints, at 8 bytes of memory for each row.
    """

    def __init__(self, key: bytes, table: str, *, numbers_duplicates: bool) -> None:
        self._key = derive_key(key, f"row fingerprints of {table}")
        self._seen_hashes = np.empty(0, np.uint64) if numbers_duplicates else None

    def compute_fingerprints(self, frame: pl.DataFrame) -> Fingerprints:
        blocks = np.zeros((frame.height, 2), "<u8")
        # A sum that omits nulls is unchanged by the order of the columns, and by an added empty one.
        blocks[:, 0] = sum(self._hash_column(values) for values in frame)
        blocks[:, 1] = self._count_earlier_duplicates(blocks[:, 0])
        # One AES block for each row makes the fast hash a pseudorandom function.
        encrypted = Cipher(algorithms.AES(self._key), modes.ECB()).encryptor().update(blocks.tobytes())
        return np.asarray(np.frombuffer(encrypted, "<u8")[::2] >> 1, np.int64)

    def _hash_column(self, values: pl.Series) -> NDArray[np.uint64]:
        seed = int.from_bytes(derive_key(self._key, values.name)[:8]) >> 1
        if values.dtype == pl.String:
            hashed = values.to_frame("text").select(polars_hash.col("text").nchash.xxh3_64(seed=seed))
            words = hashed.to_series().fill_null(0).to_numpy()
        else:
            numbers = values if values.dtype == pl.Float64 else values.to_physical().cast(pl.Int64)
            words = _mix_bits(numbers.fill_null(0).to_numpy().view(np.uint64) ^ np.uint64(seed))
        return words * values.is_not_null().to_numpy() if values.has_nulls() else words

    def _count_earlier_duplicates(self, hashes: NDArray[np.uint64]) -> NDArray[np.int64] | int:
        if (seen := self._seen_hashes) is None:
            return 0
        order, counts = np.argsort(hashes), np.empty(len(hashes), np.int64)
        ordered = hashes[order]
        starts = seen.searchsorted(ordered)
        counts_in_batch = np.arange(len(ordered)) - ordered.searchsorted(ordered)
        counts[order] = counts_in_batch + seen.searchsorted(ordered, "right") - starts
        self._seen_hashes = np.insert(seen, starts, ordered)
        return counts


def _mix_bits(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply SplitMix64's finalizer, a bijection, in place."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> shift
        words *= np.uint64(factor)
    words ^= words >> 31
    return words


class FingerprintSet:
    """Stored fingerprints, and which of them a pass over the source has matched, in 9 bytes for each."""

    def __init__(self, parts: Iterable[Fingerprints], max_count: int) -> None:
        values, count = np.empty(max_count, np.int64), 0
        for part in parts:
            values[count : count + len(part)] = part
            count += len(part)
        self._values, self._is_matched = values[:count], np.zeros(count, np.bool_)
        self._values.sort()

    def __len__(self) -> int:
        return len(self._values)

    def match(self, fingerprints: Fingerprints) -> NDArray[np.bool_]:
        """Return which of `fingerprints` are in the set, and mark them."""
        is_stored = np.zeros(len(fingerprints), np.bool_)
        if len(self._values):
            order = np.argsort(fingerprints)  # A search in order has fewer cache misses.
            indexes = self._values.searchsorted(fingerprints[order]).clip(max=len(self._values) - 1)
            is_stored[order] = is_equal = self._values[indexes] == fingerprints[order]
            self._is_matched[indexes[is_equal]] = True
        return is_stored

    def get_unmatched(self) -> Fingerprints:
        return np.setdiff1d(self._values[~self._is_matched], self._values[self._is_matched])
