"""Metrics: the statistics that a query computes for each partition."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from hushlake.errors import HushlakeError, build_unknown_name_error

Bounds = tuple[float, float]

KINDS = ("count", "people", "distinct", "sum", "mean", "variance", "std", "quantiles", "histogram")
MAX_VALUE = 2.0**53  # Above this, a float cannot represent every integer.


@dataclass(frozen=True)
class Metric:
    """One statistic. Make it with `dp.count()`, `dp.sum(...)` and so on, or `dp.parse_metric`."""

    kind: str
    column: str | None = None
    """A column or row-wise SQL, optionally with `AS name`."""
    bounds: Bounds | None = None
    """Values are clamped to these. Wider bounds cut less and add more noise. None: chosen privately."""
    per: str = "row"
    """For a sum, what `bounds` clamp: each "row", or each person's total in a "partition"."""
    ranks: tuple[float, ...] = ()
    bins: int | tuple[float, ...] = 0
    """A histogram's number of equal bins, or their edges."""

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise build_unknown_name_error("metric", self.kind, KINDS)
        if self.kind in ("count", "people"):
            if self.column is not None:
                raise HushlakeError(f"{self.kind} takes no column. To count some rows only, use where.")
        elif not isinstance(self.column, str) or not self.column.strip():
            raise HushlakeError(f"{self.kind} needs a column's name or row-wise SQL, as text.")
        if self.per != "row" and (self.kind, self.per) != ("sum", "partition"):
            raise HushlakeError('per must be "row", or "partition" for a sum.')
        if self.kind == "quantiles":
            object.__setattr__(self, "ranks", tuple(sorted(set(_parse_numbers(self.ranks, "Ranks")))))
            if not self.ranks or self.ranks[0] < 0 or self.ranks[-1] > 1:
                raise HushlakeError("Quantiles need ranks between 0 and 1, such as [0.5, 0.9].")
        if self.kind == "histogram":
            self._check_bins()
        if self.bounds is not None:
            self._check_bounds(_parse_numbers(self.bounds, "Bounds"))

    def _check_bins(self) -> None:
        if not isinstance(self.bins, int):
            edges = _parse_numbers(self.bins, "A histogram's edges")
            if len(edges) < 2 or any(low >= high for low, high in pairwise(edges)):
                raise HushlakeError("A histogram needs two or more edges, in rising order.")
            object.__setattr__(self, "bins", edges)
            object.__setattr__(self, "bounds", (edges[0], edges[-1]))
        if not 1 <= (self.bins if isinstance(self.bins, int) else len(self.bins) - 1) <= 1000:
            raise HushlakeError("A histogram has between 1 and 1000 bins.")

    def _check_bounds(self, bounds: tuple[float, ...]) -> None:
        if self.kind in ("count", "people", "distinct"):
            raise HushlakeError(f"{self.kind} takes no bounds on values.")
        if len(bounds) != 2 or not bounds[1] - bounds[0] > 1e-100:
            raise HushlakeError(
                f"The bounds of {self.kind} of {self.column} must be (low, high) with low below high."
            )
        object.__setattr__(self, "bounds", bounds)

    @property
    def label(self) -> str:
        return f"{self.kind} of {self.column}" if self.column else self.kind

    def edges(self, bounds: Bounds) -> tuple[float, ...]:
        if not isinstance(self.bins, int):
            return self.bins
        low, high = bounds
        return tuple(low + (high - low) * step / self.bins for step in range(self.bins + 1))

    def names(self, value: str, bounds: Bounds | None) -> list[str]:
        """Return the metric's column names in a release. `value` is the name of its input column."""
        if self.kind == "quantiles":
            return [f"p{100 * rank:.10g}_{value}" for rank in self.ranks]
        if self.kind == "histogram" and bounds:
            return [f"{value}_{low:.12g}_to_{high:.12g}" for low, high in pairwise(self.edges(bounds))]
        return [f"{self.kind}_{value}" if self.column else self.kind]


def _parse_numbers(values: Iterable[float | str], description: str) -> tuple[float, ...]:
    try:
        numbers = tuple(float(value) + 0.0 for value in values)
    except TypeError, ValueError, OverflowError:
        raise HushlakeError(f"{description} must be a list of numbers, not {values!r}.") from None
    if not all(math.isfinite(number) and abs(number) <= MAX_VALUE for number in numbers):
        raise HushlakeError(
            f"{description} must be finite and within ±9e15. Use a larger unit for the column."
        )
    return numbers


def count() -> Metric:
    """The number of rows."""
    return Metric("count")


def count_people() -> Metric:
    """The number of distinct people."""
    return Metric("people")


def count_distinct(column: str) -> Metric:
    """The number of distinct non-null values."""
    return Metric("distinct", column)


def sum(column: str, bounds: Bounds | None = None, *, per: str = "row") -> Metric:
    """The total. With `per="partition"`, `bounds` clamp a person's total there instead of each row."""
    return Metric("sum", column, bounds, per)


def mean(column: str, bounds: Bounds | None = None) -> Metric:
    """The mean of the rows that have a value."""
    return Metric("mean", column, bounds)


def variance(column: str, bounds: Bounds | None = None) -> Metric:
    """The population variance."""
    return Metric("variance", column, bounds)


def std(column: str, bounds: Bounds | None = None) -> Metric:
    """The population standard deviation."""
    return Metric("std", column, bounds)


def quantiles(column: str, ranks: Iterable[float] | float, bounds: Bounds | None = None) -> Metric:
    """The values at these ranks, from 0 to 1. More ranks cost nothing more."""
    return Metric(
        "quantiles", column, bounds, ranks=tuple(ranks) if isinstance(ranks, Iterable) else (ranks,)
    )


def median(column: str, bounds: Bounds | None = None) -> Metric:
    """The quantile at rank 0.5."""
    return quantiles(column, 0.5, bounds)


def histogram(column: str, bins: int | Iterable[float] = 10, bounds: Bounds | None = None) -> Metric:
    """Rows in each bin: `bins` is their number or their edges. The end bins take values beyond them."""
    return Metric("histogram", column, bounds, bins=tuple(bins) if isinstance(bins, Iterable) else int(bins))


_NUMBER = r"\s*[-+]?(?:[\d.]+(?:e[-+]?\d+)?|inf|nan)\s*"
_METRIC_PATTERN = re.compile(
    rf"\s*(?P<kind>[\w.]+)(?:\((?P<options>[^)]*)\))?\s*(?::(?P<column>.*?)(?::(?P<low>{_NUMBER}):(?P<high>{_NUMBER}))?)?",
    re.IGNORECASE | re.DOTALL,
)
_ALIASES = {"count_people": "people", "count_distinct": "distinct", "avg": "mean", "stddev": "std"}
_EXAMPLES = '"count", "sum:amount", "mean:amount:0:500", "p90:amount:0:500" or "histogram(20):amount:0:500"'


def parse_metric(text: str) -> Metric:
    """Read `kind[:column[:low:high]]`, such as "sum:amount:0:500".

    In addition to `KINDS`, it accepts `median`, `p90`, `quantiles(0.1,0.9)`, `partition_sum`,
    `histogram(20)` for equal bins and `histogram(0,10,50)` for edges.
    """
    match = _METRIC_PATTERN.fullmatch(text)
    if not match or re.search(rf"(?<!:):{_NUMBER}$|^$", match["column"] or "-"):
        raise HushlakeError(
            f"Cannot read the metric {text!r}. Give both bounds or neither, as in {_EXAMPLES}."
        )
    kind, column = match["kind"].lower(), match["column"]
    parsed_bounds = _parse_numbers((match["low"], match["high"]), "Bounds") if match["low"] else None
    bounds = (parsed_bounds[0], parsed_bounds[1]) if parsed_bounds else None
    options = (
        _parse_numbers(match["options"].split(","), f"The options of {kind}") if match["options"] else ()
    )
    if kind in ("quantile", "quantiles"):
        return quantiles(column, options or (0.25, 0.5, 0.75), bounds)
    if kind == "histogram":
        return histogram(column, options if len(options) > 1 else int(options[0]) if options else 10, bounds)
    if options:
        raise HushlakeError(f"{kind} takes nothing in brackets. Write a metric as in {_EXAMPLES}.")
    if kind == "median":
        return median(column, bounds)
    if re.fullmatch(r"p\d+(\.\d+)?", kind):
        return quantiles(column, round(float(kind[1:]) / 100, 12), bounds)
    if kind == "partition_sum":
        return sum(column, bounds, per="partition")
    return Metric(_ALIASES.get(kind, kind), column, bounds)
