"""Which features a role may see: those made only from columns that it may read."""

from collections.abc import Iterable

from hushlake.catalog.group_spec import Group
from hushlake.catalog.labels import find_label_key
from hushlake.catalog.model_registry import ModelVersion
from hushlake.catalog.model_spec import ModelSpec
from hushlake.config.roles import Role
from hushlake.features.lineage import trace_outputs
from hushlake.project.facade import Project


def find_withheld_features(project: Project, role: Role, versions: Iterable[ModelVersion]) -> set[str]:
    """Return the features that any of `versions` withholds from `role`: versions share one decision log."""
    return {name for version in versions for name in _find_withheld_inputs(project, role, version.spec)}


def list_readable_group_columns(project: Project, role: Role, group: Group) -> list[str]:
    """Return the time column and features that `role` may read. A computed feature reveals its inputs."""
    granted = role.filter_features(group.name, [group.time, *group.features])
    by_name = role.groups != "*" and role.groups.get(group.name) != "*"
    if group.config.feed == "puts" or by_name or role.tables == "*":
        return granted
    stored = [*project.open_table(group.table).schema, *project.get_table_config(group.table).columns]
    source_columns = trace_outputs(group.feature_set.sql, _fold_case(stored))
    readable = _fold_case([group.config.id, group.time, *role.filter_columns(group.table, stored)])
    return [name for name in granted if source_columns.get(name.casefold(), _fold_case([name])) <= readable]


def _find_withheld_inputs(project: Project, role: Role, spec: ModelSpec) -> set[str]:
    """Return the model inputs withheld from `role`. An untraceable input needs access to everything."""
    if role.tables == role.groups == "*":
        return set()
    if not project.config.groups.keys() >= spec.groups.keys():
        return set(spec.inputs or ())
    columns = list(project.open_table(spec.table).schema)
    readable = _fold_case(role.filter_columns(spec.table, columns))
    if (label := spec.label).table and role.has_table(label.table):
        label_config = project.get_table_config(label.table)
        label_key = find_label_key(project, label.table, spec.table)
        needed = [name for name in (label_key, label_config.time, label.column) if name]
        if role.filter_columns(label.table, needed) == needed:
            readable.add(label.name.casefold())
    # Each later kind of input hides an earlier one of its name, as it does in the model.
    is_visible = dict.fromkeys(readable, True)
    for sql in spec.sql.values():
        is_visible |= {
            name: input_columns <= readable
            for name, input_columns in trace_outputs(sql, _fold_case(columns)).items()
        }
    for name, key in spec.groups.items():
        group = Group.from_project(project, name)
        allowed = list_readable_group_columns(project, role, group) if key.casefold() in readable else []
        is_visible |= {feature.casefold(): feature in allowed for feature in group.features}
    for join in spec.joins:
        has_access = role.has_table(join.table) and _fold_case(join.keys) <= readable
        granted = role.filter_columns(join.table, list(join.features.values())) if has_access else []
        is_visible |= {name.casefold(): column in granted for name, column in join.features.items()}
    operands = {name: trace_outputs(f"SELECT {sql} AS _", ())["_"] for name, sql in spec.computed.items()}
    is_visible |= {
        name.casefold(): all(map(is_visible.get, input_columns)) for name, input_columns in operands.items()
    }
    return {name for name in spec.inputs or () if not is_visible.get(name.casefold())}


def _fold_case(names: Iterable[str]) -> set[str]:
    return {name.casefold() for name in names}
