import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from hushlake.errors import HushlakeError, UnavailableError
from hushlake.features.windows import KeyedWindows
from tests.features import oracle
from tests.features.oracle import START, assert_features_equal, make_events, make_window_features

COUNT = make_window_features("COUNT(*) OVER w AS n")


def to_timestamp(count):
    return START + timedelta(seconds=count)


@pytest.mark.parametrize("seed", range(12))
def test_push_matches_backfill_of_arrived_events(seed):
    rng = np.random.default_rng(seed)
    events = oracle.generate_events(rng, 500, jitter=seed % 3 * 10, outlier_fraction=seed % 2 * 0.05)
    feature_set = oracle.build_feature_set(oracle.generate_features(rng))
    live = feature_set.online()
    for start, batch in oracle.iter_random_batches(rng, events, 90):
        assert_features_equal(live.push(batch), feature_set.backfill(events[: start + batch.height])[start:])


@pytest.mark.parametrize("seed", range(5))
def test_single_late_events_equal_brute_force(seed):
    rng = np.random.default_rng(seed)
    events, features = (
        oracle.generate_events(rng, 120, jitter=20, outlier_fraction=0.1),
        oracle.generate_features(rng),
    )
    live, rows = oracle.build_feature_set(features).online(), events.to_dicts()
    for i in range(events.height):
        oracle.assert_brute_force(live.push(events[i]), features, rows[: i + 1], [i])


@pytest.mark.parametrize("seed", range(5))
def test_expiry_and_restarts_change_nothing(seed, tmp_path, frequent_sweeps):
    rng = np.random.default_rng(seed)
    events = oracle.generate_events(rng, 600, jitter=10)
    feature_set = oracle.build_feature_set(oracle.generate_features(rng, bounded=True))
    for start, batch in oracle.iter_random_batches(rng, events, 120):
        with feature_set.online(tmp_path, lateness=10) as live:
            assert_features_equal(
                live.push(batch), feature_set.backfill(events[: start + batch.height])[start:]
            )
            assert live.too_late == 0


@pytest.mark.parametrize("seed", range(3))
def test_too_late_handling_is_unaffected_by_restarts(seed, tmp_path, frequent_sweeps):
    rng = np.random.default_rng(seed)
    events = oracle.generate_events(rng, 500, outlier_fraction=0.05)
    feature_set = oracle.build_feature_set(oracle.generate_features(rng, bounded=True))
    uninterrupted = feature_set.online(lateness=5)
    for _, batch in oracle.iter_random_batches(rng, events, 60):
        with feature_set.online(tmp_path, lateness=5) as restarted:
            assert_features_equal(restarted.push(batch), uninterrupted.push(batch))
            assert (restarted.too_late, restarted.held) == (uninterrupted.too_late, uninterrupted.held)
    assert uninterrupted.too_late > 0


@pytest.mark.parametrize("seed", range(8))
def test_warm_start_matches_uninterrupted_run(seed):
    rng = np.random.default_rng(seed)
    events = oracle.generate_events(rng, 900, jitter=5)
    feature_set = oracle.build_feature_set(oracle.generate_features(rng, bounded=True))
    history = feature_set.history(events[:800].lazy(), events["t"][800:].min()).collect()
    assert history.height < 800
    assert_features_equal(
        feature_set.online(history=history).push(events[800:]), feature_set.backfill(events)[800:]
    )


def test_history_has_only_rows_within_windows():
    events = make_events([0, 1, 399, 2, 400, 1000], card=["a", "b", "c", "a", "c", "a"], row=range(6))
    assert COUNT.history(events.lazy(), to_timestamp(1000)).collect()["row"].to_list() == [4, 5]
    lagged = make_window_features("LAG(t) OVER w AS before")
    assert lagged.history(events.lazy(), to_timestamp(1000)).collect()["row"].to_list() == [1, 3, 4, 5]


@pytest.mark.parametrize("seed", range(5))
def test_read_equals_brute_force_and_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    events, features = oracle.generate_events(rng, 150), oracle.generate_features(rng)
    feature_set = oracle.build_feature_set(features)
    live = feature_set.online(history=events[:120])
    for timestamp in map(to_timestamp, rng.integers(-10, 200, 5).tolist()):
        for key in ({"card": "a", "shop": 1}, {"card": "unseen", "shop": None}):
            rows = [*events[:120].to_dicts(), dict.fromkeys(events.columns) | key | {"t": timestamp}]
            oracle.assert_brute_force(
                live.read(pl.DataFrame([key]), timestamp), features, rows, [120], counted=False
            )
    assert_features_equal(live.push(events[120:]), feature_set.backfill(events)[120:])


def test_an_idle_card_reads_as_zero():
    feature_set = make_window_features(
        "card, COUNT(*) OVER w AS n, AVG(amount) OVER w AS mean, amount / mean AS ratio"
    )
    live, keys = feature_set.online(), pl.DataFrame({"card": ["a"]})
    assert live.read(keys, START).row(0) == ("a", 0, None, None)
    live.push(make_events([0], amount=[4.0]))
    assert live.read(keys, to_timestamp(600)).row(0) == ("a", 1, 4.0, None)
    assert live.read(keys.with_columns(amount=2), to_timestamp(600)).row(0) == ("a", 1, 4.0, 0.5)
    assert live.read(keys, to_timestamp(601)).row(0) == ("a", 0, None, None)
    with pytest.raises(HushlakeError, match="no column 'card'"):
        live.read(pl.DataFrame({"shop": [1]}), START)


@pytest.mark.parametrize("seed", range(5))
def test_revealed_labels_equal_a_backfill_that_had_them(seed, tmp_path, frequent_sweeps):
    rng = np.random.default_rng(seed)
    events = oracle.generate_events(rng, 300).unique(["card", "shop", "t"], maintain_order=True, keep="first")
    events = events.with_columns(known=pl.col("known") + timedelta(seconds=45))
    feature_set = oracle.build_feature_set(oracle.generate_features(rng, bounded=True))
    expected, live = feature_set.backfill(events), feature_set.online(tmp_path, lateness=5)
    for start, batch in oracle.iter_random_batches(rng, events, 20):
        assert_features_equal(live.push(batch.drop("fraud", "known")), expected.slice(start, batch.height))
        live.reveal(batch.reverse())
        if rng.random() < 0.15:
            live.close()
            live = feature_set.online(tmp_path, lateness=5)
    live.close()


@pytest.mark.parametrize("label", [1, 1.0, True])
def test_a_label_counts_from_when_it_became_known(label):
    feature_set = make_window_features(
        "SUM(fraud) OVER w AS s, COUNT(*) FILTER (WHERE fraud) OVER w AS n", known_at=oracle.KNOWN_AT
    )
    live = feature_set.online()
    live.push(make_events([0]))
    assert live.reveal(make_events([0, 5], fraud=[label] * 2, known=[to_timestamp(60)] * 2)) == 1
    assert live.push(make_events([59, 60, 601])).rows() == [(0, 0), (1, 1), (0, 0)]
    assert live.push(make_events([30])).row(0) == (0, 0)


def test_repeated_corrected_and_tied_labels():
    live = make_window_features("SUM(fraud) OVER w AS s", known_at=oracle.KNOWN_AT).online()
    live.push(make_events([0, 7, 7]))
    for second, fraud, total in [(0, 1, 1), (0, 1, 1), (0, 0, 0), (7, 1, 1), (7, 1, 2)]:
        live.reveal(make_events([second], fraud=[fraud], known=[to_timestamp(10)]))
        assert live.read(pl.DataFrame({"card": ["a"]}), to_timestamp(10)).item() == total


def test_types_widen_between_batches(tmp_path):
    feature_set = make_window_features(
        "SUM(x) OVER w AS s, MIN(x) OVER w AS low, COUNT(DISTINCT x) OVER w AS n, LAG(x) OVER w AS last"
    )
    with feature_set.online(tmp_path) as live:
        results = [live.push(make_events([i], x=[x])).row(0) for i, x in enumerate([None, 2, 0.5, 2, None])]
    assert results == [
        (None, None, 0, None),
        (2, 2, 1, None),
        (2.5, 0.5, 2, 2),
        (4.5, 0.5, 2, 0.5),
        (4.5, 0.5, 2, 2),
    ]
    with feature_set.online(tmp_path) as live:
        assert live.push(make_events([9], x=[1])).row(0) == (5.5, 0.5, 3, None)


def test_rejected_batch_leaves_state_unchanged(tmp_path):
    feature_set = make_window_features("SUM(amount) OVER w AS s")
    with feature_set.online(tmp_path) as live:
        for good in (1, 2):
            for bad in (
                make_events([0]),
                make_events([0], amount=["secret"]),
                make_events([0], amount=[1]).with_columns(t=5),
            ):
                with pytest.raises(HushlakeError) as error:
                    live.push(bad)
                assert "secret" not in str(error.value)
            assert live.push(make_events([0], amount=[1])).item() == good
        assert live.push(make_events([], amount=[])).columns == ["s"]
    with feature_set.online(tmp_path) as live:
        assert live.push(make_events([0], amount=[1])).item() == 3


def test_interrupted_push_invalidates_state(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    live = COUNT.online()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(KeyedWindows, "_compute_results", interrupt)
        live.push(make_events([0]))
    with pytest.raises(HushlakeError, match="interrupted"):
        live.push(make_events([1]))


def test_concurrent_pushes_are_serialized():
    live = COUNT.online()
    with ThreadPoolExecutor(4) as threads:
        counts = threads.map(lambda _: live.push(make_events([0] * 10))["n"], range(100))
    assert sorted(pl.concat(counts)) == list(range(1, 1001))


def test_state_directory_checks_lock_definition_and_version(tmp_path):
    with (
        COUNT.online(tmp_path, history=make_events([0])) as live,
        pytest.raises(UnavailableError, match="open elsewhere"),
    ):
        COUNT.online(tmp_path)
    with pytest.raises(HushlakeError, match="closed"):
        live.push(make_events([0]))
    for other in (
        make_window_features("COUNT(*) OVER w", "RANGE INTERVAL 1 DAY PRECEDING"),
        make_window_features("SUM(amount) OVER w"),
    ):
        with pytest.raises(HushlakeError, match="other feature SQL"):
            other.online(tmp_path)
    with make_window_features("count(*) over w AS renamed").online(
        tmp_path, history=make_events([0])
    ) as live:
        assert live.push(make_events([1])).item() == 2
    db = sqlite3.connect(tmp_path / "windows.sqlite")
    db.execute("PRAGMA user_version = 2")
    db.close()
    with pytest.raises(HushlakeError, match="newer hushlake"):
        COUNT.online(tmp_path)
    (tmp_path / "windows.sqlite").write_text("damaged" * 100)
    with pytest.raises(HushlakeError, match="cannot be used"):
        COUNT.online(tmp_path)


PUSH_SCRIPT = """
import sys, polars as pl
from hushlake.features import FeatureSet, clock
clock.SWEEP_INTERVAL_EVENTS = 25
live = FeatureSet.from_sql(sys.argv[1]).online(sys.argv[2])
while True:
    print(live.push(pl.DataFrame({"card": "a", "t": [0] * 7}))["n"][-1], flush=True)
"""


@pytest.mark.slow
def test_sigkill_keeps_acknowledged_batches_atomic(tmp_path):
    feature_set, acknowledged_count = make_window_features("COUNT(*) OVER w AS n", "RANGE 10 PRECEDING"), 0
    for pushes in (4, 23):
        command = [sys.executable, "-c", PUSH_SCRIPT, feature_set.sql, tmp_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            lines = [child.stdout.readline() for _ in range(pushes)]
            child.kill()
            assert int(lines[0]) == acknowledged_count + 7
            acknowledged_count = int([*lines, *child.stdout][-1])
        with feature_set.online(tmp_path) as live:
            stored = live.read(pl.DataFrame({"card": ["a"]}), 0).item()
        assert stored in (acknowledged_count, acknowledged_count + 7)
        acknowledged_count = stored
