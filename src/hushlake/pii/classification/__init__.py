"""The second half of a scan: classify each column by its name, its counts and the other columns."""

import re
from collections.abc import Iterator, Sequence

from hushlake.pii.classification.column import STATED_REASON, Classification, ColumnEvidence
from hushlake.pii.classification.contextual import classify_in_context
from hushlake.pii.classification.standalone import classify_standalone
from hushlake.pii.detector import Detector
from hushlake.pii.policy import is_type_enabled

__all__ = ["THRESHOLD", "ColumnEvidence", "choose_spans_action", "classify_columns"]

THRESHOLD = 0.5

# The range of an id column has prefixes of 3 or 8 digits. These are their units in a number of 16 digits.
_COARSE_UNIT, _FINE_UNIT = 10**13, 10**8
# A fine range leaves room for _GROWTH_FACTOR times the observed span of the ids, and at least _MIN_MARGIN.
_GROWTH_FACTOR, _MIN_MARGIN = 10_000, 10**9
_DATE_PREFIX = re.compile(r"(?:20\d\d|[23]\d)(?:0[1-9]|1[0-2])[0-3]\d")  # such ids jump from day to day


def classify_columns(
    columns: Sequence[ColumnEvidence], threshold: float, detector: Detector
) -> list[Classification | None]:
    def meets_threshold(candidate: Classification, column: ColumnEvidence) -> bool:
        if candidate.reason == STATED_REASON and threshold <= THRESHOLD:
            # A phone column that mostly says "declined" is still one.
            return candidate.share >= min(threshold, 0.2)
        one_cell = candidate.share < 1 and candidate.share * column.counts.get("filled", 0) < 1.5
        return candidate.share >= threshold and not one_cell

    def select_first(candidates: Iterator[Classification], column: ColumnEvidence) -> Classification | None:
        return next(
            (
                candidate
                for candidate in candidates
                if meets_threshold(candidate, column) and is_type_enabled(detector, candidate.type)
            ),
            None,
        )

    standalone = [select_first(classify_standalone(column, detector), column) for column in columns]
    types = [candidate.type if candidate else None for candidate in standalone]
    contextual = classify_in_context(columns, types)
    return [
        candidate or select_first(contextual[index], columns[index])
        for index, candidate in enumerate(standalone)
    ]


def choose_spans_action(column: ColumnEvidence) -> str:
    """Return the action for a non-PII column: `spans`, with a content hint if its values resemble PII."""
    share, header = column.get_share, column.header
    if lengths := [length for length in range(12, 20) if share(f"id of {length}")]:
        id_share = share("id passes") + sum(share(f"id of {length}") for length in lengths)
        id_count = column.distinct * id_share
        # One id in ten passes the Luhn check. Many more than that, and there are cards among them.
        by_chance = min(0.1 + 1.2 / id_count**0.5, 0.5 if header.code else 0.34)
        if (
            id_share >= 0.5
            and id_count >= (1 if header.code else 3)
            and share("id passes") <= by_chance * id_share
        ):
            return f"spans:ids:{','.join(map(str, lengths))}{_format_prefix_range(column, id_count)}"
    if header.holds:
        return f"spans:{header.holds}"
    if header.person or header.stated_types or share("prose") > 0.2:
        return "spans"
    has_locations = share("place") >= 0.6 and share("only a name") <= 0.1 and column.distinct >= 5
    has_titles = share("title") >= 0.5 and share("only a name") <= 0.3 and column.distinct >= 12
    # Some codes of currencies, countries and airports are also first names: BOB, KIM.
    has_codes = share("three capitals") >= 0.95
    return "spans:things" if has_locations or has_titles or has_codes else "spans"


def _format_prefix_range(column: ColumnEvidence, id_count: float) -> str:
    """Format the range of the ids' prefixes, with a margin for unseen ids. A card outside it is masked."""
    bounds = sorted(int(test.rpartition(" ")[2]) for test in column.counts if test.startswith("id bound "))
    if not bounds or id_count < 3:
        return ""
    smallest, largest = bounds[0], bounds[-1]
    margin = max((largest - smallest) * _GROWTH_FACTOR, _MIN_MARGIN)
    if margin < _COARSE_UNIT and not _DATE_PREFIX.match(str(smallest)):
        return f":{(smallest - margin) // _FINE_UNIT}-{min((largest + margin) // _FINE_UNIT, 10**8 - 1)}"
    low, high = smallest // _COARSE_UNIT, largest // _COARSE_UNIT
    margin = 1 + int((high - low) * 10 / id_count)
    low, high = low - margin, min(high + margin, 999)
    low = 100 if low <= 200 else low  # those that start with 1 were not counted
    return "" if low == 100 and high >= 830 else f":{low}-{high}"
