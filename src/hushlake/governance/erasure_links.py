"""The links along which an erasure reaches a person's other rows.

An erasure is irreversible, so it follows only these links: a row names its person; the person columns of one
subject hold the same people; and a column named like a linked table's person column holds such values.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import polars as pl

from hushlake.catalog.subjects import ACCOUNT_TYPES, is_generic_name
from hushlake.config.references import ColumnName, is_named_after_key
from hushlake.maintenance.table_snapshot import TableSnapshot
from hushlake.transform.reference_filter import build_key_expression

_SHARED_TYPES = (None, "PERSON", "ADDRESS", "POSTCODE", "DOB", "COORDINATE", "IP", "MAC", "SECRET")
"""One such value can well belong to several people."""
MAX_ACCOUNTS = 10  # One person can have several. An email or an id with more is not their holder.
_MAX_ALIASES = 10  # A person with more emails than this is a placeholder, even with --shared.
_PLACEHOLDER_VALUES = [
    spelling
    for word in ("", " ", "-", "?", "n/a", "none", "null", "unknown", "guest", "anonymous")
    for spelling in (word, word.title(), word.upper())
]

Values = dict[str, set[str]]
"""Stored values, by column."""


@dataclass
class ErasureSubjects:
    owned: dict[str, Values] = field(default_factory=lambda: defaultdict(lambda: defaultdict(set)))
    """By table: a row with any of these values belongs to a subject."""
    referenced: dict[str, dict[tuple[str, ...], set[str]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(set))
    )
    """By table and foreign key: the keys of the subjects' parent rows. No link starts from a child."""
    reasons: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    requested_columns: set[tuple[str, str]] = field(default_factory=set)
    """The tables and columns that the request's values were resolved to."""
    excluded: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By table: columns that identify another subject, in which an equal value is not blanked."""
    unmatched: int = 0
    notes: list[str] = field(default_factory=list)

    def match_rows(self, table: TableSnapshot) -> pl.Expr:
        """Select the rows of `table` that belong to a subject."""
        children = (
            build_key_expression(columns).is_in(list(keys)).fill_null(False)
            for columns, keys in self.referenced[table.name].items()
            if table.schema.keys() >= set(columns)
        )
        return pl.any_horizontal(table.match_values(self.owned[table.name]), *children)

    def add(self, table: TableSnapshot, name: str, values: set[str], reason: str) -> bool:
        new_values = values - self.owned[table.name][name]
        self.owned[table.name][name] |= new_values
        if (
            new_values
            and reason not in self.reasons[table.name]
            and table.get_distinct_values(name, {name: new_values})
        ):
            self.reasons[table.name].append(reason)
        return bool(new_values)


def is_identifier(table: TableSnapshot, name: str) -> bool:
    return table.columns[name].pii not in _SHARED_TYPES


def can_identify_row_owner(table: TableSnapshot, name: str) -> bool:
    """Whether column `name` can identify its row's person. A second column of the person's PII type is a
    counterparty.
    """
    column_plan = table.columns[name]
    return column_plan.rule.keyed and not (
        column_plan.pii and table.person and column_plan.pii == table.columns[table.person].pii
    )


def get_reference(table: TableSnapshot, other: TableSnapshot) -> str | None:
    """Return the column of `table` that references the person column of `other`, or is named like it."""
    if other.person is None:
        return None
    root = other.find_root_key(other.person) or ColumnName(other.name, other.person)
    declared = [name for name in table.identifier_columns if table.find_root_key(name) == root]
    if table.person in declared:
        return table.person
    # A referrer or an approver is another person than the row's, and so is a sender for a recipient.
    if len(declared) == 1 and (table.person is None or is_named_after_key(declared[0], root)):
        return None if table.name == root.table else declared[0]
    name = None if declared or is_generic_name(other.person) else table.find_column(other.person)
    return name if name in table.identifier_columns and not table.find_root_key(str(name)) else None


def is_linked(table: TableSnapshot, other: TableSnapshot) -> bool:
    """Whether an erasure follows the person column of `other` into `table`."""
    pii_type = other.columns[str(other.person)].pii
    return table.subject.name is None or table.subject.is_linked_to(other.subject, pii_type)


def is_foreign_key(tables: list[TableSnapshot], table: TableSnapshot, name: str) -> bool:
    """Whether column `name` refers only to people of another subject than that of its row."""
    if name != table.person and table.find_root_key(name):
        return True  # The value is sought in the column that it references.
    targets = [other for other in tables if other is not table and get_reference(table, other) == name]
    return name != table.person and bool(targets) and not any(is_linked(table, other) for other in targets)


def are_distinct_columns(tables: list[TableSnapshot], one: str, other: str) -> bool:
    """A table that has both columns shows that customer 7 need not be account 7."""
    if is_generic_name(one) or is_generic_name(other):
        return False
    return one.casefold() != other.casefold() and any(
        t.find_column(one) and t.find_column(other) for t in tables
    )


def follow_links(tables: list[TableSnapshot], subjects: ErasureSubjects, shared: bool) -> bool:
    """Follow each link once, and return whether any value was added to `subjects`."""
    has_added = False
    for table in tables:
        owned = subjects.owned[table.name]
        if table.person:
            holders = table.get_distinct_values(
                table.person, {n: v for n, v in owned.items() if n != table.person}
            )
            holders -= _find_placeholders(
                table, table.person, holders - owned[table.person], subjects, shared
            )
            has_added |= subjects.add(table, table.person, holders, f"the {table.person} of those rows")
        linked = [
            other for other in tables if other is not table and other.person and is_linked(table, other)
        ]
        # A row with no person of its own can relate two subjects, such as a customer and an employee.
        referenced = [other for other in linked if get_reference(table, other)]
        for other in linked:
            person = str(other.person)
            subject_values, reason = subjects.owned[other.name][person], f"same {person} as in {other.name}"
            if name := get_reference(table, other):
                # A joint card leads to neither of its holders, and does not go with one of them.
                has_added |= subjects.add(
                    table, name, _filter_unshared(table, name, subject_values, owned), reason
                )
                if table.subject.name is None and not all(
                    _are_linked(other, referenced_table) for referenced_table in referenced
                ):
                    linked_values = set(owned[name])
                else:
                    linked_values = _filter_unshared(
                        table, name, table.get_distinct_values(name, owned), owned
                    )
                if table.subject.name not in (None, other.subject.name) and not shared:
                    linked_values -= _find_handled_accounts(table, name, owned) - owned[name]
                linked_values -= _find_placeholders(
                    table, name, linked_values - subject_values - owned[name], subjects, shared
                )
                has_added |= subjects.add(other, person, linked_values, f"their {name} in {table.name}")
            elif _has_same_people(tables, table, other):
                has_added |= subjects.add(table, str(table.person), subject_values, reason)
    return has_added


def _find_handled_accounts(table: TableSnapshot, name: str, owned: Values) -> set[str]:
    """Return the values of column `name` whose person has too many to be their holder, as a cashier has."""
    if table.person in (None, name):
        return set()
    accounts = defaultdict[str, set[str]](set)
    pairs = table.select_matching_rows(owned, table.person, name).cast(pl.String).drop_nulls().unique()
    for person, account in pairs.iter_rows():
        accounts[person].add(account)
    return {account for values in accounts.values() if len(values) > MAX_ACCOUNTS for account in values}


def _has_same_people(tables: list[TableSnapshot], table: TableSnapshot, other: TableSnapshot) -> bool:
    """Whether the person columns of two linked tables hold the same values for the same people."""
    if table.person is None:
        return False
    root, other_root = table.find_root_key(table.person), other.find_root_key(str(other.person))
    if other_root == (table.name, table.person):
        return True
    if (root and root.table == other.name) or (other_root and other_root.table == table.name):
        return False  # One is another key of the same table, such as a customer's account.
    if are_distinct_columns(tables, table.person, str(other.person)):
        return False
    return table.subject.name == other.subject.name or table.columns[table.person].pii in ACCOUNT_TYPES


def _are_linked(table: TableSnapshot, other: TableSnapshot) -> bool:
    return is_linked(table, other) or is_linked(other, table)


def _find_placeholders(
    table: TableSnapshot, person: str, holders: set[str], subjects: ErasureSubjects, shared: bool
) -> set[str]:
    """Return the `holders` that stand for nobody, or that occur with another person's email or phone too."""
    if not holders:
        return set()
    placeholders, owned = (
        holders & set(table.mask_values(person, _PLACEHOLDER_VALUES)),
        subjects.owned[table.name],
    )
    identifiers = [
        name
        for name in table.identifier_columns
        if name != person and is_identifier(table, name) and can_identify_row_owner(table, name)
    ]
    requested = [name for name in identifiers if (table.name, name) in subjects.requested_columns]
    for name in requested or identifiers:
        is_account = table.columns[name].pii in ACCOUNT_TYPES  # One person can have several cards.
        blanks, aliases = set(table.mask_values(name, _PLACEHOLDER_VALUES)), defaultdict[str, set[str]](set)
        pairs = (
            table.select_matching_rows({person: holders}, person, name).cast(pl.String).drop_nulls().unique()
        )
        for holder, alias in pairs.iter_rows():
            aliases[holder] |= {alias} - blanks
        for holder, values in aliases.items():
            is_ambiguous = len(values) > 1 and not (values <= owned[name] or shared or is_account)
            if is_ambiguous or len(values - owned[name]) >= _MAX_ALIASES:
                placeholders.add(holder)
    note = (
        f"Some of their rows in {table.name} have a {person} that stands for nobody or for many: it is "
        f"blank, or occurs with other identifiers. Its other rows stay unless you name that {person} too."
    )
    if placeholders and note not in subjects.notes:
        subjects.notes.append(note)
    return placeholders


def _filter_unshared(table: TableSnapshot, name: str, values: set[str], owned: Values) -> set[str]:
    """The values that have one holder in this table, or only holders who are being erased."""
    if table.person in (None, name) or not values:
        return values
    pairs = (
        table.select_matching_rows({name: values}, name, table.person).cast(pl.String).drop_nulls().unique()
    )
    holders: dict[str, set[str]] = defaultdict(set)
    for value, holder in pairs.iter_rows():
        holders[value].add(holder)
    return {v for v in values if len(holders[v]) < 2 or holders[v] <= owned[str(table.person)]}
