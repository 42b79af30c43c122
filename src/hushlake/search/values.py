"""Converts a value in a query to a condition on a field. Error messages never quote the value."""

import math
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from hushlake.errors import HushlakeError
from hushlake.search.fields import SearchField
from hushlake.search.query import (
    MATCH_NONE,
    Equals,
    Exists,
    Node,
    Operator,
    Or,
    Range,
    Value,
    ValuePrefix,
    WordPrefix,
    Words,
)
from hushlake.search.tokenizer import MAX_WORD_CHARS, tokenize_text
from hushlake.tables.types.times import EPOCH

_NUMBER = re.compile(r"[-+]?(\d{1,400}\.?\d{0,400}|\.\d{1,400})([eE][-+]?\d{1,3})?", re.ASCII)
_TIME = re.compile(
    r"(\d{4})(?:-(\d\d)(?:-(\d\d)(?:[T ](\d\d)(?::(\d\d)(?::(\d\d)(\.\d{1,9})?)?)?(Z|[-+]\d\d:?\d\d)?)?)?)?",
    re.ASCII,
)
_PERIOD_LENGTHS = (timedelta(days=1), timedelta(hours=1), timedelta(minutes=1), timedelta(seconds=1))
_MILLISECOND = timedelta(milliseconds=1)
_MIN_INT64, _MAX_INT64 = -(2**63), 2**63 - 1


def match_any_field(fields: Sequence[SearchField], text: str, timezone: str) -> Node:
    """Match an unqualified value: as words in text fields, and as a number or date in fields of that type."""
    parts = [match_words([field for field in fields if field.has_words], text)]
    if _NUMBER.fullmatch(text):
        parts += (match_equal(field, text, timezone) for field in fields if field.kind in ("int", "float"))
    elif len(text) >= len("2024-01-31") and _parse_period(text, timezone):
        parts += (
            match_equal(field, text, timezone) for field in fields if field.kind in ("date", "timestamp")
        )
    return Or(tuple(parts))


def match_words(fields: Sequence[SearchField], text: str) -> Node:
    if fields and (tokens := tokenize_text(text)):
        return Words(tuple(fields), tokens)
    return Or(tuple(Equals(field, text) for field in fields))


def match_prefix(fields: Sequence[SearchField], text: str) -> Node:
    """Match a single word as a word prefix, and other `text`, such as `10.1.` or `mary j`, as a
    value prefix.
    """
    if len(text) > MAX_WORD_CHARS:
        raise HushlakeError(f"A prefix has at most {MAX_WORD_CHARS} characters. Shorten it.")
    tokens = tokenize_text(text)
    case_variants = tuple(
        "".join(sorted({c for c in (character, character.lower(), character.upper()) if len(c) == 1}))
        for character in text
    )
    parts: list[Node] = []
    for field in fields:
        if not field.has_words or len(tokens) != 1 or not text.isalnum():
            parts.append(ValuePrefix(field, case_variants))
            if field.has_words and text[-1].isalnum():
                parts.append(match_words([field], text))
        else:
            parts.append(WordPrefix(field, tokens[0]))
    return Or(tuple(parts))


def match_equal(field: SearchField, text: str, timezone: str) -> Node:
    if field.kind == "bool":
        if text.lower() not in ("true", "false"):
            raise HushlakeError(f"Field {field.name!r} is true or false. Search for one of those.")
        return Equals(field, text.lower() == "true")
    if field.dtype.is_numeric() or field.dtype.is_temporal():
        return match_range(field, [("gte", text), ("lte", text)], timezone)
    return Equals(field, text)


def match_range(field: SearchField, bounds: Sequence[tuple[Operator, str]], timezone: str) -> Node:
    if not bounds:
        return Exists(field)
    if field.kind == "bool":
        raise HushlakeError(f"Field {field.name!r} is true or false, and has no ranges.")
    numeric = all(_NUMBER.fullmatch(text) for _, text in bounds)
    if field.kind in ("text", "id") or (field.kind == "json" and not numeric):
        return Range(field, tuple(bounds))
    if field.dtype.is_numeric() and not numeric:
        raise HushlakeError(f"Field {field.name!r} holds numbers. Write one like 12 or 12.5.")

    # A value stands for an interval, such as a whole day. With closed bounds, no back end has to round.
    open_ends = (-math.inf, math.inf) if field.kind in ("float", "json") else (_MIN_INT64, _MAX_INT64)
    low: float = open_ends[0]
    high: float = open_ends[1]
    for operator, text in bounds:
        before, first, last, after = _parse_interval(field, text, timezone)
        if operator in ("gt", "gte"):
            low = max(low, first if operator == "gte" else after)
        else:
            high = min(high, last if operator == "lte" else before)
    if low > high or math.inf in (low, -high):
        return MATCH_NONE
    closed: list[tuple[Operator, Value]] = [("gte", low)] if low != open_ends[0] else []
    closed += [("lte", high)] if high != open_ends[1] else []
    return Range(field, tuple(closed)) if closed else Exists(field)


def _parse_interval(field: SearchField, text: str, timezone: str) -> tuple[float, float, float, float]:
    """Return (predecessor, first, last, successor) for the interval of values that `text` denotes."""
    if field.kind in ("float", "json"):
        number = float(text)
        below, above = math.nextafter(number, -math.inf), math.nextafter(number, math.inf)
        return below or 0.0, number or 0.0, number or 0.0, above or 0.0  # Lucene puts -0.0 below 0.0.
    if field.kind == "int":
        first, last = math.ceil(Decimal(text)), math.floor(Decimal(text))
    elif period := _parse_period(text, timezone if field.kind == "timestamp" else "UTC"):
        first, last = period
    else:
        raise HushlakeError(
            f"Field {field.name!r} holds dates. Write one like 2024-03, 2024-03-31 or 2024-03-31T09:30."
        )
    return first - 1, first, last, last + 1


def _parse_period(text: str, timezone: str) -> tuple[int, int] | None:
    """The first and last millisecond of a year, month, day, hour, minute or second."""
    if not (match := _TIME.fullmatch(text)):
        return None
    parts = [int(part) for part in match.groups()[:6] if part]
    year, month, day, hour, minute, second = (*parts, *(0, 1, 1, 0, 0, 0)[len(parts) :])
    try:
        zone = datetime.strptime(match[8], "%z").tzinfo if match[8] else ZoneInfo(timezone)
        start = datetime(year, month, day, hour, minute, second, tzinfo=zone)
    except ValueError:
        return None
    first = (start - EPOCH) // _MILLISECOND
    if match[7]:
        first += int(match[7][1:4].ljust(3, "0"))
        return first, first
    if len(parts) > 3:
        return first, first + _PERIOD_LENGTHS[len(parts) - 3] // _MILLISECOND - 1
    try:
        if len(parts) == 3:
            end = start + _PERIOD_LENGTHS[0]
        else:
            months = month + (12 if len(parts) == 1 else 1) - 1
            end = start.replace(year=year + months // 12, month=months % 12 + 1)
    except ValueError, OverflowError:  # 9999-12-31 is a common way to write "never".
        end = datetime.max.replace(tzinfo=zone)
        return first, (end - EPOCH) // _MILLISECOND
    return first, (end - EPOCH) // _MILLISECOND - 1
