"""A literal in a query is visible only to the requester and the owner."""

from hushlake.governance import tokens
from tests.project.projects import edit_config
from tests.server.server_process import Server

QUESTION = {"table": "payments", "epsilon": 0.125, "max_contributions": 5}
QUERIES_WITH_LITERALS = [
    {"where": "shop <> 'zq-417'"},
    {"where": "length(shop) <> 90417"},
    {"where": "shop IS NOT NULL /* zq-417 */"},
    {"by": ["shop"], "public_partitions": ["zq-417"]},
    {"by": ['shop IS NULL AS "zq-417"']},
    {"where": 'shop."zq-417" IS NULL'},
]


def test_query_literals_are_hidden_from_other_readers_and_quota_is_shared(project):
    project = edit_config(
        project.directory, "[releases.spend]", "[releases.spend]\nwhere = \"shop <> 'zq@example.org'\""
    )
    project = edit_config(project.directory, 'payments = ["shop", "paid_at"]', 'payments = "*"')
    colleague_headers = {
        "authorization": "Bearer "
        + tokens.issue_token(project, "colleague", "analyst").to_bearer(project.key)
    }
    with Server(project) as server:
        requester, owner = server.client("analyst"), server.client()
        for changes in [*QUERIES_WITH_LITERALS, {"by": ["hour(paid_at)"]}]:
            requester.post("/v1/releases", json={"question": QUESTION | changes}).raise_for_status()
        for name in ("by_shop", "spend"):
            owner.post("/v1/releases", json={"name": name}).raise_for_status()

        def list_ids(client, **options):
            return sorted(
                release["id"] for release in client.get("/v1/releases", **options).json()["releases"]
            )

        assert list_ids(requester, headers=colleague_headers) == [6, 7]
        assert list_ids(requester) == list(range(8)) and list_ids(owner) == list(range(9))
        for path in ("0", "3/chart", "8"):
            assert requester.get(f"/v1/releases/{path}", headers=colleague_headers).status_code == 403
        assert requester.post("/v1/releases", json={"name": "spend"}).status_code == 403
        budget = requester.get("/v1/budget", headers=colleague_headers)
        assert "zq" not in budget.text and budget.json()["quota"]["spent"]["epsilon"] == 0.875
