"""What to do with each column and each type of personal data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.pii import generalise
from hushlake.pii.detector import Detector

MASK = "*" * 10
ACTIONS = (
    "spans",
    "redact",
    "label",
    "partial",
    "pseudonym",
    "encrypt",
    "generalise",
    "drop",
    "keep",
    "detect",
)
COLUMN_TYPES = ("PASSPORT", "DRIVING_LICENCE")
"""Types that are detected only from a column or field name. They have no country."""
_CONTENT_HINT = re.compile(
    r"things|brands|ids:1[2-9](?:,1[2-9])*(?::(?:[0-9]{3}-[0-9]{3}|[0-9]{8}-[0-9]{8}))?"
)
_SPELLINGS = {"generalize": "generalise"}


@dataclass(frozen=True)
class Rule:
    """An action such as `partial:4`, and the type of personal data that the column holds, if any."""

    action: str = "spans"
    entity: str | None = None

    def __post_init__(self) -> None:
        name, argument = self.name, self.argument
        if name not in ACTIONS:
            raise build_unknown_name_error("action", name, ACTIONS)
        if name == "spans" and argument is not None and not _CONTENT_HINT.fullmatch(argument):
            raise HushlakeError(
                f"{self.action!r} does not say what the column holds. Write 'spans', 'spans:things', "
                "'spans:brands', or 'spans:ids:16:400-402' for ids of 16 digits that start with 400 to 402."
            )
        if argument is not None and name not in ("spans", "redact", "partial", "generalise", "pseudonym"):
            raise HushlakeError(f"The action {name!r} takes no setting. Write just {name!r}.")
        if name == "pseudonym" and argument is not None and (self.entity or not argument):
            raise HushlakeError(
                f"{self.action!r} needs a domain, as in 'pseudonym:employee', and a column with no PII type: "
                "an email or a card has the same pseudonym everywhere. Write just 'pseudonym'."
            )
        if name == "partial" and argument is not None and not re.fullmatch("[1-9][0-9]?", argument):
            raise HushlakeError(f"{self.action!r} must say how many characters to show, as in 'partial:4'.")
        if name == "generalise" and argument is not None and not generalise.LEVEL.fullmatch(argument):
            raise HushlakeError(f"{self.action!r} is no way to generalise. Use one of: {generalise.LEVELS}.")
        if name == "generalise" and self.entity and not self.level:
            raise HushlakeError(
                f"{self.entity} has no coarser form. Use 'partial', 'pseudonym' or 'redact', "
                f"or name a level after 'generalise:' ({generalise.LEVELS})."
            )

    @property
    def name(self) -> str:
        name = str(self.action).partition(":")[0]
        return _SPELLINGS.get(name, name)

    @property
    def argument(self) -> str | None:
        _, colon, argument = str(self.action).partition(":")
        return argument if colon else None

    @property
    def keyed(self) -> bool:
        return self.name in ("pseudonym", "encrypt")

    @property
    def visible_length(self) -> int:
        """How many characters `partial` shows."""
        return int(self.argument or 4)

    @property
    def level(self) -> str:
        """How `generalise` coarsens; empty where each value decides."""
        return self.argument or generalise.BY_ENTITY.get(self.entity or "", "")

    def narrows(self, old: Rule) -> bool:
        """Return whether this rule's output can be computed from the output of `old`, without the source
        data.

        If the rules are equal, the stored output is reused. Otherwise this rule is applied to the stored
        output.
        """
        if self == old or self.name == "drop" or old.name in ("keep", "detect"):
            return True
        if old.name == "drop":
            return False
        if self.name in ("redact", "label"):
            return True
        if self.name != old.name:
            return False
        if self.name == "partial":
            return self.visible_length <= old.visible_length
        if self.name == "generalise":
            (new_level, size), (old_level, old_size) = map(generalise.parse_level, (self.level, old.level))
            if old_level == "month":
                return new_level in ("month", "year")
            return (
                new_level == old_level and new_level in ("network", "prefix") and int(size) <= int(old_size)
            )
        return self.name == "spans" and self.argument in (None, old.argument)


@dataclass(frozen=True)
class Policy:
    """A rule for each column, and an action for each type of span in the columns left to `spans`."""

    columns: Mapping[str, Rule] = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)
    detector: Detector = field(default_factory=Detector)

    def __post_init__(self) -> None:
        # Copies, so that the caller's later edits cannot change a checked policy.
        rules = {name: rule if isinstance(rule, Rule) else Rule(rule) for name, rule in self.columns.items()}
        object.__setattr__(self, "columns", rules)
        object.__setattr__(self, "types", dict(self.types))
        known = (*self.detector.known_types, *COLUMN_TYPES)
        for entity in (*self.types, *(rule.entity for rule in rules.values() if rule.entity)):
            if entity not in known:
                raise build_unknown_name_error("type of personal data", entity, known)
        for entity in self.types:
            if self.get_type_rule(entity).name == "spans":
                raise HushlakeError(
                    f"'spans' is an action for a column. Give {entity} another, such as 'redact'."
                )

    def get_type_rule(self, entity: str) -> Rule:
        return Rule(self.types.get(entity, "redact"), entity)


def is_type_enabled(detector: Detector, entity: str) -> bool:
    return detector.wants(entity) or (entity in COLUMN_TYPES and detector.types is None)
