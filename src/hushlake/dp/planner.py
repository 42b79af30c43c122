"""Choose the limits, value bounds and kind of noise that a query does not set."""

import math
from dataclasses import replace
from functools import partial

from hushlake.dp.blocks import (
    Block,
    ContributionLimit,
    ContributionSource,
    create_block,
    get_source,
    merge_blocks,
)
from hushlake.dp.bound_estimation import SizeHistogram, estimate_contribution_sizes, estimate_person_count
from hushlake.dp.composition import GaussianCost, compute_laplace_epsilon
from hushlake.dp.estimation_budget import COMPARISON_SHARE, EstimationBudget
from hushlake.dp.metrics import Metric
from hushlake.dp.noise import NoiseBudget
from hushlake.dp.query import NOISE_KINDS, Query
from hushlake.dp.rows import QueryBinding
from hushlake.dp.sums import SumReader
from hushlake.dp.value_estimation import ColumnEstimate, ColumnEstimator
from hushlake.errors import HushlakeError

_MAX_NOISE_SCALE = 2**32
_MAX_CLAMPED_ROWS = 2  # With more rows per person, bounding their totals beats clamping each row.
AVERAGE_KINDS = ("mean", "variance", "std", "quantiles")


class ReleasePlanner:
    def __init__(self, query: Query, binding: QueryBinding) -> None:
        self.query, self.binding = query, binding
        self.laplace_epsilon, self.delta = query.cost.epsilon, float(query.cost.delta)
        """The epsilon of which the estimates and checks, which use Laplace noise, take their shares."""
        self.gaussian_cost = GaussianCost.from_budget(query.cost) if query.composition else None
        if self.gaussian_cost:
            self.laplace_epsilon = min(self.laplace_epsilon, compute_laplace_epsilon(self.gaussian_cost))
        self.epsilon, noise = float(self.laplace_epsilon), query.composition or query.noise
        self.partition_count = None if binding.partitions is None else len(binding.partitions)
        sources = [self._get_source(metric) for metric in query.metrics] or [ContributionSource("partitions")]
        self.limits = {source: source.get_limit(query, self.partition_count) for source in sources}
        self.unbounded_sources = [
            source for source, limit in self.limits.items() if math.isinf(limit.get_sensitivity(1))
        ]
        self.unbounded_metrics = [
            metric
            for metric in query.metrics
            if metric.column and metric.kind != "distinct" and not metric.bounds
        ]
        self.noise_kinds = [noise] if noise else list(NOISE_KINDS if self.delta else NOISE_KINDS[:1])
        self.histograms: dict[ContributionSource, SizeHistogram] = {}
        self.average_limit: ContributionLimit | None = None
        self.comparison_epsilon = 0.0
        """The epsilon for comparing the values of the people above and below the limit on rows."""
        self.estimates: dict[Metric, ColumnEstimate] = {}
        """The estimate for each of `unbounded_metrics` whose column has enough values."""

        estimate_count = len(self.unbounded_sources) + len(
            {(self._get_source(metric), metric.column) for metric in self.unbounded_metrics}
        )
        # Comparing the two kinds of noise may need one more estimate, at half the epsilon.
        compares_noise = self.unbounded_sources and len(self.noise_kinds) > 1 and self.partition_count != 1
        has_explicit_bounds = len(self.unbounded_sources) < len(self.limits) or any(
            metric.bounds and metric.kind not in ("quantiles", "histogram") for metric in query.metrics
        )
        self.budget = EstimationBudget(
            query, self.epsilon, estimate_count + 0.5 * bool(compares_noise), has_explicit_bounds
        )

    def check_noise(self) -> None:
        """Raise if the query's limits need noise that could overflow the 64-bit sums."""
        sensitivities = [
            limit.get_sensitivity(1)
            for source, limit in self.limits.items()
            if source not in self.unbounded_sources
        ]
        if max(sensitivities, default=1) * max(len(self.query.metrics), 1) / self.epsilon > _MAX_NOISE_SCALE:
            raise HushlakeError("The limits on contributions are too large for this epsilon. Lower them.")

    def _get_source(self, metric: Metric) -> ContributionSource:
        return get_source(metric, self.binding.get_value_column(metric))

    def get_noise_budget(self, kind: str) -> NoiseBudget:
        """Return the budget left for selection and values. With Gaussian noise, thresholds use half
        of delta.
        """
        if self.gaussian_cost:
            remaining_share = 1 - self.budget.spent_share - self.budget.check_share
            return NoiseBudget(kind, float(self.gaussian_cost.mu_squared) * remaining_share)
        remaining_epsilon = self.epsilon - self.budget.spent - self.budget.check_epsilon
        return NoiseBudget.from_cost(
            kind, remaining_epsilon, self.delta / 2 if self.query.selects else self.delta
        )

    def estimate_deviation(self, kind: str) -> float:
        """Return the approximate standard deviation of the noise on a value, per unit of sensitivity."""
        block_count = len(
            {(self._get_source(metric), metric.column) for metric in self.query.metrics if metric.column}
        )
        return self.get_noise_budget(kind).take_share(1 / max(block_count, 1)).calibrate_noise(1).deviation

    def _estimate_partition_count(self, histogram: SizeHistogram) -> float:
        return max(
            min(histogram.count / 100, 1000) if self.partition_count is None else self.partition_count, 1
        )

    def choose_bounds(self, reader: SumReader) -> bool:
        """Spend epsilon to estimate every limit and value bound that the query does not set.

        Return False, without further estimates, once they show that no metric would be useful.
        """
        for source in self.unbounded_sources:
            self._choose_limit(reader, source)
        may_stop = bool(self.query.metrics) and self.query.bounds_share is None
        if may_stop and all(map(self._is_dominated_by_noise, self.limits)):
            return False
        # A retry would raise the selection threshold, which could drop partitions for the other metrics.
        may_retry = not self.query.selects or len(self.unbounded_metrics) == len(self.query.metrics)
        columns: dict[Block, list[Metric]] = {}
        for metric in self.unbounded_metrics:
            block = Block(
                "magnitudes", self._get_source(metric), column=self.binding.get_value_column(metric)
            )
            columns.setdefault(block, []).append(metric)
        for block, metrics in columns.items():
            estimator = ColumnEstimator(reader, self.binding.partitions, self.budget, block, metrics)
            if estimate := self._estimate_column(estimator, block.source, may_retry):
                self.estimates |= dict.fromkeys(metrics, estimate)
        metrics, rows = self.get_measurable_metrics(), self.histograms.get(ContributionSource())
        comparison_epsilon = COMPARISON_SHARE * self.epsilon
        # With fewer people, the comparison would show nothing.
        if (
            rows
            and rows.total > 1.1 * rows.count > 40 / comparison_epsilon
            and any(map(self.is_row_average, metrics))
        ):
            self.comparison_epsilon = self.budget.spend(self.budget.reserve_extra(comparison_epsilon))
        self.choose_total_limits(self.partition_count, 1)
        return not may_stop or bool(metrics)

    def _is_dominated_by_noise(self, source: ContributionSource) -> bool:
        """Return whether a count's interval would include 0 even in a large partition."""
        if not (histogram := self.histograms.get(source)):
            return False
        limit, partition_count = self.limits[source], min(self.partition_count or 4, 8)
        margin = 2 * (limit.norm or 1) * self.estimate_deviation(NOISE_KINDS[limit.power - 1])
        return histogram.is_unreliable or margin > histogram.total / partition_count ** (1 / limit.power)

    def _estimate_column(
        self, estimator: ColumnEstimator, source: ContributionSource, may_retry: bool
    ) -> ColumnEstimate | None:
        limit, histogram = self.limits[source], self.histograms.get(source)
        total_block = None
        if estimator.has_totals and limit.get_sensitivity(1) > _MAX_CLAMPED_ROWS:
            # The totals are bounded in the norm of one kind of noise, so that kind must be chosen now.
            kind = min(self.noise_kinds, key=lambda kind: self._estimate_limit_error(limit, kind))
            self.noise_kinds = [kind]
            total_block = estimator.create_total_block(
                source.get_limit(self.query, self.partition_count), NOISE_KINDS.index(kind) + 1
            )
        estimate = estimator.estimate(total_block, histogram, may_retry)
        if estimate:
            partition_count = self._estimate_partition_count(estimate.sizes.main_side)
            estimate.choose_bounds(partition_count, self.estimate_deviation(self.noise_kinds[0]))
        return estimate

    def _estimate_limit_error(self, limit: ContributionLimit, kind: str) -> float:
        preference = self._get_gaussian_preference() if kind == "gaussian" else 1
        return limit.get_sensitivity(NOISE_KINDS.index(kind) + 1) * self.estimate_deviation(kind) / preference

    def choose_total_limits(self, partition_count: int | None, share: float) -> None:
        """Choose the bounds on people's totals, for values that get `share` of the noise budget."""
        estimates = {estimate for estimate in self.estimates.values() if estimate.total_block}
        if not estimates:
            return
        block_share = share / len(self.build_blocks(selects_partitions=False))
        noise = self.get_noise_budget(self.noise_kinds[0]).take_share(block_share).calibrate_noise(1)
        for estimate in estimates:
            count = partition_count or self._estimate_partition_count(estimate.sizes.main_side)
            estimate.choose_total_limit(count, noise.deviation)

    def get_measurable_metrics(self) -> list[Metric]:
        return [m for m in self.query.metrics if m in self.estimates or m not in self.unbounded_metrics]

    def _choose_limit(self, reader: SumReader, source: ContributionSource) -> None:
        def estimate_limit(
            kind: str, epsilon: float, max_size: float = 1
        ) -> tuple[float, ContributionLimit, SizeHistogram]:
            limit = replace(self.limits[source], power=NOISE_KINDS.index(kind) + 1)
            self.budget.spend(epsilon)
            histogram = estimate_contribution_sizes(
                reader, self.binding.partitions, source, limit, epsilon, max_size
            )
            partition_count = self._estimate_partition_count(histogram)
            norm = histogram.choose_bound(partition_count, self.estimate_deviation(kind))
            # Compare both kinds of noise at limits that truncate the same people.
            comparison_norm = histogram.choose_bound(
                partition_count, self.estimate_deviation(self.noise_kinds[-1])
            )
            return comparison_norm * self.estimate_deviation(kind), replace(limit, norm=norm), histogram

        kind = self.noise_kinds[0]
        error, limit, histogram = estimate_limit(kind, self.budget.estimate_epsilon)
        retry_epsilon = 0.0
        if histogram.is_unreliable and self.query.metrics:
            count_people = partial(estimate_person_count, reader, self.binding.partitions, source)
            has_people = histogram.count > histogram.undetected_count
            retry_epsilon = self.budget.reserve_retry(None if has_people else count_people)
        if retry_epsilon:
            error, limit, histogram = estimate_limit(kind, retry_epsilon)
            self.noise_kinds = [kind]  # A low-epsilon estimate for the other kind would detect no people.
        elif len(self.noise_kinds) > 1 and self.partition_count != 1 and self._should_try_gaussian(limit):
            gaussian_result = estimate_limit(
                "gaussian", self.budget.estimate_epsilon / 2, histogram.sizes[-1]
            )
            is_complete = gaussian_result[2].count > histogram.count / 2  # It may have missed most people.
            if is_complete and gaussian_result[0] < error * self._get_gaussian_preference():
                kind, (error, limit, histogram) = "gaussian", gaussian_result
            self.noise_kinds = [kind]
        elif len(self.unbounded_sources) > 1 or self.partition_count == 1:
            self.noise_kinds = [kind]
        self.limits[source], self.histograms[source] = limit, histogram

    def is_row_average(self, metric: Metric) -> bool:
        """Return whether `metric` is an average of weighted rows, and not a total or a ratio of totals."""
        estimate = self.estimates.get(metric)
        return metric.kind in AVERAGE_KINDS and not (estimate and estimate.uses_totals(metric))

    def _should_try_gaussian(self, limit: ContributionLimit) -> bool:
        l1_sensitivity = limit.get_sensitivity(1)
        min_l2_sensitivity = l1_sensitivity / math.sqrt(
            min(l1_sensitivity, self.partition_count or l1_sensitivity, limit.partitions or l1_sensitivity)
        )
        laplace_error = l1_sensitivity * self.estimate_deviation("laplace") * self._get_gaussian_preference()
        return l1_sensitivity > 4 and min_l2_sensitivity * self.estimate_deviation("gaussian") < laplace_error

    def _get_gaussian_preference(self) -> float:
        """Return the factor by which Gaussian noise may exceed Laplace noise and still be chosen.

        Selection with Gaussian noise finds far more partitions, which justifies more noise on the values.
        """
        return 2 if self.query.selects else 1

    def build_blocks(self, selects_partitions: bool) -> list[Block]:
        metric_blocks = []
        for metric in self.get_measurable_metrics():
            limit = (self.is_row_average(metric) and self.average_limit) or self.limits[
                self._get_source(metric)
            ]
            if estimate := self.estimates.get(metric):
                metric_blocks += [(metric, block) for block in estimate.create_blocks(metric, limit)]
            else:
                block = create_block(metric, self.binding.get_value_column(metric), metric.bounds)
                metric_blocks.append((metric, replace(block, limit=limit)))
        return merge_blocks(metric_blocks, selects_partitions)
