import json
from datetime import UTC, datetime, timedelta
from functools import partial

import botocore.auth
import pytest
from botocore import xform_name
from botocore.exceptions import ClientError

from hushlake.catalog.model_registry import ModelRegistry
from hushlake.config.roles import Role
from hushlake.server.http.routes import Caller, ForbiddenError
from hushlake.server.records import RecordService
from tests.project.projects import dump_directory, edit_config
from tests.server.server_process import create_aws_client

pytestmark = pytest.mark.slow
CARDS_PATH = "/v1/groups/cards/"


@pytest.fixture
def create_client(server):
    return partial(create_aws_client, server)


def build_record(**record):
    return [
        {"FeatureName": name, "ValueAsStringList" if isinstance(value, list) else "ValueAsString": value}
        for name, value in record.items()
    ]


def test_record_routes_accept_raw_id_and_never_store_it(server):
    client, card = server.client(), "5555555555554444"
    record = {"card": card, "seen_at": "2026-01-02T00:00:00Z", "spend": 2.5, "tier": "gold", "tags": None}
    older = record | {"card": int(card), "seen_at": "2026-01-01T00:00:00Z", "spend": 1}
    assert client.post(CARDS_PATH + "put", json=[record, older]).json() == {"written": 2}
    assert client.post(CARDS_PATH + "get", json={"id": int(card)}).json() == {"record": record}
    assert client.post("/v1/records/get", json={"ids": {"cards": ["1", card]}}).json() == {
        "records": {"cards": [None, record]}
    }
    invalid_response = client.post(CARDS_PATH + "put", json=record | {"spend": "ada@example.org"})
    assert invalid_response.status_code == 400 and "ada" not in invalid_response.text

    support = server.client("support")
    assert support.post(CARDS_PATH + "get", json={"id": card}).json() == {
        "record": {"card": card, "tier": "gold"}
    }
    assert support.post(CARDS_PATH + "get", json={"id": card, "features": ["spend"]}).status_code == 403
    assert support.post(CARDS_PATH + "put", json=record).status_code == 403

    for day, expected_record in (("01", record), ("03", None)):
        client.post(
            CARDS_PATH + "delete", json={"id": card, "event_time": f"2026-01-{day}T12:00:00Z"}
        ).raise_for_status()
        assert client.post(CARDS_PATH + "get", json={"id": card}).json() == {"record": expected_record}
    assert card not in dump_directory(server.project.directory / "lake") + server.log


def test_computed_group_features_follow_column_grants(project):

    computed_group = '[groups.live]\nid = "card"\nfeatures = "card"\n[roles.nothing]'
    records = RecordService(edit_config(project.directory, "[roles.nothing]", computed_group))

    def get_readable_features(**grants):
        return records.list_readable_columns(Caller("a", "a", Role(**grants)), "live")

    assert get_readable_features(groups=["live"], tables={"payments": ["amount"]}) == [
        "card",
        "paid_at",
        "amount",
        "n_10m",
        "avg_1w",
    ]
    assert get_readable_features(groups="*") == ["card", "paid_at", "n_10m"]
    assert get_readable_features(groups={"live": ["avg_1w"]}) == ["card", "avg_1w"]
    with pytest.raises(ForbiddenError):
        get_readable_features(tables="*")
    records.close()


@pytest.mark.parametrize("id", ["4012888888881881", "a b+c/é&d=~%2F"])
def test_boto3_puts_gets_and_deletes(create_client, id):
    store, record_key = create_client(), {"FeatureGroupName": "cards", "RecordIdentifierValueAsString": id}
    record = build_record(card=id, seen_at="2026-01-02T03:04:05Z", spend="2.5", tags=["a", "b"])
    store.put_record(FeatureGroupName="cards", Record=record)
    store.put_record(
        FeatureGroupName="cards", Record=build_record(card=id, seen_at="1700000000.5", spend="1")
    )
    response = store.get_record(**record_key, ExpirationTimeResponse="Enabled")
    assert response["Record"] == record and response["ExpiresAt"].startswith("2125-12-09T03:04:05")
    arn = {"FeatureGroupName": "arn:aws:sagemaker:eu-west-1:123456789012:feature-group/cards"}
    assert store.get_record(**record_key | arn, FeatureNames=["tier", "spend"])["Record"] == build_record(
        spend="2.5"
    )
    assert create_client(role="support").get_record(**record_key)["Record"] == build_record(card=id)

    identifiers = [
        {"FeatureGroupName": group, "RecordIdentifiersValueAsString": [id, "none"]}
        for group in ("cards", "absent")
    ]
    batch = store.batch_get_record(Identifiers=identifiers)
    assert batch["Records"] == [record_key | {"Record": record}] and batch["UnprocessedIdentifiers"] == []
    assert [error["ErrorCode"] for error in batch["Errors"]] == ["ResourceNotFound"] * 2

    store.delete_record(
        **record_key, EventTime="2026-01-03T00:00:00Z", TargetStores=["OnlineStore", "OfflineStore"]
    )
    assert "Record" not in store.get_record(**record_key)


def test_boto3_raises_sagemaker_exceptions(create_client):
    store, record = create_client(), build_record(card="1", seen_at="1700000000")
    with pytest.raises(store.exceptions.ResourceNotFound):
        store.get_record(FeatureGroupName="absent", RecordIdentifierValueAsString="1")
    for invalid_arguments in (
        {"Record": build_record(card="1")},
        {"Record": record + build_record(colour="red")},
        {"Record": record + record},
        {"Record": record, "TargetStores": ["OfflineStore"]},
        {"Record": record, "TtlDuration": {"Unit": "Days", "Value": 1}},
    ):
        with pytest.raises(store.exceptions.ValidationError):
            store.put_record(FeatureGroupName="cards", **invalid_arguments)
    with pytest.raises(ClientError, match=r"AccessForbidden.*write_records"):
        create_client(role="scorer").put_record(FeatureGroupName="cards", Record=record)


def test_error_codes_match_service_model(create_client):
    store, record = create_client(), build_record(card="1", seen_at="1700000000")
    absent, one = {"FeatureGroupName": "absent"}, {"RecordIdentifierValueAsString": "1"}
    calls = {
        "GetRecord": absent | one,
        "PutRecord": absent | {"Record": record},
        "DeleteRecord": absent | one | {"EventTime": "1700000000"},
        "UpdateRecord": absent | one | {"Features": record},
        "ListRecords": absent,
        "BatchWriteRecord": {"Entries": [absent | {"Record": record}]},
        "BatchGetRecord": {"Identifiers": [absent | {"RecordIdentifiersValueAsString": ["1"] * 101}]},
    }
    for name, arguments in calls.items():
        with pytest.raises(ClientError) as raised:
            getattr(store, xform_name(name))(**arguments)
        answer, shapes = raised.value.response, store.meta.service_model.operation_model(name).error_shapes
        status_by_error = {shape.name: shape.metadata["error"]["httpStatusCode"] for shape in shapes}
        assert status_by_error.get(answer["Error"]["Code"]) == answer["ResponseMetadata"]["HTTPStatusCode"], (
            name
        )


def test_batch_write_skips_invalid_records_and_stale_hard_delete_fails(create_client):
    store, record_key = create_client(), {"FeatureGroupName": "cards", "RecordIdentifierValueAsString": "b2"}
    records = [
        build_record(card=f"b{n}", seen_at="2026-01-02T00:00:00Z", spend=spend)
        for n, spend in enumerate(["0.5", "much", "2.5"])
    ]
    entries = [{"FeatureGroupName": "cards", "Record": record} for record in records]
    answer = store.batch_write_record(Entries=entries)
    assert [(error["Entry"], error["ErrorCode"]) for error in answer["Errors"]] == [
        (entries[1], "ValidationError")
    ]
    assert store.batch_write_record(Entries=entries[::2])["Errors"] == answer["UnprocessedEntries"] == []
    with pytest.raises(ClientError, match="AccessForbidden"):
        create_client(role="support").batch_write_record(Entries=entries)

    for day, mode in (("01", "HardDelete"), ("03", "Shred")):
        with pytest.raises(store.exceptions.ValidationError):
            store.delete_record(**record_key, EventTime=f"2026-01-{day}T00:00:00Z", DeletionMode=mode)
    assert store.get_record(**record_key)["Record"] == records[2]
    store.delete_record(**record_key, EventTime="1767484800", DeletionMode="HardDelete")
    assert "Record" not in store.get_record(**record_key)


def test_invoke_endpoint_returns_model_probabilities(create_client, server):
    runtime, model = (
        create_client("sagemaker-runtime", "scorer"),
        ModelRegistry(server.project, "fraud").load_model(1),
    )

    def invoke(body, name="fraud", **options):
        response = runtime.invoke_endpoint(EndpointName=name, ContentType="text/csv", Body=body, **options)
        return response["Body"].read()

    expected = model.predict_matrix([[5, 4, 300], [5, 1, None]]).tolist()
    assert float(invoke("5,4,300")) == expected[0] != expected[1]
    assert list(map(float, invoke("5, 4, 300\r\n5,1,\n").split())) == expected
    first = {"score": expected[0]}
    assert json.loads(invoke("5,4,300", Accept="application/json, */*")) == {"predictions": [first]}
    assert json.loads(invoke("5,4,300", Accept="application/jsonlines", TargetVariant="v1")) == first
    with pytest.raises(runtime.exceptions.ValidationError, match="only variant"):
        invoke("5,4,300", TargetVariant="v2")
    for invalid_body in ("1,2", "a,b,c", "", "1,2,3\n1", "1,2,3\n\n1,2,3", b"\xff"):
        with pytest.raises(runtime.exceptions.ModelError):
            invoke(invalid_body)
    with pytest.raises(ClientError, match="AccessForbidden"):
        invoke("1,2,3", "absent")


@pytest.mark.parametrize("fault", ["secret", "body", "query", "path", "late", "early"])
def test_signature_covers_request_and_timestamp(create_client, fault, monkeypatch):
    store = create_client(secret="0" * 40 if fault == "secret" else None)

    def alter_request(request, **_):
        request.url = request.url.replace("cards", "cardz" if fault == "path" else "cards")
        request.url += "?a=1" * (fault == "query")
        request.body = request.body.replace(b"1700", b"1800" if fault == "body" else b"1700")

    store.meta.events.register("before-send", alter_request)
    shift = timedelta(minutes={"late": -6, "early": 6}.get(fault, 0))
    monkeypatch.setattr(botocore.auth, "get_current_datetime", lambda: datetime.now(UTC) + shift)
    with pytest.raises(store.exceptions.AccessForbidden, match="expired" if shift else "does not match"):
        store.put_record(FeatureGroupName="cards", Record=build_record(card="1", seen_at="1700000000"))
