"""Infer the type that can represent every cell of a column."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import polars as pl

from hushlake.errors import HushlakeError
from hushlake.tables.options import DECIMAL_FORMATS, SIGN_FORMATS, TYPED_FORMATS, ColumnType, ReadOptions
from hushlake.tables.types import numbers
from hushlake.tables.types.mixed import MIXED, flatten_mixed_column, is_native_fraction
from hushlake.tables.types.parsing import AMBIGUOUS_ZONE_REASON, has_ambiguous_zone, is_missing, parse_column
from hushlake.tables.types.timezones import AMBIGUOUS_ABBREVIATIONS

TEXT = ColumnType("text")
UNTYPED = (pl.String, MIXED, pl.Null, pl.Datetime)
"""Reader output dtypes that still need type inference or a time zone."""
_NUMBER = re.compile(r"\D{0,9}\d[\d\s.,．，'’]*(?:[eE][-+]?\d+)?\D{0,9}|\D{1,4}?\s*-|-\s*\D{1,4}")
_INFINITY = "[-+]?(?i:inf|infinity)"
_FLOAT_LITERAL = re.compile(f"[-+0-9.eE]+|{_INFINITY}")
_CLOCK = re.compile(r"\d\d?(?::[\d:.,]+\s*(?:[ap]\.?m\.?)?|\s*[ap]\.?m\.?)", re.I)
_DATE = re.compile(
    r"\[?(?:[a-z]+\.?,? )?\w{1,10}[-/. ]+\w{1,10}[-/., ]+\d.{0,90}|\d{8}[T _-]\d\d:?\d\d:?\d\d.{0,24}"
    r"|\d\d?[a-z]{3}\d\d.{0,30}|\d{4}[:年년] ?\d\d?[:月월] ?\d.{0,40}|\\?/Date\(.{1,24}",
    re.I,
)
# Leading zeros, a dialling prefix, or more digits than a float or a spreadsheet holds.
_IDENTIFIER = (
    r"^[-+]?0[0-9]|^\+[0-9 ]+$|^\+[0-9]{1,3}\.[0-9]{9,}$|^[-+]?(?:[0-9][ ']?){16}|^(?:[0-9]+[.,]){5}"
)
# For each numeric time format, the range of values that are plausible timestamps.
EPOCH_RANGES = {
    "serial": (1e4, 1e5),
    "epoch_s": (1e8, 1e11),
    "epoch_ms": (1e11, 1e14),
    "epoch_us": (1e14, 1e17),
}
_HAS_CLOCK = (
    r"(?i)[0-9]:[0-9]|[0-9]\s*[ap]\.?m|[0-9][T _-][0-9]{6}|[0-9][-T ][0-9]{1,2}\.[0-9]{2}\.[0-9]{2}"
    r"|-[0-9]{2}[T ][0-9]{2}|/Date\("
)


class AmbiguousColumnError(HushlakeError):
    """A column has two valid interpretations, and an option must select one."""


def infer_types(
    frame: pl.DataFrame,
    options: ReadOptions | None = None,
    columns: Sequence[str] | None = None,
    types: Mapping[str, str | ColumnType] | None = None,
    get_frame_formats: Callable[[ReadOptions], set[str | None]] | None = None,
) -> dict[str, ColumnType]:
    """Return the type of each column, or only of `columns`, inferred from all rows. The fallback is text.

    `types` declares types; a missing format is inferred. An ambiguous column takes the format of the frame's
    other columns, and raises if they do not determine one. A caller that infers one column at a time passes
    `get_frame_formats`, a cached `find_unambiguous_formats` of the frame.
    """
    options, types = options or ReadOptions(), types or {}
    names = frame.columns if columns is None else columns
    candidates_by_name = {
        name: _infer_candidates(frame[name].rename(""), options, types.get(name)) for name in names
    }
    for name, candidates in candidates_by_name.items():
        if candidates == [TEXT] and name not in types and _needs_timezone(frame[name].rename(""), options):
            raise AmbiguousColumnError(f"Column {name!r} {AMBIGUOUS_ZONE_REASON}.")
    if any(len(candidates) > 1 for candidates in candidates_by_name.values()):
        other_columns = (values for values in frame if values.name not in candidates_by_name)
        known_formats = {
            _get_effective_format(candidates[0])
            for candidates in candidates_by_name.values()
            if len(candidates) == 1
        }
        known_formats |= (
            get_frame_formats(options)
            if get_frame_formats
            else find_unambiguous_formats(other_columns, options)
        )
        for name, candidates in candidates_by_name.items():
            matching_types = [
                column_type
                for column_type in candidates
                if _get_effective_format(column_type) in known_formats
            ]
            if len(candidates) > 1 and len(matching_types) != 1:
                raise build_ambiguity_error(name, candidates[0])
            candidates_by_name[name] = matching_types or candidates
    return {name: candidates[0] for name, candidates in candidates_by_name.items()}


def parse_infinite_floats(text: pl.Series) -> pl.Series:
    """Return `text` as floats if it holds plain numbers and infinities, as pandas and R write them."""
    if text.dtype != pl.String or not all(map(_FLOAT_LITERAL.fullmatch, _get_first_values(text))):
        return text
    is_infinite = text.str.contains(f"^(?:{_INFINITY})$").fill_null(False)
    if not is_infinite.any() or is_infinite.all():
        return text
    floats, finite_text = text.cast(pl.Float64, strict=False), text.filter(~is_infinite)
    is_parsed = floats.is_not_null() | is_missing(text)
    return (
        floats.fill_nan(None)
        if is_parsed.all() and _infer_number_candidates(_drop_missing(finite_text), ".")
        else text
    )


def find_unambiguous_formats(columns: Iterable[pl.Series], options: ReadOptions) -> set[str | None]:
    """Return the formats of those `columns` that have exactly one candidate type."""
    candidate_lists = (_infer_candidates(values.rename(""), options, None) for values in columns)
    return {_get_effective_format(candidates[0]) for candidates in candidate_lists if len(candidates) == 1}


def _needs_timezone(values: pl.Series, options: ReadOptions) -> bool:
    """Return whether only an ambiguous zone abbreviation prevents a column from being timestamps."""
    if values.dtype != pl.String or not all(map(_DATE.fullmatch, _get_first_values(values))):
        return False
    if not has_ambiguous_zone(values, options.timezone).any():
        return False
    without_zone = values.str.replace(rf"(?i)\s*\(?(?:{'|'.join(AMBIGUOUS_ABBREVIATIONS)})\b\)?", "")
    return _infer_candidates(without_zone, options, None)[0].type == "timestamp"


def _get_first_values(text: pl.Series) -> list[str]:
    """Return up to 20 stripped cells that are not missing-value markers."""
    return _drop_missing(text.drop_nulls().head(20)).to_list() or _drop_missing(text).head(20).to_list()


def _get_effective_format(column_type: ColumnType) -> str | None:
    return column_type.base_format or ("decimal_point" if column_type.type == "float" else None)


def list_candidate_types(values: pl.Series, options: ReadOptions) -> list[ColumnType]:
    """Return each type other than text that can represent all `values`."""
    return [column_type for column_type in _infer_candidates(values, options, None) if column_type != TEXT]


def build_ambiguity_error(name: str, column_type: ColumnType, qualifier: str = "") -> HushlakeError:
    if column_type.type in ("int", "float"):
        return AmbiguousColumnError(
            f"Column {name!r} is ambiguous: {qualifier}its numbers have one mark before three digits, "
            "which may be a decimal mark or a thousands separator. Name the decimal mark with --decimal . "
            'or --decimal , (in Python or hushlake.toml, decimal="." or decimal=",").'
        )
    return AmbiguousColumnError(
        f"Column {name!r} is ambiguous: {qualifier}each of its dates can be read day first or month first. "
        "Say which with --date-order dmy or --date-order mdy "
        '(in Python or hushlake.toml, date_order="dmy" or date_order="mdy").'
    )


def _infer_candidates(
    values: pl.Series, options: ReadOptions, declared_type: str | ColumnType | None
) -> list[ColumnType]:
    """Return the candidate types of `values`. More than one means that the column is ambiguous."""
    declared_type = ColumnType(declared_type) if isinstance(declared_type, str) else declared_type
    if values.dtype == MIXED:
        return _infer_mixed_candidates(values, options, declared_type)
    if declared_type is not None:
        return _infer_declared_formats(values, options, declared_type)
    if values.dtype != pl.String:
        return [_get_native_type(values)]
    sample = _get_first_values(values)
    if not sample:
        return [TEXT]
    # Testing a sample first avoids a full scan of most text columns.
    is_typed_source = options.format in TYPED_FORMATS
    if not is_typed_source and all(cell.lower() in ("true", "false") for cell in sample):
        return [ColumnType("bool") if _drop_missing(values).str.contains("^(?i:true|false)$").all() else TEXT]
    candidates = []
    if not is_typed_source and all(map(_NUMBER.fullmatch, sample)):
        candidates = _with_sign_format(values, lambda text: _infer_number_candidates(text, options.decimal))
    if not candidates and all(map(_CLOCK.fullmatch, sample)):
        candidates = _filter_parsable_types(values, [ColumnType("time")])
    if not candidates and all(map(_DATE.fullmatch, sample)):
        type_name = "timestamp" if _drop_zero_dates(values).str.contains(_HAS_CLOCK).any() else "date"
        candidates = _infer_date_candidates(values, type_name, options)
    return candidates or [TEXT]


def _infer_mixed_candidates(
    values: pl.Series, options: ReadOptions, declared_type: ColumnType | None
) -> list[ColumnType]:
    """Return the candidate types of a `MIXED` column. Only its text cells determine the decimal mark."""
    text, fraction_mask = flatten_mixed_column(values), is_native_fraction(values)
    if not fraction_mask.any() or (declared_type and declared_type.type not in ("int", "float")):
        return _infer_candidates(text, options, declared_type)
    text_cells = text.filter(~fraction_mask)
    if declared_type or is_missing(text_cells).all():
        return _infer_declared_formats(text_cells, options, declared_type or ColumnType("float"))
    candidates = _infer_candidates(text_cells, options, None)
    return [
        ColumnType("float", column_type.format)
        for column_type in candidates
        if column_type.type in ("int", "float")
    ] or [TEXT]


def _drop_missing(text: pl.Series) -> pl.Series:
    return text.filter(~is_missing(text)).str.strip_chars()


def _get_native_type(values: pl.Series) -> ColumnType:
    dtype = values.dtype
    if dtype.is_integer() or (isinstance(dtype, pl.Decimal) and dtype.scale == 0):
        return ColumnType("int") if values.cast(pl.Int64, strict=False).count() == values.count() else TEXT
    if dtype.is_numeric() or dtype.is_nested():
        return ColumnType("float" if dtype.is_numeric() else "json")
    names = {pl.Boolean: "bool", pl.Date: "date", pl.Time: "time", pl.Datetime: "timestamp"}
    return ColumnType(next((name for base, name in names.items() if dtype == base), "text"))


def _with_sign_format(text: pl.Series, infer: Callable[[pl.Series], list[ColumnType]]) -> list[ColumnType]:
    """Return `infer(text)`, extended by the sign format if amounts are marked CR or DR.

    DR is negative, as on a bank statement. Where only CR occurs, it marks the negative amounts.
    """
    marked = text.filter(text.str.contains("[RrBb]"))
    for sign_format, marker in zip(SIGN_FORMATS, (numbers.DEBIT_MARKER, numbers.CREDIT_MARKER), strict=True):
        if marked.str.contains(numbers.build_marker_pattern(marker)).any():
            either = numbers.build_marker_pattern(f"(?:{numbers.DEBIT_MARKER}|{numbers.CREDIT_MARKER})")
            if not text.str.contains("[0-9][.,][0-9]").any():
                break  # "12 Cr" is also crores or course credits.
            return [
                ColumnType(kind.type, f"{kind.format or 'decimal_point'}+{sign_format}")
                for kind in infer(text.str.replace(either, "$1$2"))
            ]
    return infer(text)


def _filter_parsable_types(
    text: pl.Series, column_types: list[ColumnType], zone: str = "UTC"
) -> list[ColumnType]:
    samples = (text.head(200), text) if len(text) > 200 else (text,)
    return [
        column_type
        for column_type in column_types
        if all(parse_column(sample, column_type, zone)[1] is None for sample in samples)
    ]


def _infer_number_candidates(text: pl.Series, decimal: str | None) -> list[ColumnType]:
    if text.head(200).str.contains(_IDENTIFIER).any():
        if not _is_zero_padded_amount(text):
            return []
        text = text.str.replace(r"^([-+]?)0+([0-9])", "$1$2")
    is_simple_integer = text.str.contains(r"^-?(?:0|[1-9][0-9]{0,14})$")
    if is_simple_integer.all():
        return [ColumnType("int", DECIMAL_FORMATS.get(decimal or ""))]
    if decimal != "," and _has_unambiguous_decimal_point(text):
        return [ColumnType("float")]
    other_cells = text.filter(~is_simple_integer)
    has_symbols = other_cells.str.contains(r"[^-0-9.,]").any()
    if has_symbols:
        other_cells = _drop_missing(other_cells.unique())
        if not is_simple_integer.any() and not other_cells.str.contains("[0-9]").any():
            return []  # Dashes alone are no evidence of amounts.
        if other_cells.str.extract(f"({numbers.CURRENCY})").drop_nulls().n_unique() > 1:
            return []  # Without their signs, amounts in several currencies would be added up.
        if not is_simple_integer.any() and other_cells.str.contains(r"^[(<][0-9]+[)>]$|^[0-9]+-$").all():
            return []  # Area codes, footnotes and open ranges.
        other_cells = (
            other_cells.to_frame("text").select(numbers.strip_number_symbols(pl.col("text"))).to_series()
        )
    if other_cells.str.contains(_IDENTIFIER).any():
        return []
    # Phones, addresses and tax numbers come in groups of three too, but never without them.
    if (
        not is_simple_integer.any()
        and other_cells.str.contains(r"^[0-9]{1,3}(?:[. ][0-9]{3}){2,}$|^[0-9]{3} [0-9]{3}$").all()
    ):
        return []
    # So do codes such as 12E345, where an exponent has no sign and its number no fraction.
    if other_cells.str.contains(r"^[0-9]{2,}[eE][0-9]+$").any():
        return []
    if not other_cells.str.contains("[.,]").any():
        type_name = "float" if other_cells.str.contains("[0-9][eE]").any() else "int"
        return _filter_parsable_types(text, [ColumnType(type_name, DECIMAL_FORMATS.get(decimal or ""))])
    column_types = []
    for decimal_mark in [decimal] if decimal else DECIMAL_FORMATS:
        is_integer = not other_cells.str.contains(f"[{decimal_mark}eE]").any()
        column_types.append(ColumnType("int" if is_integer else "float", DECIMAL_FORMATS[decimal_mark]))
    candidates = _filter_parsable_types(text, column_types)
    # A format is only worth recording where it changes how some cell is read.
    if (
        candidates == [ColumnType("float", "decimal_point")]
        and not other_cells.str.contains(",", literal=True).any()
    ):
        return [ColumnType("float")]
    return candidates


def _is_zero_padded_amount(text: pl.Series) -> bool:
    """Return whether all cells are fixed-width amounts, as DB2 and COBOL export them. Codes have no sign."""
    pattern = r"^(?:[-+]?[0-9]{4,}[.,][0-9]{2}|[0-9]{4,}[.,][0-9]{2}[-+])$"
    return bool(text.str.contains("[-+]").any() and _drop_missing(text).str.contains(pattern).all())


def _has_unambiguous_decimal_point(text: pl.Series) -> bool:
    """Return whether all cells are simple decimals, and one has a point that cannot be a thousands separator.

    This fast path avoids a full parse.
    """
    return bool(
        text.str.contains(r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{1,30})?$").all()
        and text.str.contains(r"^-?0\.|\.(?:[0-9]{1,2}|[0-9]{4,})$").any()
    )


def _infer_date_candidates(text: pl.Series, type_name: str, options: ReadOptions) -> list[ColumnType]:
    order = options.date_order
    orders: list[str | None] = ["dmy", "mdy"] if not order and _has_numeric_day_and_month(text) else [order]
    return _filter_parsable_types(
        text, [ColumnType(type_name, date_order) for date_order in orders], options.timezone
    )


def _drop_zero_dates(text: pl.Series) -> pl.Series:
    return text.filter(~text.str.contains("^00(?:00|[-/.]00)"))


def _has_numeric_day_and_month(text: pl.Series) -> bool:
    text = _drop_zero_dates(text)
    return bool(text.str.contains(r"^[^0-9]*[0-9]{1,2}[-/. ]+[0-9]{1,2}[-/. ]+[0-9]{2}").any())


def _infer_declared_formats(
    values: pl.Series, options: ReadOptions, column_type: ColumnType
) -> list[ColumnType]:
    """Return `column_type` with each format that parses the most cells."""
    if column_type.format or column_type.type in ("text", "json", "bool", "time"):
        return [column_type]
    if column_type.type in ("date", "timestamp") and (values.dtype.is_numeric() or values.dtype == pl.String):
        numeric = values.cast(pl.Float64, strict=False)
        median = numeric.filter(numeric != 0).median()
        if isinstance(median, float) and 1.9e13 <= median < 2.1e13:
            return [
                column_type
            ]  # YYYYMMDDhhmmss. As milliseconds since 1970 it would be after the year 2570.
        for format in EPOCH_RANGES if column_type.type == "timestamp" else ["serial"]:
            if isinstance(median, float) and EPOCH_RANGES[format][0] <= median < EPOCH_RANGES[format][1]:
                return [ColumnType(column_type.type, format)]
    text = values if values.dtype == pl.String else pl.Series(dtype=pl.String)
    if column_type.type in ("int", "float"):
        return _with_sign_format(text, lambda unmarked: _find_best_formats(unmarked, options, column_type))
    return _find_best_formats(text, options, column_type)


def _find_best_formats(text: pl.Series, options: ReadOptions, column_type: ColumnType) -> list[ColumnType]:
    if column_type.type in ("int", "float"):
        configured_format, formats, is_format_sensitive = (
            DECIMAL_FORMATS.get(options.decimal or ""),
            [*DECIMAL_FORMATS.values()],
            text.str.contains("[.,]").any(),
        )
    else:
        configured_format, formats, is_format_sensitive = (
            options.date_order,
            ["dmy", "mdy"],
            _has_numeric_day_and_month(text),
        )
    if configured_format or not is_format_sensitive:
        return [ColumnType(column_type.type, configured_format)]
    if column_type.type in ("int", "float") and _has_unambiguous_decimal_point(text):
        return [ColumnType(column_type.type, "decimal_point")]
    # Numbers are tried as floats: that 1.234 is no int does not make its point a thousands separator.
    trial_type = "float" if column_type.type == "int" else column_type.type
    parsed_counts = {
        format: parse_column(text, ColumnType(trial_type, format), options.timezone)[0].count()
        for format in formats
    }
    best_types = [
        ColumnType(column_type.type, format)
        for format in formats
        if parsed_counts[format] == max(parsed_counts.values())
    ]
    parses_without_format = parse_column(text, ColumnType(trial_type), options.timezone)[0].count() == max(
        parsed_counts.values()
    )
    is_format_irrelevant = (
        len(best_types) > 1
        and parses_without_format
        and parse_column(text, best_types[0], "UTC")[0].equals(parse_column(text, best_types[1], "UTC")[0])
    )
    return [column_type] if is_format_irrelevant else best_types
