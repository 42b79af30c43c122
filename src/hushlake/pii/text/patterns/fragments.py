"""The regexes that patterns are built from."""

ASSIGN = r"""["']?\]? {0,8}(?:[:=]|=>|:=) {0,8}"""
_OCTET = r"(?:25[0-5]|2[0-4]\d|[01]?\d?\d)"
IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
HEX, _GROUP = "[0-9a-fA-F]", "[0-9a-fA-F]{1,4}"
IPV6 = (
    rf"{_GROUP}(?::{_GROUP}){{7}}|{HEX}{{3,4}}(?::{_GROUP}){{0,6}}::(?:{_GROUP}(?::{_GROUP}){{0,5}})?"
    rf"|{_GROUP}(?::{_GROUP}){{1,6}}::{_GROUP}(?::{_GROUP}){{0,5}}|::(?:ffff|FFFF):{IPV4}"
)
CARD_GROUPS = "|".join(
    rf"\d{{3}}{gap}(?:\d{{4}}{gap}\d{{4}}{gap}\d{{1,4}}(?:{gap}\d{{3}})?|\d{{6}}{gap}\d{{4,5}})"
    for gap in (" {1,2}", "-", r"\.", " - ", "_", "/", r"\+")
)
CARD_TRIPLES = "|".join(
    rf"[2-6]\d\d(?:{gap}\d{{3}}){{3}}{gap}(?:\d{{4}}|\d{{3}}{gap}\d)|(?:[2-6]\d{{3}}|3[47]\d)(?:{gap}\d{{3}}){{4}}"
    for gap in (" ", "-", r"\.")
)
# A spreadsheet takes a card for an amount: it groups the digits, in India by twos, and adds a currency.
_THOUSANDS = "|".join(
    rf"(?:[2-6]{mark}\d{{3}}|4|3[0689]|3[47]\d|[3-6](?:{mark}\d{{3}}){{2}})(?:{mark}\d{{3}}){{4}}"
    for mark in (",", r"\.", " ", "'", "_")
)
_LAKHS = r"(?:[2-6],\d\d,\d\d|4\d|3,[0689]\d|3[47],\d\d|[3-6]\d(?:,\d\d){3})(?:,\d\d){4},\d{3}"
CARD_THOUSANDS = rf"(?:[A-Z][A-Za-z]{{0,2}}|kr)?(?:{_THOUSANDS}|{_LAKHS})(?:[A-Z]{{3}}|kr)?"
_IBAN_LENGTHS = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IR IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
IBAN = "|".join(
    rf"(?:{countries.replace(' ', '|')}) ?\d\d(?:[ -]?[A-Z0-9]){{{length - 4}}}"
    for length, countries in _IBAN_LENGTHS.items()
)
MONTH = (
    r"(?i:jan|gen|ene|feb|fev|mar|mrz|maa|apr|abr|avr|ma[yigj]|mei|ju[nli]|giu|lug|aug|ago|aou|se[pt]"
    r"|o[ckut]t|nov|de[czs]|dic)[a-zA-Z]{0,7}\.?"
)
DAY, YEAR = r"[0-3]?\d(?i:st|nd|rd|th|er|\.)?", r"(?:19|20)\d\d"
TIME_OF_DAY = r"\d?\d:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?:Z| ?[+-]\d\d:?\d\d)?"
NUMERIC_DATE = rf"(?:{YEAR}[-/.][01]\d[-/.][0-3]\d|[0-3]?\d[-/.][0-3]?\d[-/.]{YEAR})(?: {TIME_OF_DAY})?"


def build_date_regex(year: str, short: str = "") -> str:
    return (
        rf"(?:{year}[-/.][01]?\d[-/.][0-3]?\d|[0-3]?\d[-/. ] ?[0-3]?\d[-/. ]"
        rf" ?(?:{year}{short}))(?:[T ]{TIME_OF_DAY})?"
        rf"|{DAY}(?: of | de |[ /-])?{MONTH}(?:,? | de |[/-])?(?:{year}{short})|{MONTH} {DAY},? {year}"
    )


DEGREES = r"""\d{1,3}(?:\.\d+)? ?° ?(?:\d\d?(?:\.\d+)? ?['′] ?(?:\d\d?(?:\.\d+)? ?(?:["″]|'')? ?)?)?"""
STATES = (
    "A[KLRZ]|C[AOT]|D[CE]|FL|GA|HI|I[ALN]|K[SY]|LA|M[ADEINOST]|N[CDEHJMVY]|O[HKR]|P[AR]|RI|S[CD]|T[NX]|UT"
    "|V[AT]|W[AIVY]"
)
BRITISH, CANADIAN = r"[A-PR-UWYZ][A-HK-Y]?\d[A-Z\d]?", r"[ABCEGHJ-NPRSTVXY]\d[A-Z]"
LOCAL_PART = r"\w(?:[\w.+%-]|'\w)*"
PROVIDERS = "gmail|hotmail|yahoo|outlook|icloud|aol|gmx|protonmail"
UPI = "upi|ybl|ibl|axl|apl|paytm|ok(?:axis|sbi|icici|hdfcbank)|sbi|icici|hdfcbank|axisbank|kotak"
PASSPORT_LINES = r"P<[A-Z]{4,30}(?:<{1,2}[A-Z]{1,30})+|[A-Z\d][A-Z\d<]{8}\d[A-Z<]{3}\d{7}[MF<]\d{7}[A-Z\d<]*"
