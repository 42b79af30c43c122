"""`DPEngine`: each aggregation becomes one `dp.Query`, which runs when its result is first read."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NoReturn

from hushlake.pipeline_dp.aggregate_params import AggregateParams, SelectPartitionsParams
from hushlake.pipeline_dp.budget_accounting import BudgetAccountant
from hushlake.pipeline_dp.data_extractors import DataExtractors
from hushlake.pipeline_dp.errors import InvalidArgumentError, raise_first_violation
from hushlake.pipeline_dp.job import AggregationJob
from hushlake.pipeline_dp.pipeline_backend import PipelineBackend
from hushlake.pipeline_dp.private_contribution_bounds import (
    CalculatePrivateContributionBoundsParams,
    calculate_bounds,
)
from hushlake.pipeline_dp.report_generator import ExplainComputationReport


class DPEngine:
    def __init__(self, budget_accountant: BudgetAccountant, backend: PipelineBackend) -> None:
        raise_first_violation(
            {
                "Give a NaiveBudgetAccountant or a PLDBudgetAccountant first.": not isinstance(
                    budget_accountant, BudgetAccountant
                ),
                "Give a back end of hushlake.pipeline_dp, such as LocalBackend().": not isinstance(
                    backend, PipelineBackend
                ),
            }
        )
        self.accountant, self.backend = budget_accountant, backend
        self._jobs: list[AggregationJob] = []

    def aggregate(
        self,
        col: Any,
        params: AggregateParams,
        data_extractors: DataExtractors,
        public_partitions: Any = None,
        out_explain_computation_report: ExplainComputationReport | None = None,
    ) -> Any:
        """Pairs of a key and a named tuple of metrics, sorted by key. Read them after `compute_budgets()`."""
        raise_first_violation({"params takes an AggregateParams.": not isinstance(params, AggregateParams)})
        partition_arguments = [
            argument for argument in (public_partitions, params.public_partitions) if argument is not None
        ]
        raise_first_violation(
            {
                "Give public_partitions to aggregate() or to AggregateParams, not to both.": len(
                    partition_arguments
                )
                > 1
                and partition_arguments[0] is not partition_arguments[1],
                "public_partitions takes a list of keys.": partition_arguments
                and isinstance(partition_arguments[0], str),
            }
        )
        job = AggregationJob(
            self.accountant,
            col,
            params,
            params.query(public=bool(partition_arguments)),
            data_extractors,
            *partition_arguments[:1],
        )
        if out_explain_computation_report is not None:
            out_explain_computation_report.source = partial(self.backend.explain, job)
        return self._submit_job(job)

    def select_partitions(
        self, col: Any, params: SelectPartitionsParams, data_extractors: DataExtractors
    ) -> Any:
        """The keys that enough people share, sorted. They may serve as later `public_partitions`."""
        raise_first_violation(
            {"params takes a SelectPartitionsParams.": not isinstance(params, SelectPartitionsParams)}
        )
        return self._submit_job(AggregationJob(self.accountant, col, params, params.query(), data_extractors))

    select_private_partitions = select_partitions

    def explain_computations_report(self) -> list[str]:
        return [self.backend.explain(job) for job in self._jobs]

    def add_dp_noise(self, col: Any, params: Any, out_explain_computation_report: Any = None) -> NoReturn:
        raise InvalidArgumentError(
            "add_dp_noise is not supported: nothing would enforce its sensitivity. Use aggregate()."
        )

    def calculate_private_contribution_bounds(
        self,
        col: Any,
        params: CalculatePrivateContributionBoundsParams,
        data_extractors: DataExtractors,
        partitions: Any,
        partitions_already_filtered: bool = False,
    ) -> Any:
        """A collection of one `PrivateContributionBounds`. Rows outside `partitions` are always ignored."""
        keys = partitions.collect() if hasattr(partitions, "mapPartitions") else partitions
        raise_first_violation(
            {
                "params takes a CalculatePrivateContributionBoundsParams.": not isinstance(
                    params, CalculatePrivateContributionBoundsParams
                ),
                "Give a privacy_id_extractor and a partition_extractor.": not (
                    isinstance(data_extractors, DataExtractors)
                    and data_extractors.privacy_id_extractor
                    and data_extractors.partition_extractor
                ),
                "partitions takes a list or an RDD. A PCollection is not supported.": isinstance(keys, str)
                or not isinstance(keys, Iterable),
            }
        )
        return calculate_bounds(self.backend, col, params, data_extractors, keys)

    def _submit_job(self, job: AggregationJob) -> Any:
        self._jobs.append(job)
        return self.backend.answer(job)
