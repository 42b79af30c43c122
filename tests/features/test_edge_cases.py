"""Edge cases of window computation: keys, time zones, boundaries, extreme values and memory use."""

import math
import time
import tracemalloc
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hushlake.errors import HushlakeError
from hushlake.features.kernels import cursors
from tests.features.oracle import START, make_events, make_window_features

COUNT = make_window_features("COUNT(*) OVER w AS n")


def backfill_and_compare_online(feature_set, events):
    """Return the backfill of `events`, and assert that it equals pushing them one at a time."""
    live, result = feature_set.online(), feature_set.backfill(events)
    assert_frame_equal(pl.concat(map(live.push, events.iter_slices(1))), result, check_exact=True)
    return result


def test_numeric_and_text_keys_are_equal(tmp_path):
    for count, key in enumerate(
        [4111111111111111, "4111111111111111", 4111111111111111.0, 4111111111111111], 1
    ):
        with COUNT.online(tmp_path) as live:
            assert live.push(make_events([0], card=key)).item() == count
            assert live.read(pl.DataFrame({"card": [4111111111111111]}), START).item() == count


def test_distinct_keys_do_not_merge():
    live = COUNT.online()
    assert [
        live.push(make_events([0], card=key)).item() for key in (7, "007", 7.5, "", None, 2**62, 2**62 + 1)
    ] == [1] * 7
    pairs = make_events([0] * 4, card=["a", "ab", "b", None], shop=["b", "", "a", "ab"])
    assert (
        backfill_and_compare_online(
            make_window_features("COUNT(*) OVER (PARTITION BY card, shop ORDER BY t) AS n"), pairs
        )["n"].max()
        == 1
    )


def test_zones_and_units_do_not_matter(monkeypatch):
    monkeypatch.setenv("TZ", "America/Los_Angeles")
    time.tzset()
    try:
        feature_set, t = make_window_features("COUNT(*) OVER w AS n, hour(t) AS hour"), pl.col("t").dt
        live = feature_set.online()
        forms = [t.replace_time_zone(None), t.convert_time_zone("Asia/Kolkata"), t.cast_time_unit("ns")]
        for count, form in enumerate([*forms, t.cast_time_unit("ms")], 1):
            assert live.push(make_events([0]).with_columns(form)).row(0) == (count, 0)
            assert feature_set.backfill(make_events([0, 600, 1201]).with_columns(form))["n"].to_list() == [
                1,
                2,
                1,
            ]
        assert live.read(pl.DataFrame({"card": ["a"]}), START.replace(tzinfo=None))["n"].item() == 4
    finally:
        monkeypatch.undo()
        time.tzset()


@pytest.mark.parametrize("lateness", [-1, float("nan"), float("inf"), 1e20, "1 day", None])
def test_invalid_lateness_is_rejected(lateness):
    with pytest.raises(HushlakeError, match="lateness"):
        COUNT.online(lateness=lateness)


def test_a_far_future_event_expires_nothing(frequent_sweeps):
    live = COUNT.online(lateness=0)
    for second in range(300):
        assert live.push(make_events([second])).item() == second + 1
        if second % 10 == 3:
            live.push(make_events([10**11], card="ab"[second % 20 // 10]))
    assert live.too_late == 0


def test_a_far_future_first_event_makes_nothing_late():
    live = COUNT.online()
    assert [live.push(make_events([second])).item() for second in (10**11, 0, 1, 2)] == [1, 1, 2, 3]
    assert live.too_late == 0


@pytest.mark.parametrize(("tick", "recent", "delayed"), [(-1, 2, 0), (0, 2, 1), (1, 1, 1)])
def test_both_ends_are_included_to_the_microsecond(tick, recent, delayed):
    events = make_events([0, 600 + tick / 1e6])
    assert backfill_and_compare_online(COUNT, events)["n"][1] == recent
    frame = "RANGE BETWEEN INTERVAL 20 MINUTE PRECEDING AND INTERVAL 10 MINUTE PRECEDING"
    assert (
        backfill_and_compare_online(make_window_features("COUNT(*) OVER w AS n", frame), events)["n"][1]
        == delayed
    )


def test_too_late_event_is_counted_and_stored():
    live = COUNT.online(lateness=timedelta(minutes=1))
    live.push(make_events([300, 301, 302]))
    assert (live.push(make_events([241])).item(), live.too_late) == (1, 0)
    assert (live.push(make_events([100])).item(), live.too_late) == (1, 1)
    assert live.push(make_events([303])).item() == 6


@pytest.mark.parametrize("extreme_value", [1e15, -1e15, 1e40, 1e200, 1.7e308, math.inf, -math.inf, math.nan])
def test_expired_extreme_value_leaves_no_rounding_error(extreme_value):
    feature_set = make_window_features(
        "SUM(x) OVER w AS s, AVG(x) OVER w a, STDDEV(x) OVER w d, MIN(x) OVER w lo, MAX(x) OVER w hi"
    )
    small = np.random.default_rng(0).integers(1, 100, 60) / 100
    events = make_events(range(0, 62 * 30, 30), x=[extreme_value, extreme_value, *small])
    assert_frame_equal(
        backfill_and_compare_online(feature_set, events)[22:],
        feature_set.backfill(events[2:])[20:],
        rel_tol=1e-15,
        abs_tol=0,
    )
    assert feature_set.backfill(events)["s"][-1] == math.fsum(small[-21:])


def test_nan_and_infinity_follow_sql():
    feature_set = make_window_features(
        "SUM(x) OVER w s, MIN(x) OVER w lo, MAX(x) OVER w hi, COUNT(DISTINCT x) OVER w n"
    )
    result = backfill_and_compare_online(
        feature_set, make_events(range(6), x=[0.0, -0.0, math.inf, -math.inf, math.nan, -math.nan])
    )
    assert str(result.rows()[1:]) == str(
        [(0.0, 0.0, 0.0, 1), (math.inf, 0.0, math.inf, 2), (math.nan, -math.inf, math.inf, 3)]
        + [(math.nan, -math.inf, math.nan, 4)] * 2
    )


def test_deviation_survives_a_large_mean_and_is_zero_for_equal_values():
    feature_set = make_window_features("STDDEV(x) OVER w AS d", "ROWS 2 PRECEDING")
    assert (
        feature_set.backfill(make_events(range(50), x=1e9 + np.arange(50.0)))["d"][2:].to_list() == [1.0] * 48
    )
    assert (
        feature_set.backfill(make_events(range(50), x=[977.31, 3.07] + [0.1] * 48))["d"][4:].to_list()
        == [0.0] * 46
    )


def test_nulls_empty_windows_and_division_by_zero():
    feature_set = make_window_features(
        "COUNT(*) OVER w n, COUNT(x) OVER w m, SUM(x) OVER w s, x / s AS share"
    )
    events = make_events([0, 1, 2, None, 3], card=[None, None, "a", "a", "a"], x=[None, 2, 0, 5, 1])
    expected = [(1, 0, None, None), (2, 1, 2, 1), (1, 1, 0, None), (None,) * 4, (2, 2, 1, 1)]
    assert backfill_and_compare_online(feature_set, events).rows() == expected


@pytest.mark.parametrize("function", ["SUM(x)", "STDDEV(x)", "MIN(x)", "COUNT(DISTINCT x)"])
def test_late_and_outlier_events_do_not_move_hot_key_cursor(function):
    """The cost of a result is the number of rows that the cursor moves over, so it must barely move."""
    size = 20_000
    feature_set = make_window_features(f"{function} OVER w AS f", f"RANGE {size} PRECEDING")
    events = pl.DataFrame({"card": "a", "t": range(2 * size), "x": np.arange(2.0 * size)})
    live = feature_set.online()
    live.push(events)
    (job,) = live._state.windows[0]._states
    for timestamp in (2 * size - 5, 10**9, 10**9, 2 * size, 3):
        events.vstack(pl.DataFrame({"card": "a", "t": [timestamp], "x": 0.5}), in_place=True)
        assert_frame_equal(live.push(events[-1]), feature_set.backfill(events)[-1], rel_tol=1e-13)
        if timestamp == 3:
            break
        main = job.cursors[cursors.CURSOR_FIELDS :]
        assert abs(main[cursors.LOW] - size) < 10 and abs(main[cursors.HIGH] - 2 * size) < 10


def test_memory_stays_flat_when_every_key_goes_idle():
    feature_set = make_window_features(
        "COUNT(DISTINCT city) OVER w AS n, MAX(t) OVER w AS last", "RANGE 1000 PRECEDING"
    )
    live, peaks = feature_set.online(lateness=100), []
    tracemalloc.start()
    for start in range(0, 600_000, 10_000):
        t = pl.Series(np.arange(start, start + 10_000))
        live.push(pl.DataFrame({"card": t // 3, "t": t, "city": t.cast(pl.String)}))
        peaks.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(peaks[40:]) < 1.1 * max(peaks[:20])
    assert live.held < 80_000


def test_state_file_size_is_bounded(tmp_path, frequent_sweeps):
    feature_set, sizes = make_window_features("COUNT(*) OVER w AS n", "RANGE 100 PRECEDING"), []
    for start in range(0, 30_000, 1000):
        with feature_set.online(tmp_path, lateness=0) as live:
            live.push(pl.DataFrame({"card": "a", "t": range(start, start + 1000)}))
        sizes.append((tmp_path / "windows.sqlite").stat().st_size)
    assert sizes[-1] <= 1.2 * sizes[5]


@pytest.mark.parametrize(
    "values",
    [
        pl.Series([1e300, None, 0.5]),
        pl.Series([2**64 - 1, None, 2**64 - 2], dtype=pl.UInt64),
        pl.Series(["9" * 20, None, "9" * 19 + "8"]).cast(pl.Decimal(20, 0)),
        pl.Series(["", None, "\0"]),
        pl.Series(["é" * 40, None, "é" * 39 + "è"], dtype=pl.Categorical),
        pl.Series([True, None, False]),
        pl.Series([1, None, 2]).cast(pl.Date),
        pl.Series([1, None, 2]).cast(pl.Time),
        pl.Series([1, None, 2]).cast(pl.Duration("ms")),
        pl.Series([1, None, 2]).cast(pl.Datetime("us", "UTC")),
    ],
    ids=lambda values: str(values.dtype),
)
def test_scalar_types_as_keys_and_values(values, tmp_path):
    feature_set = make_window_features(
        "COUNT(*) OVER (PARTITION BY x ORDER BY t) n, COUNT(DISTINCT x) OVER w d, LAG(x) OVER w last"
    )
    events = make_events(range(6), x=pl.concat([values, values]))
    result = backfill_and_compare_online(feature_set, events)
    assert (result["n"].to_list(), result["d"].to_list()) == ([1, 1, 1, 2, 2, 2], [1, 1, 2, 2, 2, 2])
    assert result["last"].to_list() == events["x"].shift().to_list()
    feature_set.online(tmp_path, history=events[:3]).close()
    with feature_set.online(tmp_path) as live:
        assert_frame_equal(live.push(events[3:]), result[3:])


def test_keys_that_differ_in_one_byte_or_in_length_never_merge():
    keys = {
        "a" * before + char + "a" * after for before in range(20) for char in "\0ab" for after in range(20)
    } | {"\0" * length for length in range(300)}
    assert COUNT.backfill(make_events([0] * len(keys), card=sorted(keys)))["n"].max() == 1


def test_windows_over_dates_can_be_read():
    live = make_window_features("t, COUNT(*) OVER w AS n", "RANGE INTERVAL 1 DAY PRECEDING").online()
    live.push(pl.DataFrame({"card": ["a"], "t": [START.date()]}))
    tomorrow = START.date() + timedelta(days=1)
    assert live.read(pl.DataFrame({"card": ["a"]}), tomorrow).row(0) == (tomorrow, 1)
