"""Keep a table's OpenSearch index in step with the lake."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import batched
from typing import TYPE_CHECKING, Any

import polars as pl

from hushlake.catalog.file_names import get_stored_names
from hushlake.catalog.table_plan import get_stored_columns
from hushlake.catalog.table_state import get_table_state
from hushlake.config.search import SearchConfig
from hushlake.config.tables import POSITION
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.lake import Table, retry_on_purged_file
from hushlake.lake.buckets import MAX_BUCKET_ROWS
from hushlake.search import Fields
from hushlake.storage.upsert.history import scan_superseded_rows
from hushlake.workspace.workspace import Workspace

if TYPE_CHECKING:
    from hushlake.search.opensearch import OpenSearchIndex, RejectedRow

BATCH_ROWS = 200_000
_BATCH_BYTES = 16 << 20  # as stored, for rows that are wide or long
LIVE_SYNC_SECONDS = 10.0
_FAILURES = pl.Schema({"source": pl.String, "row": pl.Int64, "reason": pl.String})


@dataclass(frozen=True)
class IndexReport:
    indexed: int = 0
    failed: int = 0


class IndexFollower:
    """The `Follower` of a table's index. Without a [search] section, or for a record group, it is idle."""

    def __init__(self, workspace: Workspace, name: str, timeout_seconds: float = math.inf) -> None:
        self._workspace, self._name, self._timeout_seconds = workspace, name, timeout_seconds

    @retry_on_purged_file
    def sync(self) -> IndexReport:
        """Index the rows that arrived after the index's checkpoint."""
        with self._lock_index() as locked:
            return IndexReport() if locked is None else self._add_new_rows(*locked)

    def reset(self) -> None:
        with self._lock_index():
            pass

    def purge(self) -> None:
        """OpenSearch keeps deleted documents in its segments, so the index is replaced."""
        self.sync()

    def close(self) -> None:
        """No connection outlives a call."""

    @contextmanager
    def _lock_index(self) -> Iterator[tuple[Table, OpenSearchIndex, dict[str, Any]] | None]:
        """Yield the table, its index and the checkpoint, or None if the table is not indexed.

        An index whose rows have changed in the lake is first replaced by an empty one.
        """
        workspace, name, settings = self._workspace, self._name, self._workspace.config.search
        if settings is None or name not in workspace.config.tables:
            yield None
            return
        with workspace.locks.lock_index(name, "indexing"):
            yield self._open_current_index(settings)

    def _open_current_index(
        self, settings: SearchConfig
    ) -> tuple[Table, OpenSearchIndex, dict[str, Any]] | None:
        workspace, name = self._workspace, self._name
        table = workspace.open_table(name)
        if not table.state:
            return None
        index = open_index(workspace, settings, name, min(self._timeout_seconds, settings.patience))
        checkpoint, initial_checkpoint = index.read_state(), _create_initial_checkpoint(workspace, table)
        if (
            checkpoint
            and checkpoint["lake"] != initial_checkpoint["lake"]
            and checkpoint["key"] != initial_checkpoint["key"]
        ):
            raise HushlakeError(
                f"The index {index.name!r} belongs to another lake. Set another prefix in [search]."
            )
        if not is_indexed(workspace, settings, name):
            if checkpoint:  # Nothing would erase rows from it any more.
                _clear_failures(workspace, name)
                index.delete()
            return None
        if checkpoint is None or checkpoint["version"] != initial_checkpoint["version"]:
            index.delete()
            _clear_failures(workspace, name)
            index.create(get_index_fields(workspace, name, table), checkpoint := initial_checkpoint)
        return table, index, checkpoint

    def _add_new_rows(self, table: Table, index: OpenSearchIndex, checkpoint: dict[str, Any]) -> IndexReport:
        """The checkpoint moves only after its rows are searchable and their failures stored.

        A crash before that sends them again, under the same ids.
        """
        workspace, name = self._workspace, self._name
        fields = get_index_fields(workspace, name, table)
        sent_count = failed_count = 0
        is_upsert = bool(get_table_state(table).upsert_id)
        step = min(BATCH_ROWS, _BATCH_BYTES * table.rows // (sum(file.size for file in table.files) + 1) + 1)
        while (first := checkpoint["arrivals"]) < get_table_state(table).arrivals:
            end = min(first + step, get_table_state(table).arrivals)
            if is_upsert:  # Each file spans all arrivals, so one pass over the files is one step.
                end = get_table_state(table).arrivals
                self._remove_superseded_rows(table, index, first)
            index.map_new_columns(fields)
            failures: list[RejectedRow] = []
            for rows in (
                _iter_new_rows(table, first, step) if is_upsert else [read_arrival_range(table, first, end)]
            ):
                failures += index.add(rows, fields)
                sent_count += rows.height
            _store_failures(workspace, name, failures)
            index.refresh()
            total_failed = checkpoint["failed"] + len(failures)
            if is_upsert and total_failed:
                total_failed = list_unindexed_rows(workspace, name).height
            checkpoint = _create_initial_checkpoint(workspace, table) | {
                "arrivals": end,
                "failed": total_failed,
            }
            index.save(fields, checkpoint)
            failed_count += len(failures)
        return IndexReport(sent_count - failed_count, failed_count)

    def _remove_superseded_rows(self, table: Table, index: OpenSearchIndex, since: int) -> None:
        positions = scan_superseded_rows(self._workspace, self._name, table, since).select(POSITION)
        for batch in positions.collect_batches():
            index.remove(batch)
        if (store := _open_failure_table(self._workspace, self._name)).files:
            failures = store.scan()
            kept = failures.join(
                positions, left_on=["source", "row"], right_on=POSITION, how="anti"
            ).collect()
            if kept.height < store.rows:
                store.commit(store.state, [store.stage(kept)] if kept.height else [], store.files)


class IndexThrottle:
    """Limits how often a live table syncs its index, since a sync forces a refresh and a mapping update."""

    def __init__(self, index: IndexFollower) -> None:
        self._index, self._next_sync = index, -math.inf

    def sync_if_due(self) -> None:
        if time.monotonic() >= self._next_sync and self._index.sync() != IndexReport():
            self._next_sync = time.monotonic() + LIVE_SYNC_SECONDS


def describe_index_gap(workspace: Workspace, index: OpenSearchIndex, table: Table) -> str | None:
    """Return why a search of `index` would differ from a search of `table`, or None."""
    checkpoint = index.read_state()
    if checkpoint is None or checkpoint["version"] != _create_initial_checkpoint(workspace, table)["version"]:
        return "The index does not hold the table's current rows; `hushlake run` rebuilds it."
    if checkpoint["arrivals"] < get_table_state(table).arrivals:
        return "The index is behind the lake; `hushlake run` brings it up to date."
    return (
        f"OpenSearch rejected {checkpoint['failed']:,} of the table's rows." if checkpoint["failed"] else None
    )


def list_unindexed_rows(workspace: Workspace, name: str) -> pl.DataFrame:
    """The rows that are in the lake, but that OpenSearch rejected: source, row and reason."""
    store = _open_failure_table(workspace, name)
    rows = store.scan() if store.state else pl.LazyFrame(schema=_FAILURES)
    files = get_stored_names(get_table_state(workspace.open_table(name)))
    return (
        rows.unique(["source", "row"])
        .with_columns(pl.col("source").replace(files))
        .sort("source", "row")
        .collect()
    )


def is_indexed(workspace: Workspace, settings: SearchConfig, name: str) -> bool:
    for listed in settings.tables or ():
        if listed not in workspace.config.tables:
            raise HushlakeError(
                f"In [search]: {build_unknown_name_error('table', listed, workspace.config.tables)}"
            )
    return settings.tables is None or name in settings.tables


def open_index(
    workspace: Workspace, settings: SearchConfig, name: str, timeout_seconds: float
) -> OpenSearchIndex:
    from hushlake.search.opensearch import OpenSearchClient, OpenSearchIndex

    ca_file = settings.ca_file and workspace.resolve_path(settings.ca_file)
    client = OpenSearchClient(
        settings.url, ca_file=ca_file, aws_region=settings.aws_region, timeout_seconds=timeout_seconds
    )
    return OpenSearchIndex(client, f"{settings.prefix}-{name}")


def get_index_fields(workspace: Workspace, name: str, table: Table) -> Fields:
    nested = [
        column
        for column, column_plan in get_stored_columns(get_table_state(table)).items()
        if column_plan.type == "json"
    ]
    return Fields.of(table.schema, json=nested, timezone=workspace.get_table_config(name).timezone)


def _create_initial_checkpoint(workspace: Workspace, table: Table) -> dict[str, Any]:
    """The checkpoint of an empty index. Delta's id tells a table from a deleted one of the same name."""
    version = [table.id, get_table_state(table).generation]
    return {
        "lake": workspace.lake,
        "key": get_table_state(table).key,
        "version": version,
        "arrivals": 0,
        "failed": 0,
    }


def read_arrival_range(table: Table, first: int, end: int) -> pl.DataFrame:
    files = [
        f for f in table.files if f.first is None or f.last is None or (f.first < end and f.last >= first)
    ]
    return table.scan(files).filter(pl.col("_arrival").is_between(first, end - 1)).collect(engine="streaming")


def _iter_new_rows(table: Table, first: int, batch_rows: int) -> Iterator[pl.DataFrame]:
    files = [file for file in table.files if (file.last or 0) >= first]
    for group in batched(files, max(batch_rows // MAX_BUCKET_ROWS, 1), strict=False):
        yield table.scan(group).filter(pl.col("_arrival") >= first).collect()


def _open_failure_table(workspace: Workspace, name: str) -> Table:
    return workspace.open_table(f"_not_indexed/{name}")


def _store_failures(workspace: Workspace, name: str, failures: list[RejectedRow]) -> None:
    if failures:
        store = _open_failure_table(workspace, name)
        file = store.stage(pl.DataFrame(list(map(asdict, failures)), schema=_FAILURES))
        store.commit({"table": name}, [file], schema=_FAILURES)


def _clear_failures(workspace: Workspace, name: str) -> None:
    if (store := _open_failure_table(workspace, name)).files:
        store.commit(store.state, remove=store.files)
        store.purge()
