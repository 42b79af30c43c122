"""The base of `private_beam` and `private_spark`: (person, row) pairs that only aggregations can read."""

from dataclasses import dataclass, replace
from typing import Any, Self

from hushlake.pipeline_dp.aggregate_params import SelectPartitionsParams
from hushlake.pipeline_dp.budget_accounting import BudgetAccountant
from hushlake.pipeline_dp.data_extractors import DataExtractors, Extractor
from hushlake.pipeline_dp.dp_engine import DPEngine
from hushlake.pipeline_dp.errors import raise_first_violation
from hushlake.pipeline_dp.pipeline_backend import Function, PipelineBackend
from hushlake.pipeline_dp.report_generator import ExplainComputationReport


@dataclass(frozen=True, repr=False)
class PrivateRows:
    _pairs: Any
    _accountant: BudgetAccountant
    _backend: PipelineBackend

    @classmethod
    def from_rows(
        cls, rows: Any, accountant: BudgetAccountant, backend: PipelineBackend, person: Extractor | None
    ) -> Self:
        """Without an extractor, the rows are already pairs of a person and a row."""
        return cls(backend.map(rows, lambda row: (person(row), row)) if person else rows, accountant, backend)

    def map(self, fn: Function) -> Self:
        return replace(self, _pairs=self._backend.map_values(self._pairs, fn))

    def flat_map(self, fn: Function) -> Self:
        pairs = self._backend.flat_map(self._pairs, lambda pair: ((pair[0], row) for row in fn(pair[1])))
        return replace(self, _pairs=pairs)

    def aggregate(
        self,
        params_type: type,
        params: Any,
        public: Any = None,
        report: ExplainComputationReport | None = None,
    ) -> Any:
        """Pairs of a key and the one metric that `params`, of class `params_type`, asks for."""
        raise_first_violation({f"This takes a {params_type.__name__}.": not isinstance(params, params_type)})
        extractors = _build_pair_extractors(
            params.partition_extractor, getattr(params, "value_extractor", None)
        )
        engine = DPEngine(self._accountant, self._backend)
        results = engine.aggregate(self._pairs, params.to_aggregate_params(), extractors, public, report)
        return self._backend.map_values(results, lambda metrics: metrics[0])

    def select_partitions(
        self, select_partitions_params: SelectPartitionsParams, partition_extractor: Extractor
    ) -> Any:
        engine = DPEngine(self._accountant, self._backend)
        return engine.select_partitions(
            self._pairs, select_partitions_params, _build_pair_extractors(partition_extractor)
        )


def _build_pair_extractors(key: Extractor, value: Extractor | None = None) -> DataExtractors:
    return DataExtractors(
        lambda pair: pair[0], lambda pair: key(pair[1]), (lambda pair: value(pair[1])) if value else None
    )
