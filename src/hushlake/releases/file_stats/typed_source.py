"""The files of one question as a private table, under types that no row chose."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

import polars as pl

from hushlake import dp, tables
from hushlake.dp.release_data import BudgetStep
from hushlake.engines.files import buffer_batches
from hushlake.releases.file_stats.checks import MAX_CHECK_SHARE, TYPE_CHECK_SHARE, run_check
from hushlake.releases.file_stats.conversion import convert_cells
from hushlake.releases.file_stats.format_vote import CONVENTIONS, Convention, run_vote
from hushlake.releases.file_stats.query_types import CLOCK, KEY, infer_query_types
from hushlake.releases.file_stats.reading import FileColumns, join_files
from hushlake.tables import ColumnType
from hushlake.tables.options import TYPED_FORMATS
from hushlake.tables.types.mixed import MIXED
from hushlake.tables.types.parsing import DTYPES

_TEXT_DTYPES = (pl.String, MIXED)
_HINTS = {
    **dict.fromkeys(("int", "float"), ", or needs --decimal"),
    **dict.fromkeys(("date", "timestamp"), ", or needs --date-order"),
}


@dataclass(frozen=True)
class ConvertedSource:
    """NOT PRIVATE, except for `unsettled`, which follows from the votes."""

    table: dp.PrivateTable
    notes: list[str]
    unsettled: list[str]
    """For each vote without a result: its columns, and the option that gives their format."""
    ambiguous_person_count: int
    """People with a cell that needs such an option. None of their rows is in `table`."""
    unfit_margin: int
    """The largest majority, in any checked column, of people whose cells do not fit. At least 0."""


@dataclass
class _Failures:
    """The cells that did not convert. People's ids are held as text."""

    cell_counts: Counter[str] = field(default_factory=Counter)
    unfit_ids: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    ambiguous_ids: set[str] = field(default_factory=set)


class TypedSource:
    """`files` holds the main file, then each look-up file."""

    def __init__(self, files: list[FileColumns], query: dp.Query, declared: Mapping[str, str]) -> None:
        self._files = files
        declared = {name.strip().casefold(): ColumnType(kind).type for name, kind in declared.items()}
        dtypes = {name: dtype for file in reversed(files) for name, dtype in file.rows.schema.items()}
        self.types = {name: "timestamp" for name, dtype in dtypes.items() if dtype == pl.Datetime}
        self.types |= {name: declared[name.casefold()] for name in dtypes if name.casefold() in declared}
        # An id stays exact text.
        fixed = {*self.types, *(file.person for file in files)}
        untyped = [name for name, dtype in dtypes.items() if dtype in _TEXT_DTYPES and name not in fixed]
        schema = pl.Schema(dtypes | dict.fromkeys(untyped, pl.String()))
        schema |= {name: DTYPES.get(kind, pl.String()) for name, kind in self.types.items()}
        self.inferred_types = dict.fromkeys(untyped, "text") | infer_query_types(query, schema, untyped)
        self.types |= self.inferred_types
        self.checked_columns = [name for name in untyped if self.types[name] not in ("text", KEY)]
        self.type_check_share = TYPE_CHECK_SHARE if self.checked_columns else Fraction(0)

    @property
    def vote_share(self) -> Fraction:
        """The share of epsilon that choosing date orders and decimal marks takes."""
        shares = (
            convention.epsilon_share for file in self._files for convention, _ in self._list_votes(file)
        )
        return sum(shares, Fraction(0))

    def build_empty_table(self) -> dp.PrivateTable:
        files = [
            replace(file, rows=buffer_batches(iter([pl.DataFrame(schema=file.rows.schema)])))
            for file in self._files
        ]
        return join_files([self._convert_file(file, _Failures()) for file in files])

    def run_votes(self, epsilon: Fraction | None) -> list[BudgetStep]:
        """Each vote's step and choice. They spend `vote_share` of `epsilon`; None is NOT PRIVATE."""
        steps = []
        for index, file in enumerate(self._files):
            for convention, columns in self._list_votes(file):
                vote_epsilon = None if epsilon is None else float(epsilon * convention.epsilon_share)
                choice = run_vote(convention, file.rows, file.person, columns, vote_epsilon)
                result = f"{index}:{convention.option}:{choice or ''}"
                steps.append(BudgetStep("formats", float(convention.epsilon_share), kind=result))
        return steps

    def build_table(self, steps: Sequence[BudgetStep] = ()) -> ConvertedSource:
        """Convert the files under the choices of the votes among `steps`."""
        files = list(self._files)
        for step in steps:
            if step.purpose == "formats":
                index, option, choice = str(step.kind).split(":")
                file = files[int(index)]
                options = replace(file.options, **{option: choice or None})  # type: ignore[arg-type]
                files[int(index)] = replace(file, options=options)
        unsettled = [
            f"{', '.join(map(repr, columns))} with --{convention.option.replace('_', '-')}"
            for file in files
            for convention, columns in self._list_votes(file)
        ]
        failures = _Failures()
        converted = [self._convert_file(file, failures) for file in files]
        notes = []
        if ambiguous_ids := failures.ambiguous_ids:
            notes.append(
                f"{len(ambiguous_ids):,} person(s) have a cell with two meanings, and all their rows are "
                f"left out. Give the format of {' and '.join(unsettled)}."
            )
            files = [_exclude_people(file, ambiguous_ids) for file in files]
            failures = _Failures()
            converted = [self._convert_file(file, failures) for file in files]
        notes += [
            f"In {count:,} row(s), column {name!r} does not fit {self._describe_type(name)}"
            f"{_HINTS.get(self.types[name], '')}; those cells count as empty. --type declares another type."
            for name, count in (+failures.cell_counts).most_common()
        ]
        margins = [
            _count_unfit_margin(file, name, failures.unfit_ids[name])
            for file in converted
            for name in self.checked_columns
            if name in file.rows.schema and failures.unfit_ids[name]
        ]
        return ConvertedSource(
            join_files(converted), notes, unsettled, len(ambiguous_ids), max([0, *margins])
        )

    def run_checks(self, converted: ConvertedSource, epsilon: Fraction) -> tuple[str, Fraction] | None:
        """Return the reason for a refusal and the epsilon spent on it, votes included, or None."""
        vote_epsilon = epsilon * self.vote_share
        remaining = epsilon - vote_epsilon
        pass_epsilon = epsilon * self.type_check_share
        if self.checked_columns and (spent := run_check(converted.unfit_margin, remaining, pass_epsilon)):
            columns = " or ".join(
                f"column {name!r} does not fit {self._describe_type(name)}" for name in self.checked_columns
            )
            return (
                f"For most people, {columns}, which the question needs. Check the column's name, or declare "
                "its type with --type COLUMN=TYPE to count such cells as empty."
            ), vote_epsilon + spent
        # This check comes last: passing it costs the people it counts more than an early refusal is charged.
        if converted.unsettled and (spent := run_check(converted.ambiguous_person_count, remaining)):
            return (
                "Some cells have two meanings, as 03/04/2026 and 1,234 do, and too few people's cells show "
                f"which is right. Give the format of {' and '.join(converted.unsettled)}."
            ), vote_epsilon + max(spent, pass_epsilon)
        return None

    def compute_path_epsilon(
        self, converted: ConvertedSource, epsilon: Fraction, value_epsilon: Fraction
    ) -> Fraction:
        """Return the cost of passing `run_checks` with `epsilon`, then spending `value_epsilon` on values."""
        vote_epsilon = epsilon * self.vote_share
        # A person affects either the check for ambiguous cells or the other steps.
        ambiguity_epsilon = (epsilon - vote_epsilon) * MAX_CHECK_SHARE * bool(converted.unsettled)
        return vote_epsilon + max(ambiguity_epsilon, epsilon * self.type_check_share + value_epsilon)

    def _describe_type(self, name: str) -> str:
        return f"the type {self.types[name].replace(CLOCK, 'time')}"

    def _list_votes(self, file: FileColumns) -> Iterator[tuple[Convention, list[str]]]:
        text_columns = [name for name, dtype in file.rows.schema.items() if dtype in _TEXT_DTYPES]
        for convention in CONVENTIONS:
            columns = [name for name in text_columns if self.types.get(name) in convention.column_types]
            if columns and getattr(file.options, convention.option) is None:
                yield convention, columns

    def _convert_file(self, file: FileColumns, failures: _Failures) -> FileColumns:
        options = file.options
        unsettled = {name: convention for convention, names in self._list_votes(file) for name in names}

        def convert_column(cells: pl.Series, ids: pl.Series) -> pl.Series:
            name, column_type = cells.name, self.types.get(cells.name)
            if column_type is None or (column_type == KEY and options.format in TYPED_FORMATS):
                return cells
            values, failed = convert_cells(cells.alias(""), column_type, options)
            if len(failed):
                failed_ids = tables.as_text(ids.gather(failed))
                failures.cell_counts[name] += len(failed)
                failures.unfit_ids[name].update(failed_ids.drop_nulls().unique())
                for choice in unsettled[name].choices if name in unsettled else ():
                    chosen = replace(options, **{unsettled[name].option: choice})  # type: ignore[arg-type]
                    fits = convert_cells(cells.gather(failed).alias(""), column_type, chosen)[0].is_not_null()
                    failures.ambiguous_ids.update(failed_ids.filter(fits).drop_nulls().unique())
            return values.alias(name)

        batches = (
            pl.DataFrame([convert_column(cells, batch[file.person]) for cells in batch])
            for batch in file.rows.batches()
        )
        return replace(file, rows=buffer_batches(batches))


def _exclude_people(file: FileColumns, ids: set[str]) -> FileColumns:
    excluded = pl.Series(list(ids), dtype=pl.String).implode()

    def filter_batch(batch: pl.DataFrame) -> pl.DataFrame:
        return batch.filter(~tables.as_text(batch[file.person]).alias("").is_in(excluded))

    return replace(file, rows=file.rows.map(filter_batch))


def _count_unfit_margin(file: FileColumns, name: str, unfit_ids: set[str]) -> int:
    """People with only unfit cells in column `name`, minus people with a value. Its sensitivity is 1."""
    id_batches = (batch[file.person].filter(batch[name].is_not_null()) for batch in file.rows.batches())
    fit_ids = pl.concat(tables.as_text(ids.unique()) for ids in id_batches).drop_nulls().unique().alias("")
    only_unfit = ~pl.Series(list(unfit_ids), dtype=pl.String).is_in(fit_ids.implode())
    return int(only_unfit.sum()) - len(fit_ids)


def has_common_person(main: FileColumns, other: FileColumns) -> bool:
    other_ids = tables.as_text(other.rows.collect()[other.person]).implode()
    return any(
        tables.as_text(rows[main.person]).alias("").is_in(other_ids).any() for rows in main.rows.batches()
    )
