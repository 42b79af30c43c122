"""Commands for record groups."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushlake.cli.output import (
    CURRENT_DIRECTORY,
    Json,
    ProjectDirectory,
    create_row_count_option,
    pluralize,
    print_json,
    print_rows,
    print_table,
)

if TYPE_CHECKING:
    from hushlake.project.groups_client import Groups

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(group, name="groups", help="Put, get and join records.", epilog="Example: hushlake groups list")
Name = Annotated[str, typer.Argument(metavar="GROUP", help="A group of hushlake.toml.")]
At = Annotated[str | None, typer.Option(metavar="TIME", help="ISO 8601, or seconds since 1970.")]


def _open_groups(directory: Path) -> Groups:
    from hushlake.project.facade import Project

    return Project.open(directory).groups()


@group.command("list", epilog="Example: hushlake groups list")
def list_groups(directory: ProjectDirectory = CURRENT_DIRECTORY, as_json: Json = False) -> None:
    """List the groups."""
    import polars as pl

    descriptions = _open_groups(directory).list()
    names = ("group", "id", "fed_by", "online", "offline", "rows", "description")
    print_rows(
        pl.DataFrame(
            descriptions
            if as_json
            else {name: [description[name] for description in descriptions] for name in names}
        ),
        as_json,
    )


@group.command(epilog="Example: hushlake groups search avg")
def search(
    query: Annotated[str, typer.Argument()] = "",
    directory: ProjectDirectory = CURRENT_DIRECTORY,
    as_json: Json = False,
) -> None:
    """Find features by name, type, group or description."""
    print_rows(_open_groups(directory).search(query), as_json)


@group.command(epilog="Example: hushlake groups put cards limits.csv")
def put(name: Name, file: str, directory: ProjectDirectory = CURRENT_DIRECTORY) -> None:
    """Write a file's records: all of them or, if one does not fit, none."""
    with _open_groups(directory) as groups:
        print(f"Put {pluralize(groups.put_file(name, file), 'record')}.")


@group.command(epilog="Example: hushlake groups get cards,card_week 4111111111111111")
def get(
    names: Annotated[str, typer.Argument(metavar="GROUPS", help="One group, or several with commas.")],
    ids: list[str],
    at: At = None,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
    as_json: Json = False,
) -> None:
    """Show the latest records of some ids. Expiry is judged now, or --at a time."""
    import polars as pl

    with _open_groups(directory) as groups:
        records_by_group = groups.batch_get(dict.fromkeys(names.split(","), ids), at=at)
    if as_json:
        print_json(records_by_group)
        return
    for name, records in records_by_group.items():
        existing_records = [record for record in records if record]
        print_table(
            pl.DataFrame(existing_records, infer_schema_length=None),
            f"{name}: {len(existing_records)} of {len(ids)} found",
        )


@group.command(epilog="Example: hushlake groups delete cards 4111111111111111 2024-05-01T09:30:00Z")
def delete(name: Name, id: str, event_time: str, directory: ProjectDirectory = CURRENT_DIRECTORY) -> None:
    """Mark a record as deleted from a time on. The history keeps the earlier ones."""
    with _open_groups(directory) as groups:
        groups.delete(name, id, event_time)


@group.command(epilog="Example: hushlake groups history cards --id 4111111111111111")
def history(
    name: Name,
    id: Annotated[list[str] | None, typer.Option(help="Only this id's records.")] = None,
    limit: Annotated[int, create_row_count_option("How many of the latest to show.")] = 20,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
    as_json: Json = False,
) -> None:
    """Show the masked records that a group has been given."""
    with _open_groups(directory) as groups:
        print_rows(groups.history(name, id).tail(limit).collect(), as_json)


@group.command(epilog="Example: hushlake groups materialize card_week --at 2024-05-01T00:00:00Z")
def materialize(name: Name, at: At = None, directory: ProjectDirectory = CURRENT_DIRECTORY) -> None:
    """Store a feature set's values for every id, as of the latest event or --at a time."""
    with _open_groups(directory) as groups:
        print(f"Stored {pluralize(groups.materialize(name, at), 'record')}.")


@group.command("training-set", epilog="Example: hushlake groups training-set labels.csv cards -o set.parquet")
def training_set(
    labels: str,
    features: Annotated[list[str], typer.Argument(help="Groups, or GROUP:FEATURE.")],
    output: Annotated[str, typer.Option("--output", "-o", help="The file to write.")],
    time: Annotated[str | None, typer.Option(help="The labels' time column.")] = None,
    full_names: Annotated[bool, typer.Option("--full-names", help="Name columns GROUP__FEATURE.")] = False,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
) -> None:
    """Join labels to what groups held at each label's time. The labels' own columns stay as given."""
    from hushlake.catalog.group_spec import Group
    from hushlake.tables import check_output_path, read, write

    check_output_path(output, labels)
    with _open_groups(directory) as groups:
        zone = Group.from_project(groups.workspace, features[0].partition(":")[0]).timezone
        write(
            groups.training_set(read(labels, timezone=zone), features, time=time, full_names=full_names),
            output,
        )
