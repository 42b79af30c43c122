"""Encrypted temporary storage for buckets of rows, unreadable after the process exits."""

import os
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from hushlake.engines.batching import BucketChunk
from hushlake.errors import HushlakeError


class Spill:
    """An unlinked temporary file, which the operating system frees even after `kill -9`.

    It is encrypted with a key that exists only in memory, so the freed blocks hold no readable values.
    """

    def __init__(self, chunks: Iterable[BucketChunk]) -> None:
        self._cipher = AESGCM(AESGCM.generate_key(128))
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._extents: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for bucket, packed in chunks:
            start = self._file.tell()
            try:
                length = self._file.write(self._cipher.encrypt(start.to_bytes(12), packed, None))
                self._file.flush()
            except OSError as error:
                raise HushlakeError(
                    f"Cannot spill rows to {tempfile.gettempdir()}: {error.strerror}. "
                    "Set TMPDIR to a directory with enough free space."
                ) from None
            self._extents[bucket].append((start, length))

    @property
    def sizes(self) -> dict[int, int]:
        """The bytes in each bucket, in the buckets' order."""
        return {
            bucket: sum(length for _, length in self._extents[bucket]) for bucket in sorted(self._extents)
        }

    def read(self, bucket: int) -> Iterator[bytes]:
        for start, length in self._extents[bucket]:
            yield self._cipher.decrypt(start.to_bytes(12), os.pread(self._file.fileno(), length, start), None)
