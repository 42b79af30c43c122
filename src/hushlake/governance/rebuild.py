"""`rebuild`: apply an edited policy to the rows already stored, and leave no trace of the old ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from hushlake.catalog.file_names import mask_checkpoint_names
from hushlake.catalog.plan_builder import load_plan
from hushlake.catalog.plan_diff import PlanEdit, find_newly_hidden_columns, find_plan_edits
from hushlake.catalog.table_plan import READABLE_ACTIONS, ColumnPlan, TablePlan, get_stored_columns
from hushlake.config.tables import HIDDEN, POSITION
from hushlake.errors import HushlakeError
from hushlake.governance.upsert_rebuild import merge_by_new_id, rewrite_superseded_rows
from hushlake.indexing.opensearch_sync import IndexFollower
from hushlake.lake import spill_to_parquet, stage_rewrite
from hushlake.maintenance.writer import SweepingTableWriter
from hushlake.sources.database.reader import read_current_rows
from hushlake.sources.files.checkpoints import FileCheckpoints
from hushlake.sources.files.reader import join_small_batches, list_source_files, read_file
from hushlake.storage.transaction import Transaction
from hushlake.storage.writer import TableWriter, has_edited_mode
from hushlake.tables import ColumnType
from hushlake.tables.columns import get_columns_by_name, select_column
from hushlake.tables.types.conversion import convert_column
from hushlake.transform.changes import select_complete_rows
from hushlake.transform.overflow import split_overflow_values
from hushlake.transform.row_order import restore_file_positions
from hushlake.transform.schema_inference import add_overflow_column, infer_pending_columns
from hushlake.transform.transformer import BatchTransformer, SourceBatch
from hushlake.workspace import audit
from hushlake.workspace.feature_sets import uses_column
from hushlake.workspace.workspace import Workspace

_IS_IN_SOURCE = "_found in source"


@dataclass(frozen=True)
class RebuildReport:
    table: str
    edits: list[PlanEdit]
    rows: int = 0
    without_source: int = 0


def rebuild(workspace: Workspace, name: str, *, partial: bool = False, rescan: bool = False) -> RebuildReport:
    """With `partial`, a row whose source is gone keeps what the lake can give, and is null otherwise.

    With `rescan`, the `spans` columns are masked again even if the policy is unchanged.
    """
    with (
        audit.record_outcome(workspace, "rebuild", table=name) as audit_details,
        workspace.locks.lock_erasures("rebuild"),
        SweepingTableWriter(workspace, name, "rebuild") as writer,
    ):
        plan = load_plan(workspace, name, writer.state)
        plan_edits = find_plan_edits(plan, writer.state, rescan=rescan)
        if not (plan_edits or has_edited_mode(plan, writer.state)):
            IndexFollower(workspace, name).purge()  # An outage may have cut the last rebuild short.
            return RebuildReport(name, [])
        with writer.commit() as transaction:
            reread = None
            if not all(edit.from_lake for edit in plan_edits):
                plan, reread = _mask_source_again(writer, plan, plan_edits, writer.scratch_directory)
            plan = _add_overflow_for_stored_values(writer, plan, plan_edits)
            missing = _rewrite(writer, transaction, plan, plan_edits, reread)
            if missing and not partial:
                needed = ", ".join(repr(edit.column) for edit in plan_edits if not edit.from_lake)
                raise HushlakeError(
                    f"The edit of {needed} needs the raw values, but {missing:,} stored rows are no longer "
                    "in the source, or do not fit the new type. Nothing was changed. Restore their files, "
                    "or add --partial, which keeps what the lake has of those cells: a value that does not "
                    "fit the new type moves to the column NAME__text."
                )
            merge_columns = (*plan.config.id_columns, plan.config.sequence)
            if has_edited_mode(plan, writer.state) or (
                plan.config.is_upsert and any(edit.column in merge_columns for edit in plan_edits)
            ):
                merge_by_new_id(writer, transaction, plan)
            _clear_logged_features(writer, transaction)
            for edit in plan_edits:
                transaction.record_change(f"column {edit.stored_name}")
        audit_details |= writer.get_audit_details() | {"columns": [edit.column for edit in plan_edits]}
        IndexFollower(workspace, name).purge()
        return RebuildReport(name, plan_edits, writer.table.rows, missing)


def _mask_source_again(
    writer: TableWriter, plan: TablePlan, plan_edits: list[PlanEdit], directory: Path
) -> tuple[TablePlan, pl.LazyFrame | None]:
    """Mask the source again. Only masked values are spilled, with their positions and event keys."""
    files = list_source_files(writer.workspace, writer.name, missing_ok=True)
    scan_result = FileCheckpoints(writer.key, writer.state.files).scan(files)
    # A rewritten file has lost its positions, but its events may still be known by their ids.
    sources = scan_result.located | (
        {w.source: w.file for w in scan_result.pending_files} if plan.event_key else {}
    )
    declared, parts = plan, []

    def read_batches() -> Iterator[SourceBatch]:
        if declared.config.database_url:
            yield from read_current_rows(writer.workspace, declared, writer.key)
        for source, file in sources.items():
            yield from (
                SourceBatch.from_raw_batch(batch, source, declared, file)
                for batch in read_file(file, declared)
            )

    required_columns = dict.fromkeys(
        [*POSITION, *plan.event_key, *(edit.column for edit in plan_edits if not edit.from_lake)]
    )
    for number, source_batch in enumerate(
        part for part in join_small_batches(read_batches()) if part.position.height
    ):
        resolved = infer_pending_columns(plan, source_batch.frame, source_batch.file_format)
        # A column that only new rows have is for `run` to find and report.
        plan = replace(
            resolved, columns={n: c for n, c in resolved.columns.items() if n in declared.columns or c.expr}
        )
        plan = replace(plan, pending={n: c for n, c in declared.pending.items() if n not in plan.columns})
        row_filter = writer.row_policy.get_row_filter(plan.columns)
        masked_batch = row_filter.filter_under_former_policy(
            source_batch, BatchTransformer(plan, writer.key)(source_batch), plan, writer.key
        )
        events = row_filter.filter_masked_batch(masked_batch, expiry=False).events
        events = select_complete_rows(events) if plan.config.is_upsert else events
        kept = events.select(select_column(name) for name in required_columns if name in events.columns)
        parts.append(spill_to_parquet(kept, directory / str(number)))
    return plan, pl.concat(parts, how="diagonal") if parts else None


def _list_retyped_columns(writer: TableWriter, plan: TablePlan, plan_edits: list[PlanEdit]) -> dict[str, str]:
    """Return the stored name of each column whose type is edited and whose stored values are readable."""
    stored = get_stored_columns(writer.state)
    return {
        edit.column: edit.stored_name
        for edit in plan_edits
        if edit.stored_name is not None
        and edit.stored_name in writer.table.schema
        and (old := stored[edit.stored_name]).action_name in READABLE_ACTIONS
        and old.type != plan.columns[edit.column].type
    }


def _convert_stored(
    values: pl.Series, overflow: pl.Series | None, new: ColumnPlan, timezone: str
) -> tuple[pl.Series, pl.Series]:
    """Return stored values and their overflow in the type of `new`, and as text those that do not fit it."""
    kind = ColumnType(new.type, new.format)
    if values.dtype.is_integer() and new.type == "float":
        fitting, overflow_values = values, pl.Series(dtype=pl.String).clear(len(values))
    else:
        fitting, overflow_values = split_overflow_values(values, kind, timezone)
    converted = convert_column(fitting, kind, timezone)[0]
    if overflow is not None:
        fitting, remaining_overflow = split_overflow_values(overflow, kind, timezone)
        converted = converted.fill_null(convert_column(fitting, kind, timezone)[0])
        overflow_values = overflow_values.fill_null(remaining_overflow)
    return converted, overflow_values


def _add_overflow_for_stored_values(
    writer: TableWriter, plan: TablePlan, plan_edits: list[PlanEdit]
) -> TablePlan:
    """Add an overflow column wherever a stored value does not fit its column's new type."""
    for name, stored_name in _list_retyped_columns(writer, plan, plan_edits).items():
        new = plan.columns[name]
        if new.source is not None and new.source not in plan.overflow_columns and new.type != "text":
            parts = (
                writer.table.scan([file]).select(select_column(stored_name)) for file in writer.table.files
            )
            values = (part.collect().to_series().alias("") for part in parts)
            if any(
                _convert_stored(file_values, None, new, plan.config.timezone)[1].count()
                for file_values in values
            ):
                plan = add_overflow_column(plan, name)
    return plan


def _rewrite(
    writer: TableWriter,
    transaction: Transaction,
    plan: TablePlan,
    plan_edits: list[PlanEdit],
    reread: pl.LazyFrame | None,
) -> int:
    """Stage every file again. Return the number of rows that needed their source and were not found in it."""
    stored, edited = get_stored_columns(writer.state), {edit.column: edit for edit in plan_edits}
    kept = {name: column_plan for name, column_plan in plan.columns.items() if column_plan.action != "drop"}
    transformer = BatchTransformer(plan, writer.key)
    source_columns = [name for name in kept if name in edited and not edited[name].from_lake]
    stored_names = {name: edited[name].stored_name if name in edited else name for name in kept}
    masked = {
        name: 0 if (old := stored_names[name]) is None else writer.state.masked.get(old, 0) for name in kept
    }
    # In an upsert table, another row with the same id is another version. A database has only the current
    # one, which the next run stores in any case.
    is_database = plan.config.database_url is not None
    has_stable_key = (is_database or not writer.state.upsert_id) and all(
        name not in source_columns for name in plan.event_key
    )
    by_key = plan.event_key if has_stable_key else []
    blank = transformer.get_schema()
    retyped = _list_retyped_columns(writer, plan, plan_edits)
    stored_overflows = {
        column_plan.overflow_of: name
        for name, column_plan in stored.items()
        if column_plan.overflow_of is not None
    }
    # Readable values give a new type without the source, unless the edit also reveals masked spans.
    needs_source = any(
        name not in retyped or kept[name].expr or (masked[name] and kept[name].action_name != "spans")
        for name in source_columns
    )
    missing = 0

    def edit(rows: pl.DataFrame, is_superseded: bool = False) -> pl.DataFrame:
        nonlocal missing
        columns, values_to_mask, stored_values = {}, {}, get_columns_by_name(rows)
        is_incomplete, overflows = pl.repeat(needs_source, rows.height, eager=True), {}
        for name, new in kept.items():
            old = stored.get(stored_names[name] or "")
            values = stored_values.get(stored_names[name] or "")
            if old is None or values is None:
                continue
            if name in retyped:
                overflow = stored_values.get(stored_overflows.get(old.source or "", ""))
                values, overflow_values = _convert_stored(values, overflow, new, plan.config.timezone)
                is_incomplete |= overflow_values.is_not_null() & (overflow is None or overflow.is_null())
                if new.source in plan.overflow_columns:
                    overflows[plan.overflow_columns[new.source]] = overflow_values
            # A readable column can take any rule; a masked one only a rule that narrows it.
            if name in edited and (
                old.action_name in READABLE_ACTIONS or (edited[name].from_lake and new.rule != old.rule)
            ):
                values_to_mask[name] = values
            else:
                columns[name] = values
        if values_to_mask := values_to_mask | overflows:
            remasked, counts, _ = transformer.mask(pl.DataFrame(values_to_mask))
            columns |= remasked.to_dict()
            masked.update({name: masked[name] + count for name, count in counts.items()})
        result = rows.select(HIDDEN).with_columns(
            (
                columns[name] if name in columns and columns[name].dtype == dtype else pl.lit(None, dtype)
            ).alias(name)
            for name, dtype in blank.items()
        )
        if source_columns:
            result = restore_file_positions(result.lazy(), writer.key, writer.name, plan.config).collect()
            result, is_absent = _with_source(result, reread, source_columns, [] if is_superseded else by_key)
            result = result.with_columns(rows["_row"])
            missing += 0 if is_superseded and is_database else int((is_absent & is_incomplete).sum())
        return result.select(map(select_column, [*kept, *POSITION, "_arrival"]))

    transaction.change, transaction.replace = stage_rewrite(writer.table, edit), True
    rewrite_superseded_rows(writer, transaction, lambda rows: edit(rows, is_superseded=True))
    transaction.schema = pl.Schema(
        {**blank, **{name: writer.table.schema[name] for name in (*POSITION, "_arrival")}}
    )
    transaction.set_plan(plan)
    # What the source gave was not counted, so assume that it had PII inside.
    masked |= {name: max(masked[name], 1) for name in source_columns}
    state = transaction.state
    state.masked = {
        name: count for name, count in masked.items() if count and kept[name].action_name == "spans"
    }
    state.files = mask_checkpoint_names(state.files, plan.detector)
    state.generation += 1
    state.purge = True
    return missing


def _with_source(
    rows: pl.DataFrame, reread: pl.LazyFrame | None, names: list[str], by_key: list[str]
) -> tuple[pl.DataFrame, pl.Series]:
    """Take columns `names` from the source, by position or event key. Also return the unmatched rows."""
    rows = rows.with_columns(pl.lit(False).alias(_IS_IN_SOURCE))
    for key in (list(POSITION), by_key):
        if reread is None or not key or rows[_IS_IN_SOURCE].all():
            continue
        candidates = (
            reread
            if key == by_key
            else reread.filter(pl.col("_source").is_in(rows["_source"].unique().implode()))
        )
        if key != by_key:
            candidates = candidates.filter(pl.col("_row").is_between(rows["_row"].min(), rows["_row"].max()))
        on = [select_column(name) for name in key]
        # A database's positions are in no order, so the range above excludes none.
        candidates = candidates.filter(
            on[-1].is_in(rows.select(on[-1]).to_series().implode(), nulls_equal=True)
        )
        source_rows = (
            rows.lazy()
            .select(on)
            .join(
                candidates.with_columns(pl.lit(True).alias(_IS_IN_SOURCE)).unique(key, keep="first"),
                on,
                "left",
                maintain_order="left",
                coalesce=True,
            )
            .collect()
        )
        take, new, old = (
            source_rows[_IS_IN_SOURCE].fill_null(False) & ~rows[_IS_IN_SOURCE],
            get_columns_by_name(source_rows),
            get_columns_by_name(rows),
        )
        rows = rows.with_columns(
            *(new[name].zip_with(take, old[name]).alias(name) for name in names), rows[_IS_IN_SOURCE] | take
        )
    return rows.drop(_IS_IN_SOURCE), ~rows[_IS_IN_SOURCE]


def _clear_logged_features(writer: TableWriter, transaction: Transaction) -> None:
    """Logged features can repeat a column's values, so they go when a column that they read is hidden."""
    if not writer.workspace.config.models:
        return
    from hushlake.catalog.model_registry import ModelRegistry
    from hushlake.scoring.decision_log import stage_feature_removal

    hidden = find_newly_hidden_columns(
        get_stored_columns(writer.state), get_stored_columns(transaction.state)
    )
    for model in writer.workspace.config.models:
        specs = [version.spec for version in ModelRegistry(writer.workspace, model).list_versions()]
        sets = [features for spec in specs for features in spec.feature_sets.values()]
        inputs = {name for spec in specs for name in (*(spec.inputs or ()), *spec.get_operands(hidden))}
        read = any(name in inputs or any(uses_column(features, name) for features in sets) for name in hidden)
        if read:
            stage_feature_removal(writer, transaction, model)
