"""Transform raw rows to masked rows: rename, type, compute and mask. No raw value passes this module."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import polars as pl

from hushlake import pii, tables
from hushlake.catalog.table_plan import ColumnPlan, TablePlan
from hushlake.config.tables import POSITION, FileFormat
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.lake import to_storage_type
from hushlake.pii.policy import MASK
from hushlake.tables import ColumnType, RawBatch, SourceFile, apply_types, as_text
from hushlake.transform.change_formats import decode_changes
from hushlake.transform.changes import mark_changes
from hushlake.transform.conventions import apply_file_format, get_person_ids, validate_file_formats
from hushlake.transform.extra_keys import nest_extra_columns
from hushlake.transform.overflow import ConversionCache, select_as_text

REJECTED_SCHEMA = pl.Schema({"_source": pl.String, "_row": pl.Int64, "reason": pl.String})
NO_REJECTS = pl.DataFrame(schema=REJECTED_SCHEMA)

FormatValidator = Callable[[str, pl.Series, ColumnType], None]
"""Called with the name, raw values and type of a column in which some value does not fit."""


def get_suspect_pattern(pii_type: str) -> str:
    """Return a regex for the cells that could be of `pii_type`."""
    if pii_type in ("PERSON", "ADDRESS"):
        return r"\s|[A-Z][a-z]|^[A-Z]+$|[^\x00-\x7f]"
    return "@" if pii_type == "EMAIL" else r"(?:\d\D{0,2}){6}"


@dataclass(frozen=True)
class SourceBatch:
    """Raw rows, where each came from, and the rows among them that could not be read."""

    frame: pl.DataFrame
    position: pl.DataFrame
    rejected: pl.DataFrame
    precomputed: tuple[BatchTransformer, MaskedBatch] | None = None
    """A result computed on another thread. It is valid only while that transformer is current."""
    file_format: FileFormat | None = None
    files: Mapping[str, SourceFile] = field(default_factory=dict)
    """By `_source`: the files that are refused if their rows show another date order or decimal mark."""
    conversions: ConversionCache = field(default_factory=ConversionCache, init=False, compare=False)
    """Of `frame`. `replace` starts a new one."""

    @classmethod
    def from_raw_batch(
        cls, batch: RawBatch, source: str, plan: TablePlan, file: SourceFile | None = None
    ) -> Self:
        batch = batch if file else decode_changes(batch, plan)  # `read_file` has decoded a file's.
        rows = batch.rows.alias("_row")
        sources = pl.Series("_source", [source]).new_from_index(0, len(rows))
        bad = [(source, bad_row.row, bad_row.reason) for bad_row in batch.bad]
        rejected = pl.DataFrame(bad, REJECTED_SCHEMA, orient="row") if bad else NO_REJECTS
        position = pl.DataFrame([sources, rows])
        if file is None:
            return cls(plan.normalize_column_names(batch.frame), position, rejected)
        frame, file_format = (
            plan.normalize_column_names(nest_extra_columns(batch.frame, plan)),
            plan.get_file_format(source, file),
        )
        return cls(frame, position, rejected, None, file_format, {} if file_format else {source: file})

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Parts of one schema and `file_format`, as one."""
        columns = zip(*((part.frame, part.position, part.rejected) for part in parts), strict=True)
        frame, position, rejected = (pl.concat(frames, rechunk=len(parts) > 8) for frames in columns)
        files = {source: file for part in parts for source, file in part.files.items()}
        return cls(frame, position, rejected, None, parts[0].file_format, files)


@dataclass(frozen=True)
class MaskedBatch:
    """Masked rows with their positions, the rejected rows, and the count of masked cells by column."""

    events: pl.DataFrame
    rejected: pl.DataFrame
    masked_counts: Mapping[str, int]
    dropped: pl.DataFrame = field(default_factory=lambda: NO_REJECTS)
    """Erased and expired rows. They are reported to the sender but, unlike rejected rows, not stored."""
    is_ordered_by_id: bool = False
    """Set by a Spark worker, which alone sees the raw ids."""


def _to_storage_type(values: pl.Series, column_plan: ColumnPlan) -> pl.Series:
    """Convert to the lake's type. A JSON column is text even in a batch where it holds only numbers."""
    stored = to_storage_type(values.alias(""))
    return as_text(stored) if column_plan.type == "json" else stored


class TypeConverter:
    """Renames, types and computes columns. Returns the typed rows, and a rejection reason or null
    for each.
    """

    def __init__(self, plan: TablePlan) -> None:
        self._plan = plan
        self._types = {name: ColumnType(column.type, column.format) for name, column in plan.columns.items()}
        self._source_names = {
            name: column.source for name, column in plan.columns.items() if column.source is not None
        }
        self._overflows = {
            name: plan.overflow_columns[source]
            for name, source in self._source_names.items()
            if source in plan.overflow_columns and plan.can_overflow(name)
        }
        self._computed = {
            name: column.expr for name, column in plan.columns.items() if column.expr is not None
        }
        self._compiled: dict[tuple[str, str], pl.Expr] = {}

    def __call__(
        self,
        raw: pl.DataFrame,
        file_format: FileFormat | None = None,
        validate: FormatValidator | None = None,
        conversions: ConversionCache | None = None,
    ) -> tuple[pl.DataFrame, pl.Series]:
        types = self._types
        if file_format:
            types = {name: apply_file_format(column_type, file_format) for name, column_type in types.items()}
        raw_columns = raw.to_dict()
        nulls = pl.Series([None], dtype=pl.String).new_from_index(0, raw.height)
        columns = {name: raw_columns.get(source, nulls) for name, source in self._source_names.items()}
        conversions, timezone = conversions or ConversionCache(), self._plan.config.timezone
        unconverted_types = dict(types)
        for name, source in self._source_names.items():
            values = columns[name]
            if overflow := self._overflows.get(name):
                values = values.alias("")
                columns[name], is_overflow = conversions.convert(source, values, types[name], timezone)
                columns[overflow] = select_as_text(values, is_overflow).fill_null(as_text(columns[overflow]))
                if validate and is_overflow.any():
                    validate(name, values, types[name])
            elif (converted := conversions.get_if_lossless(source, types[name], timezone)) is not None:
                columns[name] = converted
            else:
                continue
            del unconverted_types[name]
        typed, reasons = self._apply_types(pl.DataFrame(columns), unconverted_types, validate)
        for name, sql in self._computed.items():
            computed, failures = self._apply_types(self.compute(typed, name, sql), types, validate)
            typed, reasons = typed.hstack(computed), reasons.fill_null(failures)
        return typed, reasons

    def _apply_types(
        self, raw: pl.DataFrame, types: dict[str, ColumnType], validate: FormatValidator | None
    ) -> tuple[pl.DataFrame, pl.Series]:
        typed, reasons = apply_types(raw, types, self._plan.config.timezone)
        if validate and reasons.count():
            for before, after in zip(raw, typed, strict=True):
                if after.null_count() > before.null_count():
                    validate(before.name, before.alias(""), types[before.name])
        return typed, reasons

    def compute(self, typed: pl.DataFrame, name: str, sql: str) -> pl.DataFrame:
        """One computed column. Its expression may call a renamed column by either name."""
        renamed = (
            (column_name, source)
            for column_name, source in self._source_names.items()
            if source not in self._types
        )
        inputs = typed.with_columns(typed[column_name].alias(source) for column_name, source in renamed)
        signature = (name, str(inputs.schema))
        if signature not in self._compiled:
            try:
                self._compiled[signature] = tables.row_expression(
                    sql, inputs.schema, self._plan.config.timezone
                ).alias(name)
            except HushlakeError as error:
                raise HushlakeError(f"In the `expr` of column {name!r}: {error}") from None
        return inputs.with_columns(self._compiled[signature])[name].to_frame()


class BatchTransformer:
    """Transforms a `SourceBatch` to a `MaskedBatch` under a resolved plan."""

    def __init__(self, plan: TablePlan, key: bytes, needs_time: bool = False) -> None:
        for name, role in plan.roles.items():
            if name not in plan.columns and name not in plan.pending:
                raise HushlakeError(
                    f"Table {plan.table!r} needs {role}. "
                    f"{build_unknown_name_error('column', name, plan.columns)}"
                )
        self.plan, self._key, self.needs_time = plan, key, needs_time
        self._converter = TypeConverter(plan)
        self._masker = pii.Masker(plan.policy, key)
        self._key_maskers = {
            name: pii.Masker(replace(plan.policy, columns={column.key_name: column.rule}), key)
            for name, column in plan.columns.items()
            if column.key_name
        }
        self._time = plan.config.time if needs_time else None
        self._names = [name for name, column in plan.columns.items() if column.action != "drop"]

    def __call__(self, source_batch: SourceBatch) -> MaskedBatch:
        raw = (
            source_batch.frame
            if source_batch.frame.width
            else source_batch.position.select(pl.lit(None), "_row")
        )
        validate = partial(self._validate_format, source_batch) if source_batch.files else None
        typed, reasons = self._converter(raw, source_batch.file_format, validate, source_batch.conversions)
        masked, counts, rejections = self.mask(typed)
        if self._time and (times := masked[self._time]).has_nulls():
            rejections[f"column {self._time!r}: the event's time is empty"] = times.alias("").is_null()
        for reason, rows in rejections.items():
            reasons = reasons.set(rows & reasons.is_null(), reason)
        if self.plan.config.is_upsert:
            masked, reasons = mark_changes(self.plan, raw, masked, reasons)
        events, rejected = masked.hstack(source_batch.position), source_batch.rejected
        if reasons.null_count() < len(reasons):
            events = events.filter(reasons.is_null())
            failed = source_batch.position.with_columns(reason=reasons).drop_nulls("reason")
            rejected = pl.concat([rejected, failed]).sort(POSITION)
        return MaskedBatch(events, rejected, counts)

    def _validate_format(
        self, source_batch: SourceBatch, name: str, values: pl.Series, column_type: ColumnType
    ) -> None:
        origins = source_batch.position.with_columns(person=get_person_ids(self.plan, source_batch.frame))
        validate_file_formats(self.plan, name, values, column_type, origins, source_batch.files)

    def get_schema(self) -> pl.Schema:
        """The stored type of each column."""
        return self.mask(self._converter(pl.DataFrame())[0])[0].schema

    def mask(self, typed: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, int], dict[str, pl.Series]]:
        """Return the masked columns, the masked-cell counts by column, and the rows to reject by reason."""
        before = typed.to_dict()
        after = self._masker(typed).to_dict()
        # A column's own name and its neighbours guide the search, so they could break a join.
        for name in self._key_maskers.keys() & before.keys():
            values = before[name].alias(str(self.plan.columns[name].key_name))
            after[name] = self._key_maskers[name](values.to_frame()).to_series()
        columns, counts, rejections = [], {}, {}
        for name in self._names:
            if name not in after:
                continue
            column_plan = self.plan.columns[name]
            column = _to_storage_type(after[name], column_plan)
            if column_plan.action_name == "spans":
                original = _to_storage_type(before[name], column_plan)
                if column_plan.suspected_pii and column.dtype == pl.String:
                    is_suspect = original.str.contains(get_suspect_pattern(column_plan.suspected_pii))
                    column = column.set(is_suspect.fill_null(False), MASK)
                if not column.equals(original):
                    is_masked = column.ne_missing(original)
                    counts[name] = int(is_masked.sum())
                    if column_plan.whole and column.dtype == pl.String:
                        column = pii.pseudonym(original, self._key).zip_with(is_masked, original)
                    elif column_plan.whole:
                        rejections[f'column {name!r}: a key holds PII; set action = "pseudonym"'] = is_masked
            columns.append(column.alias(name))
        return pl.DataFrame(columns), counts, rejections
