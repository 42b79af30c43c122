"""Changes to a table's data files, staged but not committed."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps

import polars as pl

from hushlake.lake.data_files import DataFile
from hushlake.lake.table import Table

FILE_ROWS = 250_000
_FILE_BYTES, _FILE_CELLS = 16 << 20, 40 * FILE_ROWS
_MIN_FILES_TO_COMPACT = 16
_MAX_READ_RETRIES = 3


@dataclass
class Change:
    add: list[DataFile] = field(default_factory=list)
    remove: list[DataFile] = field(default_factory=list)


def stage_rewrite(
    table: Table, edit: Callable[[pl.DataFrame], pl.DataFrame], files: Iterable[DataFile] | None = None
) -> Change:
    """Stage a replacement for each of `files` (default: all) that holds `edit` of its rows."""
    change = Change()
    for file in table.files if files is None else files:
        rows = edit(table.scan([file], verify_checksums=True).collect())
        change.remove.append(file)
        if rows.height:
            change.add.append(table.stage(rows, file.bucket))
    return change


def stage_row_removal(table: Table, predicate: pl.Expr) -> Change:
    """Stage the removal of the rows that match `predicate`. Files with no match are not rewritten."""
    matching_files = (
        file for file in table.files if table.scan([file]).select(predicate.any()).collect().item()
    )
    return stage_rewrite(table, lambda rows: rows.remove(predicate), matching_files)


def compact(table: Table) -> None:
    """Merge each long run of small files. Only neighbours merge, so files stay in order of arrival."""
    if table.files and table.files[0].bucket is not None:  # Buckets never merge, but updates replace them.
        table.vacuum()
        return
    runs: list[list[DataFile]] = [[]]
    run_fill, column_count = 0.0, len(table.schema)
    for file in table.files:
        # A run is merged in memory, so bytes and cells are limited as well as rows.
        fill_ratio = max(
            file.rows / FILE_ROWS, file.size / _FILE_BYTES, file.rows * column_count / _FILE_CELLS
        )
        if run_fill + fill_ratio > 4:
            runs.append([])
            run_fill = 0
        if fill_ratio >= 0.5:
            run_fill = 4  # Large enough already: it ends the run.
        else:
            runs[-1].append(file)
            run_fill += fill_ratio
    if runs := [run for run in runs if len(run) >= _MIN_FILES_TO_COMPACT]:
        merged = [table.stage(table.scan(run, verify_checksums=True).collect()) for run in runs]
        table.commit(table.state, merged, [file for run in runs for file in run], changes_rows=False)
        table.vacuum()


def retry_on_purged_file[**P, T](read: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function that reads without a lock, to rerun it if a concurrent purge deletes a file."""

    @wraps(read)
    def read_with_retries(*args: P.args, **options: P.kwargs) -> T:
        for _ in range(_MAX_READ_RETRIES):
            with suppress(FileNotFoundError):
                return read(*args, **options)
        return read(*args, **options)

    return read_with_retries
