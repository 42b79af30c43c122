"""Compile many regexes to one lazy DFA, whose states are created on first use.

The cost per symbol is independent of the number of patterns, and matching never backtracks.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from re import _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

import numpy as np

from hushlake.jit import kernel
from hushlake.pii.text.alphabet import OTHER_LETTER, SYMBOLS, get_symbol
from hushlake.pii.text.tokens import Array

UNKNOWN, DEAD, BEGIN = 0, 1, 2  # states
ACCEPTS, OPENS = 1, 2  # a state's event flags: a pattern ends, or its `value` group starts
_ROW_PADDING = 272  # keeps the rows of `transitions` out of the same cache sets
_ALL = frozenset(range(1, SYMBOLS))
_DIGITS, _LETTERS = frozenset(range(48, 58)), frozenset((*range(65, 91), *range(97, 123)))
_CATEGORIES = {
    "DIGIT": _DIGITS,
    "SPACE": frozenset(b" \t\r\n"),
    "WORD": _DIGITS | _LETTERS | {95, OTHER_LETTER},
}

# A piece of a regex: its first positions, its last ones, and whether it may be empty.
Fragment = tuple[list[int], list[int], bool]


class Positions(NamedTuple):
    """Glushkov's automaton: one position per character class in the regexes. Position 0 is the start."""

    reads: Array  # position, symbol -> bool
    follow: Array  # the positions that may come next, sliced by `bounds`
    bounds: Array
    marks: Array  # position -> the pattern that may end here, the one whose value starts here, a salt


class States(NamedTuple):
    """The cache of DFA states. It is not thread-safe."""

    # symbol, state -> state. Frequent states are created first, so they share few cache lines.
    transitions: Array
    events: Array  # state -> ACCEPTS | OPENS
    patterns: Array  # state -> a bit for each pattern that ends here; in the last word, each that opens
    members: Array  # the states' positions, sliced by `bounds`
    bounds: Array  # bounds[0] is the number of states
    by_hash: Array  # from the hash of a set of positions to its state


@cache
def _resolve_symbols(items: tuple[tuple[Any, Any], ...], ignore_case: bool) -> frozenset[int]:
    symbols: set[int] = set()
    for operation, value in items:
        if operation.name == "LITERAL":
            symbols.add(get_symbol(value))
        elif operation.name == "RANGE":
            symbols.update(map(get_symbol, range(value[0], min(value[1], value[0] + 255) + 1)))
        elif operation.name == "CATEGORY":
            category = _CATEGORIES[value.name.rpartition("_")[2]]
            symbols |= _ALL - category if "NOT" in value.name else category
    if ignore_case:
        symbols |= {symbol ^ 32 for symbol in symbols & _LETTERS}
    return _ALL - symbols if items[0][0].name == "NEGATE" else frozenset(symbols)


class _Builder:
    def __init__(self) -> None:
        self.reads: list[frozenset[int]] = [frozenset()]
        self.follow: list[list[int]] = [[]]
        self.opening: list[int] = []

    def concat(self, pieces: Iterable[Fragment]) -> Fragment:
        first: list[int] = []
        last: list[int] = []
        empty = True
        for head, tail, optional in pieces:
            for position in last:
                self.follow[position] += head
            first, last = first + head if empty else first, last + tail if optional else tail
            empty &= optional
        return first, last, empty

    def add_sequence(self, items: Any, any_case: bool) -> Fragment:
        return self.concat(self.add_item(operation, value, any_case) for operation, value in items)

    def add_item(self, operation: Any, value: Any, any_case: bool) -> Fragment:
        match operation.name:
            case "SUBPATTERN":
                group, on, off, inner = value
                piece = self.add_sequence(inner, (any_case or bool(on & 2)) and not off & 2)
                self.opening += piece[0] if group == self.value_group and group else []
                return piece
            case "BRANCH":
                firsts, lasts, empties = zip(
                    *(self.add_sequence(one, any_case) for one in value[1]), strict=True
                )
                return [p for one in firsts for p in one], [p for one in lasts for p in one], any(empties)
            case "MAX_REPEAT" | "MIN_REPEAT":
                return self.add_repeat(value[0], value[1], value[2], any_case)
            case "LITERAL":
                symbols = _resolve_symbols(((operation, value),), any_case)
            case "NOT_LITERAL":
                symbols = _ALL - _resolve_symbols(((_parser.LITERAL, value),), any_case)
            case "IN":
                symbols = _resolve_symbols(tuple(value), any_case)
            case "ANY":
                symbols = _ALL - {10}
            case other:
                raise ValueError(f"A built-in pattern cannot use {other}.")
        self.reads.append(symbols)
        self.follow.append([])
        return [len(self.reads) - 1], [len(self.reads) - 1], False

    def add_repeat(self, min_count: int, max_count: int, inner: Any, any_case: bool) -> Fragment:
        is_unbounded = max_count == _parser.MAXREPEAT
        copies = [
            self.add_sequence(inner, any_case)
            for _ in range(max(min_count, 1) if is_unbounded else max_count)
        ]
        for position in copies[-1][1] if is_unbounded else ():
            self.follow[position] += copies[-1][0]
        rest: Fragment = [], [], True
        for copy in reversed(copies[min_count:]):  # x(x(x)?)?, which keeps the states small
            rest = *self.concat([copy, rest])[:2], True
        return self.concat([*copies[:min_count], rest])

    def add(self, regex: str) -> tuple[list[int], list[int]]:
        """Add a pattern; return the positions that end it, and those that start its group `value`."""
        parsed = _parser.parse(regex)
        self.value_group, self.opening = parsed.state.groupdict.get("value"), []
        first, last, _ = self.add_sequence(parsed, bool(parsed.state.flags & 2))
        self.follow[0] += first
        return last, self.opening


def compile_all(regexes: Sequence[str]) -> Positions:
    """Only the first 64 patterns may have a group `value`, and its first character must not be optional."""
    builder = _Builder()
    ends = [builder.add(regex) for regex in regexes]
    marks = np.full((len(builder.reads), 3), -1, np.int64)
    marks[:, 2] = np.random.default_rng(0).integers(1, 1 << 62, len(marks))
    for pattern, (last, opening) in enumerate(ends):
        marks[last, 0], marks[opening, 1] = pattern, pattern
    classes = {symbols: number for number, symbols in enumerate(set(builder.reads))}
    reads = np.zeros((len(classes), SYMBOLS), np.bool_)
    for symbols, number in classes.items():
        reads[number, list(symbols)] = True
    return Positions(
        reads[[classes[symbols] for symbols in builder.reads]],
        np.array([position for after in builder.follow for position in after], np.int32),
        np.cumsum([0, *map(len, builder.follow)]),
        marks,
    )


def allocate_states(pattern_count: int, capacity: int) -> States:
    """Allocate `capacity` states, a power of two. Pages that no state touches use no memory."""
    bounds = np.zeros(capacity + 1, np.int64)
    bounds[0], bounds[BEGIN + 1] = BEGIN + 1, 1
    transitions = np.zeros((SYMBOLS, capacity + _ROW_PADDING), np.int32)
    transitions[:, DEAD] = DEAD  # like UNKNOWN, it is absorbing
    return States(
        transitions,
        np.zeros(capacity, np.uint8),
        np.zeros((capacity, (pattern_count + 63) // 64 + 1), np.int64),
        np.zeros(capacity * 256, np.int32),
        bounds,
        np.zeros((capacity * 2, 2), np.int64),
    )


@kernel
def compute_transition(positions: Positions, states: States, state: int, symbol: int) -> int:
    """Compute and cache the transition from `state` on `symbol`. Return UNKNOWN if `states` is full."""
    reads, follow, bounds, marks = positions
    new_state, members, index = states.bounds[0], states.members, states.by_hash
    start = end = states.bounds[new_state]
    if new_state == len(states.events) or start + len(reads) > len(members):
        return UNKNOWN
    is_member = np.zeros(len(reads), np.bool_)
    key = 0
    for member in range(states.bounds[state], states.bounds[state + 1]):
        for link in range(bounds[members[member]], bounds[members[member] + 1]):
            position = follow[link]
            if reads[position, symbol] and not is_member[position]:
                is_member[position], members[end] = True, position
                key ^= marks[position, 2]
                end += 1
    slot = key & (len(index) - 1)
    while index[slot, 1] and index[slot, 0] != key:
        slot = (slot + 1) & (len(index) - 1)
    if end > start and not index[slot, 1]:
        index[slot, 0], index[slot, 1] = key, new_state
        states.bounds[0], states.bounds[new_state + 1] = new_state + 1, end
        for member in range(start, end):
            ending, opening = marks[members[member], 0], marks[members[member], 1]
            if ending >= 0:
                states.patterns[new_state, ending >> 6] |= 1 << (ending & 63)
                states.events[new_state] |= ACCEPTS
            if opening >= 0:
                states.patterns[new_state, -1] |= 1 << opening
                states.events[new_state] |= OPENS
    states.transitions[symbol, state] = index[slot, 1] if end > start else DEAD
    return states.transitions[symbol, state]  # type: ignore[no-any-return]
