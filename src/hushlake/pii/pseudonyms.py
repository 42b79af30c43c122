"""Keyed pseudonyms: the first 128 bits of HMAC-SHA256 over a value's normal form, in hex."""

import hmac
import ipaddress
import re
import unicodedata
from collections.abc import Callable

import polars as pl
import polars_hash

from hushlake.pii.cards import is_card
from hushlake.pii.cells import SMALL_BATCH_SIZE, as_text, map_distinct, map_text, strip_name
from hushlake.pii.forms import strip_number_format
from hushlake.pii.keys import derive_key
from hushlake.pii.national import IDENTIFIERS

_WORD_TYPES = {"PERSON", "ADDRESS", "EMAIL", "USERNAME"}
_CODE_TYPES = {
    "IBAN",
    "PHONE",
    "POSTCODE",
    "MAC",
    "BANK_ACCOUNT",
    "NATIONAL_ID",
    "PASSPORT",
    "DRIVING_LICENCE",
}
_SEPARATORS = re.compile(r"(?<=[0-9]{5})\.0$|[\s\u200b\u2010-\u2015\u2212().:/+-]")
_NEGATIVE_AMOUNT = re.compile(r"[-\u2212(]?([^\d(\u2212-]{0,4})[-\u2212(]?(\d[^()-]*)[)-]?")


def pseudonym(series: pl.Series, key: bytes | str, entity: str | None = None) -> pl.Series:
    """The same value gives the same pseudonym under one key, in any table and column.

    With an `entity`, spellings of one value agree: `4111 1111 1111 1111` and the integer as a CARD.
    Without, the text must be the same: 7 equals "7" but not "007".
    """
    return Pseudonymiser(key, entity)(strip_name(series)).alias(series.name)


class Pseudonymiser:
    def __init__(self, key: bytes | str, entity: str | None, domain: str | None = None) -> None:
        """The pseudonyms of one `domain` are unrelated to those of another."""
        purpose = f"pseudonym:{domain}" if domain else "pseudonym"
        secret = derive_key(key, purpose)[:32].hex()  # polars-hash takes its key as text
        self._mac = hmac.new(secret.encode(), digestmod="sha256")
        self._digest = polars_hash.col("text").chash.hmac_sha256(key=secret).str.head(32)
        self._normal = _get_normalizer(entity)

    def __call__(self, cells: pl.Series) -> pl.Series:
        texts = as_text(cells)
        if len(texts) <= SMALL_BATCH_SIZE:
            return map_text(texts, self.hash_text)
        return map_distinct(texts, lambda distinct: self._hash_series(self._normalize_series(distinct)))

    def hash_text(self, text: str) -> str:
        mac = self._mac.copy()
        mac.update((self._normal(text) if self._normal else text).encode())
        return mac.hexdigest()[:32]

    def _hash_series(self, texts: pl.Series) -> pl.Series:
        return texts.to_frame("text").select(self._digest).to_series().alias(texts.name)

    def _normalize_series(self, texts: pl.Series) -> pl.Series:
        """Normalise common ASCII spellings in Polars, and the remaining texts in Python."""
        if self._normal is None:
            return texts
        normalized_pattern, normalize_ascii = _FAST_PATHS[self._normal]
        rows = (~texts.str.contains(normalized_pattern)).arg_true()
        if not len(rows):
            return texts
        normal = texts.clone()
        if len(rows) > 10 * SMALL_BATCH_SIZE:
            normal = normalize_ascii(normal)
            rows = (~normal.str.contains(normalized_pattern)).arg_true()
        return normal.scatter(rows, map_text(texts.gather(rows), self._normal)) if len(rows) else normal


def _normalize_words(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


def _normalize_code(text: str) -> str:
    """Leading zeros go too, as they do when a code is stored as a number."""
    bare = (
        text
        if text.isascii() and text.isdigit()
        else _SEPARATORS.sub("", strip_number_format(_normalize_words(text)))
    )
    return bare.lstrip("0") or text


def _normalize_card(text: str) -> str:
    """A card that is formatted as a negative amount is the same card: ($4,111,111,111,111,111.00)."""
    if len(text) > 19 and (amount := _NEGATIVE_AMOUNT.fullmatch(text.strip())):
        digits = strip_number_format(amount[1] + amount[2])
        if digits.isdecimal() and len(digits) <= 19 and is_card(digits):
            return digits
    return _normalize_code(text)


def _normalize_ip(text: str) -> str:
    try:
        return str(ipaddress.ip_address(_normalize_words(text)))
    except ValueError:
        return _normalize_words(text)


def _get_normalizer(entity: str | None) -> Callable[[str], str] | None:
    if entity in _WORD_TYPES:
        return _normalize_words
    if entity == "CARD":
        return _normalize_card
    if entity in _CODE_TYPES or any(entity == identifier.type for identifier in IDENTIFIERS):
        return _normalize_code
    return _normalize_ip if entity == "IP" else None


# For each normaliser: a regex of the texts that it leaves unchanged, and a vectorised approximation of it.
_FAST_PATHS: dict[Callable[[str], str], tuple[str, Callable[[pl.Series], pl.Series]]] = {
    _normalize_words: (r"^[!-@\[-~]+(?: [!-@\[-~]+)*$", lambda texts: texts.str.to_lowercase()),
    _normalize_code: (
        r"^[1-9a-z][0-9a-z]*$",
        lambda texts: texts.str.replace_many(list(" -()+"), [""]).str.to_lowercase(),
    ),
    _normalize_ip: (r"^[0-9.]+$", lambda texts: texts),
}
_FAST_PATHS[_normalize_card] = _FAST_PATHS[_normalize_code]
