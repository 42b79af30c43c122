"""A project's tables as relations, restricted to what a role may read."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import cache, partial

import polars as pl

from hushlake.catalog.relations import PersonPath, Reference, list_person_paths, list_references
from hushlake.catalog.table_plan import ColumnPlan
from hushlake.config.roles import Role
from hushlake.dp.keys import normalize_values
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.releases.sql.operators import PERSON, Attribution, Scan
from hushlake.releases.sql.relation import PERSON_KEY, Column, KeyPart, Relation, Subject
from hushlake.releases.sql.syntax import derive_name
from hushlake.releases.table_source import describe_unreadable_column, read_release_rows
from hushlake.tables import select_column
from hushlake.workspace.workspace import Workspace


class UnknownNameError(HushlakeError):
    """A table or column does not exist, or the role may not read it. The message is the same for both."""

    @classmethod
    def from_name(cls, kind: str, name: str, known_names: Collection[str]) -> UnknownNameError:
        return cls(str(build_unknown_name_error(kind, name[:200], known_names)))


class TableCatalog:
    """Opens each table once, so that all scans of it in one query read one version."""

    def __init__(self, workspace: Workspace, role: Role | None = None) -> None:
        self._workspace, self._role = workspace, role or Role(tables="*")
        self._configs = workspace.config.tables
        self._read_rows = cache(partial(read_release_rows, workspace))
        self._scan_counts = Counter[str]()
        self.table_names: list[str] = []
        """The tables that the query names."""

    def scan_table(self, requested_name: str) -> tuple[Relation, dict[str, str]]:
        """Return a table's relation, and the generated name of each column that the role may read."""
        readable = [name for name in self._configs if self._role.has_table(name)]
        matches = [name for name in readable if name.casefold() == requested_name.casefold()]
        if not matches:
            raise UnknownNameError.from_name("table", requested_name, readable)
        table = requested_name if requested_name in matches else matches[0]
        if table not in self.table_names:
            self.table_names.append(table)
        self._scan_counts[table] += 1
        relation, names = self._build_relation(table, derive_name(table, self._scan_counts[table]))
        return relation, {name: names[name] for name in self._role.filter_columns(table, names)}

    def _build_relation(self, table: str, scan_id: str) -> tuple[Relation, dict[str, str]]:
        config = self._configs[table]
        path = None if config.public else self._find_person_path(table)
        frame, plans = self._read_rows(table)
        schema = frame.collect_schema()
        names = {name: derive_name(scan_id, name) for name in schema}
        values = {names[name]: _load_column(name, dtype) for name, dtype in schema.items()}
        if path and not path.references:
            values[PERSON] = values[self._get_name(names, table, path.person)]
        scan = Scan(frame.select(**values), config.public)
        dtypes = scan.frame.collect_schema()
        columns = {
            names[name]: Column(
                name,
                dtypes[names[name]],
                config.timezone,
                self._find_key_parts(table, name) if path else frozenset(),
                origin=(table, name),
                person_table=path.table if path else None,
                masking=_get_masking(plans[name]),
                read_error=describe_unreadable_column(table, name, plans[name]),
            )
            for name in schema
        }
        ownership = path and (path.table, path.person, [reference.columns for reference in path.references])
        relation = Relation(scan, columns, frozenset([derive_name(scan_id, config.timezone, ownership)]))
        if config.id_columns and names.keys() >= set(config.id_columns):
            relation = replace(
                relation, unique_keys=frozenset([frozenset(map(names.__getitem__, config.id_columns))])
            )
        if path is None:
            return relation, names
        if not path.references:
            person = columns[names[path.person]]
            subject = Subject(path.subject, table, path.person, (person.dtype, person.masking))
            return replace(relation, subject=subject), names
        return self._attribute_rows(relation, names, path.references[0], scan_id), names

    def _attribute_rows(
        self, relation: Relation, names: dict[str, str], reference: Reference, scan_id: str
    ) -> Relation:
        parent, parent_names = self._build_relation(reference.target_table, derive_name(scan_id, "parent"))
        keys = [self._get_name(names, reference.table, name) for name in reference.columns]
        parent_keys = [
            self._get_name(parent_names, reference.target_table, n) for n in reference.target_columns
        ]
        for key, parent_key in zip(keys, parent_keys, strict=True):
            column, target = relation.columns[key], parent.columns[parent_key]
            if (column.dtype, column.masking) != (target.dtype, target.masking):
                raise HushlakeError(
                    f"Table {reference.table!r} stores its reference to {reference.target_table!r} "
                    f"differently from that table's key. Run `hushlake rebuild {reference.table}`."
                )
        origin = reference.target_table, reference.target_columns[0]
        operator = Attribution(relation.operator, keys, parent.operator, parent_keys, origin)
        assert parent.subject
        return replace(relation, operator=operator, subject=parent.subject._replace(table=reference.table))

    @staticmethod
    def _get_name(names: dict[str, str], table: str, column: str) -> str:
        if column not in names:
            raise HushlakeError(
                f"Table {table!r} has not stored its key column {column!r}. Run `hushlake run`."
            )
        return names[column]

    def _find_person_path(self, table: str) -> PersonPath:
        paths = list_person_paths(self._workspace, table)
        if not paths:
            raise HushlakeError(
                f'A query must know whom to protect. In [tables.{table}], set person = "COLUMN", give a '
                "column `references` to a table that has a person, or, if it is about nobody, public = true."
            )
        if len(paths) > 1:
            raise HushlakeError(
                f"The references of table {table!r} lead to a person in {len(paths)} ways, so one row could "
                f'belong to several people. In [tables.{table}], set person = "COLUMN".'
            )
        return paths[0]

    def _find_key_parts(self, table: str, column: str) -> frozenset[KeyPart]:
        """Return the keys that `column` is part of, and whose equal values imply the same person."""
        config, parts = self._configs[table], set()
        if column == config.person:
            parts.add(PERSON_KEY)
        if column in config.id_columns:
            parts.add(KeyPart(table, config.id_columns, config.id_columns.index(column)))
        for reference in list_references(self._configs):
            is_source = reference.table == table and column in reference.columns
            is_target = reference.target_table == table and column in reference.target_columns
            if (is_source or is_target) and self._is_within_person(reference):
                position = (reference.columns if is_source else reference.target_columns).index(column)
                parts.add(KeyPart(reference.target_table, reference.target_columns, position))
                if reference.target_columns[position] == self._configs[reference.target_table].person:
                    parts.add(PERSON_KEY)
        return frozenset(parts)

    def _is_within_person(self, reference: Reference) -> bool:
        """Whether a row and the row that it references are meant to belong to one person.

        A reply's parent, a referrer and the second account of a transfer are not.
        """
        source, target = self._configs[reference.table], self._configs[reference.target_table]
        if target.public or reference.is_partial or reference.table == reference.target_table:
            return False
        if source.person is None:
            return any(reference in path.references[:1] for path in self._list_paths(reference.table))
        if target.person in reference.target_columns:
            return reference.columns[reference.target_columns.index(target.person)] == source.person
        targets = [other.target_table for other in list_references(self._configs, reference.table)]
        return targets.count(reference.target_table) == 1

    def _list_paths(self, table: str) -> list[PersonPath]:
        try:
            return list_person_paths(self._workspace, table)
        except HushlakeError:  # A table with several subjects is refused only by a query that reads it.
            return []


def _load_column(name: str, dtype: pl.DataType) -> pl.Expr:
    values = select_column(name)
    if dtype.is_integer():
        return values.cast(pl.Int64, strict=False)
    return values if dtype.is_nested() else normalize_values(values, dtype, name)


def _get_masking(plan: ColumnPlan) -> tuple[str, str | None] | None:
    return (plan.action, plan.pii) if plan.action_name in ("pseudonym", "encrypt") else None
