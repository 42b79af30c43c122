"""Delta tables, file locks and the journal."""

from hushlake.lake.changes import (
    FILE_ROWS,
    Change,
    compact,
    retry_on_purged_file,
    stage_rewrite,
    stage_row_removal,
)
from hushlake.lake.data_files import DataFile
from hushlake.lake.directory import DamagedFileError, spill_to_parquet
from hushlake.lake.file_lock import FileLock, LockHeldError
from hushlake.lake.journal import Journal
from hushlake.lake.table import CommitConflictError, Table
from hushlake.lake.types import to_storage_type

__all__ = [
    "FILE_ROWS",
    "Change",
    "CommitConflictError",
    "DamagedFileError",
    "DataFile",
    "FileLock",
    "Journal",
    "LockHeldError",
    "Table",
    "compact",
    "retry_on_purged_file",
    "spill_to_parquet",
    "stage_rewrite",
    "stage_row_removal",
    "to_storage_type",
]
