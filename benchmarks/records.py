"""Record groups against Feast: the point-in-time join, and writes and reads on SQLite and Valkey."""

import argparse
import tempfile
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

import polars as pl

from benchmarks.harness import CACHE, install_peer, measure_best_seconds, print_table, run_script
from hushlake import Project, synthetic
from hushlake.features.records import RecordGroup, open_store, point_in_time
from hushlake.workspace.keys import create_owner_key
from tests.servers import Valkey

GROUP = RecordGroup("cards", "card", "at", {"count_1w": "int", "avg_1w": "float"})
SINGLE_WRITE_COUNT, BATCH_SIZE = 2_000, 10_000
PROJECT = """version = 1
online_store = "{location}"

[groups.cards]
id = "card"
time = "at"
person = "card"
columns = {{ count_1w = "int", avg_1w = "float" }}
"""


def make_data(directory, quick):
    """A record for every payment, labels at other times, and a record each for cards to be written."""

    def generate_records(rows, cards, seed):
        events = synthetic.payments(rows, cards, seed=seed)
        # No ties: Feast does not define which of two records with equal id and time it returns.
        at = pl.col("paid_at") + pl.duration(microseconds=pl.col("payment_id") % 1_000_000)
        return events.select("card", at=at, count_1w=pl.col("payment_id") % 50, avg_1w="amount").sort("at")

    scale = 10 if quick else 1
    history = generate_records(5_400_000 // scale, 10_000 // scale, 0)
    history.write_parquet(directory / "history.parquet")
    cards = history["card"].sample(1_000_000 // scale, shuffle=True, seed=0)
    labels = generate_records(len(cards), 1, 1).select("at", card=cards).with_row_index("label_id")
    labels.write_parquet(directory / "labels.parquet")
    new_records = generate_records(400_000, 400_000, 2).unique("card", maintain_order=True)
    new_records.head(SINGLE_WRITE_COUNT + (2 if quick else 10) * BATCH_SIZE).write_parquet(
        directory / "records.parquet"
    )


def run_feast(data_directory, work_directory, job):
    python = install_peer("feast", "feast[duckdb,redis]==0.69.0")
    work_directory.mkdir()
    return run_script(
        python, Path(__file__).parent / "peers" / "feast_records.py", data_directory, work_directory, job
    )


def compare_join(data_directory, work_directory):
    labels, group = pl.read_parquet(data_directory / "labels.parquet"), replace(GROUP, ttl=timedelta(days=7))

    def join():
        return point_in_time(labels, pl.read_parquet(data_directory / "history.parquet"), group)

    joined = join()
    hushlake_seconds, feast_seconds = (
        measure_best_seconds(join),
        run_feast(data_directory, work_directory, "join")["seconds"],
    )
    assert (
        pl.read_parquet(work_directory / "joined.parquet").sort("label_id")["avg_1w"].equals(joined["avg_1w"])
    )
    print_table(
        f"Point-in-time join of {labels.height:,} labels to a history in Parquet, with equal results",
        ["hushlake", "Feast on DuckDB", "Ratio"],
        [
            [
                f"{hushlake_seconds:.2f} s",
                f"{feast_seconds:.2f} s",
                f"{feast_seconds / hushlake_seconds:.1f}x",
            ]
        ],
    )


def measure_rate(count, function, items):
    start = time.perf_counter()
    for item in items:
        function(GROUP, item)
    return count / (time.perf_counter() - start)


def measure_store_rates(data_directory, location):
    records = pl.read_parquet(data_directory / "records.parquet")
    ids, rest = records["card"].to_list(), records[SINGLE_WRITE_COUNT:]
    with open_store(location) as store:
        store.put(GROUP, records[:1].with_columns(card=pl.lit("warm-up")))
        rates = {
            "Write one": measure_rate(
                SINGLE_WRITE_COUNT, store.put_one, records[:SINGLE_WRITE_COUNT].to_dicts()
            ),
            "Write 10,000": measure_rate(rest.height, store.put, list(rest.iter_slices(BATCH_SIZE))),
            "Read one": measure_rate(5_000, store.get, ids[:5_000]),
            "Read 100": measure_rate(
                20_000, store.get_frame, [ids[i : i + 100] for i in range(0, 20_000, 100)]
            ),
        }
        assert store.get_frame(GROUP, ids).equals(records.drop("card"))
    return rates


def measure_project_rates(data_directory, location, directory):
    """Measure through `Project`: ids are pseudonymised, and each put is synced and appended to the
    history.
    """
    records = pl.read_parquet(data_directory / "records.parquet")
    ids, rest = records["card"].to_list(), records[SINGLE_WRITE_COUNT:]
    directory.mkdir()
    (directory / "hushlake.toml").write_text(PROJECT.format(location=location))
    create_owner_key(directory / ".hushlake" / "key")
    with Project.open(directory).groups() as groups:

        def put(group, item):
            groups.put(group.name, item)

        def get(group, record_ids):
            groups.batch_get({group.name: record_ids})

        put(GROUP, records[:2].with_columns(card=pl.lit("warm-up")))
        rates = {
            "Write one": measure_rate(SINGLE_WRITE_COUNT, put, records[:SINGLE_WRITE_COUNT].to_dicts()),
            "Write 10,000": measure_rate(rest.height, put, list(rest.iter_slices(BATCH_SIZE))),
        }
        assert groups.history("cards").collect().height == records.height + 2
        assert groups.batch_get({"cards": ids})["cards"] == records.to_dicts()
        rates["Read one"] = measure_rate(5_000, get, [[id] for id in ids[:5_000]])
        rates["Read 100"] = measure_rate(20_000, get, [ids[i : i + 100] for i in range(0, 20_000, 100)])
    return rates


def compare_stores(data_directory, work_directory):
    rows = []
    with Valkey() as valkey:
        for name, location, job in (
            ("SQLite", work_directory / "records.db", "sqlite"),
            ("Valkey", valkey.url, urlsplit(valkey.url).netloc),
        ):
            bare_store_rates, feast_rates = (
                measure_store_rates(data_directory, location),
                run_feast(data_directory, work_directory / name, job),
            )
            for task, value in measure_project_rates(
                data_directory, location, work_directory / f"{name}-project"
            ).items():
                cells = (
                    text
                    for n in (value, bare_store_rates[task])
                    for text in (f"{n:,.0f}", f"{n / feast_rates[task]:.1f}x")
                )
                rows.append([name, task, f"{feast_rates[task]:,.0f}", *cells])
    print_table(
        "Records a second, from one client. A project also masks and keeps the history, which Feast does not",
        ["Store", "A call", "Feast", "Project", "Ratio", "Store alone", "Ratio"],
        rows,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the labels and history")
    quick = parser.parse_args().quick
    data_directory = CACHE / ("records-quick" if quick else "records")
    if not (data_directory / "records.parquet").exists():
        data_directory.mkdir(parents=True, exist_ok=True)
        make_data(data_directory, quick)
    # Not in /tmp, which may be memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=CACHE) as work_directory:
        compare_join(data_directory, Path(work_directory) / "join")
        compare_stores(data_directory, Path(work_directory))


if __name__ == "__main__":
    main()
