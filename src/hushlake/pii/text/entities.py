"""Run the tagger, correct its labels, and convert them to spans of names and addresses."""

import numpy as np

from hushlake.jit import kernel, step
from hushlake.pii.text import alphabet as gaps
from hushlake.pii.text import chars, lexicon, scripts, table
from hushlake.pii.text.alphabet import DIGIT, LOWER, UNCASED, UNSPACED, UPPER
from hushlake.pii.text.features import get_role, select_candidates
from hushlake.pii.text.profiles import annotate_tokens, load_profiles
from hushlake.pii.text.tagger import (
    ADDRESS,
    OTHER,
    PERSON,
    RECALL_BIASES,
    THING,
    decode_labels,
    load_model,
    score_candidates,
)
from hushlake.pii.text.tokens import (
    BEFORE,
    CAPITAL,
    END,
    ENTRY,
    HASH,
    INDEX_MASK,
    MIX,
    SHAPE,
    START,
    Array,
    TokenizedText,
)

_MAX_COUNTRY_LENGTH = 10  # tokens
_MAX_PROPAGATED_NAMES = 32  # per row
_BREAKS = gaps.QUOTE | gaps.ASSIGN | gaps.OPEN | gaps.CLOSE | gaps.DIVIDER | gaps.AT


@step
def _is_country(tokens: Array, first: int, last: int, entries: Array) -> bool:
    key = 0
    for index in range(first, last + 1):
        key = key * MIX + tokens[index, HASH]
    return bool(entries[table.find_slot(entries, (key << 32) >> 32), 1] & lexicon.COUNTRY)


@step
def _is_country_span(tokens: Array, first: int, last: int, entries: Array) -> bool:
    """Whether a span of several tokens is a country, or its whole row is one, even "Jordan"."""
    if last > first and _is_country(tokens, first, last, entries):
        return True
    while tokens[first - 1, SHAPE] and last - first < _MAX_COUNTRY_LENGTH:
        first -= 1
    while tokens[last + 1, SHAPE] and last - first < _MAX_COUNTRY_LENGTH:
        last += 1
    return last - first < _MAX_COUNTRY_LENGTH and _is_country(tokens, first, last, entries)


@step
def _is_plausible_name(symbols: Array, tokens: Array, first: int, last: int) -> bool:
    """Reject one letter, a word such as "XMLSec", and a fragment of base64 that holds no common name."""
    shape, start = tokens[first, SHAPE], tokens[first, START]
    fragment = not tokens[first, BEFORE] and not (tokens[first - 1, SHAPE] | shape) & UNSPACED
    fragment |= (
        not tokens[last + 1, BEFORE] and not (tokens[last, SHAPE] | tokens[last + 1, SHAPE]) & UNSPACED
    )
    for index in range(first, last + 1):
        fragment &= not tokens[index, ENTRY] & lexicon.COMMON
    if fragment or last > first or shape & (UNCASED | UNSPACED):
        return not fragment
    acronym = (
        shape & LOWER
        and chars.UPPER_A <= symbols[start + 1] <= chars.UPPER_Z
        and not tokens[first, ENTRY] & lexicon.LAST
    )
    return tokens[first, END] - start > 1 and not (acronym or shape & DIGIT)


@step
def _is_plausible_address(tokens: Array, first: int, last: int) -> bool:
    """Require a word that can name a street or a town: codes and numbers alone are no address."""
    numbered = needs_number = False
    for index in range(first, last + 1):
        shape, entry = tokens[index, SHAPE], tokens[index, ENTRY]
        length = 0 if shape & DIGIT else tokens[index, END] - tokens[index, START]
        # A unit of one unspaced character, such as 호, is also a syllable of many names and words.
        is_unit = get_role(entry) == lexicon.UNIT and not shape & UNSPACED
        if is_unit or get_role(entry) == lexicon.STREET or shape == CAPITAL | UPPER | LOWER:
            return True
        if shape & (UNCASED | UNSPACED):  # one word without case is no address, but two may be
            if shape & UNCASED and index > first and tokens[index, BEFORE] & gaps.SPACE:
                return True
            needs_number = True
        elif length > 7 or entry & (lexicon.LOCATION | lexicon.COMMON_WORD) == lexicon.LOCATION:
            return True
        numbered |= shape & DIGIT != 0
        needs_number |= entry & lexicon.LOCATION != 0 or (
            numbered and length > 3 and entry & lexicon.LAST != 0
        )
    return numbered and needs_number


@step
def _is_common_uncased_word(tokens: Array, index: int) -> bool:
    listed = tokens[index, ENTRY] & (lexicon.FOREIGN | lexicon.NAME)
    return bool(tokens[index, SHAPE] == UNCASED and listed == lexicon.FOREIGN)


@kernel
def _drop_implausible(
    symbols: Array, tokens: Array, candidates: Array, labels: Array, entries: Array
) -> None:
    """Relabel as OTHER each span that is a country, or lacks the form of a name or an address."""
    span_start = 0
    for row in range(len(candidates)):
        label, first, last = labels[row], candidates[span_start], candidates[row]
        if row + 1 < len(candidates) and candidates[row + 1] == last + 1 and labels[row + 1] == label:
            continue
        if label != OTHER and label != THING:
            if label == PERSON:
                plausible = _is_plausible_name(symbols, tokens, first, last)
            else:
                plausible = _is_plausible_address(tokens, first, last)
            dropped = not plausible or _is_country_span(tokens, first, last, entries)
            for member in range(span_start, row + 1):
                if dropped or (label == PERSON and _is_common_uncased_word(tokens, candidates[member])):
                    labels[member] = OTHER
        span_start = row + 1


@step
def _is_name_part(tokens: Array, index: int, neighbour: int, kind: int) -> bool:
    """Return whether token `index` is only a name of `kind`, one space from a `neighbour` of its shape."""
    is_name = tokens[index, ENTRY] & (kind | lexicon.WORD | lexicon.ROLE) == kind
    is_alike = tokens[index, SHAPE] == tokens[neighbour, SHAPE]
    return bool(is_name & is_alike & (tokens[max(index, neighbour), BEFORE] == gaps.SPACE))


@kernel
def _complete_names(tokens: Array, candidates: Array, labels: Array) -> None:
    """Extend a name over a common first name before it, or a common surname after it."""
    for row in range(1, len(candidates)):
        left, right = candidates[row - 1], candidates[row]
        if (left + 1 != right) | ((labels[row - 1] == PERSON) == (labels[row] == PERSON)):
            continue
        if labels[row - 1] == ADDRESS or labels[row] == ADDRESS:
            continue
        if labels[row] == PERSON:
            is_part = _is_name_part(tokens, left, right, lexicon.COMMON_FIRST)
        else:
            is_part = _is_name_part(tokens, right, left, lexicon.COMMON_LAST)
        if is_part:
            labels[row - 1] = labels[row] = PERSON


@step
def _continues_name(candidates: Array, labels: Array, position: int) -> bool:
    """Return whether the candidate at `position` and the token before it are both labelled PERSON."""
    if not 0 < position < len(candidates):
        return False
    is_adjacent = candidates[position - 1] + 1 == candidates[position]
    return bool(is_adjacent & (labels[position - 1] == PERSON) & (labels[position] == PERSON))


@kernel
def _propagate_names(tokens: Array, candidates: Array, labels: Array) -> None:
    """Label each isolated repetition, within a row, of a word that is part of a full name."""
    name_hashes, resume = np.empty(_MAX_PROPAGATED_NAMES, np.int64), 0  # a ring buffer
    for position in range(len(candidates)):
        if position < resume or not _continues_name(candidates, labels, position):
            continue
        row_first = row_last = candidates[position]
        while tokens[np.uint64(row_first - 1), SHAPE]:
            row_first -= 1
        while tokens[np.uint64(row_last + 1), SHAPE]:
            row_last += 1
        first, resume, name_count = position - 1, position - 1, 0
        while first and candidates[first - 1] >= row_first:
            first -= 1
        while resume < len(candidates) and candidates[resume] <= row_last:
            if _continues_name(candidates, labels, resume) | _continues_name(candidates, labels, resume + 1):
                index = candidates[resume]
                is_common = tokens[index, ENTRY] & (lexicon.ROLE | lexicon.COMMON_WORD)
                if not is_common and tokens[index, END] - tokens[index, START] > 2:
                    name_hashes[name_count % _MAX_PROPAGATED_NAMES] = tokens[index, HASH]
                    name_count += 1
            resume += 1
        for slot in range(min(name_count, _MAX_PROPAGATED_NAMES)):
            for member in range(np.uint64(first), np.uint64(resume)):
                index = candidates[member] & INDEX_MASK
                if (tokens[index, HASH] == name_hashes[slot]) & (labels[member] != PERSON):
                    in_phrase = tokens[index + 1, SHAPE] & CAPITAL and tokens[index + 1, BEFORE] <= gaps.SPACE
                    is_proper = tokens[index, SHAPE] & CAPITAL or not tokens[index, ENTRY] & lexicon.WORD
                    if labels[member] != ADDRESS and is_proper and not in_phrase:
                        labels[member] = PERSON


@kernel
def _collect_spans(symbols: Array, tokens: Array, candidates: Array, labels: Array) -> Array:
    """Return rows of start and end in symbols, and label.

    A span stops at quotes, brackets and separators, so that masked JSON and CSV still parse.
    """
    spans = np.empty((len(candidates), 3), np.int64)
    count = 0
    for row in range(len(candidates)):
        index, label = candidates[row], labels[row]
        if label != PERSON and label != ADDRESS:
            continue
        gap, start, end = tokens[index, BEFORE], tokens[index, START], tokens[index, END]
        separate = gap & _BREAKS or (gap & gaps.COMMA and (gap & gaps.APOSTROPHE or gap == gaps.COMMA))
        full_stop = gap == gaps.DOT | gaps.SPACE and tokens[index - 1, END] - tokens[index - 1, START] > 2
        separate = separate or (
            label == PERSON and (full_stop or gap & (gaps.COMMA | gaps.LINE | gaps.SLASH))
        )
        if row and candidates[row - 1] == index - 1 and labels[row - 1] == label and not separate:
            ends_initials = label == PERSON and gap == gaps.DOT and end - start == 1
            spans[count - 1, 1] = end + (ends_initials and symbols[end] == chars.DOT)
        else:
            spans[count, 0], spans[count, 1], spans[count, 2] = start, end, label
            count += 1
    return spans[:count]


def tag_entities(text: TokenizedText, sensitivity: str, unspaced: bool) -> Array:
    """Return the spans of names and addresses. `unspaced` says whether any token has the shape UNSPACED."""
    symbols, tokens, model = text.symbols, text.tokens, load_model()
    annotations = annotate_tokens(tokens, load_profiles())
    candidates = select_candidates(tokens, annotations)
    if not len(candidates):
        return np.empty((0, 3), np.int64)
    scores = score_candidates(
        symbols, tokens, annotations, candidates, model.embeddings, model.output_weights, model.hidden_bias
    )
    bias = round(RECALL_BIASES[sensitivity] / model.scale)
    labels = decode_labels(tokens, annotations, candidates, scores, model.transitions, bias)
    _drop_implausible(symbols, tokens, candidates, labels, lexicon.load_entries())
    if unspaced:
        scripts.drop_clauses(tokens, candidates, labels, scripts.build_cue_table(), lexicon.load_entries())
    _complete_names(tokens, candidates, labels)
    _propagate_names(tokens, candidates, labels)
    return _collect_spans(symbols, tokens, candidates, labels)
