"""National identifiers, declared in this directory's TOML files: a table a country, a line an identifier.

`pattern`   the whole value as written
`kind`      which English context words in kinds.toml apply; by default those of its own name
`context`   its own words, in English and the local languages
`checksum`  python-stdnum modules, or functions of checks.py, of which one must accept the value
`check`     the same, for those that only rule out impossible numbers
`alone`     true if it needs no context in text, or the pattern of the spelling that needs none
"""

import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from hushlake.pii.national.checks import Check

__all__ = ["IDENTIFIERS", "Identifier"]


@dataclass(frozen=True)
class Identifier:
    type: str
    """Such as US_SSN. A type has a second entry if only one of its spellings stands alone."""
    country: str
    """ISO 3166 alpha-2."""
    pattern: str
    """The whole value as written, in Rust's regex syntax, without anchors or capture groups."""
    check: Callable[[str], bool] | None
    context: tuple[str, ...]
    """Lower-case words and phrases that announce it."""
    alone: bool
    """Whether it is distinctive enough to mask in text without any of them."""

    @property
    def typed(self) -> str:
        """The case-insensitive pattern, unless that could match a word or it has neither context
        nor a check.
        """
        wordy = re.search(r"Z[^\]]*\](?:\{[\d,]+\})?(?: |\[[^\]]* )", self.pattern)
        return self.pattern if wordy or (self.alone and not self.check) else f"(?i:{self.pattern})"


def _read_toml(name: str) -> dict[str, Any]:
    return tomllib.loads((files(__name__) / f"{name}.toml").read_text(encoding="utf-8"))


def _load_identifiers() -> Iterator[Identifier]:
    kinds = _read_toml("kinds")
    countries = _read_toml("americas") | _read_toml("europe") | _read_toml("asia_africa_oceania")
    for country, entries in countries.items():
        for name, entry in entries.items():
            modules = entry.get("checksum") or entry.get("check")
            check = Check(tuple(modules.split()), "checksum" in entry) if modules else None
            phrases = f"{entry.get('context', '')}, {kinds.get(entry.get('kind', name), '')}".split(",")
            context = tuple(dict.fromkeys(filter(None, map(str.strip, phrases))))
            alone = entry.get("alone", False)
            if isinstance(alone, str):
                yield Identifier(f"{country}_{name}", country, alone, check, context, alone=True)
            yield Identifier(f"{country}_{name}", country, entry["pattern"], check, context, alone is True)


IDENTIFIERS = tuple(_load_identifiers())
NATIONAL_TYPES = dict.fromkeys(identifier.type for identifier in IDENTIFIERS)
"""In their order of declaration."""
