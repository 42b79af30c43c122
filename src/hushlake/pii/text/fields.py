"""Find the values that a label names, wherever the layout puts them.

A label is read by `headers.get_label_type`, exactly as a column's header or a key column's cell is.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

import polars as pl

from hushlake.pii.detector import Detector
from hushlake.pii.forms import is_plausible
from hushlake.pii.headers import get_label_type, is_listed, read_header
from hushlake.pii.national import NATIONAL_TYPES
from hushlake.pii.text import cues
from hushlake.pii.text.lexicon import look_up
from hushlake.pii.text.patterns.secrets import NOT_SET
from hushlake.pii.text.structure import Span, find_delimited_values
from hushlake.pii.text.values import Finding, get_value_pattern, has_text_form, is_long_enough, is_vetoed

_FINDING_TYPES = {"CODE": "SECRET", "PIN_BLOCK": "SECRET"}
_GENERIC_IDENTIFIERS = ("NATIONAL_ID", "PASSPORT", "DRIVING_LICENCE")
_REVERSED_NAME_HEAD = re.compile(r"(?:[_.-]?[^\W_]++){0,4}")
# The rest of a field name: joined words, or up to three more words before a delimiter.
_NAME_TAIL = re.compile(
    r"""(?:[_.-]?[^\W\d_]+|_\d+|\d\b)*+(?: ?#)?+"""
    r"""(?:(?: [^\W\d_]+\.?){0,3}(?: ?\([^()\n]{1,30}\))?(?=[*?]{0,2} ?["':=<|\t]))?"""
)
_TAG_OPENING = re.compile(r"<(?:\w+:)?$")
_FILLER = (
    r"(?i:numbers?|num|nos?|nr|nro|n|ids?|codes?|cards?|is|was|are|were|it'?s|reads|of|um|uh|like|just|now|new|to"
    r"|set|changed|ist|lautet|sind|nummer|es|son|era|el|est|sont|le|numero|e|é{1,6})\b"
)
_PUNCTUATION = r"""[ \t:=#.,"'(\[*>?¤-]"""
_LINK = re.compile(
    rf"(?:{_PUNCTUATION}{{0,6}}{_FILLER}){{0,4}}?{_PUNCTUATION}{{0,8}}(?:\r?\n[ \t*-]{{0,8}})?"
)
_LONG_LINK = re.compile(
    r"(?i: (?:numbers? |codes? )?(?:on|of|for|from|at|in|i|we|she|he|de|del|du|da|do|von|auf)"
    r"(?: [^\W\d]+(?:'s)?){1,6}?"
    r"(?: (?:is|was|are|ist|lautet|es|est|e)\b:?|:) ?)"
)
_VALUE_START = re.compile(r"[+(](?=\d)|\b(?:\d|[^\W\d](?=\w{0,9}[ .-]{0,2}(?:the |[A-Z]{1,4}[ -])?\d))")
_DIRECT_LINK = re.compile(r"""["']?[ \t:=#.-]{1,4}["']?| (?i:number|no|is)[ .:]{1,3}""")
_REVERSE_LINK = re.compile(r" is (?:the|my|his|her) \Z")
_LIST_SEPARATOR = re.compile(r"(?:[,;]? (?i:and|or|und|y|et|e|&|/) |[,;] )")
_PLURAL = re.compile(r"^(?:\w*[^\WsS]s\b|\w+(?:daten|nummern)\b|[\w ]+ (?:numbers|nos|ids|codes)\b)")
_LIST_END = re.compile(r"[.!?](?:\s|$)|\n(?![ \t]*(?:[*¤-]|\d))|\w: |[}\]]")
_BARE_SECRET = re.compile(
    r"""(?:=|: ?(?=\S*\d))(?P<value>[^\s"'`,;&<>(){}\[\]=:$%][^\s"'`,;&<>(){}\[\]]{2,}+)(?![(\[])"""
)
_NEXT_SECRET = re.compile(r"(?:, |,? and )([^\s,;]{4,})(?=[,;]| and |\s*$|\r?\n)")
_VERSIONED_NAME = re.compile(r"[A-Za-z][A-Za-z ,-]{2,}[ v-]\d(?:\.\d){0,2}[A-Za-z +-]*")  # license: GPL-3.0
_NOT_SET = re.compile(rf"{NOT_SET}|[\W_]*")

_QUESTION_END = re.compile(r"[^.!?\n\d]{0,80}\?")
_REQUEST_END = re.compile(r"""[^.!?\n\d"]{0,60}(?:[.:]? *\r?\n|\.?"\s*[,}]|\. (?=\w+: ))""")
_SECOND_PERSON = re.compile(
    r"(?i)\b(?:your|ur|please|confirm|verify|provide|ihre?n?|deine?n?|su|tu|votre|seu|sua|uw)\b[^.!?\n]*$"
)
_NOT_A_REQUEST = re.compile(
    r"(?i)\b(?:forg[eo]t\w*|reset|change[d]?|did|have you|never|not|why|how|updated?|sent)\b[^.!?\n]*$"
)
_TIMESTAMP = re.compile(
    r"[\[(][\d /:.,TZAPM-]{5,30}[\])]|(?:[\d/.-]{8,10},?[ T])?\d\d?:\d\d[\d:.Z]*"
    r"|\"(?:ts|time\w*|id|\w+_at)\": ?[^,}]*"
)
_TURN_TIMESTAMP = re.compile(r"(?<=\n)[\d/.-]{8,10},?[ T]\d\d?:\d\d[^\n]{0,40}?[^\W\d]:")
_TEXT_ANSWER = re.compile(
    r"""(?:"[^\n]{0,80}?"(?:content|text|message|body|answer|a)": ?"|\s*(?:[\[(][^\n\])]{1,30}[\])] ?)?"""
    r"(?:[^\W\d][\w ]{0,20}(?: ?[\[(][^\n\])]{1,30}[\])])?: |<\w+> |(?<=\n)))"
    r"(?i:(?:sure|yes|yeah|ok|okay|of course|um|uh|it'?s|it is|that'?s|that is|i'?m|i am|my \w+ is)[,.!]? )*"
    r"""(?P<value>[^\s"]+?(?: [^\s"]+?){0,3})[.]?[ \t]*(?="|\r?\n|$)"""
)


def find_labelled_values(row: str, start: int, end: int, term: str, detector: Detector) -> Iterator[Finding]:
    """The values that the label term in row[start:end] names. `term` is its original spelling."""
    head = _REVERSED_NAME_HEAD.match(row[max(start - 24, 0) : start][::-1])[0][::-1]  # type: ignore[index]
    tail = _NAME_TAIL.match(row, end, end + 100)[0]  # type: ignore[index]
    if _TAG_OPENING.search(row, max(start - len(head) - 12, 0), start - len(head)):
        tail = tail.partition(" ")[0]  # the rest is an attribute
    name = head + term + tail
    if not (type := get_label_type(name, detector)):
        return
    name_end = end + len(tail)
    spans = [
        (first, last)
        for first, last in find_delimited_values(row, start - len(head), name_end)
        if is_labelled_value(type, row[first:last].replace("¤", "é"), detector)
    ]
    if not spans and has_text_form(type) and not is_vetoed(row, start - len(head)):
        for position in dict.fromkeys((name_end, end)):
            spans = spans or _find_following_values(row, position, name, type)
        spans = spans or list(_find_numeric_answer(row, start, end, type))
        spans = spans or list(_find_preceding_value(row, start - len(head), type))
    elif not spans and type in ("SECRET", "PERSON"):
        bare = _BARE_SECRET.match(row, name_end) if type == "SECRET" else None
        candidates = _list_secrets(row, bare, name) if bare else _find_text_answer(row, start, end, type)
        spans += (span for span in candidates if is_labelled_value(type, row[slice(*span)], detector))
    for first, last in spans:
        yield first, last, _get_finding_type(name, type, row[first:last], detector)


def is_labelled_value(type: str, value: str, detector: Detector) -> bool:
    """Whether a whole field can be a value of `type`, and is neither a placeholder nor another label."""
    if type in _FINDING_TYPES:
        return bool(re.fullmatch(r"(?=(?:\D*\d){3})[\dA-Za-f -]{3,48}", value))
    if type == "NATIONAL_ID" and _VERSIONED_NAME.fullmatch(value):
        return False
    is_label = value.istitle() and value.replace(" ", "").isalpha() and read_header(value).stated_types
    is_role = type == "ADDRESS" and (is_listed(value, "people") or is_listed(value, "vague"))  # "billing"
    return is_plausible(type, value) and not _NOT_SET.fullmatch(value) and not is_label and not is_role


def _get_finding_type(name: str, type: str, value: str, detector: Detector) -> str:
    """For an identifier, the first national type that `name` states and whose form fits."""
    if type not in NATIONAL_TYPES and type not in _GENERIC_IDENTIFIERS:
        return _FINDING_TYPES.get(type, type)
    stated = _list_stated_identifiers(name, detector)
    return next((type for type, pattern in stated if pattern.fullmatch(value)), "NATIONAL_ID")


@lru_cache(maxsize=4096)
def _list_stated_identifiers(name: str, detector: Detector) -> list[tuple[str, re.Pattern[str]]]:
    stated = read_header(name).stated_types
    return [(item.type, re.compile(item.typed)) for item in detector.identifiers if item.type in stated]


def _list_secrets(row: str, first: re.Match[str], name: str) -> Iterator[Span]:
    """The unquoted secret after a label, and the rest of a comma-separated list after a plural one."""
    yield first.span("value")
    position = first.end()
    while _PLURAL.search(name) and (item := _NEXT_SECRET.match(row, position)):
        yield item.span(1)
        position = item.end()


def _match_value(row: str, position: int, type: str) -> re.Match[str] | None:
    if _TURN_TIMESTAMP.match(row, position):
        return None
    value = get_value_pattern(type).match(row, position, position + 80)
    return value if value and is_long_enough(type, value[0]) else None


def _find_following_values(row: str, position: int, name: str, type: str) -> list[Span]:
    """The value after a label and its linking words, and the rest of a list that it starts."""
    is_ambiguous = name.lower() in cues.AMBIGUOUS or is_listed(name, "ambiguous")
    is_plural = not is_ambiguous and _PLURAL.search(name + row[position : position + 9]) is not None
    value = None
    for link in _find_link_ends(row, position, is_ambiguous):
        if value := _match_value(row, link, type):
            break
    if value and is_ambiguous and type != "CODE" and value[0].isdigit() and len(value[0]) < 8:
        return []
    if value and is_vetoed(row, value.start()):
        return []
    spans = [value.span()] if value else []
    if is_plural and (value or row.startswith(":", position)):
        position = value.end() if value else position + 1
        boundary = _LIST_END.search(row, position, position + 600)
        return spans + list(
            _search_values(row, position, boundary.start() + 1 if boundary else position + 600, type)
        )
    while value and (separator := _LIST_SEPARATOR.match(row, value.end())):
        length, value = len(value[0]), _match_value(row, separator.end(), type)
        if value and len(value[0]) == length:
            spans.append(value.span())
    return spans


def _find_preceding_value(row: str, start: int, type: str) -> Iterator[Span]:
    """The value in "417 is the CVV", where the label starts at `start`."""
    if link := _REVERSE_LINK.search(row, max(start - 12, 0), start):
        spans = _search_values(row, max(link.start() - 40, 0), link.start(), type)
        yield from (span for span in spans if span[1] == link.start())


def _find_link_ends(row: str, position: int, is_ambiguous: bool) -> Iterator[int]:
    """Each offset at which a value may start after a label that ends at `position`."""
    if is_ambiguous:
        if link := _DIRECT_LINK.match(row, position):
            yield link.end()
        return
    for word in _VALUE_START.finditer(row, position, position + 60):
        if _LINK.fullmatch(row, position, word.start()) or _LONG_LINK.fullmatch(row, position, word.start()):
            yield word.start()
        if word[0].isdigit():
            return


def _search_values(row: str, start: int, end: int, type: str) -> Iterator[Span]:
    """The values of `type` in row[start:end], outside timestamps and not named as something else."""
    text = _TIMESTAMP.sub(lambda match: " " * len(match[0]), row[start:end])
    for value in get_value_pattern(type).finditer(text):
        if is_long_enough(type, value[0]) and not is_vetoed(text, value.start()):
            yield start + value.start(), start + value.end()


def _find_answer_start(row: str, start: int, end: int) -> int | None:
    """Where the next turn starts, if the label is in a question or a request."""
    if question := _QUESTION_END.match(row, end):
        return question.end()
    request = _REQUEST_END.match(row, end)
    if request and (_SECOND_PERSON.search(row, max(start - 60, 0), start) or "please" in request[0]):
        return request.start() + len(request[0].rstrip(",} \r\n").removesuffix('"'))
    return None


def _find_numeric_answer(row: str, start: int, end: int, type: str) -> Iterator[Span]:
    """The first value of `type` in the next three lines, before any other question."""
    if (position := _find_answer_start(row, start, end)) is not None:
        answer = re.match(r"\s*(?:[^\n?]*\n{0,2}){1,4}", row[position : position + 300])
        for span in _search_values(row, position, position + answer.end(), type):  # type: ignore[union-attr]
            yield span
            return


def _find_text_answer(row: str, start: int, end: int, type: str) -> Iterator[Span]:
    """A turn that consists of one word, or of a few for a name, after a request for it."""
    position, window_start = _find_answer_start(row, start, end), max(start - 60, 0)
    if position is None or _NOT_A_REQUEST.search(row, window_start, start):
        return
    if _SECOND_PERSON.search(row, window_start, end) and (
        answer := _TEXT_ANSWER.match(row, position, position + 240)
    ):
        words = answer["value"].split()
        is_reply = any(is_listed(word, "replies") for word in words) or re.search(
            r"[?:]|^[A-Za-z]+!$", answer["value"]
        )
        if not is_reply and (type == "PERSON" or len(words) == 1) and not _is_prose(words, type):
            yield answer.span("value")


def _is_prose(words: list[str], type: str) -> bool:
    """Whether most `words` are dictionary words and no names. A lower-case one may still be a password."""
    if type == "SECRET" and not (words[0].isalpha() and words[0].istitle()):
        return False
    entries = look_up(pl.Series([word.strip("*,") for word in words]))
    is_name = entries["first"] | entries["last"]
    is_common_name = entries["common_first"] | entries["common_last"]
    is_ordinary = entries["word"] & ~(is_common_name if len(words) > 2 else is_name)
    return 2 * int(is_ordinary.sum()) > len(words)
