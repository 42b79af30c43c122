"""`stats`: private statistics of one file, on a ledger in the user's state directory."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import polars as pl
from sqlglot import exp

from hushlake import dp, tables
from hushlake.dp.composition import GaussianCost, assign_share, compute_laplace_epsilon, require_gaussian_cost
from hushlake.dp.release_data import BoundsFinding, BudgetStep
from hushlake.errors import HushlakeError
from hushlake.releases.costs import BudgetLimits
from hushlake.releases.file_stats.conversion import convert_released_keys
from hushlake.releases.file_stats.ledgers import compute_fingerprint, resolve_ledger_directory
from hushlake.releases.file_stats.query_types import KEY
from hushlake.releases.file_stats.reading import (
    FileColumns,
    join_files,
    list_column_names,
    read_columns,
    resolve_column_name,
)
from hushlake.releases.file_stats.typed_source import ConvertedSource, TypedSource, has_common_person
from hushlake.releases.file_stats.v1_types import convert_as_v1
from hushlake.releases.ledger import Ledger, Published
from hushlake.releases.matching import ReleaseRequest
from hushlake.releases.query_key import (
    describe_spelling,
    find_term_columns,
    normalize_question,
    parse_term,
)
from hushlake.tables import ReadOptions, SourceFile
from hushlake.tables.options import JsonTextReadOptions

DELTA = 1e-6
"""Spent where a query needs some and states none."""
_GAUSSIAN_CHECK_SHARE = Fraction(7, 20)
"""Under Gaussian composition, the share of a release's mu for the votes and checks."""


@dataclass(frozen=True)
class Lookup:
    """A file with one row per person, who is named in column `on` (default: as in the main file)."""

    source: str
    on: str | None = None


class FileStats:
    """One query on a file. The constructor reads the needed columns and validates it, but spends nothing."""

    def __init__(
        self,
        source: str | Path,
        person: str,
        query: dp.Query,
        reading: ReadOptions | None = None,
        *,
        lookups: Sequence[Lookup] = (),
        types: Mapping[str, str] | None = None,
        gaussian_budget: dp.Cost | None = None,
    ) -> None:
        """With `gaussian_budget`, that is the file's total budget, under Gaussian composition."""
        self._gaussian_budget = gaussian_budget
        self._source, self._options, self._declared = str(source), reading or ReadOptions(), types or {}
        self._person, self._lookups, self._unchecked_query = person, lookups, query
        self._sources = [_list_data_files(path) for path in (source, *(lookup.source for lookup in lookups))]
        with ThreadPoolExecutor(1) as pool:
            fingerprints = pool.map(compute_fingerprint, self._sources)
            self._files = self._read_files(JsonTextReadOptions)
            self._fingerprints = list(fingerprints)
        for name in self._declared:
            resolve_column_name(name, list_column_names(self._files))
        self._typed = TypedSource(self._files, query, self._declared)
        self._empty_table = self._typed.build_empty_table()
        self._format_share = self._typed.vote_share + self._typed.type_check_share
        self._value_share = 1 - self._format_share
        if gaussian_budget:
            self._empty_table.budget = dp.Budget(gaussian_budget.epsilon, gaussian_budget.delta, "gaussian")
            (query,) = self._empty_table.check([query])
        self.query = _price_query(self._empty_table, query)
        value_epsilon = self.query.cost.epsilon * self._value_share
        value_query, self._check_epsilon = self.query.replace(epsilon=value_epsilon), self.query.cost.epsilon
        if self.query.composition and self._format_share:
            laplace_epsilon = compute_laplace_epsilon(GaussianCost.from_budget(self.query.cost))
            self._check_epsilon = min(self._check_epsilon, laplace_epsilon) * _GAUSSIAN_CHECK_SHARE
            self._value_share = 1 - _GAUSSIAN_CHECK_SHARE**2
            value_query = assign_share(self.query, self.query.cost, self._value_share)
        self._value_query = _price_query(self._empty_table, value_query)
        self._converted: ConvertedSource | None = None
        self._v1_table: dp.PrivateTable | None = None
        self._is_v1_answer = False
        self._stored: Published | None = None

    def _read_files(self, options_class: type[ReadOptions]) -> list[FileColumns]:
        options, query = options_class(**vars(self._options)), self._unchecked_query
        files = [read_columns(self._sources[0], options, self._person, query)]
        shared = options_class(date_order=options.date_order, timezone=options.timezone)
        for source, lookup in zip(self._sources[1:], self._lookups, strict=True):
            files.append(
                read_columns(source, shared, lookup.on or self._person, query, list_column_names(files))
            )
        return files

    def _get_converted(self) -> ConvertedSource:
        """NOT PRIVATE: the table as the release read it. Before any release, the votes are exact."""
        if self._converted is None:
            stored = None if self._is_v1_answer else self._stored
            steps = stored.steps if stored else self._typed.run_votes(None)
            self._converted = self._typed.build_table(steps)
        return self._converted

    def list_notes(self) -> list[str]:
        """NOT PRIVATE: what the reader saw. They depend on single rows, so they are for the data's owner."""
        bad_row_count = sum(file.bad_row_count for file in self._files)
        notes = [f"{bad_row_count:,} unreadable row(s) were left out."] if bad_row_count else []
        notes += [
            f"No person is in {lookup.source}, so its columns are empty. Ids must be written alike in both."
            for lookup, other in zip(self._lookups, self._files[1:], strict=True)
            if not has_common_person(self._files[0], other)
        ]
        return notes + self._get_converted().notes

    def dry_run(self) -> pl.DataFrame:
        """The noise that each column would get."""
        return _fund_table(self._empty_table, self._value_query).dry_run(self._value_query)

    def release(self, *, refresh: bool = False, budget: float | None = None) -> tuple[Published, dp.Cost]:
        """Return the answer and the total spent on the file. `budget` is the maximum total epsilon."""
        directory = resolve_ledger_directory(self._source, self._fingerprints[0])
        limits = BudgetLimits(None if budget is None else dp.Cost(budget, 1))
        if self._gaussian_budget:
            limits = BudgetLimits(self._gaussian_budget, composition="gaussian")
        ledger = Ledger(str(directory), limits)
        names = list_column_names(self._files)
        spelling = describe_spelling(self.query, names)

        def matches_v1(release: dp.Release) -> bool:
            self._is_v1_answer = describe_spelling(release.query, names) == spelling
            return self._is_v1_answer

        # A decimal point is the default, so naming it changes no answer.
        options = [vars(file.options) | {"decimal": file.options.decimal == ","} for file in self._files]
        declared = sorted((name.strip().casefold(), kind) for name, kind in self._declared.items())
        request = ReleaseRequest(
            self._describe_question(self.query),
            self.query.cost,
            self._draw_release,
            refresh,
            json.dumps([self._fingerprints, options, declared]),
            variant=spelling,
            gaussian_cost=GaussianCost.from_query(self.query) if self._gaussian_budget else None,
            matches_v1=matches_v1,
            compute_v1_key=self._compute_v1_key,
        )
        (published,) = ledger.answer([request])
        if published.is_refusal:
            raise HushlakeError(
                f"{published.warnings[0]} This check is private and cost {published.cost}; the rest was not "
                "spent. --dry-run shows such cells at no cost."
            )
        self._stored = published
        return replace(self._stored, table=self._convert_keys(self._stored.table)), ledger.total

    def true_values(self) -> pl.DataFrame:
        """NOT PRIVATE: the exact values behind the answer that `release` returned."""
        assert self._stored is not None
        table = self._v1_table if self._v1_table and self._is_v1_answer else self._get_converted().table
        return self._convert_keys(table.true_values(self._stored))

    def _describe_question(self, query: dp.Query) -> str:
        person_columns = [file.person.casefold() for file in self._files]
        return normalize_question(
            query, list_column_names(self._files), person=person_columns, sheet=self._files[0].options.sheet
        )

    def _draw_release(self, _: object) -> dp.Release:
        paths = [self._source, *(lookup.source for lookup in self._lookups)]
        main_directory, *lookup_directories = map(
            resolve_ledger_directory, paths, self._fingerprints, strict=True
        )
        for directory in set(lookup_directories) - {main_directory}:
            Ledger(str(directory), BudgetLimits()).record_charge(self.query.cost)
        steps = self._typed.run_votes(self._check_epsilon)
        self._converted = self._typed.build_table(steps)
        # The Gaussian filter needs a step's cost before its outcome, so there the checks cost their maximum.
        is_fixed_cost = self._gaussian_budget and self._format_share
        if refusal := self._typed.run_checks(self._converted, self._check_epsilon):
            reason, epsilon = refusal
            query = self.query.replace(epsilon=self._check_epsilon if is_fixed_cost else epsilon, delta=0)
            return dp.Release(query, self._person, pl.DataFrame(), (), (BoundsFinding(reason, warning=True),))
        (release,) = _fund_table(self._converted.table, self._value_query).run([self._value_query])
        if self._typed.checked_columns:
            steps.append(BudgetStep("types", float(self._typed.type_check_share)))
        steps = [
            replace(step, share=step.share * float((1 - self._value_share) / self._format_share))
            for step in steps
        ]
        steps += [replace(step, share=step.share * float(self._value_share)) for step in release.steps]
        if release.reduced_cost:
            epsilon = self._typed.compute_path_epsilon(
                self._converted, self.query.cost.epsilon, release.cost.epsilon
            )
            cost, is_reduced = dp.Cost(epsilon), True
            if is_fixed_cost:
                cost = dp.Cost(self._check_epsilon + release.cost.epsilon)
                charge = require_gaussian_cost(GaussianCost.from_query(self.query))
                is_reduced = cost.fits(self.query.cost) and GaussianCost.from_laplace(cost).fits(charge)
            release = replace(release, reduced_cost=cost if is_reduced else None)
        return replace(release, query=self.query, steps=tuple(steps))

    def _convert_keys(self, table: pl.DataFrame) -> pl.DataFrame:
        """Type the keys that were grouped as text or as floats by the released keys alone, and sort again."""
        columns, inferred_types = table.get_columns(), self._typed.inferred_types
        for index, text in enumerate(self.query.by):
            types = {inferred_types[name] for name in find_term_columns(text, inferred_types)}
            is_column = isinstance(parse_term(text, inferred_types).unalias(), exp.Column)
            is_text_key = is_column and types == {KEY} and columns[index].dtype == pl.String
            if is_text_key or ("float" in types and columns[index].dtype == pl.Float64):
                columns[index] = convert_released_keys(columns[index], self._files[0].options)
        keys = [pl.nth(index) for index in range(len(self.query.by))]
        return pl.DataFrame(columns).sort(keys, nulls_last=True) if keys else table

    def _compute_v1_key(self) -> tuple[str, str]:
        query = self._unchecked_query
        try:
            converted = [convert_as_v1(file, query, self._declared) for file in self._read_files(ReadOptions)]
            table = join_files([file for file, _ in converted])
            query = _price_query(table, query)
        except HushlakeError:  # Version 1 refused this question, so it stored no answer.
            return "", ""
        self._v1_table = table
        data = [self._fingerprints, [types for _, types in converted], self._options.timezone]
        return self._describe_question(query), json.dumps(data)


def _price_query(table: dp.PrivateTable, query: dp.Query) -> dp.Query:
    if query.delta is None:
        with suppress(HushlakeError):
            return _price_query(table, query.replace(delta=0))
        query = query.replace(delta=DELTA)
    return _fund_table(table, query).check([query])[0]


def _fund_table(table: dp.PrivateTable, query: dp.Query) -> dp.PrivateTable:
    """Give `table` a budget of exactly the query's cost. The ledger does the real accounting."""
    table.budget = dp.Budget(query.cost.epsilon, query.cost.delta)
    return table


def _list_data_files(source: str | Path) -> list[SourceFile]:
    if not (files := tables.list_files(source)):
        raise HushlakeError(f"There are no data files in {str(source)!r}.")
    return files
