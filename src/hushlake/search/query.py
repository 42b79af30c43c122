"""The immutable syntax tree of a parsed query, with typed values."""

from dataclasses import dataclass
from typing import Literal

from hushlake.search.fields import Fields, SearchField

Value = str | int | float | bool
Operator = Literal["gt", "gte", "lt", "lte"]


@dataclass(frozen=True)
class Words:
    """Matches these normalised words, consecutively, in one value of any of `fields`."""

    fields: tuple[SearchField, ...]
    words: tuple[str, ...]


@dataclass(frozen=True)
class WordPrefix:
    field: SearchField
    prefix: str


@dataclass(frozen=True)
class ValuePrefix:
    """Matches a value whose i-th character is in `characters[i]`, for every i."""

    field: SearchField
    characters: tuple[str, ...]


@dataclass(frozen=True)
class Equals:
    field: SearchField
    value: Value


@dataclass(frozen=True)
class Range:
    field: SearchField
    bounds: tuple[tuple[Operator, Value], ...]


@dataclass(frozen=True)
class Exists:
    field: SearchField


@dataclass(frozen=True)
class Not:
    part: Node


@dataclass(frozen=True)
class And:
    parts: tuple[Node, ...]


@dataclass(frozen=True)
class Or:
    parts: tuple[Node, ...]


Node = Words | WordPrefix | ValuePrefix | Equals | Range | Exists | Not | And | Or
MATCH_ALL, MATCH_NONE = And(()), Or(())


@dataclass(frozen=True)
class SearchQuery:
    condition: Node
    fields: Fields
    """The fields that the caller may read, sort by, group by or sum."""
    raw_id_matches: Node = MATCH_NONE
    """Matches, by pseudonym only, the rows whose raw id is a term that `condition` also holds verbatim."""


def count_clauses(node: Node) -> int:
    """Return the number of clauses in `node`, as OpenSearch counts them."""
    match node:
        case And(parts) | Or(parts):
            return sum(map(count_clauses, parts)) or 1
        case Not(part):
            return count_clauses(part) + 1
        case Words(fields, words) if len(words) > 1:
            return len(fields)
        case _:
            return 1
