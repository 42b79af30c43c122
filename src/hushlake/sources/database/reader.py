"""Read a database table as batches for the pipeline, after checking its columns against the plan."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal
from itertools import batched

import polars as pl

from hushlake.catalog.table_plan import ColumnPlan, TablePlan
from hushlake.catalog.table_state import get_table_state
from hushlake.config.database import DatabaseConfig
from hushlake.config.tables import ColumnConfig, TableConfig
from hushlake.errors import HushlakeError
from hushlake.lake import Table
from hushlake.sources.database.checkpoint import DatabaseCheckpoint
from hushlake.sources.database.connection import Connection
from hushlake.sources.database.drivers import open_connection
from hushlake.sources.database.fingerprints import Fingerprinter, Fingerprints, FingerprintSet
from hushlake.sources.database.schema import Column, TableName, TableSchema, format_table_name
from hushlake.tables import BadRow, RawBatch
from hushlake.tables.concatenation import group_small_batches
from hushlake.transform.transformer import SourceBatch
from hushlake.workspace.workspace import Workspace

SOURCE = "database"
"""The `_source` of every row."""
IS_FROM_DATABASE = pl.col("_source") == SOURCE
_FILES_PER_SCAN = 32
_FLOAT_DIGITS = 15
# By the source's type: the lake's types, other than text, that hold all its values.
_LOSSLESS_TYPES = {"int": ("int",), "float": ("float",), "decimal": ("float",), "date": ("date", "timestamp")}
_MAX_BATCH_ROWS = 125_000


def get_settings(config: TableConfig) -> DatabaseConfig:
    return config.database or DatabaseConfig()


def get_table_name(name: str, config: TableConfig) -> TableName:
    settings, url = get_settings(config), config.database_url
    default_schema = "public" if url and url.dialect == "postgresql" else None
    return settings.schema_name or default_schema, settings.table or name


def connect_to_source(workspace: Workspace, name: str) -> Connection:
    config = workspace.get_table_config(name)
    url = config.database_url
    assert url is not None
    return open_connection(url, workspace.directory, get_settings(config).password_env)


def create_missing_table_error(connection: Connection, name: str, table_name: TableName) -> HushlakeError:
    return HushlakeError(
        f"{connection.url} has no table {format_table_name(table_name)!r}, the source of {name!r}. Restore "
        f"it, or set `database.table`. To keep only the stored rows, remove `source` and `database` from "
        f"[tables.{name}]."
    )


def select_columns(table: TableSchema, plan: TablePlan, checkpoint: DatabaseCheckpoint) -> list[Column]:
    """Return the columns to read. Raise if one that `plan` stores was dropped, or no longer fits its type."""
    columns = {name.casefold(): column for name, column in table.columns.items()}
    location = f"of table {table.display_name!r}"
    for name, settings in _get_planned_columns(plan).items():
        if settings.source is None or settings.action == "drop" or name in plan.overflow_columns.values():
            continue
        column = table.columns.get(settings.source) or columns.get(settings.source.casefold())
        # A column whose name holds PII is stored under a digest, which is no name in the database.
        if column is None and settings.source not in _list_normalized_names(table, plan):
            raise HushlakeError(
                f"Column {settings.source!r} {location} no longer exists. Restore it, or in "
                f'[tables.{plan.table}.columns] give its new name with `from`, or set action = "drop", and '
                f"run `hushlake rebuild {plan.table}`."
            )
        if column is None or checkpoint.column_types.get(column.name, column.type) == column.type:
            continue
        is_lossless = settings.type in (None, "text", column.type, *_LOSSLESS_TYPES.get(column.type, ()))
        if not is_lossless or (column.type == "opaque" and settings.action in (None, "spans")):
            fix = 'action = "redact"' if is_lossless else "its new `type`"
            raise HushlakeError(
                f"Column {column.name!r} {location} now has type {column.sql_type}, and is stored as "
                f"{settings.type}. Set {fix} in [tables.{plan.table}.columns], and run "
                f"`hushlake rebuild {plan.table}`."
            )
    # No PII can be detected in an opaque value, so it is read only once its action is declared.
    declared = {source.casefold() for source in plan.expected_sources}
    return [c for c in table.columns.values() if c.type != "opaque" or c.name.casefold() in declared]


def _get_planned_columns(plan: TablePlan) -> dict[str, ColumnPlan | ColumnConfig]:
    return {**plan.columns, **plan.pending}


def _list_normalized_names(table: TableSchema, plan: TablePlan) -> list[str]:
    return plan.normalize_column_names(pl.DataFrame(schema=list(table.columns))).columns


def find_inexact_decimals(texts: pl.Series) -> list[int]:
    """Return the indexes of the decimal numbers that a float would round."""
    digits = texts.alias("").str.strip_chars("-0.")
    is_long = digits.str.len_bytes() - digits.str.contains(".", literal=True) > _FLOAT_DIGITS
    if not is_long.any():
        return []
    indexes = (is_long & texts.str.contains(r"^-?[0-9]+\.?[0-9]*$")).arg_true()
    return [
        index
        for index, text in zip(indexes, texts.gather(indexes), strict=True)
        if Decimal(repr(float(text))) != Decimal(text)
    ]


def create_batch(
    frame: pl.DataFrame, fingerprints: Fingerprints, columns: Mapping[str, Column], plan: TablePlan
) -> SourceBatch:
    """Return `frame` as a batch, in which a row is rejected if the lake would round one of its decimals."""
    rows, reasons = pl.Series(fingerprints), dict[int, str]()
    for name, settings in _get_planned_columns(plan).items():
        column = columns.get(settings.source or "")
        if column and column.type == "decimal" and settings.type == "float" and column.name in frame:
            reason = f'column {name!r} has more digits than a float holds; set type = "text"'
            if settings.action != "drop":
                reasons |= dict.fromkeys(find_inexact_decimals(frame[column.name]), reason)
    bad_rows = [BadRow(rows[index], reason) for index, reason in reasons.items()]
    if bad_rows:
        is_kept = ~pl.int_range(frame.height, eager=True).is_in(list(reasons))
        frame, rows = frame.filter(is_kept), rows.filter(is_kept)
    return SourceBatch.from_raw_batch(RawBatch(frame, rows, bad_rows), SOURCE, plan)


def join_batches(batches: Iterable[SourceBatch]) -> Iterator[SourceBatch]:
    return map(SourceBatch.join, group_small_batches(batches, lambda batch: batch.frame))


def split_frames(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Limit the rows of each frame, since masking widens a narrow row many times."""
    return (part for frame in frames for part in frame.iter_slices(_MAX_BATCH_ROWS))


def prefetch_items[T](items: Iterator[T], count: int = 1) -> Generator[T]:
    """Yield `items`, none of which is None, while another thread computes up to `count` next ones."""
    pool = ThreadPoolExecutor(1, "database")
    try:
        futures = deque(pool.submit(next, items, None) for _ in range(count))
        while (item := futures.popleft().result()) is not None:
            futures.append(pool.submit(next, items, None))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)


def load_fingerprints(table: Table) -> FingerprintSet:
    scans = (table.scan(files) for files in batched(table.files, _FILES_PER_SCAN, strict=False))
    parts = (rows.filter(IS_FROM_DATABASE).select("_row").collect().to_series().to_numpy() for rows in scans)
    return FingerprintSet(parts, table.rows)


def read_current_rows(
    workspace: Workspace, plan: TablePlan, key: bytes, *, only_new: bool = False
) -> Generator[SourceBatch]:
    """Yield the rows that the source has now. One that is stored as it is has its stored position."""
    lake_table = workspace.open_table(plan.table)
    stored = load_fingerprints(lake_table) if only_new else FingerprintSet((), 0)
    fingerprinter = Fingerprinter(key, plan.table, numbers_duplicates=not plan.config.id_columns)
    with closing(connect_to_source(workspace, plan.table)) as connection:
        table_name = get_table_name(plan.table, plan.config)
        if table_name not in connection.list_tables():
            raise create_missing_table_error(connection, plan.table, table_name)
        connection.begin_snapshot([table_name])
        table = connection.describe_table(table_name)
        columns = select_columns(table, plan, DatabaseCheckpoint.from_state(get_table_state(lake_table)))

        def iter_batches() -> Iterator[SourceBatch]:
            for frame in split_frames(connection.read_rows(table, columns)):
                fingerprints = fingerprinter.compute_fingerprints(frame)
                if (is_new := ~stored.match(fingerprints)).any():
                    yield create_batch(frame.filter(is_new), fingerprints[is_new], table.columns, plan)

        yield from join_batches(iter_batches())
