"""Infer the type of a column's or field's values from its name."""

import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from itertools import product
from typing import Any

from hushlake.pii.detector import Detector
from hushlake.pii.national import IDENTIFIERS, NATIONAL_TYPES

_UNNAMED = re.compile(r"(?:_?c|col|column|field|f|v|var|x|unnamed)?[ _:]*[0-9]*_*", re.IGNORECASE)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_NUMBER_SIGN = re.compile(r"(?<=[A-Za-z]) ?#(?![A-Za-z])")
_UNSPACED = re.compile("[\u0e00-\u0e7f\u1100-\u11ff\u3040-\u9fff]")  # Thai, Korean, Japanese, Chinese
_REFERENCED_TYPES = ("ADDRESS", "PERSON", "PHONE", "POSTCODE", "CARD", "SECRET", "IP")
_LINE = re.compile(r"line_?[123]", re.IGNORECASE)
_LATIN_ENDINGS = ("es", "e", "en", "er", "n", "i", "a", "u", "y", "em", "om", "ul")
_CYRILLIC_ENDINGS = ("а", "у", "е", "ы", "и", "я", "ю", "ом", "ем", "ов", "ей", "ой", "ам")
_ASCII_FOLDING = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "'": None, "’": None})


@dataclass(frozen=True)
class Header:
    stated_types: tuple[str, ...] = ()
    """Types that the name states, the likeliest first."""
    hinted_types: tuple[str, ...] = ()
    unnamed: bool = False
    person: bool = False
    """It names a role, such as customer."""
    thing: bool = False
    """It names something that is no person, such as a product."""
    code: bool = False
    """It names a code or a measure, such as an order or an amount."""
    term_lengths: tuple[int, ...] = ()
    """For each of `stated_types`, the length of the term that matched."""
    holds: str = ""
    """`things` or `brands`, if it ends by naming what is often called after people."""
    inline: tuple[str, ...] = ()
    """Types that it states for one value only. As a column, `member_id` is a key that joins need."""


@lru_cache(maxsize=4096)
def read_header(name: str) -> Header:
    if _UNNAMED.fullmatch(name):
        return Header(unnamed=True)
    stating_terms, hinting_terms, groups, inline = _load_vocabulary()
    words = _split_words(name[:200])
    # The last noun determines the meaning: a store_manager is a person and a customer_city is not.
    role, noun, measure = (
        max((last for _, _, last in _find_terms(words, groups[kind])), default=0)
        for kind in ("people", "things", "codes")
    )
    person, thing, code = role > noun, noun > 0 and noun >= role, measure > 0
    stated, hinted = (_match_types(words, terms) for terms in (stating_terms, hinting_terms))
    if "PERSON" in hinted and person and not code:
        stated.setdefault("PERSON", 0)
    if person and role == len(words):
        hinted.setdefault("PERSON", 0)
    if thing:
        hinted.pop("PERSON", None)
        if not role:
            hinted.pop("COORDINATE", None)
    if words[-1:] in (["id"], ["uuid"]):  # address_id points at an address and is none
        stated = {entity: size for entity, size in stated.items() if entity not in _REFERENCED_TYPES}
    ranked = sorted(stated, key=lambda entity: -stated[entity])
    closeness = tuple(stated[stated_type] for stated_type in ranked)
    inline_types = tuple(_match_types(words, inline, must_end=True))
    return Header(
        tuple(ranked),
        tuple(hinted),
        False,
        person,
        thing,
        code,
        closeness,
        _get_content_hint(words),
        inline_types,
    )


def _get_content_hint(words: list[str]) -> str:
    """Return `things`, `brands` or "" for the last noun: product_name is a product, product_review is not."""
    groups = _load_vocabulary()[2]
    while words and words[-1] in groups["naming"]:
        words = words[:-1]
    for holds, group in (("brands", "brands"), ("things", "namesakes")):
        if any(last == len(words) for _, _, last in _find_terms(words, groups[group])):
            return holds
    return ""


@lru_cache(maxsize=4096)
def get_field_type(name: str, detector: Detector) -> str | None:
    """Return the type that a nested field's `name` states. Coordinates count as personal, for lack of table
    context.
    """
    header = read_header(name)
    national = {identifier.type for identifier in detector.identifiers} if header.stated_types else ()
    for entity in header.stated_types:
        if entity in national or entity not in NATIONAL_TYPES:
            return entity
    return "COORDINATE" if "COORDINATE" in header.hinted_types else None


@lru_cache(maxsize=4096)
def is_cell_label(name: str) -> bool:
    """Whether a column's name states a type with a numeric form, so that it counts even for a single cell."""
    header = read_header(name)
    types = set(header.stated_types) - {"PERSON", "ADDRESS", "USERNAME", "EMAIL", "IP", "MAC"}
    return bool(types) and not header.thing and (types != {"SECRET"} or "CODE" in header.inline)


def is_label(name: str) -> bool:
    """Whether `name` states any type of personal data."""
    header = read_header(name)
    return bool(header.stated_types or header.inline)


@lru_cache(maxsize=4096)
def get_label_type(name: str, detector: Detector) -> str | None:
    """The type that `name` gives to a single value. CODE and PIN_BLOCK are the numeric forms of SECRET."""
    inline, stated = read_header(name).inline, get_field_type(name, detector)
    is_code = inline[:1] == ("CODE",) and stated == "PHONE"  # phone_pin
    return inline[0] if inline and (is_code or stated in (None, "SECRET")) else stated


@lru_cache(maxsize=4096)
def is_key_name(name: str) -> bool:
    """Whether a field such as `meta_key` or `ParameterName` may hold the label of a sibling field."""
    words = _split_words(name[:200])
    return bool(words) and words[-1] in _load_vocabulary()[2]["keys"]


@lru_cache(maxsize=4096)
def is_value_name(name: str) -> bool:
    """Whether a field such as `meta_value` or `valueString` may hold a value that a sibling field labels."""
    words, groups = _split_words(name[:200]), _load_vocabulary()[2]
    while len(words) > 1 and words[-1] in groups["wrappers"] and words[-1] not in groups["values"]:
        words.pop()
    return bool(words) and (words[-1] in groups["values"] or words[-1].endswith("value"))


def is_wrapper_name(name: str) -> bool:
    """Whether a field only gives the storage type of its content, as DynamoDB's `S` does."""
    return is_listed(name, "wrappers") or is_value_name(name)


@lru_cache(maxsize=4096)
def is_listed(text: str, group: str) -> bool:
    """Whether a text is one of a group of words in headers.toml."""
    return "".join(_split_words(text)) in _load_vocabulary()[2][group]


@lru_cache(maxsize=4096)
def qualify_field_name(outer: str, field: str) -> str:
    """Prefix a generic `field` name with that of its parent `outer`: buyer.name, phone.home."""
    if _LINE.fullmatch(field):
        return "address"
    return f"{outer} {field}" if is_listed(field, "vague") or is_listed(field, "wrappers") else field


def _split_words(name: str) -> list[str]:
    decomposed = (
        unicodedata.normalize("NFKD", _WORD_BREAK.sub(" ", _NUMBER_SIGN.sub(" no", name)))
        .casefold()
        .translate(_ASCII_FOLDING)
    )
    letters = "".join(c for c in decomposed if not unicodedata.category(c).startswith("M"))
    return re.findall(r"[^\W\d_]+", letters)


def _match_types(words: list[str], terms: Mapping[str, list[str]], must_end: bool = False) -> dict[str, int]:
    """Map each type that has a term in `words` to the length of its longest matching term."""
    groups = _load_vocabulary()[2]
    term_lengths: dict[str, int] = {}
    matches = _find_terms(words, terms)
    for term, first, last in matches:
        is_question = first > 0 and words[0] in groups["asking"]
        is_metadata = is_question or any(word in groups["about"] for word in words[last:])
        is_metadata |= must_end and not all(word in groups["suffixes"] for word in words[last:])
        # "address" in "email address" is part of the longer term, and "name" in "user name" too.
        is_nested = any(a <= first and last <= b and b - a > last - first for _, a, b in matches)
        if not is_metadata and not is_nested:
            for entity in terms[term]:
                term_lengths[entity] = max(term_lengths.get(entity, 0), len(term))
    return term_lengths


def _find_terms(words: list[str], terms: Mapping[str, list[str]]) -> list[tuple[str, int, int]]:
    """Return (term, first, last) for each term that equals a run of `words` or a long enough part of one
    word.
    """
    candidates = []
    for first, word in enumerate(words):
        for last in range(first + 1, min(first + 6, len(words)) + 1):
            candidates.append(("".join(words[first:last]), first, last))
        if _UNSPACED.search(word):
            parts = [word[a:b] for a in range(len(word)) for b in range(a + 2, min(a + 20, len(word)) + 1)]
        else:
            parts = _split_compound(word)
        candidates += [(part, first, first + 1) for part in parts]
    return [match for match in candidates if match[0] in terms]


def _split_compound(word: str) -> list[str]:
    """Split a compound word that has no separator: CUSTNAME, billingaddress, Kundenadresse."""
    groups = _load_vocabulary()[2]
    parts = []
    for cut in range(2, len(word) - 1):
        head, tail = word[:cut], word[cut:]
        if (
            head in groups["people"]
            or head in groups["things"]
            or tail in ("number", "nummer", "no", "nr", "num")
        ):
            parts += [head, tail] if len(tail) > 2 or len(head) > 2 else []
        elif len(tail) >= 5 and cut > 2:
            parts.append(tail)
    return parts


Terms = dict[str, list[str]]


def list_label_terms() -> list[tuple[str, str]]:
    """The type and spelling of each term that can label a value in text."""
    terms = (pair for level in ("sure", "inline") for pair in _list_terms(level, str.lower))
    return [(entity, term) for entity, term in terms if term != "sa id"]  # joined, it is an English word


def list_words(group: str) -> list[str]:
    """The words of `group` in headers.toml."""
    return list(_load_vocabulary()[2][group])


@cache
def _load_terms() -> dict[str, Any]:
    return tomllib.loads((files("hushlake.pii") / "headers.toml").read_text(encoding="utf-8"))


def _list_terms(level: str, normalise: Callable[[str], str]) -> Iterator[tuple[str, str]]:
    """The type and normalised spelling of each term of `level`, with its inflections and abbreviations."""
    terms = [
        (entity, "".join(parts))
        for entity, levels in _load_terms()["types"].items()
        for entry in levels.get(level, "").split()
        for parts in product(*(part.split("|") for part in entry.split("+")))
    ]
    if level == "sure":
        phrases = [(identifier.type, phrase) for identifier in IDENTIFIERS for phrase in identifier.context]
        terms += dict.fromkeys([*phrases, *((type, phrase.rstrip("#")) for type, phrase in phrases)])
    excluded, derive_variants = set(_load_terms()["words"]["false_variants"].split()), cache(_derive_variants)
    for entity, term in terms:
        yield entity, (term := normalise(term))
        if level != "maybe":
            yield from ((entity, variant) for variant in derive_variants(term) if variant not in excluded)


def _derive_variants(term: str) -> list[str]:
    """The plural and case forms of `term`, and its spelling without vowels. Most are not real words."""
    if "а" <= term[-1] <= "я":
        stem = term.rstrip("аяьоый")
        return [stem + ending for ending in _CYRILLIC_ENDINGS if len(stem) >= 5]
    variants = [term + "s"] if len(term) >= 3 else []
    if 7 <= len(term) <= 14:
        variants += [term + ending for ending in _LATIN_ENDINGS]
    consonants = term[0] + re.sub("[aeiou ]", "", term[1:])
    return [*variants, consonants] if len(consonants) >= 5 else variants


@cache
def _load_vocabulary() -> tuple[Terms, Terms, dict[str, Terms], Terms]:
    @cache
    def normalise(term: str) -> str:
        return term if term.isascii() and term.isalpha() else "".join(_split_words(term))

    def build_index(pairs: Iterable[tuple[str, str]]) -> Terms:
        terms: Terms = {}
        for entity, term in pairs:
            terms.setdefault(term, []).append(entity)
        return terms

    groups = {
        kind: build_index((kind, normalise(term)) for term in terms.split())
        for kind, terms in _load_terms()["words"].items()
    }
    sure, maybe, inline = (
        build_index(_list_terms(level, normalise)) for level in ("sure", "maybe", "inline")
    )
    return sure, maybe, groups, inline
