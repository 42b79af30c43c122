"""Rebuild a table, and then the tables whose keys must stay equal to its own."""

from dataclasses import replace

from hushlake.catalog.plan_builder import load_plan
from hushlake.catalog.plan_diff import find_plan_edits
from hushlake.catalog.shared_keys import resolve_shared_keys
from hushlake.catalog.table_state import get_table_state
from hushlake.governance.rebuild import RebuildReport, rebuild
from hushlake.workspace.workspace import Workspace


def rebuild_with_related_tables(
    workspace: Workspace, name: str, partial: bool, rescan: bool = False
) -> RebuildReport:
    """Each table is one commit. After a crash, the tables that are left refuse new rows until a retry."""
    if workspace.config.groups or get_table_state(workspace.open_table(name)).groups:
        from hushlake.governance.group_rebuild import rebuild_with_groups

        report = rebuild_with_groups(workspace, name, partial, rescan)
    else:
        if workspace.config.models:
            from hushlake.governance.group_rebuild import clear_joined_features

            clear_joined_features(workspace, name)
        report = rebuild(workspace, name, partial=partial, rescan=rescan)
    roots = {key.root for key in resolve_shared_keys(workspace, name).values()}
    for other in workspace.config.tables if roots else ():
        columns = {
            column for column, key in resolve_shared_keys(workspace, other).items() if key.root in roots
        }
        state = get_table_state(workspace.open_table(other))
        if other == name or not columns:
            continue
        if any(edit.column in columns for edit in find_plan_edits(load_plan(workspace, other, state), state)):
            related = rebuild_with_related_tables(workspace, other, partial)
            report = replace(
                report,
                edits=[*report.edits, *(replace(e, column=f"{other}.{e.column}") for e in related.edits)],
                rows=report.rows + related.rows,
                without_source=report.without_source + related.without_source,
            )
    return report
