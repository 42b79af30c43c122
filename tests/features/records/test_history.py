from dataclasses import replace

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from hushlake import HushlakeError
from hushlake.features.records import point_in_time, to_record_keys
from tests.features.records.cards import (
    CARDS,
    HOUR,
    HOURLY,
    NOON,
    TICK,
    WRITES,
    build_history,
    compute_current_spend,
    make_record,
)

LABELS = st.lists(st.tuples(st.sampled_from([*"abcd", None]), st.none() | st.integers(-1, 10)), max_size=12)


def build_labels(pairs):
    rows = [(card, None if tick is None else NOON + tick * TICK) for card, tick in pairs]
    return pl.DataFrame(rows, {"card": pl.String, "at": CARDS.schema["at"]}, orient="row")


@given(LABELS, WRITES, st.sampled_from([None, 3 * TICK]), st.booleans(), st.data())
def test_join_matches_replay(pairs, writes, ttl, as_written, data):
    delays = sorted(data.draw(st.lists(st.integers(0, 9), min_size=len(writes), max_size=len(writes))))
    written = pl.Series([NOON + delay * TICK for delay in delays], dtype=CARDS.schema["at"])
    labels, history = build_labels(pairs), build_history(writes).with_columns(_written_at=written)

    def compute_expected(card, at):
        seen = history.filter(pl.col("at") <= at, (pl.col("_written_at") <= at) | (not as_written))
        return compute_current_spend(seen.to_dicts(), card, at, ttl)

    spends = pl.Series([at and compute_expected(card, at) for card, at in labels.rows()], dtype=pl.Float64)
    shuffled = history.with_row_index("_arrival").sample(fraction=1, shuffle=True, seed=0)
    for form in (history, shuffled):
        joined = point_in_time(labels, form, replace(CARDS, ttl=ttl), as_written=as_written)
        assert_frame_equal(joined, labels.with_columns(spend=spends))


def test_join_matches_online_store(store):
    writes = [("a", 0, False), ("a", 0, False), ("b", 1, False), ("b", 1, True), ("b", 1, False)]
    writes += [("c", 2, False), ("a", 3, False), ("b", 4, False), ("c", 5, True)]
    group, history = replace(CARDS, ttl=2 * TICK), build_history(writes)
    for tick in range(8):
        labels = build_labels([(card, tick) for card in "abc"])
        store.put(group, history.filter(pl.col("at") == labels["at"][0]))
        served = store.get_frame(group, labels["card"], labels["at"])
        assert point_in_time(labels, history, group)["spend"].equals(served["spend"])


def test_duplicate_labels_keep_order():
    labels = build_labels([("a", 5), ("b", 0), ("a", 5), ("a", 0), ("a", 5)]).with_row_index()
    joined = point_in_time(labels, build_history([("a", 1, False), ("a", 1, False)]), CARDS)
    assert_frame_equal(joined, labels.with_columns(spend=pl.Series([0.0, None, 0.0, None, 0.0])))


def test_future_and_expired_values_are_excluded():
    labels = pl.DataFrame({"card": "a", "at": [NOON - TICK, NOON, NOON + HOUR - TICK, NOON + HOUR]})
    history = pl.DataFrame([make_record(), make_record(None), make_record(at=None)])
    assert point_in_time(labels, history, HOURLY)["spend"].to_list() == [None, 1, 1, None]


def test_backdated_value_is_excluded_until_written():
    history = pl.DataFrame([make_record(spend=1), make_record(at=NOON + TICK, spend=2)])
    history = history.with_columns(_written_at=pl.Series([NOON, NOON + HOUR]))
    labels = pl.DataFrame({"card": "a", "at": [NOON + HOUR - TICK, NOON + HOUR]})
    assert point_in_time(labels, history, CARDS, as_written=True)["spend"].to_list() == [1, 2]
    assert point_in_time(labels, history, CARDS)["spend"].to_list() == [2, 2]


def test_ids_and_times_match_in_any_form():
    history = pl.DataFrame([make_record("4111111111111111"), make_record("007")])
    times = pl.Series([NOON, NOON - TICK, NOON])
    for form in (times.dt.replace_time_zone(None), times.dt.convert_time_zone("Asia/Kolkata")):
        labels = pl.DataFrame({"^id$": [4111111111111111] * 2 + [7], "*": form.dt.cast_time_unit("ns")})
        for frame in (labels, labels.to_pandas()):
            joined = point_in_time(frame, history, CARDS, id="^id$", time="*", prefix="cards_")
            assert joined["cards_spend"].to_list() == [1, None, None]


@given(LABELS, WRITES)
def test_buckets_give_the_same_rows(pairs, writes):
    def select_bucket(frame, number):
        return frame.filter(to_record_keys(frame["card"]).hash() % 3 == number)

    labels, history = build_labels(pairs).with_row_index(), build_history(writes)
    parts = [point_in_time(select_bucket(labels, n), select_bucket(history, n), CARDS) for n in range(3)]
    assert_frame_equal(pl.concat(parts).sort("index"), point_in_time(labels, history, CARDS))


def test_invalid_arguments_are_reported():
    history = pl.DataFrame([make_record()])
    labels = history.drop("spend")
    for arguments, options, message in [
        ((history, history), {}, "prefix"),
        ((labels, labels), {}, "history called 'spend'"),
        ((labels, history), {"id": "cart"}, "Did you mean 'card'"),
        ((labels, history), {"as_written": True}, "_written_at"),
    ]:
        with pytest.raises(HushlakeError, match=message):
            point_in_time(*arguments, CARDS, **options)
