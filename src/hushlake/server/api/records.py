"""Put, get and delete records. Ids travel in bodies, which no proxy logs."""

from asyncio import to_thread
from typing import Annotated, Any

from msgspec import Meta

from hushlake.server.http.routes import Body, Request, Route
from hushlake.server.service import Service


class Get(Body):
    id: str | int
    features: list[str] | None = None


class BatchGet(Body):
    ids: dict[str, Annotated[list[str | int], Meta(max_length=10_000)]]


class Delete(Body):
    id: str | int
    event_time: str | float


async def put_records(service: Service, request: Request) -> object:
    """Write one record or a list: all of them durably, or none."""
    records = request.body if isinstance(request.body, list) else [request.body]
    return {"written": await to_thread(service.records.put, request.caller, request.path["group"], records)}


async def get_record(service: Service, request: Request) -> object:
    """An id's latest record, which is null if it is absent, deleted or expired."""
    body: Get = request.body
    (record,) = await to_thread(
        service.records.get, request.caller, request.path["group"], [body.id], body.features
    )
    return {"record": record}


async def get_records(service: Service, request: Request) -> object:
    """By group, a record or null for each id, in order."""

    def get() -> dict[str, object]:
        return {
            group: service.records.get(request.caller, group, ids) for group, ids in request.body.ids.items()
        }

    return {"records": await to_thread(get)}


async def delete_record(service: Service, request: Request) -> object:
    """Mark an id as deleted from a time on. A newer record stays."""
    body: Delete = request.body
    await to_thread(service.records.delete, request.caller, request.path["group"], body.id, body.event_time)
    return {}


ROUTES = [
    Route(
        "POST",
        "/v1/groups/{group}/put",
        "write_records",
        put_records,
        request_type=dict[str, Any] | list[dict[str, Any]],
    ),
    Route("POST", "/v1/groups/{group}/get", "read_records", get_record, request_type=Get),
    Route("POST", "/v1/groups/{group}/delete", "write_records", delete_record, request_type=Delete),
    Route("POST", "/v1/records/get", "read_records", get_records, request_type=BatchGet),
]
