"""Read delimited text in blocks, with every cell as a string."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np
import polars as pl

from hushlake.errors import HushlakeError
from hushlake.tables.batches import MAX_ROW_BYTES, RawBatch
from hushlake.tables.columns import get_columns_by_name
from hushlake.tables.csv.records import count_separators, find_strict_end, iter_records, repair_block
from hushlake.tables.csv.separators import find_separator
from hushlake.tables.data_rows import build_data_batch
from hushlake.tables.layout import SAMPLE_ROWS, TableLayout, find_layout
from hushlake.tables.options import ReadOptions
from hushlake.tables.streams import HEAD_BYTES, Utf8Stream
from hushlake.tables.types.text import ESCAPED_FORMULA

BLOCK_BYTES = 16 << 20
SMALL_BYTES = 48 << 10
MAX_MISSING_CELLS = 20_000_000
_PADDING = " \t"
_NULL_MARKER = "\\N"  # Written by MySQL, PostgreSQL, Hive, ClickHouse and Snowflake.
_SEPARATOR_LINE = re.compile(rb'"?sep=([\t -~])"?[,;\t]*(?:\r\n?|\n)')


class CsvReader:
    def __init__(self, text: Utf8Stream, head: bytes, options: ReadOptions) -> None:
        while (
            _count_lines(head) < SAMPLE_ROWS
            and len(head) < MAX_ROW_BYTES
            and (next_block := text.read(max(len(head), HEAD_BYTES)))
        ):
            head += next_block
        _check_line_length(head, 1)
        separator_line = _SEPARATOR_LINE.match(head)
        data_offset = separator_line.end() if separator_line else 0
        sample = head[data_offset:].decode("utf-8", "surrogateescape")
        if sample[:1000].count("\0") > 20 and "\x01" in sample:
            raise HushlakeError("it is not a table. Give CSV, TSV, JSON, JSON Lines, Parquet or xlsx.")
        self._separator = options.separator or (
            separator_line[1].decode() if separator_line else find_separator(sample, options.format)
        )
        sample_records = list(islice(iter_records(sample, self._separator), SAMPLE_ROWS))
        # A row with an unclosed quote is replaced by one numeric cell, so it is never detected as a header.
        rows = [["0"] if cells is None else [cell.strip() for cell in cells] for cells, _ in sample_records]
        rows = [["" if cell == _NULL_MARKER else cell for cell in row] for row in rows]
        self._layout = find_layout(rows, options.header) if any(map(any, rows)) else None
        if self._layout is None and sample.strip(f"\r\n\t \x1a{self._separator}"):
            raise HushlakeError(f"it starts with over {SAMPLE_ROWS} blank rows. Remove them.")
        if self._layout and self._layout.start:
            preamble = sample[: sample_records[self._layout.start - 1][1]]
            if self._layout.header and re.search("[\udc80-\udcff]", "".join(self._layout.names)):
                raise HushlakeError("its header is not in the encoding given. See --encoding (encoding=).")
            data_offset += len(preamble.encode("utf-8", "surrogateescape"))
        self._text, self._remaining_head, self._line_number = (
            text,
            head[data_offset:],
            _count_lines(head[:data_offset]) + 1,
        )
        header = self._layout.header if self._layout else options.header
        self.options = replace(options, separator=self._separator, header=header)

    def iter_batches(self) -> Iterator[RawBatch]:
        if self._layout is None:
            return
        block, first_row, is_last_block = self._remaining_head, 1, False
        block += self._text.read(BLOCK_BYTES)
        while not is_last_block:
            next_block = self._text.read(BLOCK_BYTES)
            is_last_block = not next_block
            end = len(block) if is_last_block else max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1
            _check_line_length(block, self._line_number)
            open_ended = is_last_block and not block.endswith((b"\n", b"\r")) and bool(block)
            cells, consumed_bytes, reasons_by_index = self._parse_block(
                block[:end], self._layout, is_last_block
            )
            if (
                consumed_bytes > MAX_ROW_BYTES
            ):  # A quoted cell of many lines, carried over from earlier blocks.
                _check_row_size(sum(len((cell or "").encode()) for cell in cells.row(0)), self._line_number)
            if _NULL_MARKER.encode() in block:
                cells = pl.DataFrame(
                    {
                        name: values.replace(_NULL_MARKER, None)
                        for name, values in get_columns_by_name(cells).items()
                    }
                )
            batch, row_count = build_data_batch(
                cells, self._layout, first_row, reasons_by_index, is_last_block
            )
            if row_count or (is_last_block and first_row == 1):
                yield replace(batch, open_ended=open_ended)
            self._line_number += _count_lines(block[:consumed_bytes]) if not is_last_block else 0
            block, first_row = block[consumed_bytes:] + next_block, first_row + row_count

    def _parse_block(
        self, block: bytes, layout: TableLayout, is_last_block: bool
    ) -> tuple[pl.DataFrame, int, dict[int, str]]:
        """Return the complete records of `block`, the bytes consumed, and rejection reasons by row index."""
        if (
            len(block) < SMALL_BYTES
            and (small_frame := self._parse_small_block(block, layout.names)) is not None
        ):
            return small_frame, len(block), {}
        _check_missing_cells(block, len(layout.names))
        end = find_strict_end(block, self._separator)
        if end is not None and (
            end == len(block) or (not is_last_block and len(block) - end < MAX_ROW_BYTES)
        ):
            with suppress(pl.exceptions.ComputeError, pl.exceptions.SchemaError):  # Extra cell or bad byte.
                cells = self._parse_strict(block[:end], layout.names)
                # Polars pads a short row with nulls, so count separators if the last column has one.
                expected_separators = cells.height * (cells.width - 1)
                if (
                    not cells.to_series(-1).has_nulls()
                    or count_separators(block[:end], self._separator) == expected_separators
                ):
                    return _trim_cells(cells, block), end, {}
        repaired = repair_block(
            block, self._separator, layout.min_cell_count, len(layout.names), is_last_block
        )
        reasons_by_index = {
            index: f"{reason} (line {self._line_number + line:,})"
            for index, (line, reason) in repaired.errors.items()
        }
        return (
            _trim_cells(self._parse_strict(repaired.strict_csv, layout.names), block),
            repaired.consumed_bytes,
            reasons_by_index,
        )

    def _parse_small_block(self, block: bytes, names: list[str]) -> pl.DataFrame | None:
        """Parse a small block in Python, avoiding Polars' start-up cost. Return None if a row is invalid."""
        with suppress(UnicodeDecodeError):
            text = block.decode()
            if find_strict_end(block, self._separator) == len(block):
                rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=self._separator))
            else:
                rows = [cells or [] for cells, _ in iter_records(text, self._separator)]
            if set(map(len, rows)) == {len(names)}:
                columns = [
                    [cell.strip(_PADDING) or None for cell in cells] for cells in zip(*rows, strict=True)
                ]
                frame = pl.DataFrame(
                    [
                        pl.Series(*name_and_cells, pl.String)
                        for name_and_cells in zip(names, columns, strict=True)
                    ]
                )
                return _trim_cells(frame, block) if b"'" in block else frame
        return None

    def _parse_strict(self, block: bytes, names: list[str]) -> pl.DataFrame:
        # A dummy header stops Polars from reading the first cell as a byte-order mark or compressed data.
        header = self._separator.join(f'"{index}"' for index in range(len(names))).encode() + b"\n"
        null_values = [""] if b'"' in block else None
        text = b"".join([header, block, b"" if not block or block.endswith(b"\n") else b"\n"])
        cells = pl.read_csv(text, separator=self._separator, infer_schema=False, null_values=null_values)
        cells.columns = names
        return cells


def _check_line_length(block: bytes, first_line_number: int) -> None:
    if len(block) > MAX_ROW_BYTES:
        line_ends = np.flatnonzero(np.frombuffer(block, np.uint8) == (10 if b"\n" in block else 13))
        lengths = np.diff(line_ends, prepend=0, append=len(block))
        _check_row_size(int(lengths.max()), first_line_number + int(lengths.argmax()))


def _check_row_size(byte_count: int, line_number: int) -> None:
    if byte_count > MAX_ROW_BYTES:
        raise HushlakeError(
            f"line {line_number:,} is longer than {MAX_ROW_BYTES >> 20} MB, which is the limit."
        )


def _check_missing_cells(block: bytes, width: int) -> None:
    """Limit the padding of blank and short lines to `width`, which could otherwise exhaust memory."""
    max_lines = (MAX_MISSING_CELLS + 2 * len(block)) // width
    if (
        len(block) > max_lines
        and _count_lines(block) > max_lines
        and _count_lines(b"".join(block.split(b'"')[::2])) > max_lines
    ):
        raise HushlakeError(
            f"its blank and short lines lack over {MAX_MISSING_CELLS:,} cells, which is the limit. "
            "Remove them."
        )


def _trim_cells(frame: pl.DataFrame, block: bytes) -> pl.DataFrame:
    """Strip surrounding whitespace from each cell, and the apostrophe that escapes a spreadsheet formula."""
    characters = [character for character in _PADDING + "'" if character.encode() in block]
    if not characters or frame.is_empty():
        return frame
    cells = pl.concat(frame.get_columns(), rechunk=False).to_frame("cell")
    predicates = [pl.col("cell").str.starts_with(character) for character in characters]
    predicates += [pl.col("cell").str.ends_with(character) for character in characters if character != "'"]
    padded_indexes = cells.select(pl.any_horizontal(predicates)).to_series().arg_true()
    for index in (padded_indexes // frame.height).unique() if len(padded_indexes) else ():
        text = frame.to_series(index).rename("").str.strip_chars(_PADDING).str.replace(ESCAPED_FORMULA, "$1")
        frame.replace_column(index, text.replace("", None).rename(frame.columns[index]))
    return frame


def _count_lines(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == (10 if b"\n" in block else 13)))
