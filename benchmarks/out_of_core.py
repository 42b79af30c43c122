"""One job of the local engine, from Parquet to Parquet or a release: out_of_core.py JOB DIRECTORY MEMORY"""

import json
import os
import sys
import tempfile
import time
from unittest.mock import patch

import polars as pl

from hushlake import dp, pii
from hushlake.engines.local import LocalDataset
from hushlake.features import FeatureSet

SQL = """SELECT COUNT(*) OVER w10m AS n_10m, AVG(amount) OVER w1w AS mean_1w FROM payments
WINDOW w10m AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '10' MINUTE PRECEDING),
       w1w AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '7' DAY PRECEDING)"""


def run_job(job, rows):
    if job == "release":
        table = dp.PrivateTable(rows, "card", dp.Budget(1, 1e-6))
        bounds = {"max_partitions_contributed": 4, "max_contributions_per_partition": 2}
        return table.aggregate("merchant", ["count", "mean:amount:0:200"], **bounds).table.height
    result = pii.mask(rows) if job == "masking" else FeatureSet.from_sql(SQL).backfill(rows)
    with tempfile.TemporaryDirectory() as output_directory:
        result.sink_parquet(path := f"{output_directory}/out.parquet", compression="lz4")
        return pl.scan_parquet(path).select(pl.len()).collect().item()


job, input_directory, os.environ["HUSHLAKE_MEMORY"] = sys.argv[1:]
rows = pl.scan_parquet(f"{input_directory}/*.parquet")
run_job(job, rows.head(10_000))  # loads the numba kernels
with patch.object(
    LocalDataset, "to_streamed", autospec=True, side_effect=LocalDataset.to_streamed
) as streamed:
    start = time.perf_counter()
    row_count = run_job(job, rows)
    print(
        json.dumps(
            {"seconds": time.perf_counter() - start, "count": row_count, "in_memory": not streamed.called}
        )
    )
