"""Debezium's change events: `op`, the row `before` and `after` it, and its `source` position."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.config.tables import OPERATION, SEQUENCE, UNCHANGED
from hushlake.tables import BadRow, RawBatch, as_text
from hushlake.tables.json.columns import NULL_REASON, decode_json
from hushlake.transform.change_formats.schemaless import convert_logical_values
from hushlake.transform.changes import DELETE, INSERT, LOG_POSITION_SEPARATOR, SNAPSHOT, TRUNCATE, UPSERT
from hushlake.transform.extra_keys import build_event_batch

_OPERATIONS = {"c": INSERT, "u": UPSERT, "r": SNAPSHOT, "d": DELETE, "t": TRUNCATE}
_MESSAGE_OPERATION = "m"
_UNAVAILABLE = "__debezium_unavailable_value"
_PLACEHOLDERS = (
    _UNAVAILABLE,
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    [_UNAVAILABLE],
    [*_UNAVAILABLE.encode()],
)
"""What PostgreSQL's connector sends for an unchanged large value: as text, as base64 and in arrays."""
_LOG_POSITION_FIELDS = ("lsn", "file", "pos", "row")
_MAX_UNDECLARED_COLUMNS = 1000
_MARKS_SCHEMA = pl.Schema(
    {"row": pl.Int64(), OPERATION: pl.String(), SEQUENCE: pl.String(), UNCHANGED: pl.List(pl.String)}
)

type _Event = dict[str, Any]


def is_debezium(frame: pl.DataFrame) -> bool:
    """Return whether most of the first rows are change events."""
    events = [event for event in _iter_events(frame.head(100)) if event]
    has_rows = any(type(event.get(image)) is dict for event in events for image in ("before", "after"))
    return has_rows and 2 * sum(event.get("op") in (*_OPERATIONS,) for event in events) > len(events)


def decode_debezium(batch: RawBatch, plan: TablePlan) -> RawBatch:
    """Return a row for each change. Of `before`, only the id is kept. Tombstones are skipped."""
    id_sources = _list_id_sources(plan)
    bad = [bad_row for bad_row in batch.bad if bad_row.reason != NULL_REASON]
    objects: list[_Event] = []
    marks: list[tuple[int, str, str | None, list[str] | None]] = []
    for row, event in zip(batch.rows, _iter_events(batch.frame), strict=True):
        if event is None or event.get("op") == _MESSAGE_OPERATION:
            continue
        operation = _OPERATIONS.get(str(event.get("op")))
        before, after = (
            image if type(image) is dict else {} for image in map(event.get, ("before", "after"))
        )
        old_id = _select_id(before, id_sources) if id_sources else before
        if operation is None or not (operation == TRUNCATE or (old_id if operation == DELETE else after)):
            bad.append(
                BadRow(row, "it is not a Debezium change with `op`, and the row in `after` or `before`")
            )
            continue
        sequence = _get_sequence(event)
        if operation in (DELETE, TRUNCATE):
            objects.append(old_id or {OPERATION: None})
            marks.append((row, operation, sequence, None))
            continue
        if id_sources and len(old_id) == len(id_sources) and old_id != _select_id(after, id_sources):
            objects.append(old_id)
            marks.append((row, DELETE, sequence, None))
        unchanged = [name for name, value in after.items() if value in _PLACEHOLDERS]
        objects.append(after | dict.fromkeys(unchanged) if unchanged else after)
        marks.append((row, operation, sequence, unchanged or None))
    convert_logical_values(objects, plan)
    changes = pl.DataFrame(marks, _MARKS_SCHEMA, orient="row")
    decoded = build_event_batch(objects, 0, plan, _MAX_UNDECLARED_COLUMNS)
    bad += [BadRow(changes["row"][bad_row.row], bad_row.reason) for bad_row in decoded.bad]
    changes = changes[decoded.rows]
    frame = pl.DataFrame(decoded.frame.to_dict() | changes.drop("row").to_dict())
    return replace(batch, frame=frame, rows=changes["row"], bad=sorted(bad, key=lambda bad_row: bad_row.row))


def _iter_events(frame: pl.DataFrame) -> Iterator[_Event | None]:
    """Yield each row's envelope, or None for a tombstone."""
    names = [name for name in ("op", "before", "after", "source", "payload") if name in frame]
    texts = pl.DataFrame([as_text(frame[name]) for name in names])
    for fields in texts.iter_rows(named=True) if names else [{}] * frame.height:
        if fields.get("op") is not None or "payload" not in fields:
            yield {name: text if name == "op" else _parse_json(text) for name, text in fields.items()}
        elif fields["payload"] is None:
            yield None
        else:
            event = _parse_json(fields["payload"])
            yield event if type(event) is dict else {}


def _parse_json(text: str | None) -> Any:
    return None if text is None else decode_json(text.encode())


def _list_id_sources(plan: TablePlan) -> set[str]:
    """Return the case-folded source columns of the id, or none if a part of it is computed."""
    declared = [plan.config.columns.get(name) for name in plan.config.id_columns]
    if any(column and column.expr for column in declared):
        return set()
    return {
        ((column and column.source) or name).casefold()
        for name, column in zip(plan.config.id_columns, declared, strict=True)
    }


def _select_id(image: _Event, id_sources: set[str]) -> _Event:
    return {
        name: value for name, value in image.items() if value is not None and name.casefold() in id_sources
    }


def _get_sequence(event: _Event) -> str | None:
    """Return the time and the log position. Neither orders all changes alone.

    The position starts again on a restored server, and MySQL's time is that at which the statement started.
    """
    if type(source := event.get("source")) is not dict:
        return None
    parts = [source.get("ts_ms"), *map(source.get, _LOG_POSITION_FIELDS)]
    if not any(parts):
        return None
    # A binary log's file name ends in its number.
    time, *position = (match[0] if (match := re.search("[0-9]{1,20}$", str(part))) else "0" for part in parts)
    return time + LOG_POSITION_SEPARATOR + ".".join(position)
