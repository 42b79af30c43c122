"""The kernel of the point-in-time join."""

import numpy as np
from numpy.typing import NDArray

from hushlake.jit import kernel

Codes = NDArray[np.int32]
Integers = NDArray[np.int64]


@kernel
def find_current_rows(
    label_ids: Codes,
    label_times: Integers,
    label_order: Integers,
    ids: Codes,
    known_times: Integers,
    order: Integers,
    ranks: Integers,
    arrivals: Integers,
    id_count: int,
) -> Integers:
    """Return, for each label, the history row that is current for its id, or -1. An id of -1 matches nothing.

    The history is replayed in order of `known_times`, and read at each label's time. Invariant: `current[id]`
    is the highest-ranked replayed row of that id, with ties broken by earliest arrival.
    """
    current = np.full(id_count, -1, np.int64)
    best_ranks = np.full(id_count, np.iinfo(np.int64).min, np.int64)
    rows = np.full(len(label_ids), -1, np.int64)
    replayed_count = 0
    for label in label_order:
        if label_ids[label] < 0:
            continue
        while replayed_count < len(order) and known_times[order[replayed_count]] <= label_times[label]:
            row = order[replayed_count]
            replayed_count += 1
            id = ids[row]
            if id < 0 or ranks[row] < best_ranks[id]:
                continue
            current_row = current[id]
            if ranks[row] > best_ranks[id] or (arrivals[row], row) < (arrivals[current_row], current_row):
                current[id], best_ranks[id] = row, ranks[row]
        rows[label] = current[label_ids[label]]
    return rows
