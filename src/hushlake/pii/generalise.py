"""Coarser values. Each function gives None for a text that it cannot read, and that is then redacted."""

import ipaddress
import re
from collections.abc import Callable
from datetime import date, datetime
from decimal import ROUND_FLOOR, Decimal
from functools import partial

Generaliser = Callable[[str], str | None]

BY_ENTITY = {"DOB": "month", "IP": "network", "POSTCODE": "prefix", "COORDINATE": "band:1"}
LEVELS = "month, year, network[:BITS], band[:WIDTH], prefix[:LENGTH]"
LEVEL = re.compile(
    r"month|year|network(:(3[0-1]|[12]?[0-9]))?|band(:(?=.*[1-9])[0-9]{1,15}(\.[0-9]{1,9})?)?|prefix(:[1-9])?"
)
_DEFAULTS = {"network": "24", "band": "10", "prefix": "3"}

_TIME_OF_DAY = r"(?:[T ,]+[0-9]{1,2}:[0-9]{2}.*)?"
_YEAR_FIRST = re.compile(rf"([0-9]{{4}})(?:[-/.]([0-9]{{1,2}})(?:[-/.]([0-9]{{1,2}}){_TIME_OF_DAY})?)?")
_PACKED = re.compile(r"([0-9]{4})([0-9]{2})([0-9]{2})")
_YEAR_LAST = re.compile(rf"([0-9]{{1,2}})([-/.])([0-9]{{1,2}})\2([0-9]{{4}}){_TIME_OF_DAY}")
_MONTH_NAME_FORMATS = ("%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y")


def parse_level(level: str) -> tuple[str, str]:
    name, _, size = level.partition(":")
    return name, size or _DEFAULTS.get(name, "")


def build_generaliser(level: str) -> Generaliser:
    """The function for a level such as `band:5`. Without one, each value takes the first that fits."""
    name, size = parse_level(level)
    match name:
        case "month" | "year":
            return partial(_to_period, monthly=name == "month")
        case "network":
            return partial(_to_network, bits=int(size))
        case "band":
            return partial(_to_band, width=Decimal(size))
        case "prefix":
            return partial(_to_prefix, length=int(size))
    generalisers = [build_generaliser(name) for name in ("band", "month", "network")]
    return lambda text: next(filter(None, (generaliser(text) for generaliser in generalisers)), None)


def _to_period(text: str, monthly: bool) -> str | None:
    candidates = _parse_year_months(text)
    if not candidates:
        return None
    year, month = candidates[0]
    # 03/04/1980 has an unambiguous year but an ambiguous month, so only the year is kept.
    is_unambiguous = month and all(candidate == candidates[0] for candidate in candidates)
    return f"{year:04}-{month:02}" if monthly and is_unambiguous else f"{year:04}"


def _parse_year_months(text: str) -> list[tuple[int, int]]:
    """Each year and month that the text can mean. Month 0 is none."""
    if match := _PACKED.fullmatch(text) or _YEAR_FIRST.fullmatch(text):
        year, month, day = match.groups()
        return [(int(year), int(month or 0))] if _is_valid_date(year, month or "1", day or "1") else []
    if match := _YEAR_LAST.fullmatch(text):
        a, _, b, year = match.groups()
        return [
            (int(year), int(month)) for month, day in ((a, b), (b, a)) if _is_valid_date(year, month, day)
        ]
    words = re.sub(r"(?<=[0-9])(?:st|nd|rd|th)\b|[-,./]", " ", text)
    for date_format in _MONTH_NAME_FORMATS:
        try:
            parsed = datetime.strptime(words, date_format)
        except ValueError:
            continue
        return [(parsed.year, parsed.month)]
    return []


def _is_valid_date(year: str, month: str, day: str) -> bool:
    try:
        return 1800 <= date(int(year), int(month), int(day)).year <= 2200
    except ValueError:
        return False


def _to_network(text: str, bits: int) -> str | None:
    try:
        network = ipaddress.ip_network(text.partition("%")[0], strict=False)
    except ValueError:
        return None
    length = bits if network.version == 4 else 2 * bits
    return str(network.supernet(new_prefix=min(length, network.prefixlen)))


def _to_band(text: str, width: Decimal) -> str | None:
    if not re.fullmatch(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?", text):
        return None
    steps = (Decimal(text) / width).to_integral_value(ROUND_FLOOR)
    if abs(steps) >= 10**7:  # Such a narrow band would reveal a card or phone number.
        return None
    low = int(steps) * width
    return f"[{low:f}, {low + width:f})"


def _to_prefix(text: str, length: int) -> str | None:
    if not re.fullmatch(r"(?=.*[0-9])[0-9A-Za-z]{2,7}(?:[ -][0-9A-Za-z]{2,4})?|[0-9A-Z]+\*", text):
        return None
    code = re.sub("[ -]", "", text).upper()
    return f"{code[:length]}*" if len(code) > length else None
