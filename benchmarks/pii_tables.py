"""Personal data in tables: detection accuracy, speed against maskops and datafog-core, and memory."""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import polars as pl

from benchmarks.harness import CACHE, install_peer, measure_best_seconds, print_table, run_script
from benchmarks.pii_columns import ARTICLE, generate_article_table, generate_labelled_tables, remove_headers
from hushlake import pii

PEERS = {"maskops": ("maskops==2.1.0", f"polars=={pl.__version__}"), "datafog-core": ("datafog-core==0.4.4",)}
PEER_SCRIPT = Path(__file__).parent / "peers" / "pii_table.py"


def benchmark_accuracy(sizes):
    lines = []
    for rows in sizes:
        tables = list(generate_labelled_tables(unseen=True, rows=rows))
        for headers in (True, False):
            counts, missed = Counter(), Counter()
            for _, frame, kinds in tables:
                detected_types = pii.scan(frame if headers else remove_headers(frame))["type"]
                for kind, type in zip(kinds, detected_types, strict=True):
                    counts[bool(kind), bool(type)] += 1
                    missed.update([kind] if kind and not type else [])
            personal, clean = (counts[side, True] + counts[side, False] for side in (True, False))
            lines.append(
                [
                    rows,
                    "real" if headers else "c0, c1, …",
                    f"{counts[True, True]} of {personal}",
                    f"{counts[False, True]} of {clean} ({counts[False, True] / clean:.1%})",
                    ", ".join(f"{kind} {count}" for kind, count in missed.most_common()),
                ]
            )
    header = ["Rows", "Headers", "PII columns found", "Non-PII columns flagged", "Missed"]
    print_table("Columns of generated tables in 30 locales, which the rules are tuned to", header, lines)


def generate_article_file(rows):
    path = CACHE / f"article-{rows}.csv"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        generate_article_table(rows).write_csv(path)
    return path


def benchmark_speed(path):
    frame, megabytes = pl.read_csv(path, infer_schema=False), path.stat().st_size / 1e6
    detected_types = dict(pii.scan(frame).drop_nulls("type").select("column", "type").rows())
    assert detected_types == ARTICLE, detected_types
    hushlake_seconds = measure_best_seconds(lambda: pii.mask(frame))
    lines = [["hushlake", f"{megabytes / hushlake_seconds:.1f}", ""]]
    for name, requirements in PEERS.items():
        python = install_peer(f"{name}-table", *requirements, version="3.13")
        seconds = run_script(python, PEER_SCRIPT, name, path)["seconds"]
        lines.append([name, f"{megabytes / seconds:.1f}", f"{seconds / hushlake_seconds:.1f}x"])
    title = f"Scan and mask the article's table, {frame.height:,} distinct rows in memory"
    print_table(title, ["", "MB/s", "hushlake is faster by"], lines)


def benchmark_live_batches(path):
    payments = pl.read_csv(path, infer_schema=False, n_rows=10_000).select(
        card="c7",
        provider="c8",
        currency="c9",
        amount=pl.col("c10").cast(float),
        day=pl.col("c11").str.to_date(),
    )
    masker = pii.Masker(pii.Policy({"card": pii.Rule("pseudonym", "CARD")}), "a key for the benchmark")
    lines = []
    for size in (1, 100, 10_000):
        batches = list(payments.iter_slices(size))[:500]
        seconds = measure_best_seconds(lambda batches=batches: list(map(masker, batches)), runs=5) / len(
            batches
        )
        lines.append([f"{size:,}", f"{seconds * 1e6:,.0f}", f"{batches[0].height / seconds:,.0f}"])
    print_table(
        "Live batches: a pseudonymised card and four plain columns", ["Rows", "µs a call", "Rows/s"], lines
    )


def benchmark_memory(path, copies):
    header, _, body = path.read_bytes().partition(b"\n")
    lines = []
    with tempfile.TemporaryDirectory() as directory:
        source, output = Path(directory, "in.csv"), Path(directory, "out.csv")
        for count in (copies, 10 * copies):
            with source.open("wb") as file:
                file.writelines([header + b"\n", *[body] * count])
            command = f"main(['mask', {str(source)!r}, '-o', {str(output)!r}], standalone_mode=False)"
            program = f"from hushlake.cli.main import app as main; {command}; print('{{}}')"
            peak = run_script(sys.executable, "-c", program)["peak_mb"]
            lines.append(
                [
                    f"{source.stat().st_size / 1e6:,.0f}",
                    peak,
                    f"{peak / (lines[0][1] if lines else peak):.2f}x",
                ]
            )
    print_table("Peak memory of `hushlake mask`", ["Input, MB", "Peak, MB", "Growth"], lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
    quick = parser.parse_args().quick
    table = generate_article_file(10_000 if quick else 100_000)
    benchmark_memory(table, copies=1 if quick else 3)  # first: a child's peak starts at its parent's size
    benchmark_speed(table)
    benchmark_live_batches(table)
    benchmark_accuracy([20] if quick else [3, 200])
