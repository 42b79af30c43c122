"""The releases that hushlake.toml declares: their periods, queries and costs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from fractions import Fraction
from functools import cache
from typing import Any

import polars as pl

from hushlake import dp
from hushlake.config.releases import ReleaseConfig
from hushlake.dp.composition import assign_share
from hushlake.dp.cost_allocation import allocate_costs
from hushlake.dp.joint_costs import can_share_cost, share_costs
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.releases.budget import get_lifetime_budget, open_ledger
from hushlake.releases.matching import ReleaseRequest
from hushlake.releases.periods import Period, iter_closed_periods
from hushlake.releases.table_source import (
    ProjectTable,
    ReleaseInput,
    create_request,
)
from hushlake.workspace.workspace import Workspace

ReleasePart = tuple[str, Period | None]
"""A release, or one period of a report."""


@dataclass(frozen=True)
class ValidatedRelease:
    """A validated release, whose query has its final cost."""

    query: dp.Query
    rows: ReleaseInput
    lookups: list[ReleaseInput]
    pool: str | None = None
    """Set if the report's first `pool_period_count` periods share the query's joint cost."""
    pool_period_count: int = 0

    def build_table(self, cost: dp.Cost, period: Period | None = None) -> ProjectTable:
        return ProjectTable(self.rows, dp.Budget(cost.epsilon, cost.delta), self.lookups, period)

    def infer_key_types(self) -> list[pl.DataType]:
        """Return the types of the `by` keys, by running the query on an empty table."""
        schema, budget = self.build_table(self.query.cost).schema, dp.Budget(1)
        empty = dp.PrivateTable(pl.DataFrame(schema=schema), self.rows.person, budget, self.rows.timezone)
        empty_release = empty.aggregate(self.query.by, public_partitions=[], max_contributions=1)
        return empty_release.table.dtypes[: len(self.query.by)]


class DeclaredReleases:
    """The releases that one command names."""

    def __init__(self, workspace: Workspace, names: Sequence[str], epsilon: float | None) -> None:
        self._workspace, self._epsilon = workspace, epsilon
        self.names = list(dict.fromkeys(names))
        self._get_separate = cache(self._validate)
        self._get_weighted = cache(self._share_weighted_costs)
        self.get_validated = cache(self._choose_cost)
        self._rows = cache(lambda table: ReleaseInput.from_project(workspace, table))
        explicit_epsilon = sum(dp.Cost(self.get_config(name).epsilon or 0).epsilon for name in self.names)
        self._shared_epsilon = dp.Cost(0 if epsilon is None else epsilon).epsilon - explicit_epsilon
        if epsilon is not None and self._shared_epsilon < 0:
            raise dp.BudgetExceeded(
                f"These releases cost epsilon {float(explicit_epsilon):g}, which is over {epsilon:g}."
            )

    def get_config(self, name: str) -> ReleaseConfig:
        if name not in self._workspace.config.releases:
            raise build_unknown_name_error("release", name, self._workspace.config.releases)
        return self._workspace.config.releases[name]

    def list_periods(self, name: str, period_label: str | None, refresh: bool) -> Sequence[Period | None]:
        config = self.get_config(name)
        if not config.every or not config.start:
            if period_label:
                raise HushlakeError(
                    f"Release {name!r} does not recur. Leave out --period, or give it `every`."
                )
            return [None]
        table = self._workspace.config.tables[self._workspace.resolve_table_name(config.table)]
        first, wait = (
            Period.from_date(config.start, config.every),
            table.lateness if config.wait is None else config.wait,
        )
        closed = {
            period.label: period for period in iter_closed_periods(first, config.end, table.timezone, wait)
        }
        if not closed:
            raise HushlakeError(f"No {config.every} of {name!r} has closed yet. The first is {first.label}.")
        if period_label in closed:
            return [closed[period_label]]
        if period_label or refresh:
            raise HushlakeError(
                f"Name one closed {config.every} of {name!r} with --period, "
                f"from {first.label} to {max(closed)}."
            )
        return list(closed.values())

    def get_partition_source(self, part: ReleasePart) -> ReleasePart | None:
        """The release that supplies this one's partitions."""
        config = self.get_config(part[0])
        if config.partitions_from is None:
            return None
        other = self.get_config(config.partitions_from)
        if len(other.by) != len(config.by) or other.every not in (None, config.every):
            raise HushlakeError(
                f"Release {part[0]!r} takes its partitions from {config.partitions_from!r}, which must have "
                "as many keys in `by`, and the same `every` or none."
            )
        return config.partitions_from, part[1] if other.every else None

    def get_inputs(self, name: str) -> tuple[ReleaseInput, list[ReleaseInput]]:
        config = self.get_config(name)
        return self._rows(config.table), [self._rows(table) for table in config.lookup]

    def _choose_cost(self, name: str) -> ValidatedRelease:
        """Return the release at its joint cost, if it is known in advance and that is less noisy."""
        config, separate = self.get_config(name), self._get_separate(name)
        if config.weight:
            return replace(separate, query=self._get_weighted().get(name, separate.query))
        if not (config.end and config.budget == "lifetime" and self._can_share_cost(name)):
            return separate
        ledger = open_ledger(self._workspace, self._workspace.key)
        pool, first_entry = ledger.find_pool(name, f"{config.start} {config.text}")
        balance = ledger.limits.get_balance(ledger.entries)
        is_prepaid = first_entry and first_entry.pool and first_entry.period
        if (balance.gaussian_total or first_entry) and not is_prepaid:
            return separate
        period_count = (
            int(first_entry.pool_cost.epsilon / separate.query.cost.epsilon)
            if first_entry
            else _count_periods(config, config.end)
        )
        if shared := self._share_costs([name], period_count).get(name):
            assert shared.joint_cost
            is_funded = (
                shared.joint_cost.epsilon == first_entry.pool_cost.epsilon
                if first_entry
                else shared.joint_cost.fits(balance.remaining)
            )
            if is_funded and first_entry:  # The default delta follows the budget, which may have been edited.
                cost = first_entry.pool_cost
                query = shared.replace(delta=None, joint_cost=cost)
                shared = assign_share(query, cost, Fraction(1, period_count))
            if is_funded:
                return replace(separate, query=shared, pool=pool, pool_period_count=period_count)
        return separate

    def _can_share_cost(self, name: str) -> bool:
        config = self.get_config(name)
        is_allowed = can_share_cost(dp.Query(metrics="count", noise=config.noise, delta=config.delta))
        return is_allowed and bool(self._get_budget(config).total.delta)

    def _share_weighted_costs(self) -> dict[str, dp.Query]:
        names = [name for name in self.names if self.get_config(name).weight and self._can_share_cost(name)]
        if not names or (budget := get_lifetime_budget(self._workspace)).composition == "basic":
            return self._share_costs(names, 1)
        queries = [self._get_separate(name).query for name in names]
        epsilon = sum(query.cost.epsilon for query in queries)
        weighted = [
            query.replace(epsilon=None, delta=self.get_config(name).delta, weight=query.epsilon)
            for name, query in zip(names, queries, strict=True)
        ]
        return dict(zip(names, allocate_costs(weighted, budget, epsilon, None), strict=True))

    def _share_costs(self, names: list[str], repeat_count: int) -> dict[str, dp.Query]:
        releases = [self._get_separate(name) for name in names]
        tables = [release.build_table(release.query.cost) for release in releases]
        shared = share_costs(
            [release.query for release in releases],
            [self._validate(name, "gaussian").query for name in names],
            lambda index, query: tables[index].estimate_log_noise(query),
            repeat_count,
        )
        return dict(zip(names, shared, strict=True)) if shared else {}

    def _validate(self, name: str, noise: str | None = None) -> ValidatedRelease:
        config = self.get_config(name)
        settings: dict[str, Any] = config.query | {
            "noise": noise or config.noise,
            "weight": None,
            "epsilon": config.epsilon or self._compute_epsilon_share(name),
        }
        if config.partitions_from:
            settings["public_partitions"] = []
        with add_release_context(name):
            unpriced = ValidatedRelease(dp.Query(**settings), *self.get_inputs(name))
            table = ProjectTable(unpriced.rows, self._get_budget(config), unpriced.lookups)
            (query,) = table.check([unpriced.query])
        return ValidatedRelease(query, unpriced.rows, unpriced.lookups)

    def _get_budget(self, config: ReleaseConfig) -> dp.Budget:
        if config.budget == "lifetime":
            return get_lifetime_budget(self._workspace)
        if (budget := self._workspace.config.period_budget) is None:
            raise HushlakeError(
                'budget = "period" needs a line at the top of hushlake.toml, such as '
                'period_budget = { every = "month", epsilon = 1, delta = 1e-6 }.'
            )
        return dp.Budget(budget.epsilon, budget.delta)

    def _compute_epsilon_share(self, name: str) -> Fraction:
        weights = {
            release_name: Fraction(str(self.get_config(release_name).weight or 0))
            for release_name in self.names
        }
        if self._shared_epsilon <= 0 or name not in weights:
            raise HushlakeError(
                f"Release {name!r} has a weight. Name it with the others, "
                "and give what they share with --epsilon."
            )
        return self._shared_epsilon * weights[name] / sum(weights.values())

    def build_request(
        self, part: ReleasePart, keys: dp.Release | int | None, refresh: bool, role: str | None
    ) -> ReleaseRequest:
        """Build the ledger request for `part`.

        `keys` is the release that supplies the partitions, or its index among the preceding requests.
        """
        name, period = part
        config, validated = self.get_config(name), self.get_validated(name)
        if period and (refresh or _count_periods(config, period.start) > validated.pool_period_count):
            validated = self._get_separate(name)
        with add_release_context(name):
            table = validated.build_table(validated.query.cost, period)
            # A mismatch must show now: later, its message would quote a key that has not been paid for.
            if keys is not None and config.partitions_from:
                types = (
                    self.get_validated(config.partitions_from).infer_key_types()
                    if isinstance(keys, int)
                    else keys.table.dtypes[: len(keys.keys)]
                )
                if types != validated.infer_key_types():
                    raise HushlakeError(
                        f"Its keys must have the types of those of {config.partitions_from!r}."
                    )

        def draw(earlier: Sequence[dp.Release]) -> dp.Release:
            query = validated.query
            if keys is not None:
                query = query.replace(public_partitions=earlier[keys] if isinstance(keys, int) else keys)
            table.budget = dp.Budget(query.cost.epsilon, query.cost.delta)
            with add_release_context(name):
                return table.run([query])[0]

        other = config.partitions_from and self.get_config(config.partitions_from).text
        return create_request(
            validated.query,
            validated.rows,
            validated.lookups,
            context={"period": period.label if period else None, "keys": other},
            draw=draw,
            refresh=refresh,
            role=role,
            name=name,
            declaration=config.text,
            period=period,
            pool=validated.pool,
            per_period=config.budget == "period",
        )


def _count_periods(config: ReleaseConfig, last_day: date) -> int:
    """Return the number of periods of a report up to the one that contains `last_day`."""
    assert config.start and config.every
    return Period.from_date(config.start, config.every).count_until(last_day)


@contextmanager
def add_release_context(name: str) -> Iterator[None]:
    try:
        yield
    except HushlakeError as error:
        raise type(error)(f"In [releases.{name}]: {error}") from None
