"""Match the rows whose foreign key names an erased row."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from hushlake.catalog.table_plan import ColumnPlan
from hushlake.catalog.tombstones import KEY_SEPARATOR, TombstoneScope
from hushlake.config.tables import OPERATION
from hushlake.tables import select_column
from hushlake.transform.changes import DELETE


def build_key_expression(columns: Iterable[str]) -> pl.Expr:
    """Return the stored values of `columns` as one text, which is null if any of them is."""
    return pl.concat_str([select_column(name).cast(pl.String) for name in columns], separator=KEY_SEPARATOR)


def list_exclusive_keys(rows: pl.LazyFrame, columns: Iterable[str], is_owned: pl.Expr) -> set[str]:
    """Return the keys that only the rows selected by `is_owned` have."""
    keys = rows.select(key=build_key_expression(columns), is_owned=is_owned).drop_nulls("key")
    owned, others = keys.filter("is_owned"), keys.remove(pl.col("is_owned"))
    return set(owned.join(others, "key", "anti").collect()["key"])


def has_same_masking(new: ColumnPlan, old: ColumnPlan) -> bool:
    return (new.type, new.rule, new.whole) == (old.type, old.rule, old.whole)


@dataclass(frozen=True)
class ReferenceRule:
    """The tombstones of a parent table's keys, for one foreign key of a child table."""

    columns: tuple[str, ...]
    digests: dict[str, int]
    former_plans: tuple[ColumnPlan, ...]
    """How the columns were masked when the tombstones were made. Empty if they still are."""
    null_columns: tuple[str, ...] = ()
    """The rule applies only to a row in which all of these are null."""

    @classmethod
    def from_scope(
        cls,
        scope: TombstoneScope,
        digests: dict[str, int],
        key: tuple[str, ...],
        columns: Mapping[str, ColumnPlan],
    ) -> Self:
        if all(has_same_masking(columns[name], old) for name, old in zip(key, scope.parts, strict=True)):
            return cls(key, digests, ())
        former_plans = (
            replace(old, source=columns[name].source, expr=columns[name].expr)
            for name, old in zip(key, scope.parts, strict=True)
        )
        return cls(key, digests, tuple(former_plans))

    def match_rows(
        self, rows: pl.DataFrame, look_up: Callable[[pl.Series, dict[str, int]], dict[str, int]]
    ) -> pl.Series | None:
        if not all(name in rows for name in (*self.columns, *self.null_columns)):
            return None
        key = build_key_expression(self.columns)
        if self.null_columns:  # A delete has only its id, so its nulls say nothing.
            is_delete = pl.col(OPERATION).eq_missing(DELETE) if OPERATION in rows else pl.lit(False)
            key = pl.when(~is_delete, *(select_column(name).is_null() for name in self.null_columns)).then(
                key
            )
        keys = rows.select(key.alias("")).to_series()
        matches = look_up(keys, self.digests)
        return keys.is_in(list(matches)).fill_null(False) if matches else None
