"""The fast path for small batches, which avoids the fixed cost of typing and masking a Polars frame.

It accepts only values that need no type conversion, and uses the same masker as the general path.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, date, datetime
from functools import partial
from typing import Any, NoReturn

import numpy as np

from hushlake import pii
from hushlake.catalog.table_plan import ColumnPlan, TablePlan
from hushlake.pii.headers import is_cell_label, is_label
from hushlake.pii.key_columns import find_key_columns
from hushlake.tables.column_batch import AnyColumn, ColumnBatch, NumpyColumn, get_column_kind
from hushlake.tables.types.parsing import EPOCH_UNITS
from hushlake.tables.types.times import EPOCH, MICROSECOND
from hushlake.transform.transformer import BatchTransformer

MAX_EVENTS = 400
"""Above this count, the general path is faster."""
_DAY = "[12][0-9]{3}-[0-9]{2}-[0-9]{2}"
_DATE = re.compile(_DAY)
_TIMESTAMP = re.compile(
    _DAY + r"[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]{1,6})?(Z|[-+](0[0-9]|1[0-4]):[0-5][0-9])?"
)
_INTEGER = re.compile("-?[1-9][0-9]{0,14}|0")
_DECIMAL = re.compile(r"(-?[1-9][0-9]{0,14}|0)(\.[0-9]{1,17})?")


class SmallBatchTransformer:
    """Gives the same result as `BatchTransformer`, or None if any event needs the general path."""

    def __init__(self, plan: TablePlan, key: bytes, required_columns: Collection[str | None]) -> None:
        """An event without a value in one of `required_columns` is left to the general path."""
        self._required_columns = required_columns
        self.plan, self._transformer, self._masker = (
            plan,
            BatchTransformer(plan, key),
            pii.Masker(plan.policy, key),
        )
        self._is_usable = not plan.pending and all(column.source for column in plan.columns.values())
        self._stored_kinds = {
            name: get_column_kind(dtype) for name, dtype in self._transformer.get_schema().items()
        }
        key_columns = find_key_columns(tuple(plan.columns)).values()
        self._key_sources = {name: plan.columns[name].source for names in key_columns for name in names}
        self._parsers = {
            name: _get_parser(column, plan.config.timezone) for name, column in plan.columns.items()
        }

    def __call__(
        self, events: Sequence[Any], source: str, first_position: int
    ) -> tuple[ColumnBatch, dict[str, int]] | None:
        """Return the masked events, numbered from `first_position`, and the masked-cell counts by column."""
        plan, count = self.plan, len(events)
        if not (self._is_usable and 0 < count <= MAX_EVENTS):
            return None
        if not all(type(item) is dict and item and plan.sources.issuperset(item) for item in events):
            return None
        keys = {name: [item.get(source) for item in events] for name, source in self._key_sources.items()}
        if any(isinstance(key, str) and is_label(key) for cells in keys.values() for key in cells):
            return None  # A cell that a key column labels must be masked with its row.
        columns: dict[str, AnyColumn] = {}
        columns_to_scan = {}
        for name, column in plan.columns.items():
            parse, raw_values = self._parsers[name], [item.get(column.source) for item in events]
            try:
                values = [None if value is None else parse(value) for value in raw_values]
            except ValueError:
                return None
            if name in self._required_columns and (None in values or "" in values):
                return None
            if kind := self._stored_kinds.get(name):
                is_suspect = (column.suspected_pii and any(values)) or is_cell_label(column.key_name or "id")
                masked = None if is_suspect else self._masker.mask_values(name, values, column.type)
                if masked is None:
                    columns_to_scan[name] = columns[name] = NumpyColumn.from_list(column.type, values)
                else:
                    columns[name] = NumpyColumn.from_list(kind, masked)
        counts: dict[str, int] = {}
        if columns_to_scan:
            frame, counts, rejections = self._transformer.mask(ColumnBatch(columns_to_scan).frame)
            if rejections:
                return None
            columns |= {item.name: NumpyColumn.from_series(item) for item in frame.get_columns()}
        columns["_source"] = NumpyColumn.from_list("text", [source] * count)
        columns["_row"] = NumpyColumn("int", np.arange(first_position, first_position + count))
        return ColumnBatch(columns), counts


def _get_parser(column: ColumnPlan, zone: str) -> Callable[[Any], Any]:
    parsers: Mapping[str, Callable[[Any], Any]] = {
        "text": _parse_text,
        "int": _parse_int,
        "float": _parse_float,
        "bool": _parse_bool,
        "date": _parse_date,
        "timestamp": partial(_parse_timestamp, zone=zone),
    }
    if column.format in EPOCH_UNITS:
        return partial(_parse_epoch, unit=EPOCH_UNITS[column.format])
    is_supported = not (column.format or "").startswith(("decimal_comma", "serial"))
    return parsers.get(column.type, _reject_value) if is_supported else _reject_value


def _reject_value(_: Any) -> NoReturn:
    raise ValueError("not supported by the fast path")


def _parse_text(value: Any) -> str:
    if type(value) is str:
        value.encode()  # Half a surrogate pair raises a ValueError.
        return value
    return str(_parse_int(value))


def _parse_int(value: Any) -> int:
    if type(value) is int and abs(value) < 2**63:
        return value
    return int(value) if type(value) is str and _INTEGER.fullmatch(value) else _reject_value(value)


def _parse_float(value: Any) -> float:
    if type(value) is float and abs(value) < 1e15:  # A longer number may belong in an overflow column.
        return value
    exact = abs(value) < 1e15 if type(value) is int else type(value) is str and _DECIMAL.fullmatch(value)
    return float(value) if exact else _reject_value(value)


def _parse_bool(value: Any) -> bool:
    return value if type(value) is bool else _reject_value(value)


def _parse_date(value: Any) -> int:
    if type(value) is str and _DATE.fullmatch(value):
        value = date.fromisoformat(value)
    return (
        (value - EPOCH.date()).days
        if type(value) is date and 1000 <= value.year < 3000
        else _reject_value(value)
    )


def _parse_epoch(value: Any, unit: int) -> int:
    return value * unit if type(value) is int and 0 <= value * unit < 2**53 else _reject_value(value)


def _parse_timestamp(value: Any, zone: str) -> int:
    if type(value) is str and _TIMESTAMP.fullmatch(value):
        value = datetime.fromisoformat(value)
    if type(value) is not datetime or not 1000 <= value.year < 3000:
        return _reject_value(value)
    if value.utcoffset() is None:
        value = value.replace(tzinfo=UTC) if zone == "UTC" else _reject_value(value)
    return int((value - EPOCH) // MICROSECOND)
