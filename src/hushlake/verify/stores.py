"""The online store holds its groups' current records, and no raw value, wherever it runs."""

from collections.abc import Iterator
from datetime import UTC, datetime

import polars as pl

from hushlake.catalog.group_spec import Group
from hushlake.features.records import ARRIVAL, DELETED, to_record_keys
from hushlake.groups.history import GroupHistory, select_current_records
from hushlake.groups.online_sync import OnlineSync
from hushlake.verify.report import Finding, report_failed, report_passed, report_unchecked
from hushlake.verify.values import SensitiveValueMatcher
from hushlake.workspace.workspace import Workspace

_LONG_AGO = datetime(1, 1, 2, tzinfo=UTC)
"""When no record had expired."""


def check(workspace: Workspace, identifiers: SensitiveValueMatcher) -> Iterator[Finding]:
    with OnlineSync(workspace) as online:
        for name, config in workspace.config.groups.items():
            history = GroupHistory(Group.from_project(workspace, name))
            if config.online and history.table.rows:
                yield from _check_group(online, history, identifiers)
    if workspace.config.online_store:
        yield report_unchecked(
            "leaks", "online store", "It was asked for every known and every raw id, not listed whole."
        )


def _check_group(
    online: OnlineSync, history: GroupHistory, identifiers: SensitiveValueMatcher
) -> Iterator[Finding]:
    """A record goes from the journal to the history and the store, so those two are read after the store."""
    name, records = history.group.name, history.records
    checkpoint, expected = (
        online.get_checkpoint(name),
        select_current_records(history.scan(), records).collect(),
    )
    ids = to_record_keys(expected[records.id])
    actual = online.store.get_frame(records, ids, _LONG_AGO)
    raw = online.store.get_frame(records, identifiers.values, _LONG_AGO)[records.time].count()
    if raw := raw + sum(len(identifiers.find_in(cells)) for cells in actual if cells.dtype == pl.String):
        yield report_failed("leaks", name, f"The online store holds {raw:,} sensitive source values.")

    later = history.read_journal_rows()
    history.refresh()
    later.append(history.scan().filter(pl.col(ARRIVAL) >= checkpoint.arrivals).collect())
    is_synced = ~ids.is_in(pl.concat([to_record_keys(rows[records.id]) for rows in later]).implode())
    if checkpoint.version != history.version or checkpoint.filling != online.get_checkpoint(name).filling:
        is_synced &= False
    differences = (
        actual[column_name].alias("").ne_missing(expected[column_name].alias(""))
        for column_name in (records.time, *records.features)
    )
    is_mismatch = (
        pl.when(expected[DELETED])
        .then(actual[records.time].is_not_null())
        .otherwise(pl.any_horizontal(differences))
    )
    if mismatch_count := pl.select(is_mismatch & is_synced).to_series().sum():
        yield report_failed(
            "online", name, f"{mismatch_count:,} records are missing or differ from the group's history."
        )
    elif is_synced.any():
        yield report_passed("online", name, f"{is_synced.sum():,} records are what the group's history says.")
    if unsynced_count := (~is_synced).sum():
        yield report_unchecked(
            "online", name, f"{unsynced_count:,} records are on their way into the online store."
        )
