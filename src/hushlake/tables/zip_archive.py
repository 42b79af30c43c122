"""List and open the data files in a ZIP archive. Nothing is unpacked to disk."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from typing import IO

from hushlake.errors import HushlakeError
from hushlake.tables.files import is_data_file, is_table_marker
from hushlake.tables.streams import check_compression_ratio

_MAX_BUFFERED_BYTES = 64 << 20  # Seeking backwards in a larger member decompresses it again from its start.
_DOCUMENTATION = re.compile(r"(readme|licen[cs]e|notice)(\.(txt|md|pdf|html?|rtf))?", re.IGNORECASE)
_WORKBOOK_PARTS = {"[Content_Types].xml", "xl/workbook.xml"}
_ENCRYPTED_FLAG = 1


def is_workbook(stream: IO[bytes], name: str) -> bool:
    """Return whether a stream that starts like a ZIP archive is an Office file. Leave its position at 0."""
    try:
        with zipfile.ZipFile(stream) as archive:
            return not _WORKBOOK_PARTS.isdisjoint(archive.namelist())
    except zipfile.BadZipFile, NotImplementedError, ValueError:
        return not name.lower().endswith(".zip")
    finally:
        stream.seek(0)


class ZipArchive:
    def __init__(self, stream: IO[bytes], size: int) -> None:
        with _translate_read_errors():
            self._archive = zipfile.ZipFile(stream)
        entries = self._archive.infolist()
        if any(is_table_marker(part) for entry in entries for part in _split_path(entry)):
            raise HushlakeError("it is a ZIP archive of a Delta, Iceberg or Hudi table. Unpack it first.")
        self.members = sorted(filter(_is_data_member, entries), key=lambda member: member.filename)
        if not self.members:
            raise HushlakeError("it is a ZIP archive without data files.")
        if any(member.flag_bits & _ENCRYPTED_FLAG for member in self.members):
            raise HushlakeError("it is a ZIP archive with a password. Unpack it first.")
        check_compression_ratio(size, sum(member.file_size for member in self.members))

    @contextmanager
    def open_member(self, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
        with _translate_read_errors():
            if member.header_offset < 0:
                raise zipfile.BadZipFile
            with self._archive.open(member) as stream:
                is_small = member.file_size <= _MAX_BUFFERED_BYTES
                yield io.BytesIO(stream.read(member.file_size)) if is_small else stream


def _split_path(entry: zipfile.ZipInfo) -> list[str]:
    return [part for part in re.split(r"[/\\]", entry.filename) if part not in (".", "..")]


def _is_data_member(entry: zipfile.ZipInfo) -> bool:
    """Directories, macOS's `__MACOSX/` and `._*`, and whatever a directory listing ignores are not data."""
    parts = _split_path(entry) or [""]
    return bool(
        entry.file_size and parts[-1] and all(map(is_data_file, parts))
    ) and not _DOCUMENTATION.fullmatch(parts[-1])


@contextmanager
def _translate_read_errors() -> Iterator[None]:
    try:
        yield
    except zipfile.BadZipFile, EOFError, UnicodeDecodeError, zlib.error, lzma.LZMAError, zstd.ZstdError:
        raise HushlakeError("its ZIP data is cut short or damaged. Copy the file again.") from None
    except NotImplementedError:
        raise HushlakeError("its ZIP compression method is not supported. Unpack it first.") from None
