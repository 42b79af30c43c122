"""The calls that SageMaker's Python SDK makes, checked against botocore's service models."""

import pytest
from botocore.exceptions import ClientError
from botocore.validate import ParamValidator

from tests.project.projects import create_project
from tests.server.server_process import Server, create_aws_client
from tests.server.test_records import build_record

pytestmark = pytest.mark.slow
SETTINGS = """
[groups.seconds]
id = "user"
time = "at"
ttl = "36500d"
columns = { visits = "int", spend = "float", tags = "json", member = "bool" }

[groups.text]
id = "user"
time = "at"
columns = { visits = "int" }

[groups.milliseconds]
id = "user"
time = "at"
columns = { at = { type = "timestamp", format = "epoch_ms" }, visits = "int" }

[groups.archive]
id = "user"
time = "at"
online = false
columns = { visits = "int" }

[roles.writer]
rights = ["write_records"]
groups = ["seconds"]

[roles.reader]
rights = ["read_records"]
groups = { seconds = ["visits"], text = "*" }

[roles.nothing]
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(create_project(tmp_path_factory.mktemp("sagemaker") / "project", SETTINGS)) as running_server:
        yield running_server


def get_record(client, group, user):
    return client.get_record(FeatureGroupName=group, RecordIdentifierValueAsString=user).get("Record")


def get_feature_types(client, group):
    definitions = client.describe_feature_group(FeatureGroupName=group)["FeatureDefinitions"]
    return {feature.pop("FeatureName"): tuple(feature.values()) for feature in definitions}


def test_describe_feature_group_matches_service_model(server):
    client = create_aws_client(server, "sagemaker", "writer")
    description = client.describe_feature_group(FeatureGroupName="seconds")
    del description["ResponseMetadata"]
    shape = client.meta.service_model.operation_model("DescribeFeatureGroup").output_shape
    assert ParamValidator().validate(description, shape).generate_report() == ""
    assert (description["RecordIdentifierFeatureName"], description["EventTimeFeatureName"]) == ("user", "at")
    types = get_feature_types(client, description["FeatureGroupArn"])
    assert [types[name] for name in ("user", "visits", "spend", "tags", "member")] == [
        ("String",),
        ("Integral",),
        ("Fractional",),
        ("String", "List"),
        ("String",),
    ]


def test_describe_feature_group_applies_role_and_raises_named_errors(server):
    owner, reader = (create_aws_client(server, "sagemaker", role) for role in ("owner", "reader"))
    assert list(get_feature_types(reader, "seconds")) == ["user", "visits"]
    with pytest.raises(owner.exceptions.ResourceNotFound):
        get_feature_types(owner, "absent")
    for client in (reader, create_aws_client(server, "sagemaker", "nothing")):
        with pytest.raises(ClientError, match="AccessForbidden"):
            get_feature_types(client, "archive")
    with pytest.raises(ClientError, match=r"ValidationError.*only supported operation"):
        owner.list_feature_groups(MaxResults=5)


@pytest.mark.parametrize(
    ("group", "event_time", "feature_type"),
    [
        ("seconds", "1700000000", "Fractional"),
        ("seconds", "1700000000.25", "Fractional"),
        ("seconds", "1700000000.123456", "Fractional"),
        ("milliseconds", "1700000000123", "Fractional"),
        ("text", "2026-01-02T03:04:05Z", "String"),
    ],
)
def test_event_time_is_returned_as_it_was_put(server, group, event_time, feature_type):
    client, record = create_aws_client(server), build_record(user=event_time, at=event_time, visits="3")
    client.put_record(FeatureGroupName=group, Record=record)
    assert get_record(client, group, event_time) == record
    assert get_feature_types(create_aws_client(server, "sagemaker"), group)["at"] == (feature_type,)


def test_event_time_type_survives_restart(tmp_path):
    project, record = (
        create_project(tmp_path / "project", SETTINGS),
        build_record(user="u", at="1700000000.5"),
    )
    with Server(project) as first:
        create_aws_client(first).batch_write_record(Entries=[{"FeatureGroupName": "text", "Record": record}])
    with Server(project) as second:
        assert get_record(create_aws_client(second), "text", "u") == record


def test_hard_delete_compares_event_time_in_declared_unit(server):
    client, key = create_aws_client(server), {"FeatureGroupName": "milliseconds"}
    client.put_record(**key, Record=build_record(user="late", at="1700000000500"))
    key |= {"RecordIdentifierValueAsString": "late", "DeletionMode": "HardDelete"}
    with pytest.raises(client.exceptions.ValidationError, match="newer"):
        client.delete_record(**key, EventTime="1700000000400")
    client.delete_record(**key, EventTime="1700000000600")
    assert get_record(client, "milliseconds", "late") is None


def test_invalid_identifier_fails_alone_in_batch_get(server):
    owner, reader = create_aws_client(server), create_aws_client(server, role="reader")
    owner.put_record(
        FeatureGroupName="text", Record=build_record(user="u", at="2026-01-02T00:00:00Z", visits="1")
    )

    def get_error_message(client, group, feature):
        identifiers = [
            {"FeatureGroupName": name, "RecordIdentifiersValueAsString": ["u"], "FeatureNames": [requested]}
            for name, requested in ((group, feature), ("text", "visits"))
        ]
        response = client.batch_get_record(Identifiers=identifiers)
        assert [record["Record"] for record in response["Records"]] == [build_record(visits="1")]
        (error,) = response["Errors"]
        assert (error["FeatureGroupName"], error["ErrorCode"]) == (group, "ValidationError")
        return error["ErrorMessage"]

    assert "Did you mean 'visits'?" in get_error_message(owner, "seconds", "vists")
    assert "not online" in get_error_message(owner, "archive", "visits")
    assert get_error_message(reader, "seconds", "spend") == get_error_message(reader, "seconds", "absent")
    with pytest.raises(owner.exceptions.ValidationError):
        owner.get_record(FeatureGroupName="text", RecordIdentifierValueAsString="u", FeatureNames=["absent"])
