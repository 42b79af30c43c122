"""Load the Glue article's masked table into one real OpenSearch, against `helpers.bulk`; then search it.

Each load has stable ids and ends when every row is searchable. Each is run twice on a warm server.
"""

import json
import sys
import time
from pathlib import Path

import polars as pl

from benchmarks.harness import CACHE, install_peer, measure_best_seconds, print_table, run_script
from hushlake.pii.pseudonyms import pseudonym
from hushlake.search import Embedded, Fields, parse
from hushlake.search.opensearch import OpenSearch, OpenSearchClient, OpenSearchIndex
from hushlake.synthetic import payments, with_details
from tests import servers

PEER = Path(__file__).parent / "peers" / "opensearch_bulk.py"
REDACTED = ["first_name", "last_name", "ssn", "address", "postcode", "phone", "email", "ip"]
CLEAR = ["country", "merchant", "provider", "currency", "amount", "paid_at"]


def generate_masked_table(count):
    rows = with_details(payments(count, cards=count // 20))
    return rows.select(
        *(pl.lit("*" * 10).alias(name) for name in REDACTED),
        pseudonym(rows["card"], "benchmark" * 8, "CARD"),
        *CLEAR,
        _arrival=pl.int_range(count),
        _source=pl.lit("ingestion_year=2024/firehose-1"),
        _row=pl.int_range(1, count + 1),
    )


def time_indexing(index, rows):
    fields = Fields.of(rows.schema)
    index.create(fields, {})
    start = time.perf_counter()
    failures = index.add(rows, fields)
    index.refresh()
    seconds = time.perf_counter() - start
    assert not failures and OpenSearch(index).search(parse("", fields), limit=0).total == rows.height
    return seconds


def compare_loads(url, rows, path):
    python = install_peer("opensearch", "opensearch-py==3.2.0", f"polars=={pl.__version__}")
    index = OpenSearchIndex(OpenSearchClient(url), "ours")
    text_mapping = {"type": "text", "norms": False, "fields": {"exact": {"type": "keyword"}}}
    properties = {
        name: text_mapping for name, dtype in rows.schema.items() if dtype == pl.String and name[0] != "_"
    }
    tuned = {"settings": {"refresh_interval": "30s"}, "mappings": {"properties": properties}}
    loads = {
        "helpers.bulk": lambda: run_script(python, PEER, url, path, "{}")["seconds"],
        "helpers.bulk, index tuned": lambda: run_script(python, PEER, url, path, json.dumps(tuned))[
            "seconds"
        ],
        "hushlake": lambda: time_indexing(index, rows),
    }
    rounds = [{name: run() for name, run in loads.items()} for _ in range(3)][1:]
    best = {name: min(times[name] for times in rounds) for name in loads}
    print_table(
        f"Indexing {rows.height:,} rows of 15 columns",
        ["Loader", "Documents/s", "hushlake is"],
        [[name, f"{rows.height / t:,.0f}", f"{t / best['hushlake']:.1f}x"] for name, t in best.items()],
    )


def time_searches(count):
    path = CACHE / f"search-{count}.parquet"
    if not path.exists():
        generate_masked_table(count).write_parquet(path, compression="snappy")
    rows = pl.scan_parquet(path)
    backend, fields = Embedded(rows), Fields.of(rows.collect_schema())
    card = rows.select("card").head(1).collect().item()
    lines = []
    for text in ("bookshop", "provider:visa amount:[10 TO 20]", f"card:={card}", "paid_at:2024-02-01"):
        seconds = measure_best_seconds(lambda text=text: backend.search(parse(text, fields)), runs=2)
        lines.append([f"`{text[:31]}`", f"{seconds:.2f}"])
    per_day = {"by": ["provider"], "sums": ["amount"], "per_day": "paid_at"}
    seconds = measure_best_seconds(lambda: backend.summarise(parse("", fields), **per_day), runs=2)
    lines.append(["payments per day by provider", f"{seconds:.2f}"])
    print_table(f"Embedded search of {count:,} rows", ["Query", "Seconds"], lines)


def main():
    quick = "--quick" in sys.argv
    CACHE.mkdir(parents=True, exist_ok=True)
    rows, path = generate_masked_table(10_000 if quick else 80_000), CACHE / "indexing.parquet"
    rows.write_parquet(path)
    with servers.OpenSearch(heap="1g", quick_start=False) as server:
        compare_loads(server.url, rows, path)
    time_searches(100_000 if quick else 2_000_000)


if __name__ == "__main__":
    main()
