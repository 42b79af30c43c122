"""Kernels that map events to keys, and keep each key's events contiguous and sorted by time.

`keys` has one row per key, whose index is the key's slot. `store` has one row per lane (a stored int64
column), and lane 0 is the event time. A key owns CAPACITY columns of `store` starting at BASE, and the first
SIZE of them hold events.
"""

from hushlake.features.codes import NULL, Ints
from hushlake.jit import kernel, prefetch

# The columns of `keys`. PENDING is scratch space for `group_by_key`, and is 0 outside that kernel.
BASE, SIZE, CAPACITY, PENDING, HASH, SECOND_HASH, KEY_FIELDS = range(7)
_SCATTER_PREFETCH_DISTANCE = 24


@kernel
def assign_slots(
    table: Ints, keys: Ints, slot_count: int, hashes: Ints, slots: Ints, add: bool
) -> tuple[int, int]:
    """Fill `slots` from `hashes` by linear probing in `table`. Return (rows processed, slots in use).

    With `add`, an unknown key gets the next slot, and the kernel returns early when `keys` is full. Slot 0
    means "no key" and never has events.
    """
    mask, last_row = len(table) - 1, len(slots) - 1
    for row in range(len(slots)):
        prefetch(table, hashes[min(row + 16, last_row), 0] & mask)
        prefetch(keys, table[hashes[min(row + 8, last_row), 0] & mask] * KEY_FIELDS + HASH)
        bucket = hashes[row, 0] & mask
        slot = table[bucket]
        while slot and (keys[slot, HASH] != hashes[row, 0] or keys[slot, SECOND_HASH] != hashes[row, 1]):
            bucket = (bucket + 1) & mask
            slot = table[bucket]
        if slot == 0 and add:
            if slot_count == len(keys):
                return row, slot_count
            slot = table[bucket] = slot_count
            keys[slot, HASH], keys[slot, SECOND_HASH] = hashes[row, 0], hashes[row, 1]
            slot_count += 1
        slots[row] = slot
    return len(slots), slot_count


@kernel
def build_hash_table(table: Ints, keys: Ints, slot_count: int) -> None:
    """Insert slots 1 to `slot_count - 1` into the zeroed `table`, whose length is a power of two."""
    for slot in range(1, slot_count):
        bucket = keys[slot, HASH] & (len(table) - 1)
        while table[bucket]:
            bucket = (bucket + 1) & (len(table) - 1)
        table[bucket] = slot


@kernel
def is_sorted_without_nulls(times: Ints) -> bool:
    """Return whether `times` is non-decreasing and contains no NULL."""
    is_sorted = len(times) == 0 or times[0] != NULL
    for row in range(1, len(times)):
        is_sorted &= times[row - 1] <= times[row]
    return bool(is_sorted)


@kernel
def group_by_key(
    keys: Ints, slots: Ints, distinct_slots: Ints, starts: Ints, first_rows: Ints, ranks: Ints
) -> tuple[int, bool]:
    """Stable counting sort of events by slot. Return (key count, whether any key would exceed its CAPACITY).

    The events of key `distinct_slots[i]` get consecutive `ranks` from `starts[i]`, and its first event is row
    `first_rows[i]`.
    """
    run_count, exceeds_capacity = 0, False
    for row in range(len(slots)):
        distinct_slots[run_count], first_rows[run_count] = slots[row], row
        run_count += keys[slots[row], PENDING] == 0
        keys[slots[row], PENDING] += 1
    starts[0] = 0
    for run in range(run_count):
        slot = distinct_slots[run]
        exceeds_capacity |= keys[slot, SIZE] + keys[slot, PENDING] > keys[slot, CAPACITY]
        starts[run + 1] = starts[run] + keys[slot, PENDING]
        keys[slot, PENDING] = starts[run]
    for row in range(len(slots)):
        ranks[row] = keys[slots[row], PENDING]
        keys[slots[row], PENDING] += 1
    for run in range(run_count):
        keys[distinct_slots[run], PENDING] = 0
    return run_count, exceeds_capacity


@kernel
def find_insert_positions(keys: Ints, stored_times: Ints, slots: Ints, times: Ints, positions: Ints) -> bool:
    """Set `positions[i]` to the number of rows of key `slots[i]` with a time at or before `times[i]`.

    Return whether any of these keys has a later row.
    """
    has_later_rows = False
    for i in range(len(slots)):
        prefetch_slot = slots[min(i + 16, len(slots) - 1)]
        prefetch(stored_times, keys[prefetch_slot, BASE] + keys[prefetch_slot, SIZE] - 1)
        base, low, high = keys[slots[i], BASE], 0, keys[slots[i], SIZE]
        if high and stored_times[base + high - 1] > times[i]:
            has_later_rows = True
            while low < high:
                middle = (low + high) >> 1
                if stored_times[base + middle] <= times[i]:
                    low = middle + 1
                else:
                    high = middle
        positions[i] = high
    return has_later_rows


@kernel
def scatter_values(values: Ints, ranks: Ints, target: Ints) -> None:
    """Set `target[ranks[i]] = values[i]`."""
    for row in range(len(ranks)):
        prefetch(target, ranks[min(row + _SCATTER_PREFETCH_DISTANCE, len(ranks) - 1)])
        target[ranks[row]] = values[row]


@kernel
def gather_values(values: Ints, ranks: Ints, target: Ints) -> None:
    """Set `target[i] = values[ranks[i]]`."""
    for row in range(len(ranks)):
        prefetch(values, ranks[min(row + _SCATTER_PREFETCH_DISTANCE, len(ranks) - 1)])
        target[row] = values[ranks[row]]


@kernel
def merge_events(keys: Ints, store: Ints, runs: tuple[Ints, Ints, Ints], lanes: Ints) -> None:
    """Merge ranked events into their keys' rows, and record each event's position within its key.

    Rows stay sorted by time, and a new event follows stored events of the same time. The merge runs backwards
    in place, so each key must already have enough CAPACITY.
    """
    slots, starts, positions = runs
    for run in range(len(slots)):
        prefetch_slot = slots[min(run + 8, len(slots) - 1)]
        for lane in range(len(store)):
            prefetch(store, lane * store.shape[1] + keys[prefetch_slot, BASE] + keys[prefetch_slot, SIZE])
        base, unmerged_count = keys[slots[run], BASE], keys[slots[run], SIZE]
        keys[slots[run], SIZE] += starts[run + 1] - starts[run]
        for event in range(starts[run + 1] - 1, starts[run] - 1, -1):
            shift = event - starts[run] + 1
            while unmerged_count and store[0, base + unmerged_count - 1] > lanes[0, event]:
                unmerged_count -= 1
                for lane in range(len(store)):
                    store[lane, base + unmerged_count + shift] = store[lane, base + unmerged_count]
            positions[event] = unmerged_count + shift - 1
            for lane in range(len(store)):
                store[lane, base + unmerged_count + shift - 1] = lanes[lane, event]


@kernel
def relocate_keys(keys: Ints, source: Ints, target: Ints, end: int, slots: Ints, capacities: Ints) -> None:
    """Copy the rows of each key in `slots` to a new region of `capacities[i]` columns in `target`, from
    `end`.
    """
    for i in range(len(slots)):
        base = keys[slots[i], BASE]
        for lane in range(len(source)):
            for row in range(keys[slots[i], SIZE]):
                target[lane, end + row] = source[lane, base + row]
        keys[slots[i], BASE], keys[slots[i], CAPACITY] = end, capacities[i]
        end += capacities[i]
