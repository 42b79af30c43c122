"""The error of private statistics when no bounds are given, and of sums against three peers.

Every release costs delta 1e-6, and epsilon 1 unless its shape sets another. An error is the root mean square
of the relative errors.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.dp_accuracy_data import generate_orders, generate_shapes
from benchmarks.harness import install_peer, print_table, run_script
from hushlake import dp

PEERS = {
    "PipelineDP": ("pipeline-dp", ["pipeline-dp==0.3.1", "pyarrow"], None),
    "Tumult": ("tumult", ["tmlt.analytics==0.21.0"], "3.12"),
    "Qrlew": ("qrlew", ["pyqrlew", "duckdb", "duckdb-engine"], "3.11"),
}
PEERS_WITH_GIVEN_BOUNDS = ["PipelineDP"]
"""These neither choose nor default to bounds on sums, so they get true percentiles at no cost."""
PEER_SHAPES = [
    "typical",
    "skewed amounts",
    "10% refunds",
    "one row each, skewed",
    "Pareto activity",
    "400 busy people",
]


def list_regions(orders):
    return orders["region"].unique().sort().to_list()


def release_repeatedly(orders, epsilon, metrics, repeat):
    """Return the true values and `repeat` independent releases."""
    table = dp.PrivateTable(orders, "person", dp.Budget(1000, 0.001))
    options = {"public_partitions": list_regions(orders), "epsilon": epsilon, "delta": 1e-6}
    releases = [table.aggregate("region", metrics, **options) for _ in range(repeat)]
    return table.true_values(releases[0]), releases


def compute_errors(estimates, expected):
    """Return the relative errors, where a null estimate counts as 0."""
    return np.nan_to_num(np.array(estimates, float)) / expected.to_numpy() - 1


def compute_rms(errors):
    return float(np.sqrt(np.mean(errors**2)))


def compute_geometric_means(rows):
    return np.exp(np.log(rows).mean(axis=0))


def benchmark_defaults(shapes, repeat):
    rows, all_errors = [], []
    for name, (orders, epsilon) in shapes.items():
        expected, releases = release_repeatedly(
            orders, epsilon, ["count", "sum:amount", "mean:amount"], repeat
        )
        columns, is_covered, is_warned = releases[0].columns, [], []
        for release in releases:
            for column in columns:
                low, high = (release.table[f"{column}_{side}"] for side in ("low", "high"))
                is_covered.append(expected[column].is_between(low, high).fill_null(False).to_numpy())
                is_warned.append([column in release.column_warnings])
        errors = [
            compute_errors([release.table[column] for release in releases], expected[column])
            for column in columns
        ]
        all_errors.append(list(map(compute_rms, errors)))
        shares = (
            is_covered,
            np.logical_or(is_covered, is_warned),
            [bool(release.warnings) for release in releases],
        )
        rows.append(
            (
                name,
                *(f"{error:.1%}" for error in all_errors[-1]),
                *(f"{np.mean(share):.0%}" for share in shares),
            )
        )
    rows.append(
        ("Geometric mean", *(f"{error:.1%}" for error in compute_geometric_means(all_errors)), "", "", "")
    )
    header = ["Data", "Count", "Sum", "Mean", "In the interval", "Or its column warns", "Releases that warn"]
    print_table("Error with no bounds given", header, rows)


def benchmark_quantiles(seed, repeat):
    random, rows = np.random.default_rng(seed), []
    for name, order_counts in (("1", np.ones(80_000, int)), ("5 on average", random.geometric(0.2, 16_000))):
        orders = generate_orders(random, order_counts, lambda frame: random.lognormal(3, 1, len(frame)))
        for bounds in (None, (0, 10_000)):
            expected, releases = release_repeatedly(
                orders, 1, [dp.quantiles("amount", [0.5, 0.9, 0.99], bounds)], repeat
            )
            errors = [
                compute_errors([release.table[column] for release in releases], expected[column])
                for column in releases[0].columns
            ]
            cells = (f"{error.mean():+.1%} / {compute_rms(error):.1%}" for error in errors)
            rows.append((name, "0 to 10,000" if bounds else "none", *cells))
    header = ["Rows per person", "Bounds", "Median", "p90", "p99"]
    print_table("Quantiles of lognormal amounts, 8,000 rows per region: bias / error", header, rows)


def benchmark_peers(shapes, peers, repeat):
    errors, sums, jobs = {"hushlake": []}, [], []
    with tempfile.TemporaryDirectory() as directory:
        for index, (orders, epsilon) in enumerate(shapes.values()):
            expected, releases = release_repeatedly(orders, epsilon, ["sum:amount"], 10)
            sums.append(expected["sum_amount"])
            errors["hushlake"].append(
                compute_rms(compute_errors([release.table["sum_amount"] for release in releases], sums[-1]))
            )
            orders.write_parquet(path := f"{directory}/{index}.parquet")
            jobs.append({"path": path, "regions": list_regions(orders), "epsilon": epsilon, "repeat": repeat})
        for peer in peers:
            environment, requirements, version = PEERS[peer]
            python = install_peer(environment, *requirements, version=version)
            results = run_script(
                python, Path(__file__).parent / "peers" / f"{peer.lower()}_sums.py", json.dumps(jobs)
            )
            errors[peer] = list(map(compute_rms, map(compute_errors, results["jobs"], sums, strict=True)))
    for title, names in (
        ("with bounds that each engine chooses or defaults to", set(peers) - set(PEERS_WITH_GIVEN_BOUNDS)),
        (
            "against a peer with true percentiles as bounds",
            set(peers) & set(PEERS_WITH_GIVEN_BOUNDS),
        ),
    ):
        if names:
            columns = {name: errors[name] for name in ("hushlake", *sorted(names))}
            print_comparison(f"Error of a sum alone, {title}", shapes, columns)


def print_comparison(title, shapes, errors):
    table = pl.DataFrame(errors).to_numpy()
    table = np.column_stack([table, table[:, 1:].min(axis=1) / table[:, 0]])
    rows = [
        (name, *(f"{error:.1%}" for error in row[:-1]), f"{row[-1]:.1f}x")
        for name, row in zip(
            [*shapes, "Geometric mean"], [*table, compute_geometric_means(table)], strict=True
        )
    ]
    print_table(title, ["Data", *errors, "Best peer / hushlake"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one repetition, to check that it runs")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    shapes = generate_shapes(arguments.seed)
    benchmark_defaults(shapes, 1 if arguments.quick else 10)
    benchmark_quantiles(arguments.seed, 1 if arguments.quick else 10)
    if arguments.peers:
        peer_shapes = {name: shapes[name] for name in PEER_SHAPES[: 1 if arguments.quick else None]}
        benchmark_peers(peer_shapes, arguments.peers, 1 if arguments.quick else 2)


if __name__ == "__main__":
    main()
