"""Commands that govern a project: audit, forget, expire, repair, verify, key."""

import os
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from hushlake.errors import HushlakeError

if TYPE_CHECKING:
    from hushlake.governance.erasure_request import Receipt

app = typer.Typer()
key = typer.Typer(help="Manage the owner's key.", epilog="Example: hushlake key rotate", no_args_is_help=True)
app.add_typer(key, name="key")


@app.command(epilog="Example: hushlake audit --action search --since 2026-03-01")
def audit(
    action: Annotated[str | None, typer.Option(help="Only this action, such as search or forget.")] = None,
    who: Annotated[str | None, typer.Option(help="Only this user or token.")] = None,
    table: Annotated[str | None, typer.Option(help="Only this table.")] = None,
    refused: Annotated[bool, typer.Option("--refused", help="Only refused requests.")] = False,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="From this date or time, in UTC.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Before this date or time.")] = None,
    limit: Annotated[int | None, typer.Option(min=0, help="Only this many of the latest entries.")] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Only check the chain, and print its anchor.")
    ] = False,
    anchor: Annotated[
        str | None, typer.Option(help="An earlier check's anchor, which the log must contain.")
    ] = None,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
    as_json: Json = False,
) -> None:
    """List who did what and when. Exits with 1 if an entry was edited, removed or moved."""
    import json

    from hushlake.project.facade import Project
    from hushlake.workspace import audit as log

    project = Project.open(directory)
    if not (check or anchor):
        times = {"since": _parse_time(since, "--since"), "until": _parse_time(until, "--until")}
        outcome = "refused" if refused else None
        rows = project.audit(action=action, who=who, table=table, outcome=outcome, limit=limit, **times)
        if as_json:
            print_json([row | {"details": json.loads(row["details"])} for row in rows.to_dicts()])
        else:
            print_table(rows.with_columns(rows["at"].dt.to_string("%Y-%m-%d %H:%M:%SZ")))
    chain = log.check(project, anchor)
    if (check or anchor) and as_json:
        print_json(asdict(chain) | {"ok": not chain.problems})
    elif (check or anchor) and not chain.problems:
        print(f"The chain holds, up to entry {chain.entries:,}. Keep this anchor elsewhere: {chain.anchor}")
    if chain.problems:
        raise HushlakeError(
            "The audit log was tampered with or damaged.\n  " + "\n  ".join(chain.problems[:10])
        )


@app.command(epilog="Example: hushlake forget '4111 1111 1111 1111' --dry-run")
def forget(
    values: Annotated[
        list[str] | None, typer.Argument(metavar="VALUE", help="A raw value or its pseudonym.")
    ] = None,
    file: Annotated[Path | None, typer.Option(help="A text file with one value a line.")] = None,
    column: Annotated[
        str | None, typer.Option(help="COLUMN or TABLE.COLUMN. Default: the one that holds the value.")
    ] = None,
    shared: Annotated[bool, typer.Option("--shared", help="Erase everyone who shares the value.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would be erased; write nothing.")
    ] = False,
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for running jobs.")] = 300,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
    as_json: Json = False,
) -> None:
    """Erase people from the lake, the index, the stores and the decision log, for good."""
    import csv

    from hushlake.project.facade import Project
    from hushlake.tables import read_text

    identifiers = list(values or ())
    for line in map(str.strip, read_text(file).splitlines() if file else ()):
        # A spreadsheet quotes a value that has a comma.
        identifiers += next(csv.reader([line]))[:1] if line.startswith('"') else [line]
    receipt = Project.open(directory).forget(
        identifiers, column=column, shared=shared, dry_run=dry_run, timeout_seconds=wait
    )
    if as_json:
        print_json(asdict(receipt) | {"dry_run": dry_run})
    else:
        _show_receipt(receipt)


@app.command(epilog="Example: hushlake expire --confirm")
def expire(
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Confirm that the system clock is right after a long pause.")
    ] = False,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
    as_json: Json = False,
) -> None:
    """Delete the rows that are older than their table's retention, where a sweep is due."""
    from hushlake.project.facade import Project

    row_counts = Project.open(directory).expire(confirm=confirm)
    if as_json:
        print_json(row_counts)
        return
    for table, row_count in row_counts.items():
        print(f"{table}: {pluralize(row_count, 'expired row')} deleted.")
    if not row_counts:
        print("No table has a `retention`.")


@app.command(epilog="Example: hushlake repair --accept-loss")
def repair(
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Discard damaged data files and journal records.")
    ] = False,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
    as_json: Json = False,
) -> None:
    """Rebuild a damaged Delta log, and say how to repair any other damaged or missing file of the lake."""
    from hushlake.project.facade import Project

    actions = Project.open(directory).repair(accept_loss=accept_loss)
    if as_json:
        print_json(actions)
    else:
        print("\n".join(actions) or "No file is damaged.")


@app.command(epilog="Example: hushlake verify")
def verify(directory: ProjectDirectory = CURRENT_DIRECTORY, as_json: Json = False) -> None:
    """Check for leaks, and that the index, the decisions, the ledger and the audit log are right."""
    import polars as pl

    from hushlake.project.facade import Project

    report = Project.open(directory).verify()
    findings = [asdict(finding) for finding in report.findings]
    if as_json:
        print_json({"ok": report.ok, "findings": findings})
    else:
        print_table(pl.DataFrame(findings))
    if not report.ok:
        raise HushlakeError(f"{pluralize(len(report.failures), 'check')} failed.")


@key.command(epilog="Example: hushlake key rotate")
def rotate(
    new_key_file: Annotated[
        Path | None, typer.Option(help="Holds the new key. Default: HUSHLAKE_NEW_KEY, or a generated one.")
    ] = None,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
    as_json: Json = False,
) -> None:
    """Change the owner's key. Pseudonyms, erasures, tokens, releases and the audit log stay as they are."""
    from hushlake.governance import key_rotation
    from hushlake.project.facade import Project
    from hushlake.tables import read_text

    project = Project.open(directory)
    rotation = key_rotation.rotate(
        project, read_text(new_key_file) if new_key_file else os.environ.get("HUSHLAKE_NEW_KEY")
    )
    if as_json:
        print_json(asdict(rotation))
        return
    print(f"Key {rotation.new_key} has replaced key {rotation.old_key}, which no longer opens the lake.")
    variable = project.config.key.partition(":")[2]
    print(f"Back up {rotation.file}." if rotation.file else f"Put the new key in {variable} now.")
    if rotation.old_file:
        print(
            f"The old key is in {rotation.old_file}, in case another project uses it. "
            "If none does, delete it."
        )
    print_notice("A backup of the lake from before now still needs the old key, and is still open to it.")


def _parse_time(text: str | None, flag: str) -> datetime | None:
    try:
        return None if text is None else datetime.fromisoformat(text)
    except ValueError:
        raise HushlakeError(f"{flag} takes a date or time such as 2026-03-01 or 2026-03-01T09:30.") from None


def _show_receipt(receipt: Receipt) -> None:
    import polars as pl

    at = f"{receipt.at:%Y-%m-%d %H:%M:%S} UTC"
    if receipt.tables:
        rows = [asdict(table) | {"found_by": "; ".join(table.found_by)} for table in receipt.tables]
        table_rows = pl.DataFrame(rows).select(pl.exclude("found_by"), pl.col("found_by").alias("found by"))
        print_table(
            table_rows, f"Erasure {receipt.request} removed:" if receipt.request else "It would remove:"
        )
    if receipt.unmatched:
        print(
            f"No stored row matches {receipt.unmatched:,} of the {pluralize(receipt.values, 'value')} given."
        )
    for note in receipt.notes:
        print(note)
    if receipt.request:
        if receipt.tables:
            left = "Nothing else" if receipt.notes else "Nothing"
            print(
                f"{left} of {'those found' if receipt.unmatched else 'them'} is left in the lake, "
                "its old versions and journals, the index or the stores."
            )
        whose = "Matching" if receipt.unmatched else "Their"
        print(f"{whose} events up to {at} will never be taken again. Later ones count as new.")
    print("Out of its reach:", *(f"  {location}" for location in receipt.not_reached), sep="\n")
    if not receipt.request:
        print("Nothing was written.")
