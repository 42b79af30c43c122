"""Convert decoded JSON objects to columns, preserving every key and digit."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import accumulate, chain, repeat
from typing import Any

import msgspec
import polars as pl

from hushlake.errors import HushlakeError
from hushlake.tables.batches import (
    MAX_COLUMNS,
    MAX_NESTING,
    MAX_ROW_BYTES,
    BadRow,
    RawBatch,
    build_row_numbers,
)
from hushlake.tables.columns import ColumnNamer
from hushlake.tables.types.mixed import build_mixed_column

KeyCheck = Callable[[list[str]], None]
"""Validates a batch's keys, and may raise, before a column is allocated for each."""
MALFORMED = object()
_DECODER = msgspec.json.Decoder()
_SCALAR_DTYPES: dict[type, pl.DataType] = {str: pl.String(), bool: pl.Boolean(), float: pl.Float64()}
# A frame has a cell for every row and key, so keys that few rows share must not all become columns or fields.
MAX_SPARSE_KEYS = 2000
_MAX_SPARSE_FIELDS = 200
_MAX_FIELDS = 2000
_SPARSE_RATIO = 20  # Cells for each present value, from which columns are built from the values alone.
_NOT_AN_OBJECT_REASON = "it is not a JSON object with at least one key"
NULL_REASON = f"{_NOT_AN_OBJECT_REASON}, but null"
_TOO_DEEP_REASON = f"it is nested over {MAX_NESTING} levels deep, which is the limit"
# Keys such as emails and ids are data. As field names they would be stored unmasked.
_DATA_KEY = re.compile(r".@.+\.|(?:\d\D?){7}|^[\d\W]+$")


def parse_json(messages: Sequence[bytes], check: KeyCheck | None = None) -> RawBatch:
    """Parse one JSON object per message. Row numbers are message indexes; a malformed message is a
    bad row.
    """
    return build_json_batch([decode_json(message) for message in messages], 0, ColumnNamer(), check=check)


def decode_json(text: bytes) -> Any:
    if len(text) > MAX_ROW_BYTES:
        return MALFORMED
    try:
        return _DECODER.decode(text)
    except ValueError, msgspec.DecodeError, RecursionError:
        try:  # Python and pandas write NaN and Infinity, which strict JSON lacks.
            return json.loads(text)
        except ValueError, RecursionError:
            return MALFORMED


def build_json_batch(
    objects: list[Any],
    first_row: int,
    namer: ColumnNamer,
    parse_nested: bool = False,
    check: KeyCheck | None = None,
) -> RawBatch:
    """Return `objects` as a batch numbered from `first_row`.

    Without `parse_nested`, an array or object value becomes JSON text, which does not depend on other rows.
    """
    if set(map(type, objects)) <= {dict} and all(objects):
        with suppress(_InvalidRowError):
            return RawBatch(
                _build_frame(objects, namer, parse_nested, check), build_row_numbers(first_row, len(objects))
            )
    reasons_by_index = {
        index: reason for index, value in enumerate(objects) if (reason := _check_object(value))
    }
    valid_indexes = [index for index in range(len(objects)) if index not in reasons_by_index]
    return RawBatch(
        _build_frame([objects[index] for index in valid_indexes], namer, parse_nested, check),
        pl.Series("row", valid_indexes, pl.Int64) + first_row,
        [BadRow(first_row + index, reason) for index, reason in reasons_by_index.items()],
    )


class _InvalidRowError(HushlakeError):
    """An object in the batch is not a valid row. `_check_object` identifies which."""


def _check_object(value: Any) -> str | None:
    """Return the reason why `value` is not a valid row, or None."""
    if value is None:
        return NULL_REASON
    if type(value) is not dict or not value:
        return "it is not valid JSON" if value is MALFORMED else _NOT_AN_OBJECT_REASON
    if _measure_depth([value]) > MAX_NESTING:
        return _TOO_DEEP_REASON
    try:
        msgspec.json.encode(value)
    except UnicodeEncodeError:
        return "it has half of a surrogate pair, which is not text"
    return f"it has over {MAX_COLUMNS:,} keys, which is the limit" if len(value) > MAX_COLUMNS else None


def _measure_depth(values: Iterable[Any]) -> int:
    depth = 0
    while level := [value for value in values if type(value) in (dict, list)]:
        values, depth = (
            chain.from_iterable(value.values() if type(value) is dict else value for value in level),
            depth + 1,
        )
    return depth


def _build_frame(
    objects: list[dict[str, Any]], namer: ColumnNamer, parse_nested: bool, check: KeyCheck | None
) -> pl.DataFrame:
    keys, builder = _collect_keys(objects), _SeriesBuilder(parse_nested)
    if len(set(map(str.casefold, spellings := namer.names_by_key.keys() | keys))) < len(spellings):
        objects = _unify_key_case(objects, [*namer.names_by_key, *keys])
        keys = _collect_keys(objects)
    known_keys = namer.names_by_key.keys()
    if len(keys) + len(known_keys) > MAX_SPARSE_KEYS and not known_keys >= set(keys):
        max_key_count = max(map(len, objects))
        if max_key_count > MAX_COLUMNS:
            raise _InvalidRowError
        if len(known_keys | keys) > max_key_count + MAX_SPARSE_KEYS:
            raise HushlakeError(
                f"its objects have over {MAX_SPARSE_KEYS:,} keys that differ from row to row, which is the "
                "limit. If the keys are data, nest them under one key."
            )
    if check:
        check(keys)
    try:
        "".join(keys).encode()
        columns = builder.build_columns(objects, keys, 1)
    except UnicodeEncodeError, RecursionError:
        raise _InvalidRowError from None
    return pl.DataFrame(dict(zip(namer.assign_key_names(keys), columns, strict=True)))


def _unify_key_case(objects: list[dict[str, Any]], keys: list[str]) -> list[dict[str, Any]]:
    """Give each key its first spelling in `keys`, unless one object has several spellings of it."""
    first_spelling = {key.casefold(): key for key in reversed(keys)}

    def rename_keys(fields: dict[str, Any]) -> dict[str, Any]:
        counts = Counter(map(str.casefold, fields))
        return {
            first_spelling[key.casefold()] if counts[key.casefold()] == 1 else key: value
            for key, value in fields.items()
        }

    return list(map(rename_keys, objects))


def _collect_keys(objects: list[dict[str, Any]]) -> list[str]:
    if objects and len(set().union(*objects)) == len(objects[0]):
        return list(objects[0])
    return list(dict.fromkeys(chain.from_iterable(objects)))


def to_series(values: list[Any]) -> pl.Series:
    """Return `values` in the narrowest lossless type. Incompatible types become text or `MIXED`."""
    return _SeriesBuilder(parse_nested=True).build_series(values, 1)


class _SeriesBuilder:
    def __init__(self, parse_nested: bool) -> None:
        self._parses_nested, self._field_count = parse_nested, 0

    def build_columns(self, objects: list[dict[str, Any]], keys: list[str], depth: int) -> list[pl.Series]:
        """Return one column for each key, null where an object lacks the key."""
        if len(keys) < _SPARSE_RATIO or sum(map(len, objects)) * _SPARSE_RATIO > len(objects) * len(keys):
            return [self.build_series(list(map(dict.get, objects, repeat(key))), depth) for key in keys]
        # Visit only the keys that are present, so that the cost in Python follows the size of the input.
        values_by_key: dict[str, dict[int, Any]] = {key: {} for key in keys}
        for row_index, json_object in enumerate(objects):
            for key, value in json_object.items():
                values_by_key[key][row_index] = value
        null_indexes = pl.Series(dtype=pl.UInt32).clear(len(objects))
        return [
            self.build_series(list(values.values()), depth).gather(
                null_indexes.clone().scatter(list(values), list(range(len(values))))
            )
            for values in values_by_key.values()
        ]

    def build_series(self, values: list[Any], depth: int) -> pl.Series:
        value_types = set(map(type, values)) - {type(None)}
        if value_types.isdisjoint((list, dict)):
            return _build_scalars(values, value_types, depth)
        if self._parses_nested and depth < MAX_NESTING:
            if value_types == {list} and not _has_mixed_item_types(values):
                return self._build_lists(values, depth)
            if value_types == {dict} and (structs := self._build_structs(values, depth)) is not None:
                return structs
        if depth + _measure_depth(values) > MAX_NESTING:
            raise _InvalidRowError(f"A value cannot be read: {_TOO_DEEP_REASON}.")
        return _build_text_series(values, value_types, depth)

    def _build_structs(self, values: list[Any], depth: int) -> pl.Series | None:
        objects = list(filter(None, values))
        if not (keys := _collect_keys(objects)):
            return pl.Series([None] * len(values), dtype=pl.Null)
        max_fields = min(_MAX_FIELDS - self._field_count, max(map(len, objects)) + _MAX_SPARSE_FIELDS)
        if len(keys) > max_fields or any(map(_DATA_KEY.search, keys)):
            return None
        self._field_count += len(keys)
        "".join(keys).encode()
        fields = self.build_columns([value or {} for value in values], keys, depth + 1)
        structs = pl.DataFrame(dict(zip(ColumnNamer().assign_key_names(keys), fields, strict=True)))
        return _restore_nulls(structs.to_struct(), values)

    def _build_lists(self, values: list[Any], depth: int) -> pl.Series:
        import pyarrow as pa

        items = self.build_series(list(chain.from_iterable(filter(None, values))), depth + 1)
        offsets = pl.Series(
            list(accumulate((len(value or ()) for value in values), initial=0)), dtype=pl.Int64
        )
        return _restore_nulls(
            pl.Series(pa.LargeListArray.from_arrays(offsets.to_arrow(), items.to_arrow())), values
        )


def _has_mixed_item_types(lists: list[Any]) -> bool:
    """Return whether the items need several types, so that a typed list would turn numbers into text."""
    value_types = set(map(type, chain.from_iterable(filter(None, lists)))) - {type(None)}
    return len(value_types) > 1 and value_types != {int, float}


def _build_scalars(values: list[Any], value_types: set[type], depth: int) -> pl.Series:
    if not value_types:
        return pl.Series(values, dtype=pl.Null)
    if len(value_types) == 1 and (dtype := _SCALAR_DTYPES.get(next(iter(value_types)))):
        return pl.Series(values, dtype=dtype)
    if value_types <= {int, float}:
        integers = (
            [value for value in values if type(value) is int]
            if float in value_types
            else filter(None, values)
        )
        if max(map(abs, integers), default=0) < (2**53 if float in value_types else 2**63):
            return pl.Series(values, dtype=pl.Float64 if float in value_types else pl.Int64, strict=False)
    return _build_text_series(values, value_types, depth)


def _build_text_series(values: list[Any], value_types: set[type], depth: int) -> pl.Series:
    text = pl.Series(list(map(_format_value, values)), dtype=pl.String)
    if depth > 1 or float not in value_types:
        return text
    return build_mixed_column(text, pl.Series([type(value) is float for value in values]))


def _format_value(value: Any) -> str | None:
    if value is None or type(value) is str:
        return value
    if type(value) is float:
        text = repr(value).removesuffix(".0")  # Matches `as_text`.
        return None if text == "nan" else format(Decimal(text), "f") if "e" in text else text
    return msgspec.json.encode(value).decode() if type(value) in (bool, list, dict) else str(value)


def _restore_nulls(nested: pl.Series, values: list[Any]) -> pl.Series:
    """Return `nested` with a null wherever `values` has None."""
    if None not in values:
        return nested
    return nested.gather(
        pl.Series([None if value is None else row for row, value in enumerate(values)], dtype=pl.UInt32)
    )
