"""PipelineDP's parameter classes, and the `dp.Query` that each stands for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from enum import Enum
from typing import Any, ClassVar, NoReturn

import polars as pl

from hushlake import dp
from hushlake.pipeline_dp.data_extractors import Extractor
from hushlake.pipeline_dp.errors import convert_errors, raise_first_violation, reject_attribute
from hushlake.pipeline_dp.object_encoding import convert_numbers
from hushlake.pipeline_dp.vectors import NormKind, VectorExtractor

PERSON, KEY, VALUE = "privacy_id", "partition", "value"
"""The columns of the table that a back end makes."""


@dataclass(frozen=True, repr=False)
class Metric:
    name: str
    parameter: float | None = None

    @property
    def is_percentile(self) -> bool:
        return self.name == "PERCENTILE"

    @property
    def field(self) -> str:
        """Its name in a result."""
        return self.name.lower() + (
            "" if self.parameter is None else f"_{self.parameter:.15g}".replace(".", "_")
        )

    def __repr__(self) -> str:
        return self.name if self.parameter is None else f"{self.name}({self.parameter})"


class Metrics:
    COUNT = Metric("COUNT")
    PRIVACY_ID_COUNT = Metric("PRIVACY_ID_COUNT")
    SUM = Metric("SUM")
    MEAN = Metric("MEAN")
    VARIANCE = Metric("VARIANCE")
    VECTOR_SUM = Metric("VECTOR_SUM")

    @classmethod
    def PERCENTILE(cls, percentile_to_compute: float) -> Metric:
        return Metric("PERCENTILE", percentile_to_compute)


_COUNT_METRICS = {Metrics.COUNT, Metrics.PRIVACY_ID_COUNT}
_FIELD_ORDER = ("VARIANCE", "MEAN", "COUNT", "SUM", "PRIVACY_ID_COUNT", "VECTOR_SUM", "PERCENTILE")
"""The order of a result's fields. It matches PipelineDP's, because programs unpack results by position."""


class NoiseKind(Enum):
    LAPLACE = "laplace"
    GAUSSIAN = "gaussian"


class PartitionSelectionStrategy(Enum):
    TRUNCATED_GEOMETRIC = "Truncated Geometric"
    LAPLACE_THRESHOLDING = "Laplace Thresholding"
    GAUSSIAN_THRESHOLDING = "Gaussian Thresholding"
    WEIGHTED_GAUSSIAN_THRESHOLDING = "Weighted Gaussian"


def _get_selection_noise(strategy: PartitionSelectionStrategy | None) -> str | None:
    raise_first_violation(
        {
            "Partitions are selected by a noisy threshold. Leave out partition_selection_strategy, or choose "
            "LAPLACE_THRESHOLDING or GAUSSIAN_THRESHOLDING.": strategy
            and "THRESHOLDING" not in getattr(strategy, "name", "")
        }
    )
    return strategy and ("laplace" if strategy.name.startswith("LAPLACE") else "gaussian")


@dataclass
class AggregateParams:
    metrics: Sequence[Metric]
    noise_kind: NoiseKind = NoiseKind.LAPLACE
    max_partitions_contributed: int | None = None
    max_contributions_per_partition: int | None = None
    max_contributions: int | None = None
    budget_weight: float = 1
    min_value: float | None = None
    max_value: float | None = None
    min_sum_per_partition: float | None = None
    max_sum_per_partition: float | None = None
    custom_combiners: Any = None
    vector_norm_kind: NormKind | None = None
    vector_max_norm: float | None = None
    vector_size: int | None = None
    contribution_bounds_already_enforced: bool = False
    public_partitions_already_filtered: bool = False
    partition_selection_strategy: PartitionSelectionStrategy | None = None
    pre_threshold: int | None = None
    post_aggregation_thresholding: bool = False
    perform_cross_partition_contribution_bounding: bool = True
    output_noise_stddev: bool = False
    public_partitions: Iterable[Any] | None = None
    """The codelab's spelling. PipelineDP 0.3.1 takes them in `aggregate`."""

    def __post_init__(self) -> None:
        self.query(public=True)

    @property
    def reported(self) -> list[Metric]:
        return sorted(dict.fromkeys(self.metrics), key=lambda metric: _FIELD_ORDER.index(metric.name))

    @property
    def measured(self) -> list[Metric]:
        """The metrics in the order of the query, whose first noisy count selects the partitions."""
        is_first = {Metrics.PRIVACY_ID_COUNT: self.post_aggregation_thresholding}
        return sorted(self.reported, key=lambda metric: not is_first.get(metric))

    def query(self, public: bool) -> dp.Query:
        """Return the `dp.Query` without a cost. Public partitions may be unknown yet, and are set later."""
        self._validate_options(public)
        with convert_errors():
            return dp.Query(
                KEY,
                [converted for metric in self.measured for converted in self._convert_metric(metric)],
                public_partitions=[] if public else None,
                max_partitions_contributed=self.max_partitions_contributed,
                max_contributions_per_partition=self.max_contributions_per_partition,
                max_contributions=self.max_contributions,
                min_people=None if public else self.pre_threshold,
                noise=self.noise_kind.value,
            )

    def wrap_value_extractor(self, extractor: Extractor) -> Extractor:
        if Metrics.VECTOR_SUM not in self.metrics:
            return extractor
        assert self.vector_size and self.vector_max_norm
        norm_kind = self.vector_norm_kind or NormKind.Linf
        return VectorExtractor(extractor, self.vector_size, self.vector_max_norm, norm_kind)

    def _validate_options(self, public: bool) -> None:
        raise_first_violation(
            {
                "custom_combiners are not supported. Use the built-in metrics.": self.custom_combiners,
                "metrics takes a list such as [Metrics.COUNT].": not self.metrics
                or isinstance(self.metrics, Metric)
                or not all(isinstance(metric, Metric) for metric in self.metrics),
                "noise_kind takes NoiseKind.LAPLACE or NoiseKind.GAUSSIAN.": not isinstance(
                    self.noise_kind, NoiseKind
                ),
            }
        )
        value_metrics = set(self.metrics) - _COUNT_METRICS - {Metrics.VECTOR_SUM}
        uses_vectors = Metrics.VECTOR_SUM in self.metrics
        per_row = [self.min_value is not None, self.max_value is not None]
        per_partition = [self.min_sum_per_partition is not None, self.max_sum_per_partition is not None]
        limits = [
            self.max_partitions_contributed is not None,
            self.max_contributions_per_partition is not None,
        ]
        raise_first_violation(
            {
                "VECTOR_SUM cannot be combined with metrics of scalar values.": uses_vectors
                and value_metrics,
                "VECTOR_SUM needs a vector_size and a vector_max_norm above 0.": uses_vectors
                and not ((self.vector_size or 0) > 0 and (self.vector_max_norm or 0) > 0),
                "vector_norm_kind takes NormKind.Linf, L1 or L2.": self.vector_norm_kind
                not in (None, NormKind.Linf, NormKind.L1, NormKind.L2),
                "post_aggregation_thresholding needs PRIVACY_ID_COUNT.": self.post_aggregation_thresholding
                and Metrics.PRIVACY_ID_COUNT not in self.metrics,
                "Give both min_value and max_value, or neither.": sum(per_row) == 1,
                "Give both min_sum_per_partition and max_sum_per_partition, or neither.": sum(per_partition)
                == 1,
                "Bound either each value or each sum per partition, not both.": any(per_row)
                and any(per_partition),
                "With min_sum_per_partition, the only metric of values is SUM.": any(per_partition)
                and value_metrics - {Metrics.SUM},
                "These metrics need min_value and max_value.": value_metrics
                and not any(per_row + per_partition),
                "Give max_partitions_contributed and max_contributions_per_partition, or else only "
                "max_contributions.": sum(limits) != (2 if self.max_contributions is None else 0),
                "output_noise_stddev covers only COUNT, PRIVACY_ID_COUNT and SUM.": self.output_noise_stddev
                and (uses_vectors or value_metrics - {Metrics.SUM}),
                "public_partitions_already_filtered needs the public_partitions themselves: those without "
                "rows must get noise too.": self.public_partitions_already_filtered and not public,
                "Selection and values use one kind of noise. Match partition_selection_strategy to "
                "noise_kind, or leave it out.": not public
                and _get_selection_noise(self.partition_selection_strategy)
                not in (None, self.noise_kind.value),
            }
        )

    def _convert_metric(self, metric: Metric) -> list[dp.Metric]:
        if metric in _COUNT_METRICS:
            return [dp.count() if metric == Metrics.COUNT else dp.count_people()]
        if metric == Metrics.VECTOR_SUM:
            assert self.vector_size and self.vector_max_norm
            bounds = (-self.vector_max_norm, self.vector_max_norm)
            per = "partition" if (self.max_contributions_per_partition or 1) > 1 else "row"
            return [dp.sum(f"{VALUE}_{index}", bounds, per=per) for index in range(self.vector_size)]
        if self.min_sum_per_partition is not None and self.max_sum_per_partition is not None:
            return [dp.sum(VALUE, (self.min_sum_per_partition, self.max_sum_per_partition), per="partition")]
        assert self.min_value is not None and self.max_value is not None
        bounds = (self.min_value, self.max_value)
        if metric.parameter is not None:
            return [dp.quantiles(VALUE, metric.parameter / 100, bounds)]
        return [dp.Metric(metric.field, VALUE, bounds)]


def extract_value_columns(extractor: Extractor | None, rows: Sequence[Any]) -> dict[str, pl.Series]:
    """Return the columns that the metrics of `AggregateParams.query` read."""
    if isinstance(extractor, VectorExtractor):
        coordinates = extractor.extract_matrix(rows).T
        return {f"{VALUE}_{index}": pl.Series(values) for index, values in enumerate(coordinates)}
    return {VALUE: convert_numbers(list(map(extractor, rows)))} if extractor else {}


@dataclass
class SelectPartitionsParams:
    max_partitions_contributed: int
    budget_weight: float = 1
    partition_selection_strategy: PartitionSelectionStrategy | None = None
    pre_threshold: int | None = None
    contribution_bounds_already_enforced: bool = False

    def __post_init__(self) -> None:
        self.query()

    def query(self) -> dp.Query:
        with convert_errors():
            return dp.Query(
                KEY,
                max_partitions_contributed=self.max_partitions_contributed,
                min_people=self.pre_threshold,
                noise=_get_selection_noise(self.partition_selection_strategy),
            )


SelectPrivatePartitionsParams = SelectPartitionsParams


@dataclass
class _SingleMetricParams:
    """The parameters of one metric, with its extractors, as PipelineDP's private collections take them."""

    metric: ClassVar[Metric]
    public_partitions: Iterable[Any] | None = field(default=None, kw_only=True)

    def to_aggregate_params(self) -> AggregateParams:
        options = {
            parameter.name: getattr(self, parameter.name)
            for parameter in fields(self)
            if "extractor" not in parameter.name
        }
        return AggregateParams([self.metric], **{"max_contributions_per_partition": 1, **options})


@dataclass
class _ValueMetricParams(_SingleMetricParams):
    max_partitions_contributed: int
    max_contributions_per_partition: int
    min_value: float
    max_value: float
    partition_extractor: Extractor
    value_extractor: Extractor
    budget_weight: float = 1
    noise_kind: NoiseKind = NoiseKind.LAPLACE
    contribution_bounds_already_enforced: bool = False
    pre_threshold: int | None = None


class SumParams(_ValueMetricParams):
    metric = Metrics.SUM


class MeanParams(_ValueMetricParams):
    metric = Metrics.MEAN


class VarianceParams(_ValueMetricParams):
    metric = Metrics.VARIANCE


@dataclass
class CountParams(_SingleMetricParams):
    metric = Metrics.COUNT
    noise_kind: NoiseKind
    max_partitions_contributed: int
    max_contributions_per_partition: int
    partition_extractor: Extractor
    budget_weight: float = 1
    contribution_bounds_already_enforced: bool = False
    pre_threshold: int | None = None


@dataclass
class PrivacyIdCountParams(_SingleMetricParams):
    metric = Metrics.PRIVACY_ID_COUNT
    noise_kind: NoiseKind
    max_partitions_contributed: int
    partition_extractor: Extractor
    budget_weight: float = 1
    contribution_bounds_already_enforced: bool = False
    pre_threshold: int | None = None


def __getattr__(name: str) -> NoReturn:
    reject_attribute(__name__, name)
