"""The full-load and change files that AWS Database Migration Service writes to S3."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.config.tables import OPERATION, SEQUENCE
from hushlake.tables import RawBatch, SourceFile, as_text
from hushlake.transform.changes import DELETE, INSERT, SNAPSHOT, UPSERT, pad_sequences

_FULL_LOAD_NAME = re.compile(r"(?:^|/)LOAD[0-9A-F]+\.[^/]*$")
_CHANGE_FILE_NAME = re.compile(r"(?:^|/)([0-9]{8})-([0-9]{6,12})\.[^/]*$")
_OPERATIONS = {"I": INSERT, "U": UPSERT, "D": DELETE}
_TIME_DIGITS = 12
_MAX_UPLOAD_DELAY_NS = 3600 * 10**9


def is_full_load(file: SourceFile) -> bool:
    return is_full_load_name(file.name)


def is_full_load_name(name: str) -> bool:
    return bool(_FULL_LOAD_NAME.search(name))


def precedes_full_load(change_file: SourceFile, load_file: SourceFile) -> bool:
    """Return whether DMS wrote `change_file` first. The modification time of a later copy proves nothing."""
    earliest = _format_time(change_file.mtime_ns - _MAX_UPLOAD_DELAY_NS)
    return change_file.mtime_ns < load_file.mtime_ns and (_get_sequence(change_file) or "") >= earliest


def get_full_load_sequence(file: SourceFile) -> str:
    """Return the sequence of the rows of `file`, as the table stores it."""
    return str(pad_sequences(pl.Series([_format_time(file.mtime_ns)])).item())


def has_dms_names(files: Sequence[SourceFile]) -> bool:
    return bool(files) and all(is_full_load(file) or _CHANGE_FILE_NAME.search(file.name) for file in files)


def has_operations(batch: RawBatch) -> bool:
    """Return whether the first column holds only I, U and D, besides a header."""
    return as_text(batch.frame.to_series()).is_in([*_OPERATIONS, "Op"]).all()


def get_file_order(file: SourceFile) -> tuple[bool, str]:
    """Full-load files come first. Date partitions need not sort by time, so directories are ignored."""
    return not is_full_load(file), file.name.rpartition("/")[2]


def decode_dms(batch: RawBatch, plan: TablePlan, file: SourceFile | None) -> RawBatch:
    """Replace the `Op` column, which a full-load file may lack, and order the changes by their file."""
    frame, widths = batch.frame, batch.headerless_widths
    is_snapshot = file is not None and is_full_load(file)
    if not frame.width:
        return batch
    # A source column can be named `op` too, so a full-load file's must have DMS's spelling.
    first = frame.columns[0]
    name = "Op" if "Op" in frame else first if first.casefold() == "op" and not is_snapshot else None
    if widths and (not is_snapshot or _has_insert_marks(batch, plan)):
        name, widths = "c0", range(widths.start - 1, widths.stop - 1)
    operations = pl.repeat(SNAPSHOT if is_snapshot else UPSERT, frame.height, eager=True)
    if name is not None and not is_snapshot:
        operations = as_text(frame[name]).replace_strict(_OPERATIONS, default="unknown")
    columns = {
        f"c{int(column[1:]) - 1}" if name == "c0" and re.fullmatch("c[0-9]+", column) else column: values
        for column, values in frame.to_dict().items()
        if column != name
    }
    sequences = pl.repeat(_get_sequence(file) if file else None, frame.height, dtype=pl.String, eager=True)
    frame = pl.DataFrame(columns | {OPERATION: operations, SEQUENCE: sequences})
    return replace(batch, frame=frame, headerless_widths=widths)


def _has_insert_marks(batch: RawBatch, plan: TablePlan) -> bool:
    """With `IncludeOpForFullLoad`, a full-load file has one more column than the table, and it holds I."""
    assert batch.headerless_widths is not None
    table_width = sum(bool(re.fullmatch("c[0-9]+", name)) for name in plan.expected_sources)
    return table_width not in batch.headerless_widths and bool((batch.frame.to_series() == "I").all())


def _get_sequence(file: SourceFile) -> str | None:
    """A change file's name is its time in UTC. A full-load file has only its modification time."""
    if match := _CHANGE_FILE_NAME.search(file.name):
        return f"{match[1]}.{match[2].ljust(_TIME_DIGITS, '0')}"
    return _format_time(file.mtime_ns) if is_full_load(file) else None


def _format_time(nanoseconds: int) -> str:
    return f"{datetime.fromtimestamp(nanoseconds / 1e9, UTC):%Y%m%d.%H%M%S%f}"
