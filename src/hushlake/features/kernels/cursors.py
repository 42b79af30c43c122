"""Cursors: a range of one key's rows, with running totals that are updated as rows enter and leave it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushlake.features.codes import NULL, Ints
from hushlake.features.kernels.indexes import update_value_count
from hushlake.jit import shared_step, step

ROWS, LAG, COUNT, DISTINCT, MAX, INT_SUM, SUM, AVG, STDDEV, STDDEV_POP = range(10)

# The fields of a cursor, which covers rows LOW to HIGH - 1. TOTAL and SQUARES are double-word sums whose low
# parts follow them. For MAX, TOTAL is the maximum, and STALE is set when that value leaves the range.
# MAGNITUDE is the sum of absolute values (of squares, for STDDEV), and PEAK_MAGNITUDE its highest value.
# The main cursor also holds WORKSPACE_BASE, the key's BASE when its workspace was built, and INDEXED_ROWS,
# the number of the key's rows that the workspace covers.
LOW, HIGH, VALUE_COUNT, TOTAL, TOTAL_LOW, MAGNITUDE, PEAK_MAGNITUDE, WORKSPACE_BASE, INDEXED_ROWS, STALE = (
    range(10)
)
NAN_COUNT, POSITIVE_INF_COUNT, NEGATIVE_INF_COUNT, SQUARES, SQUARES_LOW, CURSOR_FIELDS = range(10, 16)
_SPLIT_FACTOR = 2.0**27 + 1  # Veltkamp's constant, which splits a float64 into two 26-bit halves
_VARIANCE_TOLERANCE = 2.0**-84  # relative rounding error of the variance of equal values


class AggregateState(NamedTuple):
    """The parameters and state of one aggregate.

    `cursors` holds every key's main cursor, then every key's spare cursor, and `floats` is a float64 view of
    it. Unless `is_persistent`, each key is processed once, so all keys reuse one cursor and one workspace.
    """

    function: int
    start_offset: int
    end_offset: int
    by_rows: bool
    includes_current_row: bool
    labelled: bool
    is_persistent: bool
    workspace_width: int
    cursors: Ints
    floats: NDArray[np.float64]
    workspace: Ints


def get_workspace_width(function: int, labelled: bool) -> int:
    """Return the workspace words per row.

    DISTINCT needs a hash table and MAX a segment tree. A label adds its current value and two trees of times.
    """
    return {DISTINCT: 4, MAX: 2}.get(function, 0) + 5 * labelled


@step
def _add_with_error(a: float, b: float) -> tuple[float, float]:
    """Return the rounded sum and its exact rounding error (Knuth's TwoSum)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@step
def _multiply_with_error(a: float, b: float) -> tuple[float, float]:
    """Return the rounded product and its exact rounding error (Dekker's TwoProduct)."""
    split_a, split_b = a * _SPLIT_FACTOR, b * _SPLIT_FACTOR
    a1, b1 = split_a - (split_a - a), split_b - (split_b - b)
    a2, b2, product = a - a1, b - b1, a * b
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


@step
def _add_compensated(floats: NDArray[np.float64], offset: int, value: float) -> None:
    """Add `value` to the double-word sum at `offset`. Its 106 bits add and subtract currency
    amounts exactly.
    """
    floats[offset], error = _add_with_error(floats[offset], value)
    floats[offset + 1] += error


@step
def update_totals(
    state: AggregateState, cursor: int, workspace_start: int, capacity: int, value: int, sign: int
) -> None:
    """Add `value` to the totals of the cursor at offset `cursor`, or remove it if `sign` is -1. Skip NULL."""
    cursors, floats = state.cursors, state.floats
    if value == NULL:
        return
    if state.function == DISTINCT:
        cursors[cursor + VALUE_COUNT] += update_value_count(
            state.workspace, workspace_start, capacity, value, int(2 * cursor >= len(cursors)), sign
        )
        return
    cursors[cursor + VALUE_COUNT] += sign
    if state.function >= SUM:
        number = float(np.int64(value).view(np.float64))
        if not math.isfinite(number):
            cursors[
                cursor
                + (POSITIVE_INF_COUNT if number > 0 else NEGATIVE_INF_COUNT if number < 0 else NAN_COUNT)
            ] += sign
            return
        _add_compensated(floats, cursor + TOTAL, sign * number)
        magnitude = abs(number)
        if state.function >= STDDEV:
            magnitude, error = _multiply_with_error(number, number)
            _add_compensated(floats, cursor + SQUARES, sign * magnitude)
            floats[cursor + SQUARES_LOW] += sign * error
        floats[cursor + MAGNITUDE] += sign * magnitude
        floats[cursor + PEAK_MAGNITUDE] = max(floats[cursor + PEAK_MAGNITUDE], floats[cursor + MAGNITUDE])
    elif state.function == INT_SUM:
        cursors[cursor + TOTAL] += sign * (value >> 32)
        cursors[cursor + TOTAL_LOW] += sign * (value & 0xFFFFFFFF)
    elif state.function == MAX:
        if sign > 0 and (cursors[cursor + VALUE_COUNT] == 1 or value > cursors[cursor + TOTAL]):
            cursors[cursor + TOTAL] = value
        elif sign < 0 and value >= cursors[cursor + TOTAL]:
            cursors[cursor + STALE] = 1


@step
def clear_cursor(cursors: Ints, cursor: int, position: int) -> None:
    """Reset the cursor to the empty range at row `position`. WORKSPACE_BASE and INDEXED_ROWS are
    preserved.
    """
    cursors[cursor + LOW] = cursors[cursor + HIGH] = position
    for field in range(VALUE_COUNT, WORKSPACE_BASE):
        cursors[cursor + field] = 0
    for field in range(STALE, CURSOR_FIELDS):
        cursors[cursor + field] = 0


@step
def move_cursor(
    state: AggregateState,
    cursor: int,
    workspace_start: int,
    capacity: int,
    values: Ints,
    first: int,
    low: int,
    high: int,
) -> None:
    """Move the cursor to rows `low` to `high - 1` and update its totals. Row i is `values[first + i]`."""
    start, stop = state.cursors[cursor + LOW], state.cursors[cursor + HIGH]
    if state.function >= COUNT:
        if low >= stop or high <= start or low == high:
            if state.function == DISTINCT:
                for row in range(start, stop):
                    if values[first + row] != NULL:
                        update_value_count(
                            state.workspace,
                            workspace_start,
                            capacity,
                            values[first + row],
                            int(2 * cursor >= len(state.cursors)),
                            -1,
                        )
            clear_cursor(state.cursors, cursor, low)
            start = stop = low
        for row in range(min(low, start), max(low, start)):
            update_totals(
                state, cursor, workspace_start, capacity, values[first + row], 1 if low < start else -1
            )
        for row in range(min(high, stop), max(high, stop)):
            update_totals(
                state, cursor, workspace_start, capacity, values[first + row], 1 if high > stop else -1
            )
    state.cursors[cursor + LOW], state.cursors[cursor + HIGH] = low, high


@shared_step
def move_cursor_no_inline(
    state: AggregateState,
    cursor: int,
    workspace_start: int,
    capacity: int,
    values: Ints,
    first: int,
    low: int,
    high: int,
) -> None:
    """Call `move_cursor` without inlining it, which reduces compile time on cold paths."""
    move_cursor(state, cursor, workspace_start, capacity, values, first, low, high)


@step
def compute_result(state: AggregateState, cursor: int) -> int:
    """Return the aggregate of the cursor's rows as an int64 code, or NULL if it is undefined or overflows."""
    cursors, floats, n = state.cursors, state.floats, state.cursors[cursor + VALUE_COUNT]
    if state.function <= DISTINCT:
        return int(n)
    if n < (2 if state.function == STDDEV else 1):
        return NULL
    if state.function == MAX:
        return int(cursors[cursor + TOTAL])
    if state.function == INT_SUM:
        upper = cursors[cursor + TOTAL] + (cursors[cursor + TOTAL_LOW] >> 32)
        fits = -(2**31) <= upper < 2**31
        return int((upper << 32) | (cursors[cursor + TOTAL_LOW] & 0xFFFFFFFF)) if fits else NULL
    total = floats[cursor + TOTAL]
    if (
        cursors[cursor + NAN_COUNT]
        | cursors[cursor + POSITIVE_INF_COUNT]
        | cursors[cursor + NEGATIVE_INF_COUNT]
    ):
        total = (np.inf if cursors[cursor + POSITIVE_INF_COUNT] else 0.0) - (
            np.inf if cursors[cursor + NEGATIVE_INF_COUNT] else 0.0
        )
        total = np.nan if cursors[cursor + NAN_COUNT] or state.function >= STDDEV else total
    elif math.isfinite(total):
        total, total_low = _add_with_error(total, floats[cursor + TOTAL_LOW])
        floats[cursor + TOTAL], floats[cursor + TOTAL_LOW] = total, total_low
        if state.function == AVG:
            total /= n
        elif state.function >= STDDEV:
            squares, squares_low = _add_with_error(floats[cursor + SQUARES], floats[cursor + SQUARES_LOW])
            floats[cursor + SQUARES], floats[cursor + SQUARES_LOW] = squares, squares_low
            a, a_low = _multiply_with_error(squares, float(n))
            b, b_low = _multiply_with_error(total, total)
            scaled_variance = (a - b) + ((a_low - b_low) + (squares_low * n - 2 * total * total_low))
            scaled_variance = 0.0 if scaled_variance < a * _VARIANCE_TOLERANCE else scaled_variance
            total = math.sqrt(scaled_variance / n / (n - (state.function == STDDEV)))
    return int(np.float64(total + 0.0).view(np.int64))
