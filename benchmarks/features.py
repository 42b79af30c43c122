"""Window features: backfill against DuckDB and Spark, live pushes by batch size, and a hot key."""

import argparse
import hashlib
import json
import math
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import CACHE, install_peer, measure_best_seconds, print_table, run_script
from hushlake.features import FeatureSet
from hushlake.synthetic import payments

PEERS = Path(__file__).parent / "peers"
AGGREGATES = """
  COUNT(*) OVER w10m AS num_trans_last_10m, AVG(amount) OVER w10m AS avg_amt_last_10m,
  COUNT(*) OVER w1w AS num_trans_last_1w, AVG(amount) OVER w1w AS avg_amt_last_1w"""
RATIOS = """
  avg_amt_last_10m / avg_amt_last_1w AS amt_ratio1, amount / avg_amt_last_1w AS amt_ratio2,
  num_trans_last_10m / num_trans_last_1w AS count_ratio"""
SOURCE = """FROM payments
WINDOW w10m AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '10' MINUTE PRECEDING),
       w1w AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '7' DAY PRECEDING)"""
SQL = f"SELECT {AGGREGATES}, {RATIOS} {SOURCE}"
WEEK_MICROSECONDS = 7 * 86_400 * 10**6


def hash_cards(cards):
    return [hashlib.sha256(str(card).encode()).hexdigest()[:32] for card in cards]


def generate_payments_file(rows):
    """Payments by 10,000 cards, each a 32-character pseudonym as in the lake."""
    path = CACHE / f"window-payments-{rows}.parquet"
    if not path.exists():
        frame = payments(rows, cards=10_000).select("card", "paid_at", "amount")
        cards = frame["card"].unique()
        path.parent.mkdir(parents=True, exist_ok=True)
        frame.with_columns(pl.col("card").replace_strict(cards, hash_cards(cards))).write_parquet(path)
    return path


def benchmark_backfill(path, events):
    feature_set = FeatureSet.from_sql(SQL)
    total = feature_set.backfill(events)["avg_amt_last_1w"].sum()
    hushlake_seconds = measure_best_seconds(lambda: feature_set.backfill(events), runs=5)
    spark_sql = json.dumps([f"SELECT amount, {AGGREGATES} {SOURCE}", RATIOS])
    rows = [("hushlake", f"{hushlake_seconds:.2f}", "")]
    for name, python, script, sql, runs in [
        ("DuckDB", sys.executable, "duckdb_windows.py", SQL, 3),
        ("Spark, warm", install_peer("spark", "pyspark==4.3.0"), "spark_windows.py", spark_sql, 2),
    ]:
        peer = run_script(python, PEERS / script, path, sql, runs)
        # Only a card's payments within one second differ: the peers let each see the later ones.
        assert math.isclose(peer["total"], total, rel_tol=1e-4), f"{name} computed something else"
        rows.append((name, f"{peer['seconds']:.2f}", f"{peer['seconds'] / hushlake_seconds:.1f}x"))
    print_table(f"Backfill of {events.height:,} payments", ["Engine", "Seconds", "Ratio"], rows)


def measure_seconds_per_event(live, events, size):
    """Return the mean seconds per event over all batches, which includes eviction and buffer growth."""
    batches = list(events.iter_slices(size))
    start = time.perf_counter()
    for batch in batches:
        live.push(batch)
    return (time.perf_counter() - start) / events.height


def benchmark_push(events):
    feature_set, history_count, rows = FeatureSet.from_sql(SQL), events.height // 10, []
    feature_set.online().push(events[:1000].vstack(events[:1000]))  # loads the kernels
    for batch_size, batch_count in [(1, 3000), (100, 2000), (1000, 1000), (5000, 400), (50_000, 40)]:
        live = feature_set.online(history=events[:history_count])
        event_seconds = measure_seconds_per_event(
            live, events.slice(history_count, batch_size * batch_count), batch_size
        )
        rows.append(
            (f"{batch_size:,}", f"{1 / event_seconds:,.0f}", f"{event_seconds * batch_size * 1e6:,.0f}")
        )
    print_table("Live windows in memory, 10,000 cards", ["Batch", "Events/s", "µs a batch"], rows)


def benchmark_hot_key(window):
    """The same stream, `window` events a week, from one card and from 10,000."""
    rng, count, rows = np.random.default_rng(0), 2 * window, []
    ordered_times = np.arange(count) * (WEEK_MICROSECONDS // window)
    late_times = ordered_times - (rng.random(count) < 0.1) * rng.integers(0, 60 * 10**6, count)
    outlier_times = np.where(
        np.arange(count) % 1000 == 999, ordered_times + 1000 * WEEK_MICROSECONDS, ordered_times
    )
    distinct_cards = pl.Series(hash_cards(range(10_000))).gather(rng.integers(0, 10_000, count))
    amounts = rng.integers(1, 10**6, count) / 100
    for title, function, times, values in [
        ("AVG", "AVG(amount)", ordered_times, amounts),
        ("STDDEV", "STDDEV(amount)", ordered_times, amounts),
        ("MAX", "MAX(amount)", ordered_times, amounts),
        ("MIN of rising amounts", "MIN(amount)", ordered_times, np.sort(amounts)),
        ("COUNT(DISTINCT)", "COUNT(DISTINCT amount)", ordered_times, amounts),
        ("AVG, a tenth up to a minute late", "AVG(amount)", late_times, amounts),
        ("MAX, the same", "MAX(amount)", late_times, amounts),
        ("COUNT(DISTINCT), the same", "COUNT(DISTINCT amount)", late_times, amounts),
        ("AVG, 1 in 1,000 dated years ahead", "AVG(amount)", outlier_times, amounts),
    ]:
        feature_set, costs = FeatureSet.from_sql(f"SELECT {function} OVER w1w AS f {SOURCE}"), []
        for cards in (distinct_cards, distinct_cards[0]):
            events = pl.DataFrame({"card": cards, "paid_at": times.view("datetime64[us]"), "amount": values})
            costs.append(
                measure_seconds_per_event(feature_set.online(history=events[:window]), events[window:], 1000)
            )
        rows.append((title, *(f"{cost * 1e9:.0f}" for cost in costs), f"{costs[1] / costs[0]:.2f}x"))
    header = ["Feature", "Quiet keys, ns/event", "Hot key, ns/event", "Ratio"]
    print_table(f"One key with {window:,} events in its window, in batches of 1,000", header, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use a tenth of the rows or fewer")
    quick = parser.parse_args().quick
    path = generate_payments_file(300_000 if quick else 5_400_000)
    events = pl.read_parquet(path)
    benchmark_backfill(path, events)
    benchmark_push(events)
    benchmark_hot_key(100_000 if quick else 1_000_000)


if __name__ == "__main__":
    main()
