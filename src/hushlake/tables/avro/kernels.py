"""Find the positions of values in Avro's binary encoding. Imports numba, so import it late.

A schema is two arrays: `nodes[node]` is (kind, size, index of its first child in `children`). Only
`skip_values` and `split_block` check their input; the other kernels read positions that those accepted.
"""

import numpy as np
from numpy.typing import NDArray

from hushlake.jit import kernel, shared_step, step
from hushlake.tables.avro.schema import ARRAY, BOOLEAN, BYTES, ENUM, FIXED, LONG, RECORD, UNION

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
INVALID = -1
_FREE_STEPS, _STEPS_PER_BYTE = 100_000, 64  # An array of nulls can claim any length in a few bytes.


@step
def _read_long(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """Return a zigzag varint and the position after it, which is `INVALID` if it is truncated or too long."""
    bits, shift = np.uint64(0), 0
    while position < end and shift < 70:
        byte = data[np.uint64(position)]
        bits |= np.uint64(byte & 127) << np.uint64(shift)
        position, shift = position + 1, shift + 7
        if byte < 128:
            return np.int64(bits >> np.uint64(1)) ^ -np.int64(bits & np.uint64(1)), position  # type: ignore[return-value]
    return 0, INVALID


@step
def _read_item_count(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """Read the header of an array's block. A negative count is followed by the block's size in bytes."""
    count, position = _read_long(data, position, end)
    return (-count, _read_long(data, position, end)[1]) if count < 0 else (count, position)


@shared_step
def _skip_value(
    data: Bytes, position: int, end: int, node: int, nodes: Ints, children: Ints, stack: Ints
) -> int:
    """Return the position after the value of `node` at `position`, or `INVALID`.

    Invariant: `stack[:depth]` holds each open record or array, and how many values it or its block has left.
    """
    start, depth, step_count = position, 0, 0
    while True:
        kind, size = nodes[node, 0], nodes[node, 1]
        if kind == FIXED:
            position += size
        elif kind in (RECORD, ARRAY):
            if depth == len(stack):
                return INVALID
            stack[depth, 0], stack[depth, 1] = node, size if kind == RECORD else 0
            depth += 1
        elif kind == BOOLEAN:
            position = position + 1 if position < end and data[position] < 2 else INVALID
        else:
            value, position = _read_long(data, position, end)
            if position == INVALID or (kind != LONG and value < 0):
                return INVALID
            if (kind in (ENUM, UNION) and value >= size) or (kind == BYTES and value > end - position):
                return INVALID
            if kind == UNION:
                node = children[nodes[node, 2] + value]
                continue
            position += value if kind == BYTES else 0
        step_count += 1
        if not start <= position <= end or step_count > _FREE_STEPS + _STEPS_PER_BYTE * (position - start):
            return INVALID
        while depth and not stack[depth - 1, 1]:
            if nodes[stack[depth - 1, 0], 0] == ARRAY:
                count, position = _read_item_count(data, position, end)
                if position == INVALID or count < 0:
                    return INVALID
                stack[depth - 1, 1] = count
            if not stack[depth - 1, 1]:
                depth -= 1
        if not depth:
            return position
        parent = stack[depth - 1, 0]
        index = nodes[parent, 1] - stack[depth - 1, 1] if nodes[parent, 0] == RECORD else 0
        node = children[nodes[parent, 2] + index]
        stack[depth - 1, 1] -= 1


@kernel
def skip_values(
    data: Bytes, starts: Ints, ends: Ints, sequence: Ints, nodes: Ints, children: Ints, stack: Ints, out: Ints
) -> None:
    """Set `out[index, row]` to the position after the values of `sequence[: index + 1]` at `starts[row]`."""
    for row in range(len(starts)):
        position = starts[row]
        for index in range(len(sequence)):
            if position != INVALID:
                position = _skip_value(data, position, ends[row], sequence[index], nodes, children, stack)
            out[index, row] = position


@kernel
def split_block(data: Bytes, node: int, nodes: Ints, children: Ints, stack: Ints, starts: Ints) -> bool:
    """Fill `starts` with the positions of consecutive values. Return whether they fill `data` exactly."""
    position = 0
    for row in range(len(starts)):
        starts[row] = position
        position = _skip_value(data, position, len(data), node, nodes, children, stack)
        if position == INVALID:
            return False
    return position == len(data)


@kernel
def split_arrays(
    data: Bytes, starts: Ints, item: int, nodes: Ints, children: Ints, stack: Ints, offsets: Ints, items: Ints
) -> None:
    """Set `offsets[row + 1]` to the item count up to that row, and fill `items` with item positions."""
    item_count = 0
    for row in range(len(starts)):
        count, position = _read_item_count(data, starts[row], len(data))
        while count:
            for _ in range(count):
                if item_count < len(items):
                    items[item_count] = position
                position = _skip_value(data, position, len(data), item, nodes, children, stack)
                item_count += 1
            count, position = _read_item_count(data, position, len(data))
        offsets[row + 1] = item_count


@kernel
def read_longs(data: Bytes, starts: Ints, values: Ints, ends: Ints) -> None:
    for row in range(len(starts)):
        values[row], ends[row] = _read_long(data, starts[row], len(data))


@kernel
def copy_ranges(data: Bytes, starts: Ints, offsets: Ints, out: Bytes) -> None:
    """Set `out[offsets[row] : offsets[row + 1]]` to the bytes at `starts[row]`."""
    for row in range(len(starts)):
        shift = starts[row] - offsets[row]
        for index in range(offsets[row], offsets[row + 1]):
            out[np.uint64(index)] = data[np.uint64(index + shift)]
