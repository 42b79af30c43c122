"""`Project`, the public Python interface. Each method delegates to one job."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

import polars as pl

from hushlake.config import loading
from hushlake.tables import ReadOptions
from hushlake.workspace import audit
from hushlake.workspace.workspace import Workspace

if TYPE_CHECKING:
    from hushlake.catalog.model_registry import ModelVersion
    from hushlake.dp import PrivateTable
    from hushlake.governance.erasure_request import Receipt
    from hushlake.governance.rebuild import RebuildReport
    from hushlake.ingest.bulk import Progress, RunReport
    from hushlake.project.groups_client import Groups
    from hushlake.project.preview import Preview
    from hushlake.project.search import SearchResult
    from hushlake.releases.ledger import Published
    from hushlake.sources.stream_runner import StreamReport
    from hushlake.verify import Report


class Project(Workspace):
    @classmethod
    def open(cls, folder: str | Path = ".") -> Project:
        path = Path(folder).resolve()
        return cls(path, loading.load(path))

    @classmethod
    def init(
        cls,
        source: str | Path,
        folder: str | Path = ".",
        *,
        name: str | None = None,
        person: str | None = None,
        time: str | None = None,
        id: str | None = None,
        reading: ReadOptions | None = None,
        registry: str | None = None,
        tables: Sequence[str] = (),
        replicate: bool = False,
    ) -> Project:
        """Sample `source`, and add its tables to hushlake.toml in the directory `folder`.

        For a database, `tables` selects some of its tables, and `replicate` follows PostgreSQL's log.
        """
        from hushlake.project.init import init

        init(
            Path(folder),
            str(source),
            name=name,
            person=person,
            time=time,
            id=id,
            registry=registry,
            reading=reading,
            tables=tables,
            replicate=replicate,
        )
        return cls.open(folder)

    def run(
        self, table: str | None = None, *, retry: bool = False, progress: Progress | None = None
    ) -> list[RunReport]:
        """Load what is new in every table's source, or in one table's."""
        from hushlake.project.run import run

        return run(self, table, retry=retry, progress=progress)

    def stream(
        self,
        *tables: str,
        stop: Event | None = None,
        until_caught_up: bool = False,
        retry: bool = False,
        accept_loss: bool = False,
    ) -> list[StreamReport]:
        """Consume the topics and streams of `tables`, or of all tables, until `stop` is set."""
        from hushlake.sources.stream_runner import stream

        return stream(
            self, tables, stop, until_caught_up=until_caught_up, retry=retry, accept_loss=accept_loss
        )

    def preview(self, table: str | None = None) -> list[Preview]:
        """What `run` would load, with the first rows masked. Nothing is written."""
        from hushlake.project.preview import preview

        return preview(self, table)

    def rebuild(
        self, table: str | None = None, *, partial: bool = False, rescan: bool = False
    ) -> RebuildReport:
        """Apply a table's edited policy to its stored rows, and purge the old versions."""
        from hushlake.governance.related_rebuild import rebuild_with_related_tables

        return rebuild_with_related_tables(self, self.resolve_table_name(table), partial, rescan)

    def groups(self) -> Groups:
        """Put, get and join the records of the project's groups. Use it in a `with` block."""
        from hushlake.project.groups_client import Groups

        return Groups(self)

    def status(self) -> dict[str, Any]:
        """Tables, columns, checkpoints, rejected rows, models and budget, as JSON-compatible data."""
        from hushlake.project.status import get_status

        return get_status(self)

    def train(self, model: str) -> ModelVersion:
        """Train and store a new version of a model. Only a model's first version goes live by itself."""
        from hushlake.training.trainer import train

        return train(self, model)

    def promote(self, model: str, version: int) -> None:
        """Score with this version from now on, in running servers too."""
        from hushlake.catalog.model_registry import ModelRegistry

        with audit.record_outcome(self, "promote", model=model, version=version):
            ModelRegistry(self, model).promote(version)

    def decisions(self, model: str) -> pl.LazyFrame:
        """A model's decisions, each with the features that it saw and its event's person, time and id."""
        from hushlake.scoring.decision_log import scan_decisions

        return scan_decisions(self, model, verify_checksums=True)

    def explain(self, model: str, event: str) -> pl.DataFrame:
        """What each feature added to one decision. `event` is an id, or a position from `decisions`."""
        from hushlake.scoring.decision_log import explain

        return explain(self, model, event)

    def private(self, table: str | None = None, *, refresh: bool = False) -> PrivateTable:
        """A table on the project's ledger. A question asked before is free, unless `refresh` spends again."""
        from hushlake.releases.private_table import open_private_table

        return open_private_table(self, table, refresh)

    def release(self, name: str, refresh: bool = False, *, period: str | None = None) -> Published:
        """A declared release. One that recurs computes every closed period, and returns the last."""
        from hushlake.releases.runner import release

        return release(self, [name], refresh=refresh, period=period)[-1]

    def query(
        self,
        sql: str,
        *,
        epsilon: float,
        delta: float | None = None,
        max_partitions_contributed: int | None = None,
        max_contributions_per_partition: int | None = None,
        max_contributions: int | None = None,
        refresh: bool = False,
    ) -> Published:
        """Answer a SELECT privately, on the project's ledger. A query asked before is free, unless `refresh`.

        `delta` and the limits on contributions are those of `dp.Query`.
        """
        from hushlake.releases.sql.runner import SqlRequest, run_query

        options = {
            "delta": delta,
            "max_partitions_contributed": max_partitions_contributed,
            "max_contributions_per_partition": max_contributions_per_partition,
            "max_contributions": max_contributions,
        }
        return run_query(self, SqlRequest(sql, epsilon, options, refresh))

    def preview_query(
        self,
        sql: str,
        *,
        epsilon: float,
        delta: float | None = None,
        max_partitions_contributed: int | None = None,
        max_contributions_per_partition: int | None = None,
        max_contributions: int | None = None,
    ) -> dict[str, Any]:
        """The plan of a `query` and what it would be charged. No private row is read and nothing is spent."""
        from hushlake.releases.sql.runner import SqlRequest, preview_query

        options = {
            "delta": delta,
            "max_partitions_contributed": max_partitions_contributed,
            "max_contributions_per_partition": max_contributions_per_partition,
            "max_contributions": max_contributions,
        }
        return preview_query(self, SqlRequest(sql, epsilon, options))

    def rejected(self, table: str | None = None) -> pl.DataFrame:
        """The rejected rows: source, row and reason."""
        from hushlake.project.status import list_rejected_rows

        return list_rejected_rows(self, self.resolve_table_name(table))

    def search(
        self,
        query: str = "",
        table: str | None = None,
        *,
        limit: int = 20,
        offset: int = 0,
        sort: Sequence[str] = (),
        visible: Collection[str] | None = None,
    ) -> SearchResult:
        """Return a page of matching rows and their total. Columns outside `visible` are treated as absent."""
        from hushlake.project.search import search

        return search(self, query, table, limit=limit, offset=offset, sort=sort, visible=visible)

    def summarise(
        self,
        query: str = "",
        table: str | None = None,
        *,
        by: Sequence[str] = (),
        sums: Sequence[str] = (),
        per_day: bool | str = False,
        visible: Collection[str] | None = None,
    ) -> SearchResult:
        """Return exact counts and sums of the matching rows. `per_day` is a column, or True for the time."""
        from hushlake.project.search import summarise

        return summarise(self, query, table, by=by, sums=sums, per_day=per_day, visible=visible)

    def forget(
        self,
        values: str | int | Iterable[str | int],
        *,
        column: str | None = None,
        shared: bool = False,
        dry_run: bool = False,
        timeout_seconds: float = 300,
    ) -> Receipt:
        """Erase the people identified by `values`, and return a receipt."""
        from hushlake.governance.erasure_request import forget

        return forget(
            self,
            values,
            self._seal_questions,
            column=column,
            shared=shared,
            dry_run=dry_run,
            timeout_seconds=timeout_seconds,
        )

    def export(self, value: str | int, *, column: str | None = None) -> dict[str, Any]:
        """Return all that is held on the person identified by `value`, as a JSON document."""
        from hushlake.governance.access_export import export_person

        return export_person(self, value, column)

    def _seal_questions(self, values: list[str]) -> None:
        if self.open_table("_ledger").state:
            from hushlake.releases.personal_data import seal_questions  # The SQL parser is slow to import.

            seal_questions(self, values)

    def expire(self, *, confirm: bool = False) -> dict[str, int]:
        """Delete expired rows, and count them by table. `confirm` accepts a system clock that has jumped."""
        from hushlake.governance.expiry import expire_rows

        return expire_rows(self, confirm=confirm)

    def repair(self, *, accept_loss: bool = False) -> list[str]:
        """Repair damaged files, and list what was done. `accept_loss` discards what cannot be recovered."""
        from hushlake.governance.repair import repair_lake

        return repair_lake(self, accept_loss=accept_loss)

    def verify(self) -> Report:
        """Check for leaks, and that the index, the decisions, the ledger and the audit log are right."""
        from hushlake.verify import verify

        return verify(self)

    def audit(
        self,
        *,
        action: str | None = None,
        who: str | None = None,
        outcome: str | None = None,
        table: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = None,
    ) -> pl.DataFrame:
        """Return the audit entries that match every filter, oldest first. `limit` keeps the newest."""
        return audit.list_entries(
            self, action=action, who=who, outcome=outcome, table=table, since=since, until=until, limit=limit
        )

    def decrypt(self, table: str | None = None, columns: list[str] | None = None) -> pl.DataFrame:
        """A table's rows, with the encrypted values of these columns, or of all, restored."""
        from hushlake.governance.key_rotation import decrypt_table

        return decrypt_table(self, table, columns)

    def scan(self, table: str | None = None) -> pl.LazyFrame:
        """A table's masked rows, in the order of their arrival."""
        from hushlake.storage.visibility import scan_visible_rows

        return scan_visible_rows(self, table)
