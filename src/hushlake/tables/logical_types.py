"""Logical types: the dates, times and decimals that Avro and Kafka Connect encode as integers and bytes."""

import operator
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

_MIN_MICROSECONDS, _MAX_MICROSECONDS = -62_135_596_800_000_000, 253_402_300_799_999_999  # Years 1 to 9999.
_MICROSECONDS_PER_DAY = 86_400_000_000
_MAX_DECIMAL_BYTES = _MAX_DECIMAL_SCALE = 1000
_MILLISECOND, _MICROSECOND, _DAY = 1_000_000, 1000, _MICROSECONDS_PER_DAY * 1000


@dataclass(frozen=True)
class TemporalType:
    kind: Literal["date", "time", "instant", "local"]
    nanoseconds_per_unit: int

    def convert(self, integers: NDArray[np.int64]) -> pl.Series:
        """Return `integers` in this type, with a null for each that is out of range."""
        low, high = (
            (0, _MICROSECONDS_PER_DAY - 1) if self.kind == "time" else (_MIN_MICROSECONDS, _MAX_MICROSECONDS)
        )
        factor = self.nanoseconds_per_unit // 1000 or 1
        units = integers // 1000 if self.nanoseconds_per_unit == 1 else integers
        is_out_of_range = (units < low // factor) | (units > high // factor)
        microseconds = np.where(is_out_of_range, 0, units) * factor
        if self.kind == "time":
            values = pl.Series(microseconds * 1000).cast(pl.Time)
        elif self.kind == "date":
            values = pl.Series(microseconds // _MICROSECONDS_PER_DAY).cast(pl.Date)
        else:
            values = pl.Series(microseconds).cast(
                pl.Datetime("us", "UTC" if self.kind == "instant" else None)
            )
        return values.scatter(np.flatnonzero(is_out_of_range), None) if is_out_of_range.any() else values

    def format_value(self, integer: int) -> str:
        """Return one value as ISO 8601 text. Raise an OverflowError if it is out of range."""
        microseconds = operator.index(integer) * self.nanoseconds_per_unit // 1000
        timestamp = datetime(1970, 1, 1) + timedelta(microseconds=microseconds)
        if self.kind == "time":
            if not 0 <= microseconds < _MICROSECONDS_PER_DAY:
                raise OverflowError("the time of day is out of range")
            return timestamp.time().isoformat()
        if self.kind == "date":
            return timestamp.date().isoformat()
        return timestamp.isoformat() + ("Z" if self.kind == "instant" else "")


TEMPORAL_TYPES = {
    "date": TemporalType("date", _DAY),
    "time-millis": TemporalType("time", _MILLISECOND),
    "time-micros": TemporalType("time", _MICROSECOND),
    "timestamp-millis": TemporalType("instant", _MILLISECOND),
    "timestamp-micros": TemporalType("instant", _MICROSECOND),
    "timestamp-nanos": TemporalType("instant", 1),
    "local-timestamp-millis": TemporalType("local", _MILLISECOND),
    "local-timestamp-micros": TemporalType("local", _MICROSECOND),
    "local-timestamp-nanos": TemporalType("local", 1),
    "org.apache.kafka.connect.data.Date": TemporalType("date", _DAY),
    "org.apache.kafka.connect.data.Time": TemporalType("time", _MILLISECOND),
    "org.apache.kafka.connect.data.Timestamp": TemporalType("instant", _MILLISECOND),
    "io.debezium.time.Date": TemporalType("date", _DAY),
    "io.debezium.time.Time": TemporalType("time", _MILLISECOND),
    "io.debezium.time.MicroTime": TemporalType("time", _MICROSECOND),
    "io.debezium.time.NanoTime": TemporalType("time", 1),
    # Debezium uses these for columns without a time zone, and text for those with one.
    "io.debezium.time.Timestamp": TemporalType("local", _MILLISECOND),
    "io.debezium.time.MicroTimestamp": TemporalType("local", _MICROSECOND),
    "io.debezium.time.NanoTimestamp": TemporalType("local", 1),
}
CONNECT_DECIMAL = "org.apache.kafka.connect.data.Decimal"
VARIABLE_SCALE_DECIMAL = "io.debezium.data.VariableScaleDecimal"


def format_decimal(unscaled: bytes, scale: int) -> str | None:
    """Format a big-endian two's complement integer divided by 10**`scale`. Return None if it is too long."""
    if len(unscaled) > _MAX_DECIMAL_BYTES or abs(scale) > _MAX_DECIMAL_SCALE:
        return None
    return format(Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}"), "f")
