"""Keep one person's cells from selecting the date order or decimal mark of other people's cells.

A stored format holds for every file, unless the table's `files` setting overrides it for one.
"""

from collections.abc import Mapping

import polars as pl

from hushlake.catalog.file_names import mask_file_names
from hushlake.catalog.table_plan import TablePlan
from hushlake.config.tables import FileFormat
from hushlake.errors import HushlakeError
from hushlake.tables import ColumnType, SourceFile
from hushlake.tables.options import DATE_ORDERS, DECIMAL_FORMATS
from hushlake.tables.types.conversion import convert_column
from hushlake.tables.types.mixed import MIXED

_DECIMAL_MARKS = {format: mark for mark, format in DECIMAL_FORMATS.items()}
# Where a file has this many times more rows that fit only the stored format, the others are typing errors.
_TYPO_RATIO = 100


def apply_file_format(kind: ColumnType, file_format: FileFormat) -> ColumnType:
    """Return the type under which a file with `file_format` is parsed."""
    if kind.type in ("int", "float") and file_format.decimal:
        return kind.with_base_format(DECIMAL_FORMATS[file_format.decimal])
    if kind.type in ("date", "timestamp") and file_format.date_order and kind.format in (None, *DATE_ORDERS):
        return kind.with_base_format(file_format.date_order)
    return kind


def list_alternative_types(kind: ColumnType) -> list[ColumnType]:
    """Return `kind` under each other decimal mark or date order."""
    formats: tuple[str, ...] = ()
    if kind.type in ("int", "float"):
        formats = tuple(DECIMAL_FORMATS.values())
    elif kind.type in ("date", "timestamp") and kind.format in (None, *DATE_ORDERS):
        formats = ("dmy", "mdy")
    return [kind.with_base_format(format) for format in formats if format != kind.base_format]


def get_person_ids(plan: TablePlan, raw: pl.DataFrame) -> pl.Series:
    """Return an integer for each row, equal for rows of one person. A row without a person has its own."""
    name = plan.config.person or ""
    person = plan.columns.get(name) or plan.pending.get(name)
    row_indexes = pl.int_range(raw.height, dtype=pl.UInt64, eager=True)
    values = raw.get_column((person and person.source) or name, default=None)
    if values is None or not values.alias("").count():
        return row_indexes
    values = convert_column(values.alias(""), ColumnType("text"), "UTC")[0]
    return values.hash().zip_with(values.is_not_null(), row_indexes)


def validate_file_formats(
    plan: TablePlan,
    name: str,
    values: pl.Series,
    kind: ColumnType,
    origins: pl.DataFrame,
    files: Mapping[str, SourceFile],
) -> None:
    """Raise if in some file several people's `values` fit only a format other than that of `kind`.

    Rejecting only those rows, such as 04/13/2024, would store 04/03/2024 under the wrong month.
    `origins` has the `_source` and `person` of each row.
    """
    if values.dtype not in (pl.String, MIXED) or not (alternatives := list_alternative_types(kind)):
        return
    parsed, failed = convert_column(values, kind, plan.config.timezone)
    for alternative in alternatives if failed is not None else ():
        reparsed = convert_column(values, alternative, plan.config.timezone)[0]
        fits_only_other = parsed.is_null() & reparsed.is_not_null()
        conflicts = (
            origins.with_columns(other=fits_only_other, own=parsed.is_not_null() & reparsed.is_null())
            .group_by("_source", maintain_order=True)
            .agg(pl.col("other", "own").sum(), person_count=pl.col("person").filter("other").n_unique())
            .filter(pl.col("person_count") > 1, pl.col("other") > pl.col("own") / _TYPO_RATIO)
        )
        if conflicts.height:
            conflict = conflicts.row(0, named=True)
            (file_name,) = mask_file_names([files[conflict["_source"]]], plan.detector)
            setting = _describe_setting(alternative)
            raise HushlakeError(
                f"{file_name}: {conflict['other']:,} values of column {name!r} fit only the format "
                f"{alternative.base_format}, and the column's format is {kind.base_format or 'not set'}. "
                f"Nothing was loaded. Give the file's format in [tables.{plan.table}.files], as in "
                f'"{file_name}" = {{ {setting} }}. Rows that do not fit that format are then rejected.'
            )


def _describe_setting(kind: ColumnType) -> str:
    mark = _DECIMAL_MARKS.get(kind.base_format or "")
    return f'decimal = "{mark}"' if mark else f'date_order = "{kind.base_format}"'


def count_rows_decided_by_one_person(
    raw: pl.DataFrame, source: str, kind: ColumnType, person_ids: pl.Series, timezone: str
) -> int:
    """Count other people's cells of `source` whose value depends on a format that only one person shows."""
    values = raw[source].alias("")
    if values.dtype not in (pl.String, MIXED) or (kind.format is None and kind.type != "float"):
        return 0
    alternatives = list_alternative_types(kind)
    if not alternatives or kind.format == "ymd":
        return 0

    def parse_both(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
        return convert_column(cells, kind, timezone)[0], convert_column(cells, alternatives[-1], timezone)[0]

    def find_deciding_people(cells: pl.Series) -> set[int]:
        parsed, reparsed = parse_both(cells)
        ids = person_ids.head(len(cells)).filter(parsed.is_not_null() & reparsed.is_null())
        return set(ids.unique().head(2))

    if len(find_deciding_people(values.head(2000))) > 1:  # The usual case, without parsing the whole column.
        return 0
    parsed, reparsed = parse_both(values)
    is_ambiguous = (parsed != reparsed).fill_null(False)
    deciding_people: set[int] = set()
    for other in (values, *raw) if is_ambiguous.any() else ():
        if (
            other.dtype in (pl.String, MIXED)
            and convert_column(other.alias("").head(200), kind, timezone)[0].count()
        ):
            deciding_people |= find_deciding_people(other.alias(""))
            if len(deciding_people) > 1:
                return 0
    return int((is_ambiguous & (person_ids != min(deciding_people))).sum()) if deciding_people else 0
