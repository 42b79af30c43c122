"""The decision log: what each model said of each event, and why."""

from collections.abc import Collection

import polars as pl

from hushlake.config.tables import HIDDEN
from hushlake.errors import HushlakeError
from hushlake.lake import stage_rewrite
from hushlake.scoring.missing_inputs import MISSING_INPUTS, decode_markers
from hushlake.storage.integrity import diagnose_read_errors
from hushlake.storage.side_tables import get_decisions_path
from hushlake.storage.transaction import Transaction
from hushlake.storage.visibility import VisibleRows
from hushlake.storage.writer import TableWriter
from hushlake.tables.columns import select_column
from hushlake.workspace.workspace import Workspace

DECISION_COLUMNS = {"_version": "version", "_score": "score", "_flagged": "flagged"}
"""The log's own columns, which start with "_" so that no feature's name can clash, and what users see."""
THRESHOLD = "_threshold"
"""Null or absent unless a declared threshold overrode the version's."""
BATCH_END = "_batch_end"
"""False if the next arrival was scored in the same batch. `verify` replays those batches."""
_OPTIONAL_COLUMNS = (MISSING_INPUTS, THRESHOLD, BATCH_END)
RESERVED_NAMES = ("event", "missing_inputs", *DECISION_COLUMNS.values())
"""A column or feature with such a name is shown with a trailing underscore."""


class DecisionNotFoundError(HushlakeError):
    pass


def stage_feature_removal(writer: TableWriter, transaction: Transaction, model: str) -> None:
    """Remove the logged features from the decisions of `model`, if they are of `writer`'s table."""
    if (path := get_decisions_path(model)) in transaction.state.sides:
        transaction.side_changes[path] = stage_rewrite(writer.get_side_table(path), _drop_features)
        transaction.state.purge = True


def _drop_features(log: pl.DataFrame) -> pl.DataFrame:
    return log.select(*HIDDEN, *DECISION_COLUMNS, *(name for name in _OPTIONAL_COLUMNS if name in log))


def get_event_columns(workspace: Workspace, table: str) -> list[str]:
    """Return the id, person and time, which a decision shows of its event."""
    config = workspace.get_table_config(table)
    return list(dict.fromkeys(name for name in (*config.id_columns, config.person, config.time) if name))


def scan_decisions(workspace: Workspace, model: str, *, verify_checksums: bool = False) -> pl.LazyFrame:
    """In order of arrival: `event` (its position), id, person, time, version, score, flagged, the features.

    `missing_inputs` precedes `version` once a decision has lacked an input.
    """
    from hushlake.catalog.model_registry import ModelRegistry

    registry, log = ModelRegistry(workspace, model), workspace.open_table(get_decisions_path(model))
    if (live := registry.get_live_version()) is None:
        raise HushlakeError(f"Model {model!r} has no version yet. Make one with `hushlake train {model}`.")
    if not log.state:
        raise DecisionNotFoundError(
            f"Model {model!r} has scored nothing yet. It scores the events that arrive after training."
        )
    versions = registry.get_version_numbers()
    # The live version's table comes last, since it has the latest decisions.
    tables = sorted((t for t in versions if t in workspace.stored_tables), key=live.spec.table.__eq__)
    parts, event_columns = [], dict[str, None]()
    for table in tables or [live.spec.table]:
        table_columns = get_event_columns(workspace, table)
        events = VisibleRows(workspace, table).scan_original_events(verify_checksums=verify_checksums)
        events = events.select(pl.selectors.by_name("_arrival", *table_columns))
        rows = log.scan(verify_checksums=verify_checksums).filter(pl.col("_version").is_in(versions[table]))
        rows = rows.drop(pl.selectors.by_name(table_columns, require_all=False))
        parts.append(rows.join(events, "_arrival").sort("_arrival"))
        event_columns |= dict.fromkeys(table_columns)
    not_features = {*HIDDEN, *DECISION_COLUMNS, *_OPTIONAL_COLUMNS, *event_columns}

    def select(names: Collection[str]) -> list[pl.Expr]:
        return [select_column(name).alias(f"{name}_" if name in RESERVED_NAMES else name) for name in names]

    return pl.concat(parts, how="diagonal_relaxed").select(
        pl.format("{}:{}", "_source", "_row").alias("event"),
        *select(event_columns),
        *([decode_markers().list.join(", ").alias("missing_inputs")] if MISSING_INPUTS in log.schema else []),
        *(pl.col(name).alias(shown) for name, shown in DECISION_COLUMNS.items()),
        *select([name for name in log.schema if name not in not_features]),
    )


def find_decision(workspace: Workspace, model: str, event: str, *, by_id: bool = True) -> pl.DataFrame:
    """Return the log's latest row for an event, given its position or, with `by_id`, its id."""
    from hushlake.catalog.model_registry import ModelRegistry

    decided, is_position = scan_decisions(workspace, model), pl.col("event") == event
    is_match, has_id = is_position, False
    for table, versions in ModelRegistry(workspace, model).get_version_numbers().items() if by_id else ():
        if table in workspace.stored_tables and (name := workspace.get_table_config(table).id):
            ids, has_id = select_column(f"{name}_" if name in RESERVED_NAMES else name).cast(pl.String), True
            is_match |= (ids == event) & pl.col("version").is_in(versions)
    # A sender chooses its ids, so one that looks like a position must not stand in for the event there.
    matches = decided.filter(is_match).sort(is_position, maintain_order=True)
    if (latest_match := matches.select("event", "version").tail(1).collect()).is_empty():
        hint = "" if has_id else " Without an `id`, name the event by its position."
        raise DecisionNotFoundError(
            f"Model {model!r} has no decision on that event.{hint} `hushlake decisions {model}` lists them."
        )
    source, _, row = latest_match["event"].item().rpartition(":")
    log = workspace.open_table(get_decisions_path(model)).scan()
    return log.filter(_source=source, _row=int(row), _version=latest_match["version"].item()).collect()


def explain(workspace: Workspace, model: str, event: str) -> pl.DataFrame:
    """Each feature's value, and what it added to the log-odds of one decision, largest first."""
    with diagnose_read_errors(workspace):
        return explain_decision(workspace, model, find_decision(workspace, model, event))


def explain_decision(workspace: Workspace, model: str, decision: pl.DataFrame) -> pl.DataFrame:
    from hushlake.catalog.model_registry import ModelRegistry

    trained = ModelRegistry(workspace, model).load_model(decision["_version"].item())
    if not any(name in decision and decision[name].count() for name in trained.features):
        raise HushlakeError(
            "There is nothing to explain: that decision saw no features, or a rebuild hid them."
        )
    shares = trained.explain(decision)
    rows = [(name, decision[name].item(), shares[name].item()) for name in trained.features]
    table = pl.DataFrame(
        rows, {"feature": pl.String, "value": pl.Float64, "contribution": pl.Float64}, orient="row"
    )
    return table.sort(pl.col("contribution").abs(), descending=True)
