"""`status`: what a project holds, as JSON-compatible data. It needs no key and takes no lock."""

from typing import Any

import polars as pl

from hushlake.catalog.file_names import get_stored_names
from hushlake.catalog.plan_builder import load_plan
from hushlake.catalog.plan_diff import find_plan_edits
from hushlake.catalog.table_state import get_table_state
from hushlake.errors import HushlakeError
from hushlake.governance.grants import find_unknown_columns
from hushlake.indexing.opensearch_sync import list_unindexed_rows
from hushlake.project.group_catalog import summarize
from hushlake.releases.budget import get_ledger_status
from hushlake.scoring.missing_inputs import count_missing_inputs
from hushlake.sources.database.status import list_slots
from hushlake.sources.kinesis.lag import describe_lag
from hushlake.storage.integrity import validate_lake
from hushlake.storage.side_tables import get_decisions_path
from hushlake.storage.upsert.paths import get_superseded_path
from hushlake.storage.visibility import VisibleRows
from hushlake.storage.writer import get_rejected_path, has_edited_mode
from hushlake.transform.transformer import NO_REJECTS
from hushlake.workspace.workspace import Workspace


def get_status(workspace: Workspace) -> dict[str, Any]:
    validate_lake(workspace)
    report: dict[str, Any] = {
        "lake": workspace.lake,
        "tables": {name: get_table_status(workspace, name) for name in workspace.config.tables},
        "slots": list_slots(workspace),
        "groups": {name: _get_group_status(workspace, name) for name in workspace.config.groups},
        "models": {name: _get_model_status(workspace, name) for name in workspace.config.models},
        **get_ledger_status(workspace),
    }
    for name, message in find_unknown_columns(workspace, workspace.config.roles):
        (report["tables"] | report["groups"])[name]["problems"].append(message)
    return report


def get_table_status(workspace: Workspace, name: str) -> dict[str, Any]:
    table, config = workspace.open_table(name), workspace.get_table_config(name)
    state = get_table_state(table)
    try:
        plan = load_plan(workspace, name, state)
        edits = [f"{edit.column}: {edit.change}" for edit in find_plan_edits(plan, state)]
        edits += (
            ["`mode`, `id`, `sequence` or `change_format` has changed"]
            if has_edited_mode(plan, state)
            else []
        )
        problems = [f"{edit}; run `hushlake rebuild {name}`" for edit in edits]
    except HushlakeError as error:
        problems = [str(error)]
    if state.lost_ranges:
        problems.append("a repair is not complete; `hushlake repair` finishes it")
    shard_lags, lag_problems = describe_lag(state.partitions, config.kinesis_stream)
    problems += lag_problems
    visible = VisibleRows(workspace, name, table)
    if message := visible.describe_suspended_sweep():
        problems.append(message)
    if visible.has_pending_erasure:
        problems.append("an erasure is not complete; `hushlake run` finishes it")
    columns = state.columns or {column: settings.model_dump() for column, settings in config.columns.items()}
    roles = dict.fromkeys(config.id_columns, "id") | {config.time: "time", config.person: "person"}
    return {
        "rows": table.rows,
        **({"superseded": workspace.open_table(get_superseded_path(name)).rows} if state.upsert_id else {}),
        "columns": [
            {
                "column": column,
                "type": settings["type"],
                "pii": settings["pii"],
                "action": settings["action"],
                "role": roles.get(column),
                "cells_masked": state.masked.get(column),
                "declared": column in config.columns,
            }
            for column, settings in columns.items()
        ],
        "bookmarks": [
            *(
                {"source": checkpoint["name"], "position": checkpoint["row"], "bytes": checkpoint["size"]}
                for checkpoint in state.files.values()
            ),
            *(
                {"source": source, "position": checkpoint["offset"], "bytes": None}
                for source, checkpoint in state.journals.items()
                if checkpoint["offset"] is not None
            ),
            *(
                {"source": source, "position": checkpoint["offset"], "bytes": None}
                | ({"lag_seconds": shard_lags[source]} if source in shard_lags else {})
                for source, checkpoint in state.partitions.items()
            ),
        ],
        "rejected": workspace.open_table(get_rejected_path(name)).rows,
        "not_indexed": list_unindexed_rows(workspace, name).to_dicts() if workspace.config.search else [],
        "too_late": state.too_late,
        "problems": problems,
    }


def list_rejected_rows(workspace: Workspace, name: str) -> pl.DataFrame:
    files = get_stored_names(get_table_state(workspace.open_table(name)))
    rejected_table = workspace.open_table(get_rejected_path(name))
    rows = rejected_table.scan().collect() if rejected_table.state else NO_REJECTS
    return rows.select(source=pl.col("_source").replace(files), row="_row", reason="reason").sort(
        "source", "row"
    )


def _get_group_status(workspace: Workspace, name: str) -> dict[str, Any]:
    table_report = (
        get_table_status(workspace, name)
        if name in workspace.stored_tables
        else {"rejected": 0, "problems": []}
    )
    return summarize(workspace, name) | {key: table_report[key] for key in ("rejected", "problems")}


def _get_model_status(workspace: Workspace, name: str) -> dict[str, Any]:
    from hushlake.catalog.model_registry import ModelRegistry
    from hushlake.scoring.model_edits import describe_untrained_edits

    registry = ModelRegistry(workspace, name)
    live, log = registry.get_live_version(), workspace.open_table(get_decisions_path(name))
    untrained_edits = live and describe_untrained_edits(workspace, live)
    return {
        "live": live and live.number,
        "threshold": live and live.get_threshold(workspace),
        "decisions": log.rows,
        "missing_inputs": dict(count_missing_inputs(log.scan())),
        "problems": [untrained_edits] if untrained_edits else [],
        "versions": [version.summarize() for version in registry.list_versions()],
    }
