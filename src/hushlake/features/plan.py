"""Binds a query to its input types, which determines the lanes to store and the aggregates to compute."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl
from sqlglot import exp

from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.features.codes import ValueEncoding, convert_column, get_compute_type
from hushlake.features.formulas import Columns, Formula, Types, evaluate_sources
from hushlake.features.frames import WindowFrame
from hushlake.features.query import FeatureQuery, WindowCall, find_column
from hushlake.tables.column_batch import AnyColumn, ColumnBatch
from hushlake.tables.types.times import TIMESTAMP

_NOT_NUMBERS = (
    "One non-numeric cell makes the column text: fix it, or use TRY_CAST(… AS DOUBLE), "
    "which reads such cells as null."
)
INT, FLOAT = ValueEncoding(pl.Int64()), ValueEncoding(pl.Float64())


@dataclass(frozen=True)
class Lane:
    """One int64 value stored per event. With `hides_labels`, it is computed with every label set to 0."""

    value: exp.Expr
    code: ValueEncoding
    hides_labels: bool = False


@dataclass
class WindowAggregate:
    """A window call that reads `lane`, or `revealed_lane` from the time stored in `known_at_lane` on."""

    name: str
    function: str
    frame: WindowFrame
    result: ValueEncoding
    lane: int = 0
    revealed_lane: int = 0
    input_columns: frozenset[str] = frozenset()
    known_at_lane: int = 0  # lane 0 is the event's time, so 0 means that there is no label


@dataclass
class Grouping:
    """The windows that share one PARTITION BY list."""

    keys: tuple[str, ...]
    lanes: list[Lane]
    aggregates: list[WindowAggregate] = field(default_factory=list)
    sources: list[str | Formula] = field(default_factory=list)  # for each lane, a column or an expression

    @property
    def labelled(self) -> bool:
        return any(aggregate.known_at_lane for aggregate in self.aggregates)

    @property
    def max_time_range(self) -> int:
        """The largest start offset of a RANGE frame, in ticks."""
        return max((a.frame.start_offset for a in self.aggregates if not a.frame.by_rows), default=0)

    @property
    def max_row_range(self) -> int:
        """The largest start offset of a ROWS frame, which includes rows of any age."""
        return max((a.frame.start_offset for a in self.aggregates if a.frame.by_rows), default=0)


class FeaturePlan:
    def __init__(self, query: FeatureQuery, schema: Types, computed_as: Types | None = None) -> None:
        self.query, self._schema = query, schema
        self._compute_types = {
            name: get_compute_type(dtype) for name, dtype in {**schema, **(computed_as or {})}.items()
        }
        self._aliases: dict[str, exp.Expr] = {}
        self._groupings: dict[frozenset[str], Grouping] = {}
        self._results: dict[str, pl.DataType] = {}
        self.types: dict[str, pl.DataType] = {}  # the input columns that are used in computations
        self.time = self._use_column(query.time)
        self.labels = {
            self._use_column(label): self._use_column(known_at) for label, known_at in query.known_at.items()
        }
        self.label_columns = sorted({*self.labels, *self.labels.values()} - {self.time})
        self._check_times()
        self.outputs: dict[str, str | Formula] = {}  # a column to copy, or an expression
        for name, node in query.items:
            self._add_item(name, node)
        self.groupings = list(self._groupings.values())
        used_columns = self.types.keys() | {
            source for source in self.outputs.values() if isinstance(source, str)
        }
        self.columns = [name for name in schema if name in used_columns]
        self._formulas = [source for source in self.outputs.values() if isinstance(source, Formula)]

    def __reduce__(self) -> tuple[type[FeaturePlan], tuple[FeatureQuery, Types, Types]]:
        return FeaturePlan, (self.query, self._schema, self.types)

    def conform(self, events: pl.DataFrame | ColumnBatch) -> dict[str, AnyColumn]:
        """Return the columns in `self.types`, converted to those types. A missing column is null."""
        columns = {}
        for name, dtype in self.types.items():
            column = _get_column_or_nulls(events, name, dtype)
            columns[name] = column if column.dtype == dtype else convert_column(column, dtype)
        return columns

    def select(self, events: pl.DataFrame | ColumnBatch, computed: Columns) -> ColumnBatch:
        """Return the SELECT's columns. `computed` holds the conformed columns and the window results."""
        formulas = iter(evaluate_sources(self._formulas, computed))
        columns = {}
        for name, source in self.outputs.items():
            if not isinstance(source, str):
                columns[name] = next(formulas)
            elif source in self._results:
                columns[name] = computed[source]
            else:
                columns[name] = _get_column_or_nulls(events, source, self._schema[source])
        return ColumnBatch(columns)

    def finish(self, events: pl.DataFrame, computed: Columns) -> pl.DataFrame:
        return self.select(events, computed).frame

    @property
    def schema(self) -> pl.Schema:
        empty_frame = pl.DataFrame(schema=self.types | self._results)
        return self.finish(pl.DataFrame(), empty_frame.to_dict()).schema

    def _use_column(self, name: str) -> str:
        column_name = find_column(name, self._schema)
        if column_name is None:
            raise build_unknown_name_error("column", name, self._schema)
        self.types[column_name] = self._compute_types[column_name]
        return column_name

    def _check_times(self) -> None:
        dtype = self.types[self.time]
        if dtype not in (TIMESTAMP, pl.Date, pl.Int64, pl.Null):
            raise HushlakeError(
                f"ORDER BY needs timestamps, dates or whole numbers, but {self.time!r} holds {dtype}. "
                "Convert it first."
            )
        self.is_temporal = dtype != pl.Int64
        self.time_encoding = ValueEncoding(TIMESTAMP) if self.is_temporal else INT
        for name, call in self.query.calls.items():
            if dtype != pl.Null and call.window.is_temporal not in (None, self.is_temporal):
                hint = (
                    "intervals, such as INTERVAL '10' MINUTE"
                    if self.is_temporal
                    else "numbers in its own unit"
                )
                raise HushlakeError(f"{self.time!r} holds {dtype}, so the bounds of {name} must be {hint}.")
        for label, known_at in self.labels.items():
            if self.types[label] in (pl.Boolean, pl.Null):  # Live windows see no label until one arrives.
                self.types[label] = self._compute_types[label] = pl.Int64()
            if not self.types[label].is_numeric():
                raise HushlakeError(f"The label {label!r} holds {self.types[label]}. Convert it to 0 and 1.")
            if self.types[known_at] not in (
                (TIMESTAMP, pl.Date, pl.Null) if self.is_temporal else (dtype, pl.Null)
            ):
                raise HushlakeError(
                    f"{known_at!r} holds {self.types[known_at]}. Give it the type of {self.time!r}."
                )

    def _add_item(self, name: str, node: exp.Expr) -> None:
        sources: dict[str, str | Formula]
        if isinstance(node, exp.Star):
            sources = {column: column for column in self._schema if column not in self.label_columns}
        elif isinstance(node, exp.Column) and (column := find_column(node.name, self._schema)):
            sources = {name: column}
            self._aliases[name] = node
        else:
            bound = self._aliases[name] = self._bind(node)
            is_call = isinstance(bound, exp.Column) and bound.name in self._results
            sources = {name: bound.name if is_call else self._compile(bound)}
        if duplicate_names := sources.keys() & self.outputs.keys():
            raise HushlakeError(
                f"Two outputs are named {min(duplicate_names)!r}, one through *. Rename the other."
            )
        self.outputs |= sources

    def _bind(self, node: exp.Expr) -> exp.Expr:
        """Resolve column names to the input's spelling, and expand aliases. As in DuckDB, columns take
        priority.
        """

        def bind(node: exp.Expr) -> exp.Expr:
            if isinstance(node, exp.Placeholder):
                return exp.column(self._add_call(node.name, self.query.calls[node.name]), quoted=True)
            if not isinstance(node, exp.Column) or node.name in self._results:
                return node
            if not find_column(node.name, self._schema) and (alias := find_column(node.name, self._aliases)):
                return exp.paren(self._bind(self._aliases[alias]))
            return exp.column(self._use_column(node.name), quoted=True)

        return node.transform(bind)

    def _compile(self, node: exp.Expr) -> Formula:
        return Formula.from_node(node, self.types | self._results, self.query.timezone)

    def _add_call(self, text: str, call: WindowCall) -> str:
        name = f"<{text}>"
        if name in self._results:
            return name
        if name in self._schema:
            raise HushlakeError(f"The column {name!r} has the name of a window's result. Rename it.")
        keys = tuple(self._use_column(key) for key in call.window.keys)
        if nested := [key for key in keys if self.types[key].is_nested() or self.types[key].is_object()]:
            raise HushlakeError(f"PARTITION BY needs plain values, but {nested[0]!r} is nested. Flatten it.")
        grouping = self._groupings.setdefault(frozenset(keys), Grouping(keys, []))
        self._add_lane(grouping, Lane(exp.column(self.time, quoted=True), self.time_encoding))
        aggregate = WindowAggregate(name, call.function, call.window.frame, INT)
        if call.argument:
            self._add_argument(grouping, aggregate, self._bind(call.argument).unnest())
        grouping.aggregates.append(aggregate)
        self._results[name] = aggregate.result.dtype
        return name

    def _add_argument(self, grouping: Grouping, aggregate: WindowAggregate, value: exp.Expr) -> None:
        input_columns = aggregate.input_columns = frozenset(
            column.name for column in value.find_all(exp.Column)
        )
        if input_columns & self._results.keys():
            raise HushlakeError(f"{aggregate.name} has a window inside a window, which is not supported.")
        code, aggregate.result = _choose_encodings(
            aggregate, self.types[value.name] if isinstance(value, exp.Column) else self._compile(value).dtype
        )
        known_at_columns = {self.labels[label] for label in input_columns & self.labels.keys()}
        if len(known_at_columns) > 1:
            raise HushlakeError(f"{aggregate.name} reads labels known at different times. Split it in two.")
        aggregate.lane = self._add_lane(grouping, Lane(value, code, hides_labels=bool(known_at_columns)))
        if known_at_columns:
            aggregate.revealed_lane = self._add_lane(grouping, Lane(value, code))
            known_at_lane = Lane(
                exp.column(known_at_columns.pop(), quoted=True), self.time_encoding, hides_labels=True
            )
            aggregate.known_at_lane = self._add_lane(grouping, known_at_lane)

    def _add_lane(self, grouping: Grouping, lane: Lane) -> int:
        if lane not in grouping.lanes:
            value = lane.value.transform(self._replace_label_with_zero) if lane.hides_labels else lane.value
            grouping.lanes.append(lane)
            grouping.sources.append(value.name if isinstance(value, exp.Column) else self._compile(value))
        return grouping.lanes.index(lane)

    def _replace_label_with_zero(self, node: exp.Expr) -> exp.Expr:
        if isinstance(node, exp.Column) and node.name in self.labels:
            return exp.Literal.number(0)
        return node


def require_columns(names: Iterable[str], schema: Types) -> None:
    for name in names:
        if name not in schema:
            raise build_unknown_name_error("column", name, schema)


def _get_column_or_nulls(events: pl.DataFrame | ColumnBatch, name: str, dtype: pl.DataType) -> AnyColumn:
    column = events.get_column(name, default=None)
    return pl.Series(name, dtype=dtype).clear(events.height) if column is None else column


def _choose_encodings(aggregate: WindowAggregate, dtype: pl.DataType) -> tuple[ValueEncoding, ValueEncoding]:
    """Return the encodings of the aggregate's argument and of its result."""
    function = aggregate.function
    if dtype.is_nested() or dtype.is_object() or dtype == pl.Binary:
        raise HushlakeError(f"{aggregate.name} needs plain values, not {dtype}. Convert them first.")
    if function in ("count", "distinct"):
        return ValueEncoding(dtype, "rising" if function == "distinct" else "any"), INT
    if function == "lag":
        return ValueEncoding(dtype), ValueEncoding(dtype)
    if function in ("min", "max") and (dtype.is_numeric() or not ValueEncoding(dtype).is_hashed):
        code = ValueEncoding(
            pl.Float64() if ValueEncoding(dtype).is_hashed else dtype,
            "rising" if function == "max" else "falling",
        )
        return code, code
    if not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
        hint = "Take epoch(…) of it." if dtype.is_temporal() else _NOT_NUMBERS
        raise HushlakeError(f"{aggregate.name} needs numbers, not {dtype}. {hint}")
    code = INT if function == "sum" and dtype in (pl.Int64, pl.Boolean, pl.Null) else FLOAT
    return code, code
