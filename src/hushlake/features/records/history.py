"""Join labels to the records that were current at their times."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.engines import is_spark_frame, to_dataset
from hushlake.engines.joins import join_by_key
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.features.records.group import (
    ARRIVAL,
    DELETED,
    WRITTEN_AT,
    RecordGroup,
    compute_rank,
    get_delete_mask,
)
from hushlake.features.records.values import convert_series, to_record_keys
from hushlake.tables import to_frame
from hushlake.tables.types.times import TIMESTAMP

MAX_INT64 = np.iinfo(np.int64).max


def point_in_time(
    labels: Any,
    history: Any,
    group: RecordGroup,
    *,
    id: str | None = None,
    time: str | None = None,
    prefix: str = "",
    as_written: bool = False,
) -> Any:
    """The same labels in the same order, with the group's features as the online store would have had them.

    Each label gets its id's current record among those with an event time up to and including its own. The
    features are null if there is none, if it is a delete marker (`_deleted` true) or expired, or if the label
    has no id or time. `id` and `time` name the labels' columns, where they differ from the group's. The new
    columns are named `prefix` + feature. Call it once per group to join several.

    With `as_written`, a record is also excluded until its `_written_at`. Use it when records are written well
    after their event time, as by a nightly job, so that training sees only what scoring could have seen; not
    for a history that was bulk-loaded, all of which was written after the labels.

    Among records with one id and time, the first to arrive wins: by `_arrival` if the history has it, else by
    `_written_at`, else by row. Either frame may be empty. If either is a Spark DataFrame, so is the
    result, and lazy labels give a LazyFrame. A label depends only on its id's history, so on Spark or for
    data larger than memory the join runs on hash buckets of both.
    """
    if any(is_spark_frame(side) or isinstance(side, pl.LazyFrame) for side in (labels, history)):
        join = partial(point_in_time, group=group, id=id, time=time, prefix=prefix, as_written=as_written)
        records, required_columns = to_dataset(history), [group.id, group.time, *group.features]
        for name in required_columns:
            _require_column(records.schema, name, "history")
        used_columns = [
            name for name in records.schema if name in (*required_columns, ARRIVAL, DELETED, WRITTEN_AT)
        ]
        label_key, record_key = (
            partial(_get_keys, id or group.id, "labels"),
            partial(_get_keys, group.id, "history"),
        )
        return join_by_key(to_dataset(labels), label_key, records.select(used_columns), record_key, join)
    from hushlake.features.records.replay import find_current_rows

    labels, history = to_frame(labels), to_frame(history)
    features = {name: _get_column(history, name, "history").alias("") for name in group.features}
    for name in group.features:
        if prefix + name in labels:
            raise HushlakeError(
                f"The labels already have a column {prefix + name!r}. Give the features of {group.name!r} a "
                f"prefix, such as {group.name + '_'!r}."
            )
    label_keys = _get_keys(id or group.id, "labels", labels)
    label_times = _get_microseconds(labels, time or group.time, "labels")
    ids = pl.Enum(label_keys.drop_nulls().unique())
    codes = _encode_keys(_get_keys(group.id, "history", history), ids)
    event_times = _get_microseconds(history, group.time, "history")
    visible_times = (
        np.maximum(event_times, _get_microseconds(history, WRITTEN_AT, "history"))
        if as_written
        else event_times
    )
    is_delete = get_delete_mask(history).to_numpy()

    rows = find_current_rows(
        np.where(label_times == MAX_INT64, -1, _encode_keys(label_keys, ids)),
        label_times,
        _get_sort_order(label_times),
        codes,
        visible_times,
        _get_sort_order(visible_times),
        compute_rank(event_times, is_delete),
        _reverse_arrivals(_get_arrivals(history)) if group.last_wins else _get_arrivals(history),
        len(ids.categories),
    )
    has_record = rows >= 0
    has_record[has_record] = ~is_delete[rows[has_record]] & (
        event_times[rows[has_record]] > label_times[has_record] - group.lifetime
    )
    row_indexes = pl.Series(rows).set(pl.Series(~has_record), None)
    return to_frame(labels).hstack(
        [
            convert_series(column.gather(row_indexes).alias(feature), group.schema[feature]).alias(
                prefix + feature
            )
            for feature, column in features.items()
        ]
    )


def _require_column(names: Collection[str], name: str, role: str) -> None:
    if name not in names:
        raise build_unknown_name_error(f"column of the {role} called", name, names)


def _get_column(frame: pl.DataFrame, name: str, role: str) -> pl.Series:
    _require_column(frame.columns, name, role)
    return frame[name]


def _get_keys(name: str, role: str, frame: pl.DataFrame) -> pl.Series:
    return to_record_keys(_get_column(frame, name, role))


def _get_microseconds(frame: pl.DataFrame, name: str, role: str) -> NDArray[np.int64]:
    """Return column `name` as epoch microseconds. Null becomes MAX_INT64, so no label matches that record."""
    return (
        convert_series(_get_column(frame, name, role), TIMESTAMP)
        .to_physical()
        .fill_null(MAX_INT64)
        .to_numpy(writable=True)
    )


def _encode_keys(keys: pl.Series, ids: pl.Enum) -> NDArray[np.int32]:
    return keys.cast(ids, strict=False).to_physical().cast(pl.Int32).fill_null(-1).to_numpy(writable=True)


def _get_sort_order(times: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.arange(len(times)) if (times[1:] >= times[:-1]).all() else np.argsort(times)


def _reverse_arrivals(arrivals: NDArray[np.int64]) -> NDArray[np.int64]:
    reversed_ranks = np.empty_like(arrivals)
    reversed_ranks[np.argsort(arrivals, kind="stable")] = -np.arange(len(arrivals))
    return reversed_ranks


def _get_arrivals(history: pl.DataFrame) -> NDArray[np.int64]:
    if ARRIVAL in history:
        return convert_series(history[ARRIVAL], pl.Int64()).fill_null(MAX_INT64).to_numpy(writable=True)
    if WRITTEN_AT in history:
        return _get_microseconds(history, WRITTEN_AT, "history")
    return np.zeros(history.height, np.int64)
