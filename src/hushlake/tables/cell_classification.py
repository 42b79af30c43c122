"""Classify a cell as a data value or a column name, for header detection."""

import re
from collections.abc import Sequence

from hushlake.tables.types.parsing import MISSING_MARKERS

# Placeholders for an unknown number or date.
PLACEHOLDERS = MISSING_MARKERS | {
    "unknown",
    "missing",
    "pending",
    "tbd",
    "redacted",
    "withheld",
    "not available",
}
PERSONAL_VALUE = re.compile(r"@|(?:\d\D?){9}")

_VALUE = re.compile(
    r"""[^\w<>]*(?:[A-Z]{3}\s)?\d[\d\W]*(?:[eE][-+]?\d+|\s?[AaPp]\.?[Mm]\.?|\s[A-Z]{3})?
    |(?i:true|false|https?://.+|[^@]+@.+\.\w+|[0-9a-f]{8}[-0-9a-f]{8,}|(?:[0-9a-f]{2}:){5}..)
    |\d\d?[-\ ][A-Za-z]{3,9}[-\ ]\d\d.*|[A-Za-z]{3,9}\.?\ \d\d?,?\ \d{4}.*  # date with a month's name
    |.*\d{4}(?:-\d\d-\d\d|\d{3}).*  # anything around a date or a long number""",
    re.X | re.S,
)
_WORD = re.compile(r"[A-ZÀ-Þ]?[a-zß-ÿ]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_COMPOUND_IDENTIFIER = re.compile(r"\w+_\w+|[A-Za-z][a-z]+(?:[A-Z][a-z]*)+\d*")
_NUMBERED_COLUMN = re.compile(r"[cvxf]_?\d{1,3}")
_NAME_VOCABULARY = (
    "firstname fullname lastname naam nachname name names nom nombre nome prénom surname vorname"
)
_COLUMN_VOCABULARY = """
account action address adresse age amount answer apellido at author balance bank billing bio birth
birthday body brand business by card category cc cell channel cidade city ciudad class client code col
color colour column comment comments company contact content correo country county created credit currency
customer data date day department desc description detail details device dirección dob domain e email
emails employee employer end endereço entry event family fax feedback field first free from full gender
given group holder home host hour iban id identifier ids info input ip item job key kind label land
language last lat latitude level line location log login lon longitude mac mail manager member memo
merchant message middle mobile month msg nationality no note notes num number occupation of order org ort
output owner passport password patient payment pays país person phone phones place plan plz postal
postcode price product provider province quantity question reason recipient ref reference region remark
remarks result review role score secret segment sender sentence sex shipping shop source ssn stadt start
state status store straße street subject summary tag tags tax team tel telefon telefone telephone teléfono
text ticket time timestamp title to token total town txt type téléphone updated url user username uuid val
value vendor ville visitor website word work year zip zipcode
"""
# Personal-data labels that are never category values, and those that can be, as in a column of channels.
_IDENTIFIER_LABEL = re.compile(
    r"(?:ssn|dob|cvv|cvc|iban|mrn|cpf|pesel|msisdn|birthdate|dateofbirth|socialsecurity)(?:no|num|number)?"
    r"|(?:account|card|licen[cs]e|mobile|national|passport|phone|tax)(?:id|no|num|number)"
)
_CATEGORY_LABELS = frozenset(["card", "email", "fax", "mobile", "passport", "phone", "tel", "telephone"])
_NAME_WORDS = frozenset(_NAME_VOCABULARY.split())
_COLUMN_WORDS = _NAME_WORDS.union(_COLUMN_VOCABULARY.split())


def is_value(cell: str) -> bool:
    """Return whether `cell` is a number, date, phone number, email address, URL, id or boolean."""
    return bool(_VALUE.fullmatch(cell[:200]))


def is_column_name(cell: str) -> bool:
    if len(cell) > 40:
        return False
    is_known = [word in _COLUMN_WORDS for word in _split_words(cell)]
    return bool(
        _NUMBERED_COLUMN.fullmatch(cell)
        or (any(is_known) and (all(is_known) or _COMPOUND_IDENTIFIER.fullmatch(cell)))
    )


def is_personal_label(cell: str, column_cells: Sequence[str]) -> bool:
    """Return whether `cell` names a type of personal data, as the header of `column_cells`."""
    label = "".join(_split_words(cell[:40]))
    if label in _CATEGORY_LABELS:
        return any(map(PERSONAL_VALUE.search, column_cells))
    return bool(_IDENTIFIER_LABEL.fullmatch(label))


def has_column_word(cell: str) -> bool:
    return not _COLUMN_WORDS.isdisjoint(_split_words(cell))


def has_name_word(cell: str) -> bool:
    """Return whether `cell` contains a word for "name", which is common in headers and rare in values."""
    return not _NAME_WORDS.isdisjoint(_split_words(cell))


def _split_words(cell: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(cell)]
