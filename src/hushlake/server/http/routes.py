"""Routes, the request and response types of their handlers, and HTTP errors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from hushlake.config.roles import Role
from hushlake.errors import HushlakeError

PUBLIC = "public"
"""A `Route.right` for a route that needs no token, and so must reveal nothing about the project."""
ANY_TOKEN = "any token"


class HttpError(HushlakeError):
    """An error with an HTTP status of its own. Any other `HushlakeError` is a 400."""

    status = 400


class UnauthorizedError(HttpError):
    """The request has no valid token. `name` is the token's name, if it is expired or revoked."""

    status = 401
    name: str | None = None


class ForbiddenError(HttpError):
    status = 403


class NotFoundError(HttpError):
    status = 404


class PayloadTooLargeError(HttpError):
    status = 413


@dataclass(frozen=True)
class Caller:
    name: str
    role_name: str
    role: Role

    def require_right(self, right: str) -> None:
        if right not in self.role.rights:
            raise ForbiddenError(
                f"Role {self.role_name!r} lacks the right {right!r}. The owner can grant it."
            )

    def build_forbidden_error(self, resource_kind: str) -> ForbiddenError:
        """Return one message for a missing and a forbidden resource, without the requested name."""
        return ForbiddenError(
            f"Role {self.role_name!r} has no such {resource_kind}. Check the name, or ask the owner for it."
        )


class Body(msgspec.Struct, forbid_unknown_fields=True):
    """A request's JSON body, or the query string of a GET."""


class Request(msgspec.Struct):
    caller: Caller
    path: Mapping[str, str]
    """The values of the route's `{parameters}`."""
    body: Any
    """An instance of the route's `request_type`, or the raw bytes if it has none."""
    query: bytes
    headers: Mapping[bytes, bytes]


class Response(msgspec.Struct):
    """An explicit response. Any other value that a handler returns is sent as JSON with status 200."""

    content: bytes
    content_type: bytes = b"application/json"
    status: int = 200
    headers: tuple[tuple[bytes, bytes], ...] = ()


@dataclass(frozen=True, eq=False)
class Route:
    """A `{table}` in the path must be one of the role's. The handler's docstring is the route's summary."""

    method: str
    path: str
    right: str
    handler: Callable[..., Any]
    """`async (service, request)`, or a synchronous `(project, request)` run in a worker if `slow`."""
    request_type: Any = field(default=None, kw_only=True)
    response_type: Any = field(default=None, kw_only=True)
    """For the OpenAPI document: the response's type, or its media type."""
    slow: bool = field(default=False, kw_only=True)
    aws: bool = field(default=False, kw_only=True)
    """Whether error responses use SageMaker's format."""


encode = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


def to_response(result: object) -> Response:
    return result if isinstance(result, Response) else Response(encode(result))
