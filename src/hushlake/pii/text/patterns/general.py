"""The country-independent patterns, in order of priority."""

from hushlake.pii.cards import is_card
from hushlake.pii.forms import AS_FLOAT
from hushlake.pii.text import cues
from hushlake.pii.text.patterns import secrets
from hushlake.pii.text.patterns.fragments import (
    ASSIGN,
    BRITISH,
    CANADIAN,
    CARD_GROUPS,
    CARD_THOUSANDS,
    CARD_TRIPLES,
    DAY,
    DEGREES,
    HEX,
    IBAN,
    IPV4,
    IPV6,
    LOCAL_PART,
    MONTH,
    NUMERIC_DATE,
    PASSPORT_LINES,
    PROVIDERS,
    STATES,
    TIME_OF_DAY,
    UPI,
    YEAR,
    build_date_regex,
)
from hushlake.pii.text.patterns.pattern import (
    EXCLUSION,
    EXCLUSIVE,
    ISOLATED,
    LUHN,
    MOD97,
    SHARED,
    SINGLE,
    TABULAR,
    VETOABLE,
    Pattern,
    build_exclusion,
)


def _build_phone_pattern(
    form: str, regex: str, alone: str | None, min_digits: int, max_digits: int = 15, traits: int = 0
) -> Pattern:
    extension = r"(?:,? ?(?i:x|ext\.?|extension) ?\d{1,6})?"
    traits |= VETOABLE | ISOLATED
    return Pattern(
        "PHONE", form, f"(?:{regex}){extension}", alone, cues.PHONE, traits, (min_digits, max_digits)
    )


# Of two matches of one length, one with context wins, and then the earlier pattern.
GENERAL = (
    *secrets.NAMED,
    Pattern(
        "COORDINATE",
        "degrees after their name",
        rf"""(?i:lat|latitude|lon|lng|long|longitude)(?:{ASSIGN}["']?| |>)"""
        rf"""(?P<value>(?:-\d|\d)\d{{0,2}}\.\d{{2,}})""",
    ),
    Pattern(
        "POSTCODE",
        "a ZIP code after a state",
        rf"[A-Z][A-Za-z]+, (?:{STATES}),? (?P<value>\d{{5}}(?:-\d{{4}})?)",
        traits=SHARED,
    ),
    Pattern("CARD", "a card number", r"(?:(?i:card|cc|pan|visa)|B)(?P<value>[2-6]\d{12,18})", checksum=LUHN),
    Pattern("PHONE", "a phone number", r"(?i:tel|phone|mob|mobile|cell|fax)(?P<value>\d{9,13})"),
    Pattern("NATIONAL_ID", "an identifier", r"(?i:ssn|mrn|cpf|dni|nhs|pesel)(?P<value>\d{7,11}[A-Z]?)"),
    Pattern(
        "PERSON",
        "a patient's HL7 segment",
        r"(?:PID|NK1|GT1)\|\d{0,2}\|(?P<value>[^\r\n\"]{10,})",
        traits=EXCLUSIVE,
    ),
    secrets.CODE_IN_URL,
    build_exclusion(rf"{HEX}{{8}}(?:-{HEX}{{4}}){{3}}-{HEX}{{12}}"),
    # A hexadecimal id that starts with a country code passes the IBAN checksum once in 97 times.
    build_exclusion(r"(?:a[de]|ba|[bde]e)\d{2,}[a-f][\da-f]*"),
    build_exclusion(rf"(?:{YEAR}[-/][01]\d[-/][0-3]\d[T ]|[0-3]\d/[A-Z][a-z]{{2}}/{YEAR}:)?{TIME_OF_DAY}"),
    build_exclusion(r"[A-Z][A-Za-z]{2,}/\d+(?:\.\d+)+|\d(?:\.\d+){3}[-+~]\w+"),
    build_exclusion(rf"{HEX}{{2}}(?::{HEX}{{2}}){{8,}}|\w[\w-]*@\dx\.(?:png|jpe?g|gif|svg|webp)|git@[\w.-]+"),
    build_exclusion(
        r"(?:Africa|America|Antarctica|Asia|Atlantic|Australia|Europe|Indian|Pacific)/[A-Z][A-Za-z_/-]+"
    ),
    *secrets.KEYS,
    Pattern("EMAIL", "an email address", rf"{LOCAL_PART}@(?:\w[\w-]*\.)+[^\W\d_]{{2,}}", traits=EXCLUSIVE),
    Pattern(
        "EMAIL",
        "a spelled-out email address",
        rf"{LOCAL_PART}(?: ?[\[(](?i:at)[\])] ?| @ )[\w-]+(?:(?:\.| ?[\[(](?i:dot)[\])] ?)[a-z]{{2,}})+"
        rf"|{LOCAL_PART}(?: dot \w+)? at [\w-]+(?: dot (?:com|org|net|edu|gov|co|io|uk|de|fr))+",
    ),
    Pattern(
        "EMAIL",
        "a mistyped email address or a payment address",
        rf"{LOCAL_PART}(?:@(?i:{PROVIDERS}|{UPI})(?:,com)?| at (?i:{PROVIDERS})\.com)",
    ),
    Pattern("NATIONAL_ID", "a passport's machine-readable line", PASSPORT_LINES, traits=EXCLUSIVE),
    Pattern("IP", "an IPv4 address", IPV4, traits=VETOABLE | EXCLUSIVE),
    Pattern("IP", "an IPv6 address", IPV6, traits=EXCLUSIVE, digits=(1, 99)),
    Pattern(
        "MAC",
        "a MAC address",
        rf"{HEX}{{2}}(?:(?::{HEX}{{2}}){{5}}|(?:-{HEX}{{2}}){{5}})",
        traits=EXCLUSIVE,
    ),
    Pattern("MAC", "a MAC address", rf"{HEX}{{4}}(?:\.{HEX}{{4}}){{2}}", "normal", cues.MAC, EXCLUSIVE),
    Pattern("MAC", "a MAC address", rf"{HEX}{{12}}", None, cues.MAC),
    Pattern("IBAN", "an IBAN", f"(?i:{IBAN})", checksum=MOD97),
    Pattern(
        "IBAN", "an IBAN", r"[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?\d{1,3})?", "high", cues.IBAN, 0, (10, 34)
    ),
    Pattern(
        "CARD",
        "a card number",
        r"[2-6]\d{12,18}|1800\d{11}|8[12]\d{14}",
        traits=VETOABLE,
        checksum=LUHN,
    ),
    Pattern("CARD", "a card number", f"[2-6](?:{CARD_GROUPS})", checksum=LUHN),
    Pattern("CARD", "a card number", CARD_THOUSANDS, traits=VETOABLE, checksum=LUHN),
    Pattern("CARD", "a card number", CARD_TRIPLES, traits=VETOABLE, checksum=LUHN),
    Pattern("CARD", "a card number", AS_FLOAT, traits=VETOABLE, check=is_card),
    Pattern("CARD", "a card number", rf"[1-9](?:{CARD_GROUPS})", "high", cues.CARD, VETOABLE, (14, 19)),
    Pattern("CARD", "a card number", r"\d(?:[ -]?\d){11,18}|\d{4}(?:,\d{4}){3}", None, cues.CARD, VETOABLE),
    Pattern("BANK_ACCOUNT", "a wallet's address", r"bc1[qp][ac-hj-np-z02-9]{23,58}"),
    Pattern(
        "BANK_ACCOUNT", "a wallet's address", rf"0x{HEX}{{40}}|[13T][A-Za-z\d]{{25,34}}", None, cues.WALLET
    ),
    Pattern("DEVICE", "a phone's or SIM's number", r"\d(?:[ -]?\d){13,19}", None, cues.DEVICE, SINGLE),
    Pattern(
        "VEHICLE",
        "a number plate or chassis number",
        r"[A-Z]{1,3}[ -]?(?:[A-Z]{1,2}[ -]?)?\d{1,4}(?:[ -]?[A-Z]{1,3}(?:[ -]?\d{1,4})?)?"
        r"|\d{1,4}[ -]?[A-Z]{2,3}(?:[ -]?\d{1,4})?|[A-Z\d]{17}",
        None,
        cues.VEHICLE,
        SINGLE | VETOABLE,
        (1, 16),
    ),
    _build_phone_pattern(
        "an international phone number",
        r"(?:\+ ?[1-9]\d{0,2}|\(\+[1-9]\d{0,2}\))(?:[ .-]?\(\d{1,5}\))?(?:(?:[ ./-]| - )?\d){4,13}",
        "low",
        8,
        20,
    ),
    _build_phone_pattern(
        "a North American phone number",
        r"(?:(?:00)?1[ .-])?(?:\(\d{3}\)[ .-]?\d{3}[ .-]?|\d{3}(?:-\d{3}-|\.\d{3}\.)|[2-9]\d\d["
        r" /]\d{3}-)\d{4}",
        "low",
        10,
        19,
    ),
    _build_phone_pattern(
        "a national phone number",
        r"(?:\(0?[1-9]\d{1,4}\) ?\d{2,5}|0[1-9]\d{0,3}(?:[ /-]| / )\d{2,8}|00[1-9]\d{0,2}[ -]\d{1,4})"
        r"(?:(?: \d{2,8}){1,4}|(?:-\d{2,8}){1,4})?|0[1-9](?:\.\d\d){4}|[2-9]\d\d \d{3} \d{4}"
        r"|[6-9]\d{4} \d{5}"
        r"|07\d{9}|0[46]\d{8}|01[5-7]\d{8,9}",
        "normal",
        9,
    ),
    Pattern(
        "DOB",
        "a date",
        build_date_regex(YEAR, r"|'?\d\d")
        + rf"|{YEAR}[01]\d[0-3]\d|[0-3]\d[0-3]\d{YEAR}|{YEAR} ?年 ?\d\d? ?月 ?\d\d? ?日"
        rf"|{MONTH} {DAY}|{DAY}(?: of)? {MONTH}",
        None,
        cues.BIRTH,
        VETOABLE | SINGLE,
    ),
    Pattern(
        "DOB", "a date long past", build_date_regex(r"(?:19\d\d|200\d)"), None, cues.BIRTH, TABULAR | SINGLE
    ),
    Pattern("", "", NUMERIC_DATE, context=cues.PHONE + cues.BANK, traits=EXCLUSION | EXCLUSIVE | TABULAR),
    _build_phone_pattern("a phone number", r"\(?\d{1,5}\)?(?:[ ./-]\(?\d{2,8}\)?){1,5}|\d{7,15}", None, 7),
    _build_phone_pattern("a phone number", r"\d{2,4}(?:[ -]\d{2,4}){2,4}|0\d{9,10}", "high", 9, 12),
    _build_phone_pattern(
        "a phone number", r"\d{10,12}|\d{2,5}(?:[ .-]\d{2,6}){2,4}|\d{3}-\d{4}", None, 7, 12, TABULAR
    ),
    Pattern(
        "POSTCODE",
        "a postcode",
        r"\d{5}(?:-\d{4})?",
        None,
        cues.POSTCODE,
        SHARED | TABULAR | SINGLE | VETOABLE,
    ),
    Pattern(
        "BANK_ACCOUNT",
        "an account number",
        r"\d{6,20}|\d{2,8}(?:[ -]\d{2,12}){1,5}",
        None,
        cues.BANK,
        VETOABLE | ISOLATED | SINGLE,
        (6, 28),
    ),
    Pattern("COORDINATE", "a latitude and longitude", rf"{DEGREES}[NS],? {{0,2}}{DEGREES}[EW]"),
    Pattern(
        "COORDINATE",
        "a latitude and longitude",
        r"-?[1-7]\d\.\d{4,8}, ?-?(?:1[0-7]|\d)?\d\.\d{4,8}",
        "normal",
        cues.LOCATION,
    ),
    Pattern(
        "COORDINATE",
        "a latitude and longitude",
        r"-?1?\d?\d\.\d{3,}(?: ?[NS])?(?:[,;] ?| )-?1?\d?\d\.\d{3,}(?: ?[EW])?",
        "high",
        cues.LOCATION,
    ),
    Pattern(
        "POSTCODE",
        "a British or Canadian postcode",
        rf"{BRITISH} \d[ABD-HJLNP-UW-Z]{{2}}|{CANADIAN} \d[A-Z]\d",
        "normal",
        cues.POSTCODE,
        SHARED | VETOABLE,
    ),
    Pattern(
        "POSTCODE",
        "a postcode",
        rf"\d{{4,7}}|\d{{5}}-\d{{3,4}}|\d{{2,4}}-\d{{3,4}}|\d{{3}} \d{{2,3}}|\d{{4}} ?[A-Z]{{2}}"
        rf"|[A-Z]\d\d ?[A-Z\d]{{4}}"
        rf"|(?i:{BRITISH} ?\d[A-Z]{{2}}|{CANADIAN} ?\d[A-Z]\d)",
        None,
        cues.POSTCODE,
        SHARED | VETOABLE | ISOLATED | SINGLE,
    ),
)
