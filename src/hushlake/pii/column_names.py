"""Rename the columns whose names hold personal data, as when a row of data was read as the header."""

import re
from collections.abc import Sequence

import polars as pl

from hushlake.pii.detector import Detector
from hushlake.pii.headers import is_listed
from hushlake.pii.text import find_spans

# How likely a finding in a column's name is to be personal data: Maria; Ward or Betrag; Culmen Length.
_CERTAIN, _POSSIBLE, _UNLIKELY = range(3)
_WORD_BREAK = re.compile(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])")


def replace_personal_names(names: Sequence[str], detector: Detector) -> list[str]:
    """Replace each name that holds personal data by `c` and its index."""
    spans = find_spans(pl.Series(names, dtype=pl.String), detector)
    ratings = [
        (row, _rate_finding(names[row], names[row].encode()[start:end].decode(), spans.types[code]))
        for row, start, end, code in zip(*(part.tolist() for part in spans[:4]), strict=True)
    ]
    # Beside a number or a certain finding, the names are a row of data.
    is_data = any(rating == _CERTAIN for _, rating in ratings) or any(name[:1].isdigit() for name in names)
    safe_names = list(names)
    for row in sorted({row for row, rating in ratings if rating <= (_POSSIBLE if is_data else _CERTAIN)}):
        replacement = f"c{row}"
        while replacement in safe_names:
            replacement += "_"
        safe_names[row] = replacement
    return safe_names


def _rate_finding(name: str, finding: str, type: str) -> int:
    """Headers are in title case, as people's names are, so a model's finding needs the lexicon's support."""
    from hushlake.pii.text.lexicon import look_up

    words = list(filter(None, _WORD_BREAK.split(finding)))
    if type not in ("PERSON", "ADDRESS") or not words or (len(finding) > 2 and finding > "\u3040"):
        return _CERTAIN
    known = look_up(pl.Series(words))
    is_name, is_common = known["first"] | known["last"], known["common_first"] | known["common_last"]
    is_ordinary = known["word"] | (known["foreign"] & ~is_common)
    if type == "ADDRESS":
        is_numbered_field = re.fullmatch(r"\D*\d?\W*", name) and (is_ordinary.all() or len(words) == 1)
        return _POSSIBLE if is_numbered_field or not re.search(r"\d", finding) else _CERTAIN
    if len(words) == 1:
        is_entire_name = len(list(filter(None, _WORD_BREAK.split(name)))) == 1
        if f"{finding}. " in name:  # an abbreviation: Ben. Type
            return _POSSIBLE
        if known["word"][0]:
            return _POSSIBLE if is_name[0] else _UNLIKELY
        return _CERTAIN if is_common[0] or (is_entire_name and is_name[0] and len(finding) > 3) else _POSSIBLE
    if (known["word"] & ~is_name).any() and not (known["first"] & ~known["word"]).any():
        return _POSSIBLE if known["first"].any() else _UNLIKELY
    is_heading = any(is_listed(words[-1], group) for group in ("codes", "about", "things", "suffixes"))
    if is_heading and not (is_name & ~is_ordinary).any():
        return _POSSIBLE
    is_full_name = known["common_first"][0] and known["common_last"][-1]
    return _POSSIBLE if is_ordinary.all() and not is_full_name else _CERTAIN
