"""Find personal data that was typed into a question. Only the question and the mask policy are read."""

import re
import secrets
from collections.abc import Collection, Iterator
from contextlib import suppress

import polars as pl
from sqlglot import exp

from hushlake import dp, pii
from hushlake.catalog.table_plan import create_detector
from hushlake.errors import HushlakeError
from hushlake.lake import CommitConflictError
from hushlake.releases.budget import open_ledger
from hushlake.releases.query_key import find_term_columns, iter_terms, parse_term
from hushlake.releases.table_source import ReleaseInput, build_question
from hushlake.transform.row_filter import TOKEN
from hushlake.workspace.workspace import Workspace

DECLARED_IGNORED_TYPES = ("PERSON",)
"""Cities and companies in a declared release, such as Charlotte, are often detected as names."""


def list_typed_values(query: dp.Query, columns: Collection[str]) -> set[str]:
    """The literals, aliases, comments, JSON keys and public partitions of `query`, as text."""
    values = {str(key) for keys in query.public_partitions or () for key in keys if key is not None}
    for node in _walk_terms(query, columns):
        values.update(node.comments or ())
        if isinstance(node, exp.Literal | exp.Alias | exp.JSONPathKey):
            values.add(node.alias_or_name)
        elif isinstance(node, exp.Dot):
            values.add(node.expression.name)
        elif isinstance(node, exp.Column) and ".".join(part.name for part in node.parts) not in columns:
            values.update(part.name for part in node.parts[1:])
    return values


def has_personal_data(
    workspace: Workspace, query: dp.Query, rows: ReleaseInput, ignored_types: Collection[str] = ()
) -> bool:
    """Whether a typed value is PII or a pseudonym, or is matched against a column that holds either."""
    columns = rows.columns
    personal_columns = {
        rows.person,
        *(name for name, column_plan in columns.items() if column_plan.pii or column_plan.rule.keyed),
    }

    def reads_personal_column(node: exp.Expr) -> bool:
        return not personal_columns.isdisjoint(find_term_columns(node.sql("duckdb"), columns))

    for key in query.by if query.public_partitions else ():
        tree = parse_term(key, columns).unalias().unnest()
        if not isinstance(tree, exp.Predicate) and reads_personal_column(tree):
            return True
    for node in _walk_terms(query, columns):
        if _matches_literal(node) and reads_personal_column(node):
            return True
    values = list_typed_values(query, columns)
    if any(re.search(TOKEN, value) for value in values):
        return True
    # A LIKE pattern's wildcards would hide its value from the detector.
    texts = [value.replace("%", " ") for value in values]
    if not texts:
        return False
    findings = pii.find(pl.Series(texts, dtype=pl.String), create_detector(workspace.config.pii))
    # One lower-case word, such as the partition "north", is more often a category than a surname.
    return any(
        pii_type not in ignored_types and not (pii_type == "PERSON" and re.fullmatch("[a-z]+", texts[row]))
        for row, pii_type in findings.select("row", "type").rows()
    )


def _matches_literal(node: exp.Expr) -> bool:
    if isinstance(node, exp.Predicate | exp.Case | exp.Nullif):
        return node.find(exp.Literal) is not None
    is_function = isinstance(node, exp.Func) and not isinstance(node, exp.Connector)
    return is_function and any(literal.is_string for literal in node.find_all(exp.Literal))


def _walk_terms(query: dp.Query, columns: Collection[str]) -> Iterator[exp.Expr]:
    for text in iter_terms(query):
        yield from parse_term(text, columns).walk()


def seal_questions(workspace: Workspace, erased_values: Collection[str]) -> None:
    """Seal each stored question that holds personal data or one of `erased_values`, but is not yet sealed."""
    ledger = open_ledger(workspace, workspace.key)
    tables = [rows for name in workspace.config.tables if (rows := ReleaseInput.describe(workspace, name))]
    columns = [name for rows in tables for name in rows.columns]
    pattern = re.compile(
        "|".join(rf"(?<![^\W_]){re.escape(value.strip())}(?![^\W_])" for value in erased_values), re.I
    )
    while True:
        declarations = {
            pointer["entry"]: config.text
            for release_key, pointer in ledger.names.items()
            if (config := workspace.config.releases.get(release_key.partition("/")[0]))
        }
        questions = {}
        for index, entry in enumerate(ledger.entries):
            if entry.sealed or not entry.file:
                continue
            try:
                query = ledger.read_answer(index).query
            except HushlakeError:  # A damaged answer shows nothing, and must not block an erasure.
                continue
            if entry.name or index in declarations:
                # Erasing customer 10 must not withdraw a report on hours 9 to 20.
                quoted = {
                    match for text in list_typed_values(query, columns) for match in pattern.findall(text)
                }
                if any(not re.fullmatch(r"\d{0,4}", value) for value in quoted) or (
                    quoted
                    and any(
                        has_personal_data(workspace, query, rows, DECLARED_IGNORED_TYPES) for rows in tables
                    )
                ):
                    # Without a declaration, nothing reads the answer again.
                    questions[index] = declarations.get(index) or secrets.token_hex()
                continue
            for rows in tables:
                if ledger.matches_question(index, question := build_question(query, rows)) and (
                    has_personal_data(workspace, query, rows)
                    or any(map(pattern.search, list_typed_values(query, rows.columns)))
                ):
                    questions[index] = question
        with suppress(CommitConflictError):
            return ledger.seal_answers(questions) if questions else None
