"""Load a Parquet file as opensearch-py's guide does: `helpers.bulk`, with 5,000 documents a chunk."""

import json
import sys
import time

import polars as pl
from opensearchpy import OpenSearch, helpers

url, path, mapping = sys.argv[1:]
client, rows = OpenSearch(url, timeout=120), pl.read_parquet(path)
client.indices.create(index="peer", body=json.loads(mapping))
start = time.perf_counter()
ids = (rows["_source"] + ":" + rows["_row"].cast(pl.String)).to_list()
documents = rows.rename(lambda name: name.lstrip("_")).iter_rows(named=True)
actions = ({"_index": "peer", "_id": id, "_source": row} for id, row in zip(ids, documents, strict=True))
helpers.bulk(client, actions, chunk_size=5000)
client.indices.refresh(index="peer")
seconds = time.perf_counter() - start
assert client.count(index="peer")["count"] == rows.height
client.indices.delete(index="peer")
print(json.dumps({"seconds": seconds}))
