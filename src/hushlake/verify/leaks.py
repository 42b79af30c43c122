"""Check that no sensitive source value is in the lake or the local state directory.

Identifiers are searched for in every file. Names and other common values are searched for only in cells that
differ from the masked source, since a surname can also be a city. Rows whose source is gone are checked only
by their format.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

import polars as pl
from pyarrow.fs import FileSelector

from hushlake import pii
from hushlake.catalog.table_plan import TablePlan
from hushlake.catalog.table_state import get_table_state
from hushlake.lake import Table
from hushlake.pii.policy import MASK
from hushlake.tables import filesystem, select_column
from hushlake.transform.row_filter import TOKEN
from hushlake.verify import sources
from hushlake.verify.cells import check_cells
from hushlake.verify.report import Finding, report_failed, report_passed, report_unchecked
from hushlake.verify.values import SensitiveValueMatcher, normalize_values
from hushlake.workspace.workspace import Workspace

_UNAMBIGUOUS_TYPES = ("CARD", "EMAIL", "IBAN")
_TEXTS_PER_BATCH = 1_000_000
_BLOCK_BYTES = 1 << 26
_OVERLAP = 1024


def check(workspace: Workspace) -> Iterator[Finding]:
    tables = {
        name: table
        for name in workspace.stored_tables
        if get_table_state(table := workspace.open_table(name)).columns
    }
    plans = {name: sources.load_stored_plan(workspace, name, table) for name, table in tables.items()}
    comparisons = {
        name: sources.compare_with_source(workspace, plans[name], table) for name, table in tables.items()
    }
    allowed = SensitiveValueMatcher(
        series for comparison in comparisons.values() for series in comparison.allowed
    ).values
    identifiers = SensitiveValueMatcher(
        series for comparison in comparisons.values() for series in comparison.distinctive
    )
    sensitive = SensitiveValueMatcher(
        series for comparison in comparisons.values() for series in comparison.sensitive
    )
    for matcher in (identifiers, sensitive):
        matcher.values = matcher.values.filter(~matcher.values.is_in(allowed.implode()))
    problems = []
    for name, comparison in comparisons.items():
        leaks = {
            column: f"{count:,} sensitive source values"
            for column, count in comparison.count_unexplained_values(sensitive)
        }
        leaks |= {
            column: f"{count:,} cells as the source has them"
            for column, count in (+comparison.unmasked_counts).items()
        }
        orphans = tables[name].scan().filter(~pl.col("_source").is_in(list(comparison.sources)))
        if orphan_count := orphans.select(pl.len()).collect().item():
            leaks = dict(_find_unmasked_columns(plans[name], tables[name], orphans)) | leaks
        problems += [
            report_failed("leaks", name, f"Column {column!r} holds {description}.")
            for column, description in leaks.items()
        ]
        if orphan_count:
            reason = comparison.problem or "Their source has gone or changed, or is Kafka or HTTP."
            searched = "They were checked for unmasked columns, cards, emails and IBANs."
            yield report_unchecked(
                "leaks", name, f"{orphan_count:,} rows cannot be compared with a source. {reason} {searched}"
            )
    file_count, shortest = 0, min(identifiers.values.str.len_chars().unique(), default=_BLOCK_BYTES)
    plaintext_leaks: set[str] = set()
    for location in (workspace.lake, *([str(workspace.local_directory)] if "://" in workspace.lake else [])):
        for group in _iter_text_batches(location, shortest):
            file_count += len({name for name, _, _ in group})
            values = identifiers.find_in(pl.concat(texts for _, _, texts in group)) if group else set()
            problems += _report_files(group, values)
            plaintext_leaks |= values
    problems += check_cells(
        workspace,
        plans,
        identifiers,
        SensitiveValueMatcher([pl.Series("", list(plaintext_leaks), pl.String)]),
    )
    yield from problems
    if workspace.config.groups:
        from hushlake.verify import stores

        yield from stores.check(workspace, identifiers)
    if tables and all(finding.status != "failed" for finding in problems):
        summary = f"None of {len(sensitive.values):,} sensitive values is in its {file_count:,} files"
        yield report_passed(
            "leaks", "lake", f"{summary}, and no decoded cell holds an undeclared card number."
        )


def _find_unmasked_columns(plan: TablePlan, table: Table, orphans: pl.LazyFrame) -> Iterator[tuple[str, str]]:
    """Columns with cells that their action cannot have produced."""
    actions = plan.pii_config.actions
    types = [
        kind
        for kind in _UNAMBIGUOUS_TYPES
        if plan.detector.wants(kind)
        and pii.Rule(actions.get(kind, "redact")).name in ("redact", "label", "pseudonym", "encrypt")
    ]
    for name, column_plan in plan.columns.items():
        if table.schema.get(name) != pl.String:
            continue
        cells = orphans.select(select_column(name).unique().drop_nulls()).collect().to_series().alias("")
        rule, unmasked_count = column_plan.rule, 0
        if cells.is_empty():
            continue
        if rule.keyed and column_plan.type != "json":
            unmasked_count = int((~cells.str.contains(f"^(?:{TOKEN}|)$")).sum())
        elif rule.name == "redact" and column_plan.type != "json":
            unmasked_count = int((~cells.is_in(["", MASK if rule.argument is None else rule.argument])).sum())
        elif rule.name == "spans" and types and column_plan.type != "json":
            texts = cells.str.replace_all(TOKEN, MASK)
            masker = pii.Masker(
                pii.Policy({"text": rule}, detector=replace(plan.detector, types=types, ner=None, custom=()))
            )
            unmasked_count = int(masker(texts.to_frame("text")).to_series().ne_missing(texts).sum())
        if unmasked_count:
            yield name, f"{unmasked_count:,} values that are not masked"


Texts = list[tuple[str, str | None, pl.Series]]
"""A file's name, a column's if it has columns, and text from it."""


def _iter_text_batches(location: str, shortest: int) -> Iterator[Texts]:
    """Every file's text, old versions and journals too, pooled since each search has a fixed cost."""
    files, root = filesystem(location)
    group, size = Texts(), 0
    for entry in files.get_file_info(FileSelector(root, recursive=True, allow_not_found=True)):
        if not entry.is_file:
            continue
        name = entry.path.removeprefix(root).lstrip("/")
        group.append((name, None, pl.Series("", [name])))
        # A running writer can delete a file meanwhile.
        with suppress(FileNotFoundError):
            for column_name, texts in _read_texts(files.open_input_file(entry.path), shortest):
                group.append((name, column_name, texts))
                size += len(texts)
        if size >= _TEXTS_PER_BATCH:
            yield group
            group, size = [], 0
    yield group


def _read_texts(file: BinaryIO, shortest: int) -> Iterator[tuple[str | None, pl.Series]]:
    """Most cells are too short to hold the shortest identifier, and are left out."""
    with file:
        block = file.read(_BLOCK_BYTES) or b""
        if block.startswith(b"PAR1"):
            block += file.read() or b""
            try:
                rows = pl.read_parquet(block)
            except pl.exceptions.PolarsError:
                pass  # Torn by a kill, so it is searched as bytes.
            else:
                yield None, pl.Series("", rows.columns, pl.String)
                for cells in rows:
                    if cells.dtype == pl.String or cells.dtype.is_integer():
                        texts = cells.alias("").cast(pl.String)
                        yield cells.name, normalize_values(texts.filter(texts.str.len_bytes() >= shortest))
                return
        while block:
            text = pl.Series("", [block.decode(errors="replace")])
            yield None, text.str.extract_all(r"[^\x00-\x1f\x{fffd}]{6,}").explode().drop_nulls().unique()
            more = file.read(_BLOCK_BYTES)
            block = block[-_OVERLAP:] + more if more else b""


def _report_files(group: Texts, leaked_values: set[str]) -> Iterator[Finding]:
    if not leaked_values:
        return
    matcher = SensitiveValueMatcher([pl.Series("", list(leaked_values))])
    for name, column_name, texts in group:
        if count := len(matcher.find_in(texts)):
            # A file's or a column's name can be the leak.
            hidden = matcher.find_in(pl.Series([name, column_name or ""]))
            where = "A file" if hidden else f"Column {column_name!r} of {name}" if column_name else name
            subject = "lake" if hidden else name.partition("/")[0]
            yield report_failed("leaks", subject, f"{where} holds {count:,} sensitive source values.")
