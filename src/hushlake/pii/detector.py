"""What to look for: the built-in types, the user's own, and how readily."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.pii.national import IDENTIFIERS, Identifier

GENERAL_TYPES = (
    *("PERSON", "ADDRESS", "POSTCODE", "DOB", "COORDINATE", "EMAIL", "PHONE"),
    *("CARD", "IBAN", "BANK_ACCOUNT", "IP", "MAC", "SECRET", "USERNAME", "NATIONAL_ID", "VEHICLE", "DEVICE"),
)
SENSITIVITIES = ("low", "normal", "high")


def _validate_strings(setting: str, values: Iterable[str]) -> tuple[str, ...]:
    """Return `values` as a tuple of non-blank strings. A single string is one item."""
    items = tuple(values) if isinstance(values, Iterable) and not isinstance(values, str) else (values,)
    if not all(isinstance(item, str) and item.strip() for item in items):
        raise HushlakeError(f"Every item of {setting!r} must be text that is not blank. Quote numbers.")
    return items


@dataclass(frozen=True)
class Recogniser:
    """A type of your own: a regex, a list of words or both, and the words that must stand near.

    >>> Recogniser("EMPLOYEE_ID", r"E\\d{6}", context=["employee", "badge"]).context
    ('employee', 'badge')
    """

    type: str
    pattern: str | None = None
    context: Sequence[str] = ()
    words: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.type, str) and self.type.isidentifier()):
            raise HushlakeError(f"Name the type {self.type!r} with letters, digits and _, as in EMPLOYEE_ID.")
        object.__setattr__(self, "type", self.type.upper())
        object.__setattr__(self, "context", _validate_strings("context", self.context))
        object.__setattr__(self, "words", _validate_strings("words", self.words))
        if not all(any(map(str.isalnum, word)) for word in (*self.context, *self.words)):
            raise HushlakeError(
                f"Each word of {self.type} needs a letter or digit. Match marks with a pattern."
            )
        if self.pattern is None:
            if not self.words:
                raise HushlakeError(f"The recogniser {self.type} needs a pattern or a list of words.")
            return
        _validate_strings("pattern", [self.pattern])
        try:
            matches_nothing = pl.Series([""]).str.contains(self.pattern).item()
        except pl.exceptions.PolarsError as error:
            cause = next((line for line in str(error).splitlines() if line.startswith("error")), "error")
            raise HushlakeError(
                f"The pattern of {self.type} is not a valid regex ({cause}). "
                "Patterns use Rust's syntax, which has no look-around; use context words for that."
            ) from None
        if matches_nothing:
            raise HushlakeError(f"The pattern of {self.type} matches empty text. Use + in place of * or ?.")


@dataclass(frozen=True)
class Detector:
    """Settings for finding personal data. The default finds every type, for every country.

    `types` and `countries` narrow the built-in types; those in `custom` are always on.
    `allow` lists values that are never findings, in any case. `ner` is the hub name or
    the directory of a token-classification model, whose findings are added.
    """

    types: Sequence[str] | None = None
    countries: Sequence[str] | None = None
    sensitivity: str = "normal"
    custom: Sequence[Recogniser] = ()
    allow: Sequence[str] = ()
    ner: str | None = None

    def __post_init__(self) -> None:
        custom = tuple(self.custom) if isinstance(self.custom, Iterable) else (self.custom,)
        if not all(isinstance(item, Recogniser) for item in custom):
            raise HushlakeError("Every item of 'custom' must be a Recogniser.")
        object.__setattr__(self, "custom", custom)
        object.__setattr__(self, "allow", _validate_strings("allow", self.allow))
        if self.ner is not None:
            object.__setattr__(self, "ner", _validate_strings("ner", str(self.ner))[0])
        if self.sensitivity not in SENSITIVITIES:
            raise build_unknown_name_error("sensitivity", str(self.sensitivity), SENSITIVITIES)
        self._validate_choices("types", "type", self.known_types)
        self._validate_choices("countries", "country", sorted({item.country for item in IDENTIFIERS}))
        for type in self.types or ():
            if not self.wants(type):
                raise HushlakeError(f"The country of {type} is not among the chosen countries. Add it.")
        if self.types == () and not custom:
            raise HushlakeError("'types' is empty, so nothing would be found. Leave it out to find all.")

    def _validate_choices(self, setting: str, kind: str, known: Sequence[str]) -> None:
        if getattr(self, setting) is not None:
            names = tuple(name.upper() for name in _validate_strings(setting, getattr(self, setting)))
            for name in names:
                if name not in known:
                    raise build_unknown_name_error(kind, name, known)
            object.__setattr__(self, setting, names)

    @cached_property
    def known_types(self) -> tuple[str, ...]:
        """Every type that this detector can name, whether chosen or not."""
        named = (
            *GENERAL_TYPES,
            *(item.type for item in IDENTIFIERS),
            *(recogniser.type for recogniser in self.custom),
        )
        return tuple(dict.fromkeys(named))

    @cached_property
    def identifiers(self) -> tuple[Identifier, ...]:
        """The national identifiers of the chosen types and countries."""
        return tuple(
            item
            for item in IDENTIFIERS
            if (self.types is None or item.type in self.types)
            and (self.countries is None or item.country in self.countries)
        )

    def wants(self, type: str) -> bool:
        """Whether findings of this type are reported."""
        if type in GENERAL_TYPES and (self.types is None or type in self.types):
            return True
        return any(item.type == type for item in self.identifiers) or any(
            recogniser.type == type for recogniser in self.custom
        )
