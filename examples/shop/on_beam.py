"""The codelab's last section: a private sum in a Beam pipeline. Only the imports differ from PipelineDP."""

import apache_beam as beam
from apache_beam.runners.portability import fn_api_runner

import hushlake.pipeline_dp as pipeline_dp
import hushlake.pipeline_dp.private_beam as pbeam
from examples.shop.conversions import PRODUCTS, generate_journeys


def sum_revenue(rows):
    accountant = pipeline_dp.NaiveBudgetAccountant(total_epsilon=1, total_delta=0)
    private = rows | pbeam.MakePrivate(
        budget_accountant=accountant, privacy_id_extractor=lambda row: row.user_id
    )
    params = pipeline_dp.aggregate_params.SumParams(
        noise_kind=pipeline_dp.NoiseKind.LAPLACE,
        max_partitions_contributed=1,
        max_contributions_per_partition=1,
        min_value=0,
        max_value=100,
        public_partitions=PRODUCTS,
        partition_extractor=lambda row: row.first_view,
        value_extractor=lambda row: row.spent,
    )
    result = private | pbeam.Sum(params)
    accountant.compute_budgets()
    return result


if __name__ == "__main__":
    # Named, because Beam's default runner downloads a program.
    with beam.Pipeline(runner=fn_api_runner.FnApiRunner()) as pipeline:
        sum_revenue(pipeline | beam.Create(generate_journeys())) | beam.Map(print)
