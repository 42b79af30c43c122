"""Runs queries on an OpenSearch index, with pagination so that totals and groups are never truncated."""

from typing import Any

import polars as pl

from hushlake.search.backend import Hits, SearchBackend, SortOrder, to_local_date
from hushlake.search.fields import ARRIVAL, SearchField
from hushlake.search.opensearch.clauses import build_clause
from hushlake.search.opensearch.documents import build_source_filter, escape_field_name, to_rows
from hushlake.search.opensearch.index import OpenSearchIndex
from hushlake.search.query import SearchQuery

PAGE_SIZE = 5000
_KEY_DTYPES = {"float": pl.Float64, "bool": pl.Boolean, "text": pl.String, "id": pl.String}


class OpenSearch(SearchBackend):
    def __init__(self, index: OpenSearchIndex) -> None:
        self._index = index

    def _fetch_hits(self, query: SearchQuery, order: SortOrder, limit: int, offset: int) -> Hits:
        sort = [_build_sort(field, descends) for field, descends in order] + [
            {escape_field_name(ARRIVAL): "desc"}
        ]
        # Exact totals on every page also switch off Lucene's skipping, which misplaces missing values.
        body: dict[str, Any] = {"sort": sort, "track_total_hits": True}
        documents: list[dict[str, Any]] = []
        while True:
            size = min(PAGE_SIZE, offset or limit - len(documents))
            body |= {"size": size, "_source": False if offset else build_source_filter(query.fields)}
            hits = self._send_search(query, body)["hits"]
            if offset:
                offset -= size
            else:
                documents += (hit["_source"] for hit in hits["hits"])
            if len(hits["hits"]) < size or len(documents) == limit:
                return Hits(hits["total"]["value"], to_rows(documents, query.fields))
            body["search_after"] = hits["hits"][-1]["sort"]

    def _aggregate_groups(
        self, query: SearchQuery, day: SearchField | None, by: list[SearchField], sums: list[SearchField]
    ) -> pl.DataFrame:
        sources: dict[str, Any] = {}
        schema: dict[str, Any] = {}
        if day:
            zone = query.fields.timezone if day.kind == "timestamp" else "UTC"
            sources["day"] = {
                "date_histogram": _build_composite_source(day)
                | {"calendar_interval": "1d", "time_zone": zone}
            }
            schema["day"] = pl.Int64
        for n, field in enumerate(by):
            sources[f"key{n}"], schema[f"key{n}"] = (
                {"terms": _build_composite_source(field)},
                _KEY_DTYPES.get(field.kind, pl.Int64),
            )
        aggregations = {
            str(n): {"stats": {"field": escape_field_name(field.column)}} for n, field in enumerate(sums)
        }
        buckets = self._fetch_buckets(query, sources, aggregations)

        columns = {name: pl.Series([b["key"][name] for b in buckets], dtype=t) for name, t in schema.items()}
        columns["count"] = pl.Series([bucket["doc_count"] for bucket in buckets], dtype=pl.Int64)
        for number in aggregations:
            for statistic in ("sum", "min", "max"):
                values = (bucket[number][statistic] for bucket in buckets)  # An overflow comes as "Infinity".
                columns[statistic + number] = pl.Series([v and float(v) for v in values], dtype=pl.Float64)
        aggregates = pl.DataFrame(columns)
        return (
            aggregates.with_columns(to_local_date(day, pl.col("day"), query.fields.timezone))
            if day
            else aggregates
        )

    def _fetch_buckets(
        self, query: SearchQuery, sources: dict[str, Any], aggregations: dict[str, Any]
    ) -> list[dict[str, Any]]:
        if not sources:
            response = self._send_search(query, {"size": 0, "track_total_hits": True, "aggs": aggregations})
            return [{"doc_count": response["hits"]["total"]["value"], **response.get("aggregations", {})}]
        composite = {"size": PAGE_SIZE, "sources": [{name: source} for name, source in sources.items()]}
        body = {"size": 0, "aggs": {"groups": {"composite": composite, "aggs": aggregations}}}
        buckets = []
        while True:
            page = self._send_search(query, body)["aggregations"]["groups"]
            buckets += page["buckets"]
            if len(page["buckets"]) < PAGE_SIZE:
                return buckets
            composite["after"] = page["after_key"]

    def _send_search(self, query: SearchQuery, body: dict[str, Any]) -> Any:
        path = f"/{self._index.name}/_search?allow_partial_search_results=false"
        condition = {"constant_score": {"filter": build_clause(query.condition)}}
        return self._index.client.request("POST", path, {"query": condition, **body})


def _build_sort(field: SearchField, descends: bool) -> dict[str, Any]:
    return {escape_field_name(field.column): {"order": "desc" if descends else "asc", "missing": "_last"}}


def _build_composite_source(field: SearchField) -> dict[str, Any]:
    return {"field": escape_field_name(field.column), "missing_bucket": True}
