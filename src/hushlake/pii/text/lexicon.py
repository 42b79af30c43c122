"""The lexicon: for each word, whether it is a name, a place or an ordinary word, and its role and cluster."""

from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from hushlake.errors import HushlakeError
from hushlake.pii.text import table
from hushlake.pii.text.tokens import Array, hash_phrases

DATA = Path(__file__).parent / "data"
VERSION = 1  # of the shipped words and weights, which are made together

# An entry's bits. PROPER: written with a capital more often than not.
FIRST, COMMON_FIRST, LAST, COMMON_LAST, WORD, COMMON_WORD, FOREIGN, LOCATION, COUNTRY, PROPER = (
    1 << bit for bit in range(10)
)
NAME, COMMON = FIRST | LAST, COMMON_FIRST | COMMON_LAST
KINDS = (1 << 10) - 1

# Above them lie the word's role beside a name or address, then its cluster of similar words.
ROLE_SHIFT, ROLE_MASK, CLUSTER_SHIFT = 10, 31, 15
ROLE = ROLE_MASK << ROLE_SHIFT
ROLES = (
    *("", "function", "title", "person", "greeting", "particle", "street", "unit"),
    *("address", "business", "site", "calendar", "region", "domain", "technical", "speech"),
)
FUNCTION, TITLE, PERSON_CUE, GREETING, PARTICLE, STREET, UNIT = range(1, 8)
CALENDAR, TECHNICAL = ROLES.index("calendar"), ROLES.index("technical")


def check_version(version: int) -> None:
    if version != VERSION:
        raise HushlakeError(f"The text model has format {version}, not {VERSION}. Install hushlake again.")


@cache
def load_entries() -> Array:
    """The table from a word's or phrase's key to its entry."""
    path = DATA / "words.parquet"
    check_version(int(pl.read_parquet_metadata(path)["version"]))
    words = pl.read_parquet(path, glob=False)
    return table.build(hash_phrases(words["word"]), words["entry"].to_numpy())


def look_up(words: pl.Series) -> pl.DataFrame:
    """For each value: is it a known `first` or `last` name, ordinary `word`, `place` or `country`?

    Also whether it is a `common_first` or `common_last` name, or a `foreign` word.
    Case, accents and punctuation do not matter. A value of several words is one phrase.
    """
    rows = np.zeros((len(words), 2), np.int32)
    rows[:, 0] = hash_phrases(words.cast(pl.String))
    table.lookup_rows(load_entries(), rows, 0, 1)
    kinds = {"first": FIRST, "last": LAST, "word": WORD, "place": LOCATION, "country": COUNTRY}
    kinds |= {"common_first": COMMON_FIRST, "common_last": COMMON_LAST, "foreign": FOREIGN}
    return pl.DataFrame([pl.Series(name, rows[:, 1] & bit != 0) for name, bit in kinds.items()])
