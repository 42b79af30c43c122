"""The audit log: who did what and when, and what was refused. It never holds a raw value."""

import getpass
import hmac
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from hushlake.errors import HushlakeError, UnavailableError
from hushlake.lake.hash_chain import HashChain, VerificationResult
from hushlake.workspace.keys import derive_key

if TYPE_CHECKING:
    from hushlake.workspace.workspace import Workspace

_SECRET_DETAILS = ("query", "value")
"""What a user typed. Only a keyed digest is kept, which shows when the same thing was asked twice."""
_QUOTED = re.compile(r"""(?<!\w)(['"])(.*?)\1(?!\w)""", re.DOTALL)
TABLE_SEPARATOR = ", "
_FIELDS = ("who", "action", "outcome", "table")
_SCHEMA = {"n": pl.Int64, "at": pl.String, **dict.fromkeys((*_FIELDS, "details"), pl.String)}
_actor: ContextVar[str | None] = ContextVar("actor", default=None)


def record(
    workspace: Workspace,
    action: str,
    who: str | None = None,
    outcome: Literal["ok", "refused"] = "ok",
    **details: Any,
) -> None:
    """Append an entry. `details` hold names and counts; pass what a user typed as `query` or `value`."""
    key = _get_audit_key(workspace)
    if key is None and outcome == "ok" and not _open_chain(workspace, None).has_head:
        key = derive_key(workspace.key, "audit")  # Only a forged log starts with a job that has no seal.
    for name in _SECRET_DETAILS:
        if details.get(name) is not None:
            user_input = str(details[name]).encode(errors="replace")
            details[name] = key and hmac.digest(key, b"typed " + user_input, "sha256")[:8].hex()
    at = datetime.now(UTC).isoformat(timespec="milliseconds")
    entry = {"at": at, "who": who or get_actor(), "action": action, "outcome": outcome}
    # Stored now, because a model or a release can later be moved to another table, or removed.
    if details.get("table") is None:
        details["tables"] = details.get("tables") or _get_tables(workspace, details) or None
    present_details = {name: value for name, value in details.items() if value is not None}
    _open_chain(workspace, key).append(entry | {"details": present_details})


@contextmanager
def record_outcome(workspace: Workspace, action: str, **details: Any) -> Iterator[dict[str, Any]]:
    """Record the block as done or refused. It can add details to the dict that it is given."""
    try:
        yield details
    except (HushlakeError, OSError) as error:
        record_error(workspace, action, error, **details)
        raise
    record(workspace, action, **details)


@contextmanager
def record_if_refused(workspace: Workspace, action: str, **details: Any) -> Iterator[None]:
    """Record the block only if it is refused."""
    try:
        yield
    except (HushlakeError, OSError) as error:
        record_error(workspace, action, error, **details)
        raise


def record_error(workspace: Workspace, action: str, error: Exception, **details: Any) -> None:
    """Record a refusal. An error message can quote user input, so only declared names are kept from it."""
    names = get_declared_names(workspace)
    if isinstance(error, OSError):
        reason = error.strerror
    elif any(name in details for name in _SECRET_DETAILS):
        reason = "unavailable" if isinstance(error, UnavailableError) else "not a valid request"
    else:
        first_line = str(error).partition("\n")[0]
        reason = _QUOTED.sub(lambda quoted: quoted[0] if quoted[2] in names else "…", first_line)
    for name in ("table", "model", "release", "column"):
        if details.get(name) not in names:
            details.pop(name, None)
    details["releases"] = [name for name in details.get("releases") or () if name in names] or None
    # A log that cannot be written must not hide why the job stopped.
    with suppress(UnavailableError, OSError):
        record(workspace, action, outcome="refused", **details, reason=reason)


def get_declared_names(workspace: Workspace) -> set[str]:
    config = workspace.config
    columns = (column for table in config.tables.values() for column in table.columns)
    return {*config.tables, *config.groups, *config.models, *config.releases, *config.features, *columns}


@contextmanager
def set_actor(who: str) -> Iterator[None]:
    """Attribute the entries that this thread or task records inside the block to `who`."""
    before = _actor.set(who)
    try:
        yield
    finally:
        _actor.reset(before)


def get_actor() -> str:
    try:
        return _actor.get() or getpass.getuser()
    except KeyError, OSError:  # A container's user often has no name.
        return f"uid {os.getuid()}"


def list_entries(
    workspace: Workspace,
    *,
    action: str | None = None,
    who: str | None = None,
    outcome: str | None = None,
    table: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    limit: int | None = None,
) -> pl.DataFrame:
    """`n`, `at`, `who`, `action`, `outcome`, `table` and `details` as JSON, oldest first.

    An entry's `table` lists every table that it concerns, separated by ", ". `limit` keeps the newest.
    Times without a zone are UTC, and `until` is exclusive.
    """
    matching = filter_entries(
        read_entries(workspace),
        who=who,
        action=action,
        outcome=outcome,
        table=table,
        since=since,
        until=until,
    )
    return matching if limit is None else matching.tail(min(limit, matching.height))


def read_entries(workspace: Workspace) -> pl.DataFrame:
    rows, tables_by_request = [], dict[str, list[str]]()
    for entry in _open_chain(workspace, None).read_entries():
        details = entry["details"] if isinstance(entry.get("details"), dict) else {}
        # Entries of release 0.1.0 have no `tables`.
        tables = _as_names(details.pop("table", None) or details.pop("tables", None))
        tables = tables or _get_tables(workspace, details)
        if "request" in details:  # An `erase` entry concerns the tables of its `forget` entry.
            request = str(details["request"])
            tables = tables_by_request[request] = tables or tables_by_request.get(request, [])
        entry["table"] = TABLE_SEPARATOR.join(tables) or None
        details |= {} if entry["sealed"] else {"made_without_key": True}
        texts = (None if entry.get(name) is None else str(entry[name]) for name in ("at", *_FIELDS))
        rows.append((entry["n"], *texts, json.dumps(details)))
    at = pl.col("at").str.to_datetime(
        "%Y-%m-%dT%H:%M:%S%.f%:z", time_unit="us", time_zone="UTC", strict=False
    )
    return pl.DataFrame(rows, _SCHEMA, orient="row").with_columns(at)


def filter_entries(
    log: pl.DataFrame,
    *,
    table: str | None,
    since: datetime | None,
    until: datetime | None,
    **expected: str | None,
) -> pl.DataFrame:
    """Keep the entries that match every filter that is not None. `expected` holds values by column."""
    conditions = [pl.col(name) == _as_utf8(value) for name, value in expected.items() if value is not None]
    if table is not None:
        conditions.append(pl.col("table").str.split(TABLE_SEPARATOR).list.contains(_as_utf8(table)))
    if since:
        conditions.append(pl.col("at").dt.epoch("us") >= _to_epoch_microseconds(since))
    if until:
        conditions.append(pl.col("at").dt.epoch("us") < _to_epoch_microseconds(until))
    return log.filter(*conditions) if conditions else log


def _get_tables(workspace: Workspace, details: Mapping[str, Any]) -> list[str]:
    """Return the tables behind an entry's releases, its model, or its erasure's row counts."""
    config, tables = workspace.config, list[str]()
    if isinstance(row_counts := details.get("rows"), dict):
        tables += [name for name, count in row_counts.items() if count] or row_counts
    with suppress(HushlakeError, OSError):  # The job itself reports an invalid declaration.
        for name in _as_names(details.get("releases") or details.get("release")):
            if release := config.releases.get(name):
                tables += [workspace.resolve_table_name(release.table), *release.lookup]
        if (model := details.get("model")) and str(model) in config.models:
            from hushlake.workspace.feature_sets import resolve_model_table  # The SQL parser is slow to load.

            tables.append(resolve_model_table(workspace, model))
    return sorted(set(tables))


def _as_names(value: object) -> list[str]:
    """Accept any JSON value, since a tampered log must still be listed."""
    return list(map(str, value)) if isinstance(value, list) else [str(value)] if value else []


def _as_utf8(text: str) -> str:
    return text.encode(errors="replace").decode()


def check(workspace: Workspace, anchor: str | None = None) -> VerificationResult:
    """Find edited, removed and reordered entries. `anchor` is that of an earlier check."""
    workspace.load_owner_key()
    keyed = bool(workspace.open_table("_keys").state)
    chain = _open_chain(workspace, derive_key(workspace.key, "audit") if keyed else None)
    result = chain.verify(anchor)
    # Anyone can write a chain without seals, which the next job would then vouch for.
    first = next((entry for entry in chain.read_entries() if entry.get("outcome") != "refused"), None)
    if keyed and first and not first["sealed"]:
        result.problems.append(f"Entry {first['n']} tells of a job but has no seal: the log was rewritten.")
    if not result.entries and any(workspace.open_table(name).rows for name in workspace.config.tables):
        result.problems.append("The lake has rows, but the audit log is missing or empty.")
    return result


def _open_chain(workspace: Workspace, key: bytes | None) -> HashChain:
    return HashChain(workspace.local_directory / "audit", key)


def _get_audit_key(workspace: Workspace) -> bytes | None:
    """None where the key is missing or wrong, since that refusal must be logged too."""
    try:
        key = workspace.get_existing_key()
    except HushlakeError, OSError:
        return None
    return key and derive_key(key, "audit")


def _to_epoch_microseconds(time: datetime) -> int:
    """Return microseconds since 1970. `astimezone` would overflow for the years 1 and 9999."""
    zoned = time if time.tzinfo else time.replace(tzinfo=UTC)
    return (zoned - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)
