"""Two structures in a key's workspace: a segment tree of maxima, and a hash table of value counts."""

from hushlake.features.codes import NULL, Ints
from hushlake.jit import shared_step, step

_HASH_MULTIPLIER = -0x61C8864680B583EB  # 2**64 divided by the golden ratio, as int64


@shared_step
def update_max_tree(workspace: Ints, tree: int, capacity: int, start: int, stop: int) -> None:
    """Recompute the ancestors of leaves `start` to `stop - 1`, so that each is the maximum of its children.

    Node i is `workspace[tree + i]` and has children 2i and 2i + 1. The leaves start at node `capacity`.
    """
    low, high = (capacity + start) >> 1, (capacity + stop - 1) >> 1
    while high > 0:
        for node in range(high, max(low, 1) - 1, -1):
            workspace[tree + node] = max(workspace[tree + 2 * node], workspace[tree + 2 * node + 1])
        low, high = low >> 1, high >> 1


@shared_step
def query_max_tree(workspace: Ints, tree: int, capacity: int, start: int, stop: int) -> int:
    """Return the maximum of leaves `start` to `stop - 1`, or NULL if the range is empty."""
    maximum, low, high = NULL, capacity + start, capacity + stop
    while low < high:
        maximum = max(maximum, workspace[tree + low], workspace[tree + high - 1])
        low, high = (low + 1) >> 1, high >> 1
    return maximum


@shared_step
def update_value_count(
    workspace: Ints, table: int, capacity: int, value: int, cursor_index: int, sign: int
) -> int:
    """Add `sign` to one cursor's count of `value`. Return the change in that cursor's distinct count.

    An entry is two words: the value, and the 32-bit counts of the main (`cursor_index` 0) and spare (1)
    cursors. The table uses linear probing, is at most half full, and deletes by backward shift instead of
    tombstones.
    """
    size = 2 * capacity
    bucket = _hash_to_bucket(value, size)
    while workspace[table + 2 * bucket + 1] and workspace[table + 2 * bucket] != value:
        bucket = bucket + 1 if bucket + 1 < size else 0
    previous_count = (workspace[table + 2 * bucket + 1] >> (32 * cursor_index)) & 0xFFFFFFFF
    workspace[table + 2 * bucket] = value
    workspace[table + 2 * bucket + 1] += sign << (32 * cursor_index)
    if workspace[table + 2 * bucket + 1] == 0:
        empty_bucket = bucket
        while True:
            bucket = bucket + 1 if bucket + 1 < size else 0
            if workspace[table + 2 * bucket + 1] == 0:
                break
            initial_bucket = _hash_to_bucket(workspace[table + 2 * bucket], size)
            if (initial_bucket <= empty_bucket) + (empty_bucket < bucket) + (
                bucket < initial_bucket
            ) == 2:  # the three are in cyclic order
                workspace[table + 2 * empty_bucket] = workspace[table + 2 * bucket]
                workspace[table + 2 * empty_bucket + 1] = workspace[table + 2 * bucket + 1]
                workspace[table + 2 * bucket + 1] = 0
                empty_bucket = bucket
    return sign if previous_count == 0 or previous_count + sign == 0 else 0


@step
def _hash_to_bucket(value: int, size: int) -> int:
    mixed = (value ^ (value >> 32)) * _HASH_MULTIPLIER
    return (((mixed >> 33) & 0x7FFFFFFF) * size) >> 31
