"""`hushlake demo`: run every stage on generated data, and print each step."""

from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer

from hushlake.cli.output import pluralize, print_table

app = typer.Typer()
_DEFAULT_DIRECTORY = "hushlake-demo"


@app.command(epilog="Example: hushlake demo")
def demo(
    directory: Annotated[
        Path | None, typer.Argument(help=f"A new or empty directory. Default: {_DEFAULT_DIRECTORY}")
    ] = None,
) -> None:
    """Run the whole job on generated payments, in a project that you can then explore."""
    import polars as pl

    from hushlake.cli.models import train
    from hushlake.cli.project import show_run
    from hushlake.project.demo import create_demo
    from hushlake.project.search import search

    names = (
        Path(_DEFAULT_DIRECTORY if number == 1 else f"{_DEFAULT_DIRECTORY}-{number}") for number in count(1)
    )
    directory = directory or next(name for name in names if not name.exists())
    print("The first run compiles a few loops, which later runs find ready.", flush=True)
    demo_project = create_demo(directory)
    project = demo_project.project

    _print_step("1. Mask generated payments into a lake", "init incoming/; hushlake run")
    show_run(*project.run())
    row = demo_project.history["note"].str.contains("@").arg_true()[0]
    raw, masked = (
        demo_project.history.row(row, named=True),
        project.scan().slice(row, 1).collect().row(0, named=True),
    )
    columns = project.get_table_config("payments").columns
    compared = [(name, columns[name].pii, str(raw[name]), str(masked[name])) for name in raw]
    print_table(pl.DataFrame(compared, ["column", "found", "in the file", "in the lake"], orient="row"))

    query = f"card:{raw['card']} AND amount:>20"
    _print_step("2. Search by a card number that the lake does not hold", f"search '{query}'")
    result = search(project, query, limit=3)
    print_table(result.rows.select("paid_at", "card", "amount", "merchant", "last_name"))
    print(f"{pluralize(result.total, 'payment')} in all.")

    _print_step(
        "3. Train a fraud model on window features, and score new payments", "train fraud; hushlake run"
    )
    train("fraud", directory)
    demo_project.write_recent_payments()
    show_run(*project.run())

    _print_step("4. Score live: three single payments, then a burst of ten on one card", "serve")
    print_table(demo_project.score_live_payments())

    _print_step("5. Publish private statistics, with 95% intervals", "release spend_by_provider")
    release = project.release("spend_by_provider")
    print_table(release.table)
    for warning in release.warnings:
        print(f"Warning: {warning}")
    release.plot(chart := directory / "charts" / "spend_by_provider.png")
    print(f"Chart: {chart}\n{_format_spending(project.status())}")

    _print_step("6. Do it again", "run; hushlake release spend_by_provider")
    show_run(*project.run())
    is_stored = project.release("spend_by_provider").table.equals(release.table)
    print(f"The release is {'the stored one' if is_stored else 'new'}. {_format_spending(project.status())}")
    print(f"\nTo explore the project: cd {directory}, read hushlake.toml, and try `hushlake status`.")


def _print_step(title: str, command: str) -> None:
    print(f"\n{title}\n$ hushlake {command}", flush=True)


def _format_spending(status: dict[str, Any]) -> str:
    budget = status["budget"]
    return f"Spent: epsilon {budget['spent']['epsilon']:g} of {budget['total']['epsilon']:g}."
