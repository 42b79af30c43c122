"""Choose `max_partitions_contributed` from a private histogram of each person's number of partitions."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

from hushlake import dp
from hushlake.dp.noise import NoiseBudget
from hushlake.pipeline_dp.aggregate_params import KEY, AggregateParams, Metrics, NoiseKind
from hushlake.pipeline_dp.budget_accounting import NaiveBudgetAccountant
from hushlake.pipeline_dp.data_extractors import DataExtractors
from hushlake.pipeline_dp.errors import convert_errors, raise_first_violation
from hushlake.pipeline_dp.job import AggregationJob
from hushlake.pipeline_dp.object_encoding import is_missing, make_hashable
from hushlake.pipeline_dp.pipeline_backend import PipelineBackend


@dataclass
class CalculatePrivateContributionBoundsParams:
    aggregation_noise_kind: NoiseKind
    aggregation_eps: float
    aggregation_delta: float
    calculation_eps: float
    """Spent in addition to the accountant's budget, as in PipelineDP."""
    max_partitions_contributed_upper_bound: int

    def __post_init__(self) -> None:
        with convert_errors():
            dp.Budget(self.aggregation_eps, self.aggregation_delta)
            dp.Budget(self.calculation_eps)
        upper_bound = self.max_partitions_contributed_upper_bound
        raise_first_violation(
            {
                "aggregation_noise_kind takes a NoiseKind.": not isinstance(
                    self.aggregation_noise_kind, NoiseKind
                ),
                "Gaussian noise needs an aggregation_delta above 0.": not self.aggregation_delta
                and self.aggregation_noise_kind == NoiseKind.GAUSSIAN,
                "max_partitions_contributed_upper_bound must be a positive integer.": not (
                    isinstance(upper_bound, Integral) and upper_bound >= 1
                ),
            }
        )


@dataclass
class PrivateContributionBounds:
    max_partitions_contributed: int


def calculate_bounds(
    backend: PipelineBackend,
    col: Any,
    params: CalculatePrivateContributionBoundsParams,
    extractors: DataExtractors,
    partitions: Iterable[Any],
) -> Any:
    """Return a collection of one `PrivateContributionBounds`."""
    keys = frozenset(partitions)
    max_bound, candidates = min(params.max_partitions_contributed_upper_bound, len(keys)), [1]
    while candidates[-1] < max_bound:
        candidates.append(min(max(candidates[-1] + 1, candidates[-1] * 9 // 8), max_bound))
    pairs = backend.flat_map(col, partial(_extract_pair, extractors, keys), "Person and partition")
    person_bins = backend.map_values(backend.group_by_key(pairs), partial(_find_bin, candidates), "Bin")

    accountant = NaiveBudgetAccountant(params.calculation_eps, 0)
    job = AggregationJob(
        accountant,
        person_bins,
        AggregateParams([Metrics.COUNT], max_contributions=1),
        dp.Query(KEY, "count", public_partitions=[], max_contributions=1, bounds_share=0),
        DataExtractors(lambda pair: pair[0], lambda pair: pair[1]),
        candidates,
    )
    accountant.compute_budgets()
    return backend.map(backend.to_list(backend.answer(job)), partial(_choose_bound, params, len(keys)))


def _extract_pair(extractors: DataExtractors, keys: frozenset[Any], row: Any) -> list[tuple[Any, Any]]:
    assert extractors.privacy_id_extractor and extractors.partition_extractor
    person = make_hashable(extractors.privacy_id_extractor(row))
    key = make_hashable(extractors.partition_extractor(row))
    return [(person, key)] if key in keys and not is_missing(person) else []


def _find_bin(candidates: list[int], keys: Iterable[Any]) -> int:
    return candidates[bisect_left(candidates, min(len(set(keys)), candidates[-1]))]


def _choose_bound(
    params: CalculatePrivateContributionBoundsParams, partition_count: int, histogram: list[Any]
) -> PrivateContributionBounds:
    """Minimize the total noise plus the dropped contributions. This is post-processing of `histogram`."""
    noise_budget = NoiseBudget.from_cost(
        params.aggregation_noise_kind.value, params.aggregation_eps, params.aggregation_delta
    )
    # Noise alone lifts any empty bin above this threshold with a probability of 1%.
    threshold = math.log(50 * len(histogram)) / params.calculation_eps
    people_by_size = {size: metrics.count for size, metrics in histogram if metrics.count > threshold}

    def estimate_error(bound: int) -> float:
        noise = noise_budget.calibrate_noise(bound ** (1 / noise_budget.power))
        dropped_count: float = sum(max(size - bound, 0) * count for size, count in people_by_size.items())
        return partition_count * noise.deviation + dropped_count

    return PrivateContributionBounds(min((size for size, _ in histogram), key=estimate_error))
