"""The reading options that every file command shares."""

from typing import Annotated, Any

import typer

from hushlake.cli.flags import Command, with_flags

_TEXT_FLAGS = {
    "format": ("NAME", "csv, tsv, json, jsonl, parquet, avro, orc or xlsx. Default: detected."),
    "separator": ("CHAR", "The character between CSV cells, or 'tab'. Default: from the file."),
    "encoding": ("NAME", "The text encoding, such as cp1252. Default: UTF-8 or UTF-16."),
    "sheet": ("NAME", "The workbook's sheet, by name or number from 1."),
    "decimal": ("CHAR", "The decimal mark: '.' or ','."),
    "date_order": ("ORDER", "How to read 03/04/2024: dmy, mdy or ymd."),
    "timezone": ("ZONE", "The zone of times that name none, such as Europe/Paris. Default: UTC."),
}
_OPTIONS: dict[str, Any] = {
    name: Annotated[str | None, typer.Option(f"--{name.replace('_', '-')}", metavar=metavar, help=text)]
    for name, (metavar, text) in _TEXT_FLAGS.items()
} | {
    "header": Annotated[
        bool | None, typer.Option("--header/--no-header", help="Whether a row names the columns.")
    ]
}


def with_read_flags(command: Command) -> Command:
    """Give a command the reading flags, which it receives as one `reading: ReadOptions`.

    Import that type under TYPE_CHECKING, so that `--help` does not wait for Polars:

        @app.command(epilog="Example: hushlake head visits.csv --separator ';'")
        @with_read_flags
        def head(file: str, *, reading: ReadOptions) -> None:
            from hushlake.tables import read

            print_table(read(file, reading).head())
    """
    return with_flags(
        command, "reading", {name: (option, None) for name, option in _OPTIONS.items()}, _build_read_options
    )


def _build_read_options(**flags: Any) -> object:
    from hushlake.tables import ReadOptions

    return ReadOptions(**{name: value for name, value in flags.items() if value is not None})
