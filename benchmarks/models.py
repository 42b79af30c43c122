"""Fraud models on the article's workload: quality, the catch rate along a chain, and scoring speed."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import polars as pl
import xgboost

from benchmarks.harness import measure_best_seconds, print_table
from hushlake import synthetic
from hushlake.features import FeatureSet
from hushlake.models import train

RICH_SQL = (Path(__file__).parents[1] / "examples" / "fraud" / "rich.sql").read_text()
ARTICLE_INPUTS = ["amount", "amt_ratio1", "amt_ratio2", "count_ratio"]


def compute_features(sql, events):
    return FeatureSet.from_sql(sql).backfill(events)


def compute_flag_rates(model, inputs, events):
    """The share flagged at each position of a chain, in the test part; position 0 is legitimate."""
    test = events["paid_at"] >= model.metrics.split_time
    flagged = pl.Series(model.predict(inputs.filter(test)) >= model.threshold)
    positions = events.filter(test).select("chain_position", flagged=flagged)
    return dict(positions.group_by("chain_position").mean().rows())


def benchmark_scoring(model, inputs):
    frame = inputs.tail(500_000)
    values = frame.select(pl.all().cast(pl.Float64)).to_numpy(order="c")
    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(json.dumps(model.booster), "ascii"))
    single_rows, rounded = (
        [compare_rates[None] for compare_rates in values[:2_000]],
        values.astype(np.float32),
    )
    np.testing.assert_allclose(model.predict(frame), booster.inplace_predict(rounded), rtol=1e-4)

    def compare_rates(job, count, hushlake_call, xgboost_call):
        rates = [count / measure_best_seconds(function) for function in (hushlake_call, xgboost_call)]
        return [job, *(f"{rate:,.0f}" for rate in rates), f"{rates[0] / rates[1]:.1f}x"]

    rows = [
        compare_rates(
            "One row a call",
            len(single_rows),
            lambda: [model.predict_matrix(single_row) for single_row in single_rows],
            lambda: [booster.inplace_predict(single_row) for single_row in single_rows],
        ),
        compare_rates(
            "A matrix, one core",
            len(values),
            lambda: model.predict_matrix(values),
            lambda: booster.inplace_predict(rounded),
        ),
    ]
    booster.set_param({"nthread": pl.thread_pool_size()})
    parallel_row = compare_rates(
        "A frame, every core",
        len(values),
        lambda: model.predict(frame),
        lambda: booster.inplace_predict(rounded),
    )
    print_table(
        "Rows scored a second, 100 trees of depth 5",
        ["Job", "hushlake", "XGBoost", "Ratio"],
        [*rows, parallel_row],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the cards and payments")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    cards = 1_000 if arguments.quick else 10_000
    events = synthetic.payments(540 * cards, cards, seed=arguments.seed)

    quality, flag_rates = [], {}
    for name, compute_inputs in (
        (
            "The article's four",
            lambda: compute_features(synthetic.ARTICLE_SQL, events).hstack([events["amount"]])[
                ARTICLE_INPUTS
            ],
        ),
        ("rich.sql", lambda: compute_features(RICH_SQL, events)),
    ):
        inputs, start = compute_inputs(), time.perf_counter()
        model = train(inputs, events["fraud_label"], events["paid_at"])
        seconds, metrics = time.perf_counter() - start, model.metrics
        figures = (metrics.pr_auc, model.threshold, metrics.precision, metrics.recall)
        quality.append([name, inputs.width, *(f"{figure:.3f}" for figure in figures), f"{seconds:.1f} s"])
        flag_rates[name] = compute_flag_rates(model, inputs, events)

    header = ["Features", "Count", "PR-AUC", "Threshold", "Precision", "Recall", "Training"]
    print_table(f"Fraud in {events.height:,} payments, tested on the latest tenth", header, quality)
    print_table(
        "Share flagged, by position in a chain of fraud",
        ["Features", "Honest", *range(1, 11)],
        [
            [name, f"{rates[0]:.3%}", *(f"{rates[p]:.0%}" if p in rates else "" for p in range(1, 11))]
            for name, rates in flag_rates.items()
        ],
    )
    benchmark_scoring(model, inputs)


if __name__ == "__main__":
    main()
