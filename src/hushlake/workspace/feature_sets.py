"""Load the feature sets that hushlake.toml declares."""

from functools import lru_cache

import sqlglot

from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.features import FeatureSet
from hushlake.tables import read_text
from hushlake.workspace.workspace import Workspace


def load_feature_set(workspace: Workspace, name: str) -> FeatureSet:
    if name not in workspace.config.features:
        raise build_unknown_name_error("feature set", name, workspace.config.features)
    sql = read_text(workspace.directory / workspace.config.features[name].sql)
    table = workspace.config.tables.get(parse_feature_set(name, sql, None, "UTC").table)
    return parse_feature_set(name, sql, None, table.timezone if table else "UTC")


@lru_cache(maxsize=64)
def parse_feature_set(name: str, sql: str, label: tuple[str, str] | None, timezone: str) -> FeatureSet:
    try:
        unlabelled = FeatureSet.from_sql(sql, timezone=timezone)
        return (
            FeatureSet.from_sql(sql, dict([label]), timezone)
            if label and uses_column(unlabelled, label[0])
            else unlabelled
        )
    except HushlakeError as error:
        raise HushlakeError(f"In feature set {name!r}: {error}") from None


def uses_column(features: FeatureSet, column: str) -> bool:
    return column.lower() in get_column_names(features.sql)


@lru_cache(maxsize=64)
def get_column_names(sql: str) -> frozenset[str]:
    try:
        parsed = sqlglot.parse_one(sql, read="duckdb")
    except sqlglot.errors.SqlglotError:
        return frozenset()  # It may be a bare name. If not, `row_expression` says what is wrong.
    return frozenset(node.name.lower() for node in parsed.find_all(sqlglot.exp.Column))


def list_joined_tables(workspace: Workspace, model: str) -> list[str]:
    """Return the tables among the `features` of `model`. A feature set of the same name takes precedence."""
    config = workspace.config
    return [name for name in config.models[model].features if name in config.tables.keys() - config.features]


def resolve_model_table(workspace: Workspace, model: str) -> str:
    """Return the table that `model` scores: the declared one, or else the one that its features read."""
    config, groups = workspace.config.models[model], workspace.config.groups
    joined_tables = list_joined_tables(workspace, model)
    set_names = [name for name in config.features if name not in groups and name not in joined_tables]
    set_names += filter(None, (groups[name].features for name in config.features if name in groups))
    tables = (load_feature_set(workspace, name).table for name in set_names)
    return workspace.resolve_table_name(config.table or next(tables, None))
