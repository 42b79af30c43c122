"""Compiled inner loops of contribution bounding."""

import numpy as np
from numpy.typing import NDArray

from hushlake.dp.blocks import (
    CLAMPED_SLOT,
    MAX_EXPONENT,
    MIN_EXPONENT,
    MIN_TOTAL_EXPONENT,
    MISSING_SLOT,
    NORM_BINS,
    OUTLIER_PEOPLE,
    OUTLIER_RATIO,
    TOTAL_BINS,
    TOTAL_STEPS,
    UNIT,
    ZERO_MAGNITUDE_SLOT,
)
from hushlake.jit import inline, kernel

BUCKET_COUNT = 256
_BUCKET_SHIFT = np.uint64(56)  # Keeps the top 8 bits, which index BUCKET_COUNT buckets.
_FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_PREFETCH_ROWS = 64
_MAX_HASH = np.uint64(2**64 - 1)
_L1_STEPS, _L2_STEPS = 2.0**20, 2.0**16  # The steps, or their squares, of 2**31 - 1 keys fit in an int64.
_MAX_AMOUNT = 2.0**46
_ABSOLUTE_MASK = 2**63 - 1
MAGNITUDE_CELLS = ZERO_MAGNITUDE_SLOT + 1
Ints = NDArray[np.int64]
Codes = NDArray[np.int32]
Hashes = NDArray[np.uint64]


@inline
def _hash_bits(bits: np.uint64) -> np.uint64:
    """Apply the SplitMix64 finalizer."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def _get_bucket(person: np.uint64) -> np.uint64:
    return (person * _FIBONACCI_MULTIPLIER) >> _BUCKET_SHIFT


@inline
def _select_by_rank(priorities: Hashes, count: int, rank: int, smallest: Hashes) -> np.uint64:
    """Return `sorted(priorities[:count])[rank]`. `smallest` is scratch space for `rank + 1` values."""
    if rank < 5:  # Five running minima fit in registers.
        a = b = c = d = e = _MAX_HASH
        for position in range(count):
            priority = priorities[position]
            e, d, c = min(e, max(d, priority)), min(d, max(c, priority)), min(c, max(b, priority))
            b, a = min(b, max(a, priority)), min(a, priority)
        return (a, b, c, d, e)[rank]
    smallest[: rank + 1] = _MAX_HASH
    for position in range(count):
        priority = priorities[position]
        if priority < smallest[rank]:
            for index in range(rank + 1):
                smallest[index], priority = min(smallest[index], priority), max(smallest[index], priority)
    return np.uint64(smallest[rank])


@kernel
def count_bucket_rows(people: Hashes, sizes: Ints) -> None:
    for row in range(len(people)):
        sizes[_get_bucket(people[row])] += 1


@kernel
def scatter_rows(people: Hashes, keys: Codes, cursors: Ints, people_out: Hashes, keys_out: Codes) -> None:
    """Copy rows into buckets that fit in the CPU cache. All rows of a person go to one bucket."""
    for row in range(len(people)):
        bucket = _get_bucket(people[row])
        position = np.uint64(cursors[bucket])
        cursors[bucket] += 1
        people_out[position] = people[row]
        keys_out[position] = keys[row]


@kernel
def scatter_amounts(people: Hashes, amounts: Ints, cursors: Ints, out: Ints) -> None:
    """Copy `amounts` to the positions that `scatter_rows` gives their rows."""
    for row in range(len(people)):
        bucket = _get_bucket(people[row])
        out[np.uint64(cursors[bucket])] = amounts[row]
        cursors[bucket] += 1


@kernel
def gather_rows(people: Hashes, cursors: Ints, scattered: Codes, out: Codes) -> None:
    """Copy `scattered` to `out` in the row order from before `scatter_rows`."""
    for row in range(len(people)):
        bucket = _get_bucket(people[row])
        out[row] = scattered[np.uint64(cursors[bucket])]
        cursors[bucket] += 1


@kernel
def group_people(
    people: Hashes, table: NDArray[np.uint32], ends: NDArray[np.uint32], order: NDArray[np.uint32]
) -> int:
    """Fill `order` with row indexes grouped by person, and return the number of people.

    People are numbered from 1 and compared by their full id. Person `p` has the rows `order[ends[p -
    1]:ends[p]]`. `table` is an open-addressing hash table. It and `ends` must start zeroed.
    """
    ids = np.empty(len(people) + 1, np.uint64)
    person_numbers = np.empty(len(people), np.uint32)
    mask = np.uint64(len(table) - 1)
    person_count = 0
    for row in range(len(people)):
        slot = _hash_bits(people[row]) & mask
        while table[slot] and ids[table[slot]] != people[row]:
            slot = (slot + np.uint64(1)) & mask
        if not table[slot]:
            person_count += 1
            table[slot] = person_count
            ids[person_count] = people[row]
        person_numbers[row] = table[slot]
        ends[table[slot]] += 1
    start = 0
    for person in range(1, person_count + 1):
        start, ends[person] = start + ends[person], start
    for row in range(len(people)):
        order[ends[person_numbers[row]]] = row
        ends[person_numbers[row]] += 1
    return person_count


@kernel
def compute_person_weights(
    people: Hashes,
    keys: NDArray[np.uint32],
    ends: NDArray[np.uint32],
    order: NDArray[np.uint32],
    key_hashes: Hashes,
    allowed: NDArray[np.bool_],
    scratch: Ints,
    limits: tuple[int, int, float, int, float, bool],
    tally: Ints,
) -> None:
    """Overwrite each row's entry in `keys` with the row's weight, from 0 to UNIT.

    Invariant: a person's weights depend only on that person's id and keys. They lie in at most `max_keys`
    partitions, sum to at most `max_rows` units in each, and those sums have an L1 or L2 norm of at most
    `max_norm` units. All rounding is downward.

    `tally[i]` counts the people whose norm rounds up to 2**i, and `tally[NORM_BINS]` those who lost weight.
    Without `counts_rows`, the cap of `max_rows` is no loss, because the metric counts people.
    People whose norm exceeds `outlier_norm` get no weight, and are counted in `tally[OUTLIER_PEOPLE]`.
    `scratch` has one entry per key, and is all zeros before and after the call.
    """
    max_keys, max_rows, max_norm, power, outlier_norm, counts_rows = limits
    person_keys = np.empty(len(people) + 1, np.uint32)
    priorities = np.empty(len(people), np.uint64)
    smallest = np.empty(min(max_keys, len(people)) + 1, np.uint64)
    for person in range(1, len(ends)):
        start, end, key_count = ends[person - 1], ends[person], 0
        for position in range(start, end):
            key = keys[order[position]]
            person_keys[np.uint64(key_count)] = key
            key_count += (scratch[key] == 0) & allowed[key]
            scratch[key] += allowed[key]

        is_truncated = key_count > max_keys
        if (
            is_truncated
        ):  # Keep priorities below the first excluded one, so a tie keeps fewer keys, never more.
            person_hash = _hash_bits(people[order[start]])
            for key_index in range(key_count):
                priorities[key_index] = _hash_bits(person_hash ^ key_hashes[person_keys[key_index]])
            cutoff, candidate_count, key_count = (
                _select_by_rank(priorities, key_count, max_keys, smallest),
                key_count,
                0,
            )
            for key_index in range(candidate_count):
                key, is_kept = person_keys[key_index], priorities[key_index] < cutoff
                person_keys[np.uint64(key_count)] = key
                scratch[key] *= is_kept
                key_count += is_kept

        total = 0
        for key_index in range(key_count):
            row_count = scratch[person_keys[key_index]]
            kept_rows = min(row_count, max_rows)
            is_truncated |= counts_rows and kept_rows < row_count
            total += kept_rows * kept_rows if power == 2 else kept_rows
            scratch[person_keys[key_index]] = np.uint64(UNIT * kept_rows) // np.uint64(row_count)
        norm = np.sqrt(total) if power == 2 else float(total)
        scale = 1.0 if norm <= max_norm else max_norm / norm * (1 - 1e-12)
        if norm > outlier_norm:
            scale = 0.0
            tally[OUTLIER_PEOPLE] += 1
        for position in range(start, end):
            keys[order[position]] = int(scratch[keys[order[position]]] * scale)
        for key_index in range(key_count):
            scratch[person_keys[key_index]] = 0

        if key_count:
            tally[min(int(np.ceil(np.log2(norm))), NORM_BINS - 1)] += 1
            tally[NORM_BINS] += is_truncated or norm > max_norm


@kernel
def quantize_values(values: NDArray[np.float64], weights: Codes, scale: float, out: Ints) -> None:
    """Write each value times `scale` and its row's weight to `out`, as an integer. NaN gives 0."""
    for row in range(len(values)):
        amount = values[row] * scale
        amount = min(max(amount, -_MAX_AMOUNT), _MAX_AMOUNT) if amount == amount else 0.0
        out[row] = np.rint(amount * weights[row] / UNIT)


@kernel
def add_person_totals(
    ends: NDArray[np.uint32],
    order: NDArray[np.uint32],
    keys: Codes,
    amounts: Ints,
    scratch: Ints,
    limits: tuple[float, int],
    out: Ints,
    tally: Ints,
) -> None:
    """Add each person's vector of total `amounts` per key to `out`, where UNIT represents `max_norm`.

    Invariant: what a person adds depends only on that person's rows, and has an L1 or L2 norm of at most
    UNIT. An outlier adds nothing, and is counted in `tally[OUTLIER_PEOPLE]`. Any other person with a non-zero
    vector is counted in the bin of its norm. `scratch` has a row of (total, is listed) per key, and is all
    zeros before and after the call. A total that overflows wraps around, and is bounded like any other.
    """
    max_norm, power = limits
    norm_steps = _L2_STEPS if power == 2 else _L1_STEPS
    person_keys = np.empty(len(keys) + 1, np.uint32)
    for person in range(1, len(ends)):
        key_count = 0
        for position in range(ends[person - 1], ends[person]):
            row = order[position]
            key = np.uint32(keys[row])
            person_keys[key_count] = key
            key_count += 1 - scratch[key, 1]
            scratch[key, 0] += amounts[row]
            scratch[key, 1] = 1

        largest = 0.0
        for key in person_keys[:key_count]:
            largest = max(largest, abs(float(scratch[key, 0])))
        if largest:
            total = 0
            for key in person_keys[:key_count]:  # Integers add exactly, so key order has no effect.
                steps = int(np.ceil(abs(float(scratch[key, 0])) / largest * norm_steps))
                total += steps * steps if power == 2 else steps
            norm = (np.sqrt(total) if power == 2 else total) / norm_steps * largest / TOTAL_STEPS
            if norm > OUTLIER_RATIO * max_norm:
                tally[OUTLIER_PEOPLE] += 1
            else:
                tally[min(max(int(np.ceil(np.log2(norm))) - MIN_TOTAL_EXPONENT, 0), TOTAL_BINS - 1)] += 1
                scale = UNIT / TOTAL_STEPS / max(norm, max_norm) * (1 - 1e-9)
                for key in person_keys[:key_count]:
                    out[key] += int(scratch[key, 0] * scale)
        for key in person_keys[:key_count]:
            scratch[key, 0] = scratch[key, 1] = 0


@kernel
def encode_hashes(hashes: Hashes, table: Hashes, first_rows: Ints, out: Codes) -> int:
    """Write a code for each hash to `out`, in order of first appearance, and each code's row to `first_rows`.

    Return the number of distinct hashes, or -1 if `first_rows` is too short. A row of `table` is (hash, code
    + 1).
    """
    mask, distinct_count = np.uint64(len(table) - 1), 0
    for row in range(len(hashes)):
        if row % _PREFETCH_ROWS == 0:  # Prefetch: independent loads fetch their cache lines in parallel.
            prefetched = np.uint64(0)
            for next_row in range(row, min(row + _PREFETCH_ROWS, len(hashes))):
                prefetched |= table[_hash_bits(hashes[next_row]) & mask, 1]
            out[row] = prefetched
        slot = _hash_bits(hashes[row]) & mask
        while table[slot, 1] and table[slot, 0] != hashes[row]:
            slot = (slot + np.uint64(1)) & mask
        if not table[slot, 1]:
            if distinct_count == len(first_rows):
                return -1
            first_rows[distinct_count] = row
            distinct_count += 1
            table[slot, 0], table[slot, 1] = hashes[row], distinct_count
        out[row] = table[slot, 1] - np.uint64(1)
    return distinct_count


@kernel
def compute_magnitude_cells(keys: Codes, values: NDArray[np.float64], out: Ints) -> None:
    """Write `key * MAGNITUDE_CELLS + slot` for each row, or -1 for NaN.

    The slot of a non-zero value is given by its sign and by the exponent of the next power of two.
    """
    bits = values.view(np.int64)
    for row in range(len(values)):
        exponent = (((bits[row] & _ABSOLUTE_MASK) - 1) >> 52) - 1022
        slot = 2 * (min(max(exponent, MIN_EXPONENT), MAX_EXPONENT) - MIN_EXPONENT) + (values[row] < 0)
        cell = keys[row] * MAGNITUDE_CELLS + (slot if values[row] else ZERO_MAGNITUDE_SLOT)
        out[row] = cell if values[row] == values[row] else -1


@kernel
def add_weights(keys: Codes, weights: Codes, out: Ints) -> None:
    for row in range(len(keys)):
        out[np.uint32(keys[row]), 0] += weights[row]


@kernel
def add_moments(
    keys: Codes, weights: Codes, values: NDArray[np.float64], low: float, high: float, degree: int, out: Ints
) -> None:
    """Add each row's weight to the slots of `out`, split by its value's position between `low` and `high`.

    Invariant: excluding CLAMPED_SLOT, the absolute values that a row adds sum to at most its weight. Degree 0
    uses one signed slot. Degrees 1 and 2 use the Bernstein polynomials of that degree.
    """
    width = high - low if degree else max(-low, high)
    for row in range(len(keys)):
        key, weight, value = np.uint32(keys[row]), np.int64(weights[row]), values[row]
        if value != value:
            out[key, MISSING_SLOT] += weight if degree else 0
            continue
        clamped = min(max(value, low), high)
        out[key, CLAMPED_SLOT] += weight * (clamped != value)
        if degree == 0:
            out[key, 0] += int(np.rint(weight * (clamped / width)))
            continue
        fraction = (clamped - low) / width
        upper = int(weight * fraction + 0.5)
        if degree == 1:
            out[key, 0] += weight - upper
            out[key, 1] += upper
        else:
            top = int(upper * fraction + 0.5)
            bottom = int((weight - upper) * (1 - fraction) + 0.5)
            out[key, 0] += bottom
            out[key, 1] += weight - top - bottom
            out[key, 2] += top
