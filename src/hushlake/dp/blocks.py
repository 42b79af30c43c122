"""Group metrics into blocks: one integer vector per partition, with a known sensitivity to one person."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.dp.metrics import Bounds, Metric
from hushlake.dp.query import Query

UNIT = 1 << 24
"""The fixed-point weight of one row. All sums are integers in steps of 1 / UNIT rows."""
NORM_BINS = 25
MISSING_SLOT, CLAMPED_SLOT = 3, 4
"""The slots of a "moments" block that come after its polynomial slots, 0 to 2."""
BRANCHES, LEVELS = 16, 4
"""The branching factor and the depth of the quantile tree."""
MIN_EXPONENT, MAX_EXPONENT = -20, 53
"""The range of exponents of the powers of two from which value bounds are chosen."""
ZERO_MAGNITUDE_SLOT = 2 * (MAX_EXPONENT - MIN_EXPONENT + 1)
"""The last slot of a "magnitudes" block. Each exponent has a positive and a negative slot before it."""
TOTAL_BINS, MIN_TOTAL_EXPONENT = 40, -10
"""The number of bins for the norms of people's totals, and the first bin's exponent, in `TotalLimit.unit`."""
TOTAL_STEPS = 1 << 16
"""The number of integer steps in one `TotalLimit.unit`."""
OUTLIER_RATIO, VALUE_OUTLIER_RATIO = 8, 32
"""The multiple of a privately chosen bound above which a person, or one value, is an outlier."""
OUTLIER_PEOPLE, OUTLIER_WEIGHT, TALLY_SIZE = range(TOTAL_BINS, TOTAL_BINS + 3)
"""The indexes in a block's tally of its outlying people and the weight of its outlying rows, and its size."""
SCALE_BUCKETS = 1024

_DEGREES = {"sum": 0, "mean": 1, "variance": 2, "std": 2}


@dataclass(frozen=True)
class ContributionLimit:
    """The maximum contribution of one person, in rows. A field that is None sets no limit.

    Stored releases contain the field names.
    """

    partitions: int | None = None
    rows: int | None = None
    """The maximum number of rows in each partition."""
    norm: float | None = None
    """The maximum norm of the vector of the person's row counts per partition."""
    power: int = 1
    """Whether `norm` is the L1 or the L2 norm."""

    def get_sensitivity(self, power: int) -> float:
        """Return the maximum L1 or L2 (`power`) norm of a contribution, or infinity if it is unbounded."""
        partitions, rows, norm = (part or math.inf for part in (self.partitions, self.rows, self.norm))
        if power == 2:
            return min(
                math.sqrt(partitions) * rows, norm, math.sqrt(norm * rows) if self.power == 1 else norm
            )
        return min(partitions * rows, norm * (1 if self.power == 1 else math.sqrt(partitions)))

    @property
    def max_per_partition(self) -> float:
        """The maximum contribution to one partition."""
        return min(self.rows or math.inf, self.norm or math.inf)


@dataclass(frozen=True)
class ContributionSource:
    """What a person contributes: "rows", "partitions", distinct "values" or "totals" per partition."""

    kind: str = "rows"
    column: str | None = None

    def get_limit(self, query: Query, partition_count: int | None) -> ContributionLimit:
        """Return the limit that `query` sets. `partition_count` is None if it is not known yet."""
        max_rows = 1 if self.kind in ("partitions", "totals") else query.max_contributions_per_partition
        max_partitions = query.max_partitions_contributed
        if partition_count is not None and (max_partitions or partition_count == 1):
            max_partitions = max(min(max_partitions or 1, partition_count), 1)
        return ContributionLimit(max_partitions, max_rows, query.max_contributions)


@dataclass(frozen=True)
class TotalLimit:
    """The maximum norm of the vector of a person's signed totals per partition."""

    unit: float
    """A typical magnitude of one value, which sets the integer grid of the totals."""
    power: int
    norm: float = math.inf
    """The L1 or L2 (`power`) bound, in multiples of `unit`. It is infinite while it is being estimated."""

    @property
    def amount(self) -> float:
        return self.norm * self.unit


@dataclass(frozen=True)
class PartitionScales:
    """Divisors for the values of partitions whose magnitude is far from that of the others.

    They are assigned to hash buckets of the keys, so they can be estimated before partitions are selected.
    """

    salt: int = 0
    divisors: tuple[tuple[int, float], ...] = ()
    """Pairs of a bucket and its divisor. Every other bucket has the divisor 1."""

    def compute_buckets(self, keys: pl.DataFrame) -> NDArray[np.int64]:
        return (keys.hash_rows(self.salt) % SCALE_BUCKETS).cast(pl.Int64).to_numpy()

    def compute_divisors(self, keys: pl.DataFrame) -> NDArray[np.float64]:
        divisors = np.ones(SCALE_BUCKETS)
        for bucket, divisor in self.divisors:
            divisors[bucket] = divisor
        return divisors[self.compute_buckets(keys)]


@dataclass(frozen=True)
class Block:
    """One noisy vector per partition, from which `metrics` are estimated."""

    kind: str
    """"count", "presence" (rows with and without a value), "moments", "totals", "histogram", "quantiles" or
    "distinct". To choose bounds, also "magnitudes" or "logarithms".
    """
    source: ContributionSource = ContributionSource()
    limit: ContributionLimit = ContributionLimit()
    column: str | None = None
    bounds: Bounds | None = None
    degree: int = 0
    edges: tuple[float, ...] = ()
    metrics: tuple[Metric, ...] = ()
    scales: PartitionScales | None = None
    centre: float = 0.0
    """Subtracted from each value, after `scales`. `bounds` apply to the difference."""
    linear_range: float | None = None
    """If set, a quantile tree's leaves are spaced logarithmically beyond this distance from `centre`."""
    total_limit: TotalLimit | None = None
    outlier_norm: float = math.inf
    """People whose rows have a larger norm add to the tally instead of the slots."""
    excludes_outlier_values: bool = False
    """Whether rows with an outlying value add their weight to the tally instead of the slots."""

    def get_sensitivity(self, power: int) -> float:
        """Return the maximum L1 or L2 (`power`) norm of one person's change to the slots."""
        if self.total_limit:
            return 1.0 if self.total_limit.power <= power else math.inf
        return self.limit.get_sensitivity(power)

    @property
    def value_bounds(self) -> Bounds | None:
        """`bounds` in the column's own coordinates."""
        return self.bounds and (self.bounds[0] + self.centre, self.bounds[1] + self.centre)

    @property
    def tree_bounds(self) -> Bounds:
        """`bounds` in the coordinates in which a quantile tree's leaves have equal widths."""
        assert self.bounds
        low, high = self.bounds
        if self.linear_range:
            return math.asinh(low / self.linear_range), math.asinh(high / self.linear_range)
        return low, high

    @property
    def slots(self) -> list[int]:
        """The indexes of the slots that receive noise. Not used for a quantile tree."""
        if self.kind == "presence" or (self.kind == "moments" and self.degree):
            return [*range(self.degree + 1), MISSING_SLOT]
        return list(range(max(len(self.edges) - 1, 1)))

    @property
    def includes_count(self) -> bool:
        """Whether the slots sum to the partition's weight, so that partition selection can use them."""
        return self.kind in ("count", "presence") or self.degree > 0


def get_source(metric: Metric, column: str | None) -> ContributionSource:
    if metric.kind == "people":
        return ContributionSource("partitions")
    if metric.kind == "distinct":
        return ContributionSource("values", column)
    return ContributionSource("totals", column) if metric.per == "partition" else ContributionSource()


def create_block(metric: Metric, column: str | None, bounds: Bounds | None) -> Block:
    """Return the block that measures `metric` with each row's value clamped to `bounds`."""
    kind = "moments" if metric.kind in _DEGREES else "count" if metric.column is None else metric.kind
    edges = metric.edges(bounds) if kind == "histogram" and bounds else ()
    block = Block(kind, get_source(metric, column), column=column, bounds=bounds, edges=edges)
    if kind == "quantiles" and bounds and bounds[0] <= 0 <= bounds[1]:
        # Such bounds are often far wider than the values, which would leave them all in one node.
        return replace(block, linear_range=(bounds[1] - bounds[0]) / 4096)
    return block


def merge_blocks(metric_blocks: Iterable[tuple[Metric, Block]], selects_partitions: bool) -> list[Block]:
    """Return the fewest blocks that cover `metric_blocks`. Blocks that include a count come first.

    The count, sum, mean and variance of a column share one "moments" block, so together they cost as much as
    one metric.
    """
    groups: dict[Block, list[Metric]] = {}
    for metric, block in metric_blocks:
        groups.setdefault(block, []).append(metric)

    row_blocks = [block for block in groups if block.source == ContributionSource()]
    count_block = next((block for block in row_blocks if block.kind == "count"), None)
    merged_block = next(
        (
            block
            for block in sorted(row_blocks, key=lambda block: block.kind != "presence")
            if block.kind in ("presence", "moments") and (not count_block or block.limit == count_block.limit)
        ),
        None,
    )
    if count_block and merged_block:
        groups[merged_block] += groups.pop(count_block)

    blocks = []
    for block, metrics in groups.items():
        must_count = block == merged_block and bool(count_block or selects_partitions)
        degree = _get_degree(metrics, must_count) if block.kind == "moments" else 0
        blocks.append(replace(block, degree=degree, metrics=tuple(metrics)))
    return sorted(blocks, key=lambda block: not block.includes_count)


def _get_degree(metrics: Sequence[Metric], must_count: bool) -> int:
    return max(int(must_count), *(_DEGREES.get(metric.kind, 0) for metric in metrics))
