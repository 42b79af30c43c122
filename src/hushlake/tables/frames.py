"""Convert Polars, pandas and Arrow tables to Polars DataFrames."""

from pathlib import Path
from typing import Any

import polars as pl

from hushlake.errors import HushlakeError
from hushlake.tables.json.columns import to_series
from hushlake.tables.types.mixed import flatten_mixed_columns

_TABLE_REQUIRED_MESSAGE = "This needs a Polars, pandas or Arrow table."


def to_frame(data: Any, *, mixed: bool = False) -> pl.DataFrame:
    """Return a Polars, pandas or Arrow table as a Polars DataFrame.

    A column of numbers and text becomes text. With `mixed`, it becomes a `MIXED` column for later typing.
    """
    if isinstance(data, pl.DataFrame):
        return _unwrap_extensions(data)
    if isinstance(data, pl.LazyFrame):
        return _unwrap_extensions(data.collect())
    if data is None or isinstance(data, str | bytes | Path):
        raise HushlakeError(f"{_TABLE_REQUIRED_MESSAGE} Read a file with hushlake.read(path).")
    if type(data).__module__.partition(".")[0] == "pandas" and hasattr(data, "index"):
        frame = _from_pandas(data if data.ndim == 2 else data.to_frame())
        return frame if mixed else flatten_mixed_columns(frame)
    try:
        if type(data).__module__.partition(".")[0] == "pyarrow" and hasattr(data, "columns"):
            from hushlake.tables.arrow import convert_arrow_table

            return convert_arrow_table(data)
        return pl.DataFrame(data)
    except TypeError, ValueError, pl.exceptions.PolarsError:  # Their messages would quote a value.
        raise HushlakeError(
            f"{_TABLE_REQUIRED_MESSAGE} This {type(data).__name__} cannot be made into one."
        ) from None


def _unwrap_extensions(frame: pl.DataFrame) -> pl.DataFrame:
    """Replace extension types, such as Parquet's JSON, with their storage types: Polars cannot cast them."""
    if not any(isinstance(dtype, pl.BaseExtension) for dtype in frame.dtypes):
        return frame
    return pl.DataFrame(
        [values.ext.storage() if isinstance(values.dtype, pl.BaseExtension) else values for values in frame]
    )


def _from_pandas(table: Any) -> pl.DataFrame:
    import pyarrow as pa

    from hushlake.tables.arrow import convert_arrow_column

    if any(name is not None and name not in table.columns for name in table.index.names):
        table = table.reset_index()  # A named index is data.
    if len(set(map(str, table.columns))) < table.shape[1]:
        raise HushlakeError("Two columns of the pandas table have one name. Rename one of them.")
    columns = {}
    for name, values in table.items():
        try:
            columns[str(name)] = convert_arrow_column(pa.array(values, from_pandas=True))
        except pa.ArrowInvalid, pa.ArrowTypeError, OverflowError:
            # Values of mixed types. Arrow's message would quote one.
            columns[str(name)] = to_series(values.astype(object).where(values.notna(), None).tolist())
    return pl.DataFrame(columns)
