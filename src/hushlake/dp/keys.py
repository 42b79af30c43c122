"""Normalize partition keys, cast public partitions to the key types, and convert keys to and from JSON."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import polars as pl

from hushlake.dp.query import Key
from hushlake.errors import HushlakeError
from hushlake.tables.columns import evaluate_once

_FUNCTION_RANGES = {"hour": range(24), "minute": range(60), "day": range(1, 32), "month": range(1, 13)}
_FUNCTION_RANGES |= {"quarter": range(1, 5), "dayofweek": range(7), "isodow": range(1, 8)}


def normalize_values(values: pl.Expr, dtype: pl.DataType, description: str) -> pl.Expr:
    """Give equal values one representation, so that no person's row determines how a released key
    is written.
    """
    if dtype.is_nested() or dtype == pl.Object:
        raise HushlakeError(
            f"{description} is of type {dtype.base_type()}. Use text, a number, a date or a time."
        )
    if dtype.is_float():
        return evaluate_once(
            lambda value: pl.when(value == 0).then(pl.lit(0, dtype)).when(value.is_finite()).then(value),
            values,
        )
    # A categorical's codes and its list of categories follow the order of the rows.
    return values.cast(pl.String) if dtype in (pl.Categorical, pl.Enum, pl.Null) else values


def list_possible_keys(
    functions: Sequence[str], dtypes: Sequence[pl.DataType]
) -> list[tuple[Key, ...]] | None:
    """List all possible keys if each key is a boolean or a function such as `hour`. Otherwise return None.

    An Enum's categories are not used, because they are often derived from the rows.
    """
    domains: list[Sequence[Key]] = []
    for function, dtype in zip(functions, dtypes, strict=True):
        if dtype == pl.Boolean:
            domains.append([False, True])
        elif function in _FUNCTION_RANGES:
            domains.append(_FUNCTION_RANGES[function])
        else:
            return None
    return list(product(*domains))


def cast_partitions(rows: Sequence[tuple[Key, ...]], schema: pl.Schema, names: Sequence[str]) -> pl.DataFrame:
    """Return the public partitions cast to `schema`, sorted and deduplicated."""
    columns = {
        column: _parse_keys([row[index] for row in rows], dtype, names[index])
        for index, (column, dtype) in enumerate(schema.items())
    }
    return pl.DataFrame(columns).unique().sort(schema.names(), nulls_last=True)


def _parse_keys(values: list[Key], dtype: pl.DataType, name: str) -> pl.Series:
    text = pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
    if dtype == pl.String:
        return text
    stripped = pl.lit(text).str.strip_chars()
    if dtype == pl.Boolean:
        booleans = {"true": True, "false": False, "1": True, "0": False}
        parsed = stripped.str.to_lowercase().replace_strict(booleans, default=None, return_dtype=dtype)
    elif dtype.is_integer():
        parsed = stripped.str.replace(r"\.0*$", "").cast(dtype, strict=False)
    elif isinstance(dtype, pl.Datetime):
        iso = stripped.str.replace("T", " ").str.replace("Z$", "+00:00")
        parsed = pl.coalesce(
            iso.str.to_datetime(
                time_format,
                time_unit=dtype.time_unit,
                time_zone=dtype.time_zone,
                strict=False,
                ambiguous="null",
            ).cast(dtype)
            for time_format in ("%F %T%.f%:z", "%F %T%.f", "%F %R", "%F")
        )
    elif dtype == pl.Date:
        parsed = stripped.str.to_date("%F", strict=False)
    elif dtype == pl.Time:
        parsed = pl.coalesce(
            stripped.str.to_time(time_format, strict=False) for time_format in ("%T%.f", "%R")
        )
    else:
        parsed = normalize_values(stripped.cast(dtype, strict=False), dtype, name)
    typed = pl.select(parsed).to_series()
    if (invalid_keys := text.filter(typed.is_null() & text.is_not_null())).len():
        raise HushlakeError(
            f"The public partition {invalid_keys[0]!r} does not fit the key {name!r}, "
            f"which is of type {dtype}."
        )
    return typed


def to_json_values(column: pl.Series) -> list[Any]:
    """Return `column` as JSON values, from which `from_json_values` rebuilds it exactly."""
    column = column.alias("")  # Polars would parse a name such as ^a$ as a regex.
    return (column.cast(pl.String) if column.dtype.is_decimal() else column.to_physical()).to_list()


def from_json_values(name: str, values: list[Any], dtype: pl.DataType) -> pl.Series:
    stored = pl.String if dtype.is_decimal() else pl.Series(dtype=dtype).to_physical().dtype
    return pl.Series(values, dtype=stored).cast(dtype).alias(name)
