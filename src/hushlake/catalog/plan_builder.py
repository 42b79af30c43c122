"""Build a table's plan from its own settings and from what the project's features and models
require of it.
"""

from dataclasses import replace

from hushlake.catalog.group_spec import Group
from hushlake.catalog.shared_keys import resolve_shared_keys
from hushlake.catalog.table_plan import TablePlan, get_stored_columns
from hushlake.catalog.table_state import TableState
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.workspace.workspace import Workspace


def load_plan(workspace: Workspace, name: str, state: TableState) -> TablePlan:
    build = _build_group_plan if name in workspace.config.groups else _build_table_plan
    return replace(
        build(workspace, name, state),
        get_key=workspace.get_existing_key,
        file_formats=state.file_formats or {},
    )


def _build_group_plan(workspace: Workspace, name: str, state: TableState) -> TablePlan:
    config, joined = Group.from_project(workspace, name).to_table_config()
    roles = {config.person: "the person", config.time: "the record's time"}
    roles |= {workspace.config.groups[name].id: "the record's id"}
    keyed = {column: role for column, role in roles.items() if column}
    plan = TablePlan.from_config(
        name, config, workspace.config.pii, keyed, joined | get_stored_columns(state)
    )
    return replace(plan, allows_overflow=False)


def _build_table_plan(workspace: Workspace, name: str, state: TableState) -> TablePlan:
    config = workspace.get_table_config(name)
    role_columns = {
        "the sequence": config.sequence,
        "the event's time": config.time,
        "the person": config.person,
    }
    roles, reads = _get_feature_requirements(workspace, name, [*config.columns, *get_stored_columns(state)])
    roles |= dict.fromkeys(config.id_columns, "the event's id")
    roles |= {column: role for role, column in role_columns.items() if column}
    keys = resolve_shared_keys(workspace, name)
    plan = TablePlan.from_config(
        name,
        config.copy_with(columns=config.columns | {column: key.column for column, key in keys.items()}),
        workspace.config.pii,
        {column: f"the key {key.root}" for column, key in keys.items()} | roles,
        get_stored_columns(state),
        {column: key.root.column for column, key in keys.items()},
    )
    for column, reader in reads.items():
        column_plan = plan.columns.get(column) or plan.pending.get(column)
        if column_plan and (column_plan.action or "").partition(":")[0] in ("redact", "label", "drop"):
            raise HushlakeError(
                f"{reader} reads column {column!r}, of which {column_plan.action!r} leaves nothing. "
                'Set its action to "pseudonym" or "keep".'
            )
    return replace(plan, label_report_columns=_get_label_report_columns(workspace, name))


def _get_label_report_columns(workspace: Workspace, name: str) -> tuple[str, ...]:
    if not workspace.config.models:
        return ()
    from hushlake.catalog.model_spec import ModelSpec

    labels = (ModelSpec.from_config(workspace, model).label for model in workspace.config.models)
    names = (
        column
        for label in labels
        if label.table == name
        for column in (workspace.get_table_config(name).time, label.column)
    )
    return tuple(dict.fromkeys(filter(None, names)))


def _get_feature_requirements(
    workspace: Workspace, name: str, columns: list[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """The columns that windows and labels are keyed on, and those that they read, each with the reason."""
    if not workspace.config.features and not workspace.config.models:
        return {}, {}
    from hushlake.catalog.model_registry import ModelRegistry
    from hushlake.catalog.model_spec import ModelSpec
    from hushlake.workspace.feature_sets import load_feature_set, uses_column

    sets = {set_name: load_feature_set(workspace, set_name) for set_name in workspace.config.features}
    roles: dict[str, str] = {}
    reads: dict[str, str] = {}
    used = list(sets.items())
    for model in workspace.config.models:
        live_version = ModelRegistry(workspace, model).get_live_version()
        for model_spec in (
            ModelSpec.from_config(workspace, model),
            *([live_version.spec] if live_version else []),
        ):
            used += model_spec.feature_sets.items()
            if model_spec.label.column and (model_spec.label.table or model_spec.table) == name:
                reads[model_spec.label.column] = f"Model {model!r}"
            if model_spec.table == name:
                reads |= dict.fromkeys(
                    [*(model_spec.inputs or ()), *model_spec.get_operands(columns)], f"Model {model!r}"
                )
                roles |= {key: f"the id of group {group!r}" for group, key in model_spec.groups.items()}
    for set_name, features in used:
        if features.table not in workspace.config.tables:
            raise HushlakeError(
                f"In feature set {set_name!r}: "
                f"{build_unknown_name_error('table', features.table, workspace.config.tables)}"
            )
        if features.table == name:
            time = workspace.get_table_config(name).time
            if features.time.lower() != (time or "").lower():
                raise HushlakeError(
                    f"Feature set {set_name!r} orders by {features.time!r}, but the time of {name!r} is "
                    f'{time!r}. Order by that, or set time = "{features.time}".'
                )
            # SQL ignores the case of names.
            names_by_lowercase = {column.lower(): column for column in columns}
            keys = (names_by_lowercase.get(key.lower(), key) for keys in features.keys for key in keys)
            roles |= dict.fromkeys(keys, f"a key of feature set {set_name!r}")
            reads |= {
                column: f"Feature set {set_name!r}" for column in columns if uses_column(features, column)
            }
    return roles, reads
