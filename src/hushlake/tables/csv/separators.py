"""Detect the separator of a delimited file.

`csv.Sniffer` fails on a title, a ragged row or a single column, and splits at decimal commas.
"""

import re
from itertools import islice

from hushlake.tables.csv.records import iter_records

_SEPARATORS = "\t;|,\x01"  # The last is Hive's default.
_DECIMAL = re.compile(r"-?[0-9][0-9.]*,[0-9]+")


def find_separator(sample: str, format: str | None) -> str:
    """Return the separator that gives the most rows equal width, or an unused one for a single column."""
    default = "\t" if format == "tsv" else ","
    scores = {
        separator: _score_separator(sample, separator) for separator in _SEPARATORS if separator in sample
    }
    best = max(scores, key=scores.__getitem__, default=default)
    if scores.get(best, (0,))[0]:
        return best
    return next((separator for separator in (default, *_SEPARATORS) if separator not in scores), "\x1f")


def _score_separator(sample: str, separator: str) -> tuple[int, bool, int]:
    """Return a sort key: the percentage of rows of the modal width, whether it is no literal comma, and the
    width.
    """
    rows = [cells for cells, _ in islice(iter_records(sample, separator), 30) if cells and cells != [""]]
    widths = [len(cells) for cells in rows]
    split_widths = [width for width in widths if width > 1]
    if not split_widths:
        return 0, False, 0
    width = max(split_widths, key=split_widths.count)
    header, *body = [cells for cells in rows if len(cells) == width]
    # The comma of "Smith, John" or of 1,5 splits the rows, but not the header above them.
    is_literal_comma = separator == "," and all(map(_has_literal_commas, [header, *body]))
    if widths[0] == 1 and (
        is_literal_comma or len(split_widths) * 2 < len(widths) or any(map(_is_sentence, header))
    ):
        return 0, False, 0
    return split_widths.count(width) * 100 // len(widths) or 1, not is_literal_comma, width


def _has_literal_commas(cells: list[str]) -> bool:
    pieces = re.split(r"[\t;|]", ",".join(cells))
    return all(", " in piece or "," not in piece or _DECIMAL.fullmatch(piece) for piece in pieces)


def _is_sentence(cell: str) -> bool:
    return cell.count(" ") > 8
