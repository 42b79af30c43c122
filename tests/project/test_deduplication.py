import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from hushlake.ingest.deduplication import DeduplicationIndex

KEY_PART = st.sampled_from([None, "", "a", "ab", "b", "bc", "c"])


@given(st.lists(st.lists(st.tuples(KEY_PART, KEY_PART), max_size=30), max_size=5))
def test_event_numbers_match_reference_dictionary(batches):
    index, numbers, count = DeduplicationIndex(["who", "id"]), {}, 0
    for batch in batches:
        expected = []
        for key in batch:
            is_new = key[1] is None or key not in numbers
            if is_new:
                numbers[key], count = count, count + 1
            expected.append((numbers[key], is_new))
        actual = index.add(pl.DataFrame(batch, {"who": pl.String, "id": pl.String}, orient="row"))
        assert list(zip(*actual, strict=True)) == expected


def test_resize_keeps_all_keys_and_hashes_are_independent():
    index = DeduplicationIndex(["who", "id"])
    events = pl.select(who=pl.int_range(200_000) // 500, id=pl.int_range(200_000) % 500)
    assert all(index.add(part)[1].all() for part in events.iter_slices(30_000))
    numbers, is_new = index.add(events.reverse())
    assert not is_new.any() and numbers.tolist() == list(range(200_000))[::-1]
    low, high = index._hashes[: index.count].T
    assert len(set(low ^ high)) == len(set(low - high)) == 200_000
