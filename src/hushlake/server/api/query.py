"""Private SQL."""

from collections.abc import Iterator
from contextlib import contextmanager

from hushlake.project.facade import Project
from hushlake.releases.sql import runner
from hushlake.releases.sql.tables import UnknownNameError
from hushlake.server.api.releases import get_quota, serialize_release
from hushlake.server.http.routes import Body, ForbiddenError, Request, Route


class SqlQuery(Body):
    """One SELECT with aggregates. With `dry_run`, the response is its plan and price, at no cost."""

    sql: str
    epsilon: float
    delta: float | None = None
    max_partitions_contributed: int | None = None
    max_contributions_per_partition: int | None = None
    max_contributions: int | None = None
    refresh: bool = False
    dry_run: bool = False


def query(project: Project, request: Request) -> object:
    """Answer a SELECT with differential privacy and charge the budget. A stored answer costs nothing."""
    body: SqlQuery = request.body
    options = {name: getattr(body, name) for name in runner.QUERY_OPTIONS}
    sql_request = runner.SqlRequest(
        body.sql, body.epsilon, options, body.refresh, request.caller.role, get_quota(request)
    )
    with _forbid_unknown_names(request):
        if body.dry_run:
            return runner.preview_query(project, sql_request)
        return serialize_release(runner.run_query(project, sql_request))


@contextmanager
def _forbid_unknown_names(request: Request) -> Iterator[None]:
    """A role with restricted grants gets one status for a missing name and for a forbidden one."""
    try:
        yield
    except UnknownNameError as error:
        if request.caller.role.tables == "*":
            raise
        raise ForbiddenError(str(error)) from None


ROUTES = [Route("POST", "/v1/query", "spend_budget", query, request_type=SqlQuery, slow=True)]
