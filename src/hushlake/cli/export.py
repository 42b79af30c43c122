"""The `export` command: one person's data, for an access request."""

from pathlib import Path
from typing import Annotated

import typer

from hushlake.cli.output import CURRENT_DIRECTORY, ProjectDirectory, pluralize, print_json

app = typer.Typer()


@app.command(epilog="Example: hushlake export 1042 --column customers.id -o person.json")
def export(
    value: Annotated[str, typer.Argument(help="A raw value or its pseudonym.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The JSON file to write. Default: standard output.")
    ] = None,
    column: Annotated[
        str | None, typer.Option(help="COLUMN or TABLE.COLUMN. Default: the one that holds the value.")
    ] = None,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
) -> None:
    """Write all that is held on one person as JSON: rows, former versions, group records and decisions."""
    import json
    from tempfile import TemporaryDirectory

    from hushlake.governance.access_export import SECTIONS
    from hushlake.project.facade import Project

    document = Project.open(directory).export(value, column=column)
    if output is None:
        print_json(document)
        return
    with TemporaryDirectory(dir=output.parent) as staging:
        path = Path(staging, output.name)
        path.touch(0o600)
        path.write_text(json.dumps(document, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        path.replace(output)
    for section in SECTIONS:
        for name, records in document[section].items():
            print(f"{section}.{name}: {pluralize(len(records), 'record')}")
    print(f"Wrote {output}. It holds personal data, and `forget` does not reach it.")
