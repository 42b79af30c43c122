"""`export`: everything that is held on one person, for an access request."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

import polars as pl

from hushlake.catalog.group_spec import Group
from hushlake.config.tables import HIDDEN, POSITION
from hushlake.errors import HushlakeError
from hushlake.governance.erasure_labels import find_label_ids
from hushlake.governance.erasure_links import ErasureSubjects, can_identify_row_owner, is_foreign_key
from hushlake.governance.erasure_notes import describe_skipped_tables
from hushlake.governance.erasure_references import find_foreign_parents, find_person_references
from hushlake.governance.subject_resolution import collect_tokens, load_snapshots, resolve_subjects
from hushlake.groups.history import GroupHistory
from hushlake.lake import retry_on_purged_file
from hushlake.maintenance.completion import audit_read_job
from hushlake.maintenance.table_snapshot import TableSnapshot
from hushlake.pii.policy import MASK
from hushlake.scoring.decision_log import BATCH_END, DECISION_COLUMNS
from hushlake.storage.side_tables import get_decisions_path, select_rows_of_table
from hushlake.storage.upsert.history import SUPERSEDED_BY
from hushlake.storage.visibility import VisibleRows
from hushlake.tables import select_column
from hushlake.transform.reference_filter import build_key_expression, list_exclusive_keys
from hushlake.transform.row_filter import TOKEN
from hushlake.workspace.workspace import Workspace

log = logging.getLogger("hushlake")

Records = list[dict[str, Any]]
SECTIONS = ("tables", "superseded", "groups", "decisions")
_EVENT = pl.format("{}:{}", *POSITION).alias("_event")


def export_person(workspace: Workspace, value: str | int, column: str | None = None) -> dict[str, Any]:
    """Return a JSON document. Each of `SECTIONS` maps a table, group or model to the person's records."""
    with audit_read_job(workspace, "export") as audit_details:
        sections = _collect_sections(workspace, str(value), column)
        audit_details["rows"] = {name: len(rows) for name, rows in sections["tables"].items()}
    return {"exported_at": datetime.now(UTC).isoformat(), **sections}


@retry_on_purged_file
def _collect_sections(workspace: Workspace, value: str, column: str | None) -> dict[str, dict[str, Records]]:
    tables = load_snapshots(workspace)
    subjects = resolve_subjects(workspace, tables, [value], column, False, verb="exported")
    label_ids, tokens = find_label_ids(workspace, tables, subjects), collect_tokens(tables, subjects)
    sections: dict[str, dict[str, Records]] = {section: {} for section in SECTIONS}

    def add_records(section: str, name: str, rows: pl.DataFrame) -> None:
        if rows.height:
            rows = rows.with_columns(pl.col(pl.Binary).bin.encode("hex"))
            sections[section].setdefault(name, []).extend(json.loads(rows.write_json()))

    for table in tables:
        is_owned = subjects.match_rows(table)
        if labels := label_ids.get(table.name):
            is_owned |= table.match_values({labels.column: labels.ids})
        rows = _select_visible_rows(workspace, table, is_owned)
        if rows.is_empty():
            continue
        shown = _hide_other_people(workspace, tables, table, rows, subjects, tokens).with_columns(_EVENT)
        is_group, hidden = table.name in workspace.config.groups, [*HIDDEN, SUPERSEDED_BY]
        for section, is_listed in (
            ("groups" if is_group else "tables", table.is_current),
            ("superseded", ~table.is_current),
        ):
            add_records(section, table.name, shown.filter(is_listed).drop(hidden, strict=False))
        for path in table.decisions:
            model = path.removeprefix(get_decisions_path(""))
            add_records("decisions", model, _select_decisions(workspace, table, path, rows))
        for group in Group.list_for_table(workspace, table.name) if not is_group else ():
            add_records("groups", group.name, _select_group_records(group, table, is_owned))
    if not any(sections.values()):
        raise HushlakeError("No stored row belongs to that value, so there is nothing to export.")
    for note in describe_skipped_tables(tables, subjects):
        log.warning("%s", note.replace("`forget`", "`export`"))
    return sections


def _select_visible_rows(workspace: Workspace, table: TableSnapshot, is_owned: pl.Expr) -> pl.DataFrame:
    rows = VisibleRows(workspace, table.name).remove_expired(table.rows.filter(is_owned)).collect()
    if (is_erased := table.row_filter.match_erased(rows)) is not None:
        rows = rows.filter(~is_erased)
    rows = table.row_filter.redact_mentions(rows)
    return rows.sort("_arrival", nulls_last=True, maintain_order=True) if "_arrival" in rows else rows


def _hide_other_people(
    workspace: Workspace,
    tables: list[TableSnapshot],
    table: TableSnapshot,
    rows: pl.DataFrame,
    subjects: ErasureSubjects,
    tokens: set[str],
) -> pl.DataFrame:
    """Blank the ids of counterparties and staff, and decrypt the cells that are the person's own."""
    foreign_parents = find_foreign_parents(workspace, tables, table, subjects)
    rows = rows.with_columns(
        pl.when(~is_foreign).then(select_column(name)) for name, is_foreign in foreign_parents.items()
    )
    references, columns = find_person_references(workspace, table, subjects), rows.to_dict()
    subject_values = tokens | subjects.owned[table.name][table.person or ""]
    for name, plan in table.columns.items():
        if name not in columns:
            continue
        cells = columns[name].alias("")
        is_counterparty = plan.rule.keyed and name != table.person and not can_identify_row_owner(table, name)
        is_named_like_person = is_foreign_key(tables, table, name) and not table.find_root_key(name)
        if name in references or is_counterparty or is_named_like_person:
            subject_ids = references.get(name, subject_values if is_counterparty else ())
            cells = cells.set(~cells.cast(pl.String).is_in(list(subject_ids)).fill_null(False), None)
        elif plan.action_name == "spans" and not plan.whole and cells.dtype == pl.String:
            others = set(cells.str.extract_all(rf"\b{TOKEN}").explode().drop_nulls()) - tokens
            cells = cells.str.replace_many(list(others), [MASK]) if others else cells
        columns[name] = table.decrypt_valid(cells) if cells.dtype == pl.String else cells
    return pl.DataFrame(columns)


def _select_decisions(
    workspace: Workspace, table: TableSnapshot, path: str, rows: pl.DataFrame
) -> pl.DataFrame:
    decisions = pl.concat(table.decisions[path], how="diagonal_relaxed").filter(
        select_rows_of_table(workspace, path, table.name)
    )
    owned = decisions.join(rows.lazy().select(POSITION), POSITION, "semi", maintain_order="left").collect()
    names = {name: shown for name, shown in DECISION_COLUMNS.items() if name in owned and shown not in owned}
    return owned.with_columns(_EVENT).drop(*HIDDEN, BATCH_END, strict=False).rename(names)


def _select_group_records(group: Group, table: TableSnapshot, is_owned: pl.Expr) -> pl.DataFrame:
    """A computed record whose id other people's events share, such as a merchant's, is not the person's."""
    id, history = group.config.id, GroupHistory(group)
    journal_rows = history.read_journal_rows()
    history.refresh()
    ids = list_exclusive_keys(table.rows, [table.find_column(id) or id], is_owned)
    records = pl.concat(
        [history.scan_visible(), *map(pl.DataFrame.lazy, journal_rows)], how="diagonal_relaxed"
    )
    records = records.filter(build_key_expression([id]).is_in(list(ids))).drop(HIDDEN, strict=False)
    return records.unique(maintain_order=True).sort(select_column(group.time), maintain_order=True).collect()
