"""The column types that ledger version 1 hashed into an entry's key, by a majority among groups of people.

They are not private, and serve only to find the answers that version 1 stored.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import polars as pl

from hushlake import dp, tables
from hushlake.engines.batching import pack, unpack
from hushlake.engines.files import BufferedDataset, buffer_batches
from hushlake.errors import HushlakeError
from hushlake.releases.file_stats.reading import FileColumns
from hushlake.releases.query_key import find_term_columns, parse_term
from hushlake.tables import ColumnType, ReadOptions
from hushlake.tables.types.mixed import MIXED
from hushlake.tables.types.parsing import is_missing

GROUPS = 5
_SAMPLE_ROWS = 10_000  # of each group
_WIDER_TYPES = {"int": "float", "date": "timestamp"}


def convert_as_v1(file: FileColumns, query: dp.Query, declared: Mapping[str, str]) -> tuple[FileColumns, str]:
    """The typed file, and the text that described its types in the entry's key."""
    declared = {name.casefold(): kind for name, kind in declared.items()}
    types, row_counts = _vote_on_types(file.rows, file.options, file.person, query, declared), []

    def convert_batch(batch: pl.DataFrame) -> pl.DataFrame:
        row_counts.append(batch.height)
        return tables.apply_types(batch, types, file.options.timezone)[0]

    rows = buffer_batches(map(convert_batch, file.rows.batches()))
    kinds = sorted(
        (name, kind.type, (kind.format or "").removesuffix("decimal_point")) for name, kind in types.items()
    )
    return replace(file, rows=rows), repr((sum(row_counts), kinds))


def _vote_on_types(
    rows: BufferedDataset, options: ReadOptions, person: str, query: dp.Query, declared: Mapping[str, str]
) -> dict[str, ColumnType]:
    schema, names = rows.schema, rows.schema.names()
    summed_terms = [metric.column for metric in query.metrics if metric.column and metric.kind != "distinct"]
    bare = [text for text in summed_terms if parse_term(text, names).unalias().key == "column"]
    numbers = {name for text in bare for name in find_term_columns(text, names)}
    # An id stays text, so that no other person's id changes how it is read.
    untyped_names = [
        name
        for name, dtype in schema.items()
        if name.casefold() in declared
        or (dtype in (pl.String, MIXED) and (name != person or name in numbers))
    ]
    groups = sample_groups(rows.batches, person) if untyped_names else []
    types = {name: ColumnType("timestamp") for name, dtype in schema.items() if dtype == pl.Datetime}
    for name in untyped_names:
        types[name] = choose_majority_type(
            groups, name, options, declared.get(name.casefold()), name in numbers
        )
    return types


def sample_groups(batches: Callable[[], Iterable[pl.DataFrame]], person: str) -> list[pl.DataFrame]:
    """An even sample of the rows in a few groups. A person's rows bear on their own group's sample alone."""

    def list_member_rows(batch: pl.DataFrame) -> list[pl.Series]:
        group_indexes = batch[person].rename("").hash(0) % GROUPS
        return [(group_indexes == group).arg_true() for group in range(GROUPS)]

    sizes = zip(
        *([len(row_indexes) for row_indexes in list_member_rows(batch)] for batch in batches()), strict=True
    )
    steps, skips = [sum(row_indexes) // _SAMPLE_ROWS + 1 for row_indexes in sizes], [0] * GROUPS
    samples: list[list[pl.DataFrame]] = [[] for _ in range(GROUPS)]
    for batch in batches():
        for group, row_indexes in enumerate(list_member_rows(batch)):
            sample = batch[row_indexes.gather_every(steps[group], skips[group])]
            samples[group].append(unpack(pack(sample)))  # A copy: the sample would keep all the batch's text.
            skips[group] = (skips[group] - len(row_indexes)) % steps[group]
    return [pl.concat(parts, rechunk=True) for parts in samples]


def choose_majority_type(
    groups: list[pl.DataFrame], name: str, options: ReadOptions, declared: str | None, number: bool
) -> ColumnType:
    """Each group of people names a type, and the majority wins. A group with no values abstains.

    `number` says that a metric adds the column up, so that most cells being numbers is enough.
    """
    votes, ambiguity_errors = [], []
    for group in groups:
        values = group[name].rename("")
        if value_count := int((~is_missing(tables.as_text(values))).sum()):
            try:
                votes.append(_infer_group_type(group, name, options, declared, number, value_count))
            except HushlakeError as ambiguous:
                ambiguity_errors.append(ambiguous)
    if len(votes) < 2:
        if len(ambiguity_errors) > 1:
            raise ambiguity_errors[0]
        return ColumnType(declared or ("float" if number else "text"))
    families = Counter(_WIDER_TYPES.get(vote.type, vote.type) for vote in votes)
    family = max(families, key=lambda candidate: (families[candidate], candidate != "text"))
    votes = [vote for vote in votes if _WIDER_TYPES.get(vote.type, vote.type) == family]
    wide = sum(vote.type == family for vote in votes)
    formats = Counter(vote.format for vote in votes)
    narrow = next((vote.type for vote in votes if vote.type != family), family)
    kind = family if wide > 1 or (number and not declared) else narrow
    # A format that some cells need beats none, unless only one group needs it.
    return ColumnType(
        kind,
        max(formats, key=lambda candidate: (bool(candidate) and formats[candidate] > 1, formats[candidate])),
    )


def _infer_group_type(
    group: pl.DataFrame, name: str, options: ReadOptions, declared: str | None, number: bool, value_count: int
) -> ColumnType:
    inferred = tables.infer_types(group, options, [name], {name: declared} if declared else None)[name]
    if number and not declared and inferred.type == "text":
        as_number = tables.infer_types(group, replace(options, format=None), [name], {name: "float"})
        if 2 * tables.apply_types(group[name].to_frame(), as_number)[0][name].count() >= value_count:
            return as_number[name]
    return inferred
