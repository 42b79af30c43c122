"""PipelineDP's local back end. Arguments: a JSON list of jobs. Prints each job's seconds and results."""

import json
import sys
import time
from importlib import import_module

import pyarrow.parquet
from pipeline_dp_program import aggregate, iter_tuples


def run_job(path, module="pipeline_dp", repeat=1, **options):
    """With `repeat`, the rows are bounded and noised anew that many times."""
    import_module(module)
    start = time.perf_counter()
    data = list(iter_tuples(pyarrow.parquet.read_table(path, columns=["person", "merchant", "amount"])))
    results = []
    for _ in range(repeat):
        partitions = aggregate(module, lambda library: library.LocalBackend(), data, **options)
        results.append([{"merchant": key} | values._asdict() for key, values in partitions])
    return {"seconds": time.perf_counter() - start, "results": results}


print(json.dumps({"jobs": [run_job(**job) for job in json.loads(sys.argv[1])]}))
