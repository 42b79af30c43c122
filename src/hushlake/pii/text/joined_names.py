"""Names that are joined into a file's name, a path or a login: cv_maria_lopez.pdf, MariaLopez, mlopez84."""

import numpy as np

from hushlake.jit import inline, kernel, shared_step, step
from hushlake.pii.text import alphabet as gaps
from hushlake.pii.text import chars
from hushlake.pii.text.alphabet import DIGIT, LOWER, UPPER
from hushlake.pii.text.labels import DOCUMENT, HOST, IS_PERSON, IS_USERNAME, OWNED, SYSTEM
from hushlake.pii.text.lexicon import (
    COMMON,
    COMMON_FIRST,
    COMMON_LAST,
    COMMON_WORD,
    COUNTRY,
    FIRST,
    FOREIGN,
    LAST,
    LOCATION,
    NAME,
    PROPER,
    ROLE,
    WORD,
)
from hushlake.pii.text.markers import lookup_flags
from hushlake.pii.text.tokens import (
    BEFORE,
    CAPITAL,
    CLAIMED,
    END,
    ENTRY,
    FNV_BASIS,
    FNV_PRIME,
    HASH,
    LABELS,
    MIX,
    SHAPE,
    START,
    Array,
)

LIKELY, CERTAIN = 1, 2  # the confidence that a word is a login made of names
_MIN_LOGIN_LENGTH, _MAX_LOGIN_LENGTH, _MAX_LOGIN_DIGITS = 4, 22, 4
_MAX_SUFFIX_TOKENS = 8
_NOT_A_NAME = -9  # lower than any other part's score can offset


@step
def is_identifier_gap(gap: int) -> bool:
    """Whether a gap lies within one identifier."""
    return gap & ~(gaps.UNDERSCORE | gaps.HYPHEN | gaps.DOT | gaps.PLUS) == 0


@shared_step
def _lookup_substring(symbols: Array, start: int, end: int, entries: Array) -> int:
    """Return the lexicon entry of the ASCII letters in symbols[start:end]."""
    key = FNV_BASIS
    for index in range(start, end):
        key = (key ^ (symbols[index] | chars.CASE_BIT)) * FNV_PRIME & 0xFFFFFFFF
    return lookup_flags(entries, key)


@shared_step
def score_login(symbols: Array, tokens: Array, index: int, entries: Array) -> int:
    """Return CERTAIN, LIKELY or 0: whether token `index` is an initial or a name, a name, and any digits."""
    start, end = int(np.int64(tokens[index, START])), int(np.int64(tokens[index, END]))
    while end > start and symbols[end - 1] <= chars.NINE:
        end -= 1
    if (
        not _MIN_LOGIN_LENGTH <= end - start <= _MAX_LOGIN_LENGTH
        or tokens[index, END] - end > _MAX_LOGIN_DIGITS
    ):
        return 0
    entry = _lookup_substring(symbols, start, end, entries)
    if entry & (WORD | NAME | FOREIGN | LOCATION | ROLE):
        return LIKELY if entry & NAME and not entry & (WORD | ROLE) else 0
    score = 0
    for cut in range(start + 1, end):
        head = FIRST | COMMON_FIRST if cut == start + 1 else _lookup_substring(symbols, start, cut, entries)
        if not head & NAME or cut == start + 2:
            continue
        tail = _lookup_substring(symbols, cut, end, entries)
        if cut == end - 1:
            score = max(score, LIKELY if head & FIRST and not head & WORD else 0)
        elif (head & FIRST and tail & LAST) or (head & LAST and tail & FIRST):
            words = (head & WORD != 0) + (tail & WORD != 0) + (cut == start + 1)
            common = head & COMMON and tail & COMMON and end - cut >= 4 + (cut == start + 1)
            proper = (
                tail & PROPER
                and not tail & COMMON_WORD
                and (cut > start + 1 or tail & FOREIGN or end - cut > 5)
            )
            usual = cut > start + 3 and head & COMMON_FIRST and tail & COMMON_LAST
            is_certain = common and (
                words == 0 or (words == 1 and (usual or (proper and head & COMMON_FIRST)))
            )
            score = max(score, CERTAIN if is_certain else LIKELY if words < 2 or tail & COMMON_LAST else 0)
    return score


@inline
def _read_suffix_flags(tokens: Array, index: int) -> int:
    """Return the HOST, DOCUMENT and OWNED flags of the tokens from `index` to the end of its identifier."""
    flags = 0
    for ahead in range(index + 1, index + 1 + _MAX_SUFFIX_TOKENS):
        if not tokens[ahead, SHAPE] or not is_identifier_gap(tokens[ahead, BEFORE]):
            break
        flags |= tokens[ahead, LABELS] & (
            HOST | DOCUMENT | OWNED if tokens[ahead, BEFORE] == gaps.DOT else OWNED
        )
    return flags


@shared_step
def _score_name_part(tokens: Array, index: int, kind: int, common: int) -> int:
    """Score token `index` as a first or last name (`kind`): at most 3, and negative if it cannot be one."""
    entry, length = tokens[index, ENTRY], tokens[index, END] - tokens[index, START]
    if tokens[index, SHAPE] & (DIGIT | CLAIMED) or tokens[index, LABELS] & SYSTEM or entry & COUNTRY:
        return 1 if entry & common and entry & PROPER and not tokens[index, SHAPE] & CLAIMED else _NOT_A_NAME
    if length == 1:
        return 0 if kind == FIRST and tokens[index, SHAPE] & CAPITAL else _NOT_A_NAME
    if not entry & kind:
        return 0 if length > 4 and not entry & (WORD | FOREIGN | LOCATION | ROLE) else _NOT_A_NAME
    if entry & ROLE and not entry & common:
        return _NOT_A_NAME
    weight = 1 + (entry & common != 0) + (entry & (WORD | ROLE) == 0) - (entry & COMMON_WORD != 0)
    return weight - (length == 2) - (length < 4 and not entry & common)  # type: ignore[no-any-return]


@step
def _is_joined_to_id(tokens: Array, index: int) -> bool:
    """Whether a word and a number of three or more digits make up an identifier: 1042_lopez, lopez-1042."""
    for number, first in ((index - 1, index - 1), (index + 1, index)):
        is_number = tokens[number, SHAPE] == DIGIT and tokens[number, END] - tokens[number, START] > 2
        is_joined = tokens[first + 1, BEFORE] in (gaps.UNDERSCORE, gaps.HYPHEN)
        if (
            is_number
            and is_joined
            and not (is_identifier_gap(tokens[first, BEFORE]) or is_identifier_gap(tokens[first + 2, BEFORE]))
        ):
            return True
    return False


@inline
def _match_name(symbols: Array, tokens: Array, index: int, marks: int, entries: Array) -> int:
    """Return the number of tokens from `index` that form a name."""
    entry, gap = tokens[index, ENTRY], tokens[index + 1, BEFORE]
    # Airlines, cards and hospital systems write SMITH/JOHN and SMITH^JOHN.
    capitals = (
        not (tokens[index, SHAPE] | tokens[index + 1, SHAPE]) & LOWER and tokens[index + 1, SHAPE] & UPPER
    )
    coded = (
        capitals
        and gap in (gaps.SLASH, gaps.MARK)
        and symbols[tokens[index, END]] in (chars.SLASH, chars.CARET)
    )
    if tokens[index + 1, SHAPE] and (is_identifier_gap(gap) or coded):
        forwards = _score_name_part(tokens, index, FIRST, COMMON_FIRST) + _score_name_part(
            tokens, index + 1, LAST, COMMON_LAST
        )
        backwards = _score_name_part(tokens, index, LAST, COMMON_LAST) + _score_name_part(
            tokens, index + 1, FIRST, COMMON_FIRST
        )
        # Two hyphenated surnames are a company name, unless a file or device suffix follows.
        bare = gap == gaps.HYPHEN and entry & LAST and not entry & COMMON_FIRST and not marks
        is_location = lookup_flags(entries, MIX * tokens[index, HASH] + tokens[index + 1, HASH]) & LOCATION
        owned = marks and not gap and not entry & WORD  # RhysBanks.jpg, but not amber_glass.jpg
        min_score = (2 if marks & DOCUMENT or owned else 4) + (bare != 0)
        if max(forwards, backwards - (not coded)) >= min_score and not is_location:
            more = tokens[index + 2, BEFORE] == gap and tokens[index + 2, SHAPE]
            return 3 if more and _score_name_part(tokens, index + 2, LAST, COMMON_LAST) >= 2 else 2
    start, end = int(np.int64(tokens[index, START])), int(np.int64(tokens[index, END]))
    if (
        marks & OWNED
        and symbols[end - 1] | chars.CASE_BIT == chars.S
        and tokens[index + 1, BEFORE] == gaps.HYPHEN
    ):  # johns-macbook
        entry = _lookup_substring(symbols, start, end - 1, entries) & ~(
            WORD * (tokens[index + 1, LABELS] & OWNED != 0)
        )
    if _is_joined_to_id(tokens, index) and entry & COMMON and not entry & (COMMON_WORD | COUNTRY | ROLE):
        return int(end - start > 3 and (entry & PROPER != 0 or not entry & WORD))
    lone = entry & (COMMON_FIRST if marks & OWNED else COMMON) and not entry & (WORD | COUNTRY | ROLE)
    return 1 if marks and lone and end - start > 3 else 0


@kernel
def find_joined_names(symbols: Array, tokens: Array, labels: Array, entries: Array, sites: Array) -> None:
    """Overwrite each row of `sites` whose token starts a joined name or a login with its start, end and
    source.
    """
    for row in range(len(sites)):
        index = sites[row, 0]
        shape, start, marks = tokens[index, SHAPE], tokens[index, START], _read_suffix_flags(tokens, index)
        if marks & HOST:
            continue
        length, source = _match_name(symbols, tokens, index, marks, entries), IS_PERSON
        if (
            not length
            and not tokens[index, ENTRY] & (WORD | NAME)
            and shape & (UPPER | LOWER) != UPPER | LOWER
        ):
            domain = (symbols[start - 1] == chars.BACKSLASH) & (
                tokens[index - 1, SHAPE] == CAPITAL | UPPER
            )  # CORP\jsmith
            min_score = LIKELY if domain | (tokens[index + 1, BEFORE] == gaps.AT) else CERTAIN
            length, source = int(score_login(symbols, tokens, index, entries) >= min_score), IS_USERNAME
        if length:
            sites[row, 0], sites[row, 1], sites[row, 2] = start, tokens[index + length - 1, END], source
