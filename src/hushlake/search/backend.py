"""Request validation and result formatting shared by the search backends."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from hushlake.errors import HushlakeError
from hushlake.search.fields import DAY_MS, SearchField
from hushlake.search.query import SearchQuery

SortOrder = Sequence[tuple[SearchField, bool]]
"""Fields to sort by, each with whether it descends."""


@dataclass(frozen=True)
class Hits:
    total: int
    """How many rows match, whatever the limit."""
    rows: pl.DataFrame


class SearchBackend(ABC):
    def search(
        self, query: SearchQuery, *, limit: int = 20, offset: int = 0, sort: Sequence[str] = ()
    ) -> Hits:
        """A page of matches. `sort` names fields, `-name` to descend; missing values come last.

        Ties, and rows without a `sort`, come newest arrival first.
        """
        if not (0 <= limit < 2**31 and 0 <= offset < 2**31):
            raise HushlakeError("The limit and the offset are counts of rows, from 0 to two billion.")
        order: dict[SearchField, bool] = {}
        for name in sort:
            descending = name.startswith("-") and all(field.column != name for field in query.fields.all)
            order.setdefault(query.fields.find_scalar(name[descending:], "sort by"), descending)
        return self._fetch_hits(query, list(order.items()), limit, offset)

    def summarise(
        self,
        query: SearchQuery,
        *,
        by: Sequence[str] = (),
        sums: Sequence[str] = (),
        per_day: str | None = None,
    ) -> Hits:
        """Count all matches, and sum fields, for every group: `day`, the `by` fields, `count`, `sum_<field>`.

        Days come in order, and within a day the largest groups first. Missing values form a group.
        """
        groups = list(dict.fromkeys(query.fields.find_scalar(name, "count by") for name in by))
        summed = list(dict.fromkeys(query.fields.find_scalar(name, "sum") for name in sums))
        day = None if per_day is None else query.fields.find_scalar(per_day, "count by")
        if non_numeric := [field.name for field in summed if not field.dtype.is_numeric()]:
            raise HushlakeError(f"Cannot sum {non_numeric[0]!r}, which does not hold numbers.")
        if day and not day.dtype.is_temporal():
            raise HushlakeError(f"Cannot count by the day of {day.name!r}, which does not hold dates.")

        aggregates = self._aggregate_groups(query, day, groups, summed)
        days, keys = ["day"] if day else [], [f"key{index}" for index in range(len(groups))]
        descending = [False] * len(days) + [True] + [False] * len(keys)
        aggregates = aggregates.sort([*days, "count", *keys], descending=descending, nulls_last=True)
        used_names = {field.name for field in groups}
        result = {_reserve_unique_name("day", used_names): aggregates["day"]} if day else {}
        result |= {
            field.name: _decode_group_key(field, aggregates[key])
            for field, key in zip(groups, keys, strict=True)
        }
        result[_reserve_unique_name("count", used_names)] = aggregates["count"].cast(pl.Int64)
        for index, field in enumerate(summed):
            result[_reserve_unique_name(f"sum_{field.name}", used_names)] = _round_sum(
                field, aggregates, index
            )
        return Hits(int(aggregates["count"].sum()), pl.DataFrame(result))

    @abstractmethod
    def _fetch_hits(self, query: SearchQuery, order: SortOrder, limit: int, offset: int) -> Hits: ...

    @abstractmethod
    def _aggregate_groups(
        self, query: SearchQuery, day: SearchField | None, by: list[SearchField], sums: list[SearchField]
    ) -> pl.DataFrame:
        """Return the columns `day`, `key<n>` (comparable values), `count`, and float `sum<n>`, `min<n>`,
        `max<n>`.
        """


def to_local_date(field: SearchField, milliseconds: pl.Expr, timezone: str) -> pl.Expr:
    instant = milliseconds.cast(pl.Datetime("ms", "UTC"))
    return (instant.dt.convert_time_zone(timezone) if field.kind == "timestamp" else instant).dt.date()


def _decode_group_key(field: SearchField, values: pl.Series) -> pl.Series:
    if field.kind == "timestamp":
        return (values * 1000).cast(field.dtype)
    return (values // DAY_MS).cast(pl.Date) if field.kind == "date" else values


def _round_sum(field: SearchField, aggregates: pl.DataFrame, index: int) -> pl.Series:
    # OpenSearch adds doubles. Whole numbers stay exact below 2^53; past that, and for fractions, the last
    # digits depend on the order of adding and are rounded away.
    largest = pl.max_horizontal(pl.col(f"min{index}").abs(), pl.col(f"max{index}").abs())
    if field.kind == "int" and aggregates.filter(largest * pl.col("count") >= 2**53).is_empty():
        return aggregates[f"sum{index}"].cast(pl.Int64)
    return pl.Series([float(f"{total:.14g}") for total in aggregates[f"sum{index}"]], dtype=pl.Float64)


def _reserve_unique_name(name: str, used_names: set[str]) -> str:
    while name in used_names:
        name += "_"
    used_names.add(name)
    return name
