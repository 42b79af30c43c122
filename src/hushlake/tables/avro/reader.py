"""Read an Avro object container file, some blocks at a time."""

import bz2
import lzma
import zlib
from collections.abc import Iterator
from compression import zstd
from typing import IO, Any

import numpy as np
import pyarrow as pa

from hushlake.errors import HushlakeError
from hushlake.tables.avro.buffer import AvroBuffer
from hushlake.tables.avro.columns import decode_rows
from hushlake.tables.avro.schema import AvroSchema
from hushlake.tables.batches import RawBatch
from hushlake.tables.options import ReadOptions
from hushlake.tables.streams import check_compression_ratio, read_varint

MAX_BLOCK_BYTES = 256 << 20
_BATCH_BYTES, _BATCH_ROWS = 16 << 20, 250_000
_SYNC_BYTES = 16
_DECOMPRESSORS: dict[str, Any] = {
    "deflate": lambda: zlib.decompressobj(-zlib.MAX_WBITS),
    "bzip2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
    "zstandard": zstd.ZstdDecompressor,
}
_CORRUPT_FILE_MESSAGE = "it is not Avro, or it is cut short or damaged. Copy the file again."
_BLOCK_SIZE_MESSAGE = f"it has an Avro block of over {MAX_BLOCK_BYTES >> 20} MB, which is the limit."


class AvroReader:
    def __init__(self, stream: IO[bytes], options: ReadOptions) -> None:
        self._stream, self.options = stream, options
        if stream.read(4) != b"Obj\x01":
            raise HushlakeError(_CORRUPT_FILE_MESSAGE)
        metadata: dict[bytes, bytes] = {}
        while count := self._read_long():
            if count < 0:
                self._read_long()
            metadata |= {self._read_bytes(): self._read_bytes() for _ in range(abs(count))}
        self._sync_marker = self._read_exactly(_SYNC_BYTES)
        self._schema = AvroSchema(metadata.get(b"avro.schema", b""))
        self._codec = metadata.get(b"avro.codec", b"null").decode("latin-1")
        if self._codec not in (codecs := ("null", "snappy", *_DECOMPRESSORS)):
            raise HushlakeError(f"its Avro codec is none of {', '.join(codecs)}. Write it with one of those.")

    def iter_batches(self) -> Iterator[RawBatch]:
        first_row = 1
        for data, row_count in self._iter_block_groups():
            buffer = AvroBuffer(self._schema, np.frombuffer(data, np.uint8))
            # Rows have no delimiter, so a malformed one hides where the next starts.
            if row_count > len(data) or (starts := buffer.split_block(row_count)) is None:
                raise HushlakeError(_CORRUPT_FILE_MESSAGE)
            rows, parse_nested = np.arange(row_count) + first_row, self.options.parses_nested_json
            yield decode_rows(self._schema, buffer, starts, rows, parse_nested=parse_nested)
            first_row += row_count

    def _iter_block_groups(self) -> Iterator[tuple[bytes, int]]:
        """Yield the content of consecutive blocks and its row count. A file without rows yields once."""
        blocks, row_count, byte_count, total_bytes = list[bytes](), 0, 0, 0
        while first_byte := self._stream.read(1):
            if row_count >= _BATCH_ROWS or byte_count >= _BATCH_BYTES:
                yield b"".join(blocks), row_count
                blocks, row_count, byte_count = [], 0, 0
            block_rows, block = self._read_long(first_byte), self._read_bytes()
            if block_rows < 0 or self._read_exactly(_SYNC_BYTES) != self._sync_marker:
                raise HushlakeError(_CORRUPT_FILE_MESSAGE)
            blocks.append(block := self._decompress(block))
            row_count, byte_count = row_count + block_rows, byte_count + len(block)
            check_compression_ratio(self._stream.tell(), total_bytes := total_bytes + len(block))
        yield b"".join(blocks), row_count

    def _decompress(self, block: bytes) -> bytes:
        if self._codec == "null":
            return block
        try:
            if self._codec == "snappy":
                return _decompress_snappy(block)
            decompressor = _DECOMPRESSORS[self._codec]()
            content: bytes = decompressor.decompress(block, MAX_BLOCK_BYTES)
        except OSError, ValueError, zlib.error, lzma.LZMAError, zstd.ZstdError:
            raise HushlakeError(_CORRUPT_FILE_MESSAGE) from None
        if len(content) == MAX_BLOCK_BYTES:
            raise HushlakeError(_BLOCK_SIZE_MESSAGE)
        return content

    def _read_long(self, first_byte: bytes = b"") -> int:
        encoded = first_byte or self._read_exactly(1)
        while encoded[-1] > 127:
            if len(encoded) == 10:
                raise HushlakeError(_CORRUPT_FILE_MESSAGE)
            encoded += self._read_exactly(1)
        bits = read_varint(encoded, 0)[0]
        return bits >> 1 ^ -(bits & 1)

    def _read_bytes(self) -> bytes:
        return self._read_exactly(self._read_long())

    def _read_exactly(self, size: int) -> bytes:
        if size > MAX_BLOCK_BYTES:
            raise HushlakeError(_BLOCK_SIZE_MESSAGE)
        if size < 0 or len(content := self._stream.read(size)) < size:
            raise HushlakeError(_CORRUPT_FILE_MESSAGE)
        return content


def _decompress_snappy(block: bytes) -> bytes:
    """Snappy data starts with its uncompressed size. Avro appends the CRC-32 of the uncompressed data."""
    if (size := read_varint(block, 0)[0]) > MAX_BLOCK_BYTES:
        raise HushlakeError(_BLOCK_SIZE_MESSAGE)
    content: bytes = pa.decompress(block[:-4], size, "snappy", asbytes=True)
    if zlib.crc32(content) != int.from_bytes(block[-4:]):
        raise HushlakeError(_CORRUPT_FILE_MESSAGE)
    return content
