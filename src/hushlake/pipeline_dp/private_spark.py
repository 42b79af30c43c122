"""PipelineDP's private RDD."""

from typing import Any

from hushlake.pipeline_dp import aggregate_params as params
from hushlake.pipeline_dp.budget_accounting import BudgetAccountant
from hushlake.pipeline_dp.data_extractors import Extractor
from hushlake.pipeline_dp.private_rows import PrivateRows
from hushlake.pipeline_dp.spark_rdd_backend import SparkRDDBackend


class PrivateRDD(PrivateRows):
    """Rows that only private aggregations can read. Each returns an RDD of (key, value).

    Argument names are PipelineDP's, the misspelt one too.
    """

    def sum(
        self, sum_params: Any, public_partitions: Any = None, out_explain_computaton_report: Any = None
    ) -> Any:
        return self.aggregate(params.SumParams, sum_params, public_partitions, out_explain_computaton_report)

    def mean(
        self, mean_params: Any, public_partitions: Any = None, out_explain_computaton_report: Any = None
    ) -> Any:
        return self.aggregate(
            params.MeanParams, mean_params, public_partitions, out_explain_computaton_report
        )

    def variance(
        self, variance_params: Any, public_partitions: Any = None, out_explain_computaton_report: Any = None
    ) -> Any:
        return self.aggregate(
            params.VarianceParams, variance_params, public_partitions, out_explain_computaton_report
        )

    def count(
        self, count_params: Any, public_partitions: Any = None, out_explain_computaton_report: Any = None
    ) -> Any:
        return self.aggregate(
            params.CountParams, count_params, public_partitions, out_explain_computaton_report
        )

    def privacy_id_count(
        self,
        privacy_id_count_params: Any,
        public_partitions: Any = None,
        out_explain_computaton_report: Any = None,
    ) -> Any:
        return self.aggregate(
            params.PrivacyIdCountParams,
            privacy_id_count_params,
            public_partitions,
            out_explain_computaton_report,
        )


def make_private(
    rdd: Any, budget_accountant: BudgetAccountant, privacy_id_extractor: Extractor | None
) -> PrivateRDD:
    return PrivateRDD.from_rows(rdd, budget_accountant, SparkRDDBackend(rdd.context), privacy_id_extractor)
