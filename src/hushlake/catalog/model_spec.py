"""How a model's inputs and labels are computed. A trained version stores its own copy, unaffected
by edits.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from functools import cached_property, lru_cache
from typing import Any, Self

import polars as pl
import sqlglot

from hushlake import pii
from hushlake.catalog.attribute_join import AttributeJoin, load_stored_columns
from hushlake.catalog.group_spec import Group
from hushlake.catalog.labels import Label
from hushlake.config.tables import HIDDEN
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.features import FeatureSet
from hushlake.tables import ColumnType, apply_types, row_expression
from hushlake.tables.column_batch import AnyColumn, ColumnBatch
from hushlake.workspace.feature_sets import (
    get_column_names,
    list_joined_tables,
    load_feature_set,
    parse_feature_set,
    resolve_model_table,
    uses_column,
)
from hushlake.workspace.workspace import Workspace


@dataclass(frozen=True)
class ModelSpec:
    table: str
    sql: Mapping[str, str]
    """The text of each feature set."""
    label: Label
    inputs: tuple[str, ...] | None
    groups: Mapping[str, str] = field(default_factory=dict)
    """The groups that are fetched, each with the events' column that holds its ids."""
    computed: Mapping[str, str] = field(default_factory=dict)
    timezone: str = "UTC"
    origins: Mapping[str, str] = field(default_factory=dict)
    """For each fetched group that is computed, the SQL that it had."""
    joins: tuple[AttributeJoin, ...] = ()
    """The referenced tables whose columns are features."""
    encrypted: Mapping[str, str] = field(default_factory=dict)
    """The type of each operand of `computed` that is stored encrypted, and is decrypted in memory."""

    @classmethod
    def from_config(cls, workspace: Workspace, model: str) -> Self:
        if model not in workspace.config.models:
            raise build_unknown_name_error("model", model, workspace.config.models)
        config = workspace.config.models[model]
        groups = [
            Group.from_project(workspace, name) for name in config.features if name in workspace.config.groups
        ]
        joined_tables = list_joined_tables(workspace, model)
        sets = {
            name: load_feature_set(workspace, name)
            for name in config.features
            if name not in workspace.config.groups and name not in joined_tables
        }
        table = resolve_model_table(workspace, model)
        if any(features.table != table for features in sets.values()):
            raise HushlakeError(f"The feature sets of model {model!r} must all read FROM one table.")
        label = Label.from_config(workspace, model, table)
        inputs = None if config.inputs is None else tuple(config.inputs)
        keys, names = {}, list(config.computed)
        for group in groups:
            if group.config.features and group.table == table and uses_column(group.feature_set, label.name):
                raise HushlakeError(
                    f"Group {group.name!r} reads the label of model {model!r}, and would give it away. "
                    f"List feature set {group.config.features!r} instead."
                )
            # What an event publishes is computed once, for the record and the score, so neither waits.
            if group.config.feed == "events" and group.table == table:
                sets[str(group.config.features)] = group.feature_set
            else:
                joins = group.joins
                keys[group.name] = joins[1] if joins and joins[0] == table else group.config.id
                names += group.features
        sql, events = (
            {name: features.sql for name, features in sets.items()},
            workspace.get_table_config(table),
        )
        if events.time is None:
            raise HushlakeError(f"Model {model!r} needs the time of each event. Set `time` of {table!r}.")
        origins = {g.name: get_normalized_sql(g) for g in groups if g.name in keys and g.config.features}
        spec = cls(table, sql, label, inputs, keys, config.computed, events.timezone, origins)
        names += [name for features in spec.feature_sets.values() for name in features.names]
        spec = spec._add_joins(workspace, joined_tables, names)
        if duplicate := next((name for name in names if names.count(name) > 1), None):
            raise HushlakeError(
                f"Two feature sets or groups of model {model!r} give {duplicate!r}. Rename one with AS."
            )
        if {label.name, label.known_at} & set(inputs or ()) or spec.get_operands(
            [label.name, label.known_at]
        ):
            raise HushlakeError(f"Model {model!r} cannot take its own label as an input.")
        if spec.windows_read_label and label.wait is None:
            raise HushlakeError(
                f"A window of model {model!r} reads its label, which no event has when it happens. "
                'Say how long it takes to be known, as in label_wait = "7d".'
            )
        return spec

    def _add_joins(self, workspace: Workspace, tables: list[str], feature_names: list[str]) -> Self:
        if not (tables or self.computed):
            return self
        plans = load_stored_columns(workspace, self.table)
        taken = {*feature_names, *plans, *workspace.get_table_config(self.table).columns, self.label.name}
        operands = {name for feature in self.computed for name in self.get_operand_names(feature)}
        joins = []
        for table in tables:
            join = AttributeJoin.from_config(
                workspace,
                self.table,
                table,
                taken={name.casefold() for name in taken},
                requested={name.casefold() for name in (*operands, *(self.inputs or ()))},
                has_default_inputs=self.inputs is None,
            )
            stored = load_stored_columns(workspace, table)
            plans |= {name: stored[column] for name, column in join.features.items()}
            taken.update(join.features)
            joins.append(join)
        encrypted = {
            name: plans[name].type for name in self.get_operands(plans) if plans[name].action == "encrypt"
        }
        return replace(self, joins=tuple(joins), encrypted=encrypted)

    @cached_property
    def feature_sets(self) -> dict[str, FeatureSet]:
        return {
            name: parse_feature_set(name, sql, (self.label.name, self.label.known_at), self.timezone)
            for name, sql in self.sql.items()
        }

    @cached_property
    def windows_read_label(self) -> bool:
        return any(uses_column(features, self.label.name) for features in self.feature_sets.values())

    def get_columns(self, schema: pl.Schema) -> list[str]:
        """The events' columns that the features and the model read."""
        read = (name for features in self.feature_sets.values() for name in features.columns(schema))
        direct_inputs = (name for name in self.inputs or () if name in schema)
        keys = (*self.groups.values(), *(key for join in self.joins for key in join.keys))
        return list(dict.fromkeys([*read, *direct_inputs, *keys, *self.get_operands(schema)]))

    def get_operands(self, columns: Iterable[str]) -> list[str]:
        """Those of these columns that `computed` reads."""
        read = {name for feature in self.computed for name in self.get_operand_names(feature)}
        return [name for name in columns if name.lower() in read]

    def get_operand_names(self, feature: str) -> set[str]:
        """The lower-case names that one entry of `computed` may read."""
        sql = self.computed[feature]
        return {sql.strip().lower(), *get_column_names(sql)}

    def select_inputs(self, events: ColumnBatch, features: list[ColumnBatch], key: bytes) -> ColumnBatch:
        """The model's inputs, out of the events' columns and their features. `key` is the data key."""
        computed = {name: values for rows in features for name, values in rows.columns.items()}
        if self.computed:
            rows = ColumnBatch({**events.columns, **computed}).frame
            if self.encrypted:
                texts = pl.DataFrame([pii.decrypt(rows[name], key) for name in self.encrypted])
                types = {name: ColumnType(kind) for name, kind in self.encrypted.items()}
                rows = rows.with_columns(apply_types(texts, types)[0])
            formulas = _compile_formulas(
                tuple(self.computed.items()), tuple(rows.schema.items()), self.timezone
            )
            computed |= {
                name: computed_values
                for name, computed_values in rows.with_columns(formulas).to_dict().items()
                if name in self.computed
            }
        if self.inputs is None:
            return self._choose_default_inputs(computed)
        known = {**events.columns, **computed}
        if missing := next((name for name in self.inputs if name not in known), None):
            raise build_unknown_name_error("feature or column", missing, known)
        return ColumnBatch({name: known[name] for name in self.inputs})

    def _choose_default_inputs(self, features: Mapping[str, AnyColumn]) -> ColumnBatch:
        """Select every numeric feature, and raise if another one would go unused."""
        sets = self.feature_sets.values()
        keys = {
            name.lower()
            for feature_set in sets
            for key in feature_set.keys
            for name in (*key, feature_set.time)
        }
        # `SELECT *` passes through every column: the label, row positions and text too.
        excluded = {self.label.name, self.label.known_at, *HIDDEN}
        declared = {*self.computed, *(name for feature_set in sets for name in feature_set.names)}
        has_star = any(name == "*" for feature_set in sets for name, _ in feature_set.query.items)
        inputs = {}
        for name, values in features.items():
            if name in excluded:
                continue
            if values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Duration):
                inputs[name] = values
            elif (name in declared or not has_star) and not (
                name.lower() in keys or self.get_operands([name])
            ):
                raise HushlakeError(
                    f"Feature {name!r} is {values.dtype.base_type()}, but a model reads only numbers. "
                    "Derive a number from it in `computed`, or list the other features in `inputs`."
                )
        return ColumnBatch(inputs)

    def to_state(self) -> dict[str, Any]:
        wait = None if self.label.wait is None else self.label.wait.total_seconds()
        label = {"table": self.label.table, "column": self.label.column, "wait": wait}
        state = {name: getattr(self, name) for name in self.__dataclass_fields__}
        state |= {"label": label, "joins": [asdict(join) for join in self.joins]}
        return {name: value for name, value in state.items() if value or name not in ("joins", "encrypted")}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        label = state["label"]
        wait = None if label["wait"] is None else timedelta(seconds=label["wait"])
        converted = {"label": Label(label["table"], label["column"], wait), "inputs": tuple(state["inputs"])}
        fields: dict[str, Any] = {**state, **converted}
        fields["joins"] = tuple(AttributeJoin(**join) for join in state.get("joins", ()))
        return cls(**fields)


def get_normalized_sql(group: Group) -> str:
    """Return the SQL that computes a group's values, without its layout and comments."""
    if group.config.features is None:
        return ""
    return sqlglot.parse_one(group.feature_set.sql, read="duckdb").sql("duckdb", comments=False)


@lru_cache(maxsize=64)
def _compile_formulas(
    computed: tuple[tuple[str, str], ...], schema: tuple[tuple[str, pl.DataType], ...], timezone: str
) -> list[pl.Expr]:
    return [row_expression(sql, pl.Schema(schema), timezone).alias(name) for name, sql in computed]
