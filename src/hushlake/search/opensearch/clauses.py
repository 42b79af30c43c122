"""Compiles a query to OpenSearch's JSON DSL. User values are never interpreted as query-string syntax."""

from typing import Any

from hushlake.search.fields import SearchField
from hushlake.search.opensearch.documents import (
    NESTED_FIELD,
    WORDS_FIELD,
    compute_tag,
    encode_sortable,
    escape_field_name,
)
from hushlake.search.query import And, Equals, Exists, Node, Not, Or, Range, ValuePrefix, WordPrefix, Words

Clause = dict[str, Any]


def build_clause(node: Node) -> Clause:
    match node:
        case And(parts):
            return {"bool": {"filter": list(map(build_clause, parts))}} if parts else {"match_all": {}}
        case Or(parts):
            return _build_disjunction(list(map(build_clause, parts)))
        case Not(part):
            return {"bool": {"must_not": build_clause(part)}}
        case Words(fields, (word,)):
            return {"terms": {WORDS_FIELD: [_get_field_tag(field) + word for field in fields]}}
        case Words(fields, words):
            return _build_disjunction(
                [
                    {"match_phrase": {WORDS_FIELD: " ".join(_get_field_tag(f) + word for word in words)}}
                    for f in fields
                ]
            )
        case WordPrefix(field, prefix):
            return {"prefix": {WORDS_FIELD: _get_field_tag(field) + prefix}}
        case ValuePrefix(field, characters):
            name, value_prefix = _get_value_location(field)
            sets = ("".join(map(_escape_regex_char, choices)) for choices in (*value_prefix, *characters))
            return {
                "regexp": {
                    name: {
                        "value": "".join(f"[{character_set}]" for character_set in sets) + ".*",
                        "flags": "NONE",
                    }
                }
            }
        case Equals(field, value):
            name, value_prefix = _get_value_location(field)
            return {"term": {name: f"{value_prefix}{value}" if value_prefix else value}}
        case Exists(field):
            name, value_prefix = _get_value_location(field)
            return {"prefix": {name: value_prefix}} if value_prefix else {"exists": {"field": name}}
        case Range(field, _) if field.kind == "json":
            return _build_nested_range(node)
        case Range(field, bounds):
            unit = {"format": "epoch_millis"} if field.dtype.is_temporal() else {}
            return {"range": {escape_field_name(field.column): {**dict(bounds), **unit}}}
    raise AssertionError(type(node))


def _build_nested_range(node: Range) -> Clause:
    start = _get_field_tag(node.field) + ("n" if isinstance(node.bounds[0][1], float) else "t")
    bounds = {
        op: f"{start}{encode_sortable(value) if isinstance(value, float) else value}"
        for op, value in node.bounds
    }
    # An open end must stop where this field's values do.
    if not bounds.keys() & {"gt", "gte"}:
        bounds["gte"] = start
    if not bounds.keys() & {"lt", "lte"}:
        bounds["lt"] = start[:-1] + chr(ord(start[-1]) + 1)
    return {"range": {NESTED_FIELD: bounds}}


def _build_disjunction(clauses: list[Clause]) -> Clause:
    return {"bool": {"should": clauses, "minimum_should_match": 1}} if clauses else {"match_none": {}}


def _get_field_tag(field: SearchField) -> str:
    return compute_tag(field.column, field.path)


def _get_value_location(field: SearchField) -> tuple[str, str]:
    """Return the index field that holds the untokenised values of `field`, and the prefix of those values."""
    return (
        (NESTED_FIELD, _get_field_tag(field) + "t")
        if field.kind == "json"
        else (escape_field_name(field.column), "")
    )


def _escape_regex_char(character: str) -> str:
    # A backslash before a letter would name a class, such as \d.
    return "\\" + character if character.isascii() and not character.isalnum() else character
