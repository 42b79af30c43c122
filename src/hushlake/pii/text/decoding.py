"""Remove one layer of encoding from a row, and map offsets in the result back to the original bytes.

The rules read the tokenizer's symbols, in which one level of URL and JSON escapes is already decoded.
"""

import base64
import html
import quopri
import re
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress

from hushlake.pii.text.dictation import find_dictated
from hushlake.pii.text.site_kinds import BLOB, DICTATION, ESCAPE, LAYOUT
from hushlake.pii.text.tokens import Array

Replacement = tuple[int, int, str]
"""Start and end in symbols, and the decoded text."""

_MAX_INFLATION = 32  # bounds the work that a compressed value can cause, as a multiple of its size
_ESCAPE = re.compile(
    r"(?=[&=%\\+])(?:(?P<entity>&(?:#\d{1,7};?|#[xX][\da-fA-F]{1,6};?|[A-Za-z]\w{1,30};|nbsp))"
    r"|(?P<mime>=\?(?P<charset>[\w-]{1,20})\?(?P<scheme>[QqBb])\?(?P<payload>[^?\s]*)\?=(?:\s+(?==\?))?)"
    r"|(?P<soft_break>=\r?\n)"
    r"|(?P<bytes>(?:=[89A-F][\dA-F]){1,4}|=[\dA-F]{2}|=[c-f][\da-f](?:=[89ab][\da-f]){1,3}"
    r"|(?:%[89a-fA-F][\da-fA-F]){1,4}|%[\da-fA-F]{2}"
    r"|(?:\\x[89a-fA-F][\da-fA-F]){1,4}|\\x[\da-fA-F]{2}(?![\da-f]{16}))"
    r"|(?P<octal>(?:\\[23][0-7]{2}){1,4}|\\[01][0-7]{2})"
    r"|(?P<unicode>[\\%]u[\da-fA-F]{4}|\\U000[\da-fA-F]{5}|\\u\{[\da-fA-F]{2,5}\})"
    r"|(?P<plus>(?<=[^\s+])\+(?=[^\s+=])(?!(?<=[^\w.,)].)(?:\d|%3))))"
)
_FORM_DATA = re.compile(r"\+(?![\w+/]{24})(?<![\w+/]{25})[^\s+=]")
_BASE64_CHARACTER = "[A-Za-z0-9+/_-]"
_BASE64 = re.compile(
    rf"{_BASE64_CHARACTER}{{12,}}+(?:(?<={_BASE64_CHARACTER}{{20}})\r?\n[ \t]*{_BASE64_CHARACTER}++)*={{0,2}}"
)
_BASE64_PARTS = (re.compile(rf"{_BASE64_CHARACTER}{{12,}}={{0,2}}"), re.compile(r"[A-Za-z0-9+]{12,}={0,2}"))
_HEX = re.compile(r"[\da-fA-F](?<![^\Wx].)[\da-fA-F](?:(?:[\da-fA-F]{2}){8,}|(?:[ :-][\da-fA-F]{2}){8,})\b")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1b\x7f-\x9f]")
_EMBEDDED_TEXT = re.compile(rb"[\w @.,:+-]{14,}")
_INLINE_TAGS = (
    r"(?:</?(?i:b|i|u|em|strong|span|font|mark|wbr|br|a|small)\b[^<>]{0,200}>|<!--[^<>]{0,80}-->| (?=<)){1,6}"
)
_INTERRUPTION = re.compile(
    rf"(?=[<\r\n])(?:(?:(?<=\d)|(?<=\d[ -])){_INLINE_TAGS}(?=[ -]?\d)"
    rf"|(?<=\w){_INLINE_TAGS}(?=@)|(?<=@){_INLINE_TAGS}"
    r"|(?<=@)\r?\n|(?<=\w)\r?\n(?=@))"
)
# A number that a line break splits, unless the next line starts with a date, a list marker or a CSV field.
_WRAPPED_NUMBER = re.compile(
    r"(?<=[ (:-])[A-Z]{0,2}[+(]?\d{1,12}\)?(?P<hyphen>-)?(?P<break> ?\r?\n[> \t]{0,8})"
    r"(?=\d)(?!\d{4}-\d\d-\d\d|\d+[,;|:/]\S|\d\d?[.)] |\d+\t)"
)


class DecodedRow:
    """A row's bytes after replacements. A span that touches a replacement maps to all of its source."""

    def __init__(
        self, data: Array, origin: Array, start: int, end: int, replacements: list[Replacement]
    ) -> None:
        self._offset = int(origin[start])
        source = data[self._offset : origin[end]].tobytes()
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._sources: list[tuple[int, int]] = []
        decoded, position = bytearray(), 0
        for first, last, text in sorted(
            replacements, key=lambda replacement: (replacement[0], -replacement[1])
        ):
            first, last = int(origin[first]) - self._offset, int(origin[last]) - self._offset
            if first >= position:
                decoded += source[position:first]
                self._starts.append(len(decoded))
                decoded += text.encode(errors="replace")
                self._ends.append(len(decoded))
                self._sources.append((first, last))
                position = last
        self.text = (decoded + source[position:]).decode(errors="replace")

    def map_span(self, start: int, end: int) -> tuple[int, int]:
        """Convert byte offsets in `text` to offsets in the column's bytes."""
        if (index := bisect_right(self._starts, start) - 1) >= 0:
            excess = start - self._ends[index]
            start = self._sources[index][0] if excess < 0 else self._sources[index][1] + excess
        if (index := bisect_left(self._starts, end) - 1) >= 0:
            end = self._sources[index][1] + max(end - self._ends[index], 0)
        return self._offset + start, self._offset + end


def find_replacements(symbols: str, kinds: int, start: int, end: int) -> list[Replacement]:
    """The outermost encodings in symbols[start:end]. Layout is normalised last, once the text is plain."""
    replacements: list[Replacement] = []
    if kinds & BLOB:
        replacements += _find_blobs(symbols, start, end)
    if kinds & ESCAPE:
        # A plus sign stands for a space only in form data, and not in a long run of base64.
        has_form_data = _FORM_DATA.search(symbols, start, end)
        for match in _ESCAPE.finditer(symbols, start, end):
            if (decoded := _decode_escape(match)) != match[0] and (has_form_data or not match["plus"]):
                replacements.append((*match.span(), decoded))
    if replacements:
        return replacements
    if kinds & DICTATION:
        replacements += find_dictated(symbols, start, end)
    if kinds & LAYOUT:
        replacements += ((*match.span(), "") for match in _INTERRUPTION.finditer(symbols, start, end))
        for match in _WRAPPED_NUMBER.finditer(symbols, start, end):
            replacements.append((*match.span("break"), "" if match["hyphen"] else " "))
    return replacements


def _decode_escape(match: re.Match[str]) -> str:
    escape = match[0]
    match match.lastgroup:
        case "entity":
            return html.unescape(escape)
        case "mime":
            with suppress(ValueError, LookupError):
                payload = match["payload"].encode("ascii")
                is_base64 = match["scheme"] in "Bb"
                raw = (
                    base64.b64decode(payload + b"==")
                    if is_base64
                    else quopri.decodestring(payload, header=True)
                )
                return raw.decode(match["charset"], "replace")
            return escape
        case "bytes":
            return _decode_bytes(bytes.fromhex(re.sub(r"[=%]|\\x", "", escape)))
        case "octal":
            return _decode_bytes(bytes(int(digits, 8) for digits in escape.split("\\")[1:]))
        case "unicode":
            return chr(int(escape[2:].strip("{}"), 16))
    return " " if match["plus"] else ""


def _decode_bytes(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")


def _find_blobs(symbols: str, start: int, end: int) -> Iterator[Replacement]:
    for match in _HEX.finditer(symbols, start, end):
        digits = re.sub("[ :-]", "", match[0])
        raw = bytes.fromhex(digits)
        text = raw.decode("cp500") if min(raw[:9]) >= 0xF0 else _decode_text(raw)  # EBCDIC digits
        # A long decimal id can be valid hexadecimal text by chance, but rarely that of a number or address.
        if text and (not digits.isdigit() or re.search(r"\d{4}|[a-z]{3} ", text)):
            yield *match.span(), text
    for match in _BASE64.finditer(symbols, start, end):
        yield from _find_base64(match, _BASE64_PARTS)


def _find_base64(match: re.Match[str], parts: tuple[re.Pattern[str], ...]) -> Iterator[Replacement]:
    """Decode the whole match, else all but its last line, else each line, else each segment of a path."""
    encoded = match[0]
    if encoded.islower() or encoded.istitle():  # words or a path: base64 of text has irregular case
        return
    for candidate in dict.fromkeys((encoded, encoded.rpartition("\n")[0].rstrip())):
        compact = "".join(candidate.split()).rstrip("=")
        if len(compact) >= 12 and len(compact) % 4 != 1:
            raw = base64.b64decode(compact.replace("-", "+").replace("_", "/") + "==")
            if text := _decode_text(raw) or (not parts and _extract_text(raw)):
                yield match.start(), match.start() + len(candidate), text
                return
    for part in parts[0].finditer(match.string, *match.span()) if parts else ():
        yield from _find_base64(part, parts[1:])


def _decode_text(raw: bytes) -> str:
    """The text that `raw` holds as UTF-8 or UTF-16, gzipped or not; empty if it is binary."""
    if raw.startswith((b"\x1f\x8b", b"\x78\x9c", b"\x78\xda", b"\x78\x01")):
        with suppress(zlib.error):
            raw = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(raw, _MAX_INFLATION * len(raw))
    with suppress(UnicodeDecodeError):
        text = raw.decode("utf-16-le" if raw[3:8:2] == b"\0\0\0" else "utf-8")
        if not _CONTROL.search(text):
            return text
    return ""


def _extract_text(raw: bytes) -> str:
    """The strings inside a binary message, such as Avro or Protocol Buffers."""
    return b"\n".join(_EMBEDDED_TEXT.findall(raw)).decode()
