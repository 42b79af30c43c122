"""Train the shipped weights: python -m training.train LABELLED VECTORS CHROMIUM_LOCALES TECHNICAL...

Each argument is a directory. docs/detection.md describes their contents.
"""

import sys
from pathlib import Path
from random import choice

import numpy as np
import polars as pl

from hushlake.pii.detector import Detector
from hushlake.pii.text import features, lexicon, patterns, profiles
from hushlake.pii.text.matching import Matcher
from hushlake.pii.text.tagger import ADDRESS, OTHER, PERSON, THING
from hushlake.pii.text.tokens import BEFORE, CAPITAL, ENTRY, SHAPE, START, get_utf8_buffers, tokenize
from hushlake.pii.text.words import lookup_words
from training import corpora, documents, multilingual, negatives, network, titles, values
from training.slots import SLOTS

DOCUMENT_COUNT, TECHNICAL_LINE_COUNT, TITLE_COUNT = 130_000, 130_000, 30_000
FOREIGN_TEXT_COUNTS = {"de": 22_000, "es": 8000, "pt": 12_000, "nb": 12_000, "fr": 4000, "nl": 4000}
RANDOM_STRING_COUNT = 8000
MIXED_SCRIPT_COUNT = 1500  # per locale
LEXICON_DROPOUT = 0.05  # the share of rare words that are presented as unknown

# For each mark, the bit set of the labels that it allows.
_LABEL_SETS = np.array((1 << OTHER, 1 << PERSON, 1 << ADDRESS, 1 << THING, 15, 1 << ADDRESS | 1 << THING))


def extract_examples(marked_texts):
    """Return each candidate's features, allowed labels and gap kinds, and the bounds of each run."""
    marked = pl.Series(marked_texts)
    data, _ = get_utf8_buffers(marked)
    marks = np.flatnonzero((data[:-2] == 0xEE) & (data[1:-1] == 0x80) & (data[2:] < 0x80 + len(_LABEL_SETS)))
    text = tokenize(*get_utf8_buffers(marked.str.replace_all("[\ue000-\ue005]", "")))
    tokens = text.tokens
    lookup_words(tokens)
    Matcher(patterns.select_patterns(Detector(countries=()))).run(text)
    annotations = profiles.annotate_tokens(tokens, profiles.load_profiles())
    rare = (annotations >> profiles.FREQUENCY_SHIFT & 7 <= 2) & (tokens[:, ENTRY] & lexicon.ROLE == 0)
    dropped = rare & (np.random.default_rng(0).random(len(tokens)) < LEXICON_DROPOUT)
    tokens[dropped, ENTRY] = 0
    annotations[dropped] &= ~profiles.PROFILE_MASK
    candidates = features.select_candidates(tokens, annotations)
    mark_offsets = marks - 3 * np.arange(len(marks))
    latest_mark = np.searchsorted(mark_offsets, text.origin[tokens[:, START].clip(2)], "right")
    labels = np.r_[0, data[marks + 2] - 0x80][latest_mark] * (tokens[:, SHAPE] > 0)
    for name, label in (("name", PERSON), ("address", ADDRESS)):
        coverage = (labels[candidates] == label).sum() / (labels == label).sum()
        print(f"{coverage:.1%} of {name} tokens are candidates")
    # Most sources do not label businesses and products, so a capitalised OTHER may also be a THING.
    capitalised = (labels == OTHER) & (tokens[:, SHAPE] & CAPITAL != 0)
    label_sets = (_LABEL_SETS[labels] | capitalised << THING)[candidates]
    gap_pairs = features.GAP_KIND[np.c_[tokens[candidates, BEFORE], tokens[candidates + 1, BEFORE]]]
    bounds = np.r_[0, np.flatnonzero(np.diff(candidates) > 1) + 1, len(candidates)]
    hashed = features.compute_features(text.symbols, tokens, annotations, candidates)
    return hashed, label_sets, gap_pairs, np.c_[bounds[:-1], bounds[1:]]


def generate_foreign_texts(vector_directory):
    texts = []
    for language, count in FOREIGN_TEXT_COUNTS.items():
        generator = multilingual.Generator(vector_directory, language)
        texts += [generator.make_text() for _ in range(count)]
    return texts


def generate_mixed_script_texts(vector_directory, locale_directory):
    terms, texts = multilingual.Vocabulary(vector_directory, "en"), []
    for locale in ("zh-CN", "zh-TW", "ja", "ko", "th"):
        strings = negatives.read_pak_strings(Path(locale_directory) / f"{locale}.pak")
        texts += [multilingual.make_mixed_script_text(strings, terms) for _ in range(MIXED_SCRIPT_COUNT)]
    return texts


def generate_titles(vector_directory, prose):
    english, *others = (multilingual.Vocabulary(vector_directory, name) for name in ("en", "pt", "es", "fr"))
    vocabularies = [english] * 6 + others
    texts = [titles.make_title(choice(prose), choice(vocabularies)) for _ in range(TITLE_COUNT)]
    texts += [SLOTS["firm"]() for _ in range(TITLE_COUNT // 30)]
    return texts + [titles.make_term_list(english) for _ in range(TITLE_COUNT // 15)]


def collect_texts(labelled_directory, vector_directory, locale_directory, *technical_directories):
    values.set_seed(0)
    real = corpora.load_marked_rows(labelled_directory)
    prose = real["wnut17_train"] + real["broad_twitter"] + real["wikigold"]
    technical = negatives.load_technical_lines(technical_directories, TECHNICAL_LINE_COUNT)
    foreign = negatives.load_foreign_sentences() + negatives.load_interface_strings(locale_directory)
    return [
        *(row for rows in real.values() for row in rows),
        *technical,
        *foreign,
        *(documents.make_document() for _ in range(DOCUMENT_COUNT)),
        # Real text next to generated names and addresses teaches where they end.
        *(
            documents.attach_entity(choice(choice((prose, prose, technical, foreign))))
            for _ in range(DOCUMENT_COUNT // 7)
        ),
        *generate_foreign_texts(vector_directory),
        *generate_mixed_script_texts(vector_directory, locale_directory),
        *generate_titles(vector_directory, prose),
        *(negatives.make_random_string() for _ in range(RANDOM_STRING_COUNT)),
        *negatives.list_lone_words(),
    ]


if __name__ == "__main__":
    network.save_network(*network.fit_network(*extract_examples(collect_texts(*sys.argv[1:]))))
