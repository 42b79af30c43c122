"""Select the tokens that the tagger scores, and compute their hashed features."""

import numpy as np

from hushlake.jit import inline, kernel, step
from hushlake.pii.text import alphabet as gaps
from hushlake.pii.text import lexicon, profiles
from hushlake.pii.text.alphabet import DIGIT, LOWER, UNCASED, UNSPACED, UPPER
from hushlake.pii.text.profiles import get_case, get_frequency, get_person_score
from hushlake.pii.text.simd import FEATURE_COUNT, list_nonzero
from hushlake.pii.text.tokens import (
    BEFORE,
    CAPITAL,
    CLAIMED,
    END,
    ENTRY,
    HASH,
    INDEX_MASK,
    SHAPE,
    START,
    TAIL,
    Array,
)

HASH_BITS, GAP_KIND_COUNT = 17, 20

# Grades of a token: never a candidate, only near a street word, beside a candidate, or always.
_EXCLUDED, _UNLIKELY, _ADJACENT, _LIKELY = range(-1, 3)
_LIKELY_REACH, _STREET_REACH = 5, 3
_STREET_TOKENS_BEFORE, _STREET_TOKENS_AFTER = 5, 8
_SINGLE_SPACE = 1  # a gap kind
_CASE_MASK = 63  # the bits of a form that are the token's shape
_RARE_FREQUENCY = 4  # a less frequent word also has affix features
_MAX_WORD_LENGTH, _MAX_NUMBER_LENGTH = 30, 7  # characters


def _classify_gaps() -> Array:
    """Map each set of gap marks to a kind: one of a few exact sets, else its highest-priority mark."""
    sets = np.arange(1 << 16)
    exact = (0, gaps.SPACE, gaps.DOT, gaps.HYPHEN, gaps.APOSTROPHE, gaps.COMMA, gaps.UNDERSCORE, gaps.PLUS)
    quotes = gaps.QUOTE | gaps.APOSTROPHE
    by_priority = (
        *(gaps.ASSIGN, gaps.LINE, quotes, gaps.DIVIDER, gaps.OPEN | gaps.CLOSE),
        *(gaps.COMMA, gaps.AT, gaps.SLASH, gaps.DOT, gaps.HYPHEN),
    )
    tests = [sets == marks for marks in exact] + [(sets & gaps.COMMA != 0) & (sets & quotes != 0)]
    tests += [sets & marks != 0 for marks in by_priority]
    return np.select(tests, list(range(len(tests))), len(tests)).astype(np.uint8)


GAP_KIND = _classify_gaps()


@inline
def get_role(entry: int) -> int:
    return entry >> lexicon.ROLE_SHIFT & lexicon.ROLE_MASK


@step
def _grade_lower_case(tokens: Array, index: int, profile: int) -> int:
    entry, length = tokens[index, ENTRY], tokens[index, END] - tokens[index, START]
    frequency, case, role = get_frequency(profile), get_case(profile), get_role(entry)
    is_first_name = (entry & lexicon.COMMON_FIRST != 0) & ((case > 0) | (frequency < 6))
    is_ordinary = (frequency >= 4) & (case <= 2)
    can_join = (entry & lexicon.COMMON != 0) | (role >= lexicon.PARTICLE) & (role <= lexicon.UNIT)
    is_name = (entry & (lexicon.FIRST | lexicon.COMMON_LAST) != 0) | (entry & lexicon.NAME != 0) & (case >= 3)
    is_name |= (get_person_score(profile) >= 4) & (case >= 4)
    is_street = (tokens[index + 1, SHAPE] == DIGIT) & (tokens[index + 1, BEFORE] == gaps.SPACE)
    is_street &= (length > 6) & (entry & lexicon.WORD == 0)
    if is_first_name | ~is_ordinary & (is_name & (length > 2) | is_street):
        return _LIKELY
    return _UNLIKELY if is_ordinary & ~can_join else _ADJACENT


@step
def _grade_capitalised(tokens: Array, index: int, profile: int) -> int:
    entry, is_frequent, person_score = (
        tokens[index, ENTRY],
        get_frequency(profile) >= 3,
        get_person_score(profile),
    )
    is_ordinary = (person_score <= 1) & (get_case(profile) <= 2) & (entry & lexicon.COMMON == 0)
    is_impersonal = (person_score == 0) & (entry & lexicon.NAME == 0)
    is_numbered = (tokens[index - 1, SHAPE] | tokens[index + 1, SHAPE]) & (DIGIT | CLAIMED) == DIGIT
    return _ADJACENT if is_frequent & (is_ordinary | is_impersonal & ~is_numbered) else _LIKELY


@step
def _grade_token(tokens: Array, index: int, profile: int) -> int:
    """Return the grade of token `index`. A later rule overrides an earlier one.

    Every column is read unconditionally, so that the compiler can vectorise the calling loop.
    """
    shape, entry, gap = tokens[index, SHAPE], tokens[index, ENTRY], tokens[index, BEFORE]
    role, previous_role = get_role(entry), get_role(tokens[index - 1, ENTRY])
    length, is_capital = tokens[index, END] - tokens[index, START], shape & CAPITAL != 0
    grades = _grade_capitalised(tokens, index, profile), _grade_lower_case(tokens, index, profile)
    grade = grades[0] if is_capital else grades[1]
    follows_cue = (previous_role >= lexicon.TITLE) & (previous_role <= lexicon.GREETING)
    if follows_cue | (shape & (UNCASED | UNSPACED) != 0):
        grade = _LIKELY
    if (role == lexicon.FUNCTION) | (role == lexicon.TECHNICAL) | (role == lexicon.CALENDAR):
        grade = (_LIKELY if entry & lexicon.COMMON_FIRST else _ADJACENT) if is_capital else _UNLIKELY
    if is_capital & (length == 1) & (tokens[index + 1, BEFORE] & gaps.DOT != 0):
        grade = _LIKELY  # an initial
    if shape & DIGIT:
        grade = _ADJACENT if (length <= _MAX_NUMBER_LENGTH) & (gap != gaps.DOT) else _UNLIKELY
    if is_capital & (role == lexicon.STREET):
        grade = _LIKELY
    return _EXCLUDED if (shape == 0) | (shape & CLAIMED != 0) | (length > _MAX_WORD_LENGTH) else grade


@step
def _reach_around_street(tokens: Array, index: int, reach: Array) -> None:
    """Make candidates of the tokens around the street or unit word at `index`, if one of them is a number."""
    first = last = index
    is_numbered = False
    while first > index - _STREET_TOKENS_BEFORE and tokens[first - 1, SHAPE]:
        first -= 1
        is_numbered |= tokens[first, SHAPE] & (DIGIT | CLAIMED) == DIGIT
    while last < index + _STREET_TOKENS_AFTER and tokens[last + 1, SHAPE]:
        last += 1
        is_numbered |= (
            tokens[last, SHAPE] & (DIGIT | CLAIMED) == DIGIT and last < index + _STREET_TOKENS_AFTER - 1
        )
    for neighbour in range(first, last + 1 if is_numbered else first):
        reach[neighbour] = _STREET_REACH


@kernel
def select_candidates(tokens: Array, annotations: Array) -> Array:
    """Return the indices of likely words, of plausible neighbours, and of all tokens near a street word.

    A token is a candidate if its reach is positive. Reach spreads only over _ADJACENT tokens, and not across
    ":" or "=". It decreases by 1 per token forwards, and then by 2 per token backwards.
    """
    count = len(tokens)
    grades, is_street, reach = np.zeros(count, np.int8), np.zeros(count, np.uint8), np.zeros(count, np.int8)
    for index in range(count - 2):
        grades[index + 1] = _grade_token(tokens, index + 1, annotations[index + 1])
    for index in range(count):
        role = get_role(tokens[index, ENTRY])
        is_street[index] = ((role == lexicon.STREET) | (role == lexicon.UNIT)) & (grades[index] != _EXCLUDED)
    for index in list_nonzero(is_street):
        _reach_around_street(tokens, index, reach)
    forward_decay, backward_decay = np.empty(count, np.int8), np.empty(count, np.int8)
    for index in range(count - 1):
        grade, before, after = grades[index], tokens[index, BEFORE], tokens[index + 1, BEFORE]
        reach[index] = max(reach[index] * (grade != _EXCLUDED), _LIKELY_REACH * (grade == _LIKELY))
        forward_decay[index] = 1 if (grade == _ADJACENT) & (before & gaps.ASSIGN == 0) else _LIKELY_REACH
        backward_decay[index] = 2 if (grade == _ADJACENT) & (after & gaps.ASSIGN == 0) else _LIKELY_REACH
    carried = 0
    for index in range(count - 1):
        reach[index] = carried = max(reach[index], carried - forward_decay[index])
    for distance in range(count - 1):
        mirrored = np.uint64(count - 2 - distance)
        reach[mirrored] = carried = max(reach[mirrored], carried - backward_decay[mirrored])
    return list_nonzero(reach.view(np.uint8))


# Columns of a token's descriptor.
_FORM, _LISTS, _IDENTITY, _ROLE, _CLUSTER, _SCORES, _SUFFIX, _GAP = range(8)
WINDOW_SHAPE = 8, 8  # a ring buffer of descriptors, indexed by `index & 7`
NO_CANDIDATE = -3
_HASH_MULTIPLIER = 0x1E3779B97F4A7C15


@step
def _describe_token(tokens: Array, index: int, profile: int, window: Array) -> None:
    """Write a token's descriptor to the ring buffer `window`. A rare word's identity is its form."""
    shape, entry, slot = int(np.int64(tokens[index, SHAPE])), int(np.int64(tokens[index, ENTRY])), index & 7
    length = tokens[index, END] - tokens[index, START]
    if shape & CLAIMED:
        shape, entry, length = CLAIMED, 0, 0
    if shape & DIGIT:
        form = shape | min(length, 8) << 7
    else:
        form = shape | (length if shape & (UPPER | LOWER) != UPPER | LOWER and length < 4 else 0) << 7
    first = 2 if entry & lexicon.COMMON_FIRST else entry & lexicon.FIRST
    last = 2 if entry & lexicon.COMMON_LAST else entry >> 2 & 1
    role = get_role(entry)
    # Frequent names have no identity, so that the model cannot memorise those of the training set.
    frequent = get_frequency(profile) >= 5 and (get_case(profile) < 5 or get_person_score(profile) < 4)
    known = entry & lexicon.COMMON_WORD or role or frequent or shape == UNSPACED
    known = known or (shape == UNCASED and entry & lexicon.FOREIGN)
    window[slot, _FORM], window[slot, _ROLE] = form, role
    window[slot, _LISTS] = first | last << 2 | (entry & lexicon.WORD) | (entry & lexicon.LOCATION) >> 2
    window[slot, _IDENTITY] = tokens[index, HASH] & 0xFFFFFFFF if known else form << 8 | first
    window[slot, _CLUSTER] = entry >> lexicon.CLUSTER_SHIFT
    window[slot, _SCORES] = (profile & profiles.PROFILE_MASK) >> profiles.CASE_SHIFT << 1 | (
        profile & profiles.LANGUAGE_MASK != 0
    )
    window[slot, _SUFFIX] = 0 if shape & (DIGIT | CLAIMED) else tokens[index, TAIL] & 0xFFFFFFFF
    window[slot, _GAP] = GAP_KIND[tokens[index, BEFORE]]


@step
def _hash_feature(column: int, value: int) -> int:
    # Unsigned, because signed overflow is undefined in compiled code.
    salted = np.uint64(value) * np.uint64(FEATURE_COUNT) + np.uint64(column)
    return salted * np.uint64(_HASH_MULTIPLIER) >> np.uint64(64 - HASH_BITS)  # type: ignore[return-value]


@step
def _hash_features(
    symbols: Array, tokens: Array, index: int, annotation: int, window: Array, features: Array
) -> None:
    """Write the hashed features of the token at `index`, whose neighbours `window` describes.

    Each feature is a conjunction: its fields are concatenated as bits. Any change requires retraining.
    """
    left2, left, own = window[(index - 2) & 7], window[(index - 1) & 7], window[index & 7]
    right, right2 = window[(index + 1) & 7], window[(index + 2) & 7]
    form, before, after = own[_FORM], own[_GAP], right[_GAP]
    case, left_case, right_case = form & _CASE_MASK, left[_FORM] & _CASE_MASK, right[_FORM] & _CASE_MASK
    earlier = left[_GAP] if left[_FORM] else 0  # otherwise it belongs to the previous row
    left_gaps, right_gaps = earlier << 5 | before, right2[_GAP] << 5 | after
    start = tokens[index, START] & INDEX_MASK
    language, frequency = annotation >> profiles.BLOCK_SHIFT & 7, get_frequency(annotation)
    length = min(tokens[index, END] - start, 14)
    prefix = int(np.int64(symbols[start]) << 16 | np.int64(symbols[start + 1]) << 8)
    prefix = 0 if form & DIGIT or length < 3 else prefix | symbols[start + 2] | 0x202020
    # Separate assignments, because numba compiles a loop over a tuple to a branch per item.
    # The token itself.
    features[0] = _hash_feature(0, (form << 5 | before) << 5 | after)
    features[1] = _hash_feature(1, own[_IDENTITY] << 6 | case)
    features[2] = _hash_feature(2, (tokens[index, ENTRY] & lexicon.KINDS) << 6 | case)
    features[3] = _hash_feature(3, own[_CLUSTER] << 6 | case)
    features[4] = _hash_feature(4, own[_SCORES] << 6 | case)
    features[5] = _hash_feature(
        5, (((annotation & 7) << 3 | language) << 3 | get_person_score(annotation)) << 6 | case
    )
    features[6] = _hash_feature(6, ((frequency << 3 | get_case(annotation)) << 3 | language) << 6 | case)
    features[7] = _hash_feature(
        7, ((own[_LISTS] << 3 | get_person_score(annotation)) << 3 | frequency) << 6 | case
    )
    features[8] = _hash_feature(8, own[_SUFFIX] & 0xFFFFFF)
    features[9] = _hash_feature(9, own[_SUFFIX] if frequency < _RARE_FREQUENCY else 0)
    features[10] = _hash_feature(10, prefix if frequency < _RARE_FREQUENCY else 0)
    features[11] = _hash_feature(11, ((length << 1 | (frequency < 2)) << 3 | language) << 6 | case)
    features[12] = _hash_feature(
        12, (annotation >> profiles.STYLE_SHIFT << 6 | case) << 2 | (left_case == 0) << 1 | (right_case == 0)
    )
    features[13] = _hash_feature(13, (own[_ROLE] << 5 | before) << 5 | after)
    # Its neighbours, and the gaps between them.
    features[14] = _hash_feature(14, left[_IDENTITY] << 5 | before)
    features[15] = _hash_feature(15, right[_IDENTITY] << 5 | after)
    features[16] = _hash_feature(16, left[_IDENTITY] << 1 | (case & CAPITAL != 0))
    features[17] = _hash_feature(17, left2[_IDENTITY])
    features[18] = _hash_feature(18, right2[_IDENTITY])
    features[19] = _hash_feature(
        19,
        ((left[_FORM] << 11 | form) << 11 | right[_FORM]) << 2
        | (before == _SINGLE_SPACE) << 1
        | (after == _SINGLE_SPACE),
    )
    features[20] = _hash_feature(20, (left[_LISTS] << 11 | left[_FORM]) << 5 | before)
    features[21] = _hash_feature(21, (right[_LISTS] << 11 | right[_FORM]) << 5 | after)
    features[22] = _hash_feature(22, (left[_SCORES] << 6 | left_case) << 1 | (before == _SINGLE_SPACE))
    features[23] = _hash_feature(23, (right[_SCORES] << 6 | right_case) << 1 | (after == _SINGLE_SPACE))
    features[24] = _hash_feature(24, (left[_CLUSTER] << 6 | left_case) << 1 | (before == _SINGLE_SPACE))
    features[25] = _hash_feature(25, (right[_CLUSTER] << 6 | right_case) << 1 | (after == _SINGLE_SPACE))
    features[26] = _hash_feature(26, (left2[_ROLE] << 5 | left[_ROLE]) << 10 | left_gaps)
    features[27] = _hash_feature(27, (right2[_ROLE] << 5 | right[_ROLE]) << 10 | right_gaps)
    features[28] = _hash_feature(
        28, ((left2[_FORM] << 6 | left_case) << 3 | left2[_SCORES] >> 4 & 7) << 5 | earlier
    )
    features[29] = _hash_feature(
        29, ((right2[_FORM] << 6 | right_case) << 3 | right2[_SCORES] >> 4 & 7) << 5 | right2[_GAP]
    )
    features[30] = _hash_feature(30, np.int64(tokens[index, BEFORE]) << 16 | tokens[index + 1, BEFORE])
    lists = (left[_LISTS] << 6 | own[_LISTS]) << 6 | right[_LISTS]
    capitals = (left_case & CAPITAL) << 2 | (case & CAPITAL) << 1 | right_case & CAPITAL
    features[31] = _hash_feature(
        31, (lists << 8 | capitals) << 2 | (before == _SINGLE_SPACE) << 1 | (after == _SINGLE_SPACE)
    )


@step
def write_features(
    symbols: Array,
    tokens: Array,
    annotations: Array,
    index: int,
    previous_index: int,
    window: Array,
    features: Array,
) -> None:
    """Write the FEATURE_COUNT embedding indices of token `index`, from it and the two tokens on each side.

    `window` holds the descriptors from the call for `previous_index`, which is NO_CANDIDATE at first.
    """
    for signed_index in range(max(previous_index + 3, index - 2), index + 3):
        neighbour = signed_index & INDEX_MASK
        _describe_token(tokens, neighbour, annotations[neighbour], window)
    _hash_features(symbols, tokens, index, np.int64(annotations[index]), window, features)  # type: ignore[arg-type]


@kernel
def compute_features(symbols: Array, tokens: Array, annotations: Array, candidates: Array) -> Array:
    """Return a row of embedding indices for each of `candidates`, for training."""
    features, window = np.empty((len(candidates), FEATURE_COUNT), np.uint32), np.empty(WINDOW_SHAPE, np.int64)
    for row in range(len(candidates)):
        previous_index = candidates[row - 1] if row else NO_CANDIDATE
        write_features(symbols, tokens, annotations, candidates[row], previous_index, window, features[row])
    return features
