"""Kafka Connect's JSON: the schema/payload envelope, and logical types written as integers or base64.

A value that does not fit its schema is left as it is, and is then checked against its column's type.
"""

import base64
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import msgspec

from hushlake.tables.json.columns import decode_json
from hushlake.tables.logical_types import (
    CONNECT_DECIMAL,
    TEMPORAL_TYPES,
    VARIABLE_SCALE_DECIMAL,
    format_decimal,
)
from hushlake.tables.types.text import decode_bytes

ENVELOPE_KEYS = frozenset(("schema", "payload"))
type Converter = Callable[[Any], Any]
_MISMATCH_ERRORS = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


class _ConnectEnvelope(msgspec.Struct, forbid_unknown_fields=True):
    schema: msgspec.Raw
    payload: Any


_ENVELOPE_DECODER = msgspec.json.Decoder(_ConnectEnvelope)


def decode_message(message: bytes) -> Any:
    """Like `decode_json`, but return an envelope's payload. Its schema is parsed only when it is new."""
    try:
        envelope = _ENVELOPE_DECODER.decode(message)
    except ValueError, msgspec.DecodeError, RecursionError:
        return unwrap_envelope(decode_json(message))
    convert = _compile_envelope_schema(bytes(envelope.schema))
    return convert(envelope.payload) if convert else decode_json(message)


def unwrap_envelope(value: Any) -> Any:
    """Return an envelope's payload with its logical types converted, and any other value as it is."""
    if type(value) is not dict or value.keys() != ENVELOPE_KEYS:
        return value
    try:
        convert = _compile_envelope_schema(msgspec.json.encode(value["schema"]))
    except _MISMATCH_ERRORS:
        return value
    return convert(value["payload"]) if convert else value


@lru_cache(256)
def _compile_envelope_schema(text: bytes) -> Converter | None:
    """Return None unless `text` is a Connect schema or null: an event may have a field named `schema`."""
    schema = decode_json(text)
    if schema is not None and not (type(schema) is dict and "type" in schema):
        return None
    if schema and schema["type"] == "string":  # A connector that forwards JSON text.
        return lambda value: decode_json(value.encode(errors="replace")) if type(value) is str else value
    return compile_converter(schema) or (lambda value: value)


def compile_converter(schema: Any) -> Converter | None:
    """Compile a Connect schema, or the JSON Schema that Confluent derives from one. None converts nothing."""
    try:
        convert = _compile_type(schema)
    except _MISMATCH_ERRORS:
        return None
    return convert and partial(_convert_if_valid, convert)


def _convert_if_valid(convert: Converter, value: Any) -> Any:
    try:
        return None if value is None else convert(value)
    except _MISMATCH_ERRORS:
        return value


def _compile_type(schema: dict[str, Any]) -> Converter | None:
    name = schema.get("name") or schema.get("title")
    if name in TEMPORAL_TYPES:
        return TEMPORAL_TYPES[name].format_value
    if name == CONNECT_DECIMAL:
        scale = int((schema.get("parameters") or schema["connect.parameters"])["scale"])
        return lambda value: _decode_decimal(value, scale)
    if name == VARIABLE_SCALE_DECIMAL:
        return lambda value: _decode_decimal(value["value"], int(value["scale"]))
    if "bytes" in (schema.get("type"), schema.get("connect.type")):
        return lambda value: decode_bytes(base64.b64decode(value, validate=True))
    if branches := [branch for branch in schema.get("oneOf", ()) if branch.get("type") != "null"]:
        return compile_converter(branches[0]) if len(branches) == 1 else None
    if convert_item := compile_converter(schema.get("items")):
        return lambda items: list(map(convert_item, items)) if type(items) is list else items
    if convert_entry := compile_converter(schema.get("values") or schema.get("additionalProperties")):
        return lambda entries: (
            {key: convert_entry(value) for key, value in entries.items()}
            if type(entries) is dict
            else [[key, convert_entry(value)] for key, value in entries]
        )
    fields = schema.get("properties") or {field["field"]: field for field in schema.get("fields", ())}
    converters = [(key, convert) for key, field in fields.items() if (convert := compile_converter(field))]
    return partial(_convert_fields, converters) if converters else None


def _convert_fields(converters: Sequence[tuple[str, Converter]], fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {key: convert(fields[key]) for key, convert in converters if key in fields}


def _decode_decimal(encoded: str, scale: int) -> int | float | str:
    """Return a JSON number, or text if a float would lose digits."""
    text = format_decimal(base64.b64decode(encoded, validate=True), scale)
    if text is None:
        raise ValueError("the decimal is too long")
    if "." not in text:
        return int(text)
    return float(text) if len(text.replace(".", "").strip("-0")) <= 15 else text
