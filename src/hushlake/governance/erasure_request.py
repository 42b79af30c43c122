"""`forget`: resolve the subjects, store the erasure request, and wait for its completion."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime

import polars as pl
from pyarrow.fs import FileSelector

from hushlake.catalog.table_plan import ColumnPlan
from hushlake.catalog.tombstones import FOREVER, Tombstones, TombstoneScope
from hushlake.config.tables import POSITION
from hushlake.errors import HushlakeError, UnavailableError
from hushlake.features.records.values import from_microseconds
from hushlake.governance.erasure_labels import LabelIds, find_label_ids
from hushlake.governance.erasure_links import ErasureSubjects, is_identifier
from hushlake.governance.erasure_references import build_key_tombstones, find_person_references
from hushlake.governance.subject_resolution import collect_tokens, load_snapshots, resolve_subjects
from hushlake.lake import retry_on_purged_file
from hushlake.maintenance.completion import complete_maintenance
from hushlake.maintenance.table_snapshot import TableSnapshot
from hushlake.pii.policy import Rule
from hushlake.storage.integrity import diagnose_read_errors
from hushlake.tables import filesystem
from hushlake.tables import select_column as named
from hushlake.transform.event_times import build_event_keys, get_event_start_times
from hushlake.transform.row_filter import get_now_microseconds
from hushlake.workspace import audit
from hushlake.workspace.workspace import Workspace

TombstonesByScope = dict[TombstoneScope, dict[str, int]]


@dataclass
class Erased:
    """Counts of what is erased from one table."""

    table: str
    people: int
    rows: int
    found_by: list[str]
    decisions: int = 0
    mentions: int = 0
    """Other people's rows that stay, without the pseudonym."""


@dataclass(frozen=True)
class Receipt:
    request: int | None
    """Its number in the audit log. A dry run has none."""
    at: datetime
    """Events up to this time are erased, and never ingested again."""
    values: int
    unmatched: int
    """How many of the values no stored row holds."""
    tables: list[Erased]
    notes: list[str] = field(default_factory=list)
    not_reached: list[str] = field(default_factory=list)


def forget(
    workspace: Workspace,
    values: str | int | Iterable[str | int],
    seal_questions: Callable[[list[str]], None],
    *,
    column: str | None = None,
    shared: bool = False,
    dry_run: bool = False,
    timeout_seconds: float = 300,
) -> Receipt:
    """Erase the people identified by `values`, and return a receipt.

    `timeout_seconds` limits the wait for other processes to apply the request. The request stays stored after
    a timeout. `seal_questions` removes the values from the privacy ledger, before the request is stored.
    """
    listed = [values] if isinstance(values, str | int) else values
    raw_values = list(
        dict.fromkeys(str(value) for value in listed if value is not None and str(value).strip())
    )
    if dry_run:
        return _plan_erasure(workspace, raw_values, column, shared)[0]
    with (
        audit.record_if_refused(workspace, "forget", value=None),
        workspace.locks.lock_erasures("forget"),
        diagnose_read_errors(workspace),
    ):
        receipt, new_tombstones, request = _plan_erasure(workspace, raw_values, column, shared)
        tombstones, rows = Tombstones(workspace), {erased.table: erased.rows for erased in receipt.tables}
        audit.record(workspace, "forget", request=tombstones.count + 1, values=len(raw_values), rows=rows)
        seal_questions(raw_values)
        request_number = tombstones.add(
            request | {"who": audit.get_actor(), "at": receipt.at.isoformat()}, new_tombstones
        )
    try:
        complete_maintenance(workspace, timeout_seconds)
    except HushlakeError as error:
        raise (UnavailableError if isinstance(error, UnavailableError) else HushlakeError)(
            f"Erasure {request_number} is stored but not complete. {error} The next command resumes it, "
            "and `hushlake verify` fails until it is done."
        ) from None
    return replace(receipt, request=request_number)


@retry_on_purged_file
def _plan_erasure(
    workspace: Workspace, values: list[str], column: str | None, shared: bool
) -> tuple[Receipt, TombstonesByScope, dict[str, int]]:
    """Return the receipt, the tombstones and the fields to store with the request."""
    if not values:
        raise HushlakeError("Give a value that names the person, or a file of them with --file.")
    until, tables = get_now_microseconds(), load_snapshots(workspace)
    subjects = resolve_subjects(workspace, tables, values, column, shared)
    labels = find_label_ids(workspace, tables, subjects)
    tombstones = _build_label_tombstones(tables, labels)
    tokens = collect_tokens(tables, subjects)
    report = []
    for table in tables:
        owned, config = subjects.owned[table.name], table.config
        for name, column_values in owned.items():
            for column_plan, digests in (
                _list_stored_forms(table, name, column_values, until) if column_values else ()
            ):
                scope = TombstoneScope(table.name, name, column_plan, id=table.columns.get(config.id or ""))
                tombstones[scope] = digests
                if name == table.person:
                    known = tuple(snapshot.name for snapshot in tables)
                    future_scope = TombstoneScope(None, name, column_plan, known=known, origin=table.name)
                    tombstones[future_scope] = {
                        value: time for value, time in digests.items() if time != FOREVER
                    }
        tombstones |= build_key_tombstones(workspace, table, subjects)
        is_owned = subjects.match_rows(table)
        if label_ids := labels.get(table.name):
            is_owned |= table.match_values({label_ids.column: label_ids.ids})
            subjects.reasons[table.name].append(f"labels of their events in {label_ids.events.name}")
        names = (name for name in dict.fromkeys([*POSITION, table.person or ""]) if name in table.schema)
        rows = table.rows.filter(is_owned).select(map(named, names)).collect()
        person_count = rows[table.person].alias("").drop_nulls().n_unique() if table.person else 0
        erased = Erased(table.name, person_count, rows.height, subjects.reasons[table.name])
        if positions := [part.select(POSITION) for parts in table.decisions.values() for part in parts]:
            erased.decisions = pl.concat(positions).join(rows.lazy(), POSITION, "semi").collect().height
        references = find_person_references(workspace, table, subjects)
        erased.mentions = _add_mention_tombstones(
            table, is_owned, subjects, tokens, references, tombstones, until
        )
        if erased.rows and any(owned.values()) and not (config.time or config.id_columns):
            subjects.notes.append(
                f"Table {table.name} has neither `time` nor `id`, so nothing tells their later rows from "
                "earlier ones. It takes none of them."
            )
        report += [erased] if erased.rows or erased.mentions else []
    at = from_microseconds(until)
    receipt = Receipt(
        None,
        at,
        len(values),
        subjects.unmatched,
        report,
        subjects.notes,
        _list_unreached_locations(workspace),
    )
    times = [time for table in tables if (time := _find_newest_event(table, until)) is not None]
    return receipt, tombstones, {"newest_event": max(times)} if times else {}


def _find_newest_event(table: TableSnapshot, until: int) -> int | None:
    """Return the latest event time up to `until`, in microseconds."""
    if not table.schema.get(time_column := table.config.time or "", pl.Null()).is_temporal():
        return None
    times = named(time_column).dt.epoch("us")
    newest: int | None = table.rows.select(times.filter(times <= until).max()).collect().item()
    return newest


def _list_stored_forms(
    table: TableSnapshot, name: str, values: set[str], until: int
) -> list[tuple[ColumnPlan, dict[str, int]]]:
    """Return a column's tombstones. Encryption keeps spellings apart, so the pseudonym gets one too."""
    column_plan, tombstones = table.columns[name], _build_tombstones(table, name, values, until)
    if column_plan.action_name != "encrypt" or not is_identifier(table, name):
        return [(column_plan, tombstones)]
    pseudonyms = dict(zip(values, table.compute_pseudonyms(values, str(column_plan.pii)), strict=True))
    parts = ((key.partition("\0"), time) for key, time in tombstones.items())
    normalized = {pseudonyms[value] + separator + event: time for (value, separator, event), time in parts}
    return [(column_plan, tombstones), (replace(column_plan, action="pseudonym"), normalized)]


def _build_tombstones(table: TableSnapshot, name: str, values: set[str], until: int) -> dict[str, int]:
    """Return tombstones for `values`, and for each of their events whose time is null or after `until`.

    In an upsert table every row gets one, since an update can give it a later time.
    """
    config = table.config
    rows = table.select_matching_rows({name: values}, name, *config.id_columns, config.time)
    tombstones = dict.fromkeys(values, until)
    if rows.height:
        rows = rows.filter((get_event_start_times(rows, config) > until).fill_null(True) | config.is_upsert)
        keys = build_event_keys(rows[name].alias("").cast(pl.String), rows, config, config.id_columns)
        tombstones |= dict.fromkeys(keys.drop_nulls(), FOREVER)
    return tombstones


def _build_label_tombstones(tables: list[TableSnapshot], labels: dict[str, LabelIds]) -> TombstonesByScope:
    by_name, tombstones = {table.name: table for table in tables}, TombstonesByScope()
    for name, label_ids in labels.items():
        id, events = label_ids.column, label_ids.events
        # A label table may have no rows yet. Its ids will have to be masked as the events' are.
        default_plan = replace(events.columns[str(events.config.id)], source=id, expr=None)
        id_plan = by_name[name].columns[id] if name in by_name else default_plan
        tombstones[TombstoneScope(name, id, id_plan, "label")] = dict.fromkeys(label_ids.ids, FOREVER)
    return tombstones


def _add_mention_tombstones(
    table: TableSnapshot,
    is_owned: pl.Expr,
    subjects: ErasureSubjects,
    tokens: set[str],
    references: dict[str, set[str]],
    tombstones: TombstonesByScope,
    until: int,
) -> int:
    """Add tombstones for columns that can mention the subjects, such as a payee, a manager or a note.

    Return the number of other people's rows that contain one of `tokens`, or an id in `references`.
    """
    owned = subjects.owned[table.name]
    excluded = subjects.excluded[table.name].union(*subjects.referenced[table.name])
    sought = {
        name: tokens
        for name, dtype in table.schema.items()
        if tokens and dtype == pl.String and name in table.columns and name not in excluded
        if table.columns[name].action == "spans" or table.columns[name].rule.keyed
    }
    references = {
        name: ids
        for name, ids in references.items()
        if ids and table.columns[name].rule.keyed and name not in (*excluded, *table.config.id_columns)
    }
    sought |= {name: ids | tokens for name, ids in references.items()}
    if not sought:
        return 0
    predicates = {name: named(name).str.contains_any(list(values)) for name, values in sought.items()}
    matches = table.rows.filter(~is_owned).select(predicates.values()).filter(pl.any_horizontal(pl.all()))
    hits = matches.collect()
    in_text = any(Rule(action).keyed for action in (table.state.pii or {})["actions"].values())
    for name in predicates:
        column_plan = table.columns[name]
        # A late file can name them in a column that does not yet.
        can_mention = is_identifier(table, name) if column_plan.rule.keyed else in_text or column_plan.whole
        if hits[name].any() or ((can_mention or name in references) and not owned.get(name)):
            tombstones[TombstoneScope(table.name, name, column_plan, "mention")] = dict.fromkeys(
                sought[name], until
            )
    return hits.height


def _list_unreached_locations(workspace: Workspace) -> list[str]:
    tables = {name: workspace.get_table_config(name) for name in workspace.stored_tables}
    files, root = filesystem(workspace.lake)
    directories = [
        file_info.base_name for file_info in files.get_file_info(FileSelector(root)) if not file_info.is_file
    ]
    undeclared = sorted(
        name for name in directories if name not in tables and not name.startswith(("_", "."))
    )
    names_by_message = {
        "The source files of {}.": [name for name, config in tables.items() if config.has_files],
        "The source database of {}.": [name for name, config in tables.items() if config.database_url],
        "Kafka's topics of {}, decisions already sent included.": [n for n, c in tables.items() if c.topic],
        "The Kinesis streams of {}.": [name for name, config in tables.items() if config.kinesis_stream],
        "What {} learned from their events. Train again to leave them out.": [
            f"model {name}"
            for name in workspace.config.models
            if workspace.open_table(f"_models/{name}").state
        ],
        "The lake's directories {}, which hushlake.toml does not declare.": undeclared,
    }
    return [
        *(text.format(", ".join(names)) for text, names in names_by_message.items() if names),
        *(["Stored releases, which are anonymous and stay as they are."] * ("_ledger" in directories)),
        *(["The online store's own dump and append-only files."] * bool(workspace.config.online_store)),
        "Backups, snapshots, replicas, old versions that a bucket refuses to delete, and exports.",
    ]
