"""A seeded sample of the fault campaign, and tests that each of its checks can fail."""

import copy
import shutil
import sys
from contextlib import closing

import httpx
import polars as pl
import pytest

from hushlake import Project
from hushlake.catalog.group_spec import Group
from hushlake.groups.history import GroupHistory
from hushlake.groups.online_sync import OnlineSync
from hushlake.lake import stage_rewrite
from tests.faults.campaign import FaultReport, ScenarioContext
from tests.faults.feeds import KafkaEvents
from tests.faults.jobs import JOBS
from tests.faults.launcher import Launcher

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="it forks")]


@pytest.fixture(scope="module")
def launcher():
    with closing(Launcher()) as launcher:
        yield launcher


@pytest.fixture(scope="module")
def scenario(launcher, tmp_path_factory):
    with ScenarioContext(launcher, FaultReport(), tmp_path_factory.mktemp("faults"), 0) as context:
        yield context


@pytest.fixture(scope="module")
def campaign(scenario):
    """A campaign in which each command has completed once, so every kind of stored data exists."""
    campaign = scenario.create_campaign(small=True)
    for name in ("run", "serve", "forget", "release"):
        campaign.run_without_fault(name)
    campaign.recover()
    assert not campaign.fault_report.violation_messages
    return campaign


def make_rewrite(path, edit):
    def damage(harness, _):
        table = Project.open(harness.disk).open_table(path)
        change = stage_rewrite(table, edit, table.files[-1:])
        table.commit(table.state, change.add, change.remove)

    return damage


def clear_online_store(harness, checker):
    project = Project.open(harness.disk)
    with OnlineSync(project) as online:
        online.store.erase(
            GroupHistory(Group.from_project(project, "recent")).records, checker.pseudonyms.values()
        )


def write_raw_value(harness, _):
    pl.DataFrame({"n": [int(harness.cards[9])] * 9}).write_parquet(harness.disk / "tmp" / "spilled")


def write_erased_pseudonym(harness, checker):
    (harness.disk / "tmp" / "kept").write_text(checker.pseudonyms[min(harness.erased)])


@pytest.mark.parametrize(
    ("damage", "expected_message"),
    [
        (make_rewrite("payments", lambda rows: rows[1:]), "lake: 1 lost"),
        (make_rewrite("payments", lambda rows: pl.concat([rows, rows[:1]])), "lake: 1 duplicated"),
        (make_rewrite("_decisions/fraud", lambda rows: rows[1:]), "decisions: 1 lost"),
        (make_rewrite("_decisions/fraud", lambda rows: rows.with_columns(pl.col("n_10m") + 1)), "windows:"),
        (make_rewrite("limits", lambda rows: rows[1:]), "records: 1 lost"),
        (make_rewrite("_groups/recent", lambda rows: pl.concat([rows, rows[:1]])), "records: 1 duplicated"),
        (
            lambda harness, _: harness.returned_scores.update(dict.fromkeys(harness.returned_scores, 2)),
            "another score",
        ),
        (clear_online_store, "online:"),
        (lambda harness, _: setattr(harness, "budget", 0.1), "0.25 of 0.1 is spent"),
        (lambda harness, _: harness.released_values.append((1, 2)), "shown and not paid for"),
        (lambda harness, _: (harness.disk / "lake/_local/audit/head").unlink(), "audit:"),
        (write_raw_value, "raw value: in disk/tmp/spilled"),
        (lambda harness, _: (harness.disk / "tmp" / "user1@example.org").touch(), "raw value:"),
        (write_erased_pseudonym, "erasure: a pseudonym is left"),
    ],
)
def test_checker_detects_damage(campaign, tmp_path, damage, expected_message):
    harness = copy.copy(campaign.harness)
    vars(harness).update(
        {
            name: copy.copy(getattr(harness, name))
            for name in ("required_ids", "returned_scores", "released_values")
        }
    )
    checker = copy.copy(campaign.checker)
    checker.harness = harness
    harness.directory, harness.disk = (
        shutil.copytree(harness.directory, tmp_path / "copy"),
        tmp_path / "copy" / "disk",
    )
    harness.lake = str(harness.disk / "lake")
    harness.write_config()
    damage(harness, checker)
    assert any(
        expected_message in violation
        for violation in (*checker.check_recovered_state(), *checker.check_ledger())
    )


def test_checker_detects_unexpected_error(campaign):
    campaign_copy, key = copy.copy(campaign), campaign.harness.disk / "key"
    campaign_copy.fault_report, campaign_copy.reported = FaultReport(), set()
    hidden = key.rename(key.with_suffix(".hidden"))
    campaign_copy.run_without_fault("release")
    hidden.rename(key)
    assert "message: `release` ended with 1" in campaign_copy.fault_report.violation_messages[0]


def test_kills_concurrency_and_full_disk(scenario, campaign):
    for name in scenario.sample_faults([name for name in JOBS if name != "stream"] * 2):
        campaign.kill(name)
    campaign.run_concurrently("release", "release")
    campaign.run_concurrently("run", "forget")
    campaign.fill_disk("run")
    campaign.fill_disk("forget")
    assert not campaign.fault_report.violation_messages


@pytest.mark.server
def test_checker_detects_missing_index_document(campaign, opensearch):
    harness = campaign.harness
    harness.opensearch = opensearch
    harness.write_config()
    campaign.kill("run")
    campaign.recover()
    assert not campaign.fault_report.violation_messages
    url = f"{opensearch.url}/{harness.prefix}-payments/_delete_by_query?max_docs=1&refresh=true"
    httpx.post(url, json={"query": {"match_all": {}}}, trust_env=False, timeout=60).raise_for_status()
    violations, harness.opensearch = list(campaign.checker.check_recovered_state()), None
    harness.write_config()
    assert [violation.partition(",")[0] for violation in violations] == ["index: 1 lost"]


@pytest.mark.server
def test_stream_survives_kills_and_concurrent_erasure(campaign, kafka):
    campaign.attach(KafkaEvents(kafka, 2))
    campaign.kill("stream")
    campaign.run_concurrently("forget", "stream")
    campaign.kill("stream")
    campaign.recover()
    assert not campaign.fault_report.violation_messages
    campaign.harness.feed.decisions_topic = kafka.topic()
    assert any(violation.startswith("topic:") for violation in campaign.checker.check_recovered_state())


def test_kills_lose_and_repeat_no_update_or_delete(scenario):
    campaign = scenario.create_campaign(ids=True, upserts=True)
    for name in ("run", "serve", "run", "forget"):
        campaign.kill(name)
    campaign.verify_final_state()
    assert not campaign.fault_report.violation_messages
    for path, message in (("_superseded/orders", "order versions: 1 lost"), ("orders", "not one of")):
        make_rewrite(path, lambda rows: rows[1:])(campaign.harness, None)
        assert any(message in violation for violation in campaign.checker.check_recovered_state())
