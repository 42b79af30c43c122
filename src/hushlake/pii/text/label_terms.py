"""The prefilter's table of label terms, and the kernel steps that match a term and look for its value."""

from functools import cache

import numpy as np

from hushlake.jit import kernel, shared_step, step
from hushlake.pii.headers import list_label_terms, list_words
from hushlake.pii.text import alphabet as gaps
from hushlake.pii.text import chars, cues, table
from hushlake.pii.text.alphabet import DIGIT, GAP, INVISIBLE, LOWER, build_character_table
from hushlake.pii.text.dictation import NUMBER_WORDS
from hushlake.pii.text.tokens import (
    BEFORE,
    CLAIMED,
    END,
    FNV_BASIS,
    FNV_PRIME,
    HASH,
    SHAPE,
    START,
    TAIL,
    Array,
)

# Term table flags. The values of a _NUMERIC_TERM contain digits. Those of a _FIELD_TERM need delimiters,
# and those of an _ANSWER_TERM may also be a whole turn of a conversation. In running text, the value of an
# _AMBIGUOUS term follows it directly.
PREFIX, _NUMERIC_TERM, _FIELD_TERM, _ANSWER_TERM, _AMBIGUOUS, NUMBER_WORD = (1 << bit for bit in range(6))
TERM = _NUMERIC_TERM | _FIELD_TERM | _ANSWER_TERM
_TERM_FLAGS = dict.fromkeys(("ADDRESS", "EMAIL", "USERNAME", "IP", "MAC"), _FIELD_TERM)
_TERM_FLAGS |= dict.fromkeys(("PERSON", "SECRET"), _ANSWER_TERM)
# How a finding covers a symbol. One that is BY_MODEL may be too short, or may be a label.
BY_MODEL, BY_PATTERN = 1, 2

_STRUCTURE = gaps.ASSIGN | gaps.QUOTE | gaps.OPEN | gaps.CLOSE | gaps.DIVIDER
_FIELD_DELIMITERS = gaps.QUOTE | gaps.APOSTROPHE | gaps.ASSIGN | gaps.COMMA
_ENDS_FIELD = np.array([chr(code) in '"<>|\t' for code in range(256)])
_SIMPLE_ASSIGNMENT = gaps.ASSIGN | gaps.SPACE | gaps.LINE
_BITMAP_MASK = (1 << 20) - 1
_MAX_TERM_TOKENS = 9
# Distances in tokens from a label: to its delimiter, to the next turn, and to its value in running text,
# in an answer and in a delimited field.
_MAX_DELIMITER_DISTANCE, _MAX_TURN_DISTANCE = 4, 12
_MAX_TEXT_DISTANCE, _MAX_ANSWER_DISTANCE, _MAX_FIELD_DISTANCE = 9, 30, 150
_IS, _IT, _NO, _NUMBER = map(int.from_bytes, (b"is", b"it", b"no", b"mber"))


@cache
def build_term_table() -> tuple[Array, Array]:
    """Map the hash of each term, and of each prefix of one, to its flags. Spaces in a term are not hashed.

    Also return two bitmaps of hashes, which fit the processor's cache: of the terms, and of all keys.
    """
    terms = [(term, _TERM_FLAGS.get(type, _NUMERIC_TERM)) for type, term in list_label_terms()]
    ambiguous = {*cues.AMBIGUOUS, *list_words("ambiguous")}
    terms = [(term, flags | _AMBIGUOUS * (term in ambiguous)) for term, flags in terms]
    terms += [(word, NUMBER_WORD) for word in NUMBER_WORDS]
    points = np.frombuffer("\n".join(term for term, _ in terms).encode("utf-32-le"), np.int32)
    keys, flags = np.zeros((2, len(points)), np.int64)
    _hash_prefixes(points, np.array([flag for _, flag in terms]), build_character_table(), keys, flags)
    keys, inverse = np.unique(keys, return_inverse=True)
    merged = np.zeros(len(keys), np.int64)
    np.bitwise_or.at(merged, inverse, flags)
    bitmaps = np.zeros((2, _BITMAP_MASK + 1), np.bool_)
    bitmaps[0, keys[merged > PREFIX] & _BITMAP_MASK] = bitmaps[1, keys & _BITMAP_MASK] = True
    return table.build(keys[merged > 0], merged[merged > 0]), np.packbits(bitmaps, axis=1, bitorder="little")


@kernel
def _hash_prefixes(points: Array, term_flags: Array, characters: Array, keys: Array, flags: Array) -> None:
    """Write the hash and flags of each prefix of the terms, which line feeds separate in `points`."""
    key, term = FNV_BASIS, 0
    for index in range(len(points)):
        if points[index] == chars.LINE_FEED:
            key, term = FNV_BASIS, term + 1
            continue
        reading = characters[points[index]]
        if reading >> 16 & 0xFF not in (GAP, INVISIBLE):
            key = (key ^ reading & 0xFFFF) * FNV_PRIME & 0xFFFFFFFF
        is_last = index + 1 == len(points) or points[index + 1] == chars.LINE_FEED
        keys[index], flags[index] = (
            key,
            term_flags[term] if is_last else PREFIX * (term_flags[term] < NUMBER_WORD),
        )


@step
def to_int64(value: int) -> int:
    """Convert to 64 bits, so that each step compiles for one signature."""
    return np.int64(value)  # type: ignore[return-value]


@step
def get_flags(terms: Array, key: int) -> int:
    return terms[table.find_slot(terms, (key << 32) >> 32), 1]  # type: ignore[no-any-return]


@shared_step
def _extend_hash(
    key: int, start: int, end: int, symbols: Array, origin: Array, data: Array, characters: Array
) -> int:
    """Continue a token's hash over symbols[start:end]. A non-ASCII symbol is read from the UTF-8 bytes."""
    for index in range(start, end):
        point, offset = to_int64(symbols[index]), origin[index]
        if point >= chars.NON_ASCII and data[offset] >= 0xE0:
            point = (data[offset] & 15) << 12 | (data[offset + 1] & 63) << 6 | data[offset + 2] & 63
        elif point >= chars.NON_ASCII:
            point = (data[offset] & 31) << 6 | data[offset + 1] & 63
        key = (key ^ characters[point] & 0xFFFF) * FNV_PRIME & 0xFFFFFFFF
    return key


@shared_step
def match_phrase(
    symbols: Array,
    origin: Array,
    tokens: Array,
    data: Array,
    terms: Array,
    characters: Array,
    first: int,
    flags: int,
) -> tuple[int, int]:
    """The flags and the last token of the longest term that starts at token `first`."""
    key, term_flags, last = to_int64(tokens[first, HASH]), to_int64(flags), first
    for index in range(
        first + 1, first + _MAX_TERM_TOKENS if tokens[first, TAIL] != _IT else first
    ):  # "it in" is no ITIN
        if not tokens[index, SHAPE] or tokens[index, BEFORE] & _STRUCTURE:
            break
        start, end = to_int64(tokens[index, START]), to_int64(tokens[index, END])
        key = _extend_hash(key, start, end, symbols, origin, data, characters)
        phrase_flags = to_int64(get_flags(terms, key))
        is_initial = term_flags & TERM and end - start == 1 and symbols[start] < chars.NON_ASCII
        if phrase_flags & TERM and not is_initial:
            term_flags, last = phrase_flags, index
        if not phrase_flags & PREFIX:
            break
    return term_flags, last


@shared_step
def match_word_part(
    symbols: Array, origin: Array, data: Array, terms: Array, characters: Array, start: int, end: int
) -> int:
    """The flags of a term before a digit (cvv2), or at the end of a compound field name (Kundentelefon)."""
    basis, flags = to_int64(FNV_BASIS), to_int64(0)
    if symbols[end - 1] <= chars.NINE:
        return flags | get_flags(
            terms, _extend_hash(basis, start, end - 1, symbols, origin, data, characters)
        )
    if symbols[start] > chars.NINE and (
        symbols[end] != chars.SPACE or symbols[end + 1] == chars.PIPE or symbols[start - 1] > chars.SPACE
    ):
        for cut in range(max(start + 3 - (symbols[start + 1] < chars.A), end - 16), end - 4):
            flags |= get_flags(terms, _extend_hash(basis, cut, end, symbols, origin, data, characters))
    return flags


@shared_step
def can_have_value(symbols: Array, tokens: Array, first: int, last: int, flags: int, coverage: Array) -> bool:
    """Whether the term in tokens[first : last + 1] may label a value that no finding covers yet."""
    is_plural = symbols[tokens[last, END] - 1] == chars.S or symbols[tokens[first, END] - 1] == chars.S
    is_numeric = flags & _NUMERIC_TERM != 0
    is_covered = coverage[tokens[first, START]] != 0
    is_field = (
        tokens[first, BEFORE] & _FIELD_DELIMITERS != 0 and symbols[tokens[first, START] - 1] != chars.SPACE
    )
    has_turn, passed_gaps, next_tail = False, 0, tokens[last + 1, TAIL]
    if is_numeric and tokens[first - 2, TAIL] == _IS and tokens[first - 3, SHAPE] == DIGIT:
        return True  # 417 is the CVV
    if (
        tokens[last + 1, BEFORE] == gaps.SLASH
        and symbols[tokens[last + 1, START]] <= chars.NINE
        and not is_field
    ):
        return False  # a version or a path: Mobile/15E148
    is_remote = flags & _AMBIGUOUS != 0 and tokens[last + 1, SHAPE] == LOWER
    is_remote &= next_tail != _IS and next_tail != _NO and next_tail != _NUMBER
    for index in range(last + 1, last + _MAX_FIELD_DISTANCE):
        gap, shape, distance = tokens[index, BEFORE], tokens[index, SHAPE], index - last
        start, previous_end = tokens[index, START], tokens[index - 1, END]
        mark, level = symbols[previous_end], coverage[start]
        passed_gaps |= gap
        if (
            shape
            and distance <= _MAX_DELIMITER_DISTANCE
            and not passed_gaps & (gaps.COMMA | gaps.DIVIDER | gaps.LINE)
        ):
            if (
                level == BY_PATTERN
                and not (is_plural and is_numeric)
                and not (mark == chars.LESS_THAN and distance < 3)
            ):
                return is_covered and is_numeric
            if level and not is_numeric and not passed_gaps & (gaps.QUOTE | gaps.OPEN | gaps.CLOSE):
                return False
        if distance <= _MAX_DELIMITER_DISTANCE:
            is_field |= _ENDS_FIELD[mark] or (mark == chars.APOSTROPHE and gap != gaps.APOSTROPHE)
            is_field |= gap & gaps.ASSIGN != 0 and (
                flags & _FIELD_TERM == 0 or gap & ~_SIMPLE_ASSIGNMENT != 0
            )
            is_field |= mark == chars.SPACE and symbols[previous_end + 1] == chars.PIPE
        has_turn |= (
            distance <= _MAX_TURN_DISTANCE
            and shape != 0
            and (mark == chars.QUESTION_MARK or gap & (gaps.LINE | gaps.ASSIGN) != 0)
        )
        if not is_numeric:
            if is_field or (has_turn and flags & _ANSWER_TERM and passed_gaps & (gaps.DIVIDER | gaps.LINE)):
                return True
            if distance >= _MAX_TEXT_DISTANCE or not shape:
                return False
        elif not shape:
            return is_field and distance <= 6  # the value may precede its label in a tag or an object
        elif distance > _MAX_TEXT_DISTANCE and not (
            is_field or (has_turn and distance < _MAX_ANSWER_DISTANCE)
        ):
            return False
        elif is_remote and not (is_field or has_turn):
            continue
        elif shape & DIGIT and level < BY_PATTERN and gap != gaps.SLASH:
            has_next_group = (
                tokens[index + 1, SHAPE] & ~CLAIMED == DIGIT
                and not tokens[index + 1, BEFORE] & gaps.UNDERSCORE
            )
            if tokens[index, END] - start >= 3 or (has_next_group and gap != gaps.ASSIGN):
                return True
        elif shape & DIGIT and level and has_turn and not (is_field or is_plural):
            return False
    return False


@step
def test_bit(bitmap: Array, key: int) -> bool:
    return bool(bitmap[(key & _BITMAP_MASK) >> 3] >> (key & 7) & 1)
