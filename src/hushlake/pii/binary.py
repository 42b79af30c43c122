"""Extract the text inside bytes, and inside bytes that are written in hex, so that it can be searched."""

import re
import zlib
from contextlib import suppress

import polars as pl

HEX_PATTERN = r'(?:^|")(?:0x|\\{1,2}x)?((?:[0-9a-fA-F]{2}){6,})(?:$|\\?")'
"""A whole cell, or a whole JSON string."""
_MAX_INFLATED_BYTES = 1 << 20
_COMPRESSED_PATTERN = r"^\x1f\x8b|^\x78[\x01\x5e\x9c\xda]"  # gzip or zlib
# Each alternative is so rare in random bytes that hashes and UUIDs are almost never searched.
_TEXT_PATTERN = "|".join(
    (
        r"\w@[\w-]+\.[A-Za-z]{2}",
        r"(?:[0-9][ ()./-]{0,2}){7}",
        r"[A-Z][a-z]+ [A-Z][a-z]{3}",
        r"[A-Z][a-z\xdf-\xff]{2,} [A-Z][a-z\xdf-\xff]{4}",  # Latin-1
        r"[\w ]{4}[ -~]{10}",
        r"(?:[ -~]\x00){6}",  # UTF-16
    )
)
_TEXT = re.compile(_TEXT_PATTERN.encode())
_UTF16_RUN = re.compile(rb"(?:[ -~\xa0-\xff]\x00){5,}[ -~]?")
_ASCII_RUN = re.compile(rb"[ -~]{4,}")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]+")


def find_embedded_texts(cells: pl.Series) -> list[tuple[int, str | bytes, str]]:
    """Return the row, the encoded value and its text, for each binary or hex value that may hold text."""
    if cells.dtype == pl.Binary:
        candidates = cells.to_frame("encoded").with_row_index().with_columns(value="encoded").drop_nulls()
    elif len(rows := cells.str.contains(HEX_PATTERN).arg_true()):
        encoded = pl.col("encoded").str.strip_chars_end('\\"').str.strip_chars_start('"')
        candidates = (
            pl.DataFrame({"index": rows, "encoded": cells.gather(rows).str.extract_all(HEX_PATTERN)})
            .explode("encoded", empty_as_null=False)
            .with_columns(encoded)
            .with_columns(value=pl.col("encoded").str.split("x").list.last().str.decode("hex"))
        )
    else:
        return []
    import pyarrow.compute as pc  # It is slow to import.

    pattern = f"{_TEXT_PATTERN}|{_COMPRESSED_PATTERN}"
    candidates = candidates.filter(
        pl.Series(pc.match_substring_regex(candidates["value"].to_arrow(), pattern))
    )
    return [
        (row, encoded, text) for row, encoded, value in candidates.rows() if (text := _extract_text(value))
    ]


def _extract_text(value: bytes) -> str:
    """The encoding is unknown and a format's own bytes may adjoin the text, so join several decodings."""
    with suppress(zlib.error):
        value = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(value, _MAX_INFLATED_BYTES) or value
    if not _TEXT.search(value):
        return ""
    decodings = (
        value.decode(errors="replace"),
        value.decode("latin-1"),
        b"\n".join(_ASCII_RUN.findall(value)).decode(),
        b"\n".join(_UTF16_RUN.findall(value)).replace(b"\0", b"").decode("latin-1"),
    )
    return _CONTROL.sub("\n", "\n".join(dict.fromkeys(decodings)))
