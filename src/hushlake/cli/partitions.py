"""Read the values of --public-partitions."""

import csv
import re
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

from hushlake import tables
from hushlake.cli.output import print_notice
from hushlake.dp.query import match_key_columns
from hushlake.errors import HushlakeError

_MAX_PARTITIONS = 10_000_000


def parse_partitions(arguments: list[str], by: list[str]) -> Iterable[tuple[Any, ...]]:
    """One list for each key, of which every combination counts, or one file with a column for each."""
    if arguments[0].startswith("@") and len(arguments) == 1:
        return _read_partitions_file(arguments[0][1:], by)
    if by and len(arguments) != len(by):
        raise HushlakeError("Give --public-partitions once for each --by, or once with @FILE.")
    try:
        lists = [next(csv.reader([text], skipinitialspace=True), []) for text in arguments]
    except csv.Error:
        raise HushlakeError(
            "--public-partitions has a line break, or a quote that is not closed. Fix it, or use @FILE."
        ) from None
    return product(*([value for item in items for value in _expand_range(item)] for items in lists))


def _read_partitions_file(file: str, by: list[str]) -> list[tuple[Any, ...]]:
    options = tables.ReadOptions(header=True)
    names, unnamed = match_key_columns(by, tables.read_column_names(file, options))
    if not (rows := tables.read(file, options, columns=names).rows()) and by:
        raise HushlakeError(f"{file} lists no partitions. Give it a header, and then a row for each.")
    for key, name in unnamed.items():
        print_notice(f"The first row of {file} is taken as its header, and column {name!r} as the key {key}.")
    return rows


def _expand_range(item: str) -> Sequence[str | int]:
    if not (ends := re.fullmatch(r"(-?\d{1,18})\.\.(-?\d{1,18})", item.strip())):
        return [item.strip()] if item.strip() else []
    if not 0 < len(numbers := range(int(ends[1]), int(ends[2]) + 1)) <= _MAX_PARTITIONS:
        raise HushlakeError(f"The range {item} must rise, and hold at most {_MAX_PARTITIONS:,} keys.")
    return numbers
