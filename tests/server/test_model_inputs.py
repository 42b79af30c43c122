"""Incomplete and changed events, explanations by id, and edited settings, on a real server."""

import pytest

from tests.project.projects import edit_config
from tests.server.server_process import NEW_EVENTS, Server, to_json_events, wait_until

pytestmark = pytest.mark.slow
EVENTS_PATH = "/v1/tables/payments/events"


def test_incomplete_events_changed_events_and_edited_settings(project):
    complete, incomplete, *others = to_json_events(NEW_EVENTS[:100])
    del incomplete["amount"]
    with Server(project) as server:
        client = server.client()
        first, marked = client.post(EVENTS_PATH, json=[complete, incomplete]).json()
        assert "missing_inputs" not in first["decisions"]["fraud"]
        assert marked["decisions"]["fraud"]["missing_inputs"] == ["amount"]
        assert client.post(EVENTS_PATH, json=incomplete).json()["decisions"] == marked["decisions"]
        changed = client.post(EVENTS_PATH, json=complete | {"amount": 0.01})
        assert changed.status_code == 422 and "other values" in changed.json()["error"]

        vectors = client.post(
            "/endpoints/fraud/invocations", content="1,2,3\n,2,3\n", headers={"accept": "application/json"}
        )
        assert [item.get("missing_inputs") for item in vectors.json()["predictions"]] == [None, ["amount"]]
        assert vectors.headers["x-amzn-sagemaker-custom-attributes"] == "missing_inputs=1"
        assert 'hushlake_missing_inputs_total{model="fraud"} 2\n' in client.get("/metrics").text

        explain_path, by_id = "/v1/models/fraud/explain", {"event": complete["payment_id"]}
        wait_until(lambda: client.post(explain_path, json={"event": first["event"]}).status_code == 200)
        assert client.post(explain_path, json=by_id).json()["event"] == first["event"]
        # That role may not read the id column.
        assert server.client("support").post(explain_path, json=by_id).status_code == 404
        for role, is_shown in (("owner", True), ("support", False)):
            columns = server.client(role).get("/v1/models/fraud/decisions").json()["columns"]
            assert ("missing_inputs" in columns) == is_shown

        edit_config(project.directory, "rounds = 10", "rounds = 10\nthreshold = 1e-9")
        edit_config(
            project.directory, 'shop = { type = "text", action = "keep" }', 'shop = { action = "redact" }'
        )
        wait_until(lambda: client.get("/health").json()["status"] == "degraded")
        assert "tables.payments.columns.shop.action" in wait_until(
            lambda: "restart" in server.log and server.log
        )
        answers = client.post(EVENTS_PATH, json=others).json()
        assert all(item["decisions"]["fraud"]["flagged"] for item in answers)
        last = {"event": answers[-1]["event"]}
        assert wait_until(lambda: client.post(explain_path, json=last).json().get("threshold")) == 1e-9
