"""Bind a query to a table's schema, and project the table's rows to the query's keys and values."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from sqlglot import exp

from hushlake.dp.keys import cast_partitions, list_possible_keys, normalize_values
from hushlake.dp.metrics import Bounds, Metric
from hushlake.dp.query import Key, Query
from hushlake.errors import HushlakeError
from hushlake.tables import list_expression_columns, row_expression, select_column
from hushlake.tables.sql.syntax import parse_statements

PERSON = "person"
_ENGINE_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
_TIME_PARTS = "year|quarter|month|week|day|date|hour|minute|dayofweek|isodow|dayname|monthname"
_BIN_SUFFIX = r"_-?\d[\d.e+-]*_to_-?\d[\d.e+-]*(?:_low|_high)?"
_ALIAS = re.compile(
    r'(?P<sql>.+?)\s+AS\s+(?:"(?P<quoted>[^"]+)"|(?P<unquoted>\w+))\s*', re.IGNORECASE | re.DOTALL
)


@dataclass(frozen=True, eq=False)
class LookupTable:
    """Columns from a table with one row per person."""

    rows: pl.LazyFrame
    """The first column is the person, with the name and type that it has in the main table."""

    def select_first_rows(self, columns: Sequence[str]) -> pl.DataFrame:
        """Return the person and `columns` of each person's first row in sorted order.

        The choice of row does not depend on any other person.
        """
        rows = self.rows.collect()
        names = [name for name in rows.columns if name == rows.columns[0] or name in columns]
        order = [pl.nth(index) for index, dtype in enumerate(rows.dtypes) if dtype != pl.Object]
        first = rows.sort(order, nulls_last=True, maintain_order=True).filter(pl.nth(0).is_first_distinct())
        return pl.DataFrame([first.get_column(name) for name in names])


@dataclass(frozen=True, eq=False)
class RowPreparer:
    """A batch function that filters rows and returns the person, keys `k0...` and values `v0...`."""

    person: str
    lookups: tuple[pl.DataFrame, ...]
    where: pl.Expr | None
    outputs: tuple[pl.Expr, ...]

    def __call__(self, batch: pl.DataFrame) -> pl.DataFrame:
        for table in self.lookups:
            batch = batch.join(table, on=select_column(self.person), how="left", coalesce=True)
        try:
            rows = (batch if self.where is None else batch.filter(self.where)).select(self.outputs)
        except _ENGINE_ERRORS:
            # No expression is known to fail. If a fault in Polars makes one, it must not reveal the row.
            if self.where is not None:
                batch = batch.filter(_evaluate_or_null(batch, self.where.alias("where")))
            rows = pl.DataFrame([_evaluate_or_null(batch, output) for output in self.outputs])
        # Rows without a person could all be one person's, so they are dropped.
        return rows.drop_nulls(PERSON) if rows[PERSON].has_nulls() else rows


def _evaluate_or_null(batch: pl.DataFrame, expression: pl.Expr) -> pl.Series:
    """Evaluate `expression` on each row, with null where it raises. Those rows are found by bisection."""
    try:
        return batch.select(pl.int_range(pl.len()).alias("index"), expression).to_series(1)
    except _ENGINE_ERRORS:
        if batch.height <= 1:
            schema = batch.lazy().select(expression).collect_schema()
            return pl.DataFrame(schema=schema).clear(batch.height).to_series()
        middle = batch.height // 2
        return pl.concat([_evaluate_or_null(half, expression) for half in (batch[:middle], batch[middle:])])


@dataclass(frozen=True, eq=False)
class BoundTerm:
    """A key, value or filter, checked against the schema."""

    name: str
    function: str
    expression: pl.Expr
    dtype: pl.DataType
    columns: list[str]

    @classmethod
    def from_sql(cls, text: str, schema: pl.Schema, timezone: str, is_key: bool = False) -> BoundTerm:
        sql, alias = (text, None) if text in schema else split_alias(text)
        expression, columns = row_expression(sql, schema, timezone), list_expression_columns(sql, schema)
        dtype = pl.LazyFrame(schema=schema).select(expression.alias("term")).collect_schema()["term"]
        name, function = _derive_name(sql, columns, is_key)
        return cls(alias or name, function, expression, dtype, columns)


def split_alias(text: str) -> tuple[str, str | None]:
    """Split `SQL AS name`. The alias is None if there is none."""
    match = _ALIAS.fullmatch(text)
    return (match["sql"], match["quoted"] or match["unquoted"]) if match else (text, None)


def _derive_name(sql: str, columns: list[str], is_key: bool) -> tuple[str, str]:
    """Return the term's output name, and its time part (such as "hour") if it only extracts one, else ""."""
    if len(columns) == 1 and columns[0].strip().casefold() == sql.strip().casefold():
        return columns[0], ""
    tree = parse_statements(sql)[0]
    if isinstance(tree, exp.Column):
        return columns[0], ""
    if is_key and isinstance(tree, exp.DateTrunc | exp.TimestampTrunc):
        return tree.text("unit").lower(), ""
    time_part = (tree.name if isinstance(tree, exp.Extract) else sql.partition("(")[0]).strip().lower()
    if (
        is_key
        and re.fullmatch(_TIME_PARTS, time_part)
        and isinstance(tree, exp.Func)
        and not isinstance(tree, exp.Binary | exp.Cast)
    ):
        return time_part, time_part
    return re.sub(r"\W+", "_", sql).strip("_").lower() or "value", ""


class QueryBinding:
    """A query's terms, resolved against a schema.

    The constructor reads no row, and raises every error that evaluating the terms could raise.
    """

    def __init__(self, query: Query, schema: pl.Schema, person: str, timezone: str) -> None:
        self._keys = [BoundTerm.from_sql(text, schema, timezone, is_key=True) for text in query.by]
        self._values = {
            m.column: BoundTerm.from_sql(m.column, schema, timezone) for m in query.metrics if m.column
        }
        self._where = BoundTerm.from_sql(query.where, schema, timezone) if query.where else None
        self._person = person
        if self._where and self._where.dtype != pl.Boolean:
            raise HushlakeError(f"where must be true or false for each row, but {query.where!r} is not.")

        outputs = {PERSON: normalize_values(select_column(person), schema[person], "The person column")}
        for index, term in enumerate(self._keys):
            if term.dtype in (pl.Binary, pl.Duration):
                raise HushlakeError(
                    f"The key {term.name!r} is of type {term.dtype}. Cast it to text or a number."
                )
            outputs[f"k{index}"] = normalize_values(term.expression, term.dtype, f"The key {term.name!r}")
        if not self._keys:
            outputs["k0"] = pl.lit(0, pl.Int32)
        self.keys = list(outputs)[1:]
        self._value_columns: dict[tuple[str | None, bool], str] = {}
        for metric in query.metrics:
            if (
                metric.column
                and (identity := (metric.column, metric.kind == "distinct")) not in self._value_columns
            ):
                self._value_columns[identity] = f"v{len(self._value_columns)}"
                outputs[self._value_columns[identity]] = _build_value_expression(
                    metric, self._values[metric.column]
                )
        self._outputs = tuple(expression.alias(name) for name, expression in outputs.items())

        self.key_names = [term.name for term in self._keys]
        self._check_names(query)
        key_schema = pl.LazyFrame(schema=schema).select(self._outputs).select(self.keys).collect_schema()
        public_partitions = query.public_partitions if query.by else [(0,)]
        self.partitions = (
            None
            if public_partitions is None
            else cast_partitions(public_partitions, key_schema, [*self.key_names, ""])
        )
        """The partitions to report, unless they must be selected."""

    def _check_names(self, query: Query) -> None:
        names = [name for metric in query.metrics for name in self.get_output_names(metric, metric.bounds)]
        # Until its bounds are chosen, a histogram's columns could clash with any other's.
        names += [
            self.get_output_names(m, None)[0] for m in query.metrics if m.kind == "histogram" and m.bounds
        ]
        columns = self.key_names + [name + suffix for name in names for suffix in ("", "_low", "_high")]
        unbounded = [m for m in query.metrics if m.kind == "histogram" and not m.bounds and m.column]
        prefixes = "|".join(re.escape(self._values[str(metric.column)].name) for metric in unbounded)
        for name, occurrence_count in Counter(columns).items():
            if occurrence_count > 1 or (unbounded and re.fullmatch(f"(?:{prefixes}){_BIN_SUFFIX}", name)):
                raise HushlakeError(
                    f'Two columns would be called {name!r}. Rename one, as in "amount AS spend".'
                )

    @property
    def columns(self) -> list[str]:
        """The only columns that are read."""
        terms = [*self._keys, *self._values.values(), *filter(None, [self._where])]
        return list(dict.fromkeys([self._person, *(name for term in terms for name in term.columns)]))

    def create_preparer(self, lookups: Sequence[LookupTable]) -> RowPreparer:
        tables = tuple(lookup.select_first_rows(self.columns) for lookup in lookups)
        return RowPreparer(
            self._person, tables, self._where.expression if self._where else None, self._outputs
        )

    def get_value_column(self, metric: Metric) -> str | None:
        """Return the name of the prepared column that `metric` reads."""
        return self._value_columns.get((metric.column, metric.kind == "distinct"))

    def get_output_names(self, metric: Metric, bounds: Bounds | None) -> list[str]:
        return metric.names(self._values[metric.column].name if metric.column else "", bounds)

    def list_possible_keys(self) -> list[tuple[Key, ...]] | None:
        return list_possible_keys([term.function for term in self._keys], [term.dtype for term in self._keys])


def _build_value_expression(metric: Metric, term: BoundTerm) -> pl.Expr:
    if metric.kind == "distinct":
        return normalize_values(term.expression, term.dtype, f"The column {term.name!r}")
    if not (term.dtype.is_numeric() or term.dtype in (pl.Boolean, pl.Null)):
        raise HushlakeError(
            f"The {metric.label} needs numbers, but it is of type {term.dtype.base_type()}. "
            'To convert text, use TRY_CAST("column" AS DOUBLE).'
        )
    return term.expression.cast(pl.Float64, strict=False)
