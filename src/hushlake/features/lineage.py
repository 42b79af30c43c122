"""Column lineage of a SELECT."""

from collections.abc import Collection

import sqlglot
from sqlglot import exp


def trace_outputs(sql: str, columns: Collection[str]) -> dict[str, set[str]]:
    """Map each output to the columns that it reads, also through windows and aliases, all casefolded."""
    query = sqlglot.parse_one(sql, read="duckdb")
    outputs = {item.alias_or_name.casefold(): item for item in query.expressions}
    windows = {window.name.casefold(): window for window in query.args.get("windows") or ()}

    def find_input_columns(item: exp.Expr) -> set[str]:
        names, parts, seen = set(), [item], {id(item)}
        for part in parts:
            references = []
            for window in part.find_all(exp.Window):
                references.append(windows.get(window.alias.casefold()))
            for name in (column.name.casefold() for column in part.find_all(exp.Column)):
                references.append(outputs.get(name))
                if name in columns or outputs.get(name, part) is part:
                    names.add(name)
            parts += [reference for reference in references if reference and id(reference) not in seen]
            seen.update(map(id, parts))
        return names

    return {name: find_input_columns(item) for name, item in outputs.items()}
