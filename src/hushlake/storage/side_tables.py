"""The paths of decision logs, and which rows of a shared side table belong to which table."""

import polars as pl

from hushlake.workspace.workspace import Workspace


def get_decisions_path(model: str) -> str:
    return f"_decisions/{model}"


def select_rows_of_table(workspace: Workspace, path: str, table: str) -> pl.Expr:
    """Select the rows of side table `path` that belong to `table`. A model's versions may score several."""
    model = path.removeprefix(get_decisions_path(""))
    if model == path:
        return pl.lit(True)
    versions = workspace.open_table(f"_models/{model}").state.get("versions", [])
    others = [
        number
        for number, version_entry in enumerate(versions, 1)
        if version_entry["recipe"]["table"] != table
    ]
    return ~pl.col("_version").is_in(others) if others else pl.lit(True)
