"""List the groups of a query whose keys come from public tables or literals."""

from collections import defaultdict
from functools import reduce
from math import prod

import polars as pl
from sqlglot import exp

from hushlake.dp.keys import list_possible_keys
from hushlake.releases.sql.operators import Operator
from hushlake.releases.sql.statement import Statement
from hushlake.releases.sql.syntax import format_sql

MAX_PARTITIONS = 1_000_000
"""Beyond this number, the groups are selected privately."""


def list_public_partitions(statement: Statement, can_select: bool) -> pl.DataFrame | None:
    """Return every combination of keys that can occur, or None if that depends on private rows.

    Unless `can_select`, a Boolean or a time part such as `hour` also lists all of its values.
    """
    keys_by_domain, frames = defaultdict[Operator, list[str]](list), []
    for name, node in statement.keys.items():
        column = statement.rows.columns[name]
        function = node.name if isinstance(node, exp.Extract) else format_sql(node).partition("(")[0]
        function = function.lower() if isinstance(node, exp.Func) and not isinstance(node, exp.Binary) else ""
        if column.domain:
            keys_by_domain[column.domain].append(name)
        elif not can_select and (values := list_possible_keys([function], [column.dtype])):
            frames.append(pl.DataFrame([*values, (None,)], {name: column.dtype}, orient="row"))
        else:
            return None
    frames += [
        domain.execute(names, read_private=False).unique().collect()
        for domain, names in keys_by_domain.items()
    ]
    if not frames or prod(frame.height for frame in frames) > MAX_PARTITIONS:
        return None
    return reduce(lambda left, right: left.join(right, how="cross"), frames)
