"""Applies late-arriving labels to the events stored in live windows."""

import numpy as np
import polars as pl

from hushlake.features.aggregates import EncodedBatch
from hushlake.features.codes import NULL, Ints
from hushlake.features.formulas import Columns
from hushlake.features.kernels.buffers import BASE
from hushlake.features.plan import FeaturePlan
from hushlake.features.windows import KeyedWindows
from hushlake.tables.hashing import compute_key_hashes


def get_identity_columns(plan: FeaturePlan) -> list[str]:
    """Return the columns that distinguish events of equal time: keys, and inputs of labelled aggregates."""
    names = {key for grouping in plan.groupings for key in grouping.keys}
    names |= {
        name
        for grouping in plan.groupings
        for a in grouping.aggregates
        if a.known_at_lane
        for name in a.input_columns
    }
    return sorted(names - plan.labels.keys() - {plan.time})


def hash_identities(plan: FeaturePlan, columns: Columns, times: Ints) -> Ints:
    hashes = np.empty((len(times), 2), np.int64)
    compute_key_hashes([columns[name] for name in get_identity_columns(plan)], hashes)
    return hashes[:, 0] ^ times


def match_labels(windows: KeyedWindows, batch: EncodedBatch) -> pl.DataFrame:
    """Return the `row` in `batch` of each label whose event is stored, with the event's `slot` and
    `position`.

    Among indistinguishable events, unlabelled ones are matched first.
    """
    store = windows.store
    slots = store.assign_slots(batch.hashes, add=False)
    labels = pl.DataFrame({"slot": slots, "time": batch.lanes[0], "event": batch.lanes[-1]}).with_row_index(
        "row"
    )
    slot_times = labels.filter(pl.col("time") != NULL).unique(["slot", "time"])
    slots, times = (slot_times[name].to_numpy(writable=True) for name in ("slot", "time"))
    first, stop = (
        store.find_insert_positions(slots, times - 1)[0],
        store.find_insert_positions(slots, times)[0],
    )
    stored_events = pl.DataFrame({"slot": slots, "first": first, "stop": stop}).filter(
        pl.col("first") < pl.col("stop")
    )
    stored_events = (
        stored_events.select("slot", position=pl.int_ranges("first", "stop")).explode("position").drop_nulls()
    )
    columns = store.keys[stored_events["slot"].to_numpy(), BASE] + stored_events["position"].to_numpy()
    known_at_lanes = [a.known_at_lane for a in windows.grouping.aggregates if a.known_at_lane]
    stored_events = stored_events.with_columns(
        event=store.rows[-1, columns],
        labelled=(store.rows[np.ix_(known_at_lanes, columns)] != NULL).any(axis=0),
    )
    occurrence = pl.int_range(pl.len()).over("event")
    stored_events = stored_events.sort("labelled", "position").with_columns(
        duplicate_index=occurrence, duplicate_count=pl.len().over("event")
    )
    pairs = labels.select("row", "event", occurrence=occurrence).join(stored_events, on="event")
    return pairs.filter(pl.col("occurrence") % pl.col("duplicate_count") == pl.col("duplicate_index")).sort(
        "row"
    )


def write_labels(windows: KeyedWindows, batch: EncodedBatch, matches: pl.DataFrame) -> None:
    """Store the labels in `matches`. A later label for the same event replaces an earlier one."""
    matches = matches.unique(["slot", "position"], keep="last")
    rows, slots, positions = (matches[name].to_numpy(writable=True) for name in ("row", "slot", "position"))
    windows.codec.record_originals(batch.lanes, batch.values)
    windows.retract(slots, positions, labelled_only=True)
    columns = windows.store.keys[slots, BASE] + positions
    for lane in {
        lane
        for a in windows.grouping.aggregates
        if a.known_at_lane
        for lane in (a.revealed_lane, a.known_at_lane)
    }:
        windows.store.rows[lane, columns] = batch.lanes[lane, rows]
