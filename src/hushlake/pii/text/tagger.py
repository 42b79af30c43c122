"""Label names and addresses with a conditional random field whose scores come from a small network.

A candidate's hidden layer is the sum of its features' embeddings after a ReLU. All arithmetic is on
integers, so the labels are the same on every platform.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from hushlake.jit import kernel, prefetch, step
from hushlake.pii.text import lexicon
from hushlake.pii.text.alphabet import COMMA, DOT, LOWER, UPPER
from hushlake.pii.text.features import GAP_KIND, NO_CANDIDATE, WINDOW_SHAPE, write_features
from hushlake.pii.text.profiles import GERMAN, LANGUAGE_MASK, get_case, get_person_score, is_heading, is_prose
from hushlake.pii.text.simd import FEATURE_COUNT, HIDDEN_SIZE, LABEL_COUNT, score_row
from hushlake.pii.text.tokens import BEFORE, CAPITAL, END, ENTRY, INDEX_MASK, SHAPE, START, Array

# THING is a business, product or place. It is not masked, but as a label it ties "Reagan" to "Airport".
OTHER, PERSON, ADDRESS, THING = range(4)

# Log-odds added to PERSON, by sensitivity, as a false negative is the worse error. ADDRESS gets a third.
RECALL_BIASES = {"low": 0.0, "normal": 2.75, "high": 4.5}

_PIPELINE_DEPTH, _TOKEN_PREFETCH_DISTANCE = 4, 12  # candidates
_SYMBOL_PREFETCH_DISTANCE = 256
_IMPOSSIBLE = -(1 << 40)


class Model(NamedTuple):
    embeddings: Array  # feature, hidden unit
    output_weights: Array  # label, hidden unit
    transitions: Array  # gap kind, previous label, label
    hidden_bias: int
    scale: float  # log-odds per unit of score


@cache
def load_model() -> Model:
    with np.load(lexicon.DATA / "weights.npz") as stored:
        lexicon.check_version(int(stored["version"]))
        return Model(
            stored["embeddings"],
            np.ascontiguousarray(stored["output_weights"].T),
            stored["transitions"],
            int(stored["hidden_bias"]),
            float(stored["scale"]),
        )


@kernel
def score_candidates(
    symbols: Array,
    tokens: Array,
    annotations: Array,
    candidates: Array,
    embeddings: Array,
    output_weights: Array,
    hidden_bias: int,
) -> Array:
    """Return each candidate's score for each label.

    Scoring lags _PIPELINE_DEPTH - 1 candidates behind hashing, so that the embeddings can be prefetched.
    """
    scores = np.empty((len(candidates), LABEL_COUNT), np.int32)
    features, window = np.empty((_PIPELINE_DEPTH, FEATURE_COUNT), np.uint32), np.empty(WINDOW_SHAPE, np.int64)
    previous_index = NO_CANDIDATE
    for row in range(len(candidates) + _PIPELINE_DEPTH - 1):
        if row < len(candidates):
            index, slot = candidates[row] & INDEX_MASK, row % _PIPELINE_DEPTH
            upcoming = candidates[min(row + _TOKEN_PREFETCH_DISTANCE, len(candidates) - 1)]
            for column in range(ENTRY + 1):
                prefetch(tokens, column * len(tokens) + upcoming)
            prefetch(annotations, upcoming)
            prefetch(symbols, np.int64(tokens[index, START]) + _SYMBOL_PREFETCH_DISTANCE)
            write_features(symbols, tokens, annotations, index, previous_index, window, features[slot])
            previous_index = index
            for column in range(FEATURE_COUNT):
                prefetch(embeddings, HIDDEN_SIZE * np.int64(features[slot, column]))
        scored = row - (_PIPELINE_DEPTH - 1)
        if scored >= 0:
            other, person, address, thing = score_row(
                features, scored % _PIPELINE_DEPTH, embeddings, output_weights, hidden_bias
            )
            scores[scored, OTHER], scores[scored, PERSON] = other, person
            scores[scored, ADDRESS], scores[scored, THING] = address, thing
    return scores


@step
def _maximize_path(
    transitions: Array, gap: int, label: int, other: int, person: int, address: int, thing: int
) -> int:
    """Return four times the best score on reaching `label`, plus the previous label of that path."""
    return max(  # type: ignore[no-any-return]
        (other + transitions[gap, OTHER, label]) * 4 + OTHER,
        (person + transitions[gap, PERSON, label]) * 4 + PERSON,
        (address + transitions[gap, ADDRESS, label]) * 4 + ADDRESS,
        (thing + transitions[gap, THING, label]) * 4 + THING,
    )


@step
def _scale_bias(bias: int, tokens: Array, index: int, annotation: int) -> int:
    """Return the multiple of `bias` for token `index`, which is larger where the tagger misses more names."""
    shape, entry = tokens[index, SHAPE], tokens[index, ENTRY]
    person_score, is_word = get_person_score(annotation), entry & lexicon.WORD != 0
    is_german_noun = (annotation & LANGUAGE_MASK == GERMAN) & (person_score == 0)
    is_proper = (annotation & LANGUAGE_MASK == 0) | (get_case(annotation) >= 4) & ~is_german_noun
    is_proper &= tokens[index, BEFORE] != DOT  # a member access, as in t.Errorf
    is_proper |= entry & lexicon.COMMON_FIRST != 0
    is_title_case = shape == CAPITAL | UPPER | LOWER
    is_code = (shape & LOWER == 0) & (tokens[index, END] - tokens[index, START] <= 3)  # BOB is a currency
    is_listed_name = is_proper & ~is_code & (entry & lexicon.NAME != 0)
    percent = is_title_case * (100 if is_proper else 33) + 67 * (~is_title_case & is_listed_name)
    in_prose = is_prose(annotation)
    is_list_item = (tokens[index, BEFORE] & COMMA != 0) & (tokens[index - 1, SHAPE] & CAPITAL != 0)
    percent += 60 * (in_prose & (person_score >= 4) & ~is_list_item)
    percent += 55 * (in_prose & (shape == LOWER) & is_proper & ~is_word)  # a nickname in a chat
    # Every word of a heading is capitalised, but a cell that holds a full name looks the same.
    percent -= 55 * (is_heading(annotation) & is_word & (entry & lexicon.COMMON == 0))
    is_alone = (tokens[index - 1, SHAPE] | tokens[index + 1, SHAPE]) == 0
    percent -= 150 * (is_alone & (shape == LOWER) & (entry & lexicon.COMMON_WORD != 0))  # a category: "young"
    return bias * percent // 100  # type: ignore[no-any-return]


@kernel
def decode_labels(
    tokens: Array, annotations: Array, candidates: Array, scores: Array, transitions: Array, bias: int
) -> Array:
    """Return the Viterbi path through each run of adjacent candidates. The tokens around a run are OTHER."""
    backpointers = np.empty(len(candidates), np.uint8)  # two bits per label
    labels = np.empty(len(candidates), np.uint8)
    run_start = 0
    other, person, address, thing = 0, _IMPOSSIBLE, _IMPOSSIBLE, _IMPOSSIBLE
    for row in range(len(candidates)):
        index = candidates[row] & INDEX_MASK
        gap = GAP_KIND[tokens[index, BEFORE]]
        to_other = _maximize_path(transitions, gap, OTHER, other, person, address, thing)
        to_person = _maximize_path(transitions, gap, PERSON, other, person, address, thing)
        to_address = _maximize_path(transitions, gap, ADDRESS, other, person, address, thing)
        to_thing = _maximize_path(transitions, gap, THING, other, person, address, thing)
        backpointers[row] = to_other & 3 | (to_person & 3) << 2 | (to_address & 3) << 4 | (to_thing & 3) << 6
        person_bias = _scale_bias(bias, tokens, index, annotations[index])
        other, thing = (to_other >> 2) + scores[row, OTHER], (to_thing >> 2) + scores[row, THING]
        person = (to_person >> 2) + scores[row, PERSON] + person_bias
        address = (to_address >> 2) + scores[row, ADDRESS] + bias // 3
        if row + 1 == len(candidates) or candidates[row + 1] > index + 1:
            gap = GAP_KIND[tokens[index + 1, BEFORE]]
            label = _maximize_path(transitions, gap, OTHER, other, person, address, thing) & 3
            for member in range(row, run_start - 1, -1):
                labels[member] = label
                label = backpointers[member] >> 2 * label & 3
            run_start, other, person, address, thing = row + 1, 0, _IMPOSSIBLE, _IMPOSSIBLE, _IMPOSSIBLE
    return labels
