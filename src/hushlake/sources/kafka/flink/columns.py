"""How the Flink job reads a message's columns, so that its windows get the events that `stream` stores."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from hushlake import pii
from hushlake.catalog.table_plan import READABLE_ACTIONS, ColumnPlan, TablePlan
from hushlake.errors import HushlakeError
from hushlake.features.flink import ROWTIME, FlinkWindowCall
from hushlake.tables.types.numbers import CURRENCY
from hushlake.tables.types.parsing import EPOCH_UNITS, MISSING_MARKERS

TYPES = {"int": "BIGINT", "float": "DOUBLE", "bool": "BOOLEAN"}
MICROS = (
    f"UNIX_TIMESTAMP(CAST({ROWTIME} AS STRING)) * 1000000"
    f" + MOD(EXTRACT(MILLISECOND FROM {ROWTIME}), 1000) * 1000"
)
_WITHOUT_BOM = r"LTRIM(message, U&'\FEFF')"
_ISO = r"^([\d-]{10}[T ][\d:]{8})(?:\.(\d+))?(?:Z|([+-])(\d\d):?(\d\d)?%s)$"
_SEPARATORS = r"'(?<=[0-9]{{5}})\.0$|[\s().:/+-]'"
_SPELLINGS = {
    ("A-1", "a1"): "REGEXP_REPLACE(REGEXP_REPLACE(LOWER({}), " + _SEPARATORS + ", ''), '^0+(?=.)', '')",
    ("A", "a"): r"TRIM(REGEXP_REPLACE(LOWER({}), '\s+', ' '))",
}
"""If two texts get one pseudonym, the SQL that makes such spellings one key in Flink too."""

# Java's regexes backtrack and recurse, so these are possessive and bounded: no message may stop the job.
_NUMBER = rf"(?=\D*+\d)(?:{CURRENCY}|[eE]|\P{{L}}++){{1,9}}+"
_NO_FRACTION = r"(?![-+]?\d*+\.0*+[1-9]\d*+$)"
_MAY_FIT = {"int": _NUMBER, "float": _NUMBER, "bool": "(?i:true|false|yes|no|[tfyn01])"}
_MAY_FIT |= dict.fromkeys(["date", "time", "timestamp"], r"\D*+\d.*+")
"""For each type, a pattern that all text of that type matches."""


@dataclass(frozen=True)
class ColumnSql:
    """A column that the windows use, as SQL."""

    value: str
    unreadable: str | None = None
    """True where there is a value that Flink cannot read, though `stream` may."""
    respelt: bool = False
    """Flink makes its spellings one as pseudonyms do, but only within ASCII."""


def read(plan: TablePlan, name: str, calls: Sequence[FlinkWindowCall]) -> ColumnSql:
    if name == plan.config.time:
        return ColumnSql(MICROS)
    column, text = plan.columns[name], _require_text_sql(plan, name)
    if column.type not in ("text", *TYPES) or re.match("decimal_comma|.*_negative", column.format or ""):
        raise _build_unsupported_error(name, "only text, booleans and plain numbers are read")
    if column.action_name not in READABLE_ACTIONS:
        if column.action_name not in ("pseudonym", "encrypt") or any(
            name in c.input_columns and not c.uses_equality_only for c in calls
        ):
            raise _build_unsupported_error(
                name, "it would compute with raw values, and training has masked ones"
            )
        for pair, sql in (
            _SPELLINGS.items() if column.action_name == "pseudonym" and column.type == "text" else ()
        ):
            if pii.pseudonym(pl.Series(pair), bytes(32), column.pii).n_unique() == 1:
                return ColumnSql(sql.format(text), respelt=True)
    if column.type == "text":
        return ColumnSql(text)
    value = f"TRY_CAST({text} AS {TYPES[column.type]})"
    if column.type != "bool":
        value = f"CASE WHEN ABS({value}) < 1e19 THEN {value} END"
    return ColumnSql(value, f"{value} IS NULL AND NOT {_build_match_sql(text)}")


def list_fault_conditions(plan: TablePlan, used: Collection[str]) -> Iterator[str]:
    """Conditions under which `stream` would reject a message, or read it otherwise than Flink does."""
    yield f"CHAR_LENGTH(message) > {plan.config.kafka.max_message_bytes}"
    for name, column in plan.columns.items():
        if column.type in _MAY_FIT and name != plan.config.time and (text := _build_text_sql(column)):
            integer_guard = _NO_FRACTION if column.type == "int" and column.format != "decimal_comma" else ""
            yield f"NOT {_build_match_sql(text, integer_guard + _MAY_FIT[column.type])}"
        if name in used:  # Ingest takes a key in any case. Flink would put all such events in one window.
            key = rf'"\Q{column.source}\E"\s*:'
            yield f"NOT REGEXP(message, '{key}') AND REGEXP(message, '(?iu){key}')"


def build_event_time_sql(plan: TablePlan) -> str:
    """The event's time."""
    name = str(plan.config.time)
    text, form = _require_text_sql(plan, name), plan.columns[name].format
    if form in EPOCH_UNITS:
        return f"CAST(TRY_CAST({text} AS DECIMAL(25, 6)) * {EPOCH_UNITS[form] / 1000} AS BIGINT)"
    if form not in (None, "ymd"):
        raise _build_unsupported_error(name, "times are read only in ISO 8601, or as numbers since 1970")
    # A time without an offset is read only where it is UTC.
    pattern = _ISO % ("|" if plan.config.timezone == "UTC" else "")
    wall, fraction, sign, hours, minutes = (f"REGEXP_EXTRACT({text}, '{pattern}', {n})" for n in range(1, 6))
    parts = (
        build_epoch_seconds_sql(f"TRY_CAST(REPLACE({wall}, 'T', ' ') AS TIMESTAMP(0))") + " * 1000",
        f"+ COALESCE(CAST(RPAD({fraction}, 3, '0') AS INT), 0)",
        f"- COALESCE(CAST({sign} || '1' AS INT), 0) * 60000 * (",
        f"  COALESCE(CAST({hours} AS INT), 0) * 60 +",
        f"  COALESCE(CAST({minutes} AS INT), 0))",
    )
    return "\n    ".join(parts)


def build_epoch_seconds_sql(time: str) -> str:
    return f"UNIX_TIMESTAMP(CAST({time} AS STRING))"


def _build_match_sql(text: str, *patterns: str) -> str:
    """Whether the text matches a pattern, or is one of the words for no value."""
    missing = f"(?i:{'|'.join(map(re.escape, sorted(MISSING_MARKERS)))})"
    return rf"REGEXP({text}, '(?sU)^\s*+(?:{'|'.join([missing, *patterns])})\s*+$')"


def _build_text_sql(column: ColumnPlan) -> str | None:
    source = column.source
    if source is None or not source.isprintable() or set(source) & set("'\"\\"):
        return None
    return f"NULLIF(JSON_VALUE({_WITHOUT_BOM}, 'lax $[\"{source}\"]'), '')"


def _require_text_sql(plan: TablePlan, name: str) -> str:
    if (text := _build_text_sql(plan.columns[name])) is None:
        raise _build_unsupported_error(name, "it is computed, or has a quote in its name")
    return text


def _build_unsupported_error(name: str, reason: str) -> HushlakeError:
    return HushlakeError(f"Flink cannot read column {name!r}: {reason}. Stream the table without Flink.")
