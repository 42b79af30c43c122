"""A project's table as a release may read it, on the project's ledger."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from sqlglot import exp

from hushlake import dp
from hushlake.catalog.table_plan import ColumnPlan, get_stored_columns
from hushlake.catalog.table_state import get_table_state
from hushlake.catalog.tombstones import Tombstones
from hushlake.dp.composition import GaussianCost
from hushlake.dp.cost import Amount
from hushlake.errors import HushlakeError, UnavailableError
from hushlake.releases.costs import cost_to_dict
from hushlake.releases.ledger import Published
from hushlake.releases.matching import ReleaseRequest
from hushlake.releases.periods import Period
from hushlake.releases.query_key import (
    describe_spelling,
    find_term_columns,
    iter_terms,
    normalize_question,
    parse_term,
)
from hushlake.sources.files.checkpoints import FileCheckpoints
from hushlake.sources.files.reader import list_source_files
from hushlake.storage.journal_checkpoints import list_uncommitted_batches, read_table_segments
from hushlake.storage.upsert.overlay import apply_uncommitted_changes
from hushlake.storage.visibility import VisibleRows
from hushlake.storage.writer import load_unedited_plan
from hushlake.tables import select_column
from hushlake.transform.row_filter import TOKEN, RowFilter
from hushlake.workspace.workspace import Workspace

_COMPARISONS = (exp.EQ, exp.NEQ, exp.In, exp.Like, exp.ILike)


@dataclass(frozen=True)
class ReleaseInput:
    """One version of a table, without the arrival and position columns, which depend on other rows."""

    table: str
    frame: pl.LazyFrame
    person: str
    time: str | None
    timezone: str
    columns: Mapping[str, ColumnPlan]

    @classmethod
    def from_project(cls, workspace: Workspace, name: str | None) -> ReleaseInput:
        name = workspace.resolve_table_name(name)
        config = workspace.get_table_config(name)
        if config.person is None:
            raise HushlakeError(
                f'A release must know whom to protect. In [tables.{name}], set person = "COLUMN".'
            )
        frame, columns = read_release_rows(workspace, name)
        return cls(name, frame, config.person, config.time, config.timezone, columns)

    @classmethod
    def describe(cls, workspace: Workspace, name: str) -> ReleaseInput | None:
        """The table without its rows, or None if it cannot be asked a question."""
        config, columns = (
            workspace.config.tables[name],
            get_stored_columns(get_table_state(workspace.open_table(name))),
        )
        if not (config.person and columns):
            return None
        return cls(name, pl.LazyFrame(), config.person, config.time, config.timezone, columns)

    def filter_period(self, period: Period | None) -> pl.LazyFrame:
        if period is None:
            return self.frame
        if self.time is None or self.time not in self.columns:
            raise HushlakeError(
                f"A report for each {period.every} needs the event's time. "
                f'In [tables.{self.table}], set time = "COLUMN".'
            )
        day = select_column(self.time)
        if self.columns[self.time].type == "timestamp":
            day = day.dt.convert_time_zone(self.timezone).dt.date()
        return self.frame.filter(day.is_between(period.start, period.next.start, closed="left"))


def read_release_rows(workspace: Workspace, name: str) -> tuple[pl.LazyFrame, Mapping[str, ColumnPlan]]:
    """Return the visible rows of a table, with only its own columns, and the plans of those."""
    config = workspace.get_table_config(name)
    segments = read_table_segments(workspace, name)
    stored = workspace.open_loaded_table(name)
    columns = load_unedited_plan(workspace, name, get_table_state(stored)).columns
    visible = VisibleRows(workspace, name, stored)
    visible.validate_clock()
    rows, state = visible.scan(), get_table_state(stored)
    # A stopped server's journal holds acknowledged events, which a stored answer would never include.
    if batches := list_uncommitted_batches(segments, state):
        row_filter = RowFilter(Tombstones(workspace), name, config, get_stored_columns(state), state)
        events = pl.concat(
            [row_filter.filter_journal_batch(batch).events for batch in batches], how="diagonal"
        )
        if state.upsert_id and events.height:
            rows = visible.remove_expired(apply_uncommitted_changes(workspace, name, stored, rows, events))
        else:
            rows = pl.concat([rows, visible.remove_expired(events.lazy())], how="diagonal")
    frame = rows.select(select_column(column_name) for column_name in columns if column_name in stored.schema)
    return frame, columns


def describe_unreadable_column(table: str, name: str, plan: ColumnPlan) -> str | None:
    """Return the error message for a column whose values masking removed, or None for any other."""
    if plan.action_name not in ("redact", "label", "drop"):
        return None
    return (
        f"A release cannot read column {name!r}, of which {plan.action!r} leaves nothing. Set its action to "
        f'"keep", "generalise" or "pseudonym" in [tables.{table}.columns], then run '
        f"`hushlake rebuild {table}`."
    )


def validate_source_loaded(workspace: Workspace, table: str) -> None:
    """Raise if the source of `table` has unloaded files: a period is computed once and stored permanently."""
    try:
        files = list_source_files(workspace, table)
    except UnavailableError:
        raise
    except HushlakeError:
        return  # The source is gone, or on another machine, so the lake is all there is.
    checkpoints = FileCheckpoints(workspace.key, get_table_state(workspace.open_loaded_table(table)).files)
    if checkpoints.scan(files).pending_files:  # Analysts see this message, so it gives no count.
        raise HushlakeError(
            f"Table {table!r} has new or grown files that are not loaded, and a period "
            "is computed only once. Run `hushlake run` first. Nothing was spent."
        )


class ProjectTable(dp.PrivateTable):
    """A private table that rejects queries on columns whose values were removed by masking."""

    def __init__(
        self,
        rows: ReleaseInput,
        budget: dp.Accountant,
        lookups: Sequence[ReleaseInput] = (),
        period: Period | None = None,
    ) -> None:
        super().__init__(rows.filter_period(period), rows.person, budget, rows.timezone)
        self._column_plans = {name: (rows.table, column_plan) for name, column_plan in rows.columns.items()}
        for other in lookups:
            person_plan, lookup_person_plan = rows.columns[rows.person], other.columns[other.person]
            if person_plan.action != lookup_person_plan.action or (
                person_plan.action_name != "keep" and person_plan.pii != lookup_person_plan.pii
            ):
                raise HushlakeError(
                    f"Tables {rows.table!r} and {other.table!r} mask their person differently, so no row "
                    "would match. Give both columns the same action and pii, then run `hushlake rebuild`."
                )
            vars(self).update(vars(self.lookup(other.frame, other.person)))
            self._column_plans = {
                name: (other.table, column_plan) for name, column_plan in other.columns.items()
            } | self._column_plans

    def check(
        self, queries: Iterable[dp.Query], *, epsilon: Amount | None = None, delta: Amount | None = None
    ) -> list[dp.Query]:
        query_list = [queries] if isinstance(queries, dp.Query) else list(queries)
        for query in query_list:
            for text in iter_terms(query) if isinstance(query, dp.Query) else ():
                self._check_term(text)
        checked = super().check(query_list, epsilon=epsilon, delta=delta)
        for query in checked:
            self._validate_partitions(query)
        return checked

    def _validate_partitions(self, query: dp.Query) -> None:
        """A raw value never equals a pseudonym, so its partition would be reported as empty."""
        for index, text in enumerate(query.by if query.public_partitions else ()):
            if not isinstance(parse_term(text, self._column_plans).unalias().unnest(), exp.Column):
                continue
            keys = (str(row[index]) for row in query.public_partitions or () if row[index] is not None)
            for name in find_term_columns(text, self._column_plans):
                action = self._column_plans[name][1].action
                if action in ("pseudonym", "encrypt") and not all(re.search(TOKEN, key) for key in keys):
                    raise HushlakeError(
                        f"Column {name!r} is stored as {action!r}, so no raw value in public_partitions "
                        "would match. Leave them out to select the partitions privately."
                    )

    def _check_term(self, text: str) -> None:
        compared = {
            node.name.casefold()
            for node in parse_term(text, self._column_plans).find_all(exp.Column)
            if (test := node.find_ancestor(*_COMPARISONS)) and test.find(exp.Literal)
        }
        for name in find_term_columns(text, self._column_plans):
            table, column_plan = self._column_plans[name]
            fix = f"in [tables.{table}.columns], then run `hushlake rebuild {table}`."
            if message := describe_unreadable_column(table, name, column_plan):
                raise HushlakeError(message)
            if column_plan.action_name in ("pseudonym", "encrypt") and name.casefold() in compared:
                raise HushlakeError(
                    f"Column {name!r} is stored as {column_plan.action!r}, so no value that you write would "
                    f'match. Group by it instead, or set its action to "keep" {fix}'
                )


def summarize_spending(published: Sequence[Published]) -> dict[str, Any]:
    """For the audit log. A question can quote a value, so only declared names are given."""
    paid = next((release.call_charge for release in published if release.fresh), dp.Cost())
    names = sorted({release.name for release in published if release.name})
    return {"releases": names or None, "answers": len(published), **cost_to_dict(paid)}


def build_question(
    query: dp.Query, rows: ReleaseInput, lookups: Sequence[ReleaseInput] = (), **extra_context: str | None
) -> str:
    names = [name for source in (rows, *lookups) for name in source.columns]
    context = {"lookup": ",".join(source.table for source in lookups), **extra_context}
    nonempty_context = {name: value for name, value in context.items() if value}
    return normalize_question(query, names, table=rows.table, person=rows.person, **nonempty_context)


def describe_variant(
    query: dp.Query, rows: ReleaseInput, lookups: Sequence[ReleaseInput] = ()
) -> dict[str, str]:
    """Return the parts of a question that `build_question` omits. See `ReleaseRequest.variant`."""
    columns = {
        name: column_plan for source in (*lookups, rows) for name, column_plan in source.columns.items()
    }
    types = {columns[name].type for text in iter_terms(query) for name in find_term_columns(text, columns)}
    return {
        "spelling": describe_spelling(query, columns),
        "timezone": rows.timezone if "timestamp" in types else "",
    }


def create_request(
    query: dp.Query,
    rows: ReleaseInput,
    lookups: Sequence[ReleaseInput] = (),
    *,
    lookup_digest: str = "",
    context: Mapping[str, str | None] | None = None,
    **options: Any,
) -> ReleaseRequest:
    """Return the ledger request for a checked query. `options` are further `ReleaseRequest` fields."""
    variant = describe_variant(query, rows, lookups)
    return ReleaseRequest(
        build_question(query, rows, lookups, **context or {}),
        query.cost,
        gaussian_cost=GaussianCost.from_query(query),
        joint_cost=query.joint_cost,
        variant=json.dumps([variant, lookup_digest]),
        matches_v1=lambda release: describe_variant(release.query, rows, lookups) == variant,
        **options,
    )
