"""Every batch job on inputs of unusual shapes, each against a Polars copy of the same input.

All run in this process, so the times leave out imports.
"""

import argparse
import shutil
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path

import polars as pl

import hushlake
from benchmarks import cli_commands, shape_data
from benchmarks.harness import get_cached_directory, measure_best_seconds, print_table
from hushlake import pii, pipeline_dp
from hushlake.cli.main import app
from hushlake.maintenance.writer import SweepingTableWriter
from hushlake.sources.files.loader import load_files

SHAPES = {
    "Usual": (shape_data.write_typical, 50_000),
    "Wide": (shape_data.write_wide, 2_000),
    "Cells to 1 MB": (shape_data.write_long_texts, 400),
    "Text keys": (shape_data.write_text_keys, 100_000),
    "Half on one card": (shape_data.write_skewed, 100_000),
    "Nested JSON": (shape_data.write_nested, 12_000),
    "xlsx": (shape_data.write_workbook, 5_000),
    "gzip": (shape_data.write_gzipped, 50_000),
    "Files of 20 rows": (shape_data.write_small_files, 20_000),
}


def time_job(job):
    return f"{measure_best_seconds(job, runs=1):.2f} s"


def run_command(*arguments):
    with redirect_stdout(StringIO()) as output, redirect_stderr(output):
        exit_code = app([str(argument) for argument in arguments], standalone_mode=False)
    assert not exit_code, output.getvalue()


def copy_with_polars(source):
    first = min(source.iterdir())
    if first.suffix == ".xlsx":
        rows = pl.read_excel(first).lazy()
    else:
        rows = (pl.scan_ndjson if first.suffix == ".jsonl" else pl.scan_csv)(source / "*")
    rows.sink_parquet("copy.parquet")


def run_pipeline_dp(rows):
    accountant = pipeline_dp.NaiveBudgetAccountant(total_epsilon=1, total_delta=1e-6)
    bounds = {"max_partitions_contributed": 2, "max_contributions_per_partition": 2}
    params = pipeline_dp.AggregateParams([pipeline_dp.Metrics.MEAN], min_value=0, max_value=100, **bounds)
    extractors = pipeline_dp.DataExtractors(lambda row: row[0], lambda row: row[1], lambda row: row[2])
    result = pipeline_dp.DPEngine(accountant, pipeline_dp.LocalBackend()).aggregate(rows, params, extractors)
    accountant.compute_budgets()
    return list(result)


def time_commands(commands):
    return {f"`{arguments[0]}`": time_job(partial(run_command, *arguments)) for arguments in commands}


def time_jobs(source):
    frames = []
    with cli_commands.use_temporary_directory():
        seconds = {
            "Polars, to Parquet": time_job(lambda: copy_with_polars(source)),
            "`hushlake.read`": time_job(lambda: frames.append(hushlake.read(source))),
        }
        frame, size = frames.pop(), sum(file.stat().st_size for file in source.iterdir())
        notes, rows = frame["note"], frame.select("card", "provider", "amount").rows()
        seconds["`pii.find` in the notes"] = time_job(lambda: pii.find(notes))
        seconds["PipelineDP layer"] = time_job(lambda: run_pipeline_dp(rows))
        input_summary = {
            "Rows": f"{frame.height:,}",
            "Columns": f"{frame.width:,}",
            "MB": f"{size / 1e6:.1f}",
        }
        return input_summary | seconds | time_commands(cli_commands.iter_commands(source))


def time_jobs_after_runs(file_count, run_count):
    """Time each job on a table whose `file_count` files were loaded in `run_count` runs."""
    *paths, last = sorted(
        shape_data.generate_source(shape_data.write_small_files, 20 * (file_count + 1)).iterdir()
    )

    def load(directory):
        (incoming := directory / "incoming").mkdir()
        shutil.copy(paths[0], incoming)
        with chdir(directory):
            run_command(*cli_commands.get_init_command("incoming"))
        with SweepingTableWriter(hushlake.Project.open(directory), "payments", "run") as writer:
            for count, path in enumerate(paths, 1):
                shutil.copy(path, incoming)
                if count % (file_count // run_count) == 0:
                    load_files(writer)

    project = get_cached_directory(f"{file_count}-files-in-{run_count}-runs", load)
    with cli_commands.use_temporary_directory():
        shutil.copytree(project, Path(), dirs_exist_ok=True)
        shutil.copy(last, "incoming")
        return time_commands([("run",)]) | time_commands(cli_commands.iter_lake_commands())


def print_columns(title, columns):
    rows = [(job, *(column[job] for column in columns.values())) for job in next(iter(columns.values()))]
    print_table(title, ("", *columns), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    size_divisor = 4 if parser.parse_args().quick else 1
    time_jobs(
        shape_data.generate_source(shape_data.write_typical, 1000)
    )  # Loads the libraries and the numba kernels.
    sources = {
        name: shape_data.generate_source(make, size // size_divisor) for name, (make, size) in SHAPES.items()
    }
    print_columns(
        "Each job, by the input's shape", {name: time_jobs(source) for name, source in sources.items()}
    )
    files = 1000 // size_divisor**2
    ages = {
        "Loaded in one run": time_jobs_after_runs(files, 1),
        "A run for each": time_jobs_after_runs(files, files),
    }
    print_columns(f"Each job on a table of {files:,} small files", ages)
