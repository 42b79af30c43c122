"""Converts column types between Spark and Polars."""

from functools import lru_cache
from typing import Any

import polars as pl
import pyarrow as pa
from pyspark.sql import types

from hushlake.errors import HushlakeError

_SCALAR_TYPES: dict[types.DataType, pa.DataType] = {
    types.NullType(): pa.null(),
    types.BooleanType(): pa.bool_(),
    types.ByteType(): pa.int8(),
    types.ShortType(): pa.int16(),
    types.IntegerType(): pa.int32(),
    types.LongType(): pa.int64(),
    types.FloatType(): pa.float32(),
    types.DoubleType(): pa.float64(),
    types.StringType(): pa.string(),
    types.BinaryType(): pa.binary(),
    types.DateType(): pa.date32(),
    types.TimestampType(): pa.timestamp("us", "UTC"),
    types.TimestampNTZType(): pa.timestamp("us"),
    types.DayTimeIntervalType(): pa.duration("us"),
}
_NEAREST_SPARK_TYPES: dict[Any, types.DataType] = {
    pl.UInt8: types.ShortType(),
    pl.UInt16: types.IntegerType(),
    pl.UInt32: types.LongType(),
    pl.UInt64: types.DecimalType(20, 0),
    pl.Int128: types.DecimalType(38, 0),
    pl.Duration: types.DayTimeIntervalType(),
}


def to_polars_schema(schema: types.StructType) -> pl.Schema:
    """Convert `schema`. An unsupported type becomes Object, which raises an error only if the
    column is used.
    """
    if len(set(schema.names)) < len(schema.names):
        raise HushlakeError("Two columns of the Spark DataFrame have one name. Rename or drop one of them.")
    return pl.Schema((field.name, _to_polars_type(field.dataType)) for field in schema)


def to_spark_schema(schema: pl.Schema) -> types.StructType:
    """Convert `schema`, naming each column by its position."""
    return types.StructType(
        [types.StructField(str(n), _to_spark_type(t)) for n, t in enumerate(schema.values())]
    )


def from_spark(schema: pl.Schema, batch: pa.RecordBatch) -> pl.DataFrame:
    """Convert `batch` to `schema`. The cast removes any dependence on the Spark session's time zone."""
    columns = zip(schema.items(), pl.DataFrame(batch), strict=True)
    return pl.DataFrame({name: cells.cast(dtype) for (name, dtype), cells in columns})


def to_spark(schema: types.StructType, frame: pl.DataFrame) -> pa.Table:
    """Convert `frame` to exactly the types in `schema`. Spark rejects large lists and string views."""
    columns = zip(schema, frame, strict=True)
    cast = pl.DataFrame(
        {field.name: cells.alias("").cast(_to_polars_type(field.dataType)) for field, cells in columns}
    )
    return cast.to_arrow(compat_level=pl.CompatLevel.oldest()).cast(pa.schema(_to_arrow_type(schema)))


@lru_cache(maxsize=256)
def _to_polars_type(dtype: types.DataType) -> pl.DataType:
    try:
        return pl.Series(pa.array([], _to_arrow_type(dtype))).dtype
    except KeyError:  # A variant, say, would arrive as opaque bytes, in which no personal data is found.
        return pl.Object()


def _to_arrow_type(dtype: types.DataType) -> pa.DataType:
    if isinstance(dtype, types.StructType):
        return pa.struct((field.name, _to_arrow_type(field.dataType)) for field in dtype)
    if isinstance(dtype, types.MapType):
        return pa.map_(_to_arrow_type(dtype.keyType), _to_arrow_type(dtype.valueType))
    if isinstance(dtype, types.ArrayType):
        return pa.list_(_to_arrow_type(dtype.elementType))
    if isinstance(dtype, types.DecimalType):
        return pa.decimal128(dtype.precision, dtype.scale)
    return _SCALAR_TYPES[dtype]


def _to_spark_type(dtype: Any) -> types.DataType:
    """Convert `dtype`. A type with no Spark equivalent, such as Enum, becomes a string."""
    if isinstance(dtype, pl.Struct):
        return types.StructType([types.StructField(f.name, _to_spark_type(f.dtype)) for f in dtype.fields])
    if isinstance(dtype, pl.Map):
        return types.MapType(_to_spark_type(dtype.key), _to_spark_type(dtype.value))
    if isinstance(dtype, pl.List | pl.Array):
        return types.ArrayType(_to_spark_type(dtype.inner))
    if isinstance(dtype, pl.Decimal):
        return types.DecimalType(dtype.precision or 38, dtype.scale)
    if isinstance(dtype, pl.Datetime):
        return types.TimestampType() if dtype.time_zone else types.TimestampNTZType()
    exact_matches = (spark_type for spark_type in _SCALAR_TYPES if _to_polars_type(spark_type) == dtype)
    return _NEAREST_SPARK_TYPES.get(dtype.base_type()) or next(exact_matches, types.StringType())
