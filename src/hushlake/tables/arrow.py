"""Convert Arrow data to Polars, including the Arrow types that Polars cannot import or compute on."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl
import pyarrow as pa

from hushlake.errors import HushlakeError

_MAX_PRECISION = 38
_WIDE_DECIMAL_SCALE = 18
_FIXED_OFFSET = re.compile(r"Z|(?:UTC|GMT)?[-+][0-9:]{2,}")  # Also as Java names them.


def convert_arrow_column(values: Any) -> pl.Series:
    """Return an Arrow array or chunked array as a Series with the same values."""
    if pa.types.is_list_view(values.type) or pa.types.is_large_list_view(values.type):
        values = pa.array(values.to_pylist(), pa.large_list(values.type.value_type))  # Arrow has no cast.
    try:
        return pl.Series(values.cast(_get_supported_type(values.type, wide_decimal_as_text=False)))
    except pa.ArrowInvalid:  # A decimal256 value needs over 38 digits.
        return pl.Series(values.cast(_get_supported_type(values.type, wide_decimal_as_text=True)))


def convert_arrow_table(table: Any) -> pl.DataFrame:
    """Return an Arrow table or record batch as a DataFrame."""
    if not any(map(needs_conversion, table.schema.types)):
        return pl.DataFrame(table)
    return pl.DataFrame(dict(zip(table.schema.names, map(convert_arrow_column, table.columns), strict=True)))


def needs_conversion(arrow_type: Any) -> bool:
    return bool(_get_supported_type(arrow_type, wide_decimal_as_text=False) != arrow_type)


def _get_supported_type(arrow_type: Any, wide_decimal_as_text: bool) -> Any:
    def convert_field(field: Any) -> Any:
        return field.with_type(_get_supported_type(field.type, wide_decimal_as_text))

    if isinstance(arrow_type, pa.BaseExtensionType):
        return _get_supported_type(arrow_type.storage_type, wide_decimal_as_text)
    if pa.types.is_decimal256(arrow_type):
        if arrow_type.precision <= _MAX_PRECISION:
            return pa.decimal128(arrow_type.precision, arrow_type.scale)
        scale = min(arrow_type.scale, _WIDE_DECIMAL_SCALE)
        return pa.string() if wide_decimal_as_text else pa.decimal128(_MAX_PRECISION, scale)
    if pa.types.is_timestamp(arrow_type) and _FIXED_OFFSET.fullmatch(arrow_type.tz or ""):
        return pa.timestamp(arrow_type.unit, "UTC")  # Polars accepts named time zones only.
    if pa.types.is_struct(arrow_type):
        return pa.struct(list(map(convert_field, arrow_type)))
    if pa.types.is_map(arrow_type):
        key_field, item_field = convert_field(arrow_type.key_field), convert_field(arrow_type.item_field)
        return pa.map_(key_field, item_field, arrow_type.keys_sorted)
    if pa.types.is_fixed_size_list(arrow_type):
        return pa.list_(convert_field(arrow_type.value_field), arrow_type.list_size)
    if pa.types.is_list(arrow_type):
        return pa.list_(convert_field(arrow_type.value_field))
    if pa.types.is_nested(arrow_type) and hasattr(arrow_type, "value_field"):
        return pa.large_list(convert_field(arrow_type.value_field))
    return arrow_type


@contextmanager
def translate_read_errors(format_name: str) -> Iterator[None]:
    message = (
        f"it is not {format_name}, or it is cut short or damaged, or its text is not UTF-8. "
        "Copy the file again."
    )
    try:
        yield
    except (
        pa.ArrowInvalid,
        pa.ArrowNotImplementedError,
        pa.ArrowTypeError,
        pl.exceptions.ComputeError,
        UnicodeError,
    ):
        raise HushlakeError(message) from None
    except OSError as error:  # Arrow raises this for a corrupt page and for a disk or S3 failure.
        if "deeply nested" in str(error):
            raise HushlakeError("its columns nest over 100 levels deep, which is the limit.") from None
        if error.errno or re.search("AWS|S3", str(error)):
            raise
        raise HushlakeError(message) from None
