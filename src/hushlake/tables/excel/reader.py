"""Read one sheet of a workbook."""

import io
import logging
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import IO

import fastexcel
import polars as pl

from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.tables.batches import RawBatch
from hushlake.tables.data_rows import build_data_batch
from hushlake.tables.layout import SAMPLE_ROWS, find_layout
from hushlake.tables.options import ReadOptions
from hushlake.tables.streams import check_compression_ratio
from hushlake.tables.types.mixed import build_mixed_column

MAX_UNCOMPRESSED_BYTES = 2 << 30
MAX_CELLS = 100_000_000
MAX_EMPTY_CELLS = 25_000_000  # And ten more for each filled one.
_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})([0-9]{1,7})"[^>/]*>')
_INVALID_WORKBOOK_MESSAGE = "it is not an xlsx workbook, or it is damaged. Save it again as xlsx or CSV."

logging.getLogger("fastexcel").addHandler(logging.NullHandler())  # It warns of every empty column.


class WorkbookReader:
    def __init__(self, stream: IO[bytes], options: ReadOptions) -> None:
        data = stream.read()
        try:
            _check_size(data)
            self._book = fastexcel.read_excel(data)
            name, self._cells = self._select_sheet(options.sheet)
        except fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, RuntimeError:  # Or a password.
            raise HushlakeError(_INVALID_WORKBOOK_MESSAGE) from None
        # Blank rows above the table may outnumber the sample.
        self._first_row_index = 0 if self._cells.is_empty() else _find_nonblank_rows(self._cells)[0]
        rows = [
            [cell or "" for cell in row]
            for row in self._cells.slice(self._first_row_index, SAMPLE_ROWS).rows()
        ]
        self._layout = find_layout(rows, options.header) if rows else None
        self._sheet_name = name
        self.options = replace(
            options, sheet=name, header=self._layout.header if self._layout else options.header
        )

    def _select_sheet(self, sheet: str | int | None) -> tuple[str, pl.DataFrame]:
        names = self._book.sheet_names
        if not names:
            raise HushlakeError(_INVALID_WORKBOOK_MESSAGE)
        if sheet is not None:
            names_by_number = {str(number): name for number, name in enumerate(names, 1)}
            name = sheet if sheet in names else names_by_number.get(str(sheet))
            if not isinstance(name, str):
                raise build_unknown_name_error("sheet", str(sheet), names)
            return name, self._load_text(name)
        visible_names = [
            name
            for name in names
            if len(names) == 1 or self._book.load_sheet(name, n_rows=0).visible == "visible"
        ]
        sheets = {name: self._load_text(name) for name in visible_names or names}
        nonempty_names = [name for name, cells in sheets.items() if not cells.is_empty()]
        # A short single-column sheet is treated as notes, so it does not make the choice ambiguous.
        table_names = [
            name for name in nonempty_names if sheets[name].width > 1 or sheets[name].height > 20
        ] or nonempty_names
        if len(table_names) > 1:
            raise HushlakeError(
                f"it has several tables. Choose one with --sheet (sheet=): {', '.join(table_names)}."
            )
        name = table_names[0] if table_names else next(iter(sheets))
        return name, sheets[name]

    def _load_text(self, name: str) -> pl.DataFrame:
        cells = self._book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
        cells = cells.select(pl.all().str.strip_chars(" \t").str.normalize("NFC").replace("", None))
        return cells if any(values.count() for values in cells) else pl.DataFrame()

    def iter_batches(self) -> Iterator[RawBatch]:
        if self._layout is None:
            return
        start = self._first_row_index + self._layout.start
        # As text, numbers lose precision, and the point in 1.234 could be parsed as a thousands separator.
        text = self._cells.slice(start)
        native = self._load_native(start, text.width)
        if indexes := [index for index, cells in enumerate(native) if cells.dtype == pl.Duration]:
            text = text.with_columns(_format_durations(text[:, index], native[:, index]) for index in indexes)
        columns = list(map(_resolve_column, text, native if native.width else text, strict=True))
        if ambiguous_indexes := [
            column_index for column_index, cells in enumerate(columns) if _has_decimal_text(cells)
        ]:
            # Loaded as booleans, a number is true or false, and text is null.
            booleans = self._book.load_sheet(
                self._sheet_name, header_row=None, skip_rows=start, dtypes="boolean"
            ).to_polars()
            for column_index in ambiguous_indexes:
                if (is_number := booleans.to_series(column_index).is_not_null()).any():
                    columns[column_index] = build_mixed_column(columns[column_index], is_number)
        cells = pl.DataFrame(dict(zip(self._layout.names, columns, strict=True)))
        yield build_data_batch(cells, self._layout, 1, {}, is_last_block=True)[0]

    def _load_native(self, start: int, column_count: int) -> pl.DataFrame:
        """Load each column in its cells' type. A mix of durations and other types gives the durations."""
        load = partial(
            self._book.load_sheet, self._sheet_name, header_row=None, skip_rows=start, schema_sample_rows=None
        )
        with suppress(fastexcel.UnsupportedColumnTypeCombinationError):
            return load().to_polars()
        columns = []
        for index in range(column_count):
            try:
                sheet = load(use_columns=[index])
            except fastexcel.UnsupportedColumnTypeCombinationError:
                sheet = load(use_columns=[index], dtypes="duration")
            columns.append(sheet.to_polars().to_series().alias(str(index)))
        return pl.DataFrame(columns)


def _find_nonblank_rows(cells: pl.DataFrame) -> pl.Series:
    return cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series().arg_true()


def _format_durations(text: pl.Series, durations: pl.Series) -> pl.Series:
    """Write elapsed times (`[h]:mm`), which load as dates near the epoch, in the form `37:30:00`."""
    milliseconds = durations.dt.total_milliseconds().abs()
    clock = (milliseconds % 3_600_000 * 1_000_000).cast(pl.Time).dt.to_string(":%M:%S%.f")
    sign = pl.when(durations.dt.total_milliseconds() < 0).then(pl.lit("-")).otherwise(pl.lit(""))
    elapsed = pl.concat_str(sign, (milliseconds // 3_600_000).cast(pl.String).str.zfill(2), clock)
    # In a column of mixed types, a date also loads as a duration, of 50 years or more.
    is_duration = text.str.contains(r"^(?:18\d|19[0-4])\d-") & durations.is_not_null()
    return pl.select(pl.when(is_duration).then(elapsed).otherwise(text)).to_series().alias(text.name)


def _has_decimal_text(cells: pl.Series) -> bool:
    return cells.dtype == pl.String and cells.str.contains(r"^-?[0-9]+\.[0-9]+$").any()


def _resolve_column(text: pl.Series, native: pl.Series) -> pl.Series:
    if (
        native.dtype == pl.Float64
        and (native != native.floor()).any()
        and not text.is_in(["true", "false"]).any()
    ):
        return native
    # A workbook stores a time as a timestamp on its epoch day, and a date as a timestamp at midnight.
    if text.str.contains(r"^(?:1899-12-3[01]|1904-01-01) [0-9:.]+$").all():
        return text.str.slice(11)
    if text.str.contains(r"^[0-9]{4}-[0-9]{2}-[0-9]{2} 00:00:00$").all():
        return text.str.head(10)
    return text


def _check_size(data: bytes) -> None:
    """Limit the workbook's size. A sheet loads as a dense grid, so one distant cell could exhaust memory."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        uncompressed_size = sum(part.file_size for part in archive.infolist())
        check_compression_ratio(len(data), uncompressed_size)
        if uncompressed_size > MAX_UNCOMPRESSED_BYTES:
            raise HushlakeError(
                f"it unzips to over {MAX_UNCOMPRESSED_BYTES >> 30} GB, which is the limit. Save it as CSV."
            )
        for name in archive.namelist():
            if "worksheets/" in name and name.endswith(".xml"):
                _check_sheet_area(archive.open(name))


def _check_sheet_area(sheet: IO[bytes]) -> None:
    width = height = filled_count = 0
    while block := sheet.read(1 << 22):
        if cells := _CELL.findall(block):
            letters = max({letters for letters, _ in cells}, key=lambda name: (len(name), name))
            width = max(
                width, sum((letter - 64) * 26**exponent for exponent, letter in enumerate(reversed(letters)))
            )
            height, filled_count = max(height, *(int(row) for _, row in cells)), filled_count + len(cells)
    if width * height > (limit := min(MAX_CELLS, MAX_EMPTY_CELLS + 11 * filled_count)):
        raise HushlakeError(
            f"a sheet spans over {limit:,} cells, which is the limit. Delete unused cells, or save it as CSV."
        )
