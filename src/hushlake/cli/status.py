"""The status command."""

from typing import Annotated, Any

import typer

from hushlake.cli.output import CURRENT_DIRECTORY, Json, ProjectDirectory, pluralize, print_json, print_table

app = typer.Typer()
_MAX_CHECKPOINTS = 5


@app.command(epilog="Example: hushlake status --rejected")
def status(
    rejected: Annotated[bool, typer.Option("--rejected", help="List rejected rows with reasons.")] = False,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
    as_json: Json = False,
) -> None:
    """Show tables, columns, PII, checkpoints, rejected rows, groups, models and budget."""
    from hushlake.project.facade import Project
    from hushlake.storage.integrity import validate_owner_key

    project = Project.open(directory)
    if rejected:
        rejected_by_table = {name: project.rejected(name) for name in project.stored_tables}
        if as_json:
            print_json({name: rows.to_dicts() for name, rows in rejected_by_table.items()})
            return
        for name, rows in rejected_by_table.items():
            print(f"{name}: {pluralize(rows.height, 'row')} rejected.")
            if rows.height:
                print_table(rows.head(100))
                print("--json lists them all. Fix the setting or those rows, then: hushlake run --retry")
        return
    report = project.status()
    (print_json if as_json else _show_status)(report)
    validate_owner_key(project)
    if "problem" in report["budget"]:
        raise typer.Exit(1)


def _show_status(report: dict[str, Any]) -> None:
    import polars as pl

    from hushlake.cli.budget import show_budget, show_releases

    for name, table in report["tables"].items():
        print(f"Table {name}: {pluralize(table['rows'], 'row')}, {table['rejected']:,} rejected")
        if table["columns"]:
            print_table(pl.DataFrame(table["columns"], infer_schema_length=None).drop("declared"))
        checkpoints = table["bookmarks"]
        if len(checkpoints) > _MAX_CHECKPOINTS:
            print(
                f"  {pluralize(len(checkpoints) - _MAX_CHECKPOINTS, 'earlier checkpoint')}; --json lists them"
            )
        for checkpoint in checkpoints[-_MAX_CHECKPOINTS:]:
            lag = f", {checkpoint['lag_seconds']:,} s behind" if "lag_seconds" in checkpoint else ""
            print(f"  Checkpoint: {checkpoint['source']!r} at {checkpoint['position']}{lag}")
        if table["not_indexed"]:
            print(f"  The index refused {pluralize(len(table['not_indexed']), 'row')}; --json lists them.")
        if table.get("superseded"):
            print(f"  Keeps {pluralize(table['superseded'], 'earlier version')} of updated and deleted rows.")
        if table["too_late"]:
            print(f"  {pluralize(table['too_late'], 'event')} came too late for the live windows.")
        for problem in table["problems"]:
            print(f"  Needs attention: {problem}")
        print()
    for slot in report["slots"]:
        lag = "" if slot["lag_bytes"] is None else f", {slot['lag_bytes'] >> 20:,} MB behind"
        print(f"Replication slot {slot['slot']}: {pluralize(len(slot['tables']), 'table')}{lag}")
        for problem in slot["problems"]:
            print(f"  Needs attention: {problem}")
        print()
    for name, group in report["groups"].items():
        size = f"{pluralize(group['rows'], 'record')}, {group['rejected']:,} rejected"
        print(f"Group {name}: {size}, fed by {group['fed_by']}")
        for problem in group["problems"]:
            print(f"  Needs attention: {problem}")
        print()
    for name, model in report["models"].items():
        print(
            f"Model {name}: "
            + (
                f"version {model['live']} is live, {pluralize(model['decisions'], 'decision')}, "
                f"threshold {model['threshold']:.3g}"
                if model["live"]
                else "not trained"
            )
        )
        for input_name, count in model["missing_inputs"].items():
            print(f"  {pluralize(count, 'decision')} lacked input {input_name!r}.")
        for problem in model["problems"]:
            print(f"  Needs attention: {problem}")
        if model["versions"]:
            print_table(
                pl.DataFrame(model["versions"]).select(
                    "version", "trained_at", "pr_auc", "precision", "recall", "threshold"
                )
            )
        print()
    show_budget(report["budget"])
    show_releases(report["releases"])
