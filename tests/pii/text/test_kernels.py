"""Compare each kernel with a reference implementation."""

import itertools
import json
import random
import re
import sys
from urllib.parse import quote

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from hushlake.pii.detector import Detector
from hushlake.pii.text import automaton, find, lexicon, simd, table, tokens
from hushlake.pii.text.finder import get_finder
from hushlake.pii.text.matching import Matcher
from hushlake.pii.text.patterns import Pattern
from hushlake.pii.text.words import lookup_words
from tests.pii.text.marked import mark_findings


def tokenize_texts(*texts):
    return tokens.tokenize(*tokens.get_utf8_buffers(pl.Series(texts)))


@given(st.text("abcXYZ019 .-é", max_size=30))
def test_tokens_are_runs_of_letters_and_digits_cut_at_camel_case(text):
    token_rows = tokenize_texts(text).tokens[2:-2]
    expected = re.findall(r"[A-Z]*[a-zé]*(?:\d[^\W_]*)?", text)
    assert [text[start - 2 : end - 2] for start, end in token_rows[:, :2]] == [
        word for word in expected if word
    ]


@given(st.text('aZ9 é中"+@', min_size=1, max_size=12))
def test_escaped_text_reads_as_the_text(text):
    expected = tokenize_texts(text).tokens[:, : tokens.ENTRY]
    for escaped in (quote(text), json.dumps(text)[1:-1]):
        assert np.array_equal(tokenize_texts(escaped).tokens[:, : tokens.ENTRY], expected)


@given(st.dictionaries(st.integers(-(2**31), 2**31 - 1), st.integers(1, 99)), st.lists(st.integers(-9, 9)))
def test_hash_table_matches_dict(items, absent):
    rows = np.array([(key, 0) for key in (*items, *absent)], np.int32).reshape(-1, 2)
    table.lookup_rows(table.build(np.array(list(items)), np.array(list(items.values()))), rows, 0, 1)
    assert rows[:, 1].tolist() == [items.get(key, 0) for key in (*items, *absent)]


@given(st.binary(max_size=200))
def test_list_nonzero_matches_numpy(raw):
    flags = np.frombuffer(raw, np.uint8) & 0x81
    assert np.array_equal(simd.list_nonzero(flags), np.flatnonzero(flags))


def test_word_cache_matches_the_lexicon_after_evictions():
    words = pl.read_parquet(lexicon.DATA / "words.parquet").filter(pl.col("word").str.contains("^[a-z]+$"))
    for seed in range(2):
        sample = words.sample(150_000, with_replacement=True, seed=seed)
        token_rows = tokenize_texts(" ".join(sample["word"])).tokens
        lookup_words(token_rows)
        assert np.array_equal(token_rows[2:-2, tokens.ENTRY], sample["entry"])


REGEXES = [r"1(?:a|b2)*", r"(?i:A)\d{2,3}b?", r"[^a\s]2+(?:ab){1,2}", r"(?:1|a){0,2}2\w"]


@given(st.lists(st.text("12ab", min_size=1, max_size=5), min_size=50, max_size=50))
def test_automaton_agrees_with_re_even_when_it_must_grow(words):
    matcher = Matcher([Pattern("T", "", regex) for regex in REGEXES])
    matcher._idle.append(automaton.allocate_states(len(REGEXES), 4))
    text = tokenize_texts(*words)
    cold_hits = matcher.run(text)
    assert np.array_equal(matcher.run(text), cold_hits)  # now that transitions are cached, starts are dropped
    findings = {int(text.origin[start]): source // 2 for start, _, source in cold_hits}
    for word, offset in zip(words, itertools.accumulate(map(len, words), initial=0), strict=False):
        first = next((number for number, regex in enumerate(REGEXES) if re.fullmatch(regex, word)), None)
        assert findings.get(offset) == first, word


def test_every_national_pattern_compiles_into_the_one_automaton():
    detector = Detector()
    named = {detector.known_types[code] for code in get_finder(detector).types if code >= 0}
    assert named == set(detector.known_types)


PIECES = [
    "Ann Lee",
    "phone",
    "4155552671",
    "dob,",
    "1980-01-02",
    "12 Elm Road",
    "\\",
    "%",
    "é",
    "\0",
    "😀",
    "+",
    "a@b.co",
    " ",
]


def test_findings_are_independent_of_other_rows():
    pick = random.Random(0)
    texts = [None, *PIECES, *(" ".join(pick.choices(PIECES, k=pick.randint(0, 4))) for _ in range(200))]
    alone = {text: [row[1:] for row in find(pl.Series([text], dtype=pl.String)).rows()] for text in texts}
    column = pick.choices(texts, k=20_000)
    expected = [(row, *finding) for row, text in enumerate(column) for finding in alone[text]]
    assert find(pl.Series(["x", *column])[1:]).rows() == expected


def test_parallel_chunks_keep_all_findings():
    texts = pl.Series([f"né {row} kim{row}@example.com" if row % 3 else None for row in range(60_000)])
    switch_interval = sys.getswitchinterval()
    findings = find(pl.concat([texts[:7], texts[7:]], rechunk=False)).filter(pl.col("type") == "EMAIL")
    assert sys.getswitchinterval() == switch_interval
    assert findings["row"].to_list() == [row for row in range(60_000) if row % 3]
    assert findings["end"].equals(texts.drop_nulls().str.len_chars().cast(pl.Int64))


def test_long_repetitive_cells_are_read_to_their_end():
    for unit in ("1", "1 ", "1-", "a.", "a@", "+", "%4", "\\n", "A ", "f:", "eyJaaaaaaaaaaaa-", "pass "):
        assert mark_findings(unit * (200_000 // len(unit)) + " ; kim@example.com").endswith(
            "⟦EMAIL kim@example.com⟧"
        )
