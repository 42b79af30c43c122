"""Read every version of a table's rows, with the period in which each was the known one."""

from collections.abc import Sequence

import polars as pl

from hushlake.catalog.table_state import get_table_state
from hushlake.lake import DataFile, Table
from hushlake.storage.upsert.paths import (
    KNOWN_AT,
    KNOWN_UNTIL,
    VERSION_ARRIVAL,
    get_commits_path,
    get_superseded_path,
)
from hushlake.tables import select_column
from hushlake.workspace.workspace import Workspace

SUPERSEDED_BY = "_superseded_by"
_COMMITS_SCHEMA = pl.Schema({"_arrival": pl.Int64(), KNOWN_AT: pl.Datetime("us", "UTC")})


def list_side_files(name: str, table: Table, path: str, side_table: Table) -> list[DataFile]:
    """Return the files of `side_table`, with an outbox entry of `table` that it has not yet applied.

    Open `side_table` after `table`. It may then be ahead of `table`, but never more than one commit behind.
    """
    entry = get_table_state(table).outbox.get(path)
    if not entry or side_table.state.get("delivered", {}).get(name) == entry["token"]:
        return side_table.files
    latest = Table(table.uri)
    if get_table_state(latest).outbox.get(path) != entry:  # A later commit follows its delivery.
        side_table.refresh()
        return side_table.files
    removed = {file["name"] for file in entry["remove"]}
    return [
        *(file for file in side_table.files if file.name not in removed),
        *(DataFile(**file) for file in entry["add"]),
    ]


def scan_side_table(
    workspace: Workspace, name: str, table: Table, path: str, schema: pl.Schema, since: int = 0
) -> pl.LazyFrame:
    """Scan the rows that the commits from arrival `since` up to the version of `table` have added."""
    side_table = workspace.open_table(path)
    files = [file for file in list_side_files(name, table, path, side_table) if (file.last or 0) >= since]
    is_in_range = pl.col("_arrival").is_between(since, get_table_state(table).arrivals, closed="left")
    return side_table.scan(files, schema=schema).filter(is_in_range)


def scan_superseded_rows(workspace: Workspace, name: str, table: Table, since: int = 0) -> pl.LazyFrame:
    """Scan the rows that were updated or deleted from arrival `since` on, including erased and expired ones.

    They have the schema of `table`, and `SUPERSEDED_BY`: the first arrival of the commit that did so.
    """
    schema = pl.Schema({**table.schema, "_arrival": pl.Int64(), VERSION_ARRIVAL: pl.Int64()})
    rows = scan_side_table(workspace, name, table, get_superseded_path(name), schema, since)
    return rows.with_columns(pl.col("_arrival").alias(SUPERSEDED_BY), _arrival=VERSION_ARRIVAL).drop(
        VERSION_ARRIVAL
    )


def add_known_times(workspace: Workspace, name: str, table: Table, versions: pl.LazyFrame) -> pl.LazyFrame:
    """Replace `SUPERSEDED_BY` with `KNOWN_AT` and `KNOWN_UNTIL`, which is null for a current row."""
    commits = scan_side_table(workspace, name, table, get_commits_path(name), _COMMITS_SCHEMA)
    arrivals, times = commits.sort("_arrival").with_columns(pl.col(KNOWN_AT).cum_max()).collect()
    times = pl.concat([times.clear(1), times])  # Index 0 is for an arrival before the first commit.

    def get_commit_time(column: str) -> pl.Expr:
        index = pl.lit(arrivals).search_sorted(pl.col(column).fill_null(-1), side="right")
        return pl.lit(times).gather(index)

    return versions.with_columns(
        get_commit_time("_arrival").alias(KNOWN_AT), get_commit_time(SUPERSEDED_BY).alias(KNOWN_UNTIL)
    ).drop(SUPERSEDED_BY)


def select_first_versions(versions: pl.LazyFrame, id_columns: Sequence[str]) -> pl.LazyFrame:
    """Keep each id's version that arrived first, in order of arrival."""
    rows = versions.drop(SUPERSEDED_BY).sort("_arrival")
    return rows.filter(pl.struct(map(select_column, id_columns)).is_first_distinct())


def scan_original_events(workspace: Workspace, name: str, table: Table) -> pl.LazyFrame:
    """Scan each event as it first arrived, which is how windows count it, even if it was deleted since."""
    if not (id_columns := get_table_state(table).upsert_id):
        return table.scan()
    versions = pl.concat([table.scan(), scan_superseded_rows(workspace, name, table)], how="diagonal")
    return select_first_versions(versions, id_columns)
