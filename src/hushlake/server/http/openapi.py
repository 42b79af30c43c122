"""The OpenAPI document, made from the routes and the types that check their requests."""

import inspect
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from hushlake.server.http.routes import ANY_TOKEN, PUBLIC, Route


class Error(msgspec.Struct):
    error: str


def build_openapi_document(routes: Sequence[Route]) -> dict[str, Any]:
    route_types = (kind for route in routes for kind in (route.request_type, route.response_type))
    types = [Error, *dict.fromkeys(kind for kind in route_types if kind and not isinstance(kind, str))]
    type_schemas, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(types, type_schemas, strict=True))

    def describe_content(kind: Any) -> dict[str, Any]:
        if isinstance(kind, str):
            return {"content": {kind: {}}}
        return {"content": {"application/json": {"schema": schemas.get(kind, {"type": "object"})}}}

    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        summary, _, details = (inspect.getdoc(route.handler) or "").partition("\n\n")
        requirement = "" if route.right in (PUBLIC, ANY_TOKEN) else f"Needs the right `{route.right}`."
        parameters = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"{(\w+)}", route.path)
        ]
        failure = {"description": "The cause and the fix."} | describe_content(None if route.aws else Error)
        operation = {
            "operationId": route.handler.__name__,
            "summary": summary,
            "description": f"{details} {requirement}".strip(),
            "parameters": parameters,
            "security": [] if route.right == PUBLIC else [{"token": []}],
            "responses": {
                "200": {"description": "Done."} | describe_content(route.response_type),
                "default": failure,
            },
        }
        if route.request_type and route.method == "GET":
            fields = components[route.request_type.__name__]["properties"]
            parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
        elif route.request_type:
            operation["requestBody"] = describe_content(route.request_type)
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "hushlake", "version": version("hushlake")},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
