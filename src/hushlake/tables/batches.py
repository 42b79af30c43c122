"""The output of a reader: untyped rows, their row numbers, and the rows that could not be parsed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

MAX_COLUMNS = 20_000
MAX_NESTING = 64
MAX_ROW_BYTES = 64 << 20


@dataclass(frozen=True)
class BadRow:
    """A row that could not be parsed. `reason` contains none of its values."""

    row: int
    reason: str


@dataclass(frozen=True)
class RawBatch:
    """Untyped rows. `rows` has the row numbers of `frame`, and `bad` the rows that were rejected."""

    frame: pl.DataFrame
    rows: pl.Series
    bad: list[BadRow] = field(default_factory=list)
    open_ended: bool = False  # The last row has no line end, so its writer may not have finished it.
    # Set if the file has no header: its possible column counts, since a trailing separator is optional.
    headerless_widths: range | None = None
    member: int | None = None  # Which file of a ZIP archive the rows come from, counting from 1.
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)  # The former names of renamed columns.

    def apply_aliases(self, known_names: Iterable[str]) -> Self:
        """Give each unknown column its known alias, so that it keeps that column's role and masking."""
        if not self.aliases:
            return self
        known = {name.casefold(): name for name in known_names}
        used, renames = set(map(str.casefold, self.frame.columns)), {}
        for name in self.frame.columns:
            for alias in map(str.casefold, () if name.casefold() in known else self.aliases.get(name, ())):
                if alias in known and alias not in used:
                    renames[name] = known[alias]
                    used.add(alias)
                    break
        return replace(self, frame=self.frame.rename(renames))


def build_row_numbers(first_row: int, count: int) -> pl.Series:
    return pl.Series("row", range(first_row, first_row + count), dtype=pl.Int64)
