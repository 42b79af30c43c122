"""The tables and CTEs that a query can name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from sqlglot import exp

from hushlake.errors import HushlakeError
from hushlake.releases.sql.syntax import validate_clauses
from hushlake.releases.sql.tables import TableCatalog

MAX_SOURCES = 60
"""The maximum number of tables and subqueries, counting a CTE at each use."""


@dataclass(frozen=True)
class Environment:
    catalog: TableCatalog
    ctes: Mapping[str, tuple[exp.Expr, Environment]] = field(default_factory=dict)
    source_counter: count[int] = field(default_factory=count)

    def add_ctes(self, query: exp.Expr) -> Environment:
        environment = self
        if clause := query.args.get("with_"):
            validate_clauses(clause, ["expressions"])
            for cte in clause.expressions:
                ctes = {**environment.ctes, cte.alias.casefold(): (cte, environment)}
                environment = replace(environment, ctes=ctes)
        return environment

    def find_query(self, source: exp.Expr) -> tuple[exp.Expr, Environment] | None:
        """Return the CTE or subquery that `source` denotes, with the environment of its definition."""
        if next(self.source_counter) > MAX_SOURCES:
            raise HushlakeError(f"A query may read {MAX_SOURCES} tables and subqueries, which is the limit.")
        if isinstance(source, exp.Subquery):
            validate_clauses(source, ("this", "alias"))
            return source, self
        if not isinstance(source, exp.Table):
            return None
        validate_clauses(source, ("this", "alias"))
        return self.ctes.get(source.name.casefold()) if isinstance(source.this, exp.Identifier) else None


def rename_outputs[T](outputs: Sequence[tuple[str, T]], source: exp.Expr) -> list[tuple[str, T]]:
    """Apply the column names of an alias such as `t(a, b)`."""
    names = source.alias_column_names
    if len(names) > len(outputs):
        raise HushlakeError(f"The alias {source.alias!r} names more columns than its query has.")
    return [
        (names[index] if index < len(names) else name, item) for index, (name, item) in enumerate(outputs)
    ]
