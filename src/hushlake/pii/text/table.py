"""A hash table from 32-bit keys to non-zero values, that kernels can read."""

import numpy as np

from hushlake.jit import PREFETCH_DISTANCE, kernel, prefetch, step
from hushlake.pii.text.tokens import Array


def build(keys: Array, values: Array, spare: int = 2) -> Array:
    """The values of a repeated key are joined with OR."""
    table = np.zeros((1 << (len(keys) * spare).bit_length(), 2), np.int32)
    _fill(table, keys.astype(np.int32), values.astype(np.int32))
    return table


@step
def _compute_home_slot(table: Array, key: int) -> int:
    return (key * 0x9E3779B1 >> 20) & len(table) - 1


@step
def prefetch_slot(table: Array, key: int) -> None:
    prefetch(table, 2 * _compute_home_slot(table, key))


@step
def is_slot_occupied(table: Array, key: int) -> bool:
    """Return False only if `key` is absent. Unlike `find_slot`, this has no branch to mispredict."""
    return bool(table[np.uint64(_compute_home_slot(table, key)), 1])


@step
def find_slot(table: Array, key: int) -> int:
    """Return the index of `key`, or of the empty slot where it would be inserted."""
    last = len(table) - 1
    index = _compute_home_slot(table, np.int64(key))  # type: ignore[arg-type]
    while table[np.uint64(index), 1] and table[np.uint64(index), 0] != key:
        index = (index + 1) & last
    return index


@kernel
def _fill(table: Array, keys: Array, values: Array) -> None:
    for i in range(len(keys)):
        index = find_slot(table, keys[i])
        table[index, 0] = keys[i]
        table[index, 1] |= values[i]


@kernel
def lookup_rows(table: Array, rows: Array, key: int, value: int) -> None:
    """Look up column `key` of each row, and write the value, or 0, to its column `value`."""
    for i in range(len(rows)):
        prefetch_slot(table, rows[min(i + PREFETCH_DISTANCE, len(rows) - 1), key])
        rows[i, value] = table[find_slot(table, rows[i, key]), 1]
