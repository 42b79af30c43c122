"""Extend an erasure to the children of a row that `forget` did not see, such as a late invoice's lines."""

import threading
from collections.abc import Mapping
from datetime import UTC, datetime

import polars as pl

from hushlake.catalog.relations import list_parent_keys
from hushlake.catalog.table_plan import ColumnPlan
from hushlake.catalog.tombstones import FOREVER, Tombstones, TombstoneScope
from hushlake.transform.reference_filter import build_key_expression, list_exclusive_keys
from hushlake.transform.row_filter import RowFilter
from hushlake.workspace import audit
from hushlake.workspace.workspace import Workspace


class ErasureCascade:
    """Stores the keys of a table's erased rows as a further request, before those rows are dropped.

    Like any request, it hides the stored children at once, and keeps later ones out.
    """

    def __init__(self, workspace: Workspace, name: str, columns: Mapping[str, ColumnPlan]) -> None:
        self._workspace, self._name, self._columns = workspace, name, columns
        self._keys = [key for key in list_parent_keys(workspace, name) if columns.keys() >= set(key)]
        self._tombstones: Tombstones | None = None
        self._lock = threading.Lock()

    def __call__(self, row_filter: RowFilter, rows: pl.DataFrame, is_erased: pl.Series) -> None:
        with self._lock:
            for key in self._keys:
                if all(name in rows for name in key):
                    values = list_exclusive_keys(rows.lazy(), key, pl.lit(is_erased))
                    self._add_tombstones(row_filter, key, pl.Series("", list(values), pl.String))

    def _add_tombstones(self, row_filter: RowFilter, key: tuple[str, ...], values: pl.Series) -> None:
        tombstones = self._tombstones = self._tombstones or Tombstones(self._workspace)
        tombstones.refresh()
        scope = TombstoneScope.for_key(self._name, key, self._columns)
        known = tombstones.load_by_scope().get(scope, {})
        digests = tombstones.digest(values)
        new_values = {value for value, digest in zip(values, digests, strict=True) if digest not in known}
        if new_values and (new_values := new_values - self._find_live_keys(row_filter, key, new_values)):
            request = {"who": audit.get_actor(), "at": datetime.now(UTC).isoformat()}
            tombstones.add(request, {scope: dict.fromkeys(new_values, FOREVER)})

    def _find_live_keys(self, row_filter: RowFilter, key: tuple[str, ...], values: set[str]) -> set[str]:
        """Return the `values` that a stored row of someone else has, as after an invoice was reassigned."""
        table, expression = self._workspace.open_table(self._name), build_key_expression(key)
        if not table.schema.keys() >= set(key):
            return set()
        rows = table.scan().filter(expression.is_in(list(values))).collect()
        is_erased = row_filter.find_erased(rows)
        return set((rows if is_erased is None else rows.filter(~is_erased)).select(expression).to_series())
