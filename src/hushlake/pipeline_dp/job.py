"""One aggregation: its `dp.Query`, its share of the budget and its cached result."""

import math
import threading
from collections import namedtuple
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import polars as pl

from hushlake import dp
from hushlake.pipeline_dp.aggregate_params import PERSON, AggregateParams, Metrics, SelectPartitionsParams
from hushlake.pipeline_dp.budget_accounting import BudgetAccountant
from hushlake.pipeline_dp.data_extractors import DataExtractors
from hushlake.pipeline_dp.errors import raise_first_violation
from hushlake.pipeline_dp.object_encoding import get_sort_key


@dataclass(frozen=True)
class ExtractedTable:
    data: Any
    """What `dp.PrivateTable` accepts, with the person, the key and, if it has an extractor, the value."""
    decode_key: Callable[[Any], Any]
    """Converts a released key back to the caller's key object."""
    public_partitions: Sequence[Any] | None
    """Encoded like the key column of `data`."""


class AggregationJob:
    def __init__(
        self,
        accountant: BudgetAccountant,
        col: Any,
        params: AggregateParams | SelectPartitionsParams,
        query: dp.Query,
        extractors: DataExtractors,
        public: Any = None,
    ) -> None:
        raise_first_violation(
            {"data_extractors takes a DataExtractors.": not isinstance(extractors, DataExtractors)}
        )
        needs_values = any(metric.column for metric in query.metrics)
        # Where a person has at most one row, the row can serve as the privacy id.
        max_rows = query.max_contributions or (query.max_partitions_contributed or 0) * (
            query.max_contributions_per_partition or 1
        )
        raise_first_violation(
            {
                "col takes the rows.": col is None,
                "Give a partition_extractor.": not extractors.partition_extractor,
                "These metrics need a value_extractor.": needs_values and not extractors.value_extractor,
                "Give a privacy_id_extractor. Only contribution_bounds_already_enforced with bounds of 1 "
                "can do without.": not extractors.privacy_id_extractor
                and not (params.contribution_bounds_already_enforced and max_rows == 1),
            }
        )
        self.col, self.public = col, public
        self.extractors = replace(
            extractors, value_extractor=extractors.value_extractor if needs_values else None
        )
        self._fields: dict[str, int] = {}
        self._include_stddev = False
        if isinstance(params, AggregateParams):
            self._fields = {metric.field: params.measured.index(metric) for metric in params.reported}
            self._include_stddev = params.output_noise_stddev
            if extractor := self.extractors.value_extractor:
                self.extractors.value_extractor = params.wrap_value_extractor(extractor)
        step_count = 1
        if isinstance(public, list | tuple | range | set) and query.max_partitions_contributed:
            self.public = list(dict.fromkeys(public))  # A copy, since the accounting depends on its length.
            step_count = max(min(query.max_partitions_contributed, len(self.public)), 1)
        self.share = accountant.reserve(params.budget_weight, query, step_count)
        self._lock = threading.Lock()
        self._result: tuple[dp.Release, list[Any]] | None = None

    @property
    def priced_query(self) -> PricedQuery:
        return PricedQuery(self.share.priced_query, self._fields, self._include_stddev)

    def get_or_compute(
        self, extract: Callable[[Any, DataExtractors, Any], ExtractedTable]
    ) -> tuple[dp.Release, list[Any]]:
        """Return the release and its (key, metrics) pairs. Only the first call draws noise, in this
        process.
        """
        with self._lock:
            if self._result is None:
                priced_query = self.priced_query
                assert self.share.budget
                extracted = extract(self.col, self.extractors, self.public)
                table = dp.PrivateTable(extracted.data, PERSON, self.share.budget)
                (release,) = table.run(
                    [priced_query.query.replace(public_partitions=extracted.public_partitions)]
                )
                self._result, self.col = (
                    (release, priced_query.to_pairs(release, table.schema, extracted.decode_key)),
                    None,
                )
            return self._result


@dataclass(frozen=True)
class PricedQuery:
    """A job's query with its cost and without its rows, so that it can be sent to a worker."""

    query: dp.Query
    fields: dict[str, int]
    """The fields of a result, each with the index of its first column in the release."""
    include_stddev: bool

    def to_pairs(self, release: dp.Release, schema: pl.Schema, decode_key: Callable[[Any], Any]) -> list[Any]:
        keys = list(map(decode_key, release.table.to_series()))
        if not self.fields:
            return sorted(keys, key=get_sort_key)
        deviations = (
            create_empty_table(release.query, schema).dry_run(release.query)["deviation"].to_list()
            if self.include_stddev
            else []
        )
        columns, numbers = {}, release.table[release.columns].cast(pl.Float64).fill_null(math.nan)
        for name, index in self.fields.items():
            # A vector sum is the last field, and has all remaining columns.
            is_vector = name == Metrics.VECTOR_SUM.field
            columns[name] = list(numbers[:, index:].to_numpy().copy() if is_vector else numbers[:, index])
            if deviations:
                columns[f"{name}_noise_stddev"] = [deviations[index]] * len(keys)
        values = map(_get_tuple_type(tuple(columns)), *columns.values(), strict=True)
        return sorted(zip(keys, values, strict=True), key=lambda pair: get_sort_key(pair[0]))


def create_empty_table(query: dp.Query, schema: pl.Schema) -> dp.PrivateTable:
    """Return a table without rows, for validating `query` or previewing its noise."""
    return dp.PrivateTable(
        pl.DataFrame(schema=schema), PERSON, dp.Budget(query.cost.epsilon, query.cost.delta)
    )


@cache
def _get_tuple_type(names: tuple[str, ...]) -> Any:
    def reduce(self: tuple[float, ...]) -> Any:  # Pickle cannot import a dynamically created class.
        return _restore_metrics, (names, tuple(self))

    return type("MetricsTuple", (namedtuple("MetricsTuple", names),), {"__slots__": (), "__reduce__": reduce})


def _restore_metrics(names: tuple[str, ...], values: tuple[float, ...]) -> Any:
    return _get_tuple_type(names)(*values)
