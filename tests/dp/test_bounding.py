"""Compare the bounding kernels with a reference implementation, and check sensitivity on
neighbouring inputs.
"""

import math
import pickle
from collections import Counter
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushlake.dp import encoding
from hushlake.dp.blocks import (
    CLAMPED_SLOT,
    MAX_EXPONENT,
    MIN_EXPONENT,
    OUTLIER_PEOPLE,
    OUTLIER_WEIGHT,
    SCALE_BUCKETS,
    TOTAL_BINS,
    UNIT,
    ZERO_MAGNITUDE_SLOT,
    Block,
    ContributionLimit,
    ContributionSource,
    PartitionScales,
    TotalLimit,
)
from hushlake.dp.bounding import PartialSums
from hushlake.dp.hash_collisions import is_collision_free
from hushlake.dp.weights import PersonBuckets
from tests.dp.support import generate_purchases

SCHEMA = {"person": pl.Int64, "k0": pl.Int64, "v0": pl.Float64}
VALUES = st.none() | st.floats() | st.floats(-12, 12)
ROWS = st.lists(st.tuples(st.integers(0, 4), st.none() | st.integers(0, 6), VALUES), max_size=60)
LIMITS = st.builds(
    ContributionLimit,
    st.none() | st.integers(1, 9),
    st.none() | st.integers(1, 4),
    st.none() | st.floats(1, 9),
    st.sampled_from([1, 2]),
)
SCALES = PartitionScales(3, tuple((bucket, 0.5 + bucket % 4) for bucket in range(SCALE_BUCKETS)))


def hash_bits(bits):
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> shift) * factor % 2**64
    return bits ^ bits >> 31


def compute_reference_weights(people, keys, hashes, allowed, limit):
    weights = {}
    for person in set(people):
        counts = Counter(
            key for row_person, key in zip(people, keys, strict=True) if row_person == person and allowed[key]
        )
        priorities = {key: hash_bits(hash_bits(person) ^ hashes[key]) for key in counts}
        max_partitions = limit.partitions or math.inf
        kept = [
            key
            for key in counts
            if sum(priority <= priorities[key] for priority in priorities.values()) <= max_partitions
        ]
        rows = {key: min(counts[key], limit.rows or math.inf) for key in kept}
        norm = sum(count**limit.power for count in rows.values()) ** (1 / limit.power)
        scale = min(1, (limit.norm or math.inf) / norm) if rows else 0
        weights |= {(person, key): UNIT * Fraction(rows[key], counts[key]) * scale for key in kept}
    return [weights.get(cell, 0) for cell in zip(people, keys, strict=True)]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 13)), max_size=90), LIMITS, st.integers(0, 2**32))
def test_kernels_match_reference_implementation(rows, limit, seed):
    random = np.random.default_rng(seed)
    hashes, allowed = random.integers(0, 2**63, 14).astype(np.uint64), random.random(14) < 0.9
    hashes[:3] = hashes[3]  # keys that share a hash must not let a person into more partitions
    people, keys = [row[0] for row in rows], [row[1] for row in rows]
    chunks = [encoding.as_read_only(chunk) for chunk in np.array_split(np.array(people, np.uint64), 3)]
    buckets = PersonBuckets(chunks, encoding.as_read_only(np.array(keys, np.int32)))
    weights, _ = buckets.compute_row_weights(hashes, allowed, limit)
    for actual, expected in zip(
        weights, compute_reference_weights(people, keys, hashes.tolist(), allowed, limit), strict=True
    ):
        assert expected - 2.001 <= actual <= expected


def create_all_blocks(limit):
    values = {"limit": limit, "column": "v0"}
    return (
        Block("count", limit=limit),
        *(Block("moments", bounds=(-3.0, 10.0), degree=degree, **values) for degree in range(3)),
        Block("moments", ContributionSource("totals", "v0"), bounds=(-7.0, 2.0), **values),
        Block("histogram", bounds=(0.0, 5.0), edges=(0.0, 1.0, 5.0), **values),
        Block("quantiles", bounds=(0.0, 5.0), **values),
        Block("distinct", ContributionSource("values", "v0"), **values),
        Block("magnitudes", **values),
        Block("presence", **values),
        Block("logarithms", bounds=(-1.0, 3.0), degree=1, **values),
        Block("quantiles", bounds=(-5.0, 5.0), centre=2.0, linear_range=0.5, **values),
        Block("moments", bounds=(-3.0, 1.0), degree=2, scales=SCALES, centre=1.0, **values),
    )


def create_outlier_blocks(limit):
    """Return blocks in which a person's outlying contribution moves from the slots to the tally."""
    values = {"limit": limit, "column": "v0"}
    return (
        Block("totals", total_limit=TotalLimit(1.0, 1, 2.0), **values),
        Block("totals", total_limit=TotalLimit(1e-6, 2, 5e6), scales=SCALES, centre=-2.0, **values),
        Block(
            "moments", bounds=(0.0, 0.25), degree=1, outlier_norm=6, excludes_outlier_values=True, **values
        ),
    )


def sum_batches(function, *batches):
    sums = Counter()
    for batch in batches:
        for key, slot, total, block in function(batch).iter_rows():
            sums[block, key, slot] += total
    return {cell: total for cell, total in sums.items() if total}


@given(ROWS, LIMITS, st.booleans(), st.sampled_from([pl.Int64, pl.String]))
def test_person_contribution_is_within_sensitivity(rows, limit, sample, dtype):
    frame = pl.DataFrame(rows, SCHEMA, orient="row").cast({"person": dtype, "k0": dtype})
    blocks = create_all_blocks(limit)
    function = PartialSums(("k0",), blocks, salt=7, sample_rows=sample)
    with_person, without_person = (
        sum_batches(function, frame),
        sum_batches(function, frame.filter(pl.col("person").cast(pl.Int64) != 0)),
    )
    for block_index, block in enumerate(blocks):
        differences = Counter()
        for cell in with_person.keys() | without_person.keys():
            if cell[0] == block_index and (
                block.kind not in ("moments", "logarithms") or cell[2] != CLAMPED_SLOT
            ):
                differences[cell[1]] += abs(with_person.get(cell, 0) - without_person.get(cell, 0))
        steps = [step for step in differences.values() if step]
        assert sum(steps) <= limit.get_sensitivity(1) * UNIT
        assert math.hypot(*steps) <= limit.get_sensitivity(2) * UNIT * (1 + 1e-15)
        assert max(steps, default=0) <= limit.max_per_partition * UNIT
        assert len(steps) <= (limit.partitions or math.inf)


@given(ROWS, LIMITS, st.booleans())
def test_slots_and_outlier_tally_together_are_within_sensitivity(rows, limit, sample):
    frame, blocks = pl.DataFrame(rows, SCHEMA, orient="row"), create_outlier_blocks(limit)
    function = PartialSums(("k0",), blocks, salt=7, sample_rows=sample)
    difference = Counter(sum_batches(function, frame))
    difference.subtract(sum_batches(function, frame.filter(pl.col("person") != 0)))
    for index, block in enumerate(blocks):
        steps = [
            abs(step) for (i, _, slot), step in difference.items() if i == index and slot != CLAMPED_SLOT
        ]
        tally = [difference[-1 - index, None, slot] for slot in range(OUTLIER_WEIGHT + 1)]
        assert tally[OUTLIER_PEOPLE] in (0, 1)
        if tally[OUTLIER_PEOPLE]:
            assert not any(steps) and not tally[OUTLIER_WEIGHT]
        assert sum(steps) + tally[OUTLIER_WEIGHT] <= block.get_sensitivity(1) * UNIT
        assert math.hypot(*steps) <= block.get_sensitivity(2) * UNIT * (1 + 1e-15)
        if block.total_limit:
            assert sum(map(abs, tally[:TOTAL_BINS])) <= 1


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4), st.none() | st.integers(-20, 40)), max_size=40),
    st.sampled_from([1, 2]),
)
def test_person_totals_match_reference_implementation(rows, power):
    vectors = np.zeros((4, 5))
    for person, key, value in rows:
        vectors[person, key] += 0 if value is None else value - 3
    norms = np.linalg.norm(vectors, power, axis=1, keepdims=True)
    expected = (vectors / np.maximum(norms, 10.01) * (norms <= 8 * 10.01)).sum(axis=0)
    block = Block("totals", column="v0", centre=3.0, total_limit=TotalLimit(1.0, power, 10.01))
    sums = sum_batches(PartialSums(("k0",), (block,), salt=7), pl.DataFrame(rows, SCHEMA, orient="row"))
    assert [sums.get((0, key, 0), 0) / UNIT for key in range(5)] == pytest.approx(expected, abs=1e-4)


@given(st.floats(allow_nan=False, allow_infinity=False) | st.integers(-25, 60).map(lambda n: -(2.0**n)))
def test_magnitude_slot_is_that_of_the_next_power_of_two(value):
    exponents = range(MIN_EXPONENT, MAX_EXPONENT + 1)
    index = next(
        (i for i, exponent in enumerate(exponents) if abs(value) <= 2.0**exponent), len(exponents) - 1
    )
    slot = 2 * index + (value < 0) if value else ZERO_MAGNITUDE_SLOT
    frame = pl.DataFrame([(1, 0, None), (2, 3, value)], SCHEMA, orient="row")
    sums = sum_batches(PartialSums(("k0",), (Block("magnitudes", column="v0"),), salt=7), frame)
    assert {cell: total for cell, total in sums.items() if cell[0] == 0} == {(0, 3, slot): UNIT}


@given(ROWS, LIMITS, st.booleans(), st.sampled_from([pl.Int64, pl.String]))
def test_sums_are_independent_of_order_and_batching(rows, limit, sample, dtype):
    frame = pl.DataFrame(rows, SCHEMA, orient="row").cast({"person": dtype})
    function = PartialSums(
        ("k0",), create_all_blocks(limit) + create_outlier_blocks(limit), salt=7, sample_rows=sample
    )
    per_person_batches = frame.sample(fraction=1, shuffle=True, seed=1).partition_by("person")
    assert sum_batches(pickle.loads(pickle.dumps(function)), *per_person_batches) == sum_batches(
        function, frame
    )


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_sums_are_independent_of_threads_and_chunks(dtype):
    frame = (
        generate_purchases(40_000, 3000, 450_000)
        .rename({"shop": "k0", "amount": "v0"})
        .cast({"person": dtype, "k0": dtype})
    )
    function = PartialSums(("k0",), create_all_blocks(ContributionLimit(3, 2))[2:3], salt=7)
    chunked = pl.concat([frame[:170_001], frame[170_001:]], rechunk=False)
    thirds = [frame.filter(pl.col("person").hash() % 3 == part) for part in range(3)]
    assert sum_batches(function, chunked) == sum_batches(function, *thirds)


@given(ROWS, st.lists(st.tuples(LIMITS, st.integers(0, 3)), min_size=2, max_size=3), st.booleans())
def test_passes_that_share_a_cache_equal_separate_passes(rows, passes, sample):
    frame, cache = pl.DataFrame(rows, SCHEMA, orient="row").cast({"person": pl.String}), {}
    for salt, (limit, excluded_key) in enumerate([*passes, (passes[0][0], -1), (passes[0][0], -1)]):
        excluded = pl.DataFrame({"k0": [excluded_key]}, {"k0": frame["k0"].dtype})
        blocks = create_all_blocks(limit) + create_outlier_blocks(limit)
        arguments = ("k0",), blocks, salt, None, excluded, sample, 5
        assert sum_batches(PartialSums(*arguments, cache), frame) == sum_batches(
            PartialSums(*arguments), frame
        )


@pytest.mark.parametrize("dtype", [pl.String, pl.Float64])
def test_hash_collisions_do_not_change_sums(monkeypatch, dtype):
    original_hash = encoding._hash_rows
    monkeypatch.setattr(
        encoding, "_hash_rows", lambda values, salt: original_hash(values, salt) % np.uint64(11)
    )
    frame = (
        generate_purchases(12, 9, 200)
        .rename({"shop": "k0", "amount": "v0"})
        .cast({"person": dtype, "k0": dtype})
    )
    function = PartialSums(("k0",), create_all_blocks(ContributionLimit(3, 2))[:3], salt=7)
    assert encoding.encode_people(frame["person"], function.person_salt) is None
    assert sum_batches(function, frame) == sum_batches(function, *frame.partition_by("person"))


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40), st.integers(0, 5)), max_size=6), st.data())
def test_collision_check_compares_every_byte(shapes, data):
    """Texts of one length that differ in one byte, wherever it is, in sliced columns."""
    size = data.draw(st.integers(0, 40))
    texts = [
        ("a" * position + "b\0"[other % 2] + "a" * 40)[: size + (other == 40)]
        for position, other, _ in shapes
    ]
    hashes = np.array([shape[2] % 3 for shape in shapes], np.uint64)
    chunks = [pl.Series(["something else altogether", text])[1:] for text in texts]
    expected = len(set(zip(texts, hashes, strict=True))) == len(set(hashes))
    assert (
        is_collision_free(chunks, [encoding.as_read_only(chunk_hashes) for chunk_hashes in hashes[:, None]])
        == expected
    )


@pytest.mark.parametrize("width", [3, 17, 90])
def test_single_collision_is_detected_among_many_strings(width):
    numbers = pl.int_range(450_000, eager=True) % 200_000
    texts, hashes = numbers.cast(pl.String).str.zfill(width), numbers.hash().to_numpy().copy()
    assert is_collision_free([texts], [encoding.as_read_only(hashes)])
    hashes[-1] = hashes[0]
    assert not is_collision_free([texts], [encoding.as_read_only(hashes)])
