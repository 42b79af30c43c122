"""Debezium's dates, times and decimals in events that have no schema: integers and base64."""

import base64
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import polars as pl

from hushlake.catalog.table_plan import ColumnPlan, TablePlan
from hushlake.config.tables import ColumnConfig
from hushlake.errors import HushlakeError
from hushlake.tables import as_text
from hushlake.tables.json.connect import Converter, compile_converter
from hushlake.tables.logical_types import TEMPORAL_TYPES, VARIABLE_SCALE_DECIMAL

_DATE_NAME = re.compile(r"(^|_)(date|dob|birthdate|birthday|born|born_on)$|^date_of_")
_TIMESTAMP_NAME = re.compile(r"(^|_)(at|time|timestamp|datetime)$")
_MAX_DAYS = 2_932_896  # 9999-12-31
_TIMESTAMP_TYPES = ((1e17, "NanoTimestamp"), (1e14, "MicroTimestamp"), (1e11, "Timestamp"))
"""By the lowest magnitude. In each unit, that is the year 1973."""
_SHORT_BASE64 = r"^([A-Za-z0-9+/]{4}){0,2}[A-Za-z0-9+/]{2}([A-Za-z0-9+/]{2}|[AEIMQUYcgkosw048]=|==)$"
_convert_variable_scale = compile_converter({"name": VARIABLE_SCALE_DECIMAL})


def convert_logical_values(rows: Sequence[dict[str, Any]], plan: TablePlan) -> None:
    """Convert in place the integers that are dates or times, and the decimals that carry their scale."""
    for name in set[str]().union(*rows):
        if convert := _select_converter(name, plan, rows):
            for row in rows:
                if name in row:
                    row[name] = convert(row[name])


def _select_converter(name: str, plan: TablePlan, rows: Sequence[dict[str, Any]]) -> Converter | None:
    """Decide by the column's type, or else by its name. A `format` or a numeric type keeps the integers."""
    first = next((row[name] for row in rows if row.get(name) is not None), None)
    if type(first) is dict and first.keys() == {"scale", "value"}:
        return _convert_variable_scale
    if type(first) is not int:
        return None
    columns: dict[str, ColumnConfig | ColumnPlan] = {**plan.config.columns, **plan.columns}
    column = next((c for key, c in columns.items() if (c.source or key).casefold() == name.casefold()), None)
    if column and (column.type in ("int", "float") or (column.format or "").startswith("epoch")):
        return None
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).lower()
    if (column and column.type in ("date", "timestamp")) or _DATE_NAME.search(words):
        return partial(_format_temporal, may_be_date=True)
    return partial(_format_temporal, may_be_date=False) if _TIMESTAMP_NAME.search(words) else None


def _format_temporal(value: Any, *, may_be_date: bool) -> Any:
    if type(value) is not int:
        return value
    type_name = next((name for lowest, name in _TIMESTAMP_TYPES if abs(value) >= lowest), None)
    if may_be_date and abs(value) <= _MAX_DAYS:
        type_name = "Date"
    if type_name:
        with suppress(ValueError, OverflowError):
            return TEMPORAL_TYPES[f"io.debezium.time.{type_name}"].format_value(value)
    return value


def validate_no_encoded_decimals(source: str | None, sample: pl.DataFrame) -> None:
    """Refuse base64 decimals: their scale is unknown, and masking cannot see a card number in one."""
    if names := [repr(values.name) for values in sample if _is_encoded_decimal(values)]:
        raise HushlakeError(
            f"In {source}, column {', '.join(names)} holds decimals in base64, and the events have no schema "
            "that gives their scale. Set the connector's `decimal.handling.mode` to `string`, or the "
            "converter's `schemas.enable` to true, and take a new snapshot."
        )


def _is_encoded_decimal(values: pl.Series) -> bool:
    texts = as_text(values).drop_nulls().unique()
    if not (texts.str.contains(_SHORT_BASE64).all() and texts.str.ends_with("=").any()):
        return False
    return not all(base64.b64decode(text).isalnum() for text in texts)  # Those are text in a binary column.
