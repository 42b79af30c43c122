"""The noise on equal releases of counts that share epsilon 3 and delta 1e-5, against dp-accounting."""

from operator import itemgetter
from pathlib import Path

import polars as pl

from benchmarks.harness import install_peer, print_table, run_script
from hushlake import dp, pipeline_dp

WORKLOADS = [(3, 1), (12, 1), (12, 16), (52, 4), (365, 1)]
"""The number of releases, and of partitions per person in each."""
FRAME = pl.DataFrame({"person": [0], "key": [0]})


def measure_budget_noise(release_count, partition_count, composition, is_one_call):
    table = dp.PrivateTable(FRAME, "person", dp.Budget(3, 1e-5, composition))
    query = dp.Query(
        "key",
        "count",
        public_partitions=range(partition_count),
        max_partitions_contributed=partition_count,
        max_contributions_per_partition=1,
    )
    if not is_one_call:
        query = query.replace(epsilon=table.budget.divide(release_count).epsilon)
    checked = table.check([query] * (release_count if is_one_call else 1))
    return table.dry_run(checked[0])["deviation"][0]


def measure_pld_noise(release_count, partition_count, noise_kind):
    accountant = pipeline_dp.PLDBudgetAccountant(3, 1e-5)
    engine = pipeline_dp.DPEngine(accountant, pipeline_dp.LocalBackend())
    params = pipeline_dp.AggregateParams(
        [pipeline_dp.Metrics.COUNT], noise_kind, partition_count, 1, output_noise_stddev=True
    )
    extractors = pipeline_dp.DataExtractors(itemgetter(0), itemgetter(1))
    results = [
        engine.aggregate(FRAME.rows(), params, extractors, range(partition_count))
        for _ in range(release_count)
    ]
    accountant.compute_budgets()
    return next(results[0])[1].count_noise_stddev


def main():
    python = install_peer("dp-accounting", "dp-accounting")
    rows = []
    for workload in WORKLOADS:
        script = Path(__file__).parent / "peers" / "dp_accounting_noise.py"
        peer = run_script(python, script, workload[0] * workload[1])
        deviations = [
            measure_budget_noise(*workload, "basic", False),
            measure_budget_noise(*workload, "gaussian", False),
            measure_budget_noise(*workload, "basic", True),
            measure_pld_noise(*workload, pipeline_dp.NoiseKind.GAUSSIAN),
            peer["gaussian"],
            measure_pld_noise(*workload, pipeline_dp.NoiseKind.LAPLACE),
            peer["laplace"],
        ]
        rows.append([*workload, *(f"{deviation:.4g}" for deviation in deviations)])
    header = ["Releases", "Partitions", "Basic budget", "Gaussian budget", "One call"]
    header += ["PLD, Gaussian", "dp-accounting, Gaussian", "PLD, Laplace", "dp-accounting, Laplace"]
    print_table("Standard deviation of the noise on a count", header, rows)


if __name__ == "__main__":
    main()
