"""One pass over the tokens that selects the few sites at which the slower Python rules run.

The prefilter may select too much, since each rule validates its own input. It reads only the current row.
"""

import numpy as np
import polars as pl

from hushlake.jit import kernel, step
from hushlake.pii.text import alphabet as gaps
from hushlake.pii.text import chars
from hushlake.pii.text.alphabet import DIGIT, LOWER, UPPER, build_character_table
from hushlake.pii.text.label_terms import (
    BY_MODEL,
    BY_PATTERN,
    NUMBER_WORD,
    PREFIX,
    TERM,
    build_term_table,
    can_have_value,
    get_flags,
    match_phrase,
    match_word_part,
    test_bit,
    to_int64,
)
from hushlake.pii.text.simd import list_nonzero
from hushlake.pii.text.site_kinds import (
    BLOB,
    DICTATION,
    HEX_VALUES,
    LABEL,
    PAYMENT,
    SPLIT_CARD,
    classify_gap,
    classify_long_token,
    is_encoded_text_start,
)
from hushlake.pii.text.tokens import (
    BEFORE,
    CLAIMED,
    EDGES,
    END,
    FNV_PRIME,
    HASH,
    INDEX_MASK,
    SHAPE,
    START,
    TAIL,
    Array,
    TokenizedText,
    get_utf8_buffers,
    tokenize,
)

# An escape or a break in the layout has one of these marks in a gap, or one of these symbols at its end.
_ESCAPE_MARKS = gaps.PLUS | gaps.LINE | gaps.OPEN
_ENDS_ESCAPE_GAP = np.array([chr(code) in "&#?%=@\\" for code in range(256)])
_IS_GROUP_SEPARATOR = np.array([chr(code) in "./+*=_" for code in range(256)])
_GROUP_SEPARATORS = ~(gaps.ASSIGN | gaps.OPEN | gaps.QUOTE | gaps.UNDERSCORE)
_MIN_BLOB_LENGTH = 12  # symbols
_MIN_BINARY_BLOB_LENGTH, _MIN_CARD_LENGTH = 24, 15  # symbols
# A dictated value has three number words, or four single characters, or six short groups.
_DICTATION_THRESHOLD, _WORD_WEIGHT, _CHARACTER_WEIGHT, _GROUP_WEIGHT = 12, 4, 3, 2
_PROSE_GAP = gaps.SPACE | gaps.COMMA | gaps.DOT
_AND, _THEN = map(int.from_bytes, (b"and", b"then"))


def select_sites(text: TokenizedText, data: Array, findings: Array, is_exact: Array) -> Array:
    """Return rows of kind, start and end in symbols.

    `findings` are rows of start, end and source. `is_exact` tells, by source, if a span is a whole value.
    """
    return _select_sites(*text, data, findings, is_exact, *build_term_table(), build_character_table())


def contains_label_term(texts: pl.Series) -> Array:
    """For each text, whether it contains a term that would label a value after it."""
    data, offsets = get_utf8_buffers(texts + ": 123")
    text = tokenize(data, offsets)
    sites = select_sites(text, data, np.empty((0, 3), np.int64), np.empty(0, np.bool_))
    result = np.zeros(len(texts), np.bool_)
    result[offsets.searchsorted(text.origin[sites[sites[:, 0] == LABEL, 1]], "right") - 1] = True
    return result


@step
def _can_be_partial(symbols: Array, start: int, end: int) -> bool:
    """Whether a prefix or a check character may belong to the finding: "CL 1234567", "1234567-K"."""
    has_prefix = (
        symbols[start - 1] in (chars.SPACE, chars.HYPHEN)
        and chars.UPPER_A <= symbols[start - 2] <= chars.UPPER_Z
        and (symbols[start - 3] == chars.SPACE or symbols[start - 4] == chars.SPACE)
    )
    has_suffix = (
        symbols[end] == chars.SPACE
        and chars.ZERO <= symbols[end + 1] <= chars.UPPER_Z
        and symbols[end + 2] <= chars.UPPER_Z
    )
    has_suffix |= _IS_GROUP_SEPARATOR[symbols[end]] and chars.ZERO <= symbols[end + 1] <= chars.NINE
    return bool(
        has_prefix or has_suffix or symbols[end] == chars.HYPHEN or symbols[end] == chars.OPEN_PARENTHESIS
    )


@step
def _has_site_layout(tokens: Array, index: int) -> bool:
    """Return whether the shape, length or gaps of token `index` can start a site. There is no branch."""
    shape, gap, next_gap = tokens[index, SHAPE], tokens[index, BEFORE], tokens[index + 1, BEFORE]
    length = tokens[index, END] - tokens[index, START]
    previous_length = tokens[index - 1, END] - tokens[index - 1, START]
    next_length = tokens[index + 1, END] - tokens[index + 1, START]
    # The later parts of a time or an IP address that a pattern has claimed need no rule.
    is_inner = (shape & CLAIMED != 0) & ((gap == gaps.DOT) | (gap == gaps.ASSIGN)) & (length <= 3)
    is_candidate = (shape == 0) | (shape & DIGIT != 0) & ~is_inner | (length >= _MIN_BLOB_LENGTH)
    is_candidate |= (next_gap & gaps.MARK != 0) | (length > 6) & (gap & gaps.QUOTE != 0)
    is_candidate |= (gap & _ESCAPE_MARKS != 0) | (gap == 0) | (next_gap == 0)
    is_spelled = (length <= 2) & ~is_inner & ((next_length == length) | (previous_length == length))
    return is_candidate | is_spelled  # type: ignore[no-any-return]


@kernel
def _list_candidates(symbols: Array, tokens: Array, bitmaps: Array) -> Array:
    """Return the indices of all tokens except plain words. No branch depends on the text."""
    flags = np.zeros(len(tokens), np.uint8)
    for index in range(len(tokens) - EDGES - 1):
        flags[index + EDGES] = _has_site_layout(tokens, index + EDGES)
    term_bitmap, prefix_bitmap = bitmaps[0], bitmaps[1]
    for index in range(len(tokens) - EDGES - 1):
        key = tokens[index + EDGES, HASH]
        previous_symbol = symbols[np.uint32(tokens[index + EDGES, START] - 1)]
        next_symbol = symbols[np.uint32(tokens[index + EDGES + 1, START])]
        is_term = test_bit(term_bitmap, key) | test_bit(
            prefix_bitmap, (key ^ (next_symbol | chars.CASE_BIT)) * FNV_PRIME
        )
        flags[index + EDGES] |= is_term | (next_symbol >= chars.NON_ASCII) | _ENDS_ESCAPE_GAP[previous_symbol]
    return list_nonzero(flags)


@kernel
def _select_sites(
    symbols: Array,
    origin: Array,
    tokens: Array,
    data: Array,
    findings: Array,
    is_exact: Array,
    terms: Array,
    bitmaps: Array,
    characters: Array,
) -> Array:
    """Return rows of kind, start and end. Invariant: an edge resets all state, so rows are independent."""
    candidates = _list_candidates(symbols, tokens, bitmaps)
    sites = np.empty((len(candidates), 3), np.int64)
    coverage = np.zeros(len(symbols), np.uint8)
    for row in range(len(findings) - 1, -1, -1):
        start, end = findings[row, 0], findings[row, 1]
        is_complete = is_exact[findings[row, 2]] and not _can_be_partial(symbols, start, end)
        level = BY_PATTERN if is_complete else BY_MODEL
        for position in range(start, end):
            coverage[np.uint64(position)] = level
    count = kinds = run_start = dictation_score = digit_count = label_end = 0
    row_start, previous, prefix_bitmap = 2, 0, bitmaps[1]
    for candidate in candidates:
        index = candidate & INDEX_MASK
        if index > previous + 1:
            skipped_word = tokens[previous + 1, TAIL] if index == previous + 2 else 0
            dictation_score, digit_count = 0, digit_count * (skipped_word in (_AND, _THEN))
        previous = index
        shape, gap = tokens[index, SHAPE] & ~CLAIMED, tokens[index, BEFORE]
        start, end = tokens[index, START] & INDEX_MASK, tokens[index, END] & INDEX_MASK
        key = to_int64(tokens[index, HASH])
        flags = get_flags(terms, key) if (shape > DIGIT) & test_bit(prefix_bitmap, key) else 0
        run_start = start if gap else run_start
        if not shape:
            if kinds:
                sites[count, 0], sites[count, 1], sites[count, 2] = kinds, row_start, start
                count += 1
            kinds, dictation_score, digit_count, row_start = 0, 0, 0, start + 1
            continue
        if (gap & _ESCAPE_MARKS != 0) | _ENDS_ESCAPE_GAP[symbols[np.uint64(start - 1)]]:
            gap_start = to_int64(tokens[index - 1, END]) + (tokens[index - 1, SHAPE] == 0)
            kinds |= classify_gap(symbols, gap_start, start, end)
        if end - run_start >= _MIN_BLOB_LENGTH:
            if start - run_start < _MIN_BLOB_LENGTH and is_encoded_text_start(
                symbols, run_start + (symbols[run_start - 1] == chars.BACKSLASH)
            ):
                kinds |= BLOB
            if (
                end - run_start >= _MIN_BINARY_BLOB_LENGTH
                and shape & (UPPER | LOWER | DIGIT) == UPPER | LOWER | DIGIT
            ):
                kinds |= BLOB  # compressed or partly binary
            if shape & DIGIT:
                kinds |= classify_long_token(symbols, tokens, index)

        is_uncovered = coverage[np.uint64(start)] < BY_PATTERN
        weight = (
            _WORD_WEIGHT
            if flags & NUMBER_WORD
            else _CHARACTER_WEIGHT * ((end - start == 1) & (symbols[np.uint64(start)] < chars.NON_ASCII))
        )
        if shape & DIGIT:
            weight = max(weight, _GROUP_WEIGHT * (end - start <= 4))
            digit_count *= ((gap != gaps.DOT) | (symbols[start - 2] == chars.DOT)) & (
                gap & ~_GROUP_SEPARATORS == 0
            )
            digit_count = (
                digit_count + end - start
                if (shape == DIGIT) & (is_uncovered | (end - start <= _MIN_CARD_LENGTH))
                else 0
            )
            is_split = is_uncovered or gap & gaps.LINE != 0
            if is_split and digit_count >= _MIN_CARD_LENGTH and digit_count > end - start:
                kinds |= SPLIT_CARD
            if symbols[start - 1] == chars.ASTERISK and (
                symbols[end] == chars.EQUALS or symbols[end] == chars.CARET or end - start > 11
            ):
                kinds |= PAYMENT  # track data with a truncated card number
        else:
            digit_count *= tokens[index, TAIL] in (_AND, _THEN)
            weight = max(
                weight,
                _GROUP_WEIGHT
                * ((end - start == 2) & (dictation_score > 0) & (HEX_VALUES[symbols[start]] > 0)),
            )
        is_continued = (gap & ~(_PROSE_GAP | gaps.HYPHEN | gaps.LINE) == 0) & (gap != gaps.DOT)
        dictation_score = (dictation_score * is_continued + weight) * (weight > 0)
        if (
            dictation_score >= _DICTATION_THRESHOLD - _GROUP_WEIGHT * (flags & NUMBER_WORD != 0)
        ) & is_uncovered:
            kinds |= DICTATION | BLOB * (end - start == 2)

        if index <= label_end or shape == DIGIT:
            continue
        last, has_acronym = index, shape & LOWER != 0 and symbols[start + 1] < chars.A  # DBPassword
        if flags == PREFIX and chars.NUMBER_SIGN in (
            symbols[end],
            symbols[end + (symbols[end] == chars.SPACE)],
        ):  # "#" means "no"
            key = ((to_int64(tokens[index, HASH]) ^ chars.N) * FNV_PRIME & 0xFFFFFFFF ^ chars.O) * FNV_PRIME
            flags = get_flags(terms, key)
        elif flags & PREFIX:
            # Most prefixes are short words, such as "in". The next symbol usually rules a term out.
            symbol = symbols[np.uint64(tokens[index + 1, START])]
            if symbol >= chars.NON_ASCII or get_flags(
                terms, (to_int64(tokens[index, HASH]) ^ (symbol | chars.CASE_BIT)) * FNV_PRIME
            ):
                flags, last = match_phrase(symbols, origin, tokens, data, terms, characters, index, flags)
        elif (
            not flags
            and end - start > 3
            and (
                symbols[end - 1] <= chars.NINE < symbols[end - 2]
                if shape & DIGIT
                else end - start > 11 or has_acronym
            )
        ):
            flags = match_word_part(symbols, origin, data, terms, characters, start, end)
        if flags & TERM and can_have_value(symbols, tokens, index, last, to_int64(flags), coverage):
            sites[count, 0], sites[count, 1], sites[count, 2] = LABEL, start, tokens[last, END]
            count, label_end = count + 1, last
    return sites[:count]
