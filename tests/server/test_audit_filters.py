from contextlib import suppress
from datetime import UTC, datetime, timedelta

from hushlake.errors import HushlakeError
from hushlake.workspace import audit
from tests.project.projects import edit_config
from tests.server.server_process import OLD_EVENTS, wait_until


def list_actions(project, table):
    return set(project.audit(table=table).select("action", "outcome").rows())


def test_table_filter_includes_erasures_releases_and_models(project):
    project.release("by_shop")
    project.promote("fraud", 1)
    project.forget(str(OLD_EVENTS["card"][0]))
    with suppress(HushlakeError):
        project.release("spend", period="2020-01")
    expected = {
        ("forget", "ok"),
        ("erase", "ok"),
        ("promote", "ok"),
        ("release", "ok"),
        ("release", "refused"),
    }
    assert list_actions(project, "payments") >= expected
    assert list_actions(project, "notes") == list_actions(project, "pay") == set()

    project = edit_config(
        project.directory, '[releases.by_shop]\ntable = "payments"', '[releases.by_shop]\ntable = "notes"'
    )
    assert list_actions(project, "payments") >= expected
    assert list_actions(project, "notes") == set()


def test_entry_with_several_tables_matches_any(project):
    audit.record(project, "forget", request=1, rows={"payments": 2, "notes": 1, "cards": 0})
    for table in ("payments", "notes"):
        assert project.audit(table=table, action="forget")["table"].to_list() == ["notes, payments"]
    assert project.audit(table="cards").is_empty()


def test_denied_request_is_listed_under_its_table(server):
    server.client("nothing").post("/v1/tables/notes/export", json={})
    server.client("nothing").post("/v1/tables/4111111111111111/decrypt", json={})
    server.client("nothing").post("/v1/models/fraud/explain", json={})
    server.client("analyst").post("/v1/releases", json={"name": "spend"})
    wait_until(
        lambda: list_actions(server.project, "payments") >= {("explain", "refused"), ("release", "refused")}
    )
    wait_until(lambda: ("export", "refused") in list_actions(server.project, "notes"))
    assert "4111111111111111" not in server.project.audit().write_csv()


def test_day_filter_includes_both_ends_and_lists_options(server):
    def get_page(**parameters):
        return server.client().get("/v1/audit", params=parameters).raise_for_status().json()

    day = server.project.audit(action="train")["at"].item().astimezone(UTC).date()
    assert get_page(action="train", first_day=day, last_day=day)["total"] == 1
    assert get_page(action="train", first_day=datetime.min.date(), last_day=datetime.max.date())["total"] == 1
    assert get_page(action="train", first_day=day + timedelta(days=1))["total"] == 0
    page = get_page(action="train", last_day=day - timedelta(days=1))
    assert page["total"] == 0
    assert {"run", "train", "token issue"} <= set(page["options"]["action"])
    assert "payments" in page["options"]["table"]
