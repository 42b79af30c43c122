"""In a column of places, companies or products, distinguish people from entities that are named
after people.
"""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.pii.forms import get_form_matchers
from hushlake.pii.headers import is_listed
from hushlake.pii.names import NAME_AFFIXES, ORGANISATION_PATTERN
from hushlake.pii.text import Spans

_INTRODUCED = re.compile(
    r"(?:\b(?:for|to|from|by|with|FOR|TO|FROM|BY|WITH)"
    r"|\b(?i:attn|c/o|ask|call|contact|owner|mr|mrs|ms|miss|dr)\.?|:) ?[\"'(]?$"
)
_SENTENCE = re.compile(r"(?:\b[a-z]{2,}\b.*?){4}", re.DOTALL)
_SURNAME_FIRST = re.compile(r"([\w'’-]+), ?([\w-]{3,})(?: \w\.?)?")
_TITLE_CONTINUATION = re.compile(r"['’]s\b| [^\W\da-z]| &")
_NUMBERED_TITLE = re.compile(r"[^\d,]+ (?:\d{1,3}|(?:19|20)\d\d)")


def find_namesakes(spans: Spans, texts: pl.Series, brands: bool) -> NDArray[np.bool_]:
    """Return which `spans` name a non-person entity: Charlotte, Wendy's, Jim Kelly Field.

    A span in a sentence, or after words that introduce a person, is never a namesake. Neither is a standalone
    full name, which may be a sole trader or a misplaced value, unless it is a well-known brand.
    """
    is_namesake = np.zeros(len(spans.row), bool)
    suspects = np.flatnonzero(
        np.isin(spans.type, [spans.types.index(entity) for entity in ("PERSON", "ADDRESS")])
    )
    full_names: dict[int, list[str]] = {}
    for index, text in zip(suspects.tolist(), texts.gather(spans.row[suspects]), strict=True):
        raw, start, end = text.encode(), spans.start[index], spans.end[index]
        before, finding, after = raw[:start].decode(), raw[start:end].decode(), raw[end:].decode()
        if len(raw) > 120 or _SENTENCE.search(text) or _INTRODUCED.search(before):
            continue
        if any(map(str.isdigit, finding)):  # Apollo 13 is no address, and Kerkstraat 13 is
            is_namesake[index] = bool(_NUMBERED_TITLE.fullmatch(finding)) and not get_form_matchers()[
                "street"
            ](finding)
            continue
        is_namesake[index], words = True, re.split("[ _]+", finding)
        in_a_title = _TITLE_CONTINUATION.match(after) or (
            brands and (before[-2:-1].isalpha() or after[1:2].isalpha())
        )
        if listed := _SURNAME_FIRST.fullmatch(text):
            full_names[index] = [listed[2], listed[1]]
        elif len(words) > 1 and not (
            in_a_title or ORGANISATION_PATTERN.search(finding) or _is_brand_or_site(words)
        ):
            full_names[index] = words
    if full_names:
        is_namesake[list(full_names)] = ~_match_person_names(list(full_names.values()))
    return is_namesake


def _is_brand_or_site(words: list[str]) -> bool:
    return is_listed(" ".join(words[:2]), "labels") or is_listed(words[-1], "sites")


def _match_person_names(names: list[list[str]]) -> NDArray[np.bool_]:
    from hushlake.pii.text.lexicon import look_up

    def get_middle_name(words: list[str]) -> str:
        return next((word for word in words[1:-1] if len(word) > 2 and word.lower() not in NAME_AFFIXES), "")

    lookup_words = [
        part for words in names for part in (" ".join(words), words[0], get_middle_name(words), words[-1])
    ]
    known = look_up(pl.Series(lookup_words)).with_columns(
        ordinary=pl.col("word") | pl.col("foreign"), name=pl.col("first") | pl.col("last")
    )
    phrase, first, between, last = (known.gather_every(4, offset) for offset in range(4))
    is_ordinary = (first["word"] & ~first["first"]) | (last["word"] & ~last["last"])
    is_ordinary |= (first["ordinary"] & ~first["name"]) | (between["ordinary"] & ~between["name"])
    is_ordinary |= (last["ordinary"] | last["place"]) & ~last["name"]
    is_ordinary |= first["word"] & last["word"] & ~(first["common_first"] & last["common_last"])  # Rusty Cage
    named = first["first"] | (first["last"] & last["first"]) | (last["last"] & ~last["word"] & ~first["word"])
    return (named & ~is_ordinary & ~phrase["place"]).to_numpy()
