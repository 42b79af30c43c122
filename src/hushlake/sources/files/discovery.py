"""Split a directory of unlike files into tables, and infer their keys from names and values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from glob import escape
from itertools import combinations, takewhile

import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.errors import HushlakeError
from hushlake.sources.files.reader import read_file
from hushlake.tables import SourceFile

_MAX_STEMS = 200


@dataclass
class FileGroup:
    """Files that hold one table."""

    files: list[SourceFile]
    first_rows: pl.DataFrame

    @cached_property
    def columns(self) -> set[str]:
        return {name.casefold() for name in self.first_rows.columns}

    @property
    def name(self) -> str:
        stems = sorted({_get_stem(file) for file in self.files})
        return _find_common_prefix(stems).strip("_") or stems[0]


def group_files(files: Sequence[SourceFile], plan: TablePlan) -> list[FileGroup]:
    """Group the files by name and header. A directory of one table gives at most one group."""
    by_stem: dict[str, list[SourceFile]] = {}
    for file in files:
        by_stem.setdefault(_get_stem(file), []).append(file)
    if not 1 < len(by_stem) <= _MAX_STEMS:
        return []
    groups = []
    for members in by_stem.values():
        frames = (batch.frame for file in members if file.size for batch in read_file(file, plan))
        if (rows := next((frame for frame in frames if frame.width), None)) is not None:
            groups.append(FileGroup(members, rows.head(1000)))
    if all(_have_like_columns(*pair) for pair in combinations(groups, 2)):
        return []
    merged: list[FileGroup] = []
    for group in groups:
        like = (g for g in merged if _have_like_columns(g, group) and not _have_equal_keys(g, group))
        if (other := next(like, None)) is None:
            merged.append(group)
        else:
            other.files += group.files
    return merged


def _find_common_prefix(names: list[str]) -> str:
    columns = takewhile(lambda characters: len(set(characters)) == 1, zip(*names, strict=False))
    return "".join(characters[0] for characters in columns)


def _get_stem(file: SourceFile) -> str:
    """The first part of the path without dates and numbers: `orders` for orders_2024.csv and orders/a.csv."""
    first = file.name.split("/")[0].lower()
    return re.split(r"[.=0-9]", re.sub(r"^[^a-z]+", "", first.partition(".")[0]))[0].rstrip("_- ")


def _have_like_columns(one: FileGroup, other: FileGroup) -> bool:
    """A table gains columns over time, and now and then one is renamed."""
    shared, combined = one.columns & other.columns, one.columns | other.columns
    return len(shared) / len(combined) >= (0.5 if shared in (one.columns, other.columns) else 0.7)


def _have_equal_keys(one: FileGroup, other: FileGroup) -> bool:
    """genres.csv and formats.csv both have `id, name`, but each starts at id 1."""
    keys = [group.first_rows.to_series() for group in (one, other)]
    return all(not values.dtype.is_nested() and values.is_unique().all() for values in keys) and not set(
        keys[0].cast(pl.String)
    ).isdisjoint(keys[1].cast(pl.String))


def build_glob(group: FileGroup, all_files: Sequence[SourceFile]) -> str:
    """Return a pattern, relative to the directory, for the group's files and for later ones like them."""
    entries = {file.name.split("/")[0] for file in group.files}
    others = {file.name.split("/")[0] for file in all_files if file.size} - entries
    is_nested = any("/" in file.name for file in group.files)
    prefix, first = _find_common_prefix(list(entries)), min(entries)
    suffix = _find_common_prefix([entry[::-1] for entry in entries])[::-1]
    if len(entries) == 1 and not re.search("[0-9]", first.partition(".")[0]):
        return first
    stem = escape(re.split("[0-9]", prefix)[0])
    patterns = [f"{stem}*", f"{stem}[0-9]*", f"*{escape(re.split('[0-9]', suffix)[-1])}"]
    for pattern in (*patterns, escape(first)):
        if {entry for entry in entries | others if fnmatchcase(entry, pattern)} == entries:
            return f"{pattern}/**" if is_nested else pattern
    raise HushlakeError(
        "The directory holds several tables, and no glob selects the files of each. Move each table's files "
        "to a directory of its own."
    )
