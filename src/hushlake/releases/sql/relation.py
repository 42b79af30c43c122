"""`Relation`: an operator with what the compiler knows about its columns."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import polars as pl
from sqlglot import exp

from hushlake.dp.keys import normalize_values
from hushlake.errors import HushlakeError
from hushlake.releases.sql.operators import Attribution, Filter, Operator, Projection, Scan
from hushlake.releases.sql.syntax import (
    NAME_PATTERN,
    build_column,
    derive_name,
    format_sql,
    hash_expression,
    list_columns,
    list_outcomes,
    strip_parentheses,
)
from hushlake.tables import row_expression

MAX_TEXT_GROWTH = 1000
"""How many times longer than a stored cell a computed text may be. One long cell must not exhaust memory."""
_LITERAL_CHARACTERS_PER_CELL = 20


class KeyPart(NamedTuple):
    """One column of a key whose equal values belong to one person."""

    table: str
    columns: tuple[str, ...]
    position: int


PERSON_KEY = KeyPart("", ("",), 0)


def find_complete_keys(parts: Collection[KeyPart]) -> list[KeyPart]:
    """Return those of `parts` whose key has all of its columns in `parts`."""
    return [
        part
        for part in parts
        if all(part._replace(position=position) in parts for position in range(len(part.columns)))
    ]


@dataclass(frozen=True)
class Column:
    label: str
    """Its name or SQL, for messages."""
    dtype: pl.DataType
    timezone: str = "UTC"
    keys: frozenset[KeyPart] = frozenset()
    origin: tuple[str, str] | None = None
    """The table and column whose stored value it holds."""
    person_table: str | None = None
    """The table whose person column decides whom the column's stored row belongs to."""
    masking: tuple[str, str | None] | None = None
    """The action and PII type of a pseudonymised or encrypted column."""
    read_error: str | None = None
    is_optional: bool = False
    """It is on the right of a left join."""
    text_growth: float = 1
    domain: Operator | None = None
    """A public operator whose column of the same name holds every value that this column can have."""


class Subject(NamedTuple):
    """The kind of person whom a relation's rows belong to."""

    name: str
    table: str
    """A table that the query names, for messages."""
    person: str
    representation: tuple[pl.DataType, tuple[str, str | None] | None]
    """The type and masking of the person column."""


def validate_same_subject(left: Subject | None, right: Subject | None) -> None:
    if not (left and right):
        return
    if left.name != right.name:
        raise HushlakeError(
            f"Table {left.table!r} is about {left.name!r} and table {right.table!r} about {right.name!r}, so "
            "combining them would mix people. If they are the same people, give both tables one `subject`."
        )
    if left.representation != right.representation:
        raise HushlakeError(
            f"Tables {left.table!r} and {right.table!r} store their person differently, so no row would "
            "match. Give both columns the same type, action and pii, then run `hushlake rebuild`."
        )


@dataclass(frozen=True)
class Relation:
    operator: Operator
    columns: Mapping[str, Column]
    signature: frozenset[str]
    """Hashes of the scans, conditions and groupings that determine the rows, independent of SQL spelling."""
    subject: Subject | None = None
    """None if the rows are public."""
    warnings: frozenset[str] = frozenset()
    unique_keys: frozenset[frozenset[str]] = frozenset()
    """Sets of columns that are expected to identify a row. They affect only warnings."""

    def is_unique_on(self, names: Collection[str]) -> bool:
        return any(key.issubset(names) for key in self.unique_keys)

    @property
    def person_aliases(self) -> frozenset[str]:
        """The columns that always equal the person. As keys, they add nothing to it."""
        return frozenset(
            name
            for name, column in self.columns.items()
            if PERSON_KEY in column.keys and not column.is_optional
        )

    def restore_labels(self, text: str) -> str:
        """Replace the generated column names in `text`."""

        def get_label(match: re.Match[str]) -> str:
            return self.columns[match[1]].label if match[1] in self.columns else match[0]

        return re.sub(f'"?({NAME_PATTERN})"?', get_label, text)

    def describe(self, node: exp.Expr) -> str:
        return self.restore_labels(format_sql(node))[:200]

    def get_timezone(self, node: exp.Expr) -> str:
        """Return the time zone of the first timestamp that `node` reads, or else of its first column."""
        columns = [self.columns[name] for name in list_columns(node)]
        columns.sort(key=lambda column: column.dtype != pl.Datetime)
        return columns[0].timezone if columns else "UTC"

    def compile_expression(self, node: exp.Expr) -> tuple[pl.Expr, pl.DataType]:
        """Compile a bound row expression, and return it with its type."""
        schema = {name: self.columns[name].dtype for name in list_columns(node)}
        self._validate_comparisons(node)
        self._estimate_text_growth(node)
        try:
            expression = row_expression(node, schema, self.get_timezone(node)).alias("value")
        except HushlakeError as error:
            raise HushlakeError(self.restore_labels(str(error))) from None
        dtype = pl.LazyFrame(schema=schema).select(expression).collect_schema()["value"]
        return expression, dtype

    def compile_predicate(self, conditions: Sequence[exp.Expr]) -> pl.Expr:
        predicates = []
        for condition in conditions:
            predicate, dtype = self.compile_expression(condition)
            if dtype not in (pl.Boolean, pl.Null):
                raise HushlakeError(f"The condition {self.describe(condition)} must be true or false.")
            predicates.append(predicate.cast(pl.Boolean))
        return pl.all_horizontal(predicates)

    def hash_conditions(self, conditions: Iterable[exp.Expr]) -> frozenset[str]:
        return frozenset(map(hash_expression, conditions))

    def filter_rows(self, conditions: Sequence[exp.Expr]) -> Relation:
        if not conditions:
            return self
        operator = self._add_row_step(partial(Filter, predicate=self.compile_predicate(conditions)))
        columns = dict(self.columns)
        for condition in conditions:
            domains = {columns[name].domain for name in list_columns(condition)}
            if len(domains) == 1 and (domain := domains.pop()):
                narrowed = Filter(domain, self.compile_predicate([condition]))
                columns = _replace_domain(columns, domain, narrowed)
            elif restriction := _find_literal_restriction(condition):
                name, literals = restriction
                columns[name] = replace(columns[name], domain=self._build_literal_domain(name, literals))
        signature = self.signature | self.hash_conditions(conditions)
        return replace(self, operator=operator, columns=columns, signature=signature)

    def add_column(self, node: exp.Expr) -> tuple[Relation, str]:
        """Return this relation with the value of the bound `node` as a column, and that column's name."""
        node = strip_parentheses(node)
        if isinstance(node, exp.Column):
            return self, node.name
        if (name := derive_name(hash_expression(node), self.signature)) in self.columns:
            return self, name
        expression, dtype = self.compile_expression(node)
        expression = normalize_values(expression, dtype, self.describe(node))
        dtype = pl.String() if dtype == pl.Null and node.find(exp.Column) else dtype
        expression = expression.cast(dtype)
        growth = self._estimate_text_growth(node) if dtype == pl.String else 1
        column = Column(self.describe(node), dtype, self.get_timezone(node), text_growth=growth)
        operator = self._add_row_step(partial(Projection, expressions={name: expression}))
        result = self.with_columns(operator, {name: column})
        domains = {self.columns[source].domain for source in list_columns(node)}
        outcomes = list_outcomes(node)
        domain: Operator | None
        if len(domains) == 1 and (source_domain := domains.pop()):
            domain = Projection(source_domain, {name: expression})
            # One operator for all of these columns keeps impossible combinations out of the public groups.
            result = replace(result, columns=_replace_domain(result.columns, source_domain, domain))
        elif not any(outcome.find(exp.Column) for outcome in outcomes):
            domain = result._build_literal_domain(name, outcomes)
        else:
            domain = None
        return result.with_columns(result.operator, {name: replace(column, domain=domain)}), name

    def add_columns(self, nodes: Iterable[exp.Expr]) -> tuple[Relation, list[str]]:
        relation, names = self, []
        for node in nodes:
            relation, name = relation.add_column(node)
            names.append(name)
        return relation, names

    def with_columns(self, operator: Operator, columns: Mapping[str, Column]) -> Relation:
        return replace(self, operator=operator, columns={**self.columns, **columns})

    def validate_grouping(self, names: Iterable[str], clause: str) -> None:
        """Raise unless equal values of the columns `names` imply one person, so that adding the person to
        them preserves the meaning of `clause`.
        """
        columns = [self.columns[name] for name in names]
        parts = {part for column in columns if not column.is_optional for part in column.keys}
        if self.subject and not find_complete_keys(parts):
            raise HushlakeError(
                f"{clause} would mix people before the final aggregation. Add the person, "
                f"{self.subject.person}, to its keys, or a table's `id` or a reference to one."
            )

    def _add_row_step(self, build_step: Callable[[Operator], Operator]) -> Operator:
        """Apply a row-wise step below an `Attribution`, which a later join with the parent can then skip."""
        if isinstance(self.operator, Attribution):
            return replace(self.operator, rows=build_step(self.operator.rows))
        return build_step(self.operator)

    def _build_literal_domain(self, name: str, literals: Sequence[exp.Expr]) -> Operator:
        """Return the values of `literals` as the column `name` would hold them."""
        dtype = self.columns[name].dtype
        null_row = pl.DataFrame(schema={name: dtype}).clear(1)
        zone = self.columns[name].timezone
        values = [
            row_expression(
                exp.Coalesce(this=build_column(name), expressions=[item.copy()]), {name: dtype}, zone
            )
            for item in literals
        ]
        frames = [null_row.select(value.cast(dtype, strict=False).alias(name)) for value in values]
        return Scan(pl.concat(frames).lazy(), is_public=True)

    def _validate_comparisons(self, node: exp.Expr) -> None:
        for comparison in node.find_all(exp.EQ, exp.NEQ, exp.In, exp.Like, exp.ILike):
            operands = [strip_parentheses(operand) for operand in comparison.iter_expressions()]
            values = [operand for operand in operands if not operand.find(exp.Case, exp.If, exp.Predicate)]
            columns = [self.columns[name] for value in values for name in list_columns(value)]
            has_constant = not all(operand.find(exp.Column) for operand in operands)
            for column in columns:
                if column.masking and (has_constant or any(c.masking != column.masking for c in columns)):
                    raise HushlakeError(
                        f"Column {column.label!r} is stored as {column.masking[0]!r}, so no row would match "
                        f"{self.describe(comparison)}. Compare it with a column that `references` it, or set "
                        'its action to "keep" and run `hushlake rebuild`.'
                    )

    def _estimate_text_growth(self, node: exp.Expr) -> float:
        """Return an upper bound on the length of any text that `node` computes, in stored cells."""
        sizes = [self._estimate_text_growth(child) for child in node.iter_expressions()] or [1]
        match node:
            case exp.Column():
                size = self.columns[node.name].text_growth
            case exp.Literal():
                size = max(1, len(node.name) / _LITERAL_CHARACTERS_PER_CELL)
            case exp.Concat() | exp.DPipe():
                size = sum(sizes)
            case exp.ConcatWs():
                size = sum(sizes) + max(sizes) * len(sizes)
            case exp.Replace() | exp.RegexpReplace():
                size = max(sizes) * (1 + _get_literal_size(node.args.get("replacement")))
            case exp.Pad():
                size = max(sizes) + _get_literal_size(node.expression) / _LITERAL_CHARACTERS_PER_CELL
            case _:
                size = max(sizes)
        if size > MAX_TEXT_GROWTH:
            raise HushlakeError(
                f"{self.describe(node)} could make a text over {MAX_TEXT_GROWTH:,} times longer, which is "
                "the limit. Concatenate fewer texts, and replace or pad with short literals."
            )
        return size


def _replace_domain(columns: Mapping[str, Column], old: Operator, new: Operator) -> dict[str, Column]:
    return {
        name: replace(column, domain=new) if column.domain is old else column
        for name, column in columns.items()
    }


def _get_literal_size(node: exp.Expr | None) -> float:
    """Return the length of a text literal, the value of a numeric one, or infinity for any other node."""
    if not isinstance(node, exp.Literal):
        return float("inf")
    return float(node.name) if node.name.isdecimal() and not node.is_string else len(node.name)


def _find_literal_restriction(condition: exp.Expr) -> tuple[str, list[exp.Expr]] | None:
    """Return the column and the constants of `column = constant` or `column IN (constants)`."""
    if not isinstance(condition, exp.EQ | exp.In):
        return None
    operands = [strip_parentheses(operand) for operand in condition.iter_expressions()]
    if isinstance(condition, exp.EQ):
        operands.sort(key=lambda operand: not isinstance(operand, exp.Column))
    column, *constants = operands
    if isinstance(column, exp.Column) and not any(
        constant.find(exp.Column, exp.Null) for constant in constants
    ):
        return column.name, constants
    return None
