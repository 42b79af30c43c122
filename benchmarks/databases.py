"""Benchmark `run` on PostgreSQL: a first load against dlt's, and 100 changed rows at two table sizes."""

import argparse
import json
import os
import shutil
from contextlib import chdir
from pathlib import Path

import polars as pl

from benchmarks import cli_commands
from benchmarks.harness import install_peer, print_table, run_process
from benchmarks.run import HUSHLAKE, run_command
from hushlake import synthetic
from tests.servers import PostgreSQL

DLT = (
    "dlt[sql_database,filesystem,parquet,deltalake]==1.31.0",
    "connectorx==0.4.6",
    "psycopg2-binary",
    "pandas",
)
DLT_SCRIPT = Path(__file__).parent.resolve() / "peers" / "dlt_load.py"
SEED_ROWS, CHANGED_ROWS = 100_000, 100
COLUMNS = {
    **dict.fromkeys(("card", "email", "merchant", "country", "currency"), "text"),
    "amount": "numeric(12, 2)",
    "paid_at": "timestamptz",
}
DEFINITIONS = ", ".join(f"{name} {kind}" for name, kind in {"id": "bigint", **COLUMNS}.items())
INSERT_COPY = (
    f"INSERT INTO {{table}} SELECT {{start}} + id, {', '.join(COLUMNS)} FROM seed WHERE id < {{row_count}}"
)
CREATE_INDEXES = """
ALTER TABLE {table} ADD PRIMARY KEY (id);
CREATE INDEX ON {table} (updated_at);
CREATE TRIGGER touch BEFORE UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION touch();
"""
DLT_CONFIGURATIONS = (
    ("connectorx", "parquet"),
    ("connectorx-stream", "parquet"),
    ("connectorx", "delta"),
    ("pyarrow", "parquet"),
)
WARM_UP_ROWS = 1000


def create_seed_table(connection):
    payments = synthetic.with_details(synthetic.payments(SEED_ROWS)).select(*COLUMNS).with_row_index("id")
    connection.execute(f"CREATE TABLE seed ({DEFINITIONS})")
    with connection.cursor().copy("COPY seed FROM STDIN (FORMAT csv)") as copy:
        copy.write(payments.with_columns(pl.col("card").cast(pl.String)).write_csv(include_header=False))
    connection.execute(
        "CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN NEW.updated_at := now(); RETURN NEW; END'"
    )


def create_table(connection, row_count):
    table = f"payments_{row_count}"
    connection.execute(f"CREATE TABLE {table} ({DEFINITIONS}, updated_at timestamptz DEFAULT now())")
    for start in range(0, row_count, SEED_ROWS):
        connection.execute(INSERT_COPY.format(table=table, start=start, row_count=row_count - start))
    connection.execute(CREATE_INDEXES.format(table=table))
    connection.execute(f"VACUUM ANALYZE {table}")
    connection.execute("CHECKPOINT")
    os.sync()  # Otherwise the first loader would wait for these writes.


def measure_load(url, row_count):
    """Create the project `payments_N`, and return the time and peak memory of its first run."""
    table = f"payments_{row_count}"
    shutil.rmtree(table, ignore_errors=True)
    Path(table).mkdir()
    with chdir(table):
        run_command("init", url, "--table", table, "--person", "card")
        seconds, peak_mb, lines = run_process(HUSHLAKE, "run", "--json")
    assert json.loads("".join(lines))[0]["rows"] == row_count
    return seconds, peak_mb


def measure_dlt_load(url, row_count, backend, table_format):
    Path("peer").mkdir()
    with chdir("peer"):
        seconds, peak_mb, lines = run_process(
            install_peer("dlt", *DLT), DLT_SCRIPT, url, f"payments_{row_count}", backend, table_format
        )
    assert int(lines[-1]) == row_count
    shutil.rmtree("peer")
    return seconds, peak_mb


def measure_update(connection, row_count):
    """Return the best time of a run after an update of rows that are spread over the table."""
    durations = []
    for offset in range(2):
        ids = list(range(offset, row_count, row_count // CHANGED_ROWS))[:CHANGED_ROWS]
        connection.execute(f"UPDATE payments_{row_count} SET amount = amount + 1 WHERE id = ANY(%s)", [ids])
        seconds, _, lines = run_process(HUSHLAKE, "run", "--json")
        assert json.loads("".join(lines))[0]["updated"] == CHANGED_ROWS
        durations.append(seconds)
    return min(durations)


def measure_later_runs(connection, row_count):
    """Return the times of a run by cursor, by log and by comparison, in a project that is loaded."""
    table = f"payments_{row_count}"
    with chdir(table):
        cursor_seconds = measure_update(connection, row_count)
        config = Path("hushlake.toml")
        assert 'cursor = "updated_at"' in config.read_text()
        config.write_text(config.read_text().replace('cursor = "updated_at"', f'slot = "{table}"'))
        comparison_seconds = run_command("run")[0]  # A new slot starts with a comparison.
        log_seconds = measure_update(connection, row_count)
    connection.execute("SELECT pg_drop_replication_slot(%s)", [table])
    return cursor_seconds, log_seconds, comparison_seconds


def print_loads(row_count, load, dlt_loads):
    loads = {"hushlake, masked": load} | {
        f"dlt, {backend} to {table_format.title()}, unmasked": dlt_load
        for (backend, table_format), dlt_load in dlt_loads.items()
    }
    print_table(
        f"Loading {row_count:,} rows of nine columns from PostgreSQL, start to exit",
        ("Loader", "Time", "Peak memory", "Time relative to hushlake"),
        [
            (name, f"{seconds:.1f} s", f"{peak_mb:,} MB", f"{seconds / load[0]:.2f}x")
            for name, (seconds, peak_mb) in loads.items()
        ],
    )


def print_later_runs(durations_by_size):
    baselines = next(iter(durations_by_size.values()))
    print_table(
        f"A `run` with {CHANGED_ROWS} changed rows, and a comparison that finds none, start to exit",
        ("Rows", "By cursor", "By log", "Comparison"),
        [
            (
                f"{row_count:,}",
                *(
                    f"{seconds:.2f} s ({seconds / baseline:.1f}x)"
                    for seconds, baseline in zip(durations, baselines, strict=True)
                ),
            )
            for row_count, durations in durations_by_size.items()
        ],
    )


def run_benchmark(row_count):
    small, medium, large = row_count // 100, row_count // 10, row_count
    server = PostgreSQL(max_wal_size="4GB", shared_buffers="512MB", maintenance_work_mem="512MB")
    with server, server.connect() as connection, cli_commands.use_temporary_directory():
        url = server.get_url()
        create_seed_table(connection)
        for size in {WARM_UP_ROWS, small, medium, large}:
            create_table(connection, size)
        # These fill both loaders' caches of bytecode, and hushlake's of numba kernels.
        measure_load(url, small)
        for configuration in DLT_CONFIGURATIONS[-2:]:
            measure_dlt_load(url, WARM_UP_ROWS, *configuration)

        dlt_loads = {option: measure_dlt_load(url, medium, *option) for option in DLT_CONFIGURATIONS}
        print_loads(medium, measure_load(url, medium), dlt_loads)
        fastest = min(dlt_loads, key=dlt_loads.get)
        print_loads(large, measure_load(url, large), {fastest: measure_dlt_load(url, large, *fastest)})
        print_later_runs({size: measure_later_runs(connection, size) for size in (small, large)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", type=int, default=10_000_000, help="Of the largest table. At least 100,000."
    )
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    run_benchmark(100_000 if options.quick else options.rows)
