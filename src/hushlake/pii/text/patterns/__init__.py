"""The forms of personal data that a regex can describe, and the forms that only look like it."""

from dataclasses import replace

from hushlake.pii.detector import SENSITIVITIES, Detector
from hushlake.pii.text import cues
from hushlake.pii.text.patterns.fragments import NUMERIC_DATE
from hushlake.pii.text.patterns.general import GENERAL
from hushlake.pii.text.patterns.pattern import (
    EXCLUSION,
    EXCLUSIVE,
    ISOLATED,
    SINGLE,
    TABULAR,
    VETOABLE,
    Pattern,
)

__all__ = ["Pattern", "select_patterns"]


def _build_generic_identifier(names: tuple[str, ...]) -> Pattern:
    """Build a pattern for mistyped or undeclared identifiers, which only matches after one of `names`."""
    return Pattern(
        "NATIONAL_ID",
        "an identifier",
        r"(?:[A-Za-z]{1,6}-?)?\d[A-Za-z\d]{5,19}|[A-Z]{0,4}\d{1,12}(?:[ ./-]\d{2,8}){2,5}(?:-[A-Z\d])?"
        r"|[A-Z]{0,4}\d{2,12}[ /-]\d{1,8}",
        None,
        (*(name for name in names if name not in cues.AMBIGUOUS), *cues.RECORD),
        VETOABLE | ISOLATED | SINGLE,
        (7, 20),
    )


def select_patterns(detector: Detector) -> tuple[Pattern, ...]:
    """The detector's patterns, with `alone` cleared where its sensitivity is too low.

    The general ones are all kept, since the tagger reads around them.
    """
    national = tuple(
        Pattern(
            item.type,
            "a national identifier",
            item.typed,
            "low" if item.alone else "high" if item.check else None,
            tuple(item.context),
            VETOABLE | ISOLATED | TABULAR,
            check=item.check,
        )
        for item in detector.identifiers
    )
    if detector.wants("NATIONAL_ID"):
        names = (word for item in detector.identifiers for word in item.context)
        named = _build_generic_identifier(tuple(dict.fromkeys(names)))
        national += (Pattern("", "", NUMERIC_DATE, None, named.context, EXCLUSION | EXCLUSIVE), named)
    active_levels = SENSITIVITIES[: SENSITIVITIES.index(detector.sensitivity) + 1]
    return tuple(
        pattern if pattern.alone in active_levels else replace(pattern, alone=None)
        for pattern in GENERAL + national
    )
