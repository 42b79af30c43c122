"""A set of sensitive values, and where text holds one."""

import re
from collections.abc import Iterable

import polars as pl

from hushlake.transform.row_filter import TOKEN

_PATTERNS_PER_BATCH = 500_000
_PREFIX_LENGTH = 6
_BETWEEN_DIGITS = r"(\d)[ -]+(\d)"
_LONG_NUMBER = r"^\+?[\d -]{13,}$"


def normalize_values(cells: pl.Series) -> pl.Series:
    """Return the distinct non-null `cells`, trimmed and in lower case."""
    return cells.alias("").drop_nulls().unique().str.strip_chars().str.to_lowercase()


def filter_distinctive(values: pl.Series) -> pl.Series:
    """The values that cannot turn up by chance: no word, and no number that an id or amount could be."""
    value = pl.col("value")
    digits, length = value.str.count_matches(r"\d"), value.str.len_chars()
    number = value.str.contains(r"^[+-]?\d*([.,]\d*)?$")
    mixed = ~number & (digits >= 2) & (length >= 9) & ~value.str.contains(r"^\d{4}-\d\d-\d\d")
    unround = ~value.str.ends_with("00000")
    is_distinctive = value.str.contains(r"\S@\S+\.\S") | mixed | (number & (digits >= 13) & unround)
    return values.to_frame("value").filter(is_distinctive)["value"].alias("")


class SensitiveValueMatcher:
    """Matches values case-insensitively at word boundaries, and long numbers with or without spaces and
    hyphens.
    """

    def __init__(self, values: Iterable[pl.Series]) -> None:
        originals = pl.concat([pl.Series("", [], pl.String), *values])
        digits_only = originals.filter(originals.str.contains(_LONG_NUMBER)).str.replace_all(r"\D", "")
        self.values = pl.concat([originals, digits_only.filter(digits_only.str.len_bytes() >= 13)]).unique()

    def find_in(self, cells: pl.Series) -> set[str]:
        # A pseudonym's letters and digits are chance, unless it is itself what is sought.
        normalized = normalize_values(cells)
        matched_values = set(normalized.filter(normalized.is_in(self.values.implode())))
        texts = normalized.str.replace_all(rf"\b(?:{TOKEN})", " ")
        joined = texts.filter(texts.str.contains(r"\d[ -]+\d"))
        for _ in range(2):  # A digit can belong to one match only.
            joined = joined.str.replace_all(_BETWEEN_DIGITS, "${1}${2}")
        texts = pl.concat([texts, joined]).unique().rechunk()
        values = self._filter_candidates(texts)
        for start in range(0, len(values), _PATTERNS_PER_BATCH):
            patterns = values.slice(start, _PATTERNS_PER_BATCH).implode()
            matches = texts.str.extract_many(patterns, overlapping=True)
            hit = matches.list.len() > 0
            for text, text_matches in zip(texts.filter(hit), matches.filter(hit).to_list(), strict=True):
                matched_values |= {
                    value for value in set(text_matches) - matched_values if _has_delimited_match(value, text)
                }
        return matched_values

    def match_cells(self, cells: pl.Series) -> pl.Series:
        """Return whether each cell holds one of the values."""
        if cells.is_empty() or self.values.is_empty() or not (matched_values := self.find_in(cells)):
            return pl.repeat(False, len(cells), eager=True)
        patterns = pl.Series(list(matched_values)).str.replace_all("[ -]", "")
        return cells.str.to_lowercase().str.replace_all("[ -]", "").str.contains_any(patterns.to_list())

    def _filter_candidates(self, texts: pl.Series) -> pl.Series:
        """Return the values to search `texts` for. A large matcher is slow to build, so for short texts
        filter by prefix.
        """
        if texts.str.len_bytes().sum() > 5 * len(self.values):
            return self.values
        starts = pl.Series(
            list({text[at : at + _PREFIX_LENGTH] for text in texts for at in range(len(text))}),
            dtype=pl.String,
        )
        short = self.values.str.len_chars() < _PREFIX_LENGTH
        return self.values.filter(short | self.values.str.head(_PREFIX_LENGTH).is_in(starts.implode()))


def _has_delimited_match(value: str, text: str) -> bool:
    if len(value) >= 13:  # Too long for chance. Binary files put no space around it.
        return not value.isdecimal() or re.search(rf"(?<!\d){value}(?!\d)", text) is not None
    return re.search(rf"(?<![^\W_])(?<!\d\.){re.escape(value)}(?![^\W_]|\.\d)", text) is not None
