"""A private aggregation on a PCollection of tables."""

from collections.abc import Mapping
from typing import Any

import apache_beam as beam
import polars as pl

from hushlake import dp
from hushlake.beam.first_draw import FirstDrawStore
from hushlake.beam.one_pass import OnePassPlan, generate_salt, merge_sums
from hushlake.beam.rows import as_table
from hushlake.dp.cost import Amount
from hushlake.dp.rows import PERSON
from hushlake.dp.table import Keys, Metrics
from hushlake.engines.beam import DEFAULT_BUCKET_COUNT, fold_globally, partition_by_key
from hushlake.errors import HushlakeError


class Aggregate(beam.PTransform):  # type: ignore[misc]
    """Aggregate tables with the columns of `schema` into one `dp.Release`. Applying it charges `budget`.

    The other arguments are those of `dp.PrivateTable` and its `aggregate`, but every bound must be set.
    People are hashed into `buckets` groups, each of which must fit in a worker's memory.
    """

    def __init__(
        self,
        schema: Mapping[str, Any],
        person: str,
        budget: dp.Budget,
        by: Keys = None,
        metrics: Metrics = "count",
        *,
        timezone: str = "UTC",
        buckets: int = DEFAULT_BUCKET_COUNT,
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
    ) -> None:
        super().__init__()
        if not isinstance(budget, dp.Budget):
            raise HushlakeError("On Beam, give a dp.Budget: a ledger must store the result as it charges.")
        if not isinstance(buckets, int) or buckets < 1:
            raise HushlakeError("buckets takes a whole number above 0.")
        table = dp.PrivateTable(pl.DataFrame(schema=schema), person, budget, timezone)
        self._budget, self._buckets = budget, buckets
        query = dp.Query(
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
        (self._query,) = table.check([query])
        self._arguments = (self._query, table.schema, person, timezone)
        OnePassPlan(*self._arguments, 0)

    def expand(self, tables: Any) -> Any:
        validate_bounded_input(tables)
        self._budget.spend([self._query], lambda _: [])
        plan = tables.pipeline | "Plan" >> beam.Create([OnePassPlan(*self._arguments, generate_salt())])
        return build_release(tables, plan, self._buckets)


def validate_bounded_input(rows: Any) -> None:
    if not isinstance(rows, beam.PCollection):
        raise HushlakeError("Give the rows as a PCollection.")
    if not (rows.is_bounded and rows.windowing.is_default()):
        raise HushlakeError(
            "A release needs a bounded PCollection in the global window: each window or firing would spend "
            "the budget again. Put the period among the keys."
        )


def build_release(tables: Any, plan: Any, bucket_count: int | None) -> Any:
    """Return a PCollection with the release of `plan`, which is a PCollection of one `OnePassPlan`.

    Only one draw of noise is ever output. All steps before "Noise" are pure. That step outputs the release as
    one element. If it runs again, after a retry, a lost shuffle or in a second run, it outputs its first
    result. If the sums have changed, that result would be wrong, so it raises. If `bucket_count` is None,
    each table must already contain all rows of its people.
    """
    draw_store, plan_side_input = FirstDrawStore.from_pipeline(tables.pipeline), beam.pvalue.AsSingleton(plan)
    plan | "Check directory" >> beam.Map(lambda _: draw_store.list_draws())  # Fail early.
    rows = tables | "Prepare" >> beam.Map(
        lambda table, plan: plan.prepare_rows(as_table(table)), plan_side_input
    )
    rows_by_person = partition_by_key(rows, [PERSON], bucket_count) if bucket_count else rows
    sums = rows_by_person | "Bound" >> beam.Map(lambda rows, plan: plan.compute_sums(rows), plan_side_input)
    return fold_globally(sums, merge_sums) | "Noise" >> beam.Map(_draw_release, plan_side_input, draw_store)


def _draw_release(sums: list[pl.DataFrame], plan: OnePassPlan, draw_store: FirstDrawStore) -> dp.Release:
    return dp.Release.from_json(
        draw_store.get_or_store(plan.draw_release(sums).to_json(), plan.compute_digest(sums))
    )
