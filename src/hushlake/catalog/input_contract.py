"""A model's input contract: the stored columns that its inputs are computed from, and checks of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import polars as pl

from hushlake import pii
from hushlake.catalog.file_names import mask_file_names
from hushlake.catalog.group_spec import Group
from hushlake.catalog.labels import find_label_key
from hushlake.catalog.model_spec import ModelSpec
from hushlake.catalog.table_plan import ColumnPlan, TablePlan, create_detector, get_stored_columns
from hushlake.catalog.table_state import get_table_state
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.features.lineage import trace_outputs
from hushlake.tables import SourceFile, list_expression_columns, select_column
from hushlake.workspace.workspace import Workspace

_ERASING_ACTIONS = ("redact", "label", "drop")
_EMPTY_TEXTS = ("", " ", "NULL", "null", "\\N")
"""How exports spell a missing text value. As a window's key, it would merge unrelated events."""
_MAX_CHANCE = 1e-6
"""A column is missing from a file if its usual null share would leave it all null less often than this."""


@dataclass(frozen=True)
class InputColumn:
    table: str
    name: str
    """The stored column."""
    label: str
    """Its name in messages and settings: `name` in the scored table, and otherwise `table.name`."""
    column_plan: ColumnPlan
    is_operand: bool
    """Only an `expr` reads it. That happens before masking, so its action does not matter."""
    is_optional: bool
    empty_texts: tuple[str, ...]
    """The stored form of each spelling of a missing text value."""

    @property
    def is_erased(self) -> bool:
        return self.column_plan.action_name in _ERASING_ACTIONS


@dataclass(frozen=True)
class InputContract:
    model: str
    columns: tuple[InputColumn, ...]

    @classmethod
    def from_model_spec(cls, workspace: Workspace, model: str, spec: ModelSpec) -> Self:
        """`spec.inputs` must be resolved, as it is in a trained version."""
        optional = workspace.config.models[model].optional_columns
        columns = []
        for table, names in _trace_inputs(workspace, spec).items():
            stored = get_stored_columns(get_table_state(workspace.open_table(table)))
            prefix = "" if table == spec.table else f"{table}."
            direct = [name for name in stored if name.casefold() in names]
            columns += [
                InputColumn(
                    table,
                    name,
                    prefix + name,
                    stored[name],
                    name not in direct,
                    prefix + name in optional,
                    _mask_empty_texts(workspace, stored[name]),
                )
                for name in _add_operands(direct, stored)
            ]
        return cls(model, tuple(columns))

    def get_required_columns(self, table: str) -> list[InputColumn]:
        return [
            input_column
            for input_column in self.columns
            if input_column.table == table and not input_column.is_optional
        ]

    def validate_masking(self) -> None:
        for used in self.columns:
            if used.is_erased and not used.is_operand:
                raise HushlakeError(
                    f"Model {self.model!r} reads column {used.name!r} of {used.table!r}, whose action "
                    f'{used.column_plan.action!r} removes its values. Set action = "keep" and run `hushlake '
                    f"rebuild {used.table}`, or train with `inputs` that do not read it. `computed` also "
                    'reads a column with action = "encrypt".'
                )

    def validate_header(self, plan: TablePlan, header: Iterable[str], file: SourceFile) -> None:
        """Raise if a source file, whose column names are `header`, lacks a required column."""
        present = {name.casefold() for name in header}
        for input_column in self.get_required_columns(plan.table):
            if (source := input_column.column_plan.source) is not None and source.casefold() not in present:
                (file_name,) = mask_file_names([file], plan.detector)
                raise HushlakeError(
                    f"{file_name} lacks column {source!r}, which model {self.model!r} reads. Nothing was "
                    f"loaded. Restore the column's name in the file. {self._describe_opt_out(input_column)}"
                )

    def validate_values(
        self, table: str, rows: pl.LazyFrame, history: pl.LazyFrame, file_names: Mapping[str, str]
    ) -> None:
        """Raise if a required column is null in all `rows` of a file, and `history` makes that implausible.

        `file_names` is keyed by `_source`.
        """
        schema = rows.collect_schema()
        for used in self.get_required_columns(table):
            if used.is_erased or used.name not in schema:
                continue
            empty_files = _count_values(rows, used).filter(
                pl.col("value_count") == 0, pl.col("_source").is_in(list(file_names))
            )
            if empty_files.is_empty():
                continue
            source, row_count, _ = empty_files.sort("row_count").row(-1)
            filled = _count_values(history, used).filter(pl.col("value_count") > 0)
            null_share = 1 - int(filled["value_count"].sum()) / int(filled["row_count"].sum() or 1)
            if filled.is_empty() or max(null_share, 0.5) ** row_count < _MAX_CHANCE:
                raise HushlakeError(
                    f"Column {used.name!r}, which model {self.model!r} reads, is null in all {row_count:,} "
                    f"rows of {file_names[source]}. Check whether the source renamed or emptied it. "
                    f"{self._describe_opt_out(used)}"
                )

    def _describe_opt_out(self, input_column: InputColumn) -> str:
        return (
            f"If it may be absent, add {input_column.label!r} to `optional_columns` in [models.{self.model}]."
        )


def validate_optional_columns(workspace: Workspace, model: str) -> None:
    """Raise for a misspelled entry. Live scoring does not call this, so that a typo cannot stop it."""
    for entry in workspace.config.models[model].optional_columns:
        scored_table = ModelSpec.from_config(workspace, model).table
        known = [
            name if table == scored_table else f"{table}.{name}"
            for table in workspace.stored_tables
            for name in get_stored_columns(get_table_state(workspace.open_table(table)))
            | workspace.get_table_config(table).columns
        ]
        if entry not in known:
            raise HushlakeError(
                f"In `optional_columns` of model {model!r}: "
                f"{build_unknown_name_error('column', entry, known)}"
            )


def _mask_empty_texts(workspace: Workspace, column_plan: ColumnPlan) -> tuple[str, ...]:
    if not column_plan.rule.keyed:
        return _EMPTY_TEXTS
    masker = pii.Masker(
        pii.Policy({"text": column_plan.rule}, detector=create_detector(workspace.config.pii)), workspace.key
    )
    return tuple(masker(pl.DataFrame({"text": _EMPTY_TEXTS}))["text"].drop_nulls())


def _count_values(rows: pl.LazyFrame, required: InputColumn) -> pl.DataFrame:
    is_present = select_column(required.name).is_not_null()
    if rows.collect_schema()[required.name] == pl.String:
        is_present &= ~select_column(required.name).is_in(required.empty_texts)
    counts = rows.group_by("_source").agg(row_count=pl.len(), value_count=is_present.sum())
    return counts.collect().cast({"row_count": pl.Int64, "value_count": pl.Int64})


def _trace_inputs(workspace: Workspace, spec: ModelSpec) -> dict[str, set[str]]:
    """By table or put group, the casefolded names of the columns that the model depends on."""
    scored_columns = set[str]()
    names_by_table = {spec.table: scored_columns}
    # A version may outlive its table, its label table and its groups. Scoring reports that.
    if spec.table not in workspace.stored_tables:
        return {}
    groups = [Group.from_project(workspace, name) for name in spec.groups if name in workspace.config.groups]
    inputs = {name.casefold() for name in spec.inputs or ()}
    unresolved = inputs - {name.casefold() for name in spec.computed}
    for name in spec.computed:
        if name.casefold() in inputs:
            unresolved |= {operand.casefold() for operand in spec.get_operand_names(name)}
    required = set(unresolved)

    def trace(sql: str, table: str, outputs: Iterable[str]) -> None:
        lineage = trace_outputs(sql, {name.casefold() for name in workspace.open_table(table).schema})
        for name in required.intersection(map(str.casefold, outputs)):
            names_by_table.setdefault(table, set()).update(lineage.get(name, {name}))
            unresolved.discard(name)

    for features in spec.feature_sets.values():
        trace(features.sql, spec.table, features.names)
    for group in groups:
        if not (used := required.intersection(map(str.casefold, group.features))):
            continue
        scored_columns.add(spec.groups[group.name].casefold())
        if group.config.feed == "puts":
            names_by_table[group.name] = used
            unresolved -= used
        else:
            trace(group.feature_set.sql, group.table, used)
    for join in spec.joins:
        features_by_name = {name.casefold(): column.casefold() for name, column in join.features.items()}
        if join.table in workspace.config.tables and (used := required.intersection(features_by_name)):
            scored_columns.update(map(str.casefold, join.keys))
            names_by_table.setdefault(join.table, set()).update(map(features_by_name.__getitem__, used))
            unresolved -= used
    scored_columns |= unresolved
    if (label := spec.label).table and label.table in workspace.config.tables:
        config, id_column = workspace.get_table_config(label.table), workspace.get_table_config(spec.table).id
        key = find_label_key(workspace, label.table, spec.table)
        names_by_table[label.table] = {n.casefold() for n in (key, config.time, label.column) if n}
        if label.name.casefold() in scored_columns:  # Windows get that label through a join on the id.
            scored_columns.discard(label.name.casefold())
            scored_columns.add(str(id_column).casefold())
    return names_by_table


def _add_operands(names: list[str], stored: Mapping[str, ColumnPlan]) -> list[str]:
    """Return `names` and, transitively, the columns that their `expr` reads."""
    # An expression may use a renamed column's source name.
    aliases = {
        source_column.source: name for name, source_column in stored.items() if source_column.source
    } | {n: n for n in stored}
    result = list(names)
    for name in result:
        if (sql := stored[name].expr) is not None:
            operands = dict.fromkeys(
                aliases[source_column] for source_column in list_expression_columns(sql, aliases)
            )
            result += [source_column for source_column in operands if source_column not in result]
    return result
