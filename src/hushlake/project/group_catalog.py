"""List groups, and search their features. It needs no key."""

from typing import Any

import polars as pl

from hushlake.catalog.group_spec import Group
from hushlake.catalog.table_plan import get_stored_columns
from hushlake.catalog.table_state import get_table_state
from hushlake.workspace.workspace import Workspace

_FEATURES = pl.Schema(dict.fromkeys(("group", "feature", "type", "action", "description"), pl.String))
_TYPES: dict[object, str] = {
    pl.String: "text",
    pl.Boolean: "bool",
    pl.Date: "date",
    pl.Datetime: "timestamp",
}


def summarize(workspace: Workspace, name: str) -> dict[str, Any]:
    """Return a group's settings and row count. It parses no SQL, so that `status` works while the SQL is
    invalid.
    """
    group = Group.from_project(workspace, name)
    config = group.config
    fed_by = f"{config.features} ({config.feed})" if config.features else config.source or "put"
    rows = workspace.open_table(group.path).rows
    return {"online": config.online, "offline": config.offline, "fed_by": fed_by, "rows": rows}


def describe(workspace: Workspace, name: str) -> dict[str, Any]:
    group = Group.from_project(workspace, name)
    config, history = group.config, workspace.open_table(group.path)
    column_plans, features = get_stored_columns(get_table_state(history)), []
    for feature in group.features:
        column = column_plans.get(feature) or config.columns.get(feature)
        kind = column.type if column else _get_type_name(history.schema.get(feature))
        features.append({"feature": feature, "type": kind, "action": column and column.action})
    return {
        "group": name,
        "description": config.description,
        "id": config.id,
        "time": group.time,
        "ttl_seconds": config.ttl and int(config.ttl.total_seconds()),
        **summarize(workspace, name),
        "models": [
            model for model, model_config in workspace.config.models.items() if name in model_config.features
        ],
        "features": features,
    }


def search(workspace: Workspace, query: str) -> pl.DataFrame:
    """The features in whose name, type, group or description every word of the query occurs."""
    rows = [
        (name, feature["feature"], feature["type"], feature["action"], details["description"])
        for name in workspace.config.groups
        for details in [describe(workspace, name)]
        for feature in details["features"]
    ]
    words = query.casefold().split()
    matches = [row for row in rows if all(word in " ".join(filter(None, row)).casefold() for word in words)]
    return pl.DataFrame(matches, _FEATURES, orient="row")


def _get_type_name(dtype: pl.DataType | None) -> str | None:
    if dtype is None:
        return None
    return _TYPES.get(dtype.base_type(), "int" if dtype.is_integer() else "float")
