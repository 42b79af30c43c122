"""Models, their recent decisions, and why each was made."""

from typing import Annotated

import polars as pl
from msgspec import Meta

from hushlake.catalog.model_registry import ModelRegistry, ModelVersion
from hushlake.project.facade import Project
from hushlake.scoring import decision_log as log
from hushlake.server.auth.lineage import find_withheld_features
from hushlake.server.http.routes import Body, NotFoundError, Request, Route
from hushlake.storage.side_tables import get_decisions_path

_MODEL_SUMMARY_KEYS = ("version", "trained_at", "threshold", "pr_auc", "precision", "recall")


class DecisionPage(Body):
    flagged: bool | None = None
    limit: Annotated[int, Meta(ge=0, le=1000)] = 50
    offset: Annotated[int, Meta(ge=0, le=2**31)] = 0


class Explain(Body):
    event: str


def models(project: Project, request: Request) -> object:
    """The live version of each model that scores one of the role's tables."""
    summaries = []
    for name in project.config.models:
        registry = ModelRegistry(project, name)
        if (live := registry.get_live_version()) and _can_read_versions(request, registry.list_versions()):
            hidden = find_withheld_features(project, request.caller.role, [live])
            features = [feature for feature in live.spec.inputs or () if feature not in hidden]
            # The rest of the summary counts labels, which the role may not be able to read.
            summary = {key: value for key, value in live.summarize().items() if key in _MODEL_SUMMARY_KEYS}
            summary["threshold"] = live.get_threshold(project)
            summaries.append({"name": name, "table": live.spec.table, **summary, "features": features})
    return {"models": summaries}


def read_decisions(project: Project, request: Request) -> object:
    """A model's decisions, newest first, with the features that the role may read."""
    page: DecisionPage = request.body
    model, registry, hidden = _get_authorized_model(project, request)
    if not project.open_table(get_decisions_path(model)).state:
        return {"total": 0, "columns": [], "features": [], "rows": []}
    decisions, has_hidden_features = log.scan_decisions(project, model), bool(hidden)
    for table in registry.get_version_numbers().keys() & project.stored_tables:
        event_columns = log.get_event_columns(project, table)
        hidden |= set(event_columns).difference(request.caller.role.filter_columns(table, event_columns))
    hidden = {f"{name}_" if name in log.RESERVED_NAMES else name for name in hidden}
    if has_hidden_features:  # The marker would tell which of their columns were null.
        hidden.add("missing_inputs")
    columns = [name for name in decisions.collect_schema() if name not in hidden]
    if page.flagged is not None:
        decisions = decisions.filter(flagged=page.flagged)
    total = decisions.select(pl.len()).collect().item()
    end = max(total - page.offset, 0)
    rows = decisions.select(pl.selectors.by_name(columns)).slice(
        max(end - page.limit, 0), min(end, page.limit)
    )
    features = columns[columns.index("flagged") + 1 :]
    return {"total": total, "columns": columns, "features": features, "rows": rows.collect().to_dicts()[::-1]}


def explain(project: Project, request: Request) -> object:
    """What each feature added to the log-odds of one decision, largest first.

    `event` is the decision's position, as in "http:12", or the event's id if the role may read that column.
    `withheld` counts the features left out.
    """
    model, registry, hidden = _get_authorized_model(project, request)
    tables = registry.get_version_numbers().keys() & project.stored_tables
    id_columns = {table: name for table in tables if (name := project.get_table_config(table).id)}
    can_read_ids = all(
        request.caller.role.filter_columns(table, [name]) for table, name in id_columns.items()
    )
    try:
        decision = log.find_decision(project, model, request.body.event, by_id=can_read_ids)
    except log.DecisionNotFoundError:
        raise NotFoundError(
            "The model has no decision on that event. A new one takes a second to reach the log."
        ) from None
    row, shares = decision.row(0, named=True), log.explain_decision(project, model, decision).to_dicts()
    decision_fields = {"event": f"{row['_source']}:{row['_row']}"} | {
        key: row[name] for name, key in log.DECISION_COLUMNS.items()
    }
    visible_shares = [share for share in shares if share["feature"] not in hidden]
    threshold = row.get(log.THRESHOLD) or registry.get_version(row["_version"]).threshold
    return decision_fields | {
        "threshold": threshold,
        "features": visible_shares,
        "withheld": len(shares) - len(visible_shares),
    }


def _get_authorized_model(project: Project, request: Request) -> tuple[str, ModelRegistry, set[str]]:
    """The model's name, its registry, and the features that the caller may not see."""
    name = request.path["model"]
    registry = ModelRegistry(project, name) if name in project.config.models else None
    live = registry and registry.get_live_version()
    if not (registry and live and _can_read_versions(request, registry.list_versions())):
        raise request.caller.build_forbidden_error("trained model")
    return name, registry, find_withheld_features(project, request.caller.role, registry.list_versions())


def _can_read_versions(request: Request, versions: list[ModelVersion]) -> bool:
    return all(request.caller.role.has_table(version.spec.table) for version in versions)


ROUTES = [
    Route("GET", "/v1/models", "read_decisions", models, slow=True),
    Route(
        "GET",
        "/v1/models/{model}/decisions",
        "read_decisions",
        read_decisions,
        request_type=DecisionPage,
        slow=True,
    ),
    Route("POST", "/v1/models/{model}/explain", "read_decisions", explain, request_type=Explain, slow=True),
]
