"""Delete the tombstone of a key that a database has given to someone else, as SQLite does with rowids."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import polars as pl

from hushlake.catalog.relations import list_cascading_references, list_owner_references
from hushlake.catalog.table_plan import ColumnPlan
from hushlake.catalog.table_state import TableState
from hushlake.catalog.tombstones import Tombstones, TombstoneScope
from hushlake.lake import CommitConflictError
from hushlake.transform.reference_filter import build_key_expression
from hushlake.transform.row_filter import RowFilter
from hushlake.workspace.workspace import Workspace


class ReusedKeys:
    """A key is reused if a row has it and an owner who is not erased. Its new children are then stored.

    The erased children stay out by their fingerprints. Only database rows have those, so a key that a
    table with another source references keeps its tombstone.
    """

    def __init__(
        self, workspace: Workspace, name: str, columns: Mapping[str, ColumnPlan], state: TableState
    ) -> None:
        self._workspace, self._name, self._columns, self._state = workspace, name, columns, state
        self._config, self._lock = workspace.get_table_config(name), threading.Lock()

    @cached_property
    def _keys(self) -> list[tuple[str, ...]]:
        if not self._config.database_url:
            return []
        referrers = [
            (reference.target_columns, config)
            for child, config in self._workspace.config.tables.items()
            for reference in list_cascading_references(self._workspace, child)
            if reference.target_table == self._name
        ]
        keys = {self._config.id_columns, *(key for key, _ in referrers)}
        keys -= {key for key, config in referrers if not config.database_url}
        return [key for key in keys if key and self._columns.keys() >= set(key)]

    @cached_property
    def _has_owner(self) -> pl.Expr:
        owners = [reference.columns for reference in list_owner_references(self._workspace, self._name)]
        keys = [(self._config.person,)] if self._config.person else owners
        return pl.any_horizontal(
            pl.lit(False),
            *(build_key_expression(key).is_not_null() for key in keys if self._columns.keys() >= set(key)),
        )

    @cached_property
    def _tombstones(self) -> Tombstones:
        return Tombstones(self._workspace)

    def __call__(self, rows: pl.DataFrame) -> None:
        with self._lock:
            for key in self._keys:
                while True:
                    with suppress(CommitConflictError):
                        self._remove_tombstones(key, rows.filter(self._has_owner))
                        break

    def _remove_tombstones(self, key: tuple[str, ...], rows: pl.DataFrame) -> None:
        tombstones, scope = self._tombstones, TombstoneScope.for_key(self._name, key, self._columns)
        tombstones.refresh()
        if not (digests := tombstones.load_by_scope().get(scope)):
            return
        values = rows.select(build_key_expression(key).alias("")).to_series()
        has_tombstone = tombstones.digest(values).is_in(list(digests)).fill_null(False)
        if not has_tombstone.any():
            return
        # The filter that admitted `rows` may be older than the request that erased them.
        row_filter = RowFilter(tombstones, self._name, self._config, self._columns, self._state)
        if (is_erased := row_filter.find_erased(rows)) is not None:
            has_tombstone &= ~is_erased
        if has_tombstone.any():
            tombstones.remove(scope, values.filter(has_tombstone))
