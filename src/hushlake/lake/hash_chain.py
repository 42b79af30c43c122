"""An append-only, hash-chained file of JSON lines.

A line holds an entry, a hash of the previous hash and that entry, and a seal, which is an HMAC of that hash.
A writer without the key leaves the seal empty, and the next sealed entry authenticates its line too. A
separate head file holds the sealed position of the last sealed entry, so truncation of the log is detectable.
"""

import fcntl
import hashlib
import hmac
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from hushlake.lake.directory import sync_descriptor, sync_path, translate_storage_errors
from hushlake.lake.formats import validate_format_version

FORMAT = 1
_LINE = re.compile(rb'\{"entry":(\{.*\}),"hash":"([0-9a-f]{32})","seal":"([0-9a-f]{32}|)"\}\n')
_VERSION = re.compile(rb'\{"entry":\{"v":(\d{1,9}),')
_VERSION_SCAN_BYTES = 1 << 15  # a writer scans this much of the log's end for entries in a newer format
_HEAD = re.compile(rb"(\d{15}) (\d{15}) ([0-9a-f]{32}) ([0-9a-f]{32})\n")


class ChainPosition(NamedTuple):
    number: int = 0
    end: int = 0
    """The size of the log in bytes, including this entry."""
    hash: bytes = b"0" * 32


@dataclass
class VerificationResult:
    entries: int = 0
    unsealed: int = 0
    """The number of trailing entries written without the key, which no later seal authenticates yet."""
    anchor: str = ""
    """The last entry's number and hash. Stored elsewhere, it proves that no entry up to it was removed."""
    problems: list[str] = field(default_factory=list)


class HashChain:
    def __init__(self, directory: Path, key: bytes | None) -> None:
        self.log, self._head, self._key = directory / "log.jsonl", directory / "head", key

    @property
    def has_head(self) -> bool:
        """Whether the head file exists, which means that a writer with the key has appended."""
        return self._head.exists()

    def append(self, entry: dict[str, Any]) -> None:
        """Append and sync `entry`. After a kill its line is complete or torn, and a torn line is ignored."""
        with translate_storage_errors(self.log), self._open_locked() as log:
            head = self._read_head()
            last, size = head or ChainPosition(), os.fstat(log).st_size
            for version in _VERSION.findall(
                os.pread(log, _VERSION_SCAN_BYTES, max(size - _VERSION_SCAN_BYTES, 0))
            ):
                self._check_version(int(version))
            # Lines after the head were written without the key, or by a process killed before updating it.
            tail = os.pread(log, size - last.end, last.end) if size > last.end else b""
            torn_bytes = len(tail) - tail.rfind(b"\n") - 1
            if torn_bytes:
                os.ftruncate(log, size := size - torn_bytes)
            for match in filter(None, map(_LINE.fullmatch, tail.splitlines(keepends=True))):
                if match[2] == _hash_entry(last.hash, match[1]):
                    last = ChainPosition(last.number + 1, 0, match[2])
                    if match[3] and head is None and self._key:
                        entry = entry | {"head_lost": True}
            if head is None and not entry.get("head_lost"):
                self._write_head(ChainPosition())
                sync_path(self.log.parent)
            body = json.dumps(
                {"v": FORMAT, "n": last.number + 1, **entry}, separators=(",", ":"), default=str
            )
            digest = _hash_entry(last.hash, body.encode())
            line = b'{"entry":%b,"hash":"%b","seal":"%b"}\n' % (
                body.encode(),
                digest,
                self._compute_seal(digest),
            )
            if size and os.pread(log, 1, size - 1) != b"\n":
                line = b"\n" + line
            written_bytes = 0
            while written_bytes < len(line):  # A nearly full disk accepts a partial write before it fails.
                written_bytes += os.write(log, line[written_bytes:])
            sync_descriptor(log, data_only=True)
            self._write_head(ChainPosition(last.number + 1, size + len(line), digest))

    def read_entries(self) -> Iterator[dict[str, Any]]:
        """Yield every parseable entry with a `sealed` flag, without verifying the chain."""
        for match in filter(None, map(_LINE.fullmatch, self._read_lines())):
            if entry := self._parse(match[1]):
                yield entry | {"sealed": bool(match[3])}

    def verify(self, anchor: str | None = None) -> VerificationResult:
        # Read the head first, so that it cannot be ahead of the lines that are read.
        head, result, last = self._read_head_locked(), VerificationResult(), ChainPosition()
        problems, seen_hashes, sealed = result.problems, {ChainPosition().hash}, False
        for line_number, line in enumerate(self._read_lines(), 1):
            match = _LINE.fullmatch(line)
            entry = self._parse(match[1]) if match else None
            if not match or not entry:
                problems.append(f"Line {line_number} is not an entry.")
                continue
            number = entry["n"]
            if number != last.number + 1:
                problems.append(f"Entry {number} follows entry {last.number}: some were removed or moved.")
            elif match[2] != _hash_entry(last.hash, match[1]) or match[3] not in (
                b"",
                self._compute_seal(match[2]),
            ):
                problems.append(f"Entry {number} was edited.")
            if entry.get("head_lost"):
                problems.append(f"The head was lost before entry {number}, so entries may be missing there.")
            last, sealed = ChainPosition(number, 0, match[2]), sealed or bool(match[3])
            seen_hashes.add(last.hash)
            result.entries += 1
            result.unsealed = 0 if match[3] else result.unsealed + 1
        if head is None and (sealed or self._head.exists()):
            problems.append(f"{self._head} is missing or edited, so the log's end may have been cut off.")
        elif head and head.hash not in seen_hashes:
            problems.append(f"The log had {head.number} entries, and no longer holds the last of them.")
        if anchor is not None and anchor.rpartition(":")[2].encode() not in seen_hashes:
            problems.append("The log does not hold the entry that the anchor names.")
        result.anchor = f"{last.number}:{last.hash.decode()}"
        return result

    @contextmanager
    def _open_locked(self) -> Iterator[int]:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        log = os.open(self.log, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        try:
            fcntl.flock(log, fcntl.LOCK_EX)
            yield log
        finally:
            os.close(log)

    def _read_lines(self) -> Iterator[bytes]:
        if self.log.exists():
            with self.log.open("rb") as file:
                yield from (line for line in file if line.endswith(b"\n"))

    def _parse(self, body: bytes) -> dict[str, Any] | None:
        try:
            entry: dict[str, Any] = json.loads(body)
        except ValueError:
            return None
        if not (isinstance(entry.get("n"), int) and isinstance(entry.get("v"), int)):
            return None
        self._check_version(entry["v"])
        return entry

    def _check_version(self, version: int) -> None:
        validate_format_version(self.log, version, FORMAT)

    def _compute_seal(self, content: bytes) -> bytes:
        return hmac.digest(self._key, content, "sha256")[:16].hex().encode() if self._key else b""

    def _read_head_locked(self) -> ChainPosition | None:
        if not self.log.exists():
            return self._read_head()
        with self.log.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            return self._read_head()

    def _read_head(self) -> ChainPosition | None:
        match = _HEAD.fullmatch(self._head.read_bytes()) if self._head.exists() else None
        if not match or (self._key and match[4] != self._compute_seal(match[0][: match.start(4)])):
            return None
        return ChainPosition(int(match[1]), int(match[2]), match[3])

    def _write_head(self, position: ChainPosition) -> None:
        """Overwrite the head with one small write, which a kill cannot tear. Only the first is synced: it may
        lag.
        """
        if not self._key:
            return
        text = b"%015d %015d %b " % position
        path = self._head if position.number else self._head.with_suffix(".new")
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(text + self._compute_seal(text) + b"\n")
        if not position.number:
            sync_path(path)
            path.replace(self._head)


def _hash_entry(previous_hash: bytes, body: bytes) -> bytes:
    return hashlib.sha256(previous_hash + body).hexdigest()[:32].encode()
