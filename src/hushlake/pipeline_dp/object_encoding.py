"""Encode Python objects as columns.

No row affects how another row is encoded, how a key is represented or how keys are ordered.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, count, repeat
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

_CANONICAL_TYPES = {str, int, bytes, type(None)}
"""Types whose equal values have identical representations."""
_NUMBER_TYPES = {int, float, bool, type(None), np.int32, np.int64, np.float32, np.float64}


def encode_people(ids: Sequence[Hashable]) -> pl.Series:
    """Return a code per id, by Python equality. Missing ids are null: they could all be one person's."""
    codes, distinct = encode_distinct(ids)
    missing = [
        code
        for code, person_id in enumerate(distinct)
        if type(person_id) not in (str, int) and is_missing(person_id)
    ]
    return codes.set(codes.is_in(missing), None) if missing else codes


def encode_public_keys(keys: Sequence[Hashable], public: Sequence[Hashable]) -> pl.Series:
    """Return each key's index in `public`, or -1 if it is absent."""
    indexes = {key: index for index, key in enumerate(public)}
    return _encode_values(keys, lambda hashable_keys: map(indexes.get, hashable_keys, repeat(-1)))


def encode_keys(keys: Sequence[Hashable]) -> tuple[pl.Series, list[Any]]:
    """Return a code for each key, and the list of keys indexed by code."""
    types = set(map(type, keys))
    if types <= _CANONICAL_TYPES or types == {bool}:
        return encode_distinct(keys)
    if types == {tuple} and set(map(type, chain.from_iterable(keys))) <= _CANONICAL_TYPES:  # type: ignore[arg-type]
        return encode_distinct(keys)
    codes, distinct = encode_distinct([_normalize_key(make_hashable(key)) for key in keys])
    return codes, [key for key, _ in distinct]


def encode_distinct(values: Sequence[Hashable]) -> tuple[pl.Series, list[Any]]:
    code_by_value: dict[Hashable, int] = defaultdict(count().__next__)
    return _encode_values(values, partial(map, code_by_value.__getitem__)), list(code_by_value)


def _encode_values(values: Sequence[Any], get_codes: Callable[[Iterable[Any]], Iterable[int]]) -> pl.Series:
    try:
        return pl.Series(np.fromiter(get_codes(values), np.int64, len(values)))
    except TypeError:  # One row with an unhashable value must not fail the release.
        return pl.Series(np.fromiter(get_codes(map(make_hashable, values)), np.int64, len(values)))


def make_hashable(value: Any) -> Any:
    """A list becomes a tuple, and any other unhashable value None."""
    try:
        hash(value)
    except TypeError:
        return tuple(map(make_hashable, value)) if isinstance(value, list | tuple) else None
    return value


def _normalize_key(key: Any) -> tuple[Any, Any]:
    """Return `key` in canonical form, and a tag that distinguishes it from equal keys with another repr."""
    if isinstance(key, np.number | np.bool_ | np.str_):
        key = key.item()
    if type(key) in _CANONICAL_TYPES:
        return key, None
    if isinstance(key, tuple):
        parts = [_normalize_key(part) for part in key]
        rebuilt = tuple.__new__(type(key), (part for part, _ in parts))
        return rebuilt, (type(key), *(tag for _, tag in parts))
    if is_missing(key):
        return None, None
    if type(key) is float:
        return int(key) if key.is_integer() else key, None
    # The default repr is an address, which would differ between equal keys.
    return key, (key.__class__, None if (text := repr(key)) == object.__repr__(key) else text)


def is_missing(value: object) -> bool:
    """None, or what does not equal itself: NaN, NaT and pandas' NA."""
    same = value == value
    return value is None or not isinstance(same, bool | np.bool_) or not same


def get_sort_key(key: object) -> tuple[Any, ...]:
    """Sorts keys of any types by their values alone."""
    if isinstance(key, tuple):
        return 2, [get_sort_key(part) for part in key], repr(key)
    return (0, key, repr(key)) if isinstance(key, Real) else (1, str(key), repr(key))


def convert_numbers(values: Sequence[Any]) -> pl.Series:
    """Convert `values` to floats. A non-number becomes NaN (missing), and a `timedelta64` its unit count."""
    # NumPy converts more types than `float` does, so it is used only where both agree.
    if set(map(type, values)) <= _NUMBER_TYPES:
        with suppress(OverflowError):
            return pl.Series(np.fromiter(values, np.float64, len(values)))
    return pl.Series(list(map(_convert_number, values)), dtype=pl.Float64)


def _convert_number(value: Any) -> float:
    if isinstance(value, np.timedelta64 | np.datetime64):
        return math.nan if np.isnat(value) else float(value.astype(np.int64))
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        return math.nan
