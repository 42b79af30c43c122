"""Read a whole source as one typed frame."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TypedDict, Unpack

import polars as pl

from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.tables.batch_reader import detect_read_options, read_batches, read_files
from hushlake.tables.batches import BadRow
from hushlake.tables.columns import get_columns_by_name
from hushlake.tables.concatenation import concat_untyped
from hushlake.tables.files import SourceFile, list_files
from hushlake.tables.options import TYPED_FORMATS, ColumnType, ReadOptions
from hushlake.tables.types.conversion import apply_types
from hushlake.tables.types.inference import UNTYPED, AmbiguousColumnError, infer_types, parse_infinite_floats

OnBadRow = Callable[[SourceFile, BadRow], None]


class ReadSettings(TypedDict, total=False):
    """The fields of `ReadOptions`, as keyword arguments."""

    format: str | None
    separator: str | None
    encoding: str | None
    header: bool | None
    sheet: str | int | None
    decimal: str | None
    date_order: str | None
    timezone: str


def read(
    source: str | Path,
    options: ReadOptions | None = None,
    *,
    columns: Sequence[str] | None = None,
    types: Mapping[str, str | ColumnType] | None = None,
    on_bad_row: OnBadRow | None = None,
    **settings: Unpack[ReadSettings],
) -> pl.DataFrame:
    """Read a file, directory, glob or s3:// URI, inferring each column's type from all of its cells.

    `settings` are the fields of `ReadOptions`. `columns` restricts reading to those columns, so that others
    cannot cause an error. `types` declares column types, as in `{"zip": "text"}`. A row that cannot be parsed
    raises, unless `on_bad_row(file, bad_row)` is given, which is then called for each rejected row.
    """
    option_names = [field.name for field in fields(ReadOptions)]
    if unknown_options := [name for name in settings if name not in option_names]:
        raise build_unknown_name_error("reading option", unknown_options[0], option_names)
    options, report = replace(options or ReadOptions(), **settings), on_bad_row or _raise_bad_row
    files, declared_types = _require_files(source), types or {}
    columns = [columns] if isinstance(columns, str) else columns
    frame, names, origins = _read_untyped(files, options, columns, report)
    if not names:
        raise _build_empty_source_error(source)
    for name in [*(columns or ()), *declared_types]:
        if name not in names:
            raise build_unknown_name_error("column", name, names)
    selected_names = list(dict.fromkeys(names if columns is None else columns))
    try:
        typed_frame, reasons = _infer_and_apply_types(frame, selected_names, files, options, declared_types)
    except AmbiguousColumnError:
        if frame.width == len(names):
            raise
        # The unselected columns may resolve the ambiguity.
        full_frame = _read_untyped(files, options, None, lambda *_: None)[0]
        typed_frame, reasons = _infer_and_apply_types(
            full_frame, selected_names, files, options, declared_types
        )
    if reasons.count():
        row_origins = ((file, row) for file, rows in origins for row in rows)
        for (file, row), reason in zip(row_origins, reasons, strict=True):
            if reason:
                report(file, BadRow(row, reason))
        return typed_frame.filter(reasons.is_null())
    return typed_frame


def read_column_names(source: str | Path, options: ReadOptions | None = None) -> list[str]:
    """Return the column names that `read` would. Only JSON and ZIP, which can add any, are read in full."""
    names: dict[str, str] = {}
    options, first_bad = options or ReadOptions(), None
    for file in _require_files(source):
        for index, batch in enumerate(read_batches(file, options)):
            if batch.bad and not first_bad:
                first_bad = file, batch.bad[0]
            for name in batch.frame.columns:
                names.setdefault(name.casefold(), name)
            if (
                index == 1
                and batch.member is None
                and detect_read_options(file, options).format not in ("json", "jsonl")
            ):
                break
    if not names:
        if first_bad:
            _raise_bad_row(*first_bad)
        raise _build_empty_source_error(source)
    return list(names.values())


def _build_empty_source_error(source: str | Path) -> HushlakeError:
    return HushlakeError(f"{str(source)!r} is empty: it has neither rows nor column names.")


def _require_files(source: str | Path) -> list[SourceFile]:
    if not (files := list_files(source)):
        raise HushlakeError(f"There are no data files in {str(source)!r}.")
    return files


def _raise_bad_row(file: SourceFile, bad_row: BadRow) -> None:
    raise HushlakeError(
        f"Cannot read row {bad_row.row:,} of {file.name}: {bad_row.reason}. Fix or remove the row "
        "(in Python, on_bad_row= leaves such rows out)."
    )


def _read_untyped(
    files: list[SourceFile], options: ReadOptions, columns: Sequence[str] | None, report: OnBadRow
) -> tuple[pl.DataFrame, list[str], list[tuple[SourceFile, pl.Series]]]:
    """Return the untyped rows of `columns`, the names of all columns, and each batch's file and row
    numbers.
    """
    selected_names = {name.casefold() for name in columns or ()}
    names: dict[str, str] = {}
    frames, origins = [], []
    for file, batch in read_files(files, options):
        for bad_row in batch.bad:
            report(file, bad_row)
        batch_names = batch.frame.columns
        names |= {name.casefold(): name for name in batch_names if name.casefold() not in names}
        # Keep at least one column, so that a batch without the selected columns keeps its row count.
        kept_names = [
            name for name in batch_names if not selected_names or name.casefold() in selected_names
        ] or batch_names[:1]
        frames.append(
            batch.frame
            if kept_names == batch_names
            else pl.DataFrame([batch.frame[name] for name in kept_names])
        )
        origins.append((file, batch.rows))
    return concat_untyped(frames), list(names.values()), origins


def _infer_and_apply_types(
    frame: pl.DataFrame,
    names: list[str],
    files: list[SourceFile],
    options: ReadOptions,
    declared_types: Mapping[str, str | ColumnType],
) -> tuple[pl.DataFrame, pl.Series]:
    file_options = replace(options, format=detect_read_options(files[0], options).format)
    if file_options.format not in TYPED_FORMATS and options.decimal != ",":
        columns = get_columns_by_name(frame)
        columns |= {
            name: parse_infinite_floats(columns[name]) for name in names if name not in declared_types
        }
        frame = pl.DataFrame(columns)
    # Natively typed columns keep their type, and Parquet strings are not parsed as numbers.
    untyped_names = [name for name in names if name in declared_types or frame[name].dtype in UNTYPED]
    partition_names = {name for file in files for name in file.partitions}
    types = infer_types(
        frame, file_options, [name for name in untyped_names if name not in partition_names], declared_types
    )
    types |= infer_types(
        frame,
        replace(options, format=None),
        [name for name in untyped_names if name in partition_names],
        declared_types,
    )
    return apply_types(pl.DataFrame([frame[name] for name in names]), types, options.timezone)
