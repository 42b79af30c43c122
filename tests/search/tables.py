"""Build frames with the lake's position columns, and load them into both search backends."""

import uuid

import polars as pl

from hushlake.search import Embedded, Fields
from hushlake.search.opensearch import OpenSearch, OpenSearchClient, OpenSearchIndex


def add_position_columns(columns):
    frame = pl.DataFrame(columns)
    numbers = pl.int_range(frame.height, eager=True)
    extra = {"_arrival": numbers, "_source": ["a.csv"] * frame.height, "_row": numbers + 1}
    return frame.hstack(pl.DataFrame(extra, schema_overrides={"_source": pl.String}))


def create_index(url, fields, **options):
    index = OpenSearchIndex(OpenSearchClient(url, **options), f"test-{uuid.uuid4().hex}")
    index.create(fields, {})
    return index


def create_backends(url, rows, **options):
    fields = Fields.of(rows.schema, **options)
    index = create_index(url, fields)
    for part in rows.iter_slices(rows.height // 3 + 1):  # Several segments, as in a real index.
        assert index.add(part, fields) == []
        index.refresh()
    return fields, Embedded(rows.lazy()), OpenSearch(index)
