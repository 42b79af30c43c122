"""Search the stored cells and names, decoded, for card numbers and for the sources' identifiers.

Masking a source again cannot reveal what the masker never detects. This search uses none of its detectors.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from hushlake.catalog.file_names import get_stored_names
from hushlake.catalog.table_plan import TablePlan
from hushlake.catalog.table_state import get_table_state
from hushlake.config.groups import COMPUTED_GROUP_PREFIX
from hushlake.config.tables import POSITION
from hushlake.lake import Table
from hushlake.pii import Rule
from hushlake.storage.side_tables import get_decisions_path
from hushlake.storage.upsert.paths import get_superseded_path
from hushlake.storage.writer import get_rejected_path
from hushlake.tables import select_column
from hushlake.transform.row_filter import TOKEN
from hushlake.verify.cards import filter_cards, find_cards
from hushlake.verify.decoding import decode_cells
from hushlake.verify.report import Finding, report_failed, report_unchecked
from hushlake.verify.values import SensitiveValueMatcher
from hushlake.workspace.workspace import Workspace

_MAX_LISTED_ROWS = 3
_MIN_TEXT_BYTES = 6
_MIN_CARD_NUMBER = 1e13
_FIX = (
    "Give the column a masking action and run `hushlake rebuild`, or declare that it is meant to hold such "
    'values, as in { pii = "CARD", action = "keep" }.'
)


@dataclass(frozen=True)
class LeakScanner:
    identifiers: SensitiveValueMatcher
    """The sources' identifiers. Only decoded text is searched for all of them."""
    plaintext_leaks: SensitiveValueMatcher
    """Those that the search of the lake's files found as they are. This search adds their rows."""
    known_cards: pl.Series

    def find_leaks(self, cells: pl.Series) -> pl.DataFrame:
        """Return `cell`, `kind` and, for a card, `digits`. `cells` are the distinct values of one column."""
        decoded = decode_cells(cells)
        texts = pl.concat([pl.DataFrame({"cell": cells, "text": cells}), decoded])
        leaks = [find_cards(texts, self.known_cards)]
        for matcher, searched in ((self.identifiers, decoded), (self.plaintext_leaks, texts)):
            matches = searched.filter(matcher.match_cells(searched["text"]))
            leaks.append(matches.select("cell", kind=pl.lit("a sensitive source value")))
        return pl.concat(leaks, how="diagonal")


def check_cells(
    workspace: Workspace,
    plans: Mapping[str, TablePlan],
    identifiers: SensitiveValueMatcher,
    plaintext_leaks: SensitiveValueMatcher,
) -> Iterator[Finding]:
    scanner = LeakScanner(identifiers, plaintext_leaks, filter_cards(identifiers.values))
    tables = {
        path: table for path in _list_table_paths(workspace) if (table := workspace.open_table(path)).state
    }
    file_names = {
        source: name
        for path in plans
        for source, name in get_stored_names(get_table_state(tables[path])).items()
    }
    names = {*file_names.values(), *(name for table in tables.values() for name in table.schema)}
    leaking_names = dict(scanner.find_leaks(pl.Series(list(names), dtype=pl.String))["cell", "kind"].rows())
    # Such a name is reported by its position, and never shown.
    for source, name in file_names.items():
        if name in leaking_names:
            file_names[source] = source
            yield report_failed(
                "leaks", "lake", f"The stored name of file {source} holds {leaking_names[name]}."
            )
    plans = {**plans, **{get_superseded_path(name): plan for name, plan in plans.items()}}
    kept_cards: set[str] = set()
    leaks_by_column = []
    for path, table in tables.items():
        for index, name in enumerate(table.schema, 1):
            label = f"Column {index}" if name in leaking_names else f"Column {name!r}"
            if name in leaking_names:
                yield report_failed("leaks", path, f"The name of column {index} holds {leaking_names[name]}.")
            if (leaks := scanner.find_leaks(_read_distinct_cells(table, name))).is_empty():
                continue
            if path in plans and _is_card_storage_declared(plans[path], name) and leaks["digits"].count():
                kept_cards.update(leaks["digits"].drop_nulls())
                yield report_unchecked("leaks", path, f"{label} holds card numbers, which its policy keeps.")
            leaks_by_column.append((path, name, label, leaks))
    for path, name, label, leaks in leaks_by_column:
        leaks = leaks.filter(~pl.col("digits").is_in(list(kept_cards)).fill_null(False))
        leaks = leaks.unique("cell", keep="first", maintain_order=True)
        for (kind,), group in leaks.group_by("kind", maintain_order=True):
            rows = _describe_rows(tables[path], name, group["cell"], file_names)
            yield report_failed(
                "leaks", path, f"{label} holds {kind} in {rows}. {_FIX if path in plans else ''}".strip()
            )


def _list_table_paths(workspace: Workspace) -> Iterator[str]:
    for name in workspace.stored_tables:
        yield from (name, get_rejected_path(name), get_superseded_path(name))
    yield from map(get_decisions_path, workspace.config.models)
    yield from (
        COMPUTED_GROUP_PREFIX + name
        for name, group in workspace.config.groups.items()
        if group.feed != "puts"
    )


def _is_card_storage_declared(plan: TablePlan, name: str) -> bool:
    """Whether the owner chose to store this column's card numbers. A bare `keep` does not say so."""
    if (column_plan := plan.columns.get(name)) is None:
        return False
    if column_plan.action_name == "spans":
        action = Rule(plan.pii_config.actions.get("CARD", "redact")).name
        return not plan.detector.wants("CARD") or action in ("keep", "detect")
    is_declared = column_plan.pii is not None or name == plan.config.person
    return column_plan.action_name == "detect" or (column_plan.action_name == "keep" and is_declared)


def _as_text(name: str, dtype: pl.DataType) -> pl.Expr:
    """Return the column as text, with null where a cell is too short or small, or is wholly masked."""
    cell = select_column(name)
    if dtype == pl.String:
        return pl.when(cell.str.len_bytes() >= _MIN_TEXT_BYTES, ~cell.str.contains(f"^(?:{TOKEN})$")).then(
            cell
        )
    if not dtype.is_numeric():
        return pl.lit(None, pl.String)
    is_long = cell.cast(pl.Float64).abs() >= _MIN_CARD_NUMBER
    return pl.when(is_long).then(cell).cast(pl.Int128, strict=False).cast(pl.String)


def _read_distinct_cells(table: Table, name: str) -> pl.Series:
    cells = _as_text(name, table.schema[name]).alias("cell")
    return table.scan().select(cells).drop_nulls().unique().collect(engine="streaming").to_series()


def _describe_rows(table: Table, name: str, cells: pl.Series, file_names: Mapping[str, str]) -> str:
    """Give the first rows by their position in the source if the table has it, and otherwise by index."""
    rows = (
        table.scan()
        .with_row_index("_index")
        .filter(_as_text(name, table.schema[name]).is_in(cells.implode()))
    )
    if set(POSITION) <= set(table.schema):
        position = pl.format("row {} of {}", "_row", pl.col("_source").replace(file_names))
    else:
        position = pl.format("index {}", "_index")
    positions = rows.select(position).collect().to_series()
    listed = ", ".join(positions.head(_MAX_LISTED_ROWS).fill_null("no position"))
    return f"{len(positions):,} {'cell' if len(positions) == 1 else 'cells'}: {listed}" + (
        " and others" if len(positions) > _MAX_LISTED_ROWS else ""
    )
