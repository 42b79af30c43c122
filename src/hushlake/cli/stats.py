"""`hushlake stats` and `hushlake release`."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from hushlake.cli.flags import Command, with_flags
from hushlake.cli.output import (
    CURRENT_DIRECTORY,
    Json,
    ProjectDirectory,
    print_json,
    print_notice,
    print_table,
)
from hushlake.cli.reading import with_read_flags
from hushlake.errors import HushlakeError

if TYPE_CHECKING:
    import polars as pl

    from hushlake.tables import ReadOptions

app = typer.Typer()


def _create_option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text)


RepeatedOption = list[str] | None
_BOUNDS_METAVAR = "COLUMN[:LOW:HIGH]"


@dataclass(frozen=True)
class ReleaseFlags:
    """The flags of both commands: whether to spend, and what to show and save."""

    refresh: Annotated[
        bool, typer.Option("--refresh", help="Spend again, instead of showing the stored answer.")
    ] = False
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the noise to expect, and spend nothing.")
    ] = False
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Write the table to a file.")
    ] = None
    chart: Annotated[
        Path | None,
        _create_option("--chart", "FILE", "Draw the table with its intervals: .png, .svg or .pdf."),
    ] = None
    explain: Annotated[
        bool, typer.Option("--explain", help="Show the budget split and the effect of the bounds.")
    ] = False
    true_values: Annotated[
        bool,
        typer.Option("--true-values", help="NOT PRIVATE: show the exact values too, for the data's owner."),
    ] = False
    as_json: Json = False


def _with_release_flags(command: Command) -> Command:
    return with_flags(
        command,
        "flags",
        {field.name: (field.type, field.default) for field in fields(ReleaseFlags)},
        ReleaseFlags,
    )


@app.command(
    epilog="Example: hushlake stats visits.csv --person VisitorId --by 'hour(\"Time entered\")' --count "
    '--mean "Time spent (mins):0:60" --epsilon 1'
)
@with_read_flags
@_with_release_flags
def stats(
    file: Annotated[str, typer.Argument(help="A file, directory, glob or s3:// address.")],
    person: Annotated[str, _create_option("--person", "COLUMN", "Whose rows are protected, all together.")],
    epsilon: Annotated[float, typer.Option(help="What to spend. Smaller is more private, and noisier.")],
    by: Annotated[
        RepeatedOption, _create_option("--by", "SQL", "A key: a column or an expression. Repeatable.")
    ] = None,
    where: Annotated[
        str | None, _create_option("--where", "SQL", "Use only the rows where this is true.")
    ] = None,
    count: Annotated[bool, typer.Option("--count", help="Rows. The default metric.")] = False,
    people: Annotated[bool, typer.Option("--people", "--count-people", help="Distinct people.")] = False,
    distinct: Annotated[RepeatedOption, _create_option("--distinct", "COLUMN", "Distinct values.")] = None,
    sums: Annotated[
        RepeatedOption,
        _create_option("--sum", _BOUNDS_METAVAR, "The total. Bounds left out are chosen privately."),
    ] = None,
    partition_sum: Annotated[
        RepeatedOption,
        _create_option("--partition-sum", _BOUNDS_METAVAR, "The total, bounding each person's."),
    ] = None,
    mean: Annotated[RepeatedOption, _create_option("--mean", _BOUNDS_METAVAR, "The mean.")] = None,
    variance: Annotated[
        RepeatedOption, _create_option("--variance", _BOUNDS_METAVAR, "The variance.")
    ] = None,
    std: Annotated[
        RepeatedOption, _create_option("--std", _BOUNDS_METAVAR, "The standard deviation.")
    ] = None,
    median: Annotated[RepeatedOption, _create_option("--median", _BOUNDS_METAVAR, "The median.")] = None,
    quantiles: Annotated[
        RepeatedOption, _create_option("--quantiles", _BOUNDS_METAVAR, "The values at --ranks.")
    ] = None,
    ranks: Annotated[str, _create_option("--ranks", "LIST", "For --quantiles.")] = "0.25,0.5,0.75",
    histogram: Annotated[
        RepeatedOption, _create_option("--histogram", _BOUNDS_METAVAR, "Rows in each of --bins.")
    ] = None,
    bins: Annotated[str, _create_option("--bins", "N|EDGES", "For --histogram: 20, or 0,10,50.")] = "10",
    metric: Annotated[
        RepeatedOption, _create_option("--metric", "TEXT", "A metric as in hushlake.toml: p90:amount:0:500.")
    ] = None,
    delta: Annotated[float | None, typer.Option(help="Default: 0, or 1e-6 where one is needed.")] = None,
    public_partitions: Annotated[
        RepeatedOption,
        _create_option(
            "--public-partitions", "LIST", "The keys to report: 9,10,11 or 9..20 or @FILE. One for each --by."
        ),
    ] = None,
    select_partitions: Annotated[
        bool, typer.Option("--select-partitions", help="Release only the keys.")
    ] = False,
    min_people: Annotated[
        int | None, typer.Option(help="Never select a partition with fewer people.")
    ] = None,
    max_partitions_contributed: Annotated[int | None, typer.Option(help="For each person.")] = None,
    max_contributions_per_partition: Annotated[
        int | None, typer.Option(help="Rows, for each person.")
    ] = None,
    max_contributions: Annotated[int | None, typer.Option(help="Rows in all, for each person.")] = None,
    sample_rows: Annotated[
        bool, typer.Option("--sample-rows", help="Drop excess rows instead of weighting them.")
    ] = False,
    bounds_share: Annotated[float | None, typer.Option(help="Of epsilon, for choosing bounds.")] = None,
    noise: Annotated[
        str | None, _create_option("--noise", "NAME", "laplace or gaussian. Default: the better.")
    ] = None,
    lookup: Annotated[
        RepeatedOption, _create_option("--lookup", "FILE", "Use columns of a file with a row per person.")
    ] = None,
    lookup_on: Annotated[
        str | None, _create_option("--lookup-on", "COLUMN", "The person there, if named otherwise.")
    ] = None,
    types: Annotated[
        RepeatedOption, _create_option("--type", "COLUMN=TYPE", "Declare a type, such as zip=text.")
    ] = None,
    budget: Annotated[
        float | None, typer.Option(help="Refuse if the file's total epsilon would pass this.")
    ] = None,
    composition: Annotated[
        Literal["basic", "gaussian"],
        typer.Option(help="How costs combine. gaussian needs --budget, and has a total delta of 1e-5."),
    ] = "basic",
    *,
    flags: ReleaseFlags,
    reading: ReadOptions,
) -> None:
    """Differentially private statistics of a file. The same question gets the same answer, at no cost."""
    from hushlake import dp
    from hushlake.cli.partitions import parse_partitions
    from hushlake.cli.releases import ReleaseOutput, check_outputs
    from hushlake.releases.costs import cost_to_dict
    from hushlake.releases.file_stats import FileStats, Lookup

    column_metrics = {
        "distinct": distinct,
        "sum": sums,
        "partition_sum": partition_sum,
        "mean": mean,
        "variance": variance,
        "std": std,
        "median": median,
        f"quantiles({ranks})": quantiles,
        f"histogram({bins})": histogram,
    }
    metrics = [*["count"] * count, *["people"] * people]
    metrics += [f"{kind}:{text}" for kind, texts in column_metrics.items() for text in texts or ()]
    metrics += metric or []
    if select_partitions and (metrics or flags.chart or not by):
        raise HushlakeError(
            "--select-partitions releases keys and no numbers. Give --by, and no metric or chart."
        )
    if any("=" not in text for text in types or ()):
        raise HushlakeError("Write --type as COLUMN=TYPE, such as --type zip=text.")
    query = dp.Query(
        by,
        metrics or ([] if select_partitions else ["count"]),
        where=where,
        public_partitions=parse_partitions(public_partitions, by or []) if public_partitions else None,
        max_partitions_contributed=max_partitions_contributed,
        max_contributions_per_partition=max_contributions_per_partition,
        max_contributions=max_contributions,
        sample_rows=sample_rows,
        min_people=min_people,
        noise=noise,
        bounds_share=bounds_share,
        epsilon=epsilon,
        delta=delta,
    )
    check_outputs(flags.output, flags.chart, [file, *(lookup or ())])
    if composition == "gaussian" and budget is None:
        raise HushlakeError("--composition gaussian needs the file's total epsilon, such as --budget 3.")
    file_stats = FileStats(
        file,
        person,
        query,
        reading,
        lookups=[Lookup(source, lookup_on) for source in lookup or ()],
        types=dict(text.rsplit("=", 1) for text in types or ()),
        gaussian_budget=dp.Cost(budget or 0, "1e-5") if composition == "gaussian" else None,
    )
    answer = None if flags.dry_run else file_stats.release(refresh=flags.refresh, budget=budget)
    for note in file_stats.list_notes():
        print_notice(f"For the data's owner, not private: {note}")
    if answer is None:
        _show_noise({file: file_stats.dry_run()}, flags.as_json)
        return
    published, spent = answer
    output = ReleaseOutput([published], [file_stats.true_values()] if flags.true_values else None)
    if flags.as_json:
        print_json(output.to_dict() | {"spent": cost_to_dict(spent)})
    else:
        output.print(flags.explain)
        print(f"Spent on this file in all: {spent}.")
    output.save(flags.output, flags.chart)


@app.command(epilog="Example: hushlake release spend_by_provider --chart spend.png")
@_with_release_flags
def release(
    names: Annotated[list[str], typer.Argument(metavar="NAME", help="Charged atomically: all or none.")],
    period: Annotated[str | None, typer.Option(help="One period: 2026-03, 2026-W10 or 2026-03-08.")] = None,
    epsilon: Annotated[float | None, typer.Option(help="The total, which releases share by weight.")] = None,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
    *,
    flags: ReleaseFlags,
) -> None:
    """Publish the releases that hushlake.toml declares. Asking again shows the stored ones, at no cost."""
    from hushlake.cli.budget import show_budget
    from hushlake.cli.releases import ReleaseOutput, check_outputs
    from hushlake.project.facade import Project
    from hushlake.releases import runner as releasing
    from hushlake.releases.budget import get_ledger_status

    project, names = Project.open(directory), list(dict.fromkeys(names))
    if len(names) > 1 and (flags.output or flags.chart):
        raise HushlakeError(
            "-o and --chart take one release. Release them all, then save each: that is free."
        )
    check_outputs(flags.output, flags.chart, [])
    if flags.dry_run:
        _show_noise(releasing.estimate_noise(project, names, epsilon), flags.as_json)
        return
    published = releasing.release(project, names, refresh=flags.refresh, period=period, epsilon=epsilon)
    parts = [[item for item in published if item.name == name] for name in names]
    outputs = [
        ReleaseOutput(
            part,
            [releasing.compute_true_values(project, item) for item in part] if flags.true_values else None,
        )
        for part in parts
    ]
    budget = get_ledger_status(project)["budget"]
    if flags.as_json:
        answers = [item.to_dict() for item in outputs]
        print_json((answers[0] if len(answers) == 1 else {"releases": answers}) | {"budget": budget})
    else:
        for item in outputs:
            item.print(flags.explain)
        show_budget(budget)
    outputs[0].save(flags.output, flags.chart)


def _show_noise(noise_tables: dict[str, pl.DataFrame], as_json: bool) -> None:
    if as_json:
        print_json({name: table.to_dicts() for name, table in noise_tables.items()})
        return
    for name, table in noise_tables.items():
        print_table(table, title=name)
    print("95% of answers lie within the margin of the bounded value. Nothing was spent.")
