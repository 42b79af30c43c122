"""A pattern: a regex, and the rules that validate its matches."""

from collections.abc import Callable
from dataclasses import dataclass

NO_CHECKSUM, LUHN, MOD97 = range(3)

# VETOABLE: rejected after a word such as "order". ISOLATED: rejected inside a longer hyphenated code.
# EXCLUSIVE: no other match starts inside it. DELIMITED: a delimiter must follow. TABULAR: its context may be
# a column's header, far before it. SINGLE: its context names only the next number. EXCLUSION: not personal.
# SHARED: an address may hold it. ENDS_AT: its last symbol, an @, is not part of the finding.
VETOABLE, ISOLATED, EXCLUSIVE, DELIMITED, TABULAR, SINGLE, EXCLUSION, SHARED, ENDS_AT = (
    1 << bit for bit in range(9)
)


@dataclass(frozen=True)
class Pattern:
    """`alone` is the lowest sensitivity at which it needs no context. A group `value` narrows the finding."""

    type: str
    form: str
    regex: str
    alone: str | None = "low"
    context: tuple[str, ...] = ()
    traits: int = 0
    digits: tuple[int, int] = (0, 1 << 30)
    checksum: int = NO_CHECKSUM
    check: Callable[[str], bool] | None = None


def build_exclusion(regex: str) -> Pattern:
    return Pattern("", "", regex, traits=EXCLUSION | EXCLUSIVE)
