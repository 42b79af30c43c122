import pytest

from hushlake.errors import HushlakeError
from hushlake.governance import tokens
from hushlake.governance.grants import find_unknown_columns
from hushlake.server.serving import ServerSettings, serve
from tests.project.projects import create_project, edit_config
from tests.server.server_process import Server, wait_until


@pytest.mark.parametrize(
    ("old", "new", "suggestion"),
    [
        ('"shop", "email"]', '"shop", "emial"]', "email"),
        ('["card", "paid', '["Card", "paid', "card"),
        ('["tier"]', '["teir"]', "tier"),
    ],
)
def test_misspelt_column_stops_serve_and_token_issue(project, old, new, suggestion):
    project = edit_config(project.directory, old, new)
    expected = rf"\[roles.support\].*Did you mean '{suggestion}'"
    with pytest.raises(HushlakeError, match=expected):
        tokens.issue_token(project, "kim", "support")
    with pytest.raises(HushlakeError, match=expected):
        serve(project, ServerSettings(port=0), lambda *_: pytest.fail("The server started."))
    tokens.issue_token(project, "kim", "analyst")


def test_undeclared_column_is_checked_after_first_load(tmp_path):
    settings = '[tables.visits]\nsource = "in"\n[roles.staff]\ntables = { visits = ["pages", "pgaes"] }\n'
    project = create_project(tmp_path, settings, {"visits.csv": "pages,seconds\n1,2\n"})
    assert list(find_unknown_columns(project, project.config.roles)) == []
    project.run()
    ((table, message),) = find_unknown_columns(project, project.config.roles)
    assert table == "visits" and "no column 'pgaes'" in message
    assert project.status()["tables"]["visits"]["problems"] == [message]


@pytest.mark.slow
def test_running_server_applies_role_edit_and_logs_misspelt_column(project):
    with Server(project) as server:
        client = server.client("support")
        edit_config(project.directory, '"shop", "email"]', '"shpo"]')
        assert client.post("/v1/tables/payments/search", json={}).json()["columns"] == ["card", "paid_at"]
        wait_until(lambda: "no column 'shpo'. Did you mean 'shop'?" in server.log)
