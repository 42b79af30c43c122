"""SageMaker's Feature Store Runtime and InvokeEndpoint, so that boto3 needs only an `endpoint_url`."""

import re
from asyncio import to_thread
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal
from urllib.parse import parse_qs

import msgspec
from msgspec import Meta

from hushlake.catalog.group_spec import Group
from hushlake.errors import HushlakeError, UnavailableError
from hushlake.groups.times import parse_read_times
from hushlake.server.http.routes import (
    Body,
    ForbiddenError,
    HttpError,
    NotFoundError,
    Request,
    Response,
    Route,
    encode,
)
from hushlake.server.records import FeatureForbiddenError
from hushlake.server.service import Service
from hushlake.server.time_formats import format_epoch, parse_number
from hushlake.storage.writer import PolicyEditedError


class FeatureValue(Body):
    FeatureName: str
    ValueAsString: str | None = None
    ValueAsStringList: list[str] | None = None


class Ttl(Body):
    Unit: Literal["Seconds", "Minutes", "Hours", "Days", "Weeks"]
    Value: Annotated[int, Meta(ge=1, le=10**8)]


class PutRecord(Body):
    Record: list[FeatureValue]
    TargetStores: tuple[str, ...] = ()
    TtlDuration: Ttl | None = None


class BatchWriteEntry(PutRecord, kw_only=True, omit_defaults=True):
    FeatureGroupName: str


class BatchWriteRecord(Body):
    Entries: Annotated[list[BatchWriteEntry], Meta(min_length=1, max_length=25)]
    TtlDuration: Ttl | None = None


class RecordIdentifier(Body):
    FeatureGroupName: str
    RecordIdentifiersValueAsString: Annotated[list[str], Meta(min_length=1, max_length=100)]
    FeatureNames: Sequence[str] = ()


class BatchGetRecord(Body):
    Identifiers: Annotated[list[RecordIdentifier], Meta(min_length=1, max_length=100)]
    ExpirationTimeResponse: Literal["Enabled", "Disabled"] = "Disabled"


async def aws_put_record(service: Service, request: Request) -> Response:
    """SageMaker's PutRecord."""
    await to_thread(_put_records, service, request, _get_group(service, request), [request.body], None)
    return Response(b"")


async def aws_batch_write_record(service: Service, request: Request) -> object:
    """SageMaker's BatchWriteRecord. An entry that does not fit fails alone."""
    body: BatchWriteRecord = request.body
    by_name: dict[str, list[BatchWriteEntry]] = {}
    for entry in body.Entries:
        by_name.setdefault(entry.FeatureGroupName.rpartition("/")[2], []).append(entry)
    pending = [
        (service.records.get_group(request.caller, name), entries) for name, entries in by_name.items()
    ]
    errors = []
    while pending:
        group, entries = pending.pop(0)
        try:
            await to_thread(_put_records, service, request, group, entries, body.TtlDuration)
        except HttpError, UnavailableError, PolicyEditedError:
            raise  # It is no entry's fault, and sending the request again changes no stored record.
        except HushlakeError as error:
            if len(entries) > 1:
                pending += [(group, [entry]) for entry in entries]
            else:
                errors.append(
                    {"Entry": entries[0], "ErrorCode": "ValidationError", "ErrorMessage": str(error)}
                )
    return {"Errors": errors, "UnprocessedEntries": []}


async def aws_update_record(service: Service, request: Request) -> Response:
    """SageMaker's UpdateRecord, which is refused."""
    _get_group(service, request)
    raise HushlakeError("UpdateRecord is not supported. Send the whole record with PutRecord.")


async def aws_list_records(service: Service, request: Request) -> Response:
    """SageMaker's ListRecords, which is refused."""
    _get_group(service, request)
    raise HushlakeError("ListRecords is not supported: ids are stored masked. Read the group's history.")


async def aws_get_record(service: Service, request: Request) -> object:
    """SageMaker's GetRecord. An id without a record gives an empty answer."""
    query = _parse_query_string(request, "RecordIdentifierValueAsString")
    identifier = RecordIdentifier(
        request.path["group"], query["RecordIdentifierValueAsString"], query.get("FeatureName", [])
    )
    results = await to_thread(
        _get_records, service, request, identifier, query.get("ExpirationTimeResponse") == ["Enabled"]
    )
    return results[0][1] if results else {}


async def aws_batch_get_record(service: Service, request: Request) -> object:
    """SageMaker's BatchGetRecord. An id without a record is left out. An invalid entry fails alone."""
    body: BatchGetRecord = request.body
    records, errors = [], []
    for identifier in body.Identifiers:
        details = {"FeatureGroupName": identifier.FeatureGroupName}
        try:
            results = await to_thread(
                _get_records, service, request, identifier, body.ExpirationTimeResponse == "Enabled"
            )
            records += [details | {"RecordIdentifierValueAsString": id} | record for id, record in results]
        except ForbiddenError, UnavailableError, PolicyEditedError:
            raise
        except HushlakeError as error:
            code = "ResourceNotFound" if isinstance(error, NotFoundError) else "ValidationError"
            details |= {"ErrorCode": code, "ErrorMessage": str(error)}
            errors += [
                details | {"RecordIdentifierValueAsString": id}
                for id in identifier.RecordIdentifiersValueAsString
            ]
    return {"Records": records, "Errors": errors, "UnprocessedIdentifiers": []}


async def aws_delete_record(service: Service, request: Request) -> Response:
    """SageMaker's DeleteRecord. Both modes leave a marker in the history; `hushlake forget` erases."""
    query = _parse_query_string(request, "RecordIdentifierValueAsString", "EventTime")
    group, mode = _get_group(service, request), query.get("DeletionMode", ["SoftDelete"])
    _validate_target_stores(group, query.get("TargetStores", []))
    id, time = query["RecordIdentifierValueAsString"][0], query["EventTime"][0]
    if mode not in (["SoftDelete"], ["HardDelete"]):
        raise HushlakeError("DeletionMode is SoftDelete or HardDelete.")
    if mode == ["HardDelete"] and group.config.online:
        (record,) = await to_thread(service.records.get, request.caller, group.name, [id], [group.time])
        unit, number = service.time_formats.get_epoch_units(group).get(group.time), parse_number(time)
        event_time = number * unit / 1e6 if unit and number is not None else time
        if record and record[group.time] > parse_read_times([event_time], group.timezone, "EventTime").item():
            raise HushlakeError("Nothing was deleted: the record is newer than EventTime. Give a later one.")
    await to_thread(service.records.delete, request.caller, group.name, id, time)
    return Response(b"")


async def aws_invoke_endpoint(service: Service, request: Request) -> Response:
    """SageMaker's InvokeEndpoint: lines of CSV features in, a probability a line out. Nothing is stored."""
    model = request.path["model"]
    version, scores, missing_inputs = await to_thread(
        service.vectors.score, request.caller, model, request.body
    )
    variant = b"v%d" % version
    if request.headers.get(b"x-amzn-sagemaker-target-variant", variant) != variant:
        raise HushlakeError(
            f"The endpoint's only variant is v{version}, its live version. Drop TargetVariant."
        )
    headers: tuple[tuple[bytes, bytes], ...] = ((b"x-amzn-invoked-production-variant", variant),)
    answers = [
        {"score": score, "missing_inputs": names} if names else {"score": score}
        for score, names in zip(scores, missing_inputs, strict=True)
    ]
    if incomplete_count := sum(map(bool, missing_inputs)):
        service.metrics.incomplete_vectors[model] += incomplete_count
        headers += ((b"x-amzn-sagemaker-custom-attributes", b"missing_inputs=%d" % incomplete_count),)
    match re.split(rb"[,; ]", request.headers.get(b"accept", b"").lower())[0]:
        case b"application/json":
            return Response(encode({"predictions": answers}), headers=headers)
        case b"application/jsonlines" as kind:
            return Response(b"".join(encode(answer) + b"\n" for answer in answers), kind, headers=headers)
    return Response("".join(f"{s}\n" for s in scores).encode(), b"text/csv; charset=utf-8", headers=headers)


def _get_group(service: Service, request: Request) -> Group:
    try:
        return service.records.get_group(request.caller, request.path["group"])
    except NotFoundError as error:  # Not every operation has ResourceNotFound among its errors.
        raise HushlakeError(str(error)) from None


def _put_records(
    service: Service, request: Request, group: Group, entries: Sequence[PutRecord], default_ttl: Ttl | None
) -> None:
    records = []
    for entry in entries:
        _validate_target_stores(group, entry.TargetStores)
        ttl = entry.TtlDuration or default_ttl
        if ttl and timedelta(**{ttl.Unit.lower(): ttl.Value}) != group.config.ttl:
            raise HushlakeError(
                "A record cannot have a TtlDuration of its own. Set the group's `ttl` instead."
            )
        record = {
            value.FeatureName: value.ValueAsStringList if value.ValueAsString is None else value.ValueAsString
            for value in entry.Record
        }
        if len(record) < len(entry.Record):
            raise HushlakeError("The record has a FeatureName twice. Give each once.")
        if any(None not in (value.ValueAsString, value.ValueAsStringList) for value in entry.Record):
            raise HushlakeError("Give a feature either ValueAsString or ValueAsStringList.")
        records.append(record)
    service.records.put(request.caller, group.name, records)
    time_key = group.config.table.columns[group.time].source or group.time
    service.time_formats.record_event_time(group, records[0].get(time_key))


def _parse_query_string(request: Request, *required_names: str) -> dict[str, list[str]]:
    query = parse_qs(request.query.decode(errors="replace"))
    for name in required_names:
        if len(query.get(name, ())) != 1:
            raise HushlakeError(f"Give {name} once.")
    return query


def _validate_target_stores(group: Group, target_stores: Sequence[str]) -> None:
    group_stores = {
        name
        for name, is_enabled in (("OnlineStore", group.config.online), ("OfflineStore", group.config.offline))
        if is_enabled
    }
    if target_stores and set(target_stores) != group_stores:
        raise HushlakeError(
            f"A write goes to all of a group's stores: {', '.join(sorted(group_stores))}. Drop TargetStores."
        )


def _get_records(
    service: Service, request: Request, identifier: RecordIdentifier, include_expiry: bool
) -> list[tuple[str, dict[str, Any]]]:
    group = service.records.get_group(request.caller, identifier.FeatureGroupName.rpartition("/")[2])
    allowed, ids = (
        service.records.list_readable_columns(request.caller, group.name),
        identifier.RecordIdentifiersValueAsString,
    )
    names = identifier.FeatureNames or allowed
    ttl = group.config.ttl if include_expiry and group.time in allowed else None
    try:
        records = service.records.get(request.caller, group.name, ids, [*names, group.time] if ttl else names)
    except FeatureForbiddenError as error:
        # The role cannot tell a withheld feature from a misspelt one, so both are validation errors.
        service.denial_log.record(request.caller.name, "aws get record", str(error), (("table", group.name),))
        raise HushlakeError(str(error)) from None
    results, units = [], service.time_formats.get_epoch_units(group)
    for id, record in zip(ids, records, strict=True):
        if record is not None:
            values = [
                _to_feature_value(group, name, record[name], units.get(name))
                for name in names
                if record[name] is not None
            ]
            expires = {"ExpiresAt": _format_value(record[group.time] + ttl)} if ttl else {}
            results.append((id, {"Record": values, **expires}))
    return results


def _to_feature_value(group: Group, name: str, value: Any, epoch_unit: int | None) -> dict[str, Any]:
    if epoch_unit and isinstance(value, datetime):
        return {"FeatureName": name, "ValueAsString": format_epoch(value, epoch_unit)}
    declared = group.config.columns.get(name)
    if declared and declared.type == "json" and str(value).startswith("["):
        with suppress(msgspec.DecodeError):
            return {
                "FeatureName": name,
                "ValueAsStringList": list(map(_format_value, msgspec.json.decode(value))),
            }
    return {"FeatureName": name, "ValueAsString": _format_value(value)}


def _format_value(value: Any) -> str:
    builtin = msgspec.to_builtins(value)
    return (
        builtin
        if isinstance(builtin, str)
        else repr(builtin)
        if isinstance(builtin, float)
        else encode(builtin).decode()
    )


ROUTES = [
    Route("PUT", "/FeatureGroup/{group}", "write_records", aws_put_record, request_type=PutRecord, aws=True),
    Route("GET", "/FeatureGroup/{group}", "read_records", aws_get_record, aws=True),
    Route("DELETE", "/FeatureGroup/{group}", "write_records", aws_delete_record, aws=True),
    Route(
        "POST", "/BatchGetRecord", "read_records", aws_batch_get_record, request_type=BatchGetRecord, aws=True
    ),
    Route(
        "POST",
        "/BatchWriteRecord",
        "write_records",
        aws_batch_write_record,
        request_type=BatchWriteRecord,
        aws=True,
    ),
    Route("POST", "/FeatureGroup/{group}/Record", "write_records", aws_update_record, aws=True),
    Route("POST", "/FeatureGroup/{group}/ListRecords", "read_records", aws_list_records, aws=True),
    Route(
        "POST",
        "/endpoints/{model}/invocations",
        "score",
        aws_invoke_endpoint,
        response_type="text/csv",
        aws=True,
    ),
]
