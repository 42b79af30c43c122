"""`init` on a database: sample each table, with the types and keys that the database declares."""

import os
import re
import secrets
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.config.database import DatabaseConfig, DatabaseUrl
from hushlake.config.loading import Config
from hushlake.config.references import ColumnName
from hushlake.config.tables import CHANGE_COLUMNS, ColumnConfig, TableConfig
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.sources.crawler import TableProposal
from hushlake.sources.database.connection import Connection
from hushlake.sources.database.drivers import open_connection
from hushlake.sources.database.reader import find_inexact_decimals, get_settings, get_table_name
from hushlake.sources.database.schema import Column, Constraints, TableName, TableSchema, format_table_name
from hushlake.sources.database.sqlite import get_sqlite_path
from hushlake.sources.database.undeclared_keys import add_undeclared_keys
from hushlake.sources.related_tables import SampledTable, propose_related_tables
from hushlake.tables import ColumnType, ReadOptions, infer_types
from hushlake.tables.types.conversion import convert_column
from hushlake.tables.types.inference import AmbiguousColumnError
from hushlake.transform.schema_inference import is_json_text

_SAMPLE_ROWS, _SAMPLE_BYTES = 50_000, 16 << 20
_OUTLIER_ROWS = 1000
_MAX_NAME_LENGTH = 56
# For each source type, the lake's types in order of preference. Text holds any value.
_CANDIDATE_TYPES = {
    "int": ("int", "float"),
    "decimal": ("float",),
    "bool": ("bool", "int"),
    "date": ("date", "timestamp"),
    **{kind: (kind,) for kind in ("float", "time", "timestamp", "json")},
}
_INTEGER_DECIMAL = re.compile(r"(?i)(?:numeric|decimal) ?\((?:\d|1[0-8])(?:, ?0)?\)")


def propose_database_tables(
    url: DatabaseUrl,
    directory: Path,
    project: Config,
    base: TableConfig,
    *,
    selection: Sequence[str] = (),
    replicate: bool = False,
) -> dict[str, TableProposal]:
    """Propose the tables in `selection`, or all, that `project` lacks. Each extends `base`."""
    if replicate and url.dialect != "postgresql":
        raise HushlakeError("--replicate needs a postgresql:// source.")
    source = str(_make_relative(url, directory))
    known = {name: config for name, config in project.tables.items() if str(config.database_url) == source}
    slots = (slot for config in known.values() if (slot := get_settings(config).slot))
    slot = next(slots, f"hushlake_{secrets.token_hex(4)}") if replicate else None
    # The project's tables are sampled too, so that a new table's foreign keys can reference them.
    known_names = {get_table_name(name, config): name for name, config in known.items()}
    tables = _sample_tables(url, base.copy_with(source=source, person=None), selection, known_names, slot)
    proposals = propose_related_tables(tables, project.pii, base.person)
    if not proposals.keys() - known.keys():
        raise HushlakeError(f"hushlake.toml already has these tables of {url}.")
    subjects = {p.config.subject: known[name].subject for name, p in proposals.items() if name in known}
    return {
        name: replace(p, config=p.config.copy_with(subject=subjects.get(p.config.subject, p.config.subject)))
        for name, p in proposals.items()
        if name not in known
    }


def _sample_tables(
    url: DatabaseUrl,
    base: TableConfig,
    selection: Sequence[str],
    known_names: dict[TableName, str],
    slot: str | None,
) -> list[SampledTable]:
    with closing(open_connection(url, Path.cwd())) as connection:
        table_names = _select_tables(connection, selection, known_names)
        schemas = [schema for name in table_names if (schema := connection.describe_table(name)).columns]
        constraints = {schema.name: connection.read_constraints(schema) for schema in schemas}
        connection.begin_snapshot(list(constraints))
        names = _allocate_table_names(list(constraints), known_names)
        tables = {}
        for schema in schemas:
            settings = DatabaseConfig(
                table=schema.name[1],
                schema_name=None if schema.name[0] == "public" else schema.name[0],
                cursor=None if slot and constraints[schema.name].key else constraints[schema.name].cursor,
                slot=slot if constraints[schema.name].key else None,
            )
            config = base.copy_with(database=settings)
            table = _sample_table(connection, schema, config, constraints[schema.name])
            tables[schema.name] = replace(table, name=names[schema.name])
    return add_undeclared_keys([_add_foreign_keys(name, tables, constraints[name]) for name in tables])


def _make_relative(url: DatabaseUrl, directory: Path) -> DatabaseUrl:
    """Name a SQLite file near the project from there, so that the two can move together."""
    if url.dialect != "sqlite":
        return url
    path = get_sqlite_path(url)
    if path.is_absolute() and not path.is_relative_to(directory):
        return url
    return replace(url, location=f"/{os.path.relpath(path.resolve(), directory)}")


def _select_tables(
    connection: Connection, selection: Sequence[str], known: Collection[TableName]
) -> list[TableName]:
    if not (names := connection.list_tables()):
        raise HushlakeError(f"{connection.url} has no tables that this user can see.")
    selected = []
    for requested in selection:
        spellings = {name: (name[1].casefold(), format_table_name(name).casefold()) for name in names}
        if not (matches := [name for name in names if requested.casefold() in spellings[name]]):
            raise build_unknown_name_error("table", requested, map(format_table_name, names))
        selected += matches
    return [name for name in names if not selection or name in selected or name in known]


def _allocate_table_names(
    table_names: Sequence[TableName], known_names: dict[TableName, str]
) -> dict[TableName, str]:
    """Name each table in lower case. The name of its schema is added only where two would be equal."""

    def normalize(text: str) -> str:
        ascii_text = unicodedata.normalize("NFKD", text.casefold()).encode("ascii", "ignore").decode()
        name = re.sub("[^a-z0-9]+", "_", ascii_text).strip("_")[:_MAX_NAME_LENGTH]
        return name if name[:1].isalpha() else f"table_{name}".rstrip("_")

    unqualified_names = [normalize(table) for _, table in table_names]
    preferred = [
        normalize(f"{schema}_{table}")
        if schema not in (None, "public") and unqualified_names.count(name) > 1
        else name
        for (schema, table), name in zip(table_names, unqualified_names, strict=True)
        if (schema, table) not in known_names
    ]
    new_tables = (name for name in table_names if name not in known_names)
    new_names = TablePlan.allocate_names(preferred, known_names.values())
    return known_names | dict(zip(new_tables, new_names, strict=True))


def _sample_table(
    connection: Connection, schema: TableSchema, config: TableConfig, constraints: Constraints
) -> SampledTable:
    sample, is_complete = _read_sample(connection, schema)
    names = {source: name for name, source in TablePlan.allocate_names(sample.columns).items()}
    key_columns = {*constraints.key, *(name for key in constraints.foreign_keys for name in key.columns)}
    if reserved := set(CHANGE_COLUMNS) & {name.lower() for name in names if constraints.key}:
        raise HushlakeError(
            f"Table {schema.display_name!r} has a column {min(reserved)!r}, a name that hushlake reserves. "
            "Rename it, or list the other tables with --table."
        )
    columns = {}
    for column in schema.columns.values():
        values = sample[column.name]
        if column.outlier_condition and not is_complete:
            clauses = f"WHERE {column.outlier_condition} LIMIT {_OUTLIER_ROWS}"
            values = pl.concat(
                [values, *(f.to_series() for f in connection.read_rows(schema, [column], clauses))]
            )
        kind = _choose_type(column, values.alias("value"), connection.url.dialect == "sqlite")
        action = "redact" if column.type == "opaque" and column.name not in key_columns else None
        # Neither redacted bytes nor values that will be rejected may decide the person or the time.
        if action:
            sample = sample.with_columns(sample[column.name].clear(sample.height))
        elif kind.type in ("date", "timestamp") and sample.height:
            times = sample[column.name].alias("")
            if (failed_indexes := convert_column(times, kind, "UTC")[1]) is not None:
                sample = sample.with_columns(times.scatter(failed_indexes, None).alias(column.name))
        columns[names[column.name]] = ColumnConfig(type=kind.type, format=kind.format, action=action)
    config = config.copy_with(columns=columns, mode="upsert" if constraints.key else "append")
    return SampledTable("", config, sample, tuple(names[name] for name in constraints.key))


def _read_sample(connection: Connection, schema: TableSchema) -> tuple[pl.DataFrame, bool]:
    """Return the first rows, and whether they are all. A first query estimates how many fit in memory."""
    columns, limit = list(schema.columns.values()), 20
    for _ in range(2):
        frames = list(connection.read_rows(schema, columns, f"LIMIT {limit}"))
        sample = (
            pl.concat(frames) if frames else pl.DataFrame(schema=dict.fromkeys(schema.columns, pl.String))
        )
        if sample.height < limit:
            return sample, True
        limit = max(limit, min(_SAMPLE_ROWS, int(limit * _SAMPLE_BYTES / (sample.estimated_size() + 1))))
    return sample, False


def _choose_type(column: Column, values: pl.Series, is_loosely_typed: bool) -> ColumnType:
    """Return the closest type that holds all of `values`."""
    if column.type in ("text", "untyped") and values.count() and is_json_text(values):
        return ColumnType("json")
    candidates: Sequence[str] = _CANDIDATE_TYPES.get(column.type, ())
    if _INTEGER_DECIMAL.match(column.sql_type):
        candidates = ("int", *candidates)
    for name in candidates:
        # The format rules out a decimal comma, which 1.250 could otherwise have.
        kind = ColumnType(name, "decimal_point" if name == "float" and values.dtype == pl.String else None)
        is_rounded = (
            name == "float" and column.type != "float" and find_inexact_decimals(values.cast(pl.String))
        )
        # Where the database enforces the type, a value that does not fit is an outlier such as Infinity.
        is_enforced = not is_loosely_typed and column.type in ("float", "date", "timestamp")
        if not is_rounded and (is_enforced or convert_column(values, kind, "UTC")[1] is None):
            return kind
    if is_loosely_typed and values.count() and column.type in ("text", "untyped", "date", "timestamp"):
        return _infer_sqlite_type(column, values)
    return ColumnType("text")


def _infer_sqlite_type(column: Column, values: pl.Series) -> ColumnType:
    """SQLite has no type for times: they are text, or seconds since 1970. Any other text stays text."""
    declared = {"value": ColumnType("timestamp")} if column.type in ("date", "timestamp") else None
    try:
        kind = infer_types(values.to_frame(), ReadOptions(), ["value"], declared)["value"]
    except AmbiguousColumnError:
        return ColumnType("text")
    is_allowed = column.type == "untyped" or kind.type in ("date", "timestamp")
    return kind if is_allowed and convert_column(values, kind, "UTC")[1] is None else ColumnType("text")


def _add_foreign_keys(
    name: TableName, tables: dict[TableName, SampledTable], constraints: Constraints
) -> SampledTable:
    def get_stored_name(table: TableName, column: str) -> str:
        names = TablePlan.allocate_names(tables[table].sample.columns)
        return next(stored for stored, source in names.items() if source == column)

    foreign_keys: dict[str, ColumnName] = {}
    for key in constraints.foreign_keys:
        for column, target_column in zip(key.columns, key.target_columns, strict=True):
            if key.target in tables and (name, column) != (key.target, target_column):
                target = ColumnName(tables[key.target].name, get_stored_name(key.target, target_column))
                foreign_keys.setdefault(get_stored_name(name, column), target)
    return replace(tables[name], foreign_keys=foreign_keys)
