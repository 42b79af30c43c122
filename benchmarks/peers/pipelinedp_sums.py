"""PipelineDP's sums by region. Argument: a JSON list of jobs. Prints each job's sums per repetition.

It chooses the partitions per person privately. It cannot choose bounds on sums, so it gets the true 1st and
99th percentiles of a person's total in a region for free.
"""

import json
import sys
from operator import itemgetter

import numpy as np
import pipeline_dp
import pyarrow.parquet
from pipeline_dp_program import iter_tuples

EXTRACTORS = pipeline_dp.DataExtractors(*map(itemgetter, range(3)))
GAUSSIAN = pipeline_dp.NoiseKind.GAUSSIAN


def release_sums(rows, regions, epsilon, bounds):
    accountant = pipeline_dp.NaiveBudgetAccountant(total_epsilon=0.9 * epsilon, total_delta=1e-6)
    engine = pipeline_dp.DPEngine(accountant, pipeline_dp.LocalBackend())
    choice = pipeline_dp.CalculatePrivateContributionBoundsParams(
        GAUSSIAN, 0.9 * epsilon, 1e-6, 0.1 * epsilon, len(regions)
    )
    (chosen,) = engine.calculate_private_contribution_bounds(rows, choice, EXTRACTORS, regions)
    params = pipeline_dp.AggregateParams(
        metrics=[pipeline_dp.Metrics.SUM],
        noise_kind=GAUSSIAN if chosen.max_partitions_contributed > 9 else pipeline_dp.NoiseKind.LAPLACE,
        max_partitions_contributed=int(chosen.max_partitions_contributed),
        max_contributions_per_partition=1,
        min_sum_per_partition=min(bounds[0], 0),
        max_sum_per_partition=bounds[1],
    )
    sums = engine.aggregate(rows, params, EXTRACTORS, public_partitions=regions)
    accountant.compute_budgets()
    return [metrics.sum for _, metrics in sorted(sums)]


def run_job(path, regions, epsilon, repeat):
    totals = pyarrow.parquet.read_table(path).group_by(["person", "region"]).aggregate([("amount", "sum")])
    bounds, rows = np.quantile(totals["amount_sum"], [0.01, 0.99]).tolist(), list(iter_tuples(totals))
    return [release_sums(rows, regions, epsilon, bounds) for _ in range(repeat)]


print(json.dumps({"jobs": [run_job(**job) for job in json.loads(sys.argv[1])]}))
