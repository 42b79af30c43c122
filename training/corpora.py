"""The labelled corpora as text with label marks, and their augmentation with other names."""

import re
from random import choice, randint, random

import polars as pl

from hushlake.pii.text import lexicon
from hushlake.pii.text.tagger import ADDRESS, OTHER, PERSON, THING
from training.slots import SLOTS
from training.splits import load_splits
from training.values import ADDRESS_OR_THING, UNKNOWN, make_full_name, make_name_part, mark_span

# Per corpus: how many copies are used unchanged, and how many with other names.
_COPY_COUNTS = {
    "tab_train": (1, 1),
    "abcd_train": (0, 1),  # it has only ten customer names
    "restaurants8k_train": (1, 1),
    "broad_twitter": (3, 1),
    "wnut17_train": (3, 1),
    "wikigold": (3, 2),
    "meddocan_train": (1, 1),
}
# Labels by a span's `type`, or else by its publisher's label `orig`. Other spans are OTHER.
_LABELS = {"PERSON": PERSON, "ADDRESS": ADDRESS, "LOCATION": THING, "ORG": THING}
_ORIGINAL_LABELS = {
    "full_address": ADDRESS,
    **dict.fromkeys(
        ("PER", "PERSON", "username", "security_answer", "FAMILIARES_SUJETO_ASISTENCIA"), UNKNOWN
    ),
    **dict.fromkeys(("TERRITORIO", "PAIS", "city", "zip_code"), ADDRESS_OR_THING),
    **dict.fromkeys(("ORG", "LOC", "MISC", "product", "creative-work", "HOSPITAL", "INSTITUCION"), THING),
}
_TITLES = re.compile(r"(?i)(?:(?:mrs?|ms|miss|dr|sir|lord|lady|judge|justice|professor|president)\b\.? )*")
_BRANDS = re.compile(r"(?i)calvin.kle\w+|tommy.hil\w+|michael.ko\w+")  # ABCD's products
_UNLABELLED_NAME = re.compile(r"@ ?\w+|#\w+|\b[^\W\d_]{3,}\b(?: [A-Z][^\W\d_]+)?")


def _replace_name(name):
    """Return a generated name with the casing of `name`, and as many parts."""
    if re.fullmatch(r"(?:\w\.[ -]?)+\w?", name):
        return name
    replacement = make_full_name() if " " in name else make_name_part(choice(("first", "last")))
    return replacement.lower() if name.islower() else replacement.upper() if name.isupper() else replacement


def _mark_unlabelled(text, first_names):
    """Mark handles, hashtags and likely names outside the spans as UNKNOWN: annotators missed some."""

    def mark_match(match):
        if _BRANDS.match(text, match.start()):
            return match[0]
        suspect = match[0][0] in "@#" or match[0].split()[0].lower() in first_names
        return mark_span(UNKNOWN, match[0]) if suspect else match[0]

    return _UNLABELLED_NAME.sub(mark_match, text)


def _select_spans(document):
    """Return disjoint (start, end, label) triples in order. Person and address spans take precedence."""
    text, labels = document["text"], {}
    for span in sorted(document["spans"], key=lambda span: span["type"] in ("PERSON", "ADDRESS")):
        label = _LABELS.get(span["type"], _ORIGINAL_LABELS.get(span["orig"], OTHER))
        start = _TITLES.match(text, span["start"]).end() if label in (PERSON, UNKNOWN) else span["start"]
        labels |= dict.fromkeys(range(start, span["end"]) if label != OTHER else (), label)
    spans = []
    for index in sorted(labels):
        if spans and spans[-1][1:] == [index, labels[index]]:
            spans[-1][1] += 1
        else:
            spans.append([index, index + 1, labels[index]])
    return spans


def _mark_document(document, first_names, augment):
    text, parts, cursor = document["text"], [], 0
    for start, end, label in [*_select_spans(document), (len(text), len(text), OTHER)]:
        between, value = _mark_unlabelled(text[cursor:start], first_names), text[start:end]
        if augment:  # wherever a pronoun can stand, a name can
            between = re.sub(
                r"\b([Hh]e|[Ss]he|him)\b",
                lambda match: SLOTS["who"]() if random() < 0.5 else match[0],
                between,
            )
        if augment and label == PERSON:
            value = _replace_name(value)
        parts += between, mark_span(label, value)
        cursor = end
    text = "".join(parts)
    # Several corpora are tokenised, with a space before punctuation.
    return re.sub(r" (?=[,.!?:;)]|'s\b|n't\b|'[mrvl])|(?<=\() ", "", text) if random() < 0.7 else text


def _split_rows(text):
    """Split a document into rows of a few lines, since cells are shorter than most documents."""
    lines, rows = re.split("\n(?![^\ue000-\ue005]*\ue000)", text), []
    while lines:
        count = choice((1, 1, randint(2, 12)))
        rows.append("\n".join(lines[:count]))
        lines = lines[count:]
    return rows


def load_marked_rows(directory):
    """Return the training splits' rows by corpus."""
    words = pl.read_parquet(lexicon.DATA / "words.parquet")
    is_name = pl.col("entry") & (lexicon.COMMON_FIRST | lexicon.WORD | lexicon.ROLE) == lexicon.COMMON_FIRST
    first_names, rows = set(words.filter(is_name)["word"]), {}
    for stem, (plain_count, augmented_count) in _COPY_COUNTS.items():
        documents = load_splits(directory, stem)[0]
        names = first_names if stem == "abcd_train" else frozenset()  # its agents' names are unlabelled
        rows[stem] = [
            row
            for augment in [False] * plain_count + [True] * augmented_count
            for document in documents
            for row in _split_rows(_mark_document(document, names, augment))
        ]
    # Half of the chats' lines lose the speaker prefix, which most support notes lack.
    rows["abcd_train"] = [
        re.sub(r"(?m)^\w+: ", "", row) if random() < 0.5 else row for row in rows["abcd_train"]
    ]
    return rows
