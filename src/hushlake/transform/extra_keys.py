"""Store keys that should not become columns as one JSON object, so that no event uses up the column limit."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import msgspec
import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.tables import BadRow, RawBatch, as_text
from hushlake.tables.columns import ColumnNamer
from hushlake.tables.json.columns import build_json_batch

EXTRA_COLUMN = "_extra"
MAX_NEW_KEYS_PER_EVENT = 50
MAX_KEY_LENGTH = 255
MAX_NESTED_KEYS = 10_000
_CONTAINERS = {dict, list}


def can_add_columns(keys: Collection[str], plan: TablePlan, max_undeclared: int) -> bool:
    """Return whether every key of a batch may become a column, whichever events have it."""
    if plan.sources.issuperset(keys):
        return True
    new_keys = _list_new_keys(keys, _get_known_keys(plan))
    return len(new_keys) <= min(_get_event_limit(plan), _count_free_columns(plan, max_undeclared)) and all(
        len(key) <= MAX_KEY_LENGTH for key in new_keys
    )


def build_event_batch(events: list[Any], first_row: int, plan: TablePlan, max_undeclared: int) -> RawBatch:
    """Turn decoded events into a batch that gives the table at most `max_undeclared` undeclared columns."""
    keys = set().union(*(event for event in events if type(event) is dict))
    if not can_add_columns(keys, plan, max_undeclared):
        events = _nest_extra_keys(events, plan, max_undeclared)
    oversized_rows = {first_row + index for index, event in enumerate(events) if _has_too_many_keys(event)}
    events = [None if row in oversized_rows else event for row, event in enumerate(events, first_row)]
    batch = build_json_batch(events, first_row, ColumnNamer())
    reason = f"it has over {MAX_NESTED_KEYS:,} distinct nested keys, which is the limit"
    return replace(
        batch, bad=[BadRow(bad.row, reason) if bad.row in oversized_rows else bad for bad in batch.bad]
    )


def _has_too_many_keys(event: Any) -> bool:
    """Masking classifies each distinct key, which is far slower than decoding it."""
    if type(event) is not dict or _CONTAINERS.isdisjoint(map(type, event.values())):
        return False
    nested_keys: set[str] = set()
    containers = [value for value in event.values() if type(value) in _CONTAINERS]
    while containers and len(nested_keys) <= MAX_NESTED_KEYS:
        values = containers.pop()
        if type(values) is dict:
            nested_keys.update(values)
            values = values.values()
        containers += [value for value in values if type(value) in _CONTAINERS]
    return len(nested_keys) > MAX_NESTED_KEYS


def _nest_extra_keys(events: list[Any], plan: TablePlan, max_undeclared: int) -> list[Any]:
    """Return `events`, with the keys that cannot become columns moved into an object at `EXTRA_COLUMN`."""
    known_keys, free_count = _get_known_keys(plan), _count_free_columns(plan, max_undeclared)
    result = []
    for event in events:
        if type(event) is not dict:
            result.append(event)
            continue
        new_keys = set() if plan.sources.issuperset(event) else _list_new_keys(event, known_keys)
        extra_keys = new_keys
        if len(new_keys) <= min(_get_event_limit(plan), free_count):
            extra_keys = {key for key in new_keys if len(key) > MAX_KEY_LENGTH}
            for key in new_keys - extra_keys:
                known_keys.setdefault(key.casefold(), key)
            free_count -= len(new_keys - extra_keys)
        if extra_keys:
            extra_keys = extra_keys | {EXTRA_COLUMN}
            extra = {key: value for key, value in event.items() if key in extra_keys}
            result.append({key: event[key] for key in event if key not in extra_keys} | {EXTRA_COLUMN: extra})
        else:
            result.append(event)
    return result


def nest_extra_columns(raw: pl.DataFrame, plan: TablePlan) -> pl.DataFrame:
    """The same for a file's batch: nest the new columns of a row that alone has too many."""
    if raw.width <= MAX_NEW_KEYS_PER_EVENT or raw.height < 2 or plan.sources.issuperset(raw.columns):
        return raw
    columns, new_keys = raw.to_dict(), _list_new_keys(raw.columns, _get_known_keys(plan))
    extras: dict[int, dict[str, Any]] = defaultdict(dict)
    for name, column in columns.items():
        if name in new_keys and len(column) - column.null_count() == 1:
            row_index = column.alias("").is_not_null().arg_true().item()
            cell = column.alias("").slice(row_index, 1)
            is_json_type = cell.dtype in (pl.Int64, pl.Float64, pl.Boolean)
            extras[row_index][name] = (cell if is_json_type else as_text(cell)).item()
    extras = {index: extra for index, extra in extras.items() if len(extra) > MAX_NEW_KEYS_PER_EVENT}
    if not extras or EXTRA_COLUMN in columns:
        return raw
    texts = [msgspec.json.encode(extra).decode() for extra in extras.values()]
    nested_names = set().union(*extras.values())
    kept = {name: column for name, column in columns.items() if name not in nested_names}
    extra_column = pl.Series(dtype=pl.String).clear(raw.height).scatter(list(extras), texts)
    return pl.DataFrame(kept | {EXTRA_COLUMN: extra_column})


def _get_known_keys(plan: TablePlan) -> dict[str, str]:
    """Return the spelling of each expected key, by its case-folded form."""
    return {key.casefold(): key for key in (*plan.roles, *plan.expected_sources)}


def _list_new_keys(keys: Collection[str], known_keys: dict[str, str]) -> set[str]:
    """Return the keys that would add a column. A second spelling of a known key, by case, adds one too."""
    matched_keys = {key for key in keys if known_keys.get(key.casefold()) == key}
    matched_folded_keys = {key.casefold() for key in matched_keys}
    new_keys = set()
    for key in keys:
        if (folded_key := key.casefold()) in known_keys and folded_key not in matched_folded_keys:
            matched_folded_keys.add(folded_key)
        elif key not in matched_keys:
            new_keys.add(key)
    return new_keys


def _get_event_limit(plan: TablePlan) -> float:
    """A table without any column takes them all from its first event."""
    return MAX_NEW_KEYS_PER_EVENT if plan.expected_sources else float("inf")


def _count_free_columns(plan: TablePlan, max_undeclared: int) -> int:
    return max(0, len(plan.config.columns) + max_undeclared - len(plan.expected_sources))
