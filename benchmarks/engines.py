"""Spark, Beam and inputs larger than memory: python -m benchmarks.engines [--quick] [TABLE...]

The tables are spark, presidio, beam and local. Every tool runs on all cores, after a warm-up on a
small file, and is timed from Parquet to its result.
"""

import json
import os
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

from benchmarks import dp_data, pii_text_data
from benchmarks.harness import CACHE, install_peer, print_table, run_script
from benchmarks.pii_text_peers import PRESIDIO, create_environment
from tests.engines.environments import install_beam_environment

BENCHMARKS_DIRECTORY = Path(__file__).parent
SPARK = "pyspark==4.3.0"


def install_pipeline_dp():
    return install_peer("pipeline-dp-engines", "pipeline-dp==0.3.1", SPARK, "apache-beam==2.79.0", "pandas")


def write_cached_parquet(name, generate_frames):
    """Return a cached directory of Parquet files, written on first use from `generate_frames()`."""
    directory = CACHE / "engines" / name
    if not directory.exists():
        (temporary_directory := directory.with_suffix(".part")).mkdir(parents=True, exist_ok=True)
        for number, frame in enumerate(generate_frames()):
            frame.write_parquet(temporary_directory / f"{number:04}.parquet")
        temporary_directory.rename(directory)
    return str(directory)


def split_by_core(frame):
    return frame.iter_slices(-(-len(frame) // os.cpu_count()))


def generate_payments(rows):
    return write_cached_parquet(
        f"payments-{rows}", lambda: split_by_core(pl.read_parquet(dp_data.generate_payments_file(rows)))
    )


def generate_notes(rows):
    """Return a directory of `rows` distinct texts, so that no tool benefits from caching."""

    def generate_frames():
        texts = pl.Series("text", pii_text_data.generate_prose(3_000_000)).sample(
            rows, with_replacement=True, seed=0
        )
        return split_by_core(texts.to_frame().select(text=pl.format("{} ({})", "text", pl.row_index())))

    return write_cached_parquet(f"notes-{rows}", generate_frames)


def generate_events(rows):
    """Payments in time order over 150 days, 100 a card."""

    def generate_frames():
        random, step = np.random.default_rng(0), min(rows, 2_000_000)
        for start in range(0, rows, step):
            yield pl.DataFrame(
                {
                    "card": random.integers(rows // 100, size=step),
                    "merchant": random.zipf(1.3, step) % 1000,
                    "amount": random.lognormal(3, 1, step).round(2),
                    "paid_at": np.arange(start, start + step) * (150 * 86_400_000_000 // rows),
                }
            ).with_columns(
                pl.col("paid_at").cast(pl.Datetime("us", "UTC")),
                email=pl.format("holder{}@example.com", "card"),
            )

    return write_cached_parquet(f"events-{rows}", generate_frames)


def run_on_spark(python, jobs):
    with tempfile.TemporaryDirectory() as directory:
        return run_script(python, BENCHMARKS_DIRECTORY / "peers" / "on_spark.py", directory, json.dumps(jobs))


def run_presidio_on_spark(files):
    """Run Presidio on Spark. PySpark is installed separately, since other benchmarks share Presidio's
    environment.
    """
    python, directory = create_environment(PRESIDIO), CACHE / "peers" / "presidio-spark"
    if not (directory / "pyspark").exists():
        install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", python]
        subprocess.run([*install, "--target", directory, SPARK], check=True)
    with patch.dict(os.environ, PYTHONPATH=str(directory), SPARK_HOME=str(directory / "pyspark")):
        return run_on_spark(python, {"presidio_mask": files})["presidio_mask"]


def print_comparison(title, rows):
    lines = [
        (
            job,
            f"{hushlake_run['seconds']:.2f} s",
            peer,
            f"{peer_run['seconds']:.1f} s",
            f"{peer_run['seconds'] / hushlake_run['seconds']:.1f}x",
            f"{hushlake_run['count']} and {peer_run['count']}",
        )
        for job, hushlake_run, peer, peer_run in rows
    ]
    print_table(title, ("Job", "hushlake", "Peer", "Peer's time", "Ratio", "Partitions released"), lines)


def benchmark_spark(quick):
    rows = 200_000 if quick else 2_000_000
    files = [generate_payments(20_000), generate_payments(rows)]
    hushlake_runs = run_on_spark(sys.executable, {"hushlake_release": files, "hushlake.pipeline_dp": files})
    peer_runs = run_on_spark(install_pipeline_dp(), {"pipeline_dp": files})
    python = install_peer("tumult", "tmlt.analytics==0.21.0", SPARK, version="3.12")
    tumult = run_on_spark(python, {"tumult_release": files})
    assert hushlake_runs["spark"] == peer_runs["spark"] == tumult["spark"]
    print_comparison(
        f"A release of {rows:,} rows on Spark {hushlake_runs['spark']}",
        [
            ("DataFrame", hushlake_runs["hushlake_release"], "PipelineDP", peer_runs["pipeline_dp"]),
            (
                "DataFrame",
                hushlake_runs["hushlake_release"],
                "Tumult, given the keys",
                tumult["tumult_release"],
            ),
            (
                "The same RDD program",
                hushlake_runs["hushlake.pipeline_dp"],
                "PipelineDP",
                peer_runs["pipeline_dp"],
            ),
        ],
    )


def benchmark_presidio(quick):
    hushlake_note_count, peer_note_count = (20_000, 200) if quick else (300_000, 1000)
    hushlake_runs = run_on_spark(
        sys.executable, {"hushlake_mask": [generate_notes(20), generate_notes(hushlake_note_count)]}
    )
    peer_run = run_presidio_on_spark([generate_notes(20), generate_notes(peer_note_count)])
    runs = [
        ("hushlake", hushlake_note_count, hushlake_runs["hushlake_mask"]),
        ("Presidio in a UDF", peer_note_count, peer_run),
    ]
    speeds = [count / run["seconds"] for _, count, run in runs]
    print_table(
        f"Masking text on Spark {hushlake_runs['spark']}",
        ("Tool", "Texts", "Texts a second", "With something masked", "Ratio"),
        [
            (tool, f"{count:,}", f"{speed:,.0f}", f"{run['count'] / count:.0%}", f"{speed / speeds[1]:.0f}x")
            for (tool, count, run), speed in zip(runs, speeds, strict=True)
        ],
    )


def benchmark_beam(quick):
    rows, script = 100_000 if quick else 500_000, BENCHMARKS_DIRECTORY / "peers" / "on_beam.py"
    files = generate_payments(20_000), generate_payments(rows)
    hushlake_runs = run_script(
        install_beam_environment(), script, *files, "hushlake.beam", "hushlake.pipeline_dp"
    )
    peer_run = run_script(install_pipeline_dp(), script, *files, "pipeline_dp")["pipeline_dp"]
    print_comparison(
        f"A release of {rows:,} rows on Beam's FnApiRunner",
        [
            ("Tables", hushlake_runs["hushlake.beam"], "PipelineDP", peer_run),
            ("The same program", hushlake_runs["hushlake.pipeline_dp"], "PipelineDP", peer_run),
        ],
    )


def benchmark_local(quick):
    """No job's columns fit in memory at the two larger sizes, so those show how the time grows."""
    memory, max_rows = ("160MB", 4_000_000) if quick else ("4GB", 100_000_000)
    lines = []
    for job, rows in product(
        ("masking", "release", "backfill"), (max_rows // 10, max_rows * 2 // 5, max_rows)
    ):
        run = run_script(
            sys.executable, BENCHMARKS_DIRECTORY / "out_of_core.py", job, generate_events(rows), memory
        )
        assert job == "release" or run["count"] == rows
        times = f"{run['seconds']:.1f} s", f"{run['seconds'] / rows * 1e6:.3f} s"
        lines.append(
            (job, f"{rows:,}", "yes" if run["in_memory"] else "no", *times, f"{run['peak_mb']:,} MB")
        )
    title = f"The local engine with {memory}"
    print_table(title, ("Job", "Rows", "Fits in memory", "Time", "For a million rows", "Peak"), lines)


if __name__ == "__main__":
    benchmarks = {
        "spark": benchmark_spark,
        "presidio": benchmark_presidio,
        "beam": benchmark_beam,
        "local": benchmark_local,
    }
    for name in [name for name in benchmarks if name in sys.argv] or benchmarks:
        benchmarks[name]("--quick" in sys.argv)
