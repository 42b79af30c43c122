"""Find the first data row of a table, and decide whether it has a header.

Column names are stored and displayed unmasked, so a row without evidence of being a header is treated as
data.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, pairwise, zip_longest

from hushlake.tables.cell_classification import (
    PERSONAL_VALUE,
    PLACEHOLDERS,
    has_column_word,
    has_name_word,
    is_column_name,
    is_personal_label,
    is_value,
)
from hushlake.tables.columns import ColumnNamer
from hushlake.tables.types.parsing import MISSING_MARKERS
from hushlake.tables.types.text import ESCAPED_FORMULA

SAMPLE_ROWS = 60
_MAX_HEADER_SCORE = 5  # Scoring stops at this value, without examining the remaining columns.
_Row = list[str]


@dataclass(frozen=True)
class TableLayout:
    start: int  # The index of the first row after the title and header.
    header: bool
    names: list[str]
    unnamed: list[str]  # Columns with an empty header cell. They are dropped if they are all null.
    min_cell_count: int  # The shortest valid row, since a trailing separator is optional.


def find_layout(rows: list[_Row], header: bool | None) -> TableLayout:
    """Return the layout from the first `rows` of a file, as trimmed cells. At least one must be nonblank."""
    nonblank_indexes = [index for index, row in enumerate(rows) if any(row)]
    body_rows = [rows[index] for index in nonblank_indexes[len(nonblank_indexes) // 2 :]]
    typical_cell_count = sorted(map(_count_filled_cells, body_rows))[(len(body_rows) - 1) // 2]
    width = sorted(map(len, body_rows))[len(body_rows) // 2]
    header_index = (
        None
        if header is False
        else _find_header_index(rows, nonblank_indexes, typical_cell_count, is_required=bool(header))
    )
    if header_index is None:
        start = _skip_title_rows(rows, nonblank_indexes, typical_cell_count)
        data_rows = [row for row in rows[start:] if any(row)]
        lengths = [len(row) for row in data_rows]
        width = max(lengths, key=lengths.count)
        names = ColumnNamer().assign_header_names([""] * width)
        has_trailing_separator = len(data_rows) > 1 and not any(any(row[width - 1 :]) for row in data_rows)
        return TableLayout(start, False, names, names[-1:] if has_trailing_separator else [], width)
    cells = rows[header_index]
    if all(not any(row[len(cells) :]) for row in body_rows):
        cells = cells + [""] * (width - len(cells))
    names = ColumnNamer().assign_header_names(
        re.sub(ESCAPED_FORMULA, r"\1", cell) if "'" in cell else cell for cell in cells
    )
    unnamed = [name for name, cell in zip(names, cells, strict=True) if not cell]
    return TableLayout(
        header_index + 1, True, names, unnamed, max(index for index, cell in enumerate(cells) if cell) + 1
    )


def _count_filled_cells(row: _Row) -> int:
    return len(row) - row.count("")


def _skip_title_rows(rows: list[_Row], nonblank_indexes: list[int], typical_cell_count: int) -> int:
    """Return the first data row's index in a headerless table, skipping separate rows of one or two
    phrases.
    """
    start = nonblank_indexes[0]
    for index, next_index in pairwise(nonblank_indexes[:10]):
        row = rows[index]
        if (
            _count_filled_cells(row) * 2 > typical_cell_count
            or _count_filled_cells(row) > 2
            or is_value(next(filter(None, row))[:12])
        ):
            break
        if next_index > index + 1 or len(row) == 1 or row[0].startswith("#"):
            start = next_index
    return start


def _is_blank(rows: list[_Row], index: int) -> bool:
    return index < len(rows) and not any(rows[index])


def _find_header_index(
    rows: list[_Row], nonblank_indexes: list[int], typical_cell_count: int, is_required: bool
) -> int | None:
    def score_row(index: int) -> int:
        row = rows[index]
        if _count_filled_cells(row) == 1 and _is_blank(rows, index + 1) and not is_column_name("".join(row)):
            return 0
        return _score_header(
            row,
            [
                rows[other_index]
                for other_index in nonblank_indexes
                if other_index > index and rows[other_index] != row
            ][:12],
        )

    header_index = next(
        index for index in nonblank_indexes if _count_filled_cells(rows[index]) * 2 > typical_cell_count
    )
    best_score = score_row(header_index)
    # Rows of export metadata or column group names above the real header can also look like a header.
    for candidate_index in [index for index in nonblank_indexes if index > header_index][:15]:
        preceding_rows, follows_blank_row = (
            [row for row in rows[header_index:candidate_index] if any(row)],
            _is_blank(rows, candidate_index - 1),
        )
        cell_count = _count_filled_cells(rows[candidate_index])
        if all(
            len(set(row) - {""}) < cell_count or (follows_blank_row and _count_filled_cells(row) <= 2)
            for row in preceding_rows
        ):
            score = score_row(candidate_index)
            if score > best_score or (
                score == best_score > 0 and (follows_blank_row or best_score == _MAX_HEADER_SCORE)
            ):
                header_index, best_score = candidate_index, score
    if best_score:
        return header_index
    # A header with few names, as pandas writes above its index.
    sparse_index = header_index - 1
    if (
        sparse_index in nonblank_indexes
        and len(rows[sparse_index]) == len(rows[header_index])
        and score_row(sparse_index)
    ):
        row = rows[sparse_index]
        if (not row[0] and all(row[1:])) or all(map(is_column_name, filter(None, row))):
            return sparse_index
    return header_index if is_required else None


def _score_header(row: _Row, body: list[_Row]) -> int:
    """Return a score for `row` being the header of `body`, or 0 if it is not one."""
    cells = {index: cell for index, cell in enumerate(row) if cell}
    values = [cell for cell in cells.values() if is_value(cell)]
    if any(map(PERSONAL_VALUE.search, values)):
        return 0
    label_count = name_score = 0  # Words above values; common column names above other words.
    for cell, column_cells in zip(row, [*zip_longest(*body, fillvalue=""), *[()] * len(row)], strict=False):
        if not cell or cell in values or cell in column_cells:
            continue
        sample = list(islice((other for other in column_cells if other.lower() not in MISSING_MARKERS), 6))
        if sample and cell.lower() not in PLACEHOLDERS and _is_majority(is_value, sample):
            label_count += 1
        elif sample and _is_majority(_is_label, sample):
            continue  # The key column of a name/value table.
        elif is_personal_label(cell, column_cells):
            name_score += 2
        elif is_column_name(cell):
            name_score += 1 + has_name_word(cell)
        if label_count + name_score - len(values) >= _MAX_HEADER_SCORE:
            return _MAX_HEADER_SCORE
    if _is_year_sequence(values) and (label_count or name_score):
        label_count, values = label_count + 1, []
    letters = {cell for cell in cells.values() if len(cell) == 1 and cell.isalpha()}
    is_alphabet = len(letters) == len(cells) and not any(letters.intersection(other) for other in body)
    has_column_words = (
        not body and len(cells) > 2 and sum(map(has_column_word, cells.values())) * 2 > len(cells)
    )
    is_header = (
        label_count or name_score >= 2 or name_score * 2 > len(cells) or is_alphabet or has_column_words
    )
    return max(label_count + name_score - len(values), 0 if values else 1) if is_header else 0


def _is_label(cell: str) -> bool:
    return is_column_name(cell) or is_personal_label(cell, ())


def _is_majority(predicate: Callable[[str], bool], cells: list[str]) -> bool:
    """Return whether at least half of `cells` satisfy `predicate`."""
    return sum(map(predicate, cells)) * 2 >= len(cells)


def _is_year_sequence(cells: list[str]) -> bool:
    years = [int(cell) for cell in cells if re.fullmatch(r"(19|20)[0-9][0-9]", cell)]
    return len(years) == len(cells) > 1 and all(a < b for a, b in pairwise(years))
