"""User names after a label or a mark: user=jsmith, /home/jsmith, @jsmith. Also `surname: young`."""

from hushlake.jit import inline, kernel
from hushlake.pii.text import alphabet as gaps
from hushlake.pii.text import chars
from hushlake.pii.text import labels as said
from hushlake.pii.text.joined_names import is_identifier_gap, score_login
from hushlake.pii.text.labels import QUOTES, WRITTEN, is_clause_end, is_value_gap
from hushlake.pii.text.lexicon import COMMON, COMMON_WORD, FOREIGN, LOCATION, NAME, ROLE, WORD
from hushlake.pii.text.markers import match_marker
from hushlake.pii.text.tokens import BEFORE, CAPITAL, CLAIMED, END, ENTRY, LABELS, SHAPE, START, Array

# The form that a value must have: any word, any word outside the dictionary, a rare word with digits or an
# underscore, a concatenation of names, or none (no match). _A_NAME is a common name after a name's label.
_ANY, _UNUSUAL, _NUMBERED, _OF_NAMES, _NOTHING, _A_NAME = range(6)
_KNOWN = WORD | FOREIGN | ROLE


@inline
def _find_value(symbols: Array, tokens: Array, label: int, labels: Array) -> tuple[int, int]:
    """Return the first token of the value after the token `label`, and the form that the value must have."""
    if symbols[tokens[label, START] - 1] == chars.AT:
        return label, _UNUSUAL
    length = match_marker(tokens, label, labels, said.LOGINS)
    if not length:
        return label, _ANY if said.is_log_user_field(tokens, label) else _NOTHING
    index = label + length
    if tokens[index, BEFORE] & ~gaps.AT == gaps.SLASH:
        if length == 1 and not tokens[label, BEFORE] & gaps.SLASH:
            return index, _NOTHING
        return index, _OF_NAMES if not match_marker(
            tokens, label, labels, said.DIRECTORY
        ) else _UNUSUAL if length == 1 else _ANY
    link = match_marker(tokens, index, labels, said.LINK)
    index += link
    gap, named = tokens[index, BEFORE], tokens[index, ENTRY] & (NAME | LOCATION) != 0
    stated = (link > 0) | (gap & (gaps.ASSIGN | QUOTES) != 0) | (length > 2)
    if not is_value_gap(tokens, index):
        return index, _NOTHING
    if match_marker(tokens, label, labels, said.NAME):
        return index, _A_NAME if stated else _NOTHING
    if not match_marker(tokens, label, labels, said.USER):
        is_bare_name = named & ((length == 1) | (tokens[index, SHAPE] & CAPITAL != 0))  # left to the tagger
        return index, _OF_NAMES if (stated | (length > 1)) and not is_bare_name else _NOTHING
    if gap & gaps.ASSIGN and (gap & QUOTES or not gap & gaps.SPACE):
        return index, _ANY
    if named and (tokens[index, SHAPE] & CAPITAL or not stated):
        return index, _NOTHING
    # "User: thanks" starts a chat turn, and `user = name` is code.
    return index, _OF_NAMES if symbols[
        tokens[index, START] - 2
    ] == chars.EQUALS else _UNUSUAL if stated else _NUMBERED


@inline
def _is_login(
    symbols: Array, tokens: Array, index: int, last: int, entries: Array, accepted_form: int
) -> bool:
    entry, start, end, after = (
        tokens[index, ENTRY],
        tokens[index, START],
        tokens[last, END],
        tokens[last + 1, BEFORE],
    )
    letters = digits = 0
    for position in range(start, end):
        letters += (symbols[position] > chars.NINE) & (symbols[position] != chars.UNDERSCORE)
        digits += (symbols[position] >= chars.ZERO) & (symbols[position] <= chars.NINE)
    mention = symbols[start - 1] == chars.AT
    # Opaque ids are not masked, and neither is code: user=find(name), @scope/package, @Annotation.
    opaque = (letters < 3) | (digits > 6) | (symbols[start] <= chars.NINE)
    annotates = (tokens[index, BEFORE] & after & gaps.LINE != 0) & (tokens[last + 1, SHAPE] != 0)
    code = (
        (symbols[end] == chars.OPEN_PARENTHESIS)
        | (after == gaps.ASSIGN)
        | (mention & (annotates | (after == gaps.SLASH)))
    )
    is_excluded = (
        tokens[index, LABELS] & (said.SYSTEM | said.STATE)
        | (tokens[index, SHAPE] | tokens[last, SHAPE]) & CLAIMED
    )
    if opaque | code or is_excluded:
        return False
    has_underscore = (tokens[index + 1, BEFORE] == gaps.UNDERSCORE) & (entry & COMMON_WORD == 0)
    numbered = (accepted_form <= _NUMBERED) & ((digits > 1) & (entry & _KNOWN == 0) | has_underscore)
    named = (entry & COMMON != 0) & (mention | is_clause_end(tokens, last))
    compound = (
        (last > index) & (tokens[index + 1, BEFORE] & gaps.HYPHEN == 0) & (symbols[start - 1] != chars.SLASH)
    )
    surname = (tokens[last, ENTRY] & NAME != 0) & (tokens[last, ENTRY] & (WORD | ROLE) == 0)
    is_unusual = (accepted_form == _UNUSUAL) & (
        (entry & (_KNOWN | LOCATION) == 0) | named | compound | surname
    )
    return bool(
        (accepted_form == _ANY) | numbered | is_unusual or score_login(symbols, tokens, index, entries)
    )


@kernel
def find_logins(symbols: Array, tokens: Array, labels: Array, entries: Array, sites: Array) -> None:
    """Overwrite each row of `sites` whose label token has a user name or name with its start, end
    and source.
    """
    for row in range(len(sites)):
        index, accepted_form = _find_value(symbols, tokens, sites[row, 0], labels)
        if accepted_form == _NOTHING or not tokens[index, SHAPE]:
            continue
        last = index
        while (
            tokens[last + 1, SHAPE] & WRITTEN
            and is_identifier_gap(tokens[last + 1, BEFORE])
            and last < index + 5
        ):
            last += 1
        if accepted_form == _A_NAME:
            is_match = (tokens[index, ENTRY] & COMMON != 0) & (tokens[index, LABELS] & said.STATE == 0)
            is_match &= is_clause_end(tokens, last)
        else:
            is_match = _is_login(symbols, tokens, index, last, entries, accepted_form)
        if is_match:
            sites[row, 0], sites[row, 1] = tokens[index, START], tokens[last, END]
            sites[row, 2] = said.IS_PERSON if accepted_form == _A_NAME else said.IS_USERNAME
