"""Infer the foreign keys that a database has no constraint for."""

from collections import defaultdict
from dataclasses import replace

from hushlake.config.references import ColumnName, list_key_aliases, normalize_name
from hushlake.sources.related_tables import SampledTable


def add_undeclared_keys(tables: list[SampledTable]) -> list[SampledTable]:
    """A column references the one primary key whose table it names, and whose type and values it has."""
    parents = defaultdict[str, list[SampledTable]](list)
    for table in tables:
        if len(table.primary_key) == 1 and table.primary_key[0] in table.sample.columns:
            for alias in list_key_aliases(ColumnName(table.name, table.primary_key[0])):
                parents[alias].append(table)
    result = []
    for table in tables:
        foreign_keys = dict(table.foreign_keys)
        for column in table.sample.columns:
            if column in foreign_keys or column not in table.config.columns:
                continue
            candidates = [parent for parent in parents[normalize_name(column)] if parent is not table]
            if len(candidates) == 1 and _can_reference(table, column, parent := candidates[0]):
                foreign_keys[column] = ColumnName(parent.name, parent.primary_key[0])
        result.append(replace(table, foreign_keys=foreign_keys))
    return result


def _can_reference(table: SampledTable, column: str, parent: SampledTable) -> bool:
    (key,) = parent.primary_key
    if table.config.columns[column].type != parent.config.columns[key].type:
        return False
    values, keys = table.get_texts(column).drop_nulls(), parent.get_texts(key)
    return values.is_empty() or keys.is_empty() or values.is_in(keys.implode()).any()
