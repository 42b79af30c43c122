import pickle
from datetime import date, timedelta

import polars as pl
import pytest

from hushlake import HushlakeError
from hushlake.features.records import RecordGroup
from tests.features.records.cards import NOON

SCHEMA = {"id": pl.UInt32, "n": pl.Int8, "x": pl.Float32, "ok": "bool", "day": "date", "word": pl.Categorical}
GROUP = RecordGroup("g", "id", "at", SCHEMA | {"list": pl.List(pl.Int8)})
VALID_RECORD = {"id": 1, "at": NOON}


def test_text_parses_equally_in_frames_and_dicts():
    text_record = {
        "id": "1",
        "at": "1714564800",
        "n": "-3",
        "x": "1e3",
        "ok": "true",
        "day": "2024-05-01",
        "word": 7,
    }
    typed = VALID_RECORD | {
        "n": -3,
        "x": 1000.0,
        "ok": True,
        "day": date(2024, 5, 1),
        "word": "7",
        "list": None,
    }
    checked = GROUP.check(pl.DataFrame([text_record | {"_source": "a.csv"}]))
    assert checked.schema == GROUP.schema == GROUP.check(checked.clear()).schema
    assert checked.to_dicts() == [typed] == [GROUP.check_one(text_record)]
    assert pickle.loads(pickle.dumps(GROUP)) == GROUP


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": None}, "needs an id"),
        ({"at": None}, "needs an id"),
        ({"id": "007"}, "'id'"),
        ({"id": "7e0"}, "would change"),
        ({"id": 1.5}, "whole number"),
        ({"id": 6011111111111111117.0}, "lost digits"),
        ({"id": True}, "whole number"),
        ({"at": "secret"}, "'at' is not of its type, timestamp"),
        ({"at": 1714564800000}, "seconds since 1970"),
        ({"n": 1.5}, "'n' is not of its type, int"),
        ({"n": 2**63}, "'n' is not"),
        ({"x": "secret"}, "'x' is not"),
        ({"ok": 2}, "'ok' is not"),
        ({"word": 1.5}, "'word' is not"),
        ({"list": ["secret"]}, "'list' is not"),
        ({"list": 1}, "'list' is not"),
        ({"wrod": "secret"}, "Did you mean 'word'"),
    ],
)
def test_invalid_record_is_rejected_in_frames_and_dicts(change, message):
    for check in (GROUP.check_one, lambda row: GROUP.check(pl.DataFrame([row]))):
        with pytest.raises(HushlakeError, match=message) as caught:
            check(VALID_RECORD | change)
        assert "secret" not in str(caught.value)


def test_unreadable_values_are_rejected():
    for count in (10**18, 2**63 - 1):
        with pytest.raises(HushlakeError, match="'at' is not"):
            GROUP.check(pl.DataFrame({"id": [1], "at": pl.Series([count]).cast(pl.Datetime("us"))}))
    with pytest.raises(HushlakeError, match="'word' is not"):
        GROUP.check_one(VALID_RECORD | {"word": "\ud800"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("a:b", "id", "at", {}), "only letters"),
        (("g", "id", "id", {}), "other than the time"),
        (("g", "id", "at", {"id": "float"}), "text or int"),
        (("g", "id", "at", {"x": "double"}), "cannot hold 'x'"),
        (("g", "id", "at", {"x": pl.Struct({"a": pl.Int8})}), "cannot hold 'x'"),
        (("g", "id", "at", {"_deleted": "bool"}), "is taken"),
        (("g", "id", "at", {}, timedelta()), "positive duration"),
        (("g", "id", "at", {}, 60), "positive duration"),
    ],
)
def test_invalid_group_is_rejected(arguments, message):
    with pytest.raises(HushlakeError, match=message):
        RecordGroup(*arguments)
