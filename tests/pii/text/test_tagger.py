"""The tagger's kernels against reference implementations."""

import itertools
import random
from functools import cache

import numpy as np
import polars as pl
import pytest

from hushlake.pii.text import chinese, features, profiles, simd, table, tagger, tokens
from hushlake.pii.text.words import lookup_words


def split_tokens(*texts):
    token_rows = tokens.tokenize(*tokens.get_utf8_buffers(pl.Series(texts))).tokens
    lookup_words(token_rows)
    return token_rows


@pytest.mark.parametrize("extreme", [None, 127, -127])
def test_simd_scores_equal_the_matrix_form(extreme):
    generator = np.random.default_rng(0)
    text = tokens.tokenize(*tokens.get_utf8_buffers(pl.Series(["Ann Lee, 12 Elm Road", "we met Bo there"])))
    lookup_words(text.tokens)
    annotations = profiles.annotate_tokens(text.tokens, profiles.load_profiles())
    inputs = text.symbols, text.tokens, annotations, features.select_candidates(text.tokens, annotations)
    embeddings = generator.integers(-127, 128, (1 << features.HASH_BITS, simd.HIDDEN_SIZE), np.int8)
    embeddings[:] = extreme or embeddings
    weights = generator.integers(-300, 300, (simd.LABEL_COUNT, simd.HIDDEN_SIZE), np.int32)
    sums = embeddings[features.compute_features(*inputs)].sum(1, dtype=int)
    assert len(sums) > 5
    assert np.array_equal(
        tagger.score_candidates(*inputs, embeddings, weights, 10), np.maximum(sums + 10, 0) @ weights.T
    )


def test_viterbi_path_has_the_highest_score():
    token_rows = split_tokens("Ann Lee, 12 Elm Road")
    annotations = profiles.annotate_tokens(token_rows, profiles.load_profiles())
    candidates = features.select_candidates(token_rows, annotations)
    assert candidates.tolist() == [2, 3, 4, 5, 6]
    gaps = features.GAP_KIND[token_rows[2:8, tokens.BEFORE]]
    for generator in map(np.random.default_rng, range(10)):
        scores = generator.integers(-900, 900, (5, 4), np.int32)
        transitions = generator.integers(-500, 500, (features.GAP_KIND_COUNT, 4, 4), np.int32)
        totals = {
            path: scores[range(5), path].sum() + transitions[gaps, (0, *path), (*path, 0)].sum()
            for path in itertools.product(range(4), repeat=5)
        }
        best = tagger.decode_labels(token_rows, annotations, candidates, scores, transitions, 0)
        assert totals[tuple(best)] == max(totals.values())


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("We could not reach them yesterday", "en"),
        ("Wir haben leider niemanden erreicht", "de"),
        ("No hemos podido hablar con ellos", "es"),
        ("Não conseguimos falar com eles ontem", "pt"),
        ("Vi fikk ikke tak i dem", "nb"),
        ("Nous ne pouvons pas les joindre", "fr"),
        ("Wij konden hen niet bereiken", "nl"),
        ("Zxqv 4711", ""),
    ],
)
def test_row_language_is_independent_of_other_rows(text, language):
    token_rows = split_tokens(text, "und nicht auch oder " * 100, text)
    annotations = profiles.annotate_tokens(token_rows, profiles.load_profiles())
    languages = annotations[[2, -3]] >> profiles.BLOCK_SHIFT & profiles.LANGUAGE_MASK
    assert [profiles.LANGUAGES[index] for index in languages] == [language, language]


def compute_lowest_cost(text):
    """Return the lowest cost of a segmentation of `text`, by recursion over every segment."""
    characters, words = chinese.load_model()
    costs = [characters[ord(character) - chinese.FIRST_HAN].tolist() for character in text]

    def get_value(start, end):
        row = np.array([[tokens.hash_phrases(pl.Series([text[start:end]]))[0], 0]], np.int32)
        table.lookup_rows(words, row, 0, 1)
        return int(row[0, 1])

    def list_name_costs(start, end):
        first, *rest = costs[start:end]
        if (cost := get_value(start, end) >> 8 & 255) not in (0, chinese.MAX_COST):
            yield cost
        if not rest:
            if end + 2 <= len(text) and get_value(end, end + 2) & chinese.FOLLOWS_FAMILY_NAME:
                yield chinese._FAMILY_ONLY_COST + first[chinese.FAMILY]
            return
        middle = sum(row[chinese.FOREIGN_MIDDLE] for row in rest[:-1])
        yield (
            chinese._FOREIGN_NAME_COST
            + first[chinese.FOREIGN_FIRST]
            + middle
            + rest[-1][chinese.FOREIGN_LAST]
        )
        cost = first[chinese.FAMILY] + rest[-1][chinese.GIVEN_LAST]
        if len(rest) == 1:
            yield chinese._SHORT_NAME_COST + cost
        if len(rest) == 2:
            yield chinese._LONG_NAME_COST + cost + rest[0][chinese.GIVEN_FIRST]

    @cache
    def complete_path(start, previous):
        if start == len(text):
            return -chinese._BOUNDARY_BONUS * (previous == "name")
        totals = []
        for end in range(start + 1, min(start + chinese.MAX_WORD_LENGTH, len(text)) + 1):
            if value := get_value(start, end):
                bonus = chinese._CUE_BONUS * bool(previous == "name" and value & chinese.FOLLOWS_NAME)
                state = "cue" if value & chinese.PRECEDES_NAME else "ordinary"
                totals.append((value & 255) - bonus + complete_path(end, state))
            adjustment = {"cue": -chinese._CUE_BONUS, "name": chinese._ADJACENT_NAME_PENALTY}.get(previous, 0)
            totals += [cost + adjustment + complete_path(end, "name") for cost in list_name_costs(start, end)]
        return min(totals)

    return complete_path(0, "ordinary")


def test_chinese_lattice_finds_the_lowest_cost():
    generator, (characters, words) = random.Random(0), chinese.load_model()
    pieces = ["记者", "王", "小明", "说", "先生", "的", "约翰", "斯", "高兴", "李", "今天"]
    for _ in range(25):
        text = "".join(generator.choices(pieces, k=4))
        token_rows = split_tokens(text)
        paths = chinese._segment(
            token_rows, chinese._read_characters(token_rows, characters), characters, words
        )
        assert paths[-1, 0, 0] == compute_lowest_cost(text), text


def test_every_feature_depends_on_the_text():
    rows = [
        "Dr. Amara Okafor lives at 12 Harbour Street, Leeds.",
        "zdravko wrote: ASK xu (or Quorvex)",
        "Bob",
    ]
    text = tokens.tokenize(*tokens.get_utf8_buffers(pl.Series(rows)))
    lookup_words(text.tokens)
    annotations = profiles.annotate_tokens(text.tokens, profiles.load_profiles())
    words = np.flatnonzero(text.tokens[:, tokens.SHAPE])
    indices = features.compute_features(text.symbols, text.tokens, annotations, words)
    is_constant = (indices == indices[0]).all(axis=0)
    assert not is_constant.any()
