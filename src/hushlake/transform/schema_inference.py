"""Infer the type and PII type that hushlake.toml does not declare, from a column's first values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import polars as pl

from hushlake import pii
from hushlake.catalog.table_plan import READABLE_ACTIONS, ColumnPlan, TablePlan, get_overflow_action
from hushlake.config.tables import ColumnConfig, FileFormat
from hushlake.engines import to_dataset
from hushlake.pii.classification import THRESHOLD
from hushlake.pii.evidence import EvidenceCounter
from hushlake.pii.headers import read_header
from hushlake.pii.scanning import scan_dataset
from hushlake.tables import ColumnType, ReadOptions, as_text, infer_types
from hushlake.tables.columns import check_column_count, get_columns_by_name
from hushlake.tables.json.columns import MALFORMED, decode_json
from hushlake.tables.options import DECIMAL_FORMATS
from hushlake.tables.types.conversion import convert_column
from hushlake.tables.types.inference import (
    AmbiguousColumnError,
    build_ambiguity_error,
    find_unambiguous_formats,
    list_candidate_types,
)
from hushlake.tables.types.mixed import MIXED, flatten_mixed_column, flatten_mixed_columns
from hushlake.transform.changes import drop_change_columns
from hushlake.transform.conventions import apply_file_format, count_rows_decided_by_one_person, get_person_ids
from hushlake.transform.overflow import OVERFLOW_SUFFIX, ConversionCache, find_overflow_values
from hushlake.transform.transformer import TypeConverter, get_suspect_pattern

_MIN_INTEGER_ROWS = 1000  # Fewer whole numbers than this do not show that a column never has fractions.
_MIN_MAJORITY_ROWS = 10  # With fewer rows of other people, one person's values are not outliers.
_MIN_PII_PERSONS = 3  # Without a header's support, the values of fewer people do not make a column PII.


@dataclass(frozen=True)
class ColumnSample:
    """Raw rows. Their columns are scanned together, since five digits next to an address are a postcode."""

    rows: pl.DataFrame
    detector: pii.Detector
    file_format: FileFormat | None = None
    person_ids: pl.Series | None = None
    """Set where `rows` lacks the person's column."""
    is_for_declaration: bool = False
    """The result is written to hushlake.toml, where the owner reviews it before any row is stored."""

    @cached_property
    def findings(self) -> dict[str, tuple[str | None, str, str]]:
        """Each column's type if it is PII as a whole, the reason, and the action that suits it."""
        # JSON is masked value by value, as a struct is, and never judged as a whole.
        cells = {
            n: v.to_frame("json").to_struct() if is_json_text(v) else v
            for n, v in get_columns_by_name(flatten_mixed_columns(self.rows)).items()
        }
        report = scan_dataset(to_dataset(pl.DataFrame(cells)), EvidenceCounter(self.detector, THRESHOLD))
        return {row[0]: row[1:] for row in report.select("column", "type", "reason", "action").rows()}

    def get_values(self, name: str) -> pl.Series:
        return flatten_mixed_column(self.rows[name].rename(""))

    def get_person_ids(self, plan: TablePlan) -> pl.Series:
        return get_person_ids(plan, self.rows) if self.person_ids is None else self.person_ids

    def infer_type(self, name: str, options: ReadOptions, declared: ColumnType | None = None) -> ColumnType:
        types = {name: declared} if declared else None
        return infer_types(self.rows, options, [name], types, self._conventions)[name]

    @cached_property
    def _conventions(self) -> Callable[[ReadOptions], set[str | None]]:
        return cache(partial(find_unambiguous_formats, self.rows))


def infer_pending_columns(
    plan: TablePlan,
    raw: pl.DataFrame,
    file_format: FileFormat | None = None,
    conversions: ConversionCache | None = None,
) -> TablePlan:
    """Resolve the plan of each column that has its first values in `raw`. Later batches follow that plan."""
    raw = drop_change_columns(plan, raw)
    return _add_overflow_columns(
        _add_columns(plan, raw, file_format), raw, file_format, conversions or ConversionCache()
    )


def _add_overflow_columns(
    plan: TablePlan, raw: pl.DataFrame, file_format: FileFormat | None, conversions: ConversionCache
) -> TablePlan:
    for name, base in plan.columns.items():
        if not plan.can_overflow(name) or base.source in plan.overflow_columns:
            continue
        values = raw.get_column(str(base.source), default=None)
        kind = apply_file_format(ColumnType(base.type, base.format), file_format or FileFormat())
        if (
            values is not None
            and conversions.convert(values.name, values, kind, plan.config.timezone)[1].any()
        ):
            plan = add_overflow_column(plan, name)
    return plan


def add_overflow_column(plan: TablePlan, name: str) -> TablePlan:
    """Return `plan` with a text column for the values that do not fit the type of column `name`."""
    base = plan.columns[name]
    (overflow,) = plan.allocate_names(
        [name + OVERFLOW_SUFFIX], [*plan.columns, *plan.pending, *plan.expected_sources]
    )
    column_plan = ColumnPlan(
        overflow, None, "text", None, base.pii, get_overflow_action(base), overflow_of=base.source
    )
    return replace(plan, columns={**plan.columns, overflow: column_plan})


def _add_columns(plan: TablePlan, raw: pl.DataFrame, file_format: FileFormat | None) -> TablePlan:
    if not plan.pending and plan.sources.issuperset(raw.columns):
        return plan
    pending, claimed = dict(plan.pending), plan.expected_sources
    new = plan.allocate_names(
        (source_name for source_name in raw.columns if source_name not in claimed), [*plan.columns, *pending]
    )
    pending |= {name: ColumnConfig(source=source) for name, source in new.items()}
    check_column_count(len(plan.columns) + len(pending))
    columns, raw_columns, batch_sample = (
        dict(plan.columns),
        get_columns_by_name(raw),
        ColumnSample(raw, plan.detector, file_format),
    )
    # Source columns go first, since expressions read them.
    for name, column in sorted(pending.items(), key=lambda item: item[1].expr is not None):
        if column.expr is not None:
            typer = TypeConverter(replace(plan, columns=columns))
            computed = typer.compute(typer(raw, file_format)[0], name, column.expr)
            sample = ColumnSample(computed, plan.detector, file_format, get_person_ids(plan, raw))
        elif column.source in raw_columns and raw_columns[column.source].count():
            sample = batch_sample
        elif column.type is not None:
            sample = ColumnSample(pl.DataFrame(schema={str(column.source): pl.String}), plan.detector)
        else:
            continue
        # A first load of files is a fair sample, and its owner is there to resolve an ambiguity.
        is_first_load = not plan.columns and plan.config.has_files and raw.height > 1
        is_expected = (
            is_first_load or name in plan.config.columns or (not plan.columns and name in plan.roles)
        )
        infer = infer_column if is_expected else _infer_undeclared_column
        inferred = infer(plan, name, column, sample)[0]
        if name not in plan.config.columns and _is_pii_unconfirmed(plan, name, inferred, sample):
            columns[name] = replace(
                plan.build_column_plan(name, inferred.copy_with(pii=None)), suspected_pii=inferred.pii
            )
        else:
            columns[name] = plan.build_column_plan(name, inferred)
    if len(columns) == len(plan.columns):
        return plan
    order = [name for name in plan.config.columns if name in columns]
    still_pending = {name: column for name, column in plan.pending.items() if name not in columns}
    return replace(plan, columns={name: columns[name] for name in (*order, *columns)}, pending=still_pending)


def infer_column(
    plan: TablePlan, name: str, column: ColumnConfig, sample: ColumnSample
) -> tuple[ColumnConfig, str | None]:
    """Infer a column's type and PII type from its values. Also return the reason for the PII type."""
    source, reason = column.source or name, None
    values = sample.get_values(source)
    if column.pii is None and (column.action or "").partition(":")[0] not in (*READABLE_ACTIONS, "drop"):
        # The owner's name for it may be more telling than the source's.
        renamed_findings = (
            [] if name == source else [ColumnSample(values.to_frame(name), plan.detector).findings[name]]
        )
        kind, finding_reason, action = min(
            [*renamed_findings, sample.findings[source]], key=lambda finding: finding[0] is None
        )
        if kind and not _is_boolean(column, values):
            column, reason = column.copy_with(pii=kind), finding_reason
        elif not kind and column.action is None and name != plan.config.person:
            column = column.copy_with(
                action=action
            )  # It says so if the column holds towns, brands or long ids.
    declared = ColumnType(column.type, column.format) if column.type else None
    if declared is None and name == plan.config.time:
        is_date = _infer_type(plan, source, sample, None).type == "date"
        declared = ColumnType("date" if is_date else "timestamp")
    # Typing could only reject or merge values that are about to be masked, or compared exactly.
    is_exact = (column.pii is not None and column.action is None) or name in (
        plan.config.person,
        *plan.config.id_columns,
    )
    if declared is None and (values.dtype.is_nested() or is_json_text(values)):
        declared = ColumnType("json")
    elif declared is None and is_exact:
        declared = ColumnType("text")
    column_type = _infer_type(plan, source, sample, declared)
    return column.copy_with(type=column_type.type, format=column_type.format), reason


def _infer_type(
    plan: TablePlan, source: str, sample: ColumnSample, declared: ColumnType | None
) -> ColumnType:
    """Infer a type and format that the rows of one person cannot decide for the others."""
    overrides = sample.file_format.model_dump(exclude_none=True) if sample.file_format else {}
    table_options = plan.config.reading
    options = replace(table_options, **overrides)
    try:
        kind = sample.infer_type(source, options, declared)
    except AmbiguousColumnError:
        if declared or not (majority_kind := _infer_without_outlier(plan, source, sample, options)):
            raise
        kind = majority_kind
    # One time of day among dates is an outlier too, where an overflow column can store it.
    can_narrow = kind.type == "timestamp" and not sample.is_for_declaration and source != plan.config.time
    if can_narrow and sample.rows[source].dtype == pl.String:
        can_narrow = not sample.get_values(source).head(200).str.contains(":").all()
    if declared is None and (kind.type == "text" or can_narrow):
        kind = _infer_without_outlier(plan, source, sample, options) or kind
    if (declared and declared.format) or kind.type in ("text", "json", "bool", "time"):
        return kind
    is_number = kind.type in ("int", "float")
    option = "decimal" if is_number else "date_order"
    if option in overrides and kind.base_format in (*DECIMAL_FORMATS.values(), options.date_order):
        # The format of these files is an exception, so it does not become the column's.
        if is_number:
            return kind.with_base_format(DECIMAL_FORMATS[table_options.decimal or "."])
        return ColumnType(kind.type, table_options.date_order)
    if getattr(options, option) is None:
        person_ids = sample.get_person_ids(plan)
        row_count = count_rows_decided_by_one_person(sample.rows, source, kind, person_ids, options.timezone)
        if row_count > (_MIN_MAJORITY_ROWS if sample.is_for_declaration else 0):
            raise build_ambiguity_error(source, kind, "except for one person, ")
    return kind


def _infer_without_outlier(
    plan: TablePlan, source: str, sample: ColumnSample, options: ReadOptions
) -> ColumnType | None:
    """Return the type of a column without the one person whose values do not fit it, or None."""
    values = sample.rows[source].alias("")
    if values.dtype not in (pl.String, MIXED) or values.count() <= _MIN_MAJORITY_ROWS:
        return None
    if (
        flatten_mixed_column(values).drop_nulls().head(200).str.contains(r"(?i)\d|^(?:true|false)$").sum()
        == 0
    ):
        return None
    person_ids = sample.get_person_ids(plan)
    is_odd = person_ids % 2 == 1
    # The outlier is in one half of the people, so the other half shows the type.
    for half in (values.filter(is_odd), values.filter(~is_odd)):
        for kind in list_candidate_types(half, options):
            is_overflow = find_overflow_values(values, kind, options.timezone)
            outliers = person_ids.filter(is_overflow).unique()
            failed = convert_column(values, kind, options.timezone)[1]
            # In a column that `init` declares, an identifier such as 007 would be parsed as 7.
            is_lossless = failed is not None and len(failed) == is_overflow.sum()
            if len(outliers) == 1 and (is_lossless or not sample.is_for_declaration):
                others = sample.rows.filter(person_ids != outliers.item())
                if others[source].alias("").count() >= _MIN_MAJORITY_ROWS:
                    return infer_types(others, options, [source])[source]
    return None


def _is_pii_unconfirmed(plan: TablePlan, name: str, column: ColumnConfig, sample: ColumnSample) -> bool:
    """Return whether only a few people's values, and not the column's name, suggest `column.pii`."""
    if column.pii is None or plan.build_column_plan(name, column).action != "redact":
        return False
    source = str(column.source)
    # Names and addresses have no reliable pattern, so a header that only suggests one confirms it.
    if column.pii in ("PERSON", "ADDRESS") and (
        (header := read_header(source)).hinted_types or header.unnamed
    ):
        return False
    values = as_text(sample.get_values(source))
    return (
        sample.get_person_ids(plan).filter(values.is_not_null()).n_unique() < _MIN_PII_PERSONS
        and values.str.contains(get_suspect_pattern(str(column.pii))).all()
        and ColumnSample(pl.DataFrame(schema={source: pl.String}), plan.detector).findings[source][0] is None
    )


def _is_boolean(column: ColumnConfig, values: pl.Series) -> bool:
    """A flag holds no PII, even under a header such as `member`, where "True" looks like a name."""
    if column.type is not None or values.dtype != pl.String or not values.count():
        return column.type == "bool"
    return values.str.contains("^(?i:true|false)$").all()


def is_json_text(values: pl.Series) -> bool:
    """Whether a column holds lists and objects as text."""
    if values.dtype != pl.String or not str(values.drop_nulls().first()).startswith(("[", "{")):
        return False
    if not values.str.contains(r"^[\[{]").all():
        return False
    return all(
        decode_json(cell.encode()) is not MALFORMED for cell in values.drop_nulls().head(_MIN_INTEGER_ROWS)
    )


def _infer_undeclared_column(
    plan: TablePlan, name: str, column: ColumnConfig, sample: ColumnSample
) -> tuple[ColumnConfig, str | None]:
    """Choose a type for an undeclared column that neither stops the job nor rejects later rows."""
    try:
        inferred, reason = infer_column(plan, name, column, sample)
    except AmbiguousColumnError:
        return infer_column(plan, name, column.copy_with(type="text"), sample)
    values = sample.get_values(str(column.source))
    if (
        inferred.type == "int"
        and values.count() < _MIN_INTEGER_ROWS
        and (values.cast(pl.String).str.len_bytes() < 10).all()
    ):
        return inferred.copy_with(type="float"), reason
    return inferred, reason
