"""Kernel primitives that replace data-dependent branches and scalar loops. They are portable LLVM IR."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hushlake.jit import kernel
from hushlake.pii.text.tokens import Array

FEATURE_COUNT, HIDDEN_SIZE, LABEL_COUNT = 32, 16, 4  # the dimensions of the network in `score_row`


def _compile_find_lowest_bit(_: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of `bits`, which must not be 0."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


find_lowest_bit = cast(Callable[[int], int], intrinsic(_compile_find_lowest_bit))


def _compile_pack_flags(_: Any, flags: Any, start: Any) -> Any:
    """Return a bit for each non-zero byte among the 64 from `flags[start]`. `flags` must be contiguous."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        block_type, data = (
            ir.VectorType(ir.IntType(8), 64),
            context.make_array(flags)(context, builder, arguments[0]).data,
        )
        block = builder.load(
            builder.bitcast(builder.gep(data, [arguments[1]]), block_type.as_pointer()), align=1
        )
        return builder.bitcast(builder.icmp_unsigned("!=", block, block_type(None)), ir.IntType(64))

    return types.uint64(flags, types.int64), emit


_pack_flags = cast(Callable[[Array, int], int], intrinsic(_compile_pack_flags))


@kernel
def list_nonzero(flags: Array) -> Array:
    """Return the indices of the non-zero bytes of `flags`, testing 64 at a time."""
    indices, count = np.empty(len(flags), np.int64), 0
    packed_end = len(flags) // 64 * 64
    for start in range(0, packed_end, 64):
        bits = _pack_flags(flags, start)
        while bits:
            indices[np.uint64(count)] = start + find_lowest_bit(bits)
            bits &= bits - np.uint64(1)  # type: ignore[assignment]
            count += 1
    for index in range(packed_end, len(flags)):
        indices[count] = index
        count += flags[index] != 0
    return indices[:count]


def _compile_score_row(_: Any, indices: Any, row: Any, matrix: Any, weights: Any, bias: Any) -> Any:
    """Return `weights @ maximum(matrix[indices[row]].sum(0) + bias, 0)` as a tuple. Sums must fit 16 bits.

    The arrays are C-contiguous. `indices` is uint32 with FEATURE_COUNT columns, `matrix` is int8 with
    HIDDEN_SIZE columns, and `weights` is int32 with LABEL_COUNT rows.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int32, int64 = ir.IntType(32), ir.IntType(64)
        int8s, int16s, int32s = (ir.VectorType(ir.IntType(bits), HIDDEN_SIZE) for bits in (8, 16, 32))

        def load(argument: int, index: Any, item_type: Any) -> Any:
            data = context.make_array(signature.args[argument])(context, builder, arguments[argument]).data
            return builder.load(builder.gep(builder.bitcast(data, item_type.as_pointer()), [index]), align=1)

        zeros, offset = int16s(None), builder.mul(arguments[1], int64(FEATURE_COUNT))
        first_lane = builder.insert_element(zeros, builder.trunc(arguments[4], int16s.element), int32(0))
        sums = builder.shuffle_vector(first_lane, zeros, int32s(None))  # `bias` in every lane
        for column in range(FEATURE_COUNT):
            index = builder.zext(load(0, builder.add(offset, int64(column)), int32), int64)
            sums = builder.add(sums, builder.sext(load(2, index, int8s), int16s))
        activations = builder.zext(builder.select(builder.icmp_signed(">", sums, zeros), sums, zeros), int32s)
        add_lanes = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(int32, [int32s]), f"llvm.vector.reduce.add.v{HIDDEN_SIZE}i32"
        )
        products = (builder.mul(activations, load(3, int64(label), int32s)) for label in range(LABEL_COUNT))
        scores = [builder.call(add_lanes, [product]) for product in products]
        return context.make_tuple(builder, signature.return_type, scores)

    return types.UniTuple(types.int32, LABEL_COUNT)(indices, types.int64, matrix, weights, types.int64), emit


score_row = cast(Callable[..., tuple[int, int, int, int]], intrinsic(_compile_score_row))
