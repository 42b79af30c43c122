"""Read a table's source again: its sensitive values, and whether the stored rows are those rows, masked."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from hushlake import pii
from hushlake.catalog.table_plan import READABLE_ACTIONS, TablePlan, get_stored_columns
from hushlake.catalog.table_state import get_table_state
from hushlake.config.masking import PiiConfig
from hushlake.config.tables import POSITION
from hushlake.errors import HushlakeError
from hushlake.lake import Table, to_storage_type
from hushlake.pii.cells import as_text
from hushlake.pii.text.search import find_spans
from hushlake.sources.database.reader import SOURCE, read_current_rows
from hushlake.sources.files.checkpoints import FileCheckpoints
from hushlake.sources.files.reader import join_small_batches, list_source_files, read_file
from hushlake.tables.types.mixed import flatten_mixed_column
from hushlake.transform.row_order import restore_file_positions
from hushlake.transform.transformer import BatchTransformer, SourceBatch, TypeConverter
from hushlake.verify.values import SensitiveValueMatcher, filter_distinctive, normalize_values
from hushlake.workspace.workspace import Workspace

_COMMON = ("PERSON", "ADDRESS", "POSTCODE", "DOB", "COORDINATE")
"""A shop or a city can have the same name, address or date, so these count only where the source has none."""


@dataclass
class SourceComparison:
    distinctive: list[pl.Series] = field(default_factory=list)
    sensitive: list[pl.Series] = field(default_factory=list)
    allowed: list[pl.Series] = field(default_factory=list)
    """Personal values that the policy keeps on purpose."""
    unexplained: dict[str, list[pl.DataFrame]] = field(default_factory=dict)
    """By column: `stored` cells that masking the source does not give, and what it gives, as `due`."""
    unmasked_counts: Counter[str] = field(default_factory=Counter)
    """By column: cells that should be masked, and equal the source's."""
    sources: set[str] = field(default_factory=set)
    problem: str | None = None

    def count_unexplained_values(self, matcher: SensitiveValueMatcher) -> Iterator[tuple[str, int]]:
        for name, parts in self.unexplained.items():
            cells = pl.concat(parts)
            if leaks := matcher.find_in(cells["stored"]) - matcher.find_in(cells["due"]):
                yield name, len(leaks)


def load_stored_plan(workspace: Workspace, name: str, table: Table) -> TablePlan:
    """The policy that the rows were stored under, whatever hushlake.toml says now."""
    state = get_table_state(table)
    settings = PiiConfig.model_validate(state.pii)
    columns, file_formats = get_stored_columns(state), state.file_formats or {}
    return TablePlan(
        name, workspace.get_table_config(name), settings, {}, columns, {}, file_formats=file_formats
    )


def compare_with_source(workspace: Workspace, plan: TablePlan, table: Table) -> SourceComparison:
    result = SourceComparison()
    try:
        files = list_source_files(workspace, plan.table)
        scan_result = FileCheckpoints(workspace.key, get_table_state(table).files).scan(files)
        # A rewritten file no longer explains any row, but its values are as sensitive.
        sources = {
            pending_file.source: pending_file.file for pending_file in scan_result.pending_files
        } | scan_result.located
        parts = (
            SourceBatch.from_raw_batch(batch, source, plan, file)
            for source, file in sources.items()
            for batch in read_file(file, plan)
        )
        transformer = BatchTransformer(plan, workspace.key)
        is_database = plan.config.database_url is not None
        for source_batch in (
            read_current_rows(workspace, plan, workspace.key) if is_database else join_small_batches(parts)
        ):
            if source_batch.frame.height:
                _compare(result, transformer, table, source_batch, workspace.key)
        result.sources = {SOURCE} if is_database else set(scan_result.located)
    except HushlakeError as error:
        result.problem = str(error)
    return result


def _compare(
    result: SourceComparison,
    transformer: BatchTransformer,
    table: Table,
    source_batch: SourceBatch,
    key: bytes,
) -> None:
    plan, position = transformer.plan, source_batch.position
    typed = TypeConverter(plan)(source_batch.frame, source_batch.file_format)[0]
    masked, source_columns = transformer.mask(typed)[0].to_dict(), source_batch.frame.to_dict()
    candidates = table.scan().filter(pl.col("_source").is_in(position["_source"].unique().implode()))
    if get_table_state(table).is_shuffled:
        candidates = restore_file_positions(candidates, key, plan.table, plan.config)
    candidates = candidates.filter(
        pl.col("_row").is_between(position["_row"].min(), position["_row"].max()),
        pl.col("_row").is_in(position["_row"].implode()),  # A database's positions are in no order.
    )
    candidates = candidates.filter(pl.struct(POSITION).is_first_distinct())
    stored = position.lazy().join(candidates, POSITION, "left", maintain_order="left").collect()
    for name, column_plan in plan.columns.items():
        personal = column_plan.pii or column_plan.rule.keyed or name == plan.config.person
        if not personal and _is_unchanged(
            typed[name], masked.get(name), stored.get_column(name, default=None)
        ):
            continue
        raw = _to_text(typed[name])
        expected = _to_text(masked[name]) if name in masked else raw.clear(len(raw))
        is_masked = raw.ne_missing(expected) & raw.is_not_null()
        if column_plan.action == "spans":
            _add_spans(result, raw.filter(is_masked).unique(), plan.detector)
        elif personal and column_plan.action in READABLE_ACTIONS:
            result.allowed.append(normalize_values(raw))
        elif personal and column_plan.type != "json":
            written = source_columns.get(column_plan.source or "")
            spellings = [raw] if written is None else [raw, _to_text(flatten_mixed_column(written))]
            values = normalize_values(pl.concat([spelling.filter(is_masked) for spelling in spellings]))
            _add(result, values, column_plan.pii not in _COMMON and column_plan.type in ("text", "int"))
        elif column_plan.type == "json":
            _add_spans(result, raw.filter(is_masked).unique(), plan.detector)
        if name not in stored or name not in masked:
            continue
        actual = _to_text(stored[name])
        differs = actual.ne_missing(expected) & actual.is_not_null()
        if column_plan.action not in READABLE_ACTIONS or column_plan.whole:
            result.unmasked_counts[name] += int((differs & is_masked & (actual == raw)).sum())
        if differs.any():
            cells = pl.DataFrame({"stored": actual, "due": expected}).filter(differs)
            result.unexplained.setdefault(name, []).append(cells)


def _is_unchanged(raw: pl.Series, expected: pl.Series | None, actual: pl.Series | None) -> bool:
    """Whether masking changes no cell, and the lake holds no other: then none need be written as text."""
    if expected is None or actual is None or not raw.dtype == expected.dtype == actual.dtype:
        return False
    is_stored = actual.alias("").is_not_null()
    return raw.equals(expected) and actual.filter(is_stored).equals(expected.filter(is_stored))


def _add_spans(result: SourceComparison, texts: pl.Series, detector: pii.Detector) -> None:
    if texts.is_empty():
        return
    spans = find_spans(texts, detector)
    # Cut in bytes: counting characters would walk a long text once for each of its spans.
    encoded = texts.cast(pl.Binary).gather(spans.row)
    cut = pl.DataFrame({"text": encoded, "start": spans.start, "size": spans.end - spans.start})
    values = cut.select(
        value=pl.col("text").bin.slice("start", "size").cast(pl.String),
        common=pl.Series(spans.types).is_in(_COMMON).gather(spans.type),
    )
    for (common,), part in values.partition_by("common", as_dict=True).items():
        _add(result, normalize_values(part["value"]), not common)


def _add(result: SourceComparison, values: pl.Series, identifiers: bool) -> None:
    result.sensitive.append(values.filter(values.str.len_chars() >= 3))
    if identifiers:
        result.distinctive.append(filter_distinctive(values))


def _to_text(cells: pl.Series) -> pl.Series:
    return as_text(to_storage_type(cells.alias("cell"))).alias("")
