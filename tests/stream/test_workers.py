import signal
from contextlib import ExitStack

import polars as pl
import pytest

from hushlake import HushlakeError, Project
from hushlake.sources.kafka.assignment import WorkerMembership
from tests.project.projects import PAYMENTS, SQL, create_project, edit_config
from tests.project.test_scoring import NEW_EVENTS, OLD_EVENTS, assert_decisions_match_backfill
from tests.stream.topics import (
    PaymentFeed,
    assert_each_decision_was_sent,
    drain,
    run_stream_process,
    run_stream_thread,
    wait_for_rows,
    wait_until,
)

pytestmark = [pytest.mark.server, pytest.mark.slow]


@pytest.fixture
def wait_for_log(caplog):
    caplog.set_level("INFO", "hushlake")
    return lambda text: wait_until(lambda: text in caplog.text)


def test_exactly_once_across_rebalance_kill_and_broker_restart(kafka, project_directory):
    """The table has no id, so nothing would hide an event that was read twice."""
    feed, parts = PaymentFeed(kafka, 4), NEW_EVENTS.iter_slices(100)
    edit_config(project_directory, 'id = "payment_id"\n', "")
    project = feed.attach(project_directory, 'key = "card"')
    with ExitStack() as stack:
        first, second = (
            stack.enter_context(run_stream_process(project_directory, name)) for name in ("first", "second")
        )
        feed.send(next(parts))
        wait_until(
            lambda: all(part in first.read_output() + second.read_output() for part in ("[0, 2]", "[1, 3]"))
        )
        feed.send(next(parts))
        wait_for_rows(project, OLD_EVENTS.height + 200)
        feed.send(next(parts))
        wait_until(lambda: feed.read_decisions()["event"].n_unique() > 200)
        first.kill()
        feed.send(next(parts))
        wait_for_rows(project, OLD_EVENTS.height + 400)
        third = stack.enter_context(run_stream_process(project_directory, "third"))
        wait_until(
            lambda: (
                "reading partitions [0" in third.read_output()
                or "reading partitions [1" in third.read_output()
            )
        )
        feed.send(next(parts))
        kafka.stop()
        kafka.start()
        feed.send(next(parts))
        wait_for_rows(project, OLD_EVENTS.height + 600)
        feed.send(next(parts))
        second.send_signal(signal.SIGTERM)
        assert second.wait(60) == 0
        for part in parts:
            feed.send(part)
        wait_for_rows(project, OLD_EVENTS.height + NEW_EVENTS.height)
        third.kill()
    assert drain(project).rows == 0
    assert (
        project.scan()
        .collect()["payment_id"]
        .sort()
        .equals(pl.concat([OLD_EVENTS, NEW_EVENTS])["payment_id"].sort())
    )
    project = edit_config(project_directory, 'person = "card"', 'person = "card"\nid = "payment_id"')
    assert_decisions_match_backfill(project, NEW_EVENTS["payment_id"])
    sent = feed.read_decisions().select("event", "score").unique().sort("event")
    assert sent.equals(project.decisions("fraud").select("event", "score").sort("event").collect())


@pytest.mark.parametrize(
    ("settings", "reason"), [("", "key is not known"), ('key = "payment_id"', "by card, but")]
)
def test_second_worker_is_rejected_if_windows_span_partitions(
    kafka, project_directory, wait_for_log, settings, reason
):
    project = PaymentFeed(kafka, 2).attach(project_directory, settings)
    with run_stream_thread(project):
        wait_for_log("[0, 1]")
        with pytest.raises(HushlakeError, match=reason):
            drain(project)


def test_key_on_two_partitions_forces_single_worker(kafka, project_directory, wait_for_log):
    feed = PaymentFeed(kafka, 2)
    project = feed.attach(project_directory, 'key = "card"')
    with run_stream_thread(project), run_stream_thread(project):
        wait_for_log("[0]")
        wait_for_log("[1]")
        feed.send(NEW_EVENTS[:300], 0)
        wait_for_rows(project, OLD_EVENTS.height + 300)
        feed.send(NEW_EVENTS[300:], 1)
        wait_for_log("came on two partitions")
        wait_for_rows(project, OLD_EVENTS.height + NEW_EVENTS.height)
    assert_decisions_match_backfill(project, NEW_EVENTS["payment_id"])
    assert_each_decision_was_sent(project, feed)


def test_promoted_model_with_other_key_forces_single_worker(
    kafka, project_directory, wait_for_log, monkeypatch
):
    feed = PaymentFeed(kafka, 2)
    (project_directory / "card.sql").write_text(unpartitioned_sql := SQL.replace("PARTITION BY card", ""))
    project = feed.attach(project_directory, 'key = "card"')
    project.train("fraud")
    lives, join = [], WorkerMembership.__init__
    monkeypatch.setattr(
        WorkerMembership,
        "__init__",
        lambda crew, live, *arguments: lives.append(live) or join(crew, live, *arguments),
    )
    with run_stream_thread(project), run_stream_thread(project):
        wait_for_log("[0]")
        wait_for_log("[1]")
        project.promote("fraud", 2)
        wait_until(lambda: all(live.get_pipeline().scorer.models["fraud"][0].number == 2 for live in lives))
        feed.send(NEW_EVENTS)
        wait_for_rows(project, OLD_EVENTS.height + NEW_EVENTS.height)
    wait_for_log("over all events")
    assert_decisions_match_backfill(project, NEW_EVENTS["payment_id"], unpartitioned_sql)


def test_workers_without_shared_leases_store_no_duplicates(kafka, tmp_path, wait_for_log, caplog):
    feed = PaymentFeed(kafka)
    create_project(tmp_path, PAYMENTS.format(id=""))
    local_project = feed.attach(tmp_path)
    remote_project = Project.open(tmp_path)
    remote_project.local_directory = tmp_path / "another machine"
    with run_stream_thread(local_project) as one:
        feed.send(NEW_EVENTS[:10])
        wait_for_rows(local_project, 10)
        with run_stream_thread(remote_project) as other:
            wait_until(lambda: caplog.text.count("reading partitions") == 2)
            parts = NEW_EVENTS[10:].iter_slices(1)
            wait_until(lambda: feed.send(next(parts)) or one.done() or other.done())
    assert any("another machine" in str(job.exception()) for job in (one, other))
    for part in parts:
        feed.send(part)
    drain(local_project)
    assert local_project.scan().collect()["payment_id"].equals(NEW_EVENTS["payment_id"])


def test_group_windows_also_reject_second_worker(kafka, tmp_path, wait_for_log):
    group = '[features.card]\nsql = "card.sql"\n[groups.recent]\nid = "card"\nfeatures = "card"\n'
    (tmp_path / "card.sql").write_text(SQL)
    create_project(tmp_path, PAYMENTS.format(id="") + group + 'publish = "events"\n')
    project = PaymentFeed(kafka, 2).attach(tmp_path)
    with run_stream_thread(project):
        wait_for_log("[0, 1]")
        with pytest.raises(HushlakeError, match="'recent' has a window by card"):
            drain(project)
