"""Private SQL against Qrlew and SmartNoise SQL (acceptance, error) and DuckDB without privacy (time).

python -m benchmarks.sql [--only error|time] [--error-scale 0.1] [--time-scale 1] [--trials 3]
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import polars as pl

from benchmarks.harness import (
    get_cached_directory,
    install_peer,
    measure_best_seconds,
    print_table,
    run_script,
)
from hushlake import Project
from hushlake.errors import HushlakeError

DIRECTORY = Path(__file__).parent
QUERIES = dict(re.findall(r"-- name: (\w+)\n(.*?);", (DIRECTORY / "sql_queries.sql").read_text(), re.DOTALL))
EPSILON, DELTA = 1, 1e-6
TABLE_SETTINGS = {
    "region": 'public = true\nid = "r_regionkey"',
    "nation": 'public = true\nid = "n_nationkey"',
    "part": 'public = true\nid = "p_partkey"',
    "supplier": 'public = true\nid = "s_suppkey"',
    "customer": 'person = "c_custkey"\nid = "c_custkey"',
    "orders": 'person = "o_custkey"\nid = "o_orderkey"',
    "lineitem": "",
    "events": 'person = "user_id"',
}
REFERENCES = {"o_custkey": "customer.c_custkey", "l_orderkey": "orders.o_orderkey"}
PSEUDONYMS = ("c_custkey", "user_id")
TYPES = {pl.Int64: "int", pl.Float64: "float", pl.String: "text", pl.Date: "date", pl.Datetime: "timestamp"}


def generate_events(user_count):
    """Return a year of visits by users who join in different weeks, churn, and differ widely in activity."""
    generator = np.random.default_rng(1)
    users = np.repeat(np.arange(user_count), np.ceil(generator.lognormal(2, 1, user_count)).astype(int))
    joined, lifetimes = generator.uniform(0, 40, user_count), generator.exponential(6, user_count)
    weeks = joined[users] + lifetimes[users] * generator.random(len(users))
    steps = generator.choice(["view", "cart", "buy"], len(users), p=[0.8, 0.14, 0.06])
    return pl.DataFrame(
        {
            "user_id": users,
            "event_time": np.datetime64("2025-01-06", "us")
            + (weeks * 7 * 86_400e6).astype("timedelta64[us]"),
            "week_number": weeks.astype(int),
            "step": steps,
            "channel": generator.choice(
                ["web", "ios", "android", "email"], user_count, p=[0.5, 0.25, 0.2, 0.05]
            )[users],
            "amount": np.where(steps == "buy", generator.lognormal(3.5, 1, len(users)).round(2), 0),
        }
    ).filter(pl.col("week_number") < 52)


def create_project(scale, directory):
    """Write the columns that the queries read to `directory`, and load them into a project there."""
    generator = install_peer("tpchgen", "tpchgen-cli").with_name("tpchgen-cli")
    names = {*re.findall(r"\w+", " ".join([*QUERIES.values(), *TABLE_SETTINGS.values()]))}
    lines = ['version = 1\nkey = "file:key"\nbudget = { epsilon = 1e5, delta = 0.5 }']
    with tempfile.TemporaryDirectory() as generated:
        subprocess.run([generator, "parquet", "-s", str(scale), "--output-dir", generated], check=True)
        generate_events(int(150_000 * scale)).write_parquet(f"{generated}/events.parquet")
        for table, settings in TABLE_SETTINGS.items():
            rows = pl.scan_parquet(f"{generated}/{table}.parquet").cast(
                {pl.Decimal: pl.Float64, pl.Int32: pl.Int64}
            )
            rows = rows.select(name for name in rows.collect_schema() if name in names)
            rows.sink_parquet(directory / f"{table}.parquet")
            lines.append(
                f'[tables.{table}]\nsource = "{table}.parquet"\n{settings}\n[tables.{table}.columns]'
            )
            for name, dtype in rows.collect_schema().items():
                masking = f'type = "{TYPES[dtype.base_type()]}", action = "keep"'
                masking = 'type = "text", action = "pseudonym"' if name in PSEUDONYMS else masking
                masking = f'references = "{REFERENCES[name]}"' if name in REFERENCES else masking
                lines.append(f"{name} = {{ {masking} }}")
    (directory / "key").write_text("a key that only benchmarks use")
    (directory / "hushlake.toml").write_text("\n".join(lines))
    Project.open(directory).run()


def open_project(scale):
    """Return the cached project at `scale`, and a DuckDB connection with views of its lake's data files."""
    project = Project.open(get_cached_directory(f"sql-{scale:g}", partial(create_project, scale)))
    connection = duckdb.connect()
    for table in TABLE_SETTINGS:
        files = [f"{project.lake}/{table}/{file.name}" for file in project.open_table(table).files]
        connection.read_parquet(files).create_view(table)
    return project, connection


def run_hushlake(project, sql):
    return project.query(sql, epsilon=EPSILON, delta=DELTA, refresh=True)


def compute_error(exact, answers):
    """Return the median relative error over the non-zero cells of `exact` and over `answers`.

    A cell that an answer lacks has an error of 1.
    """
    keys = [name for name in exact.columns if re.fullmatch(r"k\d", name)]
    errors = []
    for rows in answers:
        by_key = {tuple(str(row[key]) for key in keys): row for row in rows}
        for exact_row in exact.to_dicts():
            row = by_key.get(tuple(str(exact_row[key]) for key in keys), {})
            errors += [
                abs((row.get(name) or 0) / float(value) - 1)
                for name, value in exact_row.items()
                if name not in keys and value
            ]
    return statistics.median(errors)


def measure_errors(scale, trial_count):
    project, connection = open_project(scale)
    peers = {
        "Qrlew": install_peer("qrlew", "pyqrlew", "duckdb", "duckdb-engine", version="3.11"),
        "SmartNoise": install_peer("smartnoise", "smartnoise-sql", "duckdb", version="3.11"),
    }
    request = json.dumps({"queries": QUERIES, "epsilon": EPSILON, "delta": DELTA, "trial_count": trial_count})
    # For each query, a system gives the answers of each of its settings, and is scored by the best setting.
    results = {"hushlake": {}} | {
        name: run_script(python, DIRECTORY / "peers" / "private_sql.py", name, project.directory, request)
        for name, python in peers.items()
    }
    for name, sql in QUERIES.items():
        try:
            results["hushlake"][name] = [
                [run_hushlake(project, sql).table.to_dicts() for _ in range(trial_count)]
            ]
        except HushlakeError:
            results["hushlake"][name] = []
    errors = {system: {} for system in results}
    for name, sql in QUERIES.items():
        exact = connection.sql(sql).pl()
        for system, answers in results.items():
            if answers[name]:
                errors[system][name] = min(compute_error(exact, trials) for trials in answers[name])
    rows = [
        [name, *(f"{by_query[name]:.3%}" if name in by_query else "refused" for by_query in errors.values())]
        for name in QUERIES
    ]
    print_table(f"Median relative error, TPC-H scale {scale:g}, epsilon {EPSILON}", ["Query", *errors], rows)
    best = {name: min(errors[peer].get(name, np.inf) for peer in peers) for name in QUERIES}
    comparisons = {peer: errors[peer] for peer in peers}
    comparisons["The better peer on each query"] = {
        name: error for name, error in best.items() if error < np.inf
    }
    rows = [
        [
            peer,
            len(by_query),
            f"{statistics.median(by_query.values()):.3%}",
            f"{statistics.median(errors['hushlake'].get(name, 1) for name in by_query):.3%}",
        ]
        for peer, by_query in comparisons.items()
    ]
    print_table(
        "On the queries that a peer accepts", ["Peer", "Accepted", "Its median", "hushlake's median"], rows
    )


def measure_times(scale):
    """Compare the best of three runs in this process. Each run reads the lake's masked Parquet files.

    DuckDB runs the SQL as written, so it reads the person only where a query names it. hushlake is timed
    with compilation, choosing bounds and the ledger's commits.
    """
    project, connection = open_project(scale)
    rows, ratios = [], []
    for name, sql in QUERIES.items():
        private = measure_best_seconds(partial(run_hushlake, project, sql))
        exact = measure_best_seconds(lambda sql=sql: connection.sql(sql).fetchall())
        ratios.append(private / exact)
        rows.append([name, f"{private:.3f}", f"{exact:.3f}", f"{private / exact:.1f}x"])
    totals = [sum(float(row[index]) for row in rows) for index in (1, 2)]
    rows.append(["All", f"{totals[0]:.2f}", f"{totals[1]:.2f}", f"{totals[0] / totals[1]:.1f}x"])
    rows.append(["Median query", "", "", f"{statistics.median(ratios):.1f}x"])
    print_table(
        f"Seconds, TPC-H scale {scale:g}", ["Query", "hushlake", "DuckDB, not private", "Ratio"], rows
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["error", "time"])
    parser.add_argument("--error-scale", type=float, default=0.1)
    parser.add_argument("--time-scale", type=float, default=1)
    parser.add_argument("--trials", type=int, default=3)
    arguments, _ = parser.parse_known_args()
    if arguments.only != "time":
        measure_errors(arguments.error_scale, arguments.trials)
    if arguments.only != "error":
        measure_times(arguments.time_scale)
