"""Sample a source and propose a table: each column's name, type, PII type and action, with the reasons."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from hushlake.catalog.table_plan import TablePlan, create_detector
from hushlake.config.masking import PiiConfig
from hushlake.config.tables import ColumnConfig, TableConfig
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.pii.headers import read_header
from hushlake.sources.change_detection import guess_id, select_row_images
from hushlake.sources.files.reader import read_file
from hushlake.tables import ColumnType, SourceFile, apply_types, concat_untyped
from hushlake.tables.columns import get_columns_by_name
from hushlake.tables.concatenation import estimate_row_count
from hushlake.tables.types.mixed import flatten_mixed_columns
from hushlake.transform.change_formats.dms import get_file_order
from hushlake.transform.change_formats.schemaless import validate_no_encoded_decimals
from hushlake.transform.changes import drop_change_columns
from hushlake.transform.schema_inference import ColumnSample, infer_column
from hushlake.transform.transformer import SourceBatch

_FILES = 200
_ROWS, _BYTES = 1_000_000, 128 << 20
_FEW_ROWS = 20
PERSON_ID = re.compile(
    r"(customer|cust|user|visitor|person|client|member|patient|account|subscriber|cardholder|holder|player"
    r"|employee|student|guest|shopper|buyer|rider)(id|no|number|key|uuid)?"
)
_PERSON_PII_TYPES = ("CARD", "EMAIL", "USERNAME", "IBAN", "PHONE")


@dataclass(frozen=True)
class TableProposal:
    config: TableConfig
    reasons: dict[str, str]
    """For each column, why it is treated so."""
    guessed: dict[str, str]
    """For `person` and `time`, where the owner named none: why the column was chosen."""
    rows: int
    is_about_nobody: bool = False
    """No row belongs to a person, as far as the table's keys show."""


def crawl(name: str, config: TableConfig, settings: PiiConfig, files: Sequence[SourceFile]) -> TableProposal:
    plan = TablePlan.from_config(name, config, settings, {}, {})
    sample = read_sample(plan, files)
    if not sample.width:
        batches = (batch for file in files[:_FILES] if file.size for batch in read_file(file, plan))
        if bad := next((row for batch in batches for row in batch.bad), None):
            raise HushlakeError(
                f"No row of {config.source} can be read. Row {bad.row:,}: {bad.reason}. Fix the file."
            )
        raise HushlakeError(
            f"{config.source} holds no rows to learn the columns from. Put a file in it first."
        )
    return propose_table(name, config, settings, sample)


def read_sample(plan: TablePlan, files: Sequence[SourceFile]) -> pl.DataFrame:
    return concat_untyped(_sample(plan, files))


def propose_table(
    name: str,
    config: TableConfig,
    settings: PiiConfig,
    sample: pl.DataFrame,
    *,
    can_guess_person: bool = True,
    noun: str | None = None,
) -> TableProposal:
    """The declared columns of `config` keep their settings. `noun` is what a row is, such as "album"."""
    declared, config, guessed = config.columns, config.copy_with(columns={}), {}
    if config.change_format:
        plan = TablePlan.from_config(name, config, settings, {}, {})
        if not config.id_columns:
            id_columns, guessed["id"] = guess_id(plan, sample)
            config = config.copy_with(id_setting=id_columns if len(id_columns) > 1 else id_columns[0])
        sample = select_row_images(plan, sample)
        if config.change_format == "debezium":
            validate_no_encoded_decimals(config.source, sample)
    names = TablePlan.allocate_names(sample.columns)
    if config.id and config.id not in names and "," in config.id:
        config = config.copy_with(id_setting=tuple(part.strip() for part in config.id.split(",")))
    for role_column in (config.person, config.time, *config.id_columns):
        if role_column is not None and role_column not in names:
            raise build_unknown_name_error("column", role_column, names)
    if config.time is not None and config.time == config.person:
        raise HushlakeError("--person and --time name the same column. Give each its own.")

    scanned, cells = (
        ColumnSample(sample, create_detector(settings), is_for_declaration=True),
        get_columns_by_name(flatten_mixed_columns(sample)),
    )

    def infer(config: TableConfig, column: str) -> tuple[ColumnConfig, str | None]:
        plan, values = TablePlan.from_config(name, config, settings, {}, {}), cells[names[column]]
        declared_column = declared.get(column, ColumnConfig())
        inferred, reason = infer_column(
            plan, column, declared_column.copy_with(source=names[column]), scanned
        )
        if noun and not declared_column.action and (action := _find_title_action(noun, column, values, plan)):
            inferred, reason = inferred.copy_with(pii=None, action=action), None
        # An empty column is typed, and scanned again, when its first values come.
        return (
            (inferred, reason)
            if values.count() or declared_column.type
            else (declared_column.copy_with(pii=inferred.pii), reason if inferred.pii else "no values yet")
        )

    inferred = {column: infer(config, column) for column in names}
    others = {c: (inferred[c][0], cells[names[c]]) for c in names if c != config.time}
    if can_guess_person and config.person is None and (guess := _find_person_column(others)):
        config, guessed["person"] = config.copy_with(person=guess[0]), guess[1]
        inferred[guess[0]] = infer(config, guess[0])
    times = [
        c
        for kind in ("timestamp", "date")
        for c, (proposed, _) in inferred.items()
        if proposed.type == kind and not proposed.pii
    ]
    if config.time is None and times:
        config, guessed["time"] = config.copy_with(time=times[0]), "the first column of times"
    roles = dict.fromkeys(config.id_columns, "the id")
    roles |= {c: role for role, c in (("the time", config.time), ("the person", config.person)) if c}
    plan = TablePlan.from_config(name, config, settings, roles, {})
    if config.time:
        _check_time(config.time, inferred[config.time][0], cells[names[config.time]], config.timezone)
    if config.id_columns and not config.is_upsert:
        _check_id(
            ", ".join(config.id_columns),
            flatten_mixed_columns(sample),
            [names[column] for column in plan.event_key],
        )
    columns = {}
    for column, (proposed, _) in inferred.items():
        if proposed.type is not None or proposed.pii is not None:
            proposed = proposed.copy_with(
                action=plan.build_column_plan(
                    column, proposed.copy_with(type=proposed.type or "text")
                ).rule.action
            )
        columns[column] = proposed.copy_with(source=None if names[column] == column else names[column])
    reasons = {
        column: reason
        or ("" if column in roles else _describe_outliers(proposed, cells[names[column]], config.timezone))
        for column, (proposed, reason) in inferred.items()
    }
    return TableProposal(config.copy_with(columns=columns), reasons, guessed, sample.height)


def _find_title_action(noun: str, column: str, values: pl.Series, plan: TablePlan) -> str | None:
    """Return the action for a bare `name` or `title`, if the table's name says that it names a thing."""
    if column.casefold() not in ("name", "title") or not (header := read_header(f"{noun}_{column}")).thing:
        return None
    # The cells are still searched, so an email or a person's full name in one is masked.
    pii_type = ColumnSample(values.to_frame(f"{noun}_{column}"), plan.detector).findings.popitem()[1][0]
    return None if pii_type else f"spans:{header.holds or 'things'}"


def _describe_outliers(column: ColumnConfig, values: pl.Series, timezone: str) -> str:
    """Describe the few values that do not fit a column's type, or that make a column of amounts text."""

    def count_non_numbers(cells: pl.Series) -> int:
        return apply_types(cells.to_frame("cell"), {"cell": ColumnType("float")})[1].count()

    if column.type is None or values.dtype != pl.String:
        return ""
    if column.type != "text":
        types = {"cell": ColumnType(column.type, column.format)}
        count = apply_types(values.to_frame("cell"), types, timezone)[1].count()
        reason = (
            f"{count:,} of {values.count():,} values do not fit this type, and their rows will be rejected"
        )
        return reason if count else ""
    first = values.drop_nulls().head(_FEW_ROWS * 10)
    if (
        count_non_numbers(first) * 10 > len(first)
        or not 0 < (count := count_non_numbers(values)) * 10 <= values.count()
    ):
        return ""
    return f'numbers but for {count:,} of {values.count():,} values; type = "float" rejects those rows'


def _check_time(name: str, column: ColumnConfig, values: pl.Series, timezone: str) -> None:
    if column.type is not None:
        types = {"time": ColumnType(column.type, column.format)}
        failures = apply_types(values.to_frame("time"), types, timezone)[1]
        if failures.count() * 2 > values.count():
            raise HushlakeError(
                f"Most values of {name!r} are not dates, so it cannot be the time. Name another, or "
                "leave --time out and join a date and a time of day with an `expr` in hushlake.toml."
            )


def _check_id(name: str, sample: pl.DataFrame, key: list[str]) -> None:
    """An id that most rows share with different ones would have them left out as repeats."""
    scalar_columns = [
        values for values in sample.get_columns() if not values.dtype.is_nested() or values.name in key
    ]
    rows = pl.DataFrame({str(index): values for index, values in enumerate(scalar_columns)})
    indexes = {values.name: str(index) for index, values in enumerate(scalar_columns)}
    rows = rows.drop_nulls(indexes[key[-1]]).unique()
    if (
        rows.height >= _FEW_ROWS
        and rows.n_unique(list({indexes[source] for source in key})) * 2 < rows.height
    ):
        raise HushlakeError(
            f"{name!r} does not name each event: most rows share its value with a different row, and "
            "would be rejected. Name another column, or leave --id out."
        )


def _sample(plan: TablePlan, files: Sequence[SourceFile]) -> Iterator[pl.DataFrame]:
    """The first rows of files spread evenly over the source."""
    files = [file for file in files if file.size]
    if plan.config.change_format == "dms":
        files.sort(key=get_file_order)
    chosen = files[:: len(files) // _FILES + 1]
    for file in chosen:
        rows, size = _ROWS // len(chosen), _BYTES // len(chosen)
        for batch in read_file(file, plan):
            frame = SourceBatch.from_raw_batch(batch, "", plan, file).frame
            if frame.height > (row_limit := min(rows, estimate_row_count(size, frame))):
                # Copied, since a slice would keep its whole batch in memory.
                frame = pl.DataFrame(frame.head(row_limit).to_arrow(compat_level=pl.CompatLevel.oldest()))
            yield frame
            if not plan.pending and frame.width:
                # Later files are read as `run` will read them: knowing the columns.
                known = plan.config.copy_with(
                    columns={
                        f"c{n}": ColumnConfig(source=c)
                        for n, c in enumerate(drop_change_columns(plan, frame).columns)
                    }
                )
                plan = TablePlan.from_config(plan.table, known, plan.pii_config, {}, {})
            rows, size = rows - frame.height, size - int(frame.estimated_size())
            if rows <= 0 or size <= 0:
                break


def _find_person_column(proposals: dict[str, tuple[ColumnConfig, pl.Series]]) -> tuple[str, str] | None:
    columns = {name: column for name, (column, _) in proposals.items()}
    for name, column in columns.items():
        if PERSON_ID.fullmatch(re.sub("[^a-z]", "", name.lower())) and column.type in ("int", "text"):
            bare = not re.search("(id|no|number|key)$", name.lower())
            # A column called `member` or `client` may say yes or no, or web or app.
            values = proposals[name][1]
            few = len(values) >= _FEW_ROWS and values.n_unique() <= 5
            kinds = few and values.cast(pl.String).str.contains(r"^(?:\D*|[01])$").all()
            if not bare or (column.pii != "PERSON" and not kinds):
                return name, "its name suggests a person's id"
    for kind in _PERSON_PII_TYPES:
        if holder := next((name for name, column in columns.items() if column.pii == kind), None):
            return holder, f"it is of type {kind}; name the holder's id instead if the data has one"
    return None
