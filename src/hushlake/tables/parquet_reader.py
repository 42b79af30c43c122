"""Read Parquet in batches, keeping its column types."""

from collections.abc import Iterator
from itertools import islice
from typing import IO

import pyarrow.parquet

from hushlake.tables.arrow import convert_arrow_table, translate_read_errors
from hushlake.tables.batches import RawBatch, build_row_numbers
from hushlake.tables.columns import ColumnNamer
from hushlake.tables.options import ReadOptions

_BATCH_BYTES = 32 << 20
_SAMPLE_ROWS = 100


class ParquetReader:
    def __init__(self, stream: IO[bytes], options: ReadOptions) -> None:
        with translate_read_errors("Parquet"):
            # In nanoseconds, the INT96 timestamps of Spark and Hive overflow outside the years 1677 to 2262.
            self._file = pyarrow.parquet.ParquetFile(
                stream, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
        self.options = options

    def iter_batches(self) -> Iterator[RawBatch]:
        schema, footer = self._file.schema_arrow, self._file.metadata
        names, first_row = ColumnNamer().assign_header_names(schema.names), 1
        with translate_read_errors("Parquet"):
            batch_rows = min(max(_BATCH_BYTES // self._estimate_row_bytes(), _SAMPLE_ROWS), 250_000)
            for record_batch in (
                self._file.iter_batches(batch_rows) if footer.num_rows else [schema.empty_table()]
            ):
                record_batch.validate(full=True)  # Polars panics on invalid UTF-8.
                yield RawBatch(
                    convert_arrow_table(record_batch.rename_columns(names)),
                    build_row_numbers(first_row, record_batch.num_rows),
                )
                first_row += record_batch.num_rows

    def _estimate_row_bytes(self) -> int:
        footer = self._file.metadata
        total_bytes = sum(footer.row_group(index).total_byte_size for index in range(footer.num_row_groups))
        if footer.num_rows <= _SAMPLE_ROWS * 10:
            return int(total_bytes // max(footer.num_rows, 1) + 1)
        # The footer counts a dictionary-encoded value once, so also measure a sample of rows.
        sample_bytes = sum(part.nbytes for part in islice(self._file.iter_batches(_SAMPLE_ROWS), 1))
        return int(max(total_bytes // footer.num_rows, sample_bytes // _SAMPLE_ROWS, 1))
