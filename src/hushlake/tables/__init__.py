"""Read and write table files, infer and apply column types, and compile row expressions."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

import polars as pl

from hushlake.tables.batch_reader import detect_read_options, read_batches, read_files
from hushlake.tables.batches import BadRow, RawBatch
from hushlake.tables.columns import select_column
from hushlake.tables.concatenation import concat_untyped
from hushlake.tables.files import SourceFile, filesystem, list_files
from hushlake.tables.frames import to_frame
from hushlake.tables.json.columns import parse_json
from hushlake.tables.options import ColumnType, ReadOptions
from hushlake.tables.streams import read_text
from hushlake.tables.table_reader import read, read_column_names
from hushlake.tables.table_writer import check_output_path, write
from hushlake.tables.types.conversion import apply_types
from hushlake.tables.types.inference import infer_types
from hushlake.tables.types.text import as_text

if TYPE_CHECKING:
    from hushlake.tables.sql.compiler import list_expression_columns, row_expression

__all__ = [
    "BadRow",
    "ColumnType",
    "RawBatch",
    "ReadOptions",
    "SourceFile",
    "apply_types",
    "as_text",
    "check_output_path",
    "concat_untyped",
    "detect_read_options",
    "filesystem",
    "infer_types",
    "list_expression_columns",
    "list_files",
    "parse_json",
    "read",
    "read_batches",
    "read_column_names",
    "read_files",
    "read_text",
    "row_expression",
    "select_column",
    "to_frame",
    "write",
]

# Disable spilling: under memory pressure Polars writes raw rows to unencrypted files that outlive a crash.
os.environ.setdefault("POLARS_OOC_MEMORY_BUDGET_FRACTION", "1000")
pl.Config.reload_env_vars()


def __getattr__(name: str) -> Callable[..., Any]:
    # The SQL parser is slow to import, and most commands have no expression.
    if name not in ("list_expression_columns", "row_expression"):
        raise AttributeError(f"module 'hushlake.tables' has no attribute {name!r}")
    return getattr(import_module("hushlake.tables.sql.compiler"), name)  # type: ignore[no-any-return]
