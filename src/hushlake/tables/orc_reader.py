"""Read ORC one stripe at a time, keeping its column types."""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.orc

from hushlake.errors import HushlakeError
from hushlake.tables.arrow import convert_arrow_table, translate_read_errors
from hushlake.tables.batches import RawBatch, build_row_numbers
from hushlake.tables.columns import ColumnNamer
from hushlake.tables.json.columns import to_series
from hushlake.tables.options import ReadOptions
from hushlake.tables.types.mixed import flatten_mixed_column

_TRANSACTION_COLUMNS = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]


class OrcReader:
    def __init__(self, stream: IO[bytes], options: ReadOptions) -> None:
        with translate_read_errors("ORC"):
            self._file = pyarrow.orc.ORCFile(stream)
            self._names = self._file.schema.names
        if self._names == _TRANSACTION_COLUMNS:
            raise HushlakeError(
                "it belongs to a transactional Hive table, whose files include replaced and deleted rows. "
                "Export the table's current rows first."
            )
        self.options = options

    def iter_batches(self) -> Iterator[RawBatch]:
        names, first_row = ColumnNamer().assign_header_names(self._names), 1
        with translate_read_errors("ORC"):
            for index in range(max(self._file.nstripes, 1)):
                stripe = self._file.read_stripe(index) if self._file.nstripes else self._file.read()
                stripe.validate(full=True)  # Polars panics on invalid UTF-8.
                table = pa.table(list(map(_flatten_unions, stripe.columns)), names)
                yield RawBatch(convert_arrow_table(table), build_row_numbers(first_row, stripe.num_rows))
                first_row += stripe.num_rows


def _flatten_unions(values: Any) -> Any:
    """Polars has no union type, so a column that contains one is typed as JSON values are."""
    if not _contains_union(values.type):
        return values
    return flatten_mixed_column(to_series(values.to_pylist())).to_arrow()


def _contains_union(arrow_type: Any) -> bool:
    fields = map(arrow_type.field, range(arrow_type.num_fields))
    return pa.types.is_union(arrow_type) or any(_contains_union(field.type) for field in fields)
