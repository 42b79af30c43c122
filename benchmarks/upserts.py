"""Benchmark a `run` that changes 100 scattered rows of an upsert table, at two table sizes."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import cli_commands
from benchmarks.harness import print_table
from benchmarks.run import run_command

SETTINGS = """
version = 1
key = "file:key"

[tables.accounts]
source = "in"
person = "email"
id = "account_id"
mode = "upsert"

[tables.accounts.columns]
account_id = { type = "int", action = "keep" }
email = { type = "text", pii = "EMAIL", action = "pseudonym" }
plan = { type = "text", action = "spans" }
balance = { type = "float", action = "spans" }
opened_at = { type = "timestamp", action = "spans" }
"""
CHANGED_ROWS = 100
RUNS = 3


def generate_accounts(ids, generator):
    return pl.DataFrame({"account_id": ids}).with_columns(
        email=pl.format("holder{}@example.org", "account_id"),
        plan=pl.Series(["free", "basic", "premium"]).gather(generator.integers(3, size=len(ids))),
        balance=generator.integers(100_000, size=len(ids)) / 100,
        opened_at=pl.from_epoch(1_600_000_000 + 7 * pl.col("account_id")),
    )


def benchmark_updates(row_count):
    """Return the seconds and peak memory in MB of the first load, and of the median update."""
    generator = np.random.default_rng(0)
    with cli_commands.use_temporary_directory():
        Path("in").mkdir()
        Path("key").write_text("a key that only benchmarks use")
        Path("hushlake.toml").write_text(SETTINGS)
        generate_accounts(np.arange(row_count), generator).write_parquet("in/0.parquet")
        first_load, updates = run_command("run"), []
        for number in range(1, RUNS + 1):
            ids = generator.choice(row_count, CHANGED_ROWS, replace=False)
            generate_accounts(ids, generator).write_parquet(f"in/{number}.parquet")
            updates.append(run_command("run"))
        if pl.scan_delta("lake/accounts").select(pl.len()).collect().item() != row_count:
            raise RuntimeError(f"The table does not have {row_count:,} rows.")
    return *first_load, *sorted(updates)[RUNS // 2]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 10_000_000])
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    benchmark_updates(1000)  # Fills the caches of bytecode and numba kernels.
    sizes = [2000, 200_000] if options.quick else options.rows
    results = {row_count: benchmark_updates(row_count) for row_count in sizes}
    baseline = next(iter(results.values()))[2]
    print_table(
        "Updates",
        ["Rows", "First load", "Peak memory", f"{CHANGED_ROWS} updates", "Peak memory", "Relative time"],
        [
            (
                f"{rows:,}",
                f"{load:.1f} s",
                f"{load_mb:,} MB",
                f"{run:.2f} s",
                f"{run_mb:,} MB",
                f"{run / baseline:.1f}x",
            )
            for rows, (load, load_mb, run, run_mb) in results.items()
        ],
    )
