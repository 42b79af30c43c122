"""Consistency checks of the ledger, the audit log and the erasure requests."""

from collections.abc import Iterator
from itertools import chain

from hushlake.catalog.table_plan import get_stored_columns
from hushlake.catalog.table_state import get_table_state
from hushlake.catalog.tombstones import Tombstones
from hushlake.errors import HushlakeError
from hushlake.storage.upsert.history import scan_superseded_rows
from hushlake.storage.visibility import VisibleRows
from hushlake.tables import select_column as named
from hushlake.transform.row_filter import RowFilter
from hushlake.verify.report import Finding, report_failed, report_passed, report_unchecked
from hushlake.workspace import audit
from hushlake.workspace.workspace import Workspace


def check_audit_log(workspace: Workspace) -> Iterator[Finding]:
    chain_report = audit.check(workspace)
    yield from (report_failed("audit", "log", problem) for problem in chain_report.problems[:10])
    if not chain_report.problems:
        yield report_passed(
            "audit",
            "log",
            f"The chain of {chain_report.entries:,} entries holds. Its anchor is {chain_report.anchor}.",
        )
    if chain_report.unsealed:
        yield report_unchecked(
            "audit", "log", f"The last {chain_report.unsealed:,} entries were written without the key."
        )


def check_ledger(workspace: Workspace) -> Iterator[Finding]:
    from hushlake.releases.budget import open_ledger

    if not workspace.open_table("_keys").state:
        return
    budget_ledger, ledger_table = open_ledger(workspace, workspace.key), workspace.open_table("_ledger")
    problems = []
    # The table was opened after the ledger, so it may hold a later release too.
    answer_count = sum(bool(entry["file"]) for entry in ledger_table.state.get("entries", []))
    if ledger_table.rows != answer_count:
        problems.append(f"It has {ledger_table.rows:,} answers for {answer_count:,} payments.")
    for index, entry in enumerate(budget_ledger.entries):
        if entry.sealed or not entry.file:
            continue
        try:
            if (cost := budget_ledger.read_answer(index).cost) != entry.cost:
                problems.append(f"Entry {index + 1} paid {entry.cost} for an answer that cost {cost}.")
        except HushlakeError as error:
            problems.append(f"Entry {index + 1}: {error}")
    if any(not 0 <= known["entry"] < len(budget_ledger.entries) for known in budget_ledger.names.values()):
        problems.append("A declared release points to a payment that is missing.")
    try:
        budget_ledger.limits.check([], budget_ledger.entries)
    except HushlakeError:
        problems.append(
            f"The {budget_ledger.total} that was spent is more than the budget in hushlake.toml allows."
        )
    yield from (report_failed("ledger", "budget", problem) for problem in problems)
    if unanswered_count := sum(not entry.file for entry in budget_ledger.entries):
        yield report_unchecked(
            "ledger",
            "budget",
            f"{unanswered_count:,} charge(s) have no answer: the release was interrupted or failed.",
        )
    if not problems:
        yield report_passed(
            "ledger", "budget", f"Each payment matches its answer. In all: {budget_ledger.total}."
        )


def check_erasures(workspace: Workspace) -> Iterator[Finding]:
    tombstones = Tombstones(workspace)
    problems = [
        report_failed("erasure", "lake", f"Erasure {request['request']} is not complete. Run `hushlake run`.")
        for request in tombstones.unfinished
    ]
    for name in workspace.stored_tables:
        table = workspace.open_table(name)
        state = get_table_state(table)
        if state.erasures > tombstones.count:
            problems.append(
                report_failed("erasure", name, "The lake has lost tombstones. Restore its _erasures.")
            )
        if message := VisibleRows(workspace, name, table).describe_suspended_sweep():
            problems.append(report_failed("erasure", name, message))
        row_filter = RowFilter(
            tombstones, name, workspace.get_table_config(name), get_stored_columns(state), state
        )
        filter_columns = [column for column in table.schema if column in row_filter.columns]
        erased_count, has_mentions = 0, False
        parts = chain(
            (table.scan([file]) for file in table.files), [scan_superseded_rows(workspace, name, table)]
        )
        for part in parts if tombstones.count and filter_columns else ():
            rows = part.select(map(named, filter_columns)).collect()
            erased = row_filter.match_erased(rows)
            erased_count += 0 if erased is None else int(erased.sum())
            has_mentions |= row_filter.has_mentions(rows)
        if erased_count:
            problems.append(
                report_failed("erasure", name, f"{erased_count:,} rows of erased people are stored.")
            )
        if has_mentions:
            problems.append(
                report_failed("erasure", name, "Other people's rows still name an erased person.")
            )
    yield from problems
    if tombstones.count and not problems:
        yield report_passed(
            "erasure", "lake", f"No table holds an erased row. Requests: {tombstones.count:,}."
        )
