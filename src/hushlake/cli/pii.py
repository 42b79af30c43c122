"""The commands `scan`, `mask` and `decrypt`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushlake.cli.flags import Command, with_flags
from hushlake.cli.output import Json, pluralize, print_notice, print_rows
from hushlake.cli.reading import with_read_flags
from hushlake.errors import HushlakeError

if TYPE_CHECKING:
    from hushlake.pii import Detector
    from hushlake.pii.files import Source
    from hushlake.tables import ReadOptions

app = typer.Typer()


def _create_repeatable_option(flag: str, metavar: str, text: str) -> object:
    return typer.Option(flag, metavar=metavar, help=f"{text} Repeatable.")


File = Annotated[str, typer.Argument(help="A file, directory, glob or s3:// address.")]
Output = Annotated[
    str, typer.Option("--output", "-o", help="The file to write; its extension sets the format.")
]
KeyFile = Annotated[
    Path | None, typer.Option(help="A file that holds the secret key. Default: HUSHLAKE_KEY.")
]
Threshold = Annotated[float, typer.Option(help="The share of a column's values that makes all of it PII.")]
SkipBadRows = Annotated[bool, typer.Option("--skip-bad-rows", help="Leave out rows that cannot be read.")]
Actions = Annotated[
    list[str] | None,
    _create_repeatable_option(
        "--action",
        "TARGET=ACTION",
        "For a column or a type: redact[:TEXT], label, partial[:4], pseudonym, encrypt, generalise[:LEVEL], "
        "drop, keep, detect or spans.",
    ),
]
_DETECTOR_FLAGS = {
    "types": (
        Annotated[list[str] | None, _create_repeatable_option("--type", "TYPE", "Look only for this type.")],
        None,
    ),
    "countries": (
        Annotated[
            list[str] | None,
            _create_repeatable_option("--country", "CODE", "Only this country's identifiers."),
        ],
        None,
    ),
    "sensitivity": (
        Annotated[
            str,
            typer.Option(
                "--sensitivity", metavar="LEVEL", help="Detection sensitivity in text: low, normal or high."
            ),
        ],
        "normal",
    ),
    "allow": (
        Annotated[
            list[str] | None, _create_repeatable_option("--allow", "VALUE", "A value that is never personal.")
        ],
        None,
    ),
    "patterns": (
        Annotated[
            list[str] | None, _create_repeatable_option("--pattern", "TYPE=REGEX", "A type of your own.")
        ],
        None,
    ),
    "ner": (
        Annotated[
            str | None,
            typer.Option("--ner", metavar="MODEL", help="A transformer model to add, for hard text."),
        ],
        None,
    ),
}


def _build_detector(
    types: list[str] | None,
    countries: list[str] | None,
    sensitivity: str,
    allow: list[str] | None,
    patterns: list[str] | None,
    ner: str | None,
) -> Detector:
    from hushlake.pii import Detector, Recogniser

    custom = [Recogniser(*_split_assignment(text, "--pattern", r"'BADGE=E\d{6}'")) for text in patterns or ()]
    return Detector(types or None, countries or None, sensitivity, custom, allow or (), ner)


def _with_detector_flags(command: Command) -> Command:
    """Give a command the detector's flags, which it receives as one `detector`."""
    return with_flags(command, "detector", _DETECTOR_FLAGS, _build_detector)


@app.command(epilog="Example: hushlake scan payments.csv --sample 0.1 --threshold 0.1")
@with_read_flags
@_with_detector_flags
def scan(
    file: File,
    sample: Annotated[float | None, typer.Option(help="The share of rows to search. Default: all.")] = None,
    threshold: Threshold = 0.5,
    skip_bad_rows: SkipBadRows = False,
    as_json: Json = False,
    *,
    detector: Detector,
    reading: ReadOptions,
) -> None:
    """Show which columns hold personal data, and why."""
    from hushlake.pii.evidence import EvidenceCounter
    from hushlake.pii.files import Source, scan_file

    source = Source(file, reading, skip_bad_rows)
    print_rows(scan_file(source, EvidenceCounter(detector, threshold, sample, search_spans=True)), as_json)
    _report_skipped(source)


@app.command(epilog="Example: hushlake mask payments.csv -o masked.csv --action email=pseudonym")
@with_read_flags
@_with_detector_flags
def mask(
    file: File,
    output: Output,
    actions: Actions = None,
    key_file: KeyFile = None,
    threshold: Threshold = 0.5,
    skip_bad_rows: SkipBadRows = False,
    as_json: Json = False,
    *,
    detector: Detector,
    reading: ReadOptions,
) -> None:
    """Write a copy with the personal data masked in every cell."""
    from hushlake.pii.files import Source, mask_file

    source = Source(file, reading, skip_bad_rows)
    action_by_target = dict(_split_assignment(text, "--action", "email=pseudonym") for text in actions or ())
    print_rows(mask_file(source, output, action_by_target, _load_key(key_file), threshold, detector), as_json)
    _report_written(source, output)


@app.command(epilog="Example: hushlake decrypt masked.csv -o restored.csv --key-file secret.key")
@with_read_flags
def decrypt(
    output: Output,
    file: Annotated[str | None, typer.Argument(help="A masked file. Leave it out with --table.")] = None,
    key_file: KeyFile = None,
    table: Annotated[str | None, typer.Option(help="Decrypt this table of the project.")] = None,
    columns: Annotated[
        list[str] | None, _create_repeatable_option("--column", "NAME", "With --table: only this.")
    ] = None,
    directory: Annotated[
        Path | None, typer.Option("--project", "-C", help="Use this project's key, and its audit log.")
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Restore the values that the action `encrypt` replaced, in a file or in a project's table."""
    from hushlake.pii.files import Source, decrypt_file

    if (file is None) == (table is None) or (columns and file) or (key_file and (table or directory)):
        raise HushlakeError(
            "Give a file with --key-file or --project, or else --table and any --column of a project."
        )
    if file is None or directory:
        from hushlake.governance import key_rotation
        from hushlake.project.facade import Project
        from hushlake.workspace import audit

        project = Project.open(directory or ".")
    if file is None:
        row_count = key_rotation.export_decrypted(project, table, columns, output)
        print_notice(f"Wrote {pluralize(row_count, 'row')} to {output}.")
        return
    source = Source(file, reading)
    if directory:
        with audit.record_outcome(project, "decrypt", file=True) as entry:
            decrypt_file(source, output, project.key)
            entry["rows"] = source.rows
    elif key := _load_key(key_file):
        decrypt_file(source, output, key)
    else:
        raise HushlakeError(
            "Decrypting needs the key that encrypted. Set HUSHLAKE_KEY, or give --key-file or --project."
        )
    _report_written(source, output)


def _load_key(file: Path | None) -> bytes | None:
    from hushlake.pii import key_from_text
    from hushlake.tables import read_text

    secret = read_text(file) if file else os.environ.get("HUSHLAKE_KEY") or None
    return None if secret is None else key_from_text(secret)


def _split_assignment(text: str, flag: str, example: str) -> tuple[str, str]:
    """A column's name may hold "=" too, so a split before a plain word is preferred."""
    match = re.fullmatch(r"(?s)(.+?)=([a-z]+(?::.*)?)", text) if flag == "--action" else None
    if not (match := match or re.fullmatch(r"(?s)(.+?)=(.+)", text)):
        raise HushlakeError(f"{flag} takes a name, = and a value, as in {flag} {example}.")
    return match[1], match[2]


def _report_written(source: Source, output: str) -> None:
    print_notice(f"Wrote {pluralize(source.rows, 'row')} to {output}.")
    _report_skipped(source)


def _report_skipped(source: Source) -> None:
    if source.skipped:
        print_notice(f"Rows left out because they could not be read: {source.skipped:,}.")
