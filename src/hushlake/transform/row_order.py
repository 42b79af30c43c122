"""Keep the position of a row from revealing its pseudonymised id.

A source that is sorted by a serial id would give that id away by `_row`, `_arrival` and file order. Such rows
are stored in the order of a hash, and a file's positions are replaced by a keyed permutation of them.
"""

import numpy as np
import polars as pl
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from hushlake.catalog.table_plan import TablePlan
from hushlake.config.tables import TableConfig
from hushlake.pii.keys import derive_key
from hushlake.tables import as_text, select_column

_MIN_DISTINCT_IDS = 10
_SAMPLE_ROWS = 2000
_MIN_CORRELATION = 0.5
_HALF_BITS = 26  # A permuted position has 52 bits, so JSON's numbers hold it exactly.
_HALF_MASK = (1 << _HALF_BITS) - 1
_ROUNDS = 6


def are_ranks_correlated(one: pl.Series, other: pl.Series) -> bool:
    """Return whether two columns rise or fall together. Numbers and ids like C7 sort by their value."""
    step = len(one) // _SAMPLE_ROWS + 1
    texts = {name: as_text(values.gather_every(step)) for name, values in (("one", one), ("other", other))}
    pairs = pl.DataFrame(texts).drop_nulls()
    if min(values.n_unique() for values in pairs) < _MIN_DISTINCT_IDS:
        return False
    ranks = pairs.select(pl.all().str.pad_start(40).rank()).to_numpy()
    return bool(abs(np.corrcoef(ranks, rowvar=False)[0, 1]) > _MIN_CORRELATION)


def is_ordered_by_id(plan: TablePlan, raw: pl.DataFrame, masked: pl.DataFrame) -> bool:
    """Return whether the order of `raw` tells something about a pseudonymised key."""
    config, indexes = plan.config, pl.int_range(raw.height, eager=True)
    times = masked.get_column(config.time or "", default=None)
    is_in_time_order = times is not None and times.alias("").is_sorted()
    for name in (config.person, *plan.key_names):
        column = plan.columns.get(name or "")
        if column is None or not column.rule.keyed:
            continue
        if config.id_columns == (name,) and name == config.person:
            return True
        if (values := raw.get_column(column.source or "", default=None)) is None:
            continue
        values = values.alias("")
        # The times of events reveal their order anyway, and their ties depend on it.
        if are_ranks_correlated(indexes, values) and (not is_in_time_order or values.is_unique().all()):
            return True
    return False


def build_order_key(plan: TablePlan, masked: pl.DataFrame) -> pl.Expr:
    """Return a hash to sort by. A stable sort keeps the order among the rows of one person or id."""
    config = plan.config
    names = [config.person] if config.person and not config.is_upsert else config.id_columns
    return pl.struct(select_column(name) for name in [n for n in names if n in masked] or ["_row"]).hash()


def restore_file_positions(rows: pl.LazyFrame, key: bytes, table: str, config: TableConfig) -> pl.LazyFrame:
    """Return stored `rows` with their position in the source as `_row`."""
    return RowPermutation(key, table).restore_rows(rows) if config.has_files else rows


class RowPermutation:
    """A Feistel network over AES that maps a table's file positions to negative numbers, and back."""

    def __init__(self, key: bytes, table: str) -> None:
        secret = derive_key(key, f"row positions of {table}")[:32]
        self._cipher = Cipher(algorithms.AES(secret), modes.ECB())

    def hide_positions(self, positions: pl.Series) -> pl.Series:
        left, right = np.divmod(positions.to_numpy(), 1 << _HALF_BITS)
        for number in range(_ROUNDS):
            left, right = right, left ^ self._compute_round(number, right)
        return pl.Series(positions.name, ~(left << _HALF_BITS | right), pl.Int64)

    def restore_positions(self, stored: pl.Series) -> pl.Series:
        """Return the positions in the file. One that was stored as it is, which is never negative, stays."""
        if (values := stored.to_numpy()).min(initial=0) >= 0:
            return stored
        left, right = np.divmod(~values, 1 << _HALF_BITS)
        for number in reversed(range(_ROUNDS)):
            left, right = right ^ self._compute_round(number, left), left
        return pl.Series(stored.name, np.where(values < 0, left << _HALF_BITS | right, values), pl.Int64)

    def restore_rows(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.with_columns(
            pl.col("_row").map_batches(self.restore_positions, pl.Int64, is_elementwise=True)
        )

    def _compute_round(self, number: int, halves: NDArray[np.int64]) -> NDArray[np.int64]:
        blocks = np.stack([halves, np.full_like(halves, number)], axis=1).astype("<i8", copy=False)
        words: NDArray[np.int64] = np.frombuffer(self._cipher.encryptor().update(blocks.tobytes()), "<i8")
        return words[::2] & _HALF_MASK
