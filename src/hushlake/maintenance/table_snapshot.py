"""A read-only view of a table for `forget`: its committed rows and its uncommitted journal rows."""

from collections import defaultdict
from collections.abc import Iterable

import polars as pl

from hushlake import pii
from hushlake.catalog.subjects import get_subject
from hushlake.catalog.table_plan import TablePlan, get_stored_columns
from hushlake.catalog.table_state import get_table_state
from hushlake.catalog.tombstones import Tombstones
from hushlake.config.masking import PiiConfig
from hushlake.config.references import ColumnName, find_root_key
from hushlake.errors import HushlakeError
from hushlake.lake import DataFile
from hushlake.pii.cells import as_text
from hushlake.storage.journal_checkpoints import list_uncommitted_batches, read_table_segments
from hushlake.storage.upsert.history import SUPERSEDED_BY, scan_superseded_rows
from hushlake.tables import ColumnType, apply_types, select_column
from hushlake.transform.row_filter import ENCRYPTED, RowFilter
from hushlake.transform.transformer import BatchTransformer
from hushlake.workspace.workspace import Workspace


class TableSnapshot:
    """Reading a snapshot takes no lock and writes nothing."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self.name, self.config, self._key = name, workspace.get_table_config(name), workspace.key
        if name in workspace.config.groups:  # Its id is the person if that of the table that it joins is.
            from hushlake.catalog.group_spec import Group

            self.config = Group.from_project(workspace, name).to_table_config()[0]
        self._tables = workspace.config.tables
        self.subject = get_subject(workspace, name)
        segments = read_table_segments(workspace, name)
        table = workspace.open_table(name)
        self.state = get_table_state(table)
        self.columns = get_stored_columns(self.state)
        self.row_filter = RowFilter(Tombstones(workspace), name, self.config, self.columns, self.state)
        parts = [table.scan()] if table.rows else []
        if self.state.upsert_id:
            parts.append(scan_superseded_rows(workspace, name, table))
        self.decisions: dict[str, list[pl.LazyFrame]] = defaultdict(list)
        """By the path of a decision log: its rows, including those of the journals."""
        for side in (side_path for side_path in self.state.sides if side_path.startswith("_decisions/")):
            log, outbox_entry = workspace.open_table(side), self.state.outbox.get(side)
            files = log.files
            if (
                outbox_entry
                and log.state.get("delivered", {}).get(name) != outbox_entry["token"]
                and not outbox_entry["remove"]
            ):
                files = [*files, *(DataFile(**file) for file in outbox_entry["add"])]  # Still in the outbox.
            log.validate_files(log.files)
            for file in files:
                self.decisions[side].append(log.directory.scan_parquet(file.name))
        self._journal_batches = [batch for _, batches in segments.values() for batch in batches]
        if batches := list_uncommitted_batches(segments, self.state):
            parts.append(pl.concat([batch.events for batch in batches], how="diagonal").lazy())
            for path, rows in (entry for batch in batches for entry in batch.aligned_rows.items()):
                self.decisions[path].append(rows.lazy())
        self.rows = pl.concat(parts, how="diagonal") if parts else pl.LazyFrame(schema=table.schema)
        self.schema = self.rows.collect_schema()
        for role in (self.config.person, self.config.time, *self.config.id_columns) if self.columns else ():
            if role and role not in self.columns:
                raise HushlakeError(
                    f"Table {name!r} stores no column {role!r} yet. Run `hushlake rebuild {name}` first."
                )

    @property
    def has_erased_journal_rows(self) -> bool:
        """Whether a journal still holds something that an erasure covers."""
        row_filter, frames = (
            self.row_filter,
            (batch.events for batch in self._journal_batches if batch.events.height),
        )
        return any(
            row_filter.match_erased(rows) is not None or row_filter.has_mentions(rows) for rows in frames
        )

    @property
    def is_current(self) -> pl.Expr:
        """Selects the `rows` that no update or delete has superseded."""
        return pl.col(SUPERSEDED_BY).is_null() if SUPERSEDED_BY in self.schema else pl.repeat(True, pl.len())

    def find_root_key(self, name: str) -> ColumnName | None:
        """Return the key at the end of the references from column `name`, or None if it declares none."""
        column = self.config.columns.get(name)
        if self.name not in self._tables or not (column and column.references):
            return None
        return find_root_key(self._tables, ColumnName(self.name, name))

    @property
    def person(self) -> str | None:
        return self.config.person

    @property
    def identifier_columns(self) -> list[str]:
        """The columns by which a person can be named."""
        return [
            name
            for name, column_plan in self.columns.items()
            if column_plan.rule.keyed or column_plan.whole or name == self.person
        ]

    def find_column(self, name: str) -> str | None:
        return next(
            (stored_name for stored_name in self.columns if stored_name.casefold() == name.casefold()), None
        )

    def mask_values(self, name: str, values: list[str]) -> list[str | None]:
        """Return each raw value as column `name` stores it."""
        column_plan, pii_config = self.columns[name], PiiConfig.model_validate(self.state.pii)
        plan = TablePlan(self.name, self.config, pii_config, {}, {name: column_plan}, {})
        raw, kind = pl.DataFrame({name: values}), ColumnType(column_plan.type, column_plan.format)
        masked = BatchTransformer(plan, self._key).mask(
            apply_types(raw, {name: kind}, self.config.timezone)[0]
        )[0]
        return as_text(masked[name].alias("")).to_list()

    def compute_pseudonyms(self, values: Iterable[str], entity: str) -> list[str]:
        """Return the pseudonyms of raw or encrypted `values`. Unlike ciphertexts, they are equal for all
        spellings.
        """
        raw = self.decrypt_valid(pl.Series("", list(values), pl.String))
        return pii.pseudonym(raw, self._key, entity).to_list()

    def decrypt_valid(self, values: pl.Series) -> pl.Series:
        """Decrypt `values`, leaving invalid ciphertexts unchanged: free text can imitate one, and must not
        block an erasure.
        """
        try:
            return pii.decrypt(values, self._key)
        except HushlakeError:
            if not (half := len(values) // 2):
                return values
            return pl.concat([self.decrypt_valid(values[:half]), self.decrypt_valid(values[half:])])

    def group_ciphertexts(self, name: str, entity: str) -> dict[str, set[str]]:
        """The encrypted values in a column's cells, by their pseudonym as this type."""
        ciphertexts: dict[str, set[str]] = defaultdict(set)
        if self.schema.get(name) == pl.String:
            cells = self.rows.select(
                select_column(name).str.extract_all(ENCRYPTED).explode().drop_nulls().unique()
            )
            tokens = cells.collect().to_series().to_list()
            for token, pseudonym in zip(tokens, self.compute_pseudonyms(tokens, entity), strict=True):
                ciphertexts[pseudonym].add(token)
        return ciphertexts

    def select_matching_rows(self, values: dict[str, set[str]], *names: str | None) -> pl.DataFrame:
        """Return the columns `names` of the rows that contain any of the stored `values`."""
        columns = [select_column(name) for name in dict.fromkeys(names) if name and name in self.schema]
        return self.rows.filter(self.match_values(values)).select(columns).collect()

    def match_values(self, values: dict[str, set[str]]) -> pl.Expr:
        predicates = (
            select_column(name).cast(pl.String).is_in(list(column_values))
            for name, column_values in values.items()
            if column_values and name in self.schema
        )
        return pl.any_horizontal(pl.repeat(False, pl.len()), *predicates).fill_null(False)

    def get_distinct_values(self, name: str | None, filter_values: dict[str, set[str]]) -> set[str]:
        """Return the distinct values of column `name` in the rows that contain any of `filter_values`."""
        if name is None or name not in self.schema:
            return set()
        return set(
            self.select_matching_rows(filter_values, name)[name]
            .alias("")
            .cast(pl.String)
            .drop_nulls()
            .unique()
        )
