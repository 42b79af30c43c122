"""The sliding-window kernel, shared by backfill and live windows.

A key's events are sorted by time. Each aggregate keeps a cursor over them: a row range and its running
totals. For each event the cursor's ends move in either direction, so the cost is the number of rows crossed,
not the window size. A spare cursor serves events with outlying timestamps, which would otherwise move the
main cursor across a hot key's entire window and back.
"""

import numpy as np

from hushlake.features.codes import NULL, Ints
from hushlake.features.kernels.buffers import BASE, CAPACITY, KEY_FIELDS, SIZE
from hushlake.features.kernels.cursors import (
    CURSOR_FIELDS,
    DISTINCT,
    HIGH,
    INDEXED_ROWS,
    LAG,
    LOW,
    MAGNITUDE,
    MAX,
    PEAK_MAGNITUDE,
    ROWS,
    STALE,
    SUM,
    TOTAL,
    WORKSPACE_BASE,
    AggregateState,
    clear_cursor,
    compute_result,
    move_cursor,
    move_cursor_no_inline,
    update_totals,
)
from hushlake.features.kernels.indexes import query_max_tree, update_max_tree
from hushlake.jit import kernel, prefetch, shared_step, step

_SPARE_CURSOR_MIN_COST = 64  # rows to cross before the spare cursor is considered
_MIN_MAGNITUDE_RATIO = 2.0**-16


@step
def _seek_time(times: Ints, base: int, size: int, guess: int, time: int) -> int:
    """Return the key's first row at or after `time`, by exponential search from row `guess`."""
    low, high, step = guess, guess, 1
    while low > 0 and times[base + low - 1] >= time:
        high, low, step = low - 1, max(low - step, 0), 2 * step
    while high < size and times[base + high] < time:
        low, high, step = high + 1, min(high + step, size), 2 * step
    while low < high:
        middle = (low + high) >> 1
        if times[base + middle] < time:
            low = middle + 1
        else:
            high = middle
    return low


@step
def _get_move_cost(cursors: Ints, cursor: int, low: int, high: int) -> int:
    """Return the number of rows added or removed to move the cursor to the range from `low` to `high`."""
    start, stop = cursors[cursor + LOW], cursors[cursor + HIGH]
    return int(min(abs(low - start) + abs(high - stop), stop - start + high - low))


@shared_step
def _update_workspace(
    state: AggregateState,
    cursor: int,
    workspace_start: int,
    base: int,
    size: int,
    capacity: int,
    lane: Ints,
    known_times: Ints,
) -> None:
    """Index the key's rows from INDEXED_ROWS to `size` in its workspace. New labels start hidden."""
    workspace, end = state.workspace, workspace_start + capacity * state.workspace_width
    start = state.cursors[cursor + INDEXED_ROWS]
    if state.function == MAX:
        for row in range(start, size):
            workspace[workspace_start + capacity + row] = lane[base + row]
        update_max_tree(workspace, workspace_start, capacity, start, size)
    if state.labelled:
        hidden_tree, visible_tree = end - 4 * capacity, end - 2 * capacity
        for row in range(start, size):
            workspace[end - 5 * capacity + row] = lane[base + row]
            workspace[hidden_tree + capacity + row], workspace[visible_tree + capacity + row] = (
                -known_times[base + row],
                NULL,
            )  # -NULL is NULL
        update_max_tree(workspace, hidden_tree, capacity, start, size)
        update_max_tree(workspace, visible_tree, capacity, start, size)
    state.cursors[cursor + INDEXED_ROWS] = size


@shared_step
def _update_label_visibility(
    state: AggregateState,
    main_cursor: int,
    workspace_start: int,
    base: int,
    capacity: int,
    now: int,
    lane: Ints,
    revealed: Ints,
) -> None:
    """Make the labels that are known at time `now` visible, and hide all others.

    One max tree holds the negated known-at times of hidden labels, and another the known-at times of visible
    labels. Their roots therefore show whether any label must change.
    """
    workspace, end = state.workspace, workspace_start + capacity * state.workspace_width
    hidden_tree, visible_tree = end - 4 * capacity, end - 2 * capacity
    while workspace[hidden_tree + 1] >= -now or workspace[visible_tree + 1] > now:
        source, target = (
            (hidden_tree, visible_tree) if workspace[hidden_tree + 1] >= -now else (visible_tree, hidden_tree)
        )
        node = 1
        while node < capacity:
            node = 2 * node + (workspace[source + 2 * node] != workspace[source + node])
        row = node - capacity
        workspace[target + node], workspace[source + node] = -workspace[source + node], NULL
        update_max_tree(workspace, hidden_tree, capacity, row, row + 1)
        update_max_tree(workspace, visible_tree, capacity, row, row + 1)
        old, new = (
            workspace[end - 5 * capacity + row],
            (revealed if target == visible_tree else lane)[base + row],
        )
        workspace[end - 5 * capacity + row] = new
        if state.function == MAX:
            workspace[workspace_start + node] = new
            update_max_tree(workspace, workspace_start, capacity, row, row + 1)
        for cursor in (main_cursor, main_cursor + len(state.cursors) // 2):
            if old != new and state.cursors[cursor + LOW] <= row < state.cursors[cursor + HIGH]:
                for value, sign in ((old, -1), (new, 1)):
                    update_totals(state, cursor, workspace_start, capacity, value, sign)


@step
def _prefetch_keys(state: AggregateState, keys: Ints, slots: Ints, run: int, times: Ints, lane: Ints) -> None:
    """Prefetch the state of upcoming keys. In a stream, nearly every event would otherwise miss the cache."""
    far_slot, near_slot = slots[min(run + 12, len(slots) - 1)], slots[min(run + 6, len(slots) - 1)]
    for word in (0, CURSOR_FIELDS // 2, CURSOR_FIELDS - 1):
        prefetch(state.cursors, far_slot * CURSOR_FIELDS + word)
    prefetch(keys, far_slot * KEY_FIELDS)
    for row in (state.cursors[near_slot * CURSOR_FIELDS + LOW], keys[near_slot, SIZE] - 1):
        prefetch(times, keys[near_slot, BASE] + row)
        prefetch(lane, keys[near_slot, BASE] + row)


@kernel
def retract_rows(state: AggregateState, keys: Ints, slots: Ints, changed_rows: Ints, lane: Ints) -> None:
    """Remove the rows of key `slots[i]` from row `changed_rows[i]` on from its cursors and workspace.

    Call this before those rows are moved or rewritten.
    """
    for run in range(len(slots)):
        main_cursor, row = slots[run] * CURSOR_FIELDS, changed_rows[run]
        base, size, capacity = keys[slots[run], BASE], keys[slots[run], SIZE], keys[slots[run], CAPACITY]
        if row < size and state.cursors[main_cursor + WORKSPACE_BASE] == base:
            values, first = (
                (state.workspace, (base + capacity) * state.workspace_width - 5 * capacity)
                if state.labelled
                else (lane, base)
            )
            state.cursors[main_cursor + INDEXED_ROWS] = min(state.cursors[main_cursor + INDEXED_ROWS], row)
            for cursor in (main_cursor, main_cursor + len(state.cursors) // 2):
                if state.cursors[cursor + HIGH] > row:
                    low = min(state.cursors[cursor + LOW], row)
                    move_cursor_no_inline(
                        state, cursor, base * state.workspace_width, capacity, values, first, low, row
                    )


@kernel
def compute_window(
    state: AggregateState,
    keys: Ints,
    store: Ints,
    lanes: tuple[int, int, int],
    runs: tuple[Ints, Ints, Ints],
    read_time: int,
    results: Ints,
    frame_sizes: Ints,
) -> bool:
    """Fill `results`, and `frame_sizes` with COUNT(*) unless it is empty. Return whether any result is NULL.

    `runs` is (slots, starts, positions). Events `starts[i]` to `starts[i + 1] - 1` belong to key `slots[i]`.
    Event j is row `positions[j]` of its key; unless `state.is_persistent`, the events are all of the key's
    rows. If `read_time` is not NULL, the windows are evaluated at that time and exclude the current event.

    Invariant: after each event, the totals of the selected cursor cover exactly that event's frame.
    """
    slots, starts, positions = runs
    times, lane, revealed, known_times = store[0], store[lanes[0]], store[lanes[1]], store[lanes[2]]
    cursors, spare_offset, has_nulls = state.cursors, len(state.cursors) // 2, False
    for run in range(len(slots)):
        if state.is_persistent:
            _prefetch_keys(state, keys, slots, run, times, lane)
        main_cursor = slots[run] * CURSOR_FIELDS * state.is_persistent
        base, size, capacity = keys[slots[run], BASE], keys[slots[run], SIZE], keys[slots[run], CAPACITY]
        workspace_start = base * state.workspace_width * state.is_persistent
        end = workspace_start + capacity * state.workspace_width
        if cursors[main_cursor + WORKSPACE_BASE] != base:
            cursors[main_cursor + WORKSPACE_BASE], cursors[main_cursor + INDEXED_ROWS] = base, 0
            clear_cursor(cursors, main_cursor, 0)
            if cursors[main_cursor + spare_offset + HIGH]:
                clear_cursor(cursors, main_cursor + spare_offset, 0)
            for word in range(workspace_start, end):
                state.workspace[word] = (
                    0 if state.function == DISTINCT and word < workspace_start + 4 * capacity else NULL
                )
        if state.workspace_width and cursors[main_cursor + INDEXED_ROWS] < size:
            _update_workspace(state, main_cursor, workspace_start, base, size, capacity, lane, known_times)
        values, first = (state.workspace, end - 5 * capacity) if state.labelled else (lane, base)
        for event in range(starts[run], starts[run + 1]):
            position = positions[event] if state.is_persistent else event - starts[run]
            now = times[base + position] if read_time == NULL else read_time
            high = position + (state.includes_current_row and read_time == NULL)
            if state.by_rows:
                high = max(min(high, position - state.end_offset + 1), 0)
                low = max(position - state.start_offset, 0)
            else:
                if state.end_offset:
                    high = _seek_time(
                        times, base, size, cursors[main_cursor + HIGH], now - state.end_offset + 1
                    )
                low = _seek_time(times, base, size, cursors[main_cursor + LOW], now - state.start_offset)
            if state.labelled and size:
                _update_label_visibility(
                    state, main_cursor, workspace_start, base, capacity, now, lane, revealed
                )
            cursor, move_cost = main_cursor, _get_move_cost(cursors, main_cursor, low, high)
            if (
                move_cost > _SPARE_CURSOR_MIN_COST
                and _get_move_cost(cursors, main_cursor + spare_offset, low, high) < move_cost
            ):
                cursor = main_cursor + spare_offset
            move_cursor(state, cursor, workspace_start, capacity, values, first, low, high)
            if state.function >= SUM:
                # Rounding error is relative to the peak magnitude, so recompute once the large values have
                # left. That requires a value 65,536 times the others to cross the window, so it is rare.
                if (
                    not state.floats[cursor + PEAK_MAGNITUDE] * _MIN_MAGNITUDE_RATIO
                    <= state.floats[cursor + MAGNITUDE]
                    < np.inf
                ):
                    clear_cursor(cursors, cursor, low)
                    move_cursor_no_inline(state, cursor, workspace_start, capacity, values, first, low, high)
            elif state.function == MAX and cursors[cursor + STALE]:
                cursors[cursor + TOTAL], cursors[cursor + STALE] = (
                    query_max_tree(state.workspace, workspace_start, capacity, low, high),
                    0,
                )
            if state.function <= LAG:
                result = high - low if state.function == ROWS else values[first + low] if low < high else NULL
            else:
                result = compute_result(state, cursor)
            results[event] = result
            has_nulls |= result == NULL
            if len(frame_sizes):
                frame_sizes[event] = high - low
    return has_nulls
