"""Commands for a project's models: train, promote, decisions."""

from typing import Annotated

import typer

from hushlake.cli.output import (
    CURRENT_DIRECTORY,
    Json,
    ProjectDirectory,
    create_row_count_option,
    print_json,
    print_rows,
)
from hushlake.errors import HushlakeError

app = typer.Typer()
ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="A model of hushlake.toml.")]


@app.command(epilog="Example: hushlake train fraud")
def train(model: ModelName, directory: ProjectDirectory = CURRENT_DIRECTORY, as_json: Json = False) -> None:
    """Train a new version of a model on the lake, and measure it on the latest events."""
    from hushlake.catalog.model_registry import ModelRegistry
    from hushlake.project.facade import Project

    project = Project.open(directory)
    version = project.train(model)
    registry = ModelRegistry(project, model)
    chart = directory / "charts" / f"{model}-{version.number}.png"
    chart.parent.mkdir(exist_ok=True)
    chart.write_bytes(registry.load_chart(version.number))
    live, summary = registry.get_live_version() == version, version.summarize()
    if as_json:
        print_json({"model": model, "live": live, "chart": chart, **summary})
        return
    print(
        f"{model}@{version.number}: PR-AUC {summary['pr_auc']:.2f}, precision {summary['precision']:.2f} and "
        f"recall {summary['recall']:.2f} at threshold {version.threshold:.2f},\n"
        f"  on the {summary['test_rows']:,} events from {summary['split_time'][:10]} on, "
        "which it had not seen. "
        f"Chart: {chart}"
    )
    print(
        "  It is live: new events get a score."
        if live
        else f"  To use it: hushlake promote {model}@{version.number}"
    )


@app.command(epilog="Example: hushlake promote fraud@2")
def promote(
    version: Annotated[str, typer.Argument(metavar="MODEL@VERSION")],
    directory: ProjectDirectory = CURRENT_DIRECTORY,
) -> None:
    """Switch to a version of a model, or back. Running servers follow without a restart."""
    from hushlake.project.facade import Project

    model, _, number = version.partition("@")
    if not number.isdecimal():
        raise HushlakeError(f"Name the version too, as in {model}@2. `hushlake status` lists them.")
    Project.open(directory).promote(model, int(number))
    print(f"{model}@{number} is live.")


@app.command(epilog="Example: hushlake decisions fraud --flagged")
def decisions(
    model: ModelName,
    flagged: Annotated[bool, typer.Option("--flagged", help="Only the flagged events.")] = False,
    limit: Annotated[int, create_row_count_option("How many of the latest to show.")] = 20,
    explain: Annotated[str | None, typer.Option(metavar="EVENT", help="Explain one, by feature.")] = None,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
    as_json: Json = False,
) -> None:
    """List a model's latest decisions, or explain one."""
    from hushlake.project.facade import Project

    project = Project.open(directory)
    if explain is not None:
        table = project.explain(model, explain)
    else:
        rows = project.decisions(model)
        table = (rows.filter("flagged") if flagged else rows).tail(limit).collect()
        if not as_json:
            table = table[:, : table.get_column_index("flagged") + 1]
    print_rows(table, as_json)
