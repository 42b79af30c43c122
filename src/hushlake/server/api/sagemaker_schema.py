"""SageMaker's DescribeFeatureGroup, which its SDK calls before it reads or writes records."""

from asyncio import to_thread
from typing import Any

from hushlake.catalog.group_spec import Group
from hushlake.errors import HushlakeError
from hushlake.project import group_catalog
from hushlake.server.http.routes import ANY_TOKEN, Body, Caller, Request, Response, Route, encode
from hushlake.server.service import Service

_FEATURE_TYPES = {"int": "Integral", "float": "Fractional"}
_TARGET = b"SageMaker.DescribeFeatureGroup"


class DescribeFeatureGroup(Body, forbid_unknown_fields=False):
    """Every operation of the `sagemaker` client is sent to this route, so any body must decode."""

    FeatureGroupName: str = ""


async def aws_describe_feature_group(service: Service, request: Request) -> Response:
    """SageMaker's DescribeFeatureGroup. It needs the right `read_records` or `write_records`."""
    if "write_records" not in request.caller.role.rights:
        request.caller.require_right("read_records")
    if request.headers.get(b"x-amz-target") != _TARGET:
        raise HushlakeError(
            "DescribeFeatureGroup is the only supported operation of the `sagemaker` client. "
            "Declare groups and models in hushlake.toml."
        )
    name = request.body.FeatureGroupName.rpartition("/")[2]
    description = await to_thread(_describe_group, service, request.caller, name)
    return Response(encode(description), b"application/x-amz-json-1.1")


def _describe_group(service: Service, caller: Caller, name: str) -> dict[str, Any]:
    group = service.records.get_group(caller, name)
    config = group.config
    online_store: dict[str, Any] = {"EnableOnlineStore": config.online}
    if config.ttl:
        online_store["TtlDuration"] = {"Unit": "Seconds", "Value": int(config.ttl.total_seconds())}
    return {
        # A group has no region, account or creation time, and the response shape requires them.
        "FeatureGroupArn": f"arn:aws:sagemaker::000000000000:feature-group/{name}",
        "CreationTime": 0,
        "NextToken": "",
        "FeatureGroupName": name,
        "FeatureGroupStatus": "Created",
        "Description": config.description,
        "RecordIdentifierFeatureName": config.id,
        "EventTimeFeatureName": group.time,
        "FeatureDefinitions": _define_features(
            service, group, service.records.list_readable_columns(caller, name)
        ),
        "OnlineStoreConfig": online_store,
    }


def _define_features(service: Service, group: Group, names: list[str]) -> list[dict[str, str]]:
    types = {name: column.type for name, column in group.config.columns.items()}
    for feature in group_catalog.describe(group.workspace, group.name)["features"]:
        types[feature["feature"]] = feature["type"]
    types |= dict.fromkeys(service.time_formats.get_epoch_units(group), "float")
    return [
        {"FeatureName": name, "FeatureType": _FEATURE_TYPES.get(types.get(name) or "", "String")}
        | ({"CollectionType": "List"} if types.get(name) == "json" else {})
        for name in names
    ]


ROUTES = [
    Route("POST", "/", ANY_TOKEN, aws_describe_feature_group, request_type=DescribeFeatureGroup, aws=True)
]
