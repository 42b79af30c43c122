"""Parsers for locale-formatted numbers and booleans. Each returns null for invalid text."""

import polars as pl

from hushlake.tables.columns import evaluate_once

_CURRENCY_CODES = (
    "USD EUR GBP CHF JPY CAD AUD INR NZD CNY RMB HKD SGD SEK NOK DKK PLN CZK HUF RON BRL MXN ZAR TRY RUB AED "
    "SAR ILS KRW THB IDR MYR PHP NGN KES ARS CLP COP PEN TWD VND UAH BGN ISK EGP PKR BDT QAR KZT"
)
CURRENCY = (
    rf"(?:(?:US|CA|AU|NZ|HK|MX|NT|CN|JP|[RCAS])?\p{{Sc}}|{_CURRENCY_CODES.replace(' ', '|')}"
    r"|(?:kr|Rs|Rp|руб|грн)\.?|zł|Kč|lei|[円元원])"
)
ACCOUNTING_ZERO = rf"^(?:{CURRENCY}\s*-|-\s*{CURRENCY})$"
"""A spreadsheet's accounting format prints zero as a dash beside the currency."""
CREDIT_MARKER, DEBIT_MARKER = r"(?i:cr)\.?", r"(?:(?i:dr)|DB)\.?"
# Minus signs, dashes, the triangles of Japanese accounts, and full-width forms.
_ASCII_EQUIVALENTS = dict.fromkeys("−－﹣‐‑‒–—△▲", "-") | dict(
    zip("＋（）．，０１２３４５６７８９", "+().,0123456789", strict=True)
)
_ASCII_EQUIVALENTS |= dict.fromkeys("\u200e\u200f\u061c", "")  # Directional marks, which ICU puts by a sign.
_GROUP_SEPARATOR = r"[ \u{a0}\u{202f}\u{2009}'’]"
# One group of three after one mark: a thousand times larger under the other convention.
_AMBIGUOUS_NUMBER = r"^-?[1-9][0-9]{0,2}MARK[0-9]{3}$"
_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(
    ["false", "f", "no", "n", "0"], False
)


def build_marker_pattern(marker: str) -> str:
    """Return a regex for an amount with `marker` before or after it. Groups 1 and 2 hold the amount."""
    return rf"^\s*{marker}\s+(.*[0-9].*?)\s*$|^\s*(.*[0-9].*?)\s*{marker}\s*$"


def strip_number_symbols(text: pl.Expr, sign_format: str | None = None) -> pl.Expr:
    """Return `text` in ASCII, without padding or currency, and with any sign at the start."""
    number = text.str.replace_many(_ASCII_EQUIVALENTS).str.strip_chars().str.replace(ACCOUNTING_ZERO, "0")
    if sign_format:
        signs = ("-", "") if sign_format == "credit_negative" else ("", "-")
        for marker, sign in zip((CREDIT_MARKER, DEBIT_MARKER), signs, strict=True):
            number = number.str.replace(build_marker_pattern(marker), f"{sign}$1$2")
    return (
        number.str.replace(rf"^([-+(<]?)\s*{CURRENCY}\s*|\s*{CURRENCY}\s*([-+)>]?)$", "$1$2")
        .str.replace(r"^\(\s*(.*?)\s*\)$|^<(.*)>$", "-$1$2")  # Accountants' negatives.
        .str.replace(r"([0-9][.,])--?$", "${1}00")  # "12,-" is a whole amount, not a negative one.
        # A trailing plus needs two decimals, since "65+" and "4.5+" are ranges.
        .str.replace(r"^(.*[0-9])\s*(-)$|^(.*[.,][0-9]{2,})\s*\+$", "$2$1$3")
        .str.replace(r"^([-+])\s+", "$1")
    )


def _build_number_pattern(thousands: str, decimal: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:{thousands}[0-9]{{3}})+|(?:{_GROUP_SEPARATOR}[0-9]{{3}})+)"
    lakhs = rf"[1-9][0-9]?(?:{thousands}[0-9]{{2}})+{thousands}[0-9]{{3}}" if thousands == "," else grouped
    digits = rf"(?:[0-9]+|{grouped}|{lakhs})(?:{decimal}[0-9]*)?|{decimal}[0-9]+"
    return rf"^[-+]?(?:{digits})(?:[eE][-+]?[0-9]+)?$"


def _normalize_number(text: pl.Expr, format: str | None, ambiguous_pattern: str) -> pl.Expr:
    """Return `text` with a decimal point and no grouping. Without `format`, `ambiguous_pattern`
    gives null.
    """
    decimal_format, _, sign_format = (format or "").partition("+")
    thousands, decimal = (r"\.", ",") if decimal_format == "decimal_comma" else (",", r"\.")

    def normalize(number: pl.Expr) -> pl.Expr:
        is_valid = number.str.contains(_build_number_pattern(thousands, decimal))
        if format is None:
            is_valid &= ~number.str.contains(ambiguous_pattern)
        normalized = number.str.replace_all(f"{thousands}|{_GROUP_SEPARATOR}", "").str.replace(
            ",", ".", literal=True
        )
        return pl.when(is_valid).then(normalized)

    return evaluate_once(normalize, strip_number_symbols(text, sign_format))


def parse_float(text: pl.Expr, format: str | None = None) -> pl.Expr:
    return mask_non_finite(
        _normalize_number(text, format, _AMBIGUOUS_NUMBER.replace("MARK", ",")).cast(pl.Float64, strict=False)
    )


def parse_int(text: pl.Expr, format: str | None = None) -> pl.Expr:
    """Parse integers, including `12.0`. An exponent gives null: spreadsheets corrupt long ids that way."""
    normalized = _normalize_number(text, format, _AMBIGUOUS_NUMBER.replace("MARK", "[.,]"))
    return normalized.str.replace(r"\.0*$", "").cast(pl.Int64, strict=False)


def parse_bool(text: pl.Expr) -> pl.Expr:
    return (
        text.str.strip_chars()
        .str.to_lowercase()
        .replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)
    )


def mask_non_finite(number: pl.Expr) -> pl.Expr:
    return evaluate_once(lambda value: pl.when(value.is_finite()).then(value), number)
