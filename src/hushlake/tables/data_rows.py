"""Number the rows of a CSV file or a worksheet, and exclude those that are not data."""

import re

import polars as pl

from hushlake.tables.batches import BadRow, RawBatch, build_row_numbers
from hushlake.tables.layout import TableLayout
from hushlake.tables.types.mixed import flatten_mixed_columns

_TOTAL_LABEL = re.compile(r"(?:grand )?totals?:?|sum:?|summe:?|gesamt:?", re.I)
_UNIT = re.compile(r"[(\[]?(?:[-%€$£¥]|EUR|USD|GBP|°[CF]|[kcm]?[mgl]|m?s|h|mins?|minutes|days|years)[)\]]?")
_AMOUNT = re.compile(r"\W*\d[\d\W]*")


def build_data_batch(
    cells: pl.DataFrame,
    layout: TableLayout,
    first_row: int,
    reasons_by_index: dict[int, str],
    is_last_block: bool,
) -> tuple[RawBatch, int]:
    """Return `cells` as a batch numbered from `first_row`, and the count of row numbers used.

    `reasons_by_index` has the rejection reason of each row that is already known to be invalid.
    """
    unmixed_cells = flatten_mixed_columns(cells)
    if is_last_block and first_row + cells.height > 3:
        reasons_by_index = reasons_by_index | _find_totals_row(unmixed_cells)
    if first_row == 1 and layout.header and cells.height > 2 and _has_units_row(unmixed_cells):
        reasons_by_index = reasons_by_index | {0: "it is a row of units, not data"}
    is_skipped = _find_non_data_rows(unmixed_cells, layout)
    if is_skipped is None and not reasons_by_index:
        frame, row_numbers, bad_rows, row_count = (
            cells,
            build_row_numbers(first_row, cells.height),
            [],
            cells.height,
        )
    else:
        is_bad = (
            pl.zeros(cells.height, pl.Boolean, eager=True).scatter(list(reasons_by_index), True)
            if reasons_by_index
            else False
        )
        is_counted = (
            pl.ones(cells.height, pl.Boolean, eager=True) if is_skipped is None else ~is_skipped | is_bad
        )
        all_row_numbers = (is_counted.cum_sum().cast(pl.Int64) + (first_row - 1)).rename("row")
        is_valid = is_counted & ~is_bad if isinstance(is_bad, pl.Series) else is_counted
        bad_rows = [
            BadRow(all_row_numbers[index], reasons_by_index[index]) for index in sorted(reasons_by_index)
        ]
        frame, row_numbers, row_count = (
            cells.filter(is_valid),
            all_row_numbers.filter(is_valid),
            int(is_counted.sum()),
        )
    empty_columns = [name for name in layout.unnamed if frame[name].null_count() == frame.height]
    widths = None if layout.header else range(cells.width - len(layout.unnamed), cells.width + 1)
    return RawBatch(
        frame.drop(empty_columns) if empty_columns else frame, row_numbers, bad_rows, headerless_widths=widths
    ), row_count


def _find_non_data_rows(cells: pl.DataFrame, layout: TableLayout) -> pl.Series | None:
    """Return a mask of blank rows and of headers repeated by file concatenation, or None if there
    are none.
    """
    is_skipped = None
    if all(cells.to_series(index).has_nulls() for index in range(cells.width)):
        is_skipped = cells.select(pl.all_horizontal(pl.all().is_null())).to_series()
    header_names = [name for name in layout.names if name not in layout.unnamed] if layout.header else []
    if len(header_names) > 1 and all(
        cells[name].dtype == pl.String and (cells[name] == name).sum() for name in header_names
    ):
        is_repeated_header = pl.select(
            pl.all_horizontal(cells[name].rename("").eq_missing(name) for name in header_names)
        ).to_series()
        is_skipped = is_repeated_header if is_skipped is None else is_skipped | is_repeated_header
    return is_skipped


def _has_units_row(cells: pl.DataFrame) -> bool:
    """Return whether the first row contains only unit symbols, each above a number."""
    cell_pairs = [
        (str(cell), str(next_row_cell))
        for cell, next_row_cell in zip(cells.row(0), cells.row(1), strict=True)
        if cell
    ]
    return (
        cells.width > 1
        and bool(cell_pairs)
        and all(
            _UNIT.fullmatch(cell) and _AMOUNT.fullmatch(next_row_cell) for cell, next_row_cell in cell_pairs
        )
    )


def _find_totals_row(cells: pl.DataFrame) -> dict[int, str]:
    """Return a trailing totals row's index and rejection reason. As data, it would double every sum."""
    for index in reversed(range(max(0, cells.height - 5), cells.height)):
        label, *others = [str(cell) for cell in cells.row(index) if cell is not None] or [""]
        if others and _TOTAL_LABEL.fullmatch(label) and all(map(_AMOUNT.fullmatch, others)):
            return {index: "it is a row of totals, not data"}
        if label:
            break
    return {}
