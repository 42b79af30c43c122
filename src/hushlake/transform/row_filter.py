"""Filter out a table's expired rows, and erased people's rows from before their erasure."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from hushlake.catalog.table_plan import ColumnPlan, TablePlan
from hushlake.catalog.table_state import TableState
from hushlake.catalog.tombstones import KEY_SEPARATOR, Tombstones, TombstoneScope, TombstoneSnapshot
from hushlake.config.tables import OPERATION, POSITION, TableConfig
from hushlake.pii.cells import SMALL_BATCH_SIZE, as_text
from hushlake.pii.policy import MASK
from hushlake.transform.batch import Batch
from hushlake.transform.changes import DELETE, convert_to_deletes
from hushlake.transform.event_times import (
    build_event_keys,
    get_event_start_times,
    get_event_times,
)
from hushlake.transform.reference_filter import ReferenceRule, has_same_masking
from hushlake.transform.transformer import BatchTransformer, MaskedBatch, SourceBatch, TypeConverter

ENCRYPTED = r"<enc[0-9]+:[A-Za-z0-9_-]+>"
TOKEN = rf"[0-9a-f]{{32}}|{ENCRYPTED}"
"""A pseudonym or an encrypted value, alone or inside text."""
_REASON = "the event was erased, or is older than the table's retention"
_FORMER, _FORMER_ID = "_as it was masked", "_its id as it was masked"


def get_now_microseconds() -> int:
    return time.time_ns() // 1000


class RowFilter:
    """Applies tombstones and retention to rows. It is falsy if there are neither, so ingest can skip it."""

    def __init__(
        self,
        tombstones: Tombstones | TombstoneSnapshot,
        table: str,
        config: TableConfig,
        columns: Mapping[str, ColumnPlan],
        state: TableState,
        on_erased: Callable[[RowFilter, pl.DataFrame, pl.Series], None] | None = None,
        on_admitted: Callable[[pl.DataFrame], None] | None = None,
    ) -> None:
        """`on_erased` is called with the rows and their mask, before a writer drops erased rows.

        `on_admitted` is called with the rows of a masked batch that have passed the filter.
        """
        self._tombstones, self._config = tombstones, config
        self._on_erased, self._on_admitted = on_erased, on_admitted
        self._reference_rules: list[ReferenceRule] = []
        self.retention = tombstones.get_retention(config, state)
        self.request_count = tombstones.count
        self._rules: list[tuple[TombstoneScope, str, dict[str, int]]] = []
        self._former_policy_rules: list[tuple[TombstoneScope, ColumnPlan, dict[str, int]]] = []
        for scope, digests in tombstones.load_by_scope().items():
            if scope.kind == "key":
                self._reference_rules += [
                    ReferenceRule.from_scope(scope, digests, key, columns)
                    for names in tombstones.get_candidate_columns(scope, table)
                    if columns.keys() >= set(key := tuple(names.split(KEY_SEPARATOR)))
                ]
                continue
            if scope.table != table and (scope.table is not None or table in scope.known):
                continue
            old, name = scope.treatment, _find_scope_column(scope, tombstones, table, columns)
            if name and (scope.kind == "mention" or has_same_masking(columns[name], old)):
                self._rules.append((scope, name, digests))
                if (
                    scope.table
                    and scope.kind == "owner"
                    and not _has_same_id_plan(scope.id, columns.get(config.id or ""))
                ):
                    self._former_policy_rules.append((scope, columns[name], digests))
            elif name:
                origin = columns[name]
                self._former_policy_rules.append(
                    (scope, replace(old, source=origin.source, expr=origin.expr), digests)
                )
            elif scope.table and scope.kind != "mention":
                self._former_policy_rules.append((scope, old, digests))
        if config.database_url:
            self._reference_rules += self._list_own_key_rules(table, columns)

    def _list_own_key_rules(self, table: str, columns: Mapping[str, ColumnPlan]) -> list[ReferenceRule]:
        """Match an erased database row that is unchanged, or whose owner was set to null."""
        by_scope, config, rules = self._tombstones.load_by_scope(), self._config, []
        if digests := by_scope.get(TombstoneScope.for_fingerprints(table)):
            rules.append(ReferenceRule(("_row",), digests, ()))
        owners = [config.person] if config.person else [c for r in self._reference_rules for c in r.columns]
        has_id = (ids := config.id_columns) and columns.keys() >= set(ids)
        if owners and has_id and (digests := by_scope.get(TombstoneScope.for_key(table, ids, columns))):
            rules.append(ReferenceRule(ids, digests, (), tuple(owners)))
        return rules

    def __bool__(self) -> bool:
        return bool(
            self._rules
            or self._reference_rules
            or self.retention.expired_before is not None
            or self._config.retention
        )

    @property
    def needs_raw_values(self) -> bool:
        return bool(self._former_policy_rules) or any(rule.former_plans for rule in self._reference_rules)

    @property
    def delete_cutoff(self) -> int | None:
        """Rows before this time are deleted, and dropped on arrival."""
        return self.retention.get_delete_cutoff(get_now_microseconds())

    @property
    def columns(self) -> set[str]:
        """The names of the columns that the filter reads."""
        names = (self._config.time, *self._config.id_columns, *(name for _, name, _ in self._rules))
        return {name for name in names if name}.union(
            *(rule.columns + rule.null_columns for rule in self._reference_rules)
        )

    def match_erased(self, rows: pl.DataFrame) -> pl.Series | None:
        """Return a mask of the erased rows, or None if there are none."""
        return self._report_erased(rows, self.find_erased(rows))

    def _report_erased(self, rows: pl.DataFrame, is_erased: pl.Series | None) -> pl.Series | None:
        if is_erased is not None and self._on_erased:
            self._on_erased(self, rows, is_erased)
        return is_erased

    def find_erased(self, rows: pl.DataFrame) -> pl.Series | None:
        """Like `match_erased`, without calling `on_erased`."""
        is_erased = None
        for rule in self._reference_rules:
            if not rule.former_plans:
                is_erased = _combine_masks(is_erased, rule.match_rows(rows, self._look_up))
        for scope, name, digests in self._rules:
            if scope.kind != "mention" and name in rows:
                is_erased = _combine_masks(
                    is_erased, self._match(scope, digests, rows[name], rows, self._config.id_columns)
                )
        return is_erased

    def match_expired(self, rows: pl.DataFrame) -> pl.Series | None:
        if (cutoff := self.delete_cutoff) is None:
            return None
        times = get_event_times(rows, self._config)
        min_time: Any = times.min()
        return None if min_time is None or min_time >= cutoff else (times < cutoff).fill_null(False)

    def match_erased_or_expired(self, rows: pl.DataFrame) -> pl.Series | None:
        return _combine_masks(self.match_erased(rows), self.match_expired(rows))

    def list_tombstoned_values(self, values: pl.Series, name: str) -> list[str]:
        """Return the `values` of column `name` that have a tombstone, regardless of its time."""
        rules = (
            digests
            for scope, rule_column, digests in self._rules
            if rule_column == name and scope.kind == "owner"
        )
        return [value for digests in rules for value in self._look_up(as_text(values.alias("")), digests)]

    def would_change(self, rows: pl.DataFrame) -> bool:
        """Return whether any of `rows` is erased or expired, or has a mention to redact."""
        return self.match_erased_or_expired(rows) is not None or self.has_mentions(rows)

    def has_mentions(self, rows: pl.DataFrame) -> bool:
        """Return whether `redact_mentions` would change a cell of `rows`."""
        return self._redact(rows)[1]

    def redact_mentions(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Redact erased people's pseudonyms in rows up to the erasure."""
        return self._redact(rows)[0]

    def _redact(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, bool]:
        """Return the redacted rows, and whether a cell changed."""
        has_changed = False
        for scope, name, digests in self._rules:
            if scope.kind != "mention" or name not in rows or rows[name].dtype != pl.String:
                continue
            cells = rows[name].alias("")
            is_delete = pl.lit(False)
            if self._config.is_upsert and OPERATION in rows:  # It is not stored, and needs its whole id.
                is_delete = pl.col(OPERATION) == DELETE
            tokens = cells if scope.treatment.rule.keyed else cells.str.extract_all(TOKEN).explode()
            matches = self._look_up(tokens, digests)
            for until in set(matches.values()):
                values = [value for value, value_until in matches.items() if value_until == until]
                redacted = cells.str.replace_many(values, [MASK])
                if scope.treatment.rule.keyed:
                    redacted = redacted.set(redacted == MASK, None)
                cells = redacted.zip_with(
                    (get_event_start_times(rows, self._config) <= until).fill_null(True), cells
                )
            if matches:
                restored = pl.when(is_delete).then(rows[name]).otherwise(cells).alias(name)
                redacted_rows = rows.with_columns(restored)
                rows, has_changed = redacted_rows, has_changed or not redacted_rows[name].equals(rows[name])
        return rows, has_changed

    def filter_masked_batch(self, masked_batch: MaskedBatch, *, expiry: bool = True) -> MaskedBatch:
        if not (self and masked_batch.events.height):
            return masked_batch
        masked_batch = self._drop_rows(
            masked_batch, (self.match_erased_or_expired if expiry else self.match_erased)(masked_batch.events)
        )
        if self._on_admitted:
            self._on_admitted(masked_batch.events)
        return replace(masked_batch, events=self.redact_mentions(masked_batch.events))

    def filter_journal_batch(self, batch: Batch) -> Batch:
        """Filter a `batch` that was journalled before its worker read the latest erasure requests."""
        if not (self and batch.events.height):
            return batch
        events = self.redact_mentions(batch.events)
        if (is_dropped := self.match_erased_or_expired(events)) is None:
            return replace(batch, events=events)
        dropped_positions = events.filter(is_dropped).select(POSITION)
        events, is_kept = self._remove_rows(events, is_dropped)
        return replace(
            batch,
            events=events,
            aligned_rows={
                path: rows.select(pl.when(~is_dropped).then(pl.all())).filter(is_kept)
                for path, rows in batch.aligned_rows.items()
            },
            side_rows={
                path: rows.join(dropped_positions, POSITION, "anti") if "_row" in rows else rows
                for path, rows in batch.side_rows.items()
            },
        )

    def filter_under_former_policy(
        self, source_batch: SourceBatch, masked_batch: MaskedBatch, plan: TablePlan, key: bytes
    ) -> MaskedBatch:
        """Apply tombstones from before a rebuild changed pseudonyms or ids, by masking the raw values the old
        way.
        """
        for scope, column_plan, digests in self._former_policy_rules:
            if not masked_batch.events.height:
                break
            old = {_FORMER: column_plan} | ({_FORMER_ID: scope.id} if scope.id else {})
            rows = masked_batch.events.hstack(_mask_again(source_batch, masked_batch, plan, key, old))
            id_columns = (_FORMER_ID,) if self._config.id or scope.id else self._config.id_columns
            is_erased = self._match(scope, digests, rows[_FORMER], rows, id_columns)
            masked_batch = self._drop_rows(masked_batch, self._report_erased(rows, is_erased))
        for rule in self._reference_rules:
            if rule.former_plans and masked_batch.events.height:
                old = {f"{_FORMER} {index}": part for index, part in enumerate(rule.former_plans)}
                keys = _mask_again(source_batch, masked_batch, plan, key, old)
                is_erased = replace(rule, columns=tuple(old)).match_rows(keys, self._look_up)
                masked_batch = self._drop_rows(
                    masked_batch, self._report_erased(masked_batch.events, is_erased)
                )
        return masked_batch

    def _drop_rows(self, masked_batch: MaskedBatch, is_dropped: pl.Series | None) -> MaskedBatch:
        if is_dropped is None:
            return masked_batch
        dropped = masked_batch.events.filter(is_dropped).select(*POSITION, reason=pl.lit(_REASON))
        return replace(
            masked_batch,
            events=self._remove_rows(masked_batch.events, is_dropped)[0],
            dropped=pl.concat([masked_batch.dropped, dropped]),
        )

    def _remove_rows(self, rows: pl.DataFrame, is_dropped: pl.Series) -> tuple[pl.DataFrame, pl.Series]:
        """Return the kept rows and their mask. A change remains as a delete, unless its id is erased."""
        if not (self._config.is_upsert and OPERATION in rows):
            return rows.filter(~is_dropped), ~is_dropped
        rows = convert_to_deletes(rows, is_dropped, self._config.id_columns)
        is_erased = self.find_erased(rows)
        is_kept = pl.repeat(True, rows.height, eager=True) if is_erased is None else ~(is_erased & is_dropped)
        return rows.filter(is_kept), is_kept

    def _match(
        self,
        scope: TombstoneScope,
        digests: dict[str, int],
        cells: pl.Series,
        rows: pl.DataFrame,
        id_columns: Sequence[str],
    ) -> pl.Series | None:
        values = as_text(
            cells if len(cells) <= SMALL_BATCH_SIZE and cells.dtype == pl.String else cells.alias("")
        )
        if not (matches := self._look_up(values, digests)):
            return None
        values = values.alias("")
        until = values.replace_strict(matches, default=None, return_dtype=pl.Int64)
        times, has_tombstone = get_event_start_times(rows, self._config), until.is_not_null()
        keys = build_event_keys(values, rows, self._config, id_columns).set(~has_tombstone, None)
        is_listed = keys.is_in(list(self._look_up(keys, digests))).fill_null(False)
        # A row with a null time counts as erased, unless it has an id that has no tombstone.
        is_undated = times.is_null() & (
            keys.is_null() if scope.table and scope.kind == "owner" else has_tombstone
        )
        is_erased = has_tombstone & ((times <= until).fill_null(False) | is_listed | is_undated)
        return is_erased if is_erased.any() else None

    def _look_up(self, values: pl.Series, until_by_digest: dict[str, int]) -> dict[str, int]:
        distinct = values if len(values) <= SMALL_BATCH_SIZE else values.unique()
        digests = self._tombstones.digest(distinct).to_list()
        if until_by_digest.keys().isdisjoint(digests):
            return {}
        return {
            value: until_by_digest[digest]
            for value, digest in zip(distinct, digests, strict=True)
            if digest in until_by_digest
        }


def _mask_again(
    source_batch: SourceBatch,
    masked_batch: MaskedBatch,
    plan: TablePlan,
    key: bytes,
    old: dict[str, ColumnPlan],
) -> pl.DataFrame:
    """Return the columns `old` for each row of `masked_batch`, masked from its raw values."""
    operands = plan.columns if any(old_plan.expr for old_plan in old.values()) else {}
    former = replace(plan, columns={**operands, **old}, pending={}, roles={})
    typed = TypeConverter(former)(source_batch.frame, source_batch.file_format)[0].select(*old)
    values = BatchTransformer(former, key).mask(typed)[0].hstack(source_batch.position).unique(POSITION)
    return (
        masked_batch.events.select(POSITION)
        .join(values, POSITION, "left", maintain_order="left")
        .select(*old)
    )


def _find_scope_column(
    scope: TombstoneScope,
    tombstones: Tombstones | TombstoneSnapshot,
    table: str,
    columns: Mapping[str, ColumnPlan],
) -> str | None:
    if scope.table is None:
        candidates = map(str.casefold, tombstones.get_candidate_columns(scope, table))
        return next((name for folded in candidates for name in columns if name.casefold() == folded), None)
    same = [name for name, column_plan in columns.items() if column_plan.origin == scope.treatment.origin]
    return scope.column if scope.column in (same or columns) else next(iter(same), None)


def _has_same_id_plan(old: ColumnPlan | None, new: ColumnPlan | None) -> bool:
    return (
        old is new if old is None or new is None else old.origin == new.origin and has_same_masking(new, old)
    )


def _combine_masks(one: pl.Series | None, other: pl.Series | None) -> pl.Series | None:
    return other if one is None else one if other is None else one | other
