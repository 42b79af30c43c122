"""Find passwords that have no distinctive form by their label: my password is sunshine."""

from hushlake.jit import inline, kernel, step
from hushlake.pii.text import alphabet as gaps
from hushlake.pii.text import chars
from hushlake.pii.text import labels as said
from hushlake.pii.text.alphabet import DIGIT, LOWER, UPPER
from hushlake.pii.text.labels import QUOTES, WRITTEN, is_clause_end, is_value_gap
from hushlake.pii.text.lexicon import COMMON_WORD, FOREIGN, NAME, ROLE, WORD
from hushlake.pii.text.markers import match_marker
from hushlake.pii.text.tokens import BEFORE, CAPITAL, CLAIMED, END, ENTRY, LABELS, SHAPE, START, TAIL, Array

_STOPS = gaps.SPACE | gaps.LINE | gaps.COMMA | gaps.DIVIDER | gaps.OPEN | gaps.CLOSE | QUOTES
_MAX_VALUE_TOKENS = 24
_ED, _LY, _ING, _BLE, _FOR, _TO = map(int.from_bytes, (b"ed", b"ly", b"ing", b"ble", b"for", b"to"))


@step
def _is_value(tokens: Array, index: int) -> bool:
    """Return whether token `index` can be a password, and is no status word such as "expired"."""
    shape, tail, entry = tokens[index, SHAPE], tokens[index, TAIL], tokens[index, ENTRY]
    adverb = (tail & 0xFFFF == _LY) & (entry & COMMON_WORD != 0)
    inflected = adverb | (tail & 0xFFFF == _ED) | (tail & 0xFFFFFF == _ING) | (tail & 0xFFFFFF == _BLE)
    is_ordinary = (inflected | (entry & ROLE != 0)) & (entry & (WORD | NAME) == WORD)
    return bool(
        shape & (LOWER | UPPER) and not (shape & CLAIMED | tokens[index, LABELS] & said.STATE | is_ordinary)
    )


@inline
def _find_value(tokens: Array, index: int, owned: bool, labels: Array) -> tuple[int, bool]:
    """Return the first token of the value whose label ends before `index`, and whether a verb links them."""
    if tokens[index, BEFORE] == gaps.SPACE and tokens[index, TAIL] == _FOR:  # the password for the portal is
        for ahead in range(index + 2, index + 5):
            if tokens[ahead - 1, BEFORE] != gaps.SPACE:
                break
            if match_marker(tokens, ahead, labels, said.LINK) or tokens[ahead, BEFORE] & gaps.ASSIGN:
                index = ahead
                break
    link = max(match_marker(tokens, index, labels, said.LINK), int(owned & (tokens[index, TAIL] == _TO)))
    return index + link, link > 0


@kernel
def find_passwords(symbols: Array, tokens: Array, labels: Array, entries: Array, sites: Array) -> None:
    """Overwrite each row of `sites` whose label token has a password with its start, end and source.

    A rare word needs little evidence. A common word must follow a linking verb and end its clause.
    """
    for row in range(len(sites)):
        label = sites[row, 0]
        length = match_marker(tokens, label, labels, said.PASSWORDS)
        owned = (tokens[label - 1, LABELS] | tokens[label - 2, LABELS]) & said.OWNER != 0
        index, linked = _find_value(tokens, label + length, owned, labels)
        if not length or not is_value_gap(tokens, index):
            continue
        last, is_passphrase = index, match_marker(tokens, label, labels, said.PASSPHRASE)
        while tokens[last + 1, SHAPE] & WRITTEN and last < index + _MAX_VALUE_TOKENS:
            if tokens[last + 1, BEFORE] & _STOPS and (not is_passphrase or is_clause_end(tokens, last)):
                break
            last += 1
        gap, entry = tokens[index, BEFORE], tokens[index, ENTRY]
        stated = linked | (gap != gaps.SPACE)
        option = (tokens[label, BEFORE] == gaps.SPACE | gaps.HYPHEN) & (tokens[index, SHAPE] & CAPITAL == 0)
        if is_passphrase and last > index + 2 and not (entry | tokens[index + 1, ENTRY]) & ROLE:
            is_match = stated
        elif not _is_value(tokens, index) or not (_is_value(tokens, last) or tokens[last, SHAPE] == DIGIT):
            is_match = False
        elif entry & (COMMON_WORD | FOREIGN):
            is_match = option | (gap & gaps.ASSIGN != 0) | (stated & is_clause_end(tokens, last))
        else:
            is_match = option | stated | owned
        is_attribute = symbols[tokens[last, END]] == chars.EQUALS and symbols[tokens[last, END] + 1] in (
            chars.QUOTE,
            chars.APOSTROPHE,
        )
        if is_match and not is_attribute and tokens[last, END] - tokens[index, START] > 3:
            sites[row, 0], sites[row, 1], sites[row, 2] = (
                tokens[index, START],
                tokens[last, END],
                said.IS_SECRET,
            )
