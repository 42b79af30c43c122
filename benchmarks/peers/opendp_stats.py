"""OpenDP's Polars interface on the benchmark's workload. Argument: a Parquet file."""

import json
import sys
import time

import opendp.prelude as dp
import polars as pl

dp.enable_features("contrib")


def run(rows):
    context = dp.Context.compositor(
        data=rows,
        privacy_unit=dp.unit_of(contributions=1, identifier="person"),
        privacy_loss=dp.loss_of(epsilon=1.0, delta=1e-6),
        split_evenly_over=1,
        margins=[dp.polars.Margin(by=["merchant"], max_length=20_000_000, max_groups=1000)],
    )
    query = (
        context.query()
        .truncate_per_group(2, by=["merchant"])
        .truncate_num_groups(4, by=["merchant"], keep="first")  # its default, "sample", raises
        .group_by("merchant")
        .agg(dp.len(signed=False), pl.col("amount").fill_null(0.0).fill_nan(0.0).dp.sum((0.0, 200.0)))
    )
    return query.release().collect().with_columns(mean=pl.col("amount") / pl.col("len"))


start = time.perf_counter()
released = run(pl.scan_parquet(sys.argv[1]))
print(json.dumps({"seconds": time.perf_counter() - start, "partitions": len(released)}))
