"""The client returned by `project.groups()`: put, get and delete records, and join their history to
labels.
"""

import builtins
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial
from typing import Any, Self

import polars as pl

from hushlake.catalog.group_spec import Group
from hushlake.catalog.table_state import get_table_state
from hushlake.errors import HushlakeError
from hushlake.features.records import ARRIVAL, DELETED, to_record_keys
from hushlake.groups import materialization
from hushlake.groups import training_set as training
from hushlake.groups.history import GroupHistory, open_recovered_history
from hushlake.groups.online_sync import OnlineSync
from hushlake.groups.times import parse_read_times, validate_no_day_numbers
from hushlake.project import group_catalog
from hushlake.project.record_writer import RecordWriter
from hushlake.storage.writer import TableWriter, load_unedited_plan
from hushlake.tables import concat_untyped, list_files, read_files
from hushlake.tables.types.mixed import flatten_mixed_columns
from hushlake.workspace.workspace import Workspace

Record = dict[str, Any]


class Groups:
    """Threads may share one. Ids are given raw, and looked up under their pseudonyms.

    Any number of processes may read. The first put to a group makes this its one writer until `close`.
    """

    def __init__(self, workspace: Workspace, job: str = "groups") -> None:
        self.workspace, self._job = workspace, job
        self._online, self._lock = OnlineSync(workspace), threading.RLock()
        self._served_histories: dict[str, GroupHistory] = {}
        self._record_writers: dict[str, RecordWriter] = {}

    def put(self, group: str, records: Any) -> int:
        """Write a frame, a list of records or one record, and count them. On return they are durable.

        A record replaces the whole of an earlier one. It goes online only if its event time is greater.
        Records that an erasure or the retention covers are dropped, and not counted.
        """
        return self._get_record_writer(group).put(records)

    def put_file(self, group: str, source: str) -> int:
        """Put the records of a file, directory or glob, read with the group's settings."""
        config = Group.from_project(self.workspace, group).config
        batches = [batch for _, batch in read_files(list_files(source), config.reading)]
        if bad := next((row for batch in batches for row in batch.bad), None):
            raise HushlakeError(f"Nothing was put. Fix row {bad.row}: {bad.reason}.")
        if not any(batch.frame.height for batch in batches):
            raise HushlakeError("Nothing was put: the file has no rows.")
        records, time = (
            concat_untyped([batch.frame for batch in batches]),
            config.table.columns[str(config.time)],
        )
        if time.format is None:
            validate_no_day_numbers(
                flatten_mixed_columns(records).get_column(time.source or str(config.time), default=None),
                'Nothing was put. Give that column type = "timestamp" with format = "serial" for day '
                'numbers, "ymd" for dates, or "epoch_s" for seconds.',
            )
        return self.put(group, records)

    def delete(self, group: str, id: Any, event_time: Any) -> None:
        """Add a delete marker to the history. The online record goes, unless it is newer."""
        record_writer, config = self._get_record_writer(group), self.workspace.config.groups[group]
        names = (config.table.columns[name].source or name for name in (config.id, str(config.time)))
        record_writer.put(dict(zip(names, (id, event_time), strict=True)) | {DELETED: True})

    def get(self, group: str, id: Any, *, at: Any = None) -> Record | None:
        """The id's latest record, or None. `at` is the time at which expiry is judged, by default now."""
        return self.batch_get({group: [id]}, at=at)[group][0]

    def batch_get(
        self, ids: Mapping[str, Iterable[Any]], *, at: Any = None
    ) -> dict[str, builtins.list[Record | None]]:
        """By group, a record or None for each id, in order. A record has its id as it was asked for."""
        records_by_group = {}
        for name, requested_ids in ids.items():
            history, raw = self._get_served_history(name), to_record_keys(requested_ids)
            records_by_group[name] = self._online.read(history, partial(self._fetch, history, raw, at))
        return records_by_group

    def history(self, group: str, ids: Iterable[Any] | None = None) -> pl.LazyFrame:
        """Every masked record in order of arrival, with `_deleted` and `_written_at`."""
        history = self._open_history(group)
        history.require_offline()
        rows = history.scan_visible() if ids is None else history.read_by_keys(history.mask_ids(ids)).lazy()
        return rows.sort(ARRIVAL).drop(ARRIVAL)

    def training_set(
        self,
        labels: Any,
        features: Iterable[str],
        *,
        time: str | None = None,
        on: Mapping[str, str | Sequence[str]] | None = None,
        full_names: bool = False,
    ) -> pl.DataFrame:
        """The labels in their order, with the features that were current at each one's time.

        `features` lists groups, or "group:feature". `time`, and by group `on`, name the labels' columns
        where they differ from a group's. With `full_names` a column is called `group__feature`.
        A list in `on` joins the group once for each column, and gives `column__feature`.
        """
        requested = [features] if isinstance(features, str) else [*features]
        opened = {name: self._open_history(name) for name in {entry.partition(":")[0] for entry in requested}}
        return training.build_training_set(opened.__getitem__, labels, requested, time, on or {}, full_names)

    def materialize(self, group: str, at: Any = None) -> int:
        """Store a feature set's values for every id at a time, and count the new records.

        `at` is by default the time of the latest event. With `every`, all times due by then are stored.
        """
        declared = Group.from_project(self.workspace, group)
        if declared.config.feed != "batches":
            raise HushlakeError(
                f'Group {group!r} is not materialised. That takes `features`, with every = "1d" or '
                'publish = "batches".'
            )
        load_unedited_plan(
            self.workspace, declared.table, get_table_state(self.workspace.open_loaded_table(declared.table))
        )
        added = materialization.materialize(declared, self._parse_time(declared, at))
        self._online.sync(GroupHistory(declared))
        self._served_histories.pop(group, None)
        return added

    def list(self) -> builtins.list[dict[str, Any]]:
        """Each group's settings, size and features, as plain data."""
        return [self.describe(name) for name in self.workspace.config.groups]

    def describe(self, group: str) -> dict[str, Any]:
        if record_writer := self._record_writers.get(group):
            record_writer.flush()
        return group_catalog.describe(self.workspace, group)

    def search(self, query: str = "") -> pl.DataFrame:
        """The features in whose name, type, group or description every word of the query occurs."""
        return group_catalog.search(self.workspace, query)

    @property
    def writers(self) -> dict[str, RecordWriter]:
        """By group, the writers that are held."""
        return dict(self._record_writers)

    @contextmanager
    def pause_ingestion(self, group: str) -> Iterator[TableWriter]:
        """Pause puts to `group` and yield its table writer, for another job such as a file load or an
        erasure.
        """
        with self._get_record_writer(group).pause_ingestion() as writer:
            yield writer

    def close(self) -> None:
        with self._lock, ExitStack() as closing:
            closing.callback(self._online.close)
            while self._record_writers:
                closing.callback(self._record_writers.popitem()[1].close)
            self._served_histories.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _fetch(self, history: GroupHistory, raw: pl.Series, at: Any) -> builtins.list[Record | None]:
        records, keys, read_time = history.records, history.mask_ids(raw), self._parse_time(history.group, at)
        results = self._online.store.batch_get({records: keys}, read_time)[records.name]
        results = history.hide_records(results)
        for record, key, raw_id in zip(results, keys.to_list(), raw.to_list(), strict=True):
            if record and key != raw_id:
                record[records.id] = raw_id
        return results

    def _parse_time(self, group: Group, at: Any) -> datetime | None:
        return None if at is None else parse_read_times([at], group.timezone, "at").item()

    def _get_record_writer(self, name: str) -> RecordWriter:
        with self._lock:
            if name not in self._record_writers:
                self._record_writers[name] = RecordWriter(
                    Group.from_project(self.workspace, name), self._online, self._job
                )
            return self._record_writers[name]

    def _open_history(self, name: str) -> GroupHistory:
        if record_writer := self._record_writers.get(name):
            record_writer.flush()
        return open_recovered_history(Group.from_project(self.workspace, name))

    def _get_served_history(self, name: str) -> GroupHistory:
        if name in self._served_histories:
            return self._served_histories[name]
        with self._lock:
            group = Group.from_project(self.workspace, name)
            if not group.config.online:
                raise HushlakeError(f"Group {name!r} is not online. Read its history, or set online = true.")
            history = open_recovered_history(group)
            self._online.sync(history)
            if history.has_final_types:
                self._served_histories[name] = history
            return history
