"""Merge a transaction's changes into an upsert table and its side tables."""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

import polars as pl

from hushlake.catalog.table_state import TableState
from hushlake.config.tables import OPERATION, ORDER, POSITION, SEQUENCE
from hushlake.lake import FILE_ROWS, Change, Table
from hushlake.lake.buckets import HASH, BucketedFiles
from hushlake.storage.upsert.buffer import ChangeBuffer
from hushlake.storage.upsert.keys import KEY, compute_id_hashes, encode_ids
from hushlake.storage.upsert.paths import (
    DELETE_SEQUENCE,
    KNOWN_AT,
    VERSION_ARRIVAL,
    get_commits_path,
    get_sequences_path,
    get_superseded_path,
)
from hushlake.storage.upsert.redacted_ids import (
    AMBIGUOUS_REASON,
    UNREDACTED_KEY,
    RedactedRows,
    add_redacted_keys,
    build_redacted_deletes,
    has_redacted_id,
    resolve_ambiguous_changes,
)
from hushlake.storage.upsert.resolution import (
    FALLBACK_ORDER,
    SEQUENCES_SCHEMA,
    Resolution,
    build_truncate_delete,
    resolve_changes,
    resolve_sequences,
    select_sequenced_changes,
)
from hushlake.storage.upsert.unavailable_values import (
    UNAVAILABLE_REASON,
    build_incomplete_predicate,
    complete_deferred_changes,
    split_deferred_changes,
)
from hushlake.tables import select_column
from hushlake.transform.changes import DELETE, LOG_POSITION_SEPARATOR, TRUNCATE, UPSERT
from hushlake.transform.row_order import RowPermutation

_SUPERSEDED_BYTES = 64 << 20


@dataclass
class MergeCounts:
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    ignored: int = 0
    """Changes that were older than their row, or left it as it was."""
    rejected: int = 0

    def add_resolution(self, resolution: Resolution) -> None:
        self.inserted += resolution.inserted_count
        self.updated += resolution.updated_count
        self.deleted += resolution.deleted_count

    @property
    def applied(self) -> int:
        return self.inserted + self.updated + self.deleted

    def __add__(self, other: MergeCounts) -> MergeCounts:
        return MergeCounts(*map(sum, zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class MergeTarget:
    """A table, and the staged changes that a merge adds to."""

    name: str
    table: Table
    change: Change
    state: TableState
    open_side_table: Callable[[str], tuple[Table, Change]]
    rejected_path: str


class ChangeMerger:
    """Buffers changes until `merge`, so that each data file is rewritten once."""

    def __init__(
        self,
        id_columns: tuple[str, ...],
        key: bytes,
        scratch_directory: Path,
        redact: Callable[[pl.DataFrame], pl.DataFrame] = lambda ids: ids,
    ) -> None:
        """`redact` sets the parts of ids that name erased people to null."""
        self._redact = redact
        self.id_columns, self._key, self._scratch_directory = id_columns, key, scratch_directory
        self.renumbers_arrivals = False
        """Whether `merge` reassigns the changes' `_arrival` values in the order of the ids' hashes."""
        self.clear()

    def clear(self) -> None:
        """Discard the buffered changes."""
        self.first_arrival: int | None = None
        """The lowest `_arrival` of the buffered changes, or None if there are none."""
        self._buffer = ChangeBuffer(self._scratch_directory)
        self._truncates: list[pl.DataFrame] = []
        self._superseded: list[pl.DataFrame] = []
        self._redacted_changes: list[pl.DataFrame] = []
        self._counts = MergeCounts()
        self._change_count = 0

    def add(self, changes: pl.DataFrame) -> None:
        """Add masked rows. They apply in the order of `ORDER` or, without that column, of `_arrival`."""
        if self.first_arrival is None:
            self.first_arrival = changes["_arrival"][0]
        defaults = {OPERATION: pl.lit(UPSERT), ORDER: pl.col("_arrival")}
        changes = changes.with_columns(**{name: defaults[name] for name in defaults if name not in changes})
        is_truncate = changes[OPERATION] == TRUNCATE
        if is_truncate.any():
            self._truncates.append(changes.filter(is_truncate))
            changes = changes.filter(~is_truncate)
        self._change_count += changes.height
        self._buffer_changes(self._collect_redacted_changes(changes))

    def add_fallback_deletes(self, stored: pl.LazyFrame, arrival: int, sequence: str | None = None) -> None:
        """Delete each row of `stored` whose id has no other change, and has had none after `sequence`."""
        if self.first_arrival is None:
            self.first_arrival = arrival
        delete = {OPERATION: pl.lit(DELETE), ORDER: pl.lit(FALLBACK_ORDER, pl.Int64)}
        delete |= {SEQUENCE: pl.lit(sequence)} if sequence else {}
        for ids in stored.select(*map(select_column, self.id_columns), "_arrival").collect_batches():
            self._buffer_changes(self._collect_redacted_changes(ids.with_columns(**delete)).drop("_arrival"))

    def _collect_redacted_changes(self, changes: pl.DataFrame) -> pl.DataFrame:
        """Keep the changes whose id an erasure has redacted for a separate step, and return the others."""
        if not changes.height or not any(changes[name].has_nulls() for name in self.id_columns):
            return changes
        self._redacted_changes.append(changes.filter(has_redacted_id(self.id_columns)))
        return changes.remove(has_redacted_id(self.id_columns))

    def _buffer_changes(self, changes: pl.DataFrame) -> None:
        if changes.height:
            self._buffer.add(changes.with_columns(self._compute_hashes(changes)))

    def _compute_hashes(self, rows: pl.DataFrame) -> pl.Series:
        return compute_id_hashes(encode_ids(rows, self.id_columns), self._key)

    def merge(self, target: MergeTarget, schema: pl.Schema) -> MergeCounts:
        """Stage the files of `target` after the changes. `schema` has the stored and the new columns."""
        files, counts = BucketedFiles(target.table, target.change, self._compute_hashes), self._counts
        if self._truncates:
            self._expand_truncates(target.table, files, schema)
        deferred = []
        for changes in self._iter_keyed_changes(schema):
            deferred += self._apply_changes(target, files, schema, changes)
        while deferred:
            changes, rejected = complete_deferred_changes(
                pl.concat(deferred, how="diagonal"), self._scan_superseded(target, schema), schema
            )
            self._reject_changes(target, rejected, UNAVAILABLE_REASON)
            deferred = self._apply_changes(target, files, schema, changes.sort(HASH))
        if self._truncates or self._redacted_changes:
            self._apply_redacted_changes(target, files, schema)
        self._record_truncate_sequence(target.state)
        self._stage_superseded(target, is_final=True)
        if counts.applied:
            commits, change = target.open_side_table(get_commits_path(target.name))
            row = {"_arrival": [self.first_arrival], KNOWN_AT: [datetime.now(UTC)]}
            change.add.append(commits.stage(pl.DataFrame(row)))
        counts.ignored = max(self._change_count - counts.applied - counts.rejected, 0)
        self.clear()
        return counts

    def _iter_keyed_changes(self, schema: pl.Schema) -> Iterator[pl.DataFrame]:
        next_arrival = self.first_arrival or 0
        for changes in self._buffer.iter_ranges():
            keyed = pl.concat([pl.DataFrame(schema=schema), changes], how="diagonal")
            keyed = keyed.with_columns(encode_ids(keyed, self.id_columns))
            if self.renumbers_arrivals:
                arrival = pl.col("_arrival")  # It is null in a generated delete.
                numbers = arrival.cum_count().cast(pl.Int64) + (next_arrival - 1)
                keyed = keyed.sort(HASH, KEY, ORDER)  # `KEY` hides the order of ids with one hash.
                keyed = keyed.with_columns(pl.when(arrival.is_not_null()).then(numbers))
                next_arrival += keyed["_arrival"].count()
            yield keyed

    def _apply_changes(
        self, target: MergeTarget, files: BucketedFiles, schema: pl.Schema, changes: pl.DataFrame
    ) -> list[pl.DataFrame]:
        """Return the changes that are deferred, because they need the values of another id's row."""
        is_incomplete, deferred = build_incomplete_predicate(changes, schema), []

        def edit(stored: pl.DataFrame, part: pl.DataFrame) -> tuple[pl.Series, pl.DataFrame]:
            stored = stored.with_columns(encode_ids(stored, self.id_columns))
            changed = stored.filter(pl.col(KEY).is_in(part[KEY].implode())) if stored.height else stored
            if is_incomplete is not None:
                part, deferred_part = split_deferred_changes(changed[KEY], part, is_incomplete)
                deferred.extend([deferred_part] if deferred_part.height else [])
            resolution = resolve_changes(changed, part)
            self._counts.add_resolution(resolution)
            self._add_superseded(target, resolution.superseded, schema)
            removed_keys = resolution.superseded.filter(pl.col(ORDER).is_null())[KEY]
            return stored[KEY].is_in(removed_keys.implode()).fill_null(False), resolution.current

        changes = self._drop_stale_changes(target, changes, is_read_only=is_incomplete is not None)
        files.update(changes, schema, edit)
        if is_incomplete is not None:  # A rejected change must not advance a sequence: it may be retried.
            for part in deferred:
                changes = changes.join(part, [KEY, ORDER], "anti", maintain_order="left")
            self._drop_stale_changes(target, changes)
        redacted_ids = self._redact(changes.select(map(select_column, self.id_columns)))
        if any(values.has_nulls() for values in redacted_ids):
            self._redacted_changes.append(build_redacted_deletes(changes, redacted_ids))
        return deferred

    def _reject_changes(self, target: MergeTarget, changes: pl.DataFrame, reason: str) -> None:
        if changes.height:
            rows = changes.lazy().select(*POSITION, reason=pl.lit(reason))
            rows = RowPermutation(self._key, target.name).restore_rows(rows).sort(POSITION)
            table, change = target.open_side_table(target.rejected_path)
            change.add.append(table.stage(rows.collect()))
            self._counts.rejected += changes.height

    def _apply_redacted_changes(self, target: MergeTarget, files: BucketedFiles, schema: pl.Schema) -> None:
        redacted = RedactedRows(target.table, files, schema, self.id_columns)
        marks = {OPERATION: pl.String(), ORDER: pl.Int64(), UNREDACTED_KEY: pl.String()}
        changes = pl.concat([pl.DataFrame(schema=schema | marks), *self._redacted_changes], how="diagonal")
        changes, stored = add_redacted_keys(changes, self.id_columns), redacted.rows
        truncated = stored.clear()
        if self._truncates:
            changes = changes.filter(pl.col(ORDER) > max(rows[ORDER][-1] for rows in self._truncates))
            truncated, stored = stored, truncated
        is_ambiguous = pl.col(KEY).is_in(stored.filter(pl.col(KEY).is_duplicated())[KEY].implode())
        deleted, inserted, rejected = resolve_ambiguous_changes(stored, changes.filter(is_ambiguous))
        self._reject_changes(target, rejected, AMBIGUOUS_REASON)
        changes = changes.remove(is_ambiguous)
        changes = changes.with_columns(compute_id_hashes(changes[KEY], self._key)).sort(HASH)
        changes = self._drop_stale_changes(target, changes)
        if (is_incomplete := build_incomplete_predicate(changes, schema)) is not None:
            changes, deferred = split_deferred_changes(stored[KEY], changes, is_incomplete)
            self._reject_changes(target, deferred, UNAVAILABLE_REASON)
        resolution = resolve_changes(stored.join(changes, KEY, "semi"), changes)
        self._counts.add_resolution(resolution)
        self._counts.inserted += inserted.height
        self._counts.deleted += deleted.height + truncated.height
        superseded = pl.concat([truncated, deleted, resolution.superseded], how="diagonal")
        redacted.remove_rows(superseded["_arrival"])
        self._add_superseded(target, superseded, schema)
        added = pl.concat([inserted, resolution.current], how="diagonal")
        files.update(
            added.with_columns(compute_id_hashes(added[KEY], self._key)).sort(HASH),
            schema,
            lambda rows, part: (pl.repeat(False, rows.height, eager=True), part),
        )

    def _record_truncate_sequence(self, state: TableState) -> None:
        """Only a log position orders a truncate against the changes of ids that have not arrived yet."""
        for truncates in self._truncates:
            for sequence in truncates.get_column(SEQUENCE, default=()):
                if sequence and LOG_POSITION_SEPARATOR in sequence:
                    state.truncate_sequence = max(sequence, state.truncate_sequence or "")

    def _expand_truncates(self, table: Table, files: BucketedFiles, schema: pl.Schema) -> None:
        """Buffer a delete of every id, in the order of the last truncate."""
        delete = build_truncate_delete(pl.concat(self._truncates, how="diagonal"))
        stored = (table.scan([file], schema=schema) for file in files.list_files())
        for rows in chain(map(pl.DataFrame.lazy, self._buffer.iter_ranges()), stored):
            ids = rows.select(map(select_column, self.id_columns)).collect()
            self._buffer_changes(ids.drop_nulls().join(delete, how="cross"))

    def _drop_stale_changes(
        self, target: MergeTarget, changes: pl.DataFrame, *, is_read_only: bool = False
    ) -> pl.DataFrame:
        """Remove each change whose sequence is below its id's highest, which outlives a deleted row."""
        if SEQUENCE not in changes or not changes[SEQUENCE].count():
            return changes
        stale_indexes = []

        def edit(stored: pl.DataFrame, part: pl.DataFrame) -> tuple[pl.Series, pl.DataFrame]:
            highest = stored.filter(pl.col(KEY).is_in(part[KEY].implode()))
            stale, advanced = resolve_sequences(highest, part, target.state.truncate_sequence)
            stale_indexes.append(stale)
            advanced = advanced.clear() if is_read_only else advanced
            return stored[KEY].is_in(advanced[KEY].implode()), advanced

        table, change = target.open_side_table(get_sequences_path(target.name))
        BucketedFiles(table, change, lambda rows: rows[HASH]).update(
            select_sequenced_changes(changes, self._key), SEQUENCES_SCHEMA, edit
        )
        return changes.remove(pl.row_index().is_in(pl.concat(stale_indexes).implode()))

    def _add_superseded(self, target: MergeTarget, rows: pl.DataFrame, schema: pl.Schema) -> None:
        self._superseded.append(
            rows.select(pl.selectors.by_name(*schema, DELETE_SEQUENCE, require_all=False))
        )
        self._stage_superseded(target, is_final=False)

    def _scan_superseded(self, target: MergeTarget, schema: pl.Schema) -> pl.LazyFrame:
        """Scan the committed and the staged superseded rows, with `DELETE_SEQUENCE`."""
        schema = pl.Schema(schema | {DELETE_SEQUENCE: pl.String()})
        table, change = target.open_side_table(get_superseded_path(target.name))
        stored = table.scan([*table.files, *change.add], schema=schema)
        return pl.concat([stored, *map(pl.DataFrame.lazy, self._superseded)], how="diagonal")

    def _stage_superseded(self, target: MergeTarget, *, is_final: bool) -> None:
        row_count = sum(rows.height for rows in self._superseded)
        size = sum(rows.estimated_size() for rows in self._superseded)
        if row_count and (is_final or row_count >= FILE_ROWS or size >= _SUPERSEDED_BYTES):
            rows = pl.concat(self._superseded, how="diagonal").rename({"_arrival": VERSION_ARRIVAL})
            table, change = target.open_side_table(get_superseded_path(target.name))
            change.add.append(table.stage(rows.with_columns(_arrival=pl.lit(self.first_arrival, pl.Int64))))
            self._superseded = []
