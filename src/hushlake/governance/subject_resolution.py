"""Resolve the values of an erasure request to stored people, or refuse an ambiguous request."""

import re
from collections import defaultdict
from itertools import product

import polars as pl

from hushlake import pii
from hushlake.catalog.subjects import ACCOUNT_TYPES, is_generic_name
from hushlake.catalog.table_plan import create_detector
from hushlake.catalog.table_state import get_table_state
from hushlake.config.masking import PiiConfig
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.governance.erasure_links import (
    MAX_ACCOUNTS,
    ErasureSubjects,
    are_distinct_columns,
    can_identify_row_owner,
    follow_links,
    is_foreign_key,
    is_identifier,
)
from hushlake.governance.erasure_notes import (
    describe_equal_pseudonyms,
    describe_generic_key_references,
    describe_skipped_tables,
    describe_unfollowed_values,
)
from hushlake.governance.erasure_references import follow_references, validate_references
from hushlake.maintenance.table_snapshot import TableSnapshot
from hushlake.tables import select_column
from hushlake.transform.row_filter import TOKEN
from hushlake.workspace.workspace import Workspace


def load_snapshots(workspace: Workspace) -> list[TableSnapshot]:
    if not any(get_table_state(workspace.open_table(name)).columns for name in workspace.stored_tables):
        raise HushlakeError("The lake has no rows yet. Load them with `hushlake run` first.")
    snapshots = (TableSnapshot(workspace, name) for name in workspace.stored_tables)
    return [snapshot for snapshot in snapshots if snapshot.columns]


def resolve_subjects(
    workspace: Workspace,
    tables: list[TableSnapshot],
    values: list[str],
    column_option: str | None,
    shared: bool,
    verb: str = "erased",
) -> ErasureSubjects:
    """`verb` says in a refusal what was not done."""
    try:
        validate_references(workspace, tables)
        subjects = _match_requested_values(tables, values, column_option, shared)
    except HushlakeError as error:
        raise HushlakeError(f"Nothing was {verb}. {error}") from None
    while follow_links(tables, subjects, shared) or follow_references(workspace, tables, subjects):
        pass
    _exclude_other_subjects(tables, subjects)
    subjects.notes += [
        *describe_skipped_tables(tables, subjects),
        *describe_generic_key_references(tables, subjects),
        *describe_unfollowed_values(tables, subjects),
        *describe_equal_pseudonyms(tables, subjects),
    ]
    return subjects


def _match_requested_values(
    tables: list[TableSnapshot], values: list[str], column_option: str | None, shared: bool
) -> ErasureSubjects:
    subjects, candidates = ErasureSubjects(), _list_candidate_columns(tables, column_option)
    forms, present, erased = {}, {}, {}
    for table, name in candidates:
        masked = table.mask_values(name, values)
        stored = table.get_distinct_values(name, {name: {*filter(None, masked), *values}})
        # A pseudonym, as returned by search, is also accepted as an identifier.
        spellings = [
            value if value in stored and re.fullmatch(TOKEN, value) else form
            for value, form in zip(values, masked, strict=True)
        ]
        value_forms = [{form_entry} if form_entry else set() for form_entry in spellings]
        if table.columns[name].action_name == "encrypt" and is_identifier(table, name):
            entity = str(table.columns[name].pii)
            ciphertexts = table.group_ciphertexts(name, entity)
            for form_entry, pseudonym in zip(
                value_forms, table.compute_pseudonyms(values, entity), strict=True
            ):
                form_entry |= ciphertexts[pseudonym]
                stored |= ciphertexts[pseudonym]
        forms[table, name], present[table, name] = value_forms, stored
        erased[table, name] = set(
            table.row_filter.list_tombstoned_values(pl.Series(masked, dtype=pl.String).drop_nulls(), name)
        )
    chosen: dict[tuple[TableSnapshot, str], set[str]] = defaultdict(set)
    unknown_values, matched = [], set[tuple[TableSnapshot, str]]()
    for index in range(len(values)):
        hits = [candidate for candidate in candidates if forms[candidate][index] & present[candidate]]
        # A repeated request resolves to the same subjects, even if only others' rows have the value now.
        erased_hits = [candidate for candidate in candidates if forms[candidate][index] & erased[candidate]]
        selected = (
            candidates
            if column_option
            else _select_matching_columns(tables, candidates, hits + erased_hits, values[index])
        )
        _validate_one_subject(
            [
                candidate
                for candidate in selected
                if candidate in hits or candidate in erased_hits or column_option
            ]
        )
        matched.update(
            candidate for candidate in selected if candidate in hits and candidate[1] == candidate[0].person
        )
        subjects.unmatched += set(hits).isdisjoint(selected)
        # An earlier request for an email leaves a tombstone among the cards too, which proves nothing.
        if not hits and all(table.columns[name].pii for table, name in erased_hits):
            unknown_values.append(values[index])
        for candidate in selected:
            if form := forms[candidate][index]:
                chosen[candidate] |= form
    _validate_one_subject([(table, name) for table, name in matched if not is_identifier(table, name)])
    if unknown_values and not column_option and _count_untyped_subjects(candidates) > 1:
        subjects.notes.append(
            "The project has several subjects, so an id that matches no row is not kept out of later loads. "
            "Pass --column TABLE.COLUMN to keep it out."
        )
    if unknown_values:
        names = ", ".join(dict.fromkeys(name for _, name in candidates))
        if not column_option:
            _validate_value_types(tables, candidates, unknown_values, names)
        subjects.notes.append(
            f"Values are sought only in {names}. A person who was named by anything else keeps their rows."
        )
    persons = {table.person.casefold() for table in tables if table.person}
    for (table, name), subject_values in chosen.items():
        if name != table.person and not shared:
            _validate_not_shared(
                table, name, subject_values, is_identifier(table, name) or name.casefold() in persons
            )
        subjects.add(table, name, subject_values, f"named by {name}")
        subjects.requested_columns.add((table.name, name))
    return subjects


def collect_tokens(tables: list[TableSnapshot], subjects: ErasureSubjects) -> set[str]:
    """Return every stored form of the subjects' identifiers.

    The same card can be pseudonymised in one column and encrypted in another.
    """
    tokens: set[str] = set()
    by_type: dict[str, set[str]] = defaultdict(set)
    for table in tables:
        for name, values in subjects.owned[table.name].items():
            if values and (entity := (column_plan := table.columns[name]).pii) and column_plan.rule.keyed:
                by_type[entity].update(
                    table.compute_pseudonyms(values, entity)
                    if column_plan.action_name == "encrypt"
                    else values
                )
                tokens |= values | by_type[entity]
    for table, (entity, pseudonyms) in product(tables, by_type.items()):
        for name, column_plan in table.columns.items():
            if column_plan.action_name == "spans" or (
                column_plan.action_name == "encrypt" and column_plan.pii == entity
            ):
                ciphertexts = table.group_ciphertexts(name, entity)
                tokens.update(*(ciphertexts[pseudonym] for pseudonym in pseudonyms))
    return tokens


def _list_candidate_columns(
    tables: list[TableSnapshot], column_option: str | None
) -> list[tuple[TableSnapshot, str]]:
    candidates = [(table, name) for table in tables for name in table.identifier_columns]
    # `orders.employee_id` does not name the order's person, unless the caller gives it in full.
    candidates = [
        (table, name)
        for table, name in candidates
        if not is_foreign_key(tables, table, name)
        or f"{table.name}.{name}".casefold() == (column_option or "").casefold()
    ]
    if column_option is None:
        candidates = [
            (t, name) for t, name in candidates if name == t.person or can_identify_row_owner(t, name)
        ]
    else:
        requested = column_option.casefold()
        matches = [
            (t, name)
            for t, name in candidates
            if requested in (name.casefold(), f"{t.name}.{name}".casefold())
        ]
        if not matches:
            raise build_unknown_name_error(
                "pseudonymised column", column_option, dict.fromkeys(name for _, name in candidates)
            )
        candidates = matches
    if not candidates:
        raise HushlakeError("No table has a `person` or a pseudonymised column by which to name someone.")
    return candidates


def _count_untyped_subjects(candidates: list[tuple[TableSnapshot, str]]) -> int:
    return len({t.subject.name for t, name in candidates if name == t.person and not is_identifier(t, name)})


def _validate_one_subject(candidates: list[tuple[TableSnapshot, str]]) -> None:
    """Raise if `places` span subjects. An email or a card is one person's unless `subject` says otherwise."""
    for (table, name), (other, other_name) in product(candidates, candidates):
        if None in (table.subject.name, other.subject.name) or table.subject.name == other.subject.name:
            continue
        if table.subject.conflicts_with(other.subject) or not (
            is_identifier(table, name) and is_identifier(other, other_name)
        ):
            raise HushlakeError(
                f"The request matches {table.name}.{name} and {other.name}.{other_name}, "
                "which belong to different subjects. Select one with --column TABLE.COLUMN or, if both "
                "tables identify the same people, give them the same `subject` in hushlake.toml."
            )


def _exclude_other_subjects(tables: list[TableSnapshot], subjects: ErasureSubjects) -> None:
    """An employee's own email is not a mention of the erased customer who has the same one."""
    persons = {table.name: table.person for table in tables}
    attributes = {name.casefold() for table, name in subjects.requested_columns if name != persons[table]}
    for table in tables:
        if table.person and not any(subjects.owned[table.name].values()):
            subjects.excluded[table.name] = {
                name
                for name in table.identifier_columns
                if name == table.person or name.casefold() in attributes
            }


def _select_matching_columns(
    tables: list[TableSnapshot],
    candidates: list[tuple[TableSnapshot, str]],
    hits: list[tuple[TableSnapshot, str]],
    value: str,
) -> list[tuple[TableSnapshot, str]]:
    """Return the columns in which `value` identifies the subject, when --column is not given."""
    persons = [(table, name) for table, name in candidates if name == table.person]
    if not hits:  # The subject's rows may arrive later.
        types = {table.columns[name].pii for table, name in persons}
        if _count_untyped_subjects(persons) > 1:  # A tombstone would keep another subject's rows out.
            persons = [(table, name) for table, name in persons if is_identifier(table, name)]
        return persons + [
            (t, n) for t, n in candidates if is_identifier(t, n) and t.columns[n].pii not in types
        ]
    person_hits = [candidate for candidate in hits if candidate in persons]
    names = list(dict.fromkeys(name.casefold() for _, name in person_hits or hits))
    if not person_hits and value.strip().isdecimal() and not any(t.columns[n].pii for t, n in hits):
        # A match on order 42 does not rule out customer 42, who may have no rows.
        names = list(dict.fromkeys([*names, *(n.casefold() for t, n in persons if not t.columns[n].pii)]))
    if len(names) > 1 and (
        not person_hits or any(are_distinct_columns(tables, a, b) for a in names for b in names)
    ):
        raise HushlakeError(
            f"A value fits the columns {' and '.join(map(repr, names))}, which may mean different people. "
            "Say which one with --column."
        )
    subjects = {table.subject.name for table, _ in person_hits or hits}
    return [
        (table, name)
        for table, name in candidates
        if name.casefold() in names
        and ((table, name) in (person_hits or hits) or not is_generic_name(name))
        and (table.subject.name in (None, *subjects) or is_identifier(table, name) or None in subjects)
    ]


def _validate_value_types(
    tables: list[TableSnapshot], candidates: list[tuple[TableSnapshot, str]], values: list[str], names: str
) -> None:
    """Raise if a value has a PII type that is stored only redacted, so that it cannot match its
    owner's rows.
    """
    usable = {table.columns[name].pii for table, name in candidates}
    for table in tables:
        hidden = {
            column_plan.pii: name
            for name, column_plan in table.columns.items()
            if column_plan.pii and column_plan.pii not in usable
        }
        if hidden:
            spans = pii.find(pl.Series(values), create_detector(PiiConfig.model_validate(table.state.pii)))
            if kind := next((kind for kind in spans["type"] if kind in hidden), None):
                raise HushlakeError(
                    f"A value is of type {kind}, but {table.name}.{hidden[kind]} is not "
                    f"pseudonymised, so no row can be found by it. Name the person by {names}. If the value "
                    "is one of those, say which with --column."
                )


def _validate_not_shared(table: TableSnapshot, name: str, values: set[str], is_personal: bool) -> None:
    rows = table.select_matching_rows({name: values}, name, table.person)
    owners = pl.len() if table.person is None else select_column(table.person).drop_nulls().n_unique()
    if table.person is None and is_personal:
        return
    counts = rows.group_by(select_column(name).alias("value")).agg(owners.alias("owners"))["owners"]
    allows_multiple_accounts = is_personal and table.columns[str(table.person)].pii in ACCOUNT_TYPES
    if (max_owner_count := max(counts, default=0)) > (MAX_ACCOUNTS if allows_multiple_accounts else 1):
        raise HushlakeError(
            f"One value of {name!r} in table {table.name!r} is shared by {max_owner_count:,} "
            f"{'rows' if table.person is None else f'values of {table.person!r}'}. Name the person by "
            "another column, or give `forget` --shared to erase them all."
        )
