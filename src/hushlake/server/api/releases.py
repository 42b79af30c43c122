"""Private statistics. Nothing here gives a number that the ledger has not paid for."""

import io
from dataclasses import replace
from fractions import Fraction
from typing import Any

from msgspec.structs import asdict
from sqlglot import exp

from hushlake import dp
from hushlake.config.roles import OWNER
from hushlake.errors import HushlakeError
from hushlake.project.facade import Project
from hushlake.releases import runner
from hushlake.releases.budget import get_ledger_status, get_quota_status
from hushlake.releases.costs import Quota, cost_to_dict
from hushlake.releases.declared import DeclaredReleases
from hushlake.releases.ledger import Published
from hushlake.releases.private_table import LedgerTable
from hushlake.releases.query_key import iter_terms, parse_term
from hushlake.releases.table_source import ReleaseInput
from hushlake.server.api.catalog import describe_table
from hushlake.server.auth.release_catalog import ReleaseCatalog, StoredRelease
from hushlake.server.http.routes import Body, Request, Response, Route
from hushlake.tables import select_column
from hushlake.workspace import audit

_MAX_TERM_CHARACTERS = 1000
_DECLARED_SETTINGS = {
    "by",
    "metrics",
    "where",
    "public_partitions",
    "partitions_from",
    "max_contributions",
    "epsilon",
    "delta",
    "every",
}


class Question(Body):
    """The settings of a release in hushlake.toml."""

    table: str
    epsilon: float
    delta: float | None = None
    by: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ("count",)
    where: str | None = None
    public_partitions: list[Any] | None = None
    max_partitions_contributed: int | None = None
    max_contributions_per_partition: int | None = None
    max_contributions: int | None = None
    min_people: int | None = None
    noise: str | None = None


class ReleaseBody(Body):
    """Either the `name` of a declared release, or a `question`. What was answered before is free."""

    name: str | None = None
    period: str | None = None
    question: Question | None = None
    refresh: bool = False


def budget(project: Project, request: Request) -> object:
    """What is spent and left, the declared releases that the role may read, and the columns it may ask of."""
    status, catalog = get_ledger_status(project), _open_catalog(project, request)
    if "problem" in status["budget"]:
        raise HushlakeError("The ledger cannot be read. The owner can see why with `hushlake status`.")
    releases = [
        {"name": name, "table": project.resolve_table_name(config.table), **status["releases"][name]}
        | config.model_dump(include=_DECLARED_SETTINGS)
        for name, config in project.config.releases.items()
        if catalog.can_read_declaration(name)
    ]
    quota = get_quota(request)
    quota_status = quota and get_quota_status(project, quota)
    sql_tables = [
        describe_table(project, request.caller, name) | {"public": config.public}
        for name, config in project.config.tables.items()
        if request.caller.role.has_table(name)
    ]
    tables = [
        table | {"person": rows.person}
        for rows in catalog.tables
        for table in sql_tables
        if table["name"] == rows.table
    ]
    return {
        "budget": status["budget"],
        "quota": quota_status,
        "declared": releases,
        "tables": tables,
        "sql_tables": sql_tables,
    }


def list_releases(project: Project, request: Request) -> object:
    """The stored releases, newest first, without their rows."""
    stored = sorted(_open_catalog(project, request).iter_releases(), key=lambda item: -item.id)
    return {
        "releases": [
            {"id": item.id, "table": item.table, **_summarize_release(item.release)} for item in stored
        ]
    }


def read_release(project: Project, request: Request) -> object:
    """A stored release with its rows. Each metric has a 95% interval in `_low` and `_high`."""
    stored = _get_stored_release(project, request)
    audit.record(project, "read release", who=request.caller.name, table=stored.table, entry=stored.id)
    return {"id": stored.id, "table": stored.table, **serialize_release(stored.release)}


def chart(project: Project, request: Request) -> Response:
    """A stored release's chart."""
    release, image = _get_stored_release(project, request).release, io.BytesIO()
    release.plot(title=release.name).savefig(image, format="png")
    return Response(image.getvalue(), b"image/png")


def preview(project: Project, request: Request) -> object:
    """The noise that a release would get. No row is read and nothing is spent."""
    if name := _get_release_name(project, request):
        checked = DeclaredReleases(project, [name], None).get_validated(name)
        query, table = checked.query, checked.build_table(checked.query.cost)
    else:
        query, table = _build_checked_query(project, request)
    return {"cost": cost_to_dict(query.cost), "noise": table.dry_run(query).to_dicts()}


def get_price(project: Project, request: Request) -> object:
    """What the same request to /v1/releases would be charged now. A stored answer costs nothing."""
    if name := _get_release_name(project, request):
        charge = runner.compute_charge(project, name, request.body.period, request.body.refresh)
    else:
        query, table = _build_checked_query(project, request)
        charge = table.compute_charge(query)
    return {"charge": cost_to_dict(charge)}


def release(project: Project, request: Request) -> object:
    """Make a release and charge the budget. A report that recurs gives one for each closed period."""
    body: ReleaseBody = request.body
    if name := _get_release_name(project, request):
        releases: list[Any] = runner.release(
            project, [name], refresh=body.refresh, period=body.period, quota=get_quota(request)
        )
        if not all(map(_open_catalog(project, request).can_read_release, releases)):
            raise request.caller.build_forbidden_error("release")
    else:
        question = request.body.question
        with audit.record_if_refused(project, "release", table=question.table, query=question):
            query, table = _build_checked_query(project, request)
        releases = table.run([query])
    return {"releases": [serialize_release(published) for published in releases]}


def _open_catalog(project: Project, request: Request) -> ReleaseCatalog:
    caller = request.caller
    return ReleaseCatalog(project, caller.role, None if caller.role_name == OWNER else caller.name)


def get_quota(request: Request) -> Quota | None:
    name, role = request.caller.role_name, request.caller.role
    if name == OWNER:
        return None
    return Quota(name, Fraction(str(role.budget_share)), Fraction(str(role.min_epsilon)), request.caller.name)


def _get_release_name(project: Project, request: Request) -> str | None:
    body: ReleaseBody = request.body
    if (body.name is None) == (body.question is None):
        raise HushlakeError("Give either the `name` of a declared release, or a `question`.")
    if body.name is not None and not _open_catalog(project, request).can_read_declaration(body.name):
        raise request.caller.build_forbidden_error("release")
    return body.name


def _build_checked_query(project: Project, request: Request) -> tuple[dp.Query, LedgerTable]:
    """The question, on a table with only the role's columns and the person, which bounding needs."""
    settings, role = asdict(request.body.question), request.caller.role
    name = settings.pop("table")
    if not (name in project.config.tables and role.has_table(name)):
        raise request.caller.build_forbidden_error("table")
    all_rows = ReleaseInput.from_project(project, name)
    columns = {all_rows.person, *role.filter_columns(name, all_rows.columns)}
    frame = all_rows.frame.select(
        select_column(column_entry)
        for column_entry in all_rows.frame.collect_schema()
        if column_entry in columns
    )
    rows = replace(
        all_rows,
        frame=frame,
        columns={n: column_entry for n, column_entry in all_rows.columns.items() if n in columns},
    )
    table = LedgerTable(project, all_rows, request.body.refresh, get_quota(request), readable_rows=rows)
    (query,) = table.check([_validate_query_cost(dp.Query(**settings), rows)])
    if not ReleaseCatalog(project, role).can_read_query([name], query):
        raise request.caller.build_forbidden_error("column")
    return query, table


def _validate_query_cost(query: dp.Query, rows: ReleaseInput) -> dp.Query:
    """Reject SQL that can inflate one person's text: a delay, or an uncharged crash, would reveal that
    person.
    """
    expanding_functions = exp.Replace, exp.RegexpReplace, exp.Pad
    for text in iter_terms(query):
        if len(text) > _MAX_TERM_CHARACTERS or parse_term(text, rows.columns).find(*expanding_functions):
            raise HushlakeError(
                f"A question's SQL has at most {_MAX_TERM_CHARACTERS:,} characters a term, and does not "
                "replace or pad text. The owner can declare such a release in hushlake.toml."
            )
    return query


def _get_stored_release(project: Project, request: Request) -> StoredRelease:
    id_text = request.path["id"]
    entry_index = int(id_text) if id_text.isdecimal() and len(id_text) < 10 else -1
    for stored in _open_catalog(project, request).iter_releases(entry_index):
        return stored
    raise request.caller.build_forbidden_error("release")


def _summarize_release(release: Published) -> dict[str, Any]:
    return {
        "name": release.name,
        "period": release.period,
        "released_at": release.released_at,
        "outdated": release.outdated,
        "cost": cost_to_dict(release.cost),
        "keys": release.keys,
        "metrics": release.columns,
        "where": release.query.where,
    }


def serialize_release(release: Published) -> dict[str, Any]:
    return _summarize_release(release) | {
        "fresh": release.fresh,
        "rows": release.table.to_dicts(),
        "warnings": release.warnings,
        "column_warnings": release.column_warnings,
        "explain": release.explain(),
    }


ROUTES = [
    Route("GET", "/v1/budget", "read_releases", budget, slow=True),
    Route("GET", "/v1/releases", "read_releases", list_releases, slow=True),
    Route("GET", "/v1/releases/{id}", "read_releases", read_release, slow=True),
    Route("GET", "/v1/releases/{id}/chart", "read_releases", chart, response_type="image/png", slow=True),
    Route("POST", "/v1/releases/preview", "spend_budget", preview, request_type=ReleaseBody, slow=True),
    Route("POST", "/v1/releases/price", "spend_budget", get_price, request_type=ReleaseBody, slow=True),
    Route("POST", "/v1/releases", "spend_budget", release, request_type=ReleaseBody, slow=True),
]
