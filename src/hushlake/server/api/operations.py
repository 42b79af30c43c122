"""Health, metrics and the audit log."""

import json
from collections import Counter
from datetime import date, datetime, time, timedelta
from typing import Annotated

from msgspec import Meta

from hushlake.project.facade import Project
from hushlake.server.http.routes import PUBLIC, Body, Request, Response, Route
from hushlake.server.service import Service
from hushlake.workspace import audit


class AuditPage(Body):
    action: str | None = None
    who: str | None = None
    outcome: str | None = None
    table: str | None = None
    first_day: date | None = None
    last_day: date | None = None
    limit: Annotated[int, Meta(ge=0, le=1000)] = 100
    offset: Annotated[int, Meta(ge=0, le=2**31)] = 0


async def health(service: Service, request: Request) -> object:
    """Whether the server is up. It is "degraded" while a background job fails or an edit needs a restart."""
    return {
        "status": "degraded" if service.list_failing_jobs() or service.config_reloader.unapplied else "ok"
    }


async def metrics(service: Service, request: Request) -> Response:
    """Metrics for Prometheus."""
    text = service.metrics.render(
        {(table,): ingestor.undrained_count for table, ingestor in service.get_ingestors().items()},
        dict.fromkeys(service.list_failing_jobs(), 1),
        sum(
            (ingestor.incomplete_decisions.copy() for ingestor in service.get_ingestors().values()), Counter()
        ),
        len(service.config_reloader.unapplied),
    )
    return Response(text.encode(), b"text/plain; version=0.0.4; charset=utf-8")


def read_audit(project: Project, request: Request) -> object:
    """The audit log of the whole project, newest first, with the values that each filter can take.

    `first_day` and `last_day` are in UTC, and both are included.
    """
    page: AuditPage = request.body
    log, last_day = audit.read_entries(project), None if page.last_day == date.max else page.last_day
    entries = audit.filter_entries(
        log,
        action=page.action,
        who=page.who,
        outcome=page.outcome,
        table=page.table,
        since=datetime.combine(page.first_day, time.min) if page.first_day else None,
        until=datetime.combine(last_day + timedelta(days=1), time.min) if last_day else None,
    )
    rows = entries.reverse().slice(page.offset, page.limit).to_dicts()
    columns = log["who"], log["action"], log["table"].unique().str.split(audit.TABLE_SEPARATOR).explode()
    return {
        "total": entries.height,
        "entries": [row | {"details": json.loads(row["details"])} for row in rows],
        "options": {column.name: column.drop_nulls().unique().sort().to_list() for column in columns},
    }


ROUTES = [
    Route("GET", "/health", PUBLIC, health),
    Route("GET", "/metrics", "metrics", metrics, response_type="text/plain"),
    Route("GET", "/v1/audit", "read_audit", read_audit, request_type=AuditPage, slow=True),
]
