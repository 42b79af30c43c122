"""Erasure requests and their tombstones, kept in the lake so that every writer sees them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal, Self

import polars as pl

from hushlake.catalog.relations import list_cascading_references
from hushlake.catalog.retention import Retention
from hushlake.catalog.subjects import Subject, get_subject, is_generic_name
from hushlake.catalog.table_plan import ColumnPlan
from hushlake.catalog.table_state import TableState
from hushlake.config.tables import TableConfig
from hushlake.lake import CommitConflictError, compact, stage_row_removal
from hushlake.lake.formats import validate_format_version
from hushlake.pii.pseudonyms import Pseudonymiser
from hushlake.workspace.keys import derive_key
from hushlake.workspace.workspace import Workspace

VERSION = 2
"""Version 2 has the scopes' `origin` and `parts`, and the kind `key`."""
FOREVER = 2**63 - 1
TOMBSTONE_SCHEMA = pl.Schema({"slot": pl.Int64, "digest": pl.String, "until": pl.Int64})
"""`until` is in microseconds: rows up to that event time stay out."""
KEY_SEPARATOR = "\0"
"""Joins the column names, and the values, of a composite key."""
_MAX_CLOCK_SKEW = 3_600_000_000
_INITIAL_STATE: dict[str, Any] = {"version": VERSION, "slots": [], "requests": [], "finished": 0}


@dataclass(frozen=True)
class TombstoneScope:
    """Where tombstones apply, and how that column was masked when they were made."""

    table: str | None
    """None stands for every table but the `known` ones: those that get their first rows later."""
    column: str
    treatment: ColumnPlan
    kind: Literal["owner", "label", "mention", "key"] = "owner"
    """Whether a row with the value is the person's, is about one of their events, or only names them.

    A `key` is that of an erased row. It applies to the tables that reference it, whenever they are declared.
    """
    known: tuple[str, ...] = ()
    id: ColumnPlan | None = None
    """How the table's `id` was masked, by which single events have tombstones."""
    origin: str | None = None
    """Where `table` is None: the table whose person column this is. Version 0.1.0 did not record it."""
    parts: tuple[ColumnPlan, ...] = ()
    """For a `key`: how each of its columns was masked."""

    @classmethod
    def for_key(cls, table: str, key: Sequence[str], columns: Mapping[str, ColumnPlan]) -> Self:
        parts = tuple(columns[name] for name in key)
        return cls(table, KEY_SEPARATOR.join(key), parts[0], "key", parts=parts)

    @classmethod
    def for_fingerprints(cls, table: str) -> Self:
        """Return the scope of a database table's `_row`, which is a keyed hash of the whole row."""
        return cls.for_key(table, ["_row"], {"_row": ColumnPlan(None, None, "int", None, None, "keep")})

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        masked = {name: ColumnPlan(**state[name]) for name in ("treatment", "id") if state.get(name)}
        parts = tuple(ColumnPlan(**part) for part in state.get("parts", ()))
        return cls(**{**state, **masked, "known": tuple(state["known"]), "parts": parts})


@dataclass(frozen=True)
class TombstoneSnapshot:
    """What the row filter of one table reads from `Tombstones`. It is picklable, and never reads the lake."""

    count: int
    by_scope: dict[TombstoneScope, dict[str, int]]
    candidate_columns: Mapping[tuple[TombstoneScope, str], list[str]]
    clock_confirmed_at: int | None
    digest_key: bytes = field(repr=False)

    @property
    def digest(self) -> Pseudonymiser:
        return Pseudonymiser(self.digest_key, None)

    def load_by_scope(self) -> dict[TombstoneScope, dict[str, int]]:
        return self.by_scope

    def get_candidate_columns(self, scope: TombstoneScope, table: str) -> list[str]:
        return self.candidate_columns[scope, table]

    def get_retention(self, config: TableConfig, table_state: TableState) -> Retention:
        return Retention.from_state(config.retention, table_state, self.clock_confirmed_at)


class Tombstones:
    """A tombstone is a keyed digest of a stored value, so it joins to no copy of the lake."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._table = workspace, workspace.open_table("_erasures")
        self._by_scope: dict[TombstoneScope, dict[str, int]] | None = None

    def refresh(self) -> None:
        if self._table.refresh():
            self._by_scope = None

    @property
    def _state(self) -> dict[str, Any]:
        state = _INITIAL_STATE | self._table.state
        validate_format_version(self._table.uri, state["version"], VERSION)
        return state

    @property
    def count(self) -> int:
        """How many requests there have been."""
        return len(self._state["requests"])

    @property
    def unfinished(self) -> list[dict[str, Any]]:
        return list(self._state["requests"][self._state["finished"] :])

    @property
    def _digest_key(self) -> bytes:
        return derive_key(self._workspace.key, "tombstones")

    @cached_property
    def digest(self) -> Pseudonymiser:
        return Pseudonymiser(self._digest_key, None)

    def create_snapshot(self, table: str) -> TombstoneSnapshot:
        by_scope = self.load_by_scope()
        candidate_columns = {
            (scope, table): self.get_candidate_columns(scope, table)
            for scope in by_scope
            if scope.table is None or scope.kind == "key"
        }
        return TombstoneSnapshot(
            self.count, by_scope, candidate_columns, self._state.get("clock_confirmed_at"), self._digest_key
        )

    def load_by_scope(self) -> dict[TombstoneScope, dict[str, int]]:
        if self._by_scope is None:
            scopes = [TombstoneScope.from_state(scope_state) for scope_state in self._state["slots"]]
            rows = self._table.scan().collect() if scopes else pl.DataFrame(schema=TOMBSTONE_SCHEMA)
            rows = rows.with_columns(pl.col("until").replace(self.corrections))
            # Of two tombstones for one value, the later counts.
            self._by_scope = {
                scopes[part["slot"][0]]: dict(zip(part["digest"], part["until"], strict=True))
                for part in rows.sort("until").partition_by("slot")
            }
        return self._by_scope

    def get_candidate_columns(self, scope: TombstoneScope, table: str) -> list[str]:
        """For a `scope` with no table, return the columns of a later `table` that can hold its values, best
        first. For a `key`, return each foreign key of `table` that references it.
        """
        workspace = self._workspace
        if scope.kind == "key":
            return self._list_foreign_keys(scope, table)
        subject = get_subject(workspace, table)
        names = [scope.origin] if scope.origin else scope.known
        origins = [get_subject(workspace, name) for name in names if name in workspace.stored_tables]
        origins = [origin for origin in origins if scope.origin or origin.person == scope.column]
        origins = origins or [Subject(scope.column.casefold(), scope.column, False)]
        is_linked = any(subject.is_linked_to(origin, scope.treatment.pii) for origin in origins)
        if not is_linked and subject.name is not None:
            return []
        same_name = [] if is_generic_name(scope.column) else [scope.column]
        return [*same_name, *([subject.person] if subject.person else [])]

    def _list_foreign_keys(self, scope: TombstoneScope, table: str) -> list[str]:
        tables = self._workspace.config.tables
        if scope.table not in tables:
            return []
        # A column that was renamed since still has its source's name in `from`.
        sources = {name: column.source or name for name, column in tables[scope.table].columns.items()}
        return [
            KEY_SEPARATOR.join(reference.columns)
            for reference in list_cascading_references(self._workspace, table)
            if reference.target_table == scope.table
            and (
                KEY_SEPARATOR.join(reference.target_columns) == scope.column
                or [sources.get(name, name) for name in reference.target_columns]
                == [p.source for p in scope.parts]
            )
        ]

    def add(self, request: dict[str, Any], values: Mapping[TombstoneScope, Mapping[str, int]]) -> int:
        """Store a request and return its number. Once this commit lands, the erasure will happen."""
        while True:
            try:
                number = self._commit_request(request, values)
            except CommitConflictError:
                self.refresh()
            else:
                compact(self._table)
                return number

    def _commit_request(
        self, request: dict[str, Any], values: Mapping[TombstoneScope, Mapping[str, int]]
    ) -> int:
        state = self._state
        scopes = list(dict.fromkeys([*map(TombstoneScope.from_state, state["slots"]), *values]))
        rows = [pl.DataFrame(schema=TOMBSTONE_SCHEMA)]
        for scope, until in values.items():
            digests = self.digest(pl.Series("", list(until), pl.String))
            columns = {
                "slot": [scopes.index(scope)] * len(until),
                "digest": digests,
                "until": list(until.values()),
            }
            rows.append(pl.DataFrame(columns, TOMBSTONE_SCHEMA))
        requests = [*state["requests"], request | {"request": self.count + 1}]
        changed = {"version": VERSION, "slots": [asdict(scope) for scope in scopes], "requests": requests}
        file = self._table.stage(pl.concat(rows).sort("digest"))
        self._table.commit(state | changed, [file], schema=TOMBSTONE_SCHEMA)
        self._by_scope = None
        return len(requests)

    def remove(self, scope: TombstoneScope, values: pl.Series) -> None:
        """Delete the tombstones of `values`, or raise `CommitConflictError` if a request came in between."""
        slot = [*map(TombstoneScope.from_state, self._state["slots"])].index(scope)
        is_removed = (pl.col("slot") == slot) & pl.col("digest").is_in(self.digest(values).implode())
        change = stage_row_removal(self._table, is_removed)
        self._table.commit(self._state, change.add, change.remove)
        self._by_scope = None

    def get_retention(self, config: TableConfig, table_state: TableState) -> Retention:
        return Retention.from_state(config.retention, table_state, self._state.get("clock_confirmed_at"))

    def confirm_clock(self, now: int) -> None:
        """Store the confirmation here, since running writers poll this table."""
        self._table.commit(self._state | {"clock_confirmed_at": now}, schema=TOMBSTONE_SCHEMA)

    @property
    def corrections(self) -> dict[int, int]:
        """By the `until` of each request made under a clock that was ahead: the time that replaces it."""
        requests = self._state["requests"]
        return {
            _get_until(request): request["corrected_to"] for request in requests if "corrected_to" in request
        }

    def list_future_requests(self, now: int, *, is_confirmed: bool = False) -> list[int]:
        """Return the numbers of the requests that were made under a clock that was ahead.

        If `now` precedes the newest event that a request saw, the present clock may be behind instead.
        Version 0.1.0 did not record that event, so its requests need a confirmed clock.
        """
        return [
            request["request"]
            for request in self._state["requests"]
            if request.get("newest_event", 0 if is_confirmed else FOREVER) <= now
            and "corrected_to" not in request
            and _get_until(request) > now + _MAX_CLOCK_SKEW
        ]

    def correct_future_requests(self, now: int, *, is_confirmed: bool = False) -> None:
        """End those requests at `now`, which is after their true time, so that later events are stored."""
        while numbers := self.list_future_requests(now, is_confirmed=is_confirmed):
            requests = [
                request | {"corrected_to": now} if request["request"] in numbers else request
                for request in self._state["requests"]
            ]
            self._by_scope = None
            try:
                self._table.commit(self._state | {"requests": requests})
            except CommitConflictError:
                self.refresh()

    def mark_finished(self, count: int) -> None:
        while self._state["finished"] < count:
            try:
                self._table.commit(self._state | {"finished": count})
            except CommitConflictError:
                self.refresh()


def _get_until(request: Mapping[str, Any]) -> int:
    elapsed = datetime.fromisoformat(request["at"]) - datetime.fromtimestamp(0, UTC)
    return elapsed // timedelta(microseconds=1)
