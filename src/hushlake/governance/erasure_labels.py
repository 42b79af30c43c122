"""Find the label rows of a person's events."""

from dataclasses import dataclass

from hushlake.catalog.labels import find_label_key
from hushlake.governance.erasure_links import ErasureSubjects
from hushlake.maintenance.table_snapshot import TableSnapshot
from hushlake.transform.reference_filter import list_exclusive_keys
from hushlake.workspace.workspace import Workspace


@dataclass(frozen=True)
class LabelIds:
    events: TableSnapshot
    column: str
    """The column of the label table that holds `ids`."""
    ids: set[str]


def find_label_ids(
    workspace: Workspace, tables: list[TableSnapshot], subjects: ErasureSubjects
) -> dict[str, LabelIds]:
    """By label table, the ids of the subjects' events. An id that another person's event has is skipped."""
    if not workspace.config.models:
        return {}
    from hushlake.catalog.model_registry import ModelRegistry
    from hushlake.catalog.model_spec import ModelSpec

    by_name, labels_by_table = {table.name: table for table in tables}, dict[str, LabelIds]()
    for model in workspace.config.models:
        trained = [version.spec for version in ModelRegistry(workspace, model).list_versions()]
        for spec in (ModelSpec.from_config(workspace, model), *trained):
            events, name = by_name.get(spec.table), spec.label.table or ""
            if not (events and name in workspace.config.tables and events.config.id in events.schema):
                continue
            if (column := find_label_key(workspace, name, events.name)) is None:
                continue
            if ids := list_exclusive_keys(events.rows, [str(events.config.id)], subjects.match_rows(events)):
                labels_by_table.setdefault(name, LabelIds(events, column, set())).ids.update(ids)
    return labels_by_table
