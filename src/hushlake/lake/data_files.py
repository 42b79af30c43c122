"""A table's Parquet files: their names, their entries in the Delta log, and their integrity."""

import io
import json
import re
import secrets
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from deltalake import DeltaTable
from deltalake.transaction import AddAction

from hushlake.lake.directory import Directory

ARRIVAL_COLUMN = "_arrival"
# Version 0.1.0 named files by a UUID, which has its version digit 4 where these names have "c".
_NAME_WITH_CHECKSUM = re.compile(r"part-(?:[0-9]+-)?[0-9a-f]{12}c[0-9a-f]{11}([0-9a-f]{8})\.parquet")


@dataclass(frozen=True)
class DataFile:
    name: str
    size: int
    rows: int
    first: int | None = None
    """The lowest and highest `_arrival`, in a table that has them."""
    last: int | None = None

    @property
    def bucket(self) -> int | None:
        """The start of the hash range of its rows, if it is one of `buckets.BucketedFiles`."""
        parts = self.name.split("-")
        return int(parts[1]) if len(parts) == 3 else None


def create_file_name(content: memoryview, bucket: int | None) -> str:
    """Return a unique name that ends in the CRC-32 of `content`. The Delta library cannot log a checksum."""
    digits = secrets.token_hex(12)
    prefix = "part" if bucket is None else f"part-{bucket}"
    return f"{prefix}-{digits[:12]}c{digits[13:]}{zlib.crc32(content):08x}.parquet"


def create_add_action(file: DataFile, time_ms: int, changes_rows: bool) -> AddAction:
    bounds = (
        {}
        if file.first is None
        else {"minValues": {ARRIVAL_COLUMN: file.first}, "maxValues": {ARRIVAL_COLUMN: file.last}}
    )
    return AddAction(
        file.name, file.size, {}, time_ms, changes_rows, json.dumps({"numRecords": file.rows, **bounds})
    )


def list_data_files(delta: DeltaTable) -> list[DataFile]:
    actions = pl.DataFrame(delta.get_add_actions(flatten=True))
    files = [
        DataFile(
            row["path"],
            row["size_bytes"],
            row["num_records"],
            row.get(f"min.{ARRIVAL_COLUMN}"),
            row.get(f"max.{ARRIVAL_COLUMN}"),
        )
        for row in actions.iter_rows(named=True)
    ]
    return sorted(files, key=lambda file: file.first or 0)


def find_damaged_files(
    directory: Directory, files: Sequence[DataFile], *, read_content: bool
) -> dict[DataFile, str]:
    """Return the problem of each damaged file. A `size` of 0 is unknown, and is not compared."""
    sizes, problems = directory.get_sizes([file.name for file in files]), {}
    for file in files:
        if (size := sizes[file.name]) is None:
            problems[file] = "is missing"
        elif file.size and size != file.size:
            problems[file] = f"is damaged: it has {size:,} bytes instead of {file.size:,}"
        elif read_content and not _is_intact(file.name, directory.read(file.name)):
            problems[file] = "is damaged: its content has changed"
    return problems


def _is_intact(name: str, content: bytes) -> bool:
    if match := _NAME_WITH_CHECKSUM.fullmatch(name):
        return zlib.crc32(content) == int(match[1], 16)
    return is_readable_parquet(content)


def is_readable_parquet(content: bytes) -> bool:
    try:
        pl.read_parquet(io.BytesIO(content))
    except pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError:
        return False
    return True
