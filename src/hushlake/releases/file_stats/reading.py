"""Read only the columns that a private question needs. No row stops it: what does not fit is null."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from sqlglot import exp

from hushlake import dp, tables
from hushlake.engines.files import BufferedDataset, buffer_batches
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.releases.query_key import find_term_columns, iter_terms, parse_term
from hushlake.tables import ReadOptions, SourceFile
from hushlake.tables.arrow import needs_conversion
from hushlake.tables.columns import ColumnNamer
from hushlake.tables.options import TYPED_FORMATS
from hushlake.tables.types.mixed import MIXED, flatten_mixed_column
from hushlake.tables.types.text import as_mixed, has_fractions


@dataclass(frozen=True)
class FileColumns:
    rows: BufferedDataset
    person: str
    names: list[str]
    """Of all the source's columns, read or not."""
    options: ReadOptions
    """As given, and completed from the file's layout."""
    bad_row_count: int


def read_columns(
    files: list[SourceFile],
    options: ReadOptions,
    person: str,
    query: dp.Query,
    excluded_names: Collection[str] = (),
) -> FileColumns:
    """Read the `person` column and the query's columns, except `excluded_names`. Text stays text."""
    if options.header is None and not re.fullmatch(r"c\d+", person, re.IGNORECASE):
        # The person has a name, so no row need show that there is one.
        options = replace(options, header=True)
    detected_options, excluded = (
        tables.detect_read_options(files[0], options),
        {name.casefold() for name in excluded_names},
    )

    def select_columns(names: list[str]) -> list[str]:
        used = {
            name.casefold() for text in iter_terms(query) for name in find_term_columns(text, names)
        } - excluded
        return [name for name in names if name.casefold() in {*used, person.strip().casefold()}]

    raw, names, bad_rows = _read_selected_columns(files, options, detected_options, select_columns)
    if not names and bad_rows:
        raise HushlakeError(f"No row of {files[0].name} can be read. `hushlake scan` says why.")
    if not names:
        raise HushlakeError(f"{files[0].name} is empty: it has neither rows nor column names.")
    person = resolve_column_name(resolve_column_name(person, names), raw.schema.names())
    if raw.schema[person] == MIXED or (
        detected_options.format not in TYPED_FORMATS and raw.schema[person] == pl.String
    ):
        raw = raw.map(partial(_strip_person_ids, person))
    return FileColumns(
        raw if options.parses_nested_json else _extract_json_fields(raw, query),
        person,
        names,
        detected_options,
        bad_rows,
    )


def _read_selected_columns(
    files: list[SourceFile],
    options: ReadOptions,
    detected_options: ReadOptions,
    select_columns: Callable[[list[str]], list[str]],
) -> tuple[BufferedDataset, list[str], int]:
    """The selected columns, all column names, and the number of unreadable rows.

    Only `TYPED_FORMATS` state their types. Other columns start as text, whatever a batch made of them.
    """
    if (scan := _scan_parquet(files, detected_options)) is not None:
        names = scan.collect_schema().names()
        scan = scan.select(map(tables.select_column, select_columns(names)))
        try:
            return (
                buffer_batches(chain([pl.DataFrame(schema=scan.collect_schema())], scan.collect_batches())),
                names,
                0,
            )
        except pl.exceptions.PolarsError:
            raise HushlakeError(f"Cannot read {files[0].name}: it is damaged. Copy the file again.") from None
    seen: dict[str, str] = {}
    has_typed_columns, bad_rows = detected_options.format in TYPED_FORMATS, 0

    def iter_batches() -> Iterator[pl.DataFrame]:
        nonlocal seen, bad_rows
        for _, batch in tables.read_files(files, options):
            seen = {name.casefold(): name for name in batch.frame.columns} | seen
            bad_rows += len(batch.bad)
            selected = (batch.frame[name] for name in select_columns(batch.frame.columns))
            yield pl.DataFrame(
                [c if has_typed_columns or c.dtype.is_nested() else _to_untyped(c) for c in selected]
            )

    rows = buffer_batches(iter_batches())
    return rows, list(seen.values()), bad_rows


def _to_untyped(cells: pl.Series) -> pl.Series:
    return as_mixed(cells) if has_fractions(cells.dtype) else tables.as_text(cells)


def _strip_person_ids(person: str, batch: pl.DataFrame) -> pl.DataFrame:
    ids = flatten_mixed_column(batch[person]).alias("")
    return batch.with_columns(ids.str.strip_chars().replace("", None).alias(person))


def _extract_json_fields(rows: BufferedDataset, query: dp.Query) -> BufferedDataset:
    """Make a column of each `column.field` that the query reads from JSON text, so that it gets a type."""
    schema, fields = rows.schema, {}
    for node in (
        node for text in iter_terms(query) for node in parse_term(text, schema).find_all(exp.Column)
    ):
        column, *path = (part.name for part in node.parts)
        name = next(iter(find_term_columns(node.sql("duckdb"), schema)), "")
        if path and name.casefold() == column.casefold() and schema[name] in (pl.String, MIXED):
            field = ".".join([name, *path])
            fields[field] = name, tables.row_expression(node, {name: pl.String})

    def add_fields(batch: pl.DataFrame) -> pl.DataFrame:
        return batch.with_columns(
            flatten_mixed_column(batch[name]).to_frame().select(expression).to_series().alias(field)
            for field, (name, expression) in fields.items()
            if field not in schema
        )

    return rows.map(add_fields) if fields else rows


def list_column_names(files: list[FileColumns]) -> list[str]:
    return list({name.casefold(): name for file in reversed(files) for name in file.names}.values())


def join_files(files: list[FileColumns]) -> dp.PrivateTable:
    as_text = len({file.rows.schema[file.person] for file in files}) > 1
    # Columns that were not read are still named, so that a misspelling is told the right ones.
    present = {name.casefold() for file in files for name in file.rows.schema}
    unread = [pl.lit(None).alias(name) for name in list_column_names(files) if name.casefold() not in present]

    def align_person_type(person: str, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(tables.as_text(rows[person])) if as_text else rows

    main = files[0].rows.map(lambda rows: align_person_type(files[0].person, rows).with_columns(unread))
    table = dp.PrivateTable(main, files[0].person, dp.Budget(1), files[0].options.timezone)
    for file in files[1:]:
        table = table.lookup(align_person_type(file.person, file.rows.collect()), file.person)
    return table


def _scan_parquet(files: list[SourceFile], options: ReadOptions) -> pl.LazyFrame | None:
    """One plain Parquet file on disk can be read by column."""
    file = files[0]
    if options.format != "parquet" or len(files) > 1 or file.partitions or "://" in file.uri:
        return None
    with file.open() as stream:
        if stream.read(4) != b"PAR1":
            return None
    try:
        metadata = pq.read_metadata(file.uri)
    except pa.ArrowException, OSError:
        return None  # The Parquet reader names the damage.
    has_int96 = any(column.physical_type == "INT96" for column in metadata.schema)
    if has_int96 or any(map(needs_conversion, metadata.schema.to_arrow_schema().types)):
        return None
    scan = pl.scan_parquet(file.uri, glob=False, hive_partitioning=False)
    file_names = scan.collect_schema().names()
    return scan.select(
        pl.nth(index).alias(name) for index, name in enumerate(ColumnNamer().assign_header_names(file_names))
    )


def resolve_column_name(name: str, names: list[str]) -> str:
    for candidate in names:
        if candidate.casefold() == name.strip().casefold():
            return candidate
    raise build_unknown_name_error("column", name, names)
