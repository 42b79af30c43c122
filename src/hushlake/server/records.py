"""Record group access restricted to a caller's role, for the native and the SageMaker routes."""

from collections.abc import Mapping, Sequence
from typing import Any

from hushlake.catalog.group_spec import Group
from hushlake.config.roles import Role
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.project.facade import Project
from hushlake.project.groups_client import Groups, Record
from hushlake.server.auth.lineage import list_readable_group_columns
from hushlake.server.http.routes import Caller, ForbiddenError, NotFoundError

_MAX_UNDECLARED_KEYS = 10  # So that a misspelt key is refused by its name.


class FeatureForbiddenError(ForbiddenError):
    """A requested feature is unknown, or withheld from the role."""


class RecordService:
    """Its methods block, so call them off the event loop."""

    def __init__(self, project: Project) -> None:
        self._project, self._groups = project, Groups(project, "serve")
        self._readable: dict[tuple[str, str], tuple[Role, list[str]]] = {}
        self.paused, self.close = self._groups.pause_ingestion, self._groups.close

    @property
    def ingestors(self) -> Mapping[str, StreamingIngestor]:
        return self._groups.writers

    def get(
        self, caller: Caller, group: str, ids: Sequence[str | int], features: Sequence[str] | None = None
    ) -> list[Record | None]:
        """Each id's record, with only the columns that the role may read."""
        allowed = self.list_readable_columns(caller, group)
        if missing := [name for name in features or () if name not in allowed]:
            if set(allowed).issuperset(self.get_group(caller, group).features):
                raise build_unknown_name_error("feature", missing[0], allowed)
            raise FeatureForbiddenError(str(caller.build_forbidden_error("feature")))
        records = self._groups.batch_get({group: list(map(str, ids))})[group]
        return [record and {name: record.get(name) for name in features or allowed} for record in records]

    def put(self, caller: Caller, group: str, records: Sequence[Mapping[str, Any]]) -> int:
        self._authorize_write(caller, group)
        # Before any column is built: records with a key each would fill rows times keys cells.
        if (
            len(set().union(*records))
            > len(self._project.get_table_config(group).columns) + _MAX_UNDECLARED_KEYS
        ):
            raise HushlakeError("Nothing was put. The records have keys that the group does not declare.")
        return self._groups.put(group, records)

    def delete(self, caller: Caller, group: str, id: str | int, event_time: str | float) -> None:
        self._authorize_write(caller, group)
        self._groups.delete(group, id, event_time)

    def get_group(self, caller: Caller, name: str) -> Group:
        if name in self._project.config.groups and caller.role.has_group(name):
            return Group.from_project(self._project, name)
        if caller.role.groups == "*":
            raise NotFoundError("Resource not found: hushlake.toml declares no such group. Check the name.")
        raise caller.build_forbidden_error("group")

    def list_readable_columns(self, caller: Caller, name: str) -> list[str]:
        role, columns = self._readable.get((caller.role_name, name), (None, []))
        if role is not caller.role:
            group = self.get_group(caller, name)
            columns = [group.config.id, *list_readable_group_columns(self._project, caller.role, group)]
            if group.features and not set(group.features) & set(columns):
                raise ForbiddenError(
                    f"Role {caller.role_name!r} may read no feature of this group. The owner can list them "
                    "by name, or grant the columns that they are computed from."
                )
            self._readable[caller.role_name, name] = caller.role, columns
        return columns

    def _authorize_write(self, caller: Caller, name: str) -> None:
        group = self.get_group(caller, name)
        if group.config.feed != "puts":
            raise HushlakeError(
                "This group is computed from a table, so its records cannot be put or deleted."
            )
        if caller.role.filter_features(name, group.features) != group.features:
            raise ForbiddenError(
                f"A write replaces a whole record, so role {caller.role_name!r} needs all its columns."
            )
