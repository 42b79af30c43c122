"""PipelineDP's query builder, for Spark, pandas and Polars data frames. It runs on `dp.PrivateTable`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import polars as pl

from hushlake import dp
from hushlake.engines import is_spark_frame
from hushlake.pipeline_dp.aggregate_params import NoiseKind
from hushlake.pipeline_dp.errors import convert_errors, raise_first_violation, reject_attribute
from hushlake.tables import select_column


@dataclass
class Budget:
    epsilon: float
    delta: float = 0

    def __post_init__(self) -> None:
        with convert_errors():
            dp.Budget(self.epsilon, self.delta)


@dataclass(frozen=True)
class Query:
    """The result of `QueryBuilder.build_query`."""

    df: Any
    privacy_unit_column: str
    query: dp.Query
    output_names: tuple[str, ...]

    def run_query(self, budget: Budget, noise_kind: NoiseKind = NoiseKind.LAPLACE) -> Any:
        """Spend `budget`. Return the keys and the metrics in a data frame of the input's library."""
        raise_first_violation(
            {
                "budget takes a dataframes.Budget.": not isinstance(budget, Budget),
                "noise_kind takes a NoiseKind.": not isinstance(noise_kind, NoiseKind),
            }
        )
        with convert_errors():
            table = dp.PrivateTable(
                self.df, self.privacy_unit_column, dp.Budget(budget.epsilon, budget.delta)
            )
            (release,) = table.run([self.query.replace(noise=noise_kind.value)])
        result = release.table.select(
            *map(select_column, release.keys),
            *(
                select_column(column).cast(pl.Float64).fill_null(math.nan).alias(name)
                for column, name in zip(release.columns, self.output_names, strict=True)
            ),
        )
        if is_spark_frame(self.df):
            return self.df.sparkSession.createDataFrame(result.to_arrow())
        return result.to_pandas() if hasattr(self.df, "iloc") else result


@dataclass(frozen=True)
class _Aggregation:
    kind: str
    column: str | None = None
    min_value: float | None = None
    max_value: float | None = None


class QueryBuilder:
    def __init__(self, df: Any, privacy_unit_column: str) -> None:
        self._df, self._person = df, privacy_unit_column
        self._validate_columns([privacy_unit_column])
        self._grouping: dp.Query | None = None
        self._aggregations: dict[str, _Aggregation] = {}

    def groupby(
        self,
        by: str | Sequence[str],
        *,
        max_groups_contributed: int,
        max_contributions_per_group: int,
        public_keys: Iterable[Any] | None = None,
    ) -> Self:
        raise_first_violation({"groupby can be called only once.": self._grouping})
        self._validate_columns([by] if isinstance(by, str) else by)
        with convert_errors():
            self._grouping = dp.Query(
                by,
                "count",
                public_partitions=public_keys,
                max_partitions_contributed=max_groups_contributed,
                max_contributions_per_partition=max_contributions_per_group,
            )
        return self

    def count(self, name: str | None = None) -> Self:
        return self._add_aggregation(_Aggregation("count"), name)

    def sum(
        self,
        column: str,
        *,
        min_value: float | None = None,
        max_value: float | None = None,
        name: str | None = None,
    ) -> Self:
        return self._add_aggregation(_Aggregation("sum", column, min_value, max_value), name)

    def mean(
        self,
        column: str,
        *,
        min_value: float | None = None,
        max_value: float | None = None,
        name: str | None = None,
    ) -> Self:
        return self._add_aggregation(_Aggregation("mean", column, min_value, max_value), name)

    def build_query(self) -> Query:
        raise_first_violation({"Call groupby, then count, sum or mean.": not self._aggregations})
        assert self._grouping
        with convert_errors():
            metrics = [self._build_metric(aggregation) for aggregation in self._aggregations.values()]
            query = self._grouping.replace(metrics=metrics)
        return Query(self._df, self._person, query, tuple(self._aggregations))

    def _add_aggregation(self, aggregation: _Aggregation, name: str | None) -> Self:
        raise_first_violation({"Call groupby before count, sum or mean.": not self._grouping})
        assert self._grouping
        self._validate_columns([aggregation.column] if aggregation.column else [])
        name, unbounded = name or aggregation.kind, replace(aggregation, min_value=None, max_value=None)
        raise_first_violation(
            {
                "Each aggregation of a column can be added only once.": any(
                    replace(other, min_value=None, max_value=None) == unbounded
                    for other in self._aggregations.values()
                ),
                f"The result already has a column {name!r}. Give another name.": name
                in (*self._grouping.by, *self._aggregations),
            }
        )
        self._aggregations[name] = aggregation
        return self

    def _build_metric(self, aggregation: _Aggregation) -> dp.Metric:
        """Bounds that one aggregation of a column gives apply to all aggregations of that column."""
        if aggregation.column is None:
            return dp.count()
        same_column = [other for other in self._aggregations.values() if other.column == aggregation.column]
        min_values = {other.min_value for other in same_column if other.min_value is not None}
        max_values = {other.max_value for other in same_column if other.max_value is not None}
        message = f"Give column {aggregation.column!r} one min_value and one max_value, in sum or mean."
        raise_first_violation({message: (len(min_values), len(max_values)) != (1, 1)})
        return dp.Metric(aggregation.kind, aggregation.column, (min_values.pop(), max_values.pop()))

    def _validate_columns(self, names: Iterable[str]) -> None:
        raise_first_violation(
            {f"The data frame has no column {name!r}.": name not in self._df.columns for name in names}
        )


def __getattr__(name: str) -> NoReturn:
    reject_attribute(__name__, name)
