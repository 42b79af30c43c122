"""Infer the primary and foreign keys of sampled files from column names and value containment."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from hushlake.config.references import ColumnName, normalize_name, to_singular
from hushlake.pii.headers import read_header
from hushlake.sources.related_tables import SampledTable, is_person_noun
from hushlake.tables.types.mixed import flatten_mixed_columns

_KEY_SUFFIX = "(?:id|key|pk|uuid|guid|code|no|nr|num|number|ref)"
_KEY_PII_TYPES = {"CARD", "EMAIL", "USERNAME", "IBAN", "PHONE", "BANK_ACCOUNT"}
_STAFF_ROLE = re.compile(f"(?:rep|representative|manager|supervisor|agent|reportsto|assignee){_KEY_SUFFIX}?$")
_PARTY_ROLE = re.compile(f"(?:sender|recipient|payer|payee|referrer|owner|buyer|seller|edby){_KEY_SUFFIX}?$")
_ACCOUNT_TABLE = re.compile("(?:account|wallet)$")
_DIRECTION = "(?:from|to|source|target|destination|sender|recipient|payer|payee|debit|credit)"
_STAFF_TABLE = re.compile("(?:employee|staff|agent|rep)$")


@dataclass(frozen=True, eq=False)
class _Column:
    table: SampledTable
    name: str

    @cached_property
    def word(self) -> str:
        return normalize_name(self.name)

    @cached_property
    def nouns(self) -> list[str]:
        """What the table's rows may be called: `shop_order_lines` gives shoporderline, orderline and line."""
        words = self.table.name.split("_")
        return [to_singular(normalize_name("".join(words[start:]))) for start in range(len(words))]

    @cached_property
    def values(self) -> pl.Series:
        return self.table.get_texts(self.name).drop_nulls().str.replace(r"^(\d+)\.0+$", "$1").unique()

    @property
    def is_generic(self) -> bool:
        return bool(re.fullmatch(_KEY_SUFFIX, self.word))

    @cached_property
    def is_named_after_table(self) -> bool:
        return (
            self.is_generic
            or re.sub(f"{_KEY_SUFFIX}$", "", self.word) in self.nouns
            or self.word in self.nouns
        )

    @cached_property
    def is_key_like(self) -> bool:
        return bool(
            re.search(f"{_KEY_SUFFIX}$", self.word) or _KEY_PII_TYPES & {*read_header(self.name).stated_types}
        )

    @cached_property
    def is_candidate_key(self) -> bool:
        is_first = self.name == self.table.sample.columns[0]
        return (self.is_key_like or is_first) and len(self.values) == self.table.sample.height

    @cached_property
    def is_distinctive(self) -> bool:
        """Whether equal values imply a relation. Small integers and short codes occur in any table."""
        return len(self.values) > 0 and self.values.str.contains(r"^(?:\d{9,}|\D.{4,}|.{4,}\D.*)$").all()

    def get_containment(self, key: _Column) -> float:
        """Return the share of this column's distinct values that `key` has."""
        return (
            int(self.values.is_in(key.values.implode()).sum()) / len(self.values) if len(self.values) else 1
        )


def infer_keys(tables: Sequence[SampledTable]) -> list[SampledTable]:
    columns = [
        _Column(table, name)
        for table in tables
        for name, dtype in flatten_mixed_columns(table.sample).schema.items()
        if not dtype.is_nested()
    ]
    keys = [column for column in columns if column.is_candidate_key]
    targets = {}
    for column in columns:
        if matches := list(_iterate_matches(column, keys)):
            targets[column] = max(matches, key=lambda match: match[0])[1]
    result = []
    for table in tables:
        table_keys = [key for key in keys if key.table is table and key not in targets]
        primary = [key for key in table_keys if key.is_named_after_table and key.is_key_like] + [
            key for key in table_keys if key in targets.values()
        ]
        foreign_keys = {
            column.name: ColumnName(key.table.name, key.name)
            for column, key in targets.items()
            if column.table is table
        }
        primary_key = tuple(key.name for key in primary[:1])
        result.append(replace(table, primary_key=primary_key, foreign_keys=foreign_keys))
    return result


def _iterate_matches(column: _Column, keys: list[_Column]) -> Iterator[tuple[tuple[int, ...], _Column]]:
    """Yield each key that `column` may reference, with a rank: a higher one is likelier."""

    def get_ownership(key: _Column) -> tuple[bool, bool, int, str]:
        return key.is_named_after_table, is_person_noun(key.table.name), len(key.values), key.table.name

    if column.is_candidate_key and column.is_named_after_table:
        return
    for key in keys:
        is_same_table = key.table is column.table
        # Of two unique columns with the same values, only one references the other.
        if key is column or (column.is_candidate_key and get_ownership(key) <= get_ownership(column)):
            continue
        if not is_same_table and _is_named_after(column, key):
            # The samples of two large tables, or a partial export, overlap little.
            # An empty table's key is known by its name alone.
            min_containment = (
                1e-9 * bool(len(key.values)) if key.is_named_after_table and key.is_key_like else 0.5
            )
            if column.get_containment(key) >= min_containment:
                yield (3, key.is_named_after_table, len(key.values)), key
        elif key.is_key_like and key.is_named_after_table and _has_role_in(column, key):
            if column.get_containment(key) >= 0.95:
                yield (2, is_same_table, -len(key.values), is_person_noun(key.table.name)), key
        elif not is_same_table and key.is_key_like and key.is_distinctive:
            is_contained = len(column.values) and column.get_containment(key) >= 0.9
            if is_contained:
                yield (1, key.is_named_after_table, len(key.values)), key


def _is_named_after(column: _Column, key: _Column) -> bool:
    if column.word == key.word and not key.is_generic:
        return key.is_key_like or key.is_distinctive
    return key.is_named_after_table and any(
        re.search(f"^{_DIRECTION}?{noun}$|{noun}{_KEY_SUFFIX}$", column.word) for noun in key.nouns
    )


def _has_role_in(column: _Column, key: _Column) -> bool:
    """Whether `column` is named after a role that the rows of the table of `key` can have."""
    if _STAFF_ROLE.search(column.word):
        return bool(_STAFF_TABLE.search(key.nouns[-1]))
    if _PARTY_ROLE.search(column.word):
        return is_person_noun(key.table.name) or bool(_ACCOUNT_TABLE.search(key.nouns[-1]))
    return key.table is column.table and column.word.startswith("parent")
