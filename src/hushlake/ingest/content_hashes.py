"""Content hashes, which tell a duplicate from a changed row with the same id. Imports numba."""

from collections.abc import Callable, Collection, Iterable
from itertools import groupby

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.config.tables import HIDDEN
from hushlake.lake import DataFile, Table, retry_on_purged_file
from hushlake.storage.transaction import Transaction
from hushlake.tables.column_batch import AnyColumn, BoolArray, ColumnBatch, NumpyColumn, get_validity_mask
from hushlake.tables.hashing import compute_key_hashes

Ints = NDArray[np.int64]
_MAX_BUFFERED_ROWS = 256
_VALUES, _LABELS, _IS_LOADED = range(3)


class ContentHashes:
    """By event number: a hash of the masked values, and one of the label columns.

    Hashes are never stored, so they follow a rebuild. Those of stored events are loaded on demand, a file
    at a time, so a restart reads only the key columns.
    """

    def __init__(
        self, open_table: Callable[[], Table], arrivals: Ints, label_columns: Collection[str]
    ) -> None:
        """`arrivals` holds the `_arrival` of each stored event, indexed by event number."""
        self._open_table, self._arrivals, self._label_columns = open_table, arrivals, label_columns
        self._count = len(arrivals)
        self._hashes = np.zeros((self._count, 3), np.int64)
        self._buffer: list[ColumnBatch] = []
        self._buffered_row_count = 0

    def append(self, events: ColumnBatch) -> None:
        """Add new events in number order. Small batches are hashed together, to share the fixed cost."""
        self._buffer.append(events)
        self._buffered_row_count += events.height
        if self._buffered_row_count >= _MAX_BUFFERED_ROWS:
            self._flush()

    def find_changes(self, events: ColumnBatch, numbers: Ints) -> tuple[BoolArray, BoolArray]:
        """Return which events differ from the first with their number in values, and which in labels.

        An event without a label equals one with a label: a retry of a live event has none.
        """
        self._load_new(numbers[numbers >= len(self._arrivals)])
        if len(unloaded := numbers[self._hashes[numbers, _IS_LOADED] == 0]):
            self._load_stored(self._arrivals[unloaded])
        actual = self._hash_rows(events)
        differs = actual != self._hashes[numbers]
        return differs[:, _VALUES], differs[:, _LABELS] & (actual[:, _LABELS] != 0)

    def _load_new(self, numbers: Ints) -> None:
        """Ensure that the appended events with these numbers are hashed."""
        if (numbers >= self._count).any():
            self._flush()

    def _reserve(self, count: int) -> None:
        if count > len(self._hashes):
            previous, self._hashes = self._hashes, np.zeros((2 * count, 3), np.int64)
            self._hashes[: len(previous)] = previous

    def _flush(self) -> None:
        self._reserve(self._count + self._buffered_row_count)
        for _, parts in groupby(self._buffer, lambda rows: [(n, c.dtype) for n, c in rows.columns.items()]):
            hashes = self._hash_rows(ColumnBatch.from_frame(ColumnBatch.concat(parts)))
            self._hashes[self._count : self._count + len(hashes)] = hashes
            self._count += len(hashes)
        self._buffer, self._buffered_row_count = [], 0

    @retry_on_purged_file
    def _load_stored(self, arrivals: Ints) -> None:
        table = self._open_table()  # A snapshot: the writer's own changes on the journal's thread.
        for file in _select_files(table.files, arrivals):
            rows = table.scan([file]).collect()
            stored = rows["_arrival"].to_numpy()
            numbers = np.searchsorted(self._arrivals, stored).clip(max=len(self._arrivals) - 1)
            is_indexed = self._arrivals[numbers] == stored
            self._hashes[numbers[is_indexed]] = self._hash_rows(ColumnBatch.from_frame(rows))[is_indexed]

    def _hash_rows(self, events: ColumnBatch) -> Ints:
        """Sum over the non-null cells, so that column order and added columns change no hash."""
        hashes = np.zeros((events.height, 3), np.int64)
        hashes[:, _IS_LOADED] = 1
        for name, values in events.columns.items():
            if name not in HIDDEN:
                index = _LABELS if name in self._label_columns else _VALUES
                hashes[:, index] += _hash_cells(values) * (hash(name) | 1)
        return hashes


class StagedContentHashes(ContentHashes):
    """For a bulk load: hashes a new event only if a duplicate of it arrives, which is rare.

    Each appended batch must be appended to `transaction` before the next, since it is read back from there.
    """

    def __init__(
        self,
        open_table: Callable[[], Table],
        arrivals: Ints,
        label_columns: Collection[str],
        transaction: Transaction,
    ) -> None:
        super().__init__(open_table, arrivals, label_columns)
        self._transaction, self._table = transaction, open_table()
        self._arrival_offset = transaction.state.arrivals - len(arrivals)

    def append(self, events: ColumnBatch) -> None:
        self._buffer = [events]
        self._count += events.height

    def _load_new(self, numbers: Ints) -> None:
        self._reserve(self._count)
        unloaded = np.unique(numbers[self._hashes[numbers, _IS_LOADED] == 0])
        (latest,) = self._buffer
        first_unstaged = self._count - latest.height
        if len(unstaged := unloaded[unloaded >= first_unstaged]):
            rows = latest.frame[unstaged - first_unstaged]
            self._hashes[unstaged] = self._hash_rows(ColumnBatch.from_frame(rows))
        arrivals = unloaded[unloaded < first_unstaged] + self._arrival_offset
        for file in _select_files(self._transaction.change.add, arrivals):
            rows = self._table.scan([file], schema=self._transaction.schema).collect()
            staged = rows["_arrival"].to_numpy() - self._arrival_offset
            self._hashes[staged] = self._hash_rows(ColumnBatch.from_frame(rows))


def _select_files(files: Iterable[DataFile], arrivals: Ints) -> list[DataFile]:
    """Return the files that may hold a row with one of `arrivals`."""
    return [
        file
        for file in files
        if file.first is None
        or file.last is None
        or ((arrivals >= file.first) & (arrivals <= file.last)).any()
    ]


def _hash_cells(values: AnyColumn) -> Ints:
    """Return 0 for null and for empty text, which CSV cannot tell apart."""
    if isinstance(values, NumpyColumn):
        values = values.to_series("")
    is_valid = get_validity_mask(values)
    if values.dtype.is_float():
        # Adding 0.0 turns -0.0 into 0.0.
        values = NumpyColumn("int", (values.to_numpy().astype(np.float64) + 0.0).view(np.int64))
    elif values.dtype == pl.String:
        is_valid = (values.alias("").str.len_bytes().fill_null(0) > 0).to_numpy()
        if len(indexes := values.alias("").str.contains(r"^[\[{]").arg_true()):
            values = values.clone().scatter(indexes, list(map(_normalize_json, values.gather(indexes))))
    elif values.dtype.is_temporal() or values.dtype == pl.Boolean:
        values = values.to_physical().cast(pl.Int64)
    words = np.empty((len(values), 2), np.int64)
    compute_key_hashes([values], words, as_text=False)
    return words[:, 0] if is_valid is None else words[:, 0] * is_valid


def _parse_json_float(text: str) -> int | float:
    return int(value) if (value := float(text)).is_integer() else value


_JSON_DECODER = msgspec.json.Decoder(float_hook=_parse_json_float)
_JSON_ENCODER = msgspec.json.Encoder(order="sorted")


def _normalize_json(text: str) -> str:
    """Sort keys and spell 5.0 as 5, since a retry may serialize a nested value differently."""
    try:
        return _JSON_ENCODER.encode(_JSON_DECODER.decode(text)).decode()
    except msgspec.DecodeError, RecursionError:
        return text
