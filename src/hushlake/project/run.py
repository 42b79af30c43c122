"""`run`: load each table's new rows, and then sync the groups and the search index."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from threading import Event

from hushlake.catalog.table_state import get_table_state
from hushlake.config.references import list_parents_first
from hushlake.errors import HushlakeError
from hushlake.governance.expiry import validate_sweeps
from hushlake.groups import create_follower
from hushlake.indexing.opensearch_sync import IndexFollower
from hushlake.ingest.bulk import Progress, RunReport
from hushlake.maintenance.completion import run_due_maintenance
from hushlake.maintenance.writer import SweepingTableWriter
from hushlake.project.polling import create_readiness_check, poll_tables
from hushlake.sources.bounded import BoundedSource, load_source
from hushlake.sources.config_reload import ConfigReloader
from hushlake.sources.database.loader import DatabaseLoader
from hushlake.sources.files.loader import load_files
from hushlake.storage.integrity import diagnose_read_errors
from hushlake.storage.writer import TableWriter, load_unedited_plan
from hushlake.tables import SourceFile
from hushlake.workspace import audit
from hushlake.workspace.workspace import Workspace


def run(
    workspace: Workspace, table: str | None = None, *, retry: bool = False, progress: Progress | None = None
) -> list[RunReport]:
    with audit.record_if_refused(workspace, "run", table=table), diagnose_read_errors(workspace):
        return _run(workspace, table, retry, progress)


def _run(workspace: Workspace, table: str | None, retry: bool, progress: Progress | None) -> list[RunReport]:
    run_due_maintenance(workspace)
    names = get_load_order(workspace, table)
    for name in names:
        # A bad setting in any table stops the job before it writes to the first.
        load_unedited_plan(workspace, name, get_table_state(workspace.open_table(name)))
    if workspace.config.models:
        from hushlake.scoring.model_edits import log_untrained_edits

        log_untrained_edits(workspace)
    reports = {name: RunReport(name) for name in (names if table else workspace.config.tables)}
    with closing(DatabaseLoader(names)) as databases:
        for name in names:
            with SweepingTableWriter(workspace, name, "run") as writer:
                reports[name] = load_table(writer, databases, retry=retry, progress=progress)
    run_due_maintenance(workspace)  # The new events may have confirmed the clock.
    # Last, so that an outage of the index keeps nothing out of the lake.
    indexed = [_sync_table_index(workspace, report) for report in reports.values()]
    validate_sweeps(workspace)
    return indexed


def watch(
    workspace: Workspace, table: str | None = None, *, every: float = 1, stop: Event | None = None
) -> Iterator[RunReport | HushlakeError | OSError]:
    """Keep loading until `stop` is set. A bad file or an outage is reported once, and tried again."""
    stop = stop or Event()
    with audit.record_if_refused(workspace, "run", table=table), ExitStack() as stack:
        writers = [
            stack.enter_context(SweepingTableWriter(workspace, name, "run --watch"))
            for name in get_load_order(workspace, table)
        ]
        for writer in writers:
            writer.load_plan()
        is_ready, reloader = create_readiness_check(), ConfigReloader(workspace)
        databases = stack.enter_context(closing(DatabaseLoader([writer.name for writer in writers])))

        def poll(writer: SweepingTableWriter) -> RunReport:
            reloader.reload()
            if writer.sweeper.poll():
                writer.sweeper.sweep()
            return _sync_table_index(workspace, load_table(writer, databases, is_ready=is_ready))

        pollers = {writer.name: partial(poll, writer) for writer in writers}
        for _, outcome in poll_tables(workspace, pollers, {}, every, stop):
            yield outcome


def load_table(
    writer: TableWriter,
    databases: DatabaseLoader,
    *,
    retry: bool = False,
    progress: Progress | None = None,
    is_ready: Callable[[SourceFile], bool] | None = None,
) -> RunReport:
    """Load the table's source, and sync its record groups. `is_ready` is set when polling."""
    with closing(create_follower(writer)) as groups:
        is_polling = is_ready is not None
        if writer.workspace.get_table_config(writer.name).database_url:
            report = databases.load_table(writer, retry=retry, progress=progress, is_polling=is_polling)
        elif (source := _open_source(writer)) is None:
            report = load_files(writer, retry=retry, progress=progress, is_ready=is_ready)
        else:
            with closing(source):
                report = load_source(writer, source, retry=retry, progress=progress, is_polling=is_polling)
        groups.sync()
    return report


def _open_source(writer: TableWriter) -> BoundedSource | None:
    """Select the source by the scheme of the table's `source` URL. Return None for files."""
    scheme, separator, _ = (writer.workspace.get_table_config(writer.name).source or "").partition("://")
    match scheme if separator else None:
        case "kinesis":
            from hushlake.sources.kinesis.source import KinesisSource

            return KinesisSource(writer)
        case _:
            return None


def _sync_table_index(workspace: Workspace, report: RunReport) -> RunReport:
    index_report = IndexFollower(workspace, report.table).sync()
    return replace(report, indexed=index_report.indexed, not_indexed=index_report.failed)


def get_load_order(workspace: Workspace, table: str | None) -> list[str]:
    """The tables that have a bounded source. Events follow their groups, labels and referenced tables."""
    if table is not None:
        return [workspace.resolve_table_name(table)]
    labels = {model.label.partition(".")[0] for model in workspace.config.models.values()}
    tables = workspace.config.tables
    names = (name for name in list_parents_first(tables) if tables[name].source and not tables[name].topic)
    groups = (name for name, config in workspace.config.groups.items() if config.has_files)
    return [*groups, *sorted(names, key=lambda name: name not in labels)]
