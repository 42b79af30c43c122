"""Generates names and words. A labelled span is enclosed in a pair of private-use characters."""

import random
import re
import string
from functools import cache
from random import choice, choices
from random import random as chance

import polars as pl
from faker import Faker
from faker.providers.address.en import Provider

from hushlake.pii.text import lexicon as lex
from training import sources

END = "\ue000"
# Marks beyond the tagger's four labels, for spans whose label is only partly known.
UNKNOWN, ADDRESS_OR_THING = 4, 5
LATIN = re.compile(r"[\x00-\u024f\u1e00-\u1eff]*")
fake = cache(lambda locale="en_US": Faker(locale, use_weighting=False))


def set_seed(number):
    random.seed(number)
    Faker.seed(number)


def mark_span(label, text):
    return chr(ord(END) + label) + re.sub("[\ue000-\ue005]", "", text) + END


def split_choices(choices):
    return choices.split("|")


def sample_by_frequency(items):
    """Sample from `items`, which is sorted by descending frequency, favouring the first ones."""
    return items[int(len(items) ** chance() ** 0.6) - 1]


@cache
def load_words(kind):
    """Words from the shipped list. Proper ones that are nobody's name stand for brands and products."""
    table, entry = pl.read_parquet(lex.DATA / "words.parquet"), pl.col("entry")
    table = table.filter(pl.col("word").str.contains("^[a-z]{3,}$"), entry // (1 << lex.ROLE_SHIFT) % 32 == 0)
    cluster, named = entry // (1 << lex.CLUSTER_SHIFT), entry & (lex.FIRST | lex.LAST) != 0
    personal = (named.mean().over(cluster) > 0.4) & (cluster > 0)
    filters = {
        "common": (entry & lex.COMMON_WORD != 0) & (entry & lex.COMMON_FIRST == 0),
        "name_and_word": entry & (lex.COMMON_FIRST | lex.WORD) == lex.COMMON_FIRST | lex.WORD,
        "any": (entry & lex.WORD != 0) & ~named,
        "brand": (entry & lex.PROPER != 0) & ~personal & ~(named & (named.mean().over(cluster) > 0.25)),
        "unlisted": (entry & (lex.PROPER | lex.WORD | lex.LOCATION) == lex.PROPER)
        & (named.mean().over(cluster) > 0.6),
    }
    return table.filter(filters[kind])["word"].to_list()


@cache
def _list_name_locales(latin):
    usable = (
        locale
        for locale in sources.NAME_LOCALES
        if all(sources.load_names(locale, k) for k in ("first", "last"))
    )
    return [
        locale for locale in usable if bool(LATIN.fullmatch(sources.load_names(locale, "last")[0])) == latin
    ]


def make_name_part(kind, locale=None):
    """Return a first or last name.

    Some are made by joining halves of two names, so that the tagger does not depend on its word lists.
    """
    roll = chance()
    if locale is None and kind == "first" and roll > 0.96:
        return choice(load_words("name_and_word")).title()
    if locale is None and roll < 0.5:
        return (
            sample_by_frequency(choice(sources.load_census_names(kind)))
            if roll > 0.04
            else choice(load_words("unlisted")).title()
        )
    names = sources.load_names(locale or choice(_list_name_locales(True)), kind)
    name, other_name = choice(names), choice(names)
    if chance() < 0.33 and len(name) > 3 and (name + other_name).isalpha():
        return name[: len(name) // 2 + 1] + other_name[len(other_name) // 2 :]
    return name.title() if name.isupper() else name


def make_full_name():
    roll = chance()
    locale = choice(_list_name_locales(roll > 0.06)) if roll < 0.4 else None
    first, last, initial = (
        make_name_part("first", locale),
        make_name_part("last", locale),
        choice(string.ascii_uppercase),
    )
    if locale and locale[:2] in ("zh", "ja", "ko"):
        return last + choice(("", "", " ")) + first
    last = sample_word().title() if locale is None and chance() < 0.05 else last
    particle = choice(
        ("van", "van der", "de", "von", "da", "de la", "Al", "bin", "dos", "Van", "De", "El", "di")
    )
    forms = {
        f"{first} {last}": 66,
        f"{first} {initial}{choice(('.', ''))} {last}": 7,
        f"{first} {make_name_part('first', locale)} {last}": 6,
        f"{first} {last}{choice('- ')}{make_name_part('last', locale)}": 6,
        f"{first}-{make_name_part('first', locale)} {last}": 1.5,
        f"{initial}{choice(('. ', '. ', ' ', '.', '. J. '))}{last}": 4,
        f"{first} {initial}": 2,
        f"{first} {particle} {last}": 3,
        f"{first} {choice(('Mc', 'Mac', 'O’', chr(79) + chr(39), 'Al-', 'De'))}{last}": 2.5,
        f"{last} {first}": 2,
        f"{first} {last} {choice(('Jr', 'Sr', 'III'))}": 0.7,
    }
    return choices(list(forms), list(forms.values()))[0]


def fill_pattern(pattern):
    """Replace # in `pattern` with a digit, % with a non-zero digit, and ? with a capital letter."""
    pools = {"#": string.digits, "%": "123456789", "?": string.ascii_uppercase}
    return "".join(choice(pools.get(char, char)) for char in pattern)


def sample_word():
    return choice(load_words("common" if chance() < 0.75 else "any"))


def make_brand():
    roll = chance()
    if roll < 0.12:
        return sample_word().title()[:5] + choice(
            ("ify", "ly", "io", "ex", "ora", "tron", "Hub", "DB", "Pay", "ix", "ia")
        )
    return (
        choice(load_words("brand")).title()
        if roll < 0.8
        else sample_word().title() + choice(("", " ")) + sample_word().title()
    )


@cache
def load_value_pool(kind):
    if kind == "country":
        return (
            sources.list_countries(("en",))
            + list(Provider.countries)
            + ["USA", "United Kingdom", "Germany", "Canada"] * 20
        )
    if kind == "region":
        return [name for name in sources.list_regions() if LATIN.fullmatch(name)] + sources.load_mimesis(
            "en", "address", "state", "name"
        ) * 20
    return sources.load_mimesis("en", *kind.split("/"))
