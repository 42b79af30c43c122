"""Select columns by literal name, and make column names unique."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable

import polars as pl

from hushlake.errors import HushlakeError
from hushlake.tables.batches import MAX_COLUMNS


def select_column(name: str) -> pl.Expr:
    """Like `pl.col`, but `*` and `^a$` are names, not patterns."""
    if name == "*" or name.startswith("^"):
        return pl.selectors.by_name(name).as_expr()
    return pl.col(name)


def get_columns_by_name(frame: pl.DataFrame) -> dict[str, pl.Series]:
    """Return the columns of `frame` as unnamed Series, since Series methods treat a name like `^a$` as a
    regex.
    """
    return {values.name: values.rename("") for values in frame.get_columns()}


def evaluate_once(build: Callable[..., pl.Expr], *inputs: pl.Expr) -> pl.Expr:
    """Return `build(*inputs)`, with each input evaluated once however often `build` uses it.

    Polars copies an expression at each use, so nested guards would otherwise grow exponentially.
    """
    if all(expression.meta.is_column() or expression.meta.is_literal() for expression in inputs):
        return build(*inputs)
    fields = {f"input{index}": expression for index, expression in enumerate(inputs)}
    result = build(*map(pl.field, fields)).alias("result")
    return pl.struct(**fields).struct.with_fields(result).struct.field("result")  # type: ignore[call-overload,no-any-return]


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise HushlakeError(f"There are over {MAX_COLUMNS:,} columns, which is the limit.")


class ColumnNamer:
    """Assigns column names that are unique ignoring case, as Delta and SQL require."""

    def __init__(self) -> None:
        self.names_by_key: dict[str, str] = {}
        self._used_names: set[str] = set()
        self._duplicate_counts = Counter[str]()

    def assign_header_names(self, cells: Iterable[str]) -> list[str]:
        """Return names for a header row. An empty cell becomes `c<index>`, and a duplicate gets a suffix
        (`_2`).
        """
        requested_names = [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in cells]
        source_names = {name.casefold() for name in requested_names}
        return [
            self._assign_unique_name(name, f"c{index}", source_names)
            for index, name in enumerate(requested_names)
        ]

    def assign_key_names(self, keys: Iterable[str]) -> list[str]:
        """Return names for JSON keys or struct fields. A key keeps its name across batches."""
        keys = list(keys)
        source_names = {key.casefold() for key in keys}
        for key in keys:
            if key not in self.names_by_key:
                self.names_by_key[key] = self._assign_unique_name(
                    key, f"c{len(self.names_by_key)}", source_names
                )
        return [self.names_by_key[key] for key in keys]

    def _assign_unique_name(self, requested_name: str, fallback: str, source_names: set[str]) -> str:
        check_column_count(len(self._used_names) + 1)
        name = requested_name or fallback
        # A generated name must not collide with the name of a later column in the file.
        while name.casefold() in self._used_names or (
            name != requested_name and name.casefold() in source_names
        ):
            self._duplicate_counts[stem := requested_name or fallback] += 1
            name = f"{stem}_{self._duplicate_counts[stem] + 1}"
        self._used_names.add(name.casefold())
        return name
