"""`hushlake query`."""

from dataclasses import fields
from typing import Annotated, Any

import typer

from hushlake.cli.flags import Command, with_flags
from hushlake.cli.output import CURRENT_DIRECTORY, ProjectDirectory, print_json, print_table
from hushlake.cli.stats import ReleaseFlags

app = typer.Typer()


def _with_query_flags(command: Command) -> Command:
    flags = {field.name: (field.type, field.default) for field in fields(ReleaseFlags)}
    del flags["true_values"]
    return with_flags(command, "flags", flags, ReleaseFlags)


@app.command(
    "query",
    epilog='Example: hushlake query "SELECT state, SUM(amount) FROM payments GROUP BY 1" --epsilon 1',
)
@_with_query_flags
def run_sql_query(
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT with aggregates.")],
    epsilon: Annotated[float, typer.Option(help="The privacy cost, charged to the project's budget.")],
    delta: Annotated[
        float | None, typer.Option(help="Default: the same share of the budget as epsilon, if it is needed.")
    ] = None,
    max_contributions: Annotated[
        int | None, typer.Option(help="The most rows that one person counts for. Default: chosen privately.")
    ] = None,
    max_partitions_contributed: Annotated[
        int | None, typer.Option(help="The most groups that one person counts in.")
    ] = None,
    max_contributions_per_partition: Annotated[
        int | None, typer.Option(help="The most rows that one person counts for in one group.")
    ] = None,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
    *,
    flags: ReleaseFlags,
) -> None:
    """Answer a SQL query with differential privacy. Asking again shows the stored answer, at no cost."""
    from hushlake.cli.budget import show_budget
    from hushlake.cli.releases import ReleaseOutput, check_outputs
    from hushlake.project.facade import Project
    from hushlake.releases.budget import get_ledger_status
    from hushlake.releases.sql.runner import SqlRequest, preview_query, run_query

    project = Project.open(directory)
    check_outputs(flags.output, flags.chart, [])
    options = {
        "delta": delta,
        "max_contributions": max_contributions,
        "max_partitions_contributed": max_partitions_contributed,
        "max_contributions_per_partition": max_contributions_per_partition,
    }
    request = SqlRequest(sql, epsilon, options, flags.refresh)
    if flags.dry_run:
        (print_json if flags.as_json else _print_plan)(preview_query(project, request))
        return
    output = ReleaseOutput([run_query(project, request)], None)
    budget = get_ledger_status(project)["budget"]
    if flags.as_json:
        print_json(output.to_dict() | {"budget": budget})
    else:
        output.print(flags.explain)
        show_budget(budget)
    output.save(flags.output, flags.chart)


def _print_plan(plan: dict[str, Any]) -> None:
    import polars as pl

    print(f"Reads: {', '.join(plan['tables'])}. Protects all rows of each {plan['person']}.")
    print(f"Aggregates: {', '.join(plan['aggregates']) or 'none'}.")
    if plan["keys"]:
        count = plan["public_partitions"]
        groups = "selected privately; small ones are withheld" if count is None else f"{count:,}, all public"
        print(f"Groups by {', '.join(plan['keys'])}: {groups}.")
    if plan["noise"]:
        print_table(pl.DataFrame(plan["noise"]))
    else:
        print("The noise depends on bounds that will be chosen privately, so it is not known yet.")
    for warning in plan["warnings"]:
        print(f"Warning: {warning}")
    charge = plan["charge"]
    if charge["epsilon"]:
        print(
            f"It would cost epsilon {charge['epsilon']:.6g}, delta {charge['delta']:.6g}. Nothing was spent."
        )
    else:
        print("Its answer is stored, so it would cost nothing.")
