"""Split CSV text into records, and rewrite irregular records for a strict parser."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import polars as pl

from hushlake.tables.batches import MAX_ROW_BYTES

_QUOTED = r'"[^"]*(?:""[^"]*)*"'
_ESCAPED_TEXT = r'(?:[^"\\]|\\[\s\S])*+'
UNCLOSED_QUOTE_REASON = "a quote is opened and not closed"
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|\Z)")


@cache
def _compile_cell_pattern(separator: str) -> re.Pattern[str]:
    delimiter, pad = re.escape(separator), "" if separator == " " else " *+"
    quoted = rf'{pad}"([^"]*+(?:""[^"]*+)*+)"{pad}'
    # A cell that only starts with a quoted phrase, as in "Weird Al" Yankovic, keeps its quotes.
    unquoted = (
        rf'((?!{pad}")[^{delimiter}\r\n]*+' rf'|{pad}(?:"[^"{delimiter}\r\n]*+"[^"{delimiter}\r\n]*+)++)'
    )
    return re.compile(rf"(?:{quoted}|{unquoted})({delimiter}|\r\n?|\n|\Z)")


@cache
def _compile_escaped_cell_pattern(separator: str) -> re.Pattern[str]:
    """A cell as Spark, MySQL and PHP write it: a backslash escapes a quote, which is never doubled."""
    delimiter = re.escape(separator)
    return re.compile(
        rf'(?:"({_ESCAPED_TEXT})"|((?:[^"\\{delimiter}\r\n]|\\[^\r\n])*+))({delimiter}|\r\n?|\n|\Z)'
    )


def _parse_escaped_record(text: str, start: int, separator: str) -> tuple[list[str], int] | None:
    """Return the cells and end of a record that has backslash-escaped quotes, or None for any other.

    An RFC 4180 cell that ends in a backslash does not match, because its quotes would not balance.
    """
    cells, end, pattern = [], start, _compile_escaped_cell_pattern(separator)
    while cell := pattern.match(text, end):
        cells.append(cell[2] if cell[1] is None else cell[1])
        end = cell.end()
        if cell[3] != separator:
            escape = rf'\\([\\"{re.escape(separator)}])'
            has_escape = any('"' in value for value in cells)
            return ([re.sub(escape, r"\1", value) for value in cells], end) if has_escape else None
    return None


def parse_record(text: str, start: int, separator: str) -> tuple[list[str] | None, int]:
    """Return the cells and end offset of the record at `start`.

    If a quote is not closed, return None and the end offset of the record's first line.
    """
    line = _LINE.match(text, start)
    assert line
    if '"' not in line[0]:
        return line[0].rstrip("\r\n").split(separator), line.end()
    if escaped := _parse_escaped_record(text, start, separator):
        return escaped
    cells, pattern = [], _compile_cell_pattern(separator)
    while cell := pattern.match(text, start):
        cells.append(cell[2] if cell[1] is None else cell[1].replace('""', '"'))
        start = cell.end()
        if cell[3] != separator:
            return cells, start
    return None, line.end()


def iter_records(text: str, separator: str) -> Iterator[tuple[list[str] | None, int]]:
    end = 0
    while end < len(text):
        cells, end = parse_record(text, end, separator)
        yield cells, end


def find_strict_end(block: bytes, separator: str) -> int | None:
    """Return the end offset of the last complete record, or None if quotes or line ends violate RFC 4180."""
    data = np.frombuffer(block, np.uint8)
    if b"\r" in block and (data.take(np.flatnonzero(data == 13) + 1, mode="clip") != 10).any():
        return None
    if b'"' not in block:
        return len(block)
    quotes = np.flatnonzero(data == ord('"'))
    is_allowed = np.zeros(256, bool)
    is_allowed[[ord(separator), *b'"\r\n']] = True
    # At either end of the block, clipping makes a quote adjacent to itself.
    adjacent_offsets = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])
    if not is_allowed[data.take(adjacent_offsets, mode="clip")].all():
        return None
    end = len(block)
    while np.searchsorted(quotes, end) % 2:
        opening = quotes[np.searchsorted(quotes, end) - 1]
        end = max(block.rfind(b"\n", 0, opening), block.rfind(b"\r", 0, opening)) + 1
    return end


def count_separators(block: bytes, separator: str) -> int:
    """Return the number of separators outside quotes in a strict CSV `block`."""
    data = np.frombuffer(block, np.uint8)
    if b'"' not in block:
        return int(np.count_nonzero(data == ord(separator)))
    separator_offsets = np.flatnonzero(data == ord(separator))
    counts_before_quotes = np.searchsorted(separator_offsets, np.flatnonzero(data == ord('"')))
    return len(separator_offsets) - int((counts_before_quotes[1::2] - counts_before_quotes[::2]).sum())


@dataclass
class RepairedBlock:
    strict_csv: bytes  # One strict record per input record. An invalid record becomes an empty one.
    consumed_bytes: int  # The rest of the block is a record that may end in the next block.
    errors: dict[int, tuple[int, str]] = field(default_factory=dict)  # Record index: (line index, reason).


def repair_block(
    block: bytes, separator: str, min_cell_count: int, width: int, is_last_block: bool
) -> RepairedBlock:
    """Rewrite `block` as strict CSV. Unless `is_last_block`, a record with an open quote is left
    unconsumed.
    """
    lacks_line_end = not block.endswith((b"\n", b"\r"))
    raw_lines = block.splitlines(keepends=True)
    text = block.decode("utf-8", "surrogateescape")
    has_invalid_bytes = not block.isascii() and re.search("[\udc80-\udcff]", text)
    lines = [line.decode("utf-8", "surrogateescape") for line in raw_lines]
    line_starts = np.cumsum([0, *map(len, lines)])
    irregular_indexes = _find_irregular_lines(
        [re.sub("[\udc80-\udcff]", '"\r', line) for line in lines] if has_invalid_bytes else lines,
        separator,
        width,
    )
    result, parts, next_line, continuation_count = RepairedBlock(b"", len(block)), [], 0, 0
    for index in irregular_indexes:
        if index < next_line:
            continue
        parts += raw_lines[next_line:index]
        start = int(line_starts[index])
        cells, end = parse_record(text, start, separator)
        if cells is None and len(text) - start < MAX_ROW_BYTES and _has_open_quote(text, start, separator):
            if not is_last_block:
                result.consumed_bytes, next_line = sum(map(len, raw_lines[:index])), len(raw_lines)
                break
            # Either an unmatched quote followed by valid rows, or a multiline cell that is still incomplete.
            remaining_count, remaining_irregular_count = (
                len(raw_lines) - index - 1,
                sum(other_index > index for other_index in irregular_indexes),
            )
            if (
                width == 1
                or remaining_irregular_count * 4 > remaining_count
                or (lacks_line_end and remaining_count < 3)
            ):
                end = len(text)
        next_line = int(np.searchsorted(line_starts, end))
        if reason := _check_record(cells, min_cell_count, width):
            span = f", over {next_line - index} lines" if next_line - index > 1 else ""
            result.errors[index - continuation_count], cells = (index, reason + span), []
        padded = [*(cells or []), *[""] * width][:width]
        parts.append((separator.join('"' + cell.replace('"', '""') + '"' for cell in padded) + "\n").encode())
        continuation_count += next_line - index - 1
    parts += raw_lines[next_line:]
    if b"\r" in block:
        parts = [part[:-1] + b"\n" if part.endswith(b"\r") else part for part in parts]
    result.strict_csv = b"".join(parts)
    return result


def _find_irregular_lines(lines: list[str], separator: str, width: int) -> list[int]:
    """Return the indexes of `lines` that are not one strict record of `width` cells."""
    delimiter = f"\\x{ord(separator):02x}"
    cell = f'(?:{_QUOTED}|[^"{delimiter}]*)'
    text = pl.Series(lines, dtype=pl.String).str.strip_chars_end("\n").str.strip_suffix("\r")
    separator_counts = text.str.replace_all(f"(^|{delimiter}){_QUOTED}", "$1").str.count_matches(
        separator, literal=True
    )
    is_strict = text.str.contains(f"^{cell}(?:{delimiter}{cell})*$") & ~text.str.contains(r'\r|\\"')
    return (~is_strict | (separator_counts != width - 1) | (text == "")).arg_true().to_list()


def _has_open_quote(text: str, start: int, separator: str) -> bool:
    for cell_pattern, open_cell in (
        (_compile_cell_pattern(separator), r' *"[^"]*+(?:""[^"]*+)*+\Z'),
        (_compile_escaped_cell_pattern(separator), rf'"{_ESCAPED_TEXT}\Z'),
    ):
        end = start
        while (cell := cell_pattern.match(text, end)) and cell[3] == separator:
            end = cell.end()
        if re.compile(open_cell).match(text, end):
            return True
    return False


def _check_record(cells: list[str] | None, min_cell_count: int, width: int) -> str | None:
    """Return the rejection reason of a record, or None if it is valid. Clear `cells` if the record
    is blank.
    """
    if cells is None:
        return UNCLOSED_QUOTE_REASON
    content = "".join(cells)
    if not content.isascii() and re.search("[\udc80-\udcff]", content):
        return "it has bytes that are not in the file's encoding; see --encoding"
    if content.strip(" \t\x1a") and not min_cell_count <= len(cells) <= width:
        return f"it has {len(cells)} cell{'s' * (len(cells) > 1)} where the table has {width}"
    if not content.strip(" \t\x1a"):
        cells.clear()
    return None
