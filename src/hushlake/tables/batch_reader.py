"""Detect a file's format, and read it as untyped batches."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Protocol

import polars as pl

from hushlake.errors import HushlakeError
from hushlake.tables.batches import RawBatch
from hushlake.tables.files import SourceFile, parse_partitions
from hushlake.tables.options import TYPED_FORMATS, ReadOptions
from hushlake.tables.streams import HEAD_BYTES, Utf8Stream, decompress_if_gzip, open_bytes
from hushlake.tables.unsupported import check_file_format
from hushlake.tables.zip_archive import ZipArchive, is_workbook

MAX_PARTITION_KEYS = 64
_FORMATS_BY_MAGIC = {b"PAR1": "parquet", b"Obj\x01": "avro", b"PK\x03\x04": "xlsx"}
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")  # The second starts an empty archive.
_FORMATS_BY_EXTENSION = {"tab": "tsv", "ndjson": "jsonl"} | {
    name: name for name in ("csv", "tsv", "json", "jsonl", *TYPED_FORMATS)
}
_JSON_START = re.compile(rb'\s*(?:\{\s*["}]|\[\s*[{\]])')


class _Reader(Protocol):
    @property
    def options(self) -> ReadOptions: ...

    def iter_batches(self) -> Iterator[RawBatch]: ...


def detect_read_options(file: SourceFile, options: ReadOptions) -> ReadOptions:
    """Return `options`, with unset fields detected from the start of `file`."""
    with _open_reader(file, options) as reader:
        return reader.options


def read_batches(file: SourceFile, options: ReadOptions, batch_rows: int = 250_000) -> Iterator[RawBatch]:
    """Yield the rows of `file` in order, at most `batch_rows` at a time, with partition values as text
    columns.

    Row numbers start at 1 and include bad rows, but not titles, headers or blank rows. Batches may have
    different columns, and JSON batches different types. A file with only a header yields one empty batch.
    """
    with _open_reader(file, options) as reader:
        for batch in reader.iter_batches():
            yield from _split_batch(_add_partition_columns(batch, file.partitions), batch_rows)


def read_files(files: Iterable[SourceFile], options: ReadOptions) -> Iterator[tuple[SourceFile, RawBatch]]:
    """Yield each file's batches, and raise if the files' columns cannot be matched to each other.

    Columns without a header are matched by position, which is wrong when one file has an extra column.
    """
    first: tuple[str, range | None] | None = None
    for file in files:
        for batch in read_batches(file, options):
            if batch.frame.height:
                first = first or (file.name, batch.headerless_widths)
                _check_layouts_match(*first, file.name, batch.headerless_widths)
            yield file, batch


def _check_layouts_match(
    first_name: str, first_widths: range | None, name: str, widths: range | None
) -> None:
    if first_widths and widths:
        if set(first_widths).isdisjoint(widths):
            raise HushlakeError(
                f"{first_name} has {first_widths[0]} columns and {name} has {widths[0]}, and "
                "neither has a header, so their columns cannot be matched. "
                "Add headers, or read them separately."
            )
    elif first_widths or widths:
        without_header, with_header = (name, first_name) if widths else (first_name, name)
        raise HushlakeError(
            f"{with_header} seems to have a header and {without_header} none. If they have one "
            "layout, say which with --header or --no-header (header=); if not, read them separately."
        )


@contextmanager
def _open_reader(file: SourceFile, options: ReadOptions) -> Iterator[_Reader]:
    try:
        with open_bytes(file) as stream:
            check_file_format(stream, file.name)
            is_archive = _is_zip_archive(stream, file.name)
            yield (
                _ArchiveReader(stream, file.size, options)
                if is_archive
                else _create_reader(stream, file.name, options)
            )
    except HushlakeError as error:
        raise type(error)(f"Cannot read {file.name}: {error}") from None


class _ArchiveReader:
    """Reads the members of a ZIP archive as one file, in name order, with consecutive row numbers.

    Errors give a member's number, because its name may be personal data.
    """

    def __init__(self, stream: IO[bytes], size: int, options: ReadOptions) -> None:
        self._archive, self._member_options = ZipArchive(stream, size), options

    @property
    def options(self) -> ReadOptions:
        with self._open_member(1) as reader:
            return reader.options

    def iter_batches(self) -> Iterator[RawBatch]:
        first: tuple[str, range | None] | None = None
        last_row = 0
        for number, member in enumerate(self._archive.members, 1):
            offset, partitions = last_row, parse_partitions(member.filename)
            for batch in self._read_member(number):
                if batch.frame.height:
                    first = first or (f"member {number}", batch.headerless_widths)
                    _check_layouts_match(*first, f"member {number}", batch.headerless_widths)
                bad = [replace(bad_row, row=bad_row.row + offset) for bad_row in batch.bad]
                batch = replace(batch, rows=batch.rows + offset, bad=bad, open_ended=False, member=number)
                last_row = max([last_row, *batch.rows.tail(1), *(bad_row.row for bad_row in bad)])
                yield _add_partition_columns(batch, partitions)

    def _read_member(self, number: int) -> Iterator[RawBatch]:
        with self._open_member(number) as reader:
            yield from reader.iter_batches()

    @contextmanager
    def _open_member(self, number: int) -> Iterator[_Reader]:
        member = self._archive.members[number - 1]
        try:
            with self._archive.open_member(member) as raw_stream, decompress_if_gzip(raw_stream) as stream:
                check_file_format(stream, member.filename)
                if _is_zip_archive(stream, member.filename):
                    raise HushlakeError("it is another ZIP archive. Unpack the outer one first.")
                yield _create_reader(stream, member.filename, self._member_options)
        except HushlakeError as error:
            raise type(error)(f"in member {number} of the ZIP archive, by name: {error}") from None


def _is_zip_archive(stream: IO[bytes], name: str) -> bool:
    magic = stream.read(4)
    stream.seek(0)
    return magic in _ZIP_MAGIC and not is_workbook(stream, name)


def _detect_binary_format(stream: IO[bytes]) -> str | None:
    magic = stream.read(4)
    binary_format = _FORMATS_BY_MAGIC.get(magic)
    if magic.startswith(b"ORC"):  # So may a CSV header, but only ORC repeats it before the last byte.
        stream.seek(max(stream.seek(0, os.SEEK_END) - 4, 1))
        binary_format = "orc" if stream.read(3) == b"ORC" else None
    stream.seek(0)
    return binary_format


def _create_reader(stream: IO[bytes], name: str, options: ReadOptions) -> _Reader:
    binary_format = _detect_binary_format(stream)
    extension_format = _FORMATS_BY_EXTENSION.get(name.lower().removesuffix(".gz").rpartition(".")[2])
    format = (
        options.format or binary_format or (extension_format if extension_format in TYPED_FORMATS else None)
    )
    # Lazy imports: a command loads only the reader that it needs.
    if format == "parquet":
        from hushlake.tables.parquet_reader import ParquetReader

        return ParquetReader(stream, replace(options, format=format))
    if format == "avro":
        from hushlake.tables.avro.reader import AvroReader

        return AvroReader(stream, replace(options, format=format))
    if format == "orc":
        from hushlake.tables.orc_reader import OrcReader

        return OrcReader(stream, replace(options, format=format))
    if format == "xlsx":
        from hushlake.tables.excel.reader import WorkbookReader

        return WorkbookReader(stream, replace(options, format=format))
    if binary_format:
        raise HushlakeError(f"it is {binary_format}, not {format}. Leave out --format (format=).")
    text = Utf8Stream(stream, options.encoding)
    head = text.read(HEAD_BYTES)
    if format is None:
        format = (
            "json" if _JSON_START.match(head) and extension_format != "jsonl" else extension_format or "csv"
        )
    if format in ("json", "jsonl"):
        from hushlake.tables.json.reader import JsonReader

        return JsonReader(text, head, replace(options, format=format))
    from hushlake.tables.csv.reader import CsvReader

    return CsvReader(text, head, replace(options, format=format))


def _add_partition_columns(batch: RawBatch, partitions: Mapping[str, str | None]) -> RawBatch:
    if not partitions:
        return batch
    if len(partitions) > MAX_PARTITION_KEYS:
        raise HushlakeError(f"its path exceeds the limit of {MAX_PARTITION_KEYS} partition directories.")
    frame, existing_names = batch.frame, {name.casefold() for name in batch.frame.columns}
    partition_columns = [
        pl.Series(name, [value], pl.String).new_from_index(0, frame.height)
        for name, value in partitions.items()
        if name.casefold() not in existing_names  # A column in the file takes precedence: it is more precise.
    ]
    return replace(batch, frame=frame.hstack(partition_columns))


def _split_batch(batch: RawBatch, max_rows: int) -> Iterator[RawBatch]:
    offset = 0
    while batch.frame.height - offset > max_rows:
        last_row = batch.rows[offset + max_rows - 1]
        yield replace(
            batch,
            frame=batch.frame.slice(offset, max_rows),
            rows=batch.rows.slice(offset, max_rows),
            bad=[bad_row for bad_row in batch.bad if bad_row.row < last_row],
            open_ended=False,
        )
        batch, offset = (
            replace(batch, bad=[bad_row for bad_row in batch.bad if bad_row.row > last_row]),
            offset + max_rows,
        )
    yield replace(batch, frame=batch.frame.slice(offset), rows=batch.rows.slice(offset)) if offset else batch
