"""List and open the files of a source, on local disk or in S3."""

import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from hushlake.errors import HushlakeError
from hushlake.tables import delta, s3

_GLOB = re.compile(r"[*?[]")
_NON_DATA_NAME = re.compile(r"^[._]|^~\$|(\.(tmp|temp|part|partial|crdownload|crc|swp)|~|_\$folder\$)$", re.I)
_DESKTOP_FILES = ("Thumbs.db", "desktop.ini")
_DELTA_LOG = "_delta_log"
_TABLE_MARKER = re.compile(
    rf"{_DELTA_LOG}|\.hoodie(?:_partition_metadata.*)?"
    r"|(?:v\d+|\d+-[\da-f-]{36})(?:\.gz)?\.metadata\.json(?:\.gz)?"
)
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class SourceFile:
    """One file of a source, with its size and modification time when it was listed."""

    uri: str
    name: str
    size: int
    mtime_ns: int
    partitions: dict[str, str | None] = field(default_factory=dict, hash=False)
    _etags: set[bytes] = field(default_factory=set, init=False, repr=False, compare=False)

    def open(self) -> IO[bytes]:
        """Open the file as a seekable binary stream that ends at `size`, even if the file has grown."""
        if "://" not in self.uri:
            return io.BufferedReader(_BoundedReader(io.FileIO(self.uri), self.size))
        file_system, path = filesystem(self.uri)
        file = file_system.open_input_file(path)
        # A changed ETag means that the object was replaced, and its two versions must not be mixed.
        self._etags.add(file.metadata().get("ETag", b""))
        if len(self._etags) > 1 or file.size() != self.size:
            raise OSError("A file in S3 was replaced while it was being read. Run this again.")
        return io.BufferedReader(_BoundedReader(file, self.size), 1 << 20)


class _BoundedReader(io.RawIOBase):
    """Exposes only the first `size` bytes of `file`."""

    def __init__(self, file: Any, size: int) -> None:
        self._file, self._size = file, size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        remaining_bytes = self._size - self._file.tell()
        with s3.explain_read_errors():
            return (
                int(self._file.readinto(memoryview(buffer)[:remaining_bytes])) if remaining_bytes > 0 else 0
            )

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return int(self._file.seek(offset + (0, self._file.tell(), self._size)[whence]))

    def close(self) -> None:
        self._file.close()
        super().close()


def filesystem(uri: str | Path) -> tuple[Any, str]:
    """Return the pyarrow file system of a local path or s3:// URI, and the path within it."""
    from pyarrow import fs

    scheme, separator, path = str(uri).partition("://")
    if not separator:
        return fs.LocalFileSystem(), str(Path(uri).expanduser().absolute())
    if scheme != "s3":
        raise HushlakeError(f"Files cannot be reached through {scheme}://. Give a local path or s3://.")
    return s3.get_s3_filesystem(path), path.rstrip("/")


def list_files(source: str | Path) -> list[SourceFile]:
    """Return the data files of a file, directory, glob or s3:// URI, sorted by name. The list may
    be empty.
    """
    if "://" in str(source):
        file_system, path = filesystem(source)
        store: _LocalStore | _S3Store = _S3Store(file_system)
    else:
        store, path = _LocalStore(), Path(source).expanduser().absolute().as_posix()
    root, pattern = path, None
    parts = path.split("/")
    for index, part in enumerate(parts):
        # An existing directory such as "Reports [2024]" is not a glob.
        if _GLOB.search(part) and not store.exists("/".join(parts[: index + 1])):
            root, pattern = "/".join(parts[:index]) or "/", parts[index:]
            break
    # If the source is clearly an S3 prefix, skip the object lookup, which the role may not be allowed.
    root_file = None if store.scheme and (pattern or str(source).endswith("/")) else store.get_file(root)
    if root_file and root_file.size:
        return [root_file]
    files = list(store.iter_files(root, len(pattern) if pattern and "**" not in pattern else None))
    if not files and not root_file and not store.is_valid_root(root):
        raise HushlakeError(f"There is no file or directory {str(source)!r}.")
    matching_files = [file for file in files if pattern is None or _match_glob(file.name.split("/"), pattern)]
    if any(file.name.endswith(".parquet") for file in matching_files):
        matching_files = _select_active_files(store, root, matching_files)
    # Some tools mark an S3 directory with an empty object of the same name.
    return sorted(matching_files, key=lambda file: file.name) or ([root_file] if root_file else [])


def _select_active_files(
    store: _LocalStore | _S3Store, root: str, files: list[SourceFile]
) -> list[SourceFile]:
    """Exclude files that a table format has replaced, for tables at, above or below `root`."""
    table_root = re.sub(r"(/[^/=]+=[^/]*)+$", "", root)
    candidates = [
        f"{directory}/{name}" for directory in {root, table_root} for name in (_DELTA_LOG, ".hoodie")
    ]
    markers = {*store.table_markers, *filter(store.exists, candidates)}
    if table_root.endswith("/data"):  # Iceberg keeps its manifests in a sibling of this directory.
        list(store.iter_files(table_root.removesuffix("data") + "metadata", 1))
        markers |= store.table_markers
    for marker in sorted(markers):
        directory, _, name = marker.rpartition("/")
        table = store.scheme + (directory.removesuffix("/metadata") if ".json" in name else directory)
        table_files = {file for file in files if file.uri.startswith(f"{table}/")}
        if table_files and name != _DELTA_LOG:
            raise HushlakeError(
                f"{table} is {'a Hudi' if name.startswith('.hoodie') else 'an Iceberg'} table, whose files "
                "include replaced and deleted rows. Export its current snapshot as Parquet or Delta first."
            )
        if table_files:
            active_names = delta.list_active_file_names(table)
            files = [
                file
                for file in files
                if file not in table_files or file.name.rpartition("/")[2] in active_names
            ]
    return files


def _match_glob(parts: list[str], pattern: list[str]) -> bool:
    if not pattern or not parts:
        return not pattern and not parts
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_match_glob(parts[skip:], pattern[1:]) for skip in range(len(parts)))
    return fnmatchcase(parts[0], pattern[0]) and _match_glob(parts[1:], pattern[1:])


def is_table_marker(name: str) -> bool:
    return bool(_TABLE_MARKER.fullmatch(name))


def is_data_file(name: str) -> bool:
    return name not in _DESKTOP_FILES and (not _NON_DATA_NAME.search(name) or bool(re.match(r"_\w+=", name)))


def parse_partitions(name: str) -> dict[str, str | None]:
    pairs = (directory.partition("=") for directory in name.split("/")[:-1])
    return {
        unquote(key): None if value in ("", _NULL_PARTITION) else unquote(value)
        for key, separator, value in pairs
        if key and separator
    }


@dataclass
class _LocalStore:
    table_markers: set[str] = field(default_factory=set)  # Table format markers seen by `iter_files`.
    scheme = ""

    def exists(self, path: str) -> bool:
        return Path(path).exists()

    is_valid_root = exists

    def get_file(self, path: str) -> SourceFile | None:
        if Path(path).is_dir() or not Path(path).exists():
            return None
        if not Path(path).is_file():
            raise HushlakeError(f"{path} is a pipe or a device. Save its data to a file first.")
        stat = Path(path).stat()
        return SourceFile(path, Path(path).name, stat.st_size, stat.st_mtime_ns)

    def iter_files(self, directory: str, depth: int | None, prefix: str = "") -> Iterator[SourceFile]:
        if not Path(directory).is_dir():
            return
        with os.scandir(directory) as scan:
            entries = list(scan)
        self.table_markers.update(entry.path for entry in entries if is_table_marker(entry.name))
        for entry in (entry for entry in entries if is_data_file(entry.name)):
            name = prefix + entry.name
            if entry.is_dir():
                is_cycle = entry.is_symlink() and any(
                    parent.samefile(entry) for parent in Path(entry).parents
                )
                if depth != 1 and not is_cycle:
                    yield from self.iter_files(entry.path, depth and depth - 1, name + "/")
            elif entry.is_file():
                try:
                    stat = entry.stat()
                except FileNotFoundError:  # Moved since the scan; the next listing finds its new name.
                    continue
                yield SourceFile(entry.path, name, stat.st_size, stat.st_mtime_ns, parse_partitions(name))


@dataclass
class _S3Store:
    file_system: Any
    table_markers: set[str] = field(default_factory=set)
    scheme = "s3://"

    def exists(self, path: str) -> bool:
        return bool(self.file_system.get_file_info(path).type.name != "NotFound")

    def is_valid_root(self, path: str) -> bool:
        """Return whether the bucket exists. S3 has no directories, so an unused prefix is an empty source."""
        try:
            return self.exists(path.partition("/")[0])
        except OSError as error:
            if "ACCESS_DENIED" not in str(error):
                raise
            return True  # A role that is limited to a prefix may list it, but not query the bucket.

    def get_file(self, path: str) -> SourceFile | None:
        info = self.file_system.get_file_info(path)
        return SourceFile(f"s3://{path}", info.base_name, info.size, info.mtime_ns) if info.is_file else None

    def iter_files(self, directory: str, depth: int | None) -> Iterator[SourceFile]:
        from pyarrow.fs import FileSelector

        for info in self.file_system.get_file_info(
            FileSelector(directory, allow_not_found=True, recursive=depth != 1)
        ):
            name = info.path[len(directory) + 1 :]
            if is_table_marker(info.base_name):
                self.table_markers.add(info.path)
            if info.is_file and all(map(is_data_file, name.split("/"))):
                yield SourceFile(f"s3://{info.path}", name, info.size, info.mtime_ns, parse_partitions(name))
