"""Translates a parsed query's window functions to Flink SQL.

Flink computes only the window functions. The backfill code evaluates the expressions over their results, so
only the functions' arguments are translated.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import polars as pl
from sqlglot import exp

from hushlake.errors import HushlakeError
from hushlake.features.feature_set import FeatureSet
from hushlake.features.formulas import Types
from hushlake.features.frames import UNBOUNDED, WindowFrame, format_sql
from hushlake.features.plan import INT, FeaturePlan, Grouping, WindowAggregate
from hushlake.tables.types.times import TIMESTAMP

ROWTIME = "event_time"
_SAME_IN_FLINK = (
    *(exp.Column, exp.Identifier, exp.Literal, exp.Boolean, exp.Null, exp.Paren),
    *(exp.Neg, exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Abs, exp.Coalesce, exp.Nullif, exp.Case, exp.If),
    *(exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.In, exp.Is),
    *(exp.And, exp.Or, exp.Not),
)
# Flink subtracts values that leave a window. With floats, one huge value would permanently corrupt the sum.
_EXACT_SUM = "CAST(SUM(TRY_CAST({x} AS DECIMAL(38, 15))) OVER w AS DOUBLE)"
_FUNCTIONS = {
    "rows": "COUNT(*) OVER w",
    "count": "COUNT({x}) OVER w",
    "distinct": "COUNT(DISTINCT {x}) OVER w",
    "min": "MIN({x}) OVER w",
    "max": "MAX({x}) OVER w",
    "sum": _EXACT_SUM,
    "whole sum": "SUM(CAST({x} AS BIGINT)) OVER w",
    "avg": _EXACT_SUM + " / NULLIF(COUNT({x}) OVER w, 0)",
    "lag": "LAG({x}, {back}) OVER w",
}
_DAY_MS = 86_400_000


@dataclass(frozen=True)
class FlinkWindowCall:
    """One window function. `field` is a hash of its definition, so it is the same in every query."""

    name: str
    function: str
    argument: exp.Expr | None
    keys: tuple[str, ...]
    frame: WindowFrame
    dtype: pl.DataType

    @property
    def field(self) -> str:
        definition = (
            self.function,
            self.argument and format_sql(self.argument),
            self.keys,
            self.frame.start_offset,
            self.frame.by_rows,
        )
        return f"{self.function.split()[-1]}_{hashlib.sha256(repr(definition).encode()).hexdigest()[:10]}"

    @property
    def input_columns(self) -> list[str]:
        return [column.name for column in self.argument.find_all(exp.Column)] if self.argument else []

    @property
    def uses_equality_only(self) -> bool:
        """Whether the result is unchanged when the input column is replaced by its pseudonyms."""
        value = self.argument
        if isinstance(value, exp.Case) and not value.this and len(value.args["ifs"]) == 1:
            value = None if value.args.get("default") else value.args["ifs"][0].args["true"]
        return (
            self.function in ("count", "distinct")
            and isinstance(value, exp.Column)
            and self.input_columns.count(value.name) == 1
        )


class FlinkTranslation:
    """The window calls that Flink must compute for a feature set, and the outputs derived from them."""

    def __init__(self, features: FeatureSet, schema: Types) -> None:
        if features.labels:
            raise HushlakeError(
                "Flink cannot give a window a label later than its event. Stream it without Flink."
            )
        self._plan = plan = FeaturePlan(features.query, schema)
        if plan.types[plan.time] != TIMESTAMP:
            raise HushlakeError(f"Flink needs timestamps in {plan.time!r}. Stream it without Flink.")
        self.calls = [
            _translate_call(plan, grouping, aggregate)
            for grouping in plan.groupings
            for aggregate in grouping.aggregates
        ]

    def finish(self, events: pl.DataFrame, results: Mapping[str, pl.Series]) -> pl.DataFrame:
        """Return the SELECT's columns, given `events` and Flink's `results` keyed by field name."""
        columns = self._plan.conform(events)
        for call in self.calls:
            if call.field not in results:
                raise HushlakeError(
                    f"The Flink job does not compute {call.name}. Submit the one that `hushlake flink` now "
                    "writes, or promote a version that fits the running job."
                )
            values = results[call.field].alias(call.name)
            columns[call.name] = (values.cast(pl.Int64) if call.dtype == TIMESTAMP else values).cast(
                call.dtype
            )
        return self._plan.finish(events, columns)


def _translate_call(plan: FeaturePlan, grouping: Grouping, aggregate: WindowAggregate) -> FlinkWindowCall:
    function, frame, name = aggregate.function, aggregate.frame, aggregate.name[1:-1]

    def create_error(reason: str) -> HushlakeError:
        return HushlakeError(f"Flink cannot match {name}: {reason}. Change it, or stream it without Flink.")

    if function not in _FUNCTIONS:
        raise create_error("its deviations lose their digits to cancellation")
    if function == "lag":
        if not (aggregate.result.dtype.is_numeric() or aggregate.result.dtype == TIMESTAMP):
            raise create_error("only numbers and times come back from it")
    elif frame.end_offset or not frame.includes_current_row:
        raise create_error("its windows must end with the current row")
    elif (
        not frame.by_rows
        and frame.start_offset != UNBOUNDED
        and (frame.start_offset % 1000 or frame.start_offset >= 10**6 * _DAY_MS)
    ):
        raise create_error("its intervals are whole milliseconds, under 1,000 days")
    argument = None if function == "rows" else grouping.lanes[aggregate.lane].value
    if isinstance(argument, exp.Cast) and argument.is_type("boolean"):  # COUNT_IF
        argument = argument.this
    for node in argument.walk() if argument else ():
        if not isinstance(node, _SAME_IN_FLINK):
            raise create_error(f"{format_sql(node)} is not translated; arithmetic, comparisons and CASE are")
        is_passed_through = node is argument or (isinstance(node.parent, exp.If) and node.arg_key == "true")
        if isinstance(node, exp.Column) and plan.types[node.name].is_temporal() and not is_passed_through:
            raise create_error("it computes with a time inside the window function")
    function = "whole sum" if function == "sum" and aggregate.result == INT else function
    return FlinkWindowCall(
        aggregate.name, function, argument, tuple(sorted(grouping.keys)), frame, aggregate.result.dtype
    )


def build_window_views(
    calls: Iterable[FlinkWindowCall], source: str, names: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """Return the SQL of each view by name, and the names of the fields that count timestamp ties.

    Each view selects from the previous one, because a Flink SELECT supports one window. `names` maps each
    column to its name in `source`, where times are microseconds since the Unix epoch.
    """
    selects: dict[str, dict[str, str]] = {}
    ties: dict[tuple[str, ...], str] = {}
    for call in calls:
        frame = WindowFrame() if call.function == "lag" else call.frame
        argument = call.argument and call.argument.transform(lambda node: _rename_column(node, names))
        sql = _FUNCTIONS[call.function].format(
            x=argument and _guard_divisions(argument).sql(), back=call.frame.start_offset
        )
        selects.setdefault(_format_window(call.keys, frame, names), {})[call.field] = sql
        # Flink's frame includes later events of the same millisecond. Count these ties to report them.
        tie = ties.setdefault(call.keys, f"peers_{len(ties)}")
        selects.setdefault(_format_window(call.keys, WindowFrame(0), names), {})[tie] = _FUNCTIONS["rows"]
    views = {}
    for index, (window, fields) in enumerate(selects.items()):
        select_list = "".join(f",\n  {sql} AS {field}" for field, sql in fields.items())
        views[f"window_{index}"] = f"SELECT *{select_list}\nFROM {source}\nWINDOW w AS ({window})"
        source = f"window_{index}"
    return views, list(ties.values())


def format_interval(milliseconds: int) -> str:
    days, ms = divmod(milliseconds, _DAY_MS)
    time_text = f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms % 60_000 / 1000:06.3f}"
    return f"INTERVAL '{days} {time_text}' DAY(3) TO SECOND"


def _format_window(keys: tuple[str, ...], frame: WindowFrame, names: Mapping[str, str]) -> str:
    start = str(frame.start_offset) if frame.by_rows else format_interval(frame.start_offset // 1000)
    partition = f"PARTITION BY {', '.join(names[key] for key in keys)} " if keys else ""
    kind = "ROWS" if frame.by_rows else "RANGE"
    # LAG takes no frame, and the default is the unbounded one.
    bounds = "" if frame.start_offset == UNBOUNDED else f" {kind} BETWEEN {start} PRECEDING AND CURRENT ROW"
    return f"{partition}ORDER BY {ROWTIME}{bounds}"


def _rename_column(node: exp.Expr, names: Mapping[str, str]) -> exp.Expr:
    return exp.column(names[node.name]) if isinstance(node, exp.Column) else node


def _guard_divisions(node: exp.Expr) -> exp.Expr:
    """Make divisions floating-point and null-safe. Flink truncates integer division and fails on zero."""
    root = exp.paren(node)
    for division in reversed(list(root.find_all(exp.Div))):
        divisor = exp.Nullif(this=division.expression, expression=exp.Literal.number(0))
        division.replace(exp.Div(this=exp.cast(division.this, "double"), expression=divisor))
    return root.unnest()
