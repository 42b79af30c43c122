import json
import random
import subprocess
import sys
import time
from datetime import timedelta

import polars as pl
import pytest

from hushlake.errors import UnavailableError
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.tables import RawBatch, parse_json
from tests.project.projects import SQL, create_trained_project, dump_directory, write_source_file
from tests.project.test_scoring import (
    NEW_EVENTS,
    OLD_EVENTS,
    assert_decisions_match_backfill,
    count_known_frauds,
    create_chargeback_project,
)

pytestmark = pytest.mark.slow


def ingest_as_json(live, events, offset=0):
    raw = parse_json(events.write_ndjson().encode().splitlines())
    return live.ingest("feed", RawBatch(raw.frame, raw.rows + offset, raw.bad), offset + events.height)


def wait_until(condition):
    for _ in range(600):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("The condition was still false after 30 seconds.")


def test_live_decisions_equal_the_backfill_across_batch_sizes_and_restarts(tmp_path):
    project, rng, offset = create_trained_project(tmp_path, OLD_EVENTS), random.Random(0), 0
    while offset < NEW_EVENTS.height:
        with StreamingIngestor(project, "payments", "test", interval_seconds=0.02) as live:
            assert (live.open("feed") or 0) == offset
            for _ in range(8):
                if (batch := NEW_EVENTS[offset : offset + rng.choice([1, 2, 90])]).height:
                    assert ingest_as_json(live, batch, offset).decisions["fraud"].height == batch.height
                    offset += batch.height
    assert_decisions_match_backfill(project, NEW_EVENTS["payment_id"])
    assert NEW_EVENTS["card"][0] not in dump_directory(tmp_path / "lake")


def test_duplicate_gets_same_decision_after_restart(tmp_path):
    project = create_trained_project(tmp_path, OLD_EVENTS)
    with StreamingIngestor(project, "payments", "test") as live:
        live.open("feed")
        first = ingest_as_json(live, NEW_EVENTS[:50]).decisions["fraud"]["_score"]
        resent = ingest_as_json(live, NEW_EVENTS[25:75], 50)
        assert resent.is_duplicate.sum() == 25 and resent.decisions["fraud"]["_score"][:25].equals(first[25:])
    with StreamingIngestor(project, "payments", "test") as live:
        resent = ingest_as_json(live, pl.concat([OLD_EVENTS[:1], NEW_EVENTS[:50]]), live.open("feed"))
    assert resent.decisions["fraud"]["_score"].to_list() == [None, *first]
    assert_decisions_match_backfill(project, NEW_EVENTS["payment_id"][:75])


def test_acknowledged_events_are_recovered_after_kill(tmp_path):
    project = create_trained_project(tmp_path, OLD_EVENTS)
    script = (
        "import os, sys; from hushlake import Project;"
        "from hushlake.ingest.streaming import StreamingIngestor;"
        "from tests.project.test_live import NEW_EVENTS, ingest_as_json;"
        "live = StreamingIngestor(Project.open(sys.argv[1]), 'payments', 'test', interval_seconds=999);"
        "live.open('feed');"
        "ingest_as_json(live, NEW_EVENTS[:10]); live.flush();"
        "ingest_as_json(live, NEW_EVENTS[10:30], 10); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path], check=False).returncode == -9
    assert project.open_table("payments").rows == OLD_EVENTS.height + 10
    assert NEW_EVENTS["card"][20] not in dump_directory(tmp_path / "lake")
    write_source_file(tmp_path, "more.csv", NEW_EVENTS[20:40])
    assert project.run()[0].repeats == 10
    assert_decisions_match_backfill(project, NEW_EVENTS["payment_id"][:40])


@pytest.mark.parametrize("call", ["os.pwrite", "hushlake.lake.journal.sync_descriptor"])
def test_failed_journal_write_leaves_windows_unchanged(tmp_path, monkeypatch, call):
    project = create_trained_project(tmp_path, OLD_EVENTS)

    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    with StreamingIngestor(project, "payments", "test") as live:
        live.open("feed")
        ingest_as_json(live, NEW_EVENTS[:20])
        with monkeypatch.context() as patch, pytest.raises(UnavailableError, match="No space"):
            patch.setattr(call, raise_disk_full)
            ingest_as_json(live, NEW_EVENTS[20:200], 20)
        assert ingest_as_json(live, NEW_EVENTS[20:200], 20).is_duplicate is None
    assert_decisions_match_backfill(project, NEW_EVENTS["payment_id"][:200])


def test_promoted_version_starts_with_warm_windows(tmp_path):
    project = create_trained_project(tmp_path, OLD_EVENTS)
    (tmp_path / "card.sql").write_text(shorter_sql := SQL.replace("'7' DAY", "'2' DAY"))
    project.train("fraud")
    with StreamingIngestor(project, "payments", "test", interval_seconds=0.02) as live:
        live.open("feed")
        ingest_as_json(live, NEW_EVENTS[:500])
        project.promote("fraud", 2)
        wait_until(lambda: live.get_pipeline().scorer.models["fraud"][0].number == 2)
        assert ingest_as_json(live, NEW_EVENTS[500:], 500).decisions["fraud"]["_version"][0] == 2
    assert_decisions_match_backfill(project, NEW_EVENTS["payment_id"][500:], shorter_sql)


def test_concurrently_loaded_labels_update_live_windows(tmp_path):
    project, reports = create_chargeback_project(tmp_path)
    is_early = pl.col("reported_at") <= OLD_EVENTS["paid_at"].max()
    reports.filter(is_early).write_csv(tmp_path / "labels" / "old.csv")
    write_source_file(tmp_path, "old.csv", OLD_EVENTS)
    project.run()
    project.train("fraud")
    with StreamingIngestor(project, "payments", "test", interval_seconds=0.02) as live:
        live.open("feed")
        ingest_as_json(live, NEW_EVENTS[:1])
        reports.filter(~is_early).write_csv(tmp_path / "labels" / "new.csv")
        project.run("chargebacks")
        wait_until(
            lambda: any(
                window.reports.height == reports.height
                for window in live.get_pipeline().scorer._windows.values()
            )
        )
        ingest_as_json(live, NEW_EVENTS[1:], 1)
    assert (
        project.decisions("fraud").collect()["known_frauds"].to_list()[1:]
        == count_known_frauds(NEW_EVENTS)[1:]
    )


def test_malformed_message_is_rejected_and_new_field_is_masked(tmp_path):
    project = create_trained_project(tmp_path, OLD_EVENTS)
    event = json.loads(NEW_EVENTS[:1].write_ndjson())
    messages = [b"{not json", json.dumps(event | {"contact": "kim@example.com"}).encode(), b'{"card": "1"}']
    with StreamingIngestor(project, "payments", "test") as live:
        live.open("feed")
        outcome = live.ingest("feed", parse_json(messages), 3)
    assert (outcome.events["_row"].to_list(), project.rejected()["row"].to_list()) == ([1], [0, 2])
    assert project.scan().collect()["contact"][-1] == "*" * 10


def test_misdated_event_does_not_empty_windows_on_restart(tmp_path):
    project = create_trained_project(tmp_path, OLD_EVENTS)
    misdated = NEW_EVENTS[:1].with_columns(
        pl.col("paid_at") + timedelta(days=300), payment_id=pl.lit("odd"), card=pl.lit("1")
    )
    for events in (misdated, NEW_EVENTS[:50]):
        with StreamingIngestor(project, "payments", "test") as live:
            ingest_as_json(live, events, live.open("feed") or 0)
    assert_decisions_match_backfill(project, NEW_EVENTS["payment_id"][:50].append(misdated["payment_id"]))
