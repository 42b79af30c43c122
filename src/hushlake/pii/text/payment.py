"""Payment data that PCI DSS forbids storing: tracks, PIN blocks, and a security code beside its card.

The card number is a CARD and the rest a SECRET, so a pseudonym or `partial` applies to the number alone.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import repeat

from stdnum import luhn

from hushlake.pii.cards import is_card
from hushlake.pii.text.patterns.fragments import MONTH
from hushlake.pii.text.values import Finding, is_vetoed

_MONTH, _YEAR = r"(?:0[1-9]|1[0-2])", r"[1-4]\d"
_TRUNCATED = r"\d{4,8}[*Xx]{4,9}\d{4}"
_TRACK_1 = re.compile(
    rf"(?P<card>\d{{12,19}}|\d{{4}}(?: \d{{4}}){{3}}|{_TRUNCATED})\^"
    rf"(?P<secret>[^^\n\0\"]{{0,30}}\^[\d^][\dA-Z]*"
    r"(?: +\d+(?=[ \d]*\?))*)"
)
_TRACK_2 = re.compile(
    rf"(?=\d{{4}})(?<!\d)(?P<card>\d{{12,}}+|{_TRUNCATED})(?P<separator>[=Dd])(?P<secret>\d\d{_MONTH}[\d=]*[Ff]?)"
)
# The expiry, service code and discretionary data of track 2.
_TRACK_FIELDS = rf"{_YEAR}{_MONTH}[12567][024][0-7]\d{{0,13}}"
_JOINED_EXPIRY = re.compile(
    rf"(?:exp)?(?:{_MONTH}(?:20)?{_YEAR}|{_YEAR}{_MONTH})(?:(?:cv[vc])?\d{{3,4}})?|{_TRACK_FIELDS}",
    re.IGNORECASE,
)
_LONG_NUMBER = re.compile(
    r"\d(?:(?<![\w.].)\d{18,35}\b(?!\.\d)|(?<!\d.)\d{14,15}(?i:exp\d{4,6}(?:cv[vc]\d{3,4})?)\b)"
)
_HEX_MESSAGE = re.compile(r"\b[\dA-Fa-f]{20,}[^\s\0\"'<,]*")
# EMV tag 5A with its length, or an ISO 8583 message type, bitmaps and the length prefix of field 2.
_EMV_CARD = re.compile(r"(?=5[Aa]0(?:8(\d{16}|\d{15}(?=[Ff]))|[Aa](\d{19})[Ff]))")
_ISO_8583_HEADER = re.compile(
    r"(?=[012][1-8][0-4][01](?:[4-7][\dA-Fa-f]{15}|[C-Fc-f][\dA-Fa-f]{31})(1[3-9]))"
)
_PIN_BLOCK = re.compile(
    r"""(?i:\b(?:de|f|fld|field|bit|p|id)[ _="'-]{0,2}|["'\[])0?52\b["'\]]?[ :=>]{1,4}(?:value=)?["'\[<]?"""
    r"(?P<secret>[\dA-Fa-f]{16}(?:[\dA-Fa-f]{16})?)\b"
)
_GAP = r"(?:,? (?:and|then) |\.\.\. ?|[,;./|-]?[ \t]{1,3}|[ ,-]?\r?\n[> \t]{0,8}| [/|-] |[|-])"
_SPLIT_CARD = re.compile(
    rf"(?=[2-6])(?<![\w.])(?<!\d[ ,-])(?<!\d, )"
    rf"(?:\d{{4}}(?:{_GAP}\d{{4}}){{3}}|\d{{4}}{_GAP}\d{{6}}{_GAP}\d{{5}}"
    rf"|\d{{8}}{_GAP}\d{{8}}|\d\d(?:[ -]\d\d){{7}}"
    rf"|\d{{4}}(?: ?\d\d){{6}}(?<!\d{{16}})"
    rf"|(?:\d[ -]?){{1,15}}\r?\n[> \t]{{0,8}}\d(?:[ -]?\d){{0,14}})"
    rf"\b(?!{_GAP}\d{{4}}{_GAP}\d{{4}}\b|\.\d)"
)
_SEPARATOR = r"""[\s,;:|/"'()*-]{1,6}"""
_EXPIRY = (
    rf"(?:(?:0?[1-9]|1[0-2])(?: ?[/|.-] ?|[ ,:;])|{_MONTH}|{MONTH}[ /-]?'?)"
    rf"(?:20)?{_YEAR}\b|20{_YEAR}-{_MONTH}\b"
)
_EXPIRY_LABEL = (
    r"(?i:(?:and |with )?(?:exp|valid|good|gultig|venc|cad|scad)[a-z]*\.?"
    r"(?: (?:date|thru|until|bis|is|on))*[ :=]{0,3})"
)
_CODE = r"\d{3,4}\b(?![.,:/-]\d| ?(?:[%$¤]|(?i:usd|eur|gbp|dollars?|euros?|pounds|points|ms)\b))"
_CODE_LABEL = (
    r"(?i:(?:and |with )?(?:the )?(?:code|codigo|cid|csc|cv|sec|security|back)(?: (?:code|is))*[ :=#]{0,3})"
)
_CODE_AFTER_CARD = re.compile(
    r"(?=[^\d\0]{1,64}+\d)(?:"  # fails quickly in prose
    rf"{_SEPARATOR}(?:{_EXPIRY_LABEL}(?:{_EXPIRY}){_SEPARATOR}{_CODE_LABEL}?(?P<a>{_CODE})"
    rf"|(?:(?:{_EXPIRY}){_SEPARATOR})?{_CODE_LABEL}(?P<b>{_CODE})"
    rf"|(?:{_EXPIRY}){_SEPARATOR}(?P<c>\d{{3,4}}\b(?![.:/-]\d))"
    rf"|(?P<d>\d{{3,4}}){_SEPARATOR}{_EXPIRY_LABEL}?(?:{_EXPIRY})"
    rf"|(?<=[ |/:])(?P<e>{_CODE})(?! \d))"
    # A reader that emulates a keyboard types another symbol for "=" under another layout.
    rf"|[^\w,\0](?P<track>{_TRACK_FIELDS})\b)"
)


def find_security_codes(symbols: str, card_ends: Iterable[int]) -> Iterator[Finding]:
    """Yield the track data or the three or four digits after each card number, or around its expiry."""
    for match in filter(None, map(_CODE_AFTER_CARD.match, repeat(symbols), card_ends)):
        yield *match.span(match.lastgroup or 0), "SECRET"


def find_payment_data(symbols: str, start: int, end: int) -> Iterator[Finding]:
    """Tracks, PIN blocks, and card numbers that are joined to other fields, in symbols[start:end]."""
    for match in _TRACK_1.finditer(symbols, start, end) if symbols.find("^", start, end) >= 0 else ():
        yield *match.span("card"), "CARD"
        yield *match.span("secret"), "SECRET"
    for match in _TRACK_2.finditer(symbols, start, end):
        card = match["card"]
        has_form = match["separator"] == "=" and len(card) <= 19 and len(match["secret"]) >= 7
        if has_form or not card.isdigit() or any(_is_valid_card(card[-length:]) for length in range(13, 20)):
            yield *match.span("card"), "CARD"
            yield match.start("separator" if match["separator"] != "=" else "secret"), match.end(), "SECRET"
    for match in _PIN_BLOCK.finditer(symbols, start, end) if symbols.find("52", start, end) >= 0 else ():
        yield *match.span("secret"), "SECRET"
    for match in _HEX_MESSAGE.finditer(symbols, start, end):
        if _contains_card_field(match[0]):
            yield *match.span(), "SECRET"
    for match in _LONG_NUMBER.finditer(symbols, start, end):
        for length in (16, 15):
            is_joined = _JOINED_EXPIRY.fullmatch(match[0], length) and _is_valid_card(match[0][:length])
            if is_joined and not is_vetoed(symbols, match.start()):
                yield match.start(), match.start() + length, "CARD"
                yield match.start() + length, match.end(), "SECRET"
                break


def find_split_cards(symbols: str, start: int, end: int) -> Iterator[Finding]:
    """Card numbers whose groups are separated by commas, line breaks or other unusual gaps."""
    for match in _SPLIT_CARD.finditer(symbols, start, end):
        digits = re.sub(r"\D", "", match[0])
        if len(digits) in (15, 16) and _is_valid_card(digits) and not is_vetoed(symbols, match.start()):
            yield *match.span(), "CARD"
            yield from find_security_codes(symbols, [match.end()])


def _is_valid_card(digits: str) -> bool:
    return digits.isdigit() and luhn.is_valid(digits) and is_card(digits)


def _contains_card_field(message: str) -> bool:
    cards = [match[1] or match[2] for match in _EMV_CARD.finditer(message)]
    for match in _ISO_8583_HEADER.finditer(message):
        cards.append(message[match.end(1) : match.end(1) + int(match[1])])
    for match in _TRACK_2.finditer(message):  # EMV tag 57 and its length precede the track
        cards += (match["card"][-length:] for length in (15, 16, 19) if len(match["card"]) >= length + 2)
    return any(map(_is_valid_card, cards))
