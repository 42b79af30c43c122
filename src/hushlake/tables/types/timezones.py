"""Time zone names inside timestamps: abbreviations such as CEST, and IANA names such as Europe/Paris."""

from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

_ABBREVIATIONS_BY_UTC_OFFSET_HOURS = {
    -10: "hst",
    -9: "akst hdt",
    -8: "pst akdt",
    -7: "mst pdt",
    -6: "mdt",
    -5: "est cdt cot pet",
    -4: "edt clt vet bot",
    -3.5: "nst",
    -3: "adt art brt clst uyt",
    -2.5: "ndt",
    -2: "brst",
    0: "z ut utc gmt wet",
    1: "cet met mez bst west wat",
    2: "cest mest mesz eet sast cat",
    3: "eest msk eat idt trt",
    3.5: "irst",
    4: "gst",
    5: "pkt",
    5.75: "npt",
    7: "ict wib",
    8: "awst hkt sgt myt pht wita",
    9: "jst kst wit",
    9.5: "acst",
    10: "aest",
    10.5: "acdt",
    11: "aedt",
    12: "nzst",
    13: "nzdt",
}
AMBIGUOUS_ABBREVIATIONS = ("cst", "ist", "ast", "amt", "sst")
"""Each is in common use for several offsets, so it is parsed only where the `timezone` option selects one."""
_OFFSET_HOURS_BY_ZONE_PREFIX = {
    "America/": {"cst": -6, "ast": -4},
    "US/": {"cst": -6, "ast": -4},
    "Canada/": {"cst": -6, "ast": -4},
    "Asia/": {"cst": 8, "ast": 3},
}
_GENERIC_US_ZONES = {
    "et": "America/New_York",
    "ct": "America/Chicago",
    "mt": "America/Denver",
    "pt": "America/Los_Angeles",
}
ZONE_NAME_PATTERN = r"\s+([a-z]+(?:/[a-z0-9_+-]+){1,2}|[ecmp]t)\s*$|\[([a-z]+(?:/[a-z0-9_+-]+){1,2})\]\s*$"
"""Matches the keys of `get_zones_by_lowercase_name` at the end of a lower-case timestamp."""
_REFERENCE_YEAR, _HOUR = 2025, timedelta(hours=1)


@cache
def get_abbreviation_offsets(timezone: str) -> dict[str, int]:
    """Return UTC offsets in microseconds by lower-case abbreviation. Those that `timezone` uses win."""
    hours = {
        name: float(offset)
        for offset, names in _ABBREVIATIONS_BY_UTC_OFFSET_HOURS.items()
        for name in names.split()
    }
    for prefix, regional_hours in _OFFSET_HOURS_BY_ZONE_PREFIX.items():
        if timezone.startswith(prefix):
            hours |= regional_hours
    if timezone != "UTC" and timezone.lower() in get_zones_by_lowercase_name():
        for month in (1, 7):
            local_time = datetime(_REFERENCE_YEAR, month, 15, tzinfo=ZoneInfo(timezone))
            hours[local_time.strftime("%Z").lower()] = (local_time.utcoffset() or timedelta()) / _HOUR
    return {name: round(offset * 3_600_000_000) for name, offset in hours.items()}


@cache
def get_zones_by_lowercase_name() -> dict[str, str]:
    """Return IANA zone names by their lower-case form, since Oracle exports them in upper case."""
    return {name.lower(): name for name in available_timezones()} | _GENERIC_US_ZONES
