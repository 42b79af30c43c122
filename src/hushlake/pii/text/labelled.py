"""Select the tokens at which a password, user name or joined name may start, and run the kernel for each
kind.

A kernel without selected tokens is not called, so most tables do not compile all three.
"""

import numpy as np

from hushlake.jit import kernel, step
from hushlake.pii.text import alphabet as gaps
from hushlake.pii.text import chars, joined_names, logins, passwords
from hushlake.pii.text import labels as said
from hushlake.pii.text.alphabet import DIGIT, LOWER, UPPER
from hushlake.pii.text.lexicon import FOREIGN, FUNCTION, LOCATION, NAME, ROLE, ROLE_SHIFT, WORD
from hushlake.pii.text.markers import FIRST_TOKEN_SHIFT
from hushlake.pii.text.profiles import ENGLISH, LANGUAGE_MASK, get_case
from hushlake.pii.text.simd import list_nonzero
from hushlake.pii.text.tokens import (
    BEFORE,
    CAPITAL,
    CLAIMED,
    END,
    ENTRY,
    LABELS,
    PROFILES,
    SHAPE,
    START,
    Array,
    TokenizedText,
)

# Token flags. A _MENTION or a _RARE_WORD is selected only after a test of its symbols.
_PASSWORD, _LOGIN, _MENTION, _JOINED_NAME, _RARE_WORD = (1 << bit for bit in range(5))

# Each kernel takes rows that hold a token index, and overwrites those that match with start, end and source.
_KERNELS = (passwords.find_passwords, logins.find_logins, joined_names.find_joined_names)


def find_labelled_spans(text: TokenizedText, entries: Array) -> tuple[list[Array], int]:
    """Return arrays of start and end in symbols, and source; and the union of the tokens' shapes."""
    labels, spans = said.build_label_table(), []
    sites = np.empty((len(_KERNELS), len(text.tokens), 3), np.int64)
    *counts, shapes = _select_start_tokens(text.symbols, text.tokens, sites)
    for kernel_index, count in enumerate(counts):
        if count:
            rows = sites[kernel_index, :count]
            _KERNELS[kernel_index](text.symbols, text.tokens, labels, entries, rows)
            spans.append(rows.compress(rows[:, 1] > 0, axis=0))
    return spans, shapes


@step
def _classify_token(tokens: Array, index: int) -> int:
    """Return the flags of token `index` that depend only on token columns, without a branch."""
    shape, entry, gap = tokens[index, SHAPE], tokens[index, ENTRY], tokens[index, BEFORE]
    labels, after = tokens[index, LABELS], tokens[index + 1, BEFORE]
    in_prose = (entry & ROLE == FUNCTION << ROLE_SHIFT) & (labels & said.ACTOR != 0) & (after == gaps.SPACE)
    is_login = (labels >> FIRST_TOKEN_SHIFT & said.LOGINS != 0) & ~in_prose
    is_login |= said.is_log_user_field(tokens, index)
    is_mention = (gap & (gaps.SPACE | gaps.LINE | gaps.OPEN) != 0) & (gap & gaps.AT != 0)
    is_rare, is_cased = entry & (WORD | FOREIGN | ROLE | NAME | LOCATION) == 0, shape & (UPPER | LOWER) != 0
    profile = tokens[index, PROFILES]
    # An ordinary word of another language can look like two names: "belasten".
    is_lone = (profile & LANGUAGE_MASK <= ENGLISH) | (get_case(profile) > 3)
    is_lone &= shape & (UPPER | LOWER) != UPPER | LOWER
    is_name = (entry & NAME != 0) | (tokens[index + 1, LABELS] & said.OWNED != 0)
    is_name |= (shape == CAPITAL | UPPER) & (tokens[index, END] - tokens[index, START] == 1)
    is_joined = (after & (gaps.SPACE | gaps.LINE) == 0) & ((after != gaps.SLASH) | (shape & LOWER == 0))
    is_joined |= ((gap == gaps.UNDERSCORE) | (gap == gaps.HYPHEN)) & (tokens[index - 1, SHAPE] == DIGIT)
    flags = _PASSWORD * (labels >> FIRST_TOKEN_SHIFT & said.PASSWORDS != 0)
    flags |= _LOGIN * is_login | _MENTION * is_mention | _JOINED_NAME * (is_cased & is_name & is_joined)
    flags |= _RARE_WORD * (is_cased & is_rare & (is_lone | is_joined))
    return flags * ((shape > DIGIT) & (shape & CLAIMED == 0))  # type: ignore[no-any-return]


@kernel
def _select_start_tokens(symbols: Array, tokens: Array, sites: Array) -> tuple[int, int, int, int]:
    """Clear the LABELS of claimed tokens, and list in `sites` the tokens for each kernel.

    Return the length of each list, and the union of the tokens' shapes.
    """
    password_count = login_count = name_count = shapes = 0
    for index in range(len(tokens)):
        shapes |= tokens[index, SHAPE]
        tokens[index, LABELS] *= tokens[index, SHAPE] & CLAIMED == 0
    token_flags = np.zeros(len(tokens), np.uint8)
    for index in range(len(tokens) - 2):
        token_flags[index + 1] = _classify_token(tokens, index + 1)
    for index in list_nonzero(token_flags):
        flags, start = token_flags[index], tokens[index, START]
        if flags & _PASSWORD:
            sites[0, password_count, 0], sites[0, password_count, 1] = index, 0
            password_count += 1
        if flags & _LOGIN or (flags & _MENTION and symbols[start - 1] == chars.AT):
            sites[1, login_count, 0], sites[1, login_count, 1] = index, 0
            login_count += 1
        # Hashes are rare words too, but seldom start with four letters.
        minimum_symbol = min(symbols[start], symbols[start + 1], symbols[start + 2], symbols[start + 3])
        if flags & _JOINED_NAME or (flags & _RARE_WORD and minimum_symbol > chars.NINE):
            sites[2, name_count, 0], sites[2, name_count, 1] = index, 0
            name_count += 1
    return password_count, login_count, name_count, shapes
