"""Generate text in languages that have no labelled corpus, from phrase lists and word frequencies."""

import re
from itertools import accumulate
from pathlib import Path
from random import choice, choices, randint, random

import polars as pl

from hushlake.pii.text.profiles import LANGUAGES
from hushlake.pii.text.tagger import ADDRESS, PERSON, THING
from training import sources
from training.addresses import make_house_number, make_local_address
from training.slots import SLOTS
from training.values import make_full_name, make_name_part, mark_span

# Per language: the locales of its names, and the Mimesis locales and countries of its addresses.
_LOCALES = {
    "de": (("de_DE", "de_AT", "de_CH", "de"), ("de", "de-at", "de-ch"), ("DE", "AT", "CH")),
    "es": (("es_ES", "es_MX", "es_CO", "es"), ("es", "es-mx"), ("ES", "MX", "AR")),
    "pt": (("pt_BR", "pt_PT", "pt", "pt-br"), ("pt", "pt-br"), ("BR", "PT")),
    "nb": (("no_NO", "no", "no", "sv_SE", "da_DK"), ("no", "no", "sv", "da"), ("NO",)),
    "fr": (("fr_FR", "fr_CH", "fr"), ("fr",), ("FR",)),
    "nl": (("nl_NL", "nl_BE", "nl"), ("nl",), ("NL",)),
}
# Clause templates and their weights.
_CLAUSES = {
    "{w} {w}": 14,
    "{determiner} {noun}": 16,
    "{determiner} {w} {noun}": 8,
    "{noun} {verb} {w}": 4,
    "{verb} {noun} {determiner} {noun}": 3,
    "{noun}, {noun}": 1.5,
    "{determiner} {noun} {speech}": 0.5,
    ': "{Word}," {speech} {determiner} {noun}': 0.6,
    ". {Word}, {w}": 1,
    "{place_preposition} {place}": 3,
    "{place} {verb}": 0.7,
    "{determiner} {thing}": 3,
    "{thing} {verb}": 1,
    "{reference}": 2.5,
    "{determiner} {occupation} {verb}": 1.5,
    "{person} {verb}": 1.8,
    "{verb} {person} {determiner} {noun}": 0.6,
    "{person} {speech}": 0.6,
    "{determiner} {noun} {person_preposition} {person}": 0.8,
    "{person_preposition} {noun} {w}": 2.5,
    ", {speech} {person}": 0.9,
    "{person_preposition} {person} {w}": 1.6,
    "{occupation} {person}": 1.2,
    "{title} {surname}": 0.8,
    "{person}, {occupation} {place_preposition} {thing},": 0.3,
    "{person} ({n})": 0.15,
    "{person}, {person}": 0.3,
    ". {greeting} {given},": 0.25,
    ". {greeting},": 0.15,
    ". {introduction} {person}.": 0.35,
    "{residence} {local_address}": 0.45,
}
_CLAUSE_TEMPLATES, _CLAUSE_WEIGHTS = list(_CLAUSES), list(accumulate(_CLAUSES.values()))


def make_sampler(words, weight):
    """Return a function that draws from the `word` column in proportion to the expression `weight`."""
    values = words["word"].to_list()
    cumulative = words.select(weight.cast(pl.Float64).cum_sum()).to_series().to_list()
    return lambda: choices(values, cum_weights=cumulative)[0]


class Vocabulary:
    """Samplers over one language's words. Exponents above -1 give rare words more than their Zipf share."""

    def __init__(self, vector_directory, language):
        words = pl.scan_parquet(Path(vector_directory) / "vocabulary.parquet")
        words = words.filter(pl.col("language") == LANGUAGES.index(language)).collect()
        lower_rank, capital_rank = pl.col("lower_rank") + 5.0, pl.col("capital_rank") + 200.0
        person, case = pl.col("person"), pl.col("case")
        lowered = words.filter(case < 3).with_columns(pl.col("word").str.to_lowercase())
        proper = words.filter(case >= 4, pl.col("word").str.len_chars() > 2)
        self.sample_word = make_sampler(lowered, 1 / lower_rank)
        self.sample_noun = make_sampler(lowered.filter(lower_rank > 150), lower_rank**-0.8)
        self.sample_name = make_sampler(proper.filter(person > 0.25), person**2 * capital_rank**-0.6)
        self.sample_proper = make_sampler(proper.filter(person < 0.6), (1 - person) ** 2 * capital_rank**-0.7)
        self.sample_place = make_sampler(proper.filter(person < 0.6), pl.col("place") * capital_rank**-0.8)
        if language == "de":
            nouns = words.filter(case >= 3, (person < 0.3) | (case == 3))
            self.sample_noun = make_sampler(nouns, (1.2 - person) * capital_rank**-0.85)


def make_mixed_script_text(strings, terms):
    """Join a few `strings` of a script without spaces, with Latin terms and numbers inserted."""
    text = choice(("", "。", "，", " ")).join(choices(strings, k=randint(1, 3)))
    for _ in range(randint(1, 4)):
        term = choice((terms.sample_word, terms.sample_proper, SLOTS["code"], SLOTS["n"], SLOTS["version"]))()
        index, space = randint(0, len(text)), choice(("", " "))
        text = text[:index] + space + term + space + text[index:]
    return text


class Generator:
    def __init__(self, vector_directory, language):
        self._language, self._vocabulary = language, Vocabulary(vector_directory, language)
        self._name_locales, address_locales, countries = _LOCALES[language]
        vocabulary, phrases = self._vocabulary, sources.PHRASES[language]
        self._slots = (
            SLOTS
            | {key: lambda key=key: self._expand(choice(phrases[key])) for key in phrases}
            | {
                "w": vocabulary.sample_word,
                "noun": self._make_noun,
                "Noun": lambda: self._make_noun().title(),
                "house": make_house_number,
                "Word": lambda: vocabulary.sample_word().title(),
                "year": lambda: str(randint(1850, 2030)),
                "proper": vocabulary.sample_proper,
                "city": lambda: choice(sources.list_cities(choice(countries))),
                "place": lambda: mark_span(THING, choice((self._slots["city"], vocabulary.sample_place))()),
                "thing": lambda: mark_span(THING, self._expand(choice(("{organisation}", "{proper}")))),
                "first": lambda: self._make_name_part("first"),
                "last": lambda: self._make_name_part("last"),
                "given": lambda: mark_span(PERSON, self._make_name_part("first")),
                "surname": lambda: mark_span(
                    PERSON, self._expand(choice(("{last}", "{last}", "{first} {last}")))
                ),
                "person": lambda: mark_span(PERSON, self._make_name()),
                "local_address": lambda: mark_span(ADDRESS, self._make_address(choice(address_locales))),
            }
        )

    def _expand(self, template):
        return re.sub(r"\{(\w+)\}", lambda match: self._slots[match[1]](), template)

    def _make_noun(self):
        """Return a common noun. German and Norwegian compounds are often in no vocabulary."""
        sample_noun = self._vocabulary.sample_noun
        if self._language in ("de", "nb") and random() < 0.07:
            return sample_noun() + choice(
                (sample_noun().lower(), "s" + sample_noun().lower(), f"-{sample_noun()}")
            )
        return sample_noun()

    def _make_address(self, locale):
        street, town = make_local_address(locale)
        if random() < 0.4:
            street = self._slots["street"]()
        return street if random() < 0.5 else f"{street}, {town}"

    def _make_name_part(self, kind):
        draw = random()
        if draw < (0.3 if kind == "last" else 0.1):
            return self._vocabulary.sample_name().title()
        return make_name_part(kind, choice(self._name_locales) if draw < 0.8 else None)

    def _make_name(self):
        if random() < 0.12:
            return make_full_name()
        forms = ["{first} {last}"] * 5 + ["{last}"] * 4 + ["{first}", "{first} {first} {last}"]
        if self._language in ("es", "pt"):
            particle = choice(("de", "de la", "del") if self._language == "es" else ("de", "da", "dos", "do"))
            forms += ["{first} {last} {last}", f"{{first}} {{last}} {particle} {{last}}"]
            forms += ["{first} {last} {generation}"] * (self._language == "pt")
        name = self._expand(choice(forms))
        if self._language in ("de", "nb") and random() < 0.07:
            return name + "s"  # the genitive
        return name.upper() if random() < 0.04 else name

    def make_text(self):
        """Return one to three sentences with label marks."""
        sentences = []
        for _ in range(choice((1, 1, 1, 2, 3))):
            templates = choices(_CLAUSE_TEMPLATES, cum_weights=_CLAUSE_WEIGHTS, k=randint(1, 7))
            clauses = (self._expand(template) + choice(("",) * 8 + (",",)) for template in templates)
            sentence = re.sub(r"[ ,]+([,.])", r"\1", " ".join(clauses)).strip(" ,.")
            if random() < 0.1:
                sentence = choice(("«{}»", "„{}“", "- {}", "({})")).format(sentence)
            sentence = re.sub(r"^(\W*)(\w)", lambda match: match[1] + match[2].upper(), sentence)
            sentences.append(sentence + choice((".", ".", ".", ".", "!", "?", ":", "")))
        text, draw = choice((" ", " ", "\n")).join(sentences), random()
        return text.upper() if draw < 0.025 else text.lower() if draw < 0.06 else text
