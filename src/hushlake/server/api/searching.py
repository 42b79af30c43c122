"""Search, export and decrypt a table's rows. Queries travel in bodies, which no proxy logs."""

import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Any

import polars as pl
from msgspec import Meta

from hushlake import pii, tables
from hushlake.config.tables import HIDDEN
from hushlake.errors import HushlakeError
from hushlake.maintenance.completion import audit_read_job
from hushlake.project import search as searching
from hushlake.project.facade import Project
from hushlake.search import Hits, SearchBackend, SearchQuery
from hushlake.server.http.routes import Body, Request, Response, Route
from hushlake.storage.visibility import VisibleRows
from hushlake.workspace import audit

_MAX_EXPORT_ROWS = 1_000_000
_MAX_FACET_VALUES = 20
_NO_LOOKUP_NOTE = "This role lacks the right 'lookup', so a raw value does not find its pseudonym."


class Export(Body):
    query: str = ""
    sort: tuple[str, ...] = ()


class Search(Export):
    limit: Annotated[int, Meta(ge=0, le=1000)] = 20
    offset: Annotated[int, Meta(ge=0)] = 0
    facets: Annotated[tuple[str, ...], Meta(max_length=10)] = ()
    trend: bool = False


class Decrypt(Body):
    column: str
    values: Annotated[list[str], Meta(min_length=1, max_length=1000)]


class SearchView:
    """A table as one caller may search it."""

    def __init__(self, project: Project, request: Request) -> None:
        self._project, self._body, self.table = project, request.body, request.path["table"]
        stored = (name for name in project.open_loaded_table(self.table).schema if name not in HIDDEN)
        self.visible = request.caller.role.filter_columns(self.table, stored)
        if not self.visible:
            raise request.caller.build_forbidden_error("table to search")
        self.can_look_up = "lookup" in request.caller.role.rights

    def audit_action(self, action: str) -> AbstractContextManager[dict[str, Any]]:
        return audit_read_job(self._project, action, table=self.table, query=self._body.query)

    def read(self, read_hits: Callable[[SearchBackend, SearchQuery], Hits]) -> searching.SearchResult:
        """Call `read_hits` on one version of the table, so that rows and counts agree. The caller audits."""
        query = self._body.query
        return searching.execute_query(
            self._project, self.table, query, self.visible, read_hits, lookup=self.can_look_up
        )


def search(project: Project, request: Request) -> object:
    """A page of matching rows, with the commonest values of each facet and the count of each day."""
    body: Search = request.body
    view = SearchView(project, request)
    config = project.get_table_config(view.table)
    time = config.time if config.time in view.visible else None
    counts: dict[str, Any] = {"trend": None}

    def read_page(backend: SearchBackend, query: SearchQuery) -> Hits:
        page = backend.search(query, limit=body.limit, offset=body.offset, sort=body.sort)
        counts["facets"] = {
            name: _format_counts(backend.summarise(query, by=[name]).rows.head(_MAX_FACET_VALUES), "value")
            for name in body.facets
        }
        if body.trend and time:
            counts["trend"] = _format_counts(backend.summarise(query, by=[], per_day=time).rows, "day")
        return page

    with view.audit_action("search") as entry:
        result = view.read(read_page)
        entry["matches"] = result.total
    notes = [result.note and "The index is behind or down, so the lake answered."]
    notes.append(_NO_LOOKUP_NOTE if body.query and not (result.total or view.can_look_up) else None)
    has_time_of_day = isinstance(result.rows.schema.get(time or ""), pl.Datetime)
    return {
        "total": result.total,
        "columns": result.rows.columns,
        "rows": result.rows.to_dicts(),
        **counts,
        "time_column": time,
        "timezone": config.timezone if has_time_of_day else None,
        "backend": result.backend,
        "note": " ".join(filter(None, notes)) or None,
    }


def export(project: Project, request: Request) -> Response:
    """Every matching row as CSV, in which no cell can run as a formula. `X-Row-Count` gives their number."""
    view = SearchView(project, request)

    def read_all(backend: SearchBackend, query: SearchQuery) -> Hits:
        hits = backend.search(query, limit=0)
        if hits.total <= _MAX_EXPORT_ROWS:
            hits = backend.search(query, limit=_MAX_EXPORT_ROWS, sort=request.body.sort)
        if hits.total > _MAX_EXPORT_ROWS:  # An index can grow between the two searches.
            raise HushlakeError(f"An export holds at most {_MAX_EXPORT_ROWS:,} rows. Narrow the query.")
        return hits

    with view.audit_action("export") as entry:
        rows = view.read(read_all).rows
        entry["rows"] = rows.height
    headers = (
        (b"content-disposition", f'attachment; filename="{view.table}.csv"'.encode()),
        (b"x-row-count", b"%d" % rows.height),
    )
    with tempfile.TemporaryDirectory() as directory:
        tables.write(rows, path := Path(directory, "rows.csv"))
        return Response(path.read_bytes(), b"text/csv; charset=utf-8", headers=headers)


def decrypt(project: Project, request: Request) -> object:
    """Restore encrypted cells. Each must be a whole cell that this column holds."""
    body: Decrypt = request.body
    table = project.open_loaded_table(request.path["table"])
    texts = (name for name, dtype in table.schema.items() if dtype == pl.String and name not in HIDDEN)
    if body.column not in request.caller.role.filter_columns(request.path["table"], texts):
        raise request.caller.build_forbidden_error("column of text")
    # A ciphertext does not identify its column, and those of a withheld column must not be decrypted.
    cells, ciphertexts = tables.select_column(body.column), pl.Series(body.values)
    rows = VisibleRows(project, request.path["table"], table).scan()
    stored_cells = (
        rows.select(cells.alias("cell")).filter(pl.col("cell").is_in(ciphertexts.implode())).unique()
    )
    if stored_cells.collect().height < ciphertexts.n_unique():
        raise request.caller.build_forbidden_error("cell in this column")
    values = pii.decrypt(ciphertexts, project.key)
    audit.record(
        project,
        "decrypt",
        request.caller.name,
        table=request.path["table"],
        column=body.column,
        cells=len(values),
    )
    return {"values": values.to_list()}


def _format_counts(counts: pl.DataFrame, key: str) -> list[dict[str, Any]]:
    return [{key: value, "count": count} for value, count in counts.rows()]


ROUTES = [
    Route("POST", "/v1/tables/{table}/search", "search", search, request_type=Search, slow=True),
    Route(
        "POST",
        "/v1/tables/{table}/export",
        "search",
        export,
        request_type=Export,
        response_type="text/csv",
        slow=True,
    ),
    Route("POST", "/v1/tables/{table}/decrypt", "decrypt", decrypt, request_type=Decrypt, slow=True),
]
