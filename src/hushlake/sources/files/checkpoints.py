"""Find which files of a source have new rows. Files are identified by content, since names and
times change.
"""

import hashlib
import hmac
import re
import secrets
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from hushlake import pii
from hushlake.catalog.file_names import mask_file_names
from hushlake.errors import HushlakeError
from hushlake.tables import RawBatch, SourceFile
from hushlake.tables.streams import open_bytes
from hushlake.workspace.keys import derive_key

HEAD_SIZE = 4096
_NUMBER_DIGITS = 32


@dataclass(frozen=True)
class FileCheckpoint:
    """How much of a file the lake holds. Its field names are stored. All text but `name` is a keyed
    digest.
    """

    name: str
    """The file's name, masked."""
    path: str
    partition: str
    size: int
    mtime_ns: int
    head: str
    content: str
    length: int
    """The bytes that `content` covers. All three are of the unzipped file, so gzipping it changes nothing."""
    row: int = 0
    """The position of the last row loaded."""
    last_row: str | None = None
    """That row's digest, if its line was not ended, so that a writer may yet lengthen it."""


@dataclass(frozen=True)
class PendingFile:
    """A file with new rows. `source` is the `_source` of its rows, and `checkpoint` covers its
    loaded part.
    """

    file: SourceFile
    source: str
    checkpoint: FileCheckpoint | None


@dataclass
class FileScanResult:
    checkpoints: dict[str, FileCheckpoint]
    pending_files: list[PendingFile] = field(default_factory=list)
    located: dict[str, SourceFile] = field(default_factory=dict)
    """For each source, the file that still starts with what was taken from it."""
    copies: list[SourceFile] = field(default_factory=list)
    rewritten: dict[str, SourceFile] = field(default_factory=dict)
    """Files whose content was replaced, by the source that had their path."""

    def to_state(self) -> dict[str, Any]:
        return {source: dict(vars(checkpoint)) for source, checkpoint in self.checkpoints.items()}


class FileCheckpoints:
    def __init__(self, key: bytes, stored: Mapping[str, Any], *, is_upsert: bool = False) -> None:
        """With `is_upsert`, a later file may repeat an earlier one's content, to restore its values."""
        self._is_upsert = is_upsert
        self._key = derive_key(key, "bookmarks")
        self._checkpoints = {source: FileCheckpoint(**checkpoint) for source, checkpoint in stored.items()}

    def scan(
        self, files: Iterable[SourceFile], is_ready: Callable[[SourceFile], bool] = lambda _: True
    ) -> FileScanResult:
        """Match files to checkpoints. Only a file whose name, size or modification time is new is opened."""
        scan_result = FileScanResult(dict(self._checkpoints))
        by_path = {
            checkpoint.path: source for source, checkpoint in self._checkpoints.items() if checkpoint.path
        }
        changed, busy = [], set()
        for file in files:
            source = by_path.get(self.hash_value(file.name))
            if source and (self._checkpoints[source].size, self._checkpoints[source].mtime_ns) == (
                file.size,
                file.mtime_ns,
            ):
                scan_result.located[source] = file
            elif file.size and is_ready(file):
                changed.append((file, source))
            elif source and file.size:
                busy.add(source)
        # A file at its original path gets its checkpoint before a copy of it can.
        moved = [
            (file, path_source)
            for file, path_source in changed
            if not (path_source and self._assign_checkpoint(scan_result, file, [path_source]))
        ]
        orphans: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for source, checkpoint in sorted(self._checkpoints.items(), key=lambda item: -item[1].length):
            if source not in scan_result.located and source not in busy:
                orphans[min(checkpoint.length, HEAD_SIZE)][checkpoint.head].append(source)
        unclaimed = []
        for file, path_source in moved:
            start = read_head(file)
            candidates = [
                s
                for n, heads in orphans.items()
                if n <= len(start)
                for s in heads.get(self.hash_value(start[:n]), ())
                if not self._is_later_version(file, path_source, self._checkpoints[s])
            ]
            if not self._assign_checkpoint(scan_result, file, candidates):
                unclaimed.append((file, path_source, self.hash_value(start)))
        grown = [
            (pending_file.file, self.hash_value(read_head(pending_file.file)))
            for pending_file in scan_result.pending_files
            if unclaimed
        ]
        # Only files that start alike are read to their ends.
        starts = Counter(
            [*(m.head for m in self._checkpoints.values()), *(entry[-1] for entry in (*grown, *unclaimed))]
        )
        # The length tells a file that cannot be read from an empty one.
        sources_by_content: dict[tuple[str, str, int], str | None] = {
            (m.partition, m.content, m.length): s for s, m in self._checkpoints.items()
        }
        sources_by_content |= {
            (self._hash_partition(f), *self._hash_content(f)): None for f, head in grown if starts[head] > 1
        }
        originals: dict[tuple[str, str, int], FileCheckpoint | SourceFile] = {
            (m.partition, m.content, m.length): m for m in self._checkpoints.values()
        }
        if self._is_upsert:
            unclaimed.sort(key=lambda entry: _split_numbers(entry[0].name))
        for file, path_source, head in unclaimed:
            if path_source and path_source not in scan_result.located:
                scan_result.checkpoints[path_source] = replace(scan_result.checkpoints[path_source], path="")
                scan_result.rewritten[path_source] = file
            content = (
                self._hash_partition(file),
                *(self._hash_content(file) if starts[head] > 1 else ("", 0)),
            )
            if (
                not content[1]
                or content not in sources_by_content
                or (content in originals and self._is_later_version(file, path_source, originals[content]))
            ):
                sources_by_content[content], originals[content] = None, file
                scan_result.pending_files.append(PendingFile(file, _create_source_id(), None))
                continue
            scan_result.copies.append(file)
            # The copy of a file that is itself new gets its checkpoint in the next scan.
            if original_source := sources_by_content[content]:
                scan_result.checkpoints[copy := _create_source_id()] = self._move_checkpoint(
                    self._checkpoints[original_source], file
                )
                scan_result.located[copy] = file
        files_by_content = {
            (scan_result.checkpoints[s].partition, scan_result.checkpoints[s].content): f
            for s, f in scan_result.located.items()
        }
        for source, checkpoint in self._checkpoints.items():
            if (
                source not in scan_result.located
                and (checkpoint.partition, checkpoint.content) in files_by_content
            ):
                scan_result.located[source] = files_by_content[
                    checkpoint.partition, checkpoint.content
                ]  # A copy outlives it.
        get_order = _split_numbers if self._is_upsert else str
        scan_result.pending_files.sort(key=lambda pending_file: get_order(pending_file.file.name))
        return scan_result

    def _is_later_version(
        self, file: SourceFile, path_source: str | None, original: FileCheckpoint | SourceFile
    ) -> bool:
        """Return whether `file` overwrote a loaded file, or follows `original` in a numbered series."""
        if not self._is_upsert:
            return False
        if isinstance(original, FileCheckpoint) and file.mtime_ns <= original.mtime_ns:
            return False  # It was renamed, or copied with its time.
        parts, original_parts = _split_numbers(file.name), _split_numbers(original.name)
        return path_source is not None or (parts[::2] == original_parts[::2] and parts > original_parts)

    def _assign_checkpoint(
        self, scan_result: FileScanResult, file: SourceFile, sources: Sequence[str]
    ) -> bool:
        """Assign to `file` the first of these sources' checkpoints whose content is a prefix of the file."""
        for source in sources:
            checkpoint = self._checkpoints[source]
            if source in scan_result.located or checkpoint.partition != self._hash_partition(file):
                continue
            content, length = self._hash_content(file, checkpoint.length)
            if content == checkpoint.content:
                scan_result.located[source] = file
                if length > checkpoint.length:
                    scan_result.pending_files.append(PendingFile(file, source, checkpoint))
                else:
                    scan_result.checkpoints[source] = self._move_checkpoint(checkpoint, file)
                return True
        return False

    def is_extension(self, file: SourceFile, checkpoint: FileCheckpoint) -> bool:
        """Return whether `file` consists of the content that `checkpoint` covers, a line end, and more."""
        if checkpoint.partition != self._hash_partition(file) or self._hash_content(
            file, checkpoint.length
        ) != (
            checkpoint.content,
            checkpoint.length + 1,
        ):
            return False
        with open_bytes(file) as stream:
            remaining = checkpoint.length - 1
            while remaining > 0 and (block := stream.read(min(remaining, 1 << 22))):
                remaining -= len(block)
            return not set(stream.read(2)).isdisjoint(b"\r\n")

    def create_checkpoint(self, file: SourceFile, last: RawBatch | None) -> FileCheckpoint:
        """Return the checkpoint of a file that has been read to its end. `last` is its last batch."""
        row = get_last_position(last) if last else 0
        is_unterminated = last is not None and (last.open_ended or last.rows[-1:].to_list() != [row])
        return FileCheckpoint(
            "",
            self.hash_value(file.name),
            self._hash_partition(file),
            file.size,
            file.mtime_ns,
            self.hash_value(read_head(file)),
            *self._hash_content(file),
            row,
            self.hash_row(last, row) if last and is_unterminated else None,
        )

    def hash_row(self, batch: RawBatch, row: int) -> str:
        cells = batch.frame.filter(batch.rows == row).to_dicts()
        return self.hash_value(
            repr([{name: v for name, v in row_values.items() if v is not None} for row_values in cells])
        )

    def _move_checkpoint(self, checkpoint: FileCheckpoint, file: SourceFile) -> FileCheckpoint:
        path = self.hash_value(file.name)
        name = checkpoint.name if path == checkpoint.path else ""
        return replace(checkpoint, name=name, path=path, size=file.size, mtime_ns=file.mtime_ns)

    def _hash_content(self, file: SourceFile, limit: int = sys.maxsize) -> tuple[str, int]:
        """Return the digest of the first `limit` bytes, and the bytes read: over `limit` if the file is
        longer.
        """
        content, length = hashlib.sha256(), 0
        # Damaged gzip counts as going on, and is refused by name when its rows are read.
        with suppress(HushlakeError), open_bytes(file) as stream:
            while block := stream.read(min(limit - length, 1 << 22)):
                content.update(block)
                length += len(block)
            return self.hash_value(content.digest()), length + len(stream.read(1))
        return self.hash_value(content.digest()), length + 1

    def _hash_partition(self, file: SourceFile) -> str:
        return self.hash_value(repr(file.partitions))[:8] if file.partitions else ""

    def hash_value(self, value: str | bytes) -> str:
        content = value.encode(errors="surrogateescape") if isinstance(value, str) else value
        return hmac.digest(self._key, content, "sha256")[:16].hex()

    def assign_names(
        self, scan_result: FileScanResult, files: Sequence[SourceFile], detector: pii.Detector
    ) -> None:
        """Set the masked file name of each new or moved checkpoint."""
        unnamed_sources = {
            checkpoint.path: source
            for source, checkpoint in scan_result.checkpoints.items()
            if not checkpoint.name and checkpoint.path
        }
        unnamed_files = (
            [file for file in files if self.hash_value(file.name) in unnamed_sources]
            if unnamed_sources
            else []
        )
        for file, name in zip(unnamed_files, mask_file_names(unnamed_files, detector), strict=True):
            source = unnamed_sources[self.hash_value(file.name)]
            scan_result.checkpoints[source] = replace(scan_result.checkpoints[source], name=name)


def get_last_position(batch: RawBatch) -> int:
    return max([0, *batch.rows[-1:].to_list(), *(bad.row for bad in batch.bad)])


def validate_no_rewrites(scan_result: FileScanResult, table: str, detector: pii.Detector) -> None:
    if changed := [file for file in scan_result.rewritten.values() if file not in scan_result.copies]:
        raise HushlakeError(
            f"{', '.join(mask_file_names(changed[:5], detector))} changed after it was loaded, and not "
            "only by growing. "
            f"Table {table!r} has no `id`, so old rows cannot be told from new ones. "
            "Restore the file and put new rows in a new one, or set `id` to a column that names each event. "
            "If you only fixed rejected rows, use `hushlake run --retry`."
        )


def read_head(file: SourceFile) -> bytes:
    with suppress(HushlakeError), open_bytes(file) as stream:
        return stream.read(HEAD_SIZE)
    return b""


def _split_numbers(name: str) -> list[str]:
    """Return alternating texts and padded numbers, so that "part-9" sorts before "part-10"."""
    parts = re.split("([0-9]+)", name)
    return [part.zfill(_NUMBER_DIGITS) if index % 2 else part for index, part in enumerate(parts)]


def _create_source_id() -> str:
    return "f" + secrets.token_hex(8)
