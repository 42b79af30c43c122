"""Private statistics against PipelineDP and OpenDP: speed, noise with equal bounds, and error with none.

Every release costs epsilon 1 and delta 1e-6.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

import hushlake
from benchmarks.dp_data import generate_payments_file
from benchmarks.harness import CACHE, install_peer, measure_best_seconds, print_table, run_script
from hushlake import dp

PEERS = Path(__file__).parent / "peers"
METRICS = ["count", "sum", "mean"]
CONTRIBUTION_BOUNDS = {"max_partitions_contributed": 4, "max_contributions_per_partition": 2}
SHAPES = {
    "lognormal activity": {},
    "even activity": {"activity": "even"},
    "heavy tail": {"activity": "heavy tail"},
    "one row each": {"rows_per_person": 1},
    "one merchant each": {"single_merchant": True},
    "merchants of one size": {"skew": 0},
}


def run_hushlake(path, metrics=METRICS, high=200, **options):
    metric_specs = [name if name == "count" else f"{name}:amount:0:{high}" for name in metrics]
    table = dp.PrivateTable(pl.scan_parquet(path), "person", dp.Budget(1, 1e-6))
    return table.aggregate("merchant", metric_specs, **options).table.rename(
        lambda name: name.removesuffix("_amount")
    )


def run_pipeline_dp(*jobs):
    python = install_peer("pipeline-dp", "pipeline-dp==0.3.1", "pyarrow")
    jobs = [{"partitions": 4, "rows": 2, "metrics": METRICS} | job for job in jobs]
    return run_script(python, PEERS / "pipelinedp_stats.py", json.dumps(jobs, default=str))


def compute_peer_tables(*jobs):
    return [[pl.DataFrame(rows) for rows in job["results"]] for job in run_pipeline_dp(*jobs)["jobs"]]


def time_in_subprocess(path, **options):
    """Time a release in a subprocess, so that the peak memory is that of this job alone."""
    return run_script(
        sys.executable, "-m", "benchmarks.dp", "--time", json.dumps({"path": str(path)} | options)
    )


def time_in_process(job):
    """Print the release time. As for the peers, it excludes imports: a small release first loads numba's
    kernels.
    """
    run_hushlake(**job | {"path": generate_payments_file(1000, text=True)})
    start = time.perf_counter()
    partitions = len(run_hushlake(**job))
    first_seconds = time.perf_counter() - start
    seconds = min(
        first_seconds, measure_best_seconds(lambda: run_hushlake(**job), 3 if first_seconds < 1.5 else 1)
    )
    print(json.dumps({"seconds": seconds, "partitions": partitions}))


def benchmark_speed(sizes):
    rows = []
    for size in sizes:
        path = generate_payments_file(size)
        hushlake_run = time_in_subprocess(path, **CONTRIBUTION_BOUNDS)
        opendp = run_script(install_peer("opendp", "opendp[polars]==0.17.0"), PEERS / "opendp_stats.py", path)
        peer_output = run_pipeline_dp({"path": path})
        pipeline = {
            "seconds": peer_output["jobs"][0]["seconds"],
            "partitions": len(peer_output["jobs"][0]["results"][0]),
        }
        for name, run in (
            ("hushlake", hushlake_run),
            ("OpenDP", opendp),
            ("PipelineDP", peer_output | pipeline),
        ):
            ratio = f"{run['seconds'] / hushlake_run['seconds']:.0f}x" if name != "hushlake" else ""
            rows.append(
                (
                    f"{size:,}",
                    name,
                    f"{run['seconds']:.3f}",
                    run["peak_mb"],
                    run["partitions"],
                    ratio,
                )
            )
    header = ["Rows", "Library", "Seconds", "Peak MB", "Partitions", "hushlake is faster by"]
    print_table("File to result: count, sum and mean by merchant, 4 x 2 bounds", header, rows)

    variants = {
        "text ids and keys": (
            generate_payments_file(size, text=True),
            CONTRIBUTION_BOUNDS,
        ),
        f"{size // 10:,} merchants": (
            generate_payments_file(size, merchants=size // 10),
            CONTRIBUTION_BOUNDS,
        ),
        "median and 90th percentile": (path, CONTRIBUTION_BOUNDS | {"metrics": ["p50", "p90"]}),
        "no contribution bounds given": (path, {}),
    }
    runs = {name: time_in_subprocess(file, **options) for name, (file, options) in variants.items()}
    rows = [
        (
            name,
            f"{run['seconds']:.3f}",
            run["peak_mb"],
            run["partitions"],
            f"{run['seconds'] / hushlake_run['seconds']:.1f}x",
        )
        for name, run in runs.items()
    ]
    print_table(
        f"Other jobs at {size:,} rows", ["Job", "Seconds", "Peak MB", "Partitions", "Against the first"], rows
    )


def benchmark_equal_bounds(partitions):
    """Compare noise at equal bounds.

    Each merchant has 400 people with one row each, so bounding drops no rows and all error is noise.
    """
    path = CACHE / "dp" / f"equal-{partitions}.parquet"
    people = np.arange(400 * partitions)
    pl.DataFrame({"person": people, "merchant": people % partitions, "amount": 30.0}).write_parquet(path)
    expected = {"count": 400, "sum": 12_000, "mean": 30}
    # The peer's count gets the same noise in an empty partition, and empty partitions are cheap to query.
    empty, public, selected = compute_peer_tables(
        {
            "path": generate_payments_file(1000, rows_per_person=1),
            "public": list(range(1000, 13_000)),
            "repeat": 4,
        },
        {"path": path, "public": list(range(partitions)), "repeat": 2},
        {"path": path, "repeat": 2},
    )
    hushlake_public = pl.concat(
        run_hushlake(path, public_partitions=range(partitions), **CONTRIBUTION_BOUNDS) for _ in range(60)
    )
    hushlake_selected = pl.concat(run_hushlake(path, **CONTRIBUTION_BOUNDS) for _ in range(20))
    rows = []
    for name, metric, hushlake_table, tables in (
        ("public", "count", hushlake_public, empty),
        ("public", "sum", hushlake_public, public),
        ("selected", "count", hushlake_selected, selected),
        ("selected", "sum", hushlake_selected, selected),
    ):
        peer = pl.concat(tables)[metric]
        hushlake_std, peer_std = ((hushlake_table[metric] - expected[metric]) ** 2).mean() ** 0.5, peer.std()
        error_margin = (
            2 * peer_std / hushlake_std * (1 / len(hushlake_table) + 1 / len(peer)) ** 0.5
        )  # about two standard errors
        rows.append(
            (
                name,
                metric,
                f"{hushlake_std:,.1f}",
                f"{peer_std:,.1f}",
                f"{peer_std / hushlake_std:.2f}x ± {error_margin:.2f}",
            )
        )
    header = ["Partitions", "Metric", "hushlake", "PipelineDP", "Less noise by"]
    print_table("Standard deviation of the noise, 4 x 2 bounds", header, rows)


def find_best_peer_bounds(path, merchants, budget_share):
    """Return the peer's bounds and noise kind that minimise the expected count error, using the
    exact data.
    """
    cells = (
        pl.read_parquet(path)
        .group_by("person", "merchant")
        .len()
        .with_columns(spread=pl.len().over("person"))
    )
    cells = cells.group_by("merchant", "len", "spread").agg(people=pl.len())
    candidate_bounds = sorted({round(2 ** (power / 2)) for power in range(19)})
    sigma = {1: 4.2247, 0.5: 8.3483}[budget_share]
    options = []
    for partitions in candidate_bounds:
        for rows in candidate_bounds:
            kept_rows = pl.col("len").clip(0, rows) * (partitions / pl.col("spread")).clip(0, 1)
            dropped_rows = cells.group_by("merchant").agg(
                lost=((pl.col("len") - kept_rows) * pl.col("people")).sum()
            )["lost"]
            noises = {
                "laplace": 2**0.5 * partitions * rows / budget_share,
                "gaussian": sigma * partitions**0.5 * rows,
            }
            options += [
                ((dropped_rows**2).sum() / merchants + sd**2, partitions, rows, kind)
                for kind, sd in noises.items()
            ]
    return dict(zip(("partitions", "rows", "noise"), min(options)[1:], strict=True))


def compute_errors(path, tables, high=200):
    """Count RMSE and the mean's median absolute error, each averaged over the tables."""
    truth = (
        pl.read_parquet(path)
        .group_by("merchant")
        .agg(rows=pl.len(), true=pl.col("amount").clip(0, high).mean())
    )
    joined = [table.join(truth, on="merchant") for table in tables]
    count = np.mean([((table["count"] - table["rows"]) ** 2).mean() ** 0.5 for table in joined])
    return count, np.mean([(table["mean"] - table["true"]).abs().median() for table in joined])


def compare_without_bounds(name, path, public, repeat=1, high=200):
    best_bounds = find_best_peer_bounds(path, len(public), 0.5)
    job = {"path": path, "high": high, "repeat": repeat}
    peer_selected, peer_tuned = compute_peer_tables(job, job | best_bounds | {"public": public})
    runs = range(max(repeat, 5))
    selected_count = np.mean([len(run_hushlake(path, high=high)) for _ in runs])
    peer_count = np.mean([len(table) for table in peer_selected])
    hushlake_errors = compute_errors(
        path, [run_hushlake(path, high=high, public_partitions=public) for _ in runs], high
    )
    peer_errors = compute_errors(path, peer_tuned, high)
    return (
        name,
        f"{selected_count:.0f} / {peer_count:.0f} ({selected_count / max(peer_count, 1):.1f}x)",
        f"{hushlake_errors[0]:,.1f} / {peer_errors[0]:,.1f} ({peer_errors[0] / hushlake_errors[0]:.1f}x)",
        f"{hushlake_errors[1]:.1f} / {peer_errors[1]:.1f}",
        "{partitions} x {rows}, {noise}".format(**best_bounds),
    )


def compare_on_visits():
    directory = (
        Path(os.environ.get("HUSHLAKE_DATA", Path(__file__).parents[2] / "shared" / "data")) / "visits"
    )
    for name in ("day_data", "week_data") if directory.is_dir() else ():
        frame, path = hushlake.read(directory / f"{name}.csv"), CACHE / "dp" / f"{name}.parquet"
        frame.select(person=pl.nth(0), merchant=pl.nth(1).dt.hour(), amount=pl.nth(3)).write_parquet(path)
        yield compare_without_bounds(f"{name}.csv by hour", path, list(range(9, 21)), repeat=30, high=60)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
    parser.add_argument("--time", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.time:
        return time_in_process(arguments.time)
    size = 50_000 if arguments.quick else 10**6
    benchmark_speed([size] if arguments.quick else [size, 10 * size])
    benchmark_equal_bounds(50 if arguments.quick else 1000)
    rows = [compare_without_bounds(f"{size:,} rows", generate_payments_file(size), list(range(1000)))]
    for name, shape in SHAPES.items():
        rows.append(
            compare_without_bounds(
                name, generate_payments_file(size // 10, merchants=100, **shape), list(range(100))
            )
        )
    rows.append(
        compare_without_bounds(
            "150 people", generate_payments_file(3000, merchants=5), list(range(5)), repeat=20
        )
    )
    header = [
        "Data",
        "Partitions, against 4 x 2",
        "Count RMSE, against tuned",
        "Error of mean",
        "Tuned bounds",
    ]
    return print_table(
        "No contribution bounds given: hushlake / PipelineDP", header, [*rows, *compare_on_visits()]
    )


if __name__ == "__main__":
    main()
