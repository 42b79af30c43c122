import csv
import io
import json
import re
from dataclasses import replace

import httpx
import pytest

from hushlake import Project
from hushlake.catalog.model_registry import ModelRegistry
from hushlake.config import loading
from hushlake.config.roles import RIGHTS, Role
from hushlake.errors import HushlakeError
from hushlake.features.lineage import trace_outputs
from hushlake.governance import tokens
from hushlake.server.api import ROUTES
from hushlake.server.api.catalog import describe_table
from hushlake.server.auth.lineage import find_withheld_features
from hushlake.server.auth.release_catalog import ReleaseCatalog
from hushlake.server.http.routes import ANY_TOKEN, PUBLIC, Caller
from hushlake.workspace import audit
from tests.project.projects import MODEL, edit_config
from tests.server.server_process import NEW_EVENTS, OLD_EVENTS, Server, to_json_events, wait_until

pytestmark = pytest.mark.slow
SEARCH_PATH = "/v1/tables/payments/search"
CARD = str(OLD_EVENTS["card"][0])
PATH_PARAMETERS = {"table": "payments", "group": "cards", "model": "fraud", "id": "0"}
QUESTION = {"table": "payments", "epsilon": 0.125, "by": ["shop"], "public_partitions": ["north"]}
QUESTION |= {"max_contributions": 50}


def append_config(server, text):
    """Add roles to the running server's settings."""
    with (server.project.directory / "hushlake.toml").open("a") as file:
        file.write(text)
    server.project = Project.open(server.project.directory)


def get_audit_entries(server, **filters):
    entries = audit.list_entries(server.project, **filters).to_dicts()
    return [entry | json.loads(entry["details"]) for entry in entries]


def test_every_route_requires_token_and_right(server):
    for right in RIGHTS:
        other_rights = json.dumps([other_right for other_right in RIGHTS if other_right != right])
        append_config(server, f'[roles.no_{right}]\nrights = {other_rights}\ntables = "*"\ngroups = "*"\n')
    id = server.token("owner").partition(".")[0]
    for route in ROUTES:
        if route.right == PUBLIC:
            assert route.method == "GET" and re.fullmatch(r"/(health|openapi.json|console/.*)?", route.path)
            continue
        request = route.method, route.path.format_map(PATH_PARAMETERS)
        for header in (
            {},
            *(
                {"authorization": f"Bearer {invalid_token}"}
                for invalid_token in (id, f"{id}.", f"{id}.{'0' * 40}")
            ),
        ):
            assert server.client(None).request(*request, headers=header).status_code == 401 + 2 * route.aws
        if route.right == ANY_TOKEN:
            assert route.path in ("/v1/me", "/")  # DescribeFeatureGroup accepts either of two rights.
            continue
        for role in ("nothing", f"no_{route.right}"):
            denied_response = server.client(role).request(*request, json={})
            assert denied_response.status_code == 403 and route.right in denied_response.text, route


def test_rights_without_table_grants_expose_nothing(server):
    append_config(server, f"[roles.no_tables]\nrights = {json.dumps(RIGHTS)}\n")
    server.client().post("/v1/releases", json={"name": "by_shop"}).raise_for_status()
    client, identifier = (
        server.client("no_tables"),
        {"FeatureGroupName": "cards", "RecordIdentifiersValueAsString": ["1"]},
    )
    bodies = {
        "get_record": {"id": 1},
        "get_records": {"ids": {"cards": [1]}},
        "delete_record": {"id": 1, "event_time": 1},
        "aws_put_record": {"Record": []},
        "aws_batch_get_record": {"Identifiers": [identifier]},
        "aws_batch_write_record": {"Entries": [{"FeatureGroupName": "cards", "Record": []}]},
        "aws_describe_feature_group": {"FeatureGroupName": "cards"},
        "explain": {"event": "http:0"},
        "preview": {"question": QUESTION},
        "get_price": {"question": QUESTION},
        "release": {"name": "by_shop"},
        "query": {"sql": "SELECT COUNT(*) FROM PAYMENTS", "epsilon": 0.1},  # The error repeats this name.
    }
    for route in ROUTES:
        if route.right in (PUBLIC, "metrics", "read_audit"):
            continue
        query = {"RecordIdentifierValueAsString": 1, "EventTime": 1} if route.aws else {}
        body = bodies.get(route.handler.__name__, {})
        headers = {"x-amz-target": "SageMaker.DescribeFeatureGroup"}
        response = client.request(
            route.method, route.path.format_map(PATH_PARAMETERS), json=body, params=query, headers=headers
        )
        is_list_route = route.method == "GET" and "{" not in route.path
        assert response.status_code == (200 if is_list_route else 403), (route, response.text)
        assert not re.search("payments|cards|fraud|shop", response.text)


def test_hidden_column_is_indistinguishable_from_missing_column(server):
    client = server.client("support")
    probes = [{"query": "X:>5"}, {"query": "X:*"}, {"query": "NOT X:1"}, {"sort": ["-X"]}, {"facets": ["X"]}]
    for probe in map(json.dumps, probes):
        absent = client.post(SEARCH_PATH, content=probe.replace("X", "zzz"))
        for column in ("amount", "AMOUNT", "_row", "_arrival", "_source"):
            withheld = client.post(SEARCH_PATH, content=probe.replace("X", column))
            assert (withheld.status_code, withheld.text.replace(column, "zzz")) == (400, absent.text)
        assert "amount" not in client.post(SEARCH_PATH, content=probe.replace("X", "amounts")).text.replace(
            "amounts", ""
        )
    anywhere = {"query": str(OLD_EVENTS["amount"][5])}
    assert server.client().post(SEARCH_PATH, json=anywhere).json()["total"] > 0
    assert client.post(SEARCH_PATH, json=anywhere).json()["total"] == 0
    visible = ["card", "paid_at", "email", "shop"]
    assert list(client.post(SEARCH_PATH, json={}).json()["rows"][0]) == visible
    assert client.post("/v1/tables/payments/export", json={}).text.split()[0] == ",".join(visible)
    (table,) = client.get("/v1/catalog").json()["tables"]
    assert [column["name"] for column in table["columns"]] == visible
    assert client.post("/v1/tables/notes/search").text == client.post("/v1/tables/absent/search").text


def test_search_paginates_and_raw_value_requires_lookup_right(server):
    search_body = {
        "query": f"card:{CARD} shop:*",
        "facets": ["shop"],
        "trend": True,
        "sort": ["paid_at"],
        "limit": 3,
    }
    result, card_rows = (
        server.client().post(SEARCH_PATH, json=search_body).json(),
        OLD_EVENTS.filter(card=OLD_EVENTS["card"][0]),
    )
    assert result["total"] == card_rows.height == sum(facet["count"] for facet in result["facets"]["shop"])
    assert len(result["trend"]) == card_rows["paid_at"].dt.date().n_unique()
    assert (
        server.client().post(SEARCH_PATH, json=search_body | {"offset": 2}).json()["rows"][0]
        == result["rows"][2]
    )
    support = server.client("support")
    for query in (f"card:{CARD}", CARD, f'"{CARD}"', "email:user1@example.org", "user1@example.org"):
        assert server.client().post(SEARCH_PATH, json={"query": query}).json()["total"] > 0
        result_without_lookup = support.post(SEARCH_PATH, json={"query": query}).json()
        assert result_without_lookup["total"] == 0 and "lookup" in result_without_lookup["note"]
    assert (
        support.post(SEARCH_PATH, json={"query": f"card:{result['rows'][0]['card']} shop:*"}).json()["total"]
        == card_rows.height
    )
    assert get_audit_entries(server, who="support", action="search")[-1]["matches"] == card_rows.height
    assert not audit.check(server.project).problems
    assert CARD not in str(get_audit_entries(server)) + server.log + server.client().get("/metrics").text


def test_export_escapes_spreadsheet_formulas(server):
    response = server.client().post("/v1/tables/payments/export", json={"query": "shop:cmd"})
    shops = [row["shop"] for row in csv.DictReader(io.StringIO(response.text))]
    assert shops == ["'=cmd|' /C calc'!A0"] * (OLD_EVENTS.height // 4)


def test_decrypt_is_limited_to_granted_columns(server):
    row = server.client().post(SEARCH_PATH, json={"query": "email:user7@example.org"}).json()["rows"][0]

    def decrypt(column, value):
        return server.client("support").post(
            "/v1/tables/payments/decrypt", json={"column": column, "values": [value]}
        )

    assert decrypt("email", row["email"]).json() == {"values": ["user7@example.org"]}
    assert decrypt("owner", row["owner"]).status_code == decrypt("email", row["owner"]).status_code == 403
    assert [
        entry["column"] for entry in get_audit_entries(server, who="support", action="decrypt", outcome="ok")
    ] == ["email"]
    wait_until(lambda: get_audit_entries(server, who="support", action="decrypt", outcome="refused"))
    assert "user7" not in str(get_audit_entries(server))


def test_decisions_omit_hidden_columns_and_derived_features(server):
    event = to_json_events(NEW_EVENTS[500:501])[0]
    answer = server.client().post("/v1/tables/payments/events", json=event).json()
    owner, support, path = server.client(), server.client("support"), "/v1/models/fraud/"
    wait_until(lambda: answer["event"] in owner.get(path + "decisions?limit=1").text)
    assert owner.get(path + "decisions").json()["rows"][0]["amount"] == event["amount"]
    (row,) = support.get(path + "decisions?limit=1").json()["rows"]
    assert list(row) == ["event", "card", "paid_at", "version", "score", "flagged", "n_10m"]
    assert row["score"] == answer["decisions"]["fraud"]["score"]
    assert row not in support.get(path + "decisions", params={"flagged": not row["flagged"]}).json()["rows"]
    explanation = support.post(path + "explain", json={"event": answer["event"]}).json()
    assert ([feature["feature"] for feature in explanation["features"]], explanation["withheld"]) == (
        ["n_10m"],
        2,
    )
    assert len(owner.post(path + "explain", json={"event": answer["event"]}).json()["features"]) == 3
    assert support.post(path + "explain", json={"event": event["payment_id"]}).status_code == 404
    (model,) = support.get("/v1/models").json()["models"]
    assert model["features"] == ["n_10m"] and "positives" not in model


def test_feature_lineage_includes_windows_filters_and_features():
    sql = """SELECT amount * 2 AS amount, COUNT(*) FILTER (WHERE vip) OVER w AS n, n / 2 AS half, fee,
        MAX(fee) OVER (later RANGE INTERVAL 1 DAY PRECEDING) AS most, 1 AS one
        FROM t WINDOW w AS (PARTITION BY card ORDER BY at),
        base AS (PARTITION BY shop), later AS (base ORDER BY at)"""
    assert trace_outputs(sql, {"amount", "vip", "card", "at", "shop"}) == {
        "amount": {"amount"},
        "n": {"vip", "card", "at"},
        "half": {"vip", "card", "at"},
        "fee": {"fee"},
        "most": {"fee", "shop", "at"},
        "one": set(),
    }


def test_analyst_gets_only_private_statistics_of_granted_columns(server):
    analyst, owner = server.client("analyst"), server.client()
    before = analyst.get("/v1/budget").raise_for_status().json()
    assert [item["name"] for item in before["declared"]] == ["by_shop"]
    for table in (*before["tables"], *analyst.get("/v1/catalog").json()["tables"]):
        assert table["rows"] is None and [item["name"] for item in table["columns"]] == ["paid_at", "shop"]
    assert analyst.post("/v1/releases/preview", json={"question": QUESTION}).json()["noise"][0]["margin"] > 0
    assert analyst.get("/v1/budget").json() == before

    first, repeated = (
        analyst.post("/v1/releases", json={"question": QUESTION}).json()["releases"][0] for _ in "12"
    )
    assert (first["fresh"], repeated["fresh"], first["rows"]) == (True, False, repeated["rows"])
    spent = analyst.get("/v1/budget").json()["budget"]["spent"]["epsilon"]
    assert spent == before["budget"]["spent"]["epsilon"] + 0.125
    assert len(get_audit_entries(server, who="analyst", action="release", outcome="ok")) >= 1

    forbidden_queries = [
        {"metrics": ["sum:amount:0:9"]},
        {"where": "AMOUNT > 5"},
        {"by": ["floor(amount)"]},
        {"by": ["card"]},
    ]
    for inflated in ("REPLACE(shop, 'o', 'oo')", "regexp_replace(shop, 'o', 'oo')", "rpad(shop, 99, 'o')"):
        for query_fields in ({"where": f"{inflated} = ''"}, {"metrics": [f"sum:length({inflated}):0:9"]}):
            assert (
                "or pad text" in analyst.post("/v1/releases", json={"question": QUESTION | query_fields}).text
            )
    for forbidden_query in (
        *forbidden_queries,
        {"where": "length(card) > 1"},
        {"by": ["nothing"]},
        {"epsilon": 99},
    ):
        denied_response = analyst.post("/v1/releases", json={"question": QUESTION | forbidden_query})
        assert denied_response.status_code in (400, 403) and "fraud_label" not in denied_response.text, (
            forbidden_query
        )
    assert analyst.post("/v1/releases", json={"name": "spend"}).status_code == 403
    assert analyst.get("/v1/budget").json()["budget"]["spent"]["epsilon"] == spent

    owner.post("/v1/releases", json={"name": "spend"}).raise_for_status()
    owner.post("/v1/releases", json={"question": QUESTION | {"where": "amount > 5"}}).raise_for_status()
    all_releases, analyst_releases = (
        client.get("/v1/releases").json()["releases"] for client in (owner, analyst)
    )
    assert (
        analyst_releases == all_releases[2:]
        and analyst.get(f"/v1/releases/{analyst_releases[0]['id']}").json()["table"] == "payments"
    )
    assert analyst.get(f"/v1/releases/{analyst_releases[0]['id']}/chart").content.startswith(b"\x89PNG")
    for withheld in all_releases[:2]:
        for part in ("", "/chart"):
            assert analyst.get(f"/v1/releases/{withheld['id']}{part}").status_code == 403


def test_release_stays_hidden_after_column_is_dropped(project):
    project.release("spend")
    project.private("payments").aggregate(
        where="fraud_label = 1", metrics="count", max_contributions=1, epsilon=0.1
    )
    path = project.directory / "hushlake.toml"
    path.write_text(
        re.sub(r"(?m)^fraud_label = .*", 'fraud_label = { action = "drop" }', path.read_text()).replace(
            MODEL, ""
        )
    )
    (project := Project.open(project.directory)).rebuild("payments")
    assert "fraud_label" not in project.open_table("payments").schema

    def list_release_ids(columns):
        return [
            release.id
            for release in ReleaseCatalog(project, Role(tables={"payments": columns})).iter_releases()
        ]

    assert (
        list_release_ids(["shop"]),
        list_release_ids(["amount"]),
        list_release_ids(["fraud_label"]),
        list_release_ids("*"),
    ) == (
        [],
        [0],
        [1],
        [0, 1],
    )


def test_policy_mismatch_names_columns_only_in_log(project):
    project = edit_config(
        project.directory, 'pii = "PERSON", action = "encrypt"', 'pii = "PERSON", action = "redact"'
    )
    with Server(project) as server:
        response = server.client("analyst").post("/v1/releases", json={"question": QUESTION})
    assert "policy differs" in response.text and "owner" not in response.text and "owner: " in server.log


def test_catalog_omits_row_count_of_unsearchable_table(project):
    role = Role(rights={"catalog", "search", "score"}, tables={"payments": []})
    assert describe_table(project, Caller("a", "a", role), "payments")["rows"] is None


def test_event_id_cannot_shadow_event_position(server):
    client, (first, second) = server.client(), to_json_events(NEW_EVENTS[600:602])
    event_position = client.post("/v1/tables/payments/events", json=first).json()["event"]
    colliding_event = second | {"payment_id": event_position, "amount": 12345.0}
    last = client.post("/v1/tables/payments/events", json=colliding_event).json()["event"]
    wait_until(lambda: client.post("/v1/models/fraud/explain", json={"event": last}).is_success)
    features = client.post("/v1/models/fraud/explain", json={"event": event_position}).json()["features"]
    assert [feature["value"] for feature in features if feature["feature"] == "amount"] == [first["amount"]]


def test_tokens_and_roles_change_in_a_running_server(server, cli):
    append_config(server, '[roles.brief]\nrights = ["metrics"]\n')
    directory = server.project.directory
    token = cli("token", "issue", "temp", "--role", "brief", "--days", 1, cwd=directory).stdout.strip()

    def get_status():
        return server.client(None).get("/metrics", headers={"authorization": f"Bearer {token}"}).status_code

    assert get_status() == 200
    edit_config(directory, '[roles.brief]\nrights = ["metrics"]', "[roles.brief]")
    assert get_status() == 403
    cli("token", "revoke", "temp", cwd=directory)
    assert get_status() == 401
    token_list = cli("token", "list", "--json", cwd=directory).stdout
    assert [entry["state"] for entry in json.loads(token_list) if entry["name"] == "temp"] == ["revoked"]
    assert token.partition(".")[2] not in token_list + tokens.get_tokens_path(server.project).read_text()
    wait_until(lambda: get_audit_entries(server, who="temp", action="sign in", outcome="refused"))


def test_edited_token_role_or_expiry_returns_401(server):
    issued, path = (
        tokens.issue_token(server.project, "edited", "nothing", days=1),
        tokens.get_tokens_path(server.project),
    )
    expired = tokens.issue_token(server.project, "expired", "nothing", days=-1)

    def get_identity(token):
        return server.client(None).get(
            "/v1/me", headers={"authorization": f"Bearer {token.to_bearer(server.project.key)}"}
        )

    assert get_identity(issued).json()["role"] == "nothing" and "expired" in get_identity(expired).text
    stored = json.loads(path.read_text())
    stored["tokens"][-2]["role"], stored["tokens"][-1]["expires_at"] = "owner", None
    path.write_text(json.dumps(stored))
    assert get_identity(issued).status_code == get_identity(expired).status_code == 401


def test_denials_are_audited_with_rate_limit(server):
    before = len(get_audit_entries(server, who="anonymous"))
    with httpx.Client(base_url=server.url, trust_env=False) as anonymous_client:
        for n in range(200):
            anonymous_client.post(f"/v1/tables/t{n}/search", headers={"authorization": f"Bearer {n}"})
    assert server.client("scorer").post(SEARCH_PATH).status_code == 403
    wait_until(lambda: get_audit_entries(server, who="scorer", action="search", outcome="refused"))
    assert 1 <= len(get_audit_entries(server, who="anonymous")) <= before + 2
    (entry,) = server.client().get("/v1/audit?who=scorer&action=search").json()["entries"]
    assert "lacks the right 'search'" in entry["details"]["reason"]


@pytest.mark.parametrize(
    ("role", "message"),
    [
        ('[roles.a]\nrights = ["serch"]', "Did you mean 'search'"),
        ('[roles.a]\ntables = ["absent"]', "no table 'absent'"),
        ('[roles.a]\ngroups = ["absent"]', "no group 'absent'"),
        ("[roles.a]\ntables = { t = 'amount' }", "columns by name"),
        ("[roles.owner]", "built in"),
    ],
)
def test_invalid_role_is_rejected(role, message):
    with pytest.raises(HushlakeError, match=message):
        loading.parse(f"version = 1\n[tables.t]\n{role}")


def test_group_or_computed_feature_requires_all_source_columns(project):
    live = ModelRegistry(project, "fraud").get_live_version()
    formulas = {"share": "amount / spend", "twice": "n_10m * 2"}
    inputs = ("n_10m", "spend", "share", "twice")
    version = replace(
        live, spec=replace(live.spec, groups={"cards": "card"}, computed=formulas, inputs=inputs)
    )

    def get_withheld_features(columns, **grants):
        return find_withheld_features(project, Role(tables={"payments": columns}, **grants), [version])

    assert get_withheld_features("*") == {"spend", "share"}
    assert get_withheld_features(["card", "paid_at"], groups=["cards"]) == {"share"}
    assert get_withheld_features(["amount", "paid_at"], groups=["cards"]) == set(inputs)
