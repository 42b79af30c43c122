"""Convert between Beam's usual row elements and the tables that hushlake's transforms take."""

from collections.abc import Mapping
from typing import Any

import apache_beam as beam
import polars as pl

from hushlake.engines.beam import batch_rows
from hushlake.errors import HushlakeError
from hushlake.tables import to_frame


class Tables(beam.PTransform):  # type: ignore[misc]
    """Dicts, named tuples or `beam.Row`s as Polars tables with the columns of `schema`, and no others.

    A cell that is missing, or does not fit its type, is null.
    """

    def __init__(self, schema: Mapping[str, Any]) -> None:
        super().__init__()
        self._schema = pl.Schema(schema)

    def expand(self, rows: Any) -> Any:
        return batch_rows(rows) | beam.Map(_build_table, self._schema)


class Rows(beam.PTransform):  # type: ignore[misc]
    """Convert tables to one dict per row."""

    def expand(self, tables: Any) -> Any:
        return tables | beam.FlatMap(lambda table: as_table(table).iter_rows(named=True))


def as_table(element: Any) -> pl.DataFrame:
    if isinstance(element, Mapping | tuple | list | beam.Row):
        raise HushlakeError("This takes whole tables. Put hushlake.beam.Tables(schema) before it.")
    return to_frame(element)


def _build_table(rows: list[Any], schema: pl.Schema) -> pl.DataFrame:
    dicts = [row if isinstance(row, Mapping) else _to_dict(row) for row in rows]
    return pl.DataFrame(
        {
            name: pl.Series([row.get(name) for row in dicts], dtype=dtype, strict=False)
            for name, dtype in schema.items()
        }
    )


def _to_dict(row: Any) -> Any:
    if not hasattr(row, "_asdict"):
        raise HushlakeError(f"A row is a dict, a named tuple or a beam.Row, not a {type(row).__name__}.")
    return row._asdict()
