"""The part of a query's epsilon that chooses and checks bounds."""

from collections.abc import Callable

from hushlake.dp.query import Query
from hushlake.errors import HushlakeError

ESTIMATION_SHARE, MAX_ESTIMATION_SHARE = 0.1, 0.4
"""The share of epsilon for estimating one missing bound, and the maximum for all of them."""
RETRY_SHARE, MAX_SHARE_WITH_RETRIES = 0.35, 0.65
"""The share of epsilon for retrying an estimate that saw too few people, and the maximum with all extras."""
PERSON_COUNT_SHARE = 0.1
"""The share of epsilon for counting people before a retry."""
_MIN_RETRY_PEOPLE = 2.5
"""The count, in multiples of its noise scale, below which a retry would not give a useful release."""
CHECK_SHARE = 0.005
"""The share of epsilon for measuring how much explicit bounds truncate."""
_SHARES = {
    None: (ESTIMATION_SHARE, MAX_ESTIMATION_SHARE, MAX_SHARE_WITH_RETRIES, CHECK_SHARE),
    "gaussian": (0.2, 0.5, 0.9, 0.05),
}
"""The default shares for each `Query.composition`. Under Gaussian composition a share costs its square."""
UNRELEASED_SHARE = 0.02
"""The share of epsilon for measuring how much lies in unreleased partitions, if any bound is chosen."""
COMPARISON_SHARE = 0.03
"""The share of epsilon for testing whether a chosen limit on rows changes averages."""


class EstimationBudget:
    """`estimate_count` estimates may each spend `estimate_epsilon`. Anything more must be reserved first."""

    def __init__(
        self, query: Query, epsilon: float, estimate_count: float, has_explicit_bounds: bool
    ) -> None:
        self._epsilon = epsilon
        is_default = query.bounds_share is None
        estimate_share, max_share, max_total_share, check_share = _SHARES[
            query.composition if is_default else None
        ]
        self._power = 2 if query.composition else 1
        share = min(estimate_share * estimate_count, max_share) + check_share
        share = share if query.bounds_share is None else float(query.bounds_share)
        if estimate_count and share < 2 * CHECK_SHARE:
            raise HushlakeError(
                "Choosing bounds needs a bounds_share of at least 0.01. Raise it, or give all bounds."
            )
        check_epsilon = epsilon * (check_share if estimate_count else share)
        self.estimate_epsilon = (epsilon * share - check_epsilon) / max(estimate_count, 1)
        self._extra_epsilon = epsilon * (max_total_share - share) if is_default else 0.0
        self.check_epsilon = (
            check_epsilon if query.metrics and (has_explicit_bounds or query.selects) else 0.0
        )
        """The epsilon for the checks after the values are measured."""
        if estimate_count and query.metrics and query.selects:
            self.check_epsilon += self.reserve_extra(epsilon * UNRELEASED_SHARE)
        self.spent = 0.0
        self.spent_share = 0.0
        """The share of the query's epsilon, or of its mu squared, that the estimates have taken."""

    @property
    def check_share(self) -> float:
        """The share of the query's epsilon, or of its mu squared, that the checks take."""
        return (self.check_epsilon / self._epsilon) ** self._power

    def spend(self, epsilon: float) -> float:
        """Record one `epsilon`-private step, and return `epsilon`."""
        self.spent_share += (epsilon / self._epsilon) ** self._power
        self.spent += epsilon
        return epsilon

    def reserve_extra(self, epsilon: float) -> float:
        """Reserve and return `epsilon` for an optional estimate, or return 0 if too little remains."""
        if epsilon > self._extra_epsilon:
            return 0
        self._extra_epsilon -= epsilon
        return epsilon

    def reserve_retry(self, estimate_person_count: Callable[[float], float] | None) -> float:
        """Reserve and return the epsilon for a more accurate estimate, or 0 if a retry would not help.

        If `estimate_person_count` is set, it is called first with a small epsilon, so that a table with very
        few people does not pay for the retry.
        """
        min_epsilon, count_epsilon = 1.5 * self.estimate_epsilon, PERSON_COUNT_SHARE * self._epsilon
        if estimate_person_count and self._extra_epsilon - count_epsilon >= min_epsilon:
            person_count = estimate_person_count(self.spend(self.reserve_extra(count_epsilon)))
            if person_count * count_epsilon < _MIN_RETRY_PEOPLE:
                return 0
        epsilon = min(self._extra_epsilon, RETRY_SHARE * self._epsilon)
        return 0 if epsilon < min_epsilon else self.reserve_extra(epsilon)
