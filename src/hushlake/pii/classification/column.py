"""A column's test counts, and the classification that is derived from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hushlake.pii.headers import Header, read_header
from hushlake.pii.national import IDENTIFIERS
from hushlake.pii.national.checks import Check

CHECKSUMMED = {item.type for item in IDENTIFIERS if isinstance(item.check, Check) and item.check.has_checksum}
STATED_REASON = "its name says so, and {} of its values fit"
HINTED_REASON = "its name suggests it, and {} of its values fit"


class Classification(NamedTuple):
    type: str
    share: float
    reason: str
    """With {} where the share goes."""


@dataclass(frozen=True)
class ColumnEvidence:
    name: str
    counts: Mapping[str, float]

    @cached_property
    def header(self) -> Header:
        return read_header(self.name)

    @property
    def distinct(self) -> float:
        return self.counts.get("distinct", 0)

    @property
    def has_counterevidence(self) -> bool:
        """Whether the column's name or sequential values indicate codes that only resemble personal data."""
        return self.header.code or self.header.thing or self.get_share("serial") > 0.5

    @property
    def is_category(self) -> bool:
        """Whether a few values repeat many times."""
        return self.distinct <= 15 and self.counts.get("filled", 0) >= 3 * self.distinct

    def get_share(self, test: str) -> float:
        return min(1.0, self.counts.get(test, 0) / (self.counts.get("filled") or 1))
