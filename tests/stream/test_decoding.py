import json
import random
from functools import partial

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hushlake.catalog.table_plan import TablePlan
from hushlake.config.masking import PiiConfig
from hushlake.config.tables import TableConfig
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.sources.streams import decoding
from hushlake.sources.streams.isolation import MessageMasker
from hushlake.sources.streams.messages import Messages, to_source_batch
from hushlake.tables import parse_json
from hushlake.tables.json import columns
from tests.project.projects import create_project

BASE_EVENT = {"id": 1, "^a$": "x", "amount": 1.5, "ok": True, "none": None}
FIELD_OVERRIDES = [
    *(
        {name: value}
        for name in BASE_EVENT
        for value in (None, 2, 2.5, "3", False, [1], 2**53 + 1, 2**64, "\ud800")
    ),
    {"new": 1},
    {"ID": 1},
    {"amount": float("nan")},
]
MALFORMED_MESSAGES = [
    b"",
    b"{}",
    b"[]",
    b"null",
    b'{"id":1}{"id":2}',
    b'{"id":1,"id":2}',
    b'{"id":1,"^a$":"\xff"}',
    b'{"ok":true}',
]


@pytest.mark.parametrize("index", [1, 9])  # Only index 9 is in the schema inference sample.
def test_fast_path_matches_general_parser(index):
    for unusual_message in [
        *(json.dumps(BASE_EVENT | change).encode() for change in FIELD_OVERRIDES),
        *MALFORMED_MESSAGES,
    ]:
        messages = [json.dumps(BASE_EVENT).encode()] * 600
        messages[index] = unusual_message
        fast, general = decoding.parse(messages), parse_json(messages)
        assert_frame_equal(fast.frame.rename({"^a$": "a"}), general.frame.rename({"^a$": "a"}))
        assert (fast.rows.to_list(), fast.bad) == (general.rows.to_list(), general.bad)


def test_uniform_messages_use_fast_path(monkeypatch):
    sizes = []
    monkeypatch.setattr(
        decoding, "parse_json", lambda messages, _: sizes.append(len(messages)) or parse_json(messages)
    )
    assert decoding.parse([json.dumps(BASE_EVENT).encode()] * 6400).frame.height == 6400
    assert sizes == [32]


def test_mutated_messages_match_general_parser(monkeypatch):
    monkeypatch.setattr(decoding, "_SAMPLE", 1)
    rng, base_message = random.Random(0), json.dumps(BASE_EVENT).encode()
    texts = ["", "é", 'a"b\\', '","', "\n\t", "😀"]
    numbers = [0.1 + 0.2, -0.0, 1e-320, 1e15, 7, -12, 5e-5]
    fragments = [
        b"",
        b"\0",
        b" ",
        b"\\",
        b"\\u",
        b"-0",
        b"1e999",
        *(bytes([byte]) for byte in b'"{}:,-+.0e1x\n\xff'),
    ]
    for _ in range(1500):
        event = list((BASE_EVENT | {"^a$": rng.choice(texts), "amount": rng.choice(numbers)}).items())
        style = {"ensure_ascii": rng.random() < 0.5, "indent": rng.choice([None, 1])}
        unusual_message = json.dumps(dict(rng.sample(event, rng.randint(3, 5))), **style).encode()
        for _ in range(rng.choice([0, 1, 1, 2])):
            at = rng.randrange(len(unusual_message) + 1)
            unusual_message = (
                unusual_message[:at] + rng.choice(fragments) + unusual_message[at + rng.choice([0, 1]) :]
            )
        messages = [base_message] * 17 + [unusual_message]
        messages.insert(rng.choice([17, 18]), base_message)
        fast, general = decoding.parse(messages), parse_json(messages)
        assert fast.frame.schema == general.frame.schema and fast.bad == general.bad, unusual_message
        assert repr(fast.frame.rows()) == repr(general.frame.rows()), unusual_message


@pytest.mark.parametrize("index", [0, 1])  # Only index 0 is in the schema inference sample.
@pytest.mark.parametrize("count", [1, 20])
def test_excess_keys_are_nested_before_building_columns(monkeypatch, index, count):
    messages = [json.dumps(BASE_EVENT).encode()] * 640
    for number in range(count):
        keys = (f"k{number}_{key}" for key in range(2000 // count))
        messages[index + 20 * number] = json.dumps(dict.fromkeys(keys, 1)).encode()
    monkeypatch.setattr(decoding, "_split_columns", partial(build_and_check_width, decoding._split_columns))
    monkeypatch.setattr(columns, "_build_frame", partial(build_and_check_width, columns._build_frame))
    batch = Messages.from_offsets(messages, pl.repeat("t/0", 640, eager=True), np.arange(640))
    plan = TablePlan.from_config("t", TableConfig(), PiiConfig(), {}, {})
    frame = to_source_batch(batch, plan).frame
    assert frame.height == 640 and frame["_extra"].count() >= count / 2


def build_and_check_width(build, *arguments):
    frame = build(*arguments)
    assert frame.width <= 1000
    return frame


@pytest.mark.parametrize("extra", [{}, {"mail": "kim@example.com"}, {"n": "x"}], ids=["alike", "new", "bad"])
def test_prefetched_batch_matches_sequential_masking(tmp_path, extra):
    def make_batch(**extra_fields):
        values = [
            json.dumps({"n": n, "note": "to lee@example.com"} | (extra_fields if n else {}))
            for n in range(50)
        ]
        return Messages.from_offsets(
            list(map(str.encode, values)), pl.repeat("t/0", 50, eager=True), np.arange(50)
        )

    project = create_project(tmp_path, '[tables.t]\n[tables.t.columns]\nn = { type = "int" }\n', {})
    with StreamingIngestor(project, "t", "test") as live:
        mask = MessageMasker(lambda: live.plan, live.prepare, live.writer.key).mask_batch
        mask(make_batch())
        begun = make_batch(**extra).begin(live.get_pipeline().transformer)
        prefetched, sequential = mask(begun), mask(make_batch(**extra))
    assert (prefetched is begun.prefetch.result().precomputed[1]) == ("mail" not in extra)
    assert prefetched.events.equals(sequential.events) and prefetched.rejected.equals(sequential.rejected)
    assert ("mail" in prefetched.events.columns) == (
        "mail" in extra
    ) and "@" not in prefetched.events.write_csv()


def test_key_case_of_one_message_does_not_move_another_messages_value():
    messages = [b'{"card": "a"}', b'{"CARD": "b"}', b'{"card": "c", "Card": "d"}']
    assert parse_json(messages).frame.to_dict(as_series=False) == {
        "card": ["a", "b", "c"],
        "Card_2": [None, None, "d"],
    }
