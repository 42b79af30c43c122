"""The reference graph of a project's tables, and the paths by which a row belongs to a person."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from hushlake.catalog.subjects import get_subject
from hushlake.config.references import Tables, iterate_references
from hushlake.errors import HushlakeError
from hushlake.workspace.workspace import Workspace


@dataclass(frozen=True)
class Reference:
    """A foreign key. The stored `columns` of a row equal the stored `target_columns` of its parent."""

    table: str
    columns: tuple[str, ...]
    target_table: str
    target_columns: tuple[str, ...]
    is_partial: bool = False
    """The target is only a part of a composite `id`, so it names no parent row."""


@dataclass(frozen=True)
class PersonPath:
    """The joins from a table to `table`, whose column `person` names the person of a row."""

    references: tuple[Reference, ...]
    table: str
    person: str
    subject: str


def list_references(tables: Tables, table: str | None = None) -> list[Reference]:
    """Return the foreign keys of `table`, or of all tables.

    The columns that reference each part of a composite `id` once form one foreign key.
    """
    pairs: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for name, target in iterate_references(tables):
        if table in (None, name.table):
            pairs[name.table, target.table].append((name.column, target.column))
    references = []
    for (source, target_table), columns in pairs.items():
        config = tables[target_table]
        parts = config.id_columns if len(config.id_columns) > 1 else ()
        by_part = [[column for column, target in columns if target == part] for part in parts]
        key_count = max(map(len, by_part)) if parts and all(by_part) else 0
        # Two foreign keys to one table may share a part, such as a tenant's id.
        for index in range(key_count):
            key = tuple(candidates[min(index, len(candidates) - 1)] for candidates in by_part)
            references.append(Reference(source, key, target_table, parts))
        references += [
            Reference(source, (column,), target_table, (target,), target in parts and target != config.person)
            for column, target in columns
            if not (key_count and target in parts)
        ]
    return references


def list_person_paths(workspace: Workspace, table: str) -> list[PersonPath]:
    """Return each path by which a row of `table` belongs to a person, shortest first.

    A table with `person` has one path, without references. A table about nobody has none. A path ends at
    the first table with `person`, so a customer's support representative does not own the customer.
    """
    paths = sorted(_iterate_person_paths(workspace, table, ()), key=lambda path: len(path.references))
    subjects = sorted({path.subject for path in paths})
    if len(subjects) > 1:
        raise HushlakeError(
            f"Table {table!r} has no `person` and references several kinds of person: {', '.join(subjects)}. "
            f'Say whose its rows are, as in subject = "{paths[0].subject}" under [tables.{table}].'
        )
    return paths


def list_owner_references(workspace: Workspace, table: str) -> list[Reference]:
    """Return the foreign keys of `table` by which its rows belong to whoever their parent belongs to.

    In a table with `person`, only that column counts, and only if it references a key such as an account.
    """
    tables = workspace.config.tables
    if not (references := list_references(tables, table)):
        return []
    subject = get_subject(workspace, table)
    if subject.person is None:
        return list(dict.fromkeys(path.references[0] for path in _iterate_person_paths(workspace, table, ())))
    return [
        reference
        for reference in references
        if reference.columns == (subject.person,)
        and reference.target_table != table
        and not reference.is_partial
        and not subject.conflicts_with(get_subject(workspace, reference.target_table))
    ]


def list_cascading_references(workspace: Workspace, table: str) -> list[Reference]:
    """Return the foreign keys of `table` that keep out the children of an erased row for good.

    A table with `person` and `time` has none: that person's events after the erasure are stored as new.
    """
    config = workspace.config.tables.get(table)
    return list_owner_references(workspace, table) if config and not (config.person and config.time) else []


def list_parent_keys(workspace: Workspace, table: str) -> list[tuple[str, ...]]:
    """Return the keys of `table` whose tombstones apply to other tables."""
    references = (
        reference
        for name in workspace.config.tables
        for reference in list_cascading_references(workspace, name)
    )
    return list(dict.fromkeys(key.target_columns for key in references if key.target_table == table))


def _iterate_person_paths(
    workspace: Workspace, table: str, references: tuple[Reference, ...]
) -> Iterator[PersonPath]:
    subject = get_subject(workspace, table)
    if subject.person is not None:
        yield PersonPath(references, table, subject.person, str(subject.name))
        return
    visited = {table, *(reference.table for reference in references)}
    for reference in list_references(workspace.config.tables, table):
        if reference.target_table not in visited and not reference.is_partial:
            for path in _iterate_person_paths(workspace, reference.target_table, (*references, reference)):
                if subject.name in (None, path.subject):
                    yield path
