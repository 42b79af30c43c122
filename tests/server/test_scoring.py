import asyncio
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import httpx
import polars as pl
import pytest

from hushlake.config.roles import with_owner
from hushlake.errors import UnavailableError
from hushlake.ingest.pipeline_cache import PipelineCache
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.lake import Journal
from hushlake.server import batching, hosted_jobs
from hushlake.server.batching import Batcher
from hushlake.server.event_shapes import BatchCompatibility, get_event_shapes
from hushlake.server.http.internal_errors import InternalServerError
from hushlake.server.http.metrics import Metrics
from hushlake.server.http.routes import Caller
from hushlake.server.service import Service
from hushlake.server.writers import WriterPool
from hushlake.storage.writer import TableWriter
from tests.project import test_scoring as labelled
from tests.project.projects import dump_directory, edit_config, write_source_file
from tests.project.test_live import ingest_as_json
from tests.server.server_process import NEW_EVENTS, OLD_EVENTS, Server, to_json_events, wait_until

pytestmark = pytest.mark.slow
PAYMENTS_PATH, NOTES_PATH = "/v1/tables/payments/events", "/v1/tables/notes/events"
EVENTS = to_json_events(NEW_EVENTS)


def get_metric(server, name):
    match = re.search(rf"^hushlake_{re.escape(name)} (\S+)", server.client().get("/metrics").text, re.M)
    return float(match[1]) if match else 0


def submit_concurrently(project, table, *requests):
    """Submit `requests` concurrently. Return their responses and the number of batches used."""

    async def send():
        batcher = Batcher(table, writers, metrics)
        return await asyncio.gather(*map(batcher.submit, requests), return_exceptions=True)

    writers, metrics = WriterPool(project), Metrics()
    try:
        return asyncio.run(send()), metrics.batches[table,]
    finally:
        writers.close()


def test_events_are_scored_and_duplicate_gets_same_decision(server):
    client = server.client("scorer")
    first = client.post(PAYMENTS_PATH, json=EVENTS[0]).json()
    assert first["status"] == "stored" and 0 < first["decisions"]["fraud"]["score"] < 1
    invalid_event = EVENTS[2] | {"amount": "4111 1111 1111 1111 x"}
    as_number = EVENTS[0] | {"card": int(EVENTS[0]["card"])}
    loaded = to_json_events(OLD_EVENTS[:1])[0] | {
        "email": "user0@example.org",
        "owner": "Ada Lovelace",
        "shop": "north",
    }
    response = client.post(PAYMENTS_PATH, json=[as_number, invalid_event, EVENTS[1], 7, {}, loaded])
    answers = response.json()
    assert [answer["status"] for answer in answers] == [
        "repeat",
        "rejected",
        "stored",
        "rejected",
        "rejected",
        "repeat",
    ]
    assert answers[0]["decisions"] == first["decisions"] and answers[5]["decisions"] == {"fraud": None}
    assert "amount" in answers[1]["error"] and "4111" not in response.text
    assert client.post(PAYMENTS_PATH, json=invalid_event).status_code == 422
    assert client.post(PAYMENTS_PATH, json={}).status_code == 422
    assert client.post(PAYMENTS_PATH, json=[]).json() == []
    for body in (b"{", b'"text"', b"\xff", b"[" * 100_000):
        assert client.post(PAYMENTS_PATH, content=body).status_code == 400


def test_table_without_model_stores_events_and_unlocks_when_idle(server):
    note = {"note_id": "a", "text": "mail ada@example.org"}
    answer = server.client().post(NOTES_PATH, json=note).json()
    assert (answer["status"], answer["decisions"]) == ("stored", {})

    def try_run():
        with suppress(UnavailableError):
            return server.project.run("notes")

    assert wait_until(try_run)
    assert server.project.scan("notes").collect()["text"].to_list() == ["mail **********"]
    with StreamingIngestor(server.project, "notes", "stream"):
        busy = server.client().post(NOTES_PATH, json={"note_id": "b"})
    assert busy.status_code == 503 and "`hushlake stream`" in busy.text
    assert server.client().post(NOTES_PATH, json=note).json()["status"] == "repeat"


def test_concurrent_requests_share_batch_with_separate_responses(project):
    requests = [EVENTS[:1], [EVENTS[1] | {"paid_at": "never"}], EVENTS[2:9], EVENTS[:1]]
    answers, batch_count = submit_concurrently(project, "payments", *requests)
    assert batch_count == 1
    assert [[answer.status for answer in request_answers] for request_answers in answers] == [
        ["stored"],
        ["rejected"],
        ["stored"] * 7,
        ["repeat"],
    ]
    logged = project.decisions("fraud").collect()
    assert [answer.decisions["fraud"].score for answer in answers[0] + answers[2]] == logged[
        "score"
    ].to_list()


def test_requests_in_one_batch_are_isolated(project):
    wide = {"note_id": "wide"} | {f"key_{chr(97 + n // 26)}{chr(97 + n % 26)}": 1 for n in range(300)}
    requests = [{"note_id": "a", "n": 1}, wide, {"note_id": "b", "N": 2}, {"note_id": "c", "n": {"x": [1]}}]
    answers, _ = submit_concurrently(
        project, "notes", *([event] for event in [*requests, {"note_id": "d", "n": 4}])
    )
    assert [request_answers[0].status for request_answers in answers] == [
        "stored",
        "stored",
        "stored",
        "rejected",
        "stored",
    ]
    stored = project.scan("notes").collect()
    assert sorted(stored.select("note_id", "n").rows()) == [("a", 1), ("b", 2), ("d", 4), ("wide", None)]
    assert stored.width == 4 and stored["_extra"].count() == 1


@pytest.mark.parametrize(
    ("value", "other_value"),
    [({"a": 1}, {"b": "x"}), ([1], ["x"]), ({"a": [1]}, {"a": [0.5]}), ([1], [2**70]), (1, 0.5)],
)
def test_stored_json_value_is_independent_of_batch(project, value, other_value):
    project = edit_config(
        project.directory, "columns = { note_id", 'columns = { more = { type = "json" }, note_id'
    )
    submit_concurrently(project, "notes", [{"note_id": "alone", "more": value}])
    submit_concurrently(
        project, "notes", [{"note_id": "beside", "more": value}], [{"note_id": "other", "more": other_value}]
    )
    stored = dict(project.scan("notes").collect().select("note_id", "more").rows())
    assert stored["alone"] == stored["beside"] != stored["other"]


def test_scalar_values_of_typed_columns_share_batch():
    first, *others = ({"a": 1}, {"a": 0.5, "b": None}, {"b": "x"}, {"b": 1}, {"A": 1}, {"a": [1]})
    compatibility = BatchCompatibility(get_event_shapes([first]), {"a", "b"})
    assert [compatibility.is_compatible(get_event_shapes([event])) for event in others] == [
        True,
        True,
        False,
        False,
        False,
    ]


def test_unusual_keys_do_not_block_commit(project):
    # Arrow cannot export a name with a NUL. Delta case-folds U+A7CB to U+0264, which Python does not yet do.
    unusual_keys = ["\0", "a\0b", "\ua7cb", "\u0264", "", "*", "^a$", "a.b", "_row", "_ARRIVAL"]
    requests = [
        {"note_id": "a"} | dict.fromkeys(unusual_keys, 1),
        {"note_id": "b", "k" * 256: 1},
        {"note_id": "c"},
    ]
    answers, _ = submit_concurrently(project, "notes", *([event] for event in requests))
    assert [request_answers[0].status for request_answers in answers] == ["stored"] * 3
    stored = project.scan("notes").collect()
    assert stored["note_id"].to_list() == ["a", "b", "c"] and stored.row(0).count(1) == len(unusual_keys)
    assert "k" * 256 in stored["_extra"][1]


def test_small_body_cannot_allocate_huge_frame(server):
    keys = [{f"k{n}": 1} for n in range(45_000)]
    for path in (NOTES_PATH, "/v1/groups/cards/put"):
        assert re.search("does not declare|distinct keys", server.client().post(path, json=keys).text)
    assert server.client().post(NOTES_PATH, json=[0] * 50_001).status_code == 413


@pytest.mark.parametrize("patch_target", [(PipelineCache, "collect_decisions"), (batching, "_build_answers")])
def test_error_building_response_stores_no_duplicate(project, monkeypatch, patch_target):
    monkeypatch.setattr(*patch_target, lambda *_: 1 / 0)
    answers, _ = submit_concurrently(project, "notes", [{"n": 1}], [{"n": 2}])
    assert all(isinstance(answer, InternalServerError) for answer in answers)
    assert project.open_table("notes").rows == (0 if patch_target[0] is PipelineCache else 2)


def test_error_releasing_table_does_not_stop_batcher(project, monkeypatch):
    async def send():
        batcher = Batcher("notes", writers, Metrics())
        await batcher.submit([{"note_id": "a"}])
        await asyncio.to_thread(wait_until, lambda: release_attempts)
        return await asyncio.wait_for(batcher.submit([{"note_id": "a"}]), 60)

    writers, release_attempts = WriterPool(project), []
    with monkeypatch.context() as patch:
        patch.setattr(batching, "_IDLE_SECONDS", 0.01)
        patch.setattr(WriterPool, "release", lambda *_: release_attempts.append(1) or 1 / 0)
        assert asyncio.run(send())[0].status == "repeat"
    writers.close()


def test_background_error_is_reported_in_health_and_retried(project, monkeypatch, caplog):
    value, owner = "-".join(["raw", "value"]), Caller("me", "owner", with_owner({})["owner"])
    with Service(project) as service:
        with monkeypatch.context() as patch:
            patch.setattr(TableWriter, "drain", lambda *_: {}[value])
            service.records.put(owner, "cards", [{"card": "1", "seen_at": 1_700_000_000}])
            assert wait_until(service.list_failing_jobs) == [("cards", "lake")]
        wait_until(lambda: project.open_table("cards").rows == 1 and not service.list_failing_jobs())
    assert "KeyError" in caplog.text and value not in caplog.text


def test_promotion_is_applied_when_refresh_overlaps_batch(project, monkeypatch):
    project.train("fraud")
    with (
        StreamingIngestor(project, "payments", "test", interval_seconds=999) as live,
        ThreadPoolExecutor(1) as executor,
    ):
        live.open("feed")
        live.get_pipeline()
        project.promote("fraud", 2)
        append, refreshes = Journal.append, []

        def append_slowly(*arguments):
            refreshes.append(executor.submit(live.pipeline_cache.refresh_models_and_labels))
            wait(refreshes, 0.3)
            append(*arguments)

        monkeypatch.setattr(Journal, "append", append_slowly)
        ingest_as_json(live, NEW_EVENTS[:1])
        refreshes[0].result()
        assert live.get_pipeline().scorer.models["fraud"][0].number == 2


def test_running_server_loads_new_labels(tmp_path):
    (directory := tmp_path / "project").mkdir()
    project, reports = labelled.create_chargeback_project(directory)
    reports.filter(pl.col("reported_at") <= labelled.OLD_EVENTS["paid_at"].max()).write_csv(
        directory / "labels/a.csv"
    )
    write_source_file(directory, "old.csv", labelled.OLD_EVENTS)
    project.run()
    project.train("fraud")
    event = {"card": "5555555555554444", "paid_at": "2026-01-01T00:00:00Z", "amount": 5.0}
    with Server(project) as server:

        def get_known_frauds(**fields):
            event_position = server.client().post(PAYMENTS_PATH, json=event | fields).json()["event"]
            decisions_path = "/v1/models/fraud/decisions?limit=1"
            rows = wait_until(
                lambda: [
                    r
                    for r in server.client().get(decisions_path).json()["rows"]
                    if r["event"] == event_position
                ]
            )
            return rows[0]["known_frauds"]

        assert get_known_frauds(payment_id="stolen") == 0
        (directory / "labels/b.csv").write_text("payment_id,reported_at\nstolen,2026-01-01T01:00:00Z\n")
        project.run("chargebacks")
        assert wait_until(lambda: get_known_frauds(paid_at="2026-01-02T00:00:00Z")) == 1


def test_acknowledged_events_survive_sigkill_exactly_once(project):
    answered, enough_answered = {}, threading.Event()

    def send(events):
        with (
            suppress(httpx.TransportError),
            httpx.Client(headers=headers, timeout=60, trust_env=False) as client,
        ):
            for event in events:
                answered[event["payment_id"]] = client.post(server.url + PAYMENTS_PATH, json=event).json()[
                    "decisions"
                ]
                if len(answered) > 150:
                    enough_answered.set()

    with Server(project) as server, ThreadPoolExecutor(8) as threads:
        headers = server.client("scorer").headers
        futures = [threads.submit(send, EVENTS[n::8]) for n in range(8)]
        assert enough_answered.wait(60)
        server.stop(signal.SIGKILL)
    assert [future.result() for future in futures] and len(answered) < len(EVENTS)
    assert not any(str(event["card"]) in dump_directory(project.directory / "lake") for event in EVENTS[:2])
    with Server(project) as server:
        resent_answers = server.client("scorer").post(PAYMENTS_PATH, json=EVENTS).json()
        assert server.stop() == 0 and "Traceback" not in server.log
    for event, answer in zip(EVENTS, resent_answers, strict=True):
        if event["payment_id"] in answered:
            assert (answer["status"], answer["decisions"]) == ("repeat", answered[event["payment_id"]])
    # A clean stop leaves nothing in the journal.
    assert sorted(project.decisions("fraud").collect()["payment_id"]) == sorted(NEW_EVENTS["payment_id"])
    assert project.decisions("fraud").select(pl.col("event").is_unique().all()).collect().item()


def test_watch_shares_windows_and_continues_after_invalid_file(project):
    common_fields = {"card": EVENTS[0]["card"], "paid_at": "2024-03-01T00:00:00Z", "amount": 5.0}
    project = edit_config(project.directory, "[groups.cards]", '[groups.cards]\nsource = "cards.csv"')
    (project.directory / "cards.csv").write_text("card,seen_at,spend\n7,2026-01-01T00:00:00Z,1.5\n")
    with Server(project, "--watch", "--warm") as server:
        client = server.client()
        record = wait_until(lambda: client.post("/v1/groups/cards/get", json={"id": 7}).json()["record"])
        assert record["spend"] == 1.5
        client.post("/v1/groups/cards/put", json=record | {"card": 8}).raise_for_status()
        client.post(PAYMENTS_PATH, json=common_fields | {"payment_id": "first"})
        write_source_file(
            project.directory, "more.csv", pl.DataFrame([common_fields | {"payment_id": "second"}])
        )
        wait_until(lambda: "'payments': loaded 1 rows" in server.log)
        broken = write_source_file(project.directory, "broken.parquet", "PAR1 is not enough")
        wait_until(lambda: client.get("/health").json() == {"status": "degraded"})
        answers = client.post(
            PAYMENTS_PATH, json=[common_fields | {"payment_id": id} for id in ("second", "third")]
        ).json()
        assert [answer["status"] for answer in answers] == ["repeat", "stored"]
        assert get_metric(server, 'events_total{table="payments",outcome="stored"}') == 2
        broken.unlink()
        wait_until(lambda: client.get("/health").json() == {"status": "ok"})
        assert server.stop(signal.SIGINT) == 0
    assert project.decisions("fraud").collect()["n_10m"].to_list() == [1, 2, 3]


def test_idle_poll_does_not_pause_writer(project, monkeypatch):
    polls, pauses = [], []
    original_list, original_pause = hosted_jobs.list_source_files, StreamingIngestor.pause_ingestion
    monkeypatch.setattr(hosted_jobs, "_POLL_SECONDS", 0.001)
    monkeypatch.setattr(
        hosted_jobs, "list_source_files", lambda *arguments: polls.append(1) or original_list(*arguments)
    )
    monkeypatch.setattr(
        StreamingIngestor, "pause_ingestion", lambda live: pauses.append(1) or original_pause(live)
    )
    with Service(project) as service:
        pipeline = service.writers.acquire("payments").ingestor.get_pipeline()
        with hosted_jobs.run_hosted_jobs(service, lambda: None, watch=True, stream=False):
            wait_until(lambda: len(polls) > 20 and pauses)
        assert len(pauses) == 1 and service.writers.acquire("payments").ingestor.get_pipeline() is pipeline


@pytest.mark.server
def test_stream_and_http_share_one_writer(project, kafka):
    import json

    from confluent_kafka import Producer

    topic = kafka.topic(1)
    project = edit_config(project.directory, 'source = "in"', f'source = "kafka://{kafka.bootstrap}/{topic}"')
    producer = Producer({"bootstrap.servers": kafka.bootstrap})
    for event in EVENTS[:5]:
        producer.produce(topic, json.dumps(event))
    assert producer.flush(30) == 0
    with Server(project, "--stream") as server:
        wait_until(lambda: project.open_table("payments").rows == OLD_EVENTS.height + 5)
        answers = server.client().post(PAYMENTS_PATH, json=EVENTS[4:6]).json()
        assert [answer["status"] for answer in answers] == ["repeat", "stored"]
        assert server.stop() == 0, server.log
    assert project.decisions("fraud").collect().height == 6


def test_forget_and_run_work_while_server_runs(project):
    common_fields = {"card": EVENTS[0]["card"], "amount": 5.0}
    project = edit_config(project.directory, "[tables.notes]", '[tables.notes]\nsource = "notes.csv"')
    (project.directory / "notes.csv").write_text("note_id,text,n\na,b,1\n")
    with Server(project) as server:
        client, before = (
            server.client(),
            common_fields | {"payment_id": "before", "paid_at": "2024-03-01T00:00:00Z"},
        )
        assert client.post(PAYMENTS_PATH, json=before).json()["status"] == "stored"
        assert project.run("notes")[0].rows == 1
        project.forget(str(common_fields["card"]))
        assert (
            client.post("/v1/tables/payments/search", json={"query": str(common_fields["card"])}).json()[
                "total"
            ]
            == 0
        )
        after = common_fields | {
            "payment_id": "after",
            "paid_at": (datetime.now(UTC) + timedelta(seconds=1)).isoformat(),
        }
        answers = client.post(PAYMENTS_PATH, json=[before, after]).json()
        assert [answer["status"] for answer in answers] == ["rejected", "stored"]
