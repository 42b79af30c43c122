"""Propose several tables at once: the person and subject of each, and the keys that join them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from hushlake.catalog.table_plan import create_detector
from hushlake.config.masking import PiiConfig
from hushlake.config.references import (
    ColumnName,
    find_root_key,
    is_named_after_key,
    list_parents_first,
    normalize_name,
    to_singular,
)
from hushlake.config.tables import ColumnConfig, TableConfig
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.pii.headers import read_header
from hushlake.sources.crawler import PERSON_ID, TableProposal, propose_table
from hushlake.tables import as_text
from hushlake.transform.row_order import are_ranks_correlated
from hushlake.transform.schema_inference import ColumnSample

INTEGER = r"^(?:0|-?[1-9][0-9]{0,9})$"  # A longer one can pass for a card, and only text can be masked.
_ACTOR = re.compile("(?<!creat)ed_?by", re.IGNORECASE)
_PEOPLE_NOUNS = ("people", "staff")


@dataclass(frozen=True)
class SampledTable:
    name: str
    config: TableConfig
    """Kept in the proposal, with the `type` and `action` of its declared columns."""
    sample: pl.DataFrame
    primary_key: tuple[str, ...] = ()
    foreign_keys: Mapping[str, ColumnName] = field(default_factory=dict)
    """By column: its target, in one of the tables that are proposed with this one."""

    def get_texts(self, column: str) -> pl.Series:
        """Return a column's sampled values as text."""
        return as_text(self.sample[column].alias(""))


def is_person_noun(name: str) -> bool:
    """Return whether the last word of a table's `name` is a kind of person. An account has a holder."""
    noun = to_singular(name.rpartition("_")[2])
    return noun != "account" and bool(
        noun in _PEOPLE_NOUNS or PERSON_ID.fullmatch(noun) or read_header(noun).person
    )


def propose_related_tables(
    tables: Sequence[SampledTable], settings: PiiConfig, person: str | None = None
) -> dict[str, TableProposal]:
    """`person` is `Table.Column`, or a column's name: the key of the people whom the data is mostly about."""
    schema = _Schema({table.name: table for table in tables}, settings)
    schema.find_people(person)
    proposals = {name: schema.propose(name) for name in schema.list_parents_first()}
    for name in proposals:
        proposals[name] = schema.declare_keys(name, proposals)
    return {table.name: proposals[table.name] for table in tables}


class _Schema:
    def __init__(self, tables: Mapping[str, SampledTable], settings: PiiConfig) -> None:
        self._tables, self._settings = tables, settings
        self._reference_configs = {
            name: TableConfig(
                columns={
                    column: ColumnConfig(references=str(key)) for column, key in table.foreign_keys.items()
                }
            )
            for name, table in tables.items()
        }
        self._people: dict[str, str] = {}
        """By table of people: its person column. The main subject comes first."""
        self._named_person: ColumnName | None = None
        self._subjects: dict[str, str] = {}

    def _find_root(self, table: str, column: str) -> ColumnName:
        return find_root_key(self._reference_configs, ColumnName(table, column))

    def _list_parents(self, name: str) -> list[str]:
        return [key.table for key in self._tables[name].foreign_keys.values() if key.table != name]

    def list_parents_first(self) -> list[str]:
        return list_parents_first(self._reference_configs)

    def find_people(self, person: str | None) -> None:
        keys = {
            name: table.primary_key[0]
            for name, table in self._tables.items()
            if len(table.primary_key) == 1 and table.primary_key[0] not in table.foreign_keys
        }
        people = {name: key for name, key in keys.items() if is_person_noun(name)}
        if person is not None:
            self._named_person = self._resolve_person_option(person)
            people[self._named_person.table] = self._named_person.column
        owned = set(people)
        for name in self.list_parents_first():
            if not owned.isdisjoint(self._list_parents(name)):
                owned.add(name)
            elif name in keys and name not in people and self._describes_people(name):
                people[name] = keys[name]
                owned.add(name)
        # Customers reference the employees who serve them, and are usually more.
        serving = {parent for name in people for parent in self._list_parents(name)}
        named = self._named_person.table if self._named_person else None
        ranked = sorted(
            people, key=lambda name: (name != named, name in serving, -self._tables[name].sample.height)
        )
        self._people = {name: people[name] for name in ranked}
        singulars = [to_singular(name) for name in self._tables]
        self._subjects = {
            name: singular if singulars.count(singular := to_singular(name)) == 1 else name for name in ranked
        }

    def _resolve_person_option(self, person: str) -> ColumnName:
        columns = [ColumnName(name, c) for name, table in self._tables.items() for c in table.sample.columns]

        matches = [key for key in columns if normalize_name(str(key)) == normalize_name(person)] or [
            key for key in columns if key.column.casefold() == person.casefold()
        ]
        roots = list(dict.fromkeys(self._find_root(*key) for key in matches))
        if not roots:
            raise build_unknown_name_error("column", person, map(str, columns))
        if len(roots) > 1:
            raise HushlakeError(f"--person fits several columns. Give one of: {', '.join(map(str, roots))}.")
        return roots[0]

    def _describes_people(self, name: str) -> bool:
        findings = ColumnSample(self._tables[name].sample, create_detector(self._settings)).findings
        types = {pii_type for pii_type, _, _ in findings.values() if pii_type}
        return to_singular(name).endswith("account") or "DOB" in types or {"PERSON"} < types

    def propose(self, name: str) -> TableProposal:
        """Propose a table whose parents have been proposed."""
        table = self._tables[name]
        person, subject = self._choose_owner(name)
        key = table.primary_key if len(table.primary_key) > 1 else next(iter(table.primary_key), None)
        config = table.config.copy_with(person=person, id_setting=table.config.id_setting or key)
        propose = partial(propose_table, name, config, self._settings, table.sample)
        proposal = propose(can_guess_person=subject is None)
        if subject is None and proposal.config.person is None:
            proposal = propose(can_guess_person=False, noun=to_singular(name))
        if name in self._people and self._named_person != (name, person):
            proposal.guessed["person"] = "each row describes one person"
        if subject is None and (person := proposal.config.person):
            subject = re.sub("_?id$", "", person.casefold()) or name
        if subject is not None:
            self._subjects[name] = subject
        return replace(
            proposal,
            config=proposal.config.copy_with(subject=subject),
            is_about_nobody=subject is None,
        )

    def _choose_owner(self, name: str) -> tuple[str | None, str | None]:
        """Return the table's person column and subject. A child of an invoice has only the subject."""
        if name in self._people:
            return self._people[name], self._subjects[name]
        keys = {
            column: key
            for column, key in self._tables[name].foreign_keys.items()
            if key.table in self._subjects
        }
        referenced = [self._subjects[key.table] for key in keys.values()]
        subject = next((subject for subject in self._subjects.values() if subject in referenced), None)
        # `customer_id` is likelier to be the owner than `payee`, and that likelier than `approved_by`.
        for column in sorted(
            keys, key=lambda c: (not is_named_after_key(c, keys[c]), bool(_ACTOR.search(c)))
        ):
            root = self._find_root(name, column)
            if self._people.get(root.table) == root.column and self._subjects[root.table] == subject:
                return column, subject
        return None, subject

    def declare_keys(self, name: str, proposals: Mapping[str, TableProposal]) -> TableProposal:
        """Replace the foreign keys' settings by `references`, and declare the keys that they reference."""
        table, proposal = self._tables[name], proposals[name]
        columns, reasons = dict(proposal.config.columns), dict(proposal.reasons)
        for column, settings in proposal.config.columns.items():
            if column not in table.sample.columns:
                continue
            if self._find_root(name, column) != (name, column):
                columns[column] = ColumnConfig(
                    source=settings.source, references=str(table.foreign_keys[column])
                )
                reasons[column] = ""
            elif (referrers := self._list_referrers(name, column)) or table.primary_key == (column,):
                action = self._choose_key_action(name, column, proposals)
                columns[column] = settings.copy_with(
                    type=self._choose_key_type(name, column, settings, referrers, action), action=action
                )
        return replace(proposal, config=proposal.config.copy_with(columns=columns), reasons=reasons)

    def _list_referrers(self, name: str, column: str) -> list[ColumnName]:
        return [
            ColumnName(other.name, foreign_key)
            for other in self._tables.values()
            for foreign_key in other.foreign_keys
            if self._find_root(other.name, foreign_key) == (name, column)
        ]

    def _choose_key_action(self, name: str, column: str, proposals: Mapping[str, TableProposal]) -> str:
        """Only the main subject has plain pseudonyms, so that employee 2 does not give away customer 2."""
        table, config = self._tables[name], proposals[name].config
        settings = config.columns[column]
        if settings.pii or (column == config.person and name not in list(self._people)[1:]):
            return "pseudonym"
        hidden_keys = [
            other
            for other, key in ((c, self._find_root(name, c)) for c in table.foreign_keys)
            if key.table != name
            and str(proposals[key.table].config.columns[key.column].action).startswith("pseudonym")
        ] + ([config.person] if config.person else [])
        # A kept serial number that rises with a pseudonymised id would reveal that id's rank.
        if column == config.person or any(
            are_ranks_correlated(table.get_texts(column), table.get_texts(other)) for other in hidden_keys
        ):
            return f"pseudonym:{name}"
        return settings.action or "spans"

    def _choose_key_type(
        self, name: str, column: str, settings: ColumnConfig, referrers: list[ColumnName], action: str
    ) -> str:
        table = self._tables[name]
        if (declared := table.config.columns.get(column)) and declared.type:
            return declared.type

        def has_only_integers(key: ColumnName) -> bool:
            return self._tables[key.table].get_texts(key.column).str.contains(INTEGER).all()

        # As an integer, 7 also joins the "7.0" that pandas writes in a column with nulls.
        is_integer = table.sample.height > 0 and has_only_integers(ColumnName(name, column))
        if is_integer and (action == "spans" or not all(map(has_only_integers, referrers))):
            return "int"
        return settings.type or "text"
