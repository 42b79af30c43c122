"""The marker of a decision that lacked inputs: their names as a JSON array, or null."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from hushlake.tables.column_batch import AnyColumn, BoolArray, ColumnBatch, NumpyColumn, get_validity_mask

MISSING_INPUTS = "_missing_inputs"
"""The decision log has this column from its first marked decision on."""
WINDOW_HISTORY = "window history"
"""What an event lacks if it came too late for the live windows."""


def find_present_values(values: AnyColumn, empty_texts: Sequence[str]) -> BoolArray | None:
    """Return which values are neither null nor in `empty_texts`, or None if all are."""
    if values.dtype != pl.String:
        return get_validity_mask(values)
    if isinstance(values, NumpyColumn):
        is_present = np.array([value is not None and value not in empty_texts for value in values.to_list()])
    else:
        is_present = ~values.alias("").is_in(empty_texts).fill_null(True).to_numpy()
    return None if is_present.all() else is_present


def mark_missing_inputs(
    presence: Mapping[str, BoolArray | None], is_too_late: BoolArray | None
) -> AnyColumn | None:
    """Return a marker for each row, or None if no row lacks an input. `presence` is by input."""
    masks = {name: mask for name, mask in presence.items() if mask is not None}
    if is_too_late is not None:
        masks[WINDOW_HISTORY] = ~is_too_late
    if not masks:
        return None
    patterns, indexes = np.unique(np.column_stack(list(masks.values())), axis=0, return_inverse=True)
    names = np.array(list(masks), object)
    markers = np.array([json.dumps(names[~pattern].tolist()) for pattern in patterns], object)
    return NumpyColumn("text", markers[indexes], ~patterns.all(axis=1)[indexes])


def get_missing_inputs(decisions: ColumnBatch) -> list[list[str] | None]:
    if MISSING_INPUTS not in decisions.columns:
        return [None] * decisions.height
    return [marker and json.loads(marker) for marker in decisions[MISSING_INPUTS].to_list()]


def decode_markers() -> pl.Expr:
    return pl.col(MISSING_INPUTS).str.json_decode(pl.List(pl.String))


def count_missing_inputs(log: pl.LazyFrame) -> Counter[str]:
    """By input, the number of decisions in `log` that lacked it."""
    counts = Counter[str]()
    if MISSING_INPUTS in log.collect_schema():
        for marker, count in log.group_by(MISSING_INPUTS).len().drop_nulls().collect().rows():
            counts.update(dict.fromkeys(json.loads(marker), count))
    return counts
