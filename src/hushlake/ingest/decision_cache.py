"""Decisions by event number, so that a duplicate event gets the decision of its first occurrence."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.lake import Table
from hushlake.scoring.missing_inputs import MISSING_INPUTS
from hushlake.tables.column_batch import ColumnBatch

_DECISION_DTYPE = np.dtype(
    [("_version", np.int32), ("_score", np.float64), ("_flagged", np.bool_), (MISSING_INPUTS, np.int32)]
)
COLUMNS = ("_version", "_score", "_flagged")


class DecisionCache:
    """The decisions of one model. Version 0 marks an event that was stored before the model existed."""

    def __init__(self, log: Table, arrivals: NDArray[np.int64], is_table_row: pl.Expr | bool = True) -> None:
        """`arrivals` holds the `_arrival` of each stored event, by its number, and so in rising order.

        `is_table_row` selects the log's rows that belong to this table.
        """
        self._marker_codes: dict[str | None, int] = {None: 0}
        self._decisions = np.zeros(len(arrivals), _DECISION_DTYPE)
        for file in log.files if len(arrivals) else ():
            names = pl.selectors.by_name("_arrival", *COLUMNS, MISSING_INPUTS, require_all=False)
            rows = log.scan([file]).select(names).filter(is_table_row).collect()
            logged_arrivals = rows["_arrival"].to_numpy()
            numbers = np.searchsorted(arrivals, logged_arrivals).clip(max=len(arrivals) - 1)
            is_stored = arrivals[numbers] == logged_arrivals
            self.record(numbers[is_stored], rows.filter(is_stored))

    def record(self, numbers: NDArray[np.int64], log: pl.DataFrame | ColumnBatch) -> None:
        self._ensure_capacity(numbers)
        for name in COLUMNS:
            self._decisions[name][numbers] = log[name].to_numpy()
        if MISSING_INPUTS in log.columns:
            codes, markers = self._marker_codes, log[MISSING_INPUTS].to_list()
            self._decisions[MISSING_INPUTS][numbers] = [
                codes.setdefault(marker, len(codes)) for marker in markers
            ]

    def lookup(self, numbers: NDArray[np.int64]) -> pl.DataFrame:
        self._ensure_capacity(numbers)
        cached = self._decisions[numbers]
        decisions = pl.DataFrame({name: np.ascontiguousarray(cached[name]) for name in COLUMNS})
        if cached[MISSING_INPUTS].any():
            markers = pl.Series(MISSING_INPUTS, list(self._marker_codes), pl.String)
            decisions = decisions.with_columns(markers.gather(np.ascontiguousarray(cached[MISSING_INPUTS])))
        return (
            decisions
            if cached["_version"].all()
            else decisions.select(pl.when(pl.col("_version") > 0).then(pl.all()))
        )

    def _ensure_capacity(self, numbers: NDArray[np.int64]) -> None:
        if len(numbers) and (required_size := int(numbers.max()) + 1) > len(self._decisions):
            old, self._decisions = self._decisions, np.zeros(2 * required_size, _DECISION_DTYPE)
            self._decisions.view(np.uint8)[: old.nbytes] = old.view(np.uint8)
