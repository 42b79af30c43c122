"""Serverless search: compiles a query to a Polars filter over the lake's files."""

import operator
from collections.abc import Callable
from functools import partial

import polars as pl

from hushlake.search import nested
from hushlake.search.backend import Hits, SearchBackend, SortOrder, to_local_date
from hushlake.search.fields import ARRIVAL, SearchField
from hushlake.search.query import (
    And,
    Equals,
    Exists,
    Node,
    Not,
    Or,
    Range,
    SearchQuery,
    ValuePrefix,
    WordPrefix,
    Words,
)
from hushlake.search.tokenizer import is_ascii, tokenize_column

_COMPARE = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
Predicate = Callable[[pl.Expr], pl.Expr]
PrefilterTerms = dict[str, list[str]]
"""By column, the words that a query looks for. The column is split into words once, for all of them."""


class Embedded(SearchBackend):
    """`rows` needs an `_arrival` column, which no two rows share."""

    def __init__(self, rows: pl.LazyFrame) -> None:
        # Polars treats names like "*" and "^a$" as patterns, so columns are renamed by position.
        self._names = {name: f"c{n}" for n, name in enumerate(rows.collect_schema())}
        self._rows = rows.select(pl.nth(n).alias(name) for n, name in enumerate(self._names.values()))

    def _fetch_hits(self, query: SearchQuery, order: SortOrder, limit: int, offset: int) -> Hits:
        # Only the sort keys of all matches are held; whole rows are then read for one page.
        arrival = pl.col(self._names[ARRIVAL])
        keys = [self._build_sort_key(*key).alias(f"key{n}") for n, key in enumerate(order)]
        matches = self._filter_rows(query).select(*keys, arrival).collect(engine="streaming")
        descending = [*(descends for _, descends in order), True]
        ranked = matches.lazy().sort(matches.columns, descending=descending, nulls_last=True)
        page = ranked.slice(offset, limit).select(arrival).collect()
        page_arrivals = page.to_series()
        in_page_range = (
            arrival.is_between(pl.lit(page_arrivals.min()), pl.lit(page_arrivals.max()))
            if page.height
            else pl.lit(False)
        )
        columns = [self._names[field.column] for field in query.fields.all]
        rows = self._rows.filter(in_page_range & arrival.is_in(page_arrivals.implode()))
        page_rows = page.join(
            rows.select(dict.fromkeys([page_arrivals.name, *columns]).keys()).collect(engine="streaming"),
            on=page_arrivals.name,
            maintain_order="left",
        )
        return Hits(
            matches.height,
            pl.DataFrame({f.column: page_rows[self._names[f.column]] for f in query.fields.all}),
        )

    def _aggregate_groups(
        self, query: SearchQuery, day: SearchField | None, by: list[SearchField], sums: list[SearchField]
    ) -> pl.DataFrame:
        keys = (
            [to_local_date(day, self._get_comparable_values(day), query.fields.timezone).alias("day")]
            if day
            else []
        )
        keys += [self._get_comparable_values(field).alias(f"key{n}") for n, field in enumerate(by)]
        aggregations = [pl.len().alias("count")]
        for n, field in enumerate(sums):
            number = self._get_comparable_values(field).cast(pl.Float64)
            aggregations += [
                number.sum().alias(f"sum{n}"),
                number.min().alias(f"min{n}"),
                number.max().alias(f"max{n}"),
            ]
        rows = self._filter_rows(query)
        return (rows.group_by(keys).agg(aggregations) if keys else rows.select(aggregations)).collect(
            engine="streaming"
        )

    def _filter_rows(self, query: SearchQuery) -> pl.LazyFrame:
        prefilter_terms: PrefilterTerms = {}
        condition = self._compile_condition(query.condition, prefilter_terms)
        word_columns = {
            f"{name} words": _map_batches(
                _select_candidates(pl.col(name), terms), _tokenize_cells, pl.String()
            )
            for name, terms in prefilter_terms.items()
        }
        return self._rows.with_columns(**word_columns).filter(condition)

    def _get_comparable_values(self, field: SearchField) -> pl.Expr:
        return field.to_comparable(pl.col(self._names[field.column]))

    def _build_sort_key(self, field: SearchField, descends: bool) -> pl.Expr:
        # As in OpenSearch, a missing whole number ties with the last one that 64 bits can hold.
        values = self._get_comparable_values(field)
        return values.fill_null(-(2**63) if descends else 2**63 - 1) if field.kind == "int" else values

    def _compile_condition(self, node: Node, prefilter_terms: PrefilterTerms) -> pl.Expr:
        """Compile `node` to a never-null expression, so that NOT also matches rows with a missing value."""
        match node:
            case And(parts):
                return pl.all_horizontal(
                    True, *(self._compile_condition(part, prefilter_terms) for part in parts)
                )
            case Or(parts):
                return pl.any_horizontal(
                    False, *(self._compile_condition(part, prefilter_terms) for part in parts)
                )
            case Not(part):
                return ~self._compile_condition(part, prefilter_terms)
            case Words(fields, phrase_words):
                phrase, longest_word = f" {' '.join(phrase_words)} ", max(phrase_words, key=len)
                return pl.any_horizontal(
                    self._match_words(field, phrase, longest_word, prefilter_terms) for field in fields
                )
            case WordPrefix(field, prefix):
                return self._match_words(field, f" {prefix}", prefix, prefilter_terms)
            case ValuePrefix(field, characters):
                sets = (
                    "".join(f"\\x{{{ord(character):x}}}" for character in choices) for choices in characters
                )
                pattern = "^" + "".join(f"[{choices}]" for choices in sets)
                return self._apply_predicate(field, lambda cell: cell.str.contains(pattern))
            case Equals(field, value):
                return self._apply_predicate(field, lambda cell: field.to_comparable(cell) == pl.lit(value))
            case Exists(field):
                return self._apply_predicate(field, lambda cell: field.to_comparable(cell).is_not_null())
            case Range(field, bounds):
                numeric = field.kind == "json" and isinstance(bounds[0][1], float)
                read = nested.as_number if numeric else field.to_comparable
                return self._apply_predicate(
                    field,
                    lambda cell: pl.all_horizontal(_COMPARE[op](read(cell), pl.lit(v)) for op, v in bounds),
                )

    def _match_words(
        self, field: SearchField, substring: str, prefilter_term: str, prefilter_terms: PrefilterTerms
    ) -> pl.Expr:
        name = self._names[field.column]
        if field.kind == "json":
            predicate = _tokenize_padded(pl.col("text")).str.contains(substring, literal=True)
            return _match_nested(_select_candidates(pl.col(name), [prefilter_term, "\\u"]), field, predicate)
        prefilter_terms.setdefault(name, []).append(prefilter_term)
        return pl.col(f"{name} words").str.contains(substring, literal=True).fill_null(False)

    def _apply_predicate(self, field: SearchField, predicate: Predicate) -> pl.Expr:
        cell = pl.col(self._names[field.column])
        if field.kind == "json":
            return _match_nested(cell, field, predicate(pl.col("text")))
        return predicate(cell).fill_null(False)


def _select_candidates(cell: pl.Expr, terms: list[str]) -> pl.Expr:
    """Set to null the cells that a substring check for `terms` rules out, because tokenising is slow."""
    return pl.when(cell.str.contains_any(terms, ascii_case_insensitive=True) | ~is_ascii(cell)).then(cell)


def _tokenize_padded(text: pl.Expr) -> pl.Expr:
    return " " + tokenize_column(text) + " "


def _tokenize_cells(cells: pl.Series) -> pl.Series:
    if not cells.count():
        return cells
    distinct = cells.drop_nulls().unique()
    split = distinct.to_frame("text").select(_tokenize_padded(pl.col("text"))).to_series()
    return cells.replace_strict(distinct, split, default=None, return_dtype=pl.String)


def _match_nested(cells: pl.Expr, field: SearchField, predicate: pl.Expr) -> pl.Expr:
    return _map_batches(
        cells, partial(nested.match_under_path, path=field.path, predicate=predicate), pl.Boolean()
    ).fill_null(False)


def _map_batches(cells: pl.Expr, function: Callable[[pl.Series], pl.Series], dtype: pl.DataType) -> pl.Expr:
    return cells.map_batches(lambda batch: function(batch), dtype, is_elementwise=True)
