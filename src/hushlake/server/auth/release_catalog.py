"""The ledger's stored answers, and which of them a role may read."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from hushlake import dp
from hushlake.config.roles import Role
from hushlake.config.tables import HIDDEN
from hushlake.errors import HushlakeError
from hushlake.project.facade import Project
from hushlake.releases.budget import open_ledger
from hushlake.releases.ledger import Ledger, Published
from hushlake.releases.periods import Period
from hushlake.releases.personal_data import DECLARED_IGNORED_TYPES, has_personal_data, list_typed_values
from hushlake.releases.query_key import find_term_columns, iter_terms, parse_term
from hushlake.releases.table_source import ReleaseInput, build_question


@dataclass(frozen=True)
class StoredRelease:
    id: int
    """Its entry in the ledger."""
    table: str
    release: Published


class ReleaseCatalog:
    """`token_name` is the reader's token, or None for the owner, who is shown every typed value."""

    def __init__(self, project: Project, role: Role, token_name: str | None = None) -> None:
        self._project, self._role, self._token_name = project, role, token_name
        self._columns = {
            table: [name for name in project.open_table(table).schema if name not in HIDDEN]
            for table in project.config.tables
        }

    def can_read_query(self, tables: Collection[str], query: dp.Query) -> bool:
        """Whether the role has the tables, and each of their columns that the query names.

        An answer outlives a column that is dropped or renamed, so a name that no table has needs a grant too.
        """
        column_names = [name for table in tables for name in self._columns[table]]
        nodes = (
            node for text in iter_terms(query) for node in parse_term(text, column_names).find_all(exp.Column)
        )
        missing_columns = [
            node.parts[0].name for node in nodes if not find_term_columns(node.sql("duckdb"), column_names)
        ]
        for table in tables:
            referenced_columns = [
                *missing_columns,
                *(n for text in iter_terms(query) for n in find_term_columns(text, self._columns[table])),
            ]
            if (
                not self._role.has_table(table)
                or self._role.filter_columns(table, referenced_columns) != referenced_columns
            ):
                return False
        return True

    def can_read_declaration(self, name: str, chain: tuple[str, ...] = ()) -> bool:
        """Whether the role may read all inputs of release `name`, and of its `partitions_from` release."""
        config = self._project.config.releases.get(name)
        if config is None or name in chain:
            return name in chain
        partitions = config.query.get("public_partitions")
        try:
            query = dp.Query(config.by, config.metrics, where=config.where, public_partitions=partitions)
            tables = (self._project.resolve_table_name(config.table), *config.lookup)
        except HushlakeError:  # What it would read is unknown.
            return self._role.tables == "*"
        source = config.partitions_from
        readable = self._columns.keys() >= set(tables) and self.can_read_query(tables, query)
        if not readable or self._is_withheld(name, query):
            return False
        return source is None or self.can_read_declaration(source, (*chain, name))

    def _is_withheld(self, name: str, query: dp.Query) -> bool:
        """Whether a declared release quotes personal data or an erased value, and the reader is no owner."""
        if self._token_name is None:
            return False
        config, ledger = self._project.config.releases[name], self._ledger
        indexes = (
            pointer["entry"]
            for release_key, pointer in ledger.names.items()
            if release_key.split("/")[0] == name
        )
        if any(ledger.entries[index].sealed for index in indexes):
            return True
        tables = (self._project.resolve_table_name(config.table), *config.lookup)
        return any(
            has_personal_data(self._project, query, rows, DECLARED_IGNORED_TYPES)
            for rows in self.tables
            if rows.table in tables
        )

    @cached_property
    def _ledger(self) -> Ledger:
        return open_ledger(self._project, self._project.key)

    def can_read_release(self, release: Published) -> bool:
        """Whether the role may read a stored declared release. An outdated one may be from any table."""
        if release.outdated:
            is_withheld = self._is_withheld(str(release.name), release.query)
            return not is_withheld and self.can_read_query(self._columns, release.query)
        return self.can_read_declaration(str(release.name))

    def iter_releases(self, only_index: int | None = None) -> Iterator[StoredRelease]:
        """Yield the latest readable answer of each declared release, period and ad hoc query."""
        project, ledger = self._project, self._ledger
        declared = set()
        for release_key, pointer in ledger.names.items():
            (name, _, period), entry_index = release_key.partition("/"), pointer["entry"]
            if only_index in (None, entry_index) and (config := project.config.releases.get(name)):
                release = ledger.find_declared_answer(
                    name, Period.parse(period) if period else None, config.text
                )
                if release and self.can_read_release(release):
                    declared.add(entry_index)
                    yield StoredRelease(entry_index, project.resolve_table_name(config.table), release)
        latest = {
            (entry.question, entry.variant): entry_index
            for entry_index, entry in enumerate(ledger.entries)
            if entry.file and not entry.name and not entry.sealed
        }
        for entry_index in latest.values():
            if only_index in (None, entry_index) and entry_index not in declared:
                release = ledger.read_published(entry_index)
                # The ledger knows a question's table only inside the question's hash.
                sees_values = self._token_name is None or ledger.is_asked_by(entry_index, self._token_name)
                for rows in self.tables:
                    is_same_table = ledger.matches_question(entry_index, build_question(release.query, rows))
                    # An entry is unsealed if it predates ledger version 2 or the current mask policy.
                    if (
                        is_same_table
                        and self.can_read_query([rows.table], release.query)
                        and (sees_values or not list_typed_values(release.query, rows.columns))
                        and not has_personal_data(project, release.query, rows)
                    ):
                        yield StoredRelease(entry_index, rows.table, release)

    @cached_property
    def tables(self) -> list[ReleaseInput]:
        """The role's queryable tables, without their rows."""
        names = filter(self._role.has_table, self._project.config.tables)
        return [
            rows
            for name in names
            if self._columns[name] and (rows := ReleaseInput.describe(self._project, name))
        ]
