"""Erasure and `verify` in record groups and the online store."""

import pytest

from hushlake import Project
from hushlake.catalog.group_spec import Group
from hushlake.groups.history import GroupHistory
from hushlake.groups.online_sync import OnlineSync
from hushlake.project.record_writer import RecordWriter
from tests.governance.support import ANN, BOB, create_shop_project, format_time_ago, get_pseudonym
from tests.project.projects import dump_directory

pytestmark = pytest.mark.slow

GROUPS = """
[features.day]
sql = "day.sql"
[groups.limits]
id = "number"
joins = "payments.card"
time = "at"
columns = { note = "text" }
[groups.recent]
features = "day"
id = "card"
[groups.nightly]
features = "day"
id = "card"
every = "1d"
"""
SQL = """
SELECT SUM(amount) OVER (PARTITION BY card ORDER BY at RANGE INTERVAL '1' DAY PRECEDING) AS spent
FROM payments
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "day.sql").write_text(SQL)
    return create_shop_project(tmp_path, sections=GROUPS)


def test_forget_purges_groups_during_puts(project):
    with project.groups() as groups:
        groups.put(
            "limits", [{"number": card, "at": "2024-01-01T00:00:00Z", "note": "gold"} for card in (ANN, BOB)]
        )
        assert all(groups.get(name, ANN) for name in project.config.groups)
        Project.open(project.directory).forget(ANN, timeout_seconds=30)
        assert get_pseudonym(project, ANN) not in dump_directory(project.lake)
        for name in project.config.groups:
            assert (groups.get(name, ANN), bool(groups.get(name, BOB))) == (None, True)
        groups.put("limits", {"number": ANN, "at": "2024-01-01T00:00:00Z", "note": "gold"})
        assert groups.get("limits", ANN) is None
        groups.put("limits", {"number": ANN, "at": format_time_ago(seconds=0), "note": "new"})
        assert groups.get("limits", ANN)["note"] == "new"
    assert project.verify().failures == []


def test_verify_detects_raw_id_in_online_store(project):
    with OnlineSync(project) as online:
        records = GroupHistory(Group.from_project(project, "recent")).records
        online.store.put_one(records, {"card": BOB, "at": "2024-01-01T00:00:00Z", "spent": 1})
    assert any("The online store holds 1" in finding.detail for finding in project.verify().failures)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda store, records, record: store.erase(records, [record["card"]]),
        lambda store, records, record: store.put_one(records, record | {"spent": 9}),
        lambda store, records, record: store.put_one(records, record | {"at": format_time_ago(days=1)}),
    ],
)
def test_verify_detects_online_record_that_differs_from_history(project, corrupt):
    with OnlineSync(project) as online:
        records = GroupHistory(Group.from_project(project, "recent")).records
        corrupt(online.store, records, online.store.get(records, get_pseudonym(project, BOB)))
    (failure,) = project.verify().failures
    assert (failure.check, failure.subject, failure.detail[:9]) == ("online", "recent", "1 records")


def test_verify_accepts_store_ahead_of_or_behind_history(project):
    def get_online_statuses():
        return {finding.status for finding in project.verify().findings if finding.subject == "limits"}

    with project.groups() as groups:
        groups.put("limits", {"number": ANN, "at": format_time_ago(days=2), "note": "gold"})
    with (
        OnlineSync(project) as online,
        RecordWriter(Group.from_project(project, "limits"), online, "test") as record_writer,
    ):
        assert "failed" not in get_online_statuses()
        with record_writer.pause_ingestion():
            record_writer.put({"number": ANN, "at": format_time_ago(days=1), "note": "only in the journal"})
            assert "failed" not in get_online_statuses()
    with OnlineSync(project) as online:
        online.clear("limits")
    assert "not checked" in get_online_statuses()
