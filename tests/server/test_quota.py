"""A role's minimum epsilon and quota, over HTTP."""

from hushlake.workspace import audit
from tests.server.server_process import Server

QUESTION = {"table": "payments", "epsilon": 0.125, "max_contributions": 50}


def test_default_role_cannot_exhaust_budget_and_denials_are_audited(project):
    with Server(project) as server:
        analyst = server.client("analyst")

        def post_question(path="/v1/releases", **changes):
            return analyst.post(path, json={"question": QUESTION | changes})

        assert "min_epsilon" in post_question(epsilon=1e-6).text
        assert post_question("/v1/releases/price", epsilon=1.5).json()["charge"]["epsilon"] == 1.5
        assert post_question(epsilon=1.5).is_success
        assert post_question("/v1/releases/price", epsilon=1.5).json()["charge"]["epsilon"] == 0
        assert "budget_share" in post_question().text
        assert post_question(where="frobnicate(shop)").status_code == 400
        assert analyst.get("/v1/budget").json()["quota"]["remaining"]["epsilon"] == 0
        assert server.client().post("/v1/releases", json={"question": QUESTION}).is_success
    assert audit.list_entries(project, who="analyst", action="release", outcome="refused").height == 3
