"""The query language. Messages give a position and never quote a value, which may be personal."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from hushlake.errors import HushlakeError
from hushlake.search import values
from hushlake.search.fields import POSITION_COLUMNS, Fields, SearchField
from hushlake.search.query import (
    MATCH_ALL,
    And,
    Equals,
    Exists,
    Node,
    Not,
    Operator,
    Or,
    SearchQuery,
    count_clauses,
)

MAX_QUERY_CHARS = 4000
MAX_NESTING_DEPTH = 16
MAX_CLAUSES = 1000

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_END = r'(?=[\s("]|$)'
_AND, _OR = re.compile(rf"(?:AND|and|&&){_END}"), re.compile(rf"(?:OR|or|\|\|){_END}")
_NOT = re.compile(rf"(?:NOT|not){_END}|-(?=[^\s\d.)-])")
_OPEN, _CLOSE = re.compile(r"\("), re.compile(r"\)")
# Neither 09:30 nor https://example.com names a field.
_FIELD = re.compile(rf'({_QUOTED}|[^\s\d()":][^\s()":]*):(?!//)', re.DOTALL)
_VALUE = re.compile(rf'({_QUOTED}\*?|[^\s()"]+)', re.DOTALL)
_BOUND = re.compile(rf'({_QUOTED}|[^\s()"\]}}]+)', re.DOTALL)
_COMPARISON = re.compile(r"[<>]=?|=")
_RANGE_OPEN, _TO, _RANGE_CLOSE = re.compile(r"[\[{]"), re.compile(r"(?:TO|to)(?=\s)"), re.compile(r"[\]}]")
_BARE_COMPARISON = re.compile(r"[<>=]|!=|\w+(?:[<>]=?|=)[-\d]")
_OPERATORS: dict[str, Operator] = {">": "gt", ">=": "gte", "<": "lt", "<=": "lte"}
_OPERATORS |= {"{": "gt", "[": "gte", "}": "lt", "]": "lte"}


ValueConverter = Callable[[str], Sequence[str]]
"""Returns the possible stored forms of a query value: its pseudonym, and itself if it has that format."""


@dataclass(frozen=True)
class Pseudonyms:
    """How to search pseudonymised columns. The parser replaces their raw values, so no backend
    receives them.
    """

    columns: Mapping[str, ValueConverter]
    find: Callable[[str], Sequence[tuple[int, int]]]
    """Returns the query spans that hold raw values of those columns' types, such as card numbers."""
    unmasked_columns: Collection[str] = ()
    """Columns that are stored unmasked, so a value in a condition on one of them is not converted."""
    text_converters: Sequence[ValueConverter] = ()
    """Converters for the types that become pseudonyms inside free text."""
    partial_columns: Mapping[str, ValueConverter] | None = None
    """Columns in which only some cells became pseudonyms."""


def parse(
    text: str,
    fields: Fields,
    *,
    visible: Collection[str] | None = None,
    pseudonyms: Pseudonyms | None = None,
) -> SearchQuery:
    """Check a query against the fields, or only those in `visible`. An empty query matches every row."""
    if len(text) > MAX_QUERY_CHARS:
        raise HushlakeError(f"A query has at most {MAX_QUERY_CHARS:,} characters. Split it into several.")
    if re.search(r"[\ud800-\udfff]", text):
        raise HushlakeError("The query is not valid text. Check the terminal's encoding.")
    if visible is None:
        visible = [field.column for field in fields.all if field.column not in POSITION_COLUMNS]
    fields = fields.restrict_to(visible)
    parser = _Parser(text, fields, pseudonyms or Pseudonyms({}, lambda _: ()))
    condition = parser.parse_query()
    _check_clauses(count_clauses(condition))
    return SearchQuery(condition, fields, Or(tuple(parser.raw_id_matches)))


def _check_clauses(count: int) -> None:
    if count > MAX_CLAUSES:
        raise HushlakeError(
            f"The query has too many parts: the limit is {MAX_CLAUSES:,}. "
            "Shorten it, or name fields, as in city:paris."
        )


@dataclass(frozen=True)
class _Term:
    text: str
    has_wildcard: bool
    is_personal: bool


class _Parser:
    def __init__(self, text: str, fields: Fields, pseudonyms: Pseudonyms) -> None:
        self.text, self.fields, self.pseudonyms = text, fields, pseudonyms
        self.spans = pseudonyms.find(text) if text.strip() else ()
        # Syntax is read from a copy in which a personal value is one word, whatever spaces it has.
        self.syntax_text = text
        for start, end in self.spans:
            self.syntax_text = (
                self.syntax_text[:start] + re.sub(r'[^"\\]', "0", text[start:end]) + self.syntax_text[end:]
            )
        self.position = self.clause_count = 0
        self.raw_id_matches: list[Node] = []

    def parse_query(self) -> Node:
        if self._is_at_end():
            return MATCH_ALL
        node = self._parse_or(None, 0)
        if not self._is_at_end():
            raise self._create_error("this ) closes nothing")
        return node

    def _parse_or(self, field: SearchField | None, depth: int) -> Node:
        parts = [self._parse_and(field, depth)]
        while self._consume(_OR):
            parts.append(self._parse_and(field, depth))
        return parts[0] if len(parts) == 1 else Or(tuple(parts))

    def _parse_and(self, field: SearchField | None, depth: int) -> Node:
        parts = [self._parse_unary(field, depth)]
        while not (self._is_at_end() or self._peek(_OR) or self._peek(_CLOSE)):
            self._consume(_AND)
            parts.append(self._parse_unary(field, depth))
        return parts[0] if len(parts) == 1 else And(tuple(parts))

    def _parse_unary(self, field: SearchField | None, depth: int) -> Node:
        if depth > MAX_NESTING_DEPTH:
            raise self._create_error(f"brackets and NOT go at most {MAX_NESTING_DEPTH} deep")
        if self._consume(_NOT):
            return Not(self._parse_unary(field, depth + 1))
        if self._peek(_OPEN):
            return self._parse_group(field, depth)
        if self._peek(_AND) or self._peek(_OR):
            raise self._create_error(
                "AND and OR need a condition on each side; quote them to search for the word"
            )
        if field is None and (named := self._consume(_FIELD)):
            name = self._build_term(named)
            if name.is_personal:
                raise self._create_error("what comes before the colon is not a field")
            field = self.fields.find(name.text + "*" * name.has_wildcard)
            if self._peek(_OPEN):
                return self._parse_group(field, depth)
        if field is not None:
            return self._parse_field_condition(field)
        if self._peek(_BARE_COMPARISON):
            raise self._create_error("write a comparison as amount:>5, or quote it to search for the text")
        term = self._parse_value(_VALUE)
        node = self._add_partial_matches(self._match_any_field(term), self.fields.all, term)
        self.clause_count += count_clauses(
            node
        )  # A bare word is tried on every field, so many of them are refused early.
        _check_clauses(self.clause_count)
        return node

    def _parse_group(self, field: SearchField | None, depth: int) -> Node:
        self._consume(_OPEN)
        node = self._parse_or(field, depth + 1)
        if not self._consume(_CLOSE):
            raise self._create_error("a ) is missing")
        return node

    def _parse_field_condition(self, field: SearchField) -> Node:
        if low := self._consume(_RANGE_OPEN):
            first = self._parse_value(_BOUND)
            last = self._parse_value(_BOUND) if self._consume(_TO) else None
            if last is None or not (high := self._consume(_RANGE_CLOSE)):
                raise self._create_error("write a range as [10 TO 20]")
            return self._build_range(field, [(low[0], first), (high[0], last)])
        sign = self._consume(_COMPARISON)
        term = self._parse_value(_VALUE)
        if sign and sign[0] != "=":
            return self._build_range(field, [(sign[0], term)])
        if term.has_wildcard and sign:
            term = _Term(term.text + "*", False, term.is_personal)
        if term.has_wildcard and not term.text:
            return Exists(field)
        if convert := self.pseudonyms.columns.get(field.column):
            if term.has_wildcard:
                raise self._create_exact_match_error(field)
            return Or(tuple(Equals(field, stored) for stored in convert(term.text)))
        return self._add_partial_matches(
            self._match_clear_field(field, term, exact=bool(sign)), [field], term
        )

    def _match_clear_field(self, field: SearchField, term: _Term, exact: bool) -> Node:
        if self._is_masked(field, term):
            return self._match_pseudonyms([field], term.text)
        if term.has_wildcard:
            if not (field.has_words or field.kind == "id"):
                raise self._create_error(f"{field.name!r} is not text, so use a range in place of *")
            return values.match_prefix([field], term.text)
        if field.has_words and not exact:
            return values.match_words([field], term.text)
        return values.match_equal(field, term.text, self.fields.timezone)

    def _build_range(self, field: SearchField, ends: list[tuple[str, _Term]]) -> Node:
        if field.column in self.pseudonyms.columns:
            raise self._create_exact_match_error(field)
        if any((end.has_wildcard and end.text) or self._is_masked(field, end) for _, end in ends):
            raise self._create_error("a range cannot end at a prefix or at a masked value")
        bounds = [(_OPERATORS[sign], end.text) for sign, end in ends if not end.has_wildcard]
        return values.match_range(field, bounds, self.fields.timezone)

    def _match_any_field(self, term: _Term) -> Node:
        fields = [field for field in self.fields.all if field.column not in POSITION_COLUMNS]
        text_fields = [field for field in fields if field.has_words]
        if term.is_personal:
            return self._match_pseudonyms(text_fields, term.text)
        if term.has_wildcard:
            clear_fields = [field for field in text_fields if field.column not in self.pseudonyms.columns]
            return values.match_prefix(clear_fields, term.text) if term.text else MATCH_ALL
        converters = self.pseudonyms.columns
        pseudonym_matches = [
            Equals(f, v)
            for f in text_fields
            if f.column in converters
            for v in converters[f.column](term.text)
        ]
        self.raw_id_matches += (node for node in pseudonym_matches if node.value != term.text)
        clear_fields = [field for field in fields if field.column not in converters]
        return Or((*pseudonym_matches, values.match_any_field(clear_fields, term.text, self.fields.timezone)))

    def _match_pseudonyms(self, fields: list[SearchField], text: str) -> Node:
        """Match the pseudonyms of `text` as words, which also finds them inside free text."""
        converters = [self.pseudonyms.columns.get(field.column) for field in self.fields.all]
        pseudonyms = {
            v for convert in (*converters, *self.pseudonyms.text_converters) if convert for v in convert(text)
        }
        parts = [values.match_words(fields, pseudonym) for pseudonym in sorted(pseudonyms)]
        if len(names := text.split()) > 1 and not any(map(str.isdigit, text)):
            # A full name may be spread over two columns.
            parts.append(And(tuple(self._match_pseudonyms(fields, name) for name in names)))
        return Or(tuple(parts))

    def _add_partial_matches(self, node: Node, fields: Sequence[SearchField], term: _Term) -> Node:
        converters = self.pseudonyms.partial_columns or {}
        conditions = [
            Equals(f, v) for f in fields if f.column in converters for v in converters[f.column](term.text)
        ]
        self.raw_id_matches += (condition for condition in conditions if condition.value != term.text)
        return Or((node, *conditions)) if conditions and not term.has_wildcard else node

    def _is_masked(self, field: SearchField, term: _Term) -> bool:
        return term.is_personal and field.has_words and field.column not in self.pseudonyms.unmasked_columns

    def _create_exact_match_error(self, field: SearchField) -> HushlakeError:
        return self._create_error(f"{field.name!r} holds pseudonyms, so only a whole value can be found")

    def _parse_value(self, pattern: re.Pattern[str]) -> _Term:
        if match := self._consume(pattern):
            return self._build_term(match)
        raise self._create_error(
            "a quote is not closed"
            if self.syntax_text.startswith('"', self.position)
            else "a value is missing"
        )

    def _build_term(self, match: re.Match[str]) -> _Term:
        start, end = match.span(1)
        text = self.text[start:end]
        # A run of stars is text: it is what a redacted cell holds.
        has_wildcard = match[1].endswith("*") and not match[1].endswith("**")
        text = text[:-1] if has_wildcard else text
        if match[1].startswith('"'):
            text = re.sub(r'\\(["\\])', r"\1", text[1:-1])
        elif re.search(r"\*\w|\w\*\*", match[1]) and "***" not in match[1]:
            raise self._create_error("* can only end a value, as in pay*; quote it to search for the text")
        return _Term(text, has_wildcard, any(first < end and start < last for first, last in self.spans))

    def _is_at_end(self) -> bool:
        self.position = len(self.syntax_text) - len(self.syntax_text[self.position :].lstrip())
        return self.position == len(self.syntax_text)

    def _peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return None if self._is_at_end() else pattern.match(self.syntax_text, self.position)

    def _consume(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := self._peek(pattern):
            self.position = match.end()
        return match

    def _create_error(self, problem: str) -> HushlakeError:
        return HushlakeError(f"Cannot read the query at character {self.position + 1}: {problem}.")
