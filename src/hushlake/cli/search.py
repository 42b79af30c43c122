"""`hushlake search`."""

from typing import Annotated

import typer

from hushlake.cli.output import (
    CURRENT_DIRECTORY,
    Json,
    ProjectDirectory,
    create_row_count_option,
    pluralize,
    print_json,
    print_notice,
    print_table,
)
from hushlake.errors import HushlakeError

app = typer.Typer()
_PAGE_SIZE = 20


@app.command(epilog="Example: hushlake search 'provider:visa amount:>100' --count-by country --per-day")
def search(
    query: Annotated[
        str, typer.Argument(help='Words, "phrases", field:value, ranges, AND, OR and NOT.')
    ] = "",
    table: Annotated[str | None, typer.Option(help="Needed where the project has several.")] = None,
    limit: Annotated[
        int | None, create_row_count_option(f"Rows to show [default: {_PAGE_SIZE}, or all groups].")
    ] = None,
    offset: Annotated[int, create_row_count_option("Rows to skip.")] = 0,
    sort: Annotated[list[str] | None, typer.Option(help="A field, or -field to descend. Repeatable.")] = None,
    count_by: Annotated[
        list[str] | None, typer.Option(help="Count the matches by this field. Repeatable.")
    ] = None,
    sums: Annotated[list[str] | None, typer.Option("--sum", help="Add up this field. Repeatable.")] = None,
    per_day: Annotated[bool, typer.Option("--per-day", help="Count by the day of the table's time.")] = False,
    as_json: Json = False,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
) -> None:
    """Find masked rows, or count and sum them. A card number finds the rows of its pseudonym."""
    from hushlake.project import search as searching
    from hushlake.project.facade import Project

    project = Project.open(directory)
    if count_by or sums or per_day:
        if sort:
            raise HushlakeError("--sort orders rows. Counts come by day, and then the largest first.")
        result = searching.summarise(
            project, query, table, by=count_by or (), sums=sums or (), per_day=per_day
        )
        rows = result.rows.slice(offset, limit)
        page_summary = (
            f"{rows.height:,} of {result.rows.height:,} groups" if rows.height < result.rows.height else None
        )
    else:
        page = _PAGE_SIZE if limit is None else limit
        result = searching.search(project, query, table, limit=page, offset=offset, sort=sort or ())
        rows = result.rows
        page_summary = f"{rows.height:,}" if rows.height < result.total else None
    if result.note:
        print_notice(f"{result.note} The lake answered.")
    if as_json:
        print_json({"total": result.total, "backend": result.backend, "rows": rows.to_dicts()})
        return
    if rows.height:
        print_table(rows)
    print_notice(
        f"Found {pluralize(result.total, 'row')}" + (f"; showing {page_summary}." if page_summary else ".")
    )
