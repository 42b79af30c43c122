import math
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from hushlake import HushlakeError
from hushlake.features.records import RecordGroup, open_store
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


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(WRITES, st.integers(1, 14), st.sampled_from([None, 3 * TICK]))
def test_any_batching_matches_reference(store, writes, size, ttl):
    bulk, single = (replace(CARDS, name=uuid.uuid4().hex, ttl=ttl) for _ in range(2))
    history, now = build_history(writes), NOON + 6 * TICK
    for part in history.iter_slices(size):
        store.put(bulk, part)
    for row in history.to_dicts():
        store.put_one(single, row)
    expected = [compute_current_spend(history.to_dicts(), card, now, ttl) for card in "abca"]
    for group in (bulk, single):
        assert store.get_frame(group, list("abca"), now)["spend"].to_list() == expected
        assert [(store.get(group, card, now) or {}).get("spend") for card in "abca"] == expected
        assert store.put(group, history) == 0


def test_only_newer_put_replaces_entire_record(store):
    assert store.put_one(CARDS, make_record())
    assert not store.put_one(CARDS, make_record(at=NOON - TICK, spend=2))
    assert not store.put_one(CARDS, make_record(spend=3))
    assert store.get(CARDS, "a") == make_record()
    assert store.put(CARDS, pl.DataFrame({"card": ["a"], "at": [NOON + TICK]})) == 1
    assert store.get(CARDS, "a") == make_record(at=NOON + TICK, spend=None)


def test_times_are_ordered_across_full_range(store):
    years = [1, 1969, 1970, 2024, 9999]
    for timestamp in [datetime(year, 12, 31, tzinfo=UTC) + tick * TICK for year in years for tick in (0, 1)]:
        assert store.put_one(CARDS, make_record(at=timestamp))
        assert not store.put_one(CARDS, make_record(at=timestamp - TICK))
        assert store.get(CARDS, "a")["at"] == store.get_frame(CARDS, ["a"])["at"][0] == timestamp


def test_tombstone_blocks_older_puts(store):
    store.put_one(CARDS, make_record())
    assert not store.delete(CARDS, "a", NOON - TICK)
    assert store.get(CARDS, "a") == make_record()
    assert store.delete(CARDS, "a", NOON + HOUR)
    assert not store.put_one(CARDS, make_record(at=NOON + HOUR))
    assert store.get(CARDS, "a") is None
    assert store.put_one(CARDS, make_record(at=NOON + HOUR + TICK))


def test_a_record_expires_at_its_event_time_plus_the_ttl(store):
    store.put(HOURLY, pl.DataFrame([make_record(), make_record("fresh", datetime.now(UTC))]))
    assert store.get(HOURLY, "a") is None
    assert store.get(HOURLY, "fresh") is not None
    times = pl.Series([NOON + HOUR - TICK, NOON + HOUR, None])
    assert store.get_frame(HOURLY, ["a"] * 3, times)["spend"].to_list() == [1, None, None]


@pytest.mark.parametrize("id_type", ["text", "int"])
def test_id_representations_share_one_key(store, id_type):
    group = RecordGroup("ids", "card", "at", {"card": id_type, "spend": "float"})
    number = 4111111111111111
    forms = [number, str(number), float(number), np.int64(number), np.str_(number), Decimal(number)]
    for step, form in enumerate(forms):
        assert store.put_one(group, make_record(form, NOON + 2 * step * TICK))
        assert store.put(group, pl.DataFrame([make_record(form, NOON + (2 * step + 1) * TICK, step)])) == 1
        assert [store.get(group, other)["spend"] for other in forms] == [step] * len(forms)
        assert store.get_frame(group, pl.Series([form, None]))["spend"].to_list() == [step, None]
    assert store.get(group, number)["card"] == (number if id_type == "int" else str(number))
    assert store.get(group, f"0{number}") is None
    assert store.erase(group, forms) == 1


def test_ids_are_exact_text(store):
    ids = ["7", "007", "7 ", "a", "A", "a\0b", "a\0c", "é", "*", "'; --", "x" * 5_000]
    store.put(CARDS, pl.DataFrame([make_record(id, spend=i) for i, id in enumerate(ids)]))
    assert store.get_frame(CARDS, ids)["spend"].to_list() == list(range(len(ids)))


def test_time_representations_are_equal_in_any_timezone(store, monkeypatch):
    india = NOON.astimezone(timezone(timedelta(hours=5, minutes=30)))
    forms = [
        NOON.replace(tzinfo=None),
        india,
        india.isoformat(),
        "2024-05-01T12:00:00Z",
        "2024-05-01 12:00:00",
    ]
    forms += [NOON.timestamp(), int(NOON.timestamp()), str(NOON.timestamp())]
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/Los_Angeles")
        time.tzset()
        for i, form in enumerate([*forms, pd.Timestamp(india), np.datetime64("2024-05-01T12:00", "ns")]):
            store.put_one(HOURLY, make_record(f"one{i}", form))
            assert store.get(HOURLY, f"one{i}", form)["at"] == NOON
        for i, form in enumerate(forms):
            store.put(HOURLY, pl.DataFrame([make_record(f"bulk{i}", form)]))
            assert store.get(HOURLY, f"bulk{i}", form)["at"] == NOON
    time.tzset()


def test_all_types_round_trip(store):
    frame = pl.DataFrame(
        {
            "^id$": ["a", "b", "c"],
            "^at$": [NOON] * 3,
            "^text$": ["", 'é"\0', None],
            '"int"\n': [-(2**63), 2**63 - 1, None],
            "*": [math.nan, -math.inf, 0.1 + 0.2],
            "flag": [True, False, None],
            "day": [date(1, 1, 1), date(2024, 2, 29), None],
            "clock": [NOON.time(), (NOON + TICK).time(), None],
            "seen": [NOON + TICK, datetime(1900, 1, 1, tzinfo=UTC), None],
            "vector": [[1.5, None], [], None],
            "visits": [None, [NOON], []],
        }
    )
    bulk, single = (RecordGroup(name, "^id$", "^at$", frame.schema) for name in ("bulk", "single"))
    store.put(bulk, frame)
    for row in frame.to_dicts():
        store.put_one(single, row)
    for group in (bulk, single):
        assert_frame_equal(store.get_frame(group, frame["^id$"]), frame[:, 1:], check_exact=True)
        assert store.get(group, "b") == frame.row(1, named=True)
        for ids in ([], ["nobody"]):
            absent = store.get_frame(group, ids)
            assert (absent.schema, absent.rows()) == (frame[:, 1:].schema, [(None,) * 10] * len(ids))


def test_schema_allows_added_and_removed_but_not_retyped_features(store):
    store.put_one(CARDS, make_record())
    assert store.get(replace(CARDS, schema={"new": "int", "spend": "float"}), "a") == make_record() | {
        "new": None
    }
    bare = replace(CARDS, schema={})
    assert store.put(bare, pl.DataFrame([make_record("b")]).drop("spend")) == 1
    assert store.batch_get({bare: ["a", "b"]}) == {"cards": [{"card": card, "at": NOON} for card in "ab"]}
    with pytest.raises(HushlakeError, match="clear the group"):
        store.get(replace(CARDS, schema={"spend": "text"}), "a")


def test_schema_order_is_irrelevant(store):
    forward, backward = (replace(CARDS, schema=dict.fromkeys(names, "int")) for names in ("xy", "yx"))
    store.put_one(forward, {"card": "a", "at": NOON, "x": 1, "y": 2})
    assert store.get(backward, "a") == {"card": "a", "at": NOON, "x": 1, "y": 2}


def test_a_batch_get_spans_groups(store):
    store.put_one(CARDS, make_record())
    store.put_one(HOURLY, make_record(spend=2))
    assert store.batch_get({CARDS: ["b", "a", None, "a"], HOURLY: ["a"]}, NOON) == {
        "cards": [None, make_record(), None, make_record()],
        "hourly": [make_record(spend=2)],
    }


def test_one_bad_row_writes_nothing(store):
    with pytest.raises(HushlakeError):
        store.put(CARDS, pl.DataFrame([make_record(), make_record(None)]))
    assert store.get(CARDS, "a") is None


def test_clearing_touches_no_other_group_or_namespace(store, address):
    with open_store(address[0], address[1] + "2") as other:
        assert (
            other.put_one(CARDS, make_record())
            and store.put_one(CARDS, make_record())
            and store.put_one(HOURLY, make_record())
        )
        with pytest.raises(HushlakeError, match="as a list"):
            store.erase(CARDS, "abc")
        assert store.clear(CARDS) == 1
        assert store.get(CARDS, "a") is None
        assert other.get(CARDS, "a") == store.get(HOURLY, "a", NOON) == make_record()


def test_concurrent_puts_have_one_winner(store):
    def put_records(spend):
        return [
            tick
            for tick in range(60)
            if store.put_one(CARDS, make_record(at=NOON + tick * TICK, spend=spend))
        ]

    with ThreadPoolExecutor(4) as pool:
        wins = list(pool.map(put_records, range(4)))
    assert sorted(tick for ticks in wins for tick in ticks) == list(range(60))
    assert 59 in wins[int(store.get(CARDS, "a")["spend"])]


WRITER_SCRIPT = """
import os, sys
from hushlake.features.records import RecordGroup, open_store
group = RecordGroup("cards", "card", "at", {"spend": "float"})
print(flush=True), input()
store = open_store(*sys.argv[1:])
print(sum(store.put_one(group, {"card": i % 10, "at": i, "spend": i}) for i in range(200)), flush=True)
os.kill(os.getpid(), 9)
"""


@pytest.mark.slow
def test_concurrent_processes_create_store_and_write_durably(address):
    command = [sys.executable, "-c", WRITER_SCRIPT, *address]
    writers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    assert sum(int(writer.communicate()[0]) for writer in writers) == 200
    with open_store(*address) as store:
        assert store.get_frame(CARDS, range(10))["spend"].to_list() == list(range(190, 200))
