"""A release on Beam's in-process runner, from Parquet to the result: on_beam.py SMALL_FILE FILE JOB..."""

import json
import sys
import tempfile
import time
from pathlib import Path

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from pipeline_dp_program import aggregate, iter_tuples


def aggregate_rows(module, tables):
    return aggregate(module, lambda library: library.BeamBackend(), tables | beam.FlatMap(iter_tuples))


def aggregate_tables(_, tables):
    from hushlake import dp
    from hushlake.beam import Aggregate

    schema, metrics = (
        {"person": int, "merchant": int, "amount": float},
        ["count", "sum:amount:0:200", "mean:amount:0:200"],
    )
    bounds = {"max_partitions_contributed": 4, "max_contributions_per_partition": 2}
    release = tables | Aggregate(schema, "person", dp.Budget(1, 1e-6), "merchant", metrics, **bounds)
    return release | beam.FlatMap(lambda release: release.table.rows())


def run_job(job, path):
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as directory:
        count_file = Path(directory, "count")
        with beam.Pipeline(runner=FnApiRunner(), argv=[]) as pipeline:
            tables = pipeline | beam.io.ReadFromParquetBatched(f"{path}/*.parquet")
            partitions = (aggregate_tables if job == "hushlake.beam" else aggregate_rows)(job, tables)
            (
                partitions
                | beam.combiners.Count.Globally()
                | beam.Map(lambda count: count_file.write_text(str(count)))
            )
        return {"seconds": time.perf_counter() - start, "count": int(count_file.read_text())}


small, large, *jobs = sys.argv[1:]
print(json.dumps({job: run_job(job, small) and run_job(job, large) for job in jobs}))
