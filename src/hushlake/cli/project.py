"""Commands that make and fill a project: init, run, rebuild."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hushlake.cli.output import (
    CURRENT_DIRECTORY,
    Json,
    ProjectDirectory,
    pluralize,
    print_json,
    print_notice,
    print_table,
)
from hushlake.cli.reading import with_read_flags
from hushlake.errors import HushlakeError

if TYPE_CHECKING:
    from hushlake.ingest.bulk import Progress, RunReport
    from hushlake.project.preview import Preview
    from hushlake.sources.crawler import TableProposal
    from hushlake.tables import ReadOptions

app = typer.Typer()
TableName = Annotated[
    str | None, typer.Argument(metavar="TABLE", help="Default: every table, or the only one.")
]


@app.command(epilog="Example: hushlake init incoming/ --name payments --person card --time paid_at")
@with_read_flags
def init(
    source: Annotated[
        str,
        typer.Argument(
            help="A file, directory, glob, database URL, s3://, kafka://host:port/topic or kinesis://stream."
        ),
    ],
    name: Annotated[str | None, typer.Option(help="The table's name. Default: the source's.")] = None,
    person: Annotated[str | None, typer.Option(metavar="COLUMN", help="The person id column.")] = None,
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help="The event time column.")] = None,
    id: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The event id column, for deduplication.")
    ] = None,
    table_names: Annotated[
        list[str] | None, typer.Option("--table", metavar="TABLE", help="A database's table. Default: all.")
    ] = None,
    replicate: Annotated[
        bool, typer.Option("--replicate", help="Follow PostgreSQL's changes with a replication slot.")
    ] = False,
    registry: Annotated[
        str | None, typer.Option(metavar="URL", help="The schema registry of a topic or stream, or `glue`.")
    ] = None,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
    as_json: Json = False,
    *,
    reading: ReadOptions,
) -> None:
    """Crawl a source and write what it holds into hushlake.toml. Run it again to add a table."""
    import polars as pl

    from hushlake.config.database import DatabaseUrl
    from hushlake.project.init import init

    report = init(
        directory,
        source,
        name=name,
        person=person,
        time=time,
        id=id,
        registry=registry,
        reading=reading,
        tables=table_names or (),
        replicate=replicate,
    )
    tables = [_describe_proposal(table, proposal) for table, proposal in report.tables.items()]
    if as_json:
        print_json({**(tables[0] if len(tables) == 1 else {}), "tables": tables, "new_key": report.new_key})
        return
    for described, (table, proposal) in zip(tables, report.tables.items(), strict=True):
        columns = pl.DataFrame(described["columns"], infer_schema_length=None)
        print_table(
            columns if columns["references"].count() else columns.drop("references"),
            f"Table {table}, from {pluralize(proposal.rows, 'row')}:",
        )
        for role, reason in proposal.guessed.items():
            print(f"The {role} is {getattr(proposal.config, role)!r}, a guess: {reason}.")
    if report.new_key:
        print(f"A new secret key is in {report.new_key}, ignored by git. Back it up: the lake depends on it.")
    if (url := DatabaseUrl.parse(source)) and url.password:
        sources = "PGPASSWORD or ~/.pgpass" if url.dialect == "postgresql" else "MYSQL_PWD or ~/.my.cnf"
        print(f"The password was not saved. Put it in {sources}.")
    print(f"Review hushlake.toml, then: hushlake {'stream' if proposal.config.topic else 'run'}")


def _describe_proposal(table: str, proposal: TableProposal) -> dict[str, Any]:
    columns = [
        {
            "column": column,
            **settings.model_dump(include={"type", "pii", "action", "references"}),
            "reason": proposal.reasons[column] if settings.pii else None,
        }
        for column, settings in proposal.config.columns.items()
    ]
    roles = proposal.config.model_dump(include={"person", "subject", "time", "id_setting"}, by_alias=True)
    return {"table": table, **roles, "columns": columns}


@app.command(epilog="Example: hushlake run --dry-run")
def run(
    table: TableName = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep loading as files arrive.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be loaded; write nothing.")
    ] = False,
    retry: Annotated[bool, typer.Option("--retry", help="Also retry the rejected rows.")] = False,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
    as_json: Json = False,
) -> None:
    """Mask what is new in each source into the lake, score it, and index it."""
    from hushlake.project.facade import Project

    if watch + dry_run + retry > 1:
        raise HushlakeError("Give only one of --watch, --dry-run and --retry.")
    project = Project.open(directory)
    if dry_run:
        _show_previews(project.preview(table), as_json)
    elif watch:
        from hushlake.project.run import watch as watch_sources

        print_notice("Watching for new files. Press Ctrl-C to stop.")
        for outcome in watch_sources(project, table):
            if isinstance(outcome, Exception):
                print_notice(f"Error: {outcome} Trying again.")
            elif as_json:
                print_json(asdict(outcome), one_line=True)
            else:
                show_run(outcome)
    else:
        with _show_progress_bar() as progress:
            reports = project.run(table, retry=retry, progress=progress)
        if as_json:
            print_json([asdict(report) for report in reports])
        for report in () if as_json else reports:
            if project.get_table_config(report.table).topic and not report.indexed:
                print(f"{report.table}: comes from Kafka. Read it with `hushlake stream`.")
            else:
                show_run(report)


@app.command(epilog="Example: hushlake rebuild payments")
def rebuild(
    table: TableName = None,
    partial: Annotated[
        bool, typer.Option("--partial", help="Continue if a row's source is missing.")
    ] = False,
    rescan: Annotated[
        bool, typer.Option("--rescan", help="Mask stored text again with the current detector.")
    ] = False,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
    as_json: Json = False,
) -> None:
    """Apply an edited policy to the rows already stored, and purge their old versions."""
    from hushlake.project.facade import Project

    report = Project.open(directory).rebuild(table, partial=partial, rescan=rescan)
    if as_json:
        print_json(asdict(report))
    elif not report.edits:
        print(f"{report.table}: the stored rows already follow hushlake.toml.")
    else:
        for edit in report.edits:
            print(f"{edit.column}: {edit.change} (from the {'lake' if edit.from_lake else 'source'})")
        print(f"{report.table}: rewrote {pluralize(report.rows, 'row')} and purged the old versions.")
        if report.without_source:
            print(
                f"{pluralize(report.without_source, 'row')} had no source, and kept what the lake could give."
            )


def show_run(report: RunReport) -> None:
    if report.files or report.rows or report.rejected or report.updated or report.deleted:
        origin = f" from {pluralize(report.files, 'file')}" if report.files else ""
        print(f"{report.table}: {pluralize(report.rows, 'new row')}{origin}.", flush=True)
    else:
        print(f"{report.table}: nothing new.")
    notes = [
        *(
            f"New column {name!r}: {action}. Declare it in hushlake.toml to change that."
            for name, action in report.new_columns.items()
        ),
        *(f"Skipped {name}: the same content is already loaded." for name in report.copies[:10]),
        *(
            f"{model} scored {pluralize(n, 'event')} and flagged {report.flagged[model]:,}."
            for model, n in report.scored.items()
        ),
        *(
            f"{model} scored {pluralize(count, 'event')} without input {name!r}. `decisions` marks them."
            for model, counts in report.missing_inputs.items()
            for name, count in counts.items()
        ),
        len(report.copies) > 10 and f"Skipped {len(report.copies) - 10:,} more copies.",
        report.updated and f"Updated {pluralize(report.updated, 'row')}.",
        report.deleted and f"Deleted {pluralize(report.deleted, 'row')}.",
        report.dropped and f"Left out {pluralize(report.dropped, 'erased or expired event')}.",
        report.repeats and f"Left out {pluralize(report.repeats, 'repeated event')}.",
        report.rejected
        and f"Rejected {pluralize(report.rejected, 'bad row')}. See why with `hushlake status --rejected`.",
        report.indexed and f"Indexed {pluralize(report.indexed, 'row')}.",
        report.not_indexed and f"The index refused {pluralize(report.not_indexed, 'row')}.",
    ]
    for note in filter(None, notes):
        print(f"  {note}", flush=True)


def _show_previews(previews: list[Preview], as_json: bool) -> None:
    if as_json:
        print_json(
            [
                {
                    "table": p.table,
                    "files": p.files,
                    "rows": p.rows.to_dicts(),
                    "rejected": p.rejected.to_dicts(),
                }
                for p in previews
            ]
        )
        return
    for preview in previews:
        source = "its database" if preview.files == ["database"] else pluralize(len(preview.files), "file")
        print(f"{preview.table}: would read {source}.")
        if preview.rows.height:
            print_table(preview.rows)
        if preview.rejected.height:
            print_table(
                preview.rejected.head(10).rename(lambda name: name.lstrip("_")),
                "It would reject rows such as:",
            )
    print("Nothing was written.")


@contextmanager
def _show_progress_bar() -> Iterator[Progress]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True)
    columns = ("{task.description}", BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Looking for new files", total=None)

        def advance(table: str, done: int, files: int, rows: int) -> None:
            text = f"{table}: {rows:,} rows" + (f", file {done + 1:,} of {files:,}" if files else "")
            bar.update(task, description=text, completed=done, total=files if files > 1 else None)

        yield advance
