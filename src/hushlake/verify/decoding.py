"""Undo the encodings that can hide a value in a stored cell.

This repeats a job that `hushlake.pii` also does, on purpose, and must import nothing from it: a check
that shared the masker's decoder would miss exactly what the masker misses. It needs no offsets, so it
can stay simple.
"""

import base64
import html
import quopri
import re
import unicodedata
from collections.abc import Callable, Iterator
from urllib.parse import unquote

import polars as pl

_MAX_DEPTH = 3
_DIGIT_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_DIGIT_WORD = "|".join(_DIGIT_WORDS)
_BASE64_RUN = re.compile(r"[A-Za-z0-9+/_-]{12,}(?:\r?\n[A-Za-z0-9+/_-]+)*")
_PRINTABLE_RUN = re.compile(r"[^\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ufffd]{9,}")


def _decode_html(text: str) -> str:
    return html.unescape(re.sub(_INLINE_TAG, "", text))


def _decode_escapes(text: str) -> str:
    text = re.sub(r"\\(?:u00|x)([0-9a-fA-F]{2})|\\u([0-9a-cA-Ce-fE-F][0-9a-fA-F]{3})", _to_character, text)
    return re.sub(r"\\[nrt]", " ", text)


def _to_character(match: re.Match[str]) -> str:
    return chr(int(match[1] or match[2], 16))


def _decode_url(text: str) -> str:
    return unquote(re.sub(r"(?<=[0-9])\+(?=[0-9])", " ", text))


def _decode_quoted_printable(text: str) -> str:
    return quopri.decodestring(text.encode()).decode(errors="replace")


def _normalize_unicode(text: str) -> str:
    return re.sub(r"[^\x00-\x7f]", _fold_character, unicodedata.normalize("NFKC", text))


def _fold_character(match: re.Match[str]) -> str:
    category = unicodedata.category(match[0])
    if category == "Nd":
        return str(unicodedata.decimal(match[0]))
    return {"Cf": "", "Pd": "-"}.get(category, match[0])


def _decode_spoken_digits(text: str) -> str:
    pattern = rf"(?i)\b({_DIGIT_WORD})\b(?:[ ,-]+(?=(?:{_DIGIT_WORD})\b))?"
    return re.sub(pattern, lambda match: str(_DIGIT_WORDS.index(match[1].lower())), text, flags=re.ASCII)


def _decode_base64(text: str) -> str:
    """Return only the decoded text. A run can start inside a URL or a word, so try every alignment."""
    runs = ("".join(run.split()) for run in _BASE64_RUN.findall(text))
    aligned = (run[offset:] for run in runs for offset in range(4))
    blocks = (
        base64.b64decode(
            run[: len(run) - (len(run) % 4 == 1)].replace("-", "+").replace("_", "/")
            + "=" * (-len(run) % 4 % 3)
        )
        for run in aligned
    )
    return "\n".join(
        run for block in blocks for run in _PRINTABLE_RUN.findall(block.decode(errors="replace"))
    )


def _decode_hex(text: str) -> str:
    return "\n".join(bytes.fromhex(run).decode() for run in re.findall(_HEX_TEXT, text))


_INLINE_TAG = r"</?(?:b|i|u|em|strong|span|wbr)\b[^<>]{0,80}>"
_HEX_TEXT = r"(?:[2-7][0-9a-fA-F]){12,}"
# The base64 of nine ASCII bytes: each group of four characters has three bits that are zero.
_BASE64_TEXT = r"(?:[C-Za-f][A-HQ-Xg-nw-z0-3][ABEFIJMNQRUVYZcdghklopstwx014589][A-Za-z0-9+/_-]){3}"
_DECODERS: tuple[tuple[str, Callable[[str], str]], ...] = (
    (rf"&#?[0-9A-Za-z]+;|&nbsp|{_INLINE_TAG}", _decode_html),
    (r"\\(?:[ux][0-9a-fA-F]{2}|[nrt])", _decode_escapes),
    (r"%[0-9a-fA-F]{2}|[0-9]\+[0-9]", _decode_url),
    (r"=(?:[0-9A-F]{2}|\r?\n)", _decode_quoted_printable),
    (r"[\p{Cf}\p{Zs}\p{Nd}\p{Pd}\x{ff00}-\x{ffef}--\x00-\x7f]", _normalize_unicode),
    (rf"(?i-u:(?:(?:{_DIGIT_WORD})[ ,-]+){{3}})", _decode_spoken_digits),
    (_BASE64_TEXT, _decode_base64),
    (_HEX_TEXT, _decode_hex),
)
"""A Polars pattern that selects the few cells worth a Python call, and the decoder to call on them."""


def decode_cells(cells: pl.Series) -> pl.DataFrame:
    """Return `cell` and `text`, with a row for each decoded form of each distinct cell.

    Every intermediate form is kept, because a decoder can corrupt text that only resembles its encoding.
    """
    level = pl.DataFrame({"cell": cells, "text": cells})
    levels = [level.clear()]
    for _ in range(_MAX_DEPTH):
        if level.is_empty():
            break
        level = pl.concat([levels[0], *_apply_decoders(level)]).unique()
        levels.append(level)
    return pl.concat(levels).unique()


def _apply_decoders(texts: pl.DataFrame) -> Iterator[pl.DataFrame]:
    for pattern, decode in _DECODERS:
        if (selected := texts.filter(texts["text"].str.contains(pattern))).is_empty():
            continue
        decoded = pl.Series("text", list(map(decode, selected["text"])), pl.String)
        yield selected.with_columns(decoded).filter((decoded != selected["text"]) & (decoded != ""))
