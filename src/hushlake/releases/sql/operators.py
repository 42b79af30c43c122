"""The relational operators that run before the private aggregation.

Invariant: each row of a private operator has a non-null `PERSON`, and the rows of one person are a function
of that person's stored rows and of public tables. Each operator that combines rows adds `PERSON` to its keys
itself, so the invariant holds for any plan. No operator raises an error that depends on a private row.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from hushlake.errors import HushlakeError

PERSON = "_person"
MAX_PAIRS_PER_PERSON = 4_000_000
"""A person is dropped from a many-to-many join that would add more rows than this for them."""
MAX_PUBLIC_MATCHES = 10_000
"""The maximum number of rows of a public table that one join key may match."""
MAX_PUBLIC_PAIRS = 20_000_000
_ROW_INDEX, _CONSTANT_KEY = "_row_index", "_constant_key"

Names = frozenset[str]


@dataclass(frozen=True, eq=False)
class Operator(ABC):
    @property
    @abstractmethod
    def columns(self) -> Names:
        """The names of the output columns, including `PERSON` if the rows are private."""

    @abstractmethod
    def _build_frame(self, names: Names, read_private: bool) -> pl.LazyFrame:
        """Return a frame that has at least the columns `names`."""

    @property
    def is_private(self) -> bool:
        return PERSON in self.columns

    @property
    def person_key(self) -> list[str]:
        return [PERSON] if self.is_private else []

    def execute(self, required: Iterable[str], read_private: bool) -> pl.LazyFrame:
        """Return the person and those of `required` that are columns.

        Without `read_private`, private tables are empty. That run raises every error that the plan can raise.
        """
        names = self.columns & {PERSON, *required} or frozenset([min(self.columns)])
        return self._build_frame(names, read_private).select(sorted(names))


def _has_duplicates(rows: pl.DataFrame, keys: Sequence[str]) -> bool:
    return rows.select(keys).n_unique() < rows.height


def _list_inputs(expressions: Iterable[pl.Expr | None]) -> Names:
    return frozenset(name for item in expressions if item is not None for name in item.meta.root_names())


@dataclass(frozen=True, eq=False)
class Scan(Operator):
    frame: pl.LazyFrame
    is_public: bool

    @cached_property
    def columns(self) -> Names:
        return frozenset(self.frame.collect_schema())

    def _build_frame(self, names: Names, read_private: bool) -> pl.LazyFrame:
        frame = self.frame if read_private or self.is_public else self.frame.clear()
        # Rows without a person could all be one person's, so they are dropped.
        return frame.drop_nulls(PERSON) if self.is_private else frame


@dataclass(frozen=True, eq=False)
class Attribution(Operator):
    """The rows of a table without a person column, once for each person who has the row's parent key.

    A key that two people have gives the row to both. Dropping the row would let one person remove another's.
    """

    rows: Operator
    keys: Sequence[str]
    parent: Operator
    parent_keys: Sequence[str]
    parent_origin: tuple[str, str]
    """The table and stored name of the first of `parent_keys`."""

    @cached_property
    def columns(self) -> Names:
        return self.rows.columns | {PERSON}

    def _build_frame(self, names: Names, read_private: bool) -> pl.LazyFrame:
        owners = self.parent.execute(self.parent_keys, read_private).collect()
        if _has_duplicates(owners, self.parent_keys):  # This test is cheaper than `unique` on text ids.
            owners = owners.unique()
        rows = self.rows.execute(names | set(self.keys), read_private)
        return rows.join(owners.lazy(), left_on=self.keys, right_on=self.parent_keys)


@dataclass(frozen=True, eq=False)
class Filter(Operator):
    source: Operator
    predicate: pl.Expr
    """A row expression."""

    @cached_property
    def columns(self) -> Names:
        return self.source.columns

    def _build_frame(self, names: Names, read_private: bool) -> pl.LazyFrame:
        return self.source.execute(names | _list_inputs([self.predicate]), read_private).filter(
            self.predicate
        )


@dataclass(frozen=True, eq=False)
class Projection(Operator):
    source: Operator
    expressions: Mapping[str, pl.Expr]
    """Row expressions, by the name of the column that each adds."""

    @cached_property
    def columns(self) -> Names:
        assert PERSON not in self.expressions
        return self.source.columns.union(self.expressions)

    def _build_frame(self, names: Names, read_private: bool) -> pl.LazyFrame:
        used = {name: item for name, item in self.expressions.items() if name in names}
        return self.source.execute(names | _list_inputs(used.values()), read_private).with_columns(**used)


@dataclass(frozen=True, eq=False)
class Aggregation(Operator):
    source: Operator
    keys: Sequence[str]
    reductions: Mapping[str, pl.Expr]
    """Each is independent of the order of the rows."""

    @cached_property
    def columns(self) -> Names:
        return frozenset([*self.source.person_key, *self.keys, *self.reductions])

    def _build_frame(self, names: Names, read_private: bool) -> pl.LazyFrame:
        keys = [*self.source.person_key, *self.keys]
        used = {name: item for name, item in self.reductions.items() if name in names}
        rows = self.source.execute(_list_inputs(used.values()).union(keys), read_private)
        return rows.group_by(keys).agg(**used) if keys else rows.select(**used)


@dataclass(frozen=True)
class SortKey:
    column: str
    descending: bool = False
    nulls_last: bool = True


def sort_rows(frame: pl.LazyFrame, order: Sequence[SortKey]) -> pl.LazyFrame:
    """Sort stably by `order`, in which the first key for a column decides."""
    first_keys = {key.column: key for key in reversed(order)}
    keys = [first_keys[column] for column in dict.fromkeys(key.column for key in order)]
    if not keys:
        return frame
    return frame.sort(
        [key.column for key in keys],
        descending=[key.descending for key in keys],
        nulls_last=[key.nulls_last for key in keys],
        maintain_order=True,
    )


@dataclass(frozen=True, eq=False)
class Window(Operator):
    source: Operator
    name: str
    function: pl.Expr
    """Evaluated on the sorted rows of each partition."""
    keys: Sequence[str]
    order: Sequence[SortKey] | None
    """None if `function` is independent of the order of the rows."""

    @cached_property
    def columns(self) -> Names:
        return self.source.columns | {self.name}

    def _build_frame(self, names: Names, read_private: bool) -> pl.LazyFrame:
        if self.name not in names:
            return self.source.execute(names, read_private)
        keys = [*self.source.person_key, *self.keys]
        inputs = {*names, *keys, *_list_inputs([self.function]), *(key.column for key in self.order or ())}
        rows = self.source.execute(inputs, read_private)
        if self.order is not None:
            # The input's order depends on other people's rows, so the row's own values break every tie.
            tie_breakers = [SortKey(name) for name in rows.collect_schema() if name not in keys]
            rows = sort_rows(rows, [*self.order, *tie_breakers])
        return rows.with_columns((self.function.over(keys) if keys else self.function).alias(self.name))


@dataclass(frozen=True, eq=False)
class Concatenation(Operator):
    sources: Sequence[Operator]
    names: Sequence[str]

    @cached_property
    def columns(self) -> Names:
        (person_key,) = {tuple(source.person_key) for source in self.sources}
        return frozenset([*person_key, *self.names])

    def _build_frame(self, names: Names, read_private: bool) -> pl.LazyFrame:
        return pl.concat([source.execute(names, read_private) for source in self.sources])


@dataclass(frozen=True, eq=False)
class Join(Operator):
    """An inner or left join. If `right` is private, so is `left`, and the person is one of the keys."""

    left: Operator
    right: Operator
    keys: Sequence[tuple[str, str]]
    predicate: pl.Expr | None
    """A row expression that a pair of rows with equal keys must also satisfy."""
    is_outer: bool = False
    reductions: Mapping[str, pl.Expr] | None = None
    """If set, the output is each row of `left` with these aggregates of its matches, or nulls without any."""
    person_aliases: Names = frozenset()
    """Columns that always equal the person. A pair of them adds nothing to the person key."""
    is_parent_join: bool = False
    """`right` is an `Attribution` whose key is joined to the stored key of its parent in `left`.

    A match then belongs to the left row's person by definition, so the attribution need not be computed.
    """

    @cached_property
    def columns(self) -> Names:
        assert self.left.is_private or not self.right.is_private
        return self.left.columns.union(self.right.columns if self.reductions is None else self.reductions)

    def _build_frame(self, names: Names, read_private: bool) -> pl.LazyFrame:
        source = (
            self.right.rows if self.is_parent_join and isinstance(self.right, Attribution) else self.right
        )
        pairs = list(self.keys)
        if source.is_private:
            pairs = [(PERSON, PERSON), *(pair for pair in pairs if not self.person_aliases.issuperset(pair))]
        condition_inputs = _list_inputs([self.predicate]).union(*pairs)
        inputs = names | condition_inputs | _list_inputs((self.reductions or {}).values())
        # Each key gets a column of its own, since one column can be in several pairs.
        left_keys, right_keys = (
            {f"_key{index}": pl.col(pair[side]) for index, pair in enumerate(pairs)}
            or {_CONSTANT_KEY: pl.lit(0)}
            for side in (0, 1)
        )
        keys = list(left_keys)
        left = self.left.execute(inputs, read_private).with_columns(**left_keys).collect()
        right_rows = source.execute(inputs, read_private).with_columns(**right_keys).drop(source.person_key)
        if self.reductions is not None and self.predicate is None:  # No pair of rows is formed.
            matches = right_rows.join(left.lazy(), on=keys, how="semi")
            return left.lazy().join(matches.group_by(keys).agg(**self.reductions), on=keys, how="left")
        right = right_rows.collect()

        match_columns = [*keys, *sorted(self.left.columns & {PERSON, *_list_inputs([self.predicate])})]
        probe = left if self.reductions is None else left.select(match_columns).unique()
        if (people := self._find_people_over_limit(probe, right, keys)).height:
            left, probe = (rows.join(people, on=PERSON, how="anti") for rows in (left, probe))

        def match_rows(rows: pl.DataFrame) -> pl.LazyFrame:
            matches = rows.lazy().join(right.lazy(), on=keys)
            return matches if self.predicate is None else matches.filter(self.predicate)

        if self.reductions is not None:
            groups = match_rows(probe).group_by(match_columns).agg(**self.reductions)
            return left.lazy().join(groups, on=match_columns, how="left", nulls_equal=True)
        if not self.is_outer:
            return match_rows(left)
        if self.predicate is None:
            return left.lazy().join(right.lazy(), on=keys, how="left")
        left = left.with_row_index(_ROW_INDEX)
        matches = match_rows(left).select(_ROW_INDEX, *(name for name in right.columns if name not in keys))
        return left.lazy().join(matches, on=_ROW_INDEX, how="left")

    def _find_people_over_limit(
        self, left: pl.DataFrame, right: pl.DataFrame, keys: list[str]
    ) -> pl.DataFrame:
        """Return the people for whom the sum of (left rows - 1) * (right rows - 1) over keys is too large.

        Any other person gets at most `MAX_PAIRS_PER_PERSON` rows more than their matching input rows.
        """

        def count_duplicates(rows: pl.DataFrame, by: list[str]) -> pl.LazyFrame:
            counts = rows.lazy().drop_nulls(keys).group_by(by).agg(duplicates=pl.len().cast(pl.Int128) - 1)
            return counts.filter(pl.col("duplicates") > 0)

        left_counts, right_counts = (
            count_duplicates(left, [*self.left.person_key, *keys]),
            count_duplicates(right, keys),
        )
        is_public_lookup = self.left.is_private and not self.right.is_private
        if not _has_duplicates(right if is_public_lookup or right.height < left.height else left, keys):
            return pl.DataFrame()
        if is_public_lookup and (right_counts.collect()["duplicates"] >= MAX_PUBLIC_MATCHES).any():
            raise HushlakeError(
                f"A join matches a row with over {MAX_PUBLIC_MATCHES:,} rows of a public table, which is "
                "the limit. Join on an equality with that table's key."
            )
        pair_counts = left_counts.join(right_counts, on=keys)
        pair_count = (pl.col("duplicates") * pl.col("duplicates_right")).sum()
        if self.left.is_private:
            totals = pair_counts.group_by(PERSON).agg(pair_count)
            return totals.filter(pl.col("duplicates") > MAX_PAIRS_PER_PERSON).select(PERSON).collect()
        if pair_counts.select(pair_count).collect().item() > MAX_PUBLIC_PAIRS:
            raise HushlakeError(
                f"A join of public tables has over {MAX_PUBLIC_PAIRS:,} rows, which is the limit. "
                "Join on an equality with a key."
            )
        return pl.DataFrame()
