"""Read a table's files as batches for ingest: large files in parts, small ones together."""

import re
from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path

import polars as pl

from hushlake.catalog.file_names import mask_file_names
from hushlake.catalog.table_plan import TablePlan
from hushlake.config.tables import CHANGE_COLUMNS, OPERATION
from hushlake.errors import HushlakeError
from hushlake.lake import FILE_ROWS
from hushlake.tables import RawBatch, SourceFile, list_files, read_batches
from hushlake.tables.concatenation import group_small_batches
from hushlake.transform.change_formats import decode_changes
from hushlake.transform.transformer import SourceBatch
from hushlake.workspace.workspace import Workspace


def list_source_files(workspace: Workspace, table: str, *, missing_ok: bool = False) -> list[SourceFile]:
    """List the table's files, excluding the project's own files if its directory is the source."""
    config = workspace.get_table_config(table)
    if not config.has_files:
        return []
    project_files = {
        str(workspace.directory / name)
        for name in ("hushlake.toml", *(f.sql for f in workspace.config.features.values()))
    }
    project_files.add(workspace.resolve_path(workspace.config.key.removeprefix("file:")))
    source = workspace.resolve_path(str(config.source))
    if missing_ok and "://" not in source and not Path(re.split(r"/[^/]*[*?[]", source)[0] or "/").exists():
        return []
    files = list_files(source)
    outputs = (f"{workspace.lake}/", f"{workspace.directory}/charts/")
    return [file for file in files if file.uri not in project_files and not file.uri.startswith(outputs)]


def read_file(file: SourceFile, plan: TablePlan) -> Iterator[RawBatch]:
    """A file's batches. Errors call the file by its masked name."""
    try:
        yield from _read_with_known_columns(file, plan)
    except HushlakeError as error:
        (name,) = mask_file_names([file], plan.detector)
        message = str(error).replace(file.uri, name).replace(file.name, name)
        raise type(error)(message if name in message else f"{name}: {message}") from None


def _read_with_known_columns(file: SourceFile, plan: TablePlan) -> Iterator[RawBatch]:
    """Read a file, using the table's known columns to decide whether its first row is a header."""
    known = plan.expected_sources - set(file.partitions)
    options = plan.config.reading
    for header in (None, True, False) if options.header is None else (options.header,):
        encoded = read_batches(file, replace(options, header=header), FILE_ROWS)
        batches = (decode_changes(batch.apply_aliases(known), plan, file) for batch in encoded)
        first = next(batches, None)
        if first is None:
            return
        if _has_known_columns(first, known):
            _check_headerless_width(first, plan)
            _validate_key_columns(first.frame.columns, file, plan)
            yield from _validate_members(chain([first], batches), known, file, plan)
            return
        if first.frame.width <= len(file.partitions):
            return
    raise HushlakeError(
        f"It has none of the columns of table {plan.table!r}, such as {min(known)!r}. "
        "Move it out of the source, or make `source` a glob that leaves it out."
    )


def _has_known_columns(batch: RawBatch, known: Set[str]) -> bool:
    return bool(
        not known
        or {name.casefold() for name in known} & set(map(str.casefold, batch.frame.columns))
        or (batch.frame.is_empty() and batch.bad)
        or (OPERATION in batch.frame and set(CHANGE_COLUMNS).issuperset(batch.frame.columns))
    )


def _validate_members(
    batches: Iterator[RawBatch], known: Set[str], file: SourceFile, plan: TablePlan
) -> Iterator[RawBatch]:
    """Check the columns of each member of a ZIP archive, as those of a file."""
    member = None
    for batch in batches:
        if batch.member != member and batch.frame.height:
            member = batch.member
            if not _has_known_columns(batch, known):
                raise HushlakeError(
                    f"Member {member} of the ZIP archive, by name, has none of the columns of table "
                    f"{plan.table!r}, such as {min(known)!r}. Remove it from the archive."
                )
            _validate_key_columns(batch.frame.columns, file, plan)
        yield batch


def _check_headerless_width(batch: RawBatch, plan: TablePlan) -> None:
    """Without a header, an extra column would shift values under another column's mask action."""
    indexes = [int(name[1:]) for name in plan.expected_sources if re.fullmatch("c[0-9]+", name)]
    if batch.headerless_widths and batch.frame.height and indexes:
        table_width = max(indexes) + 1
        if table_width not in batch.headerless_widths:
            raise HushlakeError(
                f"It has {batch.headerless_widths[0]} columns and no header, and table {plan.table!r} has "
                f"{table_width}, so the columns cannot be matched. Add a header that uses the table's names "
                "(c0, c1, …), or load the file into a separate table."
            )


def _validate_key_columns(names: list[str], file: SourceFile, plan: TablePlan) -> None:
    """Raise if the person or id column may have been renamed.

    A renamed person would be stored unmasked. Without its id, an event is loaded twice and matches no label.
    """
    file_names = {name.casefold() for name in names}.difference(CHANGE_COLUMNS)
    if file_names <= {name.casefold() for name in (*plan.expected_sources, *file.partitions)}:
        return
    for role, name in (("person", plan.config.person), *(("id", name) for name in plan.config.id_columns)):
        key = plan.columns.get(name or "") or plan.pending.get(name or "")
        if key and key.source and key.source.casefold() not in file_names:
            raise HushlakeError(
                f"It lacks {key.source!r}, the {role}, and has columns that table {plan.table!r} does not. "
                f"If one of them is the {role}, give it that name. "
                f"If not, declare them in [tables.{plan.table}.columns]."
            )


def filter_by_position(batch: RawBatch, predicate: pl.Expr) -> RawBatch:
    """The rows, good and bad, whose position `_row` passes a test."""

    def test(rows: pl.Series) -> pl.Series:
        return rows.to_frame("_row").select(predicate).to_series()

    good, bad = test(batch.rows), test(pl.Series([bad_row.row for bad_row in batch.bad], dtype=pl.Int64))
    return RawBatch(
        batch.frame.filter(good),
        batch.rows.filter(good),
        [bad_row for bad_row, kept in zip(batch.bad, bad, strict=True) if kept],
    )


def join_small_batches(parts: Iterable[SourceBatch]) -> Iterator[SourceBatch]:
    """Join small neighbours, since each batch has a fixed cost."""
    for _, same_format in groupby(parts, lambda part: part.file_format):
        yield from map(SourceBatch.join, group_small_batches(same_format, lambda part: part.frame))
