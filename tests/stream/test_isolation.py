"""Unexpected exceptions while masking messages, and messages as other producers encode them."""

import codecs
import json

import polars as pl
import pytest

from hushlake import HushlakeError
from hushlake.transform.transformer import BatchTransformer
from tests.project.test_scoring import NEW_EVENTS
from tests.stream.test_stream import create_project_without_model
from tests.stream.topics import PaymentFeed, drain, run_stream_thread, wait_for_rows, wait_until

pytestmark = [pytest.mark.server, pytest.mark.slow]


def inject_failure(patch, error_type, payment_ids):
    prepare = BatchTransformer.__call__

    def prepare_or_fail(self, incoming):
        if not set(payment_ids).isdisjoint(incoming.frame["payment_id"]):
            raise error_type(f"cannot convert {NEW_EVENTS['card'][0]}")
        return prepare(self, incoming)

    patch.setattr(BatchTransformer, "__call__", prepare_or_fail)


@pytest.mark.parametrize(
    ("error_type", "count"), [(TypeError, 1), (ValueError, 300), (pl.exceptions.ComputeError, 8)]
)
def test_bug_stops_the_job_without_advancing_offsets(kafka, tmp_path, monkeypatch, error_type, count):
    feed = PaymentFeed(kafka)
    project = create_project_without_model(tmp_path, feed)
    feed.send(NEW_EVENTS[:count])
    with monkeypatch.context() as patch, pytest.raises(HushlakeError, match=error_type.__name__) as raised:
        inject_failure(patch, error_type, NEW_EVENTS["payment_id"])
        drain(project)
    assert NEW_EVENTS["card"][0] not in str(raised.value)
    report = drain(project)
    assert (report.rows, report.rejected) == (count, 0)


def test_isolated_failure_is_rejected_and_a_series_needs_accept_loss(kafka, tmp_path, monkeypatch):
    feed = PaymentFeed(kafka)
    project = create_project_without_model(tmp_path, feed)
    with monkeypatch.context() as patch:
        inject_failure(patch, KeyError, NEW_EVENTS["payment_id"][5:9])
        with run_stream_thread(project) as job:
            feed.send(NEW_EVENTS[:5])
            wait_for_rows(project, 5)
            feed.send(NEW_EVENTS[5:6])
            wait_until(lambda: project.rejected().height == 1)
            feed.send(NEW_EVENTS[6:9])
            with pytest.raises(HushlakeError, match="--accept-loss"):
                job.result(60)
        assert drain(project, accept_loss=True).rejected == 3
    assert drain(project, retry=True).rows == 4


@pytest.mark.parametrize("count", [20, 1000], ids=["small_batch", "columnar_decoder"])
def test_encodings_of_other_producers_give_the_same_rows(kafka, tmp_path, count):
    events = [json.loads(line) | {"shop": "Café"} for line in NEW_EVENTS[:count].write_ndjson().splitlines()]
    encoders = [
        lambda event: codecs.BOM_UTF8 + json.dumps(event, ensure_ascii=False).encode(),
        lambda event: json.dumps(event, ensure_ascii=False).encode("utf-16"),
        lambda event: json.dumps(event, indent="\t").replace("\n", "\r\n").encode() + b"\r\n",
        lambda event: json.dumps(dict(reversed(event.items()))).encode(),
        lambda event: json.dumps(event | {"amount": str(event["amount"])}).encode(),
        lambda event: json.dumps({key.upper(): value for key, value in event.items()}).encode(),
    ]
    feed = PaymentFeed(kafka)
    project = create_project_without_model(tmp_path, feed)
    messages = [json.dumps(event).encode() for event in events]
    feed.send(messages)
    drain(project)
    for index, encode in enumerate(encoders, 1):
        messages[index] = encode(events[index])
    feed.send([*messages, json.dumps(events[0], ensure_ascii=False).encode("cp1252")])
    assert drain(project).rejected == 1
    rows = project.scan().collect()
    assert rows[count:].equals(rows[:count])
