"""Search a project's table: in OpenSearch while its index is complete, and otherwise in the lake."""

import re
import secrets
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import polars as pl

from hushlake import pii
from hushlake.catalog.table_plan import create_detector, get_stored_columns
from hushlake.catalog.table_state import get_table_state
from hushlake.config.masking import PiiConfig
from hushlake.errors import HushlakeError, UnavailableError
from hushlake.indexing import opensearch_sync
from hushlake.lake import Table, retry_on_purged_file
from hushlake.maintenance.completion import audit_read_job
from hushlake.search import Embedded, Fields, Hits, Pseudonyms, SearchBackend, SearchQuery, parse
from hushlake.search.query import MATCH_NONE, And, Not, Range
from hushlake.storage.visibility import VisibleRows
from hushlake.workspace.workspace import Workspace

_TIMEOUT_SECONDS = 1
_MASKED = re.compile(r"[0-9a-f]{32}|<enc\d+:[\w-]+>")
# A mistyped card number fails its checksum, and still gives most of a real one away.
_CARD_SHAPED = re.compile(r"(?<![\w.-])\d{4}([ -])\d{4}\1\d{4}\1\d{4}(?![\w.-])")


@dataclass(frozen=True)
class SearchResult(Hits):
    backend: Literal["lake", "opensearch"]
    note: str | None = None
    """Why the lake answered, in a project that has an index."""


def search(
    workspace: Workspace,
    query: str,
    table: str | None = None,
    *,
    limit: int = 20,
    offset: int = 0,
    sort: Sequence[str] = (),
    visible: Collection[str] | None = None,
) -> SearchResult:
    """A page of matching rows. Columns that are not in `visible` behave as if they did not exist."""

    def execute(backend: SearchBackend, parsed: SearchQuery) -> Hits:
        return backend.search(parsed, limit=limit, offset=offset, sort=sort)

    return _run_audited(workspace, table, query, visible, execute)


def summarise(
    workspace: Workspace,
    query: str,
    table: str | None = None,
    *,
    by: Sequence[str] = (),
    sums: Sequence[str] = (),
    per_day: bool | str = False,
    visible: Collection[str] | None = None,
) -> SearchResult:
    """Exact counts and sums of all matching rows. `per_day` is a field, or True for the table's time."""

    def execute(backend: SearchBackend, parsed: SearchQuery) -> Hits:
        day = (
            _get_time_field(workspace, workspace.resolve_table_name(table), parsed)
            if per_day is True
            else per_day or None
        )
        return backend.summarise(parsed, by=by, sums=sums, per_day=day)

    return _run_audited(workspace, table, query, visible, execute)


def _run_audited(
    workspace: Workspace,
    table: str | None,
    text: str,
    visible: Collection[str] | None,
    execute: Callable[[SearchBackend, SearchQuery], Hits],
) -> SearchResult:
    with audit_read_job(workspace, "search", table=table, query=text) as audit_details:
        name = audit_details["table"] = workspace.resolve_table_name(table)
        result = execute_query(workspace, name, text, visible, execute)
        audit_details["matches"] = result.total
    return result


@retry_on_purged_file
def execute_query(
    workspace: Workspace,
    name: str,
    text: str,
    visible: Collection[str] | None,
    execute: Callable[[SearchBackend, SearchQuery], Hits],
    *,
    lookup: bool = True,
) -> SearchResult:
    """Run one query, which the caller audits. Without `lookup`, no raw value is converted to its
    pseudonym.
    """
    table = workspace.open_loaded_table(name)
    # Under a key that was never used, no raw value becomes a stored one, by any syntax.
    key = (lambda: workspace.key) if lookup else partial(secrets.token_bytes, 32)
    fields = opensearch_sync.get_index_fields(workspace, name, table)
    pseudonyms = _build_pseudonyms(key, table)
    query = parse(text, fields, visible=visible, pseudonyms=pseudonyms)
    settings, note, rows = workspace.config.search, None, VisibleRows(workspace, name, table)
    is_indexed = settings is not None and opensearch_sync.is_indexed(workspace, settings, name)
    if is_indexed and rows.has_pending_erasure:
        note = "An erasure has not reached the index yet; `hushlake run` finishes it."
    elif settings and is_indexed:
        from hushlake.search.opensearch import OpenSearch

        remote = opensearch_sync.open_index(workspace, settings, name, _TIMEOUT_SECONDS)
        try:
            if (note := opensearch_sync.describe_index_gap(workspace, remote, table)) is None:
                backend = OpenSearch(remote)
                if not (_has_unconverted_pii(text, table, pseudonyms) or _has_raw_id(backend, query)):
                    hits = execute(backend, _exclude_expired(query, fields, rows))
                    return SearchResult(hits.total, hits.rows, "opensearch")
                note = "The query holds a raw personal value, which is not sent to OpenSearch."
        except UnavailableError as outage:
            note = str(outage)
    hits = execute(Embedded(rows.scan()), query)
    return SearchResult(hits.total, hits.rows, "lake", note)


def _exclude_expired(query: SearchQuery, fields: Fields, rows: VisibleRows) -> SearchQuery:
    """The index holds expired rows until the next sweep. Its times are in milliseconds."""
    if rows.cutoff is None:
        return query
    time_field = next(field for field in fields.all if field.column == rows.time_column)
    is_expired = Range(time_field, (("lt", rows.cutoff // 1000),))
    return replace(query, condition=And((query.condition, Not(is_expired))))


def _has_unconverted_pii(text: str, table: Table, pseudonyms: Pseudonyms) -> bool:
    """Whether the query holds a value of a type that has no pseudonym, such as a redacted one."""
    finder = replace(create_detector(PiiConfig.model_validate(get_table_state(table).pii)), ner=None)
    converted = pseudonyms.find(text)
    return any(
        not any(first < end and start < last for first, last in converted)
        for start, end in pii.find(pl.Series([text]), finder).select("start", "end").rows()
    )


def _has_raw_id(backend: SearchBackend, query: SearchQuery) -> bool:
    """An opaque id looks like any word, so the index is first asked for each word's pseudonym."""
    probe = replace(query, condition=query.raw_id_matches)
    return query.raw_id_matches != MATCH_NONE and backend.search(probe, limit=1).total > 0


def _get_time_field(workspace: Workspace, name: str, query: SearchQuery) -> str:
    times = [field.column for field in query.fields.all if field.dtype.is_temporal()]
    if (declared := workspace.get_table_config(name).time) in times:
        return str(declared)
    if len(times) != 1:
        choice = f"one of {', '.join(times)}" if times else "a column of dates"
        raise HushlakeError(f"To count per day, set `time` in [tables.{name}] to {choice}.")
    return times[0]


def _build_pseudonyms(key: Callable[[], bytes], table: Table) -> Pseudonyms:
    """By the policy that the rows were stored under, which hushlake.toml may no longer hold."""
    state = get_table_state(table)
    columns, settings = get_stored_columns(state), PiiConfig.model_validate(state.pii)
    finder = create_detector(settings)
    column_rules = {name: column.rule for name, column in columns.items() if column.rule.keyed}
    span_rules = [
        rule for entity, action in settings.actions.items() if (rule := pii.Rule(action, entity)).keyed
    ]
    texts = [name for name, column in columns.items() if column.type == "text"]
    types = {rule.entity for rule in (*column_rules.values(), *span_rules) if rule.entity}

    def convert(rule: pii.Rule, text: str) -> list[str]:
        masker = pii.Masker(pii.Policy({"value": rule}, detector=finder), key())
        stored = masker(pl.DataFrame({"value": [text]})).item()
        return [stored, text] if _MASKED.fullmatch(text) else [stored]

    def find(text: str) -> list[tuple[int, int]]:
        spans = [match.span() for match in _CARD_SHAPED.finditer(text)] if "CARD" in types else []
        if known := sorted(types & set(finder.known_types)):
            findings = pii.find(pl.Series([text]), replace(finder, types=known, ner=None))
            spans += findings.filter(pl.col("type").is_in(known)).select("start", "end").rows()
        return spans

    return Pseudonyms(
        {name: partial(convert, rule) for name, rule in column_rules.items()},
        find,
        unmasked_columns=[
            name for name, column in columns.items() if column.action_name in ("keep", "detect")
        ],
        text_converters=[partial(convert, rule) for rule in span_rules],
        partial_columns={
            name: partial(convert, pii.Rule("pseudonym")) for name in texts if columns[name].whole
        },
    )
