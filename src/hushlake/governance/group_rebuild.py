"""Rebuild a table with its record groups, so that they lose the values that an edited policy masks."""

from contextlib import closing

from hushlake.catalog.group_spec import Group
from hushlake.catalog.model_registry import ModelRegistry
from hushlake.catalog.plan_builder import load_plan
from hushlake.catalog.plan_diff import find_newly_hidden_columns, find_plan_edits
from hushlake.catalog.table_plan import get_stored_columns
from hushlake.catalog.table_state import get_table_state
from hushlake.governance.rebuild import RebuildReport, rebuild
from hushlake.groups import create_follower
from hushlake.maintenance.writer import SweepingTableWriter
from hushlake.scoring.decision_log import stage_feature_removal
from hushlake.workspace.feature_sets import uses_column
from hushlake.workspace.workspace import Workspace


def rebuild_with_groups(
    workspace: Workspace, name: str, partial: bool, rescan: bool = False
) -> RebuildReport:
    """Rebuild a table or a group, then the groups that it feeds and those whose ids follow its own."""
    clear_joined_features(workspace, name)
    report = rebuild(workspace, name, partial=partial, rescan=rescan)
    with (
        SweepingTableWriter(workspace, name, "rebuild") as writer,
        closing(create_follower(writer)) as groups,
    ):
        groups.sync()
    for other in workspace.config.groups:
        group = Group.from_project(workspace, other)
        if group.config.feed == "puts" and group.joins and group.joins[0] == name:
            rebuild_with_groups(workspace, other, partial)
    return report


def clear_joined_features(workspace: Workspace, name: str) -> None:
    """Clear logged features that a group or a join derived from a column that the edited policy masks.

    This runs before the rebuild, because afterwards a retry could no longer detect the edit.
    """
    state = get_table_state(workspace.open_table(name))
    plan = load_plan(workspace, name, state)
    if not find_plan_edits(plan, state):
        return
    hidden = find_newly_hidden_columns(get_stored_columns(state), plan.columns)
    groups = {
        group.name
        for group in Group.list_for_table(workspace, name)
        if any(group.config.feed == "puts" or uses_column(group.feature_set, entry) for entry in hidden)
    }
    for model in workspace.config.models:
        specs = [entry.spec for entry in ModelRegistry(workspace, model).list_versions()]
        tables = {spec.table for spec in specs if groups & spec.groups.keys()} | {
            spec.table
            for spec in specs
            for join in spec.joins
            if join.table == name and not set(hidden).isdisjoint(join.features.values())
        }
        for table in tables:
            with SweepingTableWriter(workspace, table, "rebuild") as writer, writer.commit() as transaction:
                stage_feature_removal(writer, transaction, model)
