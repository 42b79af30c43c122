"""Write a workbook in which text is never a formula, and no digit is lost."""

import datetime as dt
import math
import shutil
import tempfile
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import polars as pl
import xlsxwriter

from hushlake.errors import HushlakeError
from hushlake.tables.columns import get_columns_by_name
from hushlake.tables.types.text import as_text

MAX_ROWS, MAX_COLUMNS, MAX_CHARACTERS = 1_048_576, 16_384, 32_767
_FORMATS = {dt.datetime: "yyyy-mm-dd hh:mm:ss", dt.date: "yyyy-mm-dd", dt.time: "hh:mm:ss"}


def write_workbook(batches: Iterable[pl.DataFrame], stream: IO[bytes]) -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.xlsx"
        with xlsxwriter.Workbook(
            path, {"constant_memory": True, "tmpdir": directory, "use_zip64": True}
        ) as book:
            sheet, row = book.add_worksheet(), 0
            formats = {
                value_type: book.add_format({"num_format": code}) for value_type, code in _FORMATS.items()
            }
            for frame in batches:
                if max(row, 1) + frame.height > MAX_ROWS or frame.width > MAX_COLUMNS:
                    raise HushlakeError(
                        "A sheet holds 1,048,575 rows of 16,384 columns. Write .csv or .parquet."
                    )
                header = [] if row else [tuple(frame.columns)]
                for cells in [
                    *header,
                    *zip(
                        *(
                            _prepare_column(*name_and_values)
                            for name_and_values in get_columns_by_name(frame).items()
                        ),
                        strict=True,
                    ),
                ]:
                    for index, cell in enumerate(cells):
                        _write_cell(sheet, row, index, cell, formats)
                    row += 1
        with path.open("rb") as workbook_file:
            shutil.copyfileobj(workbook_file, stream)


def _prepare_column(name: str, values: pl.Series) -> pl.Series:
    dtype = values.dtype
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        values = values.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    # Excel keeps 15 digits, and its calendar is only right from March 1900.
    is_exact_number = dtype.is_float() or (
        dtype.is_numeric() and (as_text(values).str.count_matches("[0-9]") <= 15).all()
    )
    is_supported_date = dtype in (pl.Date, pl.Datetime) and (values.dt.year() > 1900).all()
    if is_exact_number or is_supported_date or dtype in (pl.Boolean, pl.Time):
        return values
    text = as_text(values)
    if (text.str.len_chars() > MAX_CHARACTERS).any():
        raise HushlakeError(f"Column {name!r} has text longer than a cell's 32,767 characters. Write .csv.")
    return text


def _write_cell(sheet: Any, row: int, index: int, cell: object, formats: dict[Any, Any]) -> None:
    match cell:
        case str() if cell.startswith("<r>") and cell.endswith("</r>"):
            # XlsxWriter would copy this into the sheet as XML.
            sheet.write_rich_string(row, index, cell[0], cell[1], cell[2:])
        case str():
            sheet.write_string(row, index, cell)
        case bool():
            sheet.write_boolean(row, index, cell)
        case float() if math.isinf(cell):
            sheet.write_string(row, index, str(cell))
        case int() | float() | Decimal() if not math.isnan(cell):
            sheet.write_number(row, index, cell)
        case dt.date() | dt.time():
            sheet.write_datetime(row, index, cell, formats[type(cell)])
