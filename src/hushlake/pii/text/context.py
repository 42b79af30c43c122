"""Find the patterns that have a context word (a cue) near a value. A set of patterns is a bit set."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from hushlake.jit import kernel, shared_step, step
from hushlake.pii.text import alphabet as gaps
from hushlake.pii.text import cues, table
from hushlake.pii.text.alphabet import DIGIT
from hushlake.pii.text.simd import list_nonzero
from hushlake.pii.text.tokens import BEFORE, CUE, END, HASH, MIX, SHAPE, START, Array, hash_phrase_suffixes

MAX_TOKENS_BEFORE, MAX_TOKENS_AFTER = 8, 3  # how many tokens context may be before its value, and after it
_VETO_FLAG, _FILLER_FLAG, _CONTEXT_FLAG = 1, 2, 4  # the last word of a cue's row
IMPERSONAL_WORDS = (*cues.NOT_PERSONAL, "fee", "fees", "cost", "costs", "revenue", "quota", "queue")


def index_cues(contexts: Sequence[Sequence[str]]) -> tuple[Array, Array]:
    """A table from a phrase's key to its row, and each row's set of patterns. Row 0 is no cue."""
    words = (len(contexts) + 63) // 64
    phrase_flags: dict[str, int] = {}
    lists = [(IMPERSONAL_WORDS, _VETO_FLAG << 64 * words), (cues.FILLERS, _FILLER_FLAG << 64 * words)]
    for phrases_, bits in lists + [
        (context, 1 << index | _CONTEXT_FLAG << 64 * words) for index, context in enumerate(contexts)
    ]:
        for phrase in phrases_:
            phrase_flags[phrase] = phrase_flags.get(phrase, 0) | bits
    rows, keys = (part.tolist() for part in hash_phrase_suffixes(pl.Series(list(phrase_flags))))
    # Every suffix of a phrase has a row, so a backward scan can stop at the first missing key.
    sets, bits_of = dict.fromkeys(keys, 0), list(phrase_flags.values())
    for index, (row, key) in enumerate(zip(rows, keys, strict=True)):
        sets[key] |= bits_of[row] if index == 0 or rows[index - 1] != row else 0
    for index in reversed(range(len(keys) - 1)):  # a phrase inherits the flags of its suffixes
        sets[keys[index]] |= sets[keys[index + 1]] if rows[index] == rows[index + 1] else 0
    packed = b"".join(bits.to_bytes(8 * words + 8, "little") for bits in (0, *sets.values()))
    cue_table = table.build(np.array(list(sets)), np.arange(len(sets)) + 1, spare=12)
    return cue_table, np.frombuffer(packed, "<i8").reshape(-1, words + 1).copy()


@kernel
def mark_cues(tokens: Array, cue_table: Array) -> None:
    """Set each token's CUE to the row of the longest cue that ends at it, or 0."""
    may_end_cue = np.empty(len(tokens), np.uint8)
    for index in range(len(tokens)):
        may_end_cue[index] = table.is_slot_occupied(cue_table, tokens[index, HASH]) & (
            tokens[index, SHAPE] > DIGIT
        )
        tokens[index, CUE] = 0
    for index in list_nonzero(may_end_cue):
        key, cue_row, weight = 0, 0, 1
        for distance in range(index):
            key += tokens[index - distance, HASH] * weight
            weight *= MIX
            row = cue_table[table.find_slot(cue_table, (key << 32) >> 32), 1]
            if not row or not tokens[index - distance, SHAPE]:
                break
            cue_row = row
        tokens[index, CUE] = cue_row


@step
def _is_line_timestamp(tokens: Array, first: int) -> bool:
    """Whether a line starts at token `first` with a date and a time, as a turn of a chat does."""
    for index in range(first, first + 5 if tokens[first, BEFORE] & gaps.LINE else first):
        if not tokens[index, SHAPE] & DIGIT:
            break
        if index >= first + 3 and tokens[index, BEFORE] == gaps.ASSIGN:
            return True
    return False


@shared_step
def read_context(tokens: Array, first: int, after: int, cue_sets: Array, single: Array, near: Array) -> bool:
    """Add to `near` the patterns with context around tokens[first:after]; return whether it is vetoed.

    The search back ends at the previous field or sentence, and for the patterns in `single` at the
    previous number. The search ahead ends at the next field.
    """
    words, last = len(near), after - 1
    while last < after + MAX_TOKENS_AFTER - 1 and tokens[last + 1, SHAPE]:
        if tokens[last + 1, BEFORE] & ~(gaps.SPACE | gaps.OPEN | gaps.HYPHEN):
            break
        last += 1
        if (tokens[last, SHAPE] | tokens[last + 1, SHAPE]) & DIGIT or tokens[last + 1, BEFORE] & gaps.ASSIGN:
            last = after - 1  # these words introduce another value
            break
    for index in range(after, last + 1):
        for word in range(words):
            near[word] |= cue_sets[tokens[index, CUE], word] & ~single[word]
    adjacent, keyed, vetoed, numbered = True, False, False, _is_line_timestamp(tokens, first)
    for index in range(first - 1, first - 1 - MAX_TOKENS_BEFORE, -1):
        gap, row = tokens[index + 1, BEFORE], tokens[index, CUE]
        numbered |= tokens[index, SHAPE] & DIGIT != 0
        ends_field = (
            gap & (gaps.COMMA | gaps.DIVIDER | gaps.LINE | gaps.ASSIGN) or tokens[index, SHAPE] & DIGIT
        )
        ends_sentence = (
            gap & gaps.DOT
            and gap & (gaps.SPACE | gaps.LINE)
            and tokens[index, END] - tokens[index, START] > 4
        )
        nested = gap & gaps.OPEN and gap & gaps.QUOTE and not gap & gaps.CLOSE
        if not tokens[index, SHAPE] or ends_sentence or (keyed and ends_field and not nested):
            break
        keyed |= gap & gaps.ASSIGN != 0
        for word in range(words if row else 0):
            near[word] |= cue_sets[row, word] & ~(single[word] if numbered else 0)
        if adjacent:
            vetoed = cue_sets[row, words] == _VETO_FLAG and not gap & (gaps.COMMA | gaps.DIVIDER)
            adjacent = cue_sets[row, words] & _FILLER_FLAG != 0  # skips "ID number" after "order"
    return vetoed
