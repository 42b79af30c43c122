"""`release`: answer the releases that hushlake.toml declares, on the project's ledger."""

from collections.abc import Sequence
from functools import cache, partial

import polars as pl

from hushlake import dp
from hushlake.errors import HushlakeError
from hushlake.lake import retry_on_purged_file
from hushlake.maintenance.completion import audit_read_job
from hushlake.releases.budget import audit_charge, open_ledger
from hushlake.releases.costs import Quota
from hushlake.releases.declared import DeclaredReleases, ReleasePart, add_release_context
from hushlake.releases.ledger import Ledger, Published
from hushlake.releases.matching import ReleaseRequest
from hushlake.releases.periods import Period
from hushlake.releases.table_source import (
    ProjectTable,
    summarize_spending,
    validate_source_loaded,
)
from hushlake.storage.visibility import VisibleRows
from hushlake.workspace.workspace import Workspace


def release(
    workspace: Workspace,
    names: Sequence[str],
    *,
    refresh: bool = False,
    period: str | None = None,
    epsilon: float | None = None,
    quota: Quota | None = None,
) -> list[Published]:
    """Each release, and each closed period of a report. What is new is paid for at once, or refused.

    `period` picks one, such as "2026-03". Releases with a weight share what the others leave of `epsilon`.
    `quota` applies to a `refresh` only: the first answer to a declared release is the owner's own plan.
    """
    declared_names = sorted(workspace.config.releases.keys() & set(names))
    with audit_read_job(
        workspace, "release", release=names[0] if len(names) == 1 else None, releases=declared_names or None
    ) as entry:
        published = _release(workspace, names, refresh, period, epsilon, quota)
        entry |= summarize_spending(published)
    return published


@retry_on_purged_file
def _release(
    workspace: Workspace,
    names: Sequence[str],
    refresh: bool,
    period: str | None,
    epsilon: float | None,
    quota: Quota | None,
) -> list[Published]:
    ledger = open_ledger(workspace, workspace.key, quota)
    parts, stored, requests = _plan_release(workspace, ledger, names, refresh, period, epsilon)
    on_charge = partial(audit_charge, workspace, releases=sorted({name for name, _ in requests}))
    stored |= zip(requests, ledger.answer(list(requests.values()), on_charge), strict=True)
    return [stored[part] for part in parts]


def compute_charge(workspace: Workspace, name: str, period: str | None, refresh: bool) -> dp.Cost:
    """Return what `release` would charge now, for all unreleased periods and `partitions_from` too."""
    ledger = open_ledger(workspace, workspace.key)
    _, _, requests = _plan_release(workspace, ledger, [name], refresh, period, None)
    return ledger.compute_charge(list(requests.values()))


def _plan_release(
    workspace: Workspace,
    ledger: Ledger,
    names: Sequence[str],
    refresh: bool,
    period: str | None,
    epsilon: float | None,
) -> tuple[list[ReleasePart], dict[ReleasePart, Published], dict[ReleasePart, ReleaseRequest]]:
    """Return the requested parts, the answers stored under their names, and the requests for the rest."""
    declared, quota = DeclaredReleases(workspace, names, epsilon), ledger.limits.quota
    requested_parts = [
        (name, release_period)
        for name in declared.names
        for release_period in declared.list_periods(name, period, refresh)
    ]
    stored_answers: dict[ReleasePart, Published] = {}
    requests: dict[ReleasePart, ReleaseRequest] = {}
    check_loaded = cache(lambda table: validate_source_loaded(workspace, table))

    def plan(part: ReleasePart, chain: tuple[str, ...]) -> None:
        name, should_refresh = part[0], refresh and part in requested_parts
        if name in chain:
            raise HushlakeError(
                f"Release {name!r} takes its partitions from itself. Remove a partitions_from."
            )
        if part in stored_answers or part in requests:
            return
        config = declared.get_config(name)
        if not should_refresh and (stored := ledger.find_declared_answer(*part, config.text)):
            stored_answers[part] = stored
            return
        if part[1]:  # before the rows are opened, so that they are at least as new
            for table in (config.table, *config.lookup):
                check_loaded(workspace.resolve_table_name(table))
            VisibleRows(workspace, workspace.resolve_table_name(config.table)).validate_period(
                part[1].label, part[1].start
            )
        keys: dp.Release | int | None = None
        if source := declared.get_partition_source(part):
            plan(source, (*chain, name))
            keys = stored_answers[source] if source in stored_answers else list(requests).index(source)
        requests[part] = declared.build_request(
            part, keys, should_refresh, quota.role if quota and should_refresh else None
        )

    for part in requested_parts:
        plan(part, ())
    return requested_parts, stored_answers, requests


def estimate_noise(
    workspace: Workspace, names: Sequence[str], epsilon: float | None = None
) -> dict[str, pl.DataFrame]:
    """The noise that each release would get. No row is read and nothing is spent."""
    declared, noise_tables = DeclaredReleases(workspace, names, epsilon), {}
    for name in declared.names:
        validated = declared.get_validated(name)
        with add_release_context(name):
            noise_tables[name] = validated.build_table(validated.query.cost).dry_run(validated.query)
    return noise_tables


def compute_true_values(workspace: Workspace, published: Published) -> pl.DataFrame:
    """NOT PRIVATE: the exact values behind a declared release, from the rows as they are now."""
    declared = DeclaredReleases(workspace, [str(published.name)], None)
    rows, lookups = declared.get_inputs(str(published.name))
    period = Period.parse(published.period) if published.period else None
    return ProjectTable(rows, dp.Budget(1), lookups, period).true_values(published)
