"""The overhead of the layers above `dp`: `stats`, `release` and the PipelineDP interface."""

import json
import os
import sys
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.dp_data import generate_payments_file
from benchmarks.harness import install_peer, measure_best_seconds, print_table, run_script
from hushlake import Project, dp
from hushlake.releases.file_stats import FileStats

METRICS = ["count", "sum:amount:0:200", "mean:amount:0:200"]
OPTIONS = {"max_partitions_contributed": 4, "max_contributions_per_partition": 2, "epsilon": 1, "delta": 1e-6}
SETTINGS = """version = 1
key = "file:key"
budget = {{ epsilon = 10, delta = 1e-5 }}

[tables.payments]
source = "{path}"
person = "person"

[releases.spend]
table = "payments"
by = "merchant"
metrics = {metrics}
"""


def create_loaded_project(directory, path):
    options = "".join(f"{name} = {value}\n" for name, value in OPTIONS.items())
    (directory / "key").write_text("a key that only this benchmark uses")
    (directory / "hushlake.toml").write_text(
        SETTINGS.format(path=path, metrics=json.dumps(METRICS)) + options
    )
    project = Project.open(directory)
    project.run()
    return project


def measure_layers(rows):
    path, query = generate_payments_file(rows), dp.Query("merchant", METRICS, **OPTIONS)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_STATE_HOME"] = directory
        project = create_loaded_project(Path(directory), path)
        calls = [
            lambda: dp.PrivateTable(pl.scan_parquet(path), "person", dp.Budget(1, 1e-6)).run([query]),
            lambda: FileStats(path, "person", query).release(refresh=True),
            lambda: project.release("spend", refresh=True),
            lambda: project.release("spend"),
        ]
        return [f"{rows:,}", *(f"{measure_best_seconds(call):.3f} s" for call in calls)]


def measure_pipeline_dp_program(rows):
    """Both first run on a small file, so that loading numba kernels is not timed."""

    def measure_seconds(python, module):
        jobs = [{"path": str(generate_payments_file(size)), "module": module} for size in (1000, rows)]
        script = Path(__file__).parent / "peers" / "pipelinedp_stats.py"
        return run_script(python, script, json.dumps(jobs))["jobs"][1]["seconds"]

    hushlake_seconds = measure_seconds(sys.executable, "hushlake.pipeline_dp")
    peer_seconds = measure_seconds(
        install_peer("pipeline-dp", "pipeline-dp==0.3.1", "pyarrow"), "pipeline_dp"
    )
    return [
        f"{rows:,}",
        f"{hushlake_seconds:.2f} s",
        f"{peer_seconds:.2f} s",
        f"{peer_seconds / hushlake_seconds:.1f}x",
    ]


if __name__ == "__main__":
    quick = "--quick" in sys.argv
    print_table(
        "One release, from Parquet or the lake to the result, without imports",
        ["Rows", "Library call", "`stats`", "`release`", "`release`, repeated"],
        [measure_layers(rows) for rows in (10_000, 200_000 if quick else 5_000_000)],
    )
    print_table(
        "One PipelineDP program on Python rows, with the import changed",
        ["Rows", "hushlake.pipeline_dp", "PipelineDP", "Ratio"],
        [measure_pipeline_dp_program(rows) for rows in (10_000, 50_000 if quick else 500_000)],
    )
