"""Write a table atomically, in the format of its file extension."""

import gzip
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

import polars as pl

from hushlake.errors import HushlakeError
from hushlake.tables.columns import get_columns_by_name
from hushlake.tables.files import filesystem, list_files
from hushlake.tables.frames import to_frame
from hushlake.tables.s3 import upload_object
from hushlake.tables.types.text import FORMULA_START, as_text, contains_binary

_Batches = Iterable[pl.DataFrame]


def write(data: Any, path: str | Path) -> None:
    """Write a frame, or batches with the same columns, to .csv, .tsv, .jsonl, .json, .parquet or .xlsx.

    A .gz suffix compresses it. `path` may be an s3:// URI. On failure, an existing file is left unchanged.
    """
    name = str(path).lower()
    writer = _WRITERS.get(name.removesuffix(".gz").rpartition(".")[2])
    if writer is None:
        extensions = ", ".join(f".{extension}" for extension in _WRITERS)
        raise HushlakeError(
            f"Cannot tell a format from the name {str(path)!r}. End it with one of {extensions}."
        )
    batches = _align_columns(data if isinstance(data, Iterator | list | tuple) else [data])
    with _open_atomic_upload(str(path)) if "://" in name else _open_atomic_file(_resolve_path(path)) as file:
        output_context = (
            gzip.GzipFile("", "wb", 4, file, mtime=0) if name.endswith(".gz") else nullcontext(file)
        )
        with output_context as stream:
            writer(batches, cast(IO[bytes], stream))


def check_output_path(output: str | Path, *sources: str | Path) -> None:
    """Raise if `output` would overwrite a file of `sources`."""
    if _resolve_path(output).exists() and any(
        _resolve_path(output) == _resolve_path(file.uri) for source in sources for file in list_files(source)
    ):
        raise HushlakeError("The output would overwrite the input. Give -o another name.")


def _resolve_path(path: str | Path) -> Path:
    # Path's own methods raise RuntimeError for a symlink cycle, and for a name such as ~$draft.xlsx.
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111


def _align_columns(batches: Iterable[Any]) -> Iterator[pl.DataFrame]:
    names = None
    for frame in map(to_frame, batches):
        names = names or frame.columns
        if set(frame.columns) - set(names):
            extra_name = next(name for name in frame.columns if name not in names)
            raise HushlakeError(f"Cannot write column {extra_name!r}, which the first batch does not have.")
        if frame.columns != names:
            null_column = pl.Series(dtype=pl.Null).clear(frame.height)
            frame = pl.DataFrame({name: frame.get_column(name, default=null_column) for name in names})
        yield frame


@contextmanager
def _open_atomic_file(path: Path) -> Iterator[IO[bytes]]:
    if path.exists() and not path.is_file():
        raise HushlakeError(f"Cannot write {str(path)!r}: it is a directory or a device. Name a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def _open_atomic_upload(uri: str) -> Iterator[IO[bytes]]:
    _, path = filesystem(uri)
    # Closing an S3 stream publishes it, even after an error, so the file is finished here first.
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        upload_object(path, file)


def _escape_formulas(text: pl.Series) -> pl.Series:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula, except signed numbers."""
    is_formula = text.str.contains(f"^{FORMULA_START}")
    if not is_formula.any():
        return text
    is_formula &= ~text.str.contains(r"^[-+](?:[0-9]+(?:[.,][0-9]+)?)?$")
    return ("'" + text).zip_with(is_formula.fill_null(False), text)


def _format_csv_column(values: pl.Series) -> pl.Series:
    if values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Date):
        return values
    return as_text(values) if values.dtype in (pl.Datetime, pl.Time) else _escape_formulas(as_text(values))


def _create_delimited_writer(separator: str) -> Callable[[_Batches, IO[bytes]], None]:
    def write_text(batches: _Batches, stream: IO[bytes]) -> None:
        for index, frame in enumerate(batches):
            names = _escape_formulas(pl.Series(frame.columns, dtype=pl.String))
            cells = pl.DataFrame(
                dict(zip(names, map(_format_csv_column, get_columns_by_name(frame).values()), strict=True))
            )
            for part in cells.iter_slices(100_000) if cells.height else [cells]:
                stream.write(part.write_csv(separator=separator, include_header=index == 0).encode())
                index = 1

    return write_text


def _encode_json_lines(batches: _Batches) -> Iterator[bytes]:
    for frame in batches:
        encodable_frame = pl.DataFrame(
            [
                as_text(values)
                if values.dtype in (pl.Datetime, pl.Time, pl.Object) or contains_binary(values.dtype)
                else values
                for values in frame
            ]
        )
        yield from (part.write_ndjson().encode() for part in encodable_frame.iter_slices(100_000))


def _write_jsonl(batches: _Batches, stream: IO[bytes]) -> None:
    stream.writelines(_encode_json_lines(batches))


def _write_json(batches: _Batches, stream: IO[bytes]) -> None:
    stream.write(b"[")
    for index, lines in enumerate(_encode_json_lines(batches)):
        stream.write((b",\n" if index else b"\n") + lines.rstrip(b"\n").replace(b"\n", b",\n"))
    stream.write(b"\n]\n")


def _write_parquet(batches: _Batches, stream: IO[bytes]) -> None:
    remaining_batches = iter(batches)
    first, second = next(remaining_batches, pl.DataFrame()), next(remaining_batches, None)
    if second is None and not isinstance(stream, gzip.GzipFile):
        first.write_parquet(stream)
        return
    import pyarrow.parquet

    with pyarrow.parquet.ParquetWriter(stream, first.clear().to_arrow().schema, compression="zstd") as writer:
        for frame in chain([first], [] if second is None else [second], remaining_batches):
            columns = []
            for values, dtype in zip(frame, first.dtypes, strict=True):
                if values.dtype != dtype and values.count():
                    raise HushlakeError(
                        f"Cannot write column {values.name!r}: its type differs between batches."
                    )
                columns.append(
                    values
                    if values.dtype == dtype
                    else pl.Series(dtype=dtype).clear(len(values)).rename(values.name)
                )
            writer.write_table(pl.DataFrame(columns).to_arrow())


def _write_xlsx(batches: _Batches, stream: IO[bytes]) -> None:
    from hushlake.tables.excel.writer import write_workbook

    write_workbook(batches, stream)


_WRITERS: dict[str, Callable[[_Batches, IO[bytes]], None]] = {
    "csv": _create_delimited_writer(","),
    "tsv": _create_delimited_writer("\t"),
    "jsonl": _write_jsonl,
    "ndjson": _write_jsonl,
    "json": _write_json,
    "parquet": _write_parquet,
    "xlsx": _write_xlsx,
}
