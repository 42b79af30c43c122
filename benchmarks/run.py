"""Benchmark `hushlake run` against a Polars copy, and each command at three input sizes."""

import argparse
import shutil
import sys
from pathlib import Path

from benchmarks import cli_commands, shape_data
from benchmarks.harness import get_cached_directory, print_table, run_process
from hushlake import synthetic

HUSHLAKE = Path(sys.executable).with_name("hushlake")
COPY_SCRIPT = "import sys, polars as pl; pl.scan_csv(sys.argv[1] + '/*.csv').sink_parquet('copy.parquet')"
COLUMNS = [
    *("first_name", "last_name", "ssn", "address", "postcode", "country", "merchant", "card"),
    *("provider", "currency", "amount", "paid_at", "phone", "email", "ip"),
]


def generate_source(row_count, file_count):
    def write_files(directory):
        payments = synthetic.with_details(synthetic.payments(row_count)).select(COLUMNS)
        for number, part in enumerate(payments.iter_slices(row_count // file_count)):
            part.write_csv(directory / f"{number:05}.csv", datetime_format="%Y-%m-%d %H:%M:%S")

    return get_cached_directory(f"payments-{row_count}-in-{file_count}", write_files)


def run_command(*arguments):
    """Run the CLI with `arguments`. Return its wall time in seconds and its peak memory in MB."""
    return run_process(HUSHLAKE, *arguments)[:2]


def benchmark_load(row_count, file_count):
    directory, hushlake_runs, copy_durations = generate_source(row_count, file_count), [], []
    with cli_commands.use_temporary_directory():
        run_command("init", directory, "--person", "card")
        for _ in range(2):
            shutil.rmtree("lake", ignore_errors=True)
            hushlake_runs.append(run_command("run"))
            copy_durations.append(run_process(sys.executable, "-c", COPY_SCRIPT, directory)[0])
        rerun_seconds = min(run_command("run")[0] for _ in range(2))
    (seconds, peak), copy_seconds = min(hushlake_runs), min(copy_durations)
    times = f"{seconds:.1f} s", f"{copy_seconds:.1f} s", f"{seconds / copy_seconds:.1f}x"
    return f"{row_count:,}", f"{file_count:,}", *times, f"{peak:,} MB", f"{rerun_seconds:.1f} s"


def measure_commands(row_count):
    directory = shape_data.generate_source(shape_data.write_typical, row_count)
    with cli_commands.use_temporary_directory():
        return {arguments[0]: run_command(*arguments) for arguments in cli_commands.iter_commands(directory)}


def benchmark_small_file(runs):
    measure_commands(1000)  # Compiles the numba kernels.
    measurements = [{"--help": run_command("--help")} | measure_commands(1000) for _ in range(runs)]
    rows = [
        (f"`hushlake {name}`", f"{min(run[name][0] for run in measurements):.2f} s")
        for name in measurements[0]
    ]
    print_table("Commands on 1,000 rows, start to exit", ("Command", "Time"), rows)


def benchmark_scaling(row_count):
    baseline, scaled = measure_commands(row_count), measure_commands(10 * row_count)
    table = [
        (
            f"`{name}`",
            *(f"{seconds:.1f} s, {peak:,} MB" for seconds, peak in (baseline[name], scaled[name])),
            *(f"{after / before:.1f}x" for before, after in zip(baseline[name], scaled[name], strict=True)),
        )
        for name in baseline
    ]
    header = ("Command", f"{row_count:,} rows", f"{10 * row_count:,} rows", "Time", "Peak memory")
    print_table("Scaling to ten times the rows", header, table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    benchmark_small_file(runs=1 if quick else 3)
    sizes = [(540_000, 1), (50_000, 500)] if quick else [(540_000, 1), (5_400_000, 1), (1_000_000, 10_000)]
    header = ("Rows", "Files", "`run`", "Polars, CSV to Parquet", "Ratio", "Peak memory", "`run` again")
    print_table("Loading 15 columns, nine of them PII", header, [benchmark_load(*size) for size in sizes])
    benchmark_scaling(10_000 if quick else 540_000)
