"""The ASGI application: Starlette routes a request to an endpoint, which authorizes and decodes it.

Endpoints are bare ASGI handlers, since Starlette's requests and responses add a sixth to the CPU time of
scoring an event. Its error middleware would also log a bug's message, which can quote a value.
"""

import logging
import re
from collections.abc import Sequence
from time import perf_counter
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from starlette import routing
from starlette.convertors import Convertor, register_url_convertor
from starlette.types import ASGIApp, Receive, Scope, Send

from hushlake.errors import HushlakeError, UnavailableError
from hushlake.server.auth import sigv4
from hushlake.server.auth.authenticator import ANONYMOUS_CALLER
from hushlake.server.auth.denial_log import Resources
from hushlake.server.http.internal_errors import UNEXPECTED_ERRORS, report_internal_error
from hushlake.server.http.routes import (
    ANY_TOKEN,
    PUBLIC,
    ForbiddenError,
    HttpError,
    NotFoundError,
    PayloadTooLargeError,
    Request,
    Response,
    Route,
    UnauthorizedError,
    encode,
    to_response,
)
from hushlake.server.service import Service
from hushlake.storage.writer import PolicyEditedError
from hushlake.workspace import audit

log = logging.getLogger("hushlake")

_COMMON_HEADERS = ((b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff"))
_AWS_CODES = {
    403: "AccessForbidden",
    404: "ResourceNotFound",
    424: "ModelError",
    500: "InternalFailure",
    503: "ServiceUnavailable",
}


class _NameConvertor(Convertor[str]):
    """A path parameter. A SageMaker client may name a group by its ARN, which has a slash."""

    regex = "(?:arn:[^/]*/)?[^/]+"

    def convert(self, value: str) -> str:
        return value.rpartition("/")[2]


register_url_convertor("name", _NameConvertor())


def create_app(service: Service, routes: Sequence[Route], max_body_bytes: int) -> ASGIApp:
    endpoints = [
        routing.Route(
            route.path.replace("}", ":name}"),
            _Endpoint(service, route, max_body_bytes),
            methods=[route.method],
        )
        for route in routes
    ]
    not_found = _Endpoint(service, None, max_body_bytes)
    # The last route turns a 405 into a 404.
    return routing.Router(
        [*endpoints, routing.Route("/{path:path}", not_found)], redirect_slashes=False, default=not_found
    )


class _Endpoint:
    def __init__(self, service: Service, route: Route | None, max_body_bytes: int) -> None:
        self._service, self._route, self._max_body_bytes = service, route, max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, route, path = perf_counter(), self._route, scope.get("path_params", {})
        request = Request(ANONYMOUS_CALLER, path, None, scope["query_string"], dict(scope["headers"]))
        try:
            response = await self._handle_request(route, request, scope, receive)
        except UNEXPECTED_ERRORS as error:
            response = self._build_error_response(error, route, request)
        headers = [
            (b"content-type", response.content_type),
            (b"content-length", b"%d" % len(response.content)),
            *_COMMON_HEADERS,
        ]
        await send(
            {
                "type": "http.response.start",
                "status": response.status,
                "headers": [*headers, *response.headers],
            }
        )
        await send({"type": "http.response.body", "body": response.content})
        self._service.metrics.record_response(route, response.status, perf_counter() - start)

    async def _handle_request(
        self, route: Route | None, request: Request, scope: Scope, receive: Receive
    ) -> Response:
        if route is None:
            raise NotFoundError("No route has this method and path. GET /openapi.json lists them.")
        service, body = self._service, None
        if route.right != PUBLIC:
            authorization = request.headers.get(b"authorization", b"")
            if authorization.startswith(sigv4.SCHEME):
                signature = service.authenticator.parse_signature(request.headers)
                body = await self._read_body(request, receive)
                request.caller = service.authenticator.authenticate_signature(signature, scope, body)
            else:
                request.caller = service.authenticator.authenticate_bearer(authorization)
            if route.right != ANY_TOKEN:
                request.caller.require_right(route.right)
            table = request.path.get("table")
            if table and not (
                table in service.project.config.tables and request.caller.role.has_table(table)
            ):
                raise request.caller.build_forbidden_error("table")
            if body is None:
                body = await self._read_body(request, receive)
        request.body = (
            body if route.request_type is None else _decode_request(route, body or b"{}", request.query)
        )
        if route.slow:
            return await service.workers.run(route.handler, request)
        return to_response(await route.handler(service, request))

    async def _read_body(self, request: Request, receive: Receive) -> bytes:
        """Read a body of at most `max_body_bytes`. `Connection` enforces the timeout."""
        parts, size = [], 0
        while max(size, int(request.headers.get(b"content-length", 0))) <= self._max_body_bytes:
            message = await receive()
            if message["type"] != "http.request":
                raise HushlakeError("The connection closed before the body ended.")
            parts.append(message["body"])
            size += len(parts[-1])
            if not message["more_body"] and size <= self._max_body_bytes:
                return b"".join(parts)
        raise PayloadTooLargeError(
            f"The body is over {self._max_body_bytes:,} bytes. Split it, or raise --max-body-mb."
        )

    def _build_error_response(self, error: BaseException, route: Route | None, request: Request) -> Response:
        if isinstance(error, OSError):
            log.warning("A request failed: %s", error)
            error = UnavailableError("The server cannot use its storage. Its log says why.")
        elif isinstance(error, PolicyEditedError):  # It names columns that the role may not read.
            log.warning("%s", error)
            error = HushlakeError("The table's policy differs from the server's. Its log says how.")
        elif not isinstance(error, HushlakeError):
            error = report_internal_error(error)
        status = (
            error.status
            if isinstance(error, HttpError)
            else 503
            if isinstance(error, UnavailableError)
            else 400
        )
        if isinstance(error, UnauthorizedError):
            self._service.denial_log.record(error.name or ANONYMOUS_CALLER.name, "sign in", "no valid token")
        elif isinstance(error, ForbiddenError) and route:
            action, resources = route.handler.__name__.replace("_", " "), self._get_resources(request)
            self._service.denial_log.record(request.caller.name, action, str(error), resources)
        if route and route.aws:
            status = 403 if status == 401 else status
            code = _AWS_CODES.get(status, "ValidationError")
            # AWS's REST protocol reads the error code from the header, and its JSON protocol from `__type`.
            content = encode({"__type": code, "Message": str(error)})
            return Response(content, status=status, headers=((b"x-amzn-errortype", code.encode()),))
        extra_headers = {401: ((b"www-authenticate", b"Bearer"),), 503: ((b"retry-after", b"1"),)}.get(
            status, ()
        )
        return Response(encode({"error": str(error)}), status=status, headers=extra_headers)

    def _get_resources(self, request: Request) -> Resources:
        """Return the declared table, model or release that the request names, for the audit log."""
        question = getattr(request.body, "question", None)
        names = {
            "table": request.path.get("table")
            or request.path.get("group")
            or getattr(question, "table", None),
            "model": request.path.get("model"),
            "release": getattr(request.body, "name", None),
        }
        declared = audit.get_declared_names(self._service.project)
        return tuple((kind, name) for kind, name in names.items() if name and name in declared)


def _decode_request(route: Route, body: bytes, query: bytes) -> Any:
    try:
        if route.method == "GET":
            return msgspec.convert(dict(parse_qsl(query.decode())), route.request_type, strict=False)
        return msgspec.json.decode(body, type=route.request_type)
    except msgspec.ValidationError as error:
        problem = str(error)
        if not problem.startswith(("Expected", "Object missing")):  # The others quote what was sent.
            location = re.search(r" - at `\$[\w.\[\]]*`$", problem)
            problem = "It has a field or a value that is not known" + (location[0] if location else "")
        raise HushlakeError(f"The request does not fit: {problem}. See GET /openapi.json.") from None
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        raise HushlakeError("The body is not valid JSON in UTF-8.") from None
