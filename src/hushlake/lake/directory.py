"""A directory of write-once files, on a local disk or on S3."""

import errno
import fcntl
import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl
from pyarrow.fs import FileInfo, FileSelector

from hushlake.errors import HushlakeError, UnavailableError
from hushlake.tables import filesystem
from hushlake.tables.s3 import get_storage_options, upload_object

_DISK_FULL_MESSAGES = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
_MAX_HEAD_REQUESTS = 8


class DamagedFileError(HushlakeError):
    """A file that the lake needs is missing or unreadable."""

    def __init__(self, path: str | Path, problem: str) -> None:
        super().__init__(path, problem)
        self.path, self.problem = path, problem

    def __str__(self) -> str:
        return f"{self.path} {self.problem}. Restore it from a backup, or run `hushlake repair`."


def create_storage_error(location: str | Path, error: Exception) -> UnavailableError:
    """Return a one-line error for a disk or S3 failure. Of Delta's coloured list of causes, keep the root
    cause.
    """
    message = " ".join(re.sub(r"\x1b\[\d*m", "", str(error)).split())
    if disk_full_reason := next((reason for reason in _DISK_FULL_MESSAGES if reason in message), None):
        return UnavailableError(
            f"Cannot write to {location}: {disk_full_reason}. Free some space on its disk."
        )
    hint = " Check that S3 can be reached, and the AWS_* variables." if "://" in str(location) else ""
    return UnavailableError(f"Cannot use {location}: {message.rpartition('↳')[2].strip(' .')}.{hint}")


@contextmanager
def translate_storage_errors(location: str | Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except OSError as error:
        raise create_storage_error(location, error) from error


def spill_to_parquet(rows: pl.DataFrame, path: Path) -> pl.LazyFrame:
    """Write `rows` to a job's temporary file and scan it. Polars' own writer reports a full disk as a bad
    file.
    """
    rows.write_parquet(content := io.BytesIO(), compression="lz4")
    with translate_storage_errors(path.parent):
        path.write_bytes(content.getbuffer())
    return pl.scan_parquet(path, glob=False)


def sync_descriptor(descriptor: int, *, data_only: bool = False) -> None:
    """Wait until written data is on the disk. On macOS, `fsync` stops at the drive's cache."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        fcntl.fcntl(descriptor, full_sync)
    else:
        (os.fdatasync if data_only else os.fsync)(descriptor)


def sync_path(path: str | Path) -> None:
    """Flush a file's content, or a directory's entries, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


class Directory:
    def __init__(self, uri: str) -> None:
        self.uri = uri
        self.is_local = "://" not in uri
        self._filesystem, self._root = filesystem(uri)

    def read(self, name: str) -> bytes:
        with (
            translate_storage_errors(self.uri),
            self._filesystem.open_input_stream(f"{self._root}/{name}", compression=None) as file,
        ):
            return bytes(file.read())

    def scan_parquet(self, name: str) -> pl.LazyFrame:
        options = get_storage_options(self.uri)
        return pl.scan_parquet(f"{self.uri}/{name}", glob=False, storage_options=options)

    def write(self, name: str, content: bytes | memoryview) -> None:
        """Write and sync a file. Nothing references it yet, so a torn write is harmless."""
        path = f"{self._root}/{name}"
        with translate_storage_errors(self.uri):
            if not self.is_local:
                upload_object(path, io.BytesIO(content))
                return
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            with self._filesystem.open_output_stream(path, compression=None) as file:
                file.write(content)
            self.sync(name)

    def sync(self, name: str) -> None:
        if self.is_local:
            path = Path(self._root, name)
            sync_path(path)
            sync_path(path.parent)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError), translate_storage_errors(self.uri):
            self._filesystem.delete_file(f"{self._root}/{name}")

    def get_sizes(self, names: Sequence[str]) -> dict[str, int | None]:
        """Return the size of each file directly in this directory, or None for a missing one."""
        if self.is_local or len(names) <= _MAX_HEAD_REQUESTS:
            with translate_storage_errors(self.uri):
                entries = self._filesystem.get_file_info([f"{self._root}/{name}" for name in names])
        else:
            entries = self.list()
        return dict.fromkeys(names) | {entry.base_name: entry.size for entry in entries if entry.is_file}

    def delete_directory(self, name: str) -> None:
        with suppress(FileNotFoundError), translate_storage_errors(self.uri):
            self._filesystem.delete_dir(f"{self._root}/{name}")

    def list(self, subdirectory: str = "") -> list[FileInfo]:
        selector = FileSelector(f"{self._root}/{subdirectory}".rstrip("/"), allow_not_found=True)
        with translate_storage_errors(self.uri):
            return [entry for entry in self._filesystem.get_file_info(selector) if entry.is_file]
