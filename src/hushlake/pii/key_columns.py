"""Name/value tables and structs, in which one field holds the label of another field of the same row."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import polars as pl

from hushlake.pii.cells import SMALL_BATCH_SIZE, as_text, is_text, strip_name
from hushlake.pii.headers import (
    is_cell_label,
    is_key_name,
    is_label,
    is_listed,
    is_value_name,
    read_header,
)

_MAX_LABEL_BYTES = 200
_MAX_FIELD_NAME_LENGTH = 40
_CONTENT_NAMES = ("data", "content", "text", "detail", "details", "info", "entry")


@lru_cache(maxsize=256)
def find_key_columns(names: tuple[str, ...]) -> dict[str, list[str]]:
    """For each value column, the columns that may hold its label. `read_labels` then judges each row.

    A column may also label the next one, unless their names state what they hold.
    """
    values = [name for name in names if _is_value_column(name)]
    keys = [name for name in names if name not in values and is_key_name(name) and not _is_id(name)]
    pairs = dict.fromkeys(values, keys) if keys else {}
    pairs |= {
        name: [key]
        for key, name in pairwise(names)
        if name not in pairs and (key in keys or _is_generic(key)) and (name in values or _is_generic(name))
    }
    numbered = {
        int(digits[0]): name
        for name in names
        if read_header(name).unnamed and (digits := re.findall(r"\d+", name))
    }
    return pairs | {name: [numbered[index - 1]] for index, name in numbered.items() if index - 1 in numbered}


def _is_generic(name: str) -> bool:
    header = read_header(name)
    is_stated = header.stated_types or header.hinted_types or header.person or header.thing or header.code
    return not (is_stated or is_listed(name, "free_text"))


def _is_id(name: str) -> bool:
    """`field_id` may hold a label, but `id` and `user_id` do not."""
    return name.lower().endswith("id") and not is_listed(name[:-2], "keys")


def _is_value_column(name: str) -> bool:
    return is_value_name(name) or name.lower() in _CONTENT_NAMES


def _is_field_name(key: str) -> bool:
    """Whether `key` is a short label of a numeric type, and no category such as `mobile`."""
    if len(key) > _MAX_FIELD_NAME_LENGTH or key.count(" ") > 3 or not is_cell_label(key):
        return False
    types = read_header(key).stated_types
    return "CARD" not in types and not ("PHONE" in types and key.isalpha() and key[1:].islower())


def read_labels(key_columns: Sequence[pl.Series], values: pl.Series) -> pl.Series | None:
    """For each cell of `values`, the first label in its row, or null. None if no row has one."""
    labels = None
    for cells in key_columns:
        is_unnamed = read_header(cells.name).unnamed
        is_declared = is_unnamed or (is_key_name(cells.name) and _is_value_column(values.name))
        # Unless the names declare a pair, a column of numbers is a measure: applications by document type.
        if not is_text(cells.dtype) or not (is_declared or is_text(values.dtype)):
            continue
        keys, is_term = strip_name(as_text(cells)), is_label if is_declared else _is_field_name
        if len(keys) <= SMALL_BATCH_SIZE and not any(key and is_term(key) for key in keys.to_list()):
            continue
        # Without a header, a number or a URL is never read as a label.
        candidates = keys.filter((keys >= "A") & ~keys.str.starts_with("http")) if is_unnamed else keys
        if terms := [key for key in _list_candidates(candidates) if is_term(key)]:
            keys = keys.set(~keys.is_in(terms).fill_null(False), None)
            labels = keys if labels is None else labels.fill_null(keys)
    return labels


def _list_candidates(keys: pl.Series) -> list[str]:
    """The distinct keys that contain a label term. Reading every cell as a header would be too slow."""
    from hushlake.pii.text.prefilter import contains_label_term

    distinct = keys.drop_nulls().unique()
    distinct = distinct.filter(distinct.str.len_bytes() <= _MAX_LABEL_BYTES)
    return distinct.filter(contains_label_term(distinct)).to_list() if len(distinct) else []
