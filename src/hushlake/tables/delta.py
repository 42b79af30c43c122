"""Read a Delta table as a source. Its directory also contains data files that are no longer active."""

from urllib.parse import unquote

from hushlake.errors import HushlakeError, UnavailableError
from hushlake.tables.s3 import get_storage_options


def list_active_file_names(table: str) -> set[str]:
    """Return the base names of the active data files. Raise if they alone do not give the table's rows."""
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    try:
        delta = DeltaTable(table, storage_options=get_storage_options(table))
        uses_column_mapping = delta.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
        has_deletion_vectors = "deletionVectors" in (delta.protocol().reader_features or ()) and any(
            batch.num_rows for batch in delta.deletion_vectors()
        )
        paths = [unquote(path) for path in delta.get_add_actions().column("path").to_pylist()]
    except DeltaError as error:
        raise UnavailableError(f"Cannot read the log of the Delta table {table}: {error}") from None
    if has_deletion_vectors:
        raise HushlakeError(
            f"The files of the Delta table {table} still hold rows that it has deleted. "
            "Run REORG TABLE ... APPLY (PURGE) on it first."
        )
    if uses_column_mapping or any("://" in path or path.startswith("/") for path in paths):
        limitation = "uses column mapping" if uses_column_mapping else "is a shallow clone"
        raise HushlakeError(f"The Delta table {table} {limitation}. Export it as Parquet first.")
    return {path.rpartition("/")[2] for path in paths}
