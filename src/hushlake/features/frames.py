"""Parses an OVER clause: the partition keys, the time column and the frame."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from sqlglot import exp

from hushlake.errors import HushlakeError, build_unknown_name_error

UNBOUNDED = 2**62

_SECOND = 1_000_000
_MICROSECONDS = {
    name: size
    for size, names in {
        1: "microsecond us usec",
        1_000: "millisecond ms msec",
        _SECOND: "second s sec",
        60 * _SECOND: "minute m min",
        3_600 * _SECOND: "hour h hr",
        86_400 * _SECOND: "day d",
        604_800 * _SECOND: "week w",
    }.items()
    for name in names.split()
}
_QUANTITY_PATTERN = r"\s*+(\d+(?:\.\d+)?)\s*+([a-z]++)\s*+"


@dataclass(frozen=True)
class WindowFrame:
    """The inclusive range from `start_offset` to `end_offset` before an event, in rows or in time ticks."""

    start_offset: int = UNBOUNDED
    end_offset: int = 0
    by_rows: bool = False
    includes_current_row: bool = True


@dataclass(frozen=True)
class WindowDefinition:
    keys: tuple[str, ...]
    time: str
    frame: WindowFrame
    is_temporal: bool | None  # True for interval bounds, False for numeric bounds, None for neither


def format_sql(node: exp.Expr) -> str:
    return node.sql(dialect="duckdb", comments=False)


def parse_window(node: exp.Window, named_windows: Mapping[str, exp.Window]) -> WindowDefinition:
    clauses = _resolve_clauses(node, named_windows, ())
    keys = tuple(
        dict.fromkeys(_parse_column_name(key, "PARTITION BY") for key in clauses.get("partition_by", ()))
    )
    if "order" not in clauses:
        raise HushlakeError(
            f"{format_sql(node)} has no ORDER BY, so it would see the future. Order it by the time."
        )
    first, *extra_orderings = clauses["order"].expressions
    if extra_orderings:
        raise HushlakeError("ORDER BY takes one column, the time. Ties are taken in order of arrival.")
    if first.args.get("desc"):
        raise HushlakeError("ORDER BY … DESC is not supported: a window would see the future.")
    return WindowDefinition(
        keys, _parse_column_name(first.this, "ORDER BY"), *_parse_frame(clauses.get("spec"))
    )


def _resolve_clauses(
    node: exp.Window, named_windows: Mapping[str, exp.Window], visited_names: tuple[str, ...]
) -> dict[str, Any]:
    clauses = {
        clause: node.args[clause] for clause in ("partition_by", "order", "spec") if node.args.get(clause)
    }
    name = node.alias.lower()
    if not name:
        return clauses
    if name in visited_names:
        raise HushlakeError(f"The window {node.alias!r} is defined by itself. Spell it out.")
    if name not in named_windows:
        raise build_unknown_name_error("window", node.alias, named_windows)
    inherited = _resolve_clauses(named_windows[name], named_windows, (*visited_names, name))
    if clauses.keys() & inherited.keys():
        raise HushlakeError(
            f"{format_sql(node)} overrides a part of the window {node.alias!r}. Spell it out."
        )
    return inherited | clauses


def _parse_column_name(node: exp.Expr, clause: str) -> str:
    node = node.unnest()
    if not isinstance(node, exp.Column):
        raise HushlakeError(
            f"{clause} takes columns, not {format_sql(node)}. Add it to the table as a column."
        )
    return node.name


def _parse_frame(spec: exp.WindowSpec | None) -> tuple[WindowFrame, bool | None]:
    if spec is None:
        return WindowFrame(), None
    kind, excluded = spec.text("kind").upper(), spec.text("exclude").upper()
    if kind not in ("RANGE", "ROWS"):
        raise HushlakeError(f"{kind} frames are not supported. Use RANGE or ROWS.")
    if excluded not in ("", "NO OTHERS", "CURRENT ROW"):
        raise HushlakeError(f"EXCLUDE {excluded} is not supported. EXCLUDE CURRENT ROW is.")
    if "FOLLOWING" in (spec.text("start_side").upper(), spec.text("end_side").upper()):
        raise HushlakeError("FOLLOWING is not supported: a window would see the future. Use PRECEDING.")
    bounds = [spec.args.get("start"), spec.args.get("end")]
    start_offset, end_offset = map(_parse_bound, bounds)
    if end_offset > start_offset or end_offset == UNBOUNDED:
        raise HushlakeError(f"{format_sql(spec)} ends before it starts. Put the earlier bound first.")
    is_interval_values = {
        not b.is_int
        for b, size in zip(bounds, (start_offset, end_offset), strict=True)
        if b and 0 < size < UNBOUNDED
    }
    if len(is_interval_values) > 1 or (kind == "ROWS" and True in is_interval_values):
        raise HushlakeError(f"{format_sql(spec)} mixes intervals and numbers. Use RANGE with intervals.")
    frame = WindowFrame(start_offset, end_offset, kind == "ROWS", excluded != "CURRENT ROW")
    return frame, is_interval_values.pop() if is_interval_values and not frame.by_rows else None


def _parse_bound(bound: exp.Expr | str | None) -> int:
    if not isinstance(bound, exp.Expr):
        return UNBOUNDED if str(bound).upper() == "UNBOUNDED" else 0
    if isinstance(bound, exp.Literal) and bound.is_int:
        return min(int(bound.name), UNBOUNDED)
    return min(_parse_interval(bound), UNBOUNDED)


def _parse_interval(node: exp.Expr) -> int:
    node = node.unnest()
    if isinstance(node, exp.Add):
        return _parse_interval(node.this) + _parse_interval(node.expression)
    if isinstance(node, exp.Interval) and isinstance(node.this.unnest(), exp.Literal):
        text = f"{node.this.unnest().name} {node.text('unit')}".lower()
        if re.fullmatch(f"(?:{_QUANTITY_PATTERN})+", text):
            return sum(
                int(Decimal(amount) * _get_unit_microseconds(unit))
                for amount, unit in re.findall(_QUANTITY_PATTERN, text)
            )
    raise HushlakeError(
        f"The bound {format_sql(node)} is not supported. Write one like INTERVAL '10' MINUTE."
    )


def _get_unit_microseconds(name: str) -> int:
    if size := _MICROSECONDS.get(name) or _MICROSECONDS.get(name.removesuffix("s")):
        return size
    raise HushlakeError(f"{name.upper()} is not a unit of fixed length. Use weeks, days or smaller units.")
