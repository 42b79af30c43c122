"""Locate the delimited value that a label names in markup, JSON, YAML or a table.

Each function takes one row's symbols and the span of a field name in it, and yields the spans of values.
"""

import re
from collections.abc import Iterator

from hushlake.pii.headers import is_key_name, is_value_name, is_wrapper_name

Span = tuple[int, int]

_WINDOW = 400  # symbols that are read on each side of a label
_QUOTED = r"""(?:"(?P<double>[^\n]{0,300}?)"|'(?P<single>[^\n]{0,300}?)')(?=[\s,;}\])/>&]|$)"""
_SCALAR = re.compile(
    rf"""{_QUOTED}|(?P<bare>[^\s"'{{\[,;&}}\])<>|][^\n,;&}}\]<>]*?"""
    r"""(?= \w+=|\)+(?:[,;\]]|$)|\s*(?:[\n,;&}}\]<>]|$)))"""
)
_QUOTED_VALUE = re.compile(_QUOTED)
_ASSIGNMENT = re.compile(r"""["'\]]{0,2}[ \t]*(?:=>|:=|[:=])\s*""")
_WRAPPER = re.compile(r"""\{\s*["']?(?P<name>[$@#\w]+)["']?\s*:\s*|\[\s*""")
_COMMA = re.compile(r"\s*,\s*")
_TUPLE = re.compile(rf"""["']\s*,\s*(?:{_QUOTED}|(?P<bare>\d+))\s*[\])]""")
_FIELD = re.compile(r"""(?<![\w.-])(?P<name>[\w.-]{1,40})["']?[ \t]*(?:=>|[:=])[ \t]*""")
_FIELD_BEFORE = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,40})["']?[ \t]*(?:=>|[:=])[ \t]*(?:["'][^"'\n]{0,80})?$"""
)
_RECORD_END = re.compile(r"[{}]|\n\s*-\s|\n\s*\n")
_TAG = re.compile(r"\s*<(?P<closing>/?)(?:\w+:)?(?P<name>(?:[^\W\d]|¤)[\w¤.-]*)(?P<attributes>[^<>]{0,400})>")
_TEXT_NODE = re.compile(
    r"\s*(?:<!\[CDATA\[(?P<data>.{1,300}?)\]\]>|(?P<text>[^<>\s][^<>]{0,300}?)\s*(?=<|$))", re.DOTALL
)
_VALUE_ATTRIBUTE = re.compile(
    rf"""\s(?i:(?:\w+[:-])?(?:value|val|v|content))\s*=\s*(?:{_QUOTED}|(?P<bare>[^\s"'>]+))"""
)
_NAMING_ATTRIBUTE = re.compile(
    r"""(?i)(?:name|id|key|class|type|prop|property|field|label|autocomplete|\sn|\sk)\s*=\s*["']?[\w .:-]*$"""
)
_FORMATTING_TAGS = frozenset(["b", "i", "u", "em", "strong", "span", "font", "code", "a"])
_NAVIGATION_TAGS = re.compile(r"(?i:a|li|option|button|title|h\d)")
_HTML_ROW = re.compile(r"<tr\b.*?</tr>", re.DOTALL | re.IGNORECASE)
_HTML_CELL = re.compile(r"<t[dh]\b[^<>]*>(?:\s*<(?!/?t[dhr])[^<>]*>)*\s*([^<>]*?)\s*<", re.IGNORECASE)


def find_delimited_values(row: str, start: int, end: int) -> Iterator[Span]:
    """The values that the field name in row[start:end] labels."""
    window_start = max(start - _WINDOW, 0)
    tag_start = row.rfind("<", window_start, start)
    tag = _TAG.match(row, tag_start) if tag_start >= 0 else None
    if assignment := _ASSIGNMENT.match(row, end):
        yield from _find_assigned_values(row, assignment.end())
    if tag and tag.end() > start:
        is_name = start < tag.end("name") or _NAMING_ATTRIBUTE.search(row, tag_start, start)
        if is_name and not tag["closing"]:
            yield from _find_element_value(row, tag)
        return
    if tag and len(row[tag.end() : start].split()) <= 2:
        yield from _find_next_text_node(row, end)
        yield from _find_html_column(row, start)
    if not assignment:
        yield from _find_sibling_value(row, start, end)
        if row[max(start - 2, 0) : start] in ('["', "['", '("', "('") and (pair := _TUPLE.match(row, end)):
            yield _get_value_span(pair)
        yield from _find_text_column(row, start, end)


def _get_value_span(match: re.Match[str]) -> Span:
    return match.span(match.lastgroup or 0)


def _find_assigned_values(row: str, position: int, scalar: re.Pattern[str] = _QUOTED_VALUE) -> Iterator[Span]:
    """A value, or the items of a list, inside any type wrappers such as DynamoDB's {"S": ...}."""
    is_list = False
    while (wrapper := _WRAPPER.match(row, position)) and (
        not wrapper["name"] or is_wrapper_name(wrapper["name"])
    ):
        position, is_list, scalar = wrapper.end(), not wrapper["name"], _SCALAR
    while value := scalar.match(row, position, position + _WINDOW):
        yield _get_value_span(value)
        if not is_list or not (comma := _COMMA.match(row, value.end())):
            break
        position = comma.end()


def _find_element_value(row: str, tag: re.Match[str]) -> Iterator[Span]:
    """The `value` attribute or the text of an element whose name or attribute is a label."""
    if attribute := _VALUE_ATTRIBUTE.search(row, tag.start(), tag.end()):
        yield _get_value_span(attribute)
    elif not tag["attributes"].endswith("/") and tag["name"].lower() not in (
        "input",
        "label",
        "button",
        "form",
    ):
        position = tag.end()
        while (inner := _TAG.match(row, position)) and not inner["closing"]:
            if inner["name"].lower() not in _FORMATTING_TAGS and not is_wrapper_name(inner["name"]):
                return
            position = inner.end()
        if text := _TEXT_NODE.match(row, position):
            yield _get_value_span(text)


def _find_next_text_node(row: str, position: int) -> Iterator[Span]:
    """The text or input that follows a label which is a text node itself: <th>PIN</th><td>1234</td>."""
    position += len(row[position : position + 4]) - len(row[position : position + 4].lstrip(":*? "))
    for index in range(12):
        if not (tag := _TAG.match(row, position)):
            if index and (text := _TEXT_NODE.match(row, position)):
                yield _get_value_span(text)
            return
        name, position = tag["name"].lower(), tag.end()
        if (
            _NAVIGATION_TAGS.fullmatch(name)
            or name == "tr"
            or (name in ("th", "dt", "label") and not tag["closing"])
        ):
            return
        if name == "input" or _VALUE_ATTRIBUTE.search(tag[0]):
            yield from _find_element_value(row, tag)
            return


def _find_sibling_value(row: str, start: int, end: int) -> Iterator[Span]:
    """In {"name": "pin", "value": "1234"} and its YAML and key=value equivalents, the value field."""
    window_start = max(start - 130, 0)
    separator = max(row.rfind(":", window_start, start), row.rfind("=", window_start, start))
    if separator < 0 or (start - separator > 3 and row[end : end + 1] not in ("'", '"')):
        return
    key = _FIELD_BEFORE.search(
        row, window_start if row.startswith("://", separator) else max(separator - 42, 0), start
    )
    if not key or not is_key_name(key["name"]):
        return
    boundary = _RECORD_END.search(row, end, end + _WINDOW)
    has_value = False
    for field in _FIELD.finditer(row, end, boundary.start() if boundary else end + _WINDOW):
        if field["name"] == key["name"]:
            break
        if is_value_name(field["name"]):  # an audit record has two: the old value and the new one
            yield from _find_assigned_values(row, field.end(), _SCALAR)
            has_value = True
    if has_value:
        return
    boundaries = [match.end() for match in _RECORD_END.finditer(row, max(start - _WINDOW, 0), start)]
    for field in _FIELD.finditer(row, boundaries[-1], key.start()) if boundaries else ():
        if is_value_name(field["name"]):
            yield from _find_assigned_values(row, field.end(), _SCALAR)


def _find_html_column(row: str, start: int) -> Iterator[Span]:
    """The cells below a label in the first row of an HTML table that has a header row."""
    header_start = row.rfind("<tr", max(start - 8 * _WINDOW, 0), start)
    if header_start < 0 or not (header := _HTML_ROW.match(row, header_start)):
        return
    cells = list(_HTML_CELL.finditer(row, *header.span()))
    if "<td" in header[0] and (
        len(cells) < 3 or "<th" in header[0] or row.endswith("</tr>", 0, header_start)
    ):
        return  # labels and values alternate
    index, table_end = sum(cell.start() < start for cell in cells) - 1, row.find("</table", start)
    for line in _HTML_ROW.finditer(row, header.end(), table_end if table_end > 0 else len(row)):
        if len(values := list(_HTML_CELL.finditer(row, *line.span()))) == len(cells) > 0:
            yield values[index].span(1)


def _find_text_column(row: str, start: int, end: int) -> Iterator[Span]:
    """In a table of delimited lines, the cells below a header, or the cell beside a label in two columns."""
    before, after = row[max(start - 4, 0) : start].rstrip(' "*')[-1:], row[end : end + 4].lstrip(' "*')[:1]
    if before not in "|\t;,\r\n" or "\n" not in row:
        return
    delimiter = next((mark for mark in "|\t;," if mark in (before, after)), None)
    if delimiter is None or not {before, after} <= {delimiter, "\n", "\r", ""}:
        return
    line_start = row.rfind("\n", 0, start) + 1
    lines = re.compile(r"[^\r\n]+").finditer(row, line_start)
    cell = re.compile(
        rf'(?:^|(?<=[\n{delimiter}])) *(?:"([^"\n]*)"|([^{delimiter}\n]*?)) *(?=[{delimiter}]|$)'
    )
    header = next(lines)
    if len(header[0]) > 4 * _WINDOW:
        return
    cells = list(cell.finditer(row, *header.span()))
    index, filled = (
        sum(cell_match.start() <= start for cell_match in cells) - 1,
        [cell_match for cell_match in cells if cell_match[0].strip()],
    )
    is_header = not re.search(r"\d\d", header[0]) and header[0].count(delimiter) != row.count(
        delimiter, row.rfind("\n", 0, max(line_start - 1, 0)) + 1, line_start
    )
    if not is_header:
        if len(filled) == 2 and filled[0] is cells[index] and (delimiter in "|\t" or " " not in header[0]):
            yield filled[1].span(filled[1].lastindex or 0)
        return
    for line in lines:
        if len(values := list(cell.finditer(row, *line.span()))) != len(cells) or (
            delimiter + " " in (", ", "; ") and delimiter + " " in header[0]
        ):
            return
        yield values[index].span(values[index].lastindex or 0)
