"""Every route of the server."""

from hushlake.server import console
from hushlake.server.api import (
    catalog,
    decisions,
    events,
    operations,
    query,
    records,
    releases,
    sagemaker,
    sagemaker_schema,
    searching,
)
from hushlake.server.http.openapi import build_openapi_document
from hushlake.server.http.routes import PUBLIC, Request, Route
from hushlake.server.service import Service


async def openapi(service: Service, request: Request) -> object:
    """This document."""
    return build_openapi_document(ROUTES)


ROUTES: list[Route] = [
    *events.ROUTES,
    *records.ROUTES,
    *sagemaker.ROUTES,
    *sagemaker_schema.ROUTES,
    *catalog.ROUTES,
    *searching.ROUTES,
    *decisions.ROUTES,
    *releases.ROUTES,
    *query.ROUTES,
    *operations.ROUTES,
    *console.ROUTES,
    Route("GET", "/openapi.json", PUBLIC, openapi),
]
