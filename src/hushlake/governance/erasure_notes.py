"""Notes for the erasure receipt, on rows that stay and may belong to the erased people."""

from itertools import permutations

import polars as pl

from hushlake.catalog.subjects import is_generic_name
from hushlake.governance.erasure_links import ErasureSubjects, get_reference, is_identifier, is_linked
from hushlake.maintenance.table_snapshot import TableSnapshot


def describe_skipped_tables(tables: list[TableSnapshot], subjects: ErasureSubjects) -> list[str]:
    """Name each table that was not followed and may hold the same person."""
    erased = [table for table in tables if table.person and subjects.owned[table.name][table.person]]
    values = {value for table in tables for owned in subjects.owned[table.name].values() for value in owned}
    notes = []
    for table in tables:
        others = [other for other in erased if other is not table and not is_linked(table, other)]
        if not others or table in erased:
            continue
        columns = subjects.excluded[table.name] | {
            name for other in others if (name := get_reference(table, other))
        }
        rows = table.rows.filter(
            table.match_values(dict.fromkeys(columns, values)),
            ~table.match_values(subjects.owned[table.name]),
        )
        row_count = rows.select(pl.len()).collect().item()
        if row_count or not all(table.subject.conflicts_with(other.subject) for other in others):
            notes.append(
                f"Table {table.name} was skipped: its subject is {table.subject.name!r}, not "
                f"{others[0].subject.name!r}. {row_count:,} of its rows hold an equal stored value. If it "
                f"identifies the same people, give {table.name} and {others[0].name} the same `subject` in "
                "hushlake.toml and run `forget` again."
            )
    return notes


def describe_generic_key_references(tables: list[TableSnapshot], subjects: ErasureSubjects) -> list[str]:
    """Name each column that is named after a table's generic key, as `client_id` is after `clients.id`."""
    notes = []
    for target, table in permutations(tables, 2):
        if not (target.person and is_generic_name(target.person)):
            continue
        prefixes = (target.name, target.name.removesuffix("s"), target.subject.name)
        names = {f"{prefix}{target.person}".casefold().replace("_", "") for prefix in prefixes}
        for name in (name for name in table.columns if name.casefold().replace("_", "") in names):
            has_id = table.match_values({name: subjects.owned[target.name][target.person]})
            rows = table.rows.filter(has_id, ~subjects.match_rows(table))
            if not table.find_root_key(name) and (row_count := rows.select(pl.len()).collect().item()):
                notes.append(
                    f"{row_count:,} row(s) of {table.name} have their {target.person} in {name}, and stay. "
                    f'If the rows are theirs, set person = "{name}" and subject = "{target.subject.name}" '
                    f"for {table.name} in hushlake.toml, and run `forget` again."
                )
    return notes


def describe_equal_pseudonyms(tables: list[TableSnapshot], subjects: ErasureSubjects) -> list[str]:
    """Without a `pii` type, an equal pseudonym in someone else's row may be them, or an order's number."""
    subject_values = {
        value for table in tables for value in subjects.owned[table.name].get(table.person or "", ())
    }
    notes = []
    for table in tables:
        for name in table.identifier_columns:
            is_declared = name != table.person and table.find_root_key(name)
            if table.columns[name].rule.keyed and not (table.columns[name].pii or is_declared):
                others = table.rows.filter(
                    table.match_values({name: subject_values}),
                    ~table.match_values(subjects.owned[table.name]),
                )
                if count := others.select(pl.len()).collect().item():
                    notes.append(
                        f"In {count:,} other row(s) of {table.name}, {name} equals their pseudonym. "
                        "It has no `pii` type and may mean something else, so it stays."
                    )
    return notes


def describe_unfollowed_values(tables: list[TableSnapshot], subjects: ErasureSubjects) -> list[str]:
    notes = []
    for table in tables:
        for name in table.identifier_columns:
            if name == table.person or not table.columns[name].rule.keyed:
                continue
            if not is_identifier(table, name) and not any(
                table.find_column(t.person or "") == name for t in tables
            ):
                continue
            subject_values = table.get_distinct_values(name, subjects.owned[table.name])
            for other in tables:
                other_column = other.person or other.find_column(name)
                if other_column is None:
                    continue
                unfollowed = subject_values - other.get_distinct_values(
                    other_column, subjects.owned[other.name]
                )
                if matches := other.get_distinct_values(other_column, {other_column: unfollowed}):
                    notes.append(
                        f"Their rows in {table.name} hold {len(matches):,} value(s) of {name} that also have "
                        f"rows in {other.name}. Those are shared or may be someone else's, so they stay "
                        "unless you name them too."
                    )
    return notes
