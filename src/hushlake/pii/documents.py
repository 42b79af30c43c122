"""Mask JSON that is held in a string, so that it stays JSON and what is not masked stays as written."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from hushlake.pii.headers import qualify_field_name, read_header

JSON_PREFIX_PATTERN = r'^\s*(?:\{\s*"|\[\s*(?:["{\[]|(?:-?[0-9.][0-9.eE+-]*|true|false|null)\s*[,\]]))'
KEY_PATTERN = r'"[^"]{1,64}"\s*:'
_TOKEN = re.compile(rb'"([^"\\]*(?:\\.[^"\\]*)*)"(\s*:)?|-?[0-9][0-9.eE+-]*|[\[\]{}]')

Span = tuple[int, int, str]


class Edit(NamedTuple):
    """Bytes of a document to replace. Without an entity, `text` is a string that has yet to be searched."""

    start: int
    end: int
    text: str
    entity: str | None
    field: str
    number: bool = False


def is_json(document: bytes) -> bool:
    try:
        msgspec.json.decode(document, type=msgspec.Raw)
    except msgspec.DecodeError, RecursionError:
        return False
    return True


def iter_edits(
    document: bytes, field: str, spans: Sequence[Span], get_field_type: Callable[[str, str], str | None]
) -> Iterator[Edit]:
    """Yield edits for `spans`, clipped to the JSON values, and for the values that `get_field_type` gives a
    type.

    `field` is the field name of the document itself, and so of the items of a top-level list.
    """
    parent_fields, first_span = [], 0
    for token in _TOKEN.finditer(document):
        if token[0] in (b"[", b"{"):
            parent_fields.append(field)
            continue
        if token[0] in (b"]", b"}"):
            field = parent_fields.pop()
            continue
        is_number = token[1] is None
        start, end = token.span(0 if is_number else 1)
        escaped = not is_number and b"\\" in token[1]
        text = _unescape(token[1]) if escaped else document[start:end].decode()
        entity = None if token[2] else get_field_type(field, text)
        while first_span < len(spans) and spans[first_span][1] <= start:
            first_span += 1
        end_span = first_span
        while end_span < len(spans) and spans[end_span][0] < end:
            end_span += 1
        is_covered = end_span > first_span and spans[first_span][0] <= start and end <= spans[first_span][1]
        if entity or (is_number and end_span > first_span) or (escaped and is_covered):
            yield Edit(start, end, text, entity or spans[first_span][2], field, is_number)
        elif escaped or (end_span > first_span and not token[2] and read_header(field).holds):
            yield Edit(start, end, text, None, field)
        else:
            for low, high, span_type in spans[first_span:end_span]:
                low, high = max(low, start), min(high, end)
                yield Edit(low, high, document[low:high].decode(), span_type, field)
        if token[2]:
            field = qualify_field_name(parent_fields[-1], text)


def apply_edits(document: bytes, changes: Sequence[tuple[Edit, str | None]]) -> str:
    """The document with new text for each edit; None is JSON's null."""
    pieces, position = [], 0
    for edit, replacement in changes:
        if replacement != edit.text:
            quoted = json.dumps(replacement, ensure_ascii=False).encode()
            pieces += [document[position : edit.start], quoted if edit.number else quoted[1:-1]]
            position = edit.end
    return b"".join([*pieces, document[position:]]).decode()


def _unescape(raw: bytes) -> str:
    text: str = json.loads(b'"%s"' % raw, strict=False)
    return text.encode(errors="replace").decode()  # Half a surrogate pair is valid JSON, but not text.
