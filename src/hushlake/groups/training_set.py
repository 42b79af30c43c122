"""Training sets: labels joined to what several groups held at each label's time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.features.records import to_record_keys
from hushlake.groups.history import GroupHistory
from hushlake.groups.times import parse_read_times, validate_no_day_numbers
from hushlake.tables import select_column, to_frame


def build_training_set(
    open_history: Callable[[str], GroupHistory],
    labels: Any,
    features: Iterable[str],
    time: str | None,
    on: Mapping[str, str | Sequence[str]],
    full_names: bool,
) -> pl.DataFrame:
    rows = labels.collect() if isinstance(labels, pl.LazyFrame) else to_frame(labels)
    columns, requested = rows.to_dict(), dict[str, list[str]]()
    for entry in features:
        name, _, feature = entry.partition(":")
        known = open_history(name).group.features
        if feature and feature not in known:
            raise build_unknown_name_error(f"feature of group {name!r} called", feature, known)
        requested.setdefault(name, []).extend([feature] if feature else known)
    for name, key_columns in on.items():
        if name not in requested:
            raise HushlakeError(f"In `on`: {build_unknown_name_error('requested group', name, requested)}")
        if not key_columns:
            raise HushlakeError(f"In `on`: name at least one column of the labels for group {name!r}.")
    for name, feature_names in requested.items():
        history = open_history(name)
        history.require_offline()
        group = history.group
        joined = group.joins[1] if group.joins and group.config.id not in rows.columns else group.config.id
        key_columns = on.get(name, joined)
        keys = {
            key: _get_label_column(rows, key, "on")
            for key in ([key_columns] if isinstance(key_columns, str) else key_columns)
        }
        times = _get_label_column(rows, time or group.time, "time")
        validate_no_day_numbers(times.alias(time or group.time), "Write the times like 2024-05-01T09:30:00Z.")
        for key, ids in keys.items():
            values = history.read_as_of(
                _to_stored_ids(history, to_record_keys(ids)), parse_read_times(times, group.timezone, "time")
            )
            prefix = f"{key}__" if len(keys) > 1 else ""
            for feature in dict.fromkeys(feature_names):
                full_name = f"{name}__{prefix}{feature}"
                alias = full_name if full_names else prefix + feature
                if alias in columns:
                    raise HushlakeError(
                        f"The training set would have two columns {alias!r}. Ask for full names, such as "
                        f"{full_name}."
                    )
                columns[alias] = values[feature]
    return pl.DataFrame(columns)


def _get_label_column(labels: pl.DataFrame, name: str, option: str) -> pl.Series:
    if name not in labels.columns:
        raise HushlakeError(
            f"{build_unknown_name_error('column of the labels called', name, labels.columns)} Set `{option}`."
        )
    return labels[name].alias("")


def _to_stored_ids(history: GroupHistory, ids: pl.Series) -> pl.Series:
    """Labels may hold raw ids or, if they were read from the lake, pseudonyms."""
    stored = history.scan().select(select_column(history.group.config.id).cast(pl.String).unique()).collect()
    return ids.zip_with(ids.is_in(stored.to_series().implode()).fill_null(False), history.mask_ids(ids))
