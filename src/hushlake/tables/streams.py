"""Decompress and decode a file to UTF-8, block by block."""

import codecs
import gzip
import io
import json
import re
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from hushlake.errors import HushlakeError
from hushlake.tables.files import SourceFile

HEAD_BYTES = 1 << 16
MAX_TEXT_BYTES = 64 << 20
MAX_COMPRESSION_RATIO = 500
_UNCHECKED_BYTES = 32 << 20
_DECOMPOSED_LETTER = re.compile(rb"[A-Za-z](?:\xcc[\x80-\xbf]|\xcd[\x80-\xaf])+")


@contextmanager
def open_bytes(file: SourceFile) -> Iterator[IO[bytes]]:
    """Open `file` as a binary stream, decompressed if its magic bytes are those of gzip."""
    with file.open() as raw_stream, decompress_if_gzip(raw_stream) as stream:
        yield stream


@contextmanager
def decompress_if_gzip(raw_stream: IO[bytes]) -> Iterator[IO[bytes]]:
    is_gzip = raw_stream.read(2) == b"\x1f\x8b"
    raw_stream.seek(0)
    if not is_gzip:
        yield raw_stream
        return
    try:
        yield cast(IO[bytes], _BoundedGzipFile(raw_stream))
    except EOFError, zlib.error, gzip.BadGzipFile:
        raise HushlakeError("its gzip data is cut short or damaged. Copy the file again.") from None


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Return the unsigned base-128 integer at `position`, and the position after it."""
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, position + index + 1
    raise ValueError("the varint is truncated or has over 10 bytes")


def check_compression_ratio(compressed_size: int, uncompressed_size: int) -> None:
    if uncompressed_size > max(_UNCHECKED_BYTES, compressed_size * MAX_COMPRESSION_RATIO):
        raise HushlakeError(
            f"it expands to over {MAX_COMPRESSION_RATIO} times its size, which is the limit. "
            "If that is right, give it as CSV that is not compressed."
        )


class _BoundedGzipFile(gzip.GzipFile):
    def __init__(self, raw_stream: IO[bytes]) -> None:
        super().__init__(fileobj=raw_stream, mode="rb")
        self._raw_stream = raw_stream

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(1 << 20), b""))
        block = super().read(size)
        check_compression_ratio(self._raw_stream.tell(), self.tell())
        return block


def read_text(path: Path) -> str:
    """Return the text of a small Unicode file, such as settings, SQL or a key."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
        if len(data) > MAX_TEXT_BYTES:
            raise HushlakeError(f"{path} has over {MAX_TEXT_BYTES >> 20} MB, which is the limit.")
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeError:
        raise HushlakeError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except FileNotFoundError:
        raise HushlakeError(f"There is no file {path}.") from None
    except OSError as error:
        raise HushlakeError(f"Cannot read {path}: {error.strerror}.") from None


class Utf8Stream:
    """Transcodes a stream to UTF-8 blocks. Without `encoding`, only Unicode encodings are detected.

    With an explicit `encoding`, undecodable bytes stay invalid in the output, so that only their row is
    rejected.
    """

    def __init__(self, stream: IO[bytes], encoding: str | None) -> None:
        self._encoding = codecs.lookup(encoding or json.detect_encoding(stream.read(4))).name
        errors = "surrogateescape" if encoding else "strict"
        self._decoder = codecs.getincrementaldecoder(self._encoding)(errors)
        self._stream, self._is_at_start = stream, True
        stream.seek(0)

    def read(self, size: int) -> bytes:
        """Return about `size` bytes, extended to a nearby line end. Return no bytes at the end of
        the stream.
        """
        block = self._stream.read(size)
        if not block.endswith(b"\n"):
            block += self._stream.readline(HEAD_BYTES)
        block = self._as_utf8(block)
        if self._is_at_start:
            block, self._is_at_start = block.removeprefix(codecs.BOM_UTF8), False
        # macOS writes decomposed accents (NFD), which would give one name two distinct values.
        return _DECOMPOSED_LETTER.sub(_compose_letter, block) if b"\xcc" in block else block

    def _as_utf8(self, block: bytes) -> bytes:
        is_utf8, pending_bytes = self._encoding.startswith("utf-8"), self._decoder.getstate()[0]
        if not block:  # A truncated character invalidates only the last row, which may be incomplete.
            self._decoder.reset()
            return b"\xff" if pending_bytes and not is_utf8 else b""
        if is_utf8 and not pending_bytes and block.isascii():
            return block
        try:
            text = self._decoder.decode(block)
        except UnicodeError:
            raise HushlakeError(
                f"it is not {self._encoding.removesuffix('-sig')} text. Name its encoding with --encoding "
                "(encoding= in Python and hushlake.toml): Excel on a Western Windows saves cp1252. "
                "If only some rows are damaged, name utf-8, and they become bad rows."
            ) from None
        return block if is_utf8 else text.encode("utf-8", "surrogatepass")


def _compose_letter(match: re.Match[bytes]) -> bytes:
    return unicodedata.normalize("NFC", match[0].decode()).encode()
