"""128-bit hashes of keys. This module imports numba, so import it lazily.

Polars' hash function wakes its thread pool, which takes longer than processing a small batch.
"""

import secrets
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, cast

import numpy as np
import polars as pl
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from hushlake.jit import kernel, step
from hushlake.tables.column_batch import (
    AnyColumn,
    NumpyColumn,
    as_int64_bits,
    as_read_only,
    as_series,
    get_validity_mask,
)
from hushlake.tables.types.text import format_keys

Int64Array = NDArray[np.int64]
# Hashes are never stored, so each process draws its own secrets, which prevents precomputed collisions.
_SECRETS = tuple(secrets.randbits(62) | 2**62 | 1 for _ in range(4))


def compute_key_hashes(columns: Sequence[AnyColumn], hashes: Int64Array, as_text: bool = True) -> None:
    """Fill `hashes` with two 64-bit words per row. Without `as_text`, 7 and "7" differ, which is faster."""
    hashes.fill(0)
    for column in columns:
        numbers, text = (
            (as_int64_bits(column), b"") if not as_text and column.dtype == pl.Int64 else _encode_keys(column)
        )
        valid = get_validity_mask(column)
        null_row_hashes = None if valid is None else hashes[~valid]
        _update_hashes(as_read_only(numbers), as_read_only(np.frombuffer(text, np.uint8)), _SECRETS, hashes)
        if valid is not None and null_row_hashes is not None:
            hashes[~valid] = null_row_hashes * _SECRETS[0] + _SECRETS[1]


def _encode_keys(column: AnyColumn) -> tuple[Int64Array, Any]:
    """Return the keys as UTF-8 in Arrow's layout: the offsets, and the concatenated bytes."""
    if isinstance(column, NumpyColumn) and column.kind in ("text", "int"):
        texts = [str(key).encode() for key in column.values.tolist()]
        return np.array([0, *accumulate(map(len, texts))]), b"".join(texts)
    array = format_keys(as_series(column)).to_arrow()
    _, offsets, data = array.buffers()
    return np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset), data or b""


def _build_multiply_fold(_: Any, a: Any, b: Any) -> Any:
    """Define the intrinsic that XORs the high and low words of the 128-bit product of `a` and `b`."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        wide, word = ir.IntType(128), ir.IntType(64)
        product = builder.mul(*(builder.zext(argument, wide) for argument in arguments))
        return builder.trunc(builder.xor(product, builder.lshr(product, wide(64))), word)

    return types.int64(types.int64, types.int64), emit


multiply_fold = cast(Callable[[int, int], int], intrinsic(_build_multiply_fold))


@step
def _load_word(text: NDArray[np.uint8], offset: int) -> int:
    """Return the little-endian 64-bit word at `offset`."""
    word = 0
    for byte in range(8):  # compiles to one load
        word |= int(np.int64(text[np.uint64(offset) + np.uint64(byte)])) << (8 * byte)
    return word


@kernel
def _update_hashes(
    numbers: Int64Array, text: NDArray[np.uint8], secret: tuple[int, ...], hashes: Int64Array
) -> None:
    """Mix one column into `hashes`, in place.

    If `numbers` has one entry per row, it holds the values. If it has one more, it holds offsets into `text`.
    A row's hash depends only on `secret` and on that row's values, in column order.
    """
    for row in range(len(hashes)):
        a, b, tail = hashes[row, 0] + secret[0], hashes[row, 1] + secret[1], numbers[row]
        if len(numbers) > len(hashes):
            offset, stop, tail = numbers[row], numbers[row + 1], 0
            while offset + 8 <= stop:
                word = _load_word(text, offset)
                a, b, offset = (
                    multiply_fold(a ^ word, secret[2]),
                    multiply_fold(b ^ word, secret[3]),
                    offset + 8,
                )
            for byte in range(offset, stop):
                tail = tail << 8 | text[byte]
            tail = tail << 8 | (stop - numbers[row]) & 0xFF
        a, b = multiply_fold(a ^ tail, secret[2]), multiply_fold(b ^ tail, secret[3])
        hashes[row, 0], hashes[row, 1] = multiply_fold(a, secret[0]), multiply_fold(b, secret[1])
