"""Recognize file formats that cannot be read, so that the error names the format and the fix."""

import re
from typing import IO

from hushlake.errors import HushlakeError

_UNPACK_HINT = "Unpack it first, or compress it with gzip."
_CONVERT_HINT = "Convert it to Parquet, CSV or JSON Lines."
_HEAD_BYTES = 512
# Each entry: the format, a pattern of the first bytes, and the fix.
_SIGNATURES = (
    ("an xls workbook or an Office file with a password", rb"\xd0\xcf\x11\xe0", "Save it as xlsx or CSV."),
    ("an OpenDocument file", rb"PK\x03\x04.{26}mimetype", "Save it as xlsx or CSV."),
    ("a PDF file", rb"%PDF-", _CONVERT_HINT),
    ("an image", rb"\x89PNG|\xff\xd8\xff", "Move it out of the source."),
    ("a Zstandard file", rb"\x28\xb5\x2f\xfd", _UNPACK_HINT),
    ("a bzip2 file", rb"BZh\d1AY", _UNPACK_HINT),
    ("an xz file", rb"\xfd7zXZ", _UNPACK_HINT),
    ("a Snappy file", rb"\xff\x06\x00\x00sNaPpY|\x82SNAPPY\x00", _UNPACK_HINT),
    ("an LZ4 file", rb"\x04\x22\x4d\x18", _UNPACK_HINT),
    ("an LZO file", rb"\x89LZO", _UNPACK_HINT),
    ("a 7z archive", rb"7z\xbc\xaf\x27\x1c", _UNPACK_HINT),
    ("a RAR archive", rb"Rar!\x1a\x07", _UNPACK_HINT),
    ("a tar archive", rb".{257}ustar(?:\x00|  \x00)", "Unpack it first."),
    ("an Arrow IPC file", rb"ARROW1\x00", _CONVERT_HINT),
    ("a Hadoop sequence file", rb"SEQ\x06", _CONVERT_HINT),
    ("a SQLite database", rb"SQLite format 3\x00", _CONVERT_HINT),
    ("an encrypted Parquet file", rb"PARE\x15", "Decrypt it first."),
    ("a PGP message", rb"-----BEGIN PGP MESSAGE", "Decrypt it first."),
)
# Hadoop's codecs and Brotli write no signature.
_CODECS_BY_EXTENSION = {"snappy": "Snappy", "lz4": "LZ4", "deflate": "zlib", "br": "Brotli"}
_SELF_DESCRIBING = (b"PAR1", b"ORC", b"Obj\x01")  # Their names may end with their internal codec.


def check_file_format(stream: IO[bytes], name: str) -> None:
    """Raise if the stream is in a known format that has no reader. Leave its position at 0."""
    head = stream.read(_HEAD_BYTES)
    for description, signature, fix in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            raise HushlakeError(f"it is {description}, which is not supported. {fix}")
    codec = _CODECS_BY_EXTENSION.get(name.lower().rpartition(".")[2])
    if codec and not head.startswith(_SELF_DESCRIBING) and re.search(rb"[\x00-\x08\x0e-\x19]", head):
        raise HushlakeError(f"it is a {codec} file, which is not supported. {_UNPACK_HINT}")
    stream.seek(0)
