"""The form that a value must have in running text, once a label has given its type."""

import re

from hushlake.pii.text import cues
from hushlake.pii.text.context import IMPERSONAL_WORDS
from hushlake.pii.text.patterns.fragments import DAY, MONTH, NUMERIC_DATE, YEAR, build_date_regex

Finding = tuple[int, int, str]
"""Start and end in symbols, and type."""

_NOT_A_DATE = rf"(?!(?:{NUMERIC_DATE})\b(?![./-]?\d)|\d+[.,]\d\d\b(?![./-]?\d))"
# Upper-case letters or "é", the symbol of any non-Latin letter, may form a group of their own.
_IDENTIFIER = (
    rf"{_NOT_A_DATE}(?:(?:[A-Zé]{{1,5}}|[IVX]{{1,5}}-é\w)[ -]){{0,2}}[^\W_]*\d[^\W_]*"
    r"(?:(?:[./+*=_-]|,(?<!\d{4},)(?=\d{3}\b)| ?¤ ?"
    r"| (?=[A-Z]{0,4}\d[^\W_]+\b(?![:/,.-]\d\d\b[:/-])))[^\W_]*\d[^\W_]*"
    r"|-[^\W_]{1,4}\b| [A-Z\d]{1,2}\d?\b(?! ?[a-z])){0,7}(?: ?\([\dA]\))?"
)
_FORMS = {
    "CODE": r"\d{3,8}(?: \d{3}\b)?(?! ?(?:%|ms\b|times\b|sec|min))",
    "PIN_BLOCK": r"[\dA-Fa-f]{16,48}",
    "DOB": "(?:" + build_date_regex(YEAR, r"|'?\d\d") + rf"|{YEAR}[01]\d[0-3]\d|[0-3]\d[0-3]\d(?:{YEAR}|\d\d)"
    rf"|{YEAR} ?¤ ?\d\d? ?¤ ?\d\d?¤?"
    rf"|{MONTH} (?:the )?{DAY}(?:,? (?:of )?(?:{YEAR}|'?\d\d))?|{DAY}(?: of)? {MONTH})",
    "PHONE": rf"{_NOT_A_DATE}\+?\(?\d(?:[ ()./-]{{0,2}}\d){{6,14}}",
    "CARD": r"\d(?:[ ,.-]{0,2}\d){12,18}",
    "POSTCODE": r"\d{5}(?:-\d{3,4})?|\d{3,6}|(?i:[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2}|[A-Z]\d[A-Z] ?\d[A-Z]\d)",
    "IDENTIFIER": _IDENTIFIER,
}
_PATTERNS = {
    name: re.compile(rf"(?<![\w$])(?<!\d[:/.,-])(?:{form})(?![\w@]|[.,:/-]\d)")
    for name, form in _FORMS.items()
}
_WITHOUT_FORM = {"PERSON", "ADDRESS", "USERNAME", "SECRET", "EMAIL", "IP", "MAC", "COORDINATE"}
_IMPERSONAL_WORDS, _FILLERS = {*IMPERSONAL_WORDS, "error", "status"}, set(cues.FILLERS)
_REVERSED_WORD_OR_BREAK = re.compile(r"[a-z]+[A-Z]?|[A-Z]+|[\d,;.!?|\0]")


def has_text_form(type: str) -> bool:
    """Whether values of `type` can be told from the words around them."""
    return type not in _WITHOUT_FORM


def get_value_pattern(type: str) -> re.Pattern[str]:
    return _PATTERNS.get(type, _PATTERNS["IDENTIFIER"])


def is_long_enough(type: str, value: str) -> bool:
    """An identifier needs six digits, or three among six or more characters that include letters."""
    if type in _FORMS:
        return True
    digit_count, length = sum(map(str.isdigit, value)), sum(map(str.isalnum, value))
    is_quantity = re.fullmatch(
        r"(?:[A-Z]{3} )?\d+\.\d\d|[a-z]{3,}\d\d .*"
        r"|\d+(?:[a-z]{2,}|-[a-z]+)|\d{1,3}(?:\.\d{1,3}){3}|[\da-f-]{32,}",
        value,
    )
    return (digit_count >= 6 or 3 <= digit_count < length > 6) and length <= 34 and not is_quantity


def is_vetoed(symbols: str, start: int) -> bool:
    """Whether the words before `start` name the value as something impersonal, such as an order number."""
    preceding = symbols[max(start - 32, 0) : start].replace("o. ", "o ")
    for match in _REVERSED_WORD_OR_BREAK.finditer(preceding[::-1]):
        if (word := match[0][::-1].lower()) not in _FILLERS:
            return word in _IMPERSONAL_WORDS
    return False
