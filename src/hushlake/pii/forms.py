"""The written forms of whole values."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from functools import cache

Test = Callable[[str], object]

_DATE = (
    r"\d{4}[-/.年] ?\d{1,2}[-/.月] ?\d{1,2}[日.]?|(?:19|20)\d\d(?:0\d|1[0-2])[0-3]\d"
    r"|[0-3]?\d[-/. ]+(?:[0-3]?\d|[^\W\d]{3,10})[-/., ]+(?:[12]\d{3}|\d\d)"
    r"|[^\W\d]{3,10}\.? \d{1,2}(?:st|nd|rd|th)?,? \d{4}"
)
_OCTET = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_DEGREES = r"[-+]?(?:1[0-7]\d|\d?\d)[.,]\d{3,}"
_STREET_WORDS = (
    "street|st|road|rd|avenue|ave|av|avda|lane|ln|drive|dr|boulevard|blvd|bd|way|court|ct|place|pl|square|sq|"
    "terrace|crescent|close|highway|hwy|parkway|pkwy|circle|trail|suite|apt|flat|studio|box|marg|nagar|chowk|"
    "rue|chemin|allée|impasse|quai|calle|avenida|paseo|plaza|camino|carrera|pasaje|ronda|calzada|callejón|"
    "glorieta|cuesta|cañada|urbanización|puerta|piso|privada|circuito|via|viale|piazza|corso|vicolo|strada|"
    "borgo|contrada|piano|appartamento|rua|praça|travessa|alameda|rodovia|estrada|largo|vila|quadra|ladeira|"
    "viela|viaduto|chácara|sítio|fazenda|loteamento|condomínio|conjunto|residencial|trecho|trevo|setor|"
    "ul|ulica|al|aleja|plac|náměstí|utca|út|tér|körút|str|bulevardul|aleea|sokak|sk|cad|caddesi|mah|jl|jalan|"
    "gang|đường|ул|улица|пр|пер|проспект|наб|бул|алл|ш|вулиця|вул|провулок|οδός|λεωφόρος"
)
_STREET_ENDINGS = (
    "stra(?:ß|ss)e|str|weg|gasse|platz|allee|ring|damm|straat|laan|plein|gracht|dreef|steeg|singel|pad|hof|"
    "gatan|vägen|gränd|stigen|torget|veien|vegen|gata|gate|gade|vej|stræde|katu|tie|kuja|polku"
)

_FORMS = {
    "date": rf"(?:{_DATE})(?:[T ]00:00(?::00(?:\.0+)?)?(?:Z|\+00:?00)?)?",
    "ip": rf"{_IPV4}(?:[:/]\d{{1,5}})?|(?=.*::|(?:.{{1,4}}:){{7}})(?=.*\d)[\da-f:.]{{3,45}}(?:/\d{{1,3}})?",
    "version": r"(?!10\.)[12]?\d(?:\.\d{1,2}){2}\.\d{1,3}",
    "degrees": _DEGREES,
    "point": rf"(?:POINT ?)?[(\[]?{_DEGREES}[,; ]+{_DEGREES}[)\]]?",
    "long number": r"\d(?:[ -]?\d){11,18}",
    "phone": (
        rf"(?!(?:{_DATE}|\d+[.,]\d+|\d{{1,3}}(?:\.\d{{3}})+|{_IPV4}|-.*)$)"
        r"\(?\+?(?:[ ()./-]{0,3}\d){7,15}\)?(?: ?(?:x|ext\.?|#) ?\d{1,6})?"
    ),
    # The ways of writing a phone number that little else shares.
    "dialled": (
        r"\(?\+ ?[1-9](?:\D{0,3}\d){7,}.*|[\d +]{0,5}\(\d{1,5}\)[ -]?\d.{5,}"
        r"|(?:(?:00)?1[-. ])?[2-9]\d\d([-. ])\d{3}\1\d{4}(?:\D.*)?"
        r"|0[1-9]\d{0,3}[ ./-](?=(?:\D?\d){6})\d{2,8}(?:[ .-]\d{2,4}){0,4}|\d{2,3}(?: \d\d){3,4}"
    ),
    "bare phone": (
        r"0[1-9]\d{7,9}|1?[2-9][0-8]\d[2-9]\d{6}|1[3-9]\d{9}|[6-9]\d{9}|\d{2,4}(?:[ -]\d{2,4}){1,3}"
    ),
    "postcode": (
        r"(?:[a-z]{1,2}-)?\d{3,6}|\d{2,3}[ -]\d{2,4}|\d{4,5}-\d{3,4}|[1-9]\d{3} ?[a-z]{2}|[a-z]\d{4}[a-z]{3}"
        r"|[a-z]{1,2}\d[a-z\d]? ?\d[a-z]{2}|[a-z]\d[a-z] ?\d[a-z]\d|[a-z]\d[\dw] [a-z\d]{4}"
    ),
    "sure postcode": r"[a-z]{1,2}\d[a-z\d]? \d[abd-hjlnp-uw-z]{2}|[a-z]\d[a-z] ?\d[a-z]\d|\d{5}-\d{4}",
    "iban": r"(?-i:[A-Z]{2}\d\d(?: ?[A-Z\d]){11,30})",
    "five digits": r"\d{5}",
    "long postcode": r"\d{7}|[a-z]\d[\dw][a-z\d]{4}",
    "eight digits": r"\d{8}",
    "security code": r"\d{3,4}",
    "expiry": r"(?:0[1-9]|1[0-2]) ?[/-] ?(?:20)?\d\d",
    "short number": r"\d{1,3}",
    "street": (
        rf"(?s)(?=.{{6,160}}$)(?=.*\d).*?(?:\b(?:{_STREET_WORDS})\b|\w\w(?:{_STREET_ENDINGS})\b).*"
        r"|.{8,150}(?-i:\b[A-Z]{2} \d{5}(?:-\d{4})?)|(?=.{3,60}$)(?=.*[\d座]).*[路街道号號丁番로길].*"
    ),
    # A house number before or after capitalised words, as in any street's name but also in "Galaxy 9".
    "numbered": (
        r"(?s-i:\d{1,5}(?:[A-Za-z]|/\d+)?,? [^\W\da-z]\D{3,}.{0,100}"
        r"|[^\W\da-z]\D{3,40},? \d{1,4}(?:[A-Za-z]|-\d+)?(?:[,/\n].{0,100})?)"
    ),
    "prose": r"(?s-i:.*?(?:(?:\b[a-z]{3,}[ ,]+){4}|\b(?:to|at|is|was|for|from|on|in|with|my) ).*)",
    "password hash": r"\$(?:2[abxy]|argon2\w*|[156y]|scrypt|pbkdf2[\w-]*)\$\S{16,}|pbkdf2[_:]\S{20,}",
    "password": r"(?-i:(?=.*[a-z])(?=.*[A-Z])(?=.*[!#$%^&*@])(?!.*://|/|.*\w=\w|\$[\d.,]+\D+$)[!-~]{8,32})",
    # Random printable characters: both cases or a digit, and a mark that words and codes do not hold.
    "scramble": r"(?!.*://|[/<{\[].*[a-z]{4}|.*\w{3}[=@(]\w{3})(?=.*[a-z])(?=.*[!-&*;<>?@\\^`{|}~])[!-~]{8,32}",
    "random key": r"(?-i:(?=.*[a-z].*[a-z])(?=.*[A-Z].*[A-Z])(?=.*\d)(?!.*[a-z]{12})[A-Za-z\d]{32,128})",
    "login": r"(?-i:[a-z]{2,}(?:[._-][a-z]+)?[._-]?(?:\d\d|[12]\d{3})?)",
    "numbered login": r"(?-i:[a-z]{2,}(?:[._-][a-z]+)?[._-]?(?:\d\d|[12]\d{3}))",
    "ssn": r"(?!000|666|9)\d{3}(?!00)\d\d(?!0000)\d{4}",
    "born in it": r"[1-8]\d\d(?:0[1-9]|1[0-2])[0-3]\d{5}|\d{6}[0-7]\d(?:0[1-9]|1[0-2])\d{6}",
    "lettered code": r"(?=.*[a-z])(?=(?:\D*\d){4})[a-z\d -]{8,20}",
    "account": r"\d(?:[ -]?\d){7,17}|\d\d-\d\d-\d\d",
    "leading zero": r"0\d+",
    "split postcode": r"\d{4,5}-\d{3}|\d{3}-\d{4}|\d\d-\d{3}|\d{3} \d\d|(?-i:[1-9]\d{3} [A-Z]{2})",
    "token": r"(?=.*\d)(?=.*[a-z])\S{16,}|(?:bearer|basic) \S{12,}|\d{4,6}",
    "handle": r"(?![\da-f-]+$|(?:user|usr|cust|id)?[_-]?\d+$)@?(?=.*[a-z]{3})(?:\d+[:#])?[\w.-]{3,32}",
}

# The pattern that a value must match when its column or field name states the type.
_HAS_LETTER = r"(?s)(?=.*[^\W\d_])"
_PLAUSIBLE = {
    "PERSON": _HAS_LETTER + r"(?!.*\d{3}).{1,100}",
    "EMAIL": r"(?s)\s*(?:[^@<>]{0,60}<)?[^@\s]+ ?(?:@|[\[( ]at[\]) ]) ?\S+(?:[,;] ?\S+@\S+)*",
    "PHONE": r"(?!\d+\.\d\d?$|\d{4}-\d\d-\d\d)\D{0,10}(?:\D{0,6}\d){6,32}\D{0,10}",
    "ADDRESS": r"(?s)(?!0x|www\.|\w+://|\S+@|[\da-f:.-]{7,}$).{1,250}",
    "POSTCODE": r"(?=.*\d)(?!\d+\.\d*[1-9])[\w〒][\w .-]{1,10}",
    "CARD": r"[\dx*•](?:[ .-]{0,2}[\dx*•]){10,22}|\d\.\d+e\+?1\d",
    "IBAN": r"[a-z]{2} ?\d\d[a-z\d -]{8,40}",
    "BANK_ACCOUNT": r"(?=(?:\D*\d){5})(?!\d+\.\d\d?$)[a-z\d ./-]{5,42}",
    "IP": rf"(?:{_FORMS['ip']})(?:, ?\S+)*|\d{{8,10}}",
    "MAC": r"[\da-f]{2}(?:[:. -]?[\da-f]{2}){5,7}",
    "DOB": rf"(?:{_DATE}).*|-?\d{{5,13}}|\d{{1,2}}\D+\d{{4}}",
    "COORDINATE": rf"[-+]?\d{{1,3}}[.,]\d{{2,}}|{_FORMS['point']}",
    "SECRET": r"(?s)(?!\d{4}-\d\d-\d\d).{3,}",
    "VEHICLE": r"(?=.*\d)[\w ·-]{4,17}",
    "USERNAME": r"\S+(?: \S+){0,2}",
}
_IDENTIFIER = r"(?=(?:\D*\d){2})(?!-?\d+\.\d+$|-|\d{4}-\d\d-\d\d(?:$|[T ]))[\w ()*+./<-]{5,30}"
_NULL_MARKERS = frozenset(
    ["", "-", "--", "?", "na", "n/a", "nan", "null", "none", "nil", "unknown", "\\n", "not provided"]
)
_AS_AMOUNT = re.compile(
    # Beside digits that have no point or comma, letters are part of the code, as in an IBAN.
    r"(?:(?=.*\d[,.'’])[^\W\d_]{1,3}\.?)?[$€£¥₹]? *"
    r"(\d{13,19}|\d{1,3}([,.'’_ ])\d{3}(?:\2\d{3}){3,5}|\d\d?(?:,\d\d){4,7},\d{3})(?:(?!\2)[.,](?:0+|-))?"
    r"(?: ?[$€₽]|(?<=[,.'’]\d\d) ?[^\W\d_]{1,3}\.?|(?<=[,.'’]\d{3}) ?[^\W\d_]{1,3}\.?)?"
)
AS_FLOAT = r"[1-9]\.\d{10,18}[eE]\+?1[2-8]"
# How exports stop a spreadsheet from converting a code to a number or a date: ="007", '007, =T("007").
_SPREADSHEET_WRAPPER = re.compile(
    r"""=?(?:(?:T|TEXT|CONCAT\w*)?\()?"+([^"]*)"+\)?|=TEXT\((\d+)[,;] ?"0+"\)|=?['`‘’]([^']*)'?|=(\d+)"""
)
_BOOLEAN_WORDS = frozenset(["true", "false", "yes", "no", "y", "n", "0", "1"])


def normalize_value(text: str) -> str:
    """Apply NFKC and strip spreadsheet formatting. Return an empty string for a null marker such as `n/a`."""
    text = unicodedata.normalize("NFKC", text).strip()
    if text[:1] in "=\"'`‘’" and (wrapped := _SPREADSHEET_WRAPPER.fullmatch(text)):
        text = wrapped[wrapped.lastindex or 0].strip()
    return "" if text.lower() in _NULL_MARKERS or not text.strip("*") else strip_number_format(text)


def strip_number_format(text: str) -> str:
    """The digits of a code that was written as a float, or of a long one that was formatted as an amount."""
    if text.endswith(".0") and len(text) > 5 and text[:-2].isdecimal():
        return text[:-2]
    if len(text) <= 14:
        return text
    if _compile_matcher(AS_FLOAT)(text) and not Decimal(text) % 1:
        return str(int(Decimal(text)))
    match = _AS_AMOUNT.fullmatch(text)
    return re.sub(r"\D", "", match[1]) if match else text


def is_plausible(entity: str, text: str) -> bool:
    text = normalize_value(text)
    return bool(
        text
        and text.lower() not in _BOOLEAN_WORDS
        and _compile_matcher(_PLAUSIBLE.get(entity, _IDENTIFIER))(text)
    )


def get_form_matchers() -> dict[str, Test]:
    return {name: _compile_matcher(pattern) for name, pattern in _FORMS.items()}


@cache
def _compile_matcher(pattern: str) -> Test:
    return re.compile(pattern, re.IGNORECASE).fullmatch
