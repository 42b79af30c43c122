"""An unusual value or key in an undeclared column is masked and stored, and causes no event to be
rejected.
"""

import json

import numpy as np
import polars as pl
import pytest

from hushlake import HushlakeError, Project
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.pii.policy import MASK
from hushlake.sources.streams.messages import Messages, to_source_batch
from tests.project.projects import create_project, dump_directory, edit_config, write_source_file
from tests.server.test_scoring import submit_concurrently

SETTINGS = """
[tables.orders]
source = "in"
person = "buyer"

[tables.orders.columns]
buyer = { type = "text", action = "keep" }
"""
EMAIL = "pat.lane@example.org"


def send_by_file(project, batches):
    for events in batches:
        file_count = len(list((project.directory / "in").iterdir()))
        write_source_file(
            project.directory, f"{file_count}.jsonl", "".join(json.dumps(event) + "\n" for event in events)
        )
        project.run()


def send_by_http(project, batches):
    for events in batches:
        ((*answers,),), _ = submit_concurrently(project, "orders", events)
        assert {answer.status for answer in answers} == {"stored"}


def send_by_kafka_decoder(project, batches):
    with StreamingIngestor(project, "orders", "test") as live:
        offset = live.open("topic") or 0
        for events in batches:
            values, offsets = (
                [json.dumps(event).encode() for event in events],
                np.arange(len(events)) + offset,
            )
            messages = Messages.from_offsets(values, pl.repeat("topic", len(events), eager=True), offsets)
            offset += len(events)
            live.accept("topic", live.prepare(to_source_batch(messages, live.plan)), offset)


@pytest.fixture(params=[send_by_file, send_by_http, send_by_kafka_decoder])
def send(request):
    return request.param


@pytest.fixture
def project(tmp_path):
    return create_project(tmp_path, SETTINGS)


def build_batches(key, *values):
    return [[{"buyer": f"b{index}", key: value}] for index, value in enumerate(values)]


def get_rows(directory, *columns):
    return Project.open(directory).scan().collect().select(columns).rows()


def declare_column(directory, line):
    return edit_config(directory, "buyer = {", f"{line}\nbuyer = {{")


def test_value_of_another_type_is_stored_and_declaring_text_merges_it(project, send):
    send(project, build_batches("voucher", 12, "save-20", "0042", f"ask {EMAIL}", 2.5, 10**17 + 1))
    long_number = get_rows(project.directory, "voucher__text")[-1][0]
    assert long_number in (str(10**17 + 1), MASK)
    assert get_rows(project.directory, "voucher", "voucher__text")[:5] == [
        *((12, None), (None, "save-20"), (None, "0042"), (None, f"ask {MASK}"), (2.5, None))
    ]
    project = declare_column(project.directory, 'voucher = { type = "text" }')
    assert project.rebuild().without_source == 0
    send(project, build_batches("voucher", "save-40"))
    assert project.scan().collect().columns == ["voucher", "buyer"]
    expected = ["12", "save-20", "0042", f"ask {MASK}", "2.5", long_number, "save-40"]
    assert project.scan().collect()["voucher"].to_list() == expected
    assert EMAIL not in dump_directory(project.directory / "lake")


@pytest.mark.parametrize("action", ["redact", "pseudonym", "drop"])
def test_hiding_a_column_hides_its_overflow(project, action):
    send_by_http(project, build_batches("voucher", 12, "save-20"))
    project = declare_column(project.directory, f'voucher = {{ action = "{action}" }}')
    project.rebuild()
    send_by_http(project, build_batches("voucher", "save-30"))
    lake = dump_directory(project.directory / "lake")
    assert "save-20" not in lake and "save-30" not in lake


def test_narrowing_a_type_keeps_the_values_that_do_not_fit(project):
    send_by_http(project, build_batches("tip", "unsure", "2.5", 3))
    project = declare_column(project.directory, 'tip = { type = "float" }')
    with pytest.raises(HushlakeError, match="1 stored rows"):
        project.rebuild()
    project.rebuild(partial=True)
    assert get_rows(project.directory, "tip", "tip__text") == [(None, "unsure"), (2.5, None), (3, None)]


@pytest.mark.parametrize(
    ("first", "similar"), [(EMAIL, "pat@intranet"), ("5500 0055 5555 5559", "5500 0055 5555 5550")]
)
def test_one_personal_value_does_not_redact_the_column(project, send, first, similar):
    send(project, build_batches("origin", first, "kiosk", similar, None))
    assert get_rows(project.directory, "origin") == [(MASK,), ("kiosk",), (MASK,), (None,)]


def test_a_personal_column_name_redacts_from_the_first_value(project):
    send_by_http(project, build_batches("email", EMAIL, "patlane"))
    assert get_rows(project.directory, "email") == [(MASK,), (MASK,)]


@pytest.mark.parametrize("key_count", [199, 999])
def test_junk_keys_do_not_exhaust_column_limit(project, send, key_count):
    junk = {f"junk_{number:x}": "x" for number in range(key_count - 1)} | {"reply": EMAIL}
    send(project, [[{"buyer": "a"}], [{"buyer": "b"} | junk, {"buyer": "c"}], [{"buyer": "d", "tip": 1.5}]])
    stored = project.scan().collect()
    assert stored.columns == ["buyer", "_extra", "tip"]
    assert json.loads(stored["_extra"][1]) == junk | {"reply": MASK}


def test_key_in_another_case_does_not_move_other_events_values(project, send):
    events = [{"buyer": "a", "TIP": 1.5}, {"BUYER": "b", "tip": 2.5}, {"buyer": "c", "tip": 3.5}]
    send(project, [build_batches("tip", 0.5)[0], events])
    assert project.scan().collect().rows() == [("b0", 0.5), ("a", 1.5), ("b", 2.5), ("c", 3.5)]


def test_event_with_too_many_nested_values_is_rejected_alone(project):
    huge = {"buyer": "a", "details": {f"key{number}": 1 for number in range(300_000)}}
    (answers,), _ = submit_concurrently(project, "orders", [huge, {"buyer": "b", "details": {"key": 1}}])
    assert [answer.status for answer in answers] == ["rejected", "stored"]
    assert "nested keys" in answers[0].error


@pytest.mark.parametrize("declaration", ["", 'member = { type = "bool" }'])
def test_a_flag_is_not_redacted_as_a_name(project, declaration):
    project = declare_column(project.directory, declaration)
    send_by_http(project, build_batches("member", "True", "False"))
    assert get_rows(project.directory, "member") == [(True,), (False,)]


def test_columns_named_by_personal_data_match_in_any_order(project):
    names = [EMAIL, "sam.reed@example.org"]
    send_by_file(
        project,
        [[{"buyer": "a"} | {name: names.index(name) for name in order}] for order in (names, names[::-1])],
    )
    assert project.scan().collect().rows() == [("a", 0, 1)] * 2


def test_group_flag_that_is_first_put_as_text_is_not_redacted(tmp_path):
    project = create_project(
        tmp_path, '[groups.plans]\nid = "user"\ntime = "at"\ncolumns = { member = "bool" }\n'
    )
    with project.groups() as groups:
        groups.put("plans", {"user": "a", "at": "2025-01-01T00:00:00Z", "member": "True"})
    assert project.scan("plans").collect()["member"].to_list() == [True]


def test_name_in_neutral_column_redacts_only_name_like_values(project):
    send_by_http(project, build_batches("channel", "Maria Garcia", "web", "Okonkwo", "SAVE5"))
    assert get_rows(project.directory, "channel") == [(MASK,), ("web",), (MASK,), ("SAVE5",)]
    send_by_http(project, build_batches("payee", "Maria Garcia", "okonkwo"))
    assert get_rows(project.directory, "payee")[-2:] == [(MASK,), (MASK,)]
