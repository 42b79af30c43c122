"""`PrivateTable`: a table of personal data that is read through differentially private aggregations."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any

import polars as pl

from hushlake.dp.budget import Accountant
from hushlake.dp.cost import Amount
from hushlake.dp.cost_allocation import allocate_costs
from hushlake.dp.joint_costs import can_share_cost, share_costs
from hushlake.dp.mechanism import compute_release
from hushlake.dp.metrics import Metric
from hushlake.dp.plan import estimate_log_noise
from hushlake.dp.planner import ReleasePlanner
from hushlake.dp.preview import preview_noise
from hushlake.dp.query import Query
from hushlake.dp.release import Release
from hushlake.dp.rows import LookupTable, QueryBinding
from hushlake.dp.true_values import compute_true_values
from hushlake.engines import Dataset, is_spark_frame, to_dataset
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.tables import select_column, to_frame

Keys = str | Iterable[str] | None
Metrics = Metric | str | Iterable[Metric | str]


class PrivateTable:
    """A table whose releases hide whether any one person's rows are in it.

    `data` is a Polars, pandas or Arrow table, a LazyFrame or a Spark DataFrame. Rows without a person are
    ignored. SQL such as `hour(paid_at)` is evaluated in `timezone`.
    """

    def __init__(self, data: Any, person: str, budget: Accountant, timezone: str = "UTC") -> None:
        self._rows = to_dataset(data)
        self._lookups: tuple[LookupTable, ...] = ()
        self.schema = pl.Schema(self._rows.schema)
        if person not in self.schema:
            raise build_unknown_name_error("column", person, self.schema)
        if not hasattr(budget, "spend"):
            raise HushlakeError("budget takes a budget, such as dp.Budget(epsilon=1, delta=1e-6).")
        self.person, self.budget, self.timezone = person, budget, timezone

    def aggregate(
        self,
        by: Keys = None,
        metrics: Metrics = "count",
        *,
        where: str | None = None,
        public_partitions: Any = None,
        max_partitions_contributed: int | None = None,
        max_contributions_per_partition: int | None = None,
        max_contributions: int | None = None,
        sample_rows: bool = False,
        min_people: int | None = None,
        noise: str | None = None,
        bounds_share: Amount | None = None,
        epsilon: Amount | None = None,
        delta: Amount | None = None,
        weight: Amount | None = None,
    ) -> Release:
        """Spend budget on metrics for each partition. The options are those of `Query`."""
        query = Query(
            by,
            metrics,
            where=where,
            public_partitions=public_partitions,
            max_partitions_contributed=max_partitions_contributed,
            max_contributions_per_partition=max_contributions_per_partition,
            max_contributions=max_contributions,
            sample_rows=sample_rows,
            min_people=min_people,
            noise=noise,
            bounds_share=bounds_share,
            epsilon=epsilon,
            delta=delta,
            weight=weight,
        )
        if not query.metrics:
            raise HushlakeError("Give at least one metric, such as dp.count().")
        return self.run([query])[0]

    def select_partitions(
        self,
        by: Keys,
        *,
        where: str | None = None,
        max_partitions_contributed: int | None = None,
        max_contributions_per_partition: int | None = None,
        max_contributions: int | None = None,
        sample_rows: bool = False,
        min_people: int | None = None,
        noise: str | None = None,
        bounds_share: Amount | None = None,
        epsilon: Amount | None = None,
        delta: Amount | None = None,
        weight: Amount | None = None,
    ) -> Release:
        """Spend budget on the keys alone. Pass the release as `public_partitions` to later aggregations."""
        query = Query(
            by,
            where=where,
            max_partitions_contributed=max_partitions_contributed,
            max_contributions_per_partition=max_contributions_per_partition,
            max_contributions=max_contributions,
            sample_rows=sample_rows,
            min_people=min_people,
            noise=noise,
            bounds_share=bounds_share,
            epsilon=epsilon,
            delta=delta,
            weight=weight,
        )
        return self.run([query])[0]

    def run(
        self, queries: Iterable[Query], *, epsilon: Amount | None = None, delta: Amount | None = None
    ) -> list[Release]:
        """Answer all `queries`, or reject all of them before any row is read.

        Queries without an epsilon divide, by weight, what the others leave of `epsilon` and `delta`. They
        share it by Gaussian composition if that is less noisy.
        """
        return self.budget.spend(self.check(queries, epsilon=epsilon, delta=delta), self._compute)

    def check(
        self, queries: Iterable[Query], *, epsilon: Amount | None = None, delta: Amount | None = None
    ) -> list[Query]:
        """Return `queries` validated, normalized and with costs allocated. Reads no row and spends
        nothing.
        """
        requested: list[Query] = [queries] if isinstance(queries, Query) else list(queries)
        if not all(isinstance(query, Query) for query in requested):
            raise HushlakeError(
                "Give a list of queries, such as [dp.Query(by='hour', metrics=[dp.count()])]."
            )
        checked = list(map(self._normalize_query, allocate_costs(requested, self.budget, epsilon, delta)))
        indexes = [i for i, query in enumerate(requested) if query.epsilon is None and can_share_cost(query)]
        # An accountant without a `composition` does not know joint costs.
        if len(indexes) < 2 or getattr(self.budget, "composition", None) != "basic":
            return checked
        for index in indexes:
            requested[index] = requested[index].replace(noise="gaussian")
        gaussian = allocate_costs(requested, self.budget, epsilon, delta)
        shared = share_costs(
            [checked[index] for index in indexes],
            [gaussian[index] for index in indexes],
            lambda _, query: self.estimate_log_noise(query),
        )
        if not shared:
            return checked
        shared_by_index = dict(zip(indexes, shared, strict=True))
        return [self._normalize_query(shared_by_index.get(i, query)) for i, query in enumerate(gaussian)]

    def estimate_log_noise(self, query: Query) -> float:
        """Return a score for comparing the noise of one query at different costs. Reads no row."""
        return estimate_log_noise(ReleasePlanner(query, self._bind_query(query)))

    def dry_run(
        self,
        by: Keys | Query = None,
        metrics: Metrics = "count",
        *,
        where: str | None = None,
        public_partitions: Any = None,
        max_partitions_contributed: int | None = None,
        max_contributions_per_partition: int | None = None,
        max_contributions: int | None = None,
        sample_rows: bool = False,
        min_people: int | None = None,
        noise: str | None = None,
        bounds_share: Amount | None = None,
        epsilon: Amount | None = None,
        delta: Amount | None = None,
        weight: Amount | None = None,
    ) -> pl.DataFrame:
        """The noise on each column, for a query or the arguments of `aggregate`. Reads and spends nothing."""
        requested = (
            by
            if isinstance(by, Query)
            else Query(
                by,
                metrics,
                where=where,
                public_partitions=public_partitions,
                max_partitions_contributed=max_partitions_contributed,
                max_contributions_per_partition=max_contributions_per_partition,
                max_contributions=max_contributions,
                sample_rows=sample_rows,
                min_people=min_people,
                noise=noise,
                bounds_share=bounds_share,
                epsilon=epsilon,
                delta=delta,
                weight=weight,
            )
        )
        (query,) = self.check([requested])
        return preview_noise(query, self._bind_query(query))

    def lookup(self, other: Any, on: str | None = None, columns: Sequence[str] | None = None) -> PrivateTable:
        """This table with columns from one that has a row per person, named in its column `on`."""
        if is_spark_frame(other):
            raise HushlakeError("A look-up table is held in memory. Join on the person in Spark instead.")
        rows = other if isinstance(other, pl.LazyFrame) else to_frame(other).lazy()
        schema, on = rows.collect_schema(), on or self.person
        names = (
            [name for name in schema if name not in (on, *self.schema)] if columns is None else list(columns)
        )
        for name in (on, *names):
            if name not in schema:
                raise build_unknown_name_error("column in the look-up table", name, schema)
        if duplicate_names := [name for name in names if name in self.schema]:
            raise HushlakeError(
                f"Both tables have a column {duplicate_names[0]!r}. Rename it in one of them."
            )
        person_dtype, lookup_dtype = self.schema[self.person], schema[on]
        text_dtypes = (pl.String, pl.Categorical, pl.Enum)
        if not (
            person_dtype == lookup_dtype
            or (person_dtype.is_integer() and lookup_dtype.is_integer())
            or (person_dtype in text_dtypes and lookup_dtype in text_dtypes)
        ):
            raise HushlakeError(
                f"The person is {person_dtype.base_type()} here but {lookup_dtype.base_type()} "
                "in the look-up table. Cast one of them."
            )
        joined = copy(self)
        person = select_column(on).cast(person_dtype, strict=False).alias(self.person)
        joined._lookups = (*self._lookups, LookupTable(rows.select(person, *map(select_column, names))))
        joined.schema = pl.Schema({**self.schema, **{name: schema[name] for name in names}})
        return joined

    def true_values(self, release: Release) -> pl.DataFrame:
        """NOT PRIVATE: the exact values behind a release, for the data's owner. Never publish them."""
        binding = self._bind_query(release.query)
        return compute_true_values(release, binding, self._read_rows(binding))

    def __repr__(self) -> str:
        return f"<PrivateTable of {', '.join(self.schema)}; protects each {self.person}>"

    def _normalize_query(self, query: Query) -> Query:
        binding = self._bind_query(query)
        if not query.delta and "gaussian" in (query.noise, query.composition):
            raise HushlakeError("Gaussian noise needs a delta above 0, in the budget too. Try delta=1e-6.")
        if not query.delta and query.selects:
            if not query.metrics or query.min_people > 1 or not (keys := binding.list_possible_keys()):
                raise HushlakeError(
                    "Finding the partitions in the data needs a delta above 0, in the budget too, such as "
                    "delta=1e-6. Or list them as public partitions."
                )
            return self._normalize_query(query.replace(public_partitions=keys))
        ReleasePlanner(query, binding).check_noise()
        return query.replace(public_partitions=binding.partitions) if query.public_partitions else query

    def _bind_query(self, query: Query) -> QueryBinding:
        return QueryBinding(query, self.schema, self.person, self.timezone)

    def _read_rows(self, binding: QueryBinding) -> Dataset:
        table_columns = [name for name in binding.columns if name in self._rows.schema]
        return self._rows.select(table_columns).map(binding.create_preparer(self._lookups))

    def _compute(self, queries: Sequence[Query]) -> list[Release]:
        bindings = [self._bind_query(query) for query in queries]
        return [
            compute_release(query, binding, self._read_rows(binding), self.person)
            for query, binding in zip(queries, bindings, strict=True)
        ]
