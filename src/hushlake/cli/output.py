"""How commands print: tables for people, JSON for programs."""

import re
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    import polars as pl

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ProjectDirectory = Annotated[
    Path, typer.Option("--project", "-C", help="The directory that contains hushlake.toml.")
]
CURRENT_DIRECTORY = Path()
_MAX_ROWS = 2**31 - 1

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def print_json(value: object, *, one_line: bool = False) -> None:
    import msgspec

    # msgspec writes NaN as null and times in ISO 8601, so any JSON parser can read it.
    content = msgspec.json.encode(value, enc_hook=str)
    print((content if one_line else msgspec.json.format(content)).decode(), flush=True)


def print_rows(rows: pl.DataFrame, as_json: bool) -> None:
    if as_json:
        print_json(rows.to_dicts())
    else:
        print_table(rows)


def create_row_count_option(text: str) -> Any:
    """Return an option for a row count, capped at `_MAX_ROWS` because Polars overflows on larger ones."""
    return typer.Option(min=0, help=text, callback=lambda count: count and min(count, _MAX_ROWS))


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def print_notice(message: str) -> None:
    """Print `message` to stderr, apart from the command's result."""
    print(message, file=sys.stderr)


def print_table(frame: pl.DataFrame, title: str | None = None) -> None:
    """Print every row. Cells stay text: neither markup nor terminal escapes are obeyed."""
    from rich.cells import cell_len

    rows = [[_format_cell(value) for value in row] for row in (frame.columns, *frame.iter_rows())]
    widths = [max(map(cell_len, cells)) for cells in zip(*rows, strict=True)]
    numeric, width = [dtype.is_numeric() for dtype in frame.dtypes], sum(widths) + 3 * len(widths) - 3
    if title:
        print(title)
    if sys.stdout.isatty() and width > shutil.get_terminal_size().columns:
        _print_wrapped(rows, numeric)
        return

    def pad_cell(text: str, column_width: int, align_right: bool) -> str:
        gap = " " * (column_width - cell_len(text))
        return gap + text if align_right else text + gap

    header, *lines = ("   ".join(map(pad_cell, row, widths, numeric, strict=True)).rstrip() for row in rows)
    unicode = (sys.stdout.encoding or "utf-8").lower().startswith("utf")
    print("\n".join([header, ("─" if unicode else "-") * width, *lines]))


def _print_wrapped(rows: list[list[str]], numeric: list[bool]) -> None:
    """Rich fits a table to the terminal, but takes a second for 3,000 cells."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="")
    for name, align_right in zip(rows[0], numeric, strict=True):
        table.add_column(Text(name), justify="right" if align_right else "left", overflow="fold")
    for row in rows[1:]:
        table.add_row(*map(Text, row))
    Console().print(table)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1 else f"{value:.2f}"
    return "" if value is None else _CONTROL.sub(" ", str(value))
