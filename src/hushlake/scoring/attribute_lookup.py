"""The attributes of a referenced row as of each event's time. Training and live scoring both use this."""

import numpy as np
import polars as pl

from hushlake.catalog.attribute_join import AttributeJoin
from hushlake.catalog.table_state import get_table_state
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.storage.upsert.paths import KNOWN_AT, KNOWN_UNTIL
from hushlake.storage.visibility import VisibleRows
from hushlake.storage.writer import load_unedited_plan
from hushlake.tables import select_column
from hushlake.tables.types.times import TIMESTAMP
from hushlake.transform.reference_filter import build_key_expression
from hushlake.workspace.workspace import Workspace

_KEY, _START, _END = "_key", "_valid_from", "_valid_until"
_EARLIEST, _LATEST = -(2**63), 2**63 - 1


class AttributeLookup:
    """Holds in memory every version of the columns that `join` reads."""

    def __init__(self, workspace: Workspace, scored_table: str, join: AttributeJoin) -> None:
        self._workspace, self.join = workspace, join
        self._event_time = str(workspace.get_table_config(scored_table).time)
        self.table = workspace.open_loaded_table(join.table)
        self._loaded_state: object = None
        self.load()

    def load(self) -> None:
        """Read the table, if it has changed since the last call."""
        self.table.refresh()
        if self._loaded_state is self.table.state:
            return
        versions = self._scan_versions().sort(_KEY, _START, "_arrival").collect()
        self._keys, self._ends = versions[_KEY], versions[_END].to_numpy()
        self._attributes = versions.drop(_KEY, _START, _END, "_arrival")
        # A version's code is its key's first index and the rank of its start, so one search finds both.
        self._starts, ranks = np.unique(versions[_START].to_numpy(), return_inverse=True)
        self._codes = self._encode(self._keys.search_sorted(self._keys, "left").to_numpy(), ranks + 1)
        self._loaded_state = self.table.state

    def _encode(self, first_indexes: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        codes: np.ndarray = first_indexes.astype(np.int64) * (len(self._starts) + 1) + ranks
        return codes

    def _scan_versions(self) -> pl.LazyFrame:
        name = self.join.table
        config = load_unedited_plan(self._workspace, name, get_table_state(self.table)).config
        columns = list(dict.fromkeys(self.join.features.values()))
        for column in (*columns, *self.join.keys.values()):
            if column not in self.table.schema:
                cause = build_unknown_name_error("column", column, self.table.schema)
                raise HushlakeError(f"A model reads table {name!r}. {cause}")
        versions = VisibleRows(self._workspace, name, self.table).scan_versions().sort("_arrival")
        time = _to_microseconds(config.time) if config.time else pl.lit(None, pl.Int64)
        versions = versions.with_columns(build_key_expression(self.join.keys.values()).alias(_KEY))
        # An update that does not advance the row's time must not be seen by events before its commit.
        start = (
            pl.when(pl.col(_KEY).is_first_distinct() | pl.col(KNOWN_AT).is_null())
            .then(time.fill_null(_EARLIEST))
            .when(time > time.cum_max().shift().over(_KEY))
            .then(time)
            .otherwise(_to_microseconds(KNOWN_AT))
        )
        end = pl.when(pl.col(_KEY).is_last_distinct()).then(_to_microseconds(KNOWN_UNTIL)).fill_null(_LATEST)
        return versions.select(
            _KEY, start.alias(_START), end.alias(_END), "_arrival", *map(select_column, columns)
        ).drop_nulls(_KEY)

    def __call__(self, events: pl.DataFrame) -> pl.DataFrame:
        """Return the joined columns under their stored names. They are null where no row was valid."""
        if self._keys.is_empty():
            return self._attributes.clear(events.height)
        keys, event_times = events.select(
            build_key_expression(self.join.keys).alias(_KEY),
            _to_microseconds(self._event_time).fill_null(_EARLIEST).alias(_START),
        )
        times = event_times.to_numpy()
        first_indexes = self._keys.search_sorted(keys.fill_null(""), "left").to_numpy()
        codes = self._encode(first_indexes, np.searchsorted(self._starts, times, "right"))
        indexes = np.searchsorted(self._codes, codes, "right") - 1
        is_valid = (indexes >= first_indexes) & (times < self._ends[indexes])
        is_valid &= self._keys.gather(indexes).eq_missing(keys).to_numpy()
        return self._attributes.select(pl.all().gather(pl.Series(indexes).set(pl.Series(~is_valid), None)))

    def get_features(self, attributes: pl.DataFrame) -> pl.DataFrame:
        """Rename the result of a lookup to the model's feature names."""
        return pl.DataFrame({name: attributes[column] for name, column in self.join.features.items()})


def _to_microseconds(column: str) -> pl.Expr:
    return select_column(column).cast(TIMESTAMP).dt.epoch("us")
