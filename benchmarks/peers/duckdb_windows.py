"""Time window SQL in DuckDB, from a table in memory to a table in memory. Arguments: FILE SQL RUNS."""

import json
import sys
import time

import duckdb

path, sql, runs = sys.argv[1:]
db = duckdb.connect()
db.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
db.execute(
    "CREATE TABLE payments AS SELECT card, paid_at::TIMESTAMP AS paid_at, amount FROM read_parquet(?)", [path]
)
times = []
for _ in range(int(runs)):
    start = time.perf_counter()
    db.execute(f"CREATE TABLE features AS {sql}")
    times.append(time.perf_counter() - start)
    (total,) = db.execute("SELECT sum(avg_amt_last_1w) FROM features").fetchone()
    db.execute("DROP TABLE features")
print(json.dumps({"seconds": min(times), "total": total}))
