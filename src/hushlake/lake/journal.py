"""An append-only log that makes a streamed batch durable with one sync, before it is committed to Delta."""

import os
import re
import secrets
import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from hushlake.lake.directory import DamagedFileError, create_storage_error, sync_descriptor, sync_path
from hushlake.lake.formats import validate_format_version

_FORMAT = 1
_MAGIC = b"hushlake journal %d\n" % _FORMAT
_RECORD_HEADER = struct.Struct("<QII")  # length, its checksum, and that of the record
_FIRST_RECORD_OFFSET = 32  # Headers are aligned to their size, so a scan can resume after damage.
_PREALLOCATION_BYTES = 1 << 18
_WRITER_ID = re.compile(rb"hushlake journal \d+\n([0-9a-f]{12})")


class Journal:
    """Numbered segments of records. The lake notes the last segment that it holds, which is then deleted.

    One process at a time may use a journal; the caller must hold its lock. Journals of one name in two
    directories can feed one lake, so a segment's header holds the random id of the instance that wrote it.
    A segment's `.ack` file holds its acknowledged size, which distinguishes a truncation from a crash.
    """

    def __init__(
        self, directory: Path, drained: int, drained_by_writer: Mapping[str, int] | None = None
    ) -> None:
        """The lake holds the segments up to `drained_by_writer[id]`, or `drained` for those with no id."""
        self.directory, self._writer_id = directory, secrets.token_hex(6)
        directory.mkdir(parents=True, exist_ok=True)
        sync_path(directory.parent)
        for number in self.list_segment_numbers():
            if _is_drained(self._get_path(number), drained, drained_by_writer or {}):
                self._delete(number)
        # Never append to an old segment: its end may be torn.
        self._first_number = self._number = max([drained, *self.list_segment_numbers()]) + 1
        self._handle: int | None = None
        self._ack_handle: int | None = None
        self._size = self._allocated_size = 0

    def get_writer_id(self, segment: int) -> str | None:
        return self._writer_id if segment >= self._first_number else read_writer_id(self._get_path(segment))

    def append(self, record: bytes) -> None:
        """Return once the record is on the disk. If this raises, the record is not in the journal."""
        try:
            self._write(_frame_record(record))
        except OSError as error:
            raise create_storage_error(self.directory, error) from error

    def _write(self, content: bytes) -> None:
        if self._handle is None:
            self._handle = os.open(self._get_path(self._number), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            self._size = self._allocated_size = 0
        if self._ack_handle is None:
            ack_path = self._get_path(self._number).with_suffix(".ack")
            self._ack_handle = os.open(ack_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        if not self._size:
            sync_path(self.directory)
            content = (_MAGIC + self._writer_id.encode()).ljust(_FIRST_RECORD_OFFSET) + content
        end = self._size + len(content)
        if end > self._allocated_size and len(content) < _PREALLOCATION_BYTES // 4:
            # A sync takes half the time if the file does not grow, so preallocate with zeros.
            content += bytes(min(4 * end, _PREALLOCATION_BYTES))
        try:
            written_bytes = 0
            while written_bytes < len(content):
                written_bytes += os.pwrite(
                    self._handle, memoryview(content)[written_bytes:], self._size + written_bytes
                )
            sync_descriptor(self._handle, data_only=True)
            # Not synced: after a power failure it may lag behind the segment, but it is never ahead.
            os.pwrite(self._ack_handle, _pack_header(end, 0), 0)
        except OSError:
            os.ftruncate(self._handle, self._size)
            self._allocated_size = self._size
            raise
        self._size, self._allocated_size = end, max(self._allocated_size, self._size + len(content))

    def seal(self) -> int:
        """End the open segment, and return the number up to which all segments are complete."""
        if self._ack_handle is not None:
            os.close(self._ack_handle)
            self._ack_handle = None
        if self._handle is not None:
            os.close(self._handle)
            self._handle = None
            self._number += 1
        return self._number - 1

    def list_segment_numbers(self) -> list[int]:
        return [int(path.stem) for path in list_segments(self.directory)]

    def read_segment(self, segment: int) -> Iterator[bytes]:
        return read_records(self._get_path(segment))

    def delete_through(self, segment: int) -> None:
        for number in self.list_segment_numbers():
            if number <= segment:
                self._delete(number)

    def _delete(self, segment: int) -> None:
        for suffix in (".ack", ".log"):  # An `.ack` file without its segment would report a loss.
            self._get_path(segment).with_suffix(suffix).unlink(missing_ok=True)

    def _get_path(self, segment: int) -> Path:
        return self.directory / f"{segment:012}.log"


def list_segments(directory: Path) -> list[Path]:
    """Return a journal's segments in order, including any of which only the `.ack` file is left."""
    return sorted(
        {path.with_suffix(".log") for pattern in ("*.log", "*.ack") for path in directory.glob(pattern)}
    )


def _is_drained(path: Path, drained: int, drained_by_writer: Mapping[str, int]) -> bool:
    writer_id = read_writer_id(path)
    if writer_id is None and path.with_suffix(".ack").exists():
        return False  # Its header is lost.
    return int(path.stem) <= (drained if writer_id is None else drained_by_writer.get(writer_id, 0))


def salvage_segment(path: Path) -> int:
    """Cut a damaged segment down to its intact records, and count them."""
    content = path.read_bytes() if path.exists() else b""
    records, offset = [], _FIRST_RECORD_OFFSET
    while offset < len(content):
        if record := _parse_record(content, offset):
            records.append(_frame_record(record))
        offset += len(records[-1]) if record else _RECORD_HEADER.size
    writer_id = read_writer_id(path) or secrets.token_hex(6)
    staged = path.with_suffix(".new")
    staged.write_bytes(b"".join([(_MAGIC + writer_id.encode()).ljust(_FIRST_RECORD_OFFSET), *records]))
    sync_path(staged)
    staged.replace(path)
    path.with_suffix(".ack").unlink(missing_ok=True)
    sync_path(path.parent)
    return len(records)


def read_writer_id(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            match = _WRITER_ID.match(file.read(_FIRST_RECORD_OFFSET))
    except FileNotFoundError:
        return None
    return match[1].decode() if match else None


def _read_acknowledged_size(path: Path) -> int:
    try:
        content = path.with_suffix(".ack").read_bytes()
    except FileNotFoundError:
        return 0
    size = int.from_bytes(content[:8], "little")
    return size if content == _pack_header(size, 0) else 0


def _frame_record(record: bytes) -> bytes:
    return b"".join(
        (_pack_header(len(record), zlib.crc32(record)), record, bytes(-len(record) % _RECORD_HEADER.size))
    )


def read_records(path: Path) -> Iterator[bytes]:
    """Yield a segment's records. A record torn by a crash was never acknowledged, and is skipped."""
    acknowledged_size = _read_acknowledged_size(path)  # First, since a running writer may be appending.
    try:
        content, offset = path.read_bytes(), _FIRST_RECORD_OFFSET
    except FileNotFoundError:
        if path.with_suffix(".ack").exists() and not path.exists():
            raise DamagedFileError(path, "is missing") from None
        raise
    if match := re.match(rb"hushlake journal (\d+)", content[:_FIRST_RECORD_OFFSET]):
        validate_format_version(path, int(match[1]), _FORMAT)
    while True:
        while record := _parse_record(content, offset):
            yield record
            offset += _RECORD_HEADER.size + len(record) + -len(record) % _RECORD_HEADER.size
        if not any(
            _parse_record(content, later_offset)
            for later_offset in range(offset, len(content.rstrip(b"\0")), _RECORD_HEADER.size)
        ):
            if offset < acknowledged_size:
                raise DamagedFileError(path, f"is damaged at byte {offset}, and has lost acknowledged events")
            return
        content = path.read_bytes()  # A running writer may have filled the gap during the first reading.
        if not _parse_record(content, offset):
            raise DamagedFileError(path, f"is damaged at byte {offset}")


def _pack_header(length: int, checksum: int) -> bytes:
    return _RECORD_HEADER.pack(length, zlib.crc32(length.to_bytes(8)), checksum)


def _parse_record(content: bytes, offset: int) -> bytes | None:
    if len(header := content[offset : (start := offset + _RECORD_HEADER.size)]) < _RECORD_HEADER.size:
        return None
    length, _, checksum = _RECORD_HEADER.unpack(header)
    if header != _pack_header(length, checksum):
        return None
    record = content[start : start + length]
    return record if len(record) == length and zlib.crc32(record) == checksum else None
