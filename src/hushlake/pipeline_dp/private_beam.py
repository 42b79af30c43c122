"""PipelineDP's private PCollection: `rows | MakePrivate(...) | Sum(params)`."""

from typing import Any, ClassVar, Self

from hushlake.errors import require_extra
from hushlake.pipeline_dp import aggregate_params as params
from hushlake.pipeline_dp.beam_backend import BeamBackend
from hushlake.pipeline_dp.budget_accounting import BudgetAccountant
from hushlake.pipeline_dp.data_extractors import Extractor
from hushlake.pipeline_dp.errors import raise_first_violation
from hushlake.pipeline_dp.pipeline_backend import Function
from hushlake.pipeline_dp.private_rows import PrivateRows

require_extra("apache_beam", "beam")

import apache_beam as beam  # noqa: E402


class PrivatePCollection:
    """Rows that only the transforms of this module can read."""

    def __init__(self, rows: PrivateRows) -> None:
        self._rows = rows

    def __or__(self, transform: PrivatePTransform) -> Any:
        private = isinstance(transform, PrivatePTransform)
        raise_first_violation(
            {"A private collection takes only the transforms of private_beam, such as Sum.": not private}
        )
        return transform.apply(self._rows)


class MakePrivate(beam.PTransform):  # type: ignore[misc]
    def __init__(
        self, budget_accountant: BudgetAccountant, privacy_id_extractor: Extractor, label: str | None = None
    ) -> None:
        super().__init__(label)
        self._accountant, self._person = budget_accountant, privacy_id_extractor

    def expand(self, rows: Any) -> Any:  # Beam warns of any other hint that is not a PCollection.
        return PrivatePCollection(PrivateRows.from_rows(rows, self._accountant, BeamBackend(), self._person))


class PrivatePTransform:
    def __rrshift__(self, label: str) -> Self:
        """Steps are numbered, so they need no label to tell them apart."""
        return self

    def apply(self, rows: PrivateRows) -> Any:
        raise NotImplementedError


class Map(PrivatePTransform):
    def __init__(self, fn: Function, label: str | None = None) -> None:
        self._fn = fn

    def apply(self, rows: PrivateRows) -> PrivatePCollection:
        return PrivatePCollection(rows.map(self._fn))


class FlatMap(Map):
    def apply(self, rows: PrivateRows) -> PrivatePCollection:
        return PrivatePCollection(rows.flat_map(self._fn))


class SelectPartitions(PrivatePTransform):
    def __init__(
        self,
        select_partitions_params: params.SelectPartitionsParams,
        partition_extractor: Extractor,
        label: str | None = None,
    ) -> None:
        self._params, self._key = select_partitions_params, partition_extractor

    def apply(self, rows: PrivateRows) -> Any:
        return rows.select_partitions(self._params, self._key)


class _SingleMetricTransform(PrivatePTransform):
    """Gives a PCollection of (key, value). Argument names are PipelineDP's, the misspelt one too."""

    params_type: ClassVar[type]
    _arguments: tuple[Any, Any, Any]
    """The parameters, the public partitions and the report."""

    def apply(self, rows: PrivateRows) -> Any:
        return rows.aggregate(self.params_type, *self._arguments)


class Sum(_SingleMetricTransform):
    params_type = params.SumParams

    def __init__(
        self,
        sum_params: params.SumParams,
        label: str | None = None,
        public_partitions: Any = None,
        out_explain_computaton_report: Any = None,
    ) -> None:
        self._arguments = sum_params, public_partitions, out_explain_computaton_report


class Mean(_SingleMetricTransform):
    params_type = params.MeanParams

    def __init__(
        self,
        mean_params: params.MeanParams,
        label: str | None = None,
        public_partitions: Any = None,
        out_explain_computaton_report: Any = None,
    ) -> None:
        self._arguments = mean_params, public_partitions, out_explain_computaton_report


class Variance(_SingleMetricTransform):
    params_type = params.VarianceParams

    def __init__(
        self,
        variance_params: params.VarianceParams,
        label: str | None = None,
        public_partitions: Any = None,
        out_explain_computaton_report: Any = None,
    ) -> None:
        self._arguments = variance_params, public_partitions, out_explain_computaton_report


class Count(_SingleMetricTransform):
    params_type = params.CountParams

    def __init__(
        self,
        count_params: params.CountParams,
        label: str | None = None,
        public_partitions: Any = None,
        out_explain_computaton_report: Any = None,
    ) -> None:
        self._arguments = count_params, public_partitions, out_explain_computaton_report


class PrivacyIdCount(_SingleMetricTransform):
    params_type = params.PrivacyIdCountParams

    def __init__(
        self,
        privacy_id_count_params: params.PrivacyIdCountParams,
        label: str | None = None,
        public_partitions: Any = None,
        out_explain_computaton_report: Any = None,
    ) -> None:
        self._arguments = privacy_id_count_params, public_partitions, out_explain_computaton_report
