"""Who the caller is, and what the project holds for them."""

from typing import Any

from hushlake.config.roles import RIGHTS
from hushlake.project.facade import Project
from hushlake.project.status import get_table_status
from hushlake.server.http.routes import ANY_TOKEN, Caller, Request, Route
from hushlake.server.service import Service


async def me(service: Service, request: Request) -> object:
    """The token's name, role, rights and tables."""
    role = request.caller.role
    return {
        "name": request.caller.name,
        "role": request.caller.role_name,
        "rights": [right for right in RIGHTS if right in role.rights],
        "tables": [table for table in service.project.config.tables if role.has_table(table)],
    }


def catalog(project: Project, request: Request) -> object:
    """The role's tables and columns, with each column's PII type and masking action.

    Exact counts come only with the right `search`, which could find them anyway.
    """
    tables = (table for table in project.config.tables if request.caller.role.has_table(table))
    return {"tables": [describe_table(project, request.caller, table) for table in tables]}


def describe_table(project: Project, caller: Caller, table: str) -> dict[str, Any]:
    status = get_table_status(project, table)
    readable = caller.role.filter_columns(table, (column["column"] for column in status["columns"]))
    can_see_counts = bool(readable) and "search" in caller.role.rights  # With no column, it cannot search.
    columns = [
        {
            "name": column["column"],
            **{key: column[key] for key in ("type", "pii", "action", "role")},
            "cells_masked": column["cells_masked"] if can_see_counts else None,
        }
        for column in status["columns"]
        if column["column"] in readable
    ]
    return {"name": table, "rows": status["rows"] if can_see_counts else None, "columns": columns}


ROUTES = [Route("GET", "/v1/me", ANY_TOKEN, me), Route("GET", "/v1/catalog", "catalog", catalog, slow=True)]
