"""Run all patterns in one pass, and validate each match by its boundaries, checksum and context."""

from collections.abc import Sequence

import numpy as np

from hushlake.jit import kernel, shared_step, step
from hushlake.pii.text import automaton, chars
from hushlake.pii.text.alphabet import (
    APOSTROPHE,
    ASSIGN,
    AT,
    COMMA,
    DIGIT,
    DIVIDER,
    DOT,
    HYPHEN,
    LINE,
    OPEN,
    OTHER_LETTER,
    QUOTE,
    SPACE,
)
from hushlake.pii.text.automaton import (
    ACCEPTS,
    BEGIN,
    DEAD,
    OPENS,
    UNKNOWN,
    Positions,
    States,
    compute_transition,
)
from hushlake.pii.text.context import MAX_TOKENS_AFTER, MAX_TOKENS_BEFORE, index_cues, mark_cues, read_context
from hushlake.pii.text.patterns.pattern import (
    DELIMITED,
    ENDS_AT,
    EXCLUSION,
    EXCLUSIVE,
    ISOLATED,
    LUHN,
    MOD97,
    SHARED,
    SINGLE,
    TABULAR,
    VETOABLE,
    Pattern,
)
from hushlake.pii.text.simd import find_lowest_bit, list_nonzero
from hushlake.pii.text.tokens import (
    BEFORE,
    CLAIMED,
    CUE,
    END,
    INDEX_MASK,
    SHAPE,
    START,
    TAIL,
    Array,
    TokenizedText,
)

_TRAITS, _MIN_DIGITS, _MAX_DIGITS, _CHECKSUM, _UNCHECKED = range(5)  # the columns of `rules`
_ALONE, _TABULAR, _SINGLE = range(3)  # the rows of `sets`, each a bit set of patterns

# A run ends after this many marks without a match, so that no symbol is read more often than this.
_MAX_UNMATCHED_MARKS = 48
# Every pattern starts with a word that is very long or touches a mark, or else has a digit, a colon,
# an opening quote or the word "dot" or "com" among its first tokens.
_LOOK_AHEAD, _DOT_WORD, _COM = 5, int.from_bytes(b"dot"), int.from_bytes(b"com")
_MAX_PLAIN_LENGTH, _MAX_LEADING_MARKS, _MAX_LOCKSTEP_LENGTH = 15, 5, 40  # symbols
_STRIDE = 4  # symbols that a walk advances between two removals of finished walks
_BATCH_SIZE = 1024  # start tokens
_RUNNING, _LIVE = 1, 2  # the outcome flags of one step of a walk

_IN_WORD = np.array([chr(c).isalnum() for c in range(128)] + [c == OTHER_LETTER for c in range(128, 256)])
_NUMERAL = np.array([48 <= c <= 57 for c in range(256)])
_DELIMITS = np.array([chr(c) in "\0 \t\r\n\"',;&<)]}" for c in range(256)])


class Matcher:
    def __init__(self, patterns: Sequence[Pattern]) -> None:
        self._positions = automaton.compile_all([pattern.regex for pattern in patterns])
        self._cue_table, self._cue_sets = index_cues([pattern.context for pattern in patterns])
        self._rules = np.array(
            [(pattern.traits, *pattern.digits, pattern.checksum, bool(pattern.check)) for pattern in patterns]
        )
        members = np.zeros((3, (len(patterns) + 63) // 64 * 64), np.bool_)
        members[:, : len(patterns)].T[:] = [
            (pattern.alone, pattern.traits & TABULAR, pattern.traits & SINGLE) for pattern in patterns
        ]
        self._sets = np.packbits(members, axis=1, bitorder="little").view("<i8")
        self._idle: list[States] = []  # a pool shared by threads, so that cached states are reused

    def run(self, text: TokenizedText) -> Array:
        """Return rows of start, end and 2 * pattern + has context. Set CLAIMED on the matched tokens."""
        symbols, _, tokens = text
        starts = _find_start_tokens(symbols, tokens)
        if not len(starts):
            return np.empty((0, 3), np.int64)
        mark_cues(tokens, self._cue_table)
        try:
            states = self._idle.pop()
        except IndexError:
            states = automaton.allocate_states(len(self._rules), 1 << 14)
        starts = _drop_dead_starts(symbols, tokens, starts, states.transitions, states.events)
        capacity = len(starts)
        while True:
            hits = np.empty((capacity, 3), np.int64)
            count = _match(
                symbols,
                tokens,
                starts,
                self._positions,
                states,
                self._rules,
                self._sets,
                self._cue_sets,
                hits,
            )
            if 0 <= count <= capacity:
                self._idle.append(states)
                return hits[:count]
            tokens[:, SHAPE] &= ~CLAIMED
            capacity = max(capacity, count)
            if count < 0:
                states = automaton.allocate_states(len(self._rules), len(states.events) * 4)


@step
def _measure_lookback(tokens: Array, index: int) -> int:
    """Return how many tokens, up to and including token `index`, may start a match because of it."""
    gap, tail = tokens[index + 1, BEFORE], tokens[index, TAIL]
    is_marked = (gap & ~(SPACE | LINE | COMMA | DOT) != 0) | (gap == DOT) | (gap == 0)
    is_marked |= (tokens[index, BEFORE] & HYPHEN != 0) | (
        tokens[index, END] - tokens[index, START] > _MAX_PLAIN_LENGTH
    )
    is_trigger = (
        (tokens[index, SHAPE] & DIGIT != 0) | (gap & ASSIGN != 0) | (tail == _DOT_WORD) | (tail == _COM)
    )
    is_trigger |= (gap & (QUOTE | APOSTROPHE | AT | OPEN) != 0) & (gap & SPACE != 0)
    return _LOOK_AHEAD if is_trigger else int(is_marked)


@kernel
def _find_start_tokens(symbols: Array, tokens: Array) -> Array:
    """Return the tokens at which a match may start: none in plain prose, a camelCase word or a decimal."""
    lookback = np.zeros(len(tokens), np.uint8)
    for index in range(len(tokens) - 1):
        lookback[index] = _measure_lookback(tokens, index)
    remaining = 0
    for distance in range(len(tokens)):
        mirrored = np.uint64(len(tokens) - 1 - distance)
        remaining = max(remaining - 1, np.int64(lookback[mirrored])) & -(tokens[mirrored, SHAPE] != 0)
        lookback[mirrored] = remaining
    for token in list_nonzero(lookback):
        first = tokens[np.uint64(token), START] & INDEX_MASK
        previous, symbol = symbols[np.uint64(first - 1)], symbols[first]
        is_decimal = (previous == chars.DOT) & _NUMERAL[symbols[np.uint64(first - 2)]] & _NUMERAL[symbol]
        lookback[np.uint64(token)] = not (is_decimal | _IN_WORD[previous] & _IN_WORD[symbol])
    return list_nonzero(lookback)


@step
def _find_first_symbol(symbols: Array, tokens: Array, token: int) -> int:
    """Return the first offset at which a match for `token` may start, since + ( -- :: $ can precede it."""
    first = tokens[token, START] & INDEX_MASK
    if tokens[token, BEFORE] & ~(SPACE | LINE | COMMA | DOT | QUOTE):
        first = max(first - _MAX_LEADING_MARKS, tokens[token - 1, END]) & INDEX_MASK
        first += _IN_WORD[symbols[first - 1]] & (symbols[first] == chars.HYPHEN)  # a hyphen, not a sign
    return first  # type: ignore[no-any-return]


@kernel
def _drop_dead_starts(
    symbols: Array, tokens: Array, starts: Array, transitions: Array, events: Array
) -> Array:
    """Return `starts` without the tokens from which the automaton is known to die before it accepts.

    A batch of walks advances in lockstep and without branches, so that their cache misses overlap.
    """
    is_live, capacity = np.zeros(len(starts), np.uint8), _BATCH_SIZE * (_MAX_LEADING_MARKS + 1)
    owners, offsets, states = (
        np.empty(capacity, np.uint32),
        np.empty(capacity, np.uint32),
        np.empty(capacity, np.uint32),
    )
    outcomes = np.empty(capacity, np.uint8)
    for batch_start in range(0, len(starts), _BATCH_SIZE):
        count = 0
        for owner in range(batch_start, min(batch_start + _BATCH_SIZE, len(starts))):
            token = starts[np.uint64(owner)] & INDEX_MASK
            for offset in range(_find_first_symbol(symbols, tokens, token), tokens[token, START] + 1):
                slot = np.uint64(count)
                owners[slot], offsets[slot], states[slot] = owner, offset, BEGIN
                count += 1
        for _ in range(_MAX_LOCKSTEP_LENGTH // _STRIDE):
            for walk in range(count):
                position, state, is_match = offsets[walk] & INDEX_MASK, np.uint32(states[walk]), False
                for _ in range(_STRIDE):
                    symbol, next_symbol = symbols[np.uint64(position)], symbols[np.uint64(position + 1)]
                    state = np.uint32(transitions[symbol, state])
                    is_match |= (events[state] & ACCEPTS != 0) & ~(_IN_WORD[symbol] & _IN_WORD[next_symbol])
                    position += symbol != 0  # never past the end of the row
                offsets[walk], states[walk] = position, state
                outcomes[walk] = (state > DEAD) * _RUNNING + (is_match | (state == UNKNOWN)) * _LIVE
            running = list_nonzero(outcomes[:count])
            count = 0
            for running_walk in running:
                source, slot = np.uint64(running_walk), np.uint64(count)
                if outcomes[source] >= _LIVE:
                    is_live[owners[source]] = True
                else:
                    owners[slot], offsets[slot], states[slot] = (
                        owners[source],
                        offsets[source],
                        states[source],
                    )
                    count += 1
            if not count:
                break
        for walk in range(count):
            is_live[owners[walk]] = True
    live = list_nonzero(is_live)
    for position in range(len(live)):
        live[position] = starts[live[position]]
    return live


@shared_step
def _is_valid_match(
    symbols: Array, start: int, end: int, traits: int, min_digits: int, max_digits: int, checksum: int
) -> bool:
    """Return whether a match has the boundaries, digit count and checksum that its pattern requires."""
    before, after = symbols[start - 1], symbols[end]
    joined = (before == chars.HYPHEN) & _IN_WORD[symbols[start - 2]] & _IN_WORD[symbols[start]]
    joined |= (after == chars.HYPHEN) & _NUMERAL[symbols[end + 1]]
    is_valid = not (traits & DELIMITED and not _DELIMITS[after]) and not (traits & ISOLATED and joined)
    if after == chars.DOT and _NUMERAL[symbols[end - 1]] and _NUMERAL[symbols[end + 1]]:
        # The number continues as a decimal or a version. Only a card may be followed by ".0", as a float is.
        past = end + 1
        while checksum == LUHN and symbols[past] == chars.ZERO:
            past += 1
        is_valid &= not _NUMERAL[symbols[past]]
    digits = total = 0
    for position in range(
        end - 1, start - 1 if is_valid and (min_digits or checksum == LUHN) else end - 1, -1
    ):
        if _NUMERAL[symbols[position]]:
            value = (symbols[position] - chars.ZERO) << (digits & 1)
            total += value - 9 if value > 9 else value
            digits += 1
    remainder, head = 0, 5 if symbols[start + 2] == chars.SPACE else 4
    for offset in range(end - start if checksum == MOD97 else 0):
        symbol = symbols[start + (head + offset) % (end - start)]
        if symbol >= chars.ZERO:
            if symbol <= chars.NINE:
                remainder = (remainder * 10 + symbol - chars.ZERO) % 97
            else:
                remainder = (remainder * 100 + (symbol | chars.CASE_BIT) - chars.A + 10) % 97
    return (
        is_valid
        and min_digits <= digits <= max_digits
        and (remainder == 1 if checksum == MOD97 else checksum != LUHN or total % 10 == 0)
    )


@kernel
def _match(
    symbols: Array,
    tokens: Array,
    starts: Array,
    positions: Positions,
    states: States,
    rules: Array,
    sets: Array,
    cue_sets: Array,
    hits: Array,
) -> int:
    """Fill `hits` and return the match count, which may exceed its capacity, or -1 if `states` is full.

    For each start, this records the longest validated match and every match that needs a Python checksum.
    Invariant: no match starts before `resume`, and `covered` is the end of the last recorded or vetoed match.
    """
    transitions, events, ending, words = states.transitions, states.events, states.patterns, sets.shape[1]
    in_context, headers, value_starts = (
        np.zeros(words, np.int64),
        np.zeros(words, np.int64),
        np.zeros(64, np.int64),
    )
    single, is_cue_or_edge = sets[_SINGLE], np.empty(len(tokens), np.uint8)
    for index in range(len(tokens)):
        is_cue_or_edge[index] = (tokens[index, CUE] != 0) | (tokens[index, SHAPE] == 0)
    cues_and_edges = list_nonzero(is_cue_or_edge)
    count = resume = covered = vetoed_end = cursor = 0
    last_cue, has_headers = -MAX_TOKENS_BEFORE, False
    for token in starts:
        first, gap = tokens[token, START], tokens[token, BEFORE]
        if first < resume:
            continue
        while cursor < len(cues_and_edges) and cues_and_edges[cursor] < token:
            index, cursor = cues_and_edges[cursor] & INDEX_MASK, cursor + 1
            if not tokens[index, SHAPE]:
                if has_headers:
                    headers[:], has_headers = 0, False
                continue
            last_cue = index
            delimiters = (tokens[index, BEFORE] | tokens[index + 1, BEFORE]) & (COMMA | DIVIDER | ASSIGN)
            if delimiters in (COMMA, DIVIDER):  # the cue may be the header of a column below
                for word in range(words):
                    headers[word] |= cue_sets[tokens[index, CUE], word] & sets[_TABULAR, word]
                    has_headers |= headers[word] != 0
        in_column = has_headers and gap & (COMMA | DIVIDER | LINE) != 0 and not gap & ASSIGN
        first = _find_first_symbol(symbols, tokens, token)
        for start in range(max(first, resume), tokens[token, START] + 1):
            state, position, remaining_marks, after = BEGIN, start, _MAX_UNMATCHED_MARKS, token
            best, best_start, best_end, value_patterns = -1, 0, 0, 0
            while remaining_marks:
                symbol = symbols[np.uint64(position)]
                following = transitions[symbol, np.uint64(state)]
                if following <= DEAD:
                    if following == UNKNOWN:
                        following = compute_transition(positions, states, np.int64(state), symbol)  # type: ignore[arg-type]
                    if following == UNKNOWN:
                        return -1
                    if following == DEAD:
                        break
                state = following
                position += 1
                remaining_marks -= not _IN_WORD[symbol]
                event = events[np.uint64(state)]
                if event & OPENS:
                    bits = ending[state, words]
                    value_patterns |= bits
                    while bits:
                        value_starts[find_lowest_bit(bits)] = position - 1
                        bits &= bits - 1
                if not (event & ACCEPTS != 0) & ~(_IN_WORD[symbol] & _IN_WORD[symbols[np.uint64(position)]]):
                    continue
                while tokens[after, START] < position:
                    after += 1
                has_cue = token - last_cue <= MAX_TOKENS_BEFORE
                for ahead in range(after, min(after + MAX_TOKENS_AFTER, len(tokens))):
                    has_cue |= tokens[ahead, CUE] != 0
                for word in range(words):
                    in_context[word] = headers[word] if in_column and tokens[after, BEFORE] != SPACE else 0
                vetoed = has_cue and read_context(tokens, token, after, cue_sets, single, in_context)
                for word in range(words):
                    bits = ending[state, word] & (sets[_ALONE, word] | in_context[word])
                    while bits:
                        bit = find_lowest_bit(bits)
                        bits &= bits - 1
                        rule = word * 64 + bit
                        source, traits = rule * 2 + (in_context[word] >> bit & 1), rules[rule, _TRAITS]
                        begin = value_starts[bit] if word == 0 and value_patterns >> bit & 1 else start
                        limits = rules[rule, _MIN_DIGITS], rules[rule, _MAX_DIGITS], rules[rule, _CHECKSUM]
                        if not _is_valid_match(symbols, begin, position, traits, *limits):
                            continue
                        if vetoed and traits & VETOABLE:
                            vetoed_end = position  # also suppresses matches in the number's later groups
                        elif rules[rule, _UNCHECKED]:
                            if count < len(hits):
                                hits[count, 0], hits[count, 1], hits[count, 2] = begin, position, source
                            count += 1
                        elif position > best_end or source & 1 > best & 1:
                            best, best_start, best_end, remaining_marks = (
                                source,
                                begin,
                                position,
                                _MAX_UNMATCHED_MARKS,
                            )
            repeated, covered = best_end <= covered, max(covered, vetoed_end)
            if best < 0 or repeated:
                continue
            traits, covered = rules[best >> 1, _TRAITS], max(covered, best_end)
            if not traits & EXCLUSION:
                if count < len(hits):
                    hits[count, 0], hits[count, 2] = best_start, best
                    hits[count, 1] = best_end - (symbols[best_end - 1] == chars.AT and traits & ENDS_AT != 0)
                count += 1
            inside = token
            while not traits & SHARED and tokens[inside, START] < best_end:
                tokens[inside, SHAPE] |= CLAIMED if tokens[inside, END] > best_start else 0
                inside += 1
            if traits & EXCLUSIVE or best_end - start > _MAX_UNMATCHED_MARKS:
                resume = best_end
                break
    return count
